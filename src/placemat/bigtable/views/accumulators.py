"""Aggregates from which an input can be taken out again, at a cost that does not depend on the size of the group.

Counts, sums and the bitwise aggregates are running totals in unbounded integers. So is a sum of floats, as every float
is a whole multiple of 2 ** -1074: it is exact whatever came and went, and is rounded once, when it is read.

A minimum cannot be undone from itself alone. Its group's distinct inputs are kept in order, as `Members`, and when the
least one goes the next is one seek away.
"""

from math import inf, isfinite, nan
from typing import Any, Final

import msgspec

from placemat.runtime import fibers
from placemat.runtime.errors import OutOfRange
from placemat.sql.types import INT64_MAX, INT64_MIN
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES, Batch, Store, pages

Changes = list[tuple[Any, int]]
"""Inputs, none NULL, each with 1 if it comes or -1 if it goes."""

_FLOAT_SCALE_BITS: Final = 1074
_LANE_BITS: Final = 48
_LANES_OF_BYTE: Final = [sum((byte >> bit & 1) << bit * _LANE_BITS for bit in range(8)) for byte in range(256)]


class Members:
    """The multiset of byte strings that one aggregate of one group keeps. Changes go into `batch`."""

    def __init__(self, store: Store, prefix: bytes, batch: Batch) -> None:
        self._store = store
        self._prefix = prefix
        self._batch = batch

    def change(self, counts: dict[bytes, int]) -> tuple[list[bytes], list[bytes]]:
        """Add to each member's count. Return the members that are new, and those that are gone."""
        new: list[bytes] = []
        gone: list[bytes] = []
        members = [member for member, count in counts.items() if count]
        for start in range(0, len(members), PAGE_ENTRIES):
            if start:
                fibers.checkpoint()
            store_keys = [self._prefix + member for member in members[start : start + PAGE_ENTRIES]]
            for index, stored in enumerate(self._store.get_many(store_keys)):
                member = members[start + index]
                count = counts[member] + (0 if stored is None else int(stored))
                self._batch.writes[store_keys[index]] = b"%d" % count if count else None
                if stored is None:
                    new.append(member)
                elif not count:
                    gone.append(member)
        return new, gone

    def surviving(self, start: bytes, end: bytes, reverse: bool, limit: int) -> list[bytes]:
        """The first members in a range that were there before the change, and still are."""
        found: list[bytes] = []
        for entries in pages(self._store, self._prefix + start, self._prefix + end, reverse, limit + 1):
            for key, count in entries:
                if self._batch.writes.get(key, count) is not None:
                    found.append(key[len(self._prefix) :])
            if len(found) >= limit:
                break
        return found[:limit]


class Accumulator:
    """A state is anything that MessagePack can hold. It is None at first."""

    def input_of(self, arguments: tuple[Any, ...]) -> Any:
        """What a row's arguments come to: a value that can be part of a key, or None to ignore the row."""
        return arguments[0]

    def update(self, state: Any, changes: Changes, members: Members) -> Any:
        raise NotImplementedError

    def result(self, state: Any) -> Any:
        raise NotImplementedError


class Count(Accumulator):
    def input_of(self, arguments: tuple[Any, ...]) -> Any:
        return None if arguments and arguments[0] is None else True

    def update(self, state: Any, changes: Changes, members: Members) -> Any:
        count: int = state or 0
        for _, sign in changes:
            count += sign
        return count

    def result(self, state: Any) -> Any:
        return state or 0


class _Total(Accumulator):
    """The number of inputs, and the sum of an integer that stands for each."""

    def term(self, value: Any) -> int:
        number: int = value
        return number

    def finish(self, count: int, total: int) -> Any:
        raise NotImplementedError

    def update(self, state: Any, changes: Changes, members: Members) -> Any:
        count, total = _count_and_total(state)
        for value, sign in changes:
            count += sign
            total += sign * self.term(value)
        return [count, total.to_bytes(total.bit_length() // 8 + 1, "big", signed=True)]

    def result(self, state: Any) -> Any:
        count, total = _count_and_total(state)
        return self.finish(count, total) if count else None


def _count_and_total(state: Any) -> tuple[int, int]:
    return (0, 0) if state is None else (state[0], int.from_bytes(state[1], "big", signed=True))


class IntegerSum(_Total):
    def __init__(self, averages: bool) -> None:
        self._averages = averages

    def finish(self, count: int, total: int) -> Any:
        if self._averages:
            return _quotient(total, count)
        if not INT64_MIN <= total <= INT64_MAX:
            raise OutOfRange("int64 overflow")
        return total


class FloatSum(_Total):
    """The total's three lowest lanes count the inputs that are NaN, infinity, and minus infinity."""

    def __init__(self, averages: bool) -> None:
        self._averages = averages

    def term(self, value: Any) -> int:
        if not isfinite(value):
            return 1 << _LANE_BITS * (1 if value == inf else 2 if value == -inf else 0)
        ratio: tuple[int, int] = value.as_integer_ratio()
        numerator, denominator = ratio
        shift: int = 3 * _LANE_BITS + _FLOAT_SCALE_BITS + 1 - denominator.bit_length()
        return numerator << shift

    def finish(self, count: int, total: int) -> Any:
        nans, above, below = _lane(total, 0), _lane(total, 1), _lane(total, 2)
        if nans or (above and below):
            return nan
        if above or below:
            return inf if above else -inf
        return _quotient(total >> 3 * _LANE_BITS, (count if self._averages else 1) << _FLOAT_SCALE_BITS)


def _quotient(dividend: Any, divisor: Any) -> Any:
    try:
        return dividend / divisor
    except OverflowError:
        raise OutOfRange("double overflow") from None


def _lane(total: int, index: int) -> int:
    return total >> index * _LANE_BITS & (1 << _LANE_BITS) - 1


class Bitwise(_Total):
    """The total has a lane for each of the 64 bits, which counts the inputs that have it set."""

    def __init__(self, name: str) -> None:
        self._name = name

    def term(self, value: Any) -> int:
        bits: int = value & 0xFFFF_FFFF_FFFF_FFFF
        lanes = shift = 0
        while bits:
            lanes |= _LANES_OF_BYTE[bits & 0xFF] << shift
            bits >>= 8
            shift += 8 * _LANE_BITS
        return lanes

    def finish(self, count: int, total: int) -> Any:
        bits = bit = 0
        while total:
            if self._is_set(_lane(total, 0), count):
                bits |= 1 << bit
            total >>= _LANE_BITS
            bit += 1
        return bits - (1 << 64) if bits >> 63 else bits

    def _is_set(self, ones: int, count: int) -> bool:
        if self._name == "BIT_AND":
            return ones == count
        return ones > 0 if self._name == "BIT_OR" else ones % 2 == 1


class Extreme(Accumulator):
    """MIN or MAX. The state is the extreme member, if any, and the number of NaNs, any of which wins."""

    def __init__(self, is_greatest: bool) -> None:
        self._is_greatest = is_greatest

    def update(self, state: Any, changes: Changes, members: Members) -> Any:
        extreme: bytes | None = None if state is None else state[0]
        nans: int = 0 if state is None else state[1]
        counts: dict[bytes, int] = {}
        for value, sign in changes:
            if isinstance(value, float) and value != value:
                nans += sign
            else:
                member = keys.encode_part(value)
                counts[member] = counts.get(member, 0) + sign
        candidates, gone = members.change(counts)
        if extreme is not None and extreme in gone:
            start, end = (b"", extreme) if self._is_greatest else (extreme, b"\xff")
            candidates += members.surviving(start, end, self._is_greatest, 1)
        elif extreme is not None:
            candidates.append(extreme)
        return [None if not candidates else max(candidates) if self._is_greatest else min(candidates), nans]

    def result(self, state: Any) -> Any:
        if state is not None and state[1]:
            return nan
        return None if state is None or state[0] is None else keys.decode_part(state[0], 0)[0]


class AnyMap(Extreme):
    """ANY_VALUE of maps, which have no order but that of their encoding."""

    def input_of(self, arguments: tuple[Any, ...]) -> Any:
        return None if arguments[0] is None else msgspec.msgpack.encode(arguments[0])

    def result(self, state: Any) -> Any:
        encoded = super().result(state)
        return None if encoded is None else msgspec.msgpack.decode(encoded)
