"""A schema as the DDL that would create it, laid out as GetDatabaseDdl does."""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict

from placemat.spanner.schema.model import Column, Index, Interleave, KeyPart, Placement, Schema, Table
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.types import Kind


def render(schema: Schema, database_id: str) -> list[str]:
    """Objects come in order of creation, which puts each after everything that it needs."""
    statements = []
    if options := database_options(schema):
        statements.append(f"ALTER DATABASE {_quote(database_id)} SET {_options(options)}")
    for placement in schema.placements[1:]:
        statements.append(f"CREATE PLACEMENT {_quote(placement.name)} {_options(placement_options(placement))}")
    by_id = {table.id: _create_table(schema, table) for table in schema.tables.values() if not table.managed}
    by_id |= {index.id: _create_index(schema, index) for index in schema.indexes.values()}
    return statements + [by_id[id_] for id_ in sorted(by_id)]


def database_options(schema: Schema) -> dict[str, str | bool]:
    return {name: value for name, value in asdict(schema.options).items() if value is not None}


def placement_options(placement: Placement) -> dict[str, str]:
    options = {
        "instance_partition": placement.partition,
        "default_leader": placement.default_leader,
        "read_lease_regions": ", ".join(placement.read_lease_regions),
    }
    return {name: value for name, value in options.items() if value}


def column_type(column: Column) -> str:
    is_array = column.type.kind is Kind.ARRAY
    scalar = column.type.element if is_array else column.type
    text = f"{scalar}({column.length or 'MAX'})" if scalar.kind in (Kind.STRING, Kind.BYTES) else str(scalar)
    return f"ARRAY<{text}>" if is_array else text


def index_filter(table: Table, index: Index) -> str:
    """Return the condition of the index's WHERE, which is empty if it has none."""
    return " AND ".join(f"{name} IS NOT NULL" for name in _names(table, index.where_not_null_ids))


def _create_table(schema: Schema, table: Table) -> str:
    columns = "".join(f"  {_column(table, column)},\n" for column in table.columns)
    text = f"CREATE TABLE {_quote(table.name)} (\n{columns}) PRIMARY KEY({_key(table, table.key)})"
    parent = schema.parent(table)
    if parent is None or table.interleave is None:
        return text
    if table.interleave is Interleave.LOOSE:
        return f"{text},\n  INTERLEAVE IN {_quote(parent.name)}"
    return f"{text},\n  INTERLEAVE IN PARENT {_quote(parent.name)} ON DELETE {table.interleave.value}"


def _column(table: Table, column: Column) -> str:
    return (
        f"{_quote(column.name)} {column_type(column)}"
        + (" NOT NULL" if column.not_null else "")
        + (" PLACEMENT KEY" if column.id == table.placement_key_id else "")
        + (f" {_options({'allow_commit_timestamp': True}, '  ')}" if column.allow_commit_timestamp else "")
    )


def _create_index(schema: Schema, index: Index) -> str:
    table, parent = schema.tables[index.table_id], schema.parent(index)
    return (
        "CREATE"
        + (" UNIQUE" if index.unique else "")
        + (" NULL_FILTERED" if index.null_filtered else "")
        + f" INDEX {_quote(index.name)} ON {_quote(table.name)}({_key(table, index.key)})"
        + (f" STORING ({', '.join(_names(table, index.stored_ids))})" if index.stored_ids else "")
        + (f" WHERE {index_filter(table, index)}" if index.where_not_null_ids else "")
        + (f", INTERLEAVE IN {_quote(parent.name)}" if parent else "")
    )


def _key(table: Table, key: Iterable[KeyPart]) -> str:
    return ", ".join(_quote(table.column(part.column_id).name) + (" DESC" if part.descending else "") for part in key)


def _names(table: Table, column_ids: Iterable[int]) -> list[str]:
    return [_quote(table.column(column_id).name) for column_id in column_ids]


def _options(options: Mapping[str, str | bool], indent: str = "") -> str:
    # Python's escapes in a string literal are all GoogleSQL's too.
    literals = {name: repr(value) if isinstance(value, str) else str(value).lower() for name, value in options.items()}
    lines = ",\n".join(f"{indent}  {name} = {literal}" for name, literal in literals.items())
    return f"OPTIONS (\n{lines}\n{indent})"


def _quote(name: str) -> str:
    """Names have been checked, so none holds a character that needs an escape."""
    return f"`{name}`" if "-" in name or name.upper() in GRAMMARS[Dialect.SPANNER].reserved else name
