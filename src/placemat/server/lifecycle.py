"""Runs a server on the calling thread, from opening its stores to closing them.

The ports open only once the init files have been applied, so whoever waits for a port finds the server complete.
On a shared engine they open first, for the other servers' sake.
A reset replaces the stores and every service but keeps the ports and their connections, so clients need not notice.
So does a server on a shared engine, each time that its tenure there ends.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop
from msgspec import Struct

from placemat.geo.regions import check_region
from placemat.rpc.health import Health
from placemat.rpc.injection import Injection
from placemat.rpc.listeners import Listeners
from placemat.rpc.router import Router
from placemat.rpc.status_requests import ListStores, StoreStatus
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import StatusError, Unavailable
from placemat.server.alone import Alone
from placemat.server.backup import add_backup
from placemat.server.call_log import log_call
from placemat.server.control_rights import open_control_requests
from placemat.server.security import open_door, renew_door
from placemat.server.settings import Addresses, Settings
from placemat.web.port import HttpPort

if TYPE_CHECKING:
    from placemat.server.fleet.member import Member

T = TypeVar("T")

_REJOIN_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Lifecycle:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._router = Router()
        self._door = open_door(settings)
        self._listeners = Listeners(self._router, self._door)
        self._region_addresses: dict[str, str] = {}
        self._grpc_addresses: list[str] = []
        self._base: Alone | Member | None = None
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
        with suppress(RuntimeError):  # It has seen the flag by itself, and closed the loop already.
            self.loop.call_soon_threadsafe(self._woken.notify_all)

    def ask(self, request: Struct) -> list[Any]:
        """Put a control request to the running server, from any other thread."""
        return self._from_thread(self._scheduler.spawn, lambda: self._control.ask(request))

    def reset(self, settings: Settings, clock: Clock) -> dict[str, str]:
        """Start a server in memory afresh, from any other thread. Return the address of each of its regions."""
        return self._from_thread(self._give_to_main_fiber, partial(self._reset, settings, clock))

    def reload(self) -> None:
        """Read the certificate and the tokens again, from any other thread."""
        self._from_thread(self._scheduler.spawn, partial(renew_door, self._door, self._settings))

    def reload_on_signal(self) -> None:
        """The same, on the server's own thread, with the outcome in the log."""
        try:
            renew_door(self._door, self._settings)
        except StatusError as error:
            _log.error("The former certificate and tokens stay in force. %s", error.message)
        else:
            _log.warning("The certificate and tokens have been read again.")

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
        http = HttpPort(self._router, self._door, allowed_hosts=settings.http_hosts)
        with ExitStack() as at_stop:  # Its steps run from the last to the first.
            at_stop.callback(self._close_base)
            at_stop.callback(listeners.hang_up)
            at_stop.callback(http.hang_up)
            at_stop.callback(self._scheduler.stop_others, Unavailable("The server is stopping."))
            at_stop.callback(listeners.stop_accepting)
            at_stop.callback(http.stop_accepting)

            self._start_services(adopts_sessions=False)
            self._apply_init()
            if self._is_stopping:
                return
            on_ready(
                Addresses(self._listen(), http.listen(settings.host, settings.http_port), self._listen_in_regions())
            )
            while not self._is_stopping:
                self._jobs.pop(0)() if self._jobs else self._woken.wait()

    def _reset(self, settings: Settings, clock: Clock) -> dict[str, str]:
        for region in settings.region_ports:
            check_region(region)
        self._settings, self._clock = settings, clock
        self._stop_services(Unavailable("The server is being reset."))
        self._router.methods.clear()
        self._start_services(adopts_sessions=True)
        self._apply_init()
        return self._listen_in_regions()

    def _rejoin(self, reason: str) -> None:
        _log.warning("%s This server starts afresh.", reason)
        while not self._is_stopping:
            self._stop_services(Unavailable(reason))
            self._jobs.clear()  # An attempt that failed may have asked for another.
            try:
                self._start_services(adopts_sessions=False)
                return
            except StatusError:
                self._woken.wait(_REJOIN_SECONDS)

    def _join(self) -> "Member":
        from placemat.server.fleet.member import Member

        return Member(
            self._settings,
            self._door,
            self._listen()[0],
            lambda why: self._give_to_main_fiber(partial(self._rejoin, why)),
        )

    def _stop_services(self, error: StatusError) -> None:
        self._scheduler.stop_others(error)
        self._close_base()
        self._scheduler.resume()

    def _close_base(self) -> None:
        base, self._base = self._base, None
        if base is not None:
            base.close()

    def _listen(self) -> list[str]:
        if not self._grpc_addresses:
            self._grpc_addresses = [self._listeners.listen(self._settings.host, port) for port in self._settings.ports]
        return self._grpc_addresses

    def _listen_in_regions(self) -> dict[str, str]:
        for name, port in self._settings.region_ports.items():
            if name not in self._region_addresses:
                self._region_addresses[name] = self._listeners.listen(self._settings.host, port, name)
        return {name: self._region_addresses[name] for name in self._settings.region_ports}

    def _start_services(self, adopts_sessions: bool) -> None:
        router, base = self._router, Alone(self._settings) if self._settings.store is None else self._join()
        self._base = base
        if self._settings.logs_calls:
            router.on_request = log_call
        self._control = base.serve(router, self._clock, adopts_sessions)
        Health(router, base.is_well)
        add_backup(router, base.stores)
        Injection(router, self._control, Random())
        self._control.on(ListStores, lambda _: [StoreStatus(*size) for size in base.stores.sizes_bytes().items()])
        open_control_requests(router)

    def _apply_init(self) -> None:
        """It runs on a fiber of its own, so that a stop need not wait for a long load."""
        base = self._base
        if base is None or not self._settings.init:
            return None
        from placemat.server.init import apply_init

        def apply() -> None:
            with base.initialising() as catalog:
                apply_init(self._settings.init, self._router, catalog)

        outcome: Future[None] = Future()
        outcome.add_done_callback(lambda _: self._woken.notify_all())
        fibers.spawn(partial(_deliver, outcome, apply))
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
