"""What an init file in TOML may hold. Everything is listed under its id."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

DialectName = Literal["googlesql", "postgresql"]


class Database(Struct, frozen=True):
    dialect: DialectName | None = None
    sql: list[Path] = []
    statements: list[str] = []
    load: dict[str, list[Path]] = {}
    """By table."""


class SpannerInstance(Struct, frozen=True):
    config: str | None = None
    partitions: dict[str, str] = {}
    """The config of each."""
    databases: dict[str, Database] = {}


class Family(Struct, frozen=True):
    max_versions: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    max_age: str | None = None
    collect: Literal["either", "both"] = "either"
    """How many of the two limits a cell must be past."""
    aggregate: Literal["sum", "min", "max", "hll"] | None = None


class Load(Struct, frozen=True):
    file: Path
    key: list[str] = []
    family: str | None = None


class Table(Struct, frozen=True):
    families: dict[str, Family] = {}
    load: list[Load] = []


class AppProfile(Struct, frozen=True):
    cluster: str | None = None
    clusters: list[str] = []
    transactions: bool = False


class BigtableInstance(Struct, frozen=True):
    clusters: dict[str, str] = {}
    """The zone or region of each."""
    app_profiles: dict[str, AppProfile] = {}
    tables: dict[str, Table] = {}
    logical_views: dict[str, str] = {}
    materialized_views: dict[str, str] = {}


class Description(Struct, frozen=True):
    project: str | None = None
    spanner: dict[str, SpannerInstance] = {}
    bigtable: dict[str, BigtableInstance] = {}
