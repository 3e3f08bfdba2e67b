"""How long point reads wait beside heavy work: a full scan, an index's backfill, or a bulk load, all on their table.

The reads are due at a steady rate, and each is timed from when it was due. A client that waited for each answer would
send nothing during a stall, and so leave the stall out of its percentiles. The heavy work repeats until the reads end.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from msgspec.structs import replace as vary

from bench.harness import views
from bench.harness.figures import Figure, at_most
from bench.harness.programs import Job, Outcome
from bench.harness.run import Run
from bench.harness.servers import Server, wait_until_idle
from bench.harness.workload import Table, Workload, new_table
from bench.parts.bigtable import BigtableWorkload
from bench.parts.spanner import SpannerWorkload

_READS_PER_SECOND = 1_000
_WARM_UP_DIVISOR = 100
_GOAL_MS = at_most(10)

_READS = Job("point-read", rows=200_000, cells=10, concurrency=64, rate=_READS_PER_SECOND)
_WORKLOADS = (
    BigtableWorkload("bigtable", "Bigtable", _READS),
    SpannerWorkload("spanner", "Spanner", vary(_READS, sequential=True, api="spanner")),
)


def measure(run: Run) -> Iterator[Figure]:
    for workload in _WORKLOADS:
        if not run.wants(workload.name):
            continue
        reads = workload.shrunk(run.divisor).varied(calls=run.sized(6_000, quick=400))
        with run.contenders()[0].start() as server, new_table(reads, server) as table:
            _warm_up(reads.shrunk(_WARM_UP_DIVISOR), server)
            for title, work in _heavy_work(reads, table).items():
                row = f"{workload.title}, {title}"
                run.say(row)
                wait_until_idle(server, has_written=not run.is_quick)
                outcome = _read_beside(work, reads, table) if work else table.perform(reads)
                yield Figure("tail", row, "p50", outcome.p50_seconds * 1e3, "ms")
                yield Figure("tail", row, "p99", outcome.p99_seconds * 1e3, "ms", _GOAL_MS if work else None)
                yield Figure("tail", row, "Longest", outcome.max_seconds * 1e3, "ms")


def _warm_up(reads: Workload, server: Server) -> None:
    """The first use of each kind of work imports its code, which a window of a few seconds would blame on the work."""
    with new_table(reads, server) as table:
        for work in filter(None, _heavy_work(reads, table).values()):
            work()


def _heavy_work(reads: Workload, table: Table) -> dict[str, Callable[[], object] | None]:
    rows, is_bigtable = reads.job.rows, table.api == "bigtable"
    load = Job("mutate-rows" if is_bigtable else "insert", rows, reads.job.cells)
    first_rows = count(rows, rows)
    return {
        "alone": None,
        "beside a full scan": lambda: table.run(Job("scan")),
        "beside a backfill": lambda: _index_bigtable(table) if is_bigtable else table.run(Job("backfill")),
        "beside a bulk load": lambda: table.run(vary(load, first_row=next(first_rows))),
    }


def _index_bigtable(table: Table) -> None:
    query = f"SELECT cf['field1'] AS value, _key AS source FROM {table.name} ORDER BY value, source"
    with views.channel_to(table.server) as channel:
        views.create_view(channel, "by_value", query)
        views.delete_view(channel, "by_value")


def _read_beside(work: Callable[[], object], reads: Workload, table: Table) -> Outcome:
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(table.perform, reads)
        while not reading.done():
            work()
        return reading.result()
