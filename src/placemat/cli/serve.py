"""`placemat serve`."""

import json
import os
import signal
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from placemat.cli import options
from placemat.rpc.limits import Limits
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.server.settings import (
    DEFAULT_DATA_FOLDER,
    DEFAULT_HOST,
    DEFAULT_HTTP_PORT,
    DEFAULT_PORTS,
    Addresses,
    Settings,
    StoreUrl,
)

_MAX_PORT = 65535


def _data_folder(text: str) -> Path:
    if not text:  # As from a shell variable that is not set. `Path` would make it the current folder.
        raise InvalidArgument("--data cannot be empty.")
    return Path(text)


def serve(
    context: Context,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", parser=_data_folder, help=f"Keep the data here.  [default: ./{DEFAULT_DATA_FOLDER}]"),
    ] = None,
    memory: Annotated[bool, Option("--memory", help="Keep nothing on disk.")] = False,
    store: Annotated[
        str | None, Option(metavar="URL", show_default=False, help="Keep the data in this PostgreSQL database.")
    ] = None,
    advertise: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where the other servers on that store reach this one.")
    ] = None,
    lease_seconds: Annotated[
        float, Option(metavar="N", min=0.1, help="How long a silent server on that store keeps its instances.")
    ] = 5.0,
    host: Annotated[str, Option(metavar="ADDRESS", help="Listen on this address.")] = DEFAULT_HOST,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=_MAX_PORT,
            help="Serve gRPC on this port alone, instead of 8086 and 9010. With 0, every port is a free one.",
        ),
    ] = None,
    http_port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=_MAX_PORT, help=f"Serve HTTP on this port instead of {DEFAULT_HTTP_PORT}."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer HTTP under this host name too. May be repeated.")
    ] = None,
    tls_certificate: Annotated[
        Path | None, Option(metavar="FILE", help="Serve every port over TLS, with this PEM certificate chain.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    tls_ca: Annotated[
        Path | None, Option(metavar="FILE", help="The authority that vouches for the other servers on the store.")
    ] = None,
    tokens: Annotated[
        Path | None, Option(metavar="FILE", help="Admit only the holders of these tokens, and enforce IAM policies.")
    ] = None,
    allow_anonymous: Annotated[
        bool, Option(show_default=False, help="Listen beyond loopback without TLS and tokens, open to anyone.")
    ] = False,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=PORT]",
            help="Open a further port whose callers count as being in this region. May be repeated.",
        ),
    ] = None,
    latency: options.LatencyOption = "report",
    round_trips: options.RoundTrips = None,
    init: options.Init = None,
    strict: options.Strict = False,
    verbose: options.Verbose = False,
    ready_file: Annotated[
        Path | None, Option(metavar="FILE", help="Write the addresses here once calls are accepted.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Run the server until SIGINT, SIGTERM or SIGHUP. With TLS or tokens, SIGHUP reads those again instead.

    Each option is also a variable, and a key in placemat.toml.

    \b
    Examples:
      placemat serve
      placemat serve --memory --init schema.sql --verbose
      placemat serve --region europe-west1 --latency real
    """
    from placemat.cli.process import prepare_process, tune_interpreter

    prepare_process(round_trips, verbose)

    from placemat.runtime.clock import Clock
    from placemat.server.lifecycle import Lifecycle

    home = _choose_home(context)
    ports = DEFAULT_PORTS if port is None else (port,)
    place_stores = options.file_setting(context, "stores") or {}
    has_lease = _source(context, "lease_seconds") != "DEFAULT"
    for name, is_given in (("[stores]", place_stores), ("--advertise", advertise), ("--lease-seconds", has_lease)):
        if is_given and store is None:
            raise InvalidArgument(f"{name} needs --store as well.")
    if tls_certificate is None and _source(context, "tls_ca") == "ENVIRONMENT":
        tls_ca = None  # The same variable tells the other commands whom to trust.
    settings = Settings(
        data=data or DEFAULT_DATA_FOLDER if home == "data" else None,
        store=StoreUrl(store) if store and home == "store" else None,
        place_stores={place: StoreUrl(url) for place, url in place_stores.items() if home == "store"},
        advertise=advertise,
        lease_seconds=lease_seconds,
        host=host,
        ports=ports,
        http_port=(0 if port == 0 else DEFAULT_HTTP_PORT) if http_port is None else http_port,
        http_hosts=tuple(allow_host or ()),
        tls_certificate=tls_certificate,
        tls_key=tls_key,
        tls_ca=tls_ca,
        tokens=tokens,
        allow_anonymous=allow_anonymous,
        limits=options.file_setting(context, "limits") or Limits(),
        region_ports=_region_ports(region or [], ports[0]),
        real_latency=latency == "real",
        strict=strict,
        init=tuple(init or ()),
        logs_calls=verbose,
    )
    lifecycle = Lifecycle(settings, Clock())
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        lifecycle.loop.add_signal_handler(stop_signal, lifecycle.stop)
    if tokens or tls_certificate:
        lifecycle.loop.add_signal_handler(signal.SIGHUP, lifecycle.reload_on_signal)
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        lifecycle.loop.add_signal_handler(signal.SIGHUP, lifecycle.stop)

    def on_ready(addresses: Addresses) -> None:
        tune_interpreter(lifecycle.loop)
        if ready_file is not None:
            _write_ready_file(ready_file, addresses)
        print(_greeting(settings, addresses), flush=True)

    lifecycle.run(on_ready)
    if ready_file is not None:
        ready_file.unlink(missing_ok=True)


def _source(context: Context, name: str) -> str | None:
    source = context.get_parameter_source(name)
    return source.name if source else None


def _choose_home(context: Context) -> str:
    """The three homes for data are one setting, so `--memory` overrides a `data` in the file."""
    sources = {name: _source(context, name) for name in ("data", "memory", "store")}
    for level in ("COMMANDLINE", "ENVIRONMENT", "DEFAULT_MAP"):
        given = [name for name, source in sources.items() if source == level and context.params[name]]
        if len(given) > 1:
            raise InvalidArgument(f"Give --{given[0]} or --{given[1]}, not both.")
        if given:
            return given[0]
    return "data"


def _region_ports(regions: list[str], main_port: int) -> dict[str, int]:
    """Regions that name no port take those after the main one, in order."""
    ports: dict[str, int] = {}
    for position, option in enumerate(regions, start=1):
        name, has_port, port = option.partition("=")
        if has_port and not (port.isdecimal() and int(port) <= _MAX_PORT):
            raise InvalidArgument(f"--region {option}: the port must be a number from 0 to {_MAX_PORT}.")
        if name in ports:
            raise InvalidArgument(f"--region {name} is given twice.")
        ports[name] = int(port) if has_port else main_port + position if 0 < main_port <= _MAX_PORT - position else 0
    return ports


def _write_ready_file(path: Path, addresses: Addresses) -> None:
    ready = {"pid": os.getpid(), "grpc": addresses.grpc[0], "http": addresses.http, "regions": addresses.regions}
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")  # In a shared folder, nobody can lay a link there.
    try:
        draft.write_text(json.dumps(ready))
        draft.replace(path)
    except OSError as error:
        raise FailedPrecondition(f"Cannot write the ready file {path}: {error.strerror}.") from error


def _greeting(settings: Settings, addresses: Addresses) -> str:
    # Under the emulator variables, Google's clients use neither TLS nor a token.
    ways_in = {"BIGTABLE_EMULATOR_HOST": addresses.grpc[-1], "SPANNER_EMULATOR_HOST": addresses.grpc[0]}
    if settings.tls_certificate or settings.tokens:
        ways_in = {"PLACEMAT_ENDPOINT": settings.endpoint(addresses.grpc[0])}
    return "\n".join(
        [
            f"Placemat is ready, with its data in {settings.data or ('PostgreSQL' if settings.store else 'memory')}.",
            *(f"  export {variable}={address}" for variable, address in ways_in.items()),
            *(f"Callers of {address} are in {name}." for name, address in addresses.regions.items()),
            f"Console: {addresses.http}",
        ]
    )
