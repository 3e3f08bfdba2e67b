"""Aggregate functions. A sum may pass out of range on the way, as long as its result does not."""

import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Any

from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions.casts import unchanged
from placemat.sql.functions.limits import MAX_ELEMENTS, check_size
from placemat.sql.functions.signatures import SPANNER, Accumulator, Family, Implementation, Site
from placemat.sql.values import intervals
from placemat.sql.values.numbers import MAX_PLAIN_SUM_DIGITS, WIDE, to_int64, to_numeric

family = Family()


def _add(names: str, signature: str, accumulator: Accumulator, **flags: Any) -> None:
    family.add_builder(names, signature, lambda _: accumulator, is_aggregate=True, **flags)


def fold(combine: Implementation, finish: Callable[[Any], Any] = unchanged, template: str | None = None) -> Accumulator:
    """Combine values two at a time, starting from the first. No rows give NULL."""
    return Accumulator(
        lambda: None,
        lambda state, value: value if state is None else combine(state, value),
        lambda state: None if state is None else finish(state),
        template=template and f"{{1}} if {{0}} is None else {template}",
        merge=lambda first, second: second if first is None else first if second is None else combine(first, second),
    )


def _count(step: Implementation, template: str, *, skips_nulls: bool = True) -> Accumulator:
    return Accumulator(int, step, unchanged, skips_nulls, template, operator.add)


_add("COUNT", "-> INT64", _count(lambda count: count + 1, "{0} + 1", skips_nulls=False))
_add("COUNT", "ANY -> INT64", _count(lambda count, _: count + 1, "{0} + 1"))
_add("COUNTIF", "BOOL -> INT64", _count(operator.add, "{0} + {1}"))
_add("ANY_VALUE", "T -> T", fold(lambda first, _: first, template="{0}"))
_add("LOGICAL_AND", "BOOL -> BOOL", fold(operator.and_, template="{0} & {1}"))
_add("LOGICAL_OR", "BOOL -> BOOL", fold(operator.or_, template="{0} | {1}"))
_add("BIT_AND", "INT64 -> INT64", fold(operator.and_, template="{0} & {1}"))
_add("BIT_OR", "INT64 -> INT64", fold(operator.or_, template="{0} | {1}"))
_add("BIT_XOR", "INT64 -> INT64", fold(operator.xor, template="{0} ^ {1}"))


def least(first: Any, second: Any) -> Any:
    """A NaN wins, here and in `greatest`."""
    return second if second < first or second != second else first


def greatest(first: Any, second: Any) -> Any:
    return second if second > first or second != second else first


_add("MIN", "ORDERED -> ORDERED", fold(least, template="{1} if {1} < {0} or {1} != {1} else {0}"))
_add("MAX", "ORDERED -> ORDERED", fold(greatest, template="{1} if {1} > {0} or {1} != {1} else {0}"))


def _add_floats(total: float | Fraction, value: float | Fraction) -> float | Fraction:
    """Add in floating point until that overflows, and from then on exactly."""
    if not isinstance(value, float):
        return _add_floats(value, total) if isinstance(total, float) else total + value
    if isinstance(total, float):
        result = total + value
        if isfinite(result) or not isfinite(total):
            return result
    return Fraction(total) + Fraction(value) if isfinite(value) else value


def _stays_finite(state: str) -> str:
    """Part of a template: the usual case of `_add_floats`, which leaves its result in `total`."""
    return f"type({state}) is float and (total := {state} + {{1}}) - total == 0"


def _stays_exact(state: str) -> str:
    """Likewise for NUMERIC."""
    return f"(total := {state} + {{1}}).adjusted() < {MAX_PLAIN_SUM_DIGITS}"


def _to_float(total: float | Fraction) -> float:
    try:
        return float(total)
    except OverflowError:
        raise OutOfRange("double overflow") from None


def average(zero: Any, add: Implementation, divide: Implementation, template: str | None = None) -> Accumulator:
    return Accumulator(
        lambda: (zero, 0),
        lambda state, value: (add(state[0], value), state[1] + 1),
        lambda state: divide(*state) if state[1] else None,
        template=template,
        merge=lambda first, second: (add(first[0], second[0]), first[1] + second[1]),
    )


_add("SUM", "INT64 -> INT64", fold(operator.add, to_int64, "{0} + {1}"))
_add("SUM", "FLOAT64 -> FLOAT64", fold(_add_floats, _to_float, f"total if {_stays_finite('{0}')} else {{call}}"))
_add("SUM", "NUMERIC -> NUMERIC", fold(WIDE.add, to_numeric, f"total if {_stays_exact('{0}')} else {{call}}"))
_add("AVG", "INT64 -> FLOAT64", average(0, operator.add, operator.truediv, "({0}[0] + {1}, {0}[1] + 1)"))
_add(
    "AVG",
    "FLOAT64 -> FLOAT64",
    average(
        0.0,
        _add_floats,
        lambda total, count: _to_float(total / count),
        f"(total, {{0}}[1] + 1) if {_stays_finite('{0}[0]')} else {{call}}",
    ),
)
_add(
    "AVG",
    "NUMERIC -> NUMERIC",
    average(
        Decimal(0),
        WIDE.add,
        lambda *state: to_numeric(WIDE.divide(*state)),
        f"(total, {{0}}[1] + 1) if {_stays_exact('{0}[0]')} else {{call}}",
    ),
)


def _of_intervals(finish: Implementation) -> Accumulator:
    of_parts = average((0, 0, 0), intervals.add_parts, finish)
    return replace(of_parts, step=lambda state, interval: of_parts.step(state, interval.parts))


_add("SUM", "INTERVAL -> INTERVAL", _of_intervals(lambda total, _: intervals.Interval(*total)), only=SPANNER)
_add("AVG", "INTERVAL -> INTERVAL", _of_intervals(intervals.divide), only=SPANNER)


def append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    if len(values) > MAX_ELEMENTS:
        check_size(len(values), "an aggregate", MAX_ELEMENTS)
    return values


def _extend(values: list[Any] | None, array: list[Any]) -> list[Any]:
    values = values or []
    check_size(len(values) + len(array), "ARRAY_CONCAT_AGG", MAX_ELEMENTS)
    values += array
    return values


def _append_text(pieces: list[Any], text: Any, *delimiter: Any) -> list[Any]:
    if None in delimiter:
        raise OutOfRange("Illegal NULL separator in STRING_AGG")
    if pieces:
        pieces += delimiter or ("," if isinstance(text, str) else b",",)
    return append(pieces, text)


def join_pieces(pieces: list[Any]) -> Any:
    check_size(sum(map(len, pieces)), "STRING_AGG")
    return pieces[0][:0].join(pieces) if pieces else None


_add("ARRAY_AGG", "T -> ARRAY<T>", Accumulator(list, append, lambda values: values or None, skips_nulls=False))
_add("ARRAY_CONCAT_AGG", "ARRAY<T> -> ARRAY<T>", Accumulator(lambda: None, _extend, unchanged))


@family.builder("STRING_AGG", "TEXT, [TEXT] -> TEXT", is_aggregate=True)
def _string_agg(site: Site) -> Accumulator:
    if None in site.values[1:]:
        raise InvalidArgument("Argument 2 to STRING_AGG must be non-NULL")
    return Accumulator(list, _append_text, join_pieces)
