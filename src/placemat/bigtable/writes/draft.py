"""A row while a group of writes changes it.

A narrow row's draft is a list of cells. A wide row's is a sorted list of pieces, each holding the cells from its own
start up to the next piece's. Only the pieces that the writes touch are loaded, so a draft never costs the whole row
unless a write asks for all of it. A position is a `Cell` whose value does not matter.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from placemat.bigtable.edits import DELETE_COLUMN, DELETE_FAMILY
from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import MAX_TIMESTAMP, Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.layout import Rows, is_wide, new_marker, stored_bytes
from placemat.bigtable.writes.aggregates import Aggregate
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import UNLIMITED, Batch, first_entry, pages

if TYPE_CHECKING:
    from placemat.bigtable.writes.journal import Journal

ROW_START: Final = Cell(b"", b"", MAX_TIMESTAMP)
ROW_END: Final = Cell(b"\xff", b"", MAX_TIMESTAMP)

# A narrow row or a piece that outgrows this is cut into pieces of half the size, which leaves them room to grow.
_MAX_PIECE_BYTES: Final = 8192
# Keeps insertion cheap in a call that sets very many cells.
_MAX_PIECE_CELLS: Final = 1024


@final
class _Piece:
    def __init__(self, start: Cell, cells: list[Cell]) -> None:
        self.start = start
        self.cells = cells


_NO_PIECES: Final[list[_Piece]] = []


@final
class Draft:
    def __init__(self, rows: Rows, row_key: bytes, store_key: bytes, stored: bytes | None) -> None:
        self.row_key = row_key
        self.store_key = store_key
        self.changed = False
        # In a replicated table, writes change the draft only through this.
        self.journal: Journal | None = None
        self._rows = rows
        self._tokens: dict[bytes, bytes] | None = None
        # The pieces read from the store so far, by key; None if the stored row is not wide.
        self._loaded: dict[bytes, bytes] | None = None
        self.stored = stored
        self._is_whole = stored is None or not is_wide(stored)
        self._cells = encoding.decode(stored) if stored is not None and self._is_whole else []
        # Once there are any, they hold the cells instead.
        self._pieces = _NO_PIECES
        if not self._is_whole:
            self._pieces = [_Piece(ROW_START, [])]
            self._loaded = {}

    def put(self, cell: Cell) -> None:
        if not self._is_whole:
            self._load(cell, cell)
        piece_index = self._piece_index(cell)
        cells = self._pieces[piece_index].cells if self._pieces else self._cells
        index = _count_before(cells, cell)
        if index == len(cells):
            cells.append(cell)
        elif cell.precedes(cells[index]):
            cells.insert(index, cell)
        else:
            cells[index] = cell
        self.changed = True
        if len(cells) > _MAX_PIECE_CELLS:
            half = len(cells) // 2
            self._as_pieces()[piece_index].cells = cells[:half]
            self._pieces.insert(piece_index + 1, _Piece(cells[half], cells[half:]))
            fibers.share_time()

    def merge(self, cell: Cell, aggregate: Aggregate) -> None:
        """Combine an aggregate's state with the one in its place, if there is one."""
        for present in self.at(cell):
            cell = Cell(cell.family, cell.qualifier, cell.timestamp, aggregate.combine(present.value, cell.value))
        self.put(cell)

    def at(self, position: Cell) -> list[Cell]:
        return self.between(position, Cell(position.family, position.qualifier, position.timestamp - 1))

    def between(self, start: Cell, end: Cell) -> list[Cell]:
        """The cells from `start` up to but not including `end`."""
        found: list[Cell] = []
        for cells in self._runs_between(start, end):
            found += cells[_count_before(cells, start) : _count_before(cells, end)]
        return found

    def needed_by(self, row_filter: Filter, families: Iterable[bytes]) -> list[Cell]:
        """At least the cells that bear on a filter's output."""
        columns = None if self._is_whole else row_filter.columns_needed(families)
        if columns is None:
            return self.between(ROW_START, ROW_END)
        found: list[Cell] = []
        needs_history = row_filter.versions_needed() > 1
        for start, end in columns:
            first, following = _top_of(start), _top_of(end)
            if needs_history or following.family != first.family or following.qualifier != first.qualifier + b"\x00":
                found += self.between(first, following)
            else:
                found += self.newest(first.family, first.qualifier)
        return found

    def leading(self) -> list[Cell]:
        """Some of the row's first cells, which cost a piece or two."""
        if not self._is_whole:
            following = first_entry(self._rows.store, self._key_after(ROW_START), self._key_after(ROW_END))
            if following is not None:
                return self.between(ROW_START, encoding.decode(following[1])[-1])
        return self.between(ROW_START, ROW_END)

    def newest(self, family: bytes, qualifier: bytes) -> list[Cell]:
        """A column's newest cell, if it has one, without loading all its versions."""
        start, end = Cell(family, qualifier, MAX_TIMESTAMP), Cell(family, qualifier, -1)
        if not self._is_whole:
            # The cell is in the piece that covers the column's start or in the next, unless the draft emptied them.
            following = first_entry(self._rows.store, self._key_after(start), self._key_after(end))
            if following is not None:
                first = encoding.decode(following[1])[0]
                found = self.between(start, Cell(first.family, first.qualifier, first.timestamp - 1))
                if found and found[0].shares_column(start):
                    return found[:1]
        return self.between(start, end)[:1]

    def delete(self, kind: i64, family: bytes, qualifier: bytes, oldest: i64, newest: i64) -> None:
        """Delete the row, a family, or a column's versions from `oldest` to `newest`."""
        start, end = ROW_START, ROW_END
        if kind == DELETE_COLUMN:
            start, end = Cell(family, qualifier, newest), Cell(family, qualifier, oldest - 1)
        elif kind == DELETE_FAMILY:
            start, end = Cell(family, b"", MAX_TIMESTAMP), Cell(family + b"\x00", b"", MAX_TIMESTAMP)
        for cells in self._runs_between(start, end):
            low, high = _count_before(cells, start), _count_before(cells, end)
            if low < high:
                del cells[low:high]
                self.changed = True

    def token_stamp(self, token: bytes) -> bytes | None:
        """When a write to this row used an idempotency token, if one has."""
        key = self._rows.token_key(self.row_key, token)
        return self._tokens[key] if self._tokens is not None and key in self._tokens else self._rows.store.get(key)

    def keep_token(self, token: bytes, stamp: bytes) -> bool:
        if stamp <= (self.token_stamp(token) or b""):
            return False
        if self._tokens is None:
            self._tokens = {}
        self._tokens[self._rows.token_key(self.row_key, token)] = stamp
        self.changed = True
        return True

    def save(self, batch: Batch) -> None:
        if self._tokens is not None:
            batch.writes.update(self._tokens)
        loaded = self._loaded
        if self._is_whole:
            cells = self.between(ROW_START, ROW_END) if self._pieces else self._cells
            if encoding.size_bytes(cells) <= _MAX_PIECE_BYTES:
                batch.writes[self.store_key] = encoding.encode(self.row_key, cells) if cells else None
                if loaded is not None:
                    for key in loaded:
                        batch.delete(key)
                return
        self._save_pieces(batch, loaded or {})

    def expect_unchanged(self, batch: Batch) -> None:
        """Make the batch depend on all that was read. A wide row's marker changes whenever a piece does."""
        if self.changed or self._loaded is not None:
            batch.expect(self.store_key, self.stored)
        if self._tokens is not None:
            for key in self._tokens:
                batch.expect(key, None)

    def _save_pieces(self, batch: Batch, loaded: dict[bytes, bytes]) -> None:
        prefix = self._rows.pieces_prefix(self.row_key)
        saved: dict[bytes, bytes] = {}
        for piece in self._as_pieces():
            fits = encoding.size_bytes(piece.cells) <= _MAX_PIECE_BYTES
            for index, run in enumerate(
                encoding.runs(piece.cells, _MAX_PIECE_BYTES if fits else _MAX_PIECE_BYTES // 2)
            ):
                start = run[0] if index else piece.start
                saved[prefix + keys.encode(start.position())] = encoding.encode(b"", run)
            fibers.share_time()
        for key in loaded:
            if key not in saved:
                batch.delete(key)
        for key, value in saved.items():
            if loaded.get(key) != value:
                batch.put(key, value)
        size_bytes = _total_bytes(saved)
        if self._loaded is not None and self.stored is not None:
            size_bytes += stored_bytes(self.stored) - _total_bytes(loaded)
        batch.put(self.store_key, new_marker(size_bytes))
        if not saved:
            for entries in pages(self._rows.store, prefix, keys.prefix_end(prefix), False, 1):
                if any(key not in loaded for key, _ in entries):
                    return
            batch.delete(self.store_key)

    def _as_pieces(self) -> list[_Piece]:
        if not self._pieces:
            self._pieces = [_Piece(ROW_START, self._cells)]
        return self._pieces

    def _runs_between(self, start: Cell, end: Cell) -> list[list[Cell]]:
        if not self._pieces:
            return [self._cells]
        if not self._is_whole:
            self._load(start, end)
            self._is_whole = start is ROW_START and end is ROW_END
        return [piece.cells for piece in self._pieces[self._piece_index(start) : self._piece_index(end) + 1]]

    def _piece_index(self, position: Cell) -> i64:
        """The last piece that starts at or before `position`."""
        low: i64 = 0
        high: i64 = len(self._pieces) - 1
        while low < high:
            middle = (low + high + 1) >> 1
            if position.precedes(self._pieces[middle].start):
                high = middle - 1
            else:
                low = middle
        return low

    def _key_after(self, position: Cell) -> bytes:
        return keys.successor(self._rows.pieces_prefix(self.row_key) + keys.encode(position.position()))

    def _load(self, first: Cell, last: Cell) -> None:
        """Load the stored pieces that cover the positions from `first` to `last`."""
        store, loaded = self._rows.store, self._loaded
        assert loaded is not None
        prefix = self._rows.pieces_prefix(self.row_key)
        after_first = self._key_after(first)
        # Look no further back than the piece at hand, so that a large one is not read again for each of its cells.
        nearest = self._pieces[self._piece_index(first)].start
        covering = first_entry(store, prefix if nearest is ROW_START else self._key_after(nearest), after_first, True)
        entries = [] if covering is None else [covering]
        if last is not first:
            entries += store.scan(after_first, self._key_after(last), False, UNLIMITED, UNLIMITED).entries
        for key, value in entries:
            if key not in loaded:
                loaded[key] = value
                family, qualifier, negated_timestamp = keys.decode(key, len(prefix))
                piece = _Piece(Cell(family, qualifier, -negated_timestamp), encoding.decode(value))
                if ROW_START.precedes(piece.start):
                    self._pieces.insert(self._piece_index(piece.start) + 1, piece)
                else:
                    self._pieces[0] = piece
            fibers.share_time()


def _count_before(cells: list[Cell], position: Cell) -> i64:
    low: i64 = 0
    high: i64 = len(cells)
    if high == 0 or cells[high - 1].precedes(position):  # Writes mostly come in order.
        return high
    while low < high:
        middle = (low + high) >> 1
        if cells[middle].precedes(position):
            low = middle + 1
        else:
            high = middle
    return low


def _top_of(column: bytes) -> Cell:
    family, qualifier = keys.decode(column)
    return Cell(family, qualifier, MAX_TIMESTAMP)


def _total_bytes(pieces: dict[bytes, bytes]) -> int:
    return sum(len(piece) for piece in pieces.values())
