"""One row's marks during one commit, as a sorted map by name. `journal` says what names and marks mean.

    row's prefix, "p"       a *pack*: its latest stamp, and then a MessagePack map of marks
    row's prefix, name      a *loose* mark

Storing a key costs far more than making a mark, so new marks go into the pack. One that grows too large to rewrite at
each commit is turned into loose marks. A packed mark is later than a loose one of the same name, and so hides it.
"""

from bisect import bisect_left, insort
from typing import Final, final

import msgspec

from placemat.bigtable.edits import STAMP_BYTES
from placemat.storage import keys
from placemat.storage.store import UNLIMITED, Batch, Entry, Store, first_entry

PACK: Final = b"p"
"""Every name sorts after this."""
MAX_PACK_BYTES = 4096

_PACKED: Final = msgspec.msgpack.Decoder(dict[bytes, bytes])


@final
class RowMarks:
    """With no `store`, the row has no loose marks. Packed ones up to `folded` are dropped."""

    def __init__(self, store: Store | None, prefix: bytes, pack: bytes | None, folded: bytes) -> None:
        self._store = store
        self._prefix = prefix
        self._has_pack = pack is not None
        self._is_changed = False
        # None hides a loose mark that has been removed.
        self._marks: dict[bytes, bytes | None] = {}
        # Sorted at the first scan. Most writes make none.
        self._names: list[bytes] | None = None
        if pack is not None and pack[:STAMP_BYTES] > folded:
            for name, mark in _PACKED.decode(pack[STAMP_BYTES:]).items():
                if mark[:STAMP_BYTES] > folded:
                    self._marks[name] = mark

    def get(self, name: bytes) -> bytes | None:
        if name in self._marks or self._store is None:
            return self._marks.get(name)
        return self._store.get(self._prefix + name)

    def put(self, name: bytes, mark: bytes | None) -> None:
        if self._names is not None and name not in self._marks:
            insort(self._names, name)
        self._marks[name] = mark
        self._is_changed = True

    def under(self, name_prefix: bytes) -> list[Entry]:
        return self.between(name_prefix, keys.prefix_end(name_prefix))

    def between(self, start: bytes, end: bytes) -> list[Entry]:
        prefix, names = self._prefix, self._names
        if names is None:
            names = self._names = sorted(self._marks)
            loose = keys.successor(prefix + PACK)
            if self._store is not None and first_entry(self._store, loose, keys.prefix_end(prefix)) is None:
                self._store = None  # One look spares several for each edit.
        found: dict[bytes, bytes | None] = {}
        if self._store is not None:
            for key, value in self._store.scan(prefix + start, prefix + end, False, UNLIMITED, UNLIMITED).entries:
                found[key[len(prefix) :]] = value
        for name in names[bisect_left(names, start) : bisect_left(names, end)]:
            found[name] = self._marks[name]
        return [(name, mark) for name, mark in found.items() if mark is not None]

    def save(self, batch: Batch) -> None:
        if not self._is_changed:
            return
        kept: dict[bytes, bytes] = {}
        latest, size_bytes = b"", 0
        for name, mark in self._marks.items():
            if mark is not None:
                kept[name] = mark
                latest = max(latest, mark)
                size_bytes += len(name) + len(mark)
            elif self._store is not None:
                batch.delete(self._prefix + name)
        if 0 < size_bytes <= MAX_PACK_BYTES:
            batch.put(self._prefix + PACK, latest[:STAMP_BYTES] + msgspec.msgpack.encode(kept))
            return
        if self._has_pack:
            batch.delete(self._prefix + PACK)
        for name, mark in kept.items():
            batch.put(self._prefix + name, mark)
