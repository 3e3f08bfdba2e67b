"""Registers the two admin services."""

from placemat.rpc.host import Host
from placemat.spanner.admin.registry import Registry
from placemat.spanner.api.backup_admin import BackupAdmin
from placemat.spanner.api.database_admin import DatabaseAdmin
from placemat.spanner.api.instance_admin import InstanceAdmin
from placemat.spanner.api.permissions import protect_spanner


def add_admin_services(host: Host) -> Registry:
    registry = Registry(host)
    InstanceAdmin(host.router, registry, host.operations)
    DatabaseAdmin(host.router, registry, host.operations)
    BackupAdmin(host.router, registry, host.operations)
    protect_spanner(host, registry)
    return registry
