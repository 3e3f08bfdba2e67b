"""What `postgres` measures, on a Citus cluster that is already running on this machine.

CITUS_URL names an empty database there, and CITUS_PIDS lists the postmasters, with spaces between.
"""

import os
from collections.abc import Iterator

import psutil

from bench.harness.figures import Figure
from bench.harness.programs import BenchmarkError
from bench.harness.run import Run
from bench.harness.servers import Server
from bench.parts.postgres import measure_engine


def measure(run: Run) -> Iterator[Figure]:
    url, pids = os.environ.get("CITUS_URL"), os.environ.get("CITUS_PIDS", "").split()
    if not url or not pids or not all(pid.isdecimal() for pid in pids):
        raise BenchmarkError("set CITUS_URL to an empty database, and CITUS_PIDS to the postmasters' process ids")
    yield from measure_engine(run, "citus", url, [Server("", psutil.Process(int(pid))) for pid in pids])
