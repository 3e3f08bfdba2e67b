"""The tables of every instance: their records in the catalog, and the live objects of those in use."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.instances import Instance, Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import table_prefix
from placemat.bigtable.schema import TableSchema
from placemat.bigtable.views.records import ViewRecords, view_name
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, NotFound, ResourceExhausted
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch

MAX_TABLES_PER_INSTANCE = 1000

_SWEEP_EVERY_SECONDS = 3600.0


class Table:
    def __init__(self, name: str, schema: TableSchema, instance: Instance, replicas: list[Replica]) -> None:
        self.instance = instance
        self.name = name
        self.schema = schema
        self.replicas = replicas
        """One for each of the instance's clusters."""
        self.altering = fibers.Lock()
        """Held through a change of schema, its sweep included."""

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
        fibers.spawn(self._sweep_forever)

    def get(self, name: str) -> Table:
        return self._open.get(name) or self._load(name)

    def find(self, instance_name: str, table_id: str) -> Table | None:
        name = f"{instance_name}/tables/{table_id}"
        return self.get(name) if self._records.get(name) is not None else None

    def schemas(self, instance_name: str, after: str = "") -> Iterator[tuple[str, TableSchema]]:
        return self._records.items(f"{names.check_instance_name(instance_name)}/tables/", after)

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

    def delete(self, name: str) -> None:
        table = self.get(name)
        with table.altering, self.membership:
            table.check_exists()
            if table.schema.deletion_protection:
                raise FailedPrecondition(f"Table {name} cannot be deleted: it has deletion protection.")
            if readers := self.views.reading(name):
                raise FailedPrecondition(f"Table {name} cannot be deleted: materialized view {readers[0]} reads it.")
            batch = Batch()
            self._records.delete(batch, name)
            try:
                for replica in table.replicas:
                    replica.rows.gone = _not_found(name)
                    replica.writer.wait_for_earlier_writes()
                    self._catalog.discard(batch, replica.store.name, table_prefix(table.schema.id))
                self._catalog.commit(batch)
            except Exception:
                for replica in table.replicas:
                    replica.rows.gone = None
                raise
            del self._open[name]

    def _load(self, name: str) -> Table:
        instance_name, _ = names.split_name(name, "tables")
        with self._opening:
            if name not in self._open:
                schema = self._records.get(name)
                if schema is None:
                    raise _not_found(name)
                replicas = [
                    Replica(schema, cluster, self._catalog.stores.open(cluster.store), self._clock)
                    for cluster in self._instances.get(instance_name).record.clusters
                ]
                self._open[name] = Table(name, schema, self._instances.get(instance_name), replicas)
                if schema.retiring:  # The server stopped during a sweep.
                    fibers.spawn(partial(self._sweep, name))
            return self._open[name]

    def _alter(self, table: Table, change: Callable[[TableSchema], TableSchema], sweeps: bool = False) -> TableSchema:
        with table.altering:
            table.check_exists()
            self._adopt(table, change(table.schema))
            if sweeps or table.schema.retiring:
                for replica in table.replicas:
                    replica.sweep()
                self._adopt(table, replace(table.schema, retiring={}))
            return table.schema

    def _adopt(self, table: Table, schema: TableSchema) -> None:
        if schema != table.schema:
            batch = Batch()
            self._records.put(batch, table.name, schema)
            self._catalog.commit(batch)
            table.schema = schema
            for replica in table.replicas:
                replica.adopt(schema)

    def _sweep(self, name: str) -> None:
        with suppress(NotFound):
            self._alter(self.get(name), lambda schema: schema, sweeps=True)

    def _sweep_forever(self) -> None:
        """Reclaim the cells that have aged out, which reads already hide."""
        while True:
            fibers.sleep(_SWEEP_EVERY_SECONDS)
            for name, schema in self._records.items():
                if schema.retention().hides_cells:
                    fibers.start(partial(self._sweep, name)).wait()


def _not_found(name: str) -> NotFound:
    return NotFound(f"Table not found: {name}")
