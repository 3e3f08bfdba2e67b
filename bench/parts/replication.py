"""What further Bigtable clusters cost: the lag with no network delay, and the CPU of a write to all of them."""

from collections.abc import Iterator
from typing import Any

from bench.harness.figures import Figure
from bench.harness.programs import BenchmarkError, Job, run_job, scratch_folder
from bench.harness.run import Run
from bench.parts.sweep.site import Site, expect
from bench.parts.sweep.tables import STREAMED, Table, cell, new_instance, random_key
from placemat.client.grpc_channel import GrpcChannel

_WRITES_PER_SECOND = 2_000
_REGIONS = ("us-east4", "europe-west1", "asia-east1")
_SET_UPS = {
    "One cluster": (1, {}),
    "One cluster, with a change stream": (1, STREAMED),
    "Two clusters": (2, {}),
    "Three clusters": (3, {}),
}


def measure(run: Run) -> Iterator[Figure]:
    if run.wants("lag"):
        yield from _lag(run)
    if run.wants("cost", False):
        for title, (clusters, fields) in _SET_UPS.items():
            yield from _cost(run, title, clusters, fields)


def _lag(run: Run) -> Iterator[Figure]:
    job = Job("replication-lag", run.sized(10_000, quick=1_000), concurrency=256, rate=_WRITES_PER_SECOND)
    with run.contenders()[0].start() as server:
        outcome = run_job(job, server.address, "bench")
    if outcome.rows != job.rows:
        raise BenchmarkError(f"{outcome.rows} rows were written, not {job.rows}")
    row = f"MutateRow at {_WRITES_PER_SECOND:,} a second"
    yield Figure("replication", row, "Writes/s achieved", outcome.rows / outcome.seconds)
    yield Figure("replication", row, "Lag p50", outcome.p50_seconds * 1e3, "ms")
    yield Figure("replication", row, "Lag p99", outcome.p99_seconds * 1e3, "ms")


def _cost(run: Run, title: str, clusters: int, fields: dict[str, Any]) -> Iterator[Figure]:
    rows = run.sized(20_000, quick=2_000)
    with run.contenders()[0].start() as server, GrpcChannel(server.address) as channel, scratch_folder() as folder:
        (folder / "replicas").mkdir()
        site = Site(channel, server, folder / "replicas")
        table = Table(site, new_instance(site, _REGIONS[:clusters]), **fields)
        for millis, column in enumerate(["New rows, µs", "A new version of each cell, µs"], 1):
            cells = [cell(b"c%d" % number, bytes(32), millis, "newest") for number in range(10)]
            with site.measured(writes=True):
                table.write((random_key(number), cells) for number in range(rows))
                site.settle()
            expect(table.read(), rows)
            assert site.meter.cost is not None
            yield Figure("replication-cost", title, column, site.meter.cost.cpu_seconds / rows * 1e6)
