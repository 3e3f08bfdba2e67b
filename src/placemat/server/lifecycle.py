"""Runs a server on the calling thread, from opening its stores to closing them."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import Any

import uvloop
from msgspec import Struct

from placemat.bigtable.service import add_bigtable
from placemat.geo.regions import check_region
from placemat.rpc.control import Control
from placemat.rpc.health import Health
from placemat.rpc.host import Host
from placemat.rpc.iam import Iam
from placemat.rpc.injection import Injection
from placemat.rpc.listeners import Listeners
from placemat.rpc.operations import Operations, OperationsApi
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Unavailable
from placemat.server.settings import Addresses, Settings
from placemat.spanner.service import add_spanner
from placemat.storage.catalog import Catalog
from placemat.storage.stores import Stores


class Lifecycle:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._stop_requested: fibers.Future[None] = fibers.Future()
        self.loop = uvloop.new_event_loop()

    def run(self, on_ready: Callable[[Addresses], None]) -> None:
        """Serve until `stop`. A failure to start is raised as a `StatusError`."""
        try:
            fibers.run(self.loop, partial(self._serve, on_ready))
        finally:
            self.loop.close()

    def stop(self) -> None:
        """Ask the server to stop, from any thread. Commits under way finish and are answered first."""
        self.loop.call_soon_threadsafe(self._stop_requested.set_result, None)

    def ask(self, request: Struct) -> list[Any]:
        """Put a control request to the running server, from any other thread."""
        answers: Future[list[Any]] = Future()

        def run() -> None:
            try:
                answers.set_result(self._control.ask(request))
            except Exception as error:
                answers.set_exception(error)

        self.loop.call_soon_threadsafe(self._scheduler.spawn, run)
        return answers.result()

    def _serve(self, on_ready: Callable[[Addresses], None]) -> None:
        settings = self._settings
        self._scheduler = fibers.current().scheduler
        for region in settings.region_ports:
            check_region(region)
        router = Router()
        listeners = Listeners(router)
        with ExitStack() as at_stop:  # Its steps run from the last to the first.
            stores = Stores(settings.data, settings.sqlite_vfs)
            at_stop.callback(stores.close)
            at_stop.callback(listeners.hang_up)
            at_stop.callback(self._scheduler.stop_others, Unavailable("The server is stopping."))
            at_stop.callback(listeners.stop_accepting)

            self._add_services(router, Catalog(stores))
            on_ready(
                Addresses(
                    [listeners.listen(settings.host, port) for port in settings.ports],
                    {name: listeners.listen(settings.host, port, name) for name, port in settings.region_ports.items()},
                )
            )
            self._stop_requested.wait()

    def _add_services(self, router: Router, catalog: Catalog) -> None:
        Health(router)
        self._control = Control(router)
        iam, random = Iam(catalog, router), Random()
        Injection(router, self._control, random)
        products = {add_bigtable: Operations(catalog, "bigtable"), add_spanner: Operations(catalog, "spanner")}
        OperationsApi(router, list(products.values()))
        for add, operations in products.items():
            add(Host(router, self._control, catalog, operations, iam, self._clock, random, self._settings.real_latency))
