"""Wires the Spanner product together, and registers its services."""

from placemat.rpc.host import Host
from placemat.rpc.services import DATABASE_ADMIN, SPANNER_INSTANCE_ADMIN
from placemat.spanner.admin.registry import Registry
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.api.admin.backups import BackupAdmin
from placemat.spanner.api.admin.configs import ConfigAdmin
from placemat.spanner.api.admin.databases import DatabaseAdmin
from placemat.spanner.api.admin.instances import InstanceAdmin
from placemat.spanner.api.data import add_data_service
from placemat.spanner.api.permissions import protect_spanner
from placemat.spanner.api.scope import Services
from placemat.spanner.control.handlers import add_controls
from placemat.spanner.faults import Faults


def add_spanner(host: Host) -> None:
    faults, traffic = Faults(host.real_latency), Traffic()
    registry = Registry(host, faults)
    host.router.add(SPANNER_INSTANCE_ADMIN, ConfigAdmin(registry, host.operations))
    host.router.add(SPANNER_INSTANCE_ADMIN, InstanceAdmin(registry, host.operations))
    host.router.add(DATABASE_ADMIN, DatabaseAdmin(registry, host.operations))
    host.router.add(DATABASE_ADMIN, BackupAdmin(registry, host.operations))
    protect_spanner(host, registry)

    shuffle_seed = host.random.getrandbits(64) if host.strict else None
    services = Services(registry.databases.open, faults, traffic, shuffle_seed, host.adopts_sessions)
    add_data_service(host.router, services)
    add_controls(host.control, registry, faults, traffic)
