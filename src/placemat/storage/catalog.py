"""The catalog: durable records of what exists (instances, tables, schemas, operations), in a store of their own.

Data lives in other stores, under key prefixes made from ids that are never reused. So dropping a table of any size is
one small commit here, which deletes its record and notes its prefix as discarded. The bytes go in the background.
"""

import logging
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, StatusError
from placemat.storage import keys
from placemat.storage.store import Batch, Store, delete_gradually, pages
from placemat.storage.stores import Stores

T = TypeVar("T")

_CATALOG_STORE = "catalog"
_LAST_ID = keys.encode(["last id"])

_log = logging.getLogger(__name__)


class Records(Generic[T]):
    """The records of one kind, by name. `record_type` is anything that msgspec can decode."""

    def __init__(self, store: Store, kind: str, record_type: type[T]) -> None:
        self._store = store
        self._prefix = keys.encode([kind])
        self._decoder = msgspec.msgpack.Decoder(record_type)

    def get(self, name: str) -> T | None:
        stored = self._store.get(self._key(name))
        return None if stored is None else self._decoder.decode(stored)

    def items(self, name_prefix: str = "", after: str = "") -> Iterator[tuple[str, T]]:
        """Yield, in order of name, the records whose names start with `name_prefix` and sort after `after`."""
        start = self._key(name_prefix)
        for entries in pages(self._store, max(start, keys.successor(self._key(after))), keys.prefix_end(start)):
            for key, stored in entries:
                yield key[len(self._prefix) :].decode(), self._decoder.decode(stored)

    def put(self, batch: Batch, name: str, record: T) -> None:
        batch.put(self._key(name), msgspec.msgpack.encode(record))

    def delete(self, batch: Batch, name: str) -> None:
        batch.delete(self._key(name))

    def _key(self, name: str) -> bytes:
        return self._prefix + name.encode()


class _Discarded(msgspec.Struct, frozen=True):
    store: str
    prefix: bytes  # Empty for the whole store.


class Catalog:
    """Callers gather changes to any kinds of record in one `Batch`, and `commit` it."""

    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        existing = stores.names()
        if existing and _CATALOG_STORE not in existing:
            raise DataLoss(f"Store {_CATALOG_STORE} is missing from the data folder.")
        self.store = stores.open(_CATALOG_STORE) if existing else stores.create(_CATALOG_STORE)
        self._last_id = int(self.store.get(_LAST_ID) or 0)
        self._discarded = self.records("discarded", _Discarded)
        self.changed = fibers.Signal()
        self._may_have_discarded = True
        fibers.spawn(self._reclaim_forever)

    def records(self, kind: str, record_type: type[T]) -> Records[T]:
        return Records(self.store, kind, record_type)

    def commit(self, batch: Batch) -> None:
        self.store.commit(batch)
        self._may_have_discarded = True
        self.changed.notify_all()

    def new_id(self) -> int:
        """Return a positive number that no earlier or later call returns."""
        self._last_id += 1
        new_id = self._last_id
        batch = Batch()
        batch.put(_LAST_ID, b"%d" % new_id)
        self.store.commit(batch)
        return new_id

    def new_store(self, label: str) -> Store:
        """Create a store whose name, for the sake of whoever looks in the data folder, starts with `label`."""
        readable = re.sub(r"[^a-z0-9]+", "-", label.lower())[:120].strip("-")
        return self.stores.create(f"{readable}-{self.new_id()}")

    def discard(self, batch: Batch, store_name: str, prefix: bytes = b"") -> None:
        """Once `batch` commits, reclaim the keys that start with `prefix`, or with no prefix, the whole store."""
        self._discarded.put(batch, f"{store_name}/{prefix.hex()}", _Discarded(store_name, prefix))

    def _reclaim_forever(self) -> None:
        while True:
            while not self._may_have_discarded:
                self.changed.wait()
            self._may_have_discarded = False
            # A whole store sorts before its prefixes, which are then gone with it.
            for name, discarded in self._discarded.items():
                try:
                    self._reclaim(name, discarded)
                except StatusError as error:
                    fibers.checkpoint()  # Raises again if the error was the server's stop.
                    _log.warning("Dropped data will be reclaimed after the next change. %s", error.message)

    def _reclaim(self, name: str, discarded: _Discarded) -> None:
        if not discarded.prefix:
            self.stores.remove(discarded.store)
        elif discarded.store in self.stores.names():
            delete_gradually(self.stores.open(discarded.store), discarded.prefix, keys.prefix_end(discarded.prefix))
        batch = Batch()
        self._discarded.delete(batch, name)
        self.store.commit(batch)
