"""A replica's change log: which rows each commit touched, kept for as long as a follower has yet to read it.

    table id, "l", server, position    one commit's `Change`
    table id, "c", follower's name     the follower's cursor: the last position that it has applied, for each server
    table id, "h"                      the last position, and the time of the last commit that was stamped
    table id, "s"                      the `Window` of the change stream, which is one of the followers

A record is committed with its rows, and a cursor with its follower's effect, so a crash neither loses nor repeats a
change. A table that nothing follows keeps no log. A follower that stalls bounds its own backlog: it lets the log go,
and later rebuilds from the table.
"""

from bisect import bisect_left
from contextlib import suppress
from functools import partial

import msgspec

from placemat.bigtable.edits import Effect
from placemat.bigtable.handover import Handover, Written
from placemat.bigtable.rows.layout import Span, table_prefix
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.storage import keys
from placemat.storage.persistence import persist
from placemat.storage.store import Batch, Store, delete_gradually, first_entry, pages

# Each server that writes to a store numbers its own records. An embedded store has only the one.
_SERVER = 0
_MAX_RECORDS_TRIMMED_AT_ONCE = 4096
_STREAM = "change stream"

# A row key, and the families in which the row had cells, with spaces between.
DroppedRow = tuple[bytes, bytes]


class Change(msgspec.Struct, frozen=True, array_like=True):
    position: int
    commit_micros: int
    """When this cluster committed it. It rises with the position."""
    row_keys: list[bytes]
    dropped: Span | None
    encoded_effects: bytes = b""
    dropped_rows: list[DroppedRow] = []
    """For a change stream, some of the rows that a drop removed. The records that follow list the others."""

    def effects(self) -> list[Effect]:
        """With replication or a change stream, each atomic write. Its stamp tells where and when it was made."""
        return _EFFECTS.decode(self.encoded_effects) if self.encoded_effects else []


class Window(msgspec.Struct, frozen=True, array_like=True):
    """What a change stream holds."""

    opened_micros: int
    """Tells this stream from any that the table had before, or has on another cluster."""
    earliest_micros: int
    """It has every change from this time on."""
    first_position: int


_CHANGE = msgspec.msgpack.Decoder(Change)
_EFFECTS = msgspec.msgpack.Decoder(list[Effect])
_HEAD = msgspec.msgpack.Decoder(tuple[int, int])
_CURSOR = msgspec.msgpack.Decoder(dict[int, int])


class ChangeLog:
    def __init__(self, store: Store, table_id: int) -> None:
        self._store = store
        self._record_prefix = table_prefix(table_id) + b"l" + keys.encode([_SERVER])
        self._cursor_prefix = table_prefix(table_id) + b"c"
        self._cursors = {
            key[len(self._cursor_prefix) :].decode(): _CURSOR.decode(cursor)[_SERVER]
            for entries in pages(store, self._cursor_prefix, keys.prefix_end(self._cursor_prefix))
            for key, cursor in entries
        }
        self._head_key = table_prefix(table_id) + b"h"
        head = store.get(self._head_key)
        position, self.last_commit_micros = (0, 0) if head is None else _HEAD.decode(head)
        self.appended_bytes = 0
        """The size of the records appended since the log was opened."""
        self.end = max([position, self._edge_position(last=True) or 0, *self._cursors.values()])
        """The position of the last record that is committed."""
        self._trimmed = (self._edge_position(last=False) or self.end + 1) - 1
        self._window_key = table_prefix(table_id) + b"s"
        window = store.get(self._window_key) if _STREAM in self._cursors else None
        self.window = None if window is None else msgspec.msgpack.decode(window, type=Window)
        """Present while the table has a change stream."""
        self.handovers: list[Handover] = []
        """Each is offered the rows of every commit that is recorded."""
        self.changed = fibers.Signal()
        """Notified when a record is appended, and whenever else a follower may have something to do."""

    def commit(
        self,
        batch: Batch,
        commit_micros: int,
        row_keys: list[bytes],
        dropped: Span | None,
        effects: list[Effect] | None,
        dropped_rows: list[list[DroppedRow]] | None = None,
        written: Written | None = None,
    ) -> None:
        """Commit the writer's batch, with a record of it if anything follows the table."""
        if not self._cursors and effects is None:
            self._store.commit(batch)
            return
        position, size_bytes = self.end, 0
        if self._cursors:
            encoded = msgspec.msgpack.encode(effects) if effects else b""
            for some_rows in dropped_rows or [[]]:
                position += 1
                record = msgspec.msgpack.encode(Change(position, commit_micros, row_keys, dropped, encoded, some_rows))
                batch.put(self._record_key(position), record)
                size_bytes += len(record)
                dropped = None  # Views need to hear of it only once.
        batch.put(self._head_key, msgspec.msgpack.encode((position, commit_micros)))
        self._store.commit(batch)
        self.end, self.last_commit_micros = position, commit_micros
        self.appended_bytes += size_bytes
        if written is not None and size_bytes:
            written.position = position
            for handover in self.handovers:
                handover.offer(written)
        self.changed.notify_all()

    def open_stream(self, opened_micros: int) -> None:
        """Start a change stream. No commit may be under way."""
        self._move_window(Window(opened_micros, opened_micros, self.end + 1))

    def close_stream(self) -> None:
        self.unfollow(_STREAM)
        self.window = None
        self.changed.notify_all()

    def trim_stream(self, before_micros: int) -> None:
        """Have the change stream let go of what was committed before a time."""
        window, position = self.window, self.stream_position_at(before_micros)
        if window is not None and position > window.first_position:
            self._move_window(Window(window.opened_micros, before_micros, position))

    def stream_position_at(self, commit_micros: int) -> int:
        """The position of the change stream's first record that was committed at or after a time, or will be."""
        first = self.end + 1 if self.window is None else self.window.first_position
        return first + bisect_left(range(first, self.end + 1), commit_micros, key=lambda p: self.commit_micros(p) or 0)

    def commit_micros(self, position: int) -> int | None:
        """When a record was committed, unless it has been trimmed."""
        record = self._store.get(self._record_key(position))
        return None if record is None else _CHANGE.decode(record).commit_micros

    def seed(self, batch: Batch) -> None:
        """Add the head of an empty log for a copy of this replica, whose commits must come later than this one's."""
        batch.put(self._head_key, msgspec.msgpack.encode((0, self.last_commit_micros)))

    def followers(self) -> list[str]:
        return list(self._cursors)

    def cursor(self, follower: str) -> int | None:
        return self._cursors.get(follower)

    def follow(self, follower: str) -> int:
        """Start keeping changes for `follower`, and return its cursor, which its first `advance` makes durable.

        A commit already under way may go unrecorded, so wait for the writer's earlier writes before reading the rows.
        """
        self._cursors[follower] = self.end
        return self.end

    def unfollow(self, follower: str) -> None:
        if follower in self._cursors:
            batch = Batch()
            batch.delete(self._cursor_prefix + follower.encode())
            self._store.commit(batch)
            self._cursors.pop(follower, None)
            self._commit_and_trim(Batch(), min(self._cursors.values(), default=self.end))

    def read_after(self, position: int, last: int | None = None) -> list[Change]:
        """Return the next few changes after a position, up to the `last` if one is given."""
        start, end = self._record_key(position + 1), self._record_key((self.end if last is None else last) + 1)
        return [_CHANGE.decode(record) for _, record in next(pages(self._store, start, end), [])]

    def advance(self, follower: str, position: int, effect: Batch) -> None:
        """Commit a follower's `effect` together with its cursor, and trim what every follower has now passed."""
        effect.put(self._cursor_prefix + follower.encode(), msgspec.msgpack.encode({_SERVER: position}))
        self._commit_and_trim(effect, min({**self._cursors, follower: position}.values()))
        self._cursors[follower] = position
        if self._trimmed < self.end == min(self._cursors.values()):
            # Followers that advanced side by side each left the records to the other, and no later change may come.
            with suppress(StatusError):
                self._commit_and_trim(Batch(), self.end)

    def _move_window(self, window: Window) -> None:
        batch = Batch()
        batch.put(self._window_key, msgspec.msgpack.encode(window))
        self.advance(_STREAM, window.first_position - 1, batch)
        self.window = window

    def _commit_and_trim(self, batch: Batch, through: int) -> None:
        if through - self._trimmed <= _MAX_RECORDS_TRIMMED_AT_ONCE:
            for position in range(self._trimmed + 1, through + 1):
                batch.delete(self._record_key(position))
            self._store.commit(batch)
        else:
            self._store.commit(batch)
            # On a fiber of its own, so that cancelling the follower cannot part its cursor from the one stored.
            trim = partial(delete_gradually, self._store, self._record_prefix, self._record_key(through + 1))
            fibers.spawn(partial(persist, "The trimming of a change log", trim))
        self._trimmed = max(self._trimmed, through)

    def _record_key(self, position: int) -> bytes:
        return self._record_prefix + keys.encode_part(position)

    def _edge_position(self, last: bool) -> int | None:
        entry = first_entry(self._store, self._record_prefix, keys.prefix_end(self._record_prefix), reverse=last)
        return None if entry is None else _CHANGE.decode(entry[1]).position
