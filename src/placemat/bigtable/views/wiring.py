"""Wires SQL and materialized views into the Bigtable product."""

from functools import cache, partial
from typing import TYPE_CHECKING

from placemat.bigtable.api.queries import QueryApi
from placemat.bigtable.api.view_admin import ViewAdminApi, report_creation
from placemat.bigtable.instances import Instances
from placemat.bigtable.query.plans import Planner
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.registry import Views
from placemat.rpc.control_requests import ClockMoved, Settle
from placemat.rpc.host import Host
from placemat.runtime.clock import Clock
from placemat.sql.dialect import Dialect

if TYPE_CHECKING:
    from placemat.sql.engine import Engine


def add_sql_and_views(host: Host, instances: Instances, tables: Tables) -> Views:
    engine = cache(partial(_load_engine, host.clock))
    views = Views(host.catalog, tables, engine, partial(report_creation, host.operations, host.clock))
    host.router.add("google.bigtable.v2.Bigtable", QueryApi(Planner(engine, tables, views), instances, host.clock))
    host.router.add("google.bigtable.admin.v2.BigtableInstanceAdmin", ViewAdminApi(views, host.operations, host.clock))
    host.control.on(Settle, lambda _: views.settle())
    host.control.on(ClockMoved, lambda _: views.notice_time())
    return views


def _load_engine(clock: Clock) -> "Engine":
    """The SQL engine is imported on first use, which keeps it out of the server's start-up."""
    from placemat.sql.engine import Engine

    return Engine(Dialect.BIGTABLE, clock)
