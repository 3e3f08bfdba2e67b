"""The Go programs: building them, and running the load generator."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec

SOURCE_FOLDER = Path(__file__).resolve().parents[1]
BUILD_FOLDER = SOURCE_FOLDER.parent / "build" / "bench"
EMULATOR = BUILD_FOLDER / "emulator"
LOADGEN = BUILD_FOLDER / "loadgen"
SPANNERTEST = BUILD_FOLDER / "spannertest"


class BenchmarkError(Exception):
    """The run cannot give figures that mean anything."""


class Job(msgspec.Struct, frozen=True, rename="kebab"):
    """One run of the load generator. The fields are its flags, which `loadgen/main.go` describes."""

    operation: str
    rows: int = 1
    cells: int = 1
    calls: int = 1
    concurrency: int = 1
    filter: str = "none"
    sequential: bool = False
    version: int = 0
    first_row: int = 0
    rate: int = 0
    api: str = "bigtable"
    seconds: float = 0


class Outcome(msgspec.Struct, frozen=True):
    """What the client saw of a job. The times are those of whole calls, or else the replication lag."""

    calls: int
    rows: int
    cells: int
    seconds: float
    p50_seconds: float
    p99_seconds: float
    max_seconds: float


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the checkout, because the system's temporary folder is often in memory, where a sync is free."""
    with tempfile.TemporaryDirectory(dir=BUILD_FOLDER) as folder:
        yield Path(folder)


def output_of(*command: str | Path, folder: Path | None = None, environment: Mapping[str, str] | None = None) -> str:
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if finished.returncode:
        raise BenchmarkError(f"{command[0]} failed: {finished.stderr.strip()}")
    return finished.stdout.strip()


def build(*packages: str) -> None:
    """Build Go programs, at the versions that `go.mod` pins."""
    output_of("go", "build", "-o", f"{BUILD_FOLDER}/", *packages, folder=SOURCE_FOLDER)


@cache
def module_version(path: str) -> str:
    module = output_of("go", "list", "-m", path, folder=SOURCE_FOLDER)
    return f"{module}, built with {output_of('go', 'env', 'GOVERSION', folder=SOURCE_FOLDER)}"


def run_job(job: Job, address: str, table: str, transcript: Path | None = None) -> Outcome:
    flags = msgspec.to_builtins(job) | {"address": address, "table": table, "transcript": transcript or ""}
    printed = output_of(LOADGEN, *(f"-{name}={value}" for name, value in flags.items()))
    return msgspec.json.decode(printed, type=Outcome)
