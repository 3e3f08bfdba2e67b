"""Constraints, among which primary keys, placement keys and NOT NULL count."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from placemat.spanner.information_schema.declaration import Rows, view, yes_or_no
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import ForeignKey, Schema, Table, beside, short_name


class _Constraint(Struct, frozen=True):
    name: str
    type: str
    table: Table
    column_ids: Sequence[int]
    clause: str = ""
    foreign_key: ForeignKey | None = None


def _constraints(visible: Visible) -> Iterator[_Constraint]:
    for table in visible.tables:
        yield from (each for each in _of_table(visible.schema, table) if visible.has_columns(table, each.column_ids))


def _of_table(schema: Schema, table: Table) -> Iterator[_Constraint]:
    yield _Constraint(_implied_name("PK", table), "PRIMARY KEY", table, [part.column_id for part in table.key])
    if table.placement_key_id is not None:
        yield _Constraint(_implied_name("PLACEMENT_KEY", table), "PLACEMENT KEY", table, [table.placement_key_id])
    for column in table.columns:
        if column.not_null:
            name = f"{_implied_name('CK_IS_NOT_NULL', table)}_{column.name}"
            yield _Constraint(name, "CHECK", table, [column.id], f"{column.name} IS NOT NULL")
    for check in table.checks:
        yield _Constraint(check.name, "CHECK", table, check.condition.column_ids, check.condition.text)
    for key in table.foreign_keys:
        yield _Constraint(key.name, "FOREIGN KEY", table, key.column_ids, foreign_key=key)
    for index in schema.indexes_on(table):
        if index.managed and index.unique:
            yield _Constraint(index.name, "UNIQUE", table, [part.column_id for part in index.key])


def _implied_name(prefix: str, table: Table) -> str:
    return beside(table.name, f"{prefix}_{short_name(table.name)}")


def _referenced(schema: Schema, key: ForeignKey) -> tuple[str, list[int]]:
    """Return the name and the columns of the primary key or the unique constraint that a foreign key references."""
    if key.unique_index_id is not None:
        return schema.indexes[key.unique_index_id].name, list(key.referenced_ids)
    table = schema.tables[key.referenced_table_id]
    return _implied_name("PK", table), [part.column_id for part in table.key]


@view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME CONSTRAINT_TYPE
    IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED""",
    IS_DEFERRABLE="NO",
    INITIALLY_DEFERRED="NO",
)
def _table_constraints(visible: Visible) -> Rows:
    for each in _constraints(visible):
        yield each.name, each.table.name, each.type, yes_or_no(each.foreign_key is None or each.foreign_key.enforced)


@view("CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME CHECK_CLAUSE SPANNER_STATE", SPANNER_STATE="COMMITTED")
def _check_constraints(visible: Visible) -> Rows:
    return ((each.name, each.clause) for each in _constraints(visible) if each.clause)


@view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME UNIQUE_CONSTRAINT_CATALOG UNIQUE_CONSTRAINT_SCHEMA
    UNIQUE_CONSTRAINT_NAME MATCH_OPTION UPDATE_RULE DELETE_RULE SPANNER_STATE""",
    MATCH_OPTION="SIMPLE",
    UPDATE_RULE="NO ACTION",
    SPANNER_STATE="COMMITTED",
)
def _referential_constraints(visible: Visible) -> Rows:
    for each in _constraints(visible):
        if key := each.foreign_key:
            yield key.name, _referenced(visible.schema, key)[0], "CASCADE" if key.cascades else "NO ACTION"


@view(
    """CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME
    ORDINAL_POSITION POSITION_IN_UNIQUE_CONSTRAINT"""
)
def _key_column_usage(visible: Visible) -> Rows:
    for each in _constraints(visible):
        if each.type not in ("CHECK", "PLACEMENT KEY"):
            key = each.foreign_key
            for at, column_id in enumerate(each.column_ids):
                theirs = _referenced(visible.schema, key)[1].index(key.referenced_ids[at]) + 1 if key else None
                yield each.name, each.table.name, each.table.column(column_id).name, at + 1, theirs


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME")
def _constraint_table_usage(visible: Visible) -> Rows:
    return ((table.name, name) for name, table, _ in _usage(visible))


@view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME")
def _constraint_column_usage(visible: Visible) -> Rows:
    for name, table, column_ids in _usage(visible):
        yield from ((table.name, table.column(column_id).name, name) for column_id in column_ids)


def _usage(visible: Visible) -> Iterator[tuple[str, Table, Sequence[int]]]:
    """What a foreign key is said to use is what it references."""
    for each in _constraints(visible):
        if (key := each.foreign_key) is None:
            yield each.name, each.table, each.column_ids
        elif visible.has_columns(referenced := visible.schema.tables[key.referenced_table_id], key.referenced_ids):
            yield each.name, referenced, key.referenced_ids
