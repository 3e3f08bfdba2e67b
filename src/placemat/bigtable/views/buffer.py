"""A view's part of a store, with its latest changes held in memory.

An index scatters its entries, and a B-tree rewrites a page for each scattered key. So changes gather here, where reads
see them at once, until there are enough for many to share a page. Nothing is lost in a crash, as the change log keeps
every write until its effect is saved.

    commit ──► latest ──freeze──► frozen ──drain──► the store

What is frozen is saved all or nothing. A little is one commit. More would hold up the table's writers, so it is first
written as a journal, which is cheap as it is sequential, and then applied a slice at a time, in key order. A journal
that is found at start-up is frozen again.
"""

from collections.abc import Callable
from itertools import chain, islice
from typing import Final

import msgspec

from placemat.bigtable.views.layout import ENTRIES
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.sqlite.recent import RecentWrites
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, Batch, Page, Store, first_entry, pages

_JOURNAL: Final = b"j"
_JOURNAL_IS_WHOLE: Final = b"j"
_SLICE_BYTES: Final = 8 << 20
_SAMPLED_KEYS: Final = 256
_MIN_KEYS_FOR_PROBE: Final = 64
_OVERHEAD_BYTES_PER_KEY: Final = 100
# A scan sorts the changes that it meets. Entries are only ever scanned, so they come in runs that are quick to sort.
_ENTRY_SECTION: Final = ENTRIES[0]
_ENTRIES_PER_RUN: Final = 16_384

_Writes = dict[bytes, bytes | None]
# By the first byte of their keys, and then oldest first.
_Layer = dict[int, list[RecentWrites]]

_DECODE: Final = msgspec.msgpack.Decoder(dict[bytes, bytes | None]).decode


class Buffer:
    """A `Store` whose keys lie under `prefix` in another. A scan stays among the keys that share its first byte."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self.name = store.name
        self.size_bytes = 0
        """About how much memory the latest changes take."""
        self._store = store
        self._prefix = prefix
        self._latest: _Layer = {}
        self._frozen: _Layer = {}
        self._frozen_bytes = 0
        self._make_durable: Callable[[Batch], None] | None = None
        if store.get(prefix + _JOURNAL_IS_WHOLE) is not None:
            for entries in pages(store, keys.successor(prefix + _JOURNAL), keys.prefix_end(prefix + _JOURNAL)):
                for _, record in entries:
                    batch = Batch()
                    batch.writes = {key[len(prefix) :]: value for key, value in _DECODE(record).items()}
                    self.commit(batch)
            self.freeze(None)

    @property
    def is_frozen(self) -> bool:
        return bool(self._frozen) or self._make_durable is not None

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        """The keys all have the same first byte."""
        if not keys:
            return []
        known: _Writes = {}
        missing = keys
        for recent in reversed(self._runs(keys[0])):
            values = recent.values
            for key in missing:
                if key in values:
                    known[key] = values[key]
            if known:
                missing = [key for key in missing if key not in known]
        stored = self._get_stored(missing) if missing else []
        if not known:
            return stored
        known.update(zip(missing, stored, strict=True))
        return [known[key] for key in keys]

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        runs = self._runs(start)
        offset = len(self._prefix)
        stored = self._store.scan(self._prefix + start, self._prefix + end, reverse, limit, max_bytes)
        rest = stored.rest
        page = Page([(key[offset:], value) for key, value in stored.entries], None if rest is None else rest[offset:])
        for recent in runs:
            page = recent.overlay(page, start, end, reverse, limit, max_bytes)
        return page

    def commit(self, batch: Batch) -> None:
        """Make the batch's writes visible. It never waits."""
        latest = self._latest
        for key, value in batch.writes.items():
            section = key[0]
            runs = latest.get(section)
            if runs is None:
                runs = latest[section] = [RecentWrites()]
            elif section == _ENTRY_SECTION and len(runs[-1].values) >= _ENTRIES_PER_RUN:
                runs.append(RecentWrites())
            values = runs[-1].values
            former = values.get(key)
            values[key] = value
            self.size_bytes += _OVERHEAD_BYTES_PER_KEY + len(key) if former is None else -len(former)
            if value is not None:
                self.size_bytes += len(value)

    def close(self) -> None:
        """Forget what is not saved."""
        self._latest, self._frozen, self.size_bytes, self._make_durable = {}, {}, 0, None

    def freeze(self, make_durable: Callable[[Batch], None] | None) -> None:
        """Set the latest changes aside for `drain`. `make_durable` commits the batch on which they all hang, if any."""
        self._frozen, self._frozen_bytes = self._latest, self.size_bytes
        self._latest, self.size_bytes = {}, 0
        self._make_durable = make_durable

    def drain(self) -> None:
        """Move what is frozen into the store. After a failure it can be called again."""
        if not self.is_frozen:
            return
        slices = self._slices()
        make_durable = self._make_durable
        if make_durable is not None and len(slices) == 1:
            make_durable(slices[0])
        else:
            if make_durable is not None:
                self._write_journal(slices, make_durable)
                self._make_durable = None
            for index, batch in enumerate(slices):
                fibers.checkpoint()
                if index == len(slices) - 1:
                    batch.cleared.append(self._journal_range())
                self._store.commit(batch)
        self._frozen, self._make_durable = {}, None

    def _write_journal(self, slices: list[Batch], make_durable: Callable[[Batch], None]) -> None:
        for index, changes in enumerate(slices):
            fibers.checkpoint()
            batch = Batch()
            if index == 0:  # A crash may have left part of a longer journal.
                batch.cleared.append(self._journal_range())
            batch.put(self._prefix + _JOURNAL + keys.encode_part(index), msgspec.msgpack.encode(changes.writes))
            if index < len(slices) - 1:
                self._store.commit(batch)
            else:
                batch.put(self._prefix + _JOURNAL_IS_WHOLE, b"")
                make_durable(batch)

    def _journal_range(self) -> tuple[bytes, bytes]:
        return self._prefix + _JOURNAL, keys.prefix_end(self._prefix + _JOURNAL)

    def _slices(self) -> list[Batch]:
        """Divide what is frozen into ranges of keys, which are cut where a sample suggests. The store sorts each."""
        runs = [recent.values for section in self._frozen.values() for recent in section]
        count = self._frozen_bytes // _SLICE_BYTES + 1
        stride = sum([len(run) for run in runs]) // _SAMPLED_KEYS + 1
        sample = sorted(islice(chain.from_iterable(runs), 0, None, stride)) if count > 1 else []
        cuts = [sample[index * len(sample) // count] for index in range(1, count)]
        slices = [Batch() for _ in range(count)]
        for run in runs:
            for index, (key, value) in enumerate(run.items()):
                place = 0
                while place < len(cuts) and key >= cuts[place]:
                    place += 1
                slices[place].writes[self._prefix + key] = value
                if index % _ENTRIES_PER_RUN == 0:
                    fibers.checkpoint()
        return slices

    def _runs(self, key: bytes) -> list[RecentWrites]:
        """The changes in memory that may bear on a key, oldest first."""
        return [*self._frozen.get(key[0], []), *self._latest.get(key[0], [])]

    def _get_stored(self, wanted: list[bytes]) -> list[bytes | None]:
        """New rows often come in ranges that hold nothing yet, which one seek can show."""
        if len(wanted) >= _MIN_KEYS_FOR_PROBE:
            start, end = self._prefix + min(wanted), self._prefix + keys.successor(max(wanted))
            if first_entry(self._store, start, end) is None:
                return [None] * len(wanted)
        return self._store.get_many([self._prefix + key for key in wanted])
