"""What the catalog records of materialized and logical views."""

from collections.abc import Iterator

from msgspec import Struct

from placemat.bigtable import names
from placemat.storage.catalog import Catalog, Records

COLLECTION = "materializedViews"
LOGICAL_COLLECTION = "logicalViews"


class Creation(Struct, frozen=True):
    """The operation that ends when a view's first backfill does."""

    operation: str
    request: bytes
    """The request as it was given, for the operation to give back."""
    start_micros: int


class ViewRecord(Struct, frozen=True):
    id: int
    """Prefixes the view's keys in each cluster's store."""
    query: str
    table_name: str
    families: tuple[str, ...]
    """The table's families at creation. The query keeps its meaning if one is dropped, which then reads as empty."""
    deletion_protection: bool
    creation: Creation | None
    revision: int = 0

    @property
    def etag(self) -> str:
        return f"{self.id}.{self.revision}"


class ViewRecords(Records[ViewRecord]):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog.store, "bigtable view", ViewRecord)
        self.logical = catalog.records("bigtable logical view", LogicalViewRecord)

    def of_instance(self, instance_name: str, after: str = "") -> Iterator[tuple[str, ViewRecord]]:
        return self.items(view_name(names.check_instance_name(instance_name), ""), after)

    def reading(self, table_name: str) -> list[str]:
        """The names of the views over a table."""
        instance_name, _ = names.split_name(table_name, "tables")
        return [name for name, record in self.of_instance(instance_name) if record.table_name == table_name]


def view_name(instance_name: str, view_id: str) -> str:
    return f"{instance_name}/{COLLECTION}/{view_id}"


class LogicalViewRecord(Struct, frozen=True):
    id: int
    query: str
    deletion_protection: bool
    revision: int = 0

    @property
    def etag(self) -> str:
        return f"{self.id}.{self.revision}"


def logical_view_name(instance_name: str, view_id: str) -> str:
    return f"{instance_name}/{LOGICAL_COLLECTION}/{view_id}"
