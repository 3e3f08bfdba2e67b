"""How the home of a table that has views hears of its guests' writes.

    table id, "o", time, random bytes       the keys of the rows that one commit changed

A guest commits a note with its rows. The home moves every note that it finds into the change log, and deletes it in
the same commit. As there is no cursor, a note that commits late is found later and never passed over. A view reads
each named row afresh, so the order of the notes does not matter either.
"""

from os import urandom

import msgspec

from placemat.bigtable.changelog import ChangeLog, DroppedRow
from placemat.bigtable.edits import Effect
from placemat.bigtable.handover import Written
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import Span, table_prefix
from placemat.storage import keys
from placemat.storage.store import Batch, Store, pages

_INBOX = b"o"
_ROW_KEYS = msgspec.msgpack.Decoder(list[bytes])


class GuestLog(ChangeLog):
    def __init__(self, store: Store, table_id: int, has_views: bool) -> None:
        super().__init__(store, table_id)
        self._inbox = table_prefix(table_id) + _INBOX if has_views else None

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
        if self._inbox is not None and row_keys:
            batch.put(self._inbox + keys.encode([commit_micros, urandom(12)]), msgspec.msgpack.encode(row_keys))
        self._store.commit(batch)


def empty_inbox(replica: Replica) -> None:
    """Two of these at once may log a row twice, which costs a view one needless read."""
    inbox = replica.rows.prefix + _INBOX
    for notes in pages(replica.store, inbox, keys.prefix_end(inbox)):
        batch = Batch()
        batch.writes = dict.fromkeys(key for key, _ in notes)
        replica.writer.log_changed(batch, list({key: None for _, note in notes for key in _ROW_KEYS.decode(note)}))
