"""The server under load: a real process on a data folder, with its log, its clock and its use of the machine."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import ServerProcess

_MIB = 1 << 20


class Sample(NamedTuple):
    seconds: float
    memory_mib: float
    python_blocks: int
    open_files: int
    disk_mib: float


class WatchedServer(ServerProcess):
    def __init__(self, folder, executable):
        self.data, self._log = folder / "data", folder / "server.log"
        self._program = [executable] if executable else [sys.executable, "-m", "placemat"]
        self._ahead_seconds = 0
        folder.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        paths = [str(Path(__file__).with_name("probe")), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PLACEMAT_SOAK_SOCKET": str(theirs.fileno())}
        with ours, theirs, self._log.open("w") as log:
            ours.settimeout(60)
            self._probe = ours.makefile("rw")
            super().__init__(folder, executable=executable, env=variables, pass_fds=[theirs.fileno()], stderr=log)
        self.usage = psutil.Process(self.process.pid)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._probe.close()

    def ask_probe(self, *command):
        print(json.dumps(command), file=self._probe, flush=True)
        return json.loads(self._probe.readline())

    def now_seconds(self):
        """Never later than the server's clock."""
        return int(time.time()) + self._ahead_seconds

    def advance_clock(self, seconds):
        self.ask_probe("advance_clock", seconds)
        self._ahead_seconds += seconds

    def sample(self, seconds):
        disk_bytes = 0
        for path in self.data.iterdir():
            with suppress(FileNotFoundError):
                disk_bytes += path.stat().st_size
        memory_bytes, blocks = self.usage.memory_info().rss, self.ask_probe("count_blocks")
        return Sample(seconds, memory_bytes / _MIB, blocks, self.usage.num_fds(), disk_bytes / _MIB)

    def check(self):
        command = [*self._program, "check", "--endpoint", self.address]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def stop(self):
        """Return the exit status, and all that was logged."""
        self.process.terminate()
        self.process.communicate(timeout=60)
        return self.process.returncode, self._log.read_text()
