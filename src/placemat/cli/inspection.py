"""`placemat check` and `placemat views`."""

import typer

from placemat.cli.endpoint import DEFAULT_ENDPOINT, Endpoint, connect
from placemat.client.wording import counted


def check(endpoint: Endpoint = DEFAULT_ENDPOINT) -> None:
    """Recompute every view and index from its source. Exits with 1 if any differs."""
    reports = connect(endpoint).check()
    for report in reports:
        verdict = counted(report.difference_count, "difference") if report.difference_count else "ok"
        print(f"{report.subject}: {counted(report.rows, 'row')}, {verdict}")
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
        size = f"{counted(view.rows, 'row')}, {counted(view.size_bytes, 'byte')}"
        print(f"  {size}, {counted(view.skipped_rows, 'source row')} skipped")
        for key, cause in view.skipped.items():
            print(f"    {key}: {cause}")
    if not statuses:
        print("There are no materialized views.")
