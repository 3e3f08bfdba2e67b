"""ReadRows requests, read straight from their bytes: a message object would cost more than fetching one row."""

from typing import Final, final

from mypy_extensions import i64

from placemat.bigtable.rows import layout
from placemat.bigtable.rows.layout import END_OF_TABLE, WHOLE_TABLE, Span
from placemat.bigtable.writes.mutations import check_row_key
from placemat.runtime.errors import InvalidArgument
from placemat.runtime.wire import Reader
from placemat.storage.keys import successor

MAX_READ_REQUEST_BYTES: Final = 512 << 10

# The tags of a ReadRowsRequest,
_TABLE_NAME: Final = 0x0A
_ROWS: Final = 0x12
_FILTER: Final = 0x1A
_ROWS_LIMIT: Final = 0x20
_APP_PROFILE_ID: Final = 0x2A
_REQUEST_STATS_VIEW: Final = 0x30
_REVERSED: Final = 0x38
_AUTHORIZED_VIEW_NAME: Final = 0x4A
_MATERIALIZED_VIEW_NAME: Final = 0x5A
# of a RowSet,
_ROW_KEYS: Final = 0x0A
_ROW_RANGES: Final = 0x12
# and of a RowRange.
_START_CLOSED: Final = 0x0A
_START_OPEN: Final = 0x12
_END_OPEN: Final = 0x1A
_END_CLOSED: Final = 0x22

_REQUEST_STATS_FULL: Final = 2


@final
class ReadRequest:
    """The row set and the filter stay serialized. The pieces of one that is sent twice merge when they are joined."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_READ_REQUEST_BYTES:
            raise InvalidArgument(f"A ReadRows request may be at most {MAX_READ_REQUEST_BYTES >> 10} KiB.")
        self.table_name = ""
        self.authorized_view_name = ""
        self.materialized_view_name = ""
        self.app_profile_id = ""
        self.rows_limit: int = 0
        self.is_reversed = False
        rows: list[bytes] = []
        filters: list[bytes] = []
        statistics_view: i64 = 0
        reader = Reader(data)
        end: i64 = len(data)
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _TABLE_NAME:
                self.table_name = read_text(reader, end)
            elif tag == _ROWS:
                rows.append(reader.blob(end))
            elif tag == _FILTER:
                filters.append(reader.blob(end))
            elif tag == _ROWS_LIMIT:
                self.rows_limit = reader.varint(end)
            elif tag == _APP_PROFILE_ID:
                self.app_profile_id = read_text(reader, end)
            elif tag == _REQUEST_STATS_VIEW:
                statistics_view = reader.varint(end)
            elif tag == _REVERSED:
                self.is_reversed = reader.varint(end) != 0
            elif tag == _AUTHORIZED_VIEW_NAME:
                self.authorized_view_name = read_text(reader, end)
            elif tag == _MATERIALIZED_VIEW_NAME:
                self.materialized_view_name = read_text(reader, end)
            else:
                reader.skip(tag, end)
        if self.rows_limit < 0:
            raise InvalidArgument("rows_limit must not be negative.")
        if not 0 <= statistics_view <= _REQUEST_STATS_FULL:
            raise InvalidArgument(f"request_stats_view {statistics_view} is not a view.")
        self.wants_statistics = statistics_view == _REQUEST_STATS_FULL
        self.row_set = b"".join(rows)
        self.filter = b"".join(filters)


def read_text(reader: Reader, end: i64) -> str:
    return reader.blob(end).decode("utf-8", "replace")


def read_row_set(data: bytes) -> list[Span]:
    """Return sorted, separate spans."""
    spans: list[Span] = []
    reader = Reader(data)
    end: i64 = len(data)
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _ROW_KEYS:
            row_key = reader.blob(end)
            check_row_key(row_key)
            spans.append(layout.span_of_key(row_key))
        elif tag == _ROW_RANGES:
            spans.append(read_row_range(reader.blob(end)))
        else:
            reader.skip(tag, end)
    return layout.merged(spans) if len(spans) > 1 else spans or [WHOLE_TABLE]


def read_row_range(data: bytes) -> Span:
    first = last = b""
    start_is_open = end_is_closed = False
    reader = Reader(data)
    end: i64 = len(data)
    while reader.position < end:
        tag = reader.varint(end)
        if tag in (_START_CLOSED, _START_OPEN):
            first, start_is_open = reader.blob(end), tag == _START_OPEN
        elif tag in (_END_OPEN, _END_CLOSED):
            last, end_is_closed = reader.blob(end), tag == _END_CLOSED
        else:
            reader.skip(tag, end)
    start = successor(first) if start_is_open else first
    if not last:  # Clients send an empty key to mean that there is no end.
        return start, END_OF_TABLE
    if start > last:
        raise InvalidArgument("Error in field 'row_ranges': start_key must be less than end_key.")
    return start, successor(last) if end_is_closed else last
