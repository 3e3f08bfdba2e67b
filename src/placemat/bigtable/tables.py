"""The tables of every instance: their records in the catalog, and the live objects of those in use.

A deleted table keeps its data for a week, under a record of another kind. No call can reach it, but it is copied to a
new cluster and drained from a departing one like any other. So to undelete it is only to move its record back.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.replication.replicas import Replicas
from placemat.bigtable.rows.layout import Span, table_prefix
from placemat.bigtable.schema import DAY_MICROS, HOUR_MICROS, Cluster, TableSchema
from placemat.bigtable.views.records import ViewRecords, logical_view_name, view_name
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, NotFound, ResourceExhausted, StatusError
from placemat.storage.catalog import Catalog, Records
from placemat.storage.store import Batch

T = TypeVar("T")

MAX_TABLES_PER_INSTANCE = 1000

_UNDELETE_WITHIN_MICROS = 7 * DAY_MICROS
_REMOVAL_POLL_SECONDS = 0.05
_FIRST_TEND_SECONDS = 10.0
_TEND_EVERY_SECONDS = 300.0
_SWEEP_EVERY_MICROS = HOUR_MICROS

_log = logging.getLogger(__name__)


class ServedTable:
    """All that a row call needs of a table."""

    def __init__(self, name: str, schema: TableSchema, instance: Instance, replicas: list[Replica]) -> None:
        self.name = name
        self.schema = schema
        self.instance = instance
        self.replicas = replicas
        """One for each of the instance's clusters, but for a new one to which the table has yet to be copied."""


class Table(ServedTable):
    def __init__(self, name: str, schema: TableSchema, instance: Instance, replication: Replicas) -> None:
        super().__init__(name, schema, instance, replication.all)
        self.replication = replication
        self.altering = fibers.Lock()
        """Held through a change of schema, its sweep included, and through a copy to a new cluster."""

    def check_exists(self) -> None:
        """Raise NOT_FOUND if the table has been deleted since it was looked up."""
        self.replicas[0].rows.check_exists()


class _Deleted(Struct, frozen=True):
    schema: TableSchema
    reclaim_micros: int


def table_records(catalog: Catalog) -> Records[TableSchema]:
    return catalog.records("bigtable table", TableSchema)


class Tables:
    def __init__(self, catalog: Catalog, instances: Instances, clock: Clock) -> None:
        self._catalog = catalog
        self._instances = instances
        self._clock = clock
        self._records = table_records(catalog)
        self._deleted = catalog.records("bigtable deleted table", _Deleted)
        self._swept_micros = catalog.records("bigtable sweep", int)
        self.views = ViewRecords(catalog)
        self._open: dict[str, Table] = {}
        self._open_deleted: dict[str, Table] = {}
        self._opening = fibers.Lock()
        self.membership = fibers.Lock()
        """Held while a table, or anything that depends on one, is created or deleted."""
        self.schema_changes = fibers.Lock()
        """Held from the check of a table's new schema to its commit, and while a view is made from a schema."""
        self.schema_guards: list[Callable[[Table, TableSchema], None]] = []
        """Each raises if the table must not take that schema."""
        self.on_replica_added: list[Callable[[Table, Replica], None]] = []
        self.on_replica_removed: list[Callable[[Table, Replica], None]] = []
        self.on_instance_deleting: list[Callable[[str], None]] = []
        self.dependents: list[Callable[[Batch, str], None]] = []
        """Each adds to a batch the deletion of what goes with a table or view of that name, or refuses."""
        self.deletion_guards: list[Callable[[str], None]] = []
        """Each raises if the table, cluster or instance of that name must stay."""
        self.reclaimers: list[Callable[[], None]] = [self._reclaim_deleted]
        """Each is called now and then, to free what has expired."""
        fibers.spawn(self._tend_forever)

    def get(self, name: str) -> Table:
        return self._open.get(name) or self._load(name)

    def find(self, instance_name: str, table_id: str) -> Table | None:
        name = f"{instance_name}/tables/{table_id}"
        return self.get(name) if self._records.get(name) is not None else None

    def schemas(self, instance_name: str, after: str = "") -> Iterator[tuple[str, TableSchema]]:
        return self._records.items(f"{names.check_instance_name(instance_name)}/tables/", after)

    def of_instance(self, instance_name: str) -> list[Table]:
        """All whose data the instance's clusters hold, those that can be undeleted included."""
        found = [self.find(instance_name, name.rpartition("/")[2]) for name, _ in list(self.schemas(instance_name))]
        found += [self._load_deleted(name) for name, _ in list(self._deleted.items(f"{instance_name}/tables/"))]
        return [table for table in found if table is not None]

    def create(self, instance_name: str, table_id: str, schema: TableSchema) -> Table:
        """Create a table with `schema`, whose id is assigned here."""
        name = names.new_table_name(instance_name, table_id)
        with self.membership:
            self.check_room(instance_name, table_id)
            self._instances.ensure(instance_name)
            return self.add(Batch(), name, replace(schema, id=self._catalog.new_id()))

    def add(self, batch: Batch, name: str, schema: TableSchema) -> Table:
        """Commit a table's record along with `batch`. Hold `membership`, and `check_room` first."""
        self._records.put(batch, name, schema)
        self._catalog.commit(batch)
        return self.get(name)

    def check_room(self, instance_name: str, new_id: str) -> None:
        """Tables and materialized views share their ids, as SQL names both alike, and their quota."""
        if self._records.get(name := f"{instance_name}/tables/{new_id}") is not None:
            raise AlreadyExists(f"Table already exists: {name}")
        if self.views.get(name := view_name(instance_name, new_id)) is not None:
            raise AlreadyExists(f"Materialized view already exists: {name}")
        if self.views.logical.get(name := logical_view_name(instance_name, new_id)) is not None:
            raise AlreadyExists(f"Logical view already exists: {name}")
        table_count = self._records.count(f"{names.check_instance_name(instance_name)}/tables/")
        if table_count + self.views.count(view_name(instance_name, "")) >= MAX_TABLES_PER_INSTANCE:
            raise ResourceExhausted(
                f"An instance may have at most {MAX_TABLES_PER_INSTANCE:,} tables, materialized views included."
            )

    def finish_sweep(self, table: Table) -> None:
        """Return once the cells that earlier changes of schema condemned are gone."""
        if table.schema.retiring:
            with suppress(NotFound):
                self._alter(table, lambda schema: schema)

    def alter(self, name: str, change: Callable[[TableSchema], TableSchema]) -> TableSchema:
        """Apply `change` to a table's schema, and return once the cells that it condemns are gone."""
        # On a fiber of its own, so that the sweep finishes even if the caller gives up.
        return fibers.start(partial(self._alter, self.get(name), change)).wait()

    def drop_rows(self, table: Table, span: Span) -> None:
        with self._catalog.changing():
            table.replication.drop(span)

    def copy_to(self, table: Table, cluster: Cluster) -> None:
        """Give a table its replica on a new cluster, unless it has one."""
        with table.altering:
            table.check_exists()
            if table.replication.on(cluster) is None:
                replica = table.replication.add(table.schema, cluster)
                for notify in self.on_replica_added:
                    notify(table, replica)

    def delete(self, name: str, batch: Batch) -> None:
        """Delete a table, in one commit with `batch`. It takes the place of any deleted earlier under its name."""
        with self.membership:
            table = self.get(name)
            _check_unprotected(table)
            if readers := self.views.reading(name):
                raise FailedPrecondition(f"Table {name} cannot be deleted: materialized view {readers[0]} reads it.")
            self.check_deletable(name)
            self.delete_dependents(batch, name)
            with _closing(table), self._opening:
                _check_unprotected(table)
                self._discard_deleted(batch, name)
                self._records.delete(batch, name)
                reclaim_micros = self._clock.now_micros() + _UNDELETE_WITHIN_MICROS
                self._deleted.put(batch, name, _Deleted(table.schema, reclaim_micros))
                self._catalog.commit(batch)
                del self._open[name]

    def undelete(self, name: str, report: Callable[[Batch, TableSchema], T]) -> T:
        """Bring a deleted table back, in one commit with what `report` adds."""
        instance_name, table_id = names.split_name(name, "tables")
        with self.membership:
            self.check_room(instance_name, table_id)
            deleted = self._deleted.get(name)
            if deleted is None or deleted.reclaim_micros <= self._clock.now_micros():
                raise NotFound(f"No table {name} was deleted in the last 7 days.")
            batch = Batch()
            result = report(batch, deleted.schema)
            with self._opening:
                self._forget_deleted(batch, name)
                self._records.put(batch, name, deleted.schema)
                self._catalog.commit(batch)
            self.get(name)
            return result

    def check_deletable(self, resource_name: str) -> None:
        for guard in self.deletion_guards:
            guard(resource_name)

    def delete_dependents(self, batch: Batch, name: str) -> None:
        """Hold `membership`."""
        for delete in self.dependents:
            delete(batch, name)

    def forget_instance(self, batch: Batch, instance_name: str) -> None:
        """Give up the deleted tables of an instance whose stores `batch` discards. Hold `membership`."""
        self.check_deletable(instance_name)  # A backup may have been made while its tables were being deleted.
        with self._opening:
            for name, _ in self._deleted.items(f"{instance_name}/tables/"):
                self._forget_deleted(batch, name)

    def notice_time(self) -> None:
        """Have every link look for changes that are due, as the clock has jumped."""
        for table in [*self._open.values(), *self._open_deleted.values()]:
            table.replication.wake()

    def settle(self) -> None:
        """Do now the upkeep that a caller could notice: in change streams, and in the space that is used."""
        for name, schema in self._records.items():
            if schema.stream_retention_micros:
                self._tend(name, schema, sweeps=True)
        self._reclaim()

    def _load(self, name: str) -> Table:
        names.split_name(name, "tables")
        with self._opening:
            if name not in self._open:
                schema = self._records.get(name)
                if schema is None:
                    raise self._absent(name)
                self._open[name] = self._start(name, schema)
                if schema.retiring:  # The server stopped during a sweep.
                    fibers.spawn(partial(self._sweep, name))
            return self._open[name]

    def _absent(self, name: str) -> NotFound:
        instance_name, table_id = names.split_name(name, "tables")
        if self.views.get(view_name(instance_name, table_id)) is not None:
            return _not_found(f"{name}. There is a materialized view of that id, which cannot be written.")
        if self.views.logical.get(logical_view_name(instance_name, table_id)) is not None:
            return _not_found(f"{name}. There is a logical view of that id, which only SQL can read.")
        return _not_found(name)

    def _load_deleted(self, name: str) -> Table | None:
        with self._opening:
            if name not in self._open_deleted and (deleted := self._deleted.get(name)):
                self._open_deleted[name] = self._start(name, deleted.schema)
            return self._open_deleted.get(name)

    def _start(self, name: str, schema: TableSchema) -> Table:
        instance = self._instance_of(name)
        replication = Replicas(instance, schema, self._catalog.stores, self._clock)
        replication.start()
        return Table(name, schema, instance, replication)

    def _instance_of(self, name: str) -> Instance:
        return self._instances.get(names.split_name(name, "tables")[0])

    def _forget_deleted(self, batch: Batch, name: str) -> None:
        """Hold `_opening` until the batch is committed."""
        if table := self._open_deleted.get(name):
            with _closing(table):
                del self._open_deleted[name]
        self._deleted.delete(batch, name)

    def _discard_deleted(self, batch: Batch, name: str) -> None:
        if deleted := self._deleted.get(name):
            self._forget_deleted(batch, name)
            for cluster in self._instance_of(name).record.clusters:
                self._catalog.discard(batch, cluster.store, table_prefix(deleted.schema.id))

    def _reclaim_deleted(self) -> None:
        with self.membership, self._opening:
            batch = Batch()
            for name, deleted in self._deleted.items():
                if deleted.reclaim_micros <= self._clock.now_micros():
                    self._discard_deleted(batch, name)
            if batch.writes:
                self._catalog.commit(batch)

    def _alter(self, table: Table, change: Callable[[TableSchema], TableSchema], sweeps: bool = False) -> TableSchema:
        with table.altering:
            table.check_exists()
            self._adopt(table, change(table.schema))
            if sweeps or table.schema.retiring:
                for replica in list(table.replicas):
                    _sweep_unless_removed(table, replica)
                self._adopt(table, table.schema.swept(table.replication.commit_clock.next(self._clock.now_micros())))
            return table.schema

    def _adopt(self, table: Table, schema: TableSchema) -> None:
        if schema != table.schema:
            with self.schema_changes:
                for guard in self.schema_guards:
                    guard(table, schema)
                batch = Batch()
                self._records.put(batch, table.name, schema)
                self._catalog.commit(batch)
                table.schema = schema
            table.replication.adopt(schema)

    def _sweep(self, name: str) -> None:
        with suppress(NotFound):
            self._alter(self.get(name), lambda schema: schema, sweeps=True)

    def _tend_forever(self) -> None:
        """Resume replication. Then reclaim what has expired, the aged cells that reads already hide included."""
        for instance in self._instances.all():
            if len(instance.record.clusters) > 1:
                for name, _ in self.schemas(instance.name):
                    _attempt(name, partial(self.get, name))
        fibers.sleep(_FIRST_TEND_SECONDS)
        while True:
            _attempt("tables", self._tend_all)
            fibers.sleep(_TEND_EVERY_SECONDS)

    def _tend_all(self) -> None:
        # The last sweep's time is stored, so that a server that is restarted often still sweeps.
        now_micros = self._clock.now_micros()
        sweeps = abs(now_micros - (self._swept_micros.get(self._catalog.own_name("last")) or 0)) >= _SWEEP_EVERY_MICROS
        for name, schema in self._records.items():
            self._tend(name, schema, sweeps)
        self._reclaim()
        if sweeps:
            batch = Batch()
            self._swept_micros.put(batch, self._catalog.own_name("last"), now_micros)
            self._catalog.commit(batch)

    def _tend(self, name: str, schema: TableSchema, sweeps: bool) -> None:
        # A family that was dropped may have been an aggregate.
        if schema.emptied_micros or any(family.aggregate for family in schema.families.values()):
            _attempt(name, partial(self._reclaim_tokens, name))
        if schema.retiring or (sweeps and schema.retention().hides_cells):
            _attempt(name, partial(self._sweep, name))
        if schema.stream_retention_micros:
            _attempt(name, partial(self._trim_stream, name))

    def _reclaim(self) -> None:
        for reclaim in self.reclaimers:
            _attempt("expired data", reclaim)

    def _trim_stream(self, name: str) -> None:
        table = self.get(name)
        with table.altering:
            table.check_exists()
            for replica in list(table.replicas):
                replica.log.trim_stream(self._clock.now_micros() - table.schema.stream_retention_micros)

    def _reclaim_tokens(self, name: str) -> None:
        self.get(name).replication.reclaim_tokens()


def _sweep_unless_removed(table: Table, replica: Replica) -> None:
    while replica in table.replicas:
        try:
            replica.sweep()
            return
        except StatusError:
            table.check_exists()
            if replica.writer.refusal is None:
                raise
        fibers.sleep(_REMOVAL_POLL_SECONDS)  # Its cluster is being deleted, which may yet fail.


@contextmanager
def _closing(table: Table) -> Iterator[None]:
    """Put a table out of use, for good unless the block fails. A sweep or copy under way ends at its next page."""
    table.replication.stop()
    _set_gone(table, _not_found(table.name))
    try:
        with table.altering:
            _set_gone(table, _not_found(table.name))  # A copy may have just added a replica.
            for replica in table.replicas:
                replica.writer.wait_for_earlier_writes()
            yield
    except Exception:
        _set_gone(table, None)
        table.replication.start()
        raise


def _set_gone(table: Table, error: NotFound | None) -> None:
    for replica in table.replicas:
        replica.rows.gone = error
    table.replication.wake()  # For readers of the change stream.


def _check_unprotected(table: Table) -> None:
    if table.schema.deletion_protection:
        raise FailedPrecondition(f"Table {table.name} cannot be deleted: it has deletion protection.")


def _attempt(subject: str, task: Callable[[], object]) -> None:
    """One table's trouble must not end the upkeep of the others."""
    try:
        task()
    except StatusError as error:
        if error is fibers.current().interruption:
            raise
        if not isinstance(error, NotFound):
            _log.warning("Upkeep of %s failed. %s", subject, error.message)


def _not_found(name: str) -> NotFound:
    return NotFound(f"Table not found: {name}")
