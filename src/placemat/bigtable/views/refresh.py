"""Bringing a view into line with some of its source rows.

A view keeps what each source row last contributed. To refresh a row is to work out what it contributes now, and write
the difference. That depends only on the row as it stands, not on how it got there. So it is safe to refresh any row at
any time, or twice, and a backfill needs no snapshot and cannot collide with live writes.
"""

from collections.abc import Sequence
from typing import Final

import msgspec

from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import Rows, Span
from placemat.bigtable.views.buffer import Buffer
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.groups import Feeds
from placemat.bigtable.views.layout import CONTRIBUTIONS, Totals
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import Batch

_ROWS_PER_READ: Final = 256
_ROWS_PER_RUN: Final = 64
_MAX_BATCH_BYTES: Final = 1 << 20
_GROUP_SECTION: Final = ord("g")
_EXPIRY_SECTION: Final = ord("x")

_ENCODE: Final = msgspec.msgpack.Encoder().encode
DECODE_CONTRIBUTION: Final = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode
_NOTHING: Final[dict[bytes, bytes]] = {}


class SourcePage:
    """Some source rows as they are stored, each beside its recorded contribution. Either may be None."""

    def __init__(self, row_keys: list[bytes], stored: Sequence[bytes | None], recorded: Sequence[bytes | None]) -> None:
        self.row_keys = row_keys
        self.stored = stored
        self.recorded = recorded


class Refresh:
    """Upkeep at one time, under one set of garbage-collection rules. No row is refreshed twice before a `commit`.

    It also commits by itself as it grows, always with each row's entries, groups and contribution together.
    """

    def __init__(
        self, definition: Definition, rows: Rows, buffer: Buffer, retention: Retention, now_micros: int
    ) -> None:
        self.batch = Batch()
        self.first_expiry_micros: int | None = None
        """The earliest time that it has put in the expiry queue."""
        self._definition = definition
        self._rows = rows
        self._buffer = buffer
        self._retention = retention
        self._now_micros = now_micros
        self._totals = Totals(buffer)
        self._feeds: Feeds = {}
        self._batch_bytes = 0

    def rows(self, row_keys: list[bytes]) -> None:
        for start in range(0, len(row_keys), _ROWS_PER_READ):
            some = row_keys[start : start + _ROWS_PER_READ]
            stored = self._rows.store.get_many([self._rows.store_key(row_key) for row_key in some])
            self.page(SourcePage(some, stored, self._buffer.get_many([CONTRIBUTIONS + row_key for row_key in some])))

    def page(self, page: SourcePage) -> None:
        for start in range(0, len(page.row_keys), _ROWS_PER_RUN):
            some = page.row_keys[start : start + _ROWS_PER_RUN]
            for index, contribution in enumerate(self.evaluate(some, page.stored[start : start + _ROWS_PER_RUN])):
                self.replace(some[index], page.recorded[start + index], contribution)
            fibers.checkpoint()

    def evaluate(self, row_keys: list[bytes], stored: Sequence[bytes | None]) -> list[dict[bytes, bytes]]:
        return self._definition.contributions(self._rows, row_keys, stored, self._retention, self._now_micros)

    def replace(self, row_key: bytes, recorded: bytes | None, after: dict[bytes, bytes]) -> None:
        """Put a row's contribution in the place of the one that is recorded."""
        encoded: bytes | None = _ENCODE(after) if after else None
        if encoded == recorded:
            return
        before: dict[bytes, bytes] = _NOTHING if recorded is None else DECODE_CONTRIBUTION(recorded)
        for key, value in before.items():
            if after.get(key) != value:
                self._change(key, value, -1)
        for key, value in after.items():
            if before.get(key) != value:
                self._change(key, value, 1)
        self.batch.writes[CONTRIBUTIONS + row_key] = encoded
        if self._batch_bytes > _MAX_BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        groups = self._definition.groups
        if groups is not None:
            groups.apply(self._feeds, self._buffer, self.batch, self._totals)
        if self._batch_bytes:
            self._totals.save(self.batch)
        self._buffer.commit(self.batch)
        self.batch = Batch()
        self._feeds = {}
        self._batch_bytes = 0

    def _change(self, key: bytes, value: bytes, sign: int) -> None:
        self._batch_bytes += len(key) + len(value)
        if key[0] == _GROUP_SECTION:
            self._feeds.setdefault(key, []).append((value, sign))
            return
        self.batch.writes[key] = value if sign > 0 else None
        self._totals.count(key, len(value), sign)
        if key[0] == _EXPIRY_SECTION and sign > 0:
            expiry_micros: int = keys.decode_part(key, 1)[0]
            if self.first_expiry_micros is None or expiry_micros < self.first_expiry_micros:
                self.first_expiry_micros = expiry_micros


def leading_rows(rows: Rows, span: Span, contributions: Buffer | None) -> tuple[SourcePage, bytes]:
    """Read the first rows of a span, and return where to go on. With `contributions`, deleted rows are included."""
    start, end = span
    sources = rows.store.scan(rows.store_key(start), rows.store_key(end))
    stop = end if sources.rest is None else rows.row_key(sources.rest)
    row_keys = [rows.row_key(key) for key, _ in sources.entries]
    values = [value for _, value in sources.entries]
    if contributions is None:
        return SourcePage(row_keys, values, [None] * len(values)), stop
    page = contributions.scan(CONTRIBUTIONS + start, CONTRIBUTIONS + stop)
    if page.rest is not None:
        stop = page.rest[1:]
    stored = dict(zip(row_keys, values, strict=True))
    recorded = {key[1:]: value for key, value in page.entries}
    row_keys = [row_key for row_key in stored | recorded if row_key < stop]
    return SourcePage(row_keys, [stored.get(key) for key in row_keys], [recorded.get(key) for key in row_keys]), stop
