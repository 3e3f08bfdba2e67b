"""The materialized views of every instance: their records in the catalog, and the jobs that keep them up to date."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.query.tables import TableSource
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.copy import Copy
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.layout import Layout
from placemat.bigtable.views.records import COLLECTION, Creation, ViewRecord, view_name
from placemat.runtime import fibers
from placemat.runtime.errors import (
    Aborted,
    Cancelled,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    StatusError,
)
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

if TYPE_CHECKING:
    from placemat.sql.engine import Engine

MAX_VIEWS_PER_INSTANCE = 50
MAX_VIEWS_PER_TABLE = 5

_VIEW_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,127}")

ReportCreation = Callable[[Batch, str, ViewRecord, bool | StatusError], None]
"""Adds to a batch the state of the operation in a named view's record: whether it is done, or why it failed."""

_log = logging.getLogger(__name__)


class View:
    def __init__(
        self, name: str, record: ViewRecord, definition: Definition, on_filled: Callable[["View"], None]
    ) -> None:
        self.name = name
        self.record = record
        self.table = definition.source.table
        self.definition = definition
        self.layout = definition.layout
        self.copies = [Copy(name, definition, replica, partial(on_filled, self)) for replica in self.table.replicas]
        """One for each of the table's replicas, in the same order."""
        self.is_deleted = False

    def check_exists(self) -> None:
        if self.is_deleted:
            raise _not_found(self.name)


class Views:
    def __init__(
        self, catalog: Catalog, tables: Tables, engine: Callable[[], "Engine"], report: ReportCreation
    ) -> None:
        self._catalog = catalog
        self._tables = tables
        self._engine = engine
        self._report = report
        self._records = tables.views
        self._open: dict[str, View] = {}
        self._opening = fibers.Lock()
        fibers.spawn(self._resume_all)

    def record(self, name: str) -> ViewRecord:
        names.split_name(name, COLLECTION)
        record = self._records.get(name)
        if record is None:
            raise _not_found(name)
        return record

    def records(self, instance_name: str, after: str) -> Iterator[tuple[str, ViewRecord]]:
        return self._records.of_instance(instance_name, after)

    def find(self, instance_name: str, view_id: str) -> View | None:
        return self._load(view_name(instance_name, view_id))

    def create(self, instance_name: str, view_id: str, query: str, protected: bool, creation: Creation) -> None:
        """Record a view, and start its backfill."""
        names.check_instance_name(instance_name)
        if not _VIEW_ID.fullmatch(view_id):
            raise InvalidArgument(f"Invalid materialized view id {view_id!r}: it must match {_VIEW_ID.pattern}.")
        name = view_name(instance_name, view_id)
        with self._tables.membership, self._opening:
            self._tables.check_room(instance_name, view_id)
            storage_id = self._catalog.new_id()
            definition = Definition(self._engine(), query, partial(self._new_source, instance_name), Layout(storage_id))
            table = definition.source.table
            if len(self._records.reading(table.name)) >= MAX_VIEWS_PER_TABLE:
                raise ResourceExhausted(f"A table may have at most {MAX_VIEWS_PER_TABLE} materialized views.")
            if len(list(self._records.of_instance(instance_name))) >= MAX_VIEWS_PER_INSTANCE:
                raise ResourceExhausted(f"An instance may have at most {MAX_VIEWS_PER_INSTANCE} materialized views.")
            record = ViewRecord(storage_id, query, table.name, definition.source.families, protected, creation)
            batch = Batch()
            self._records.put(batch, name, record)
            self._report(batch, name, record, False)
            self._catalog.commit(batch)
            self._start(View(name, record, definition, self._end_creation))

    def update(self, name: str, etag: str, change: Callable[[Batch, ViewRecord], ViewRecord]) -> None:
        """Replace a view's record with what `change` returns, in one commit with whatever it adds to the batch."""
        with self._tables.membership:
            view = self._matching(name, etag)
            batch = Batch()
            self._commit(batch, view, change(batch, replace(view.record, revision=view.record.revision + 1)))

    def delete(self, name: str, etag: str) -> None:
        with self._tables.membership:
            view = self._matching(name, etag)
            if view.record.deletion_protection:
                raise FailedPrecondition(f"Materialized view {name} cannot be deleted: it has deletion protection.")
            batch = Batch()
            self._records.delete(batch, name)
            if view.record.creation is not None:
                self._report(batch, name, view.record, Cancelled("The materialized view was deleted."))
            # Cursors go first. A crash in between then costs a scan, and not a log that is kept for nobody.
            view.is_deleted = True
            try:
                for copy in view.copies:
                    copy.stop()
                    self._catalog.discard(batch, copy.store.name, view.layout.prefix)
                self._catalog.commit(batch)
            except Exception:
                view.is_deleted = False
                self._start(view)
                raise
            del self._open[name]

    def notice_time(self) -> None:
        """Have every view look for cells that have aged out, as the clock has jumped."""
        for view in self._open.values():
            for copy in view.copies:
                copy.wake()

    def settle(self) -> None:
        """Return once every view is filled, and reflects all earlier writes and the present time."""
        for name, _ in list(self._records.items()):
            if view := self._load(name):
                self._tables.finish_sweep(view.table)
                for copy in view.copies:
                    copy.settle()

    def _new_source(self, instance_name: str, table_id: str) -> TableSource | None:
        if self._records.get(view_name(instance_name, table_id)) is not None:
            raise InvalidArgument("A materialized view reads a table, and cannot be built on another view")
        table = self._tables.find(instance_name, table_id)
        if table is not None and table.schema.granularity_micros == 1:
            raise InvalidArgument("A table with microsecond timestamps cannot have materialized views")
        return None if table is None else TableSource(table, table.schema.families)

    def _matching(self, name: str, etag: str) -> View:
        names.split_name(name, COLLECTION)
        view = self._load(name)
        if view is None:
            raise _not_found(name)
        if etag and etag != view.record.etag:
            raise Aborted(f"The etag {etag!r} is stale: materialized view {name} has changed since.")
        return view

    def _load(self, name: str) -> View | None:
        if name not in self._open and self._records.get(name) is not None:
            with self._opening:
                if name not in self._open and (record := self._records.get(name)) is not None:
                    source = TableSource(self._tables.get(record.table_name), record.families)
                    definition = Definition(self._engine(), record.query, lambda _: source, Layout(record.id))
                    self._start(View(name, record, definition, self._end_creation))
        view = self._open.get(name)
        return None if view is None or view.is_deleted else view

    def _resume_all(self) -> None:
        for name, _ in self._records.items():
            fibers.checkpoint()
            try:
                self._load(name)
            except StatusError as error:
                _log.warning("Materialized view %s could not be resumed. %s", name, error.message)

    def _start(self, view: View) -> None:
        self._open[view.name] = view
        for copy in view.copies:
            copy.start()

    def _end_creation(self, view: View) -> None:
        if view.record.creation is None:
            return
        with self._tables.membership:
            if view.record.creation is not None and all(copy.is_filled for copy in view.copies):
                batch = Batch()
                self._report(batch, view.name, view.record, True)
                self._commit(batch, view, replace(view.record, creation=None))

    def _commit(self, batch: Batch, view: View, record: ViewRecord) -> None:
        self._records.put(batch, view.name, record)
        self._catalog.commit(batch)
        view.record = record


def _not_found(name: str) -> NotFound:
    return NotFound(f"Materialized view not found: {name}")
