"""Bringing a view into line with some of its source rows.

A view keeps what each source row last contributed. To refresh a row is to work out what it contributes now, and write
the difference. That depends only on the row as it stands, not on how it got there. So it is safe to refresh any row at
any time, or twice, and a backfill needs no snapshot and cannot collide with live writes.
"""

from collections.abc import Sequence
from typing import Final

import msgspec

from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.views.definition import Definition
from placemat.runtime import fibers
from placemat.storage.entries import write_difference
from placemat.storage.store import Batch

_ROWS_PER_READ: Final = 256
_ROWS_PER_TIME_CHECK: Final = 64
_MAX_BATCH_BYTES: Final = 1 << 20

_ENCODE: Final = msgspec.msgpack.Encoder().encode
_DECODE: Final = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode
_NOTHING: Final[dict[bytes, bytes]] = {}


class Refresh:
    """One round of upkeep, under one set of garbage-collection rules. The caller commits what is left in `batch`.

    A round that grows large commits as it goes, always with each row's entries and contribution together. As the
    store is read without regard to `batch`, a round must `flush` before it can refresh a row for a second time.
    """

    def __init__(self, definition: Definition, replica: Replica) -> None:
        self.batch = Batch()
        self.retention = replica.retention
        self._batch_bytes = 0
        self._definition = definition
        self._rows = replica.rows
        self._store = replica.store
        self._clock = replica.clock
        self._prefix = definition.layout.contributions

    def rows(self, row_keys: list[bytes]) -> None:
        for start in range(0, len(row_keys), _ROWS_PER_READ):
            some = row_keys[start : start + _ROWS_PER_READ]
            stored = self._store.get_many([self._rows.store_key(row_key) for row_key in some])
            self._refresh(some, stored, self._store.get_many([self._prefix + row_key for row_key in some]))

    def leading_rows(self, span: Span) -> bytes | None:
        """Refresh the first rows of a span, deleted ones included. Return where to go on, or None at its end."""
        start, end = span
        rows, offset = self._rows, len(self._prefix)
        sources = self._store.scan(rows.store_key(start), rows.store_key(end))
        stop = end if sources.rest is None else rows.row_key(sources.rest)
        contributions = self._store.scan(self._prefix + start, self._prefix + stop)
        if contributions.rest is not None:
            stop = contributions.rest[offset:]
        stored = {rows.row_key(key): value for key, value in sources.entries}
        before = {key[offset:]: value for key, value in contributions.entries}
        row_keys = [row_key for row_key in stored | before if row_key < stop]
        self._refresh(row_keys, [stored.get(key) for key in row_keys], [before.get(key) for key in row_keys])
        return None if stop == end else stop

    def flush(self) -> None:
        if self.batch.writes:
            self._store.commit(self.batch)
            self.batch = Batch()
            self._batch_bytes = 0

    def _refresh(self, row_keys: list[bytes], rows: Sequence[bytes | None], recorded: Sequence[bytes | None]) -> None:
        now_micros = self._clock.now_micros()
        for index, row_key in enumerate(row_keys):
            stored, before = rows[index], recorded[index]
            contribution = _NOTHING
            if stored is not None:
                contribution = self._definition.contribution(self._rows, row_key, stored, self.retention, now_micros)
            after = _ENCODE(contribution) if contribution else None
            if after != before:
                write_difference(self.batch, _NOTHING if before is None else _DECODE(before), contribution)
                self.batch.writes[self._prefix + row_key] = after
                self._batch_bytes += len(after or b"") + len(before or b"")
                if self._batch_bytes > _MAX_BATCH_BYTES:
                    self.flush()
            if index % _ROWS_PER_TIME_CHECK == 0:
                fibers.checkpoint()
