"""An instance's tables and views by name, and the plans that are made over them."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast
from zlib import crc32

import msgspec
from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.query.indexes import view_source
from placemat.bigtable.query.logical_views import LogicalViews
from placemat.bigtable.query.sources import Execution, Source
from placemat.bigtable.query.tables import TableSource, shape_of_table
from placemat.bigtable.query.temporal import check_argument_types
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.definition import MAX_QUERY_BYTES
from placemat.bigtable.views.registry import Views
from placemat.rpc.control_requests import ExplainQuery, PlanStep
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import QueryTable, TableReference
from placemat.sql.types import Type

if TYPE_CHECKING:
    from placemat.sql.engine import Engine, Query
    from placemat.sql.planning.explain import PlanNode

MAX_QUERY_CHARACTERS = 1 << 19


class _InstanceCatalog(msgspec.Struct, frozen=True):
    """Equal catalogs share their cached plans, so a new `generation` leaves the old plans behind."""

    tables: Tables
    views: Views
    logical_views: LogicalViews
    instance_name: str
    generation: int
    through: tuple[str, ...] = ()
    """The queries of the logical views that are being expanded."""

    def find_table(self, reference: TableReference) -> Source | QueryTable | None:
        found = self._find(reference)
        if isinstance(found, Source):
            found.through = self.through
        return found

    def _find(self, reference: TableReference) -> Source | QueryTable | None:
        if len(reference.path) != 1:
            return None
        if view := self.views.find(self.instance_name, reference.path[0]):
            return view_source(view, reference)
        table = self.tables.find(self.instance_name, reference.path[0])
        logical = None if table else self.logical_views.find(self.instance_name, reference.path[0])
        if reference.hints and (table or logical):
            raise InvalidArgument(f"A {'table' if table else 'logical view'} takes no hint {min(reference.hints)}")
        if logical:
            return QueryTable(reference.path[0], logical.query, replace(self, through=(*self.through, logical.query)))
        check_argument_types(reference)
        return None if table is None else TableSource(table, shape_of_table(table.schema), reference.arguments)


class Planner:
    def __init__(
        self, engine: Callable[[], "Engine"], tables: Tables, views: Views, logical_views: LogicalViews
    ) -> None:
        self._engine = engine
        self._tables = tables
        self._views = views
        self._logical_views = logical_views
        self._generations: dict[str, int] = {}

    def plan(self, instance_name: str, sql: str, parameter_types: Mapping[str, Type]) -> "Query":
        """Plan a query against the instance as it is now. A cached plan is checked, so no change needs to notify."""
        names.check_instance_name(instance_name)
        if len(sql) > MAX_QUERY_CHARACTERS:
            raise InvalidArgument(f"A query may have at most {MAX_QUERY_CHARACTERS:,} characters.")
        while True:
            generation = self._generations.get(instance_name, 0)
            catalog = self._catalog(instance_name)
            query = cast("Query", self._engine().prepare(sql, catalog, parameter_types))  # The dialect has no DML.
            if all(source.is_current() for source in sources_of(query)):
                return query
            self._generations[instance_name] = max(generation + 1, self._generations.get(instance_name, 0))

    def explain(self, request: ExplainQuery) -> PlanStep:
        """To analyse a query is to run it on the table's first cluster."""
        query = self.plan(request.instance, request.sql, {})
        if request.analyze:
            if query.parameters:
                raise InvalidArgument(f"A query cannot be analysed with a parameter, here {query.parameters[0].name}.")
            query, sources = query.profiled(), sources_of(query)
            for _ in query.run([], Execution(sources[0].table.replicas[0] if sources else None)):
                fibers.checkpoint()
        return _step(query.explain())

    def check_logical_view(self, instance_name: str, view_id: str, sql: str) -> None:
        if len(sql.encode()) > MAX_QUERY_BYTES:
            raise InvalidArgument(f"A logical view's query may be at most {MAX_QUERY_BYTES >> 10} KiB.")
        outline = self._engine().outline(QueryTable(view_id, sql), self._catalog(instance_name))
        if at := outline.features.get("SELECT *"):
            raise InvalidArgument(f"A logical view's query cannot use SELECT * {at}")
        if any(cast(Source, use.table).table.schema.granularity_micros == 1 for use in outline.tables):
            raise InvalidArgument("A table with microsecond timestamps cannot have logical views.")
        column_names = [column.name.lower() for column in outline.columns]
        if "" in column_names or len(set(column_names)) < len(column_names):
            raise InvalidArgument("Every column of a logical view needs a name of its own: add one with AS.")

    def _catalog(self, instance_name: str) -> _InstanceCatalog:
        generation = self._generations.get(instance_name, 0) + self._logical_views.changes
        return _InstanceCatalog(self._tables, self._views, self._logical_views, instance_name, generation)


def sources_of(query: "Query") -> list[Source]:
    return [cast(Source, use.table) for use in query.tables]


def signature(query: "Query") -> int:
    """A number that changes if the same text comes to read other tables, families or views, or has other columns."""
    identities = [cast(Source, use.table).identity(use.named) for use in query.tables]
    return crc32(msgspec.msgpack.encode([query.columns, identities, [each.through for each in sources_of(query)]]))


def _step(node: "PlanNode") -> PlanStep:
    return PlanStep(node.name, node.detail, [_step(child) for child in node.children], node.rows, node.executions)
