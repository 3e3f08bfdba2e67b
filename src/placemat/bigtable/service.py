"""Wires the Bigtable product together, and registers its services."""

from functools import cache, partial
from random import Random
from typing import TYPE_CHECKING

from placemat.bigtable.api.data import DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.queries import QueryApi
from placemat.bigtable.api.table_admin import TableAdminApi
from placemat.bigtable.api.view_admin import ViewAdminApi, report_creation
from placemat.bigtable.instances import Instances
from placemat.bigtable.query.plans import Planner
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.registry import Views
from placemat.rpc.operations import Operations
from placemat.rpc.router import Router
from placemat.runtime.clock import Clock
from placemat.sql.dialect import Dialect
from placemat.storage.catalog import Catalog

if TYPE_CHECKING:
    from placemat.sql.engine import Engine


class Bigtable:
    def __init__(self, router: Router, catalog: Catalog, operations: Operations, clock: Clock, random: Random) -> None:
        instances = Instances(catalog)
        tables = Tables(catalog, instances, clock)
        engine = cache(partial(_load_engine, clock))
        self.views = Views(catalog, tables, engine, partial(report_creation, operations, clock))
        router.add("google.bigtable.v2.Bigtable", DataApi(tables, FilterCompiler(random)), {"MutateRow", "MutateRows"})
        router.add("google.bigtable.v2.Bigtable", QueryApi(Planner(engine, tables, self.views), instances, clock))
        router.add("google.bigtable.admin.v2.BigtableTableAdmin", TableAdminApi(tables, catalog, operations, clock))
        router.add("google.bigtable.admin.v2.BigtableInstanceAdmin", ViewAdminApi(self.views, operations, clock))


def _load_engine(clock: Clock) -> "Engine":
    """The SQL engine is imported on first use, which keeps it out of the server's start-up."""
    from placemat.sql.engine import Engine

    return Engine(Dialect.BIGTABLE, clock)
