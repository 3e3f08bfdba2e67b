"""The method: check that the servers agree, then time them in turn.

Client and server share the machine's cores, so throughput says as much about the client as about the server. The
headline is therefore rows per second of *server CPU*. A sample starts with the server idle and ends only when it is
idle again, so work that is put off until after the reply is charged too.

Every round of a write workload gets new processes and an empty data folder: no round inherits a grown heap or free
pages from the one before. The rounds of a read workload share one loaded table.
"""

import statistics
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace as vary

from bench.servers import Contender, Server, wait_until_idle
from bench.tools import BUILD_FOLDER, BenchmarkError, Job, Outcome, run_job
from bench.workloads import Workload

# Fifty steps of the CPU clock. A job that reads, or runs for a fixed time, repeats until it has cost this much.
# Any other cannot, so it is large.
MIN_SAMPLE_CPU_SECONDS = 0.5
MAX_REPEATS = 30
WARM_UP_DIVISOR = 50


@dataclass(frozen=True)
class Sample:
    cpu_seconds_per_row: float
    rows_per_second: float
    p50_seconds: float
    p99_seconds: float


@dataclass(frozen=True)
class Result:
    workload: Workload
    rounds: Sequence[Sequence[Sample]]
    """Each round has a sample for each contender: ours first, then each peer's."""

    def median(self, contender: int) -> Sample:
        samples = [vars(samples[contender]).values() for samples in self.rounds]
        return Sample(*map(statistics.median, zip(*samples, strict=True)))

    def beside(self, peer: int) -> "Result":
        """Keep only our samples and those of one peer."""
        return Result(self.workload, [[samples[0], samples[peer]] for samples in self.rounds])

    @property
    def ratios(self) -> list[float]:
        """For each round, our work per second of CPU over the only peer's."""
        return [peer.cpu_seconds_per_row / ours.cpu_seconds_per_row for ours, peer in self.rounds]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def reaches(self, target: float | None) -> bool:
        return target is None or self.ratio >= target


@dataclass(frozen=True)
class Table:
    server: Server
    name: str
    api: str

    def run(self, job: Job, transcript: Path | None = None) -> Outcome:
        return run_job(vary(job, api=self.server.api or self.api), self.server.address, self.name, transcript)

    def perform(self, workload: Workload, transcript: Path | None = None) -> Outcome:
        is_serial = workload.writes and self.server.has_one_writer
        outcome = self.run(vary(workload.job, concurrency=1) if is_serial else workload.job, transcript)
        counted, expected = (outcome.rows, outcome.cells), workload.expected_rows_and_cells(outcome.calls)
        if counted != expected:
            raise BenchmarkError(f"{workload.name}: rows and cells at {self.server.address}: {counted}, not {expected}")
        return outcome


def measure(workload: Workload, contenders: Sequence[Contender], round_count: int) -> Result:
    with _prepared(workload, contenders) as tables:
        if len(tables) > 1:
            compare(workload, tables)
        if not workload.writes:
            return Result(workload, [take_round(workload, tables, number) for number in range(round_count)])
    rounds = []
    for number in range(round_count):
        with _prepared(workload, contenders) as tables:
            rounds.append(take_round(workload, tables, number))
    return Result(workload, rounds)


@contextmanager
def _prepared(workload: Workload, contenders: Sequence[Contender]) -> Iterator[list[Table]]:
    """Start and warm up a server for each contender, and give each the table that the workload starts from."""
    warm_up = workload.shrunk(WARM_UP_DIVISOR)
    with ExitStack() as stack:
        tables = []
        for contender in contenders:
            server = stack.enter_context(contender.start(in_memory=workload.in_memory))
            stack.enter_context(new_table(warm_up, server)).perform(warm_up)
            tables.append(stack.enter_context(new_table(workload, server)))
        yield tables


@contextmanager
def new_table(workload: Workload, server: Server) -> Iterator[Table]:
    table = Table(server, f"bench_{uuid.uuid4().hex[:8]}", workload.job.api)
    table.run(Job("create-table"))
    if workload.preload:
        table.run(workload.preload)
    yield table
    if server.outlives_run:
        table.run(Job("delete-table"))


def compare(workload: Workload, tables: Sequence[Table]) -> None:
    """Run the workload untimed, and compare every cell in its answers and, if it writes, in the table."""
    with tempfile.TemporaryDirectory(dir=BUILD_FOLDER) as folder:
        transcripts = [Path(folder, str(number)) for number in range(len(tables))]
        for table, transcript in zip(tables, transcripts, strict=True):
            table.perform(workload, transcript)
        _check_same(workload, *transcripts)
        if workload.writes:
            for table, transcript in zip(tables, transcripts, strict=True):
                table.run(Job("scan"), transcript)
            _check_same(workload, *transcripts)


def _check_same(workload: Workload, ours: Path, *peers: Path) -> None:
    for peer in peers:
        with ours.open() as our_cells, peer.open() as peer_cells:
            for our_cell, peer_cell in zip_longest(our_cells, peer_cells, fillvalue="nothing\n"):
                if our_cell != peer_cell:
                    raise BenchmarkError(f"{workload.name}: the servers differ\nours: {our_cell}peer: {peer_cell}")


def take_round(workload: Workload, tables: Sequence[Table], number: int) -> list[Sample]:
    """Take a sample of each server. Who goes first alternates, so that drift in the machine favours none."""
    wait_until_idle(*(table.server for table in tables))
    step = -1 if number % 2 else 1
    return [sample(workload, table) for table in tables[::step]][::step]


def sample(workload: Workload, table: Table) -> Sample:
    server = table.server
    connecting_seconds = _cost_of_connecting(workload, table)
    cpu_before = server.cpu_seconds()
    outcomes = [table.perform(workload)]
    for _ in range(0 if workload.writes and not workload.job.seconds else MAX_REPEATS):
        if server.cpu_seconds() - cpu_before - connecting_seconds * len(outcomes) >= MIN_SAMPLE_CPU_SECONDS:
            break
        outcomes.append(table.perform(workload))
    wait_until_idle(server, has_written=workload.writes)
    cpu_seconds = server.cpu_seconds() - cpu_before - connecting_seconds * len(outcomes)
    if cpu_seconds <= 0:
        raise BenchmarkError(f"{workload.name}: process {server.process.pid} used no measurable CPU")
    rows = sum(outcome.rows for outcome in outcomes)
    return Sample(
        cpu_seconds_per_row=cpu_seconds / rows,
        rows_per_second=rows / sum(outcome.seconds for outcome in outcomes),
        p50_seconds=statistics.median(outcome.p50_seconds for outcome in outcomes),
        p99_seconds=max(outcome.p99_seconds for outcome in outcomes),
    )


def _cost_of_connecting(workload: Workload, table: Table) -> float:
    """PostgreSQL starts a process for each connection. An application keeps its connections, so that is not charged."""
    if table.server.api != "postgres" or workload.job.concurrency == 1:
        return 0.0
    cpu_before = table.server.cpu_seconds()
    table.run(vary(workload.job, operation="connect"))
    wait_until_idle(table.server, has_written=False)
    return table.server.cpu_seconds() - cpu_before
