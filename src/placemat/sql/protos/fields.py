"""Reading and writing the fields of a message. Each function here works out once what the rows then need."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from placemat.runtime.errors import OutOfRange
from placemat.sql import types
from placemat.sql.protos.bundle import Descriptor, Message, message_class
from placemat.sql.types import Kind, Type
from placemat.sql.values.numbers import to_int64

FieldPath = Sequence[Descriptor]
"""Fields, each of the message that the one before it holds."""

_SCALARS = {
    FieldDescriptor.TYPE_BOOL: types.BOOL,
    FieldDescriptor.TYPE_BYTES: types.BYTES,
    FieldDescriptor.TYPE_DOUBLE: types.FLOAT64,
    FieldDescriptor.TYPE_FLOAT: types.FLOAT32,
    FieldDescriptor.TYPE_STRING: types.STRING,
}


def element_type(field: Descriptor) -> Type:
    """The type of one value of the field. Every kind of integer is an INT64."""
    if field.message_type:
        return types.proto_named(field.message_type.full_name)
    return types.enum_named(field.enum_type.full_name) if field.enum_type else _SCALARS.get(field.type, types.INT64)


def field_type(field: Descriptor) -> Type:
    return types.array_of(element_type(field)) if field.is_repeated else element_type(field)


def parser(descriptor: Descriptor) -> Callable[[bytes], Message]:
    from_string = message_class(descriptor).FromString

    def parse(value: bytes) -> Message:
        try:
            return from_string(value)
        except DecodeError:
            raise OutOfRange(f"Corrupted protocol buffer: the bytes are not a {descriptor.full_name}") from None

    return parse


def serialize(message: Message) -> bytes:
    if not message.IsInitialized():
        missing = ", ".join(message.FindInitializationErrors())
        raise OutOfRange(f"Protocol buffer {message.DESCRIPTOR.full_name} is missing required fields: {missing}")
    return _bytes_of(message)


def reader(field: Descriptor) -> Callable[[bytes], Any]:
    """An unset field reads as its default, or as NULL if it holds a message."""
    parse, name = parser(field.containing_type), field.name
    convert = _CONVERSIONS.get(element_type(field).kind, lambda value: value)
    if _is_map(field):
        entry = message_class(field.message_type)
        return lambda value: [
            _bytes_of(entry(key=key, value=it)) for key, it in sorted(getattr(parse(value), name).items())
        ]
    if field.is_repeated:
        return lambda value: list(map(convert, getattr(parse(value), name)))
    has_default = not (field.is_required or field.message_type)

    def read(value: bytes) -> Any:
        message = parse(value)
        if has_default or message.HasField(name):
            return convert(getattr(message, name))
        if field.is_required:
            raise OutOfRange(f"Protocol buffer missing required field {field.full_name}")
        return None

    return read


def presence(field: Descriptor) -> Callable[[bytes], bool]:
    """A field that does not track its presence counts as set if it differs from its default."""
    parse, name = parser(field.containing_type), field.name
    if field.has_presence:
        return lambda value: bool(parse(value).HasField(name))
    return lambda value: bool(getattr(parse(value), name) != field.default_value)


def writer(descriptor: Descriptor, paths: Sequence[FieldPath]) -> Callable[..., bytes]:
    """Return a function of a message and a value for each path, which makes a copy that holds those values."""
    parse = parser(descriptor)

    def write(original: bytes | None, *values: Any) -> bytes:
        if original is None:
            raise OutOfRange(f"Cannot set a field of a NULL {descriptor.full_name}")
        message = parse(original)
        for (*parents, field), value in zip(paths, values, strict=True):
            holder = message
            for parent in parents:
                if not holder.HasField(parent.name):
                    raise OutOfRange(f"Cannot set field {field.name} of {parent.full_name}, which is not set")
                holder = getattr(holder, parent.name)
            try:
                _set(holder, field, value)
            except (ValueError, DecodeError) as error:
                raise OutOfRange(f"Invalid value for field {field.full_name}: {error}") from None
        return serialize(message)

    return write


def _set(message: Message, field: Descriptor, value: Any) -> None:
    message.ClearField(field.name)
    if value is None:
        return
    if not (field.is_repeated or field.message_type):
        setattr(message, field.name, value)
        return
    content = getattr(message, field.name)
    if not field.is_repeated:
        content.SetInParent()
        content.MergeFromString(value)
    elif None in value:
        raise ValueError("a repeated field cannot hold NULL")
    elif _is_map(field):
        for entry in map(parser(field.message_type), value):
            if field.message_type.fields_by_name["value"].message_type:
                content[entry.key].CopyFrom(entry.value)
            else:
                content[entry.key] = entry.value
    elif field.message_type:
        for element in value:
            content.add().MergeFromString(element)
    else:
        content.extend(value)


def _is_map(field: Descriptor) -> bool:
    """To SQL a map is what it is on the wire: a repeated message of a key and a value."""
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _bytes_of(message: Message) -> bytes:
    return bytes(message.SerializePartialToString(deterministic=True))


def text_of(value: str | bytes) -> str:
    """The library hands over the bytes of a proto2 string that is not UTF-8."""
    if isinstance(value, bytes):
        raise OutOfRange("A string field of a protocol buffer is not valid UTF-8")
    return value


_CONVERSIONS: dict[Kind, Callable[[Any], Any]] = {Kind.PROTO: _bytes_of, Kind.STRING: text_of, Kind.INT64: to_int64}
