"""A job that is timed, and the table that it runs on."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from msgspec.structs import replace as vary

from bench.harness.programs import BenchmarkError, Job, Outcome, run_job
from bench.harness.servers import Server


@dataclass(frozen=True)
class Workload(ABC):
    name: str
    title: str
    job: Job

    @property
    @abstractmethod
    def writes(self) -> bool: ...

    @property
    @abstractmethod
    def preload(self) -> Job | None:
        """The job that fills the table beforehand, if it is not to start empty."""

    @abstractmethod
    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]: ...

    def job_for(self, server: Server) -> Job:
        return self.job

    def varied(self, **flags: object) -> Self:
        return replace(self, job=vary(self.job, **flags))

    def shrunk(self, divisor: int) -> Self:
        return self.varied(rows=max(1, self.job.rows // divisor), calls=max(1, self.job.calls // divisor))


@dataclass(frozen=True)
class Table:
    server: Server
    name: str
    api: str

    def run(self, job: Job, transcript: Path | None = None) -> Outcome:
        return run_job(vary(job, api=self.server.api or self.api), self.server.address, self.name, transcript)

    def perform(self, workload: Workload, transcript: Path | None = None) -> Outcome:
        """Run a workload, and check how much it read or wrote."""
        outcome = self.run(workload.job_for(self.server), transcript)
        counted, expected = (outcome.rows, outcome.cells), workload.expected_rows_and_cells(outcome.calls)
        if counted != expected:
            raise BenchmarkError(f"{workload.name}: rows and cells at {self.server.address}: {counted}, not {expected}")
        return outcome


@contextmanager
def new_table(workload: Workload, server: Server) -> Iterator[Table]:
    """The table that the workload starts from."""
    table = Table(server, f"bench_{uuid.uuid4().hex[:8]}", workload.job.api)
    table.run(Job("create-table"))
    if workload.preload:
        table.run(workload.preload)
    yield table
    if server.outlives_run:
        table.run(Job("delete-table"))
