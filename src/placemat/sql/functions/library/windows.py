"""Functions that exist only with OVER. Each takes a partition and a column for each argument, and gives a column."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from math import ceil, isfinite
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions.signatures import BIGTABLE, Family, Partition, Site, WindowFunction
from placemat.sql.values.keys import sort_key

family = Family()

Column = Sequence[Any]


def _add(name: str, signature: str, evaluate: Callable[..., Iterable[Any]], **traits: Any) -> None:
    function = WindowFunction(evaluate, **traits)
    family.add_builder(name, signature, lambda _: function, only=BIGTABLE, is_window=True)


def _count(column: Column, least: int, what: str) -> int:
    count: int | None = column[0]
    if count is None or count < least:
        raise OutOfRange(f"{what} must not be NULL or {'negative' if least == 0 else 'less than 1'}")
    return count


# Ranks


def _dense_rank(partition: Partition) -> Iterable[int]:
    rank = 0
    for row, (first, _) in enumerate(partition.peers):
        rank += row == first
        yield rank


def _ntile(partition: Partition, buckets: Column) -> Iterable[int]:
    """The first buckets get one more row than the rest."""
    small, extra = divmod(partition.size, _count(buckets, 1, "The number of buckets of NTILE"))
    in_large = extra * (small + 1)
    for row in range(partition.size):
        yield 1 + (row // (small + 1) if row < in_large else extra + (row - in_large) // small)


_add("ROW_NUMBER", "-> INT64", lambda rows: range(1, rows.size + 1), ordered=None)
_add("RANK", "-> INT64", lambda rows: (first + 1 for first, _ in rows.peers))
_add("DENSE_RANK", "-> INT64", _dense_rank)
_add("PERCENT_RANK", "-> FLOAT64", lambda rows: (first / max(rows.size - 1, 1) for first, _ in rows.peers))
_add("CUME_DIST", "-> FLOAT64", lambda rows: (stop / rows.size for _, stop in rows.peers))
_add("NTILE", "INT64 -> INT64", _ntile, constants=(0,))

# Navigation


def _shifted(name: str, direction: int) -> None:
    def evaluate(partition: Partition, values: Column, offsets: Column = (1,), defaults: Column = ()) -> Iterable[Any]:
        shift = direction * _count(offsets, 0, f"The offset of {name}")
        for row in range(partition.size):
            yield values[row + shift] if 0 <= row + shift < partition.size else defaults[row] if defaults else None

    _add(name, "T, [INT64], [T] -> T", evaluate, constants=(1,))


def _pick(partition: Partition, values: Column, index: int) -> Iterable[Any]:
    """The value at an index of each frame; -1 is the last."""
    rows = [row for row, value in enumerate(values) if value is not None or not partition.ignore_nulls]
    for start, stop in partition.frames:
        low, high = bisect_left(rows, start), bisect_left(rows, stop)
        at = high - 1 if index < 0 else low + index
        yield values[rows[at]] if low <= at < high else None


def _nth_value(partition: Partition, values: Column, numbers: Column) -> Iterable[Any]:
    return _pick(partition, values, _count(numbers, 1, "The position of NTH_VALUE") - 1)


_shifted("LAG", -1)
_shifted("LEAD", 1)
_add("FIRST_VALUE", "T -> T", lambda rows, values: _pick(rows, values, 0), framed=True, ignores_nulls=False)
_add("LAST_VALUE", "T -> T", lambda rows, values: _pick(rows, values, -1), framed=True, ignores_nulls=False)
_add("NTH_VALUE", "T, INT64 -> T", _nth_value, framed=True, ignores_nulls=False, constants=(1,))

# Percentiles


def _interpolated(values: list[Any], fraction: Fraction) -> Any:
    index, weight = divmod(fraction * (len(values) - 1), 1)
    if not weight:
        return values[index]
    low, high = values[index], values[index + 1]
    if low is None:
        return high
    if not (isfinite(low) and isfinite(high)):
        return low + high
    return float(Fraction(low) * (1 - weight) + Fraction(high) * weight)


def _discrete(values: list[Any], fraction: Fraction) -> Any:
    return values[max(ceil(fraction * len(values)) - 1, 0)]


@family.builder("PERCENTILE_CONT", "FLOAT64, FLOAT64 -> FLOAT64", only=BIGTABLE, is_window=True)
@family.builder("PERCENTILE_DISC", "ORDERED, FLOAT64 -> ORDERED", only=BIGTABLE, is_window=True)
def _percentile(site: Site) -> WindowFunction:
    choose, key = _interpolated if site.name == "PERCENTILE_CONT" else _discrete, sort_key(site.types[0])
    complaint = f"The percentile of {site.name} must be from 0 to 1"
    if isinstance(site.values[1], float) and not 0 <= site.values[1] <= 1:
        raise InvalidArgument(complaint)

    def evaluate(partition: Partition, column: Column, fractions: Column) -> list[Any]:
        if fractions[0] is None or not 0 <= fractions[0] <= 1:
            raise OutOfRange(complaint)
        values = sorted((value for value in column if value is not None or not partition.ignore_nulls), key=key)
        return [choose(values, Fraction(fractions[0])) if values else None] * partition.size

    return WindowFunction(evaluate, ordered=False, ignores_nulls=True, constants=(1,))
