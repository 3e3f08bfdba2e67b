"""The Store protocol on SQLite.

A commit of a few scattered keys would rewrite a B-tree page for each. So a group of commits is appended to a log
table as one record, and kept in a dictionary that reads consult first. When that grows large, or the store falls
idle, one transaction moves it into the main table in key order and empties the log. A group that is large itself,
or deletes a range, or whose keys lie side by side, goes straight into such a transaction.

    commit ──► group ──► log table (synced) ──► recent writes ──► entries table (synced)
                                                      ▲                 ▲
    get, scan ────────────────────────────────────────┴─────────────────┘

Two rules keep readers right. Writes join the dictionary only once they are synced. And readers keep one snapshot of
the table, which moves on in the same step that empties the dictionary, so no commit is ever seen in part.

A filter of the keys spares most searches for one that is absent (`key_filter`).

Pages that deletes set free are used again. If there are many, the file shrinks, a step at a time between commits.

Everything that syncs runs on another thread. Reads run on the caller's, and are bounded by the page size.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar

import apsw

from placemat.runtime import fibers
from placemat.runtime.errors import StatusError, Unavailable
from placemat.storage.errors import ConditionFailed, StoreClosed
from placemat.storage.group import GroupCommit
from placemat.storage.keys import successor
from placemat.storage.sqlite.doubts import Doubts
from placemat.storage.sqlite.file import Reader, Writer, connect, translate
from placemat.storage.sqlite.frozen import FrozenStore
from placemat.storage.sqlite.key_filter import KeyFilter
from placemat.storage.sqlite.recent import RecentWrites
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, Batch, Entry, Page

T = TypeVar("T")

# These bound the memory of the dictionary, the time to open a store, and the pause that a move gives writers.
_MAX_RECENT_BYTES: Final = 4 << 20
_MAX_RECENT_KEYS: Final = 32_768
_MAX_LOGGED_BYTES: Final = 16 << 20
_MIN_RUN_KEYS: Final = 64
_RUN_SAMPLE_KEYS: Final = 64
_MIN_RUN_BYTES: Final = 64 << 10  # Less would not make up for the pages that every transaction on the table writes.
# Scans step over recent deletions, as at the head of a queue. Once that has cost about as much as a move, there is one.
_SCANNED_DELETIONS_PER_MOVE: Final = 2048
_SCANNED_DELETIONS_PER_KEY: Final = 4
_IDLE_SECONDS: Final = 0.1
_SHRINK_PAUSE_SECONDS: Final = 0.01

_log: Final = logging.getLogger(__name__)


class _Commit:
    """A `chore` runs before the group is written, with the file to itself. It reports its own failure."""

    def __init__(self, batch: Batch, chore: Callable[[], None] | None) -> None:
        self.batch = batch
        self.chore = chore
        self.refused = False


class SqliteStore:
    """A store in the file at `path`, or in memory if that is None. `vfs` names a SQLite file system to use."""

    def __init__(
        self, name: str, path: str | None, create: bool, vfs: str | None = None, doubts: Doubts | None = None
    ) -> None:
        self.name = name
        self.is_shared = False
        self._path = path
        self._is_new = create
        self._vfs = vfs
        self._doubts = doubts or Doubts()
        self._durable = path is not None
        self._recent = RecentWrites()
        self._filter = KeyFilter()
        self._commits: GroupCommit[_Commit] = GroupCommit(self._write_group, self._checkpoint_if_due, self._durable)
        self._groups_written = 0
        self._closed = False
        self._idle_watcher: fibers.Fiber | None = None
        self._shrinker: fibers.Fiber | None = None
        self._filter_builder: fibers.Fiber | None = None
        self._has_space_to_give = False
        self._has_shrunk = False
        self._backups = 0
        self._frozen: list[FrozenStore] = []
        self._writer, self._reader = self._on_disk(partial(self._open, create))
        self._look_at_table()

    def _open(self, create: bool) -> tuple[Writer, Reader]:
        connection = connect(self._path or ":memory:", create, self._vfs)
        try:
            writer = Writer(connection)
            if create:
                writer.initialise()
            writer.check_format(self.name)
            if self._path is None:
                return writer, Reader(connection)
            writer.sync_recovered()
            logged = Batch()
            for writes in Reader(connection).read_log():
                logged.writes = writes
                self._recent.add(writes, logged.size_bytes())
            return writer, Reader(connect(self._path, False, self._vfs))
        except Exception:
            connection.close()
            raise

    def get(self, key: bytes) -> bytes | None:
        if not self._filter.may_hold(key):
            return None
        recent = self._recent.values
        if key in recent:
            return recent[key]
        try:
            value = self._reader.get(key)
        except apsw.Error as error:
            raise translate(error, self.name) from error
        if value is None:
            self._filter.misses += 1
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        if len(keys) == 1:
            return [self.get(keys[0])]
        recent = self._recent.values
        if len(keys) >= _MIN_RUN_KEYS and self._lie_in_gap(keys):
            return [recent.get(key) for key in keys] if recent else [None] * len(keys)
        values: list[bytes | None] = [None] * len(keys)
        sought: list[int] = []
        for index, key in enumerate(keys):
            if self._filter.may_hold(key):
                if key in recent:
                    values[index] = recent[key]
                else:
                    sought.append(index)
        try:
            found = self._reader.get_many([keys[index] for index in sought])
        except apsw.Error as error:
            raise translate(error, self.name) from error
        for index in sought:
            values[index] = found.get(keys[index])
        self._filter.misses += len(sought) - len(found)
        return values

    def _lie_in_gap(self, keys: list[bytes]) -> bool:
        """Whether the keys ascend through a gap in the table, as in a load in key order. One search then does."""
        for index in range(1, len(keys)):
            if keys[index] < keys[index - 1]:
                return False
        try:
            return self._reader.key_after(keys[0], successor(keys[-1]), 0) is None
        except apsw.Error as error:
            raise translate(error, self.name) from error

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        try:
            page = self._reader.scan(start, end, reverse, limit, max_bytes)
        except apsw.Error as error:
            raise translate(error, self.name) from error
        recent = self._recent
        if recent.values:
            page = recent.overlay(page, start, end, reverse, limit, max_bytes)
            if recent.deletions_scanned > _SCANNED_DELETIONS_PER_MOVE + _SCANNED_DELETIONS_PER_KEY * len(recent.values):
                recent.deletions_scanned = 0
                fibers.spawn(partial(self._do_chore, self._empty_log))
        return page

    def scan_joined(self, start: bytes, end: bytes, count: int) -> Entry | None:
        """Return the key after the first `count` entries and their values end to end, if that is cheap."""
        try:
            run = self._reader.scan_joined(start, end, count)
        except apsw.Error as error:
            raise translate(error, self.name) from error
        return None if run is None or self._recent.has_any(start, run[0]) else run

    def join_ranges(self, bounds: list[bytes], limit: int) -> tuple[int, bytes] | None:
        """Count the entries of several ranges and return their values end to end, if they are few and small.

        `bounds` has each range's start and end in turn.
        """
        if self._recent.values and any(map(self._recent.has_any, bounds[::2], bounds[1::2])):
            return None
        try:
            return self._reader.join_ranges(bounds, limit)
        except apsw.Error as error:
            raise translate(error, self.name) from error

    def commit(self, batch: Batch) -> None:
        if self._closed:
            raise StoreClosed(f"Store {self.name} has been removed.")
        commit = _Commit(batch, None)
        self._commits.submit(commit)
        if commit.refused:
            raise ConditionFailed(f"A concurrent change to store {self.name} came first.")

    def begin_backup(self) -> None:
        """Put checkpoints off, as each would wait for the backup's snapshot and hold up the commits behind it."""
        self._backups += 1
        self._do_chore(lambda: None)  # Waits for one that is under way.

    def freeze(self) -> FrozenStore:
        """Return the store as it is now, without waiting. Call it between `begin_backup` and `end_backup`."""
        try:
            if self._path is None:
                return FrozenStore(self.name, Reader(self._writer.copy_in_memory()), self._recent.values.copy())
            reader = Reader(connect(self._path, False, self._vfs))
            reader.hold_snapshot()
        except apsw.Error as error:
            raise translate(error, self.name) from error
        self._frozen.append(FrozenStore(self.name, reader, {}))
        return self._frozen[-1]

    def end_backup(self) -> None:
        self._backups -= 1
        self._frozen = [frozen for frozen in self._frozen if not frozen.is_closed]

    def close(self) -> None:
        self._closed = True
        self._commits.wait_until_idle()
        with suppress(StatusError):  # The last chance to overwrite a failed commit.
            self._doubts.settle()
        self._doubts.forget(self.name)
        for job in (self._idle_watcher, self._shrinker, self._filter_builder):
            if job is not None:
                job.cancel()
        self._recent = RecentWrites()
        self._reader.close()
        self._on_disk(partial(self._writer.close, not self._is_new))

    def _write_group(self, commits: list[_Commit]) -> None:
        group = Batch()
        for commit in commits:
            if commit.chore is not None:
                commit.chore()
            if commit.batch.conditions and not self._conditions_hold(commit.batch, group):
                commit.refused = True
            else:
                group.extend(commit.batch)
        recent = self._recent
        size_bytes = group.size_bytes()
        if (
            group.cleared
            or recent.logged_bytes + size_bytes > _MAX_LOGGED_BYTES
            or recent.size_bytes() + size_bytes > _MAX_RECENT_BYTES
            or len(recent.values) + len(group.writes) > _MAX_RECENT_KEYS
            or (size_bytes >= max(_MIN_RUN_BYTES, recent.logged_bytes) and self._is_one_run(group))
        ):
            self._move_to_table(group)
        elif group.writes:
            if self._durable:
                self._write(partial(self._writer.append_to_log, group.writes))
            recent.add(group.writes, size_bytes)
            self._filter.add(group.writes)
            if self._idle_watcher is None:
                self._idle_watcher = fibers.spawn(self._empty_log_when_idle)
        self._groups_written += 1
        if self._filter.is_due() and self._filter_builder is None:
            self._filter_builder = fibers.spawn(self._build_filter)

    def _is_one_run(self, group: Batch) -> bool:
        """Whether the table has few other keys among the group's, so that the log would save it no pages.

        It judges by the middle of a sample, as a commit often has a few strays, such as its change record.
        """
        keys = list(group.writes)
        sample = sorted(keys[:: len(keys) // _RUN_SAMPLE_KEYS + 1])
        trimmed = len(sample) // 16
        try:
            return self._reader.key_after(sample[trimmed], sample[-1 - trimmed], 2 * len(keys)) is None
        except apsw.Error as error:
            raise translate(error, self.name) from error

    def _conditions_hold(self, batch: Batch, earlier: Batch) -> bool:
        for key, expected in batch.conditions.items():
            actual = earlier.writes.get(key) if earlier.changes(key) else self.get(key)
            if actual != expected:
                return False
        return True

    def _move_to_table(self, group: Batch) -> None:
        everything = Batch()
        everything.writes = self._recent.values.copy()
        everything.extend(group)
        try:
            self._hold_snapshot()  # A read that failed has let it go.
        except apsw.Error as error:
            raise translate(error, self.name) from error
        self._write(partial(self._writer.replace_log, everything))
        self._recent = RecentWrites()
        self._filter.add(group.writes)
        self._look_at_table()

    def _hold_snapshot(self) -> None:
        if self._durable:
            self._reader.hold_snapshot()

    def _look_at_table(self) -> None:
        # The table has changed, so this must not fail. Without a snapshot, reads see it as it is.
        with suppress(apsw.Error):
            self._hold_snapshot()
            if self._shrinker is None and self._reader.has_much_free_space():
                self._has_space_to_give = True
                self._shrinker = fibers.spawn(self._shrink)

    def _empty_log_when_idle(self) -> None:
        seen = -1
        while seen != self._groups_written:
            seen = self._groups_written
            fibers.sleep(_IDLE_SECONDS)
        self._idle_watcher = None
        if self._recent.values:
            self._do_chore(self._empty_log)

    def _build_filter(self) -> None:
        with suppress(apsw.Error):  # Reads do without it, and report the damage themselves.
            self._filter.build(self._reader.most_entries() + len(self._recent.values), self._pages_of_keys())
        self._filter_builder = None

    def _pages_of_keys(self) -> Iterator[list[bytes]]:
        yield list(self._recent.values)
        start = b""
        while keys := self._reader.keys_from(start, PAGE_ENTRIES):
            yield keys
            start = successor(keys[-1])

    def _shrink(self) -> None:
        while self._has_space_to_give and not self._closed:
            fibers.sleep(_SHRINK_PAUSE_SECONDS)
            if not self._backups:  # Each step would only add to the write-ahead log.
                self._do_chore(self._shrink_a_step)
        self._shrinker = None

    def _do_chore(self, chore: Callable[[], None]) -> None:
        if not self._closed:
            with suppress(StatusError):  # That of a commit in the same group.
                self._commits.submit(_Commit(Batch(), chore))

    def _empty_log(self) -> None:
        try:
            self._move_to_table(Batch())
        except StatusError as error:
            _log.warning("Recent writes stay in the log for now. %s", error.message)

    def _shrink_a_step(self) -> None:
        try:
            self._has_space_to_give = self._write(self._writer.shrink)
            self._has_shrunk = self._durable and not self._has_space_to_give
        except StatusError as error:
            self._has_space_to_give = False
            _log.warning("Free space stays in the file for now. %s", error.message)

    def _checkpoint_if_due(self) -> None:
        if not (self._has_shrunk or self._writer.checkpoint_is_due()) or self.name in self._doubts.by_store:
            return
        if self._backups:
            if not self._writer.checkpoint_is_overdue():
                return
            for frozen in self._frozen:
                frozen.close()
        truncates, self._has_shrunk = self._has_shrunk, False
        # No group is being written, so the table cannot change while readers go without their snapshot.
        self._reader.release_snapshot()
        try:
            self._on_disk(partial(self._writer.checkpoint, truncates))
        except StatusError as error:
            _log.warning("A checkpoint failed, and will be tried again. %s", error.message)
        self._look_at_table()

    def _write(self, transaction: Callable[[], T]) -> T:
        if self._doubts.by_store:
            self._doubts.settle()
        try:
            return self._on_disk(transaction)
        except StatusError as error:
            # A full disk or a damaged page stops a transaction before it is whole.
            if self._durable and isinstance(error, Unavailable):
                self._doubts.by_store[self.name] = partial(self._on_disk, self._writer.overwrite_failed_commit)
                with suppress(StatusError):
                    self._doubts.settle()
            raise

    def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return fibers.in_thread(work) if self._durable else work()
        except apsw.Error as error:
            raise translate(error, self.name) from error
