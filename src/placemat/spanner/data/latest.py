"""The latest records of the few rows that transactions are working on.

A transaction reads a row, checks it again for its write, and once more moves it among the old versions. Each of those
would be a call to the store, and on PostgreSQL a round trip. So what a small look-up finds is kept until a commit
writes that key. Only one server has a database open, so no other commit can.
"""

from typing import Final, final

from placemat.runtime import fibers
from placemat.storage.store import PAGE_ENTRIES, Store

_MAX_KEYS: Final = 2048
_MAX_RECORD_BYTES: Final = 2048
_SMALL_LOOKUP_KEYS: Final = 16


def fetch(store: Store, keys: list[bytes]) -> list[bytes | None]:
    if len(keys) <= 1:
        return [store.get(key) for key in keys]
    found = store.get_many(keys[:PAGE_ENTRIES])
    for offset in range(PAGE_ENTRIES, len(keys), PAGE_ENTRIES):
        fibers.share_time()
        found += store.get_many(keys[offset : offset + PAGE_ENTRIES])
    return found


@final
class LatestRecords:
    def __init__(self) -> None:
        self._kept: dict[bytes, object] = {}
        """By stored key: the record, None if there is none, or while it is being fetched, the list that will get it."""

    def get(self, store: Store, keys: list[bytes]) -> list[bytes | None]:
        kept = self._kept
        if len(keys) > _SMALL_LOOKUP_KEYS:
            return fetch(store, keys)
        if len(kept) > _MAX_KEYS:
            kept.clear()
        found: list[bytes | None] = []
        missing: list[int] = []
        for key in keys:
            record = kept.get(key, found)
            if record is None or isinstance(record, bytes):
                found.append(record)
            else:
                kept[key] = found
                missing.append(len(found))
                found.append(None)
        for number, record in enumerate(fetch(store, [keys[at] for at in missing])):
            at = missing[number]
            found[at] = record
            # A commit that ended during the fetch has taken the mark away, as the record may be from before it.
            if kept.get(keys[at]) is found:
                if record is None or len(record) <= _MAX_RECORD_BYTES:
                    kept[keys[at]] = record
                else:
                    del kept[keys[at]]
        return found

    def forget(self, written: dict[bytes, bytes | None]) -> None:
        """Call this when a commit has ended, however it has, and before anything that waits for it goes on."""
        kept = self._kept
        for key in written if len(written) <= len(kept) else [key for key in kept if key in written]:
            kept.pop(key, None)
