"""Operators. Python's own agree with SQL on comparisons, even of NaN, but know nothing of overflow."""

import operator
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from math import isfinite
from typing import Any, AnyStr

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions import like
from placemat.sql.functions.coercion import VARIES
from placemat.sql.functions.json_paths import MISSING, follow
from placemat.sql.functions.limits import MAX_ELEMENTS, MAX_LENGTH, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Site
from placemat.sql.types import INT64_MAX, INT64_MIN, Kind, Type
from placemat.sql.values.documents import document_of, format_json
from placemat.sql.values.intervals import Interval, divide
from placemat.sql.values.keys import grouping_key
from placemat.sql.values.numbers import MAX_PLAIN_SUM_DIGITS, WIDE, multiply_numerics, to_numeric, to_numeric_sum
from placemat.sql.values.times import DAY_NANOS, to_date, to_timestamp

family = Family()

# Comparison

family.add("<", "ORDERED, ORDERED -> BOOL", operator.lt, template="{0} < {1}")
family.add("<=", "ORDERED, ORDERED -> BOOL", operator.le, template="{0} <= {1}")
family.add(">", "ORDERED, ORDERED -> BOOL", operator.gt, template="{0} > {1}")
family.add(">=", "ORDERED, ORDERED -> BOOL", operator.ge, template="{0} >= {1}")
family.add("=", "ORDERED, ORDERED -> BOOL", operator.eq, template="{0} == {1}")
family.add("!=, <>", "ORDERED, ORDERED -> BOOL", operator.ne, template="{0} != {1}")
family.add("NOT", "BOOL -> BOOL", operator.not_, template="not {0}")


def equality(type_: Type) -> Callable[[Any, Any], bool | None]:
    """Return `=` for values that are not NULL. Structs that differ in no field, yet hold a NULL, give NULL."""
    if type_.kind is not Kind.STRUCT:
        return operator.eq
    fields = [equality(part) for part in type_.parts]

    def equal(left: tuple[Any, ...], right: tuple[Any, ...]) -> bool | None:
        answers = {None if a is None or b is None else eq(a, b) for eq, a, b in zip(fields, left, right, strict=True)}
        return False if False in answers else None if None in answers else True

    return equal


family.add_builder("=", "EQUATABLE, EQUATABLE -> BOOL", lambda site: equality(site.types[0]))


@family.builder("!=, <>", "EQUATABLE, EQUATABLE -> BOOL")
def _unequal(site: Site) -> Implementation:
    equal = equality(site.types[0])
    return lambda left, right: None if (answer := equal(left, right)) is None else not answer


@family.builder("IS DISTINCT FROM", "GROUPABLE, GROUPABLE -> BOOL", strict=False)
def _distinct(site: Site) -> Implementation:
    key = grouping_key(site.types[0])
    return operator.ne if key is None else lambda left, right: (key(left),) != (key(right),)


@family.builder("LIKE", "TEXT, TEXT -> BOOL")
def _like(site: Site) -> Implementation:
    pattern = site.values[1]
    if pattern is not VARIES and pattern is not None and like.is_valid(pattern):
        matches = like.compile_pattern(pattern)
        return lambda text, _: matches(text)
    compiled = lru_cache(maxsize=16)(like.compile_pattern)
    return lambda text, pattern: compiled(pattern)(text)


@family.function("ERROR", "STRING -> T", strict=False)
def _error(message: str | None) -> None:
    """It never yields a value, so the analyser lets it stand for any type."""
    raise OutOfRange("ERROR function called with NULL value" if message is None else message)


# Arithmetic


def _arithmetic(symbol: str, apply: Implementation, on_numerics: Implementation) -> None:
    def on_integers(left: int, right: int) -> int:
        result: int = apply(left, right)
        if INT64_MIN <= result <= INT64_MAX:
            return result
        raise OutOfRange(f"int64 overflow: {left} {symbol} {right}")

    def on_floats(left: float, right: float) -> float:
        result: float = apply(left, right)
        if isfinite(result) or not (isfinite(left) and isfinite(right)):
            return result
        raise OutOfRange(f"double overflow: {left:g} {symbol} {right:g}")

    result = f"(result := {{0}} {symbol} {{1}})"
    if symbol != "/":
        in_range = f"result if {INT64_MIN} <= {result} <= {INT64_MAX} else {{call}}"
        family.add(symbol, "INT64, INT64 -> INT64", on_integers, template=in_range)
    finite = f"result if {'{1} and ' * (symbol == '/')}{result} - result == 0 else {{call}}"
    family.add(symbol, "FLOAT64, FLOAT64 -> FLOAT64", on_floats, template=finite)
    exact = f"result if {result}.adjusted() < {MAX_PLAIN_SUM_DIGITS} else {{call}}" if symbol in "+-" else None
    family.add(symbol, "NUMERIC, NUMERIC -> NUMERIC", on_numerics, template=exact)


def nonzero(divisor: Any) -> Any:
    if not divisor:
        raise OutOfRange("division by zero")
    return divisor


_arithmetic("+", operator.add, lambda left, right: to_numeric_sum(WIDE.add(left, right)))
_arithmetic("-", operator.sub, lambda left, right: to_numeric_sum(WIDE.subtract(left, right)))
_arithmetic("*", operator.mul, multiply_numerics)
_arithmetic(
    "/", lambda left, right: left / nonzero(right), lambda left, right: to_numeric(WIDE.divide(left, nonzero(right)))
)
family.add("+", "DATE, INT64 -> DATE", lambda date, days: to_date(date + days), only=BIGTABLE)
family.add("+", "INT64, DATE -> DATE", lambda days, date: to_date(date + days), only=BIGTABLE)
family.add("-", "DATE, INT64 -> DATE", lambda date, days: to_date(date - days), only=BIGTABLE)
family.add("+", "NUMBER -> NUMBER", lambda value: value, template="{0}")
family.add("+", "FLOAT32 -> FLOAT32", lambda value: value, template="{0}")


@family.function("-", "INT64 -> INT64")
def _negate(value: int) -> int:
    if value == INT64_MIN:
        raise OutOfRange(f"int64 overflow: -({value})")
    return -value


family.add("-", "FLOAT -> FLOAT", operator.neg, template="-{0}")
family.add("-", "NUMERIC -> NUMERIC", lambda value: WIDE.subtract(Decimal(0), value))


def _shift_timestamp(timestamp: int, interval: Interval) -> int:
    if interval.months:
        raise OutOfRange("TIMESTAMP +/- INTERVAL is not supported for intervals with non-zero MONTH or YEAR part")
    return to_timestamp(timestamp + interval.days * DAY_NANOS + interval.nanos)


_on_intervals = partial(family.add, only=SPANNER)
_on_intervals("+", "INTERVAL, INTERVAL -> INTERVAL", operator.add)
_on_intervals("-", "INTERVAL, INTERVAL -> INTERVAL", operator.sub)
_on_intervals("-", "INTERVAL -> INTERVAL", lambda interval: interval * -1)
_on_intervals("*", "INTERVAL, INT64 -> INTERVAL", operator.mul)
_on_intervals("*", "INT64, INTERVAL -> INTERVAL", lambda factor, interval: interval * factor)
_on_intervals("/", "INTERVAL, INT64 -> INTERVAL", lambda interval, divisor: divide(interval.parts, nonzero(divisor)))
_on_intervals("+", "TIMESTAMP, INTERVAL -> TIMESTAMP", _shift_timestamp)
_on_intervals("+", "INTERVAL, TIMESTAMP -> TIMESTAMP", lambda interval, at: _shift_timestamp(at, interval))
_on_intervals("-", "TIMESTAMP, INTERVAL -> TIMESTAMP", lambda at, interval: _shift_timestamp(at, interval * -1))
_on_intervals("-", "DATE, DATE -> INTERVAL", lambda end, start: Interval(days=end - start))
_on_intervals("-", "TIMESTAMP, TIMESTAMP -> INTERVAL", lambda end, start: Interval(nanos=end - start))

# Bits


def _bitwise(symbol: str, apply: Implementation) -> None:
    def on_bytes(left: bytes, right: bytes) -> bytes:
        if len(left) != len(right):
            raise OutOfRange(
                f"Bitwise binary operator for BYTES requires equal length of the inputs. Got {len(left)} bytes on the "
                f"left hand side and {len(right)} bytes on the right hand side."
            )
        return _low_bytes(apply(int.from_bytes(left), int.from_bytes(right)), len(left))

    family.add(symbol, "INT64, INT64 -> INT64", apply, template=f"{{0}} {symbol} {{1}}")
    family.add(symbol, "BYTES, BYTES -> BYTES", on_bytes)


def _shift(symbol: str, apply: Implementation) -> None:
    def on_bytes(value: bytes, places: int) -> bytes:
        if places < 0:
            raise OutOfRange("Bitwise shift by negative offset.")
        return _low_bytes(apply(int.from_bytes(value), min(places, 8 * len(value))), len(value))

    def on_integer(value: int, places: int) -> int:
        return int.from_bytes(on_bytes(value.to_bytes(8, signed=True), places), signed=True)

    family.add(symbol, "INT64, INT64 -> INT64", on_integer)
    family.add(symbol, "BYTES, INT64 -> BYTES", on_bytes)


def _low_bytes(bits: int, length: int) -> bytes:
    return (bits & ((1 << 8 * length) - 1)).to_bytes(length)


_bitwise("&", operator.and_)
_bitwise("|", operator.or_)
_bitwise("^", operator.xor)
_shift("<<", operator.lshift)
_shift(">>", operator.rshift)
family.add("~", "INT64 -> INT64", operator.invert, template="~{0}")
family.add("~", "BYTES -> BYTES", lambda value: _low_bytes(~int.from_bytes(value), len(value)))

# Concatenation


@family.function("||", "TEXT, TEXT -> TEXT")
@family.function("CONCAT", "TEXT, TEXT... -> TEXT")
def _concat(*texts: AnyStr) -> AnyStr:
    if (length := sum(map(len, texts))) > MAX_LENGTH:
        check_size(length, "CONCAT")
    return texts[0][:0].join(texts)


@family.function("||", "ARRAY<T>, ARRAY<T> -> ARRAY<T>")
@family.function("ARRAY_CONCAT", "ARRAY<T>, ARRAY<T>... -> ARRAY<T>")
def _concat_arrays(*arrays: list[Any]) -> list[Any]:
    check_size(sum(map(len, arrays)), "ARRAY_CONCAT", MAX_ELEMENTS)
    return [element for array in arrays for element in array]


# Subscripts


def _subscript(names: str, first: int, *, safe: bool) -> None:
    def element(array: list[Any], index: int) -> Any:
        if 0 <= index - first < len(array):
            return array[index - first]
        if safe:
            return None
        raise OutOfRange(f"Array index {index} is out of bounds")

    family.add(names, "ARRAY<T>, INT64 -> T", element)


_subscript("[], [OFFSET]", 0, safe=False)
_subscript("[SAFE_OFFSET]", 0, safe=True)
_subscript("[ORDINAL]", 1, safe=False)
_subscript("[SAFE_ORDINAL]", 1, safe=True)
family.add("[], [KEY], [SAFE_KEY]", "MAP<K, V>, K -> V", dict.get, template="{0}.get({1})", only=BIGTABLE)


@family.function("[]", "JSON, INT64 -> JSON")
@family.function("[]", "JSON, STRING -> JSON")
def _json_part(text: str, step: int | str) -> str | None:
    node = follow(document_of(text), (step,))
    return None if node is MISSING else format_json(node)
