"""Writes that are durable in a store's log, but not yet in its table."""

from bisect import bisect_left, insort
from itertools import islice

from placemat.storage.store import Page, page_of


class RecentWrites:
    """A dictionary that can be laid over a scan. None marks a deleted key."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes | None] = {}
        self.logged_bytes = 0
        self._logged_keys = 0
        self.deletions_scanned = 0
        # Sorted only when a scan asks. The keys still missing from it are the last of `values`, by insertion order.
        self._sorted_keys: list[bytes] = []

    def add(self, writes: dict[bytes, bytes | None], size_bytes: int) -> None:
        self.values.update(writes)
        self.logged_bytes += size_bytes
        self._logged_keys += len(writes)

    def size_bytes(self) -> int:
        """An estimate of what is left of the log, as later writes of a key replace earlier ones."""
        return self.logged_bytes * len(self.values) // max(self._logged_keys, 1)

    def overlay(self, page: Page, start: bytes, end: bytes, reverse: bool, limit: int, max_bytes: int) -> Page:
        """Return what a scan should, given the `page` that the table gave for the same arguments."""
        rest = page.rest
        if rest is not None:
            start, end = (rest, end) if reverse else (start, rest)
        keys = self.keys_in_order()
        low = bisect_left(keys, start)
        high = bisect_left(keys, end, low)
        if low == high:
            return page
        if high - low > limit:
            low, high = (high - limit, high) if reverse else (low, low + limit)
            rest = keys[low] if reverse else keys[high]
            start, end = (rest, end) if reverse else (start, rest)

        merged: dict[bytes, bytes | None] = {key: value for key, value in page.entries if start <= key < end}
        for key in keys[low:high]:
            merged[key] = self.values[key]
        ordered = sorted(merged, reverse=reverse)
        values = [merged[key] for key in ordered]
        self.deletions_scanned += values.count(None)
        return page_of(ordered, values, rest, reverse, limit, max_bytes)

    def has_any(self, start: bytes, end: bytes) -> bool:
        keys = self.keys_in_order()
        return bisect_left(keys, start) < bisect_left(keys, end)

    def keys_in_order(self) -> list[bytes]:
        keys = self._sorted_keys
        missing = len(self.values) - len(keys)
        if missing:
            added = islice(reversed(self.values.keys()), missing)
            if missing * 100 < len(keys):
                for key in added:
                    insort(keys, key)
            else:
                keys.extend(added)
                keys.sort()
        return keys
