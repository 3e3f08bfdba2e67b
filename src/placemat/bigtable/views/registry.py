"""The materialized views of every instance: their records in the catalog, and their copies on each cluster."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.query.tables import TableSource, shape_of_table
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.schema import TableSchema
from placemat.bigtable.tables import Table, Tables
from placemat.bigtable.views.copy import Copy
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.records import (
    COLLECTION,
    Creation,
    ViewRecord,
    check_view_id,
    logical_view_name,
    view_name,
)
from placemat.runtime import fibers
from placemat.runtime.errors import (
    Cancelled,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    StatusError,
    Unavailable,
)
from placemat.sql.catalog import TableReference
from placemat.storage.catalog import Catalog
from placemat.storage.persistence import persist
from placemat.storage.store import Batch, Entry, pages

if TYPE_CHECKING:
    from placemat.sql.engine import Engine

MAX_VIEWS_PER_INSTANCE = 50
MAX_VIEWS_PER_TABLE = 5

_log = logging.getLogger(__name__)


class Creations(Protocol):
    """The operations that create views."""

    def report(self, batch: Batch, name: str, record: ViewRecord, outcome: bool | StatusError) -> None:
        """Add to a batch the state of the operation in a view's record: whether it is done, or why it failed."""

    def on_cancel(self, creation: Creation, cancel: Callable[[], None]) -> None: ...


class View:
    def __init__(self, name: str, record: ViewRecord, definition: Definition) -> None:
        self.name = name
        self.record = record
        self.table = definition.source.table
        self.definition = definition
        self.copies: dict[Replica, Copy] = {}
        self.is_paused = False
        self.is_deleted = False

    def scan(
        self, replica: Replica, spans: list[Span], reverse: bool, first_limit: int, allow_incomplete: bool = False
    ) -> Iterator[list[Entry]]:
        """Yield what one cluster's copy stores in sorted, separate spans."""
        copy = self._copy_on(replica)
        if not (copy.is_filled or allow_incomplete):
            raise FailedPrecondition(
                f"Materialized view is still creating. To read what {self.name.rpartition('/')[2]} holds so far, "
                "add the hint @{allow_incomplete_view=true} after its name in a query."
            )
        for start, end in spans[::-1] if reverse else spans:
            yield from pages(copy.buffer, start, end, reverse, first_limit)
            fibers.checkpoint()
        # A deleted copy's keys vanish in the background, so a read must fail rather than end early.
        self._copy_on(replica)

    def _copy_on(self, replica: Replica) -> Copy:
        if self.is_deleted:
            raise _not_found(self.name)
        if replica not in self.copies:
            raise Unavailable(f"Cluster {replica.cluster.id} has no copy of materialized view {self.name}.")
        return self.copies[replica]


class Views:
    def __init__(self, catalog: Catalog, tables: Tables, engine: Callable[[], "Engine"], creations: Creations) -> None:
        self._catalog = catalog
        self._tables = tables
        self._engine = engine
        self._creations = creations
        self._records = tables.views
        self._open: dict[str, View] = {}
        self._opening = fibers.Lock()
        self._running: dict[Copy, None] = {}  # In order of start, so that a simulation can be replayed.
        fibers.spawn(self._resume_all)

    def record(self, name: str) -> ViewRecord:
        names.split_name(name, COLLECTION)
        record = self._records.get(name)
        if record is None:
            raise _not_found(name)
        return record

    def records(self, instance_name: str, after: str = "") -> Iterator[tuple[str, ViewRecord]]:
        return self._records.of_instance(instance_name, after)

    def find(self, instance_name: str, view_id: str) -> View | None:
        return self._load(view_name(instance_name, view_id))

    def get(self, name: str) -> View:
        view = self._open.get(name)
        if view is None or view.is_deleted:
            view = self.find(*names.split_name(name, COLLECTION))
        if view is None:
            raise _not_found(name)
        return view

    def all(self) -> list[View]:
        return [view for name, _ in list(self._records.items()) if (view := self._load(name))]

    def define(self, instance_name: str, query: str) -> Definition:
        """Compile the query of a new view, or say why it cannot be one."""
        return Definition(self._engine(), query, partial(self._new_source, instance_name))

    def create(self, instance_name: str, view_id: str, query: str, protected: bool, creation: Creation) -> None:
        """Record a view, and start its backfill."""
        names.check_instance_name(instance_name)
        check_view_id("materialized", view_id)
        name = view_name(instance_name, view_id)
        with self._tables.membership, self._tables.schema_changes, self._opening:
            self._tables.check_room(instance_name, view_id)
            definition = self.define(instance_name, query)
            source = definition.source
            if len(self._records.reading(source.table.name)) >= MAX_VIEWS_PER_TABLE:
                raise ResourceExhausted(f"A table may have at most {MAX_VIEWS_PER_TABLE} materialized views.")
            if len(list(self._records.of_instance(instance_name))) >= MAX_VIEWS_PER_INSTANCE:
                raise ResourceExhausted(f"An instance may have at most {MAX_VIEWS_PER_INSTANCE} materialized views.")
            record = ViewRecord(
                id=self._catalog.new_id(),
                query=query,
                deletion_protection=protected,
                table_name=source.table.name,
                shape=source.shape,
                creation=creation,
            )
            batch = Batch()
            self._records.put(batch, name, record)
            self._creations.report(batch, name, record, False)
            self._catalog.commit(batch)
            persist(f"Creating {name}", partial(self._start, View(name, record, definition)))

    def update(self, name: str, etag: str, change: Callable[[Batch, ViewRecord], ViewRecord]) -> None:
        """Replace a view's record with what `change` returns, in one commit with whatever it adds to the batch."""
        with self._tables.membership:
            view = self.get(name)
            view.record.check_etag(name, etag)
            batch = Batch()
            self._commit(batch, view, change(batch, replace(view.record, revision=view.record.revision + 1)))

    def delete(self, name: str, etag: str) -> None:
        with self._tables.membership:
            view = self.get(name)
            view.record.check_etag(name, etag)
            view.record.check_deletable(name)
            self._remove(view, "The materialized view was deleted.")

    def check_schema_change(self, table: Table, schema: TableSchema) -> None:
        """A view goes on reading its table by the shape in its record, which the table must not come to contradict."""
        before, after = shape_of_table(table.schema), shape_of_table(schema)
        if before == after:
            return
        for name in self._records.reading(table.name):
            if view := self._load(name):
                misread = partial(view.definition.source.misread, view.definition.reads)
                if newly := misread(after) - misread(before):
                    raise FailedPrecondition(
                        f"Materialized view {name} reads {min(newly)}, to which this change would give another "
                        "meaning. Delete the view first."
                    )

    def follow_replicas(self, table: Table, changed: Replica) -> None:
        """Give each view of a table one copy for each replica. An added one is not ready until its copies are."""
        for view in [view for view in self._open.values() if view.table is table and not view.is_deleted]:
            self._add_copies(view)
            for replica in [replica for replica in view.copies if replica not in table.replicas]:
                view.copies.pop(replica).stop()
            for copy in view.copies.values():
                copy.wake()  # Creation may have been waiting for no other.
            if changed in view.copies and view.record.creation is None:
                view.copies[changed].wait_until_filled()

    def notice_time(self) -> None:
        """Have every view look for cells that have aged out, as the clock has jumped."""
        for copy in self._running:
            copy.wake()

    def settle(self) -> None:
        """Return once every view that is not paused is filled, and reflects all earlier writes and the present time."""
        for view in self.all():
            self._tables.finish_sweep(view.table)
            for copy in list(view.copies.values()):
                copy.settle()
            self._end_creation(view)

    def _new_source(self, instance_name: str, reference: TableReference) -> TableSource | None:
        [table_id] = reference.path
        materialized, logical = view_name(instance_name, table_id), logical_view_name(instance_name, table_id)
        if self._records.get(materialized) or self._records.logical.get(logical):
            raise InvalidArgument("A materialized view reads a table, and cannot be built on another view")
        table = self._tables.find(instance_name, table_id)
        if table is not None and table.schema.granularity_micros == 1:
            raise InvalidArgument("A table with microsecond timestamps cannot have materialized views")
        return None if table is None else TableSource(table, shape_of_table(table.schema), reference.arguments)

    def _load(self, name: str) -> View | None:
        if name not in self._open and self._records.get(name) is not None:
            with self._opening:
                if name not in self._open and (record := self._records.get(name)) is not None:
                    source = partial(TableSource, self._tables.get(record.table_name), record.shape)
                    definition = Definition(self._engine(), record.query, lambda named: source(named.arguments))
                    self._start(View(name, record, definition))
        view = self._open.get(name)
        return None if view is None or view.is_deleted else view

    def _resume_all(self) -> None:
        for name, _ in self._records.items():
            fibers.checkpoint()
            try:
                self._load(name)
            except StatusError as error:
                fibers.checkpoint()  # Raises again if the error was the server's stop.
                _log.warning("Materialized view %s could not be resumed. %s", name, error.message)

    def _start(self, view: View) -> None:
        self._add_copies(view)
        self._open[view.name] = view
        if view.record.creation is not None:
            self._creations.on_cancel(view.record.creation, partial(self._cancel_creation, view))

    def _add_copies(self, view: View) -> None:
        for replica in view.table.replicas:
            if replica not in view.copies:
                on_filled = partial(self._note_filled, view, replica)
                trail_micros = view.table.instance.trail_micros
                copy = Copy(view.name, view.record.id, view.definition, replica, self._running, on_filled, trail_micros)
                view.copies[replica] = copy
                copy.start()

    def _note_filled(self, view: View, replica: Replica) -> None:
        if view.is_paused and replica in view.copies:  # A new cluster's copy fills before a pause takes hold.
            view.copies[replica].is_paused = True
        self._end_creation(view)

    def _end_creation(self, view: View) -> None:
        if view.record.creation is None or not all(copy.is_filled for copy in view.copies.values()):
            return
        with self._tables.membership:
            if view.record.creation is not None and not view.is_deleted:
                batch = Batch()
                self._creations.report(batch, view.name, view.record, True)
                self._commit(batch, view, replace(view.record, creation=None))

    def _cancel_creation(self, view: View) -> None:
        with self._tables.membership:
            if view.record.creation is not None and not view.is_deleted:
                self._remove(view, "The creation of the materialized view was cancelled.")

    def _remove(self, view: View, cause: str) -> None:
        # Cursors go first. A crash in between then costs a scan, and not a log that is kept for nobody.
        view.is_deleted = True
        try:
            batch = Batch()
            for copy in list(view.copies.values()):
                copy.stop()
                self._catalog.discard(batch, copy.replica.store.name, copy.prefix)
            self._records.delete(batch, view.name)
            self._tables.delete_dependents(batch, view.name)
            if view.record.creation is not None:
                self._creations.report(batch, view.name, view.record, Cancelled(cause))
            self._catalog.commit(batch)
        except Exception:
            view.is_deleted = False
            for copy in view.copies.values():
                if not copy.is_running:
                    copy.start()
            raise
        del self._open[view.name]
        for copy in view.copies.values():
            copy.buffer.close()

    def _commit(self, batch: Batch, view: View, record: ViewRecord) -> None:
        self._records.put(batch, view.name, record)
        self._catalog.commit(batch)
        view.record = record


def _not_found(name: str) -> NotFound:
    return NotFound(f"Materialized view not found: {name}")
