"""`placemat serve`."""

import gc
import json
import logging
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from placemat.geo.regions import use_round_trips
from placemat.geo.round_trips import read_round_trips
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.server.settings import DEFAULT_DATA_FOLDER, DEFAULT_HOST, DEFAULT_PORTS, Addresses, Latency, Settings

_MAX_PORT = 65535
_OPEN_FILES = 10_240


def serve(
    data: Annotated[
        Path | None,
        Option(metavar="DIR", envvar="PLACEMAT_DATA", help=f"Keep the data here.  [default: ./{DEFAULT_DATA_FOLDER}]"),
    ] = None,
    memory: Annotated[bool, Option("--memory", envvar="PLACEMAT_MEMORY", help="Keep nothing on disk.")] = False,
    host: Annotated[
        str, Option(metavar="ADDRESS", envvar="PLACEMAT_HOST", help="Listen on this address.")
    ] = DEFAULT_HOST,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=_MAX_PORT,
            envvar="PLACEMAT_PORT",
            help="Serve gRPC on this port alone, instead of 8086 and 9010. With 0, every port is a free one.",
        ),
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=PORT]",
            envvar="PLACEMAT_REGION",
            help="Open a further port whose callers count as being in this region. May be repeated.",
        ),
    ] = None,
    latency: Annotated[
        Latency,
        Option(envvar="PLACEMAT_LATENCY", help="Only report each call's modelled network time, or spend it too."),
    ] = "report",
    round_trips: Annotated[
        Path | None,
        Option(metavar="FILE", envvar="PLACEMAT_ROUND_TRIPS", help="Your own times between regions, in TOML."),
    ] = None,
    ready_file: Annotated[
        Path | None,
        Option(metavar="FILE", envvar="PLACEMAT_READY_FILE", help="Write the addresses here once calls are accepted."),
    ] = None,
) -> None:
    """Run the server until SIGINT or SIGTERM."""
    if round_trips is not None:  # First, so that no import can work out a cost from the built-in times.
        use_round_trips(read_round_trips(round_trips))

    from placemat.runtime.clock import Clock
    from placemat.server.lifecycle import Lifecycle

    if memory and data is not None:
        raise InvalidArgument("Give --data or --memory, not both.")
    ports = DEFAULT_PORTS if port is None else (port,)
    settings = Settings(
        data=None if memory else data or DEFAULT_DATA_FOLDER,
        host=host,
        ports=ports,
        region_ports=_region_ports(region or [], ports[0]),
        real_latency=latency == "real",
    )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _allow_many_files()
    lifecycle = Lifecycle(settings, Clock())
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        lifecycle.loop.add_signal_handler(stop_signal, lifecycle.stop)

    def on_ready(addresses: Addresses) -> None:
        _tune_interpreter()
        if ready_file is not None:
            _write_ready_file(ready_file, addresses)
        print(_greeting(settings, addresses), flush=True)

    lifecycle.run(on_ready)
    if ready_file is not None:
        ready_file.unlink(missing_ok=True)


def _region_ports(options: list[str], main_port: int) -> dict[str, int]:
    """Regions that name no port take those after the main one, in order."""
    ports: dict[str, int] = {}
    for position, option in enumerate(options, start=1):
        name, has_port, port = option.partition("=")
        if has_port and not (port.isdecimal() and int(port) <= _MAX_PORT):
            raise InvalidArgument(f"--region {option}: the port must be a number from 0 to {_MAX_PORT}.")
        if name in ports:
            raise InvalidArgument(f"--region {name} is given twice.")
        ports[name] = int(port) if has_port else main_port + position if 0 < main_port <= _MAX_PORT - position else 0
    return ports


def _allow_many_files() -> None:
    """Each open store takes five descriptors, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _tune_interpreter() -> None:
    # Batches make many short-lived objects and few cycles, so the default collects far too often.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # A thread that has finished a sync should not wait 5 ms to say so.
    sys.setswitchinterval(0.001)


def _write_ready_file(path: Path, addresses: Addresses) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps({"pid": os.getpid(), "grpc": addresses.grpc[0], "regions": addresses.regions}))
        draft.replace(path)
    except OSError as error:
        raise FailedPrecondition(f"Cannot write the ready file {path}: {error.strerror}.") from error


def _greeting(settings: Settings, addresses: Addresses) -> str:
    return "\n".join(
        [
            f"Placemat is ready, with its data in {settings.data or 'memory'}.",
            f"  export BIGTABLE_EMULATOR_HOST={addresses.grpc[-1]}",
            f"  export SPANNER_EMULATOR_HOST={addresses.grpc[0]}",
            *(f"Callers of {address} are in {name}." for name, address in addresses.regions.items()),
        ]
    )
