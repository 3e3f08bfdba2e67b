"""INFORMATION_SCHEMA: tables for the SQL engine whose rows are worked out from a schema.

Each is a generator below, named for its table. It yields the columns that vary; catalog columns, and any other that
never does, are constants given in its declaration.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner import information_schema_postgres as postgres
from placemat.spanner.schema import render
from placemat.spanner.schema.indexes import PRIMARY_KEY
from placemat.spanner.schema.model import DEFAULT_PLACEMENT, Column, ForeignKey, Interleave, KeyPart, Schema, Table
from placemat.spanner.schema.spelling import API_NAMES, spelling
from placemat.sql import catalog, types
from placemat.sql.dialect import Dialect

NAME = "INFORMATION_SCHEMA"

_TYPES = {
    **dict.fromkeys(("ORDINAL_POSITION", "POSITION_IN_UNIQUE_CONSTRAINT", *postgres.INTEGER_COLUMNS), types.INT64),
    **dict.fromkeys(("IS_DEFAULT", "IS_HIDDEN", "IS_NULL_FILTERED", "IS_UNIQUE", "SPANNER_IS_MANAGED"), types.BOOL),
}
_UNBUILT = """
    CHANGE_STREAMS CHANGE_STREAM_COLUMNS CHANGE_STREAM_OPTIONS CHANGE_STREAM_PRIVILEGES CHANGE_STREAM_TABLES
    COLUMN_PRIVILEGES LOCALITY_GROUP_OPTIONS MODELS MODEL_COLUMNS MODEL_COLUMN_OPTIONS MODEL_OPTIONS MODEL_PRIVILEGES
    PARAMETERS PROPERTY_GRAPHS ROLES ROLE_CHANGE_STREAM_GRANTS ROLE_COLUMN_GRANTS ROLE_GRANTEES ROLE_MODEL_GRANTS
    ROLE_ROUTINE_GRANTS ROLE_TABLE_GRANTS ROUTINES ROUTINE_OPTIONS ROUTINE_PRIVILEGES SPANNER_STATISTICS
    TABLE_PRIVILEGES TABLE_SYNONYMS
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
        self._is_postgres = schema.dialect is Dialect.POSTGRESQL
        self.name = name.lower() if self._is_postgres else name
        self._view = _VIEWS[name]
        self._schema = schema
        self.columns = list(map(self._column, self._names(name)))

    def _names(self, name: str) -> Sequence[str]:
        return postgres.column_names(name, self._view.columns) if self._is_postgres else self._view.columns

    def _column(self, name: str) -> catalog.Column:
        type_ = _TYPES.get(name, types.STRING)
        if self._is_postgres:
            return catalog.Column(name.lower(), types.STRING if type_ == types.BOOL else type_)
        return catalog.Column(name, type_)

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        layout = tuple(map(catalog.Read, range(len(self.columns))))
        return catalog.AccessPath(f"{NAME}.{self.name}", lambda *_: [self.rows], layout=layout)

    @cached_property
    def rows(self) -> list[catalog.Row]:
        names, constants = self._view.columns, self._view.constants
        rows = [
            {column: constants[column] if column in constants else next(varying) for column in names}
            for varying in map(iter, self._view.rows(self._schema))
        ]
        if self._is_postgres:
            return [postgres.respelled(self._schema, self.name.upper(), row) for row in rows]
        return [tuple(row.values()) for row in rows]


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
    empty = {name: "" for name in columns.split() if name.endswith(("CATALOG", "SCHEMA")) or name == "CATALOG_NAME"}

    def declare(rows: _Rows) -> _Rows:
        _VIEWS[rows.__name__[1:].upper()] = _View(tuple(columns.replace("*", "").split()), empty | constants, rows)
        return rows

    return declare


@_view("CATALOG_NAME SCHEMA_NAME")
def _schemata(schema: Schema) -> Iterator[catalog.Row]:
    yield from (("",), (NAME,))


@_view(
    """TABLE_CATALOG TABLE_SCHEMA* TABLE_NAME TABLE_TYPE PARENT_TABLE_NAME ON_DELETE_ACTION SPANNER_STATE
    INTERLEAVE_TYPE ROW_DELETION_POLICY_EXPRESSION"""
)
def _tables(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        parent = schema.parent(table)
        on_delete = None if table.interleave in (None, Interleave.LOOSE) else table.interleave.value
        interleave = "IN PARENT" if on_delete else "IN" if parent else ""
        details = on_delete, "COMMITTED", interleave, spelling(schema).deletion_policy(table)
        yield "", table.name, "BASE TABLE", parent.name if parent else None, *details
    for namespace, name, _ in _all_views(schema):
        yield namespace, name, "VIEW", None, None, None, "", None


def _all_views(schema: Schema) -> Iterator[tuple[str, str, Sequence[Column]]]:
    """Yield the user's views and then these tables, each with its namespace and its columns."""
    for view in schema.views.values():
        yield "", view.name, view.columns
    for own in (InformationTable(name, schema) for name in _VIEWS):
        yield NAME, own.name, [Column(0, column.name, column.type) for column in own.columns]


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME VIEW_DEFINITION SECURITY_TYPE")
def _views(schema: Schema) -> Iterator[catalog.Row]:
    for view in schema.views.values():
        yield view.name, view.query, view.security


@_view(
    """TABLE_CATALOG TABLE_SCHEMA* TABLE_NAME COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT DATA_TYPE IS_NULLABLE
    SPANNER_TYPE IS_GENERATED GENERATION_EXPRESSION IS_STORED IS_HIDDEN SPANNER_STATE IS_IDENTITY IDENTITY_GENERATION
    IDENTITY_KIND IDENTITY_START_WITH_COUNTER IDENTITY_SKIP_RANGE_MIN IDENTITY_SKIP_RANGE_MAX ON_UPDATE_EXPRESSION""",
    DATA_TYPE=None,
    SPANNER_STATE="COMMITTED",
    ON_UPDATE_EXPRESSION=None,
)
def _columns(schema: Schema) -> Iterator[catalog.Row]:
    tables = [("", table.name, table.columns) for table in schema.tables.values()]
    for namespace, name, columns in (*tables, *_all_views(schema)):
        for position, column in enumerate(columns, 1):
            default = spelling(schema).default_text(column)
            basics = position, default, _yes_or_no(not column.not_null), spelling(schema).column_type(column)
            yield namespace, name, column.name, *basics, *_generation(column), column.hidden, *_identity(schema, column)


def _generation(column: Column) -> catalog.Row:
    return ("ALWAYS", column.generated.text, _yes_or_no(column.stored)) if column.generated else ("NEVER", None, None)


def _identity(schema: Schema, column: Column) -> catalog.Row:
    if column.identity_id is None:
        return "NO", None, None, None, None, None
    sequence = schema.sequences[column.identity_id]
    skip_range = map(str, sequence.skip_range) if sequence.skip_range else (None, None)
    return "YES", "BY DEFAULT", "BIT_REVERSED_POSITIVE_SEQUENCE", str(sequence.start_counter or 1), *skip_range


def _yes_or_no(condition: bool) -> str:
    return "YES" if condition else "NO"


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME DEPENDENT_COLUMN")
def _column_column_usage(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for column in table.columns:
            for column_id in column.generated.column_ids if column.generated else ():
                yield table.name, table.column(column_id).name, column.name


@_view("CATALOG SCHEMA NAME DATA_TYPE", DATA_TYPE="INT64")
def _sequences(schema: Schema) -> Iterator[catalog.Row]:
    return ((sequence.name,) for sequence in schema.sequences.values() if sequence.name)


@_view("CATALOG SCHEMA NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _sequence_options(schema: Schema) -> Iterator[catalog.Row]:
    for sequence in schema.sequences.values():
        for name, value in render.sequence_options(sequence).items() if sequence.name else ():
            yield sequence.name, name, "STRING" if isinstance(value, str) else "INT64", str(value)


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE")
def _column_options(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for column in table.columns:
            if column.allow_commit_timestamp:
                yield table.name, column.name, "allow_commit_timestamp", "BOOL", "TRUE"


@_view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE PARENT_TABLE_NAME IS_UNIQUE IS_NULL_FILTERED
    INDEX_STATE FILTER SPANNER_IS_MANAGED"""
)
def _indexes(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        yield table.name, PRIMARY_KEY, PRIMARY_KEY, "", True, False, None, None, False
        for index in schema.indexes_on(table):
            parent_name = "" if index.parent_id is None else schema.tables[index.parent_id].name
            condition = spelling(schema).index_filter(table, index) or None
            properties = index.unique, index.null_filtered, "READ_WRITE", condition, index.managed
            yield table.name, index.name, "INDEX", parent_name, *properties


@_view(
    """TABLE_CATALOG TABLE_SCHEMA TABLE_NAME INDEX_NAME INDEX_TYPE COLUMN_NAME ORDINAL_POSITION COLUMN_ORDERING
    IS_NULLABLE SPANNER_TYPE"""
)
def _index_columns(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        yield from _columns_of_index(schema, table, PRIMARY_KEY, table.key, (), frozenset())
        for index in schema.indexes_on(table):
            yield from _columns_of_index(schema, table, index.name, index.key, index.stored_ids, index.required_ids)


def _columns_of_index(
    schema: Schema,
    table: Table,
    name: str,
    key: Sequence[KeyPart],
    stored_ids: Sequence[int],
    required_ids: frozenset[int],
) -> Iterator[catalog.Row]:
    direction = spelling(schema).ordering
    keyed = [(part.column_id, position, direction(part, name != PRIMARY_KEY)) for position, part in enumerate(key, 1)]
    for column_id, position, ordering in (*keyed, *((column_id, None, None) for column_id in stored_ids)):
        column = table.column(column_id)
        nullable = _yes_or_no(not (column.not_null or column_id in required_ids))
        index_type = PRIMARY_KEY if name == PRIMARY_KEY else "INDEX"
        type_ = spelling(schema).column_type(column)
        yield table.name, name, index_type, column.name, position, ordering, nullable, type_


class _Constraint(Struct, frozen=True):
    name: str
    type: str
    table: Table
    column_ids: Sequence[int]
    clause: str = ""
    foreign_key: ForeignKey | None = None


def _constraints(schema: Schema) -> Iterator[_Constraint]:
    for table in schema.tables.values():
        yield _Constraint(f"PK_{table.name}", "PRIMARY KEY", table, [part.column_id for part in table.key])
        if table.placement_key_id is not None:
            yield _Constraint(f"PLACEMENT_KEY_{table.name}", "PLACEMENT KEY", table, [table.placement_key_id])
        for column in table.columns:
            if column.not_null:
                name = f"CK_IS_NOT_NULL_{table.name}_{column.name}"
                yield _Constraint(name, "CHECK", table, [column.id], f"{column.name} IS NOT NULL")
        for check in table.checks:
            yield _Constraint(check.name, "CHECK", table, check.condition.column_ids, check.condition.text)
        for key in table.foreign_keys:
            yield _Constraint(key.name, "FOREIGN KEY", table, key.column_ids, foreign_key=key)
        for index in schema.indexes_on(table):
            if index.managed and index.unique:
                yield _Constraint(index.name, "UNIQUE", table, [part.column_id for part in index.key])


def _referenced(schema: Schema, key: ForeignKey) -> tuple[str, list[int]]:
    """Return the name and the columns of the primary key or the unique constraint that a foreign key references."""
    if key.unique_index_id is not None:
        return schema.indexes[key.unique_index_id].name, list(key.referenced_ids)
    table = schema.tables[key.referenced_table_id]
    return f"PK_{table.name}", [part.column_id for part in table.key]


@_view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME CONSTRAINT_TYPE
    IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED""",
    IS_DEFERRABLE="NO",
    INITIALLY_DEFERRED="NO",
)
def _table_constraints(schema: Schema) -> Iterator[catalog.Row]:
    for each in _constraints(schema):
        yield each.name, each.table.name, each.type, _yes_or_no(each.foreign_key is None or each.foreign_key.enforced)


@_view("CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME CHECK_CLAUSE SPANNER_STATE", SPANNER_STATE="COMMITTED")
def _check_constraints(schema: Schema) -> Iterator[catalog.Row]:
    return ((each.name, each.clause) for each in _constraints(schema) if each.clause)


@_view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME UNIQUE_CONSTRAINT_CATALOG UNIQUE_CONSTRAINT_SCHEMA
    UNIQUE_CONSTRAINT_NAME MATCH_OPTION UPDATE_RULE DELETE_RULE SPANNER_STATE""",
    MATCH_OPTION="SIMPLE",
    UPDATE_RULE="NO ACTION",
    SPANNER_STATE="COMMITTED",
)
def _referential_constraints(schema: Schema) -> Iterator[catalog.Row]:
    for table in schema.tables.values():
        for key in table.foreign_keys:
            yield key.name, _referenced(schema, key)[0], "CASCADE" if key.cascades else "NO ACTION"


@_view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME
    ORDINAL_POSITION POSITION_IN_UNIQUE_CONSTRAINT"""
)
def _key_column_usage(schema: Schema) -> Iterator[catalog.Row]:
    for each in _constraints(schema):
        if each.type not in ("CHECK", "PLACEMENT KEY"):
            key = each.foreign_key
            for at, column_id in enumerate(each.column_ids):
                theirs = _referenced(schema, key)[1].index(key.referenced_ids[at]) + 1 if key else None
                yield each.name, each.table.name, each.table.column(column_id).name, at + 1, theirs


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME")
def _constraint_table_usage(schema: Schema) -> Iterator[catalog.Row]:
    return ((_used(schema, each)[0].name, each.name) for each in _constraints(schema))


@_view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME")
def _constraint_column_usage(schema: Schema) -> Iterator[catalog.Row]:
    for each in _constraints(schema):
        table, column_ids = _used(schema, each)
        for column_id in column_ids:
            yield table.name, table.column(column_id).name, each.name


def _used(schema: Schema, constraint: _Constraint) -> tuple[Table, Sequence[int]]:
    """What a foreign key is said to use is what it references."""
    if key := constraint.foreign_key:
        return schema.tables[key.referenced_table_id], key.referenced_ids
    return constraint.table, constraint.column_ids


@_view("CATALOG_NAME SCHEMA_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE", SCHEMA_NAME="")
def _database_options(schema: Schema) -> Iterator[catalog.Row]:
    for name, value in {"database_dialect": API_NAMES[schema.dialect], **render.database_options(schema)}.items():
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
