"""How one server is set up."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from placemat.rpc.limits import Limits

DEFAULT_DATA_FOLDER = Path("placemat-data")
DEFAULT_HOST = "127.0.0.1"
# The ports of Google's Spanner and Bigtable emulators. The first is the one that the ready file names.
DEFAULT_PORTS = (9010, 8086)
DEFAULT_HTTP_PORT = 9020
EMULATOR_VARIABLES = ("BIGTABLE_EMULATOR_HOST", "SPANNER_EMULATOR_HOST")

Latency = Literal["report", "real"]


class StoreUrl:
    """The address of a storage engine. It may hold a password, so printing it shows none of it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return "StoreUrl(...)"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    data: Path | None  # With neither this nor `store`, everything is kept in memory.
    store: StoreUrl | None = None
    place_stores: Mapping[str, StoreUrl] = {}  # By the short or full name of a cluster or an instance partition.
    advertise: str | None = None  # Where the other servers on `store` reach this one.
    lease_seconds: float = 5.0  # How long a server on `store` may be silent before another takes over.
    host: str = DEFAULT_HOST
    ports: tuple[int, ...] = DEFAULT_PORTS  # 0 takes a free one.
    http_port: int = DEFAULT_HTTP_PORT
    http_hosts: tuple[str, ...] = ()  # Further names by which the HTTP port may be reached.
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None  # Vouches for the other servers on `store`.
    tokens: Path | None = None
    allow_anonymous: bool = False  # Whether `host` may be other than loopback without TLS and tokens.
    limits: Limits = Limits()
    region_ports: Mapping[str, int] = {}
    real_latency: bool = False
    strict: bool = False
    init: tuple[Path, ...] = ()
    logs_calls: bool = False
    sqlite_vfs: str | None = None  # A registered SQLite file system, such as one that injects faults.

    def endpoint(self, address: str) -> str:
        """A gRPC port's address, as the commands take it."""
        return address if self.tls_certificate is None else f"https://{address}"


class Addresses(msgspec.Struct, frozen=True):
    """Where a running server listens: `http` as a URL, and the others as `host:port`."""

    grpc: list[str]
    http: str
    regions: dict[str, str]
