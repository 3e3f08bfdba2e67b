"""The saved run, from which the manual's tables and the chart are made. Each part is replaced when it is run again."""

import os
import platform
from datetime import date
from pathlib import Path

import cpuinfo  # type: ignore[import-untyped]
import msgspec
import psutil

from bench.harness.figures import Figure
from bench.harness.programs import BUILD_FOLDER, SOURCE_FOLDER
from bench.harness.run import Run

FILE = SOURCE_FOLDER / "results.json"


class SavedPart(msgspec.Struct):
    day: date
    machine: str
    rounds: int
    versions: dict[str, str]
    figures: list[Figure]


def load() -> dict[str, SavedPart]:
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, SavedPart]) if FILE.exists() else {}


def save(part: str, figures: list[Figure], run: Run) -> None:
    """If only some of the part's workloads were run, the others keep their figures."""
    saved = load()
    kept = saved[part].figures if run.workloads and part in saved else []
    merged = {figure.place: figure for figure in (*kept, *figures)}
    versions = {run.placemat.name: run.placemat.version()} | run.versions
    saved[part] = SavedPart(date.today(), _machine(), run.rounds, versions, list(merged.values()))
    write(saved)


def write(saved: dict[str, SavedPart]) -> None:
    """With a figure to a line, so that two runs can be compared as text."""
    FILE.write_bytes(
        msgspec.json.encode(saved).replace(b'{"table":', b'\n{"table":').replace(b"}]},", b"}]},\n") + b"\n"
    )


def _machine() -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if BUILD_FOLDER.is_relative_to(mount.mountpoint)]
    disk = max(reversed(mounts), key=lambda mount: len(Path(mount.mountpoint).parts))
    return (
        f"{cpuinfo.get_cpu_info().get('brand_raw', 'unnamed CPU')} ({platform.machine()}), {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, {disk.fstype}, "
        f"Python {platform.python_version()}"
    )
