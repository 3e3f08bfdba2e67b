"""`placemat fault`."""

from typing import Annotated

from typer import Argument, Option, Typer

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, connect

Rate = Annotated[float, Option(metavar="SHARE", help="The share to affect, from 0 to 1.")]

fault = Typer(no_args_is_help=True, help="Make the server misbehave, to test retries and failover.")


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
