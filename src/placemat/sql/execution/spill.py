"""Operators that may hold more rows than fit in memory. Each works in memory until its limit, and only then spills.

All rest on one external sort, which writes sorted runs to a file and merges them. Sorting rows by the hash of their key
brings equal keys together, and that is all that grouping needs:

    GROUP BY     The groups that fit stay in memory. The rows of all others are set aside, and grouped afterwards.
    DISTINCT     The same, and the rows set aside are then put back in their first order.
    a join       The held side becomes a file in hash order, in which the other side looks up each of its keys.

So no operator's order of output depends on whether it spills, except that of GROUP BY and of set operations, which
promise none. Nor does a frequent key need more memory than a rare one.
"""

import heapq
import pickle
import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import SEEK_END
from itertools import chain, count, groupby, islice
from operator import eq, itemgetter
from sys import getsizeof, maxsize
from typing import IO, Any, Final

from placemat.runtime.errors import ResourceExhausted
from placemat.runtime.fibers import checkpoint
from placemat.sql.catalog import Row
from placemat.sql.execution.memory import Memory, batch_bytes, size_bytes
from placemat.sql.execution.operators import BATCH_ROWS, Batches, Ordering, in_batches, row_key, sort_rows
from placemat.sql.functions.signatures import Accumulator
from placemat.sql.values.keys import Key

_MAX_RUNS: Final = 64
_LOOKUP_BLOCK_ROWS: Final = 32
_BY_FIRST: Final = (Ordering(0, descending=False, nulls_first=True, is_float=False),)


class _File:
    """Blocks of rows. Only this process can reach it, so they are pickled."""

    def __init__(self, memory: Memory) -> None:
        with _reporting_failure():
            self._file = memory.new_file()
        weakref.finalize(self, _discard, self._file)

    def write(self, block: list[Row]) -> int:
        with _reporting_failure():
            offset = self._file.seek(0, SEEK_END)
            pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        checkpoint()
        return offset

    def read(self, offsets: Iterable[int]) -> Iterator[list[Row]]:
        for offset in offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)
            checkpoint()


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResourceExhausted(f"Cannot write the query's temporary file: {error.strerror}") from None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # After a failed write, closing tries it again.
        file.close()


def _blocks(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    remaining = iter(rows)
    return iter(lambda: list(islice(remaining, size)), [])


class Spool:
    """Rows to be read many times, in the order given."""

    def __init__(self, memory: Memory, batches: Batches) -> None:
        self._held: list[list[Row]] = []
        self._offsets: list[int] = []
        self._file: _File | None = None
        self.row_count = held_bytes = 0
        for batch in batches:
            self.row_count += len(batch)
            if (held_bytes := held_bytes + batch_bytes(batch)) <= memory.limit_bytes:
                self._held.append(batch)
            else:
                self._file = self._file or _File(memory)
                self._offsets.append(self._file.write(batch))

    def __iter__(self) -> Iterator[list[Row]]:
        for batch in self._held:
            checkpoint()
            yield batch
        if self._file:
            yield from self._file.read(self._offsets)


class _Sorter:
    """A stable sort. With `keep`, only so many of the first rows are wanted."""

    def __init__(self, memory: Memory, orderings: Sequence[Ordering], keep: int | None = None) -> None:
        self._memory = memory
        self._orderings = orderings
        self._keep = None if keep is None else min(keep, maxsize)  # A LIMIT plus its OFFSET may pass it.
        self._rows: list[Row] = []
        self._held_bytes = 0
        self._file: _File | None = None
        self._runs: list[list[int]] = []
        self._block_rows = BATCH_ROWS

    def add(self, batch: list[Row]) -> None:
        if self._rows:  # Most sorts have one batch, which is in memory anyway.
            self._held_bytes += batch_bytes(batch)
        self._rows += batch
        if self._keep is not None and len(self._rows) > 2 * self._keep + 4 * BATCH_ROWS:
            self._rows = sort_rows(self._rows, self._orderings)[: self._keep]
            self._held_bytes = batch_bytes(self._rows)
        if self._held_bytes > self._memory.limit_bytes:
            self._spill()

    def rows(self) -> Iterable[Row]:
        if self._file is None:
            return islice(sort_rows(self._rows, self._orderings), self._keep)
        if self._rows:
            self._spill()
        return self._merged(self._file)

    def _spill(self) -> None:
        rows, self._rows, self._held_bytes = self._rows, [], 0
        # A merge holds one block of each run.
        fitting = self._memory.limit_bytes // (_MAX_RUNS * size_bytes(rows[len(rows) // 2]))
        self._block_rows = min(max(fitting, 1), BATCH_ROWS)
        file = self._file = self._file or _File(self._memory)
        if len(self._runs) == _MAX_RUNS:
            merged, file = self._merged(file), _File(self._memory)
            self._file, self._runs = file, [list(map(file.write, _blocks(merged, self._block_rows)))]
        in_order = islice(sort_rows(rows, self._orderings), self._keep)
        self._runs.append(list(map(file.write, _blocks(in_order, self._block_rows))))

    def _merged(self, file: _File) -> Iterable[Row]:
        runs = [chain.from_iterable(file.read(offsets)) for offsets in self._runs]
        key = itemgetter(0) if self._orderings is _BY_FIRST else row_key(self._orderings)
        return islice(heapq.merge(*runs, key=key), self._keep)


def sort(memory: Memory, batches: Batches, orderings: Sequence[Ordering], keep: int | None) -> Iterator[list[Row]]:
    sorter = _Sorter(memory, orderings, keep)
    for batch in batches:
        sorter.add(batch)
    yield from in_batches(sorter.rows())


class Overflow:
    """Rows set aside until all have come, to be read back with equal keys near each other."""

    def __init__(self, memory: Memory, key_of: Key) -> None:
        self.key_of = key_of
        self._sorter = _Sorter(memory, _BY_FIRST)
        self._batch: list[Row] = []

    def add(self, row: Row) -> None:
        self._batch.append((hash(self.key_of(row)), row))
        if len(self._batch) == BATCH_ROWS:
            self._sorter.add(self._batch)
            self._batch = []

    def hashed_rows(self) -> Iterable[Row]:
        self._sorter.add(self._batch)
        return self._sorter.rows()

    def clusters(self) -> Iterator[Iterator[Row]]:
        """Each has all the rows of one key, or rarely of a few, in the order in which they came."""
        for _, pairs in groupby(chain.from_iterable(in_batches(self.hashed_rows())), itemgetter(0)):
            yield map(itemgetter(1), pairs)


# Grouping


def regroup(overflow: Overflow, key_width: int, calls: Sequence[tuple[Accumulator, list[int]]]) -> Iterator[Row]:
    """Aggregate rows that begin with their keys. Each call comes with the positions of its arguments."""
    for cluster in overflow.clusters():
        groups: dict[Any, tuple[Row, list[Any]]] = {}
        for row in cluster:
            if (key := overflow.key_of(row)) not in groups:
                groups[key] = row[:key_width], [accumulator.start() for accumulator, _ in calls]
            states = groups[key][1]
            for at, (accumulator, positions) in enumerate(calls):
                if not (accumulator.skips_nulls and row[positions[0]] is None):
                    states[at] = accumulator.step(states[at], *[row[position] for position in positions])
        for keys, states in groups.values():
            yield (*keys, *[accumulator.finish(state) for (accumulator, _), state in zip(calls, states, strict=True)])


def distinct(memory: Memory, batches: Batches, key_of: Key) -> Iterator[list[Row]]:
    """Keep the first of equal rows, in order."""
    seen: set[Any] = set()
    remaining = iter(batches)
    for batch in remaining:
        fresh = []
        for row in batch:
            if (key := key_of(row)) not in seen:
                seen.add(key)
                fresh.append(row)
        if fresh:
            yield fresh
            if memory.is_full(seen, fresh[0]):
                break
    else:
        return
    overflow = Overflow(memory, lambda numbered: key_of(numbered[1]))
    for number, row in enumerate(chain.from_iterable(remaining)):
        if key_of(row) not in seen:
            overflow.add((number, row))
    seen.clear()
    for batch in sort(memory, in_batches(_firsts(overflow)), _BY_FIRST, None):
        yield [row for _, row in batch]


def _firsts(overflow: Overflow) -> Iterator[Row]:
    for cluster in overflow.clusters():
        firsts: dict[Any, Row] = {}
        for row in cluster:
            firsts.setdefault(overflow.key_of(row), row)
        yield from firsts.values()


def intersect_or_except(
    memory: Memory, first: Batches, other: Batches, key_of: Key, intersect: bool
) -> Iterator[list[Row]]:
    """Each of the other's rows cancels, or admits, one equal row of the first."""
    counts: Counter[Any] = Counter()
    overflow: Overflow | None = None
    for batch in other:
        if overflow is None:
            counts.update(map(key_of, batch))
            if batch and memory.is_full(counts, batch[0]):
                overflow = Overflow(memory, lambda tagged: key_of(tagged[1]))
            continue
        for row in batch:
            if (key := key_of(row)) in counts:
                counts[key] += 1
            else:
                overflow.add((False, row))

    def is_kept(row: Row, counts: Counter[Any]) -> bool:
        if matched := counts[key := key_of(row)] > 0:
            counts[key] -= 1
        return matched == intersect

    def settle(overflow: Overflow) -> Iterator[Row]:
        for cluster in overflow.clusters():
            counts: Counter[Any] = Counter()
            for is_of_first, row in cluster:
                if not is_of_first:
                    counts[key_of(row)] += 1
                elif is_kept(row, counts):
                    yield row

    for batch in first:
        kept = []
        for row in batch:
            if overflow is not None and key_of(row) not in counts:
                overflow.add((True, row))
            elif is_kept(row, counts):
                kept.append(row)
        if kept:
            yield kept
    if overflow is not None:
        yield from in_batches(settle(overflow))


# Joining


def index_rows(memory: Memory, batches: Batches, key_width: int) -> "dict[Any, list[Row]] | _FileIndex":
    """Group rows by their first values (a tuple, unless there is one), leaving out keys that equal nothing."""
    index: dict[Any, list[Row]] = {}
    key_of: Key = itemgetter(0 if key_width == 1 else slice(key_width))
    remaining, held_bytes = iter(batches), 0
    for batch in remaining:
        if index and (held_bytes := held_bytes + batch_bytes(batch)) + getsizeof(index) > memory.limit_bytes:
            overflow = Overflow(memory, key_of)
            held = (index.popitem()[1] for _ in range(len(index)))
            for row in chain.from_iterable(chain(held, [batch], remaining)):
                if _can_match(row[:key_width]):
                    overflow.add(row)
            return _FileIndex(memory, overflow)
        for row in batch:
            if (key := key_of(row)) in index:
                index[key].append(row)
            else:
                index[key] = [row]
    if key_width == 1:
        unequal = [key for key in index if key is None or key != key]
    else:
        unequal = [key for key in index if not _can_match(key)]
    for key in unequal:
        del index[key]
    return index


class ArmIndex:
    """Finds the rows that equal some keys in any of their first values. Each row is held once for each of those."""

    def __init__(self, memory: Memory, batches: Batches, arms: int) -> None:
        keyed = ([(arm, row[arm], *row) for row in batch for arm in range(arms)] for batch in batches)
        self._index = index_rows(memory, keyed, 2)

    def __bool__(self) -> bool:
        return bool(self._index)

    def get(self, keys: Row, _: object) -> Iterator[Row]:
        for arm, key in enumerate(keys):
            for number, keyed in enumerate(self._index.get((arm, key), ())):
                if not number % BATCH_ROWS:
                    checkpoint()
                row = keyed[2:]
                if not (arm and any(key is not None and key == row[at] for at, key in enumerate(keys[:arm]))):
                    yield row


def _can_match(key: Row) -> bool:
    return None not in key and all(map(eq, key, key))


class _FileIndex:
    """Small blocks of rows in the order of their keys' hashes. Only each block's bounds are in memory."""

    def __init__(self, memory: Memory, overflow: Overflow) -> None:
        self._key_of = overflow.key_of
        self._file = _File(memory)
        self._offsets, self._least, self._greatest = array("q"), array("q"), array("q")
        for block in _blocks(overflow.hashed_rows(), _LOOKUP_BLOCK_ROWS):
            self._offsets.append(self._file.write([row for _, row in block]))
            self._least.append(block[0][0])
            self._greatest.append(block[-1][0])

    def get(self, key: Any, _: object) -> Iterator[Row]:
        offsets = self._offsets[bisect_left(self._greatest, hash(key)) : bisect_right(self._least, hash(key))]
        return (row for block in self._file.read(offsets) for row in block if self._key_of(row) == key)


def numbered(batches: Batches) -> Iterator[list[Row]]:
    """Add each row's position, as its last value."""
    numbers = count()
    for batch in batches:
        yield [(*row, next(numbers)) for row in batch]
