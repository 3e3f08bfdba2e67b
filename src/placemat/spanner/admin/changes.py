"""Admin calls change the catalog one at a time, so that what a call has checked still holds when it commits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from placemat.runtime import fibers
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch


class Change:
    """One atomic commit to the catalog. A call adds its operation to `batch`, beside what the operation reports."""

    def __init__(self) -> None:
        self.batch = Batch()
        self.once_committed: list[Callable[[], object]] = []


class Changes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.lock = fibers.Lock()

    @contextmanager
    def begin(self, validate_only: bool = False) -> Iterator[Change]:
        """Leaving the block commits the change, unless by an exception or with `validate_only`. Blocks do not nest."""
        with self.lock:
            change = Change()
            yield change
            if validate_only:
                return
            if change.batch.writes:
                self._catalog.commit(change.batch)
            for step in change.once_committed:
                step()
