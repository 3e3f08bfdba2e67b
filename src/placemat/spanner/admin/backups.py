"""Backups, and the jobs that take and copy them.

A backup is a record and a schema in the catalog, and a dump (`data.dumps`) under an id of its own in the store of each
partition that the database used. It shares nothing with its database. The record is committed before the job copies
anything, and a job that a crash interrupted starts again from nothing, at the same version time.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from placemat.rpc.host import Host
from placemat.rpc.jobs import Jobs
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, Cancelled, FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.admin import names
from placemat.spanner.admin.changes import Change, Changes
from placemat.spanner.admin.databases import Databases
from placemat.spanner.admin.descriptions import Outcome, admin, describe_backup, progress
from placemat.spanner.admin.instances import Instances
from placemat.spanner.admin.records import BackupRecord, Part
from placemat.spanner.data.dumps import dump
from placemat.spanner.schema.model import DEFAULT_PARTITION, Schema
from placemat.spanner.schema.spelling import API_NAMES
from placemat.storage import copies
from placemat.storage.copies import Area
from placemat.storage.store import Batch

HOUR_MICROS = 3600 * 1_000_000
MIN_LIFE_MICROS = 6 * HOUR_MICROS
MAX_LIFE_MICROS = 366 * 24 * HOUR_MICROS


class Backups:
    def __init__(self, host: Host, changes: Changes, instances: Instances, databases: Databases) -> None:
        self.jobs = Jobs(host.operations, changes.lock)
        self.restoring_from: Callable[[str], list[str]] = lambda name: []
        """Gives the databases that are being restored from a backup."""
        self._host = host
        self._catalog = host.catalog
        self._changes = changes
        self._instances = instances
        self._databases = databases
        self._records = host.catalog.records("spanner backup", BackupRecord)
        self._schemas = host.catalog.records("spanner backup schema", Schema)
        fibers.spawn(self._resume)

    def find(self, name: str) -> BackupRecord | None:
        self._instances.get(names.parent(names.check(name, names.BACKUP)))
        backup = self._records.get(name)
        return None if backup is None or self._has_expired(backup) else backup

    def get(self, name: str) -> BackupRecord:
        if backup := self.find(name):
            return backup
        raise NotFound(f"Backup not found: {name}")

    def ready(self, name: str) -> BackupRecord:
        backup = self.get(name)
        if backup.operation:
            raise FailedPrecondition(f"Backup {name} is still being created.")
        return backup

    def under(self, instance_name: str) -> Iterator[BackupRecord]:
        records = self._records.items(f"{self._instances.get(instance_name).name}/")
        return (backup for _, backup in records if not self._has_expired(backup))

    def copying(self, name: str) -> list[str]:
        """Return the backups that are being copied from one."""
        backups = self._records.items("projects/")
        return [each for each, backup in backups if backup.operation and backup.source_backup == name]

    def schema_of(self, backup: BackupRecord) -> Schema:
        """Read it after the rows. Another instance's server may delete a backup at any time, and this then fails."""
        schema, current = self._schemas.get(backup.name), self._records.get(backup.name)
        if schema is None or current is None or current.id != backup.id:
            raise NotFound(f"Backup {backup.name} was deleted while it was being read.")
        return schema

    def area(self, backup: BackupRecord, partition_id: str) -> Area:
        return Area(self._catalog.stores.open(backup.parts[partition_id].store), backup.prefix)

    def create(
        self,
        change: Change,
        name: str,
        database_name: str,
        expire_micros: int,
        version_micros: int | None,
        schedule: str = "",
    ) -> str:
        """Return the name of the operation."""
        if names.parent(names.check(database_name, names.DATABASE)) != names.parent(name):
            raise InvalidArgument(f"A backup must be in the instance of its database, {database_name}.")
        database = self._databases.open_within(change, database_name)
        now_micros = database.transactions.strong_snapshot().micros
        version_micros = now_micros if version_micros is None else version_micros
        if not self._databases.earliest_version_micros(database_name) <= version_micros <= now_micros:
            raise InvalidArgument("version_time must be between the database's earliest_version_time and now.")
        schema = database.transactions.snapshot_at(version_micros).layout.schema
        backup = BackupRecord(
            name=name,
            id=self._catalog.new_id(),
            database=database_name,
            dialect=API_NAMES[schema.dialect],
            parts=self._parts(name, {placement.partition for placement in schema.placements}),
            version_micros=version_micros,
            create_micros=now_micros,
            expire_micros=expire_micros,
            max_expire_micros=now_micros + MAX_LIFE_MICROS,
            operation=self._host.operations.new_name(name),
            schedule=schedule,
        )
        # A schedule counts the life of its backups from their version time.
        return self._begin(change, backup, version_micros if schedule else now_micros)

    def copy(self, change: Change, name: str, source_name: str, expire_micros: int) -> str:
        source = self.ready(source_name)
        if source.partition_names:
            raise FailedPrecondition(f"Backup {source_name} cannot be copied, as it has rows in instance partitions.")
        backup = replace(
            source,
            name=name,
            id=self._catalog.new_id(),
            parts=self._parts(name, {DEFAULT_PARTITION}),
            create_micros=self._host.clock.now_micros(),
            expire_micros=expire_micros,
            operation=self._host.operations.new_name(name),
            source_backup=source_name,
            schedule="",
            size_bytes=0,
        )
        return self._begin(change, backup, source.create_micros)

    def set_expiry(self, change: Change, name: str, expire_micros: int) -> BackupRecord:
        backup = replace(self.get(name), expire_micros=expire_micros)
        _check_expiry(backup, backup.create_micros)
        self._records.put(change.batch, name, backup)
        return backup

    def delete(self, change: Change, name: str) -> None:
        """As in the service, deleting one that is not there succeeds."""
        backup = self.find(name)
        if backup is None:
            return
        if readers := self._readers(name):
            raise FailedPrecondition(
                f"Backup {name} cannot be deleted while it is the source of: {', '.join(readers)}."
            )
        if backup.operation:
            self.jobs.stop(backup.operation)
            try:
                self._abandon(backup, Cancelled("The backup was deleted."))
            except StatusError:
                self._start(backup)  # Its record stands.
                raise
        else:
            self._remove(change.batch, backup)

    def remove_expired(self, change: Change) -> None:
        for _, backup in self._records.items():
            if self._has_expired(backup):
                self._remove(change.batch, backup)

    def _parts(self, backup_name: str, partition_ids: set[str]) -> dict[str, Part]:
        allocations = self._instances.allocations(names.parent(backup_name)).items()
        return {short_id: Part(each.store, each.config) for short_id, each in allocations if short_id in partition_ids}

    def _readers(self, name: str) -> list[str]:
        return self.copying(name) + self.restoring_from(name)

    def _has_expired(self, backup: BackupRecord) -> bool:
        is_due = backup.expire_micros <= self._host.clock.now_micros()
        return is_due and not backup.operation and not self._readers(backup.name)

    def _remove(self, batch: Batch, backup: BackupRecord) -> None:
        self._records.delete(batch, backup.name)
        self._schemas.delete(batch, backup.name)
        for part in backup.parts.values():
            self._catalog.discard(batch, part.store, backup.prefix)
        self._host.operations.forget_under(batch, backup.name)
        self._host.iam.forget(batch, backup.name)

    # Jobs

    def _begin(self, change: Change, backup: BackupRecord, life_start_micros: int) -> str:
        _check_expiry(backup, life_start_micros)
        if self.find(backup.name):
            raise AlreadyExists(f"Backup already exists: {backup.name}")
        if _is_pending_on_demand(backup):
            for other in self.under(names.parent(backup.name)):
                if other.database == backup.database and _is_pending_on_demand(other):
                    raise FailedPrecondition(f"A database has one pending backup at a time. Wait for {other.name}.")
        if expired := self._records.get(backup.name):
            self._remove(change.batch, expired)
        self._records.put(change.batch, backup.name, backup)
        self._report(change.batch, backup, None)
        change.once_committed.append(partial(self._start, backup))
        return backup.operation

    def _resume(self) -> None:
        with self._changes.begin():
            for _, backup in self._records.items():
                if backup.operation:
                    self._start(backup)

    def _start(self, backup: BackupRecord) -> None:
        self.jobs.start(backup.operation, partial(self._make, backup), partial(self._abandon, backup))

    def _make(self, backup: BackupRecord) -> None:
        schema, size_bytes = self._copy(backup) if backup.source_backup else self._take(backup)
        with self._changes.begin() as change:
            # Its expiry may have been updated meanwhile.
            ready = replace(self.get(backup.name), operation="", size_bytes=size_bytes)
            self._records.put(change.batch, backup.name, ready)
            self._schemas.put(change.batch, backup.name, schema)
            self._report(change.batch, backup, describe_backup(ready))

    def _take(self, backup: BackupRecord) -> tuple[Schema, int]:
        snapshot = self._databases.open(backup.database).transactions.snapshot_at(backup.version_micros)
        stores = [self.area(backup, partition_id).store for partition_id in backup.parts]
        return snapshot.layout.schema, dump(
            snapshot, self._databases.get(backup.database).prefix, backup.prefix, stores
        )

    def _copy(self, backup: BackupRecord) -> tuple[Schema, int]:
        source = self.ready(backup.source_backup)
        size_bytes = copies.copy(self.area(source, DEFAULT_PARTITION), self.area(backup, DEFAULT_PARTITION))
        schema = self.schema_of(source)
        is_moved = source.parts[DEFAULT_PARTITION].config != backup.parts[DEFAULT_PARTITION].config
        return _without_regions(schema) if is_moved else schema, size_bytes

    def _abandon(self, backup: BackupRecord, error: StatusError) -> None:
        batch = Batch()
        self._remove(batch, backup)
        self._report(batch, backup, error)
        self._catalog.commit(batch)

    def _report(self, batch: Batch, backup: BackupRecord, outcome: Outcome) -> None:
        fields = {
            "name": backup.name,
            "progress": progress(backup.create_micros, self._host.clock.now_micros(), outcome),
        }
        if backup.source_backup:
            metadata = admin.CopyBackupMetadata(source_backup=backup.source_backup, **fields)
        else:
            metadata = admin.CreateBackupMetadata(database=backup.database, **fields)
        self._host.operations.record(batch, backup.operation, metadata, outcome)


def _is_pending_on_demand(backup: BackupRecord) -> bool:
    """Whether it is still being taken, and is neither a copy nor a schedule's."""
    return bool(backup.operation) and not (backup.source_backup or backup.schedule)


def _check_expiry(backup: BackupRecord, life_start_micros: int) -> None:
    if not life_start_micros + MIN_LIFE_MICROS <= backup.expire_micros <= backup.max_expire_micros:
        raise InvalidArgument("expire_time must be from 6 hours to 366 days after the backup's create_time.")


def _without_regions(schema: Schema) -> Schema:
    """Leaders and read leases name the regions of one instance config."""
    placements = tuple(replace(each, default_leader=None, read_lease_regions=()) for each in schema.placements)
    options = replace(schema.options, default_leader=None, read_lease_regions=None)
    return replace(schema, placements=placements, options=options)
