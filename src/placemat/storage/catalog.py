"""The catalog: durable records of what exists (instances, tables, schemas, operations), in a store of their own.

Data lives in other stores, under key prefixes made from ids that are never reused. So dropping a table of any size is
one small commit here, which deletes its record and notes its prefix as discarded. The bytes go in the background.

Where several servers share a catalog, each sees it through one `Catalog` for each instance that it is home to. That
has the instance's name as its *scope*, and lists only the records under that name unless it is asked for others. So
the code that resumes and tends whatever it finds needs to know nothing of other servers.
"""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Generic, TypeVar

import msgspec

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition, StatusError
from placemat.storage import keys
from placemat.storage.errors import ConditionFailed
from placemat.storage.store import Batch, Store, delete_gradually, pages
from placemat.storage.stores import Stores

T = TypeVar("T")

UNFINISHED_COPY = "unfinished-copy"
"""The name of a store that is present only while the others are being copied in."""

_CATALOG_STORE = "catalog"
_PLACES = "store place"
_UNRECORDED = "unrecorded store"
_DISCARDED = "discarded"
_LAST_ID = keys.encode(["last id"])
_RETRY_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Records(Generic[T]):
    """The records of one kind, by name. `record_type` is anything that msgspec can decode."""

    def __init__(self, store: Store, kind: str, record_type: type[T], scope: str | None) -> None:
        self._store = store
        self._scope = scope
        self._prefix = keys.encode([kind])
        self._decoder = msgspec.msgpack.Decoder(record_type)

    def get(self, name: str) -> T | None:
        stored = self._store.get(self._key(name))
        return None if stored is None else self._decoder.decode(stored)

    def hold(self, batch: Batch, name: str) -> T | None:
        """Like `get`, and `batch` is refused if the record has changed by then, as another server may change it."""
        stored = self._store.get(self._key(name))
        batch.expect(self._key(name), stored)
        return None if stored is None else self._decoder.decode(stored)

    def existing(self, names: list[str]) -> list[str]:
        found = self._store.get_many([self._key(name) for name in names])
        return [name for name, stored in zip(names, found, strict=True) if stored is not None]

    def items(self, name_prefix: str = "", after: str = "") -> Iterator[tuple[str, T]]:
        """Yield, in order of name, the records whose names start with `name_prefix` and sort after `after`."""
        if not name_prefix and self._scope is not None:
            if self._scope > after and (record := self.get(self._scope)) is not None:
                yield self._scope, record
            name_prefix = f"{self._scope}/"
        start = self._key(name_prefix)
        for entries in pages(self._store, max(start, keys.successor(self._key(after))), keys.prefix_end(start)):
            for key, stored in entries:
                yield key[len(self._prefix) :].decode(), self._decoder.decode(stored)

    def count(self, name_prefix: str) -> int:
        start = self._key(name_prefix)
        return sum(map(len, pages(self._store, start, keys.prefix_end(start))))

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

    def __init__(self, stores: Stores, scope: str | None = None) -> None:
        self.stores = stores
        self.scope = scope
        # With a scope, the server has already been here without one.
        self.store = open_catalog_store(stores) if scope is None else stores.open(_CATALOG_STORE)
        self._discarded = self.records(_DISCARDED, _Discarded)
        self._unrecorded = self.records(_UNRECORDED, str)
        self._places = self.records(_PLACES, str)
        self._numbering = fibers.Lock()
        self.changing: Callable[[], AbstractContextManager[object]] = nullcontext
        """A block in which no other server works from a copy of the scope's records. Each commit is made in one."""
        self.changed = fibers.Signal()
        self.commits = 0
        """Tells whoever has read a record whether it may have changed since."""
        batch = Batch()
        for name, store_name in self._unrecorded.items():
            self._unrecorded.delete(batch, name)
            self.discard(batch, store_name)
        if batch.writes:
            self.store.commit(batch)
        self._may_have_discarded = True
        self._has_put_off = False
        fibers.spawn(self._reclaim_forever)

    def records(self, kind: str, record_type: type[T]) -> Records[T]:
        return Records(self.store, kind, record_type, self.scope)

    def own_name(self, name: str) -> str:
        """A record's name within the scope, for a record that is named after no resource."""
        return f"{self.scope or ''}/{name}"

    def commit(self, batch: Batch) -> None:
        with self.changing():
            try:
                self.store.commit(batch)
            finally:
                self.commits += 1
        self._may_have_discarded = True
        self.changed.notify_all()

    def new_id(self) -> int:
        """Return a positive number that no earlier or later call returns."""
        with self._numbering:
            while True:
                last_id = self.store.get(_LAST_ID)
                new_id = int(last_id or 0) + 1
                batch = Batch()
                batch.expect(_LAST_ID, last_id)
                batch.put(_LAST_ID, b"%d" % new_id)
                with suppress(ConditionFailed):
                    self.store.commit(batch)
                    return new_id

    def new_store(self, label: str, place: str, batch: Batch) -> Store:
        """Create the store of the cluster or partition whose full name is `place`.

        Its name starts with `label`, for the sake of whoever looks in the data folder. Unless `batch`, which should
        record the store, is committed, it is removed again at the next start.
        """
        readable = re.sub(r"[^a-z0-9]+", "-", label.lower())[:120].strip("-")
        name = f"{readable}-{self.new_id()}"
        pending = Batch()
        self._places.put(pending, name, place)
        self._unrecorded.put(pending, self.own_name(name), name)
        self._unrecorded.delete(batch, self.own_name(name))
        self.store.commit(pending)
        return self.stores.create(name, place)

    def discard(self, batch: Batch, store_name: str, prefix: bytes = b"") -> None:
        """Once `batch` commits, reclaim the keys that start with `prefix`, or with no prefix, the whole store."""
        self._discarded.put(batch, self.own_name(f"{store_name}/{prefix.hex()}"), _Discarded(store_name, prefix))

    def is_reclaiming(self) -> bool:
        return any(self._discarded.items())

    def _reclaim_forever(self) -> None:
        while True:
            while not self._may_have_discarded:
                if not self.changed.wait(_RETRY_SECONDS if self._has_put_off else None):
                    break
            self._may_have_discarded = self._has_put_off = False
            # A whole store sorts before its prefixes, which are then gone with it.
            with self._putting_off():
                for name, discarded in self._discarded.items():
                    with self._putting_off():
                        self._reclaim(name, discarded)

    @contextmanager
    def _putting_off(self) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            fibers.checkpoint()  # Raises again if the error was the server's stop.
            self._has_put_off = True
            _log.warning("Dropped data will be reclaimed later. %s", error.message)

    def _reclaim(self, name: str, discarded: _Discarded) -> None:
        batch = Batch()
        if not discarded.prefix:
            self._places.delete(batch, discarded.store)
            self.stores.remove(discarded.store)
        elif discarded.store in self.stores.names():
            delete_gradually(self.stores.open(discarded.store), discarded.prefix, keys.prefix_end(discarded.prefix))
        self._discarded.delete(batch, name)
        self.store.commit(batch)


def open_catalog_store(stores: Stores) -> Store:
    existing = stores.names()
    if UNFINISHED_COPY in existing:
        raise FailedPrecondition("This data is an unfinished copy. Run the command that was making it again.")
    if existing and _CATALOG_STORE not in existing:
        raise DataLoss(f"Store {_CATALOG_STORE} is missing.")
    return stores.open(_CATALOG_STORE) if existing else stores.create(_CATALOG_STORE)


def places_of_stores(stores: Stores) -> dict[str, str]:
    """The cluster or partition of each store, for a copy of them all. One that is in use and is missing raises."""
    catalog_store = open_catalog_store(stores)
    places = dict(Records(catalog_store, _PLACES, str, None).items())
    coming = {name for _, name in Records(catalog_store, _UNRECORDED, str, None).items()}
    going = {each.store for _, each in Records(catalog_store, _DISCARDED, _Discarded, None).items() if not each.prefix}
    if missing := places.keys() - coming - going - set(stores.names()):
        raise DataLoss(f"Store {min(missing)} is missing.")
    return places
