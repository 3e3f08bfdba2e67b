"""The lag between two Bigtable clusters with no network delay: from a write's reply until the other one shows it."""

from collections.abc import Iterator

from bench.harness.figures import Figure
from bench.harness.programs import BenchmarkError, Job, run_job
from bench.harness.run import Run

_WRITES_PER_SECOND = 2_000


def measure(run: Run) -> Iterator[Figure]:
    job = Job("replication-lag", run.sized(10_000, quick=1_000), concurrency=256, rate=_WRITES_PER_SECOND)
    with run.contenders()[0].start() as server:
        outcome = run_job(job, server.address, "bench")
    if outcome.rows != job.rows:
        raise BenchmarkError(f"{outcome.rows} rows were written, not {job.rows}")
    row = f"MutateRow at {_WRITES_PER_SECOND:,} a second"
    yield Figure("replication", row, "Writes/s achieved", outcome.rows / outcome.seconds)
    yield Figure("replication", row, "Lag p50", outcome.p50_seconds * 1e3, "ms")
    yield Figure("replication", row, "Lag p99", outcome.p99_seconds * 1e3, "ms")
