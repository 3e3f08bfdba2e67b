"""What is measured of Placemat alone: the cost of a very wide row, and the lag between two clusters."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from msgspec.structs import replace as vary

from bench.measure import WARM_UP_DIVISOR, Result, new_table, sample
from bench.servers import Contender, wait_until_idle
from bench.tools import BenchmarkError, Job, Outcome, run_job
from bench.workloads import Workload

WIDE_ROW = "wide-row"
LAG = "lag"

NARROW_ROW_CELLS = 10
WIDE_ROW_CELLS = 100_000
WRITES_PER_SECOND = 2_000
_LAG_SECONDS = 5

# What is done to one column, and how many times its cost in a narrow row it may cost in the wide one.
_COLUMN_WRITES = (
    ("SetCell, one at a time", Job("set-cell", calls=2_500), 3.0),
    ("SetCell, 64 at once", Job("set-cell", calls=10_000, concurrency=64), None),
    ("ReadModifyWriteRow, one at a time", Job("read-modify-write", calls=2_000), None),
    ("CheckAndMutateRow, one at a time", Job("check-and-mutate", calls=2_000), None),
)


@dataclass(frozen=True)
class WideRowResult:
    result: Result
    """Each round has the narrow rows' sample and then the wide row's, so its ratio is of wide cost to narrow."""
    limit: float | None

    @property
    def is_within_limit(self) -> bool:
        return self.limit is None or self.result.ratio <= self.limit


def measure_wide_row(contender: Contender, round_count: int, divisor: int) -> Sequence[WideRowResult]:
    """Make the same calls on two tables with the same number of cells: in many narrow rows, and in one."""
    shapes = [(WIDE_ROW_CELLS // NARROW_ROW_CELLS, NARROW_ROW_CELLS), (1, WIDE_ROW_CELLS)]
    results = []
    with contender.start(in_memory=False) as server:
        for title, job, limit in _COLUMN_WRITES:
            jobs = [vary(job, rows=rows, cells=cells, calls=job.calls // divisor) for rows, cells in shapes]
            workloads = [Workload(WIDE_ROW, title, shaped, None, None, overwrites=True) for shaped in jobs]
            with ExitStack() as stack:
                tables = [stack.enter_context(new_table(workload, server)) for workload in workloads]
                for table, shaped in zip(tables, jobs, strict=True):
                    table.run(vary(shaped, calls=shaped.calls // WARM_UP_DIVISOR, version=1))
                wait_until_idle(server)
                # Each round writes other values, since a write that changes nothing could cost less.
                rounds = [
                    [sample(each.overwriting(version), table) for each, table in zip(workloads, tables, strict=True)]
                    for version in range(2, 2 + round_count)
                ]
            results.append(WideRowResult(Result(workloads[0], rounds), limit))
    return results


def measure_lag(contender: Contender, divisor: int) -> Outcome:
    job = Job("replication-lag", WRITES_PER_SECOND * _LAG_SECONDS // divisor, concurrency=256, rate=WRITES_PER_SECOND)
    with contender.start(in_memory=False) as server:
        outcome = run_job(job, server.address, "bench")
    if outcome.rows != job.rows:
        raise BenchmarkError(f"{LAG}: {outcome.rows} rows were written, not {job.rows}")
    return outcome
