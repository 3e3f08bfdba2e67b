"""The messages and enums that a schema knows.

A PROTO or ENUM `Type` holds only a name, and its value is plain bytes or an int. So rows are stored and sent without
a descriptor, and a statement reads them by the definitions of the schema that it was prepared under.
"""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from google.protobuf import descriptor_pool, message, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from placemat.runtime.errors import InvalidArgument
from placemat.sql.types import Kind, Type, enum_named, proto_named

# The library's descriptors and message classes exist only at run time.
Descriptor = Any
Message = Any


class Bundle:
    def __init__(self, descriptors: bytes = b"", names: Iterable[str] = ()) -> None:
        """`descriptors` is a FileDescriptorSet. SQL may name only `names`, and reaches other types through fields.

        Raises InvalidArgument if the set is malformed, or does not define one of the names.
        """
        self._pool: Any = descriptor_pool.DescriptorPool()
        try:
            files = {file.name: file for file in FileDescriptorSet.FromString(descriptors).file}
            for file in _imports_first(files):
                self._pool.Add(file)
        except (message.DecodeError, TypeError, UnicodeDecodeError) as error:
            raise InvalidArgument(f"The proto descriptors are not a valid FileDescriptorSet: {error}") from None
        self._types = {name: self._defined(name) for name in names}

    def type_named(self, name: str) -> Type | None:
        """Match a full name, in its exact case."""
        return self._types.get(name)

    def descriptor(self, type_: Type) -> Descriptor:
        found = self.find(type_)
        if found is None:
            raise InvalidArgument(f"Type not found: {type_}")
        return found

    def find(self, type_: Type) -> Descriptor | None:
        """Find any type that the descriptors define, whether or not SQL may name it."""
        find = self._pool.FindMessageTypeByName if type_.kind is Kind.PROTO else self._pool.FindEnumTypeByName
        try:
            found = find(type_.name)
        except KeyError:
            return None
        return found if found.full_name == type_.name else None

    def _defined(self, name: str) -> Type:
        for type_ in (proto_named(name), enum_named(name)):
            if self.find(type_):
                return type_
        raise InvalidArgument(f"The proto descriptors define no message or enum named {name}")


@runtime_checkable
class ProtoCatalog(Protocol):
    """What a catalog also is, if its schema can have a proto bundle."""

    @property
    def proto_bundle(self) -> Bundle: ...


def bundle_of(catalog: object) -> Bundle:
    return catalog.proto_bundle if isinstance(catalog, ProtoCatalog) else NO_BUNDLE


def message_class(descriptor: Descriptor) -> Any:
    return message_factory.GetMessageClass(descriptor)


def _imports_first(files: dict[str, Any]) -> list[Any]:
    """A file whose imports are missing or circular comes last, for the pool to refuse."""
    ordered: list[Any] = []
    waiting = dict(files)
    while ready := [name for name, file in waiting.items() if waiting.keys().isdisjoint(file.dependency)]:
        ordered += map(waiting.pop, ready)
    return [*ordered, *waiting.values()]


NO_BUNDLE = Bundle()
