"""Mathematical functions. An infinity or NaN may go in and come out, but making one from finite numbers is an error."""

import math
import random
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from functools import reduce
from math import copysign, inf, isfinite, nan
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.functions.casts import null_on_error
from placemat.sql.functions.library import operators
from placemat.sql.functions.library.aggregates import greatest, least
from placemat.sql.functions.library.operators import nonzero
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Overload
from placemat.sql.values.numbers import WIDE, format_numeric, to_int64, to_numeric

family = Family()

_EVERY_DIGIT = Context(prec=1000)
"""Enough for a FLOAT64 rounded to any place."""

family.add("ABS", "INT64 -> INT64", lambda value: to_int64(abs(value)))
family.add("ABS", "FLOAT -> FLOAT", abs)
family.add("ABS", "NUMERIC -> NUMERIC", Decimal.copy_abs)
family.add("SIGN", "NUMBER -> NUMBER", lambda x: type(x)((x > 0) - (x < 0)) if x == x else x)
family.add("SIGN", "FLOAT32 -> FLOAT32", lambda x: float((x > 0) - (x < 0)) if x == x else x)
family.add("IS_INF", "FLOAT64 -> BOOL", math.isinf)
family.add("IS_NAN", "FLOAT64 -> BOOL", math.isnan)
family.add("LEAST", "ORDERED, ORDERED... -> ORDERED", lambda *values: reduce(least, values))
family.add("GREATEST", "ORDERED, ORDERED... -> ORDERED", lambda *values: reduce(greatest, values))
family.add("RAND", "-> FLOAT64", random.random, deterministic=False, only=BIGTABLE)

# Division


@family.function("DIV", "INT64, INT64 -> INT64")
def _divide(dividend: int, divisor: int) -> int:
    return to_int64((dividend - _remainder(dividend, divisor)) // divisor)


@family.function("MOD", "INT64, INT64 -> INT64")
def _remainder(dividend: int, divisor: int) -> int:
    """It has the sign of the dividend, where Python's has that of the divisor."""
    size = abs(nonzero(divisor))
    return int(dividend % size if dividend >= 0 else -(-dividend % size))


family.add("DIV", "NUMERIC, NUMERIC -> NUMERIC", lambda x, y: to_numeric(WIDE.divide_int(x, nonzero(y))))
family.add("MOD", "NUMERIC, NUMERIC -> NUMERIC", lambda x, y: to_numeric(WIDE.remainder(x, nonzero(y))))
family.add("IEEE_DIVIDE", "FLOAT64, FLOAT64 -> FLOAT64", lambda x, y: x / y if y else x * copysign(inf, y))


def _safe(name: str, symbol: str, operands: int) -> None:
    """Offer an operator's numeric signatures as a function that gives NULL in place of an error."""

    def declare(overload: Overload) -> None:
        family.add_builder(name, overload.signature, lambda site: null_on_error(overload.build(site)))

    for overload in operators.family.overloads[symbol]:
        if overload.signature.count(",") == operands - 1 and "DATE" not in overload.signature:
            declare(overload)


_safe("SAFE_ADD", "+", 2)
_safe("SAFE_SUBTRACT", "-", 2)
_safe("SAFE_MULTIPLY", "*", 2)
_safe("SAFE_DIVIDE", "/", 2)
_safe("SAFE_NEGATE", "-", 1)

# Rounding


def _rounding(names: str, mode: str, parameters: str) -> None:
    def rounded(value: Decimal, places: int) -> Decimal:
        return value.quantize(Decimal(f"1e{-min(max(places, -400), 400)}"), mode, _EVERY_DIGIT)

    def on_float(value: float, places: int = 0) -> float:
        result = float(rounded(Decimal(value), places)) if isfinite(value) else value
        if isfinite(value) and not isfinite(result):
            raise OutOfRange(f"Floating point overflow in function: {names}({value:g}, {places})")
        return result

    family.add(names, f"FLOAT64{parameters} -> FLOAT64", on_float)
    family.add(names, f"NUMERIC{parameters} -> NUMERIC", lambda value, places=0: to_numeric(rounded(value, places)))


_rounding("ROUND", ROUND_HALF_UP, ", [INT64]")
_rounding("TRUNC", ROUND_DOWN, ", [INT64]")
_rounding("CEIL, CEILING", ROUND_CEILING, "")
_rounding("FLOOR", ROUND_FLOOR, "")

# Powers, logarithms and trigonometry


def _real(names: str, function: Implementation, parameters: str = "FLOAT64", only: Dialect | None = None) -> None:
    def checked(*values: float) -> float:
        try:
            result: float = function(*values)
        except (ValueError, ArithmeticError):
            result = nan
        if isfinite(result) or not all(map(isfinite, values)):
            return result
        raise OutOfRange(f"Floating point error in function: {names.split(',')[0]}({', '.join(map(str, values))})")

    family.add(names, f"{parameters} -> FLOAT64", checked, only=only)


def _exact(names: str, function: Implementation, parameters: str = "NUMERIC") -> None:
    def checked(*values: Decimal) -> Decimal:
        try:
            return to_numeric(function(*values))
        except (ArithmeticError, OutOfRange):
            given = ", ".join(map(format_numeric, values))
            raise OutOfRange(f"{names.split(',')[0]} has no NUMERIC value for {given}") from None

    family.add(names, f"{parameters} -> NUMERIC", checked)


def _square_root(value: float) -> float:
    if value < 0:
        raise OutOfRange(f"Argument to SQRT cannot be negative: {value:g}")
    return math.sqrt(value)


def _logarithm(value: float, base: float = math.e) -> float:
    return nan if base == inf else math.log(value) / math.log(base)


def _exact_logarithm(value: Decimal, base: Decimal | None = None) -> Decimal:
    return WIDE.ln(value) if base is None else WIDE.divide(WIDE.ln(value), WIDE.ln(base) if base else 0)


def _reciprocal(function: Callable[[float], float]) -> Callable[[float], float]:
    def reciprocal(value: float) -> float:
        try:
            return 1 / function(value)
        except OverflowError:
            return 0.0

    return reciprocal


for _name in ("EXP", "LOG10", "SIN", "COS", "TAN", "SINH", "COSH", "TANH"):
    _real(_name, getattr(math, _name.lower()))
for _name in ("ASIN", "ACOS", "ATAN", "ASINH", "ACOSH", "ATANH"):
    _real(_name, getattr(math, _name.lower()))
for _name, _inverse in {
    "CSC": "sin",
    "SEC": "cos",
    "COT": "tan",
    "CSCH": "sinh",
    "SECH": "cosh",
    "COTH": "tanh",
}.items():
    _real(_name, _reciprocal(getattr(math, _inverse)), only=BIGTABLE)
_real("SQRT", _square_root)
_real("LN", math.log)
_real("LOG", _logarithm, "FLOAT64, [FLOAT64]")
_real("POW, POWER", math.pow, "FLOAT64, FLOAT64")
_real("ATAN2", math.atan2, "FLOAT64, FLOAT64")
_exact("SQRT", WIDE.sqrt)
_exact("EXP", WIDE.exp)
_exact("LN", WIDE.ln)
_exact("LOG10", WIDE.log10)
_exact("LOG", _exact_logarithm, "NUMERIC, [NUMERIC]")
_exact("POW, POWER", lambda base, power: WIDE.power(base, power) if power else Decimal(1), "NUMERIC, NUMERIC")

# Vectors


def _vectors(name: str, measure: Implementation, *elements: str, only: Dialect | None = None) -> None:
    def checked(first: list[Any], second: list[Any]) -> float:
        if len(first) != len(second):
            raise OutOfRange(f"Array length mismatch: {len(first)} and {len(second)}")
        if None in first or None in second:
            raise OutOfRange(f"NULL array element in {name}")
        result = float(measure(first, second))
        if not isfinite(result) and all(map(isfinite, first + second)):
            raise OutOfRange(f"double overflow in {name}")
        return result

    for element in elements:
        family.add(name, f"ARRAY<{element}>, ARRAY<{element}> -> FLOAT64", checked, only=only)


def _dot_product(first: list[float], second: list[float]) -> float:
    return sum(x * y for x, y in zip(first, second, strict=True))


def _euclidean_distance(first: list[float], second: list[float]) -> float:
    return math.sqrt(sum((x - y) * (x - y) for x, y in zip(first, second, strict=True)))


def _cosine_distance(first: list[float], second: list[float]) -> float:
    lengths = math.sqrt(_dot_product(first, first)) * math.sqrt(_dot_product(second, second))
    if lengths == 0:
        raise OutOfRange("Cannot compute cosine distance against zero vector.")
    return 1 - _dot_product(first, second) / lengths


_vectors("COSINE_DISTANCE", _cosine_distance, "FLOAT")
_vectors("EUCLIDEAN_DISTANCE", _euclidean_distance, "FLOAT")
_vectors("DOT_PRODUCT", _dot_product, "INT64", "FLOAT", only=SPANNER)

# Bits

family.add("BIT_COUNT", "INT64 -> INT64", lambda value: (value % 2**64).bit_count(), only=SPANNER)
family.add("BIT_COUNT", "BYTES -> INT64", lambda data: int.from_bytes(data).bit_count(), only=SPANNER)


@family.function("BIT_REVERSE", "INT64, BOOL -> INT64", only=SPANNER)
def _bit_reverse(value: int, keep_sign: bool) -> int:
    bits = f"{value % 2**64:064b}"
    bits = bits[0] + bits[:0:-1] if keep_sign else bits[::-1]
    return int.from_bytes(int(bits, 2).to_bytes(8), signed=True)
