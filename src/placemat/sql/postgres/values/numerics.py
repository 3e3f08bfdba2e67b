"""PostgreSQL's numeric: a Decimal of any length whose scale is part of the value, so that 1.50 * 2 is 3.00."""

from decimal import MAX_PREC, ROUND_HALF_UP, Context, Decimal, DecimalException

from placemat.runtime.errors import OutOfRange
from placemat.sql.values.numbers import DECIMAL_TEXT, NOT_FINITE_TEXT

EXACT = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP)
"""For anything but division, whose digits may never end."""

_MAX_WHOLE_DIGITS = 131_072
_MAX_SCALE = 16_383
_MAX_QUOTIENT_SCALE = 1000
_QUOTIENT_DIGITS = 16
_GROUP_DIGITS = 4
_OIDS = 2**32


class _NotANumber(Decimal):
    """It equals itself and is above every number, so Python's own sorts, sets and comparisons do as PostgreSQL's do.

    Python asks a subclass first, on whichever side of an operator it stands.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _NotANumber)

    def __ne__(self, other: object) -> bool:
        return not isinstance(other, _NotANumber)

    def __lt__(self, other: object) -> bool:
        return False

    def __ge__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0

    __le__ = __eq__
    __gt__ = __ne__


NAN: Decimal = _NotANumber("NaN")


def to_oid(value: int) -> int:
    if not 0 <= value < _OIDS:
        raise OutOfRange(f"OID out of range: {value}")
    return value


def scale_of(value: Decimal) -> int:
    return 0 if value.is_nan() else max(-int(value.as_tuple().exponent), 0)


def checked(value: Decimal) -> Decimal:
    """Return the value with no positive exponent, and no sign if it is zero."""
    if value.is_nan():
        return NAN
    if value.is_infinite():
        raise OutOfRange("A numeric cannot be infinite")
    exponent = int(value.as_tuple().exponent)
    if value.adjusted() >= _MAX_WHOLE_DIGITS or exponent < -_MAX_SCALE:
        raise OutOfRange("value overflows numeric format")
    if exponent > 0:
        value = EXACT.quantize(value, Decimal(1))
    return value or value.copy_abs()


def parse(text: str) -> Decimal:
    bare = text.strip()
    try:
        if DECIMAL_TEXT.fullmatch(bare) or NOT_FINITE_TEXT.fullmatch(bare):
            return checked(Decimal(bare))
    except DecimalException:
        pass
    raise OutOfRange(f'invalid input syntax for type numeric: "{text[:100]}"')


def rounded(value: Decimal, places: int = 0, rounding: str = ROUND_HALF_UP) -> Decimal:
    places = min(max(places, -_MAX_WHOLE_DIGITS - 1), _MAX_SCALE)
    return checked(value.quantize(Decimal((0, (1,), -places)), rounding, EXACT))


def multiply(left: Decimal, right: Decimal) -> Decimal:
    product = EXACT.multiply(left, right)
    return rounded(product, _MAX_SCALE) if scale_of(product) > _MAX_SCALE else checked(product)


def divide(dividend: Decimal, divisor: Decimal) -> Decimal:
    """The quotient gets at least 16 digits, by an estimate that PostgreSQL makes in groups of four."""
    if dividend.is_nan() or divisor.is_nan():
        return NAN
    (top_weight, top), (bottom_weight, bottom) = _first_group(dividend), _first_group(divisor)
    weight = top_weight - bottom_weight - (top <= bottom)
    scale = max(_QUOTIENT_DIGITS - weight * _GROUP_DIGITS, scale_of(dividend), scale_of(divisor))
    scale = min(scale, _MAX_QUOTIENT_SCALE)
    longer = EXACT.divide_int(dividend.scaleb(scale + 1, EXACT), divisor)
    return rounded(longer.scaleb(-scale - 1, EXACT), scale)


def _first_group(value: Decimal) -> tuple[int, int]:
    """In base 10,000, the place of the first digit and that digit."""
    weight = value.adjusted() // _GROUP_DIGITS if value else 0
    return weight, int(value.copy_abs().scaleb(-weight * _GROUP_DIGITS, EXACT))
