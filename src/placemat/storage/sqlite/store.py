"""The Store protocol on SQLite.

A commit of a few scattered keys would rewrite a B-tree page for each. So a group of commits is appended to a log
table as one record, and kept in a dictionary that reads consult first. When that grows large, or the store falls
idle, one transaction moves it into the main table in key order and empties the log. A group that is large itself,
or deletes a range, goes straight into such a transaction.

    commit ──► group ──► log table (synced) ──► recent writes ──► entries table (synced)
                                                      ▲                 ▲
    get, scan ────────────────────────────────────────┴─────────────────┘

Two rules keep readers right. Writes join the dictionary only once they are synced. And readers keep one snapshot of
the table, which moves on in the same step that empties the dictionary, so no commit is ever seen in part.

Everything that syncs runs on another thread. Reads run on the caller's, and are bounded by the page size.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

import apsw

from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.storage.errors import ConditionFailed, StoreClosed
from placemat.storage.group import GroupCommit
from placemat.storage.sqlite.file import Reader, Writer, connect, translate
from placemat.storage.sqlite.recent import RecentWrites
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, Batch, Page

T = TypeVar("T")

# These bound the memory of the dictionary, the time to open a store, and the pause that a move gives writers.
_MAX_LOGGED_BYTES: Final = 4 << 20
_MAX_LOGGED_KEYS: Final = 32_768
_IDLE_SECONDS: Final = 0.1

_log: Final = logging.getLogger(__name__)


class _Commit:
    def __init__(self, batch: Batch, empties_log: bool) -> None:
        self.batch = batch
        self.empties_log = empties_log
        self.refused = False


class SqliteStore:
    """A store in the file at `path`, or in memory if that is None. `vfs` names a SQLite file system to use."""

    def __init__(self, name: str, path: str | None, create: bool, vfs: str | None = None) -> None:
        self.name = name
        self.is_shared = False
        self._durable = path is not None
        self._recent = RecentWrites()
        self._commits: GroupCommit[_Commit] = GroupCommit(self._write_group, self._checkpoint_if_due)
        self._groups_written = 0
        self._closed = False
        self._idle_watcher: fibers.Fiber | None = None
        self._writer, self._reader = self._on_disk(partial(self._open, path, create, vfs))

    def _open(self, path: str | None, create: bool, vfs: str | None) -> tuple[Writer, Reader]:
        connection = connect(path or ":memory:", create, vfs)
        writer = Writer(connection)
        if create:
            writer.initialise()
        writer.check_format(self.name)
        if path is None:
            return writer, Reader(connection)
        logged = Batch()
        for writes in writer.read_log():
            logged.writes = writes
            self._recent.add(writes, logged.size_bytes())
        reader = Reader(connect(path, False, vfs))
        reader.hold_snapshot()
        return writer, reader

    def get(self, key: bytes) -> bytes | None:
        recent = self._recent.values
        if key in recent:
            return recent[key]
        try:
            return self._reader.get(key)
        except apsw.Error as error:
            raise translate(error, self.name) from error

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        recent = self._recent.values
        try:
            found = self._reader.get_many([key for key in keys if key not in recent])
        except apsw.Error as error:
            raise translate(error, self.name) from error
        return [recent[key] if key in recent else found.get(key) for key in keys]

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        try:
            page = self._reader.scan(start, end, reverse, limit, max_bytes)
        except apsw.Error as error:
            raise translate(error, self.name) from error
        return self._recent.overlay(page, start, end, reverse, limit, max_bytes) if self._recent.values else page

    def commit(self, batch: Batch) -> None:
        if self._closed:
            raise StoreClosed(f"Store {self.name} has been removed.")
        commit = _Commit(batch, False)
        self._commits.submit(commit)
        if commit.refused:
            raise ConditionFailed(f"A concurrent change to store {self.name} came first.")

    def close(self) -> None:
        self._closed = True
        self._commits.wait_until_idle()
        if self._idle_watcher is not None:
            self._idle_watcher.cancel()
        self._recent = RecentWrites()
        self._reader.close()
        self._on_disk(self._writer.close)

    def _write_group(self, commits: list[_Commit]) -> None:
        group = Batch()
        empties_log = False
        for commit in commits:
            empties_log = empties_log or commit.empties_log
            if commit.batch.conditions and not self._conditions_hold(commit.batch, group):
                commit.refused = True
            else:
                group.extend(commit.batch)
        recent = self._recent
        size_bytes = group.size_bytes()
        if (
            empties_log
            or group.cleared
            or recent.logged_bytes + size_bytes > _MAX_LOGGED_BYTES
            or len(recent.values) + len(group.writes) > _MAX_LOGGED_KEYS
        ):
            self._move_to_table(group)
        elif group.writes:
            if self._durable:
                self._on_disk(partial(self._writer.append_to_log, group.writes))
            recent.add(group.writes, size_bytes)
            if self._idle_watcher is None:
                self._idle_watcher = fibers.spawn(self._empty_log_when_idle)
        self._groups_written += 1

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
        self._on_disk(partial(self._writer.replace_log, everything))
        self._recent = RecentWrites()
        if self._durable:
            self._reader.hold_snapshot()

    def _empty_log_when_idle(self) -> None:
        seen = -1
        while seen != self._groups_written:
            seen = self._groups_written
            fibers.sleep(_IDLE_SECONDS)
        self._idle_watcher = None
        if self._recent.values and not self._closed:
            try:
                self._commits.submit(_Commit(Batch(), True))
            except StatusError as error:
                _log.warning("Recent writes stay in the log for now. %s", error.message)

    def _checkpoint_if_due(self) -> None:
        if self._writer.checkpoint_is_due():
            # No group is being written, so the table cannot change while readers go without their snapshot.
            self._reader.release_snapshot()
            try:
                self._on_disk(self._writer.checkpoint)
            except StatusError as error:
                _log.warning("A checkpoint failed, and will be tried again. %s", error.message)
            self._reader.hold_snapshot()

    def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return fibers.in_thread(work) if self._durable else work()
        except apsw.Error as error:
            raise translate(error, self.name) from error
