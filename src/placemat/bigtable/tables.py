"""The tables of every instance: their records in the catalog, and the live objects of those in use."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.replication.replicas import Replicas
from placemat.bigtable.rows.layout import table_prefix
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.views.records import ViewRecords, logical_view_name, view_name
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, NotFound, ResourceExhausted, StatusError
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

MAX_TABLES_PER_INSTANCE = 1000

_TEND_EVERY_SECONDS = 300.0
_ROUNDS_PER_SWEEP = 12

_log = logging.getLogger(__name__)


class Table:
    def __init__(self, name: str, schema: TableSchema, instance: Instance, replication: Replicas) -> None:
        self.name = name
        self.schema = schema
        self.instance = instance
        self.replication = replication
        self.replicas = replication.all
        """One for each of the instance's clusters, but for a new one to which the table has yet to be copied."""
        self.altering = fibers.Lock()
        """Held through a change of schema, its sweep included, and through a copy to a new cluster."""

    def check_exists(self) -> None:
        """Raise NOT_FOUND if the table has been deleted since it was looked up."""
        self.replicas[0].rows.check_exists()


class Tables:
    def __init__(self, catalog: Catalog, instances: Instances, clock: Clock) -> None:
        self._catalog = catalog
        self._instances = instances
        self._clock = clock
        self._records = catalog.records("bigtable table", TableSchema)
        self.views = ViewRecords(catalog)
        self._open: dict[str, Table] = {}
        self._opening = fibers.Lock()
        self.membership = fibers.Lock()
        """Held while a table, or anything that depends on one, is created or deleted."""
        self.on_replica_added: list[Callable[[Table, Replica], None]] = []
        self.on_replica_removed: list[Callable[[Table, Replica], None]] = []
        self.on_instance_deleting: list[Callable[[str], None]] = []
        fibers.spawn(self._tend_forever)

    def get(self, name: str) -> Table:
        return self._open.get(name) or self._load(name)

    def find(self, instance_name: str, table_id: str) -> Table | None:
        name = f"{instance_name}/tables/{table_id}"
        return self.get(name) if self._records.get(name) is not None else None

    def schemas(self, instance_name: str, after: str = "") -> Iterator[tuple[str, TableSchema]]:
        return self._records.items(f"{names.check_instance_name(instance_name)}/tables/", after)

    def of_instance(self, instance_name: str) -> list[Table]:
        found = [self.find(instance_name, name.rpartition("/")[2]) for name, _ in list(self.schemas(instance_name))]
        return [table for table in found if table is not None]

    def create(self, instance_name: str, table_id: str, schema: TableSchema) -> Table:
        """Create a table with `schema`, whose id is assigned here."""
        name = names.new_table_name(instance_name, table_id)
        with self.membership:
            self.check_room(instance_name, table_id)
            batch = Batch()
            self._instances.ensure(instance_name)
            self._records.put(batch, name, replace(schema, id=self._catalog.new_id()))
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
        existing = chain(self.schemas(instance_name), self.views.of_instance(instance_name))
        if next(islice(existing, MAX_TABLES_PER_INSTANCE - 1, None), None):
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

    def copy_to(self, table: Table, cluster: Cluster) -> None:
        """Give a table its replica on a new cluster, unless it has one."""
        with table.altering:
            table.check_exists()
            if table.replication.on(cluster) is None:
                replica = table.replication.add(table.schema, cluster)
                for notify in self.on_replica_added:
                    notify(table, replica)

    def delete(self, name: str, batch: Batch) -> None:
        """Delete a table, in one commit with `batch`."""
        table = self.get(name)
        with table.altering, self.membership:
            table.check_exists()
            if table.schema.deletion_protection:
                raise FailedPrecondition(f"Table {name} cannot be deleted: it has deletion protection.")
            if readers := self.views.reading(name):
                raise FailedPrecondition(f"Table {name} cannot be deleted: materialized view {readers[0]} reads it.")
            self._records.delete(batch, name)
            table.replication.stop()
            try:
                for replica in table.replicas:
                    replica.rows.gone = _not_found(name)
                    replica.writer.wait_for_earlier_writes()
                for cluster in table.instance.record.clusters:
                    self._catalog.discard(batch, cluster.store, table_prefix(table.schema.id))
                self._catalog.commit(batch)
            except Exception:
                for replica in table.replicas:
                    replica.rows.gone = None
                table.replication.start()
                raise
            del self._open[name]

    def _load(self, name: str) -> Table:
        instance_name, _ = names.split_name(name, "tables")
        with self._opening:
            if name not in self._open:
                schema = self._records.get(name)
                if schema is None:
                    raise _not_found(name)
                instance = self._instances.get(instance_name)
                replication = Replicas(instance, schema, self._catalog.stores, self._clock)
                self._open[name] = Table(name, schema, instance, replication)
                replication.start()
                if schema.retiring:  # The server stopped during a sweep.
                    fibers.spawn(partial(self._sweep, name))
            return self._open[name]

    def _alter(self, table: Table, change: Callable[[TableSchema], TableSchema], sweeps: bool = False) -> TableSchema:
        with table.altering:
            table.check_exists()
            self._adopt(table, change(table.schema))
            if sweeps or table.schema.retiring:
                for replica in list(table.replicas):
                    replica.sweep()
                self._adopt(table, table.schema.swept(table.replication.commit_clock.last_micros))
            return table.schema

    def _adopt(self, table: Table, schema: TableSchema) -> None:
        if schema != table.schema:
            batch = Batch()
            self._records.put(batch, table.name, schema)
            self._catalog.commit(batch)
            table.schema = schema
            # All at once: a cluster must not be sent a write to a family that it has yet to hear of.
            for replica in table.replicas:
                replica.adopt(schema)
            for replica in list(table.replicas):
                replica.writer.wait_for_earlier_writes()

    def _sweep(self, name: str) -> None:
        with suppress(NotFound):
            self._alter(self.get(name), lambda schema: schema, sweeps=True)

    def _tend_forever(self) -> None:
        """Resume replication. Then reclaim idempotency tokens, and the aged cells that reads already hide."""
        for instance in self._instances.all():
            if len(instance.record.clusters) > 1:
                for name, _ in self.schemas(instance.name):
                    _attempt(name, partial(self.get, name))
        for rounds in count(1):
            fibers.sleep(_TEND_EVERY_SECONDS)
            for name, schema in self._records.items():
                if any(family.aggregate for family in schema.families.values()):
                    _attempt(name, partial(self._reclaim_tokens, name))
                if rounds % _ROUNDS_PER_SWEEP == 0 and schema.retention().hides_cells:
                    _attempt(name, partial(self._sweep, name))

    def _reclaim_tokens(self, name: str) -> None:
        self.get(name).replication.reclaim_tokens()


def _attempt(table_name: str, task: Callable[[], object]) -> None:
    """One table's trouble must not end the upkeep of the others."""
    try:
        task()
    except StatusError as error:
        if error is fibers.current().interruption:
            raise
        if not isinstance(error, NotFound):
            _log.warning("Upkeep of %s failed. %s", table_name, error.message)


def _not_found(name: str) -> NotFound:
    return NotFound(f"Table not found: {name}")
