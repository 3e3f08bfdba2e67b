"""The messages of a ReadRows stream. Each stays near a megabyte, however large the rows or their cells are."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Final

from librt.strings import BytesWriter

from placemat.bigtable.replica import Replica, Row
from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.layout import Span, is_wide
from placemat.rpc.call import TARGET_RESPONSE_BYTES
from placemat.rpc.messages import google_rpc
from placemat.runtime.errors import FailedPrecondition
from placemat.storage.store import UNLIMITED

MAX_ROW_BYTES: Final = 256 << 20


class RowStream:
    """One read. The counts are kept only by `filtered`."""

    def __init__(self, replica: Replica, spans: list[Span], reverse: bool, rows_limit: int) -> None:
        self.read: Callable[[list[Span], bool, int], Iterator[list[Row]]] = replica.read
        """Where `filtered` finds its rows. A read of a view puts the view's in its place."""
        self._replica = replica
        self._spans = spans
        self._reverse = reverse
        self._rows_limit = rows_limit or UNLIMITED
        self.rows_seen = 0
        self.cells_seen = 0
        self.rows_returned = 0
        self.cells_returned = 0

    def as_stored(self) -> Iterator[bytes]:
        """Send rows without decoding them, for as long as the table hides no cells."""
        rows = self._replica.rows
        rows_left = self._rows_limit
        for entries in rows.scan(self._spans, self._reverse, rows_left):
            retention = self._replica.retention
            narrow: list[bytes] = []
            for store_key, stored in entries:
                if is_wide(stored) or retention.hides_cells:
                    row_key = rows.row_key(store_key)
                    cells = retention.visible(rows.cells(row_key, stored), self._replica.clock.now_micros())
                    if not cells:
                        continue
                    if narrow:
                        yield b"".join(narrow)
                        narrow = []
                    yield from _large_row(row_key, cells)
                else:
                    narrow.append(stored)
                rows_left -= 1
                if rows_left == 0:
                    break
            if narrow:
                yield b"".join(narrow)
            if rows_left == 0:
                return

    def filtered(self, row_filter: Filter) -> Iterator[bytes]:
        out = BytesWriter()
        for batch in self.read(self._spans, self._reverse, self._rows_limit):
            for row_key, seen in batch:
                self.rows_seen += 1
                self.cells_seen += len(seen)
                cells = row_filter.run(row_key, seen)
                if not cells:
                    continue
                self.rows_returned += 1
                self.cells_returned += len(cells)
                is_large = encoding.size_bytes(cells) > TARGET_RESPONSE_BYTES
                if len(out) >= TARGET_RESPONSE_BYTES or (is_large and len(out) > 0):
                    yield out.getvalue()
                    out = BytesWriter()
                if is_large:
                    yield from _large_row(row_key, cells)
                else:
                    encoding.write_cells(out, row_key, cells, True)
                if self.rows_returned == self._rows_limit:
                    break
            if len(out) > 0:
                yield out.getvalue()
                out = BytesWriter()
            if self.rows_returned == self._rows_limit:
                return


def _large_row(row_key: bytes, cells: list[Cell]) -> Iterator[bytes]:
    if encoding.size_bytes(cells) > MAX_ROW_BYTES:
        raise FailedPrecondition(
            f"Row {row_key[:64]!r} is larger than {MAX_ROW_BYTES >> 20} MiB. Use a filter to read a part of it.",
            google_rpc.ErrorInfo(reason="LargeRowReadError", metadata={"rowKeyBase64Encoded": b64encode(row_key)}),
        )
    runs = encoding.runs(cells, TARGET_RESPONSE_BYTES)
    for index, run in enumerate(runs):
        key = row_key if index == 0 else b""
        ends_row = index == len(runs) - 1
        value_bytes = len(run[0].value)
        if value_bytes <= TARGET_RESPONSE_BYTES:
            out = BytesWriter()
            encoding.write_cells(out, key, run, ends_row)
            yield out.getvalue()
        else:
            for start in range(0, value_bytes, TARGET_RESPONSE_BYTES):
                out = BytesWriter()
                encoding.write_part(out, key, run[0], start, start + TARGET_RESPONSE_BYTES, ends_row)
                yield out.getvalue()
