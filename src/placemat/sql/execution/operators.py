"""What generated code calls: the state of an execution, and the operators that gain nothing from being generated."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from operator import itemgetter
from typing import Any

from msgspec import Struct

from placemat.runtime.clock import Clock
from placemat.runtime.errors import OutOfRange
from placemat.runtime.fibers import checkpoint
from placemat.sql.catalog import Row
from placemat.sql.execution.memory import hold
from placemat.sql.functions.library.operators import equality
from placemat.sql.planning.explain import Tally
from placemat.sql.types import Kind, Type
from placemat.sql.values.keys import Key

BATCH_ROWS = 1024
LONG_VALUE = 4096
"""In characters, bytes or elements. Rows that hold such values are too costly to be counted merely as rows."""
BATCH_LENGTH = 4 << 20
"""A batch ends early once the long values that were built for it add up to this."""
_MAX_REMEMBERED = 1 << 16
_RUN_ROWS = 1 << 14
_SAMPLES_PER_RUN = 16
Batches = Iterable[list[Row]]


class Execution(Struct):
    """One run of a statement."""

    values: Sequence[Any]
    context: Any
    clock: Clock
    given: Batches = ()
    results: dict[object, Any] = {}
    rows_since_checkpoint: int = 0
    built_length: int = 0

    def once(self, compute: Callable[["Execution"], Any]) -> Any:
        """Return a value that depends on no row, working it out when it is first needed."""
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]

    def remember(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        """Return the value of a subquery, which is costly and depends on nothing but the arguments."""
        if (key := (compute, arguments)) in self.results:
            return self.results[key]
        result = compute(self, *arguments)
        if len(self.results) < _MAX_REMEMBERED:
            self.results[key] = result
        return result

    def spend(self, rows: int) -> None:
        """Count the rows of an inner loop, which may run for long without reading a table."""
        self.rows_since_checkpoint += rows
        if self.rows_since_checkpoint >= BATCH_ROWS:
            self.rows_since_checkpoint = 0
            checkpoint()

    def built(self, long_value: Any) -> Any:
        """Count a long value that a function has returned."""
        self.built_length += len(long_value)
        checkpoint()
        return long_value


def statement_time(execution: Execution) -> int:
    return execution.clock.now_micros() * 1000


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        checkpoint()
        yield batch


def in_growing_batches(batches: Batches) -> Iterator[list[Row]]:
    """Join small batches into ever larger ones, so that a LIMIT above at most doubles the work below."""
    held: list[Row] = []
    passed = 0
    for batch in batches:
        held += batch
        if len(held) > min(passed, BATCH_ROWS // 2):
            yield held
            held, passed = [], passed + len(held)
    if held:
        yield held


def collect(batches: Batches) -> list[Row]:
    return [row for batch in batches for row in batch]


def counted(batches: Batches, tally: Tally) -> Iterator[list[Row]]:
    tally.executions += 1
    for batch in batches:
        tally.rows += len(batch)
        yield batch


def limit(batches: Callable[[], Batches], stop: int, offset: int) -> Iterator[list[Row]]:
    if stop == offset:
        return
    for batch in batches():
        if wanted := batch[max(offset, 0) : stop]:
            yield wanted
        stop, offset = stop - len(batch), offset - len(batch)
        if stop <= 0:
            return


# Sorting


class Ordering(Struct, frozen=True):
    position: int
    descending: bool
    nulls_first: bool
    is_float: bool
    key: Key | None = None
    """For values that Python does not order as SQL does."""


def sort_rows(rows: list[Row], orderings: Sequence[Ordering]) -> list[Row]:
    """Sort stably by each key, last first. NULLs and NaNs are set aside, so that all comparisons are native.

    Python cannot pause within a sort, so a long list is sorted in runs. To descend, it is reversed before and after.
    """
    for ordering in reversed(orderings):
        at, key = ordering.position, _sort_key(ordering.position, ordering.key)
        rows = rows[::-1] if ordering.descending else rows
        runs: list[list[Row]] = []
        nulls: list[Row] = []
        nans: list[Row] = []
        for start in range(0, len(rows), _RUN_ROWS):
            run = rows[start : start + _RUN_ROWS]
            nulls += [row for row in run if row[at] is None]
            nans += [row for row in run if row[at] != row[at]] if ordering.is_float else []
            run = [row for row in run if row[at] == row[at]] if nans else run
            run = [row for row in run if row[at] is not None] if nulls else run
            run.sort(key=key)
            runs.append(run)
            checkpoint()
        rows = runs[0] if len(runs) == 1 else _merged(runs, key)
        rows[:0] = nans
        rows = nulls + rows if ordering.nulls_first != ordering.descending else rows + nulls
        if ordering.descending:
            rows.reverse()
    return rows


def _merged(runs: list[list[Row]], key: Key) -> list[Row]:
    """Merge a run's worth at a time: what lies between two pivots, and then what equals the second."""
    sample = sorted([key(row) for run in runs for row in run[:: _RUN_ROWS // _SAMPLES_PER_RUN]])
    pivots = sample[_SAMPLES_PER_RUN::_SAMPLES_PER_RUN]
    merged: list[Row] = []
    starts = [0] * len(runs)
    for pivot, find in [*product(pivots, (bisect_left, bisect_right)), (None, None)]:
        piece: list[Row] = []
        for number, run in enumerate(runs):
            start = starts[number]
            starts[number] = len(run) if find is None else find(run, pivot, start, key=key)
            piece += run[start : starts[number]]
        if find is not bisect_right:
            piece.sort(key=key)
        merged += piece
        checkpoint()
    return merged


def _sort_key(position: int, key: Key | None) -> Key:
    return (lambda row: key(row[position])) if key else itemgetter(position)


def row_key(orderings: Sequence[Ordering]) -> Key:
    """Return a key that orders rows as `sort_rows` does. It is slower, but can merge."""

    def rank(ordering: Ordering, value: Any) -> tuple[Any, ...]:
        if value is None:
            return (0,) if ordering.nulls_first else (4,)
        if ordering.is_float and value != value:
            return (3,) if ordering.descending else (1,)
        value = ordering.key(value) if ordering.key else value
        return 2, _Reversed(value) if ordering.descending else value

    return lambda row: [rank(ordering, row[ordering.position]) for ordering in orderings]


class _Reversed(Struct, frozen=True):
    value: Any

    def __lt__(self, other: "_Reversed") -> Any:
        return other.value < self.value


# Searching


def search(value: Any, array: list[Any] | None, type_: Type) -> bool | None:
    """IN: true if an element equals the value; otherwise NULL if one might."""
    equal = equality(type_)
    if array and len(array) >= BATCH_ROWS:
        checkpoint()
    answers = {None if value is None or element is None else equal(value, element) for element in array or ()}
    return True if True in answers else None if None in answers else False


def searcher(array: list[Any] | None, type_: Type) -> Callable[[Any], bool | None]:
    """Prepare to `search` one array many times."""
    if not array:
        return lambda _: False
    if type_.kind is not Kind.STRUCT:
        members = {element for element in array if element is not None and element == element}
        missing = None if None in array else False
        return lambda value: True if value in members else None if value is None else missing
    equal = equality(type_)
    plain = {element for element in array if element is not None and equal(element, element)}
    doubtful = [element for element in array if element not in plain]

    def search_structs(value: Any) -> bool | None:
        if value is None or not equal(value, value):
            return search(value, array, type_)
        return value in plain or search(value, doubtful, type_)

    return search_structs


# Subqueries


def scalar_of(batches: Batches) -> Any:
    rows: list[Row] = []
    for batch in batches:
        rows += batch
        if len(rows) > 1:
            raise OutOfRange("Scalar subquery produced more than one element")
    return rows[0][0] if rows else None


def array_of_rows(batches: Batches) -> list[Any]:
    return [row[0] for row in hold(batches, "A subquery")]
