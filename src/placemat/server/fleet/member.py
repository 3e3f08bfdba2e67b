"""This server as one of several on an engine, for the length of one tenure."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address

from placemat.rpc.control import Control
from placemat.rpc.door import Door
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.server.fleet.front import Front
from placemat.server.fleet.homes import NO_INSTANCE
from placemat.server.products import add_guest, add_products
from placemat.server.settings import Settings
from placemat.storage.catalog import Catalog
from placemat.storage.postgres.stores import PostgresStores

_INIT_LEASE = "init"


class Member:
    def __init__(self, settings: Settings, door: Door, listening_at: str, on_over: Callable[[str], None]) -> None:
        """`on_over` is told why the tenure has ended, if it ends before `close`."""
        self._settings = settings
        self._door = door
        self._front: Front | None = None
        self.stores = open_engines(settings, settings.advertise or _reachable(listening_at))
        fibers.spawn(partial(self._watch_tenure, on_over))

    def serve(self, router: Router, clock: Clock, adopts_sessions: bool) -> Control:
        products, guest = partial(add_products, self._settings, clock), partial(add_guest, self._settings, clock)
        self._front = Front(router, self._door, self.stores, products, guest)
        return self._front

    def is_well(self) -> bool:
        return self.stores.tenure.is_good()

    @contextmanager
    def initialising(self) -> Iterator[Catalog]:
        """Servers that start together apply their init files one after another."""
        servers = self.stores.servers
        while servers.claim(_INIT_LEASE).id != self.stores.tenure.server_id:
            fibers.sleep(servers.beat_seconds)
        yield Catalog(self.stores, NO_INSTANCE)
        servers.release(_INIT_LEASE)

    def close(self) -> None:
        if self._front is not None:
            self._front.close()
        self.stores.close()

    def _watch_tenure(self, on_over: Callable[[str], None]) -> None:
        reason = self.stores.tenure.ended.wait()
        self.stores.hang_up()
        on_over(reason)


def open_engines(settings: Settings, address: str) -> PostgresStores:
    assert settings.store is not None
    place_urls = {place: url.text for place, url in settings.place_stores.items()}
    return PostgresStores(settings.store.text, place_urls, address, settings.lease_seconds)


def _reachable(address: str) -> str:
    """A server that listens on every interface goes by the name of its machine."""
    host, _, port = address.rpartition(":")
    return f"{socket.gethostname()}:{port}" if ip_address(host.strip("[]")).is_unspecified else address
