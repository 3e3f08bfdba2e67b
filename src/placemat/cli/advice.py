"""`placemat advise`."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import fill, indent
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, connect

if TYPE_CHECKING:
    from placemat.rpc.control_requests import Advice, Cost

_WIDTH = 110
_HEADINGS = {"create": "Create", "drop": "Drop", "alternative": "Alternative", "note": "Note"}


def advise(
    target: Annotated[str, Argument(metavar="DATABASE|INSTANCE")],
    workload: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="A TOML file to use in place of the recorded calls."),
    ] = None,
    output_format: Annotated[Literal["table", "json"], Option("--format", help="How to print the advice.")] = "table",
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Name the indexes that would serve a Spanner database's calls, or a Bigtable instance's table scans."""
    import msgspec

    advised = connect(endpoint).advise(target, workload)
    if output_format == "json":
        print(msgspec.json.format(msgspec.json.encode(advised)).decode())
    elif advised:
        print("\n\n".join("\n".join(_lines(advice)) for advice in advised))
    else:
        print(f"No {'query of the workload' if workload else 'recorded query'} would gain from an index.")


def _lines(advice: "Advice") -> Iterator[str]:
    if advice.statement and not advice.costs:
        yield "Run once:" if advice.executions == 1 else f"Run {advice.executions:,} times:"
        yield indent(advice.statement, "    ")
    if advice.kind == "index":
        yield advice.reason
    else:
        heading = _HEADINGS.get(advice.kind, f"Only if {advice.depends_on_unique} is unique")
        yield fill(f"{heading}: {advice.reason}", _WIDTH, break_on_hyphens=False)
    if advice.remedy:
        yield indent(advice.remedy, "    ")
    if advice.costs:
        yield from _table(advice.costs)


def _table(costs: "list[Cost]") -> Iterator[str]:
    """Each statement heads its own rows, as it may be too long for a column."""
    row = "    {:<24}{:<8}{:>11}{:>11}{:>10}{:>13}{:>12}".format
    yield row("region", "mode", "calls", "ms before", "ms after", "rows before", "rows after")
    statement = None
    for cost in costs:
        if cost.statement != statement:
            yield f"  {(statement := cost.statement)}"
        figures = (cost.calls, cost.before_ms, cost.after_ms, cost.before_rows, cost.after_rows)
        yield row(cost.region, cost.mode, *(f"{figure:,}" for figure in figures))
