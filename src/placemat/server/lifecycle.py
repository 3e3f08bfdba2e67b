"""Runs a server on the calling thread, from opening its stores to closing them.

The ports open only once the init files have been applied, so whoever waits for a port finds the server complete.
A reset replaces the stores and every service but keeps the ports and their connections, so clients need not notice.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import Any, TypeVar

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
from placemat.runtime.errors import Unavailable, Unimplemented
from placemat.server.call_log import log_call
from placemat.server.settings import Addresses, Settings
from placemat.spanner.service import add_spanner
from placemat.storage.catalog import Catalog
from placemat.storage.sqlite.folder import DataFolder
from placemat.web.port import HttpPort

T = TypeVar("T")


class Lifecycle:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._router = Router()
        self._listeners = Listeners(self._router)
        self._region_addresses: dict[str, str] = {}
        self._is_stopping = False
        self._jobs: list[Callable[[], None]] = []  # For the main fiber, which alone may stop all the others.
        self._woken = fibers.Signal()
        self.loop = uvloop.new_event_loop()

    def run(self, on_ready: Callable[[Addresses], None]) -> None:
        """Serve until `stop`. A failure to start is raised as a `StatusError`."""
        try:
            fibers.run(self.loop, partial(self._serve, on_ready))
        finally:
            self.loop.close()

    def stop(self) -> None:
        """Ask the server to stop, from any thread. Commits under way finish and are answered first."""
        self._is_stopping = True
        self.loop.call_soon_threadsafe(self._woken.notify_all)

    def ask(self, request: Struct) -> list[Any]:
        """Put a control request to the running server, from any other thread."""
        return self._from_thread(self._scheduler.spawn, lambda: self._control.ask(request))

    def reset(self, settings: Settings, clock: Clock) -> dict[str, str]:
        """Start a server in memory afresh, from any other thread. Return the address of each of its regions."""
        return self._from_thread(self._give_to_main_fiber, partial(self._reset, settings, clock))

    def _from_thread(self, schedule: Callable[[Callable[[], None]], object], task: Callable[[], T]) -> T:
        outcome: Future[T] = Future()
        self.loop.call_soon_threadsafe(schedule, partial(_deliver, outcome, task))
        return outcome.result()

    def _give_to_main_fiber(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        self._woken.notify_all()

    def _serve(self, on_ready: Callable[[Addresses], None]) -> None:
        settings, listeners = self._settings, self._listeners
        self._scheduler = fibers.current().scheduler
        for region in settings.region_ports:
            check_region(region)
        http = HttpPort(self._router, allowed_hosts=settings.http_hosts)
        with ExitStack() as at_stop:  # Its steps run from the last to the first.
            self._stores = self._open_stores()
            at_stop.callback(lambda: self._stores.close())
            at_stop.callback(listeners.hang_up)
            at_stop.callback(http.hang_up)
            at_stop.callback(self._scheduler.stop_others, Unavailable("The server is stopping."))
            at_stop.callback(listeners.stop_accepting)
            at_stop.callback(http.stop_accepting)

            self._start_services(adopts_sessions=False)
            if self._is_stopping:
                return
            grpc = [listeners.listen(settings.host, port) for port in settings.ports]
            on_ready(Addresses(grpc, http.listen(settings.host, settings.http_port), self._listen_in_regions()))
            while not self._is_stopping:
                self._jobs.pop(0)() if self._jobs else self._woken.wait()

    def _reset(self, settings: Settings, clock: Clock) -> dict[str, str]:
        for region in settings.region_ports:
            check_region(region)
        self._settings, self._clock = settings, clock
        self._scheduler.stop_others(Unavailable("The server is being reset."))
        self._stores.close()
        self._router.methods.clear()
        self._scheduler.resume()
        self._stores = self._open_stores()
        self._start_services(adopts_sessions=True)
        return self._listen_in_regions()

    def _open_stores(self) -> DataFolder:
        settings = self._settings
        if settings.store is not None or settings.place_stores:
            raise Unimplemented("DataFolder on another engine are not implemented.")
        return DataFolder(settings.data, settings.sqlite_vfs)

    def _listen_in_regions(self) -> dict[str, str]:
        for name, port in self._settings.region_ports.items():
            if name not in self._region_addresses:
                self._region_addresses[name] = self._listeners.listen(self._settings.host, port, name)
        return {name: self._region_addresses[name] for name in self._settings.region_ports}

    def _start_services(self, adopts_sessions: bool) -> None:
        settings, router, catalog = self._settings, self._router, Catalog(self._stores)
        if settings.logs_calls:
            router.on_request = log_call
        Health(router)
        self._control = Control(router)
        iam, random = Iam(catalog, router), Random()
        Injection(router, self._control, random)
        products = {add_bigtable: Operations(catalog, "bigtable"), add_spanner: Operations(catalog, "spanner")}
        OperationsApi(router, list(products.values()))
        manner = (settings.real_latency, settings.strict, adopts_sessions)
        for add, operations in products.items():
            add(Host(router, self._control, catalog, operations, iam, self._clock, random, *manner))
        if settings.init:
            self._apply_init(catalog)

    def _apply_init(self, catalog: Catalog) -> None:
        """It runs on a fiber of its own, so that a stop need not wait for a long load."""
        from placemat.server.init import apply_init

        outcome: Future[None] = Future()
        outcome.add_done_callback(lambda _: self._woken.notify_all())
        fibers.spawn(partial(_deliver, outcome, partial(apply_init, self._settings.init, self._router, catalog)))
        while not self._is_stopping:
            if outcome.done():
                return outcome.result()
            self._woken.wait()
        return None


def _deliver(outcome: Future[T], task: Callable[[], T]) -> None:
    try:
        outcome.set_result(task())
    except Exception as error:
        outcome.set_exception(error)
