"""The protobuf classes of the APIs, from descriptors that the build extracted.

    spanner = Package("google.spanner.v1")
    spanner.Type(code=spanner.TypeCode.INT64)

They live in a pool of their own, so a server embedded in a client's process does not clash with the client's classes.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import DecodeError

from placemat.runtime import wire
from placemat.runtime.errors import StatusError, Unimplemented

# The classes exist only at run time, so the type checker cannot know them.
Message = Any

pool: Any = descriptor_pool.DescriptorPool()
for _file in FileDescriptorSet.FromString(files(__package__).joinpath("descriptors.binpb").read_bytes()).file:
    pool.Add(_file)


class Package:
    """The messages and enums of one protobuf package, as attributes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        member: Any
        try:
            member = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{self._name}.{name}"))
        except KeyError:
            try:
                member = EnumTypeWrapper(pool.FindEnumTypeByName(f"{self._name}.{name}"))
            except KeyError:
                raise AttributeError(name) from None
        setattr(self, name, member)
        return member


protobuf = Package("google.protobuf")
google_rpc = Package("google.rpc")


@cache
def texts_parser(message_type: Any) -> Callable[[bytes], Message]:
    """Return what reads only a message's own text fields, such as names, and passes over all that is nested."""
    file = FileDescriptorProto(name="texts.proto", syntax="proto3")
    texts = file.message_type.add(name="Texts")
    for field in message_type.fields:
        if field.type == field.TYPE_STRING:
            texts.field.add(name=field.name, number=field.number, type=field.type)
    parse: Callable[[bytes], Message] = message_factory.GetMessages([file])["Texts"].FromString
    return parse


def parsed(message_class: Message, data: bytes) -> Message:
    """For a part of a request that was taken as bytes."""
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise wire.malformed() from None


def pack(message: Message) -> Message:
    """Wrap a message in an Any."""
    packed = protobuf.Any()
    packed.Pack(message)
    return packed


def unpack(packed: Message) -> Message:
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(packed.TypeName())).FromString(packed.value)


def status_of(error: StatusError) -> Message:
    """The `google.rpc.Status` of an error."""
    return google_rpc.Status(code=error.code, message=error.message, details=map(pack, error.details))


def timestamp(micros: int) -> Message:
    seconds, fraction = divmod(micros, 1_000_000)
    return protobuf.Timestamp(seconds=seconds, nanos=fraction * 1000)


def micros_of(timestamp_or_duration: Message) -> int:
    return int(timestamp_or_duration.seconds * 1_000_000 + timestamp_or_duration.nanos // 1000)


def refuse_unbuilt(message: Message, *field_names: str) -> None:
    """Answer UNIMPLEMENTED if any of these fields is set, so that none is accepted and ignored."""
    for field, _ in message.ListFields():
        if field.name in field_names:
            raise Unimplemented(f"{message.DESCRIPTOR.name}.{field.name} is not implemented.")
