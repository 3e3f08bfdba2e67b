"""`placemat residency`."""

from typing import Annotated

import typer
from typer import Option

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, connect


def residency(
    database: str,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if placed data leaves its placement.")] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Show which partitions hold copies of each column of a Spanner database."""
    columns = connect(endpoint).residency(database)
    lines = [("COLUMN", "THROUGH", "PARTITIONS", "")]
    for column in columns:
        for at, copy in enumerate(column.copies):
            flag = "leaves its placement" if copy.leaves_placement else ""
            lines.append(("" if at else column.name, f"{copy.through} {copy.index}", ",".join(copy.partitions), flag))
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    leaving = [column.name for column in columns if column.leaves_placement]
    print(f"\nCopied out of their placement: {', '.join(leaving)}." if leaving else "\nNo data leaves its placement.")
    raise typer.Exit(strict and bool(leaving))
