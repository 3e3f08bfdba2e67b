"""Spanner's reads, queries and transactions, beside Google's emulator, Go's `spannertest` and PostgreSQL.

The servers differ in speed by a factor of a thousand, so a sample makes as many calls as fit in a fixed time. Loading
the slowest takes a while, so each is started once, and all the workloads that change no row count share one table.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace as vary

from bench.harness.figures import Figure
from bench.harness.method import at_once, compare, sample_figures, take_round
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import Postgres, Server, SpannerEmulator, Spannertest, spanner_peers, wait_until_idle
from bench.harness.workload import Table, Workload, new_table

_WRITES = ("insert", "transaction", "dml")
_WHOLE_TABLE = ("scan", "join", "group-by")
# The two fakes read the whole table for each of these, so 32 at once would take them seconds, and gain them nothing.
_LOOKUPS = ("point-query", "index-query")
_COMPARED_CALLS = 16
_BATCH_ROWS = 1000


@dataclass(frozen=True)
class SpannerWorkload(Workload):
    @property
    def writes(self) -> bool:
        return self.job.operation in _WRITES

    @property
    def adds_rows(self) -> bool:
        return self.job.operation == "insert"

    @property
    def preload(self) -> Job | None:
        return None if self.adds_rows else Job("insert", self.job.rows, sequential=True)

    @property
    def goals(self) -> dict[str, float]:
        """By peer, our work per second of CPU over the peer's."""
        operation = self.job.operation
        fakes = {SpannerEmulator.name: 5.0, Spannertest.name: 100.0 if operation == "index-query" else 2.0}
        return fakes if self.adds_rows else fakes | {Postgres.name: 1 / (3 if operation in _WHOLE_TABLE else 1.5)}

    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]:
        rows_per_call = self.job.rows if self.job.operation in _WHOLE_TABLE else _BATCH_ROWS if self.adds_rows else 1
        return calls * rows_per_call, 0

    def job_for(self, server: Server) -> Job:
        is_serial = server.has_one_writer and (self.writes or self.job.operation in _LOOKUPS)
        return vary(self.job, concurrency=1) if is_serial else self.job

    def untimed(self) -> Self:
        """A few calls, the same for every server."""
        calls = 1 if self.job.operation in _WHOLE_TABLE else _COMPARED_CALLS
        return self.varied(rows=2 * _BATCH_ROWS if self.adds_rows else self.job.rows, calls=calls, seconds=0)

    def quick(self) -> Self:
        return self.varied(rows=10_000 if self.adds_rows else 5_000, seconds=self.job.seconds / 4)


def _workload(operation: str, title: str, rows: int = 100_000, concurrency: int = 1) -> SpannerWorkload:
    is_loaded = operation != "insert"
    job = Job(operation, rows, calls=500_000, concurrency=concurrency, sequential=is_loaded, api="spanner", seconds=0.5)
    return SpannerWorkload(operation, title, job if is_loaded else vary(job, seconds=0))


WORKLOADS = (
    _workload("point-read", "Read by key, 32 at once", concurrency=32),
    _workload("point-query", "Query by key, 32 at once", concurrency=32),
    _workload("index-query", "Query through an index, 32 at once", concurrency=32),
    _workload("scan", "Scan"),
    _workload("join", "Join"),
    _workload("group-by", "GROUP BY"),
    _workload("transaction", "Read, then commit, 32 at once", rows=10_000, concurrency=32),
    _workload("dml", "UPDATE, then commit, 32 at once", rows=10_000, concurrency=32),
    _workload("insert", "Commits of 1,000 new rows", rows=20_000),
)
_QUICK = ("point-read", "index-query", "group-by", "transaction", "insert")


def measure(run: Run) -> Iterator[Figure]:
    contenders = run.contenders(spanner_peers())
    names = [contender.name for contender in contenders]
    workloads = [run.sized(each, quick=each.quick()) for each in WORKLOADS if run.wants(each.name, each.name in _QUICK)]
    with ExitStack() as stack:
        servers = at_once(lambda contender: stack.enter_context(contender.start()), contenders)

        def new_tables(workload: Workload) -> list[Table]:
            return at_once(lambda server: stack.enter_context(new_table(workload, server)), servers)

        # Timed writes leave the servers with different rows, so all the answers are compared first.
        run.say("Loading and comparing")
        loaded: dict[Job | None, list[Table]] = {}
        for workload in workloads:
            if workload.preload not in loaded:
                loaded[workload.preload] = new_tables(workload)
            compare(workload.untimed(), loaded[workload.preload])
        wait_until_idle(*servers)
        for workload in workloads:
            run.say(workload.title)
            tables = [
                new_tables(workload) if workload.adds_rows else loaded[workload.preload] for _ in range(run.rounds)
            ]
            rounds = [take_round(workload, each, number, run.is_quick) for number, each in enumerate(tables)]
            yield from sample_figures("spanner", workload.title, names, rounds, workload.goals)
