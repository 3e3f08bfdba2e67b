"""Statistical aggregates, and the approximate ones, which here are exact."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from math import isfinite, nan, sqrt
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.functions.casts import unchanged
from placemat.sql.functions.coercion import VARIES
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Accumulator, Family, Site
from placemat.sql.values.keys import grouping_key, sort_key
from placemat.sql.values.numbers import to_int64

family = Family()

_MAX_RESULTS = 100_000


class _Moments:
    """Sums of products of deviations from the running means (Welford's method), which lose little to rounding."""

    def __init__(self) -> None:
        self.count = 0
        self.mean_x = self.mean_y = self.xx = self.xy = self.yy = 0.0
        self.all_finite = True

    def add(self, x: float, y: float | None) -> "_Moments":
        if y is not None:
            self.count += 1
            self.all_finite &= isfinite(x) and isfinite(y)
            dx, dy = x - self.mean_x, y - self.mean_y
            self.mean_x += dx / self.count
            self.mean_y += dy / self.count
            self.xx += dx * (x - self.mean_x)
            self.xy += dx * (y - self.mean_y)
            self.yy += dy * (y - self.mean_y)
        return self

    def merged(self, other: "_Moments") -> "_Moments":
        if not (self.count and other.count):
            return self if self.count else other
        both = _Moments()
        both.count, both.all_finite = self.count + other.count, self.all_finite and other.all_finite
        dx, dy, share = other.mean_x - self.mean_x, other.mean_y - self.mean_y, other.count / both.count
        both.mean_x, both.mean_y = self.mean_x + dx * share, self.mean_y + dy * share
        both.xx = self.xx + other.xx + dx * dx * self.count * share
        both.xy = self.xy + other.xy + dx * dy * self.count * share
        both.yy = self.yy + other.yy + dy * dy * self.count * share
        return both


def _statistic(
    names: str, operands: int, min_rows: int, measure: Callable[[_Moments], float], only: Dialect | None = BIGTABLE
) -> None:
    def finish(moments: _Moments) -> float | None:
        if moments.count < min_rows:
            return None
        if not moments.all_finite:
            return nan
        if not isfinite(moments.xx + moments.yy):
            raise OutOfRange(f"double overflow in {names.split(',')[0]}")
        return measure(moments)

    step = _Moments.add if operands == 2 else lambda state, x: state.add(x, x)
    accumulator = Accumulator(_Moments, step, finish, merge=_Moments.merged)
    signature = f"{', '.join(['FLOAT64'] * operands)} -> FLOAT64"
    family.add_builder(names, signature, lambda _: accumulator, is_aggregate=True, only=only)


_statistic("VAR_SAMP, VARIANCE", 1, 2, lambda m: m.xx / (m.count - 1), only=None)
_statistic("STDDEV_SAMP, STDDEV", 1, 2, lambda m: sqrt(m.xx / (m.count - 1)), only=None)
_statistic("VAR_POP", 1, 1, lambda m: m.xx / m.count)
_statistic("STDDEV_POP", 1, 1, lambda m: sqrt(m.xx / m.count))
_statistic("COVAR_SAMP", 2, 2, lambda m: m.xy / (m.count - 1))
_statistic("COVAR_POP", 2, 1, lambda m: m.xy / m.count)
_statistic("CORR", 2, 2, lambda m: m.xy / spread if (spread := sqrt(m.xx) * sqrt(m.yy)) else nan)


def _of_numerics(names: str, measure: Callable[[Fraction], float]) -> None:
    """Values that differ only beyond the digits of a FLOAT64 still have a variance, so the sums are exact."""

    def step(state: tuple[int, Fraction, Fraction], value: Decimal) -> tuple[int, Fraction, Fraction]:
        exact = Fraction(value)
        return state[0] + 1, state[1] + exact, state[2] + exact**2

    def finish(state: tuple[int, Fraction, Fraction]) -> float | None:
        count, total, squares = state
        return measure((squares - total**2 / count) / (count - 1)) if count > 1 else None

    accumulator = Accumulator(lambda: (0, Fraction(), Fraction()), step, finish)
    family.add_builder(names, "NUMERIC -> FLOAT64", lambda _: accumulator, is_aggregate=True, only=SPANNER)


_of_numerics("VAR_SAMP, VARIANCE", float)
_of_numerics("STDDEV_SAMP, STDDEV", sqrt)


def _size(site: Site) -> int:
    """The last argument, which says how many results are wanted."""
    size = site.values[-1]
    if size is VARIES or size is None or not 1 <= size <= _MAX_RESULTS:
        raise InvalidArgument(f"The last argument to {site.name} must be a constant from 1 to {_MAX_RESULTS}")
    return int(size)


@family.builder("APPROX_COUNT_DISTINCT", "GROUPABLE -> INT64", is_aggregate=True, only=BIGTABLE)
def _count_distinct(site: Site) -> Accumulator:
    key = grouping_key(site.types[0]) or unchanged
    return Accumulator(set, lambda seen, value: seen.add(key(value)) or seen, len)


@family.builder("APPROX_QUANTILES", "ORDERED, INT64 -> ARRAY<ORDERED>", is_aggregate=True, only=BIGTABLE)
def _quantiles(site: Site) -> Accumulator:
    parts, key = _size(site), sort_key(site.types[0])

    def finish(values: list[Any]) -> list[Any] | None:
        values = sorted(values, key=key)
        ranks = (max(-(-len(values) * part // parts), 1) for part in range(parts + 1))
        return [values[rank - 1] for rank in ranks] if values else None

    return Accumulator(list, lambda values, value, _: values.append(value) or values, finish)


def _top(site: Site, weigh: Callable[..., Any], check: Callable[[Any], Any]) -> Accumulator:
    size, key = _size(site), grouping_key(site.types[0]) or unchanged

    def step(totals: dict[Any, list[Any]], value: Any, *rest: Any) -> dict[Any, list[Any]]:
        entry, weight = totals.setdefault(key(value), [value, None]), weigh(*rest)
        if weight is not None:
            if not weight >= 0:
                raise OutOfRange(f"{site.name} does not support negative or NaN weights")
            entry[1] = check((entry[1] or 0) + weight)
        return totals

    def finish(totals: dict[Any, list[Any]]) -> list[Any] | None:
        return (
            sorted(map(tuple, totals.values()), key=lambda entry: 1 if entry[1] is None else -entry[1])[:size] or None
        )

    return Accumulator(dict, step, finish, skips_nulls=False)


def _declare_top(name: str, parameters: str, total: str, build: Callable[[Site], Accumulator]) -> None:
    signature = f"GROUPABLE, {parameters} -> ARRAY<STRUCT<value GROUPABLE, {total}>>"
    family.add_builder(name, signature, build, is_aggregate=True, only=BIGTABLE)


_declare_top("APPROX_TOP_COUNT", "INT64", "count INT64", lambda site: _top(site, lambda _: 1, unchanged))
_declare_top("APPROX_TOP_SUM", "INT64, INT64", "sum INT64", lambda site: _top(site, lambda weight, _: weight, to_int64))
_declare_top(
    "APPROX_TOP_SUM", "FLOAT64, INT64", "sum FLOAT64", lambda site: _top(site, lambda weight, _: weight, float)
)
