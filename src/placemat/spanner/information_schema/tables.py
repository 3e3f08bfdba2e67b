"""Tables, views, their columns, and indexes."""

from collections.abc import Iterator, Sequence

from placemat.spanner.information_schema.declaration import (
    NAME,
    InformationTable,
    Rows,
    option_rows,
    view,
    view_names,
    yes_or_no,
)
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.ddl.indexes import PRIMARY_KEY
from placemat.spanner.schema.model import Column, Index, Interleave, Schema, Table, short_name
from placemat.spanner.schema.spelling import spelling
from placemat.sql import catalog


@view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME TABLE_TYPE PARENT_TABLE_NAME ON_DELETE_ACTION SPANNER_STATE
    INTERLEAVE_TYPE ROW_DELETION_POLICY_EXPRESSION"""
)
def _tables(visible: Visible) -> Rows:
    schema = visible.schema
    for table in visible.tables:
        parent = schema.parent(table)
        on_delete = None if table.interleave in (None, Interleave.LOOSE) else table.interleave.value
        interleave = "IN PARENT" if on_delete else "IN" if parent else ""
        details = on_delete, "COMMITTED", interleave, spelling(schema).deletion_policy(table)
        yield table.name, "BASE TABLE", short_name(parent.name) if parent else None, *details
    for name, _ in _all_views(visible):
        yield name, "VIEW", None, None, None, "", None


def _all_views(visible: Visible) -> Iterator[tuple[str, Sequence[Column]]]:
    """Yield the user's views and then these tables, each with its columns."""
    for each in visible.views:
        yield each.name, each.columns
    for own in (InformationTable(name, visible) for name in view_names(visible.schema)):
        yield f"{NAME}.{own.name}", [Column(0, column.name, column.type) for column in own.columns]


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME SYNONYM_CATALOG SYNONYM_SCHEMA SYNONYM_TABLE_NAME")
def _table_synonyms(visible: Visible) -> Rows:
    return ((table.name, table.synonym) for table in visible.tables if table.synonym)


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME VIEW_DEFINITION SECURITY_TYPE")
def _views(visible: Visible) -> Rows:
    return ((each.name, each.query, each.security) for each in visible.views)


@view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT DATA_TYPE IS_NULLABLE
    SPANNER_TYPE IS_GENERATED GENERATION_EXPRESSION IS_STORED IS_HIDDEN SPANNER_STATE IS_IDENTITY IDENTITY_GENERATION
    IDENTITY_KIND IDENTITY_START_WITH_COUNTER IDENTITY_SKIP_RANGE_MIN IDENTITY_SKIP_RANGE_MAX ON_UPDATE_EXPRESSION""",
    DATA_TYPE=None,
    SPANNER_STATE="COMMITTED",
)
def _columns(visible: Visible) -> Rows:
    for table in visible.tables:
        for column in visible.columns(table):
            yield _column_row(visible.schema, table.name, table.positions[column.id], column)
    for name, columns in _all_views(visible):
        for position, column in enumerate(columns):
            yield _column_row(visible.schema, name, position, column)


def _column_row(schema: Schema, table_name: str, position: int, column: Column) -> catalog.Row:
    default = spelling(schema).default_text(column)
    basics = position + 1, default, yes_or_no(not column.not_null), _spanner_type(schema, column)
    on_update = default if column.stamped_on_update else None
    return table_name, column.name, *basics, *_generation(column), column.hidden, *_identity(schema, column), on_update


def _spanner_type(schema: Schema, column: Column) -> str:
    text = spelling(schema).column_type(column)
    scalar = column.type.element if column.type.arguments else column.type
    return text.replace(f"`{scalar.name}`", f"{scalar.kind.value}<{scalar.name}>")


def _generation(column: Column) -> catalog.Row:
    return ("ALWAYS", column.generated.text, yes_or_no(column.stored)) if column.generated else ("NEVER", None, None)


def _identity(schema: Schema, column: Column) -> catalog.Row:
    if column.identity_id is None:
        return "NO", None, None, None, None, None
    sequence = schema.sequences[column.identity_id]
    skip_range = map(str, sequence.skip_range) if sequence.skip_range else (None, None)
    return "YES", "BY DEFAULT", "BIT_REVERSED_POSITIVE_SEQUENCE", str(sequence.start_counter or 1), *skip_range


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME DEPENDENT_COLUMN")
def _column_column_usage(visible: Visible) -> Rows:
    for table in visible.tables:
        for column in visible.columns(table):
            for column_id in column.generated.column_ids if column.generated else ():
                if visible.has_columns(table, [column_id]):
                    yield table.name, table.column(column_id).name, column.name


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _column_options(visible: Visible) -> Rows:
    for table in visible.tables:
        for column in visible.columns(table):
            yield from option_rows(column.options, table.name, column.name)


@view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE PARENT_TABLE_NAME IS_UNIQUE IS_NULL_FILTERED
    INDEX_STATE FILTER SPANNER_IS_MANAGED"""
)
def _indexes(visible: Visible) -> Rows:
    schema = visible.schema
    for table, index in _keys_and_indexes(visible):
        if index is None:
            yield table.name, PRIMARY_KEY, PRIMARY_KEY, "", True, False, None, None, False
        else:
            parent = schema.parent(index)
            condition = spelling(schema).index_filter(table, index) or None
            properties = index.unique, index.null_filtered, "READ_WRITE", condition, index.managed
            yield table.name, short_name(index.name), "INDEX", short_name(parent.name) if parent else "", *properties


@view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE COLUMN_NAME ORDINAL_POSITION COLUMN_ORDERING
    IS_NULLABLE SPANNER_TYPE"""
)
def _index_columns(visible: Visible) -> Rows:
    schema = visible.schema
    direction = spelling(schema).ordering
    for table, index in _keys_and_indexes(visible):
        named = (short_name(index.name), "INDEX") if index else (PRIMARY_KEY, PRIMARY_KEY)
        key = enumerate((index or table).key, 1)
        keyed = [(part.column_id, position, direction(part, index is not None)) for position, part in key]
        stored = [(column_id, None, None) for column_id in (index.stored_ids if index else ())]
        for column_id, position, ordering in (*keyed, *stored):
            column = table.column(column_id)
            nullable = yes_or_no(not (column.not_null or (index and column_id in index.required_ids)))
            yield table.name, *named, column.name, position, ordering, nullable, _spanner_type(schema, column)


def _keys_and_indexes(visible: Visible) -> Iterator[tuple[Table, Index | None]]:
    """None stands for the primary key."""
    for table in visible.tables:
        if visible.has_columns(table, [part.column_id for part in table.key]):
            yield table, None
        yield from ((table, index) for index in visible.indexes(table))
