"""The one queue through which a replica's rows change.

Writes that wait together are applied together: one read of all their rows, each write in arrival order on the shared
drafts, and one commit that holds the rows and their change record. Only one group is under way at a time, so rows
need no locks, and a hot row takes many writes for each sync instead of one.
"""

from itertools import groupby
from typing import Final

from placemat.bigtable.changelog import ChangeLog
from placemat.bigtable.rows.layout import Rows, Span
from placemat.bigtable.writes.draft import Draft
from placemat.bigtable.writes.mutations import RowWrite, TableRules
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, StatusError, Unimplemented
from placemat.storage.group import GroupCommit
from placemat.storage.store import Batch

_ROWS_PER_TIME_CHECK: Final = 256
_KEYS_PER_READ: Final = 2048


class _Request:
    """Row writes, or else a span of rows to drop."""

    def __init__(self, writes: list[RowWrite], dropped: Span | None) -> None:
        self.writes = writes
        self.dropped = dropped
        self.error: StatusError | None = None


class Writer:
    """Each method returns once its change is durable, and every earlier one is."""

    def __init__(self, rows: Rows, log: ChangeLog, rules: TableRules, clock: Clock) -> None:
        self.rules = rules
        self._rows = rows
        self._log = log
        self._clock = clock
        self._requests: GroupCommit[_Request] = GroupCommit(self._write_group)

    def write(self, writes: list[RowWrite]) -> None:
        """Apply each write atomically. One that is refused gets its `error`, and does not affect the others."""
        self._submit(_Request(writes, None))

    def write_one(self, write: RowWrite) -> None:
        self.write([write])
        if write.error is not None:
            raise write.error

    def drop(self, span: Span) -> None:
        self._submit(_Request([], span))

    def wait_for_earlier_writes(self) -> None:
        self._requests.submit(_Request([], None))

    def _submit(self, request: _Request) -> None:
        self._rows.check_exists()
        self._requests.submit(request)
        if request.error is not None:
            raise request.error

    def _write_group(self, group: list[_Request]) -> None:
        # Drafts start from what is stored, so a drop is committed before the writes that follow it are read.
        for dropped, run in groupby(group, _dropped_by):
            requests = list(run)
            try:
                if dropped is None:
                    self._commit_writes([write for request in requests for write in request.writes])
                else:
                    self._commit_drop(dropped)
            except StatusError as error:
                for request in requests:
                    request.error = error

    def _commit_writes(self, writes: list[RowWrite]) -> None:
        rules = self.rules
        now_micros = self._clock.now_micros()
        drafts = self._open_drafts(writes)
        for index, write in enumerate(writes):
            try:
                write.apply(drafts[write.row_key], rules, now_micros)
            except (InvalidArgument, NotFound, FailedPrecondition, Unimplemented) as error:
                write.error = error  # The write's own fault. A store's failure, by contrast, fails the group.
            if index % _ROWS_PER_TIME_CHECK == 0:
                fibers.share_time()

        batch = Batch()
        changed_keys: list[bytes] = []
        for draft in drafts.values():
            if draft.changed:
                draft.save(batch)
                changed_keys.append(draft.row_key)
                if len(changed_keys) % _ROWS_PER_TIME_CHECK == 0:
                    fibers.share_time()
        if changed_keys:
            self._log.commit(batch, now_micros, changed_keys, None)

    def _open_drafts(self, writes: list[RowWrite]) -> dict[bytes, Draft]:
        rows = self._rows
        drafts: dict[bytes, Draft] = {}
        for start in range(0, len(writes), _KEYS_PER_READ):
            some = writes[start : start + _KEYS_PER_READ]
            store_keys = [rows.store_key(write.row_key) for write in some]
            for index, stored in enumerate(rows.store.get_many(store_keys)):
                row_key = some[index].row_key
                if row_key not in drafts:
                    drafts[row_key] = Draft(rows, row_key, store_keys[index], stored)
            fibers.share_time()
        return drafts

    def _commit_drop(self, span: Span) -> None:
        batch = Batch()
        self._rows.delete(batch, span)
        self._log.commit(batch, self._clock.now_micros(), [], span)


def _dropped_by(request: _Request) -> Span | None:
    return request.dropped
