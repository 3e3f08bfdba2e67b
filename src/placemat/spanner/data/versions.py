"""The versions of rows in the stores, and the commits that add to them.

A shard has three spaces. A record carries the timestamp at which it began; an old one has that of its end in its key.

    current    key          the latest version of each row that exists
    replaced   key | end    versions that an update ended
    deleted    key | end    versions that a delete ended

Say that row a was written at 10 and 30, and b at 20 and deleted at 40:

    current    a = @30      replaced   a | 30 = @10      deleted   b | 40 = @20

Reading the present touches `current` alone, however much has been overwritten or deleted. A read at 25 finds that a is
too new, and seeks to the first version of it that ended after 25. It scans `deleted` as well, but only because the
shard has had a delete since 25. The current space is always read first: a commit that lands in between can then only
make a version appear twice, never not at all.

A commit is *pending* from the moment it has a timestamp until every store has applied it. A read at T first waits for
the pending commits at or below T that write what it reads, and any later commit gets more than T. So a snapshot never
sees part of a commit, and never waits for one that does not concern it.
"""

from collections.abc import Callable, Iterator
from typing import Final, Protocol

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, NotFound
from placemat.spanner.data import records, spans
from placemat.spanner.data.edits import Edit
from placemat.spanner.data.holders import Holders
from placemat.spanner.data.latest import LatestRecords, fetch
from placemat.spanner.data.layout import Shard
from placemat.spanner.data.projection import Sieve, decode_columns, sift
from placemat.spanner.data.records import ALL_COLUMNS, EXISTENCE
from placemat.spanner.data.spans import AFTER, Page, Span
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES, Batch, Entry, Store, pages
from placemat.storage.two_phase import TwoPhaseCommit

LATEST: Final = 1 << 61
"""The timestamp for a scan under locks, which keep pending commits away from what it relies on."""

_CURRENT: Final = b"c"
_DELETED: Final = b"d"
_REPLACED: Final = b"h"
_TIME_BYTES: Final = 8
_JOINED_ROWS: Final = 256
"""Few enough that their objects stay in the processor's cache."""
_MAX_GATHERED_ROWS: Final = 4 * PAGE_ENTRIES
_FEW_ROWS: Final = 8


def time_bytes(micros: int) -> bytes:
    return micros.to_bytes(_TIME_BYTES, "big")


def too_old() -> FailedPrecondition:
    return FailedPrecondition(
        "The read timestamp is before the database's earliest_version_time. Reads go back by its "
        "version_retention_period, but not past a restore, nor to when a deleted partition was in use."
    )


def current_key(shard: Shard, key: bytes) -> bytes:
    return shard.prefix + _CURRENT + key


def get_latest(shard: Shard, keys: list[bytes]) -> list[Row | None]:
    return _decoded(shard, fetch(shard.store, _current_keys(shard, keys)))


def scan_latest(
    shard: Shard,
    start: bytes = b"",
    end: bytes = AFTER,
    reverse: bool = False,
    first_limit: int = PAGE_ENTRIES,
    columns: int = ALL_COLUMNS,
) -> Iterator[Page]:
    space = shard.prefix + _CURRENT
    skip = len(space)
    for entries in pages(shard.store, space + start, space + end, reverse, first_limit):
        rows = _decoded_run(shard, b"".join([record for _, record in entries]), len(entries), columns)
        yield [key[skip:] for key, _ in entries], rows


_ScanJoined = Callable[[bytes, bytes, int], Entry | None]
"""What a store may have as `scan_joined(start, end, count)`, to hand over many small values without an object for each.

It returns the key that follows the first `count` entries, and their values end to end. It may decline.
"""
_JoinRanges = Callable[[list[bytes], int], tuple[int, bytes] | None]
"""Likewise `join_ranges(bounds, limit)`, for the ends of many short ranges. It returns a count in place of a key."""


class Witness(Protocol):
    """Is shown a commit's rows as they are written, and adds to the commit."""

    def watches(self, shard: Shard) -> bool: ...

    def see(self, shard: Shard, before: Row | None, after: Row | None, columns: int) -> None: ...

    def testify(self, shares: dict[Store, Batch], micros: int) -> None: ...


class _Pending:
    """A commit's edits to one shard."""

    def __init__(self, micros: int, edits: dict[bytes, Edit], applied: fibers.Future[None]) -> None:
        self.micros = micros
        self.edits = edits
        self.applied = applied


_NONE_PENDING: Final[Holders[_Pending]] = Holders()


class Versions:
    """`count_edits` is told how many keys each commit has written to each shard."""

    def __init__(
        self,
        two_phase: TwoPhaseCommit,
        opened_micros: int,
        horizon_micros: int,
        count_edits: Callable[[Shard, int], None],
    ) -> None:
        self.horizon_micros = horizon_micros
        """Versions that ended at or before this may be gone."""
        self.watched: dict[bytes, set[bytes]] = {}
        """By shard prefix, where a schema change collects the keys of commits as they get their timestamps."""
        self.gone: str | None = None
        """Once the database is closed, what to tell the reads that are still running, as their rows may now vanish."""
        self._two_phase = two_phase
        self._count_edits = count_edits
        self._latest = LatestRecords()
        self._opened_micros = opened_micros
        self._pending: dict[bytes, Holders[_Pending]] = {}
        self._last_write_micros: dict[bytes, int] = {}
        self._last_delete_micros: dict[bytes, int] = {}

    def get(self, shard: Shard, keys: list[bytes], micros: int) -> list[Row | None]:
        for pending in self._pending_on(shard, keys, micros):
            pending.applied.wait()
        rows = get_latest(shard, keys)
        for position, row in enumerate(rows):
            if self._has_deleted_since(shard, micros) if row is None else row[0] > micros:
                rows[position] = _old_version(shard, keys[position], micros)
        self._check_retained(micros)
        return rows

    def get_locked(self, shard: Shard, keys: list[bytes]) -> list[Row | None]:
        """Return the latest rows to a transaction, whose locks keep pending commits away from what it relies on."""
        return _decoded(shard, self._latest.get(shard.store, _current_keys(shard, keys)))

    def scan(
        self,
        shard: Shard,
        start: bytes,
        end: bytes,
        reverse: bool,
        first_limit: int,
        micros: int,
        columns: int = ALL_COLUMNS,
    ) -> Iterator[Page]:
        latest = scan_latest(shard, start, end, reverse, first_limit, columns | EXISTENCE)
        return latest if micros == LATEST else self._pages_at(shard, latest, start, end, reverse, micros)

    def _pages_at(
        self, shard: Shard, latest: Iterator[Page], start: bytes, end: bytes, reverse: bool, micros: int
    ) -> Iterator[Page]:
        for pending in self._pending.get(shard.prefix, _NONE_PENDING).all():
            if pending.micros <= micros and any(start <= key < end for key in pending.edits):
                pending.applied.wait()
        for page in latest:
            if reverse:
                yield from self._rewind(shard, page, page[0][-1], end, reverse, micros)
                end = page[0][-1]
            else:
                yield from self._rewind(shard, page, start, page[0][-1] + AFTER, reverse, micros)
                start = page[0][-1] + AFTER
        yield from self._rewind(shard, ([], []), start, end, reverse, micros)

    def scan_rows(
        self, shard: Shard, start: bytes, end: bytes, columns: int, first_limit: int, micros: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        """Scan forwards without the keys. A long range that needs no rewinding then costs about half as much.

        The rows may lack all values but those of `columns`, even the key's. Those that fail the sieve may be left out.
        """
        store, space = shard.store, shard.prefix + _CURRENT
        for keys, rows in self.scan(shard, start, end, False, first_limit, micros, columns):
            yield rows
            if len(rows) == PAGE_ENTRIES and not self._is_written_since(shard, micros):
                start = keys[-1] + AFTER
                break
        else:
            return
        scan_joined: _ScanJoined | None = getattr(store, "scan_joined", None)
        if scan_joined is not None:
            while True:
                fibers.checkpoint()
                run = scan_joined(space + start, space + end, _JOINED_ROWS)
                if run is None or self._is_written_since(shard, micros):
                    break
                self._check_retained(micros)  # Writes from before the horizon are forgotten.
                start = run[0][len(space) :]
                count, joined = (_JOINED_ROWS, run[1]) if sieve is None else sift(run[1], _JOINED_ROWS, sieve)
                yield _decoded_run(shard, joined, count, columns)
        for _, rows in self.scan(shard, start, end, False, PAGE_ENTRIES, micros, columns):
            yield rows

    def gather(self, shard: Shard, wanted: list[Span], columns: int, micros: int) -> list[Row] | None:
        """Read many short spans at once, with rows as in `scan_rows`. Return None if they must be read one by one."""
        if len(wanted) == 1 and wanted[0].is_point:
            return [row for row in self.get(shard, [wanted[0].start], micros) if row is not None]
        join_ranges: _JoinRanges | None = getattr(shard.store, "join_ranges", None)
        is_settled = self._pending.get(shard.prefix, _NONE_PENDING).is_empty()
        if join_ranges is None or not is_settled or self._is_written_since(shard, micros):
            return None
        self._check_retained(micros)
        space = shard.prefix + _CURRENT
        bounds: list[bytes] = []
        for span in wanted:
            bounds.append(space + span.start)
            bounds.append(space + span.end)
        run = join_ranges(bounds, _MAX_GATHERED_ROWS)
        if run is None or self._is_written_since(shard, micros):
            return None
        return _decoded_run(shard, run[1], run[0], columns)

    def wait_for_commits(self) -> None:
        """Wait for all that are pending now."""
        for pending in self._all_pending():
            pending.applied.wait_uninterrupted()

    def oldest_pending_micros(self) -> int | None:
        return min([pending.micros for pending in self._all_pending()], default=None)

    def commit(
        self,
        micros: int,
        edits: dict[Shard, dict[bytes, Edit]],
        coordinator: Store,
        note: Entry | None,
        witness: Witness | None = None,
    ) -> None:
        """Apply edits atomically, with a note in the coordinator. Do not wait between getting `micros` and this."""
        applied: fibers.Future[None] = fibers.Future()
        entered: list[tuple[Holders[_Pending], _Pending]] = []
        for shard, by_key in edits.items():
            holders, pending = self._pending.get(shard.prefix), _Pending(micros, by_key, applied)
            if holders is None:
                holders = self._pending[shard.prefix] = Holders()
            holders.add(pending, by_key)
            entered.append((holders, pending))
            self._last_write_micros[shard.prefix] = micros
            if shard.prefix in self.watched:
                self.watched[shard.prefix].update(by_key)
        shares = {coordinator: Batch()}
        try:
            old_keys: dict[Store, list[bytes]] = {}
            for shard, by_key in edits.items():
                # Writers of a row's different columns, and blind writers of one, do not lock each other out.
                for earlier in self._pending_on(shard, list(by_key), micros - 1):
                    earlier.applied.wait_uninterrupted()
                if shard.store not in shares:
                    shares[shard.store] = Batch()
                replaced = _current_keys(shard, [key for key, edit in by_key.items() if not edit.is_new])
                old_keys.setdefault(shard.store, []).extend(replaced)
            stored = {store: iter(self._latest.get(store, keys)) for store, keys in old_keys.items()}
            for shard, by_key in edits.items():
                is_watched = witness is not None and witness.watches(shard)
                self._write(
                    shares[shard.store], shard, by_key, stored[shard.store], micros, witness if is_watched else None
                )
            if witness is not None:
                witness.testify(shares, micros)
            if note is not None:
                shares[coordinator].put(note[0], note[1])
            self._two_phase.commit(time_bytes(micros), shares, coordinator)
        finally:
            for share in shares.values():
                self._latest.forget(share.writes)
            for holders, pending in entered:
                holders.remove(pending)
            applied.set_result(None)
        for shard, by_key in edits.items():
            self._count_edits(shard, len(by_key))

    def reclaim(self, shard: Shard) -> None:
        """Delete the versions that no read at or after the horizon can see."""
        horizon = time_bytes(self.horizon_micros)
        for space in (shard.prefix + _DELETED, shard.prefix + _REPLACED):
            for entries in pages(shard.store, space, space + AFTER):
                batch = Batch()
                batch.writes = dict.fromkeys(key for key, _ in entries if key[-_TIME_BYTES:] <= horizon)
                if batch.writes:
                    shard.store.commit(batch)

    def forget_quiet_shards(self) -> None:
        """Drop what is noted of the shards that have had no write since the horizon, as some no longer exist."""
        for prefix, micros in list(self._last_write_micros.items()):
            if micros <= self.horizon_micros and self._pending[prefix].is_empty():
                del self._last_write_micros[prefix], self._pending[prefix]
                self._last_delete_micros.pop(prefix, None)

    def _pending_on(self, shard: Shard, keys: list[bytes], micros: int) -> list[_Pending]:
        commits = self._pending.get(shard.prefix)
        if commits is None or commits.is_empty():
            return []
        return [each for each in commits.of(keys) if each.micros <= micros and _has_any(each.edits, keys)]

    def _all_pending(self) -> list[_Pending]:
        return [pending for commits in self._pending.values() for pending in commits.all()]

    def _is_written_since(self, shard: Shard, micros: int) -> bool:
        return self._last_write_micros.get(shard.prefix, self._opened_micros) > micros

    def _has_deleted_since(self, shard: Shard, micros: int) -> bool:
        return self._last_delete_micros.get(shard.prefix, self._opened_micros) > micros

    def _check_retained(self, micros: int) -> None:
        if self.gone is not None:
            raise NotFound(self.gone)
        if micros < self.horizon_micros:
            raise too_old()

    def _rewind(self, shard: Shard, page: Page, start: bytes, end: bytes, reverse: bool, micros: int) -> Iterator[Page]:
        """Turn the current rows of a range into those that it held at an earlier time."""
        keys, rows = page
        rewound: Iterator[Page] = iter([page] if rows else [])
        if self._is_written_since(shard, micros) and any(row[0] > micros for row in rows):
            rewound = spans.page_of(
                (key, row if row[0] <= micros else _old_version(shard, key, micros))
                for key, row in zip(keys, rows, strict=True)
            )
        if self._has_deleted_since(shard, micros):
            rewound = spans.merge([rewound, _since_deleted(shard, start, end, reverse, micros, set(keys))], reverse)
        for visible in rewound:
            self._check_retained(micros)
            yield visible
        self._check_retained(micros)

    def _write(
        self,
        batch: Batch,
        shard: Shard,
        edits: dict[bytes, Edit],
        stored: Iterator[bytes | None],
        micros: int,
        witness: Witness | None,
    ) -> None:
        """`stored` yields the current record for each edit that is not new."""
        keyspace, writes, end = shard.keyspace, batch.writes, time_bytes(micros)
        current, replaced, deleted = shard.prefix + _CURRENT, shard.prefix + _REPLACED, shard.prefix + _DELETED
        for position, (key, edit) in enumerate(edits.items()):
            row, before = edit.row, None if edit.is_new else next(stored)
            if before is not None:
                writes[(deleted if row is None else replaced) + key + end] = before
                if row is None:
                    writes[current + key] = None
                    last_delete = self._last_delete_micros.get(shard.prefix, 0)
                    self._last_delete_micros[shard.prefix] = max(last_delete, micros)
                elif edit.columns != ALL_COLUMNS:
                    row = edit.applied_to(records.decode(before, keyspace.width))
            if row is not None:
                writes[current + key] = keyspace.record_of(row, micros)
            if witness is not None:
                witness.see(shard, _decoded(shard, [before])[0], row, edit.columns)
            if (position + 1) % PAGE_ENTRIES == 0:
                fibers.share_time()


def _has_any(edits: dict[bytes, Edit], keys: list[bytes]) -> bool:
    return any(key in edits for key in keys) if len(keys) < 8 else not edits.keys().isdisjoint(keys)


def _current_keys(shard: Shard, keys: list[bytes]) -> list[bytes]:
    space = shard.prefix + _CURRENT
    return [space + key for key in keys]


def _decoded(shard: Shard, stored: list[bytes | None]) -> list[Row | None]:
    width = shard.keyspace.width
    return [None if record is None else records.decode(record, width) for record in stored]


def _decoded_run(shard: Shard, joined: bytes, count: int, columns: int) -> list[Row]:
    keyspace = shard.keyspace
    if (count > _FEW_ROWS or keyspace.has_numeric) and keyspace.columns & ~(columns | EXISTENCE):
        return decode_columns(joined, count, columns)
    return records.decode_joined(joined, count, keyspace.width)


def _old_version(shard: Shard, key: bytes, micros: int) -> Row | None:
    for space in (_REPLACED, _DELETED):
        versions = shard.prefix + space + key
        first = next(pages(shard.store, versions + time_bytes(micros + 1), versions + AFTER, first_limit=1), None)
        if first is not None and (row := records.decode(first[0][1], shard.keyspace.width))[0] <= micros:
            return row
    return None


def _since_deleted(
    shard: Shard, start: bytes, end: bytes, reverse: bool, micros: int, seen: set[bytes]
) -> Iterator[Page]:
    """Yield the rows that a range held at `micros` and has lost, but for the keys already seen."""
    space, then = shard.prefix + _DELETED, time_bytes(micros)
    previous = None
    for entries in pages(shard.store, space + start, space + end, reverse):
        found = []
        for stored_key, _ in entries:
            key = stored_key[len(space) : -_TIME_BYTES]
            if stored_key[-_TIME_BYTES:] > then and key != previous and key not in seen:
                found.append((key, _old_version(shard, key, micros)))
                previous = key
        yield from spans.page_of(found)
