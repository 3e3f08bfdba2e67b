"""Restoring a backup: each cluster is given the rows, and then the table is created.

Until that last commit there is only the record of the job, so a crash leaves no part of a table to be seen.
"""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.admin.backups import ANY_INSTANCE, Backups
from placemat.bigtable.admin.descriptions import admin, describe_schema
from placemat.bigtable.edits import CommitClock
from placemat.bigtable.instances import Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import Rows, table_prefix
from placemat.bigtable.schema import TableSchema
from placemat.bigtable.tables import Tables
from placemat.rpc.host import Host
from placemat.rpc.messages import Message, timestamp
from placemat.runtime import fibers
from placemat.runtime.errors import (
    AlreadyExists,
    FailedPrecondition,
    StatusError,
)
from placemat.storage.copies import Area
from placemat.storage.store import Batch


class _Restore(Struct, frozen=True):
    backup: str
    schema: TableSchema
    operation: str
    start_micros: int


class Restores:
    def __init__(self, host: Host, instances: Instances, tables: Tables, backups: Backups) -> None:
        self._clock = host.clock
        self._catalog = host.catalog
        self._operations = host.operations
        self._instances = instances
        self._tables = tables
        self._backups = backups
        self._records = host.catalog.records("bigtable restore", _Restore)
        backups.is_being_restored = self._is_restoring_from
        tables.deletion_guards.append(self._check_deletable)
        fibers.spawn(self._resume)

    def begin(self, backup_name: str, instance_name: str, table_id: str, deletion_protection: bool) -> Message:
        """Return the operation."""
        name = names.new_table_name(instance_name, table_id)
        with self._tables.membership:
            record = self._backups.readable(backup_name)
            assert record.schema is not None
            self._tables.check_room(instance_name, table_id)
            if self._records.get(name) is not None:
                raise AlreadyExists(f"Table {name} is already being restored.")
            self._instances.ensure(instance_name)
            info = admin.RestoreInfo(
                source_type=admin.RestoreSourceType.BACKUP, backup_info=self._backups.info(backup_name)
            )
            schema = replace(
                record.schema,
                id=self._catalog.new_id(),
                deletion_protection=deletion_protection,
                restore_info=info.SerializeToString(),
            )
            restore = _Restore(backup_name, schema, self._operations.new_name(name), self._clock.now_micros())
            batch = Batch()
            self._records.put(batch, name, restore)
            self._report(batch, name, restore, None)
            self._catalog.commit(batch)
            self._start(name, restore)
        return self._backups.jobs.wait_briefly(restore.operation)

    def _is_restoring_from(self, backup_name: str) -> bool:
        return any(restore.backup == backup_name for _, restore in self._records.items(ANY_INSTANCE))

    def _check_deletable(self, resource_name: str) -> None:
        instance_name = "/".join(resource_name.split("/")[:4])
        if not resource_name.startswith(f"{instance_name}/tables/"):
            for name, _ in self._records.items(f"{instance_name}/"):
                raise FailedPrecondition(f"{resource_name} cannot be deleted: table {name} is being restored to it.")

    def _resume(self) -> None:
        with self._tables.membership:
            for name, restore in self._records.items():
                self._start(name, restore)

    def _start(self, name: str, restore: _Restore) -> None:
        self._backups.jobs.start(
            restore.operation, partial(self._fill, name, restore), partial(self._abandon, name, restore)
        )

    def _fill(self, name: str, restore: _Restore) -> None:
        """Give every cluster the rows, any that is added meanwhile too, and then create the table."""
        instance_name, table_id = names.split_name(name, "tables")
        instance, source = self._instances.get(instance_name), self._backups.record(restore.backup)
        filled: set[int] = set()
        while True:
            with self._tables.membership:
                cluster = next((c for c in instance.record.clusters if c.number not in filled), None)
                if cluster is None:
                    self._tables.check_room(instance_name, table_id)
                    batch = Batch()
                    self._records.delete(batch, name)
                    self._report(batch, name, restore, describe_schema(name, restore.schema))
                    self._tables.add(batch, name, replace(restore.schema, retiring={}))
                    return
            rows = Rows(self._catalog.stores.open(cluster.store), restore.schema.id)
            self._backups.copy_out(restore.backup, source, Area(rows.store, rows.prefix))
            if restore.schema.retiring:  # Before any call can write, or the original's rules would collect that too.
                Replica(restore.schema, cluster, rows.store, self._clock, CommitClock()).sweep()
            batch = Batch()
            batch.put(rows.copied_key, b"\x01")
            rows.store.commit(batch)
            filled.add(cluster.number)

    def _abandon(self, name: str, restore: _Restore, error: StatusError) -> None:
        if self._records.get(name) != restore:
            return  # The table was created, and only opening it failed.
        batch = Batch()
        self._records.delete(batch, name)
        for cluster in self._instances.get(names.split_name(name, "tables")[0]).record.clusters:
            self._catalog.discard(batch, cluster.store, table_prefix(restore.schema.id))
        self._report(batch, name, restore, error)
        self._catalog.commit(batch)

    def _report(self, batch: Batch, name: str, restore: _Restore, outcome: Message | StatusError | None) -> None:
        info = admin.RestoreInfo.FromString(restore.schema.restore_info)
        metadata = admin.RestoreTableMetadata(name=name, source_type=info.source_type, backup_info=info.backup_info)
        metadata.progress.start_time.CopyFrom(timestamp(restore.start_micros))
        if outcome is not None:
            metadata.progress.end_time.FromMicroseconds(self._clock.now_micros())
            metadata.progress.progress_percent = 0 if isinstance(outcome, StatusError) else 100
        self._operations.record(batch, restore.operation, metadata, outcome)
