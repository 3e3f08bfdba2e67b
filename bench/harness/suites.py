"""What the workloads that others designed have in common: each counts its calls, and loads its own tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from msgspec.structs import replace as vary

from bench.harness.method import at_once, compare_transcripts
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import Contender, Server, wait_until_idle
from bench.harness.workload import Table, Workload

_MAX_ROUNDS = 3


@dataclass(frozen=True)
class SuiteWorkload(Workload):
    is_read_only: bool = False

    @property
    def writes(self) -> bool:
        return not self.is_read_only

    @property
    def preload(self) -> None:
        return None

    def expected_rows_and_cells(self, calls: int) -> tuple[int, int]:
        return calls, 0

    def job_for(self, server: Server) -> Job:
        return vary(self.job, concurrency=1) if server.has_one_writer else self.job


def round_numbers(run: Run) -> range:
    """There are many workloads, so each gets few rounds."""
    return range(min(run.rounds, _MAX_ROUNDS))


@contextmanager
def loaded(contenders: Sequence[Contender], *jobs: Job) -> Iterator[list[Table]]:
    """Start the servers, and run the jobs on each."""
    with ExitStack() as stack:

        def load(contender: Contender) -> Table:
            table = Table(stack.enter_context(contender.start()), "usertable", jobs[0].api)
            for job in jobs:
                table.run(job)
            return table

        tables = at_once(load, contenders)
        wait_until_idle(*(table.server for table in tables))
        yield tables


def compare_answers(job: Job, tables: Sequence[Table]) -> None:
    compare_transcripts(job.operation, tables, lambda table, transcript: table.run(job, transcript))
