"""`placemat demo`."""

import signal
import sys
from typing import Annotated

from typer import Option

from placemat.runtime.errors import FailedPrecondition


def demo(
    flights: Annotated[int | None, Option(metavar="N", min=1, help="Load only N flights.  [default: all]")] = None,
    airports: Annotated[int | None, Option(metavar="N", min=1, help="Load only N airports.  [default: all]")] = None,
) -> None:
    """Tour both APIs on real data, with a temporary server, and end in its web console."""
    try:
        from placemat.demo import tour
    except ImportError as error:
        raise FailedPrecondition(
            f"The demo needs Google's clients and two data sets ({error.name} is missing). "
            "Install them with: pip install 'placemat[demo]'"
        ) from error

    # Unwind as Ctrl-C does, so that the server and its folder go too.
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    tour.run(flights, airports)
