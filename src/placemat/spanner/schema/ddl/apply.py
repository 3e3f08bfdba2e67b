"""From one version of a schema to the next. Nothing here looks at rows, so a statement can be tried out for free."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.schema.ddl import (
    functions,
    indexes,
    localities,
    namespaces,
    options,
    placements,
    protos,
    roles,
    sequences,
    streams,
    tables,
    views,
)
from placemat.spanner.schema.model import Schema
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate

_SELF_CONTAINED: dict[type, Callable[[Schema, Any], Schema]] = {
    ddl.CreateTable: tables.create_table,
    ddl.AlterTable: tables.alter_table,
    ddl.RenameTables: tables.rename_tables,
    ddl.DropTable: tables.drop_table,
    ddl.CreateIndex: indexes.create_index,
    ddl.AlterIndex: indexes.alter_index,
    ddl.SetIndexOptions: indexes.set_index_options,
    ddl.DropIndex: indexes.drop_index,
    ddl.DropPlacement: placements.drop_placement,
    ddl.CreateSequence: sequences.create_sequence,
    ddl.AlterSequence: sequences.alter_sequence,
    ddl.DropSequence: sequences.drop_sequence,
    ddl.CreateView: views.create_view,
    ddl.DropView: views.drop_view,
    ddl.CreateFunction: functions.create_function,
    ddl.DropFunction: functions.drop_function,
    ddl.CreateSchema: namespaces.create_namespace,
    ddl.DropSchemas: namespaces.drop_namespaces,
    ddl.CreateChangeStream: streams.create_stream,
    ddl.AlterChangeStream: streams.alter_stream,
    ddl.DropChangeStream: streams.drop_stream,
    ddl.CreateRole: roles.create_role,
    ddl.DropRole: roles.drop_role,
    ddl.GrantPrivileges: roles.grant_privileges,
    ddl.GrantRoles: roles.grant_roles,
    ddl.CreateLocalityGroup: localities.create_group,
    ddl.AlterLocalityGroup: localities.alter_group,
    ddl.DropLocalityGroup: localities.drop_group,
}
"""The statements that need nothing but the schema."""


def apply(
    schema: Schema, statement: ddl.Statement, partitions: placements.Partitions, proto_descriptors: bytes = b""
) -> Schema:
    """Return the next version, or `schema` itself if the statement leaves it as it is."""
    match statement:
        case ddl.CreateDatabase():
            raise InvalidArgument("CREATE DATABASE can only be the create_statement of a CreateDatabase call.")
        case ddl.Analyze():
            return schema
        case ddl.AlterStatistics():
            raise NotFound(
                f"Statistics package not found: {abbreviate(statement.name)}. Statistics here have no names."
            )
        case ddl.AlterDatabase():
            changed = options.alter_database(schema, statement, partitions)
        case ddl.CreatePlacement():
            changed = placements.create_placement(schema, statement, partitions)
        case ddl.CreateProtoBundle() | ddl.AlterProtoBundle() | ddl.DropProtoBundle():
            changed = protos.change_bundle(schema, statement, proto_descriptors)
        case _:
            changed = _SELF_CONTAINED[type(statement)](schema, statement)
    if changed is schema:
        return schema
    return replace(views.rechecked(schema, functions.rechecked(schema, changed)), version=schema.version + 1)
