"""INFORMATION_SCHEMA: tables for the SQL engine whose rows are worked out from a schema.

Each is a generator below, named for its table. It yields the columns that vary; catalog columns, and those about
features that Placemat lacks, are constants given in its declaration.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner.schema import render
from placemat.spanner.schema.indexes import PRIMARY_KEY
from placemat.spanner.schema.model import DEFAULT_PLACEMENT, Column, Interleave, KeyPart, Schema, Table
from placemat.sql import catalog, types

NAME = "INFORMATION_SCHEMA"

_TYPES = {
    **dict.fromkeys(("ORDINAL_POSITION", "POSITION_IN_UNIQUE_CONSTRAINT"), types.INT64),
    **dict.fromkeys(("IS_DEFAULT", "IS_HIDDEN", "IS_NULL_FILTERED", "IS_UNIQUE", "SPANNER_IS_MANAGED"), types.BOOL),
}
_UNBUILT = """
    CHANGE_STREAMS CHANGE_STREAM_COLUMNS CHANGE_STREAM_OPTIONS CHANGE_STREAM_PRIVILEGES CHANGE_STREAM_TABLES
    CHECK_CONSTRAINTS COLUMN_COLUMN_USAGE COLUMN_PRIVILEGES CONSTRAINT_COLUMN_USAGE CONSTRAINT_TABLE_USAGE
    LOCALITY_GROUP_OPTIONS MODELS MODEL_COLUMNS MODEL_COLUMN_OPTIONS MODEL_OPTIONS MODEL_PRIVILEGES PARAMETERS
    PROPERTY_GRAPHS REFERENTIAL_CONSTRAINTS ROLES ROLE_CHANGE_STREAM_GRANTS ROLE_COLUMN_GRANTS ROLE_GRANTEES
    ROLE_MODEL_GRANTS ROLE_ROUTINE_GRANTS ROLE_TABLE_GRANTS ROUTINES ROUTINE_OPTIONS ROUTINE_PRIVILEGES SEQUENCES
    SEQUENCE_OPTIONS SPANNER_STATISTICS TABLE_PRIVILEGES TABLE_SYNONYMS VIEWS
"""

_Rows = Callable[[Schema], Iterator[catalog.Row]]


class _View(Struct, frozen=True):
    columns: tuple[str, ...]
    constants: Mapping[str, Any]
    rows: _Rows


_VIEWS: dict[str, _View] = {}


class InformationTable:
    """One of the tables, for one version of a schema. It is a `catalog.Table`."""

    primary_key: Sequence[int] = ()

    def __init__(self, name: str, schema: Schema) -> None:
        self.name = name
        self._view = _VIEWS[name]
        self._schema = schema
        self.columns = [catalog.Column(column, _TYPES.get(column, types.STRING)) for column in self._view.columns]

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        layout = tuple(map(catalog.Read, range(len(self.columns))))
        return catalog.AccessPath(f"{NAME}.{self.name}", lambda *_: [self.rows], layout=layout)

    @cached_property
    def rows(self) -> list[catalog.Row]:
        constants = self._view.constants
        return [
            tuple([constants[column] if column in constants else next(varying) for column in self._view.columns])
            for varying in map(iter, self._view.rows(self._schema))
        ]


def find_table(schema: Schema, reference: catalog.TableReference) -> InformationTable | None:
    """Return the table that `reference` names, or None if it names none of these."""
    *namespace, name = (part.upper() for part in reference.path)
    if namespace != [NAME]:
        return None
    if name in _UNBUILT.split():
        raise Unimplemented(f"{NAME}.{name} is not implemented")
    if name not in _VIEWS:
        return None
    if reference.written or reference.hints:
        raise InvalidArgument(f"{NAME}.{name} can only be read, and takes no hints")
    return InformationTable(name, schema)


def _view(columns: str, **constants: Any) -> Callable[[_Rows], _Rows]:
    """Catalog and schema columns are empty, unless marked with a `*` as ones that the generator yields."""
    empty = {name: "" for name in columns.split() if name.endswith(("_CATALOG", "_SCHEMA")) or name == "CATALOG_NAME"}

    def declare(rows: _Rows) -> _Rows:
        _VIEWS[rows.__name__[1:].upper()] = _View(tuple(columns.replace("*", "").split()), empty | constants, rows)
        return rows

    return declare


@_view("CATALOG_NAME SCHEMA_NAME")
def _schemata(schema: Schema) -> Iterator[catalog.Row]:
    yield from (("",), (NAME,))


@_view(
    """TABLE_CATALOG TABLE_SCHEMA* TABLE_NAME TABLE_TYPE PARENT_TABLE_NAME ON_DELETE_ACTION SPANNER_STATE
    INTERLEAVE_TYPE ROW_DELETION_POLICY_EXPRESSION""",
    ROW_DELETION_POLICY_EXPRESSION=None,
)
def _tables(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        parent = schema.parent(table)
        on_delete = None if table.interleave in (None, Interleave.LOOSE) else table.interleave.value
        interleave = "IN PARENT" if on_delete else "IN" if parent else ""
        yield "", table.name, "BASE TABLE", parent.name if parent else None, on_delete, "COMMITTED", interleave
    for name in _VIEWS:
        yield NAME, name, "VIEW", None, None, None, ""


@_view(
    """TABLE_CATALOG TABLE_SCHEMA* TABLE_NAME COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT DATA_TYPE IS_NULLABLE
    SPANNER_TYPE IS_GENERATED GENERATION_EXPRESSION IS_STORED IS_HIDDEN SPANNER_STATE IS_IDENTITY""",
    **dict.fromkeys(("COLUMN_DEFAULT", "DATA_TYPE", "GENERATION_EXPRESSION", "IS_STORED")),
    IS_GENERATED="NEVER",
    IS_HIDDEN=False,
    SPANNER_STATE="COMMITTED",
    IS_IDENTITY="NO",
)
def _columns(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for position, column in enumerate(table.columns, 1):
            yield "", table.name, column.name, position, "NO" if column.not_null else "YES", render.column_type(column)
    for view_name, view in _VIEWS.items():
        for position, name in enumerate(view.columns, 1):
            column = Column(position, name, _TYPES.get(name, types.STRING))
            yield NAME, view_name, name, position, "YES", render.column_type(column)


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _column_options(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for column in table.columns:
            if column.allow_commit_timestamp:
                yield table.name, column.name, "allow_commit_timestamp", "BOOL", "TRUE"


@_view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE PARENT_TABLE_NAME IS_UNIQUE IS_NULL_FILTERED
    INDEX_STATE FILTER SPANNER_IS_MANAGED""",
    SPANNER_IS_MANAGED=False,
)
def _indexes(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        yield table.name, PRIMARY_KEY, PRIMARY_KEY, "", True, False, None, None
        for index in schema.indexes_on(table):
            parent_name = "" if index.parent_id is None else schema.tables[index.parent_id].name
            condition = render.index_filter(table, index) or None
            properties = index.unique, index.null_filtered, "READ_WRITE", condition
            yield table.name, index.name, "INDEX", parent_name, *properties


@_view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE COLUMN_NAME ORDINAL_POSITION COLUMN_ORDERING
    IS_NULLABLE SPANNER_TYPE"""
)
def _index_columns(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        yield from _columns_of_index(table, PRIMARY_KEY, table.key, (), frozenset())
        for index in schema.indexes_on(table):
            yield from _columns_of_index(table, index.name, index.key, index.stored_ids, index.required_ids)


def _columns_of_index(
    table: Table, name: str, key: Sequence[KeyPart], stored_ids: Sequence[int], required_ids: frozenset[int]
) -> Iterator[catalog.Row]:
    keyed = [(part.column_id, position, "DESC" if part.descending else "ASC") for position, part in enumerate(key, 1)]
    for column_id, position, ordering in (*keyed, *((column_id, None, None) for column_id in stored_ids)):
        column = table.column(column_id)
        nullable = "NO" if column.not_null or column_id in required_ids else "YES"
        index_type = PRIMARY_KEY if name == PRIMARY_KEY else "INDEX"
        yield table.name, name, index_type, column.name, position, ordering, nullable, render.column_type(column)


@_view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME CONSTRAINT_TYPE
    IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED""",
    IS_DEFERRABLE="NO",
    INITIALLY_DEFERRED="NO",
    ENFORCED="YES",
)
def _table_constraints(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        yield f"PK_{table.name}", table.name, "PRIMARY KEY"
        if table.placement_key:
            yield f"PLACEMENT_KEY_{table.name}", table.name, "PLACEMENT KEY"
        for column in table.columns:
            if column.not_null:
                yield f"CK_IS_NOT_NULL_{table.name}_{column.name}", table.name, "CHECK"


@_view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME
    ORDINAL_POSITION POSITION_IN_UNIQUE_CONSTRAINT""",
    POSITION_IN_UNIQUE_CONSTRAINT=None,
)
def _key_column_usage(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for position, column in enumerate(table.key_columns, 1):
            yield f"PK_{table.name}", table.name, column.name, position


@_view("CATALOG_NAME SCHEMA_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE", SCHEMA_NAME="")
def _database_options(schema: Schema) -> Iterator[catalog.Row]:
    for name, value in {"database_dialect": "GOOGLE_STANDARD_SQL", **render.database_options(schema)}.items():
        yield (name, "STRING", value) if isinstance(value, str) else (name, "BOOL", str(value).upper())


@_view("PLACEMENT_NAME IS_DEFAULT")
def _placements(schema: Schema) -> Iterator[catalog.Row]:
    for placement in schema.placements:
        yield placement.name, placement.name == DEFAULT_PLACEMENT


@_view("PLACEMENT_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _placement_options(schema: Schema) -> Iterator[catalog.Row]:
    for placement in schema.placements[1:]:
        for name, value in render.placement_options(placement).items():
            yield placement.name, name, "STRING(MAX)", value
