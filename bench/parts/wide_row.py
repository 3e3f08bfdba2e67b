"""What it costs to change one column of a very wide row.

The same calls are made on two tables with the same number of cells: in many narrow rows, and in one.
"""

from collections.abc import Iterator
from contextlib import ExitStack

from bench.harness.figures import TIMES, Figure, at_most
from bench.harness.method import cpu_ratios, sample
from bench.harness.programs import Job
from bench.harness.run import Run
from bench.harness.servers import wait_until_idle
from bench.harness.workload import new_table
from bench.parts.bigtable import WARM_UP_DIVISOR, BigtableWorkload

_NARROW_CELLS = 10
_WIDE_CELLS = 100_000

_WORKLOADS = (
    BigtableWorkload("set-1", "SetCell, one at a time", Job("set-cell", calls=2_000), overwrites=True),
    BigtableWorkload("set-64", "SetCell, 64 at once", Job("set-cell", calls=10_000, concurrency=64), overwrites=True),
    BigtableWorkload("modify", "ReadModifyWriteRow", Job("read-modify-write", calls=2_000), overwrites=True),
    BigtableWorkload("check", "CheckAndMutateRow", Job("check-and-mutate", calls=2_000), overwrites=True),
)
_GOALS = {"set-1": at_most(3)}


def measure(run: Run) -> Iterator[Figure]:
    with run.contenders()[0].start() as server, ExitStack() as stack:
        for workload in _WORKLOADS:
            if not run.wants(workload.name, when_quick=workload.name in _GOALS):
                continue
            run.say(workload.title)
            shapes = [
                workload.shrunk(run.divisor).varied(rows=_WIDE_CELLS // cells, cells=cells)
                for cells in (_NARROW_CELLS, _WIDE_CELLS)
            ]
            tables = {shape: stack.enter_context(new_table(shape, server)) for shape in shapes}
            for shape, table in tables.items():
                table.perform(shape.varied(calls=shape.job.calls // WARM_UP_DIVISOR, version=1))
            wait_until_idle(server)
            # Each round writes other values, since a write that changes nothing could cost less.
            rounds = [
                [sample(shape.varied(version=version), table) for shape, table in tables.items()]
                for version in range(2, 2 + run.rounds)
            ]
            for shape, samples in zip(shapes, zip(*rounds, strict=True), strict=True):
                costs = [each.cpu_seconds_per_row * 1e6 for each in samples]
                yield Figure.median_of("wide-row", workload.title, f"CPU in {shape.job.cells:,} cells, µs", costs)
            goal = _GOALS.get(workload.name)
            yield Figure.median_of("wide-row", workload.title, "Wide / narrow", cpu_ratios(rounds, 1), TIMES, goal=goal)
