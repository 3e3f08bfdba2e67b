"""CREATE, ALTER and DROP PROTO BUNDLE, and the column types that a bundle defines.

A schema keeps the files that define its bundle's types, with their imports. A statement that inserts or updates a type
takes every file that it needs from the descriptors sent with it, and keeps an old file only where those have none.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.descriptor import EnumDescriptor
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
    for former, heir in _successions(old, new, old.proto_names):
        if _is_enum(former):
            for value in former.values:
                if heir.values_by_name.get(value.name, value).number != value.number:
                    raise _refusal(value, former, "change its number")
            continue
        for field, successor in _field_successions(former, heir):
            if _encoding(successor) != _encoding(field):
                raise FailedPrecondition(f"The field {field.full_name} cannot change its number, type or default.")
    for table in old.tables.values():
        _check_enums_in_use(old, new, table)


def _check_enums_in_use(old: Schema, new: Schema, table: Table) -> None:
    """A column needs its enum's numbers. An expression may also see their names, and those within messages."""
    sources = [check.condition for check in table.checks] + [each.generated for each in table.columns if each.generated]
    input_ids = {column_id for source in sources for column_id in source.column_ids}
    for column in table.columns:
        name = (column.type.element if column.type.kind is types.Kind.ARRAY else column.type).name
        if not name:
            continue
        is_computed_on = column.id in input_ids or column.generated is not None
        for former, heir in _successions(old, new, [name]):
            for value in former.values if _is_enum(former) else ():
                if is_computed_on and value.name not in heir.values_by_name:
                    reason = f"a check or a generated column depends on {table.name}.{column.name}"
                    raise _refusal(value, former, f"be renamed or removed while {reason}")
                if former.full_name == name and value.number not in heir.values_by_number:
                    raise _refusal(value, former, f"be removed while {table.name}.{column.name} may hold it")


def _successions(old: Schema, new: Schema, names: Iterable[str]) -> Iterator[tuple[Descriptor, Descriptor]]:
    """Yield these types and those of their fields, at any depth, each with what takes its place."""
    before, after = proto_bundle(old), proto_bundle(new)
    waiting: list[tuple[Descriptor, Descriptor]] = []
    for name in names:
        if (was := before.type_named(name)) and (now := after.type_named(name)):
            if was != now:
                raise FailedPrecondition(f"The type {name} cannot change between a message and an enum.")
            waiting.append((before.descriptor(was), after.descriptor(now)))
    seen = set()
    while waiting:
        former, heir = waiting.pop()
        if (former.full_name, heir.full_name) in seen:
            continue
        seen.add((former.full_name, heir.full_name))
        yield former, heir
        for field, successor in () if _is_enum(former) else _field_successions(former, heir):
            if inner := field.message_type or field.enum_type:
                waiting.append((inner, successor.message_type or successor.enum_type))


def _field_successions(former: Descriptor, heir: Descriptor) -> Iterator[tuple[Descriptor, Descriptor]]:
    for field in former.fields:
        for successor in (heir.fields_by_name.get(field.name), heir.fields_by_number.get(field.number)):
            if successor:
                yield field, successor


def _is_enum(described: Descriptor) -> bool:
    return isinstance(described, EnumDescriptor)


def _encoding(field: Descriptor) -> tuple[object, ...]:
    has_default = field.has_default_value or field.enum_type is not None  # That of an enum is its first value.
    return field.number, field.type, field.is_repeated, has_default and field.default_value


def _refusal(value: Descriptor, enum: Descriptor, change: str) -> FailedPrecondition:
    return FailedPrecondition(f"The value {value.name} of {enum.full_name} cannot {change}.")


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
