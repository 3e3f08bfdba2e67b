"""Logical views: saved queries, which the engine puts in the place of their names."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.instances import Instances
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.records import LOGICAL_COLLECTION, LogicalViewRecord, check_view_id, logical_view_name
from placemat.runtime.errors import NotFound, ResourceExhausted
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

MAX_LOGICAL_VIEWS_PER_INSTANCE = 1000

Finish = Callable[[Batch, LogicalViewRecord], LogicalViewRecord]
"""Checks or completes a record that is about to be saved, and adds to the batch whatever goes with it."""


class LogicalViews:
    def __init__(self, catalog: Catalog, instances: Instances, tables: Tables) -> None:
        self.changes = 0
        """How often any has changed, which tells plans that they may be stale."""
        self._catalog = catalog
        self._instances = instances
        self._tables = tables
        self._records = tables.views.logical

    def find(self, instance_name: str, view_id: str) -> LogicalViewRecord | None:
        return self._records.get(logical_view_name(instance_name, view_id))

    def get(self, name: str) -> LogicalViewRecord:
        names.split_name(name, LOGICAL_COLLECTION)
        record = self._records.get(name)
        if record is None:
            raise NotFound(f"Logical view not found: {name}")
        return record

    def of_instance(self, instance_name: str, after: str = "") -> Iterator[tuple[str, LogicalViewRecord]]:
        return self._records.items(logical_view_name(names.check_instance_name(instance_name), ""), after)

    def create(self, instance_name: str, view_id: str, query: str, protected: bool, finish: Finish) -> None:
        check_view_id("logical", view_id)
        with self._tables.membership:
            if sum(1 for _ in self.of_instance(instance_name)) >= MAX_LOGICAL_VIEWS_PER_INSTANCE:
                raise ResourceExhausted(
                    f"An instance may have at most {MAX_LOGICAL_VIEWS_PER_INSTANCE:,} logical views."
                )
            self._tables.check_room(instance_name, view_id)
            self._instances.ensure(instance_name)
            record = LogicalViewRecord(id=self._catalog.new_id(), query=query, deletion_protection=protected)
            self._save(logical_view_name(instance_name, view_id), record, finish)

    def update(self, name: str, etag: str, finish: Finish) -> None:
        with self._tables.membership:
            record = self.get(name)
            record.check_etag(name, etag)
            self._save(name, replace(record, revision=record.revision + 1), finish)

    def delete(self, name: str, etag: str) -> None:
        with self._tables.membership:
            record = self.get(name)
            record.check_etag(name, etag)
            record.check_deletable(name)
            batch = Batch()
            self._records.delete(batch, name)
            self._tables.delete_dependents(batch, name)
            self._commit(batch)

    def _save(self, name: str, record: LogicalViewRecord, finish: Finish) -> None:
        batch = Batch()
        self._records.put(batch, name, finish(batch, record))
        self._commit(batch)

    def _commit(self, batch: Batch) -> None:
        self._catalog.commit(batch)
        self.changes += 1
