"""Databases: their records, and the live object of each one that is open."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from placemat.rpc.host import Host
from placemat.rpc.limits import check_room
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, Internal, InvalidArgument, NotFound, StatusError
from placemat.spanner.admin import migrations, names
from placemat.spanner.admin.changes import Change, Changes
from placemat.spanner.admin.descriptions import describe_migration
from placemat.spanner.admin.instances import Instances
from placemat.spanner.admin.migrations import Migration
from placemat.spanner.admin.records import DatabaseRecord
from placemat.spanner.database import Database, Partition, begin_history
from placemat.spanner.faults import Faults
from placemat.spanner.schema.ddl.placements import Partitions
from placemat.spanner.schema.model import Schema
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.parser import parse_ddl
from placemat.storage.persistence import persist
from placemat.storage.store import Batch

# A migration that ends within this time is answered as done, which spares the client its polling delay.
_MIGRATION_WAIT_SECONDS = 2.0
_OPEN_ALL_AFTER_SECONDS = 300.0

_log = logging.getLogger(__name__)


class _Running(Struct, frozen=True):
    migration: Migration
    fiber: fibers.Fiber
    ended: fibers.Signal


class Databases:
    """A database opens on first use, and then carries on with any migration that a stop interrupted."""

    def __init__(self, host: Host, changes: Changes, instances: Instances, faults: Faults) -> None:
        self.restoring_into: Callable[[str], list[str]] = lambda instance_name: []
        """Gives the names of an instance's databases that are being restored."""
        self._catalog = catalog = host.catalog
        self._changes = changes
        self._instances = instances
        self._faults = faults
        self._operations = host.operations
        self._clock = host.clock
        self._max_databases = host.limits.databases
        self._records = catalog.records("spanner database", DatabaseRecord)
        self._migrations = catalog.records("spanner migration", Migration)
        self._first_schemas = catalog.records("spanner first schema", Schema)
        self._open: dict[str, Database] = {}
        self._running: dict[str, _Running] = {}
        # A client that is polling an operation does not touch its database.
        for name, _ in self._migrations.items():
            fibers.spawn(partial(self.open, name))
        fibers.spawn(self._open_all_later)

    def find(self, name: str) -> DatabaseRecord | None:
        self._instances.get(names.parent(names.check(name, names.DATABASE)))
        return self._records.get(name)

    def get(self, name: str) -> DatabaseRecord:
        if record := self.find(name):
            return record
        raise NotFound(f"Database not found: {name}")

    def under(self, instance_name: str, after: str = "") -> Iterator[tuple[str, DatabaseRecord]]:
        return self._records.items(f"{self._instances.get(instance_name).name}/", after)

    def names(self) -> list[str]:
        return [name for name, _ in self._records.items()]

    def opened(self) -> list[Database]:
        return list(self._open.values())

    def open(self, name: str) -> Database:
        """Return the live database. Within a change, use `open_within`."""
        if database := self._open.get(name):
            return database
        with self._changes.begin() as change:
            return self.open_within(change, name)

    def open_within(self, change: Change, name: str) -> Database:
        """Holding a change keeps others from opening or dropping the database meanwhile."""
        if name not in self._open:
            record, migration = self.get(name), self._migrations.get(name)
            if self._catalog.scope not in (None, names.parent(name)):
                raise Internal(f"Database {name} may be opened only at its instance's home.")
            database = self._new_database(record)
            if first_schema := self._first_schemas.get(name):
                self._finish_creating(database, first_schema)
                self._first_schemas.delete(change.batch, name)
            self._open[name] = database
            if migration:
                self._start(migration)
        return self._open[name]

    def create(
        self,
        change: Change,
        instance_name: str,
        create_statement: str,
        extra: Sequence[str],
        dialect: Dialect,
        proto_descriptors: bytes,
    ) -> DatabaseRecord:
        statement = parse_ddl(create_statement, dialect)
        if not isinstance(statement, ddl.CreateDatabase):
            raise InvalidArgument("create_statement must be a CREATE DATABASE statement.")
        name = self.free_name(instance_name, statement.name)
        schema = Schema()
        if dialect is not schema.dialect:
            schema = Schema(version=1, dialect=dialect, database_id=statement.name)
        for _, changed in migrations.try_out(schema, extra, self._replicas(name), proto_descriptors):
            schema = changed
        record = DatabaseRecord(name, self._catalog.new_id(), self._clock.now_micros())
        # The record comes first, so that a crash cannot leave keys that belong to nothing. Opening does the rest.
        batch = Batch()
        self._records.put(batch, name, record)
        self._first_schemas.put(batch, name, schema)
        self._catalog.commit(batch)
        self.open_within(change, name)
        return record

    def free_name(self, instance_name: str, database_id: str) -> str:
        name = f"{names.check(instance_name, names.INSTANCE)}/databases/{names.check_id('database', database_id)}"
        if self.find(name) or self.is_reserved(name):
            raise AlreadyExists(f"Database already exists: {name}")
        taken = chain(self.under(instance_name), self.restoring_into(instance_name))
        check_room(taken, self._max_databases, "An instance", "databases")
        return name

    def is_reserved(self, name: str) -> bool:
        return name in self.restoring_into(names.parent(name))

    def add(self, change: Change, record: DatabaseRecord) -> None:
        """Record a database whose schema and rows are already in the stores."""
        begin_history(self._catalog, change.batch, record.id, record.create_micros)
        self._records.put(change.batch, record.name, record)

    def earliest_version_micros(self, name: str) -> int:
        """The database must be open."""
        return max(self.get(name).create_micros, self._open[name].earliest_version_micros())

    def _open_all_later(self) -> None:
        """Only an open database reclaims its space and expires its rows, and no call may ever come."""
        fibers.sleep(_OPEN_ALL_AFTER_SECONDS)
        for name in persist("Listing the databases", self.names) or []:
            fibers.checkpoint()
            try:
                self.open(name)
            except NotFound:  # It has been dropped meanwhile.
                pass
            except StatusError as error:
                fibers.checkpoint()  # Raises again if the error was the server's stop.
                _log.warning("%s cannot be opened. %s", name, error.message)

    def _finish_creating(self, database: Database, schema: Schema) -> None:
        try:
            if database.schema.version < schema.version:
                database.change_schema(schema)
        except StatusError:
            database.close()
            raise

    def set_drop_protection(self, change: Change, name: str, enabled: bool) -> DatabaseRecord:
        record = replace(self.get(name), drop_protection=enabled)
        self._records.put(change.batch, name, record)
        return record

    def drop(self, change: Change, record: DatabaseRecord) -> None:
        check_unprotected(record)
        database = self.open_within(change, record.name)
        # Everything that could write stops before the bytes are reclaimed. Should the change fail, it opens afresh.
        self._stop_migration(record.name)
        self._open.pop(record.name).close()
        database.discard(change.batch)
        self._records.delete(change.batch, record.name)
        self._first_schemas.delete(change.batch, record.name)
        self._migrations.delete(change.batch, record.name)

    def using_partition(self, change: Change, partition_name: str) -> list[str]:
        """Return the databases with a placement in the partition, or with a migration that is about to make one."""

        def partitions_of(name: str) -> set[str]:
            used = {placement.partition for placement in self.open_within(change, name).schema.placements}
            return used | self._running[name].migration.partitions if name in self._running else used

        partition_id = names.short_id(partition_name)
        return [name for name, _ in self.under(names.parent(partition_name)) if partition_id in partitions_of(name)]

    def migrate(self, name: str, statements: Sequence[str], operation_id: str, proto_descriptors: bytes) -> str:
        """Start a migration once the one before it has ended, and return the name of its operation."""
        self.get(name)
        if not statements:
            raise InvalidArgument("statements must not be empty.")
        if operation_id:
            operation = f"{name}/operations/{names.check_id('operation', operation_id)}"
        else:
            operation = self._operations.new_name(name)
        while not self._try_to_begin(name, statements, operation, proto_descriptors):
            self._wait_for_migration(name, None)
        self._wait_for_migration(name, _MIGRATION_WAIT_SECONDS)
        return operation

    def _try_to_begin(self, name: str, statements: Sequence[str], operation: str, proto_descriptors: bytes) -> bool:
        with self._changes.begin() as change:
            database = self.open_within(change, name)
            if self._operations.find(operation):
                raise AlreadyExists(f"Operation already exists: {operation}")
            if name in self._running:
                return False
            migration = migrations.plan(operation, database, statements, self._replicas(name), proto_descriptors)
            self._note(change.batch, migration, None)
            change.once_committed.append(partial(self._start, migration))
            return True

    def _wait_for_migration(self, name: str, timeout_seconds: float | None) -> None:
        if running := self._running.get(name):
            running.ended.wait(timeout_seconds)

    def _start(self, migration: Migration) -> None:
        name = migration.database
        database, replicas = self._open[name], self._replicas(name)

        def record(progressed: Migration, error: StatusError | None) -> None:
            batch = Batch()
            self._note(batch, progressed, error)
            persist(f"Operation {progressed.operation}", partial(self._catalog.commit, batch))

        def run() -> None:
            try:
                migrations.run(migration, database, replicas, self._clock, record)
            finally:
                self._running.pop(name).ended.notify_all()

        self._running[name] = _Running(migration, fibers.spawn(run), fibers.Signal())
        withdrawn = migrations.Withdrawn("The schema change was cancelled.")
        self._operations.on_cancel(migration.operation, partial(self._stop_migration, name, withdrawn))

    def _stop_migration(self, name: str, error: StatusError | None = None) -> None:
        if running := self._running.get(name):
            running.fiber.cancel(error)
            running.ended.wait_uninterrupted()

    def _note(self, batch: Batch, migration: Migration, error: StatusError | None) -> None:
        if error or migration.is_complete:
            self._migrations.delete(batch, migration.database)
        else:
            self._migrations.put(batch, migration.database, migration)
        self._operations.record(batch, migration.operation, *describe_migration(migration, error))

    def _new_database(self, record: DatabaseRecord) -> Database:
        partitions = self._partitions(record.name)
        down = partial(self._faults.down_under, record.name)
        return Database(record.id, record.name, lambda: partitions, self._catalog, self._clock, down)

    def _partitions(self, database_name: str) -> Mapping[str, Partition]:
        return self._instances.open_partitions(names.parent(database_name))

    def _replicas(self, database_name: str) -> Partitions:
        return {short_id: partition.replicas for short_id, partition in self._partitions(database_name).items()}


def check_unprotected(record: DatabaseRecord) -> None:
    if record.drop_protection:
        raise FailedPrecondition(f"Database {record.name} cannot be dropped while enable_drop_protection is set.")
