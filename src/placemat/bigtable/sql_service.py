"""Wires SQL and views into the Bigtable product."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from placemat.bigtable.api.admin.logical_views import LogicalViewAdminApi
from placemat.bigtable.api.admin.materialized_views import ViewAdminApi, ViewCreations
from placemat.bigtable.api.filters import FilterCompiler
from placemat.bigtable.api.queries import QueryApi
from placemat.bigtable.api.view_reads import ViewReadsApi
from placemat.bigtable.instances import Instances
from placemat.bigtable.query.logical_views import LogicalViews
from placemat.bigtable.query.plans import Planner
from placemat.bigtable.tables import Tables
from placemat.bigtable.views import inspection
from placemat.bigtable.views.registry import Views
from placemat.rpc.control import find_target
from placemat.rpc.control_requests import (
    Advice,
    Advise,
    Check,
    ClearFaults,
    ClockMoved,
    ExplainQuery,
    Fault,
    ListViews,
    Settle,
)
from placemat.rpc.host import Host
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN
from placemat.rpc.status_requests import EndFault, ListFaults
from placemat.sql.dialect import Dialect

if TYPE_CHECKING:
    from placemat.bigtable.query.advice import Adviser
    from placemat.sql.engine import Engine


def add_sql_and_views(host: Host, instances: Instances, tables: Tables) -> ViewReadsApi:
    engine = cache(partial(_load_engine, host))
    views = Views(host.catalog, tables, engine, ViewCreations(host.operations, host.clock))
    logical_views = LogicalViews(host.catalog, instances, tables)
    planner = Planner(engine, tables, views, logical_views)
    adviser = cache(partial(_load_adviser, tables, views))

    host.router.add(BIGTABLE, QueryApi(planner, instances, adviser, host.clock))
    host.router.add(BIGTABLE_INSTANCE_ADMIN, ViewAdminApi(views, host.operations, host.clock))
    host.router.add(BIGTABLE_INSTANCE_ADMIN, LogicalViewAdminApi(logical_views, planner, host.operations, host.clock))

    for hooks in (tables.on_replica_added, tables.on_replica_removed):
        hooks.append(views.follow_replicas)
    tables.schema_guards.append(views.check_schema_change)
    tables.on_instance_deleting.append(partial(_delete_all, views, logical_views))

    host.control.on(Settle, lambda _: views.settle())
    host.control.on(ClockMoved, lambda _: views.notice_time())
    host.control.on(ListViews, lambda _: inspection.list_views(views))
    host.control.on(Check, lambda _: inspection.check_views(views))
    host.control.on(Fault, partial(inspection.pause, views))
    host.control.on(ListFaults, lambda _: inspection.list_pauses(views))
    host.control.on(EndFault, partial(inspection.resume_one, views))
    host.control.on(ClearFaults, lambda _: inspection.resume_all(views))
    host.control.on(Advise, partial(_advise, instances, adviser))
    host.control.on(ExplainQuery, planner.explain)
    return ViewReadsApi(views, FilterCompiler(host.random))


def _delete_all(views: Views, logical_views: LogicalViews, instance_name: str) -> None:
    for name, _ in list(logical_views.of_instance(instance_name)):
        logical_views.delete(name, "")
    for name, _ in list(views.records(instance_name)):
        views.delete(name, "")


def _advise(instances: Instances, adviser: Callable[[], "Adviser"], request: Advise) -> list[Advice] | None:
    instance_name = find_target(request.target, [instance.name for instance in instances.all()])
    return None if instance_name is None else adviser().advise(instance_name)


# These two are imported on first use, which keeps them out of the server's start-up.


def _load_engine(host: Host) -> "Engine":
    from placemat.sql.engine import Engine, Shuffle

    # A resume token stands for all the rows up to a key, so rows may move only within one batch of the scan.
    shuffle = Shuffle(host.random.getrandbits(64), reads_ahead=False) if host.strict else None
    return Engine(Dialect.BIGTABLE, host.clock, shuffle=shuffle)


def _load_adviser(tables: Tables, views: Views) -> "Adviser":
    from placemat.bigtable.query.advice import Adviser

    return Adviser(tables, views)
