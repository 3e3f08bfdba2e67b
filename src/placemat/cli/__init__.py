"""The `placemat` command. Each subcommand imports what it needs only when it runs, to keep start-up short."""

from typing import Annotated

import typer

from placemat.cli import control
from placemat.cli.advice import advise
from placemat.cli.demo import demo
from placemat.cli.residency import residency
from placemat.cli.serve import serve
from placemat.runtime.errors import StatusError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(serve)
app.command()(demo)
app.add_typer(control.fault, name="fault")
app.command()(control.views)
app.command()(control.check)
app.command()(residency)
app.command()(advise)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        from placemat.runtime import wire

        build = "not compiled" if wire.__file__.endswith(".py") else "compiled"
        print(f"placemat {version('placemat')} (hot modules {build})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """One durable server for the gRPC APIs of Cloud Bigtable and Cloud Spanner."""


def main() -> None:
    try:
        app(prog_name="placemat")
    except StatusError as error:
        raise SystemExit(f"placemat: {error.message}") from None
