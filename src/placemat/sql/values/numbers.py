"""The ranges and text forms of INT64, FLOAT32, FLOAT64 and NUMERIC."""

import re
import struct
from contextlib import suppress
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException
from math import copysign, inf

from placemat.runtime.errors import OutOfRange
from placemat.sql.types import INT64_MAX, INT64_MIN

WIDE = Context(prec=100, rounding=ROUND_HALF_UP)
"""For NUMERIC arithmetic. Python's own operators on a Decimal, even `-x`, round to 28 digits, and NUMERIC has 38."""
MAX_PLAIN_SUM_DIGITS = 28 - 9
"""Those operators are four times as fast, and exact for a sum of NUMERICs with at most so many before the point."""
_MAX_PLAIN_PRODUCT_DIGITS = 28 - 2 * 9

_NUMERIC = Context(prec=38, rounding=ROUND_HALF_UP)
_NUMERIC_STEP = Decimal("1e-9")
_HEXADECIMAL_TEXT = re.compile(r"[+-]?0[xX](?:[0-9a-fA-F]++\.?|\.[0-9a-fA-F])[0-9a-fA-F]*+(?:[pP][+-]?[0-9]{1,9})?")
_FLOAT32 = struct.Struct(">f")

_SPACE = " \t\n\r\v\f"
_INTEGER = re.compile(r"([+-]?)(?:0[xX]0*([0-9a-fA-F]{1,16})|0*([0-9]{1,19}))")
DECIMAL_TEXT = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
NOT_FINITE_TEXT = re.compile(r"[+-]?(?:inf|infinity|nan)", re.IGNORECASE | re.ASCII)


def to_int64(value: int) -> int:
    if INT64_MIN <= value <= INT64_MAX:
        return value
    raise OutOfRange(f"int64 overflow: {value}")


def parse_int64(text: str) -> int:
    """Read decimal digits, or hexadecimal ones after 0x."""
    if match := _INTEGER.fullmatch(text.strip(_SPACE)):
        sign, hexadecimal, decimal = match.groups()
        value = int(sign + decimal) if decimal else int(sign + hexadecimal, 16)
        if INT64_MIN <= value <= INT64_MAX:
            return value
    raise OutOfRange(f"Bad int64 value: {text[:100]}")


def to_float32(value: float) -> float:
    """Round to 32 bits. What is too large becomes an infinity."""
    try:
        rounded: float = _FLOAT32.unpack(_FLOAT32.pack(value))[0]
    except OverflowError:
        return copysign(inf, value)
    return rounded


def parse_float64(text: str) -> float:
    bare = text.strip(_SPACE)
    if DECIMAL_TEXT.fullmatch(bare) or NOT_FINITE_TEXT.fullmatch(bare):
        return float(bare)
    if _HEXADECIMAL_TEXT.fullmatch(bare):
        with suppress(OverflowError):
            return float.fromhex(bare)
    raise OutOfRange(f"Bad double value: {text[:100]}")


def format_float64(value: float) -> str:
    """Write 15 digits if they read back as the same number, and otherwise 17, as GoogleSQL does."""
    short = f"{value:z.15g}"
    return short if float(short) == value else f"{value:.17g}"


def format_float32(value: float) -> str:
    for digits in (6, 8):
        text = f"{value:z.{digits}g}"
        if to_float32(float(text)) == value:
            return text
    return f"{value:.9g}"


def to_numeric(value: Decimal) -> Decimal:
    """Round to 9 places, halves away from zero, and check that at most 29 digits come before the point."""
    try:
        if value.is_finite():
            return _NUMERIC.quantize(value, _NUMERIC_STEP) or Decimal(0)
    except DecimalException:
        pass
    raise OutOfRange(f"numeric overflow: {value:.40g}")


def to_numeric_sum(total: Decimal) -> Decimal:
    """A sum has no more places than its terms, so only its size can be amiss."""
    return total if total.adjusted() < MAX_PLAIN_SUM_DIGITS else to_numeric(total)


def multiply_numerics(left: Decimal, right: Decimal) -> Decimal:
    product = left * right
    if product.adjusted() < _MAX_PLAIN_PRODUCT_DIGITS:
        return product.quantize(_NUMERIC_STEP, ROUND_HALF_UP) or Decimal(0)
    return to_numeric(WIDE.multiply(left, right))


def parse_numeric(text: str, *, exact: bool = False) -> Decimal:
    """Read decimal or scientific notation. Digits past the ninth place are rounded, or refused if `exact`."""
    bare = text.strip(_SPACE)
    try:
        if DECIMAL_TEXT.fullmatch(bare):
            written = Decimal(bare)
            value = to_numeric(written)
            if not exact or value == written:
                return value
    except (DecimalException, OutOfRange):
        pass
    raise OutOfRange(f"Invalid NUMERIC value: {text[:100]}")


def format_numeric(value: Decimal) -> str:
    """Write plain digits, with no exponent and no zeros at the end of a fraction."""
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
