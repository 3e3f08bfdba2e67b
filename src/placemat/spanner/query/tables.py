"""A version of the schema, as the SQL engine's catalog. Scans take a `Reader` as their context."""

from enum import Enum, auto
from functools import lru_cache

from placemat.runtime.errors import InvalidArgument
from placemat.spanner import information_schema
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.query.paths import PathChooser
from placemat.spanner.schema.model import Table
from placemat.sql import catalog

_BASE_TABLE_NAMES = ("_base_table", "primary_key")
# Scripts written for Google's emulator pass this to turn off a check that the service does not have.
_EMULATOR_HINT = "spanner_emulator.disable_query_null_filtered_index_check"


class Paths(Enum):
    """Which keyspaces a plan may read."""

    CHEAPEST = auto()
    NAMED = auto()
    """The index that a hint names, or else the table: the same wherever and whenever it is planned."""
    TABLE = auto()


class SqlTable:
    """A `catalog.Table`."""

    def __init__(self, layout: Layout, table: Table, region: str, forced: Keyspace | None) -> None:
        self.table = table
        self.name = table.name
        self.columns = [catalog.Column(column.name, column.type, not column.not_null) for column in table.columns]
        self.primary_key = [table.positions[part.column_id] for part in table.key]
        self._layout = layout
        self._region = region
        self._forced = forced

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        return PathChooser(self._layout, self.table, self._region, request).choose(self._forced)


class SqlCatalog:
    def __init__(self, layout: Layout, region: str, paths: Paths) -> None:
        self._layout = layout
        self._region = region
        self._paths = paths

    def find_table(self, reference: catalog.TableReference) -> catalog.Table | None:
        schema = self._layout.schema
        if len(reference.path) != 1:
            return information_schema.find_table(schema, reference)
        table = schema.find_table(reference.path[0])
        if table is None:
            return None
        if reference.arguments:
            raise InvalidArgument(f"Table {table.name} takes no arguments")
        if unknown := sorted(reference.hints.keys() - {"force_index", _EMULATOR_HINT}):
            raise InvalidArgument(f"Unsupported table hint: {unknown[0]}")
        hint = reference.hints.get("force_index")
        forced = None if hint is None else self._named(table, str(hint))
        if self._paths is Paths.TABLE or (self._paths is Paths.NAMED and forced is None):
            forced = self._layout.rows(table)
        return SqlTable(self._layout, table, self._region, forced)

    def _named(self, table: Table, index_name: str) -> Keyspace:
        if index_name.lower() in _BASE_TABLE_NAMES:
            return self._layout.rows(table)
        index = self._layout.schema.find_index(index_name)
        if index is None or index.table_id != table.id:
            raise InvalidArgument(f"Table {table.name} does not have a secondary index called {index_name}")
        return self._layout.entries(index)


@lru_cache(1024)
def catalog_for(layout: Layout, region: str, paths: Paths = Paths.CHEAPEST) -> SqlCatalog:
    """Plans are cached under their catalog, and depend on where the caller is."""
    return SqlCatalog(layout, region, paths)
