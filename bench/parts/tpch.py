"""Queries of the 22 shapes of TPC-H on Spanner (see `loadgen/tpch.go`). These are not audited TPC results.

Google's emulator gets a tenth of the data that PostgreSQL does, and Placemat is measured on each. `spannertest` cannot
run the queries.
"""

import statistics
from collections.abc import Iterator

from msgspec.structs import replace as vary

from bench.harness.figures import TIMES, Figure, at_least
from bench.harness.method import cpu_ratios, sample_figures, take_round
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import Contender, Postgres, SpannerEmulator, spanner_peers
from bench.harness.suites import SuiteWorkload, compare_answers, loaded, round_numbers

_QUERIES = range(1, 23)
_QUICK_QUERIES = (1, 3, 6, 13)
# The emulator tries every pair of rows for these, and took over two seconds on each at a scale factor of 0.001.
_QUADRATIC_ON_EMULATOR = (4, 18, 19, 20, 21)
_ORDERS_AT_FULL_SCALE = 1_500_000


def measure(run: Run) -> Iterator[Figure]:
    wanted = [number for number in _QUERIES if run.wants(str(number))]
    feasible = [number for number in wanted if number not in _QUADRATIC_ON_EMULATOR]
    for peer in spanner_peers() if wanted else ():
        if isinstance(peer, Postgres):
            yield from _measure(run, peer, run.sized(15_000, quick=3000), wanted, goal=1 / 3)
        elif isinstance(peer, SpannerEmulator) and feasible and not run.is_quick:
            yield from _measure(run, peer, 1500, feasible, goal=5)


def _measure(run: Run, peer: Contender, orders: int, numbers: list[int], goal: float) -> Iterator[Figure]:
    contenders, scale = run.contenders([peer]), f"scale {orders / _ORDERS_AT_FULL_SCALE:g}"
    names, load = [contender.name for contender in contenders], Job("tpch-load", orders, api="spanner")
    run.say(f"Beside {peer.name}, at {scale}")
    ratios = []
    with loaded(contenders, load) as tables:
        for number in numbers:
            job = vary(load, operation=f"tpch-{number}")
            compare_answers(job, tables)
            if run.is_quick and not run.workloads and number not in _QUICK_QUERIES:
                continue
            workload = SuiteWorkload(str(number), f"Q{number}", vary(job, calls=10_000, seconds=0.2), is_read_only=True)
            # Each sample is short, as there are so many.
            rounds = [take_round(workload, tables, each, is_quick=True) for each in round_numbers(run)]
            ratios.append(statistics.median(cpu_ratios(rounds, 1)))
            for figure in sample_figures("tpch-queries", workload.title, names, rounds, {peer.name: goal}):
                if figure.peer:
                    yield vary(figure, peer=None)  # The chart has only their mean.
    if not run.workloads:
        row, mean = f"TPC-H-shaped, mean of {len(ratios)}, {scale}", statistics.geometric_mean(ratios)
        yield Figure("tpch", row, " / ".join(names), mean, TIMES, goal=at_least(goal), peer=peer.name)
