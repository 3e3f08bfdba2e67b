"""Each operation at a size and at ten times that size: does its cost grow faster than its job?

`--only sweep:NAME` runs the cases whose names hold NAME, such as `spanner_sql` or `hot_row`.
"""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench.harness.figures import TIMES, Figure, at_most
from bench.harness.programs import BenchmarkError, scratch_folder
from bench.harness.run import Run
from bench.harness.servers import Contender, Placemat, installed_postgres
from bench.parts.sweep import cases as cases
from bench.parts.sweep.case import CASES, FACTOR, Case, Cost
from bench.parts.sweep.site import Site
from placemat.client.grpc_channel import GrpcChannel
from placemat.demo.clients import keep_clients_on_loopback
from placemat.runtime.errors import StatusError
from placemat.server.settings import EMULATOR_VARIABLES

_QUICK = (
    "bigtable.load.random",
    "bigtable.scan",
    "views.backfill.index",
    "spanner.load.random",
    "spanner.row_calls",
    "spanner_sql.whole_table.joins",
    "schema.for_each_table.index",
)
# A case spends about half its time waiting for its server to fall quiet.
_CASES_AT_ONCE = 4
_MIB = 1 << 20


def measure(run: Run) -> Iterator[Figure]:
    postgres = installed_postgres()
    if run.workloads:
        names = [name for name in CASES if any(part in name for part in run.workloads)]
    else:
        names = list(run.sized(tuple(CASES), quick=_QUICK))
    if not names:
        raise BenchmarkError(f"no case of the sweep has such a name; they are {', '.join(CASES)}")
    names = sorted(name for name in names if postgres or not CASES[name].on_postgres)
    take = partial(take_costs, run.placemat, postgres)
    doubtful = []
    with ProcessPoolExecutor(_CASES_AT_ONCE, multiprocessing.get_context("spawn")) as pool:
        costs = {}
        for name, pair in zip(names, pool.map(take, names), strict=True):
            run.say(name)
            costs[name] = pair
            if CASES[name].is_exceeded(*pair):
                doubtful.append(name)
        for name in doubtful:
            run.say(f"{name}, again and alone")
            costs[name] = pool.submit(take, name).result()
    for name in names:
        yield from _figures(CASES[name], *costs[name])
    excessive = sum(CASES[name].is_exceeded(*costs[name]) for name in names)
    yield Figure("growth", "At ten times the size", "Cases", len(names))
    yield Figure("growth", "At ten times the size", "Those that outgrow their job", excessive, goal=at_most(0))


def take_costs(placemat: Placemat, postgres: Contender | None, name: str) -> tuple[Cost, Cost]:
    """On a new server, run a case at a tenth of its size to load the code, then at its size, then at ten times that."""
    case = CASES[name]
    keep_clients_on_loopback()
    with ExitStack() as stack:
        engines = [stack.enter_context(postgres.start())] if postgres and case.on_postgres else []
        for engine in engines:
            placemat = replace(placemat, storage=["--store", f"postgresql://bench@{engine.address}/postgres"])
        server = stack.enter_context(placemat.start())
        os.environ.update(dict.fromkeys(EMULATOR_VARIABLES, server.address))
        channel = stack.enter_context(GrpcChannel(server.address))
        scratch = stack.enter_context(scratch_folder())
        costs = []
        for size in (max(case.size // FACTOR, 1), case.size, case.size * FACTOR):
            (folder := scratch / f"size-{size}").mkdir()
            site = Site(channel, server, folder, engines)
            site.is_warming_up = size < case.size
            try:
                case.steps(site, size)
            except (StatusError, BenchmarkError) as error:
                raise BenchmarkError(f"{name} at {size:,} {case.unit}: {error}") from None
            costs.append(site.meter.cost)
    small, large = filter(None, costs)
    return small, large


def _figures(case: Case, small: Cost, large: Cost) -> Iterator[Figure]:
    """Only a bound that is passed is shown."""
    figure = partial(Figure, "growth-cases", f"`{case.name}`, n = {case.size:,} {case.unit}")
    growth, most_bytes = large.cpu_seconds / small.cpu_seconds, case.most_bytes(small)
    yield figure("CPU at n, ms", small.cpu_seconds * 1e3)
    yield figure("At 10n, ms", large.cpu_seconds * 1e3)
    yield figure("Growth", growth, TIMES, at_most(case.most_growth) if growth > case.most_growth else None)
    yield figure("The job's", case.cpu.value, TIMES)
    yield figure("Memory added at n, MiB", small.added_bytes / _MIB)
    bound = at_most(most_bytes / _MIB) if large.added_bytes > most_bytes else None
    yield figure("At 10n, MiB", large.added_bytes / _MIB, goal=bound)
