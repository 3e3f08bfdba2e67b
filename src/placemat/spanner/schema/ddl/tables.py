"""CREATE, ALTER, RENAME and DROP TABLE."""

from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.schema.ddl import columns, constraints, localities, policies, rules, streams
from placemat.spanner.schema.model import Column, Interleave, Schema, Table, beside, namespace_of
from placemat.sql import types
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate

MAX_TABLES = 5000
MAX_INTERLEAVING_DEPTH = 7

_ROW_ID = ddl.ColumnDefinition(
    "rowid",
    types.INT64,
    None,
    True,
    False,
    False,
    {},
    identity={"sequence_kind": ddl.BIT_REVERSED_POSITIVE},
    hidden=True,
)
"""The key of a table that declares none."""


def create_table(schema: Schema, statement: ddl.CreateTable) -> Schema:
    name, table_id = statement.name, schema.last_id + 1
    if statement.if_not_exists and schema.find_table(name):
        return schema
    rules.check_new_name(schema, "Table", name)
    rules.check_limit(len(schema.tables) + 1, MAX_TABLES, "tables in the database")
    parent = rules.table_named(schema, statement.interleave.parent) if statement.interleave else None
    definitions, key = statement.columns, statement.key
    if key is None:
        definitions, key = (*definitions, _ROW_ID), (ddl.KeyPart(_ROW_ID.name),)
    schema = columns.add_columns(schema, Table(table_id, name, (), (), 0), definitions)
    table = schema.tables[table_id]
    table = replace(table, key=rules.resolve_key(table, key, f"table {name}"))
    columns.check_key_columns(table)
    if placement_key := _placement_key(statement, table):
        table = replace(table, placement_key_id=placement_key.id, placed=True)
    if parent and statement.interleave:
        table = _interleaved(table, parent, statement.interleave.on_delete)
        schema = rules.with_table(schema, replace(parent, child_ids=(*parent.child_ids, table_id)))
    if table.placed and namespace_of(name):
        raise FailedPrecondition(f"Table {name} has its rows in placements, so it cannot be in a named schema.")
    streams.check_watchable(schema, table)
    table = localities.assigned(schema, table, statement.options)
    schema = rules.with_table(schema, table)
    if statement.synonym:
        schema = _add_synonym(schema, table, statement.synonym)
    table = schema.tables[table_id]
    if statement.deletion_policy:
        schema = policies.set_policy(schema, table, ddl.SetDeletionPolicy(False, statement.deletion_policy))
    for constraint in statement.constraints:
        fibers.checkpoint()
        schema = constraints.add_constraint(schema, schema.tables[table_id], constraint)
    policies.check_unhindered(schema, schema.tables[table_id])
    return schema


def _placement_key(statement: ddl.CreateTable, table: Table) -> Column | None:
    keys = [rules.column_named(table, definition.name) for definition in statement.columns if definition.placement_key]
    if not keys:
        return None
    if len(keys) > 1:
        raise InvalidArgument(f"Table {statement.name} has more than one PLACEMENT KEY.")
    if keys[0].type != types.STRING or not keys[0].not_null:
        raise InvalidArgument(f"The PLACEMENT KEY {statement.name}.{keys[0].name} must be a STRING that is NOT NULL.")
    if statement.interleave:
        raise FailedPrecondition(
            f"Table {statement.name} is interleaved, so its rows live with their parents and it cannot have a "
            "PLACEMENT KEY."
        )
    return keys[0]


def _interleaved(table: Table, parent: Table, on_delete: str | None) -> Table:
    ancestor_ids = (*parent.ancestor_ids, parent.id)
    rules.check_limit(len(ancestor_ids) + 1, MAX_INTERLEAVING_DEPTH, "levels of interleaved tables")
    aspects = ("name", "type", "length", "nullability", "direction")
    rules.check_key_prefix(parent, table, table.key, f"table {table.name}", aspects)
    interleave = Interleave(on_delete) if on_delete else Interleave.LOOSE
    return replace(table, ancestor_ids=ancestor_ids, interleave=interleave, placed=parent.placed)


def alter_table(schema: Schema, statement: ddl.AlterTable) -> Schema:
    if statement.if_exists and not schema.find_table(statement.name):
        return schema
    table, action = rules.user_table_named(schema, statement.name), statement.action
    match action:
        case ddl.AddColumn(if_not_exists, definition):
            if if_not_exists and table.find_column(definition.name):
                return schema
            return columns.add_column(schema, table, definition)
        case ddl.DropColumn(name):
            return columns.drop_column(schema, table, name)
        case ddl.RenameTo(name, synonym):
            schema = _rename(schema, table, name)
            return _add_synonym(schema, schema.tables[table.id], synonym) if synonym else schema
        case ddl.SetSynonym(adds, name):
            return _add_synonym(schema, table, name) if adds else _drop_synonym(schema, table, name)
        case ddl.SetOptions(options):
            return rules.with_table(schema, localities.assigned(schema, table, options))
        case ddl.DropConstraint(name):
            return constraints.drop_constraint(schema, table, name)
        case ddl.Check() | ddl.ForeignKey():
            schema = constraints.add_constraint(schema, table, action)
        case ddl.SetDeletionPolicy():
            schema = policies.set_policy(schema, table, action)
        case ddl.Interleave(parent_name, on_delete):
            schema = rules.with_table(schema, _set_interleave(table, rules.table_named(schema, parent_name), on_delete))
        case ddl.SetOnDelete(on_delete):
            if table.interleave in (None, Interleave.LOOSE):
                raise FailedPrecondition(f"SET ON DELETE needs INTERLEAVE IN PARENT, which table {table.name} lacks.")
            schema = rules.with_table(schema, replace(table, interleave=Interleave(on_delete)))
        case _:
            return columns.alter_column(schema, table, action)
    policies.check_unhindered(schema, schema.tables[table.id])
    return schema


def _set_interleave(table: Table, parent: Table, on_delete: str | None) -> Table:
    interleave = Interleave(on_delete) if on_delete else Interleave.LOOSE
    if parent.id != table.parent_id:
        raise FailedPrecondition(f"Table {table.name} is not interleaved in {parent.name}, and cannot be moved there.")
    if table.interleave is Interleave.LOOSE and interleave is Interleave.CASCADE:
        raise FailedPrecondition("Going from INTERLEAVE IN to ON DELETE CASCADE takes two steps: first set NO ACTION.")
    return replace(table, interleave=interleave)


def rename_tables(schema: Schema, statement: ddl.RenameTables) -> Schema:
    for old, new in statement.names:
        fibers.checkpoint()
        schema = _rename(schema, rules.user_table_named(schema, old), new)
    return schema


def _rename(schema: Schema, table: Table, name: str) -> Schema:
    name = beside(table.name, name)
    if namespace_of(name).lower() != namespace_of(table.name).lower():
        raise FailedPrecondition(f"Renaming cannot move table {table.name} to another schema.")
    schema = replace(schema, ids_by_name=rules.less(schema.ids_by_name, table.name.lower()))
    return _called(schema, replace(table, name=name), "Table", name)


def _add_synonym(schema: Schema, table: Table, name: str) -> Schema:
    if table.synonym:
        raise FailedPrecondition(f"Table {table.name} already has the synonym {table.synonym}, and can have only one.")
    return _called(schema, replace(table, synonym=name), "Synonym", name)


def _called(schema: Schema, table: Table, kind: str, name: str) -> Schema:
    rules.check_new_name(schema, kind, name)
    return rules.with_table(replace(schema, ids_by_name=schema.ids_by_name | {name.lower(): table.id}), table)


def _drop_synonym(schema: Schema, table: Table, name: str) -> Schema:
    if name.lower() != (table.synonym or "").lower():
        raise NotFound(f"Table {table.name} has no synonym {abbreviate(name)}.")
    schema = replace(schema, ids_by_name=rules.less(schema.ids_by_name, name.lower()))
    return rules.with_table(schema, replace(table, synonym=None))


def drop_table(schema: Schema, statement: ddl.DropTable) -> Schema:
    if statement.if_exists and not schema.find_table(statement.name):
        return schema
    return without_table(schema, rules.user_table_named(schema, statement.name))


def without_table(schema: Schema, table: Table) -> Schema:
    """Its own constraints go with it."""
    users = {
        "tables are interleaved in it": [child.name for child in schema.children(table)],
        "foreign keys reference it": [key.name for other, key in schema.references_to(table) if other.id != table.id],
        "it has indexes": [index.name for index in schema.indexes_on(table) if not index.managed],
        "indexes are interleaved in it": [each.name for each in schema.indexes.values() if each.parent_id == table.id],
        "change streams name it": streams.naming(schema, table),
    }
    rules.check_unused(f"drop table {table.name}", users)
    for name in [each.name for each in table.checks] + [each.name for each in table.foreign_keys]:
        schema = constraints.drop_constraint(schema, schema.tables[table.id], name)
    if table.synonym:
        schema = _drop_synonym(schema, table, table.synonym)
    schema = rules.without(schema, table)
    for column in table.columns:
        schema = columns.without_identity(schema, column)
    return schema
