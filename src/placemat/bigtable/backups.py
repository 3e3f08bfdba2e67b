"""Backups, and the jobs that take, copy and restore them.

A backup is a table's rows in the store of the backup's cluster, laid out as a table's are but under an id of its own.
A job's record is committed before it copies anything, and its operation ends in the commit that makes the result
visible. A job that a crash interrupted starts again from nothing. Records change only under `tables.membership`.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.descriptions import describe_schema
from placemat.bigtable.edits import CommitClock
from placemat.bigtable.instances import Instances
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import WHOLE_TABLE, Rows, table_prefix
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.tables import Tables
from placemat.rpc.host import Host
from placemat.rpc.jobs import Jobs
from placemat.rpc.messages import Message, Package, micros_of, timestamp
from placemat.runtime import fibers
from placemat.runtime.errors import (
    AlreadyExists,
    Cancelled,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    StatusError,
    Unavailable,
)
from placemat.storage import copies
from placemat.storage.copies import Area, Snapshot
from placemat.storage.store import Batch

admin = Package("google.bigtable.admin.v2")

MAX_STANDARD_BACKUPS = 150
MAX_HOT_BACKUPS = 10
_ANY_INSTANCE = "projects/"


class _Backup(Struct, frozen=True):
    id: int
    store: str
    description: bytes
    """The Backup message."""
    operation: str
    """The one that is making it. Empty once it is ready."""
    schema: TableSchema | None = None
    """That of a table restored from it."""
    source_info: bytes = b""
    """For a copy, the BackupInfo of its source."""


class _Restore(Struct, frozen=True):
    backup: str
    schema: TableSchema
    operation: str
    start_micros: int


class Backups:
    """Methods take and return Backup messages. Those that start a job return its operation."""

    def __init__(self, host: Host, instances: Instances, tables: Tables) -> None:
        self.clock = host.clock
        self._host = host
        self._catalog = host.catalog
        self._operations = host.operations
        self._instances = instances
        self._tables = tables
        self._records = host.catalog.records("bigtable backup", _Backup)
        self._restores = host.catalog.records("bigtable restore", _Restore)
        self._jobs = Jobs(host.operations, tables.membership)
        tables.deletion_guards.append(self._check_deletable)
        tables.reclaimers.append(self._reclaim_expired)
        fibers.spawn(self._resume)

    def get(self, name: str) -> Message:
        return self._describe(self._record(name))

    def of_cluster(self, cluster_name: str) -> list[Message]:
        """The backups of a cluster, or for the id "-", of all the instance's."""
        if not cluster_name.endswith("/-"):
            self._cluster(cluster_name)
            return list(self._under(f"{cluster_name}/"))
        return list(self._under(f"{self._instances.get(names.split_name(cluster_name, 'clusters')[0]).name}/"))

    def create(self, backup: Message) -> Message:
        """Start making a backup, of its `source_backup` if it has one and otherwise of its `source_table`."""
        with self._tables.membership:
            cluster = self._cluster(cluster_of_backup(backup.name))
            if backup.source_backup:
                source = self._describe(self._ready(backup.source_backup))
                if source.source_backup:
                    raise FailedPrecondition(f"Backup {source.name} cannot be copied: it is itself a copy.")
                backup.source_table = source.source_table
            else:
                self._tables.get(backup.source_table)
            self._check_room(backup, cluster)
            batch = Batch()
            if expired := self._records.get(backup.name):
                self._remove(batch, backup.name, expired)
            operation = self._operations.new_name(backup.name)
            record = _Backup(self._catalog.new_id(), cluster.store, backup.SerializeToString(), operation)
            if backup.source_backup:
                record = replace(record, source_info=self._info(backup.source_backup).SerializeToString())
            self._records.put(batch, backup.name, record)
            self._operations.record(batch, operation, self._backup_metadata(backup, record), None)
            self._catalog.commit(batch)
            self._start_backup(backup.name, record)
        return self._jobs.wait_briefly(operation)

    def update(self, name: str, change: Callable[[Message], None]) -> Message:
        with self._tables.membership:
            record = self._ready(name)
            backup = self._describe(record)
            change(backup)
            batch = Batch()
            self._records.put(batch, name, replace(record, description=backup.SerializeToString()))
            self._catalog.commit(batch)
        return self.get(name)

    def delete(self, name: str) -> None:
        with self._tables.membership:
            record = self._record(name)
            if self._is_being_read(name):
                raise FailedPrecondition(f"Backup {name} cannot be deleted while it is being copied or restored.")
            if record.operation:
                self._jobs.stop(record.operation)
                try:
                    self._abandon_backup(name, record, Cancelled("The backup was deleted."))
                except StatusError:
                    self._start_backup(name, record)  # Its record stands.
                    raise
            else:
                batch = Batch()
                self._remove(batch, name, record)
                self._catalog.commit(batch)

    def restore(self, backup_name: str, instance_name: str, table_id: str, deletion_protection: bool) -> Message:
        name = names.new_table_name(instance_name, table_id)
        with self._tables.membership:
            record = self._ready(backup_name)
            assert record.schema is not None
            self._tables.check_room(instance_name, table_id)
            if self._restores.get(name) is not None:
                raise AlreadyExists(f"Table {name} is already being restored.")
            self._instances.ensure(instance_name)
            info = admin.RestoreInfo(source_type=admin.RestoreSourceType.BACKUP, backup_info=self._info(backup_name))
            schema = replace(
                record.schema,
                id=self._catalog.new_id(),
                deletion_protection=deletion_protection,
                restore_info=info.SerializeToString(),
            )
            restore = _Restore(backup_name, schema, self._operations.new_name(name), self.clock.now_micros())
            batch = Batch()
            self._restores.put(batch, name, restore)
            self._report_restore(batch, name, restore, None)
            self._catalog.commit(batch)
            self._start_restore(name, restore)
        return self._jobs.wait_briefly(restore.operation)

    # Finding backups

    def _record(self, name: str) -> _Backup:
        cluster_of_backup(name)
        record = self._records.get(name)
        if record is None or self._has_expired(record):
            raise NotFound(f"Backup not found: {name}")
        return record

    def _ready(self, name: str) -> _Backup:
        record = self._record(name)
        if record.operation:
            raise FailedPrecondition(f"Backup {name} is still being created.")
        return record

    def _under(self, prefix: str) -> Iterator[Message]:
        return (self._describe(record) for _, record in self._records.items(prefix) if not self._has_expired(record))

    def _describe(self, record: _Backup) -> Message:
        backup = admin.Backup.FromString(record.description)
        backup.state = admin.Backup.CREATING if record.operation else admin.Backup.READY
        backup.encryption_info.encryption_type = admin.EncryptionInfo.GOOGLE_DEFAULT_ENCRYPTION
        if 0 < micros_of(backup.hot_to_standard_time) <= self.clock.now_micros():
            backup.backup_type = admin.Backup.STANDARD
            backup.ClearField("hot_to_standard_time")
        return backup

    def _info(self, name: str) -> Message:
        backup = self.get(name)
        fields = ("start_time", "end_time", "source_table", "source_backup")
        return admin.BackupInfo(backup=name, **{field: getattr(backup, field) for field in fields})

    def _has_expired(self, record: _Backup) -> bool:
        backup = admin.Backup.FromString(record.description)
        is_due = micros_of(backup.expire_time) <= self.clock.now_micros()
        return is_due and not record.operation and not self._is_being_read(backup.name)

    def _is_being_read(self, name: str) -> bool:
        return any(restore.backup == name for _, restore in self._restores.items(_ANY_INSTANCE)) or any(
            backup.source_backup == name for backup in self._unfinished(_ANY_INSTANCE)
        )

    def _unfinished(self, prefix: str) -> Iterator[Message]:
        return (self._describe(record) for _, record in self._records.items(prefix) if record.operation)

    def _cluster(self, cluster_name: str) -> Cluster:
        instance_name, cluster_id = names.split_name(cluster_name, "clusters")
        return self._instances.get(instance_name).cluster(cluster_id)

    # What may be made and deleted

    def _check_room(self, backup: Message, cluster: Cluster) -> None:
        cluster_name = cluster_of_backup(backup.name)
        if cluster.creation:
            raise FailedPrecondition(f"Cluster {cluster.id} is still being created.")
        if cluster.number in self._instances.get(names.split_name(cluster_name, "clusters")[0]).down:
            raise Unavailable(f"Cluster {cluster.id} is down.")
        others = self.of_cluster(cluster_name)
        if any(other.name == backup.name for other in others):
            raise AlreadyExists(f"Backup already exists: {backup.name}")
        is_hot = backup.backup_type == admin.Backup.HOT
        limit, kind = (MAX_HOT_BACKUPS, "hot") if is_hot else (MAX_STANDARD_BACKUPS, "standard")
        if sum(o.source_table == backup.source_table and o.backup_type == backup.backup_type for o in others) >= limit:
            raise ResourceExhausted(f"A table may have at most {limit} {kind} backups on each cluster.")

    def _check_deletable(self, resource_name: str) -> None:
        refusal = f"{resource_name} cannot be deleted:"
        instance_name = "/".join(resource_name.split("/")[:4])
        if resource_name.startswith(f"{instance_name}/tables/"):
            for backup in self._unfinished(f"{instance_name}/"):
                if backup.source_table == resource_name and not backup.source_backup:
                    raise FailedPrecondition(f"{refusal} backup {backup.name} is being taken of it.")
            return
        for backup in self._under(f"{resource_name}/"):
            raise FailedPrecondition(f"{refusal} it holds backups, such as {backup.name}.")
        for name, _ in self._restores.items(f"{instance_name}/"):
            raise FailedPrecondition(f"{refusal} table {name} is being restored to it.")

    def _remove(self, batch: Batch, name: str, record: _Backup) -> None:
        self._records.delete(batch, name)
        self._catalog.discard(batch, record.store, table_prefix(record.id))
        self._operations.forget_under(batch, name)
        self._host.iam.forget(batch, name)

    def _reclaim_expired(self) -> None:
        with self._tables.membership:
            batch = Batch()
            for name, record in self._records.items():
                if self._has_expired(record):
                    self._remove(batch, name, record)
            if batch.writes:
                self._catalog.commit(batch)

    # Taking and copying

    def _start_backup(self, name: str, record: _Backup) -> None:
        self._jobs.start(
            record.operation, partial(self._make, name, record), partial(self._abandon_backup, name, record)
        )

    def _make(self, name: str, record: _Backup) -> None:
        backup = admin.Backup.FromString(record.description)
        if backup.source_backup:
            source = self._record(backup.source_backup)
            schema, backup.size_bytes = source.schema, self._copy_out(backup.source_backup, source, self._area(record))
        else:
            schema, backup.size_bytes = self._take(backup, record)
        with self._tables.membership:
            backup.end_time.FromMicroseconds(self.clock.now_micros())
            ready = replace(record, description=backup.SerializeToString(), operation="", schema=schema)
            batch = Batch()
            self._records.put(batch, name, ready)
            self._operations.record(
                batch, record.operation, self._backup_metadata(backup, record), self._describe(ready)
            )
            self._catalog.commit(batch)

    def _copy_out(self, name: str, source: _Backup, target: Area) -> int:
        """Another instance's server may delete the backup just as it begins to be read, and its keys then vanish."""
        size_bytes = copies.copy(self._area(source), target)
        if self._record(name).id != source.id:
            raise NotFound(f"Backup {name} was deleted while it was being read.")
        return size_bytes

    def _take(self, backup: Message, record: _Backup) -> tuple[TableSchema, int]:
        table = self._tables.get(backup.source_table)
        replica = table.replication.on(self._cluster(cluster_of_backup(backup.name)))
        assert replica is not None
        rows, writer, area = replica.rows, replica.writer, self._area(record)
        # Beside the backup's own area, so that discarding its id reclaims both.
        scratch = Area(rows.store, table_prefix(record.id) + b"u")
        scratch.clear()
        snapshot = Snapshot(Area(rows.store, rows.prefix), _row_ranges(rows), scratch.prefix, area)

        def begin() -> TableSchema:
            writer.snapshots.append(snapshot)
            return _without_gc_rules(table.schema.restored(self.clock.now_micros()))

        with self._catalog.changing():
            schema = writer.exclusively(begin)
        try:
            snapshot.copy()
        finally:
            writer.snapshots.remove(snapshot)
            writer.wait_for_earlier_writes()
        return schema, snapshot.wind_back()

    def _abandon_backup(self, name: str, record: _Backup, error: StatusError) -> None:
        batch = Batch()
        metadata = self._backup_metadata(admin.Backup.FromString(record.description), record)
        self._remove(batch, name, record)
        self._operations.record(batch, record.operation, metadata, error)
        self._catalog.commit(batch)

    def _backup_metadata(self, backup: Message, record: _Backup) -> Message:
        times = {"start_time": backup.start_time, "end_time": backup.end_time if backup.HasField("end_time") else None}
        if not backup.source_backup:
            return admin.CreateBackupMetadata(name=backup.name, source_table=backup.source_table, **times)
        progress = admin.OperationProgress(progress_percent=100 if backup.HasField("end_time") else 0, **times)
        info = admin.BackupInfo.FromString(record.source_info)
        return admin.CopyBackupMetadata(name=backup.name, source_backup_info=info, progress=progress)

    def _area(self, record: _Backup) -> Area:
        return Area(self._catalog.stores.open(record.store), table_prefix(record.id) + b"b")

    # Restoring

    def _start_restore(self, name: str, restore: _Restore) -> None:
        self._jobs.start(
            restore.operation, partial(self._fill, name, restore), partial(self._abandon_restore, name, restore)
        )

    def _fill(self, name: str, restore: _Restore) -> None:
        """Give every cluster the rows, any that is added meanwhile too, and then create the table."""
        instance_name, table_id = names.split_name(name, "tables")
        instance, source = self._instances.get(instance_name), self._record(restore.backup)
        filled: set[int] = set()
        while True:
            with self._tables.membership:
                cluster = next((c for c in instance.record.clusters if c.number not in filled), None)
                if cluster is None:
                    self._tables.check_room(instance_name, table_id)
                    batch = Batch()
                    self._restores.delete(batch, name)
                    self._report_restore(batch, name, restore, describe_schema(name, restore.schema))
                    self._tables.add(batch, name, replace(restore.schema, retiring={}))
                    return
            rows = Rows(self._catalog.stores.open(cluster.store), restore.schema.id)
            self._copy_out(restore.backup, source, Area(rows.store, rows.prefix))
            if restore.schema.retiring:  # Before any call can write, or the original's rules would collect that too.
                Replica(restore.schema, cluster, rows.store, self.clock, CommitClock()).sweep()
            batch = Batch()
            batch.put(rows.copied_key, b"\x01")
            rows.store.commit(batch)
            filled.add(cluster.number)

    def _abandon_restore(self, name: str, restore: _Restore, error: StatusError) -> None:
        if self._restores.get(name) != restore:
            return  # The table was created, and only opening it failed.
        batch = Batch()
        self._restores.delete(batch, name)
        for cluster in self._instances.get(names.split_name(name, "tables")[0]).record.clusters:
            self._catalog.discard(batch, cluster.store, table_prefix(restore.schema.id))
        self._report_restore(batch, name, restore, error)
        self._catalog.commit(batch)

    def _report_restore(
        self, batch: Batch, name: str, restore: _Restore, outcome: Message | StatusError | None
    ) -> None:
        info = admin.RestoreInfo.FromString(restore.schema.restore_info)
        metadata = admin.RestoreTableMetadata(name=name, source_type=info.source_type, backup_info=info.backup_info)
        metadata.progress.start_time.CopyFrom(timestamp(restore.start_micros))
        if outcome is not None:
            metadata.progress.end_time.FromMicroseconds(self.clock.now_micros())
            metadata.progress.progress_percent = 0 if isinstance(outcome, StatusError) else 100
        self._operations.record(batch, restore.operation, metadata, outcome)

    # Jobs

    def _resume(self) -> None:
        with self._tables.membership:
            for name, record in self._records.items():
                if record.operation:
                    self._start_backup(name, record)
            for name, restore in self._restores.items():
                self._start_restore(name, restore)


def cluster_of_backup(name: str) -> str:
    cluster_name, _, backup_id = name.rpartition("/backups/")
    if "/clusters/" not in cluster_name or not backup_id or "/" in backup_id:
        raise InvalidArgument(
            f"Invalid backup name {name!r}: expected projects/PROJECT/instances/INSTANCE/clusters/CLUSTER/backups/ID."
        )
    return cluster_name


def _without_gc_rules(schema: TableSchema) -> TableSchema:
    """Take the rules, which are no longer in force, out of the families' descriptions."""
    families = {}
    for name, family in schema.families.items():
        described = admin.ColumnFamily.FromString(family.description)
        described.ClearField("gc_rule")
        families[name] = replace(family, description=described.SerializeToString())
    return replace(schema, families=families)


def _row_ranges(rows: Rows) -> list[copies.Range]:
    """The keys that hold a table's rows, which are those that deleting them all would clear."""
    batch = Batch()
    rows.delete(batch, WHOLE_TABLE)
    return batch.cleared
