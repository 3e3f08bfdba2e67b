"""Registers the two admin services."""

from functools import partial

from placemat.rpc.host import Host
from placemat.spanner.admin.registry import Registry
from placemat.spanner.api.database_admin import DatabaseAdmin, report_migration
from placemat.spanner.api.instance_admin import InstanceAdmin


def add_admin_services(host: Host) -> Registry:
    registry = Registry(host.catalog, host.operations, host.clock, partial(report_migration, host.operations))
    InstanceAdmin(host.router, registry, host.operations)
    DatabaseAdmin(host.router, registry, host.operations)
    return registry
