"""YCSB's workloads A to F on both APIs, from go-ycsb's core workload (see `loadgen/ycsb.go`).

The workloads share one table, and run in the order that YCSB advises: those that add records come last.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace as vary

from bench.harness.figures import Figure
from bench.harness.method import sample_figures, take_round
from bench.harness.programs import Job, Outcome, module_version
from bench.harness.run import Run
from bench.harness.servers import Contender, GoEmulator, Postgres, SpannerEmulator, Spannertest, spanner_peers
from bench.harness.suites import SuiteWorkload, compare_answers, loaded, round_numbers
from bench.harness.workload import Table, Workload

_TITLES = {
    "a": "half updates",
    "b": "5% updates",
    "c": "reads",
    "f": "half read-modify-write",
    "d": "latest, 5% inserts",
    "e": "short scans, 5% inserts",
}
_CLIENTS = 32


@dataclass(frozen=True)
class _GrowingTable(Table):
    """Tells each job how many records there are by now, so that its inserts are of new ones."""

    added: list[int] = field(default_factory=list)

    def perform(self, workload: Workload, transcript: Path | None = None) -> Outcome:
        outcome = self.run(vary(workload.job_for(self.server), rows=workload.job.rows + sum(self.added)))
        self.added.append(outcome.cells)
        return outcome


def measure(run: Run) -> Iterator[Figure]:
    run.versions["go-ycsb"] = module_version("github.com/pingcap/go-ycsb")
    yield from _measure_api(run, "bigtable", [GoEmulator()], {GoEmulator.name: 2})
    goals = {SpannerEmulator.name: 5, Spannertest.name: 2, Postgres.name: 1 / 1.5}
    yield from _measure_api(run, "spanner", list(spanner_peers()), goals)


def _measure_api(run: Run, api: str, peers: Sequence[Contender], goals: Mapping[str, float]) -> Iterator[Figure]:
    letters = [letter for letter in run.sized("abcfde", quick="ae") if run.wants(api) or run.wants(f"{api}-{letter}")]
    if not letters:
        return
    contenders = run.contenders(peers)
    names = [contender.name for contender in contenders]
    load = Job("ycsb-load", run.sized(10_000, quick=1000), api=api)
    with loaded(contenders, vary(load, operation="ycsb-create"), load) as fresh:
        compare_answers(vary(load, operation="ycsb-dump"), fresh)
        tables = [_GrowingTable(table.server, table.name, api) for table in fresh]
        for letter in letters:
            run.say(title := f"YCSB {letter.upper()}, {_TITLES[letter]}")
            seconds = run.sized(0.5, quick=0.15)
            job = vary(load, operation=f"ycsb-{letter}", calls=500_000, concurrency=_CLIENTS, seconds=seconds)
            workload = SuiteWorkload(letter, title, job, is_read_only=letter == "c")
            rounds = [take_round(workload, tables, number, run.is_quick) for number in round_numbers(run)]
            own_goals = {**goals, Postgres.name: 1 / 3} if letter == "e" else goals
            yield from sample_figures(f"ycsb-{api}", title, names, rounds, own_goals)
