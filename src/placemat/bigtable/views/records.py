"""What the catalog records of materialized and logical views."""

import re
from collections.abc import Iterator

from msgspec import Struct

from placemat.bigtable import names
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.storage.catalog import Catalog, Records

COLLECTION = "materializedViews"
LOGICAL_COLLECTION = "logicalViews"

_VIEW_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,127}")


class Creation(Struct, frozen=True):
    """The operation that ends when a view's first backfill does."""

    operation: str
    request: bytes
    """The request as it was given, for the operation to give back."""
    start_micros: int


class TableShape(Struct, frozen=True):
    """What decides a table's columns in SQL."""

    families: tuple[str, ...]
    integer_families: tuple[str, ...]
    row_key_schema: bytes


class _Record(Struct, frozen=True, kw_only=True):
    id: int
    query: str
    deletion_protection: bool
    revision: int = 0

    @property
    def etag(self) -> str:
        return f"{self.id}.{self.revision}"

    def check_etag(self, name: str, etag: str) -> None:
        names.check_etag(name, etag, self.etag)

    def check_deletable(self, name: str) -> None:
        if self.deletion_protection:
            raise FailedPrecondition(f"View {name} cannot be deleted: it has deletion protection.")


class ViewRecord(_Record, frozen=True, kw_only=True):
    """Its id prefixes the view's keys in each cluster's store."""

    table_name: str
    shape: TableShape
    """The table's at creation. The query keeps its meaning if a family is dropped, which then reads as empty."""
    creation: Creation | None


class LogicalViewRecord(_Record, frozen=True, kw_only=True):
    pass


class ViewRecords(Records[ViewRecord]):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog.store, "bigtable view", ViewRecord, catalog.scope)
        self.logical = catalog.records("bigtable logical view", LogicalViewRecord)

    def of_instance(self, instance_name: str, after: str = "") -> Iterator[tuple[str, ViewRecord]]:
        return self.items(view_name(names.check_instance_name(instance_name), ""), after)

    def reading(self, table_name: str) -> list[str]:
        """The names of the views over a table."""
        instance_name, _ = names.split_name(table_name, "tables")
        return [name for name, record in self.of_instance(instance_name) if record.table_name == table_name]


def check_view_id(kind: str, view_id: str) -> None:
    if not _VIEW_ID.fullmatch(view_id):
        raise InvalidArgument(f"Invalid {kind} view id {view_id!r}: it must match {_VIEW_ID.pattern}.")


def view_name(instance_name: str, view_id: str) -> str:
    return f"{instance_name}/{COLLECTION}/{view_id}"


def logical_view_name(instance_name: str, view_id: str) -> str:
    return f"{instance_name}/{LOGICAL_COLLECTION}/{view_id}"
