"""Which instance a request is about, found without parsing the rest of it."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from placemat.rpc.messages import pool
from placemat.runtime import wire
from placemat.runtime.errors import InvalidArgument

# The id "-" stands for every instance of a project.
_INSTANCE = re.compile(rb"(?:operations/)?(projects/[^/]+/instances/(?!-(?:/|$))[^/]+)")
_MAX_NAME_BYTES = 1100
_NAMES = ("table_name", "authorized_view_name", "materialized_view_name", "instance_name", "session")
_NAMES_OF_ADMIN_CALLS = ("parent", "database", "name", "resource")


def instance_in(name: bytes) -> str | None:
    match = _INSTANCE.match(name)
    if match is None:
        return None
    if len(match[1]) > _MAX_NAME_BYTES or b"\0" in match[1]:
        raise InvalidArgument("Invalid instance name: it is too long, or holds a NUL character.")
    return match[1].decode(errors="replace")


def instance_of_control(request: msgspec.Struct) -> str | None:
    names = (value for value in msgspec.structs.astuple(request) if isinstance(value, str))
    return next(filter(None, (instance_in(name.encode()) for name in names)), None)


def finder(path: bytes) -> Callable[[bytes], str | None]:
    """Return what finds the instance in a method's requests. It gives None for a call about a whole project."""
    request_type = pool.FindMethodByName(path.decode().lstrip("/").replace("/", ".")).input_type
    read_names = _name_reader(request_type)

    def find(request: bytes) -> str | None:
        try:
            return next(filter(None, map(instance_in, read_names(request))), None)
        except DecodeError:
            raise wire.malformed() from None

    return find


def _name_reader(request_type: Any) -> Callable[[bytes], list[bytes]]:
    fields = request_type.fields_by_name
    texts = {name: field for name, field in fields.items() if field.type == field.TYPE_STRING}
    if "instance_id" in texts:
        parse = _only((texts["parent"].number, texts["instance_id"].number))
        return lambda request: [b"/instances/".join(parse(request))]
    if numbers := tuple(texts[name].number for name in (*_NAMES, *_NAMES_OF_ADMIN_CALLS) if name in texts):
        return _only(numbers)
    # An update names its resource inside it.
    resource = next(
        field for field in fields.values() if field.message_type and "name" in field.message_type.fields_by_name
    )
    outer, inner = _only((resource.number,)), _only((resource.message_type.fields_by_name["name"].number,))
    return lambda request: inner(outer(request)[0])


@cache
def _only(numbers: tuple[int, ...]) -> Callable[[bytes], list[bytes]]:
    """Read some fields as bytes, through a message type that has no others, so that the rest is only skipped."""
    name = "_".join(["Fields", *map(str, numbers)])
    file = FileDescriptorProto(name=f"placemat/{name}.proto", package="placemat", syntax="proto3")
    message = file.message_type.add(name=name)
    field_names = [f"field_{number}" for number in numbers]
    for field_name, number in zip(field_names, numbers, strict=True):
        message.field.add(name=field_name, number=number, type=FieldDescriptorProto.TYPE_BYTES)
    pool.Add(file)
    parse = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"placemat.{name}")).FromString

    def read(request: bytes) -> list[bytes]:
        parsed = parse(request)
        return [getattr(parsed, field_name) for field_name in field_names]

    return read
