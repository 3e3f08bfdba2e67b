"""Puts the two products together: once for a server that runs alone, or once for each instance on a shared engine."""

from random import Random

from msgspec.structs import replace

from placemat.bigtable.service import add_bigtable
from placemat.bigtable.sharing.guest import add_bigtable_guest
from placemat.rpc.control import Control
from placemat.rpc.control_requests import ClockMoved
from placemat.rpc.host import Host
from placemat.rpc.iam import Iam
from placemat.rpc.operations import Operations, OperationsApi
from placemat.rpc.router import Router
from placemat.rpc.sharing import Others
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.server.settings import Settings
from placemat.spanner.service import add_spanner
from placemat.storage.catalog import Catalog


def add_products(
    settings: Settings,
    clock: Clock,
    others: Others | None,
    router: Router,
    control: Control,
    catalog: Catalog,
    adopts_sessions: bool = False,
) -> None:
    random = Random()
    policies: dict[Operations, Iam] = {}
    for product, add in {"bigtable": add_bigtable, "spanner": add_spanner}.items():
        host = _host(settings, clock, others, router, control, catalog, product, random)
        fibers.spawn(host.operations.expire_forever)
        policies[host.operations] = host.iam
        add(replace(host, adopts_sessions=adopts_sessions))
    OperationsApi(router, policies)

    def expire_operations(_: ClockMoved) -> None:
        for operations in policies:
            operations.expire()

    control.on(ClockMoved, expire_operations)


def add_guest(
    settings: Settings, clock: Clock, others: Others, router: Router, control: Control, catalog: Catalog
) -> None:
    """Serve what a server may of the instances whose home is elsewhere."""
    add_bigtable_guest(_host(settings, clock, others, router, control, catalog, "bigtable", Random()))


def _host(
    settings: Settings,
    clock: Clock,
    others: Others | None,
    router: Router,
    control: Control,
    catalog: Catalog,
    product: str,
    random: Random,
) -> Host:
    return Host(
        router=router,
        control=control,
        catalog=catalog,
        operations=Operations(catalog, product, clock),
        iam=Iam(catalog, router, product),
        clock=clock,
        random=random,
        limits=settings.limits,
        real_latency=settings.real_latency,
        strict=settings.strict,
        others=others,
    )
