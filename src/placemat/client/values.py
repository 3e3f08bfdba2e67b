r"""Values as text and as JSON.

Spanner's bytes are written in base64, as its API writes them. In Bigtable nearly everything is bytes, and most of it is
text, so there they are written as UTF-8 with `\xHH` for each byte that is not printable.
"""

import re
from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Any

import msgspec

from placemat.rpc.messages import Message, protobuf
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.api.values import UNPARSABLE, decoder
from placemat.sql.dialect import Dialect
from placemat.sql.types import Kind, Type
from placemat.sql.values import intervals, numbers, times, uuids

NUMBER_KINDS = (Kind.INT64, Kind.FLOAT32, Kind.FLOAT64, Kind.NUMERIC, Kind.PG_NUMERIC)

# A backslash is escaped only where it would be read as an escape, so that other people's text means what it says.
_TO_ESCAPE = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]|\\(?=x[0-9A-Fa-f]{2})")
_ESCAPE = re.compile(rb"\\x([0-9A-Fa-f]{2})")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def escape_bytes(value: bytes) -> str:
    return _TO_ESCAPE.sub(_escaped, value.decode(errors="surrogateescape"))


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in match[0].encode(errors="surrogateescape"))


def unescape_bytes(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text)


def to_text(value: Any, value_type: Type, dialect: Dialect) -> str | None:
    """None is NULL. An array, a struct or a map is written as JSON."""
    return None if value is None else text_writer(value_type, dialect)(value)


def from_text(text: str, value_type: Type, dialect: Dialect) -> Any:
    """Read a scalar as `to_text` writes it."""
    try:
        match value_type.kind:
            case Kind.BYTES if dialect is Dialect.BIGTABLE:
                return unescape_bytes(text.encode())
            case Kind.BOOL:
                return bool(("false", "true").index(text))
            case Kind.FLOAT32 | Kind.FLOAT64 if text not in _NOT_FINITE.values():
                return decoder(value_type)(protobuf.Value(number_value=float(text)))
        return decoder(value_type)(protobuf.Value(string_value=text))
    except UNPARSABLE:
        raise InvalidArgument(f"{text[:60]!r} is not a valid {value_type}.") from None


def spanner_value(value: Any, value_type: Type) -> Message:
    """The `google.protobuf.Value` that Spanner's API takes."""
    if value is None:
        return protobuf.Value(null_value=0)
    match value_type.kind:
        case Kind.ARRAY:
            return protobuf.Value(list_value={"values": [spanner_value(each, value_type.element) for each in value]})
        case Kind.BOOL:
            return protobuf.Value(bool_value=value)
        case Kind.FLOAT32 | Kind.FLOAT64 if isfinite(value):
            return protobuf.Value(number_value=value)
    return protobuf.Value(string_value=to_text(value, value_type, Dialect.SPANNER))


def to_json(value: Any, value_type: Type, dialect: Dialect) -> Any:
    """Return what `msgspec.json.encode` takes. A NUMERIC is a string, and so is a float that is not finite."""
    return json_writer(value_type, dialect)(value)


@lru_cache(1024)
def text_writer(value_type: Type, dialect: Dialect) -> Callable[[Any], str]:
    """The writer takes no NULL."""
    if value_type.kind in (Kind.ARRAY, Kind.STRUCT, Kind.MAP):
        as_json = json_writer(value_type, dialect)
        return lambda value: msgspec.json.format(msgspec.json.encode(as_json(value)), indent=0).decode()
    if value_type.kind in (Kind.BYTES, Kind.PROTO):
        return escape_bytes if dialect is Dialect.BIGTABLE else lambda value: b64encode(value).decode()
    return _TEXT_WRITERS.get(value_type.kind, str)


@lru_cache(1024)
def json_writer(value_type: Type, dialect: Dialect) -> Callable[[Any], Any]:
    parts = [json_writer(part, dialect) for part in value_type.parts]
    as_text = None if parts or value_type.kind is Kind.STRUCT else text_writer(value_type, dialect)

    def write(value: Any) -> Any:
        if value is None:
            return None
        match value_type.kind:
            case Kind.BOOL | Kind.INT64 | Kind.ENUM | Kind.STRING:
                return value
            case Kind.FLOAT64 | Kind.FLOAT32 if isfinite(value):
                return value if value_type.kind is Kind.FLOAT64 else float(numbers.format_float32(value))
            case Kind.JSON | Kind.PG_JSONB:
                return msgspec.Raw(value)
            case Kind.ARRAY:
                return list(map(parts[0], value))
            case Kind.MAP:
                return {to_text(key, value_type.key, dialect) or "": parts[1](each) for key, each in value.items()}
            case Kind.STRUCT:
                names = distinct_names([field.name for field in value_type.fields])
                return {name: part(each) for name, part, each in zip(names, parts, value, strict=True)}
        assert as_text is not None
        return as_text(value)

    return write


def distinct_names(names: list[str]) -> list[str]:
    """SQL allows columns with no name, or the same one, and a JSON object does not. Those get their position."""
    taken: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        while not name or name in taken:
            name = f"{name}_{position}"
        taken[name] = None
    return list(taken)


def _float64(value: float) -> str:
    return _NOT_FINITE.get(text := repr(value), text)


def _pg_numeric(value: Decimal) -> str:
    return f"{value:f}"


_TEXT_WRITERS: dict[Kind, Callable[[Any], str]] = {
    Kind.BOOL: lambda value: "true" if value else "false",
    Kind.FLOAT32: lambda value: _float64(float(numbers.format_float32(value))),
    Kind.FLOAT64: _float64,
    Kind.NUMERIC: numbers.format_numeric,
    Kind.PG_NUMERIC: _pg_numeric,
    Kind.DATE: times.format_date,
    Kind.TIMESTAMP: times.format_rfc3339,
    Kind.UUID: uuids.format_uuid,
    Kind.INTERVAL: intervals.format_interval,
}
