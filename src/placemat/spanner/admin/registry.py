"""The way in to the admin resources, and the deletions that concern more than one kind of them."""

from msgspec import Struct

from placemat.rpc.control_requests import ClockMoved
from placemat.rpc.host import Host
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.admin import names
from placemat.spanner.admin.backups import Backups
from placemat.spanner.admin.changes import Change, Changes
from placemat.spanner.admin.configs import Configs
from placemat.spanner.admin.databases import Databases, check_unprotected
from placemat.spanner.admin.instances import Instances
from placemat.spanner.admin.records import DatabaseRecord
from placemat.spanner.admin.restores import Restores
from placemat.spanner.admin.schedules import Schedules
from placemat.spanner.faults import Faults

_TENDING_SECONDS = 30.0


class PartitionUsers(Struct):
    partition: str


class Registry:
    """Deleting an instance or a database that is not there succeeds, which set-up scripts rely on."""

    def __init__(self, host: Host, faults: Faults) -> None:
        self._host = host
        self.changes = Changes(host.catalog)
        self.configs = Configs(host.catalog, host.clock)
        self.instances = Instances(host.catalog, self.configs, host.clock, host.limits.instances)
        self.databases = Databases(host, self.changes, self.instances, faults)
        self.backups = Backups(host, self.changes, self.instances, self.databases)
        self.restores = Restores(host, self.changes, self.instances, self.databases, self.backups)
        self.schedules = Schedules(host, self.changes, self.databases, self.backups)
        if host.others is not None:
            host.control.on(PartitionUsers, self._tell_users)
        host.control.on(ClockMoved, lambda _: self._tend_backups())
        fibers.spawn(self._tend_backups_forever)

    def users_of_partition(self, change: Change, name: str) -> list[str]:
        """A list of a project's partitions may reach into an instance whose databases only another server may open."""
        others = self._host.others
        if others is None or names.parent(name) == self._host.catalog.scope:
            return self.databases.using_partition(change, name)
        return others.ask_home(PartitionUsers(name), list[str])[0]

    def _tell_users(self, request: PartitionUsers) -> list[str]:
        with self.changes.begin() as change:
            return self.databases.using_partition(change, request.partition)

    def delete_config(self, name: str, etag: str, validate_only: bool) -> None:
        with self.changes.begin(validate_only) as change:
            config = self.configs.get_custom(change, name, etag)
            if users := self.instances.using_config(name):
                raise FailedPrecondition(f"Instance config {name} is used by: {', '.join(users)}.")
            self.configs.delete(change, config)
            self._forget(change, name)

    def delete_instance(self, name: str) -> None:
        with self.changes.begin() as change:
            if instance := self.instances.find(name):
                _check_unheld(f"Instance {name}", self._backups_and_restores(name, None))
                databases = [record for _, record in self.databases.under(name)]
                # Dropping closes a database, so none is dropped until all may be.
                for record in databases:
                    check_unprotected(record)
                for record in databases:
                    self._drop(change, record)
                self.backups.remove_expired(change)
                self.instances.delete(change, instance)
                self._forget(change, name)

    def delete_partition(self, name: str, etag: str) -> None:
        with self.changes.begin() as change:
            partition = self.instances.get_partition(name, etag)
            if users := self.databases.using_partition(change, name):
                raise FailedPrecondition(f"Instance partition {name} is used by placements of: {', '.join(users)}.")
            holders = self._backups_and_restores(names.parent(name), names.short_id(name))
            _check_unheld(f"Instance partition {name}", holders)
            for database_name, _ in self.databases.under(names.parent(name)):
                self.databases.open_within(change, database_name).let_go_of(names.short_id(name))
            self.instances.delete_partition(change, partition)
            self._forget(change, name)

    def drop_database(self, name: str) -> None:
        with self.changes.begin() as change:
            if record := self.databases.find(name):
                unfinished = (each for each in self.backups.under(names.parent(name)) if each.operation)
                takers = [each.name for each in unfinished if each.database == name and not each.source_backup]
                _check_unheld(f"Database {name}", takers)
                self._drop(change, record)

    def _drop(self, change: Change, record: DatabaseRecord) -> None:
        for name, _ in self.schedules.under(record.name):
            self.schedules.delete(change, name)
        self.databases.drop(change, record)
        self._forget(change, record.name)

    def _forget(self, change: Change, name: str) -> None:
        self._host.operations.forget_under(change.batch, name)
        self._host.iam.forget(change.batch, name)

    def _backups_and_restores(self, instance_name: str, partition_id: str | None) -> list[str]:
        """Return those that have bytes in an instance, or in one of its partitions."""
        holders = {backup.name: backup for backup in self.backups.under(instance_name)}
        holders |= {restore.database.name: restore.backup for restore in self.restores.into(instance_name)}
        return [name for name, backup in holders.items() if partition_id in (None, *backup.parts)]

    def _tend_backups(self) -> None:
        with self.changes.begin() as change:
            self.backups.remove_expired(change)
        self.schedules.start_due()

    def _tend_backups_forever(self) -> None:
        while True:
            fibers.sleep(_TENDING_SECONDS)
            # On a fiber of its own, so that a failure is logged and the next turn still comes.
            fibers.spawn(self._tend_backups)


def _check_unheld(what: str, holders: list[str]) -> None:
    if holders:
        raise FailedPrecondition(
            f"{what} cannot be deleted while backups or restores need it: {', '.join(holders[:9])}."
        )
