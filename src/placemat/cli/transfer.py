"""`placemat import` and `placemat export`."""

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, Target
from placemat.client.wording import counted, printable

if TYPE_CHECKING:
    from placemat.client.transfer.loaders import Progress

File = Annotated[Path, Argument(help="Its ending gives the format: .csv, .tsv, .jsonl or .parquet.")]


def import_table(
    target: Target,
    table: str,
    file: File,
    key: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The key of a new Spanner table, or the Bigtable row key. A list takes commas."),
    ] = None,
    family: Annotated[str | None, Option(metavar="NAME", help="The Bigtable family for the columns.")] = None,
    skip: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave this column out.")] = None,
    null: Annotated[
        str | None, Option(metavar="TEXT", help="Text that means NULL in every column, such as NA.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="If it is not UTF-8, such as cp1252.")] = None,
    separator: Annotated[str | None, Option(metavar="CHARACTER", help="If not a comma, semicolon, tab or bar.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, Option(help="The mark before the decimals.")] = None,
    dates: Annotated[Literal["day-first", "month-first"] | None, Option(help="How to read 01/02/2024.")] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Load a CSV, JSON Lines or Parquet file into a table.

    A missing table is created, and so is a missing database that is named in full.
    """
    from placemat.cli.remote import session_with
    from placemat.client.transfer.importing import check_file, import_file
    from placemat.client.transfer.sources import ImportOptions
    from placemat.sql.dialect import Dialect

    separator = "\t" if separator == "\\t" else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise typer.BadParameter("Give one character, other than a quote or a line end.", param_hint="--separator")
    options = ImportOptions(
        key=_names(key),
        family=family,
        skip=_names(skip),
        null=null,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        dates=dates,
    )
    check_file(file)  # Before a database is made for it.
    started = monotonic()
    with _long_job(), session_with(endpoint, target, create=Dialect.SPANNER) as session, _progress() as progress:
        imported = import_file(session, table, file, options, progress, overlap=True)
    summary = f"Imported {counted(imported.rows, 'row')} into {imported.table} in {monotonic() - started:.1f} s."
    print(printable("\n".join(filter(None, [imported.created, *imported.notes, summary])), keep="\n"))


def export_table(
    target: Target,
    table: str,
    file: File,
    latest: Annotated[
        bool, Option("--latest", help="For Bigtable, write a row to a line, with only the newest version of each cell.")
    ] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Write a table or a view to a CSV, JSON Lines or Parquet file."""
    from placemat.cli.remote import session_with
    from placemat.client.transfer.exporting import export_file

    started = monotonic()
    with _long_job(), session_with(endpoint, target) as session, _progress() as progress:
        exported = export_file(session, table, file, latest, progress)
    print(f"Exported {counted(exported.count, exported.unit)} to {file} in {monotonic() - started:.1f} s.")


def _names(lists: list[str] | None) -> list[str]:
    return [name for each in lists or () for name in each.split(",")]


@contextmanager
def _long_job() -> Iterator[None]:
    """`kill` and `timeout` act as Ctrl-C does: an import says how far it got, and an export leaves nothing behind."""
    handler, thresholds = signal.signal(signal.SIGTERM, signal.default_int_handler), gc.get_threshold()
    gc.set_threshold(200_000)  # Batches hold many objects and no cycles. The default would double an export's time.
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        gc.set_threshold(*thresholds)


@contextmanager
def _progress() -> Iterator["Progress"]:
    """A bar on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def show(activity: str, count: int, share: float | None) -> None:
            bar.update(
                task, description=f"{activity} {count:,}", total=None if share is None else 1, completed=share or 0
            )

        yield show
