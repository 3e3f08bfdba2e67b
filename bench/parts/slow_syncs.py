"""How well writers share a slow disk: the throughput of 64 against that of one, when each sync takes 5 ms.

The server is not told. A preloaded library delays its calls to the C library, which needs Linux.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench.harness.figures import TIMES, Figure, at_least
from bench.harness.programs import BUILD_FOLDER, SOURCE_FOLDER, BenchmarkError, Job, output_of
from bench.harness.run import Run
from bench.harness.workload import Table, new_table
from bench.parts.bigtable import BigtableWorkload
from bench.parts.spanner import SpannerWorkload

_SYNC_MICROS = 5_000
_WRITERS = 64
_GOAL = at_least(30)
_CALLS = 500_000

_SET_CELL = Job("set-cell", rows=20_000, calls=_CALLS)
_TRANSACTION = Job("transaction", rows=20_000, calls=_CALLS, sequential=True, api="spanner")
_WORKLOADS = (
    BigtableWorkload("bigtable", "Bigtable: MutateRow", _SET_CELL),
    SpannerWorkload("spanner", "Spanner: read, then commit", _TRANSACTION),
)


def measure(run: Run) -> Iterator[Figure]:
    if sys.platform != "linux":
        run.say("Syncs can be slowed only on Linux")
        return
    with replace(run.placemat, environment={"LD_PRELOAD": str(_build_library())}).start() as server:
        for workload in _WORKLOADS:
            if not run.wants(workload.name):
                continue
            run.say(workload.title)
            job = workload.varied(seconds=run.sized(1.0, quick=0.3))
            with new_table(workload, server) as table:
                alone, together = zip(*(_throughputs(job, table) for _ in range(run.rounds)), strict=True)
            gains = [many / one for one, many in zip(alone, together, strict=True)]
            yield Figure.median_of("slow-syncs", workload.title, "One writer, commits/s", alone)
            yield Figure.median_of("slow-syncs", workload.title, f"{_WRITERS} writers, commits/s", together)
            yield Figure.median_of("slow-syncs", workload.title, "Gain", gains, TIMES, goal=_GOAL)


def _build_library() -> Path:
    library, source = BUILD_FOLDER / "slow_sync.so", SOURCE_FOLDER / "harness" / "slow_sync.c"
    output_of("cc", "-shared", "-fPIC", f"-DSYNC_MICROS={_SYNC_MICROS}", "-o", library, source, "-ldl")
    return library


def _throughputs(workload: BigtableWorkload | SpannerWorkload, table: Table) -> tuple[float, float]:
    one, many = (table.perform(workload.varied(concurrency=writers)) for writers in (1, _WRITERS))
    if one.p50_seconds < _SYNC_MICROS / 1e6:
        raise BenchmarkError(f"a lone write took {one.p50_seconds * 1e3:.1f} ms, so it waited for no slow sync")
    return one.rows / one.seconds, many.rows / many.seconds
