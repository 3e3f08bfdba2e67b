"""The Store protocol: an ordered map of bytes, read and written in batches.

Each single call sees one state of the store, and that state is durable. Any call may suspend the calling fiber.
"""

from collections.abc import Iterator
from typing import Final, Protocol

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition
from placemat.storage.keys import successor

Entry = tuple[bytes, bytes]

FORMAT_VERSION: Final = 3
"""Covers the engines' tables, and all that the products keep in them."""
_OLDEST_FORMAT_VERSION: Final = 2
"""Each version since has only added kinds of key, so older data is read as it is."""

PAGE_ENTRIES: Final = 1024
PAGE_BYTES: Final = 1 << 20
AFTER_EVERY_KEY: Final = b"\xff" * (1 << 16)
UNLIMITED: Final = 1 << 60  # As both limits of a scan, it gives the whole range in one page.


class Batch:
    """Changes that a store applies all together or not at all, with the effect of making them in the order given."""

    def __init__(self) -> None:
        # The ranges are cleared first; then each key takes its value, or is deleted if that is None.
        self.cleared: list[tuple[bytes, bytes]] = []
        self.writes: dict[bytes, bytes | None] = {}
        self.conditions: dict[bytes, bytes | None] = {}

    def put(self, key: bytes, value: bytes) -> None:
        self.writes[key] = value

    def delete(self, key: bytes) -> None:
        self.writes[key] = None

    def delete_range(self, start: bytes, end: bytes) -> None:
        """Delete from `start` up to but not including `end`. It costs a store far more than deleting one key."""
        self.writes = {key: value for key, value in self.writes.items() if not start <= key < end}
        self.cleared.append((start, end))

    def expect(self, key: bytes, value: bytes | None) -> None:
        """Apply the batch only if `key` holds `value` just before it; None means that the key is absent."""
        self.conditions[key] = value

    def extend(self, later: "Batch") -> None:
        """Append the changes of `later`, without its conditions."""
        for start, end in later.cleared:
            self.delete_range(start, end)
        self.writes.update(later.writes)

    def changes(self, key: bytes) -> bool:
        return key in self.writes or any(start <= key < end for start, end in self.cleared)

    def size_bytes(self) -> int:
        size = 0
        for key, value in self.writes.items():
            size += len(key) if value is None else len(key) + len(value)
        return size


class Page:
    """The leading entries of a range, in the order asked for.

    `rest` is None if the range is exhausted. Otherwise it is the bound from which to go on: the next start of a
    forward scan, or the next end of a reverse one. A page with a `rest` may be short, even empty.
    """

    def __init__(self, entries: list[Entry], rest: bytes | None) -> None:
        self.entries = entries
        self.rest = rest


class Store(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_shared(self) -> bool:
        """Whether other servers may write to the store too, so that a commit must state what it relies on."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        """Return the value of each key, in order."""

    def scan(
        self, start: bytes, end: bytes, reverse: bool = False, limit: int = PAGE_ENTRIES, max_bytes: int = PAGE_BYTES
    ) -> Page:
        """Read from `start` up to but not including `end`, stopping at `limit` entries or soon after `max_bytes`."""

    def commit(self, batch: Batch) -> None:
        """Apply `batch`, and return once it is durable and visible. Cancelling the caller does not interrupt it.

        Batches take effect in the order in which `commit` is called.
        """

    def close(self) -> None: ...


def page_of(
    keys: list[bytes], values: list[bytes | None], rest: bytes | None, reverse: bool, limit: int, max_bytes: int
) -> Page:
    """Cut a page from keys that are in the order asked for. A value of None is a deletion, and is left out."""
    entries: list[Entry] = []
    size_bytes = 0
    for index, key in enumerate(keys):
        value = values[index]
        if value is not None:
            if len(entries) == limit or size_bytes >= max_bytes:
                return Page(entries, successor(key) if reverse else key)
            entries.append((key, value))
            size_bytes += len(value)
    return Page(entries, rest)


def check_format(subject: str, version: int) -> None:
    if not _OLDEST_FORMAT_VERSION <= version <= FORMAT_VERSION:
        raise FailedPrecondition(
            f"{subject} has format version {version}, and this Placemat reads {_OLDEST_FORMAT_VERSION} to "
            f"{FORMAT_VERSION}."
        )


def pages(
    store: Store, start: bytes, end: bytes, reverse: bool = False, first_limit: int = PAGE_ENTRIES
) -> Iterator[list[Entry]]:
    """Stream a range as non-empty lists of entries, letting other calls run in between.

    Commits may land between two pages. A caller that expects to stop early passes a small `first_limit`; the pages
    grow from there.
    """
    limit = min(first_limit, PAGE_ENTRIES)
    while True:
        page = store.scan(start, end, reverse, limit)
        if page.entries:
            yield page.entries
        if page.rest is None:
            return
        if reverse:
            end = page.rest
        else:
            start = page.rest
        limit = min(limit * 4, PAGE_ENTRIES)
        fibers.checkpoint()


def first_entry(store: Store, start: bytes, end: bytes, reverse: bool = False) -> Entry | None:
    page = store.scan(start, end, reverse, 1)
    while not page.entries and page.rest is not None:
        page = store.scan(start, page.rest, True) if reverse else store.scan(page.rest, end)
    return page.entries[0] if page.entries else None


def delete_gradually(store: Store, start: bytes, end: bytes) -> None:
    """Delete a range in small commits, between which the store's other writers get their turn."""
    rest: bytes | None = start
    while rest is not None:
        fibers.checkpoint()
        page = store.scan(rest, end, limit=4 * PAGE_ENTRIES)
        if page.entries:
            batch = Batch()
            batch.delete_range(rest, page.rest or end)
            store.commit(batch)
        rest = page.rest
