"""What a call costs when the data is kept in PostgreSQL, in the servers and in the engine.

Two servers share the engine. Each workload is run on the instance's home, and again on the other server, which
serves Bigtable's row calls by itself and passes Spanner's on. Both servers' CPU is charged either way.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from bench.harness.figures import Figure
from bench.harness.run import Run
from bench.harness.servers import BRIEF_IDLE_SECONDS, IDLE_SECONDS, Server, installed_postgres
from bench.harness.workload import Table, Workload, new_table
from bench.parts import bigtable, spanner

_BIGTABLE = ("point-read", "scan", "batch-10", "write-64")
_SPANNER = ("point-read", "transaction", "insert")
_SHRINK = 4
_WARM_UP_DIVISOR = 10


def measure(run: Run) -> Iterator[Figure]:
    postgres = installed_postgres()
    if postgres is None:
        run.say("PostgreSQL is not installed")
        return
    with run.contenders([postgres])[-1].start() as engine:
        yield from measure_engine(run, "postgres", f"postgresql://bench@{engine.address}/postgres", [engine])


def measure_engine(run: Run, name: str, url: str, engine: Sequence[Server]) -> Iterator[Figure]:
    placemat = replace(run.placemat, storage=["--store", url])
    seconds = run.sized(2.0, quick=0.2)
    with ExitStack() as stack:
        servers = home, other = [stack.enter_context(placemat.start()) for _ in range(2)]
        for workload in _workloads(run, seconds):
            row = f"{workload.job.api.capitalize()}: {workload.title}"
            run.say(row)
            costs = []
            for caller in (home, other):
                if not run.is_quick:
                    warm_up = workload.shrunk(_WARM_UP_DIVISOR).varied(seconds=workload.job.seconds / _WARM_UP_DIVISOR)
                    replace(stack.enter_context(new_table(warm_up, home)), server=caller).perform(warm_up)
                table = replace(stack.enter_context(new_table(workload, home)), server=caller)
                costs.append(_costs(workload, table, [servers, engine], seconds, run.is_quick))
            (at_home, in_engine), (elsewhere, _) = costs
            yield Figure(name, row, "Servers, called at home", at_home)
            yield Figure(name, row, "Servers, called elsewhere", elsewhere)
            yield Figure(name, row, "Engine", in_engine)


def _workloads(run: Run, seconds: float) -> Iterator[Workload]:
    """A quick run has one of each product."""
    for workload in bigtable.WORKLOADS:
        if workload.name in run.sized(_BIGTABLE, quick=("write-64",)):
            yield workload.shrunk(_SHRINK * run.divisor)
    for other in spanner.WORKLOADS:
        if other.name in run.sized(_SPANNER, quick=("point-read",)):
            yield other if other.adds_rows else other.varied(rows=20_000 // run.divisor, seconds=seconds)


def _costs(
    workload: Workload, table: Table, groups: Sequence[Sequence[Server]], seconds: float, is_quick: bool
) -> list[float]:
    """Each group's microseconds of CPU for a row."""

    def used() -> list[float]:
        time.sleep(BRIEF_IDLE_SECONDS if is_quick else IDLE_SECONDS)  # Servers on an engine are never quite idle.
        return [sum(server.cpu_seconds() for server in group) for group in groups]

    before, rows, started = used(), 0, time.monotonic()
    while not rows or (not workload.writes and time.monotonic() - started < seconds):
        rows += table.perform(workload).rows
    return [(after - earlier) / rows * 1e6 for earlier, after in zip(before, used(), strict=True)]
