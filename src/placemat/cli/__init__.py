"""The `placemat` command. Each subcommand imports what it needs only when it runs, to keep start-up short."""

from typing import Annotated

import typer

from placemat.cli.advice import advise
from placemat.cli.backup import backup, restore
from placemat.cli.costs import costs
from placemat.cli.demo import demo
from placemat.cli.exec import execute
from placemat.cli.faults import fault
from placemat.cli.inspection import check, views
from placemat.cli.migrate import migrate
from placemat.cli.options import FROM_VARIABLES
from placemat.cli.residency import residency
from placemat.cli.serve import serve
from placemat.cli.sql import sql
from placemat.cli.transfer import export_table, import_table
from placemat.runtime.errors import StatusError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(context_settings=FROM_VARIABLES)(serve)
app.command("exec", context_settings=FROM_VARIABLES | {"allow_interspersed_args": False})(execute)
app.command()(demo)
app.command()(sql)
app.command("import")(import_table)
app.command("export")(export_table)
app.add_typer(fault, name="fault")
app.command()(views)
app.command()(check)
app.command()(residency)
app.command()(advise)
app.command()(costs)
app.command(context_settings=FROM_VARIABLES)(migrate)
app.command()(backup)
app.command()(restore)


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
    """One durable server for the gRPC APIs of Cloud Bigtable and Cloud Spanner.

    \b
    Examples:
      placemat demo                              a tour on real data
      placemat serve                             a server that keeps its data
      placemat exec --init schema.sql -- pytest  a throw-away server for one command
    """


def main() -> None:
    try:
        app(prog_name="placemat")
    except StatusError as error:
        raise SystemExit(f"placemat: {error.message}") from None
