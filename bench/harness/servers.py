"""The servers under test: how each starts and stops, and how much CPU it has used."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import psutil

from bench.harness import programs
from bench.harness.packages import Program, find_program
from bench.harness.programs import BenchmarkError

# Longer than any server here puts off its work: Placemat moves buffered rows into their table within about 0.3 s.
IDLE_SECONDS = 0.5
# Enough where nothing is put off: after reads, and in a peer that has no disk.
BRIEF_IDLE_SECONDS = 0.1
POLL_SECONDS = 0.02
START_POLL_SECONDS = 0.002
PATIENCE_SECONDS = 120.0


@dataclass
class Server:
    address: str
    process: psutil.Process
    outlives_run: bool = False
    api: str | None = None
    """What it speaks, if not the workload's own API."""
    has_one_writer: bool = False
    """Whether concurrent transactions would only abort or corrupt each other."""
    puts_off_writes: bool = True
    http: str = ""
    _cpu_seconds: float = field(default=-1.0, init=False)
    _busy_at: float = field(default=0.0, init=False)

    def cpu_seconds(self) -> float:
        """User and system time of all its threads and child processes. Linux counts it in steps of 10 ms."""
        seconds = 0.0
        for process in (*self.process.children(), self.process):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
        if seconds != self._cpu_seconds:
            self._cpu_seconds, self._busy_at = seconds, time.monotonic()
        return seconds

    def is_idle(self, has_written: bool) -> bool:
        """Whether it has used no CPU for a while. Time counts from its last use, so waits for several overlap."""
        self.cpu_seconds()
        needed_seconds = IDLE_SECONDS if has_written and self.puts_off_writes else BRIEF_IDLE_SECONDS
        return time.monotonic() - self._busy_at >= needed_seconds


def wait_until_idle(*servers: Server, has_written: bool = True) -> None:
    polls = _poll("a server to go idle", POLL_SECONDS)
    while {server.is_idle(has_written) for server in servers} != {True}:
        next(polls)


class Contender(Protocol):
    """A kind of server that the benchmark can start afresh."""

    @property
    def name(self) -> str: ...

    def version(self) -> str: ...

    def start(self, *, in_memory: bool = False) -> AbstractContextManager[Server]: ...


@dataclass(frozen=True)
class Placemat:
    command: Sequence[str]
    name: str = "Placemat"
    storage: Sequence[str] = ()
    """The options that say where its data is, if not in a new folder."""
    environment: Mapping[str, str] = field(default_factory=dict)

    def version(self) -> str:
        return programs.output_of(*self.command, "--version")

    @contextmanager
    def start(self, *, in_memory: bool = False) -> Iterator[Server]:
        with programs.scratch_folder() as folder:
            ready_file = folder / "ready.json"
            storage = self.storage or (["--memory"] if in_memory else ["--data", f"{folder}/data"])
            command = [*self.command, "serve", *storage, "--port", "0", "--ready-file", str(ready_file)]
            with _running(command, environment=self.environment) as child:
                ready = json.loads(child.wait_for("}", ready_file))
                yield Server(ready["grpc"], psutil.Process(ready["pid"]), http=ready["http"])


@dataclass(frozen=True)
class GoEmulator:
    """Google's Bigtable emulator, which keeps its data in memory whatever is asked."""

    name: str = "Bigtable emulator"

    def version(self) -> str:
        return programs.module_version("cloud.google.com/go/bigtable")

    @contextmanager
    def start(self, *, in_memory: bool = False) -> Iterator[Server]:
        with _running([str(programs.EMULATOR), "-host", "127.0.0.1", "-port", "0"]) as child:
            yield Server(child.wait_for("\n").split()[-1], child.process, puts_off_writes=False)


@dataclass(frozen=True)
class Spannertest:
    """The fake of Spanner that comes with Go's client. It keeps its data in memory, and has no isolation."""

    name: str = "spannertest"

    def version(self) -> str:
        return programs.module_version("cloud.google.com/go/spanner")

    @contextmanager
    def start(self, *, in_memory: bool = False) -> Iterator[Server]:
        with _running([str(programs.SPANNERTEST)]) as child:
            yield Server(child.wait_for("\n").strip(), child.process, has_one_writer=True, puts_off_writes=False)


@dataclass(frozen=True)
class SpannerEmulator:
    """Google's Spanner emulator, which keeps its data in memory and runs one read-write transaction at a time."""

    program: Program
    name: str = "Spanner emulator"

    def version(self) -> str:
        return self.program.version

    @contextmanager
    def start(self, *, in_memory: bool = False) -> Iterator[Server]:
        address = f"127.0.0.1:{_free_port()}"
        with _running([str(self.program.path), "--host_port", address]) as child:
            child.wait_for(address)
            yield Server(address, child.process, has_one_writer=True, puts_off_writes=False)


@dataclass(frozen=True)
class Postgres:
    """PostgreSQL with its default settings, under which every commit is synced."""

    program: Program
    name: str = "PostgreSQL"

    def version(self) -> str:
        return programs.output_of(self.program.path, "--version")

    @contextmanager
    def start(self, *, in_memory: bool = False) -> Iterator[Server]:
        user, port = "nobody" if os.getuid() == 0 else None, _free_port()  # It refuses to run as root.
        with programs.scratch_folder() as folder:
            if user:
                shutil.chown(folder, user)
            initialise = [f"{self.program.path.parent}/initdb", "--no-sync", "--username=bench", "--auth=trust", "."]
            subprocess.run(initialise, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            command = [str(self.program.path), "-D", str(folder), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
            with _running(command, user) as child:
                child.wait_for("ready to accept connections")
                try:
                    yield Server(f"127.0.0.1:{port}", child.process, api="postgres")
                finally:
                    child.process.send_signal(signal.SIGQUIT)  # Being killed would leave its shared memory behind.
                    child.process.wait()


def spanner_peers() -> Iterator[Contender]:
    """Those that this machine has, or can fetch."""
    if emulator := find_program("emulator_main", "google-cloud-cli-spanner-emulator"):
        yield SpannerEmulator(emulator)
    yield Spannertest()
    if postgres := installed_postgres():
        yield postgres


def installed_postgres() -> Postgres | None:
    program = find_program("postgres", "postgresql-15")
    return Postgres(program) if program else None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class AlreadyRunning:
    """A server that someone else started, under a profiler for instance."""

    address: str
    pid: int
    name: str = "Server"

    def version(self) -> str:
        return f"process {self.pid} at {self.address}, in whichever storage mode it was started"

    def start(self, *, in_memory: bool = False) -> AbstractContextManager[Server]:
        return nullcontext(Server(self.address, psutil.Process(self.pid), outlives_run=True))


@dataclass(frozen=True)
class _Child:
    process: psutil.Popen
    output_file: Path

    def wait_for(self, ending: str, file: Path | None = None) -> str:
        """Return the text of `file`, or else of its output, once the child has written it as far as `ending`."""
        polls, file = _poll("a server to start", START_POLL_SECONDS), file or self.output_file
        while ending not in (text := file.read_text() if file.exists() else ""):
            if self.process.poll() is not None:
                raise BenchmarkError("a server ended before it was ready")
            next(polls)
        return text


@contextmanager
def _running(command: list[str], user: str | None = None, environment: Mapping[str, str] = {}) -> Iterator[_Child]:
    with (
        tempfile.NamedTemporaryFile(dir=programs.BUILD_FOLDER) as output,
        psutil.Popen(command, stdout=output, stderr=output, user=user, env={**os.environ, **environment}) as process,
    ):
        output_file = Path(output.name)
        try:
            yield _Child(process, output_file)
        except BenchmarkError as error:
            error.add_note(f"{command[0]} printed: {output_file.read_text()[-2000:].strip()}")
            raise
        finally:
            # The data is thrown away, so a clean shutdown would only add time. The command may wrap the server.
            if process.poll() is None:
                for each in (*process.children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def _poll(awaited: str, pause_seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(pause_seconds)
        yield
    raise BenchmarkError(f"gave up after {PATIENCE_SECONDS:.0f} s of waiting for {awaited}")
