"""Checks and edits that several kinds of DDL statement share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.schema import model
from placemat.spanner.schema.model import Check, Column, ForeignKey, Grant, Index, KeyPart, Schema, Table, View
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate
from placemat.sql.types import Kind

MAX_KEY_COLUMNS = 16
UNKEYABLE = (Kind.FLOAT32, Kind.JSON, Kind.ARRAY, Kind.PROTO, Kind.PG_NUMERIC, Kind.PG_JSONB)

_NAME = r"[A-Za-z][A-Za-z0-9_]{0,127}"
_OPTION_TYPES = {str: "a string", int: "an integer", bool: "TRUE, FALSE"}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

Named = (
    Table | Index | Check | ForeignKey | model.Sequence | View | model.ChangeStream | model.Function | model.Namespace
)
K = TypeVar("K")
T = TypeVar("T")


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise InvalidArgument(
            f"{kind} name not valid: `{abbreviate(name)}`. A name is a letter and then at most 127 letters, digits "
            "and underscores."
        )


def check_new_name(schema: Schema, kind: str, name: str) -> None:
    namespace, dot, short_name = name.rpartition(".")
    check_name(kind, short_name)
    if dot:
        check_name("Schema", namespace)
        namespace_named(schema, namespace)
    if name.lower() in schema.ids_by_name:
        raise FailedPrecondition(f"Duplicate name in schema: {name}.")


def seconds_of(option: str, period: str, least: str, most: str) -> int:
    """Read a period such as '36h'."""

    def seconds(text: str) -> int:
        match = re.fullmatch(r"([0-9]{1,9})([smhd])", text)
        return int(match[1]) * _UNIT_SECONDS[match[2]] if match else 0

    if not seconds(least) <= seconds(period) <= seconds(most):
        raise InvalidArgument(
            f"{option} must be from '{least}' to '{most}', in s, m, h or d, not '{abbreviate(period)}'."
        )
    return seconds(period)


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FailedPrecondition(f"Too many {what}: the limit is {limit}.")


def check_options(options: ddl.Options, built: Mapping[str, type], unbuilt: Iterable[str], owner: str) -> None:
    """`built` gives the type of each option that works. NULL suits them all."""
    for name, value in options.items():
        if name in unbuilt:
            raise Unimplemented(f"The {owner} option {name} is not implemented.")
        if name not in built:
            raise InvalidArgument(f"Unknown {owner} option {abbreviate(name)}. The options are: {', '.join(built)}.")
        if value is not None and type(value) is not built[name]:
            raise InvalidArgument(f"The {owner} option {name} must be {_OPTION_TYPES[built[name]]} or NULL.")


def found(named: T | None, kind: str, name: str) -> T:
    if named is None:
        raise NotFound(f"{kind} not found: {abbreviate(name)}.")
    return named


def namespace_named(schema: Schema, name: str) -> model.Namespace:
    return found(schema.find_namespace(name), "Schema", name)


def table_called(schema: Schema, name: str) -> Table:
    """By its name or its synonym, as a call may have it."""
    return found(schema.find_table(name), "Table", name)


def table_named(schema: Schema, name: str) -> Table:
    table = table_called(schema, name)
    if table.name.lower() != name.lower():
        raise NotFound(f"Table not found: {name}. That is a synonym of {table.name}, and DDL cannot use synonyms.")
    return table


def user_table_named(schema: Schema, name: str) -> Table:
    """Return a table that DDL may alter, index or drop."""
    table = table_named(schema, name)
    if table.managed:
        raise FailedPrecondition(
            f"Table {table.name} is managed through the database option auto_managed_root_placement_table_name, and "
            "cannot be altered, indexed or dropped."
        )
    return table


def column_named(table: Table, name: str) -> Column:
    if column := table.find_column(name):
        return column
    raise NotFound(f"Column not found in table {table.name}: {abbreviate(name)}.")


def distinct_columns(table: Table, names: Iterable[str], user: str) -> list[Column]:
    """Look up the columns that `user`, such as 'The key of index I', lists."""
    columns: dict[int, Column] = {}
    for name in names:
        column = column_named(table, name)
        if column.id in columns:
            raise InvalidArgument(f"{user} names column {column.name} more than once.")
        columns[column.id] = column
    return list(columns.values())


def resolve_key(table: Table, parts: Sequence[ddl.KeyPart], owner: str) -> tuple[KeyPart, ...]:
    columns = distinct_columns(table, (part.column for part in parts), f"The key of {owner}")
    for column in columns:
        if column.type.kind in UNKEYABLE:
            raise InvalidArgument(f"Column {column.name} has type {column.type}, so cannot be in the key of {owner}.")
    if len(columns) > MAX_KEY_COLUMNS:
        raise InvalidArgument(f"The key of {owner} has {len(columns)} columns; the limit is {MAX_KEY_COLUMNS}.")
    pairs = zip(columns, parts, strict=True)
    return tuple(KeyPart(column.id, part.descending, part.null_is_greatest) for column, part in pairs)


def check_key_prefix(parent: Table, table: Table, key: Sequence[KeyPart], owner: str, aspects: Iterable[str]) -> None:
    """To be interleaved in `parent`, a `key` of `table`'s columns must begin with the parent's, in these aspects."""
    wanted = ", ".join(column.name for column in parent.key_columns)
    rule = f"To be interleaved in {parent.name}, the key of {owner} must begin with that table's key ({wanted})"
    if len(key) < len(parent.key):
        raise FailedPrecondition(f"{rule}, but it is shorter.")
    for number, (parent_part, part) in enumerate(zip(parent.key, key, strict=False), 1):
        theirs, ours = _aspects(parent, parent_part), _aspects(table, part)
        for aspect in aspects:
            if theirs[aspect].lower() != ours[aspect].lower():
                raise FailedPrecondition(
                    f"{rule}, but the {aspect} of key column {number} is {ours[aspect]}, not {theirs[aspect]}."
                )


def _aspects(table: Table, part: KeyPart) -> dict[str, str]:
    column = table.column(part.column_id)
    return {
        "name": column.name,
        "type": str(column.type),
        "length": str(column.length or "MAX"),
        "nullability": "NOT NULL" if column.not_null else "nullable",
        "direction": "DESC" if part.descending else "ASC",
    }


def with_table(schema: Schema, table: Table) -> Schema:
    """Add a table, or replace the one with its id."""
    return replace(with_name(schema, table), tables={**schema.tables, table.id: table})


def with_column(table: Table, column: Column) -> Table:
    """Replace the column with its id."""
    return replace(table, columns=tuple(column if old.id == column.id else old for old in table.columns))


def with_index(schema: Schema, index: Index) -> Schema:
    """Add an index, or replace the one with its id."""
    return replace(with_name(schema, index), indexes={**schema.indexes, index.id: index})


def with_name(schema: Schema, named: Named) -> Schema:
    """If the object is new, note that its id and its name are taken."""
    if named.id <= schema.last_id:
        return schema
    names = {named.name.lower(): named.id} if named.name else {}
    return replace(schema, last_id=named.id, ids_by_name=schema.ids_by_name | names)


def without(schema: Schema, dropped: Named) -> Schema:
    """Free an object's name, and take it out of the schema's dicts and out of the ids that its parent or table has."""
    tables = less(schema.tables, dropped.id)
    if isinstance(dropped, Index):
        table = tables[dropped.table_id]
        tables = tables | {table.id: replace(table, index_ids=less_one(table.index_ids, dropped.id))}
    elif isinstance(dropped, Table) and (parent := schema.parent(dropped)):
        tables = tables | {parent.id: replace(parent, child_ids=less_one(parent.child_ids, dropped.id))}
    return replace(
        without_grants(schema, dropped.id, (0, *(dropped.positions if isinstance(dropped, Table) else ()))),
        ids_by_name=less(schema.ids_by_name, dropped.name.lower()),
        tables=tables,
        indexes=less(schema.indexes, dropped.id),
        sequences=less(schema.sequences, dropped.id),
        views=less(schema.views, dropped.id),
        change_streams=less(schema.change_streams, dropped.id),
        functions=less(schema.functions, dropped.id),
        namespaces=less(schema.namespaces, dropped.id),
    )


def without_grants(schema: Schema, object_id: int, column_ids: Iterable[int]) -> Schema:
    void = {Grant(object_id, privilege, column_id) for column_id in column_ids for privilege in ddl.PRIVILEGES}
    changed = {
        key: replace(role, grants=role.grants - void) for key, role in schema.roles.items() if role.grants & void
    }
    return replace(schema, roles=schema.roles | changed) if changed else schema


def less_one(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    position = items.index(item)
    return items[:position] + items[position + 1 :]


def less(objects: dict[K, T], key: K) -> dict[K, T]:
    if key in objects:
        objects = objects.copy()
        del objects[key]
    return objects


def check_unused(what: str, users: Mapping[str, Iterable[str]]) -> None:
    """Refuse `what`, such as 'drop table T', if any of the reasons has names to go with it."""
    for reason, names in users.items():
        if listed := ", ".join(names):
            raise FailedPrecondition(f"Cannot {what} while {reason}: {listed}.")
