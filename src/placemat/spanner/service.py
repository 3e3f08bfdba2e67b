"""Wires the product together, and registers its services."""

from placemat.rpc.host import Host
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.api.admin import add_admin_services
from placemat.spanner.api.data import add_data_service
from placemat.spanner.api.scope import Services
from placemat.spanner.control import add_controls
from placemat.spanner.faults import Faults


def add_spanner(host: Host) -> None:
    registry = add_admin_services(host)
    faults = Faults(host.real_latency)
    traffic = Traffic()
    shuffle_seed = host.random.getrandbits(64) if host.strict else None
    add_data_service(
        host.router, Services(registry.databases.open, faults, traffic, shuffle_seed, host.adopts_sessions)
    )
    add_controls(host.control, registry, faults, traffic)
