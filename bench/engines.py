"""What a call costs on a shared engine, in the servers and in the engine: `python -m bench.engines`.

Two servers share the engine. Each workload is run on the instance's home, and again on the other server, which
serves Bigtable's row calls by itself and passes Spanner's on. Both servers' CPU is charged either way.
"""

import argparse
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import psutil
from msgspec.structs import replace as vary

from bench import report, spanner, tools
from bench.measure import Table, new_table
from bench.servers import IDLE_SECONDS, Placemat, Server, spanner_peers
from bench.workloads import WORKLOADS, Workload

_NAMES = ("point-read", "scan", "batch-10", "write-64", "spanner-point-read", "spanner-transaction", "spanner-insert")
_SHRINK = 4
_WARM_UP_DIVISOR = 10


def _workloads() -> Iterator[Workload]:
    yield from (workload.shrunk(_SHRINK) for workload in WORKLOADS if workload.name in _NAMES)
    for workload in spanner.WORKLOADS:
        if workload.name in _NAMES:
            yield workload if workload.adds_rows else replace(workload, job=vary(workload.job, rows=20_000, seconds=2))


def _cost(workload: Workload, table: Table, groups: list[list[Server]]) -> list[float]:
    """Each group's microseconds of CPU for a row."""

    def used() -> list[float]:
        time.sleep(IDLE_SECONDS)  # Servers on an engine are never quite idle.
        return [sum(server.cpu_seconds() for server in group) for group in groups]

    before, rows, started = used(), 0, time.monotonic()
    while not rows or (not workload.writes and time.monotonic() - started < 2):
        rows += table.perform(workload).rows
    return [(after - earlier) / rows * 1e6 for earlier, after in zip(before, used(), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--placemat", type=shlex.split, default=[sys.executable, "-m", "placemat"], metavar="COMMAND")
    parser.add_argument("--store", metavar="URL", help="an empty database to use, instead of starting PostgreSQL")
    parser.add_argument("--pid", type=int, action="append", default=[], help="each postmaster behind --store")
    options = parser.parse_args()
    tools.build()
    with ExitStack() as stack:
        engine = [Server("", psutil.Process(pid)) for pid in options.pid]
        if options.store is None:
            postgres = next(peer for peer in spanner_peers() if peer.name == "PostgreSQL")
            engine = [stack.enter_context(postgres.start(in_memory=False))]
        placemat = Placemat(options.placemat, store=options.store or f"postgresql://bench@{engine[0].address}/postgres")
        servers = home, other = [stack.enter_context(placemat.start(in_memory=False)) for _ in range(2)]
        lines = []
        for workload in _workloads():
            costs = []
            for caller in (home, other):
                warm_up = workload.shrunk(_WARM_UP_DIVISOR)
                replace(stack.enter_context(new_table(warm_up, home)), server=caller).perform(warm_up)
                table = replace(stack.enter_context(new_table(workload, home)), server=caller)
                costs.append(_cost(workload, table, [servers, engine]))
            (at_home, in_engine), (elsewhere, _) = costs
            product = workload.job.api.capitalize()
            lines.append([f"{product}: {workload.title}", *(f"{cost:.1f}" for cost in (at_home, elsewhere, in_engine))])
    print(
        report.table(["CPU for each row, µs", "Servers, called at home", "Servers, called elsewhere", "Engine"], lines)
    )


if __name__ == "__main__":
    main()
