import resource
from pathlib import Path

import pytest

from tests.harness import ServerProcess
from tests.limits.client import Client

_MEMORY_BYTES = 3 << 30
_TICKS_PER_SECOND = 100


class CappedServer(ServerProcess):
    """The kernel refuses it more memory, and ends it when it has used the CPU time that it was allowed."""

    def __init__(self, folder):
        super().__init__(folder)
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND

    def allow(self, cpu_seconds):
        allowed = round(self.cpu_seconds() + cpu_seconds)
        resource.prlimit(self.process.pid, resource.RLIMIT_CPU, (allowed, resource.RLIM_INFINITY))


@pytest.fixture(scope="module")
def servers():
    started = []
    yield started
    for server in started:
        server.__exit__()


@pytest.fixture
def client(servers, tmp_path_factory):
    """Tests share a server for as long as it lives."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("Only Linux can cap another process.")
    if not servers or servers[-1].process.poll() is not None:
        servers.append(CappedServer(tmp_path_factory.mktemp("capped")))
    servers[-1].allow(10)
    with Client(servers[-1]) as opened:
        yield opened
        opened.check_health()
