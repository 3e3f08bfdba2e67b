"""The servers under test: how each starts and stops, and how much CPU it has used."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from bench import tools
from bench.tools import BenchmarkError

# Longer than any server here puts off its work: Placemat moves buffered rows into their table within about 0.3 s.
IDLE_SECONDS = 0.5
POLL_SECONDS = 0.02
PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process
    outlives_run: bool = False

    def cpu_seconds(self) -> float:
        """User and system time of all threads. Linux counts it in steps of 10 ms."""
        times = self.process.cpu_times()
        return times.user + times.system


def wait_until_idle(*servers: Server) -> None:
    """Return once none of the servers has used CPU for `IDLE_SECONDS`."""
    last_used: list[float] = []
    busy_at = time.monotonic()
    for now in _poll("a server to go idle"):
        used = [server.cpu_seconds() for server in servers]
        if used != last_used:
            last_used, busy_at = used, now
        elif now - busy_at >= IDLE_SECONDS:
            return


class Contender(Protocol):
    """A kind of server that the benchmark can start afresh."""

    @property
    def name(self) -> str: ...

    def version(self) -> str: ...

    def start(self, *, in_memory: bool) -> AbstractContextManager[Server]: ...


@dataclass(frozen=True)
class Placemat:
    command: Sequence[str]
    name: str = "Placemat"

    def version(self) -> str:
        return tools.output_of(*self.command, "--version")

    @contextmanager
    def start(self, *, in_memory: bool) -> Iterator[Server]:
        # Beside the checkout, because the system's temporary folder is often in memory, where a sync is free.
        with tempfile.TemporaryDirectory(dir=tools.BUILD_FOLDER) as folder:
            ready_file = Path(folder, "ready.json")
            storage = ["--memory"] if in_memory else ["--data", f"{folder}/data"]
            command = [*self.command, "serve", *storage, "--port", "0", "--ready-file", str(ready_file)]
            with _running(command, Path(folder, "output")) as child:
                ready = json.loads(child.wait_for(ready_file, "}"))
                yield Server(ready["grpc"], psutil.Process(ready["pid"]))


@dataclass(frozen=True)
class GoEmulator:
    """Google's Bigtable emulator, which keeps its data in memory whatever is asked."""

    name: str = "Emulator"

    def version(self) -> str:
        return tools.emulator_version()

    @contextmanager
    def start(self, *, in_memory: bool) -> Iterator[Server]:
        with tempfile.TemporaryDirectory(dir=tools.BUILD_FOLDER) as folder:
            command = [str(tools.EMULATOR), "-host", "127.0.0.1", "-port", "0"]
            with _running(command, Path(folder, "output")) as child:
                greeting = child.wait_for(child.output_file, "\n")
                yield Server(greeting.split()[-1], psutil.Process(child.process.pid))


@dataclass(frozen=True)
class AlreadyRunning:
    """A server that someone else started, under a profiler for instance."""

    address: str
    pid: int
    name: str = "Server"

    def version(self) -> str:
        return f"process {self.pid} at {self.address}, in whichever storage mode it was started"

    def start(self, *, in_memory: bool) -> AbstractContextManager[Server]:
        return nullcontext(Server(self.address, psutil.Process(self.pid), outlives_run=True))


@dataclass(frozen=True)
class _Child:
    process: subprocess.Popen[bytes]
    output_file: Path

    def wait_for(self, file: Path, ending: str) -> str:
        """Return the text of `file`, once the child has written it as far as `ending`."""
        polls = _poll("a server to start")
        while ending not in (text := file.read_text() if file.exists() else ""):
            if self.process.poll() is not None:
                raise BenchmarkError("a server ended before it was ready")
            next(polls)
        return text


@contextmanager
def _running(command: list[str], output_file: Path) -> Iterator[_Child]:
    with output_file.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield _Child(process, output_file)
        except BenchmarkError as error:
            error.add_note(f"{command[0]} printed: {output_file.read_text()[-2000:].strip()}")
            raise
        finally:
            # The data is thrown away, so a clean shutdown would only add time. The command may wrap the server.
            if process.poll() is None:
                for descendant in psutil.Process(process.pid).children(recursive=True):
                    descendant.kill()
                process.kill()


def _poll(awaited: str) -> Iterator[float]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (now := time.monotonic()) < deadline:
        yield now
        time.sleep(POLL_SECONDS)
    raise BenchmarkError(f"gave up after {PATIENCE_SECONDS:.0f} s of waiting for {awaited}")
