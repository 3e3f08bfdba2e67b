"""Conversions between types, for CAST and for coercion alike."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from math import isfinite, isinf
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.functions.coercion import equivalent
from placemat.sql.protos import conversions
from placemat.sql.protos.bundle import NO_BUNDLE, Bundle
from placemat.sql.types import INT64_MAX, INT64_MIN, Kind, Type
from placemat.sql.values import intervals, numbers, times, uuids

Cast = Callable[[Any], Any]


def unchanged(value: Any) -> Any:
    """The cast between types whose values look alike. A caller may test for it with `is`, and skip the call."""
    return value


def null_on_error(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Make NULL of an implementation's errors. Those of its arguments still count."""

    def safe(*values: Any) -> Any:
        try:
            return implementation(*values)
        except OutOfRange:
            return None

    return safe


def find_cast(
    source: Type, target: Type, dialect: Dialect, bundle: Bundle = NO_BUNDLE, *, literal: bool = False
) -> Cast | None:
    """Return the conversion, or None if there is none. It must not be given NULL, and it fails with OutOfRange.

    A `literal` such as 0.1 becomes the NUMERIC that was written, not the one nearest to its binary value. An array
    that is not a literal casts element by element in every dialect but Spanner's GoogleSQL.
    """
    if equivalent(source, target):
        return unchanged
    if source.name or target.name:
        return conversions.cast_between(source, target, bundle)
    if source.kind is target.kind:
        return _nested_cast(source, target, dialect, bundle, literal)
    if dialect is Dialect.POSTGRESQL:
        from placemat.sql.postgres.casts import cast_between  # It builds on this module.

        return cast_between(source, target)
    pair = (source.kind, target.kind)
    if literal and pair == (Kind.FLOAT64, Kind.NUMERIC):
        return lambda value: numbers.to_numeric(Decimal(repr(value)))
    if dialect is Dialect.BIGTABLE and pair == (Kind.BYTES, Kind.INT64):
        return lambda value: numbers.parse_int64(decode_utf8(value))
    if zoned := _ZONED_CASTS.get(pair):
        zone = times.default_zone(dialect)
        return lambda value: zoned(value, zone)
    return _CASTS.get(pair)


def _nested_cast(source: Type, target: Type, dialect: Dialect, bundle: Bundle, literal: bool) -> Cast | None:
    if len(source.parts) != len(target.parts):
        return None
    found = [
        find_cast(old, new, dialect, bundle, literal=literal)
        for old, new in zip(source.parts, target.parts, strict=True)
    ]
    casts = [cast for cast in found if cast is not None]
    if len(casts) < len(found):
        return None
    if source.kind is Kind.STRUCT:
        return lambda row: tuple([None if old is None else cast(old) for cast, old in zip(casts, row, strict=True)])
    if source.kind is Kind.ARRAY and (literal or dialect is not Dialect.SPANNER):
        (cast,) = casts
        return lambda array: [None if element is None else cast(element) for element in array]
    return None


def decode_utf8(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise OutOfRange("Invalid cast of bytes to UTF8 string") from None


def _parse_bool(text: str) -> bool:
    word = text.lower()
    if word not in ("true", "false"):
        raise OutOfRange(f"Bad bool value: {text[:100]}")
    return word == "true"


def round_to_int64(value: float | Decimal) -> int:
    if not isfinite(value):
        raise OutOfRange(f"Illegal conversion of non-finite floating point number to an integer: {value}")
    rounded = int(Decimal(value).to_integral_value(ROUND_HALF_UP))
    if not INT64_MIN <= rounded <= INT64_MAX:
        raise OutOfRange(f"int64 out of range: {value}")
    return rounded


def narrow(value: float | Decimal) -> float:
    narrow = numbers.to_float32(float(value))
    if isinf(narrow) and not isinf(value):
        raise OutOfRange(f"float out of range: {value}")
    return narrow


def _to_numeric(value: float) -> Decimal:
    if not isfinite(value):
        raise OutOfRange(f"Illegal conversion of non-finite floating point number to numeric: {value}")
    return numbers.to_numeric(Decimal(value))


_CASTS: dict[tuple[Kind, Kind], Cast] = {
    (Kind.BOOL, Kind.INT64): int,
    (Kind.BOOL, Kind.STRING): lambda value: "true" if value else "false",
    (Kind.INT64, Kind.BOOL): bool,
    (Kind.INT64, Kind.FLOAT32): narrow,
    (Kind.INT64, Kind.FLOAT64): float,
    (Kind.INT64, Kind.NUMERIC): Decimal,
    (Kind.INT64, Kind.STRING): str,
    (Kind.FLOAT32, Kind.INT64): round_to_int64,
    (Kind.FLOAT32, Kind.FLOAT64): unchanged,
    (Kind.FLOAT32, Kind.NUMERIC): _to_numeric,
    (Kind.FLOAT32, Kind.STRING): numbers.format_float32,
    (Kind.FLOAT64, Kind.INT64): round_to_int64,
    (Kind.FLOAT64, Kind.FLOAT32): narrow,
    (Kind.FLOAT64, Kind.NUMERIC): _to_numeric,
    (Kind.FLOAT64, Kind.STRING): numbers.format_float64,
    (Kind.NUMERIC, Kind.INT64): round_to_int64,
    (Kind.NUMERIC, Kind.FLOAT32): narrow,
    (Kind.NUMERIC, Kind.FLOAT64): float,
    (Kind.NUMERIC, Kind.STRING): numbers.format_numeric,
    (Kind.STRING, Kind.BOOL): _parse_bool,
    (Kind.STRING, Kind.INT64): numbers.parse_int64,
    (Kind.STRING, Kind.FLOAT32): lambda text: numbers.to_float32(numbers.parse_float64(text)),
    (Kind.STRING, Kind.FLOAT64): numbers.parse_float64,
    (Kind.STRING, Kind.NUMERIC): numbers.parse_numeric,
    (Kind.STRING, Kind.BYTES): str.encode,
    (Kind.STRING, Kind.DATE): times.parse_date,
    (Kind.BYTES, Kind.STRING): decode_utf8,
    (Kind.DATE, Kind.STRING): times.format_date,
    (Kind.STRING, Kind.UUID): uuids.parse_uuid,
    (Kind.BYTES, Kind.UUID): uuids.to_uuid,
    (Kind.UUID, Kind.STRING): uuids.format_uuid,
    (Kind.UUID, Kind.BYTES): unchanged,
    (Kind.STRING, Kind.INTERVAL): intervals.parse_interval,
    (Kind.INTERVAL, Kind.STRING): str,
}

_ZONED_CASTS: dict[tuple[Kind, Kind], Callable[[Any, Any], Any]] = {
    (Kind.STRING, Kind.TIMESTAMP): times.parse_timestamp,
    (Kind.DATE, Kind.TIMESTAMP): times.start_of_day,
    (Kind.TIMESTAMP, Kind.STRING): times.format_timestamp,
    (Kind.TIMESTAMP, Kind.DATE): times.date_at,
}
