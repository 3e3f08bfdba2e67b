"""Row filters. Each turns a row's sorted cells into sorted cells, and leaves the list that it was given alone."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from placemat.bigtable.rows.cells import Cell
from placemat.runtime.errors import InvalidArgument

Matcher = Callable[[bytes], bool]

_MAX_POOLED_CELLS: Final = 2_000_000
_REMEMBERED_NAMES: Final = 256
_REMEMBERED_NAME_BYTES: Final = 64


class Filter:
    """Passes every cell."""

    def run(self, row_key: bytes, cells: list[Cell]) -> list[Cell]:
        """The final output: what comes out of the filter, and what any sink inside it diverted."""
        sunk: list[Cell] = []
        passed = self.apply(row_key, cells, sunk)
        return _in_order(passed + sunk) if sunk else passed

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells


class BlockAll(Filter):
    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return []


class Sink(Filter):
    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        sunk.extend(cells)
        return []


class Chain(Filter):
    def __init__(self, members: list[Filter]) -> None:
        self._members = members

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        for member in self._members:
            cells = member.apply(row_key, cells, sunk)
        return cells


class Interleave(Filter):
    """Pools the members' outputs. A cell that several pass appears several times."""

    def __init__(self, members: list[Filter]) -> None:
        self._members = members

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        pooled: list[Cell] = []
        for member in self._members:
            pooled.extend(member.apply(row_key, cells, sunk))
            # Interleaves in a chain multiply a row, so a short filter could otherwise fill the memory.
            if len(pooled) > _MAX_POOLED_CELLS:
                raise InvalidArgument(f"An interleave filter yields over {_MAX_POOLED_CELLS:,} cells for one row.")
        return _in_order(pooled)


class Condition(Filter):
    def __init__(self, predicate: Filter, if_true: Filter, if_false: Filter) -> None:
        self._predicate = predicate
        self._if_true = if_true
        self._if_false = if_false

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        branch = self._if_true if self._predicate.apply(row_key, cells, sunk) else self._if_false
        return branch.apply(row_key, cells, sunk)


class WholeRow(Filter):
    """Passes all of a row or none of it, by its key or by chance."""

    def __init__(self, matches: Matcher) -> None:
        self._matches = matches

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells if self._matches(row_key) else []


class RowSlice(Filter):
    def __init__(self, start: int, end: int) -> None:
        self._start = start
        self._end = end

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells[self._start : self._end]


class NewestVersions(Filter):
    def __init__(self, count: i64) -> None:
        self._count = count

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        # A cell is among its column's newest unless the one `count` places before it is in the same column.
        count = self._count
        return [
            cell for index, cell in enumerate(cells) if index < count or not cell.shares_column(cells[index - count])
        ]


class StripValue(Filter):
    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return [Cell(cell.family, cell.qualifier, cell.timestamp, b"", cell.label) for cell in cells]


class Label(Filter):
    def __init__(self, label: bytes) -> None:
        self._label = label

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return [Cell(cell.family, cell.qualifier, cell.timestamp, cell.value, self._label) for cell in cells]


class CellTest(Filter):
    """Judges each cell by itself."""

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if self.passes(cell)]

    def passes(self, cell: Cell) -> bool:
        raise NotImplementedError


class NameMatch(CellTest):
    """Tests the family or the qualifier. Rows repeat the same few names, so the verdicts are remembered."""

    def __init__(self, matches: Matcher, on_family: bool) -> None:
        self._matches = matches
        self._on_family = on_family
        self._verdicts: dict[bytes, bool] = {}

    def passes(self, cell: Cell) -> bool:
        name = cell.family if self._on_family else cell.qualifier
        verdict = self._verdicts.get(name)
        if verdict is None:
            verdict = self._matches(name)
            if len(self._verdicts) < _REMEMBERED_NAMES and len(name) <= _REMEMBERED_NAME_BYTES:
                self._verdicts[name] = verdict
        return verdict


class ValueMatch(CellTest):
    def __init__(self, matches: Matcher) -> None:
        self._matches = matches

    def passes(self, cell: Cell) -> bool:
        return self._matches(cell.value)


class ValueRange(CellTest):
    """Like the other ranges, it includes its start and not its end; an end of None is open."""

    def __init__(self, start: bytes, end: bytes | None) -> None:
        self._start = start
        self._end = end

    def passes(self, cell: Cell) -> bool:
        return _within(cell.value, self._start, self._end)


class ColumnRange(CellTest):
    def __init__(self, family: bytes, start: bytes, end: bytes | None) -> None:
        self._family = family
        self._start = start
        self._end = end

    def passes(self, cell: Cell) -> bool:
        return cell.family == self._family and _within(cell.qualifier, self._start, self._end)


class TimeRange(CellTest):
    def __init__(self, start: i64, end: i64) -> None:
        self._start = start
        self._end = end

    def passes(self, cell: Cell) -> bool:
        return cell.timestamp >= self._start and (self._end == 0 or cell.timestamp < self._end)


def _within(value: bytes, start: bytes, end: bytes | None) -> bool:
    return value >= start and (end is None or value < end)


def _in_order(cells: list[Cell]) -> list[Cell]:
    for index in range(1, len(cells)):
        if cells[index].precedes(cells[index - 1]):
            return sorted(cells, key=Cell.position)
    return cells
