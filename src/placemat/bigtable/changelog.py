"""A replica's change log: which rows each commit touched, kept for as long as a follower has yet to read it.

    table id, "l", server, position    one commit's `Change`
    table id, "c", follower's name     the follower's cursor: the last position that it has applied, for each server

A record is committed with its rows, and a cursor with its follower's effect, so a crash neither loses nor repeats a
change. A table that nothing follows keeps no log.
"""

import msgspec

from placemat.bigtable.rows.layout import Span, table_prefix
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import Batch, Store, first_entry, pages

# Each server that writes to a store numbers its own records. An embedded store has only the one.
_SERVER = 0


class Change(msgspec.Struct, frozen=True, array_like=True):
    position: int
    commit_micros: int
    row_keys: list[bytes]
    dropped: Span | None


_CHANGE = msgspec.msgpack.Decoder(Change)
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
        self.end = max([self._edge_position(last=True) or 0, *self._cursors.values()])
        """The position of the last record that is committed."""
        self._trimmed = (self._edge_position(last=False) or self.end + 1) - 1
        self.changed = fibers.Signal()
        """Notified when a record is appended, and whenever else a follower may have something to do."""

    def commit(self, batch: Batch, commit_micros: int, row_keys: list[bytes], dropped: Span | None) -> None:
        """Commit the writer's batch, with a record of it if anything follows the table."""
        if not self._cursors:
            self._store.commit(batch)
            return
        change = Change(self.end + 1, commit_micros, row_keys, dropped)
        batch.put(self._record_key(change.position), msgspec.msgpack.encode(change))
        self._store.commit(batch)
        self.end = change.position
        self.changed.notify_all()

    def cursor(self, follower: str) -> int | None:
        return self._cursors.get(follower)

    def follow(self, follower: str) -> int:
        """Start keeping changes for `follower`, and return its cursor, which its first `advance` makes durable.

        A commit already under way may go unrecorded, so wait for the writer's earlier writes before reading the rows.
        """
        self._cursors[follower] = self.end
        return self.end

    def unfollow(self, follower: str) -> None:
        if self._cursors.pop(follower, None) is not None:
            batch = Batch()
            batch.delete(self._cursor_prefix + follower.encode())
            self._commit_and_trim(batch, min(self._cursors.values(), default=self.end))

    def read(self, follower: str) -> list[Change]:
        """Return the next few changes after the follower's cursor, or none if it has caught up."""
        start, end = self._record_key(self._cursors[follower] + 1), self._record_key(self.end + 1)
        return [_CHANGE.decode(record) for _, record in next(pages(self._store, start, end), [])]

    def advance(self, follower: str, position: int, effect: Batch) -> None:
        """Commit a follower's `effect` together with its cursor, and trim what every follower has now passed."""
        effect.put(self._cursor_prefix + follower.encode(), msgspec.msgpack.encode({_SERVER: position}))
        self._commit_and_trim(effect, min({**self._cursors, follower: position}.values()))
        self._cursors[follower] = position

    def _commit_and_trim(self, batch: Batch, through: int) -> None:
        for position in range(self._trimmed + 1, through + 1):
            batch.delete(self._record_key(position))
        self._store.commit(batch)
        self._trimmed = max(self._trimmed, through)

    def _record_key(self, position: int) -> bytes:
        return self._record_prefix + keys.encode_part(position)

    def _edge_position(self, last: bool) -> int | None:
        entry = first_entry(self._store, self._record_prefix, keys.prefix_end(self._record_prefix), reverse=last)
        return None if entry is None else _CHANGE.decode(entry[1]).position
