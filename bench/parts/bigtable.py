"""Bigtable's data calls, beside Google's emulator.

Every round of a write workload gets new processes and an empty data folder: no round inherits a grown heap or free
pages from the one before. The read workloads share one loaded table.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace as vary

from bench.harness.figures import Figure
from bench.harness.method import Rounds, at_once, compare, compare_contents, sample_figures, take_round
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import Contender, GoEmulator, wait_until_idle
from bench.harness.workload import Table, Workload, new_table

WARM_UP_DIVISOR = 50
_ROW_WRITES = ("mutate-row", "mutate-rows")
_READS = ("point-read", "scan")


@dataclass(frozen=True)
class BigtableWorkload(Workload):
    """`floor` and `goal` are ratios to the emulator."""

    floor: float | None = None
    goal: float | None = None
    in_memory: bool = False
    overwrites: bool = False

    @property
    def writes(self) -> bool:
        return self.job.operation not in _READS

    @property
    def preload(self) -> Job | None:
        if self.writes and not self.overwrites:
            return None
        return Job("mutate-rows", self.job.rows, self.job.cells, sequential=self.job.sequential)

    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]:
        job = self.job
        if self.writes and job.operation not in _ROW_WRITES:
            return calls, calls
        rows = job.rows if self.writes else calls * (1 if job.operation == "point-read" else job.rows)
        return rows, rows * (job.cells if job.filter == "none" else 1)


_POINT_READ = Job("point-read", rows=100_000, cells=10, calls=50_000, concurrency=64)
_SCAN = Job("scan", rows=100_000, cells=10)
# The emulator compiles the pattern anew for each cell, so a column range is the harder test, and fewer rows will do.
_REGEX_SCAN = vary(_SCAN, rows=25_000, filter="column-regex")
_WIDE = Job("mutate-rows", rows=100_000, cells=10)
_NARROW = Job("mutate-rows", rows=300_000, cells=1)
_CONCURRENT_WRITES = Job("mutate-row", rows=50_000, cells=1, concurrency=64)
_SERIAL_WRITES = Job("mutate-row", rows=10_000, cells=1)
_ADDS = Job("add-to-cell", rows=5_000, calls=25_000, concurrency=64)
_CONDITIONAL_WRITES = Job("check-and-mutate", rows=10_000, cells=10, calls=20_000, concurrency=64, version=1)
_APPENDS = Job("read-modify-write", rows=10_000, cells=10, calls=20_000, concurrency=64)

WORKLOADS = (
    BigtableWorkload("point-read", "Point read, 64 at once", _POINT_READ, floor=2, goal=3),
    BigtableWorkload("scan", "Scan", _SCAN, floor=5, goal=10),
    BigtableWorkload("scan-range", "Scan with a column range", vary(_SCAN, filter="column-range"), floor=3, goal=5),
    BigtableWorkload("scan-regex", "Scan with a column regex", _REGEX_SCAN, floor=3, goal=5),
    BigtableWorkload("batch-10", "MutateRows, 10 cells", _WIDE, floor=2, goal=3),
    BigtableWorkload("sorted-10", "MutateRows, 10 cells, in key order", vary(_WIDE, sequential=True), floor=2, goal=3),
    BigtableWorkload("batch-1", "MutateRows, 1 cell", _NARROW, floor=1, goal=2),
    BigtableWorkload("sorted-1", "MutateRows, 1 cell, in key order", vary(_NARROW, sequential=True), floor=1, goal=2),
    BigtableWorkload("write-64", "MutateRow, 64 at once", _CONCURRENT_WRITES, floor=1, goal=2),
    BigtableWorkload("write-1", "MutateRow, one at a time", vary(_SERIAL_WRITES, rows=6_000)),
    BigtableWorkload("write-1-memory", "MutateRow, one at a time, in memory", _SERIAL_WRITES, goal=2, in_memory=True),
    BigtableWorkload("add", "AddToCell, 64 at once", _ADDS),
    BigtableWorkload("check", "CheckAndMutateRow, 64 at once", _CONDITIONAL_WRITES, overwrites=True),
    BigtableWorkload("modify", "ReadModifyWriteRow, 64 at once", _APPENDS, overwrites=True),
)
_QUICK = ("point-read", "scan", "scan-range", "batch-10", "write-64", "modify")


def measure(run: Run) -> Iterator[Figure]:
    contenders = run.contenders([GoEmulator()])
    names = [contender.name for contender in contenders]
    chosen = [
        workload.shrunk(run.divisor) for workload in WORKLOADS if run.wants(workload.name, workload.name in _QUICK)
    ]
    reads = _time_reads([workload for workload in chosen if not workload.writes], contenders, run)
    writes = ((workload, _time_writes(workload, contenders, run)) for workload in chosen if workload.writes)
    for workload, rounds in (*reads, *writes):
        goals = {GoEmulator.name: workload.goal} if workload.goal else {}
        yield from sample_figures("bigtable", workload.title, names, rounds, goals, workload.floor)


def _time_reads(
    workloads: Sequence[BigtableWorkload], contenders: Sequence[Contender], run: Run
) -> Iterator[tuple[BigtableWorkload, Rounds]]:
    for _, group in groupby(workloads, lambda workload: workload.preload):
        sharing = list(group)
        with _prepared(sharing[0], contenders, 1) as [tables]:
            for workload in sharing:
                run.say(workload.title)
                compare(workload, tables)
                yield workload, [take_round(workload, tables, number, run.is_quick) for number in range(run.rounds)]


def _time_writes(workload: BigtableWorkload, contenders: Sequence[Contender], run: Run) -> Rounds:
    run.say(workload.title)
    with _prepared(workload, contenders, run.rounds) as tables:
        rounds = [take_round(workload, each, number, run.is_quick) for number, each in enumerate(tables)]
        compare_contents(workload, tables[0])
    return rounds


@contextmanager
def _prepared(workload: BigtableWorkload, contenders: Sequence[Contender], count: int) -> Iterator[list[list[Table]]]:
    """Start `count` servers for each contender, each idle, and with the table that the workload starts from.

    They warm up on a small copy of the workload, whose answers and tables are compared.
    """
    warm_up = workload.shrunk(WARM_UP_DIVISOR)
    with ExitStack() as stack:

        def prepare(contender: Contender) -> tuple[Table, Table]:
            server = stack.enter_context(contender.start(in_memory=workload.in_memory))
            return stack.enter_context(new_table(warm_up, server)), stack.enter_context(new_table(workload, server))

        small, tables = zip(*at_once(prepare, [*contenders] * count), strict=True)
        compare(warm_up, small)
        wait_until_idle(*(table.server for table in tables))
        yield [list(tables[start : start + len(contenders)]) for start in range(0, len(tables), len(contenders))]
