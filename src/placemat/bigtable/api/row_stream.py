"""The messages of a ReadRows stream. Each stays near a megabyte, however large the rows or their cells are.

A row that fills many messages is read from the store as the client takes it. If it is written meanwhile, a `reset_row`
chunk takes back what was sent, and the row goes again from a copy made all at once.

Python's client refuses a message whose first chunk has no row key, so the key is repeated there. In the middle of a
value other clients refuse that very thing, so values are split as seldom as can be, and there the caller decides.
Go's client refuses a message that ends inside a row, so it gets each row in one, whatever the size.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Final

from librt.strings import BytesWriter

from placemat.bigtable.replica import Replica, Row, RowPage
from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.filters import Filter, NewestVersions
from placemat.bigtable.rows.layout import RowChanged, Span, is_wide, span_of_key, stored_bytes
from placemat.rpc.call import MAX_RESPONSE_BYTES, TARGET_RESPONSE_BYTES, Call
from placemat.rpc.messages import google_rpc
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition
from placemat.storage.store import UNLIMITED

MAX_ROW_BYTES: Final = 256 << 20

_MAX_UNSPLIT_VALUE_BYTES: Final = MAX_RESPONSE_BYTES - (64 << 10)


class RowStream:
    """One read. The counts are kept only by `filtered`."""

    def __init__(
        self, replica: Replica, spans: list[Span], reverse: bool, rows_limit: int, call: Call | None = None
    ) -> None:
        self.read: Callable[[list[Span], bool, int], Iterator[list[Row]]] | None = None
        """A read of a view sets this, and `filtered` then finds its rows here instead of in the replica."""
        self._replica = replica
        self._call = call
        self._spans = spans
        self._reverse = reverse
        self._rows_limit = rows_limit or UNLIMITED
        self.rows_seen = 0
        self.cells_seen = 0
        self.rows_returned = 0
        self.cells_returned = 0

    def as_stored(self, newest: NewestVersions | None = None) -> Iterator[bytes]:
        """Send whole rows, or their newest versions. A narrow one is not even decoded, if nothing is to be left out."""
        rows = self._replica.rows
        rows_left = self._rows_limit
        for page in self._replica.pages(self._spans, self._reverse, rows_left):
            hides_cells = page.retention.hides_cells
            narrow: list[bytes] = []
            for store_key, stored in page.entries:
                if is_wide(stored):
                    if narrow:
                        yield b"".join(narrow)
                        narrow = []
                    if newest is None:
                        wide = _WideRow(self._replica, page, rows.row_key(store_key), self._call)
                        yield from _for_caller(wide.messages(stored), self._call)
                        rows_left -= wide.is_sent
                    else:
                        alone = RowStream(self._replica, [span_of_key(rows.row_key(store_key))], False, 1, self._call)
                        yield from alone.filtered(newest)
                        rows_left -= alone.rows_returned
                elif not hides_cells and (newest is None or not encoding.has_old_versions(stored)):
                    narrow.append(stored)
                    rows_left -= 1
                elif cells := page.visible(row_key := rows.row_key(store_key), stored):
                    narrow.append(encoding.encode(row_key, cells if newest is None else newest.run(row_key, cells)))
                    rows_left -= 1
                if rows_left == 0:
                    break
            if narrow:
                yield b"".join(narrow)
            if rows_left == 0:
                return

    def filtered(self, row_filter: Filter) -> Iterator[bytes]:
        out = BytesWriter()
        read = self.read or partial(self._replica.read, meant_for=row_filter)
        for batch in read(self._spans, self._reverse, self._rows_limit):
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
                    _check_size(row_key, encoding.size_bytes(cells))
                    yield from _for_caller(_messages(row_key, cells, True, self._call), self._call)
                else:
                    encoding.write_cells(out, row_key, cells, True)
                if self.rows_returned == self._rows_limit:
                    break
            if len(out) > 0:
                yield out.getvalue()
                out = BytesWriter()
            if self.rows_returned == self._rows_limit:
                return


class _WideRow:
    def __init__(self, replica: Replica, page: RowPage, row_key: bytes, call: Call | None) -> None:
        self.is_sent = False
        self._rows = replica.rows
        self._page = page
        self._row_key = row_key
        self._call = call
        # Cells wait here until more follow, since the last of the row must say so.
        self._held: list[Cell] = []

    def messages(self, marker: bytes) -> Iterator[bytes]:
        if not self._page.retention.hides_cells:  # Otherwise much of it may be garbage, so it is measured on the way.
            _check_size(self._row_key, stored_bytes(marker))
        try:
            yield from self._send(self._rows.stream_pieces(self._row_key))
            return
        except RowChanged:
            pass
        if self.is_sent:
            self.is_sent = False
            following = self._held[0]
            yield encoding.encode_reset(self._row_key, Cell(following.family, following.qualifier, following.timestamp))
        yield from self._send(self._rows.pieces_at_once(self._row_key))

    def _send(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        self._held = []
        held_bytes = row_bytes = 0
        for cells in self._page.retention.visible_runs(map(encoding.decode, pieces), self._page.now_micros):
            size_bytes = int(encoding.size_bytes(cells))
            row_bytes += size_bytes
            _check_size(self._row_key, row_bytes)
            if self._held and cells and held_bytes + size_bytes > TARGET_RESPONSE_BYTES:
                yield from self._release(False)
                held_bytes = 0
            self._held += cells
            held_bytes += size_bytes
            fibers.checkpoint()
        if self._held:
            yield from self._release(True)

    def _release(self, ends_row: bool) -> Iterator[bytes]:
        cells, self._held = self._held, []
        self.is_sent = True
        return _messages(self._row_key, cells, ends_row, self._call)


def _check_size(row_key: bytes, size_bytes: int) -> None:
    if size_bytes > MAX_ROW_BYTES:
        raise FailedPrecondition(
            f"Row {row_key[:64]!r} is larger than {MAX_ROW_BYTES >> 20} MiB. Use a filter to read a part of it.",
            google_rpc.ErrorInfo(reason="LargeRowReadError", metadata={"rowKeyBase64Encoded": b64encode(row_key)}),
        )


def _is_from(call: Call | None, library: bytes) -> bool:
    return call is not None and library in (call.header(b"user-agent") or b"")


def _for_caller(of_one_row: Iterator[bytes], call: Call | None) -> Iterator[bytes]:
    if not _is_from(call, b"grpc-go"):
        yield from of_one_row
    elif whole := b"".join(of_one_row):
        yield whole


def _messages(row_key: bytes, cells: list[Cell], are_last: bool, call: Call | None) -> Iterator[bytes]:
    runs = encoding.runs(cells, TARGET_RESPONSE_BYTES)
    for index, run in enumerate(runs):
        ends_row = are_last and index == len(runs) - 1
        value_bytes = len(run[0].value)
        if value_bytes <= _MAX_UNSPLIT_VALUE_BYTES:
            out = BytesWriter()
            encoding.write_cells(out, row_key, run, ends_row)
            yield out.getvalue()
        else:
            is_python = _is_from(call, b"grpc-python")
            for start in range(0, value_bytes, TARGET_RESPONSE_BYTES):
                key = row_key if start == 0 or is_python else b""
                out = BytesWriter()
                encoding.write_part(out, key, run[0], start, start + TARGET_RESPONSE_BYTES, ends_row)
                yield out.getvalue()
