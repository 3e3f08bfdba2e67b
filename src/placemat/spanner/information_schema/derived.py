"""A table whose rows are worked out from a schema.

Tools ask about each of a schema's tables in turn. So the rows are worked out once and kept for a while, and a query
that names a table seeks its rows. They are kept here, since plans are many and outlive their schema.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

from placemat.runtime import fibers
from placemat.spanner.information_schema.visibility import Visible
from placemat.sql import catalog

_NAMING_COLUMNS = ("table_name", "relname", "attrelid", "conrelid", "indrelid")
_ROWS_PER_NAME = 10
_KEPT_TABLES = 32


class DerivedTable(ABC):
    """A `catalog.Table`, for one version of a schema and one role."""

    primary_key: Sequence[int] = ()

    def __init__(self, namespace: str, name: str, columns: list[catalog.Column], visible: Visible) -> None:
        self.name = name
        self.columns = columns
        self._full_name = f"{namespace}.{name}"
        self._visible = visible

    @abstractmethod
    def derive(self) -> Iterable[catalog.Row]: ...

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DerivedTable) and self._identity == other._identity

    @property
    def rows(self) -> list[catalog.Row]:
        return _contents(self).rows

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        layout = tuple(map(catalog.Read, range(len(self.columns))))
        for column, constraint in request.constraints.items():
            if constraint.points and self.columns[column].name.lower() in _NAMING_COLUMNS:
                seek, key = partial(self._seek, column), (catalog.KeyPart(column),)
                rows = constraint.points * _ROWS_PER_NAME
                return catalog.AccessPath(self._full_name, seek, key, exact=False, rows=rows, layout=layout)
        return catalog.AccessPath(self._full_name, lambda *_: [self.rows], layout=layout)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self._full_name, id(self._visible.schema), self._visible.rights

    def _seek(self, column: int, _: Any, ranges: Sequence[catalog.KeyRange], *__: Any) -> list[list[catalog.Row]]:
        contents = _contents(self)
        if not all(each.prefix for each in ranges):
            return [contents.rows]
        by_value = contents.grouped_by(column)
        return [[row for each in ranges for row in by_value.get(each.prefix[0], ())]]


class _Contents:
    def __init__(self, rows: Iterable[catalog.Row]) -> None:
        self.rows: list[catalog.Row] = []
        self._groups: dict[int, dict[Any, list[catalog.Row]]] = {}
        for row in rows:
            self.rows.append(row)
            fibers.checkpoint()

    def grouped_by(self, column: int) -> dict[Any, list[catalog.Row]]:
        if column not in self._groups:
            groups = self._groups[column] = {}
            for row in self.rows:
                groups.setdefault(row[column], []).append(row)
        return self._groups[column]


@lru_cache(_KEPT_TABLES)
def _contents(table: DerivedTable) -> _Contents:
    return _Contents(table.derive())
