"""One live database: its schema through time, and its rows in the stores of its instance's partitions.

Its keys, in any store, begin with its id. Next comes the id of a table or an index (see `data.layout`), or a letter:

    o   the outcomes of recent commits      v   the versions of the schema, in the default partition
    s   sessions, in the default partition  x   commits under way across stores
"""

import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import FailedPrecondition, NotFound, StatusError
from placemat.spanner.data.layout import Partition, Shard, object_prefix, shard_prefixes
from placemat.spanner.data.migration import Migration, clear_unpublished
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.schemas import Schemas
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import Versions
from placemat.spanner.schema.model import DEFAULT_PARTITION, Schema
from placemat.spanner.sessions import Sessions
from placemat.spanner.transactions.locks import Cells, Locks, Owner
from placemat.spanner.transactions.read_write import Shared
from placemat.spanner.transactions.registry import Transactions
from placemat.spanner.transactions.timestamps import Timestamps
from placemat.sql.dialect import Dialect
from placemat.storage import keys
from placemat.storage.catalog import Catalog
from placemat.storage.store import Batch, Store
from placemat.storage.two_phase import TwoPhaseCommit

if TYPE_CHECKING:
    from placemat.sql.engine import Engine

__all__ = ["Database", "Partition"]

_TWO_PHASE = b"x"
_HOUSEKEEPING_SECONDS = 5.0
# Each sweep reads all the old versions, so this bounds both that work and how long one outlives its retention.
_SWEEPS_PER_RETENTION = 4

_log = logging.getLogger(__name__)


class _Times(Struct, frozen=True):
    """The bounds on a database's timestamps that must survive a restart."""

    ceiling_micros: int = 0
    horizon_micros: int = 0


class Database:
    """Opening one finishes or undoes whatever a crash interrupted, and may wait. Open each only once at a time.

    `database_id` comes from `Catalog.new_id`; under an id not seen before, the schema is `Schema()`. `partitions`
    returns the instance's partitions as they are now, by short id, `default` included.
    """

    def __init__(
        self,
        database_id: int,
        name: str,
        partitions: Callable[[], Mapping[str, Partition]],
        catalog: Catalog,
        clock: Clock,
    ) -> None:
        self.name = name
        self._prefix = keys.encode([database_id])
        self._partitions = partitions
        self._catalog = catalog
        self._clock = clock
        self._times = catalog.records("spanner times", _Times)
        self._times_name = str(database_id)
        self._saved_times = self._times.get(self._times_name) or _Times()

        two_phase = TwoPhaseCommit(self._prefix + _TWO_PHASE)
        two_phase.recover(self._stores())
        default_store = partitions()[DEFAULT_PARTITION].store
        self._schemas = Schemas(self._prefix, default_store, partitions)
        self.timestamps = Timestamps(clock, self._saved_times.ceiling_micros, self._save_times)
        self._versions = Versions(two_phase, self._saved_times.ceiling_micros, self._saved_times.horizon_micros)
        self._locks = Locks(clock)
        shared = Shared(clock, self.timestamps, self._schemas, self._versions, self._locks)
        self.transactions = Transactions(shared, database_id, self._prefix, self._stores)
        self.sessions = Sessions(self._prefix, default_store, clock)
        clear_unpublished(self._prefix, self.schema, self._stores())
        self._reclaiming = fibers.Lock()
        self._housekeeper = fibers.spawn(self._keep_house)

    @property
    def schema(self) -> Schema:
        """The latest version."""
        return self._schemas.latest.schema

    @property
    def default_leader(self) -> str:
        return self._schemas.latest.default_home.leader

    @cached_property
    def engine(self) -> "Engine":
        from placemat.sql.engine import Engine  # Too slow to load while the server starts.

        return Engine(Dialect.SPANNER, self._clock)

    def change_schema(self, schema: Schema) -> int:
        """Make `schema` the latest version, durably, and return its commit timestamp in microseconds.

        It may differ from the latest by any number of statements, and the caller makes one change at a time. If the
        rows do not allow the change, it raises FailedPrecondition. After that, or after a crash, the old schema is
        whole. Reads go on meanwhile, writers of the tables concerned wait, and at the end open read-write transactions
        are aborted.
        """
        layout = self._schemas.lay_out(schema)
        owner = Owner((0, 0), self._clock.now_micros())
        owner.calls_running = 1

        def hold(shard: Shard) -> None:
            self._locks.acquire(owner, shard.prefix, Cells({}).add_range(b"", AFTER, ALL_COLUMNS), False)

        # A failed change leaves its ids free, and perhaps part of an index under them.
        clear_unpublished(self._prefix, self.schema, self._stores())
        try:
            migration = Migration(self._schemas.latest, layout, hold, self.timestamps.now())
            migration.run()
            micros = self.timestamps.for_commit()
            with self._schemas.publishing(layout, micros) as entry:
                self._versions.commit(micros, migration.edits.stamped(micros), layout.default_home.store, entry)
        except FailedPrecondition:
            clear_unpublished(self._prefix, self.schema, self._stores())
            raise
        finally:
            owner.end(FailedPrecondition("The schema change has ended."))
        return micros

    def earliest_version_micros(self) -> int:
        """The oldest timestamp that can still be read."""
        return self.transactions.earliest_readable_micros()

    def reclaim(self) -> None:
        """Remove what the retention period no longer covers: old versions, dropped objects and their schemas."""
        with self._reclaiming:
            horizon_micros = self.earliest_version_micros()
            self.timestamps.fence(horizon_micros)
            self._versions.horizon_micros = horizon_micros
            self._save_times(self._saved_times.ceiling_micros)
            self._discard_dropped(self._schemas.until(horizon_micros))
            self._schemas.forget_before(horizon_micros)
            for shard in self._schemas.latest.shards():
                self._versions.reclaim(shard)
                fibers.checkpoint()
            self.transactions.reclaim_outcomes()
            self.sessions.expire()

    def close(self) -> None:
        """End its transactions and background work. Stopping the server needs no such call."""
        gone = NotFound(f"Database not found: {self.name}")
        self._housekeeper.cancel()
        self.transactions.end_all(gone)
        self.timestamps.stop(gone)
        with self._reclaiming:
            self._versions.wait_for_commits()

    def discard(self, batch: Batch) -> None:
        """Once the catalog commits `batch`, reclaim everything that this closed database has stored."""
        self._times.delete(batch, self._times_name)
        for store in self._stores():
            self._catalog.discard(batch, store.name, self._prefix)

    def _stores(self) -> list[Store]:
        return [partition.store for partition in self._partitions().values()]

    def _save_times(self, ceiling_micros: int) -> None:
        self._saved_times = _Times(ceiling_micros, self._versions.horizon_micros)
        batch = Batch()
        self._times.put(batch, self._times_name, self._saved_times)
        self._catalog.store.commit(batch)

    def _keep_house(self) -> None:
        while True:
            fibers.sleep(_HOUSEKEEPING_SECONDS)
            self.transactions.expire_idle()
            overdue_micros = self.earliest_version_micros() - self._versions.horizon_micros
            if overdue_micros * _SWEEPS_PER_RETENTION > self.schema.retention_seconds * 1_000_000:
                try:
                    self.reclaim()
                except StatusError as error:
                    fibers.checkpoint()
                    _log.warning("Reclaiming old versions of %s failed. %s", self.name, error.message)

    def _discard_dropped(self, schemas: list[Schema]) -> None:
        """Hand the catalog whatever one of these consecutive versions has and the next lacks."""
        prefixes: list[bytes] = []
        for old, new in pairwise(schemas):
            object_ids = {*old.tables, *old.indexes}
            prefixes += [object_prefix(self._prefix, dropped) for dropped in object_ids - {*new.tables, *new.indexes}]
            for placement_id in {kept.id for kept in old.placements} - {kept.id for kept in new.placements}:
                for object_id in object_ids:
                    prefixes += shard_prefixes(self._prefix, object_id, placement_id)
        if prefixes:
            batch = Batch()
            for store in self._stores():
                for prefix in prefixes:
                    self._catalog.discard(batch, store.name, prefix)
            self._catalog.commit(batch)
