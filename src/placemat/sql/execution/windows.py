"""Window functions: partitions, frames, and aggregates over frames.

Neither end of a frame ever moves backwards, so the frame is a queue. An aggregate whose states can be merged keeps the
queue as two parts: the newer rows folded into one state, and for each older row the state of it and all older-part rows
after it. Any frame is then one merge, and when the older part runs out, the newer is rebuilt as it. Each row is folded
twice at most, however wide the frames are.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import isfinite
from sys import float_info
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.analysis.typed import Edge, Frame, Slot, Window
from placemat.sql.catalog import Row
from placemat.sql.execution.aggregates import orderings
from placemat.sql.execution.memory import check_held, hold, size_bytes
from placemat.sql.execution.operators import Batches, Execution, in_batches, sort_rows
from placemat.sql.functions.signatures import Accumulator, Partition, Span
from placemat.sql.types import struct_of
from placemat.sql.values.keys import grouping_key

_OPERATION = "A window function"


def window_operator(window: Window, layout: Sequence[Slot]) -> Callable[[Execution, Batches], Iterator[list[Row]]]:
    """Return what extends rows of that layout with the result of each call."""
    order = orderings(window.order, layout)
    partition_of = _identity(window.partition, layout)
    peers_of = _identity([key.slot for key in window.order], layout)

    def extend(execution: Execution, rows: list[Row]) -> Iterable[Row]:
        execution.spend(len(rows))
        columns = dict(zip(layout, zip(*rows, strict=True), strict=True))
        peers: list[Span] = []
        for _, run in groupby(map(peers_of, rows)):
            count = sum(1 for _ in run)
            peers += [(len(peers), len(peers) + count)] * count
        results = []
        for call in window.calls:
            frames = _frames(call.frame, window, columns, peers) if call.frame else []
            arguments = [columns[slot] for slot in call.arguments]
            if isinstance(call.function, Accumulator):
                given = list(zip(*arguments, strict=True)) if arguments else [()] * len(rows)
                aggregate = _sliding if call.function.merge else _growing
                results.append(aggregate(execution, call.function, given, frames))
            else:
                results.append(
                    call.function.evaluate(Partition(len(rows), peers, frames, call.ignore_nulls), *arguments)
                )
        return map(tuple.__add__, rows, zip(*results, strict=True))

    def run(execution: Execution, batches: Batches) -> Iterator[list[Row]]:
        partitions: dict[Any, list[Row]] = {}
        for batch in in_batches(sort_rows(hold(batches, _OPERATION), order)):
            for row in batch:
                partitions.setdefault(partition_of(row), []).append(row)
        yield from in_batches(row for rows in partitions.values() for row in extend(execution, rows))

    return run


def _identity(slots: Sequence[Slot], layout: Sequence[Slot]) -> Callable[[Row], Any]:
    positions = [layout.index(slot) for slot in slots]
    key = grouping_key(struct_of(("", slot.type) for slot in slots)) or tuple
    return lambda row: key([row[position] for position in positions])


# Frames


def _frames(frame: Frame, window: Window, columns: dict[Slot, Row], peers: list[Span]) -> list[Span]:
    size = len(peers)

    def distance(edge: Edge) -> Any:
        value = columns[edge.distance][0] if edge.distance else 0
        if value is None or not value >= 0:
            raise OutOfRange("The offset of a window frame must not be NULL, NaN or negative")
        return edge.direction * value

    def edges(edge: Edge, side: int) -> list[int]:
        """Where each row's frame starts (side 0) or stops (side 1)."""
        if edge.direction and not edge.distance:
            return [side * size] * size
        if frame.unit == "ROWS":
            shift = distance(edge) + side
            return [min(max(row + shift, 0), size) for row in range(size)]
        found = [span[side] for span in peers]
        if edge.distance:
            key = window.order[0]
            _move_by_value(found, columns[key.slot], -1 if key.descending else 1, distance(edge), side)
        return found

    return [(start, max(start, stop)) for start, stop in zip(edges(frame.start, 0), edges(frame.end, 1), strict=True)]


def _move_by_value(edges: list[int], keys: Row, sign: int, distance: Any, side: int) -> None:
    """A row whose key is NULL or NaN keeps the edge of its peers."""
    rows = [row for row, key in enumerate(keys) if key is not None and key == key]
    values = [sign * keys[row] for row in rows]
    find = bisect_right if side else bisect_left
    for row, value in zip(rows, values, strict=True):
        target = value + distance
        if isfinite(value) and isfinite(distance):
            target = min(max(target, -float_info.max), float_info.max)
        elif target != target:
            raise OutOfRange("An infinite offset of a window frame cannot be taken from an infinite key")
        edges[row] = rows[0] + find(values, target)


# Aggregates


def _step(accumulator: Accumulator, state: Any, row: Row) -> Any:
    return state if accumulator.skips_nulls and row[0] is None else accumulator.step(state, *row)


def _sliding(execution: Execution, accumulator: Accumulator, rows: list[Row], frames: list[Span]) -> Iterator[Any]:
    merge = accumulator.merge
    assert merge
    older: list[Any] = []
    newer, middle, end = accumulator.start(), 0, 0
    for start, stop in frames:
        if start > middle:
            older, state = [], accumulator.start()
            for position in reversed(range(start, stop)):
                execution.spend(1)
                older.append(state := merge(_step(accumulator, accumulator.start(), rows[position]), state))
            newer, middle, end = accumulator.start(), stop, stop
        for position in range(end, stop):
            execution.spend(1)
            newer = _step(accumulator, newer, rows[position])
        end = max(end, stop)
        yield accumulator.finish(merge(older[middle - start - 1], newer) if start < middle else newer)


def _growing(execution: Execution, accumulator: Accumulator, rows: list[Row], frames: list[Span]) -> Iterator[Any]:
    """Without merging, only a frame that starts where the last one did can reuse its state."""
    state = result = None
    first = end = -1
    held_bytes = 0
    for start, stop in frames:
        if (start, stop) != (first, end):
            if start != first:
                state, first, end = accumulator.start(), start, start
            execution.spend(stop - start)
            for row in rows[end:stop]:
                state = _step(accumulator, state, row)
            result, end = accumulator.finish(state), stop
            # The result may be the state itself, which will change.
            result = result.copy() if isinstance(result, list) else result
            check_held(held_bytes := held_bytes + size_bytes(result), _OPERATION)
        yield result
