"""How one server is set up."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

DEFAULT_DATA_FOLDER = Path("placemat-data")
DEFAULT_HOST = "127.0.0.1"
# The ports of Google's Spanner and Bigtable emulators. The first is the one that the ready file names.
DEFAULT_PORTS = (9010, 8086)
EMULATOR_VARIABLES = ("BIGTABLE_EMULATOR_HOST", "SPANNER_EMULATOR_HOST")

Latency = Literal["report", "real"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    data: Path | None  # None keeps everything in memory.
    host: str = DEFAULT_HOST
    ports: tuple[int, ...] = DEFAULT_PORTS  # 0 takes a free one.
    region_ports: Mapping[str, int] = {}
    real_latency: bool = False
    sqlite_vfs: str | None = None  # A registered SQLite file system, such as one that injects faults.


class Addresses(msgspec.Struct, frozen=True):
    """Where a running server listens, each as `host:port`."""

    grpc: list[str]
    regions: dict[str, str]
