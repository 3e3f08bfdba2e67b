"""Backup schedules. A backup starts in the commit that moves its schedule on, so none is taken twice."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from placemat.rpc.host import Host
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.admin import names
from placemat.spanner.admin.backups import MAX_LIFE_MICROS, MIN_LIFE_MICROS, Backups
from placemat.spanner.admin.changes import Change, Changes
from placemat.spanner.admin.cron import Crontab
from placemat.spanner.admin.databases import Databases

MAX_SCHEDULES = 4

_log = logging.getLogger(__name__)


class Schedule(Struct, frozen=True):
    name: str
    crontab: str
    retention_micros: int
    update_micros: int = 0
    next_micros: int = 0


class Schedules:
    def __init__(self, host: Host, changes: Changes, databases: Databases, backups: Backups) -> None:
        self._host = host
        self._changes = changes
        self._databases = databases
        self._backups = backups
        self._records = host.catalog.records("spanner backup schedule", Schedule)

    def get(self, name: str) -> Schedule:
        self._databases.get(names.parent(names.check(name, names.SCHEDULE)))
        if schedule := self._records.get(name):
            return schedule
        raise NotFound(f"Backup schedule not found: {name}")

    def under(self, database_name: str, after: str = "") -> Iterator[tuple[str, Schedule]]:
        return self._records.items(f"{self._databases.get(database_name).name}/", after)

    def create(self, change: Change, schedule: Schedule) -> Schedule:
        others = dict(self.under(names.parent(schedule.name)))
        if schedule.name in others:
            raise AlreadyExists(f"Backup schedule already exists: {schedule.name}")
        if len(others) >= MAX_SCHEDULES:
            raise FailedPrecondition(f"Too many backup schedules for the database: the limit is {MAX_SCHEDULES}.")
        return self.put(change, schedule)

    def put(self, change: Change, schedule: Schedule) -> Schedule:
        if not MIN_LIFE_MICROS <= schedule.retention_micros <= MAX_LIFE_MICROS:
            raise InvalidArgument("retention_duration must be from 6 hours to 366 days.")
        now_micros = self._host.clock.now_micros()
        schedule = replace(schedule, update_micros=now_micros, next_micros=Crontab(schedule.crontab).after(now_micros))
        self._records.put(change.batch, schedule.name, schedule)
        return schedule

    def delete(self, change: Change, name: str) -> None:
        self._records.delete(change.batch, self.get(name).name)
        self._host.iam.forget(change.batch, name)

    def start_due(self) -> None:
        for name, schedule in self._records.items():
            if schedule.next_micros <= self._host.clock.now_micros():
                try:
                    with self._changes.begin() as change:
                        self._start(change, self.get(name))
                except StatusError as error:
                    fibers.checkpoint()  # Raises again if the error was the server's stop.
                    _log.warning("Backup schedule %s will be tried again. %s", name, error.message)

    def _start(self, change: Change, schedule: Schedule) -> None:
        """Of the times that passed while the server was down, only the last counts, as near as it can still be read."""
        now_micros, crontab = self._host.clock.now_micros(), Crontab(schedule.crontab)
        if schedule.next_micros > now_micros:
            return
        due_micros, database_name = crontab.latest_by(now_micros), names.parent(schedule.name)
        database = self._databases.open_within(change, database_name)
        # The margin leaves the job time to read its snapshot before that falls out of retention.
        is_recent = now_micros - due_micros < database.schema.retention_seconds * 1_000_000 // 2
        version_micros = due_micros if is_recent else now_micros
        stamp = datetime.fromtimestamp(due_micros // 1_000_000, UTC)
        short_id = f"{names.short_id(schedule.name)[:32]}-{stamp:%Y%m%d-%H%M}-{self._host.catalog.new_id()}"
        name = f"{names.parent(database_name)}/backups/{short_id}"
        expire_micros = version_micros + schedule.retention_micros
        self._backups.create(change, name, database_name, expire_micros, version_micros, schedule.name)
        self._records.put(change.batch, schedule.name, replace(schedule, next_micros=crontab.after(now_micros)))
