"""Wires the product together, and registers its services."""

from functools import partial

from placemat.rpc.host import Host
from placemat.spanner.admin.registry import Registry
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.api.data import add_data_service
from placemat.spanner.api.database_admin import DatabaseAdmin, report_migration
from placemat.spanner.api.instance_admin import InstanceAdmin
from placemat.spanner.control import add_controls
from placemat.spanner.faults import Faults


def add_spanner(host: Host) -> None:
    registry = Registry(host.catalog, host.operations, host.clock, partial(report_migration, host.operations))
    InstanceAdmin(host.router, registry, host.operations)
    DatabaseAdmin(host.router, registry, host.operations)
    faults = Faults(host.real_latency)
    traffic = Traffic()
    add_data_service(host.router, registry.databases.open, faults, traffic)
    add_controls(host.control, registry, faults, traffic)
