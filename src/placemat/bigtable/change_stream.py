"""Reading a table's change stream from one cluster's change log.

The log holds changes in the order in which the cluster applied them. Those that other clusters made keep their own
commit times, so the log is not in order of time, and neither a start time nor an end time is a place in it. A
`Bookmark` therefore has a place from which to go on, and says what to pass over beyond that place:

    a start time        the changes before it, wherever they lie
    an end time         the bookmark stops at the first change after it; those delivered further on are passed over
    merged partitions   the bookmark starts at the earliest of their places, and passes over what each has had
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from placemat.bigtable.changelog import Change, Window
from placemat.bigtable.edits import DELETE_ROW, TOKEN, UNREPLICATED, Edit, RowChange, commit_of
from placemat.bigtable.replica import Replica
from placemat.bigtable.tables import Table
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument

NEVER = (1 << 63) - 1

# A record's position, and the number of changes before this one in that record.
Place = tuple[int, int]
_BEYOND = (NEVER, 0)


class Partition(Struct, frozen=True, array_like=True, order=True):
    start: bytes
    end: bytes
    """Empty for the end of the table."""

    def holds(self, row_key: bytes) -> bool:
        return self.start <= row_key and (not self.end or row_key < self.end)


class _Passed(Struct, frozen=True, array_like=True):
    """The changes to a partition that lie before a place, and were committed up to a time."""

    partition: Partition
    before: Place
    through_micros: int


class Bookmark(Struct, frozen=True, array_like=True):
    stream: tuple[int, int, int]
    partition: Partition
    place: Place
    watermark_micros: int
    """No change that is still to come has an earlier commit time."""
    passed: tuple[_Passed, ...] = ()


class Reader:
    """Goes through the changes to one partition that were committed up to `end_micros`."""

    def __init__(self, table: Table, replica: Replica, partition: Partition, end_micros: int) -> None:
        self._table = table
        self._replica = replica
        self._partition = partition
        self._end_micros = end_micros
        self._stream = _identity(table, replica)
        self._place: Place = (0, 0)
        self._passed: tuple[_Passed, ...] = ()
        self._first_too_late: Place | None = None
        self._watermark_micros = 0

    @property
    def is_finished(self) -> bool:
        return self._watermark_micros > self._end_micros

    @property
    def has_backlog(self) -> bool:
        return self._place[0] <= self._replica.log.end

    def start_at(self, start_micros: int | None) -> None:
        """Start at a time, or with None, now."""
        replica = self._replica
        now_micros = max(replica.clock.now_micros(), self._table.replication.commit_clock.last_micros)
        if start_micros is None:
            start_micros = self._table.replication.commit_clock.next(now_micros)
        elif start_micros > now_micros:
            raise InvalidArgument("start_time must not be in the future.")
        elif start_micros < now_micros - self._table.schema.stream_retention_micros:
            raise InvalidArgument("start_time must be within the change stream's retention period.")
        elif start_micros < window_of(self._table, replica).earliest_micros:
            raise InvalidArgument("start_time must not be before the change stream was enabled, or last trimmed.")
        # A change is applied no earlier than it was made, so none before this place is wanted.
        self._place = (replica.log.stream_position_at(start_micros), 0)
        self._passed = (_Passed(self._partition, _BEYOND, start_micros - 1),)
        self._watermark_micros = start_micros

    def resume(self, bookmarks: list[Bookmark]) -> None:
        if any(bookmark.stream != self._stream for bookmark in bookmarks):
            raise InvalidArgument("A continuation token is from another table, cluster or earlier change stream.")
        parts = sorted(bookmark.partition for bookmark in bookmarks)
        starts, ends = [part.start for part in parts], [part.end for part in parts]
        if not parts or [*starts, self._partition.end] != [self._partition.start, *ends] or not all(ends[:-1]):
            raise InvalidArgument("The partitions of continuation_tokens must exactly cover the request's partition.")
        self._place = min(bookmark.place for bookmark in bookmarks)
        if not (0, 0) <= self._place <= (self._replica.log.end + 1, 0) or self._place[1] < 0:
            raise InvalidArgument("A continuation token points outside the change stream.")
        self._watermark_micros = min(bookmark.watermark_micros for bookmark in bookmarks)
        self._passed = tuple(
            passed
            for bookmark in bookmarks
            for passed in (*bookmark.passed, _Passed(bookmark.partition, bookmark.place, NEVER))
        )

    def bookmark(self) -> Bookmark:
        """Where to go on, after the last change that `read` has yielded."""
        place, passed = self._place, self._passed
        if self._first_too_late is not None:
            place, passed = self._first_too_late, (*passed, _Passed(self._partition, place, self._end_micros))
        watermark_micros = min(self._watermark_micros, self._end_micros)
        # The start time stays for good: a change from before it may yet arrive, though the watermark begins there.
        ahead = tuple(
            p for p in passed if p.before == _BEYOND or (p.before > place and p.through_micros >= watermark_micros)
        )
        return Bookmark(self._stream, self._partition, place, watermark_micros, ahead)

    def read(self) -> Iterator[RowChange | None]:
        """Yield the changes that the log holds now, and None after each page of it and at its end."""
        self._check_readable()
        watermark_micros = self._table.replication.watermark_micros(self._replica)
        last_position = self._replica.log.end
        while self._place[0] <= last_position:
            for record in self._next_records():
                yield from self._wanted_in(record)
                if self.is_finished:
                    return
            yield None
            fibers.checkpoint()
        self._watermark_micros = max(self._watermark_micros, watermark_micros)
        yield None

    def _next_records(self) -> list[Change]:
        self._check_readable()
        records = self._replica.log.read_after(self._place[0] - 1)
        if not records or records[0].position != self._place[0]:
            raise _expired()
        return records

    def _wanted_in(self, record: Change) -> Iterator[RowChange]:
        position, first = self._place
        for index, change in enumerate(_row_changes(record)[first:], first):
            self._place = (position, index + 1)
            commit_micros, origin = commit_of(change.stamp)
            if origin == UNREPLICATED:
                self._watermark_micros = max(self._watermark_micros, commit_micros)
            if not self._partition.holds(change.row_key) or any(
                commit_micros <= p.through_micros and (position, index) < p.before and p.partition.holds(change.row_key)
                for p in self._passed
            ):
                continue
            if commit_micros > self._end_micros:
                self._first_too_late = self._first_too_late or (position, index)
            elif edits := [edit for edit in change.edits if _is_shown(edit)]:
                yield replace(change, edits=edits)
        self._place = (position + 1, 0)

    def _check_readable(self) -> None:
        table, replica = self._table, self._replica
        replica.rows.check_exists()
        table.instance.check_up(replica.cluster)
        if _identity(table, replica) != self._stream:
            raise FailedPrecondition(f"The change stream of table {table.name} was disabled while it was being read.")
        if self._place[0] < window_of(table, replica).first_position:
            raise _expired()


def window_of(table: Table, replica: Replica) -> Window:
    if replica.log.window is None:
        raise FailedPrecondition(f"Table {table.name} has no change stream. Set its change_stream_config.")
    return replica.log.window


def _identity(table: Table, replica: Replica) -> tuple[int, int, int]:
    return table.schema.id, replica.cluster.number, window_of(table, replica).opened_micros


def _row_changes(record: Change) -> list[RowChange]:
    changes: list[RowChange] = []
    for effect in record.effects():
        if isinstance(effect, RowChange):
            changes.append(effect)
        else:
            changes += [
                RowChange(row_key, False, [Edit(DELETE_ROW, effect.stamp, value=families)])
                for row_key, families in record.dropped_rows
            ]
    return changes


def _is_shown(edit: Edit) -> bool:
    return edit.kind != TOKEN and (edit.kind != DELETE_ROW or edit.value != b"")


def _expired() -> InvalidArgument:
    return InvalidArgument("This position in the change stream is older than its retention period.")
