"""CREATE, ALTER and DROP TABLE."""

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.schema import rules
from placemat.spanner.schema.model import MAX_BYTES, MAX_STRING_CHARS, Column, Interleave, Schema, Table
from placemat.sql import types
from placemat.sql.syntax import ddl_tree as ddl

MAX_TABLES = 5000
MAX_COLUMNS = 1024
MAX_INTERLEAVING_DEPTH = 7

_CONVERTIBLE_TYPES = ({types.STRING, types.BYTES}, {types.array_of(types.STRING), types.array_of(types.BYTES)})


def create_table(schema: Schema, statement: ddl.CreateTable) -> Schema:
    name = statement.name
    if statement.if_not_exists and schema.find_table(name):
        return schema
    rules.check_new_name(schema, "Table", name)
    rules.check_limit(len(schema.tables) + 1, MAX_TABLES, "tables in the database")
    columns = tuple(_column(column_id, definition) for column_id, definition in enumerate(statement.columns, 1))
    table = _with_columns(Table(schema.last_id + 1, name, (), (), 0), columns)
    table = replace(table, key=rules.resolve_key(table, statement.key, f"table {name}"))
    if placement_key := _placement_key(statement, columns):
        table = replace(table, placement_key_id=placement_key.id, placed=True)
    if statement.interleave:
        parent = rules.table_named(schema, statement.interleave.parent)
        table = _interleaved(table, parent, statement.interleave.on_delete)
        schema = rules.with_table(schema, replace(parent, child_ids=(*parent.child_ids, table.id)))
    return rules.with_table(schema, table)


def _column(column_id: int, definition: ddl.ColumnDefinition) -> Column:
    name, type_, length = definition.name, definition.type, definition.length
    rules.check_name("Column", name)
    most = MAX_STRING_CHARS if type_.contains(types.Kind.STRING) else MAX_BYTES
    if length is not None and not 1 <= length <= most:
        raise InvalidArgument(f"The length of column {name} must be from 1 to {most}, or MAX, not {length}.")
    return _with_options(Column(column_id, name, type_, length, definition.not_null), definition.options)


def _with_options(column: Column, options: ddl.Options) -> Column:
    rules.check_options(options, {"allow_commit_timestamp": bool}, ("locality_group",), "column")
    allowed = bool(options.get("allow_commit_timestamp"))
    if allowed and column.type != types.TIMESTAMP:
        raise FailedPrecondition(f"allow_commit_timestamp needs a TIMESTAMP, but {column.name} has type {column.type}.")
    return replace(column, allow_commit_timestamp=allowed)


def _with_columns(table: Table, added: tuple[Column, ...]) -> Table:
    columns = table.columns + added
    rules.check_limit(len(columns), MAX_COLUMNS, f"columns in table {table.name}")
    seen = set()
    for column in columns:
        if column.name.lower() in seen:
            raise FailedPrecondition(f"Duplicate column name {table.name}.{column.name}.")
        seen.add(column.name.lower())
    return replace(table, columns=columns, last_column_id=table.last_column_id + len(added))


def _placement_key(statement: ddl.CreateTable, columns: tuple[Column, ...]) -> Column | None:
    keys = [column for column, definition in zip(columns, statement.columns, strict=True) if definition.placement_key]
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
    table = rules.user_table_named(schema, statement.name)
    match statement.action:
        case ddl.AddColumn(if_not_exists, definition):
            if if_not_exists and table.find_column(definition.name):
                return schema
            table = _add_column(table, definition)
        case ddl.DropColumn(name):
            table = _drop_column(schema, table, rules.column_named(table, name))
        case ddl.RedefineColumn(definition):
            table = _replace_column(table, _redefined(schema, table, definition))
        case ddl.SetColumnOptions(name, options):
            table = _replace_column(table, _with_options(rules.column_named(table, name), options))
        case ddl.Interleave(parent_name, on_delete):
            table = _set_interleave(table, rules.table_named(schema, parent_name), on_delete)
        case ddl.SetOnDelete(on_delete):
            if table.interleave in (None, Interleave.LOOSE):
                raise FailedPrecondition(f"SET ON DELETE needs INTERLEAVE IN PARENT, which table {table.name} lacks.")
            table = replace(table, interleave=Interleave(on_delete))
    return rules.with_table(schema, table)


def _add_column(table: Table, definition: ddl.ColumnDefinition) -> Table:
    if definition.primary_key:
        raise InvalidArgument(f"Cannot add a PRIMARY KEY column to the existing table {table.name}.")
    if definition.placement_key:
        raise FailedPrecondition(f"Cannot add a PLACEMENT KEY to the existing table {table.name}.")
    extended = _with_columns(table, (_column(table.last_column_id + 1, definition),))
    if definition.not_null:
        raise Unimplemented(f"Cannot add NOT NULL column {definition.name} to the existing table {table.name}.")
    return extended


def _replace_column(table: Table, column: Column) -> Table:
    return replace(table, columns=tuple(column if old.id == column.id else old for old in table.columns))


def _redefined(schema: Schema, table: Table, definition: ddl.ColumnDefinition) -> Column:
    old = rules.column_named(table, definition.name)
    new = replace(_column(old.id, definition), name=old.name)
    if not definition.options:
        new = replace(new, allow_commit_timestamp=old.allow_commit_timestamp)
    refusal = f"Cannot change column {table.name}.{old.name}"
    if definition.primary_key or (definition.placement_key and old.id != table.placement_key_id):
        raise InvalidArgument(f"{refusal} into a key.")
    if new.type != old.type and {old.type, new.type} not in _CONVERTIBLE_TYPES:
        raise InvalidArgument(f"{refusal} from {old.type} to {new.type}: only STRING and BYTES can be exchanged.")
    if reason := _what_pins(schema, table, old, new):
        raise FailedPrecondition(f"{refusal}: {reason}.")
    return new


def _what_pins(schema: Schema, table: Table, old: Column, new: Column) -> str | None:
    """Say why the column must stay as it is, if it must."""
    retyped, renulled = new.type != old.type, new.not_null != old.not_null
    if old.id == table.placement_key_id and (retyped or renulled):
        return "a PLACEMENT KEY is a STRING that is NOT NULL"
    if new.not_null and renulled and new.type.kind is types.Kind.ARRAY:
        return "an ARRAY can be made NOT NULL only when its table is created"
    if old in table.key_columns:
        parent = schema.parent(table)
        is_shared = table.child_ids or (parent and table.key_columns.index(old) < len(parent.key))
        if renulled or retyped:
            return "only the length of a key column can change"
        if is_shared and new.length != old.length:
            return "interleaved tables share it"
    for index in schema.indexes_on(table):
        if (retyped and old.id in index.column_ids) or (renulled and any(old.id == p.column_id for p in index.key)):
            return f"index {index.name} uses it"
    return None


def _set_interleave(table: Table, parent: Table, on_delete: str | None) -> Table:
    interleave = Interleave(on_delete) if on_delete else Interleave.LOOSE
    if parent.id != table.parent_id:
        raise FailedPrecondition(f"Table {table.name} is not interleaved in {parent.name}, and cannot be moved there.")
    if table.interleave is Interleave.LOOSE and interleave is Interleave.CASCADE:
        raise FailedPrecondition("Going from INTERLEAVE IN to ON DELETE CASCADE takes two steps: first set NO ACTION.")
    return replace(table, interleave=interleave)


def _drop_column(schema: Schema, table: Table, column: Column) -> Table:
    refusal = f"Cannot drop column {table.name}.{column.name}"
    if column in table.key_columns:
        raise InvalidArgument(f"{refusal}: it is part of the primary key.")
    if column.id == table.placement_key_id:
        raise FailedPrecondition(f"{refusal}: it is the PLACEMENT KEY.")
    if users := [index.name for index in schema.indexes_on(table) if column.id in index.column_ids]:
        raise FailedPrecondition(f"{refusal} while indexes use it: {', '.join(users)}.")
    return replace(table, columns=tuple(kept for kept in table.columns if kept.id != column.id))


def drop_table(schema: Schema, statement: ddl.DropTable) -> Schema:
    if statement.if_exists and not schema.find_table(statement.name):
        return schema
    return without_table(schema, rules.user_table_named(schema, statement.name))


def without_table(schema: Schema, table: Table) -> Schema:
    dependants = {
        "tables are interleaved in it": [child.name for child in schema.children(table)],
        "it has indexes": [index.name for index in schema.indexes_on(table)],
        "indexes are interleaved in it": [
            index.name for index in schema.indexes.values() if index.parent_id == table.id
        ],
    }
    for reason, names in dependants.items():
        if names:
            raise FailedPrecondition(f"Cannot drop table {table.name} while {reason}: {', '.join(names)}.")
    return rules.without(schema, table)
