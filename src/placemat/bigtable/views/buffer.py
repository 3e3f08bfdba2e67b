"""A view's part of a store, with its latest changes held in memory.

Changes gather here, where reads see them at once, until there are enough to be worth a run of their own. Nothing is
lost in a crash, as the change log keeps every write until its effect is saved.

    commit ──► latest ──freeze──► frozen ──drain──► runs
"""

from collections.abc import Callable, Iterator
from typing import Final, final

from placemat.bigtable.views.merging import merged
from placemat.bigtable.views.parts import Chunk
from placemat.bigtable.views.runs import Runs
from placemat.runtime import fibers
from placemat.storage.sqlite.recent import RecentWrites
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, Batch, Page, Store

_OVERHEAD_BYTES_PER_KEY: Final = 100
# A scan or a save sorts the changes, so they are kept in piles that are quick to sort.
_KEYS_PER_PILE: Final = 16_384


@final
class _Pile:
    def __init__(self) -> None:
        self.recent = RecentWrites()
        self.chunk: Chunk | None = None
        """The same in order, once it is full. Its keys are then still in the processor's cache."""

    def in_order(self) -> Chunk:
        keys, values = self.recent.keys_in_order(), self.recent.values  # Scans and saves share the one sort.
        return keys, [values[key] for key in keys]


# By the first byte of their keys, and then oldest first.
_Layer = dict[int, list[_Pile]]


@final
class Buffer:
    """A `Store` that is kept under `prefix` in another. The keys of one read share their first byte."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self.name = store.name
        self.is_shared = False
        self.size_bytes: int = 0
        """At least as much memory as the latest changes take."""
        self.runs = Runs(store, prefix)
        self._latest: _Layer = {}
        self._frozen: _Layer = {}
        self._make_durable: Callable[[Batch], None] | None = None

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        if not keys:
            return []
        known: dict[bytes, bytes | None] = {}
        missing = keys
        for pile in reversed(self._piles(keys[0])):
            values = pile.recent.values
            for key in missing:
                if key in values:
                    known[key] = values[key]
            if known:
                missing = [key for key in missing if key not in known]
        if missing:
            known.update(self.runs.find(missing))
        return [known.get(key) for key in keys] if known else [None] * len(keys)

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        piles = self._piles(start)
        page = self.runs.scan(start, end, reverse, limit, max_bytes)
        for pile in piles:
            page = pile.recent.overlay(page, start, end, reverse, limit, max_bytes)
        return page

    def commit(self, batch: Batch) -> None:
        self.put_all(list(batch.writes), list(batch.writes.values()))

    def put_all(self, keys: list[bytes], values: list[bytes | None]) -> None:
        """Make some writes visible, in order. It never waits."""
        section = -1
        pile: dict[bytes, bytes | None] = {}
        size_bytes = _OVERHEAD_BYTES_PER_KEY * len(keys)
        for index, key in enumerate(keys):
            if key[0] != section:
                section = key[0]
                pile = self._open_pile(section).recent.values
            pile[key] = value = values[index]
            size_bytes += len(key) if value is None else len(key) + len(value)
        self.size_bytes += size_bytes

    def close(self) -> None:
        self._latest, self._frozen, self.size_bytes, self._make_durable = {}, {}, 0, None
        self.runs.forget()

    def freeze(self, make_durable: Callable[[Batch], None]) -> None:
        """Set the latest changes aside for `drain`. `make_durable` commits the batch on which they all hang."""
        self._frozen, self._latest, self.size_bytes = self._latest, {}, 0
        self._make_durable = make_durable

    def drain(self) -> None:
        """Move what is frozen into the store, all or nothing. After a failure it can be called again."""
        if self._make_durable is not None:
            self.runs.add({section: _sorted(piles) for section, piles in self._frozen.items()}, self._make_durable)
            self._frozen, self._make_durable = {}, None

    def _open_pile(self, section: int) -> _Pile:
        piles = self._latest.get(section)
        if piles is None:
            piles = self._latest[section] = [_Pile()]
        elif len(piles[-1].recent.values) >= _KEYS_PER_PILE:
            piles[-1].chunk = piles[-1].in_order()
            piles.append(_Pile())
        return piles[-1]

    def _piles(self, key: bytes) -> list[_Pile]:
        """The changes in memory that may bear on a key, oldest first."""
        return [*self._frozen.get(key[0], []), *self._latest.get(key[0], [])]


def _sorted(piles: list[_Pile]) -> Iterator[Chunk]:
    sources: list[Iterator[Chunk]] = []
    for pile in piles:
        sources.append(iter([pile.in_order() if pile.chunk is None else pile.chunk]))
        fibers.checkpoint()
    yield from merged(sources)
