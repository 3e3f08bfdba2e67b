"""CREATE, ALTER and DROP PROTO BUNDLE, and the column types that a bundle defines.

A schema keeps the files that define its bundle's types, with their imports. A statement that inserts or updates a type
takes every file that it needs from the descriptors sent with it, and keeps an old file only where those have none.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.schema import expressions
from placemat.spanner.schema.bundles import proto_bundle
from placemat.spanner.schema.model import PENDING_COMMIT_TIMESTAMP, Schema, Table
from placemat.sql import types
from placemat.sql.protos.bundle import Bundle, Descriptor
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate


def resolved(schema: Schema, written: types.Type) -> types.Type:
    """Return a column's type, with any name in it looked up in the bundle."""
    if written.kind is types.Kind.ARRAY:
        return types.array_of(resolved(schema, written.element))
    if not written.name:
        return written
    if found := proto_bundle(schema).type_named(written.name):
        return found
    raise InvalidArgument(f"Type not found: {abbreviate(written.name)} is not a column type, or in the proto bundle.")


def change_bundle(
    schema: Schema, statement: ddl.CreateProtoBundle | ddl.AlterProtoBundle | ddl.DropProtoBundle, descriptors: bytes
) -> Schema:
    if isinstance(statement, ddl.CreateProtoBundle):
        if schema.proto_names:
            raise FailedPrecondition("The database already has a proto bundle.")
        statement = ddl.AlterProtoBundle(statement.names, (), ())
    elif not schema.proto_names:
        raise FailedPrecondition("The database has no proto bundle.")
    elif isinstance(statement, ddl.DropProtoBundle):
        statement = ddl.AlterProtoBundle((), (), schema.proto_names)
    names = _names_after(schema, statement)
    given: Iterable[FileDescriptorProto] = ()
    if described := (*statement.inserted, *statement.updated):
        if not descriptors:
            raise InvalidArgument("A statement that adds or updates proto types needs proto_descriptors.")
        Bundle(descriptors, described)
        given = FileDescriptorSet.FromString(descriptors).file
    changed = replace(schema, proto_names=names, proto_files=_needed_files(schema, given, names))
    _check_compatible(schema, changed)
    for table in changed.tables.values():
        _check_table(changed, table)
    return changed


def _names_after(schema: Schema, statement: ddl.AlterProtoBundle) -> tuple[str, ...]:
    names = set(schema.proto_names)
    if present := names.intersection(statement.inserted):
        raise FailedPrecondition(f"The proto bundle already has the type {min(present)}.")
    if absent := {*statement.updated, *statement.deleted} - names:
        raise NotFound(f"Type not found in the proto bundle: {abbreviate(min(absent))}.")
    if both := {*statement.updated} & {*statement.deleted}:
        raise InvalidArgument(f"The type {min(both)} cannot be both updated and deleted.")
    return tuple(sorted(names.union(statement.inserted).difference(statement.deleted)))


def _needed_files(schema: Schema, given: Iterable[FileDescriptorProto], names: Iterable[str]) -> dict[str, bytes]:
    files = {file.name: file for file in (*map(FileDescriptorProto.FromString, schema.proto_files.values()), *given)}
    homes = {name: file.name for file in files.values() for name in _defined_names(file)}
    waiting = [homes[name] for name in names if name in homes]
    needed: dict[str, bytes] = {}
    while waiting:
        if (file := files[waiting.pop()]).name not in needed:
            needed[file.name] = file.SerializeToString()
            waiting += file.dependency
    return needed


def _defined_names(file: FileDescriptorProto) -> Iterator[str]:
    waiting: list[tuple[str, Any]] = [(file.package, each) for each in (*file.message_type, *file.enum_type)]
    while waiting:
        scope, defined = waiting.pop()
        yield (name := f"{scope}.{defined.name}".removeprefix("."))
        waiting += [(name, each) for kind in ("nested_type", "enum_type") for each in getattr(defined, kind, ())]


def _check_compatible(old: Schema, new: Schema) -> None:
    """Stored bytes must go on meaning what they did, as generated columns and indexes have been computed from them."""
    before, after = proto_bundle(old), proto_bundle(new)
    waiting: list[tuple[Descriptor, Descriptor]] = []
    for name in old.proto_names:
        was, now = before.type_named(name), after.type_named(name)
        if was and now and was != now:
            raise FailedPrecondition(f"The type {name} cannot change between a message and an enum.")
        if was and now and was.kind is types.Kind.PROTO:
            waiting.append((before.descriptor(was), after.descriptor(now)))
    seen = set()
    while waiting:
        former, message = waiting.pop()
        if former.full_name in seen:
            continue
        seen.add(former.full_name)
        for field in former.fields:
            for heir in (message.fields_by_name.get(field.name), message.fields_by_number.get(field.number)):
                if heir and _encoding(heir) != _encoding(field):
                    raise FailedPrecondition(f"The field {field.full_name} cannot change its number, type or default.")
                if heir and field.message_type:
                    waiting.append((field.message_type, heir.message_type))


def _encoding(field: Descriptor) -> tuple[object, ...]:
    return field.number, field.type, field.is_repeated, field.has_default_value and field.default_value


def _check_table(schema: Schema, table: Table) -> None:
    fibers.checkpoint()
    try:
        for column in table.columns:
            resolved(schema, column.type)
            source = column.generated or column.default
            if source and source != PENDING_COMMIT_TIMESTAMP:
                what = f"column {column.name}"
                expressions.analyse(schema, table, source.text, column.type, what, is_default=not column.generated)
        for check in table.checks:
            what = f"check {check.name}"
            expressions.analyse(schema, table, check.condition.text, types.BOOL, what, is_default=False)
    except StatusError as error:
        raise FailedPrecondition(f"The change would break table {table.name}. {error.message}") from None
