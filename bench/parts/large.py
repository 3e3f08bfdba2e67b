"""Memory and start-up with ten million rows stored.

One process loads a table and then scans it, so the scan's figure includes whatever the load left in memory. That
process is then killed, and others are started on its folder.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from msgspec.structs import replace as vary

from bench.harness.figures import Figure, at_most
from bench.harness.programs import BenchmarkError, Job, Outcome, scratch_folder
from bench.harness.run import Run
from bench.harness.servers import POLL_SECONDS, Placemat, Server
from bench.harness.workload import Table

_MEMORY_GOAL_MB = at_most(300)
_START_GOAL_SECONDS = at_most(0.4)

# Keys ascend and there is no index, so that loading takes a minute and not five.
_LOADS = {
    "bigtable": (Job("create-table"), Job("mutate-rows", concurrency=2, sequential=True)),
    "spanner": (Job("create-bare-table"), Job("insert", concurrency=2, sequential=True)),
}


def measure(run: Run) -> Iterator[Figure]:
    rows = run.sized(10_000_000, quick=50_000)
    for api, (create, load) in _LOADS.items():
        if run.wants(api):
            yield from _measure_folder(run, api, create, vary(load, rows=rows))


def _measure_folder(run: Run, api: str, create: Job, load: Job) -> Iterator[Figure]:
    column = api.capitalize()
    run.say(f"{column}: loading and scanning {load.rows:,} rows")
    with scratch_folder() as folder:
        placemat = replace(run.placemat, storage=["--data", str(folder)])
        with placemat.start() as server:
            table = Table(server, "large", api)
            table.run(create)
            loaded, loading_mb = _with_peak_mb(server, lambda: table.run(load))
            scanned, scanning_mb = _with_peak_mb(server, lambda: table.run(Job("count")))
        if not load.rows == loaded.rows == scanned.rows:
            raise BenchmarkError(f"of {load.rows} rows, {loaded.rows} were written and {scanned.rows} were read")
        size_bytes = sum(file.stat().st_size for file in folder.rglob("*"))
        read = vary(load, operation="point-read", concurrency=1)
        starts, cpus, answers = zip(*(_time_start(placemat, api, read) for _ in range(run.rounds)), strict=True)
    yield Figure("large", "Data folder", column, size_bytes / 1e6, "MB")
    yield Figure("large", "Rows loaded a second", column, loaded.rows / loaded.seconds)
    yield Figure("large", "Rows scanned a second", column, scanned.rows / scanned.seconds)
    yield Figure("large", "Peak memory during the load", column, loading_mb, "MB")
    yield Figure("large", "Peak memory during a full scan", column, scanning_mb, "MB", _MEMORY_GOAL_MB)
    yield Figure.median_of("large", "Start, until it accepts calls", column, starts, "s", goal=_START_GOAL_SECONDS)
    yield Figure.median_of("large", "Start, CPU until then", column, cpus, "s")
    yield Figure.median_of("large", "Start, until a new client has read a row", column, answers, "s")


def _with_peak_mb(server: Server, work: Callable[[], Outcome]) -> tuple[Outcome, float]:
    """Return the outcome, and the most memory that the server had resident meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        working, peak_bytes = thread.submit(work), 0
        while not working.done():
            wait([working], POLL_SECONDS)
            peak_bytes = max(peak_bytes, server.process.memory_info().rss)
        return working.result(), peak_bytes / 1e6


def _time_start(placemat: Placemat, api: str, read: Job) -> tuple[float, float, float]:
    started = time.perf_counter()
    with placemat.start() as server:
        ready, cpu_seconds = time.perf_counter(), server.cpu_seconds()
        if Table(server, "large", api).run(read).rows != 1:
            raise BenchmarkError("a row is missing after a restart")
        return ready - started, cpu_seconds, time.perf_counter() - started
