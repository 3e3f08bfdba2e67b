"""The method: check that the servers agree, then time them in turn.

Client and server share the machine's cores, so throughput says as much about the client as about the server. The
headline is therefore rows per second of *server CPU*. A sample starts with the server idle and ends only when it is
idle again, so work that is put off until after the reply is charged too. What is not timed, such as starting, loading
and comparing, is done for several servers at once.
"""

import filecmp
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace as vary

from bench.harness.figures import TIMES, Figure, at_least
from bench.harness.programs import BenchmarkError, Job, scratch_folder
from bench.harness.servers import wait_until_idle
from bench.harness.workload import Table, Workload

T = TypeVar("T")
R = TypeVar("R")

# Fifty steps of the CPU clock. A job that reads, or runs for a fixed time, repeats until it has cost this much.
# Any other cannot, so it is large.
SAMPLE_CPU_SECONDS = 0.5
QUICK_SAMPLE_CPU_SECONDS = 0.05
_CPU_CLOCK_STEP_SECONDS = 0.01
_MAX_REPEATS = 30


@dataclass(frozen=True)
class Sample:
    cpu_seconds_per_row: float
    rows_per_second: float
    p50_seconds: float
    p99_seconds: float


Rounds = Sequence[Sequence[Sample]]
"""Each round has a sample for each contender: ours first, then each peer's."""


def at_once(work: Callable[[T], R], subjects: Iterable[T]) -> list[R]:
    """For work that is not timed."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(work, subjects))


def in_turn(take: Callable[[T], R], subjects: Sequence[T], round_number: int) -> list[R]:
    """Take a sample of each. Who goes first alternates, so that drift in the machine favours none."""
    step = -1 if round_number % 2 else 1
    return [take(subject) for subject in subjects[::step]][::step]


def compare(workload: Workload, tables: Sequence[Table]) -> None:
    """Run the workload untimed, and compare every cell in its answers and, if it writes, in the tables."""
    compare_transcripts(workload.name, tables, lambda table, transcript: table.perform(workload, transcript))
    if workload.writes:
        compare_contents(workload, tables)


def compare_contents(workload: Workload, tables: Sequence[Table]) -> None:
    compare_transcripts(workload.name, tables, lambda table, transcript: table.run(Job("scan"), transcript))


def compare_transcripts(name: str, tables: Sequence[Table], write: Callable[[Table, Path], object]) -> None:
    with scratch_folder() as folder:
        transcripts = [folder / str(number) for number in range(len(tables))]
        at_once(lambda pair: write(*pair), zip(tables, transcripts, strict=True))
        same_transcripts(name, *transcripts)


def same_transcripts(name: str, ours: Path, *peers: Path) -> None:
    for peer in peers:
        if not filecmp.cmp(ours, peer, shallow=False):
            with ours.open() as our_cells, peer.open() as peer_cells:
                pairs = zip_longest(our_cells, peer_cells, fillvalue="nothing\n")
                our_cell, peer_cell = next(pair for pair in pairs if pair[0] != pair[1])
            raise BenchmarkError(f"{name}: the servers differ\nours: {our_cell}peer: {peer_cell}")


def take_round(workload: Workload, tables: Sequence[Table], number: int, is_quick: bool) -> list[Sample]:
    wait_until_idle(*(table.server for table in tables), has_written=workload.writes)
    cpu_seconds = QUICK_SAMPLE_CPU_SECONDS if is_quick else SAMPLE_CPU_SECONDS
    return in_turn(lambda table: sample(workload, table, cpu_seconds), tables, number)


def sample(workload: Workload, table: Table, min_cpu_seconds: float = SAMPLE_CPU_SECONDS) -> Sample:
    server = table.server
    connecting_seconds = _cost_of_connecting(workload, table)
    cpu_before = server.cpu_seconds()
    outcomes = [table.perform(workload)]
    for _ in range(0 if workload.writes and not workload.job.seconds else _MAX_REPEATS):
        if server.cpu_seconds() - cpu_before - connecting_seconds * len(outcomes) >= min_cpu_seconds:
            break
        outcomes.append(table.perform(workload))
    wait_until_idle(server, has_written=workload.writes)
    cpu_seconds = server.cpu_seconds() - cpu_before - connecting_seconds * len(outcomes)
    if cpu_seconds < _CPU_CLOCK_STEP_SECONDS / 2:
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


def cpu_ratios(rounds: Rounds, peer: int) -> list[float]:
    """For each round, our work per second of CPU over a peer's."""
    return [samples[peer].cpu_seconds_per_row / samples[0].cpu_seconds_per_row for samples in rounds]


def sample_figures(
    table: str, row: str, names: Sequence[str], rounds: Rounds, goals: Mapping[str, float], floor: float | None = None
) -> Iterator[Figure]:
    """The ratio to each peer in `table`, and what each contender's samples say in `table`-details."""
    for peer, name in enumerate(names[1:], 1):
        goal, ratios = at_least(goals[name]) if name in goals else None, cpu_ratios(rounds, peer)
        yield Figure.median_of(table, row, f"{names[0]} / {name}", ratios, TIMES, goal=goal, peer=name, floor=floor)
    for name, samples in zip(names, zip(*rounds, strict=True), strict=True):
        details = {
            "Server CPU per row, µs": [each.cpu_seconds_per_row * 1e6 for each in samples],
            "Rows/s": [each.rows_per_second for each in samples],
            "Call p50, ms": [each.p50_seconds * 1e3 for each in samples],
            "Call p99, ms": [each.p99_seconds * 1e3 for each in samples],
        }
        for column, values in details.items():
            yield Figure(f"{table}-details", f"{row}: {name}", column, statistics.median(values))
