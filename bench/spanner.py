"""What is measured of Spanner, and its goal beside each peer.

The servers differ in speed by a factor of a thousand, so a sample makes as many calls as fit in a fixed time. Loading
the slowest takes a while, so each is started once, and all the workloads that change no row count share one table.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from msgspec.structs import replace as vary

from bench.measure import Result, Table, compare, new_table, take_round
from bench.servers import Contender
from bench.tools import Job
from bench.workloads import Workload

DATA_SHAPE = (
    "An account has an INT64 key, a 28-character email with an index on it, a branch (one of 100), a balance, a "
    "FLOAT64 and a 32-character note. Calls pick rows uniformly. A transaction reads a balance and writes it back by a "
    "mutation, or runs one UPDATE; PostgreSQL's are SERIALIZABLE too, and the other two peers get theirs one at a "
    "time. Bulk commits have random keys, and PostgreSQL takes them by COPY. The join pairs a tenth of the accounts "
    "with their branches, and GROUP BY counts and sums by branch. These and scans count the rows read."
)

_WRITES = ("insert", "transaction", "dml")
_WHOLE_TABLE = ("scan", "join", "group-by")
_COMPARED_CALLS = 16
_BATCH_ROWS = 1000


@dataclass(frozen=True)
class SpannerWorkload(Workload):
    first_step: float | None = None
    goal: float | None = None

    @property
    def writes(self) -> bool:
        return self.job.operation in _WRITES

    @property
    def adds_rows(self) -> bool:
        return self.job.operation == "insert"

    @property
    def preload(self) -> Job | None:
        return None if self.adds_rows else Job("insert", self.job.rows, sequential=True)

    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]:
        rows_per_call = self.job.rows if self.job.operation in _WHOLE_TABLE else _BATCH_ROWS if self.adds_rows else 1
        return calls * rows_per_call, 0

    @property
    def label(self) -> str:
        return f"{self.title}, {self.job.rows:,} rows"

    def untimed(self) -> "SpannerWorkload":
        """A few calls, the same for every server."""
        calls = 1 if self.job.operation in _WHOLE_TABLE else _COMPARED_CALLS
        rows = 2 * _BATCH_ROWS if self.adds_rows else self.job.rows
        return replace(self, job=vary(self.job, rows=rows, calls=calls, seconds=0))


def _workload(operation: str, title: str, rows: int = 100_000, concurrency: int = 1) -> SpannerWorkload:
    is_loaded = operation != "insert"
    job = Job(operation, rows, calls=500_000, concurrency=concurrency, sequential=is_loaded, api="spanner", seconds=0.5)
    return SpannerWorkload(f"spanner-{operation}", title, job if is_loaded else vary(job, seconds=0))


WORKLOADS = (
    _workload("point-read", "Read by key, 32 at once", concurrency=32),
    _workload("point-query", "Query by key, 32 at once", concurrency=32),
    _workload("index-query", "Query through an index, 32 at once", concurrency=32),
    _workload("scan", "Scan"),
    _workload("join", "Join"),
    _workload("group-by", "GROUP BY"),
    _workload("transaction", "Read, then commit a mutation, 32 at once", rows=10_000, concurrency=32),
    _workload("dml", "UPDATE, then commit, 32 at once", rows=10_000, concurrency=32),
    _workload("insert", "Commits of 1,000 new rows", rows=20_000),
)

GOALS = {
    "Emulator": {workload.name: 5.0 for workload in WORKLOADS},
    "spannertest": {workload.name: 2.0 for workload in WORKLOADS} | {"spanner-index-query": 100.0},
    "PostgreSQL": {
        workload.name: 1 / (3 if workload.job.operation in _WHOLE_TABLE else 1.5)
        for workload in WORKLOADS
        if not workload.adds_rows
    },
}
"""By peer and workload, our work per second of CPU over the peer's."""


def measure(workloads: Sequence[SpannerWorkload], contenders: Sequence[Contender], round_count: int) -> list[Result]:
    with ExitStack() as stack:
        servers = [stack.enter_context(contender.start(in_memory=False)) for contender in contenders]

        def new_tables(workload: Workload) -> list[Table]:
            return [stack.enter_context(new_table(workload, server)) for server in servers]

        # Timed writes leave the servers with different rows, so all the answers are compared first.
        loaded: dict[Job | None, list[Table]] = {}
        for workload in workloads:
            print(f"Comparing: {workload.label}", file=sys.stderr)
            if workload.preload not in loaded:
                loaded[workload.preload] = new_tables(workload)
            compare(workload.untimed(), loaded[workload.preload])
        results = []
        for workload in workloads:
            print(f"Measuring: {workload.label}", file=sys.stderr)
            rounds = [
                take_round(workload, new_tables(workload) if workload.adds_rows else loaded[workload.preload], number)
                for number in range(round_count)
            ]
            results.append(Result(workload, rounds))
        return results
