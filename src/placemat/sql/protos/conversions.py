"""Messages and enums to and from text, bytes and numbers."""

from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from placemat.runtime.errors import OutOfRange
from placemat.sql.protos.bundle import Bundle, Descriptor, Message, message_class
from placemat.sql.protos.fields import parser, serialize, text_of
from placemat.sql.types import Kind, Type

Conversion = Callable[[Any], Any]

_INT32 = range(-(2**31), 2**31)


def cast_between(source: Type, target: Type, bundle: Bundle) -> Conversion | None:
    """One of the two is a PROTO or an ENUM, and they differ."""
    descriptor = bundle.descriptor(source if source.name else target)
    match source.kind, target.kind:
        case Kind.ENUM, Kind.INT64:
            return int
        case Kind.ENUM, Kind.STRING:
            return lambda number: str(enum_name(descriptor, number))
        case Kind.INT64, Kind.ENUM:
            return lambda number: _checked_number(descriptor, number)
        case Kind.STRING, Kind.ENUM:
            return lambda name: _enum_number(descriptor, name)
        case Kind.PROTO, Kind.BYTES:
            return bytes
        case Kind.PROTO, Kind.STRING:
            parse = parser(descriptor)
            return lambda value: as_text(parse(value))
        case Kind.BYTES, Kind.PROTO:
            parse = parser(descriptor)
            return lambda value: serialize(parse(value)) and value
        case Kind.STRING, Kind.PROTO:
            return lambda text: _from_text(descriptor, text)
    return None


def opener(type_: Type, bundle: Bundle) -> Conversion:
    """Make a value that can be shown without the bundle: each PROTO in it a message, and each ENUM its `enum_name`."""
    if not type_.contains(Kind.PROTO, Kind.ENUM):
        return lambda value: value
    parts = [opener(part, bundle) for part in type_.parts]
    if type_.kind is Kind.ARRAY:
        return lambda array: array and list(map(parts[0], array))
    if type_.kind is Kind.STRUCT:
        return lambda row: row and tuple([part(field) for part, field in zip(parts, row, strict=True)])
    descriptor = bundle.descriptor(type_)
    convert = parser(descriptor) if type_.kind is Kind.PROTO else lambda number: enum_name(descriptor, number)
    return lambda value: None if value is None else convert(value)


def checker(type_: Type, bundle: Bundle) -> Conversion:
    """Return what raises OutOfRange for bytes that are not such a message, or a number that is not of such an enum."""
    descriptor = bundle.descriptor(type_)
    return parser(descriptor) if type_.kind is Kind.PROTO else lambda number: _checked_number(descriptor, number)


def as_json(message: Message) -> str:
    _check_texts(message)
    try:
        return json_format.MessageToJson(message, indent=None, descriptor_pool=message.DESCRIPTOR.file.pool)
    except (json_format.Error, DecodeError, TypeError, ValueError) as error:
        raise OutOfRange(f"Cannot convert {message.DESCRIPTOR.full_name} to JSON: {error}") from None


def _check_texts(message: Message) -> None:
    """A proto2 string may hold any bytes, which the library would write as Python spells them."""
    for field, content in message.ListFields():
        if isinstance(content, Mapping):
            parts = field.message_type.fields_by_name
            values = [(parts["key"], key) for key in content]
            values += [(parts["value"], content[key]) for key in content if not isinstance(key, bytes)]
        else:
            values = [(field, value) for value in (content if field.is_repeated else [content])]
        for part, value in values:
            if part.message_type:
                _check_texts(value)
            elif part.type == part.TYPE_STRING:
                text_of(value)


def as_text(message: Message, *, one_line: bool = True) -> str:
    return text_format.MessageToString(message, as_one_line=one_line, as_utf8=True, print_unknown_fields=True)


def enum_name(enum: Descriptor, number: int) -> str | int:
    """The first name of that number, or the number if it has none."""
    value = enum.values_by_number.get(number) if number in _INT32 else None
    return number if value is None else str(value.name)


def _checked_number(enum: Descriptor, number: int) -> int:
    if number not in _INT32 or (enum.is_closed and number not in enum.values_by_number):
        raise OutOfRange(f"Out of range cast of integer {number} to enum type {enum.full_name}")
    return number


def _enum_number(enum: Descriptor, name: str) -> int:
    value = None if "\0" in name else enum.values_by_name.get(name)
    if value is None:
        raise OutOfRange(f"Out of range cast of string '{name[:100]}' to enum type {enum.full_name}")
    return int(value.number)


def _from_text(descriptor: Descriptor, text: str) -> bytes:
    try:
        return serialize(text_format.Parse(text, message_class(descriptor)(), descriptor_pool=descriptor.file.pool))
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise OutOfRange(f"Error parsing text as {descriptor.full_name}: {str(error)[:200]}") from None
