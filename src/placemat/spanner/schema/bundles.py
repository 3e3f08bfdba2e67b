"""A schema's proto bundle, in the forms that SQL and the admin API want."""

from collections.abc import Iterable
from functools import lru_cache

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from placemat.spanner.schema.model import Schema
from placemat.sql.protos.bundle import Bundle


def proto_bundle(schema: Schema) -> Bundle:
    return _bundle(tuple(schema.proto_files.values()), schema.proto_names)


def descriptor_set(files: Iterable[bytes]) -> bytes:
    return FileDescriptorSet(file=map(FileDescriptorProto.FromString, files)).SerializeToString()


@lru_cache(64)
def _bundle(files: tuple[bytes, ...], names: tuple[str, ...]) -> Bundle:
    return Bundle(descriptor_set(files), names)
