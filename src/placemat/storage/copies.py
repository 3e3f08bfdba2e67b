"""Copies of stored data under another key prefix, as backups and restores make them. Memory use is a page at a time.

A `Snapshot` copies data that is being written. While it reads the source, each commit also saves the former value of
any key that it is the first to change. Laying those values over the copy then winds it back to when it began:

    source at the start     a=1  b=1
    commits meanwhile            b=2  c=2        saved: b=1, c absent
    as it was read          a=1  b=2  c=2
    wound back              a=1  b=1

So a writer pays two more reads for each key, and the copy finishes however fast the writers are.
"""

from collections.abc import Iterable

from placemat.storage import keys
from placemat.storage.store import Batch, Store, delete_gradually, pages

Range = tuple[bytes, bytes]

_ABSENT = b"\x00"
_PRESENT = b"\x01"


class Area:
    """The keys of a store that start with a prefix."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self.store = store
        self.prefix = prefix
        self.range = prefix, keys.prefix_end(prefix)

    def clear(self) -> None:
        delete_gradually(self.store, *self.range)


def copy(source: Area, target: Area, ranges: Iterable[Range] | None = None) -> int:
    """Replace `target` with `source`, or with only the given ranges of its keys. Return the size in bytes."""
    target.clear()  # Of what an interrupted attempt left.
    size_bytes = 0
    for start, end in [source.range] if ranges is None else ranges:
        for entries in pages(source.store, start, end):
            batch = Batch()
            for key, value in entries:
                batch.put(target.prefix + key[len(source.prefix) :], value)
                size_bytes += len(key) - len(source.prefix) + len(value)
            target.store.commit(batch)
    return size_bytes


class Snapshot:
    """Some ranges of an area, as they are when the first commit is shown to `preserve`.

    Show it every commit from before `copy` until after, and then call `wind_back`. Those commits must come one at a
    time. Former values wait in the source's store under `scratch_prefix`, which must start empty.
    """

    def __init__(self, source: Area, ranges: list[Range], scratch_prefix: bytes, target: Area) -> None:
        self._source = source
        self._ranges = ranges
        self._scratch = Area(source.store, scratch_prefix)
        self._target = target
        self._size_bytes = 0

    def preserve(self, batch: Batch) -> None:
        """Save what `batch` is about to change, in the batch itself where that is small."""
        store = self._source.store
        for cleared_start, cleared_end in batch.cleared:
            for start, end in self._ranges:
                for entries in pages(store, max(start, cleared_start), min(end, cleared_end)):
                    earlier = Batch()
                    self._save(earlier, [key for key, _ in entries])
                    store.commit(earlier)
        self._save(batch, [key for start, end in self._ranges for key in batch.writes if start <= key < end])

    def copy(self) -> None:
        self._size_bytes = copy(self._source, self._target, self._ranges)

    def wind_back(self) -> int:
        """Undo in the copy all that was preserved. Return its size in bytes."""
        target, scratch = self._target, self._scratch
        for entries in pages(scratch.store, *scratch.range):
            target_keys = [target.prefix + key[len(scratch.prefix) :] for key, _ in entries]
            batch = Batch()
            for key, copied, (_, saved) in zip(target_keys, target.store.get_many(target_keys), entries, strict=True):
                former = batch.writes[key] = None if saved == _ABSENT else saved[1:]
                self._size_bytes += self._size_of(key, former) - self._size_of(key, copied)
            target.store.commit(batch)
        scratch.clear()
        return self._size_bytes

    def _save(self, batch: Batch, source_keys: list[bytes]) -> None:
        store = self._source.store
        places = {key: self._scratch.prefix + key[len(self._source.prefix) :] for key in source_keys}
        saved = store.get_many(list(places.values()))
        unsaved = [key for key, earlier in zip(places, saved, strict=True) if earlier is None]
        for key, value in zip(unsaved, store.get_many(unsaved), strict=True):
            batch.put(places[key], _ABSENT if value is None else _PRESENT + value)

    def _size_of(self, target_key: bytes, value: bytes | None) -> int:
        return 0 if value is None else len(target_key) - len(self._target.prefix) + len(value)
