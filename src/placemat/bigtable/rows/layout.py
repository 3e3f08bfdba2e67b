"""Where a table's rows lie in a cluster's store, and how they are read.

    table id, "r", row key                          the row's cells, or a marker if the row is wide
    table id, "p", row key, position of first cell  a piece of a wide row
    table id, "i", row key, idempotency token       the stamp of the write that used the token
    table id, "m" and "f"                           what a replicated table keeps beside its rows: see `writes.marks`
    table id, "j"                                   present once the table has been copied to a cluster added later

A row of more than a few kilobytes is wide: it is cut into pieces, so that writing one cell costs one piece. The first
byte of a row's value says which form it has, and the other values of that byte are free for later forms.

A marker is the byte 01, the size of all the pieces, and a version that every write changes. So a reader can take the
pieces in several calls to the store: if the marker is the same afterwards, they belong together.
"""

from collections.abc import Iterator
from os import urandom
from typing import Final

from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import Cell
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES, UNLIMITED, Batch, Entry, Store, pages

MAX_ROW_KEY_BYTES: Final = 4096
# Sorts after every row key, as it is longer than any.
END_OF_TABLE: Final = b"\xff" * (MAX_ROW_KEY_BYTES + 1)

# The row keys from a start up to but not including an end.
Span = tuple[bytes, bytes]
WHOLE_TABLE: Final = (b"", END_OF_TABLE)

_KEYS_PER_READ: Final = 128
_WIDE: Final = b"\x01"


class RowChanged(Exception):
    """A wide row was written between the reading of two of its pieces."""


def table_prefix(table_id: int) -> bytes:
    return keys.encode([table_id])


def is_wide(stored: bytes) -> bool:
    return stored[0] != encoding.CHUNK_TAG


def new_marker(size_bytes: int) -> bytes:
    return _WIDE + size_bytes.to_bytes(8, "big", signed=True) + urandom(8)


def stored_bytes(stored: bytes) -> int:
    """The size of the row whose entry this is, garbage included."""
    return int.from_bytes(stored[1:9], "big", signed=True) if is_wide(stored) else len(stored)


def span_of_columns(family: bytes, start: bytes = b"", end: bytes | None = None) -> Span:
    """A family's columns from one qualifier up to another, in the form in which they begin the keys of pieces."""
    return keys.encode([family, start]), keys.encode([family + b"\x00", b""] if end is None else [family, end])


def span_of_key(row_key: bytes) -> Span:
    return row_key, keys.successor(row_key)


def is_one_key(start: bytes, end: bytes) -> bool:
    return len(end) == len(start) + 1 and end == keys.successor(start)


def span_of_prefix(prefix: bytes) -> Span:
    return prefix, keys.prefix_end(prefix) if prefix.strip(b"\xff") else END_OF_TABLE


def merged(spans: list[Span]) -> list[Span]:
    """Sort spans, join those that overlap, and drop the empty ones."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        elif start < end:
            result.append((start, end))
    return result


class Rows:
    """One table's rows in one store. What is read here still includes garbage."""

    def __init__(self, store: Store, table_id: int) -> None:
        self.store = store
        # Set when the table is deleted. Its keys then start to vanish, so a read must fail rather than end early.
        self.gone: StatusError | None = None
        self.prefix = table_prefix(table_id)
        self._row_prefix = self.prefix + b"r"
        self._piece_prefix = self.prefix + b"p"
        self.tokens_prefix = self.prefix + b"i"
        self.marks_prefix = self.prefix + b"m"
        self.folded_key = self.prefix + b"f"
        self.copied_key = self.prefix + b"j"

    def store_key(self, row_key: bytes) -> bytes:
        return self._row_prefix + row_key

    def row_key(self, store_key: bytes) -> bytes:
        return store_key[len(self._row_prefix) :]

    def pieces_prefix(self, row_key: bytes) -> bytes:
        return self._piece_prefix + keys.encode_part(row_key)

    def marks_of(self, row_key: bytes) -> bytes:
        return self.marks_prefix + keys.encode_part(row_key)

    def token_key(self, row_key: bytes, token: bytes) -> bytes:
        return self.tokens_prefix + keys.encode([row_key, token])

    def scan(self, spans: list[Span], reverse: bool = False, first_limit: int = PAGE_ENTRIES) -> Iterator[list[Entry]]:
        """Yield the store's entries for the rows in sorted, separate spans. Runs of single keys are read together."""
        single_keys: list[bytes] = []
        for start, end in spans[::-1] if reverse else spans:
            is_single = is_one_key(start, end)
            if single_keys and (not is_single or len(single_keys) == _KEYS_PER_READ):
                yield self._get(single_keys)
                single_keys = []
                fibers.checkpoint()
            if is_single:
                single_keys.append(self.store_key(start))
            else:
                for entries in pages(self.store, self.store_key(start), self.store_key(end), reverse, first_limit):
                    self.check_exists()
                    yield entries
                fibers.checkpoint()
        if single_keys:
            yield self._get(single_keys)
        self.check_exists()

    def check_exists(self) -> None:
        if self.gone is not None:
            raise self.gone.with_traceback(None)

    def cells(self, row_key: bytes, stored: bytes) -> list[Cell]:
        """The cells of a row whose entry holds `stored`.

        A wide row may have changed since, but is read as it was at one moment.
        """
        if not is_wide(stored):
            return encoding.decode(stored)
        try:
            pieces = list(self.stream_pieces(row_key))
        except RowChanged:
            pieces = self.pieces_at_once(row_key)
        found: list[Cell] = []
        for piece in pieces:
            found += encoding.decode(piece)
            fibers.checkpoint()
        return found

    def stream_pieces(self, row_key: bytes) -> Iterator[bytes]:
        """Yield the encoded pieces of a wide row. Raises RowChanged if they would mix."""
        store_key = self.store_key(row_key)
        marker = self.store.get(store_key)
        if marker is None or not is_wide(marker):
            raise RowChanged
        for entries in self._pages_of_pieces(self.pieces_prefix(row_key)):
            if self.store.get(store_key) != marker:
                raise RowChanged
            self.check_exists()
            fibers.checkpoint()  # A piece can be one very large cell, which takes as long to decode as to fetch.
            for _, piece in entries:
                yield piece

    def pieces_at_once(self, row_key: bytes) -> list[bytes]:
        """The encoded cells of a row that was wide, however often it is being written."""
        while True:
            pieces = self.pieces(row_key)
            if pieces:
                return [piece for _, piece in pieces]
            latest = self.store.get(self.store_key(row_key))  # It has become narrow, or is gone.
            if latest is None or not is_wide(latest):
                return [] if latest is None else [latest]
            fibers.checkpoint()

    def pieces(self, row_key: bytes) -> list[Entry]:
        """All the pieces of a wide row, in one call to the store so that they belong together."""
        prefix = self.pieces_prefix(row_key)
        pieces = self.store.scan(prefix, keys.prefix_end(prefix), False, UNLIMITED, UNLIMITED).entries
        self.check_exists()
        return pieces

    def delete(self, batch: Batch, span: Span) -> None:
        start, end = span
        batch.delete_range(self.store_key(start), self.store_key(end))
        batch.delete_range(self.pieces_prefix(start), self.pieces_prefix(end))

    def _pages_of_pieces(self, prefix: bytes) -> Iterator[list[Entry]]:
        """The last page is empty, so that finding no more pieces is checked as any other read is."""
        yield from pages(self.store, prefix, keys.prefix_end(prefix))
        yield []

    def _get(self, store_keys: list[bytes]) -> list[Entry]:
        values = [self.store.get(store_keys[0])] if len(store_keys) == 1 else self.store.get_many(store_keys)
        self.check_exists()
        entries: list[Entry] = []
        for index, value in enumerate(values):
            if value is not None:
                entries.append((store_keys[index], value))
        return entries
