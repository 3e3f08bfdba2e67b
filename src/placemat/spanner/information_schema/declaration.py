"""How a table of INFORMATION_SCHEMA is declared, and how SQL reads it.

Each is a generator, named for its table, that yields the columns which vary. Catalog columns, and any other that never
varies, are constants. A schema column and the name that follows it are yielded as one qualified name:

    @view("TABLE_CATALOG TABLE_SCHEMA TABLE_NAME KIND")      yield "sales.Orders", "BASE TABLE"
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct

from placemat.spanner.information_schema import postgres
from placemat.spanner.information_schema.derived import DerivedTable
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import Schema
from placemat.sql import catalog, types
from placemat.sql.dialect import Dialect

NAME = "INFORMATION_SCHEMA"

_BOOLS = "ALL ALL_COLUMNS IS_DEFAULT IS_HIDDEN IS_NULL_FILTERED IS_SYSTEM IS_UNIQUE SPANNER_IS_MANAGED"
_TYPES = {
    **dict.fromkeys(("ORDINAL_POSITION", "POSITION_IN_UNIQUE_CONSTRAINT", *postgres.INTEGER_COLUMNS), types.INT64),
    **dict.fromkeys(_BOOLS.split(), types.BOOL),
}

Rows = Iterator[catalog.Row]
_Generator = Callable[[Visible], Rows]


class _View(Struct, frozen=True):
    columns: tuple[str, ...]
    constants: Mapping[str, Any]
    rows: _Generator

    def row(self, varying: Iterator[Any]) -> dict[str, Any]:
        row = dict(self.constants)
        for column, following in zip(self.columns, (*self.columns[1:], ""), strict=True):
            if column in row:
                continue
            if column.endswith("SCHEMA"):
                row[column], _, row[following] = next(varying).rpartition(".")
            else:
                row[column] = next(varying)
        return {column: row[column] for column in self.columns}


_VIEWS: dict[str, _View] = {}


def view(columns: str, **constants: Any) -> Callable[[_Generator], _Generator]:
    catalogs = {name: "" for name in columns.split() if "CATALOG" in name}

    def declare(rows: _Generator) -> _Generator:
        _VIEWS[rows.__name__[1:].upper()] = _View(tuple(columns.split()), catalogs | constants, rows)
        return rows

    return declare


def view_names(schema: Schema) -> Collection[str]:
    return postgres.view_names(_VIEWS) if schema.dialect is Dialect.POSTGRESQL else _VIEWS


def yes_or_no(condition: bool) -> str:
    return "YES" if condition else "NO"


def option_rows(options: Mapping[str, str | int], *owner: str) -> Rows:
    """Yield the owner's columns, and then each option's name, type and value."""
    for name, value in options.items():
        type_name = {str: "STRING", bool: "BOOL", int: "INT64"}[type(value)]
        yield *owner, name, type_name, value if isinstance(value, str) else str(value).upper()


class InformationTable(DerivedTable):
    def __init__(self, name: str, visible: Visible) -> None:
        self._is_postgres = visible.schema.dialect is Dialect.POSTGRESQL
        self._view = _VIEWS[postgres.GOOGLESQL_NAMES.get(name, name)]
        names = postgres.column_names(name, self._view.columns) if self._is_postgres else self._view.columns
        super().__init__(NAME, name.lower() if self._is_postgres else name, list(map(self._column, names)), visible)

    def _column(self, name: str) -> catalog.Column:
        type_ = _TYPES.get(name, types.STRING)
        if self._is_postgres:
            return catalog.Column(name.lower(), types.STRING if type_ == types.BOOL else type_)
        return catalog.Column(name, type_)

    def derive(self) -> Rows:
        rows = (self._view.row(iter(varying)) for varying in self._view.rows(self._visible))
        if self._is_postgres:
            return (postgres.respelled(self._visible.schema, self.name.upper(), row) for row in rows)
        return (tuple(row.values()) for row in rows)
