"""Wires the Bigtable product together, and registers its services."""

from random import Random

from placemat.bigtable.api.data import DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.table_admin import TableAdminApi
from placemat.bigtable.instances import Instances
from placemat.bigtable.tables import Tables
from placemat.rpc.operations import Operations
from placemat.rpc.router import Router
from placemat.runtime.clock import Clock
from placemat.storage.catalog import Catalog


class Bigtable:
    def __init__(self, router: Router, catalog: Catalog, operations: Operations, clock: Clock, random: Random) -> None:
        tables = Tables(catalog, Instances(catalog), clock)
        router.add("google.bigtable.v2.Bigtable", DataApi(tables, FilterCompiler(random)), {"MutateRow", "MutateRows"})
        router.add("google.bigtable.admin.v2.BigtableTableAdmin", TableAdminApi(tables, catalog, operations, clock))
