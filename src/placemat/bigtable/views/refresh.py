"""Bringing a view into line with some of its source rows.

A view keeps what each source row last contributed. To refresh a row is to work out what it contributes now, and write
the difference. That depends only on the row as it stands, not on how it got there. So it is safe to refresh any row at
any time, or twice, and a backfill needs no snapshot and cannot collide with live writes.
"""

from typing import Final

import msgspec

from placemat.bigtable.handover import Written
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import END_OF_TABLE, Rows, Span
from placemat.bigtable.views.buffer import Buffer
from placemat.bigtable.views.definition import Contribution, Definition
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
DECODE_CONTRIBUTION: Final = msgspec.msgpack.Decoder(list[bytes]).decode

_Writes = tuple[list[bytes], list[bytes | None]]


class SourcePage:
    """Some source rows as they are stored, each beside its recorded contribution. Either may be None."""

    def __init__(self, row_keys: list[bytes], stored: list[bytes | None], recorded: list[bytes | None]) -> None:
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
        self.first_expiry_micros: int | None = None
        """The earliest time that it has put in the expiry queue."""
        self._definition = definition
        self._rows = rows
        self._buffer = buffer
        self._retention = retention
        self._now_micros = now_micros
        self._totals = Totals(buffer)
        self._changes: _Writes = ([], [])
        self._contributions: _Writes = ([], [])
        self._feeds: Feeds = {}
        self._batch_bytes = 0

    def rows(self, row_keys: list[bytes]) -> None:
        for start in range(0, len(row_keys), _ROWS_PER_READ):
            some = row_keys[start : start + _ROWS_PER_READ]
            stored = self._rows.store.get_many([self._rows.store_key(row_key) for row_key in some])
            self.page(SourcePage(some, stored, self._buffer.get_many([CONTRIBUTIONS + row_key for row_key in some])))

    def written(self, commits: list[Written], filled_to: bytes, is_exact: bool) -> None:
        """Refresh rows to their last state in some commits. If `is_exact`, new rows have no contribution to look up."""
        is_filled = filled_to == END_OF_TABLE
        latest: dict[bytes, bytes | None] = {}
        for commit in commits:
            for index, row_key in enumerate(commit.row_keys):
                if is_filled or row_key < filled_to:
                    latest[row_key] = commit.stored[index]
        row_keys, stored = list(latest), list(latest.values())
        former = {row_key for commit in commits for row_key in commit.former_keys} if is_exact else set(row_keys)
        for start in range(0, len(row_keys), _ROWS_PER_READ):
            some = row_keys[start : start + _ROWS_PER_READ]
            recorded: list[bytes | None] = [None] * len(some)
            if former:
                places = [place for place, row_key in enumerate(some) if row_key in former]
                for index, value in enumerate(self._buffer.get_many([CONTRIBUTIONS + some[at] for at in places])):
                    recorded[places[index]] = value
            self.page(SourcePage(some, stored[start : start + _ROWS_PER_READ], recorded))

    def page(self, page: SourcePage) -> None:
        for start in range(0, len(page.row_keys), _ROWS_PER_RUN):
            some = page.row_keys[start : start + _ROWS_PER_RUN]
            for index, contribution in enumerate(self.evaluate(some, page.stored[start : start + _ROWS_PER_RUN])):
                self.replace(some[index], page.recorded[start + index], contribution)
            fibers.checkpoint()

    def evaluate(self, row_keys: list[bytes], stored: list[bytes | None]) -> list[Contribution]:
        return self._definition.contributions(self._rows, row_keys, stored, self._retention, self._now_micros)

    def replace(self, row_key: bytes, recorded: bytes | None, after: Contribution) -> None:
        """Put a row's contribution in the place of the one that is recorded."""
        encoded: bytes | None = _ENCODE(after) if after else None
        if recorded is None:
            if encoded is None:
                return
            for place in range(0, len(after), 2):
                self._change(after[place], after[place + 1], 1)
        elif encoded == recorded:
            return
        else:
            old, new = _by_key(DECODE_CONTRIBUTION(recorded)), _by_key(after)
            for key, value in old.items():
                if new.get(key) != value:
                    self._change(key, value, -1)
            for key, value in new.items():
                if old.get(key) != value:
                    self._change(key, value, 1)
        self._contributions[0].append(CONTRIBUTIONS + row_key)
        self._contributions[1].append(encoded)
        if self._batch_bytes > _MAX_BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        batch, groups = Batch(), self._definition.groups
        if groups is not None:
            groups.apply(self._feeds, self._buffer, batch, self._totals)
        if self._batch_bytes:
            self._totals.save(batch)
        self._buffer.commit(batch)
        self._buffer.put_all(*self._changes)
        self._buffer.put_all(*self._contributions)
        self._changes, self._contributions = ([], []), ([], [])
        self._feeds = {}
        self._batch_bytes = 0

    def _change(self, key: bytes, value: bytes, sign: int) -> None:
        self._batch_bytes += len(key) + len(value)
        if key[0] == _GROUP_SECTION:
            self._feeds.setdefault(key, []).append((value, sign))
            return
        self._changes[0].append(key)
        self._changes[1].append(value if sign > 0 else None)
        self._totals.count(key, len(value), sign)
        if key[0] == _EXPIRY_SECTION and sign > 0:
            expiry_micros: int = keys.decode_part(key, 1)[0]
            if self.first_expiry_micros is None or expiry_micros < self.first_expiry_micros:
                self.first_expiry_micros = expiry_micros


def _by_key(contribution: Contribution) -> dict[bytes, bytes]:
    return {contribution[place]: contribution[place + 1] for place in range(0, len(contribution), 2)}


def leading_rows(rows: Rows, span: Span, contributions: Buffer | None) -> tuple[SourcePage, bytes]:
    """Read the first rows of a span, and return where to go on. With `contributions`, deleted rows are included."""
    start, end = span
    sources = rows.store.scan(rows.store_key(start), rows.store_key(end))
    stop = end if sources.rest is None else rows.row_key(sources.rest)
    row_keys = [rows.row_key(key) for key, _ in sources.entries]
    values: list[bytes | None] = [value for _, value in sources.entries]
    if contributions is None:
        return SourcePage(row_keys, values, [None] * len(values)), stop
    page = contributions.scan(CONTRIBUTIONS + start, CONTRIBUTIONS + stop)
    if page.rest is not None:
        stop = page.rest[1:]
    stored = dict(zip(row_keys, values, strict=True))
    recorded = {key[1:]: value for key, value in page.entries}
    row_keys = [row_key for row_key in stored | recorded if row_key < stop]
    return SourcePage(row_keys, [stored.get(key) for key in row_keys], [recorded.get(key) for key in row_keys]), stop
