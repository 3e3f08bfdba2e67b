"""CREATE, ALTER and DROP INDEX."""

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.schema.ddl import localities, rules
from placemat.spanner.schema.model import Index, IndexKind, KeyPart, Schema, Table, beside, namespace_of, short_name
from placemat.sql.catalog import TableReference
from placemat.sql.syntax.ddl import tree as ddl

MAX_INDEXES = 10_000
MAX_INDEXES_PER_TABLE = 128

PRIMARY_KEY = "PRIMARY_KEY"
"""What hints and INFORMATION_SCHEMA call a table's own key."""


def create_index(schema: Schema, statement: ddl.CreateIndex) -> Schema:
    name = statement.name
    if statement.if_not_exists and schema.find_index(name):
        return schema
    rules.check_new_name(schema, "Index", name)
    if short_name(name).upper() == PRIMARY_KEY:
        raise InvalidArgument(f"The index name {PRIMARY_KEY} is reserved.")
    table = rules.user_table_named(schema, statement.table)
    if namespace_of(name).lower() != namespace_of(table.name).lower():
        raise FailedPrecondition(f"Index {name} must be in the same schema as its table, {table.name}.")
    return add_index(schema, table, statement)


def add_index(schema: Schema, table: Table, statement: ddl.CreateIndex, *, managed: bool = False) -> Schema:
    name = statement.name
    rules.check_limit(len(schema.indexes) + 1, MAX_INDEXES, "indexes in the database")
    rules.check_limit(len(table.index_ids) + 1, MAX_INDEXES_PER_TABLE, f"indexes on table {table.name}")
    key = rules.resolve_key(table, statement.key, f"index {name}")
    index = Index(
        id=schema.last_id + 1,
        name=name,
        table_id=table.id,
        kind=IndexKind.GLOBAL,
        key=key,
        entry_key=_entry_key(name, table, key),
        unique=statement.unique,
        null_filtered=statement.null_filtered,
        managed=managed,
    )
    index = _filtered(_storing(index, table, statement.storing), table, statement.where_not_null)
    if statement.interleave_in:
        index = _interleaved(index, table, rules.table_named(schema, statement.interleave_in))
    return _with_new_index(schema, localities.assigned(schema, index, statement.options))


def _with_new_index(schema: Schema, index: Index) -> Schema:
    table = schema.tables[index.table_id]
    return rules.with_index(rules.with_table(schema, replace(table, index_ids=(*table.index_ids, index.id))), index)


def _entry_key(name: str, table: Table, key: tuple[KeyPart, ...]) -> tuple[KeyPart, ...]:
    declared = {part.column_id for part in key}
    entry_key = (*key, *(part for part in table.key if part.column_id not in declared))
    if len(entry_key) > rules.MAX_KEY_COLUMNS:
        raise InvalidArgument(
            f"The key of index {name} has {len(entry_key)} columns, counting the table's key; the limit is "
            f"{rules.MAX_KEY_COLUMNS}."
        )
    return entry_key


def _storing(index: Index, table: Table, names: tuple[str, ...]) -> Index:
    stored = rules.distinct_columns(table, names, f"The STORING of index {index.name}")
    key_ids = {part.column_id for part in index.key}
    for column in stored:
        if column.id in key_ids:
            raise InvalidArgument(f"Index {index.name} cannot store {column.name}, which is in its key.")
        if column in table.key_columns:
            raise FailedPrecondition(f"Index {index.name} cannot store {column.name}, which is in the table's key.")
    return replace(index, stored_ids=tuple(column.id for column in stored))


def _filtered(index: Index, table: Table, names: tuple[str, ...]) -> Index:
    tested = rules.distinct_columns(table, names, f"The WHERE of index {index.name}")
    held_ids = set(index.column_ids)
    for column in tested:
        if column.id not in held_ids:
            raise Unimplemented(f"The WHERE of index {index.name} can test only columns it holds, not {column.name}.")
    return replace(index, where_not_null_ids=tuple(column.id for column in tested))


def _interleaved(index: Index, table: Table, parent: Table) -> Index:
    is_local = parent.id == table.id or parent.id in table.ancestor_ids
    aspects = ["name", "type", "direction"] if is_local else ["type", "direction"]
    if not is_local and (table.placed or parent.placed):
        _check_placed_remote(index, table, parent)
    elif not index.null_filtered:
        aspects.append("nullability")
    rules.check_key_prefix(parent, table, index.key, f"index {index.name}", aspects)
    return replace(index, kind=IndexKind.LOCAL if is_local else IndexKind.REMOTE, parent_id=parent.id)


def _check_placed_remote(index: Index, table: Table, parent: Table) -> None:
    remote = f"Index {index.name} is remote, as {parent.name} is not an ancestor of {table.name}."
    if not parent.managed:
        raise FailedPrecondition(
            f"{remote} With placements, a remote index can be interleaved only in the root table that the database "
            "option auto_managed_root_placement_table_name creates."
        )
    placement_key = table.placement_key
    if placement_key is None:
        raise FailedPrecondition(f"{remote} It can index only a table that has a PLACEMENT KEY of its own.")
    if index.key[0].column_id != placement_key.id:
        raise FailedPrecondition(f"{remote} Its key must begin with the PLACEMENT KEY, {placement_key.name}.")


def alter_index(schema: Schema, statement: ddl.AlterIndex) -> Schema:
    index = _index_named(schema, statement.name)
    table = schema.tables[index.table_id]
    column = rules.column_named(table, statement.column)
    stored = [table.column(column_id).name for column_id in index.stored_ids]
    if statement.adds:
        stored.append(column.name)
    elif column.id not in index.stored_ids:
        raise NotFound(f"Index {index.name} does not store {column.name}.")
    elif column.id in index.where_not_null_ids:
        raise FailedPrecondition(f"Index {index.name} must keep {column.name}, which its WHERE tests.")
    else:
        stored.remove(column.name)
    # Under a new id it is built as a new index is, while reads go on using the old one.
    rebuilt = replace(_storing(index, table, tuple(stored)), id=schema.last_id + 1)
    return _with_new_index(rules.without(schema, index), rebuilt)


def set_index_options(schema: Schema, statement: ddl.SetIndexOptions) -> Schema:
    index = _index_named(schema, statement.name)
    return rules.with_index(schema, localities.assigned(schema, index, statement.options))


def drop_index(schema: Schema, statement: ddl.DropIndex) -> Schema:
    if statement.if_exists and not schema.find_index(statement.name):
        return schema
    return rules.without(schema, _index_named(schema, statement.name))


def forced_index(schema: Schema, table: Table, reference: TableReference) -> Index | Table | None:
    """Check what a statement says along with a table's name, and return what its FORCE_INDEX names, if it has one."""
    if reference.arguments:
        raise InvalidArgument(f"Table {table.name} takes no arguments")
    if unknown := sorted(reference.hints.keys() - {"force_index"}):
        raise InvalidArgument(f"Unsupported table hint: {unknown[0]}")
    name = reference.hints.get("force_index")
    if name is None:
        return None
    if str(name).upper() in ("_BASE_TABLE", PRIMARY_KEY):
        return table
    index = schema.find_index(beside(table.name, str(name)))
    if index is None or index.table_id != table.id:
        raise InvalidArgument(f"Table {table.name} does not have a secondary index called {name}")
    return index


def _index_named(schema: Schema, name: str) -> Index:
    index = rules.found(schema.find_index(name), "Index", name)
    if index.managed:
        raise FailedPrecondition(f"Index {index.name} backs a foreign key, and cannot be altered or dropped.")
    return index
