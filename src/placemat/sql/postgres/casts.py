"""PostgreSQL's conversions between types, most of which are to or from text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from math import isinf
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.functions.casts import Cast, find_cast, narrow, round_to_int64, unchanged
from placemat.sql.postgres.values import intervals, jsonb, numerics, times
from placemat.sql.types import Kind, Type
from placemat.sql.values import numbers
from placemat.sql.values.intervals import format_interval
from placemat.sql.values.times import DAY_NANOS

_NUMBERS = (Kind.INT64, Kind.FLOAT32, Kind.FLOAT64, Kind.PG_NUMERIC)
_TRUTHS = {
    **dict.fromkeys(("t", "tr", "tru", "true", "y", "ye", "yes", "on", "1"), True),
    **dict.fromkeys(("f", "fa", "fal", "fals", "false", "n", "no", "of", "off", "0"), False),
}
_ELEMENT = r'\s*+(?:"((?:[^"\\]|\\.)*+)"|((?:[^\s"\\,{}]|\\.|\s++(?![,}]))++))\s*+(?:,(?!\s*+})|}\Z)'
_MAX_PRECISION = 1000


def cast_between(source: Type, target: Type) -> Cast | None:
    """As `find_cast`, for types of different kinds."""
    if target.kind in _AS_IN_GOOGLESQL.get(source.kind, ()):
        return find_cast(source, target, Dialect.SPANNER)
    if source.kind is Kind.STRING and target.kind is Kind.ARRAY:
        parse = cast_between(source, target.element) or unchanged
        return lambda text: [None if element is None else parse(element) for element in _elements(text)]
    if target.kind is Kind.STRING and source.kind is Kind.ARRAY:
        raise Unimplemented("A cast from an array to text is not implemented")
    if source.kind is Kind.PG_JSONB and target.kind in (*_NUMBERS, Kind.BOOL):
        convert = _CASTS.get((Kind.PG_NUMERIC, target.kind), unchanged)
        return lambda text: convert(_scalar(text, bool if target.kind is Kind.BOOL else Decimal))
    return _CASTS.get((source.kind, target.kind))


def is_assignable(source: Type, target: Type) -> bool:
    """Whether a column takes the value without a cast, though it may lose digits or its type."""
    if source.kind is target.kind is Kind.ARRAY:
        return is_assignable(source.element, target.element)
    pair = source.kind, target.kind
    return set(pair) <= set(_NUMBERS) or target.kind is Kind.STRING or pair == (Kind.TIMESTAMP, Kind.DATE)


def fitter(type_: Type, sizes: Sequence[int]) -> Cast:
    """Return what a cast does about the sizes after a type's name."""
    match type_.kind, sizes:
        case Kind.STRING, [length] if length:
            return lambda text: text[:length]
        case Kind.PG_NUMERIC, [precision, *rest] if len(rest) < 2 and 0 < precision <= _MAX_PRECISION:
            return lambda value: _fit_numeric(value, precision, sum(rest))
        case Kind.STRING | Kind.PG_NUMERIC, _:
            raise InvalidArgument("Invalid type modifier")
    raise Unimplemented("A modifier on a type other than varchar and numeric is not implemented")


def _fit_numeric(value: Decimal, precision: int, scale: int) -> Decimal:
    value = numerics.rounded(value, scale)
    if value and not value.is_nan() and value.adjusted() >= precision - scale:
        raise OutOfRange("numeric field overflow")
    return value


def _invalid(type_name: str, text: str) -> OutOfRange:
    return OutOfRange(f'invalid input syntax for type {type_name}: "{text[:100]}"')


def _elements(text: str) -> list[str | None]:
    """Read `{a, "b c", NULL}`."""
    bare, at = text.strip(), 1
    if re.match(r"\[|{\s*{", bare):
        raise Unimplemented("An array with bounds, or of several dimensions, is not implemented")
    if re.fullmatch(r"{\s*}", bare):
        return []
    elements: list[str | None] = []
    pattern = re.compile(_ELEMENT, re.DOTALL)
    while bare.startswith("{") and (match := pattern.match(bare, at)):
        quoted, plain = match.groups()
        is_null = plain and plain.upper() == "NULL"
        elements.append(None if is_null else re.sub(r"(?s)\\(.)", r"\1", plain or quoted))
        if (at := match.end()) == len(bare) and bare.endswith("}"):
            return elements
    raise _invalid("array", text)


def _scalar(text: str, wanted: type) -> Any:
    if not isinstance(value := jsonb.parse(text), wanted):
        raise OutOfRange(f"cannot cast this jsonb to {'a boolean' if wanted is bool else 'a number'}: {text[:100]}")
    return value


def _parse_bool(text: str) -> bool:
    if (truth := _TRUTHS.get(text.strip().lower())) is None:
        raise _invalid("boolean", text)
    return truth


def _parse_int(text: str) -> int:
    if "x" in text.lower():
        raise _invalid("bigint", text)
    return numbers.parse_int64(text)


def _parse_float(text: str) -> float:
    value = numbers.parse_float64(text)
    if isinf(value) and "inf" not in text.lower():
        raise OutOfRange(f'"{text[:100]}" is out of range for type double precision')
    return value


def _parse_bytes(text: str) -> bytes:
    def unescaped(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 8)])

    try:
        if text.startswith("\\x"):
            return bytes.fromhex(text[2:])
        return re.sub(rb"\\([0-3][0-7]{2}|\\|)", unescaped, text.encode())
    except ValueError:
        raise _invalid("bytea", text) from None


# Spanner converts these as its GoogleSQL does, even where PostgreSQL rounds or writes them otherwise.
_AS_IN_GOOGLESQL = {
    Kind.BOOL: (Kind.INT64, Kind.STRING),
    Kind.INT64: (Kind.BOOL, Kind.FLOAT32, Kind.FLOAT64, Kind.STRING),
    Kind.FLOAT32: (Kind.INT64, Kind.FLOAT64, Kind.STRING),
    Kind.FLOAT64: (Kind.INT64, Kind.FLOAT32, Kind.STRING),
    Kind.STRING: (Kind.UUID,),
    **dict.fromkeys((Kind.BYTES, Kind.DATE, Kind.UUID), (Kind.STRING,)),
    Kind.TIMESTAMP: (Kind.STRING, Kind.DATE),
}

_CASTS: dict[tuple[Kind, Kind], Cast] = {
    (Kind.INT64, Kind.PG_NUMERIC): Decimal,
    (Kind.FLOAT32, Kind.PG_NUMERIC): lambda value: numerics.parse(f"{value:.6g}"),
    (Kind.FLOAT64, Kind.PG_NUMERIC): lambda value: numerics.parse(f"{value:.15g}"),
    (Kind.PG_NUMERIC, Kind.INT64): round_to_int64,
    (Kind.PG_NUMERIC, Kind.FLOAT32): lambda value: narrow(_parse_float(str(value))),
    (Kind.PG_NUMERIC, Kind.FLOAT64): lambda value: _parse_float(str(value)),
    (Kind.PG_NUMERIC, Kind.STRING): "{:f}".format,
    (Kind.STRING, Kind.BOOL): _parse_bool,
    (Kind.STRING, Kind.INT64): _parse_int,
    (Kind.STRING, Kind.FLOAT32): lambda text: narrow(_parse_float(text)),
    (Kind.STRING, Kind.FLOAT64): _parse_float,
    (Kind.STRING, Kind.PG_NUMERIC): numerics.parse,
    (Kind.STRING, Kind.BYTES): _parse_bytes,
    (Kind.STRING, Kind.DATE): times.parse_date,
    (Kind.STRING, Kind.TIMESTAMP): times.parse_timestamp,
    (Kind.STRING, Kind.INTERVAL): intervals.parse,
    (Kind.INTERVAL, Kind.STRING): format_interval,
    (Kind.INT64, Kind.PG_OID): numerics.to_oid,
    (Kind.STRING, Kind.PG_OID): lambda text: numerics.to_oid(_parse_int(text)),
    (Kind.PG_OID, Kind.INT64): unchanged,
    (Kind.PG_OID, Kind.STRING): str,
    (Kind.STRING, Kind.PG_JSONB): jsonb.normalize,
    (Kind.DATE, Kind.TIMESTAMP): lambda days: times.from_local(days * DAY_NANOS, times.default_zone()),
    (Kind.PG_JSONB, Kind.STRING): unchanged,
}
