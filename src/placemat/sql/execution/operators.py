"""What generated code calls: the state of an execution, and the operators that gain nothing from being generated."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from msgspec import Struct

from placemat.runtime.clock import Clock
from placemat.runtime.errors import OutOfRange
from placemat.runtime.fibers import checkpoint
from placemat.sql.catalog import Row
from placemat.sql.execution.memory import check_entries, hold
from placemat.sql.functions.library.operators import equality
from placemat.sql.planning.explain import Tally
from placemat.sql.types import Kind, Type
from placemat.sql.values.keys import Key, grouping_key

BATCH_ROWS = 1024
Batches = Iterable[list[Row]]


class Execution(Struct):
    """One run of a statement."""

    values: Sequence[Any]
    context: Any
    clock: Clock
    given: Batches = ()
    results: dict[Callable[["Execution"], Any], Any] = {}
    rows_since_checkpoint: int = 0

    def once(self, compute: Callable[["Execution"], Any]) -> Any:
        """Return a value that depends on no row, working it out when it is first needed."""
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]

    def spend(self, rows: int) -> None:
        """Count the rows of an inner loop, which may run for long without reading a table."""
        self.rows_since_checkpoint += rows
        if self.rows_since_checkpoint > BATCH_ROWS:
            self.rows_since_checkpoint = 0
            checkpoint()


def statement_time(execution: Execution) -> int:
    return execution.clock.now_micros() * 1000


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        checkpoint()
        yield batch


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
    """Sort stably by each key, last first. NULLs and NaNs are set aside, so that all comparisons are native."""
    for ordering in reversed(orderings):
        at = ordering.position
        nulls = [row for row in rows if row[at] is None]
        nans = [row for row in rows if row[at] != row[at]] if ordering.is_float else []
        if nans:
            rows = [row for row in rows if row[at] == row[at]]
        if nulls:
            rows = [row for row in rows if row[at] is not None]
        rows = sorted(rows, key=_sort_key(at, ordering.key), reverse=ordering.descending)
        if nulls or nans:
            rows = rows + nans if ordering.descending else nans + rows
            rows = nulls + rows if ordering.nulls_first else rows + nulls
        checkpoint()
    return rows


def _sort_key(position: int, key: Key | None) -> Key:
    return (lambda row: key(row[position])) if key else itemgetter(position)


def sort(batches: Batches, orderings: Sequence[Ordering], keep: int | None) -> Iterator[list[Row]]:
    rows: list[Row] = []
    if keep is None:
        rows = hold(batches, "ORDER BY")
    else:
        for batch in batches:
            if rows:
                check_entries(rows, rows[-1], "ORDER BY")
            rows += batch
            if len(rows) > 2 * keep + 4 * BATCH_ROWS:
                rows = sort_rows(rows, orderings)[:keep]
    yield from in_batches(islice(sort_rows(rows, orderings), keep))


# Hashing


def index_rows(rows: list[Row], key_width: int) -> dict[Any, list[Row]]:
    """Group rows by their first values (a tuple, unless there is one), leaving out keys that equal nothing."""
    index: dict[Any, list[Row]] = {}
    key_of = itemgetter(0 if key_width == 1 else slice(key_width))
    for batch in in_batches(rows):
        for row in batch:
            index.setdefault(key_of(row), []).append(row)
    if key_width == 1:
        return {key: found for key, found in index.items() if key is not None and key == key}
    return {key: found for key, found in index.items() if all(part is not None and part == part for part in key)}


def intersect_or_except(first: Batches, other: Batches, row_type: Type, intersect: bool) -> Iterator[list[Row]]:
    """Each of the other's rows cancels, or admits, one equal row of the first."""
    key = grouping_key(row_type) or tuple
    counts = Counter(key(row) for batch in in_batches(hold(other, "INTERSECT or EXCEPT")) for row in batch)
    for batch in first:
        kept = []
        for row in batch:
            matched = counts[found := key(row)] > 0
            if matched:
                counts[found] -= 1
            if matched == intersect:
                kept.append(row)
        if kept:
            yield kept


def search(value: Any, array: list[Any] | None, type_: Type) -> bool | None:
    """IN: true if an element equals the value; otherwise NULL if one might."""
    equal = equality(type_)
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
