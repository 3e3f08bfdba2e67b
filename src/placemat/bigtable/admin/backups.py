"""Backups, and the jobs that take and copy them.

A backup is a table's rows in the store of the backup's cluster, laid out as a table's are but under an id of its own.
A job's record is committed before it copies anything, and its operation ends in the commit that makes the result
visible. A job that a crash interrupted starts again from nothing. Records change only under `tables.membership`.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable import names
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.instances import Instances
from placemat.bigtable.rows.layout import WHOLE_TABLE, Rows, table_prefix
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.tables import Tables
from placemat.rpc.host import Host
from placemat.rpc.jobs import Jobs
from placemat.rpc.messages import Message, micros_of
from placemat.runtime import fibers
from placemat.runtime.errors import (
    AlreadyExists,
    Cancelled,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    StatusError,
)
from placemat.storage import copies
from placemat.storage.copies import Area, Snapshot
from placemat.storage.store import Batch

MAX_STANDARD_BACKUPS = 150
MAX_HOT_BACKUPS = 10
ANY_INSTANCE = "projects/"


class BackupRecord(Struct, frozen=True):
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


class Backups:
    """Methods take and return Backup messages. Those that start a job return its operation."""

    def __init__(self, host: Host, instances: Instances, tables: Tables) -> None:
        self.clock = host.clock
        self.jobs = Jobs(host.operations, tables.membership)
        self.is_being_restored: Callable[[str], bool] = lambda name: False
        self._host = host
        self._catalog = host.catalog
        self._operations = host.operations
        self._instances = instances
        self._tables = tables
        self._records = host.catalog.records("bigtable backup", BackupRecord)
        tables.deletion_guards.append(self._check_deletable)
        tables.reclaimers.append(self._reclaim_expired)
        fibers.spawn(self._resume)

    def get(self, name: str) -> Message:
        return self._describe(self.record(name))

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
                source = self._describe(self.readable(backup.source_backup))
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
            record = BackupRecord(self._catalog.new_id(), cluster.store, backup.SerializeToString(), operation)
            if backup.source_backup:
                record = replace(record, source_info=self.info(backup.source_backup).SerializeToString())
            self._records.put(batch, backup.name, record)
            self._operations.record(batch, operation, self._metadata(backup, record), None)
            self._catalog.commit(batch)
            self._start(backup.name, record)
        return self.jobs.wait_briefly(operation)

    def update(self, name: str, change: Callable[[Message], None]) -> Message:
        with self._tables.membership:
            record = self.ready(name)
            backup = self._describe(record)
            change(backup)
            batch = Batch()
            self._records.put(batch, name, replace(record, description=backup.SerializeToString()))
            self._catalog.commit(batch)
        return self.get(name)

    def delete(self, name: str) -> None:
        with self._tables.membership:
            record = self.record(name)
            if self._is_being_read(name):
                raise FailedPrecondition(f"Backup {name} cannot be deleted while it is being copied or restored.")
            if record.operation:
                self.jobs.stop(record.operation)
                try:
                    self._abandon(name, record, Cancelled("The backup was deleted."))
                except StatusError:
                    self._start(name, record)  # Its record stands.
                    raise
            else:
                batch = Batch()
                self._remove(batch, name, record)
                self._catalog.commit(batch)

    # Finding backups

    def record(self, name: str) -> BackupRecord:
        cluster_of_backup(name)
        record = self._records.get(name)
        if record is None or self._has_expired(record):
            raise NotFound(f"Backup not found: {name}")
        return record

    def ready(self, name: str) -> BackupRecord:
        record = self.record(name)
        if record.operation:
            raise FailedPrecondition(f"Backup {name} is still being created.")
        return record

    def readable(self, name: str) -> BackupRecord:
        record = self.ready(name)
        self._check_up(cluster_of_backup(name))
        return record

    def _under(self, prefix: str) -> Iterator[Message]:
        return (self._describe(record) for _, record in self._records.items(prefix) if not self._has_expired(record))

    def _describe(self, record: BackupRecord) -> Message:
        backup = admin.Backup.FromString(record.description)
        backup.state = admin.Backup.CREATING if record.operation else admin.Backup.READY
        backup.encryption_info.encryption_type = admin.EncryptionInfo.GOOGLE_DEFAULT_ENCRYPTION
        if 0 < micros_of(backup.hot_to_standard_time) <= self.clock.now_micros():
            backup.backup_type = admin.Backup.STANDARD
            backup.ClearField("hot_to_standard_time")
        return backup

    def info(self, name: str) -> Message:
        backup = self.get(name)
        fields = ("start_time", "end_time", "source_table", "source_backup")
        return admin.BackupInfo(backup=name, **{field: getattr(backup, field) for field in fields})

    def _has_expired(self, record: BackupRecord) -> bool:
        backup = admin.Backup.FromString(record.description)
        is_due = micros_of(backup.expire_time) <= self.clock.now_micros()
        return is_due and not record.operation and not self._is_being_read(backup.name)

    def _is_being_read(self, name: str) -> bool:
        return self.is_being_restored(name) or any(
            backup.source_backup == name for backup in self._unfinished(ANY_INSTANCE)
        )

    def _unfinished(self, prefix: str) -> Iterator[Message]:
        return (self._describe(record) for _, record in self._records.items(prefix) if record.operation)

    def _cluster(self, cluster_name: str) -> Cluster:
        instance_name, cluster_id = names.split_name(cluster_name, "clusters")
        return self._instances.get(instance_name).cluster(cluster_id)

    def _check_up(self, cluster_name: str) -> None:
        instance_name, cluster_id = names.split_name(cluster_name, "clusters")
        instance = self._instances.get(instance_name)
        instance.check_up(instance.cluster(cluster_id))

    # What may be made and deleted

    def _check_room(self, backup: Message, cluster: Cluster) -> None:
        cluster_name = cluster_of_backup(backup.name)
        if cluster.creation:
            raise FailedPrecondition(f"Cluster {cluster.id} is still being created.")
        self._check_up(cluster_name)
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

    def _remove(self, batch: Batch, name: str, record: BackupRecord) -> None:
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

    def _start(self, name: str, record: BackupRecord) -> None:
        self.jobs.start(record.operation, partial(self._make, name, record), partial(self._abandon, name, record))

    def _make(self, name: str, record: BackupRecord) -> None:
        backup = admin.Backup.FromString(record.description)
        if backup.source_backup:
            source = self.record(backup.source_backup)
            schema, backup.size_bytes = source.schema, self.copy_out(backup.source_backup, source, self._area(record))
        else:
            schema, backup.size_bytes = self._take(backup, record)
        with self._tables.membership:
            backup.end_time.FromMicroseconds(self.clock.now_micros())
            ready = replace(record, description=backup.SerializeToString(), operation="", schema=schema)
            batch = Batch()
            self._records.put(batch, name, ready)
            self._operations.record(batch, record.operation, self._metadata(backup, record), self._describe(ready))
            self._catalog.commit(batch)

    def copy_out(self, name: str, source: BackupRecord, target: Area) -> int:
        """Another instance's server may delete the backup just as it begins to be read, and its keys then vanish."""
        size_bytes = copies.copy(self._area(source), target)
        if self.record(name).id != source.id:
            raise NotFound(f"Backup {name} was deleted while it was being read.")
        return size_bytes

    def _take(self, backup: Message, record: BackupRecord) -> tuple[TableSchema, int]:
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

    def _abandon(self, name: str, record: BackupRecord, error: StatusError) -> None:
        batch = Batch()
        metadata = self._metadata(admin.Backup.FromString(record.description), record)
        self._remove(batch, name, record)
        self._operations.record(batch, record.operation, metadata, error)
        self._catalog.commit(batch)

    def _metadata(self, backup: Message, record: BackupRecord) -> Message:
        times = {"start_time": backup.start_time, "end_time": backup.end_time if backup.HasField("end_time") else None}
        if not backup.source_backup:
            return admin.CreateBackupMetadata(name=backup.name, source_table=backup.source_table, **times)
        progress = admin.OperationProgress(progress_percent=100 if backup.HasField("end_time") else 0, **times)
        info = admin.BackupInfo.FromString(record.source_info)
        return admin.CopyBackupMetadata(name=backup.name, source_backup_info=info, progress=progress)

    def _area(self, record: BackupRecord) -> Area:
        return Area(self._catalog.stores.open(record.store), table_prefix(record.id) + b"b")

    def _resume(self) -> None:
        with self._tables.membership:
            for name, record in self._records.items():
                if record.operation:
                    self._start(name, record)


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
