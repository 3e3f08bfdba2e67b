"""A version of the schema, as the SQL engine's catalog. Scans take a `Reader` as their context."""

from enum import IntEnum, auto
from functools import lru_cache, partial

from msgspec.structs import replace

from placemat.spanner import information_schema
from placemat.spanner.access import GuardedCounter
from placemat.spanner.change_streams.function import read_function
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.query.paths import Path, PathChooser
from placemat.spanner.query.statistics import NO_STATISTICS, Edition
from placemat.spanner.schema.bundles import proto_bundle
from placemat.spanner.schema.ddl import indexes, views
from placemat.spanner.schema.expressions import sql_column
from placemat.spanner.schema.model import Index, Table, View
from placemat.spanner.schema.rights import Rights
from placemat.sql import catalog
from placemat.sql.protos.bundle import Bundle
from placemat.sql.sample import Sample
from placemat.sql.table_functions import TableFunction
from placemat.sql.user_functions import UserFunction


class Paths(IntEnum):
    """Which keyspaces a plan may read."""

    CHEAPEST = auto()
    NAMED = auto()
    """The index that a hint names, or else the table: the same wherever and whenever it is planned."""
    TABLE = auto()


class SqlTable:
    """A `catalog.Table` with a sample, and a `catalog.UpsertTable`."""

    def __init__(
        self,
        layout: Layout,
        table: Table,
        region: str,
        forced: Keyspace | None,
        offered: list[Path] | None,
        statistics: Edition,
    ) -> None:
        self.table = table
        self.name = table.name
        self.columns = list(map(sql_column, table.columns))
        self.primary_key = [table.positions[part.column_id] for part in table.key]
        self._layout = layout
        self._region = region
        self._forced = forced
        self._statistics = statistics
        self._offered = offered

    @property
    def unique_indexes(self) -> dict[str, catalog.UniqueKey]:
        positions = self.table.positions
        return {
            index.name: catalog.UniqueKey(tuple(positions[p.column_id] for p in index.key), bool(index.required_ids))
            for index in self._layout.schema.indexes_on(self.table)
            # Whether a row conflicts must follow from its key alone.
            if index.unique and index.required_ids in (set(), {part.column_id for part in index.key})
        }

    @property
    def supplied_columns(self) -> list[int]:
        return [at for at, column in enumerate(self.table.columns) if column.has_default or column.generated]

    def sample(self) -> Sample | None:
        survey = self._statistics.survey(self.table)
        return None if survey is None else survey.sample(self.table)

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        path = PathChooser(self._layout, self.table, self._region, request, self._statistics).choose(self._forced)
        if self._offered is not None:
            self._offered.append(path)
        return path


class SqlCatalog:
    """Every path that the planner is given, whether or not it ends up in a plan, is added to `offered`."""

    def __init__(
        self,
        layout: Layout,
        region: str,
        paths: Paths,
        offered: list[Path] | None = None,
        statistics: Edition = NO_STATISTICS,
        rights: Rights | None = None,
    ) -> None:
        self.schema = layout.schema
        self._rights = rights
        self._statistics = statistics
        self._offered = offered
        self._layout = layout
        self._region = region
        self._paths = paths

    def find_table(self, reference: catalog.TableReference) -> catalog.Table | catalog.QueryTable | None:
        layout, schema = self._layout, self._layout.schema
        name = ".".join(reference.path)
        table = schema.find_table(name)
        if table is None:
            if (view := schema.find_view(name)) is not None:
                return self._view(view, reference)
            return information_schema.find_table(schema, reference, self._rights) if reference.path[1:] else None
        named, forced = indexes.forced_index(schema, table, reference), None
        if isinstance(named, Index) and self._paths is not Paths.TABLE:
            forced = layout.entries(named)
        elif named is not None or self._paths is not Paths.CHEAPEST:
            forced = layout.rows(table)
        found = SqlTable(layout, table, self._region, forced, self._offered, self._statistics)
        found.name = table.spelled(name)
        return found

    @property
    def proto_bundle(self) -> Bundle:
        return proto_bundle(self._layout.schema)

    def find_function(self, name: str) -> UserFunction | None:
        function = self._layout.schema.find_function(name)
        if function and self._rights is not None and not self._rights.reaches(function.name):
            raise self._rights.refusal(f"function {function.name}")
        return function.sql if function else None

    def find_sequence(self, path: tuple[str, ...]) -> catalog.Counter | None:
        counter, sequence = self._layout.find_sequence(path), self._layout.schema.find_sequence(path)
        if counter is None or sequence is None or self._rights is None:
            return counter
        return GuardedCounter(counter, sequence, self._rights)

    def find_table_function(self, name: str) -> TableFunction | None:
        stream = self._layout.schema.find_read_function(name)
        return None if stream is None else read_function(self._layout.schema, stream)

    def _view(self, view: View, reference: catalog.TableReference) -> catalog.QueryTable:
        table = views.query_table(view, reference)
        if self._rights is None:
            return table
        self._rights.check("SELECT", view)
        if not self._rights.is_excused_by(view):
            return table
        return replace(table, catalog=SqlCatalog(self._layout, self._region, self._paths, None, self._statistics))


def catalog_for(
    layout: Layout,
    region: str,
    paths: Paths = Paths.CHEAPEST,
    statistics: Edition = NO_STATISTICS,
    rights: Rights | None = None,
) -> SqlCatalog:
    """Plans are cached under their catalog, and depend on the caller's region and role, and the statistics."""
    catalogs = layout.derived.get(SqlCatalog)
    if catalogs is None:
        catalogs = layout.derived[SqlCatalog] = lru_cache(1024)(partial(SqlCatalog, layout))
    found: SqlCatalog = catalogs(region, paths, None, statistics if paths is Paths.CHEAPEST else NO_STATISTICS, rights)
    return found
