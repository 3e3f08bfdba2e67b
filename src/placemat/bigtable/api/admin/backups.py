"""The backup calls of the `google.bigtable.admin.v2.BigtableTableAdmin` service."""

from placemat.bigtable import names
from placemat.bigtable.admin.backups import Backups, cluster_of_backup
from placemat.bigtable.admin.descriptions import admin
from placemat.bigtable.admin.restores import Restores
from placemat.bigtable.schema import DAY_MICROS, HOUR_MICROS
from placemat.rpc.call import Call
from placemat.rpc.listing import Listing
from placemat.rpc.messages import Message, micros_of, protobuf, timestamp
from placemat.runtime.errors import InvalidArgument, Unimplemented

_LISTED_FIELDS = ("name", "source_table", "state", "start_time", "end_time", "expire_time", "size_bytes")
_OUTPUT_ONLY_TABLE_FIELDS = ("name", "cluster_states", "restore_info", "effective_automated_backup_policy")
_MAX_DAYS = 90
_MAX_DAYS_OF_COPY = 30
_YEAR_10000_SECONDS = 253_402_300_800


class BackupApi:
    def __init__(self, backups: Backups, restores: Restores) -> None:
        self._backups = backups
        self._restores = restores

    def create_backup(self, request: Message, call: Call) -> Message:
        given = request.backup
        backup = self._new_backup(request, given.expire_time)
        if names.split_name(given.source_table, "tables")[0] != names.split_name(request.parent, "clusters")[0]:
            raise InvalidArgument("backup.source_table must be in the same instance as the backup.")
        if given.backup_type not in admin.Backup.BackupType.values():
            raise InvalidArgument(f"backup.backup_type {given.backup_type} is neither STANDARD nor HOT.")
        backup.source_table = given.source_table
        backup.backup_type = given.backup_type or admin.Backup.STANDARD
        _set_hot_to_standard_time(backup, given)
        _check_expiry(backup)
        return self._backups.create(backup)

    def copy_backup(self, request: Message, call: Call) -> Message:
        backup = self._new_backup(request, request.expire_time)
        cluster_of_backup(request.source_backup)
        backup.source_backup = request.source_backup
        _check_expiry(backup)
        return self._backups.create(backup)

    def get_backup(self, request: Message, call: Call) -> Message:
        return self._backups.get(request.name)

    def list_backups(self, request: Message, call: Call) -> Message:
        request.page_size = max(request.page_size, 0)
        listing = Listing(admin.Backup, _LISTED_FIELDS, "start_time desc")
        backups, token = listing.page(request, self._backups.of_cluster(request.parent))
        return admin.ListBackupsResponse(backups=backups, next_page_token=token)

    def update_backup(self, request: Message, call: Call) -> Message:
        given, paths = request.backup, set(request.update_mask.paths)
        if not paths or paths - {"expire_time", "hot_to_standard_time"}:
            raise InvalidArgument("update_mask must name expire_time, hot_to_standard_time or both.")

        def change(backup: Message) -> None:
            if "expire_time" in paths:
                backup.expire_time.CopyFrom(given.expire_time)
                _check_expiry(backup)
            if "hot_to_standard_time" in paths:
                _set_hot_to_standard_time(backup, given)

        return self._backups.update(given.name, change)

    def delete_backup(self, request: Message, call: Call) -> Message:
        self._backups.delete(request.name)
        return protobuf.Empty()

    def restore_table(self, request: Message, call: Call) -> Message:
        paths = request.update_mask.paths
        for path in paths:
            if path.partition(".")[0] == "automated_backup_policy":
                raise Unimplemented("Table.automated_backup_policy is not implemented.")
            if path not in ("deletion_protection", *_OUTPUT_ONLY_TABLE_FIELDS):
                raise InvalidArgument(f"update_mask names {path!r}, which cannot be set on a restored table.")
        is_protected = "deletion_protection" in paths and request.table.deletion_protection
        return self._restores.begin(request.backup, request.parent, request.table_id, is_protected)

    def _new_backup(self, request: Message, expire_time: Message) -> Message:
        names.split_name(request.parent, "clusters")
        return admin.Backup(
            name=f"{request.parent}/backups/{names.check_id('backup', request.backup_id)}",
            start_time=timestamp(self._backups.clock.now_micros()),
            expire_time=expire_time,
            backup_type=admin.Backup.STANDARD,
        )


def _check_timestamp(field: str, time: Message) -> None:
    """Clients cannot decode any other, so one stored would break every listing that holds it."""
    if time.seconds >= _YEAR_10000_SECONDS or not 0 <= time.nanos < 1_000_000_000:
        raise InvalidArgument(f"{field} is not a valid timestamp.")


def _check_expiry(backup: Message) -> None:
    _check_timestamp("expire_time", backup.expire_time)
    max_days = _MAX_DAYS_OF_COPY if backup.source_backup else _MAX_DAYS
    if not 6 * HOUR_MICROS <= micros_of(backup.expire_time) - micros_of(backup.start_time) <= max_days * DAY_MICROS:
        raise InvalidArgument(f"expire_time must be from 6 hours to {max_days} days after the backup's creation.")


def _set_hot_to_standard_time(backup: Message, given: Message) -> None:
    backup.ClearField("hot_to_standard_time")
    if given.HasField("hot_to_standard_time"):
        _check_timestamp("hot_to_standard_time", given.hot_to_standard_time)
        if backup.backup_type != admin.Backup.HOT:
            raise InvalidArgument("Only a hot backup can have a hot_to_standard_time.")
        if micros_of(given.hot_to_standard_time) < micros_of(backup.start_time) + DAY_MICROS:
            raise InvalidArgument("hot_to_standard_time must be at least 24 hours after the backup's creation.")
        backup.hot_to_standard_time.CopyFrom(given.hot_to_standard_time)
