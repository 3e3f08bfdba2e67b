"""`placemat.Server`: the real server, on a thread of the calling process."""

import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import Self, TypeVar, get_args

from msgspec import Struct

from placemat.rpc.control_requests import ClockMoved, Departure, EndGuard, StartGuard
from placemat.runtime.clock import Clock
from placemat.server.lifecycle import Lifecycle
from placemat.server.settings import EMULATOR_VARIABLES, Addresses, Latency, Settings
from placemat.testing.controls import Controls

T = TypeVar("T")


class Server(Controls):
    """A server on free loopback ports, for the length of a `with` block.

    Inside the block, both emulator variables point at it, so Google's clients need no other set-up. It keeps its data
    in memory unless given a `data` folder. Each of `regions` gets a port whose callers count as being there.
    With `latency="real"`, calls take their modelled network time as well as reporting it.
    """

    address: str
    regions: dict[str, str]

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        regions: Iterable[str] = (),
        latency: Latency = "report",
        sqlite_vfs: str | None = None,
    ) -> None:
        if latency not in get_args(Latency):
            raise ValueError(f"latency must be 'report' or 'real', not {latency!r}")
        self._settings = Settings(
            data=None if data is None else Path(data),
            ports=(0,),
            region_ports=dict.fromkeys(regions, 0),
            real_latency=latency == "real",
            sqlite_vfs=sqlite_vfs,
        )
        self._clock = Clock()
        self._is_running = False

    def __enter__(self) -> Self:
        self._lifecycle = Lifecycle(self._settings, self._clock)
        ready: Future[Addresses] = Future()
        self._thread = threading.Thread(target=self._run, args=(ready,), name="placemat", daemon=True)
        self._thread.start()
        addresses = ready.result()
        self.address, self.regions = addresses.grpc[0], addresses.regions
        self._former_environment = {name: os.environ.get(name) for name in EMULATOR_VARIABLES}
        os.environ.update(dict.fromkeys(EMULATOR_VARIABLES, self.address))
        self._is_running = True
        return self

    def __exit__(self, *exception: object) -> None:
        for name, value in self._former_environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._is_running = False
        self._lifecycle.stop()
        self._thread.join()

    def advance_clock(self, seconds: float) -> None:
        """Move the server's wall clock on, to age its data without waiting."""
        self._clock.advance(seconds)
        if self._is_running:
            self._lifecycle.ask(ClockMoved())

    @contextmanager
    def expect_local(self, region: str) -> Iterator[None]:
        """Raise AssertionError at the end of the block, if a Spanner call in it has needed any other region.

        Meanwhile, calls that name no region count as coming from this one.
        """
        self._ask(StartGuard(region), object)
        try:
            yield
        finally:
            [departures] = self._ask(EndGuard(), list[Departure])
        if departures:
            raise AssertionError("\n".join([f"These calls did not stay in {region}:", *map(_described, departures)]))

    def _ask(self, request: Struct, answer_type: type[T]) -> list[T]:
        return self._lifecycle.ask(request)

    def _run(self, ready: Future[Addresses]) -> None:
        try:
            self._lifecycle.run(ready.set_result)
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)


def _described(departure: Departure) -> str:
    cost = f"{departure.network_ms} ms from {departure.region}, in the partitions {', '.join(departure.partitions)}"
    return f"{departure.statement}\n" + indent(f"{cost}\n{departure.plan}".rstrip(), "    ")
