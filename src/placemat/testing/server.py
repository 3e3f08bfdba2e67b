"""`placemat.Server`: the real server, on a thread of the calling process."""

import os
import sys
import threading
from asyncio import AbstractEventLoop
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent
from typing import Self, TypeVar, get_args

from msgspec import Struct, convert
from msgspec.structs import replace

from placemat.geo.regions import use_round_trips
from placemat.geo.round_trips import read_round_trips
from placemat.rpc.control_requests import ClockMoved, Departure, EndGuard, StartGuard
from placemat.rpc.limits import Limits
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition
from placemat.server.lifecycle import Lifecycle
from placemat.server.settings import DEFAULT_HOST, EMULATOR_VARIABLES, Addresses, Latency, Settings, StoreUrl
from placemat.testing.controls import Controls

T = TypeVar("T")
PathLike = str | os.PathLike[str]

SPANNER_HELPERS = "google.cloud.spanner_v1._helpers"
# Timestamps end with the year 9999, and the server adds to the present, as for a backup's expiry.
_CLOCK_END = datetime(9000, 1, 1, tzinfo=UTC)


class Server(Controls):
    """A server on free loopback ports, for the length of a `with` block.

    Inside the block, both emulator variables point at it, so Google's clients need no other set-up. It keeps its data
    in memory unless given a `data` folder or a `store`. Each of `regions` gets a port whose callers count as being
    there. The other arguments are as for `placemat serve`; `verbose` logs to the logger `placemat`, at the level INFO.
    While it runs, its `round_trips` hold for every server in the process.
    """

    address: str
    http: str
    regions: dict[str, str]

    def __init__(
        self,
        data: PathLike | None = None,
        *,
        store: str | None = None,
        place_stores: Mapping[str, str] | None = None,
        regions: Iterable[str] = (),
        latency: Latency = "report",
        init: PathLike | Iterable[PathLike] = (),
        strict: bool = False,
        verbose: bool = False,
        round_trips: PathLike | None = None,
        tls_certificate: PathLike | None = None,
        tls_key: PathLike | None = None,
        tls_ca: PathLike | None = None,
        tokens: PathLike | None = None,
        limits: Mapping[str, float] | None = None,
        sqlite_vfs: str | None = None,
    ) -> None:
        if data is not None and store is not None:
            raise ValueError("Give data or store, not both.")
        if place_stores and store is None:
            raise ValueError("place_stores needs a store as well.")
        fixed = Settings(
            data=_path(data),
            store=None if store is None else StoreUrl(store),
            place_stores={place: StoreUrl(url) for place, url in (place_stores or {}).items()},
            ports=(0,),
            http_port=0,
            tls_certificate=_path(tls_certificate),
            tls_key=_path(tls_key),
            tls_ca=_path(tls_ca),
            tokens=_path(tokens),
            limits=convert(limits or {}, Limits),
            logs_calls=verbose,
            sqlite_vfs=sqlite_vfs,
        )
        self._settings = _with_choices(fixed, regions, latency, init, strict)
        self._round_trips = {} if round_trips is None else read_round_trips(Path(round_trips))
        self._clock = Clock()
        self._is_running = False

    def __enter__(self) -> Self:
        self.start()
        self._at_exit = ExitStack()
        self._at_exit.callback(self.stop)
        self._at_exit.enter_context(self.as_emulator())
        return self

    def __exit__(self, *exception: object) -> None:
        self._at_exit.close()

    def start(self) -> None:
        """Start the server, leaving the environment alone."""
        self._start(self._settings)

    def _start(self, settings: Settings) -> None:
        self._lifecycle = Lifecycle(settings, self._clock)
        ready: Future[Addresses] = Future()
        self._thread = threading.Thread(target=self._run, args=(ready,), name="placemat", daemon=True)
        self._thread.start()
        try:
            addresses = ready.result()
        except KeyboardInterrupt:  # A long init would go on, and keep the data folder.
            self.stop()
            raise
        self.address, self.http, self.regions = addresses.grpc[0], addresses.http, addresses.regions
        self._is_running = True

    def stop(self) -> None:
        self._is_running = False
        self._lifecycle.stop()
        self._thread.join()

    def reset(
        self,
        *,
        regions: Iterable[str] = (),
        latency: Latency = "report",
        init: PathLike | Iterable[PathLike] = (),
        strict: bool = False,
    ) -> None:
        """Become as a new `Server` with these arguments, but at the same addresses, so that clients carry on."""
        if self._settings.data is not None or self._settings.store is not None:
            raise FailedPrecondition("Only a server that keeps its data in memory can be reset.")
        if not self._is_running:
            if not hasattr(self, "address"):
                raise FailedPrecondition("The server has never been started.")
            self._start(replace(self._on_former_ports(), init=()))
        self._settings, self._clock = _with_choices(self._settings, regions, latency, init, strict), Clock()
        self.regions = self._lifecycle.reset(self._settings, self._clock)

    def _on_former_ports(self) -> Settings:
        region_ports = {name: _port(address) for name, address in self.regions.items()}
        grpc_port, http_port = _port(self.address), _port(self.http)
        return replace(self._settings, ports=(grpc_port,), http_port=http_port, region_ports=region_ports)

    @property
    def _running(self) -> Lifecycle:
        if not self._is_running:
            raise FailedPrecondition("The server is not running.")
        return self._lifecycle

    @property
    def loop(self) -> AbstractEventLoop:
        """The event loop on whose thread the server runs."""
        return self._lifecycle.loop

    def reload(self) -> None:
        """Read the certificate and the tokens again, as SIGHUP has `placemat serve` do."""
        self._running.reload()

    def variables(self, region: str | None = None) -> dict[str, str]:
        """The environment variables that lead clients and commands here, as callers in one of `regions` if given."""
        if region is not None and region not in self.regions:
            raise ValueError(f"The region {region!r} has no port. Add it to regions, which is {list(self.regions)}.")
        address = self.address if region is None else self.regions[region]
        # gRPC would send even loopback calls to a proxy that the environment names.
        unproxied = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
        return dict.fromkeys(EMULATOR_VARIABLES, address) | {
            "PLACEMAT_ENDPOINT": self._settings.endpoint(address),
            "PLACEMAT_URL": self.http,
            "no_grpc_proxy": f"{unproxied},{DEFAULT_HOST}" if unproxied else DEFAULT_HOST,
        }

    @contextmanager
    def as_emulator(self, region: str | None = None) -> Iterator[None]:
        """Set `variables` for the length of a block, so that the clients made in it come here."""
        # Even under the emulator variable, Spanner's client asks a cloud metadata host for its region, for seconds.
        if (helpers := sys.modules.get(SPANNER_HELPERS)) and vars(helpers).get("_cloud_region") is None:
            vars(helpers)["_cloud_region"] = "global"
        variables = self.variables(region)
        former = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in variables:
                os.environ.pop(name, None)
            os.environ.update(former)

    def advance_clock(self, seconds: float) -> None:
        """Move the server's wall clock on, to age its data without waiting."""
        if not 0 <= seconds <= _CLOCK_END.timestamp() - self._clock.now_micros() / 1e6:
            raise ValueError(
                f"The clock moves only forwards, and no further than the year {_CLOCK_END.year}, so not by {seconds} s."
            )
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
            departures = [each for answer in self._ask(EndGuard(), list[Departure]) for each in answer]
        if departures:
            raise AssertionError("\n".join([f"These calls did not stay in {region}:", *map(_described, departures)]))

    def _ask(self, request: Struct, answer_type: type[T]) -> list[T]:
        # Another server's answers are plain JSON.
        return [convert(answer, answer_type) for answer in self._running.ask(request)]

    def _run(self, ready: Future[Addresses]) -> None:
        try:
            with _using(self._round_trips):
                self._lifecycle.run(ready.set_result)
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)


@contextmanager
def _using(round_trips: Mapping[tuple[str, str], float]) -> Iterator[None]:
    """A server with no times of its own leaves those of the process alone."""
    with ExitStack() as at_exit:
        if round_trips:
            use_round_trips(round_trips)
            at_exit.callback(use_round_trips, {})
        yield


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


def _described(departure: Departure) -> str:
    cost = f"{departure.network_ms} ms from {departure.region}, in the partitions {', '.join(departure.partitions)}"
    return f"{departure.statement}\n" + indent(f"{cost}\n{departure.plan}".rstrip(), "    ")


def _with_choices(
    settings: Settings, regions: Iterable[str], latency: Latency, init: PathLike | Iterable[PathLike], strict: bool
) -> Settings:
    if latency not in get_args(Latency):
        raise ValueError(f"latency must be 'report' or 'real', not {latency!r}")
    return replace(
        settings,
        region_ports=dict.fromkeys([regions] if isinstance(regions, str) else regions, 0),
        real_latency=latency == "real",
        init=tuple(map(Path, [init] if isinstance(init, str | os.PathLike) else init)),
        strict=strict,
    )
