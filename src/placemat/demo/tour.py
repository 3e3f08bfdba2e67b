"""The demo from start to finish."""

import os
import sys
import time

from placemat.demo import airports, datasets, designs, flights, screen
from placemat.demo.clients import keep_clients_on_loopback
from placemat.demo.server import RunningServer, temporary_server
from placemat.server.settings import DEFAULT_DATA_FOLDER, DEFAULT_HOST, DEFAULT_HTTP_PORT, DEFAULT_PORTS


def run(flight_limit: int | None, airport_limit: int | None) -> None:
    started = time.perf_counter()
    keep_clients_on_loopback()
    with temporary_server(airports.REGIONS) as server:
        # These two variables are all that an application needs.
        os.environ["BIGTABLE_EMULATOR_HOST"] = os.environ["SPANNER_EMULATOR_HOST"] = server.address
        screen.chapter("Placemat")
        screen.say(
            "Placemat is one server that speaks the APIs of Cloud Bigtable and Cloud Spanner, and keeps its data on "
            "disk. It lets you see whether an index is right, and what it costs, on your own machine."
        )
        screen.say(
            f"A server is now running at {server.address}. Every call below goes through Google's own Python "
            "clients, and every figure comes from this run."
        )
        screen.say(datasets.CREDITS)
        flights.show(server.address, flight_limit)
        airports.show(server, airport_limit)
        seconds = time.perf_counter() - started
        _offer_console(server)

    spanner_port, bigtable_port = DEFAULT_PORTS
    screen.chapter("Run your own")
    screen.say(
        f"The tour took {screen.duration(seconds)}. Its server is stopped and its data deleted. This starts one that "
        f"keeps its data in ./{DEFAULT_DATA_FOLDER}, with the console at http://{DEFAULT_HOST}:{DEFAULT_HTTP_PORT}:"
    )
    screen.code("placemat serve")
    screen.say("Then point your application at it, with no change to its code:")
    screen.code(
        f"export BIGTABLE_EMULATOR_HOST={DEFAULT_HOST}:{bigtable_port}",
        f"export SPANNER_EMULATOR_HOST={DEFAULT_HOST}:{spanner_port}",
    )
    screen.say("To call from Europe, add --region europe-west1 and use the extra port that it prints.")


def _offer_console(server: RunningServer) -> None:
    screen.chapter("Look around")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        screen.say("Run placemat demo in a terminal, and it waits here with this data open in the web console.")
        return
    screen.say("The flights and the airports are still loaded. Open the web console:")
    screen.code(server.console)
    screen.say(
        "Choose by_place, then SQL, and run this from europe-west1 and from asia-east1. The map shows where each "
        "call goes."
    )
    screen.code(designs.GLOBAL_AND_LOCAL.query)
    screen.say("Press Enter when you have finished.")
    sys.stdin.readline()
