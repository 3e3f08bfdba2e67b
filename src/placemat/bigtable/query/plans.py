"""An instance's tables and indexes by name, and the plans that are made over them."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast
from zlib import crc32

import msgspec

from placemat.bigtable import names
from placemat.bigtable.query.indexes import view_source
from placemat.bigtable.query.sources import Source
from placemat.bigtable.query.tables import TableSource
from placemat.bigtable.query.temporal import versions_of
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.registry import Views
from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import TableReference
from placemat.sql.types import Type

if TYPE_CHECKING:
    from placemat.sql.engine import Engine, Query

MAX_QUERY_CHARACTERS = 1 << 19


class _InstanceCatalog(msgspec.Struct, frozen=True):
    """Equal catalogs share their cached plans, so a new `generation` leaves the old plans behind."""

    tables: Tables
    views: Views
    instance_name: str
    generation: int

    def find_table(self, reference: TableReference) -> Source | None:
        if len(reference.path) != 1:
            return None
        if view := self.views.find(self.instance_name, reference.path[0]):
            return view_source(view, reference)
        table = self.tables.find(self.instance_name, reference.path[0])
        if table is None:
            return None
        if reference.hints:
            raise InvalidArgument(f"A table takes no hint {min(reference.hints)}")
        return TableSource(table, table.schema.families, versions_of(reference.arguments))


class Planner:
    def __init__(self, engine: Callable[[], "Engine"], tables: Tables, views: Views) -> None:
        self._engine = engine
        self._tables = tables
        self._views = views
        self._generations: dict[str, int] = {}

    def plan(self, instance_name: str, sql: str, parameter_types: Mapping[str, Type]) -> "Query":
        """Plan a query against the instance as it is now. A cached plan is checked, so no change needs to notify."""
        names.check_instance_name(instance_name)
        if len(sql) > MAX_QUERY_CHARACTERS:
            raise InvalidArgument(f"A query may have at most {MAX_QUERY_CHARACTERS:,} characters.")
        while True:
            generation = self._generations.get(instance_name, 0)
            catalog = _InstanceCatalog(self._tables, self._views, instance_name, generation)
            query = cast("Query", self._engine().prepare(sql, catalog, parameter_types))  # The dialect has no DML.
            if all(source.is_current() for source in sources_of(query)):
                return query
            self._generations[instance_name] = max(generation + 1, self._generations.get(instance_name, 0))


def sources_of(query: "Query") -> list[Source]:
    return [cast(Source, use.table) for use in query.tables]


def signature(query: "Query") -> int:
    """A number that changes if the same text comes to read other tables, or to return other columns."""
    return crc32(msgspec.msgpack.encode([query.columns, [source.id for source in sources_of(query)]]))
