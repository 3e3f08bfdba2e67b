"""A schema as the DDL that would create it, laid out as GetDatabaseDdl does."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter

from msgspec.structs import asdict

from placemat.spanner.schema.model import (
    Check,
    Column,
    ForeignKey,
    Index,
    Interleave,
    KeyPart,
    Placement,
    Schema,
    Sequence,
    Table,
    View,
)
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl_tree import BIT_REVERSED_POSITIVE
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.types import Kind

Rendered = Placement | Sequence | Table | Index | tuple[Table, ForeignKey] | View
"""What one statement makes."""


def in_order(schema: Schema) -> Iterator[Rendered]:
    """Each comes after everything that it needs. Tables and indexes come in order of creation."""
    yield from schema.placements[1:]
    yield from (sequence for sequence in schema.sequences.values() if sequence.name)
    by_id: dict[int, Table | Index] = {**schema.tables, **schema.indexes}
    yield from (by_id[id_] for id_ in sorted(by_id) if not by_id[id_].managed)
    for table in schema.tables.values():
        yield from ((table, key) for key in table.foreign_keys if not is_inline(schema, table, key))
    for id_ in TopologicalSorter({view.id: view.source_ids for view in schema.views.values()}).static_order():
        if view := schema.views.get(id_):
            yield view


def render(schema: Schema, database_id: str) -> list[str]:
    options = database_options(schema)
    settings = [f"ALTER DATABASE {_quote(database_id)} SET {_options(options)}"] if options else []
    return settings + [_statement(schema, each) for each in in_order(schema)]


def _statement(schema: Schema, made: Rendered) -> str:
    match made:
        case Placement():
            return f"CREATE PLACEMENT {_quote(made.name)} {_options(placement_options(made))}"
        case Sequence():
            return f"CREATE SEQUENCE {_quote(made.name)} {_options(sequence_options(made))}"
        case Table():
            return _create_table(schema, made)
        case Index():
            return _create_index(schema, made)
        case (table, key):
            return f"ALTER TABLE {_quote(table.name)} ADD {_constraint(schema, table, key)}"
        case view:
            return f"CREATE VIEW {_quote(view.name)} SQL SECURITY {view.security} AS {view.query}"


def sequence_options(sequence: Sequence) -> dict[str, str | int]:
    least, greatest = sequence.skip_range or (None, None)
    options: dict[str, str | int | None] = {
        "sequence_kind": BIT_REVERSED_POSITIVE,
        "skip_range_min": least,
        "skip_range_max": greatest,
        "start_with_counter": sequence.start_counter,
    }
    return {name: value for name, value in options.items() if value is not None}


def deletion_policy(table: Table) -> str | None:
    policy = table.deletion_policy
    if policy is None:
        return None
    return f"OLDER_THAN({_quote(table.column(policy.column_id).name)}, INTERVAL {policy.days} DAY)"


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


def default_text(column: Column) -> str | None:
    return column.default.text if column.default else None


def ordering(part: KeyPart, is_index: bool) -> str:
    return "DESC" if part.descending else "ASC"


def index_filter(table: Table, index: Index) -> str:
    """Return the condition of the index's WHERE, which is empty if it has none."""
    return " AND ".join(f"{name} IS NOT NULL" for name in _names(table, index.where_not_null_ids))


def _create_table(schema: Schema, table: Table) -> str:
    elements = [_column(schema, table, column) for column in table.columns]
    elements += [_constraint(schema, table, key) for key in table.foreign_keys if is_inline(schema, table, key)]
    elements += [_constraint(schema, table, check) for check in table.checks]
    lines = "".join(f"  {element},\n" for element in elements)
    text = f"CREATE TABLE {_quote(table.name)} (\n{lines}) PRIMARY KEY({_key(table, table.key)})"
    if (parent := schema.parent(table)) and table.interleave:
        if table.interleave is Interleave.LOOSE:
            text += f",\n  INTERLEAVE IN {_quote(parent.name)}"
        else:
            text += f",\n  INTERLEAVE IN PARENT {_quote(parent.name)} ON DELETE {table.interleave.value}"
    policy = deletion_policy(table)
    return f"{text}, ROW DELETION POLICY ({policy})" if policy else text


def is_inline(schema: Schema, table: Table, key: ForeignKey) -> bool:
    """Whether the referenced table is there by the time that this one is created."""
    return key.referenced_table_id <= table.id or schema.tables[key.referenced_table_id].managed


def _constraint(schema: Schema, table: Table, constraint: Check | ForeignKey) -> str:
    name = f"CONSTRAINT {_quote(constraint.name)} " if constraint.is_named else ""
    if isinstance(constraint, Check):
        return f"{name}CHECK({constraint.condition.text})"
    referenced = schema.tables[constraint.referenced_table_id]
    return (
        f"{name}FOREIGN KEY({', '.join(_names(table, constraint.column_ids))})"
        + f" REFERENCES {_quote(referenced.name)}({', '.join(_names(referenced, constraint.referenced_ids))})"
        + (" ON DELETE CASCADE" if constraint.cascades else "")
        + ("" if constraint.enforced else " NOT ENFORCED")
    )


def _identity(sequence: Sequence) -> str:
    return (
        "GENERATED BY DEFAULT AS IDENTITY (BIT_REVERSED_POSITIVE"
        + (" SKIP RANGE {}, {}".format(*sequence.skip_range) if sequence.skip_range else "")
        + (f" START COUNTER WITH {sequence.start_counter})" if sequence.start_counter else ")")
    )


def _column(schema: Schema, table: Table, column: Column) -> str:
    return (
        f"{_quote(column.name)} {column_type(column)}"
        + (" NOT NULL" if column.not_null else "")
        + (f" DEFAULT ({column.default.text})" if column.default else "")
        + (f" {_identity(schema.sequences[column.identity_id])}" if column.identity_id else "")
        + (f" AS ({column.generated.text})" if column.generated else "")
        + (" STORED" if column.stored else "")
        + (" HIDDEN" if column.hidden else "")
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


def _options(options: Mapping[str, str | int], indent: str = "") -> str:
    # Python's escapes in a string literal are all GoogleSQL's too.
    literals = {name: repr(value) if isinstance(value, str) else str(value).lower() for name, value in options.items()}
    lines = ",\n".join(f"{indent}  {name} = {literal}" for name, literal in literals.items())
    return f"OPTIONS (\n{lines}\n{indent})"


def _quote(name: str) -> str:
    """Names have been checked, so none holds a character that needs an escape."""
    return f"`{name}`" if "-" in name or name.upper() in GRAMMARS[Dialect.SPANNER].reserved else name
