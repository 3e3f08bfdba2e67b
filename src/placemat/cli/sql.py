"""`placemat sql`."""

import sys
from io import StringIO
from typing import Annotated, Literal

import typer
from typer import Option

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, Target
from placemat.cli.shell import Format
from placemat.runtime.errors import InvalidArgument


def sql(
    target: Target,
    command: Annotated[
        list[str] | None, Option("--command", "-c", metavar="STATEMENT", help="Run this and exit. May be repeated.")
    ] = None,
    region: Annotated[str | None, Option(metavar="NAME", help="Run statements as a caller in this region.")] = None,
    output_format: Annotated[Format, Option("--format", help="How to write rows.")] = "table",
    create: Annotated[
        Literal["googlesql", "postgresql"] | None,
        Option(help="Create the database in this dialect if it is missing. Name it in full."),
    ] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Run SQL: in a shell, from -c, or from a script on standard input."""
    from placemat.cli.remote import session_with
    from placemat.cli.shell.display import Display
    from placemat.cli.shell.interpreter import Interpreter
    from placemat.client.targets import DIALECTS

    with session_with(endpoint, target, DIALECTS[create] if create else None, region) as session:
        if create and not session.dialect.is_spanner:
            raise InvalidArgument(
                f"--create makes a Spanner database, but {target} names a Bigtable instance. "
                "Name the database in full: projects/P/instances/I/databases/D."
            )
        if create and session.dialect is not DIALECTS[create]:
            raise InvalidArgument(f"{target} exists in the other dialect. Leave out --create {create} to use it.")
        interpreter = Interpreter(session, Display(output_format))
        if command or not sys.stdin.isatty():
            scripts = [StringIO(each) for each in command] if command else [sys.stdin]
            raise typer.Exit(0 if interpreter.run_scripts(scripts, name_lines=not command) else 1)
        from placemat.cli.shell.prompt import converse

        converse(interpreter)
