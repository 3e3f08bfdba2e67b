"""The one queue through which a replica's rows change.

Writes that wait together are applied together: one read of all their rows, each write in arrival order on the shared
drafts, and one commit that holds the rows and their change record. Only one group is under way at a time, so rows
need no locks, and a hot row takes many writes for each sync instead of one.

Other servers may write to a shared store, so there a commit holds only if its rows are as they were read. If one is
not, the group's rows are tried again in halves, so that a contended row holds up few others.

A large drop on a single cluster is made in steps, between which other tables write to the store. Each step records
what is left, under the table's id and "d". Nothing else changes the table until that is gone, even after a crash.
"""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar, cast

from placemat.bigtable.changelog import ChangeLog, DroppedRow
from placemat.bigtable.edits import UNREPLICATED, CommitClock, Drop, Effect
from placemat.bigtable.handover import Written
from placemat.bigtable.rows.layout import Rows, Span
from placemat.bigtable.schema import FamilyNotReady
from placemat.bigtable.writes.draft import Draft
from placemat.bigtable.writes.journal import Commit, Recorder, families_of
from placemat.bigtable.writes.marks import Marks
from placemat.bigtable.writes.mutations import Replicate, RowWrite
from placemat.bigtable.writes.rules import TableRules
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, StatusError, Unimplemented
from placemat.storage import keys
from placemat.storage.copies import Snapshot
from placemat.storage.errors import ConditionFailed
from placemat.storage.group import GroupCommit
from placemat.storage.store import Batch

T = TypeVar("T")

_ROWS_PER_TIME_CHECK: Final = 256
_KEYS_PER_READ: Final = 2048
ROWS_PER_DROP_STEP = 8192
_BYTES_PER_DROP_STEP: Final = 4 << 20


class _Request:
    """Row writes, or else a task that runs by itself."""

    def __init__(self, writes: list[RowWrite], task: Callable[[], object] | None) -> None:
        self.writes = writes
        self.task = task
        self.result: object = None
        self.error: StatusError | None = None


class Writer:
    """Each method returns once its change is durable, and every earlier one is."""

    def __init__(self, rows: Rows, log: ChangeLog, rules: TableRules, clock: Clock, commit_clock: CommitClock) -> None:
        self.rules = rules
        # Present while the table is replicated, and changed only by a task in the queue.
        self.marks: Marks | None = None
        # Raised to anyone who would change a row.
        self.refusal: StatusError | None = None
        # The backups being taken. One is added only by a task in the queue.
        self.snapshots: list[Snapshot] = []
        self._rows = rows
        self._is_shared = rows.store.is_shared
        self._left_to_drop: Span | None = None
        self._left_to_drop_key = rows.prefix + b"d"
        self._log = log
        self._clock = clock
        self._commit_clock = commit_clock
        self._requests: GroupCommit[_Request] = GroupCommit(self._write_group, gathers=True)

    def write(self, writes: list[RowWrite]) -> None:
        """Apply each write atomically. One that is refused gets its `error`, and does not affect the others."""
        self._check_not_refused()
        self._submit(_Request(writes, None))

    def write_one(self, write: RowWrite) -> None:
        self.write([write])
        if write.error is not None:
            raise write.error

    def drop(self, span: Span, stamp: bytes = b"") -> None:
        """Delete a span of rows. A drop that another cluster made comes with its stamp."""
        self._check_not_refused()
        self.exclusively(partial(self._commit_drop, span, stamp))

    def resume_drop(self) -> None:
        """Finish any drop that a crash interrupted. Call this before the rows are first used."""
        stored = self._rows.store.get(self._left_to_drop_key)
        if stored is not None:
            start, end = keys.decode(stored)
            self._left_to_drop = (start, end)
            self._submit(_Request([], None))

    def exclusively(self, task: Callable[[], T]) -> T:
        """Run a short task between two groups of writes."""
        request = _Request([], task)
        self._submit(request)
        return cast(T, request.result)

    def log_changed(self, batch: Batch, row_keys: list[bytes]) -> None:
        """Commit `batch` with a record of rows that another server has changed."""
        self.exclusively(
            lambda: self._log.commit(batch, self._commit_clock.next(self._clock.now_micros()), row_keys, None, None)
        )

    def may_be_shared(self) -> bool:
        """Whether nothing is under way that must see every write, or come before it."""
        return self.marks is None and self._log.window is None and not self.snapshots and self._left_to_drop is None

    def wait_for_earlier_writes(self) -> None:
        self._requests.submit(_Request([], None))

    def _check_not_refused(self) -> None:
        if self.refusal is not None:
            raise self.refusal.with_traceback(None)  # Its traceback would otherwise keep every refused request.

    def _submit(self, request: _Request) -> None:
        self._rows.check_exists()
        self._requests.submit(request)
        if request.error is not None:
            raise request.error

    def _write_group(self, group: list[_Request]) -> None:
        # Drafts start from what is stored, so a task commits before the writes that follow it are read.
        start = 0
        while start < len(group):
            first, end = group[start], start + 1
            while first.task is None and end < len(group) and group[end].task is None:
                end += 1
            requests, start = group[start:end], end
            try:
                self._finish_drop()
                if first.task is not None:
                    first.result = first.task()
                else:
                    self._commit_contended([write for request in requests for write in request.writes])
            except StatusError as error:
                for request in requests:
                    request.error = error

    def _commit_contended(self, writes: list[RowWrite]) -> None:
        if not self._is_contended():
            self._commit_writes(writes)
            return
        parts = [[write for write in writes if write.error is None]]
        is_first_try = True
        while parts:
            part = parts.pop()
            try:
                self._commit_writes(part)
            except ConditionFailed:
                for write in part:
                    write.error = None
                row_keys = sorted({write.row_key for write in part})
                middle = row_keys[len(row_keys) // 2]
                parts += [[w for w in part if w.row_key < middle], [w for w in part if w.row_key >= middle]]
            except StatusError as error:
                if is_first_try:
                    raise
                for write in part:  # Other parts may have been committed.
                    write.error = error
            is_first_try = False

    def _is_contended(self) -> bool:
        return self._is_shared and self.marks is None and self._log.window is None

    def _commit_writes(self, writes: list[RowWrite]) -> None:
        if not writes:
            return
        rules, marks = self.rules, self.marks
        drafts, by_write = self._open_drafts(writes)
        now_micros = self._clock.now_micros()  # After the read, so that no cell that it found is from a later time.
        commit_micros = self._commit_clock.next(now_micros)
        commit = self._begin(commit_micros, rules)
        if commit is not None:
            self._open_journals(commit, drafts)
        for index, write in enumerate(writes):
            draft = by_write[index]
            try:
                write.apply(draft, rules, now_micros)
            except (InvalidArgument, NotFound, FailedPrecondition, Unimplemented, FamilyNotReady) as error:
                if isinstance(write, Replicate):
                    raise  # It may be half applied, and must be sent again.
                write.error = error  # The write's own fault. A store's failure, by contrast, fails the group.
            if draft.journal is not None:
                draft.journal.end_write()
            if index % _ROWS_PER_TIME_CHECK == 0:
                fibers.share_time()

        batch = Batch()
        changed_keys: list[bytes] = []
        written = Written() if self._log.handovers else None
        is_contended = self._is_contended()
        for draft in drafts:
            if is_contended:
                draft.expect_unchanged(batch)
            if marks is not None and draft.journal is not None:
                marks.save(batch, draft.journal)
            if draft.changed:
                draft.save(batch)
                changed_keys.append(draft.row_key)
                if written is not None:
                    written.add(draft.row_key, draft.stored, batch.writes[draft.store_key])
                if len(changed_keys) % _ROWS_PER_TIME_CHECK == 0:
                    fibers.share_time()
        effects: list[Effect] | None = None if commit is None else commit.effects
        if changed_keys or batch.writes or effects:
            self._preserve(batch)
            self._log.commit(batch, commit_micros, changed_keys, None, effects, None, written)
        elif batch.conditions:
            self._rows.store.commit(batch)

    def _begin(self, commit_micros: int, rules: TableRules) -> Commit | None:
        """Start taking down edits, if other clusters or a change stream need them."""
        is_streamed = self._log.window is not None
        if self.marks is not None:
            commit = self.marks.begin(commit_micros, rules)
        elif is_streamed:
            commit = Commit(commit_micros, UNREPLICATED, rules, b"", [])
        else:
            return None
        commit.is_streamed = is_streamed
        return commit

    def _open_journals(self, commit: Commit, drafts: list[Draft]) -> None:
        if self.marks is None:
            for draft in drafts:
                draft.journal = Recorder(commit)
            return
        for start in range(0, len(drafts), _KEYS_PER_READ):
            self.marks.open_journals(commit, drafts[start : start + _KEYS_PER_READ])
            fibers.share_time()

    def _preserve(self, batch: Batch) -> None:
        for snapshot in self.snapshots.copy():
            snapshot.preserve(batch)

    def _open_drafts(self, writes: list[RowWrite]) -> tuple[list[Draft], list[Draft]]:
        """Return one for each row, and the same again for each write."""
        rows = self._rows
        by_key: dict[bytes, Draft] = {}
        by_write: list[Draft] = []
        for start in range(0, len(writes), _KEYS_PER_READ):
            some = writes[start : start + _KEYS_PER_READ]
            store_keys = [rows.store_key(write.row_key) for write in some]
            for index, stored in enumerate(rows.store.get_many(store_keys)):
                store_key = store_keys[index]
                draft = by_key.get(store_key)
                if draft is None:
                    draft = by_key[store_key] = Draft(rows, some[index].row_key, store_key, stored)
                by_write.append(draft)
            fibers.share_time()
        return (by_write if len(by_key) == len(by_write) else list(by_key.values())), by_write

    def _finish_drop(self) -> None:
        while self._left_to_drop is not None:
            fibers.share_time()
            self._drop_step(self._left_to_drop)

    def _drop_step(self, span: Span) -> None:
        rows = self._rows
        start, end = span
        page = rows.store.scan(
            rows.store_key(start), rows.store_key(end), False, ROWS_PER_DROP_STEP, _BYTES_PER_DROP_STEP
        )
        left = None if page.rest is None else (rows.row_key(page.rest), end)
        step = span if left is None else (start, left[0])
        batch = Batch()
        rows.delete(batch, step)
        batch.writes[self._left_to_drop_key] = None if left is None else keys.encode([left[0], end])
        self._preserve(batch)
        self._log.commit(batch, self._commit_clock.next(self._clock.now_micros()), [], step, None)
        self._left_to_drop = left

    def _commit_drop(self, span: Span, stamp: bytes) -> None:
        commit_micros = self._commit_clock.next(self._clock.now_micros())
        marks, commit = self.marks, self._begin(commit_micros, self.rules)
        if commit is None:
            self._drop_step(span)
            self._finish_drop()
            return
        batch = Batch()
        self._rows.delete(batch, span)
        drop = Drop(span, stamp or commit.next_stamp())
        if marks is not None:
            if not marks.is_news(drop):
                return
            marks.drop(batch, commit, drop)
        self._preserve(batch)
        self._log.commit(batch, commit_micros, [], span, [drop], self._rows_in(span) if commit.is_streamed else None)
        if marks is not None:
            marks.dropped(drop)

    def _rows_in(self, span: Span) -> list[list[DroppedRow]]:
        rows = self._rows
        found: list[list[DroppedRow]] = []
        for entries in rows.scan([span]):
            found.append([])
            for store_key, stored in entries:
                row_key = rows.row_key(store_key)
                found[-1].append((row_key, families_of(rows.cells(row_key, stored))))
        return found
