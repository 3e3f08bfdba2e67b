"""Stores in dictionaries, which use every freedom that the Store protocol gives.

Any read may wait, before and after it looks. A page may be short or empty. A commit takes a while, and may fail.
"""

from bisect import bisect_left
from functools import partial

from placemat.runtime.errors import DataLoss, Unavailable
from placemat.storage.errors import ConditionFailed, StoreClosed
from placemat.storage.group import GroupCommit
from placemat.storage.keys import successor
from placemat.storage.store import PAGE_BYTES, PAGE_ENTRIES, UNLIMITED, Page


class SimulatedDisk:
    """What outlives a server: `contents` holds each store's entries.

    `on_step` is told of each moment at which a crash would leave something new.
    """

    def __init__(self, loop, contents):
        self.loop = loop
        self.contents = {name: dict(entries) for name, entries in contents.items()}
        self.on_step = lambda *_: None
        self.trouble = lambda store_name: None
        """Gives the error with which a write fails, if any."""
        self.read_failure_rate = 0
        self.is_shared = loop.random.random() < 0.25
        """Whether the products must allow for other servers, though there are none."""
        self._wait_rate = loop.random.choice([0, 0.1, 0.6])
        self._short_rate = loop.random.choice([0, 0.5])
        self._open = {}

    def after_crash(self):
        return SimulatedDisk(self.loop, self.contents)

    def stores(self):
        return self

    def names(self):
        return sorted(self.contents)

    def create(self, name, place=""):
        self.before_write(name)
        self.contents[name] = {}
        self.on_step("create", name)
        return self.open(name)

    def open(self, name):
        if name not in self.contents:
            raise DataLoss(f"Store {name} is missing.")
        if name not in self._open:
            self._open[name] = _Store(self, name)
        return self._open[name]

    def remove(self, name):
        if store := self._open.pop(name, None):
            store.close()
        self.before_write(name)
        self.contents.pop(name, None)
        self.on_step("remove", name)

    def close(self):
        pass

    def before_write(self, name):
        self.loop.pause(self.loop.delay_seconds())
        if error := self.trouble(name):
            raise error

    def read(self, name, look):
        self._maybe_wait()
        if self.loop.random.random() < self.read_failure_rate:
            raise Unavailable(f"Store {name} failed: it could not be read.")
        found = look()
        self._maybe_wait()
        return found

    def page_length(self, limit):
        random = self.loop.random
        is_short = limit < UNLIMITED and random.random() < self._short_rate
        return random.randrange(min(limit, 6) + 1) if is_short else limit

    def _maybe_wait(self):
        if self.loop.random.random() < self._wait_rate:
            self.loop.pause(self.loop.delay_seconds())


class _Store:
    def __init__(self, disk, name):
        self.name = name
        self.is_shared = disk.is_shared
        self._disk = disk
        self._entries = disk.contents[name]
        self._keys = None
        self._is_closed = False
        self._commits = GroupCommit(self._write_group)

    def get(self, key):
        return self._disk.read(self.name, partial(self._entries.get, key))

    def get_many(self, keys):
        return self._disk.read(self.name, lambda: [self._entries.get(key) for key in keys])

    def scan(self, start, end, reverse=False, limit=PAGE_ENTRIES, max_bytes=PAGE_BYTES):
        return self._disk.read(self.name, partial(self._page, start, end, reverse, self._disk.page_length(limit)))

    def commit(self, batch):
        if self._is_closed:
            raise StoreClosed(f"Store {self.name} has been removed.")
        refusals = []
        self._commits.submit((batch, refusals))
        if refusals:
            raise refusals[0]

    def close(self):
        self._is_closed = True
        self._commits.wait_until_idle()

    def _between(self, start, end):
        if self._keys is None:
            self._keys = sorted(self._entries)
        return self._keys[bisect_left(self._keys, start) : bisect_left(self._keys, end)]

    def _page(self, start, end, reverse, length):
        keys = self._between(start, end)[:: -1 if reverse else 1]
        rest = None if len(keys) <= length else successor(keys[length]) if reverse else keys[length]
        return Page([(key, self._entries[key]) for key in keys[:length]], rest)

    def _write_group(self, group):
        disk, entries = self._disk, self._entries
        disk.before_write(self.name)
        for batch, refusals in group:
            if any(entries.get(key) != expected for key, expected in batch.conditions.items()):
                refusals.append(ConditionFailed(f"A concurrent change to store {self.name} came first."))
                continue
            for key in {key for bounds in batch.cleared for key in self._between(*bounds)}:
                del entries[key]
            for key, value in batch.writes.items():
                if value is None:
                    entries.pop(key, None)
                else:
                    entries[key] = value
            self._keys = None
            disk.on_step("commit", self.name, len(batch.cleared), sorted(batch.writes))
        if disk.loop.random.random() < 0.3:  # Others may read a commit before its caller hears of it.
            disk.loop.pause(disk.loop.delay_seconds())
