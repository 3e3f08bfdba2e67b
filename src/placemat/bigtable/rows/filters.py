"""Row filters. Each turns a row's sorted cells into sorted cells, and leaves the list that it was given alone.

A filter can also say which columns bear on its output, so that a wide row need not be loaded whole. A range of
columns narrows them, and a chain goes on narrowing for as long as its members treat each column by itself. After a
limit on the cells of a row, say, it must stop: the cells that a later member drops still use up the limit.
Likewise it says how many versions of a column bear on it, and whether a row's first cells have already decided it.
"""

from collections.abc import Callable, Iterable
from typing import Final, final

from mypy_extensions import i64

from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.layout import Span, merged, span_of_columns
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument
from placemat.storage import keys
from placemat.storage.store import UNLIMITED

Matcher = Callable[[bytes], bool]

_MAX_POOLED_CELLS: Final = 2_000_000
_REMEMBERED_NAMES: Final = 256
_REMEMBERED_NAME_BYTES: Final = 64

# Work is counted in cells handled. A call into RE2 costs as much as many, and more for a long text.
_WORK_PER_CHECKPOINT: Final = 4096
_WORK_PER_MATCH: Final = 32


@final
class _Meter:
    """Lets other calls run while filters work. All share one, as it only decides when to look at the clock."""

    def __init__(self) -> None:
        self._work: i64 = 0

    def count(self, work: i64) -> None:
        self._work += work + 1
        if self._work >= _WORK_PER_CHECKPOINT:
            self._work = 0
            fibers.checkpoint()

    def match(self, matches: Matcher, text: bytes) -> bool:
        self.count(_WORK_PER_MATCH + len(text))
        return matches(text)


_METER: Final = _Meter()


class Filter:
    """Passes every cell."""

    def run(self, row_key: bytes, cells: list[Cell]) -> list[Cell]:
        """The final output: what comes out of the filter, and what any sink inside it diverted."""
        _METER.count(len(cells))
        sunk: list[Cell] = []
        passed = self.apply(row_key, cells, sunk)
        return _in_order(passed + sunk) if sunk else passed

    def columns_needed(self, families: Iterable[bytes]) -> list[Span] | None:
        """The sorted, separate columns that bear on the output in a table with these families, or None if all do."""
        every_column = [span_of_columns(family) for family in sorted(families)]
        needed = self.narrowed(every_column)
        return None if needed == every_column else needed

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells

    def narrowed(self, columns: list[Span]) -> list[Span]:
        """Of the columns that the input may have, those that bear on the output. No span crosses a family's end."""
        return columns

    def is_columnwise(self) -> bool:
        """Whether all the output is passed on, and that of each column depends on that column alone."""
        return True

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        """How many of each column's newest cells decide that many of the output's newest."""
        return of_output

    def is_decided_by(self, row_key: bytes, leading: list[Cell]) -> bool:
        """Whether no cell that follows these could change the output."""
        return False


class BlockAll(Filter):
    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return []

    def narrowed(self, columns: list[Span]) -> list[Span]:
        return []


class Sink(Filter):
    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        sunk.extend(cells)
        return []

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return UNLIMITED

    def is_columnwise(self) -> bool:
        return False


class _Combination(Filter):
    def __init__(self, members: list[Filter]) -> None:
        self._members = members

    def narrowed(self, columns: list[Span]) -> list[Span]:
        needed: list[Span] = []
        for member in self._members:
            needed += member.narrowed(columns)
            _METER.count(len(columns))
        return merged(needed)

    def is_columnwise(self) -> bool:
        return all(member.is_columnwise() for member in self._members)

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return max([member.versions_needed(of_output) for member in self._members], default=of_output)


class Chain(_Combination):
    def __init__(self, members: list[Filter]) -> None:
        flat: list[Filter] = []  # So that `is_decided_by` sees a limit inside a member.
        for member in members:
            flat += member._members if isinstance(member, Chain) else [member]
        super().__init__(flat)

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        for member in self._members:
            _METER.count(len(cells))
            cells = member.apply(row_key, cells, sunk)
        return cells

    def narrowed(self, columns: list[Span]) -> list[Span]:
        for member in self._members:
            columns = member.narrowed(columns)
            if not member.is_columnwise():
                break
        return columns

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        for member in reversed(self._members):
            of_output = member.versions_needed(of_output)
        return of_output

    def is_decided_by(self, row_key: bytes, leading: list[Cell]) -> bool:
        if any(isinstance(member, RowSlice) for member in self._members):
            for member in self._members:
                if member.is_decided_by(row_key, leading):
                    return True
                if not (member.is_columnwise() or isinstance(member, RowSlice)):
                    break
                _METER.count(len(leading))
                leading = member.apply(row_key, leading, [])
        return False


class Interleave(_Combination):
    """Pools the members' outputs. A cell that several pass appears several times."""

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        pooled: list[Cell] = []
        for member in self._members:
            _METER.count(len(cells))
            pooled.extend(member.apply(row_key, cells, sunk))
            # Interleaves in a chain multiply a row, so a short filter could otherwise fill the memory.
            if len(pooled) > _MAX_POOLED_CELLS:
                raise InvalidArgument(f"An interleave filter yields over {_MAX_POOLED_CELLS:,} cells for one row.")
        return _in_order(pooled)


class Condition(_Combination):
    def __init__(self, predicate: Filter, if_true: Filter, if_false: Filter) -> None:
        super().__init__([predicate, if_true, if_false])

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        _METER.count(len(cells))
        predicate, if_true, if_false = self._members
        branch = if_true if predicate.apply(row_key, cells, sunk) else if_false
        return branch.apply(row_key, cells, sunk)

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return max([member.versions_needed() for member in self._members])

    def is_columnwise(self) -> bool:
        return False


class WholeRow(Filter):
    """Passes all of a row or none of it, by its key or by chance."""

    def __init__(self, matches: Matcher) -> None:
        self._matches = matches

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells if _METER.match(self._matches, row_key) else []


class RowSlice(Filter):
    def __init__(self, start: int, end: int) -> None:
        self._start = start
        self._end = end

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        return cells[self._start : self._end]

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return UNLIMITED

    def is_decided_by(self, row_key: bytes, leading: list[Cell]) -> bool:
        return len(leading) >= self._end

    def is_columnwise(self) -> bool:
        return False


class NewestVersions(Filter):
    def __init__(self, count: i64) -> None:
        self._count = count

    def apply(self, row_key: bytes, cells: list[Cell], sunk: list[Cell]) -> list[Cell]:
        # A cell is among its column's newest unless the one `count` places before it is in the same column.
        count = self._count
        return [
            cell for index, cell in enumerate(cells) if index < count or not cell.shares_column(cells[index - count])
        ]

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return min(of_output, int(self._count))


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

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return UNLIMITED


class NameMatch(CellTest):
    """Tests the family or the qualifier. Rows repeat the same few names, so the verdicts are remembered.

    `only_qualifier` is given if no other can match.
    """

    def __init__(self, matches: Matcher, on_family: bool, only_qualifier: bytes | None = None) -> None:
        self._only_qualifier = only_qualifier
        self._matches = matches
        self._on_family = on_family
        self._verdicts: dict[bytes, bool] = {}

    def passes(self, cell: Cell) -> bool:
        name = cell.family if self._on_family else cell.qualifier
        verdict = self._verdicts.get(name)
        if verdict is None:
            verdict = _METER.match(self._matches, name)
            if len(self._verdicts) < _REMEMBERED_NAMES and len(name) <= _REMEMBERED_NAME_BYTES:
                self._verdicts[name] = verdict
        return verdict

    def narrowed(self, columns: list[Span]) -> list[Span]:
        if self._on_family:
            return [span for span in columns if _METER.match(self._matches, _family_of(span))]
        only = self._only_qualifier
        if only is None:
            return columns
        needed: list[Span] = []
        for span in columns:
            needed += _overlaps([span], span_of_columns(_family_of(span), only, keys.successor(only)))
        return needed

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return of_output


class ValueMatch(CellTest):
    def __init__(self, matches: Matcher) -> None:
        self._matches = matches

    def passes(self, cell: Cell) -> bool:
        return _METER.match(self._matches, cell.value)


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

    def narrowed(self, columns: list[Span]) -> list[Span]:
        return _overlaps(columns, span_of_columns(self._family, self._start, self._end))

    def versions_needed(self, of_output: int = UNLIMITED) -> int:
        return of_output


class TimeRange(CellTest):
    def __init__(self, start: i64, end: i64) -> None:
        self._start = start
        self._end = end

    def passes(self, cell: Cell) -> bool:
        return cell.timestamp >= self._start and (self._end == 0 or cell.timestamp < self._end)


def _family_of(columns: Span) -> bytes:
    family: bytes = keys.decode_part(columns[0], 0)[0]
    return family


def _overlaps(spans: list[Span], bounds: Span) -> list[Span]:
    return merged([(max(start, bounds[0]), min(end, bounds[1])) for start, end in spans])


def _within(value: bytes, start: bytes, end: bytes | None) -> bool:
    return value >= start and (end is None or value < end)


def _in_order(cells: list[Cell]) -> list[Cell]:
    for index in range(1, len(cells)):
        if cells[index].precedes(cells[index - 1]):
            return sorted(cells, key=Cell.position)
    return cells
