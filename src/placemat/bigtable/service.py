"""Wires the Bigtable product together, and registers its services."""

from collections.abc import Callable

from placemat.bigtable.access.authorized_views import AuthorizedViews
from placemat.bigtable.access.permissions import protect_bigtable
from placemat.bigtable.admin.backups import Backups
from placemat.bigtable.admin.clusters import Clusters
from placemat.bigtable.admin.restores import Restores
from placemat.bigtable.api.admin.app_profiles import AppProfileApi
from placemat.bigtable.api.admin.authorized_views import AuthorizedViewAdminApi
from placemat.bigtable.api.admin.backups import BackupApi
from placemat.bigtable.api.admin.instances import InstanceAdminApi
from placemat.bigtable.api.admin.tables import TableAdminApi
from placemat.bigtable.api.change_stream import ChangeStreamApi
from placemat.bigtable.api.data import UNPARSED_METHODS, DataApi
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.faults import Faults
from placemat.bigtable.instances import Instances
from placemat.bigtable.sharing.home import Lender
from placemat.bigtable.sql_service import add_sql_and_views
from placemat.bigtable.status import add_status
from placemat.bigtable.tables import Tables
from placemat.bigtable.trail import STRICT_TRAIL_MICROS
from placemat.rpc.control_requests import ClockMoved, Settle
from placemat.rpc.host import Host
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN


def add_bigtable(host: Host) -> None:
    instances = Instances(host, STRICT_TRAIL_MICROS if host.strict else 0)
    tables = Tables(host.catalog, instances, host.clock)
    authorized_views = AuthorizedViews(host, tables)
    backups = Backups(host, instances, tables)
    restores = Restores(host, instances, tables, backups)
    tables.dependents.append(host.iam.forget)
    clusters = Clusters(host, instances, tables)
    faults = Faults(host, instances, tables)
    Lender(host, instances, tables, faults)
    host.control.on(Settle, lambda _: clusters.settle())  # Before the views, which follow the replicas.
    host.control.on(Settle, lambda _: tables.settle())
    host.control.on(ClockMoved, lambda _: tables.notice_time())
    add_status(host.control, instances, tables)
    view_reads = add_sql_and_views(host, instances, tables)
    data = DataApi(instances, tables, authorized_views, view_reads, FilterCompiler(host.random), faults)
    host.router.add(BIGTABLE, data, unparsed=UNPARSED_METHODS)
    host.router.add(BIGTABLE, ChangeStreamApi(tables))
    host.router.add(TABLE_ADMIN, BackupApi(backups, restores))
    host.router.add(TABLE_ADMIN, TableAdminApi(host, tables))
    host.router.add(TABLE_ADMIN, AuthorizedViewAdminApi(host, tables, authorized_views))
    host.router.add(BIGTABLE_INSTANCE_ADMIN, InstanceAdminApi(host, instances, tables, clusters))
    host.router.add(BIGTABLE_INSTANCE_ADMIN, AppProfileApi(host, instances, tables))
    finders: dict[str, Callable[[str], object]] = {
        "instances": instances.get,
        "tables": tables.get,
        "authorizedViews": authorized_views.get,
        "backups": backups.get,
        "materializedViews": tables.views.get,
        "logicalViews": tables.views.logical.get,
    }
    protect_bigtable(host, finders, tables.membership)
    clusters.finish_deletions()
