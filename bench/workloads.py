"""What is measured of Bigtable, and the ratio that each workload must reach."""

from dataclasses import dataclass, replace
from typing import Self

from msgspec.structs import replace as vary

from bench.tools import Job

DATA_SHAPE = (
    "A key is `user` and 16 hex digits. A row has one family, with columns `field0` and up, each holding 32 bytes at a "
    "timestamp that the client sets. Rows are written in random key order unless a line says otherwise. Point reads "
    "pick rows uniformly; a column filter keeps one column of ten. MutateRows calls go one at a time. AddToCell adds "
    "to a sum five times in each row. CheckAndMutateRow sets a column if it holds a given value, as three in four do. "
    "ReadModifyWriteRow appends a byte to a column."
)

_ROW_WRITES = ("mutate-row", "mutate-rows")
_READS = ("point-read", "scan")


@dataclass(frozen=True)
class Workload:
    """A timed job. `first_step` and `goal` are ratios to the peer; missing `first_step` fails the run."""

    name: str
    title: str
    job: Job
    first_step: float | None
    goal: float | None
    in_memory: bool = False
    overwrites: bool = False

    @property
    def writes(self) -> bool:
        return self.job.operation not in _READS

    @property
    def writes_whole_rows(self) -> bool:
        return self.job.operation in _ROW_WRITES

    @property
    def preload(self) -> Job | None:
        """The job that fills the table beforehand, if it is not to start empty."""
        if self.writes and not self.overwrites:
            return None
        return Job("mutate-rows", self.job.rows, self.job.cells, sequential=self.job.sequential)

    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]:
        job = self.job
        if self.writes and not self.writes_whole_rows:
            return calls, calls
        rows = job.rows if self.writes else calls * (1 if job.operation == "point-read" else job.rows)
        return rows, rows * (job.cells if job.filter == "none" else 1)

    @property
    def label(self) -> str:
        if not self.writes:
            return f"{self.title}, {self.job.rows:,} rows of {self.job.cells} cells"
        order = ", sequential keys" if self.job.sequential else ""
        return f"{self.title}, {self.job.rows:,} {'existing' if self.overwrites else 'new'} rows{order}"

    def shrunk(self, divisor: int) -> Self:
        job = vary(self.job, rows=self.job.rows // divisor, calls=max(1, self.job.calls // divisor))
        return replace(self, job=job)

    def with_sequential_keys(self) -> "Workload":
        return replace(self, job=vary(self.job, sequential=True))

    def overwriting(self, version: int = 1) -> "Workload":
        """The same writes, each adding a newer version to the cells of a row that exists."""
        return replace(self, job=vary(self.job, version=version), overwrites=True)


_POINT_READ = Job("point-read", rows=100_000, cells=10, calls=50_000, concurrency=64)
_SCAN = Job("scan", rows=100_000, cells=10)
_WIDE_BATCHES = Job("mutate-rows", rows=100_000, cells=10)
_NARROW_BATCHES = Job("mutate-rows", rows=300_000, cells=1)
_CONCURRENT_WRITES = Job("mutate-row", rows=50_000, cells=1, concurrency=64)
_SERIAL_WRITES = Job("mutate-row", rows=10_000, cells=1)
_ADDS = Job("add-to-cell", rows=5_000, calls=25_000, concurrency=64)
_CONDITIONAL_WRITES = Job("check-and-mutate", rows=10_000, cells=10, calls=20_000, concurrency=64, version=1)
_APPENDS = Job("read-modify-write", rows=10_000, cells=10, calls=20_000, concurrency=64)

WORKLOADS = (
    Workload("point-read", "Point read, 64 at once", _POINT_READ, first_step=2, goal=3),
    Workload("scan", "Scan", _SCAN, first_step=5, goal=10),
    Workload("scan-range", "Scan with a column range", vary(_SCAN, filter="column-range"), first_step=3, goal=5),
    # The emulator compiles the pattern anew for each cell, so the line above is the harder test.
    Workload("scan-regex", "Scan with a column regex", vary(_SCAN, filter="column-regex"), first_step=3, goal=5),
    Workload("batch-10", "MutateRows, 1,000 rows of 10 cells", _WIDE_BATCHES, first_step=2, goal=3),
    Workload("batch-1", "MutateRows, 1,000 rows of 1 cell", _NARROW_BATCHES, first_step=1, goal=2),
    Workload("write-64", "MutateRow, 1 cell, 64 at once", _CONCURRENT_WRITES, first_step=1, goal=2),
    Workload("write-1", "MutateRow, 1 cell, one at a time", _SERIAL_WRITES, first_step=None, goal=None),
    Workload(
        "write-1-memory",
        "MutateRow, 1 cell, one at a time, `--memory`",
        _SERIAL_WRITES,
        first_step=None,
        goal=2,
        in_memory=True,
    ),
    Workload("add", "AddToCell, 64 at once", _ADDS, first_step=None, goal=None),
    Workload("check", "CheckAndMutateRow, 64 at once", _CONDITIONAL_WRITES, None, None, overwrites=True),
    Workload("modify", "ReadModifyWriteRow, 64 at once", _APPENDS, None, None, overwrites=True),
)
