"""Wires the Bigtable product together, and registers its services."""

from placemat.bigtable.api.app_profiles import AppProfileApi
from placemat.bigtable.api.data import DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.instance_admin import InstanceAdminApi
from placemat.bigtable.api.table_admin import TableAdminApi
from placemat.bigtable.clusters import Clusters
from placemat.bigtable.faults import Faults
from placemat.bigtable.instances import Instances
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.wiring import add_sql_and_views
from placemat.rpc.control_requests import Settle
from placemat.rpc.host import Host

_INSTANCE_ADMIN = "google.bigtable.admin.v2.BigtableInstanceAdmin"


def add_bigtable(host: Host) -> None:
    instances = Instances(host.catalog, host.real_latency)
    tables = Tables(host.catalog, instances, host.clock)
    clusters = Clusters(host, instances, tables)
    host.control.on(Settle, lambda _: clusters.settle())  # Before the views, which follow the replicas.
    view_reads = add_sql_and_views(host, instances, tables)
    faults = Faults(host.control, instances, tables, host.random)
    data = DataApi(tables, view_reads, FilterCompiler(host.random), faults)
    host.router.add("google.bigtable.v2.Bigtable", data, unparsed={"MutateRow", "MutateRows"})
    host.router.add("google.bigtable.admin.v2.BigtableTableAdmin", TableAdminApi(host, tables))
    host.router.add(_INSTANCE_ADMIN, InstanceAdminApi(host, instances, tables, clusters))
    host.router.add(_INSTANCE_ADMIN, AppProfileApi(host, instances, tables))
