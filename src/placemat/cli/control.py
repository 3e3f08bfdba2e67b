"""The commands that look into a running server, or make it misbehave."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from placemat.server.settings import DEFAULT_HOST, DEFAULT_PORTS, EMULATOR_VARIABLES

if TYPE_CHECKING:
    from placemat.testing.controls import Controls

Endpoint = Annotated[
    str, Option(metavar="HOST:PORT", envvar=["PLACEMAT_ENDPOINT", *EMULATOR_VARIABLES], help="The server to ask.")
]
Rate = Annotated[float, Option(metavar="SHARE", help="The share to affect, from 0 to 1.")]

DEFAULT_ENDPOINT = f"{DEFAULT_HOST}:{DEFAULT_PORTS[0]}"

fault = typer.Typer(no_args_is_help=True, help="Make the server misbehave, to test retries and failover.")


def connect(endpoint: str) -> "Controls":
    from placemat.cli.remote import Remote

    return Remote(endpoint)


@fault.command()
def isolate(cluster: str, endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Cut a Bigtable cluster's replication, while it goes on serving calls."""
    print(f"Isolated {connect(endpoint).isolate(cluster)}.")


@fault.command()
def down(target: Annotated[str, Argument(metavar="CLUSTER|PARTITION")], endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Make a Bigtable cluster or a Spanner partition UNAVAILABLE."""
    print(f"Took down {connect(endpoint).down(target)}.")


@fault.command()
def pause(view: str, endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Hold a materialized view back, so that it goes stale."""
    print(f"Paused {connect(endpoint).pause(view)}.")


@fault.command()
def abort(database: str, endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Abort the first attempt of each read-write transaction in a Spanner database."""
    print(f"Aborting first attempts in {connect(endpoint).abort(database)}.")


@fault.command()
def inject(
    method: Annotated[str, Argument(help="Such as ReadRows, or Spanner/Commit.")],
    code: Annotated[str | None, Option(metavar="STATUS", help="Fail with this status, such as UNAVAILABLE.")] = None,
    delay: Annotated[float, Option(metavar="SECONDS", help="Wait this long first.")] = 0.0,
    rate: Rate = 1.0,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Delay the calls to a method, or fail them before they run."""
    print(f"Injecting into {connect(endpoint).inject(method, code=code, delay_seconds=delay, rate=rate)}.")


@fault.command()
def entries(
    rate: Rate,
    code: Annotated[str, Option(metavar="STATUS", help="Fail with this status.")] = "UNAVAILABLE",
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Fail some entries of every MutateRows call, and apply the rest."""
    connect(endpoint).fail_entries(rate, code)
    print(f"Failing {rate:.0%} of batch entries.")


@fault.command()
def clear(endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """End every fault."""
    connect(endpoint).clear_faults()
    print("Cleared all faults.")


def check(endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Recompute every view and index from its source. Exits with 1 if any differs."""
    reports = connect(endpoint).check()
    for report in reports:
        verdict = f"{report.difference_count:,} differences" if report.difference_count else "ok"
        print(f"{report.subject}: {report.rows:,} rows, {verdict}")
        for difference in report.differences:
            print(f"  {difference}")
    if not reports:
        print("There is nothing to check.")
    raise typer.Exit(any(report.difference_count for report in reports))


def views(endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Show each materialized view's lag, size and skipped rows."""
    statuses = connect(endpoint).views()
    for view in statuses:
        print(f"{view.view} on {view.cluster}: {view.state}, {view.lag_seconds:.1f} s behind")
        print(f"  {view.rows:,} rows, {view.size_bytes:,} bytes, {view.skipped_rows:,} source rows skipped")
        for key, cause in view.skipped.items():
            print(f"    {key}: {cause}")
    if not statuses:
        print("There are no materialized views.")
