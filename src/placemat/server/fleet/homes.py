"""Each instance's home: the one server that holds its lease, keeps its state in memory and runs its background jobs.

The first server to be asked about an instance becomes its home. It builds a copy of the products for that instance
alone, a *tenant*, which starts as a whole server does after a crash: it recovers from what is stored. That is all there
is to taking over from a server that has been replaced.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random

from placemat.rpc.control import Control
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.storage.catalog import Catalog, Records, open_catalog_store
from placemat.storage.postgres.servers import Server
from placemat.storage.postgres.stores import PostgresStores
from placemat.storage.store import Store
from placemat.storage.stores import Stores

Build = Callable[[Router, Control, Catalog], None]

NO_INSTANCE = "-"
"""The scope of a tenant that owns nothing."""
# The scope of what a server that ran alone had yet to reclaim, when its data was moved here.
_LEFTOVERS = ""
_INSTANCE_KINDS = ("bigtable instance", "spanner instance")

_log = logging.getLogger(__name__)


class OwnStores:
    """The stores as an instance's tenant sees them. It may read another's, as to restore a backup, but never write."""

    def __init__(self, stores: PostgresStores, scope: str) -> None:
        self._stores = stores
        self._scope = scope
        self.names, self.sizes_bytes, self.close = stores.names, stores.sizes_bytes, stores.close
        self.create, self.remove = stores.create, stores.remove

    def open(self, name: str) -> Store:
        store = self._stores.open(name)
        is_own = self._scope == _LEFTOVERS or not store.place or store.place.startswith(f"{self._scope}/")
        return store if is_own else store.for_reading()


class Tenant:
    def __init__(self, stores: Stores, scope: str, build: Build) -> None:
        self.calls = 0
        self.router = Router()
        self.control = Control(self.router)
        try:
            with self.serving():
                self.catalog = Catalog(stores, scope)
                build(self.router, self.control, self.catalog)
        except Exception:
            self.close()
            raise

    @contextmanager
    def serving(self) -> Iterator[None]:
        """The jobs that are started in this block are the tenant's."""
        fiber = fibers.current()
        former, fiber.group = fiber.group, self
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            fiber.group = former

    def close(self) -> None:
        fibers.current().scheduler.cancel_group(self)


class Homes:
    def __init__(self, stores: PostgresStores, build: Build) -> None:
        self.tenants: dict[str, Tenant] = {}
        self._stores = stores
        self._servers = stores.servers
        self._build = build
        self._elsewhere: dict[str, Server] = {}
        self._moving: dict[str, fibers.Future[None]] = {}
        self._idle: set[str] = set()
        self._random = Random()
        catalog_store = open_catalog_store(stores)
        self._instances = [Records(catalog_store, kind, object, None) for kind in _INSTANCE_KINDS]
        # Instances that have never had a lease, as after `placemat migrate`, are adopted like any without a home.
        self._unclaimed = {_LEFTOVERS, *(name for records in self._instances for name, _ in records.items())}

    def locate(self, instance: str) -> Tenant | Server:
        while (home := self.tenants.get(instance) or self._elsewhere.get(instance)) is None:
            self._move(instance, self._claim).wait()
        return home

    def doubt(self, instance: str) -> None:
        self._elsewhere.pop(instance, None)

    def adopt(self, share: int = 1) -> None:
        """Become home to one in `share` of the instances that have none."""
        holders = self._servers.holders()
        for instance, server in list(self._elsewhere.items()):
            if holders.get(instance) != server.id:
                self.doubt(instance)
        self._unclaimed -= holders.keys()
        # A lease of this server's has no tenant if that failed to start.
        vacant = (None, self._stores.tenure.server_id)
        homeless = {name for name, holder in holders.items() if holder in vacant and name.startswith("projects/")}
        candidates = sorted((homeless | self._unclaimed) - self.tenants.keys())
        for instance in self._random.sample(candidates, -(-len(candidates) // share)):
            try:
                self.locate(instance)
            except StatusError as error:
                fibers.checkpoint()
                _log.warning("%s cannot be opened yet. %s", instance, error.message)

    def release_the_empty(self) -> None:
        """Give up the instances that have been deleted, or were only asked about."""
        existing = {name for records in self._instances for name in records.existing(list(self.tenants))}
        was_idle, self._idle = self._idle, self.tenants.keys() - existing
        for instance in was_idle & self._idle:
            self._move(instance, self._release).wait()

    def _move(self, instance: str, step: Callable[[str], None]) -> fibers.Future[None]:
        """Take a step with a lease, unless one is under way. No caller that gives up can cut it short."""
        if instance not in self._moving:
            self._moving[instance] = fibers.start(partial(self._take_step, instance, step))
        return self._moving[instance]

    def _take_step(self, instance: str, step: Callable[[str], None]) -> None:
        fibers.current().group = None
        try:
            step(instance)
        finally:
            del self._moving[instance]

    def _claim(self, instance: str) -> None:
        holder = self._servers.claim(instance)
        if holder.id == self._stores.tenure.server_id:
            self.tenants[instance] = Tenant(OwnStores(self._stores, instance), instance, self._build)
        else:
            self._elsewhere[instance] = holder

    def _release(self, instance: str) -> None:
        tenant = self.tenants[instance]
        if tenant.calls:
            return
        del self.tenants[instance]  # Later calls wait for this step.
        is_needed = True
        try:
            is_needed = (
                any(records.existing([instance]) for records in self._instances) or tenant.catalog.is_reclaiming()
            )
        finally:
            if is_needed:
                self.tenants[instance] = tenant
        if not is_needed:
            tenant.close()
            self._servers.release(instance)
