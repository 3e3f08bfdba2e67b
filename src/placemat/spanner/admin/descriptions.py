"""Databases, backups and migrations as the admin API's messages, which jobs need too for their operations."""

from placemat.rpc.messages import Message, Package, protobuf, timestamp
from placemat.runtime.errors import StatusError
from placemat.spanner.admin.migrations import Migration
from placemat.spanner.admin.records import BackupRecord, DatabaseRecord
from placemat.spanner.schema.ddl.options import DEFAULT_RETENTION
from placemat.spanner.schema.model import Schema
from placemat.spanner.schema.spelling import API_NAMES

admin = Package("google.spanner.admin.database.v1")

Outcome = Message | StatusError | None
"""None while an operation is running."""


def describe_database(record: DatabaseRecord, schema: Schema, earliest_version_micros: int) -> Message:
    source = record.restored_from
    return admin.Database(
        name=record.name,
        state="READY",
        create_time=timestamp(record.create_micros),
        version_retention_period=schema.options.version_retention_period or DEFAULT_RETENTION,
        earliest_version_time=timestamp(earliest_version_micros),
        default_leader=schema.options.default_leader,
        database_dialect=API_NAMES[schema.dialect],
        enable_drop_protection=record.drop_protection,
        restore_info=admin.RestoreInfo(source_type="BACKUP", backup_info=backup_info(source)) if source else None,
    )


def describe_migration(migration: Migration, error: StatusError | None) -> tuple[Message, Outcome]:
    """Return the metadata and the outcome of its operation."""
    commit_times = [timestamp(micros) for micros in migration.commit_micros]
    metadata = admin.UpdateDatabaseDdlMetadata(
        database=migration.database,
        statements=migration.statements,
        commit_timestamps=commit_times,
        progress=[admin.OperationProgress(progress_percent=100, end_time=time) for time in commit_times],
    )
    return metadata, error or (protobuf.Empty() if migration.is_complete else None)


def describe_backup(backup: BackupRecord) -> Message:
    encryption = admin.EncryptionInfo(encryption_type="GOOGLE_DEFAULT_ENCRYPTION")
    return admin.Backup(
        name=backup.name,
        database=backup.database,
        database_dialect=backup.dialect,
        state="CREATING" if backup.operation else "READY",
        create_time=timestamp(backup.create_micros),
        expire_time=timestamp(backup.expire_micros),
        max_expire_time=timestamp(backup.max_expire_micros),
        **dict.fromkeys(("version_time", "oldest_version_time"), timestamp(backup.version_micros)),
        **dict.fromkeys(("size_bytes", "freeable_size_bytes", "exclusive_size_bytes"), backup.size_bytes),
        encryption_info=encryption,
        encryption_information=[encryption],
        backup_schedules=[backup.schedule] if backup.schedule else [],
        instance_partitions=[{"instance_partition": name} for name in backup.partition_names],
    )


def backup_info(backup: BackupRecord) -> Message:
    times = {"version_time": timestamp(backup.version_micros), "create_time": timestamp(backup.create_micros)}
    return admin.BackupInfo(backup=backup.name, source_database=backup.database, **times)


def progress(start_micros: int, now_micros: int, outcome: Outcome) -> Message:
    return admin.OperationProgress(
        start_time=timestamp(start_micros),
        end_time=None if outcome is None else timestamp(now_micros),
        progress_percent=0 if outcome is None or isinstance(outcome, StatusError) else 100,
    )
