"""TPC-C-shaped transactions on Spanner (see `loadgen/tpcc.go`). These are not audited TPC results.

Google's emulator reads a whole table for most statements, so it gets a far smaller database than PostgreSQL does, and
Placemat is measured on each. `spannertest` cannot run the statements.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace as vary

from bench.harness.figures import Figure
from bench.harness.method import at_once, sample_figures, take_round
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import Contender, Postgres, Server, SpannerEmulator, spanner_peers
from bench.harness.suites import SuiteWorkload, compare_answers, loaded, round_numbers

_MIX_CALLS = 100
"""So many in a row have the exact mix."""


class _ShopJob(Job, frozen=True):
    warehouses: int = 1


@dataclass(frozen=True)
class _Mix(SuiteWorkload):
    versions: Iterator[int] = field(default_factory=lambda: count(1))

    def job_for(self, server: Server) -> Job:
        """No job repeats the transactions of another."""
        return vary(super().job_for(server), version=next(self.versions))


def measure(run: Run) -> Iterator[Figure]:
    for peer in spanner_peers():
        if isinstance(peer, Postgres) and run.wants("postgres"):
            items, warehouses, calls = run.sized((10_000, 4, 1000), quick=(1000, 2, 200))
            job = _ShopJob("tpcc-mix", items, calls=calls, concurrency=warehouses, warehouses=warehouses)
            yield from _measure(run, peer, job, goal=1 / 1.5)
        elif isinstance(peer, SpannerEmulator) and run.wants("emulator") and not run.is_quick:
            yield from _measure(run, peer, _ShopJob("tpcc-mix", 300, calls=_MIX_CALLS), goal=5)


def _measure(run: Run, peer: Contender, job: _ShopJob, goal: float) -> Iterator[Figure]:
    contenders, job = run.contenders([peer]), vary(job, api="spanner")
    run.say(title := f"TPC-C-shaped, {job.warehouses * job.rows:,} in stock, {job.concurrency} at once")
    with loaded(contenders, vary(job, operation="tpcc-load", concurrency=1)) as tables:
        compare_answers(vary(job, calls=_MIX_CALLS, concurrency=1), tables)
        workload = _Mix("mix", title, job)
        rounds = [take_round(workload, tables, number, run.is_quick) for number in round_numbers(run)]
        at_once(lambda table: table.run(vary(job, operation="tpcc-check", concurrency=1)), tables)
    yield from sample_figures("tpcc", title, [each.name for each in contenders], rounds, {peer.name: goal})
