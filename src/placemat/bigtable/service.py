"""Wires the Bigtable product together, and registers its services."""

from placemat.bigtable.api.data import DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.table_admin import TableAdminApi
from placemat.bigtable.instances import Instances
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.wiring import add_sql_and_views
from placemat.rpc.host import Host


def add_bigtable(host: Host) -> None:
    instances = Instances(host.catalog, host.real_latency)
    tables = Tables(host.catalog, instances, host.clock)
    view_reads = add_sql_and_views(host, instances, tables)
    data = DataApi(tables, view_reads, FilterCompiler(host.random))
    host.router.add("google.bigtable.v2.Bigtable", data, unparsed={"MutateRow", "MutateRows"})
    table_admin = TableAdminApi(tables, host.catalog, host.operations, host.clock)
    host.router.add("google.bigtable.admin.v2.BigtableTableAdmin", table_admin)
