"""Types and values as requests carry them, in `google.spanner.v1.Type` and `google.protobuf.Value`."""

import re
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Final

from placemat.rpc.messages import Message, Package
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql import types
from placemat.sql.postgres.values import jsonb, numerics
from placemat.sql.types import Kind, Type
from placemat.sql.values import documents, intervals, numbers, times, uuids

spanner: Final = Package("google.spanner.v1")

Decoder = Callable[[Message], Any]
"""Returns the SQL value, or raises one of `UNPARSABLE`."""
UNPARSABLE: Final = (ValueError, OutOfRange)

_NOT_FINITE: Final = {"NaN": float("nan"), "Infinity": float("inf"), "-Infinity": float("-inf")}
_ANNOTATED: Final = {Kind.PG_NUMERIC: "NUMERIC", Kind.PG_JSONB: "JSON", Kind.PG_OID: "INT64"}
_INTEGER: Final = re.compile(r"[+-]?[0-9]{1,40}")
_NATURAL_TYPES: Final = {"bool_value": types.BOOL, "number_value": types.FLOAT64, "string_value": types.STRING}


def type_from(message: Message) -> Type | None:
    """Return None if the type is left unspecified."""
    if not message.code:
        return None
    if message.code not in spanner.TypeCode.values():
        raise InvalidArgument(f"Unknown type code {message.code}.")
    name = spanner.TypeCode.Name(message.code)
    if message.type_annotation:
        return _annotated(name, message.type_annotation)
    if name == "ARRAY":
        element = _specified(message.array_element_type)
        if element.kind is Kind.ARRAY:
            raise InvalidArgument("An ARRAY cannot hold ARRAYs.")
        return types.array_of(element)
    if name == "STRUCT":
        return types.struct_of((field.name, _specified(field.type)) for field in message.struct_type.fields)
    if name in ("PROTO", "ENUM"):
        if not message.proto_type_fqn:
            raise InvalidArgument(f"A type with the code {name} must have a proto_type_fqn.")
        return Type(Kind(name), name=message.proto_type_fqn)
    return types.scalar_named(name)


def _annotated(code: str, annotation: int) -> Type:
    for kind, annotated_code in _ANNOTATED.items():
        if (code, annotation) == (annotated_code, spanner.TypeAnnotationCode.Value(kind.value)):
            return Type(kind)
    raise InvalidArgument("The type annotations are PG_NUMERIC on NUMERIC, PG_JSONB on JSON, and PG_OID on INT64.")


def _specified(message: Message) -> Type:
    type_ = type_from(message)
    if type_ is None:
        raise InvalidArgument("The type of an ARRAY's elements, and of each field of a STRUCT, must be given.")
    return type_


def type_message(type_: Type) -> Message:
    if type_.kind in _ANNOTATED:
        return spanner.Type(code=_ANNOTATED[type_.kind], type_annotation=type_.kind.value)
    message = spanner.Type(code=type_.kind.value, proto_type_fqn=type_.name)
    if type_.kind is Kind.ARRAY:
        message.array_element_type.CopyFrom(type_message(type_.element))
    elif type_.kind is Kind.STRUCT:
        message.struct_type.SetInParent()
        for field in type_.fields:
            message.struct_type.fields.add(name=field.name, type=type_message(field.type))
    return message


def natural_type(value: Message) -> Type | None:
    """The type that a value has on its face, for a parameter of which nothing else is known."""
    if value.HasField("list_value"):
        element = next(filter(None, map(natural_type, value.list_value.values)), None)
        return None if element is None or element.kind is Kind.ARRAY else types.array_of(element)
    return _NATURAL_TYPES.get(value.WhichOneof("kind"))


@lru_cache(1024)
def decoder(type_: Type) -> Decoder:
    kind = type_.kind
    if kind is Kind.BOOL:
        return _decode_bool
    if kind is Kind.FLOAT64:
        return _decode_float64
    if kind is Kind.FLOAT32:
        return _decode_float32
    if kind is Kind.ARRAY:
        return partial(_decode_array, decoder(type_.element))
    if kind is Kind.STRUCT:
        return partial(_decode_struct, [decoder(part) for part in type_.parts])
    return text_decoder(_PARSERS[kind])


def text_parser(type_: Type) -> Callable[[str], Any] | None:
    """What reads the string that stands for a value of the type, or None if no string does."""
    return _PARSERS.get(type_.kind)


def text_decoder(parse: Callable[[str], Any]) -> Decoder:
    def decode(value: Message) -> Any:
        text = value.string_value
        return parse(text) if text or _is(value, "string_value") else None

    return decode


def _is(value: Message, expected_kind: str) -> bool:
    """Whether the value is of that kind, rather than NULL. Any other kind is an error."""
    kind = value.WhichOneof("kind")
    if kind != expected_kind and kind != "null_value":
        raise ValueError(kind)
    return bool(kind == expected_kind)


def _decode_bool(value: Message) -> bool | None:
    return bool(value.bool_value) if _is(value, "bool_value") else None


def _decode_float64(value: Message) -> float | None:
    number: float = value.number_value
    if number:
        return number
    if value.string_value in _NOT_FINITE:
        return _NOT_FINITE[value.string_value]
    return number if _is(value, "number_value") else None


def _decode_float32(value: Message) -> float | None:
    number = _decode_float64(value)
    if number is None:
        return None
    rounded = numbers.to_float32(number)
    if abs(rounded) == _NOT_FINITE["Infinity"] and rounded != number:
        raise ValueError(number)
    return rounded


def _decode_array(element: Decoder, value: Message) -> list[Any] | None:
    return list(map(element, value.list_value.values)) if _is(value, "list_value") else None


def _decode_struct(fields: list[Decoder], value: Message) -> tuple[Any, ...] | None:
    if not _is(value, "list_value"):
        return None
    return tuple(decode(field) for decode, field in zip(fields, value.list_value.values, strict=True))


def _parse_int64(text: str) -> int:
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    if not _INTEGER.fullmatch(text):
        raise ValueError(text)
    return numbers.to_int64(int(text))


_parse_base64: Final = partial(b64decode, altchars=b"-_", validate=True)
_PARSERS: Final[dict[Kind, Callable[[str], Any]]] = {
    Kind.INT64: _parse_int64,
    Kind.STRING: str,
    Kind.BYTES: _parse_base64,
    Kind.PROTO: _parse_base64,
    Kind.ENUM: _parse_int64,
    Kind.DATE: times.parse_date,
    Kind.TIMESTAMP: times.parse_rfc3339,
    Kind.NUMERIC: partial(numbers.parse_numeric, exact=True),
    Kind.JSON: documents.normalize_json,
    Kind.PG_NUMERIC: numerics.parse,
    Kind.PG_JSONB: jsonb.normalize,
    Kind.PG_OID: lambda text: numerics.to_oid(_parse_int64(text)),
    Kind.UUID: uuids.parse_uuid,
    Kind.INTERVAL: intervals.parse_interval,
}
