"""The calls of `DatabaseAdmin` that concern backups, restores and backup schedules."""

from functools import partial

from msgspec.structs import replace

from placemat.rpc import paging
from placemat.rpc.call import Call
from placemat.rpc.listing import Listing
from placemat.rpc.messages import Message, micros_of, protobuf, refuse_unbuilt, timestamp
from placemat.rpc.operations import Operations, page_of_operations
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.spanner.admin import names
from placemat.spanner.admin.descriptions import admin, describe_backup
from placemat.spanner.admin.records import BackupRecord
from placemat.spanner.admin.registry import Registry
from placemat.spanner.admin.schedules import Schedule

_FILTERED = (
    "name",
    "database",
    "state",
    "create_time",
    "expire_time",
    "version_time",
    "size_bytes",
    "backup_schedules",
)
_SCHEDULE_PATHS = ("spec", "spec.cron_spec", "spec.cron_spec.text", "retention_duration", "encryption_config")


class BackupAdmin:
    def __init__(self, registry: Registry, operations: Operations) -> None:
        self._registry = registry
        self._changes = registry.changes
        self._backups = registry.backups
        self._schedules = registry.schedules
        self._operations = operations

    def create_backup(self, request: Message, call: Call) -> Message:
        name, given = _new_backup_name(request), request.backup
        version_micros = micros_of(given.version_time) if given.HasField("version_time") else None
        with self._changes.begin() as change:
            operation = self._backups.create(change, name, given.database, micros_of(given.expire_time), version_micros)
        return self._backups.jobs.wait_briefly(operation)

    def copy_backup(self, request: Message, call: Call) -> Message:
        name = _new_backup_name(request)
        with self._changes.begin() as change:
            operation = self._backups.copy(change, name, request.source_backup, micros_of(request.expire_time))
        return self._backups.jobs.wait_briefly(operation)

    def get_backup(self, request: Message, call: Call) -> Message:
        return self._in_use(self._backups.get(request.name))

    def list_backups(self, request: Message, call: Call) -> Message:
        listing = Listing(admin.Backup, _FILTERED, "create_time desc")
        backups, token = listing.page(request, map(describe_backup, self._backups.under(request.parent)))
        return admin.ListBackupsResponse(backups=backups, next_page_token=token)

    def update_backup(self, request: Message, call: Call) -> Message:
        if list(request.update_mask.paths) != ["expire_time"]:
            raise InvalidArgument("update_mask must be expire_time, the only field that can be updated.")
        with self._changes.begin() as change:
            return self._in_use(
                self._backups.set_expiry(change, request.backup.name, micros_of(request.backup.expire_time))
            )

    def delete_backup(self, request: Message, call: Call) -> Message:
        with self._changes.begin() as change:
            self._backups.delete(change, request.name)
        return protobuf.Empty()

    def list_backup_operations(self, request: Message, call: Call) -> Message:
        prefix = f"{self._registry.instances.get(request.parent).name}/backups/"
        return admin.ListBackupOperationsResponse(
            **page_of_operations(request, partial(self._operations.under, prefix))
        )

    def restore_database(self, request: Message, call: Call) -> Message:
        _refuse_keys(request.encryption_config)
        with self._changes.begin() as change:
            operation = self._registry.restores.begin(change, request.parent, request.database_id, request.backup)
        return self._backups.jobs.wait_briefly(operation)

    def create_backup_schedule(self, request: Message, call: Call) -> Message:
        given = request.backup_schedule
        _refuse_unbuilt_schedule(given)
        short_id = names.check_id("backup schedule", request.backup_schedule_id)
        name = f"{names.check(request.parent, names.DATABASE)}/backupSchedules/{short_id}"
        wanted = Schedule(name, given.spec.cron_spec.text, micros_of(given.retention_duration))
        with self._changes.begin() as change:
            return _schedule(self._schedules.create(change, wanted))

    def get_backup_schedule(self, request: Message, call: Call) -> Message:
        return _schedule(self._schedules.get(request.name))

    def list_backup_schedules(self, request: Message, call: Call) -> Message:
        schedules, token = paging.page(request, partial(self._schedules.under, request.parent))
        return admin.ListBackupSchedulesResponse(backup_schedules=map(_schedule, schedules), next_page_token=token)

    def update_backup_schedule(self, request: Message, call: Call) -> Message:
        given, paths = request.backup_schedule, set(request.update_mask.paths)
        _refuse_unbuilt_schedule(given)
        if not paths or not paths.issubset(_SCHEDULE_PATHS):
            raise InvalidArgument(f"update_mask must name some of {', '.join(_SCHEDULE_PATHS)}.")
        with self._changes.begin() as change:
            schedule = self._schedules.get(given.name)
            if any(path.startswith("spec") for path in paths):
                schedule = replace(schedule, crontab=given.spec.cron_spec.text)
            if "retention_duration" in paths:
                schedule = replace(schedule, retention_micros=micros_of(given.retention_duration))
            return _schedule(self._schedules.put(change, schedule))

    def delete_backup_schedule(self, request: Message, call: Call) -> Message:
        with self._changes.begin() as change:
            self._schedules.delete(change, request.name)
        return protobuf.Empty()

    def _in_use(self, record: BackupRecord) -> Message:
        backup = describe_backup(record)
        backup.referencing_backups.extend(self._backups.copying(record.name))
        backup.referencing_databases.extend(self._backups.restoring_from(record.name))
        return backup


def _new_backup_name(request: Message) -> str:
    _refuse_keys(request.encryption_config)
    return f"{names.check(request.parent, names.INSTANCE)}/backups/{names.check_id('backup', request.backup_id)}"


def _refuse_keys(encryption_config: Message) -> None:
    refuse_unbuilt(encryption_config, "kms_key_name", "kms_key_names")
    if encryption_config.encryption_type == encryption_config.CUSTOMER_MANAGED_ENCRYPTION:
        raise Unimplemented("Customer-managed encryption is not implemented.")


def _refuse_unbuilt_schedule(schedule: Message) -> None:
    refuse_unbuilt(schedule, "incremental_backup_spec")
    _refuse_keys(schedule.encryption_config)


def _schedule(schedule: Schedule) -> Message:
    message = admin.BackupSchedule(
        name=schedule.name,
        spec={"cron_spec": {"text": schedule.crontab, "time_zone": "UTC", "creation_window": {"seconds": 4 * 3600}}},
        encryption_config={"encryption_type": "USE_DATABASE_ENCRYPTION"},
        full_backup_spec={},
        update_time=timestamp(schedule.update_micros),
    )
    message.retention_duration.FromMicroseconds(schedule.retention_micros)
    return message
