"""What the catalog records of a database and of a backup. The id of each is the prefix of its keys in the stores."""

from msgspec import Struct

from placemat.spanner.admin import names
from placemat.spanner.schema.model import DEFAULT_PARTITION
from placemat.storage import keys


class _Stored(Struct, frozen=True):
    name: str
    id: int
    create_micros: int

    @property
    def prefix(self) -> bytes:
        return keys.encode([self.id])


class Part(Struct, frozen=True):
    """Where a backup keeps the rows of one instance partition."""

    store: str
    config: str


class BackupRecord(_Stored, frozen=True, kw_only=True):
    database: str
    dialect: str
    parts: dict[str, Part]
    """By the partition's short id."""
    version_micros: int
    expire_micros: int
    max_expire_micros: int
    operation: str
    """The one that is making it. Empty once it is ready."""
    source_backup: str = ""
    schedule: str = ""
    size_bytes: int = 0

    @property
    def partition_names(self) -> list[str]:
        return [names.partition(names.parent(self.name), each) for each in self.parts if each != DEFAULT_PARTITION]


class DatabaseRecord(_Stored, frozen=True):
    drop_protection: bool = False
    restored_from: BackupRecord | None = None
