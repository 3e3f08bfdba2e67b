"""Puts the two products together: once for a server that runs alone, or once for each instance on a shared engine."""

from random import Random

from placemat.bigtable.service import add_bigtable
from placemat.bigtable.sharing.guest import add_bigtable_guest
from placemat.rpc.control import Control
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
    random, manner = Random(), (settings.real_latency, settings.strict, adopts_sessions, others)
    policies: dict[Operations, Iam] = {}
    for product, add in {"bigtable": add_bigtable, "spanner": add_spanner}.items():
        operations, iam = Operations(catalog, product, clock), Iam(catalog, router, product)
        fibers.spawn(operations.expire_forever)
        policies[operations] = iam
        add(Host(router, control, catalog, operations, iam, clock, random, *manner))
    OperationsApi(router, policies)


def add_guest(
    settings: Settings, clock: Clock, others: Others, router: Router, control: Control, catalog: Catalog
) -> None:
    """Serve what a server may of the instances whose home is elsewhere."""
    operations, iam = Operations(catalog, "bigtable", clock), Iam(catalog, router, "bigtable")
    manner = (settings.real_latency, settings.strict, False, others)
    add_bigtable_guest(Host(router, control, catalog, operations, iam, clock, Random(), *manner))
