"""Restoring a backup: each part is copied to the like partition of the instance, and then the database is created.

Until that last commit there is only the record of the job, so a crash leaves no part of a database to be seen.
"""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from placemat.rpc.host import Host
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError
from placemat.spanner.admin import names
from placemat.spanner.admin.backups import Backups
from placemat.spanner.admin.changes import Change, Changes
from placemat.spanner.admin.databases import Databases
from placemat.spanner.admin.descriptions import Outcome, admin, backup_info, describe_database, progress
from placemat.spanner.admin.instances import Instances
from placemat.spanner.admin.records import BackupRecord, DatabaseRecord
from placemat.spanner.data.schema_records import sole_version
from placemat.spanner.schema.model import DEFAULT_PARTITION
from placemat.storage import copies
from placemat.storage.copies import Area
from placemat.storage.store import Batch

MAX_PENDING_RESTORES = 10
"""Into one instance."""


class Restore(Struct, frozen=True):
    database: DatabaseRecord
    backup: BackupRecord
    stores: dict[str, str]
    """Where each of the backup's parts goes."""
    operation: str


class Restores:
    def __init__(
        self, host: Host, changes: Changes, instances: Instances, databases: Databases, backups: Backups
    ) -> None:
        self._host = host
        self._catalog = host.catalog
        self._changes = changes
        self._instances = instances
        self._databases = databases
        self._backups = backups
        self._records = host.catalog.records("spanner restore", Restore)
        backups.restoring_from = self._restoring_from
        databases.restoring_into = lambda instance_name: [each.database.name for each in self.into(instance_name)]
        fibers.spawn(self._resume)

    def into(self, instance_name: str) -> Iterator[Restore]:
        return (restore for _, restore in self._records.items(f"{instance_name}/"))

    def begin(self, change: Change, instance_name: str, database_id: str, backup_name: str) -> str:
        """Return the name of the operation."""
        name, backup = self._databases.free_name(instance_name, database_id), self._backups.ready(backup_name)
        if names.project(name) != names.project(backup_name):
            raise InvalidArgument("A backup can be restored only in its own project. Copy it to the other one first.")
        if len(list(self.into(instance_name))) >= MAX_PENDING_RESTORES:
            raise FailedPrecondition(f"Too many pending restores in the instance: the limit is {MAX_PENDING_RESTORES}.")
        allocations = self._instances.allocations(instance_name)
        for short_id, part in backup.parts.items():
            if short_id not in allocations or allocations[short_id].config != part.config:
                error = InvalidArgument if short_id == DEFAULT_PARTITION else FailedPrecondition
                raise error(f"To restore {backup_name}, the instance needs a {short_id} partition on {part.config}.")
        database = DatabaseRecord(name, self._catalog.new_id(), self._host.clock.now_micros(), restored_from=backup)
        stores = {short_id: allocations[short_id].store for short_id in backup.parts}
        restore = Restore(database, backup, stores, self._host.operations.new_name(name))
        self._records.put(change.batch, name, restore)
        self._report(change.batch, restore, None)
        change.once_committed.append(partial(self._start, restore))
        return restore.operation

    def _restoring_from(self, backup_name: str) -> list[str]:
        return [name for name, restore in self._records.items("projects/") if restore.backup.name == backup_name]

    def _resume(self) -> None:
        with self._changes.begin():
            for _, restore in self._records.items():
                self._start(restore)

    def _start(self, restore: Restore) -> None:
        self._backups.jobs.start(restore.operation, partial(self._fill, restore), partial(self._abandon, restore))

    def _fill(self, restore: Restore) -> None:
        database, open_store = restore.database, self._catalog.stores.open
        for short_id, store_name in restore.stores.items():
            copies.copy(self._backups.area(restore.backup, short_id), Area(open_store(store_name), database.prefix))
        schema = self._backups.schema_of(restore.backup)
        # As in the service, so that the rows which a restore was meant to bring back do not expire at once.
        schema = replace(
            schema,
            tables={id_: replace(table, deletion_policy=None) for id_, table in schema.tables.items()},
            database_id=schema.database_id and names.short_id(database.name),
        )
        batch = Batch()
        batch.put(*sole_version(database.prefix, schema, database.create_micros))
        open_store(restore.stores[DEFAULT_PARTITION]).commit(batch)
        with self._changes.begin() as change:
            self._records.delete(change.batch, database.name)
            self._databases.add(change, database)
            self._report(change.batch, restore, describe_database(database, schema, database.create_micros))

    def _abandon(self, restore: Restore, error: StatusError) -> None:
        batch = Batch()
        self._records.delete(batch, restore.database.name)
        for store_name in restore.stores.values():
            self._catalog.discard(batch, store_name, restore.database.prefix)
        self._report(batch, restore, error)
        self._catalog.commit(batch)

    def _report(self, batch: Batch, restore: Restore, outcome: Outcome) -> None:
        metadata = admin.RestoreDatabaseMetadata(
            name=restore.database.name,
            source_type="BACKUP",
            backup_info=backup_info(restore.backup),
            progress=progress(restore.database.create_micros, self._host.clock.now_micros(), outcome),
        )
        self._host.operations.record(batch, restore.operation, metadata, outcome)
