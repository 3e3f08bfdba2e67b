"""One live database: its schema through time, and its rows in the stores of its instance's partitions.

Its keys, in any store, begin with its id. Next comes that of an object in its schema, or a letter:

    o   the outcomes of recent commits      v   the versions of the schema, in the default partition
    s   sessions, in the default partition  x   commits under way across stores
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Set
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from placemat.geo.ledger import Ledger, ReadMode
from placemat.rpc.call import Call
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import DataLoss, FailedPrecondition, NotFound, ResourceExhausted, StatusError, Unavailable
from placemat.spanner.advice.record import Record
from placemat.spanner.advice.workload import CommitShape, ReadShape
from placemat.spanner.change_streams.feed import Feeds
from placemat.spanner.data.dropped_columns import erase_dropped_columns
from placemat.spanner.data.layout import Layout, Partition, Shard, object_prefix, shard_prefixes
from placemat.spanner.data.migration import Migration, clear_unpublished
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.schemas import Schemas
from placemat.spanner.data.sequences import Counters
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import Versions
from placemat.spanner.expiry import expire_rows
from placemat.spanner.query.statistics import Statistics
from placemat.spanner.schema.expressions import new_engine
from placemat.spanner.schema.model import DEFAULT_PARTITION, Schema
from placemat.spanner.sessions import Sessions
from placemat.spanner.transactions.locks import Cells, Locks, Owner
from placemat.spanner.transactions.read_write import Shared
from placemat.spanner.transactions.registry import Transactions
from placemat.spanner.transactions.snapshot import Snapshot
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
_TIMES = "spanner times"
_HOUSEKEEPING_SECONDS = 5.0
# Each sweep reads all the old versions, so this bounds both that work and how long one outlives its retention.
_SWEEPS_PER_RETENTION = 4
_EXPIRY_INTERVAL_MICROS = 3600 * 1_000_000

_log = logging.getLogger(__name__)


class _Times(Struct, frozen=True):
    """The bounds on a database's timestamps that must survive a restart."""

    ceiling_micros: int = 0
    horizon_micros: int = 0


def begin_history(catalog: Catalog, batch: Batch, database_id: int, micros: int) -> None:
    """Refuse reads from before a time, in a database that has never been opened. Restored rows have no timestamps."""
    catalog.records(_TIMES, _Times).put(batch, str(database_id), _Times(micros, micros))


class Database:
    """Opening one finishes or undoes whatever a crash interrupted, and may wait. Open each only once at a time.

    `database_id` comes from `Catalog.new_id`; under an id not seen before, the schema is `Schema()`. `partitions`
    returns the instance's partitions as they are now, by short id, `default` included. `down` returns the ids of
    those that a fault has taken down.
    """

    def __init__(
        self,
        database_id: int,
        name: str,
        partitions: Callable[[], Mapping[str, Partition]],
        catalog: Catalog,
        clock: Clock,
        down: Callable[[], Set[str]] = frozenset,
    ) -> None:
        self.name = name
        self.last_call: tuple[Ledger, str | ReadShape | CommitShape, Call] | None = None
        """The latest call that travelled, and what it was asked to do."""
        self.record = Record()
        self._prefix = keys.encode([database_id])
        self._partitions = partitions
        self._down = down
        self._catalog = catalog
        self._clock = clock
        self._times = catalog.records(_TIMES, _Times)
        self._times_name = str(database_id)
        self._saved_times = self._times.get(self._times_name) or _Times()

        two_phase = TwoPhaseCommit(self._prefix + _TWO_PHASE)
        two_phase.recover(self._stores())
        default_store = partitions()[DEFAULT_PARTITION].store
        self._engine = cache(partial(new_engine, clock))
        self._counters = Counters(self._prefix, default_store)
        self._schemas = Schemas(self._prefix, default_store, self._lay_out)
        self.timestamps = Timestamps(clock, self._saved_times.ceiling_micros, self._save_times)
        self.statistics = Statistics(lambda: self._schemas.latest)
        times = self._saved_times
        self._versions = Versions(two_phase, times.ceiling_micros, times.horizon_micros, self.statistics.note)
        self._locks = Locks(clock)
        shared = Shared(clock, self.timestamps, self._schemas, self._versions, self._locks)
        self.transactions = Transactions(shared, database_id, self._prefix, self._stores)
        self.feeds = Feeds(shared)
        self._statement_engines: dict[int | None, Engine] = {}
        self.sessions = Sessions(self._prefix, default_store, clock)
        self._clear_unpublished()
        self._next_expiry_micros = 0
        self._reclaiming = fibers.Lock()
        self._housekeeper = fibers.spawn(self._keep_house)

    @property
    def schema(self) -> Schema:
        """The latest version."""
        return self._schemas.latest.schema

    @property
    def layout(self) -> Layout:
        """That of the latest version."""
        return self._schemas.latest

    @property
    def engine(self) -> "Engine":
        return self.engine_for(None)

    def engine_for(self, shuffle_seed: int | None) -> "Engine":
        """With a seed, it shuffles unordered results. The first schema fixes the dialect, before any statement."""
        if shuffle_seed not in self._statement_engines:
            from placemat.sql.engine import Engine, Shuffle  # Too slow to load while the server starts.

            dialect, shuffle = self.schema.dialect, None if shuffle_seed is None else Shuffle(shuffle_seed)
            engine = Engine(dialect, self._clock, shuffle=shuffle, carets=dialect is Dialect.SPANNER)
            self._statement_engines[shuffle_seed] = engine
        return self._statement_engines[shuffle_seed]

    def change_schema(self, schema: Schema) -> int:
        """Make `schema` the latest version, durably, and return its commit timestamp in microseconds.

        It differs from the latest by one statement that concerns existing rows, or by any number that do not, and the
        caller makes one change at a time. If the rows do not allow the change, it raises. After that, or after a crash,
        the old schema is whole. Reads and writes go on meanwhile, as `data.migration` describes.
        """
        layout = self._lay_out(schema)
        owner = Owner((0, 0), self._clock.now_micros())
        owner.calls_running = 1

        def hold(shard: Shard) -> None:
            self._locks.acquire(owner, shard.prefix, Cells({}).add_range(b"", AFTER, ALL_COLUMNS), False)

        def snapshot() -> Snapshot:
            return Snapshot(self._versions, layout, self.timestamps.for_strong_read(), ReadMode.STRONG)

        # A failed change leaves its ids free, and if it could not clear up, part of an index under them.
        self._clear_unpublished()
        try:
            migration = Migration(self._schemas.latest, layout, self.timestamps.now)
            migration.run(snapshot, self._versions.watched, hold)
            micros = self.timestamps.for_commit()
            with self._schemas.publishing(layout, micros) as entry:
                self._versions.commit(micros, migration.edits.stamped(micros), layout.default_home.store, entry)
            return micros
        finally:
            owner.end(FailedPrecondition("The schema change has ended."))
            if self.schema is not schema:
                # On a fiber of its own, as this one may have been cancelled.
                fibers.start(self._clear_unpublished).wait_uninterrupted()

    def expire_rows(self) -> None:
        """Carry out the row deletion policies."""
        for table in self.schema.tables.values():
            if table.deletion_policy:
                expire = partial(expire_rows, self.transactions, table.id, self._down())
                self._attempt(f"Expiring rows of {table.name}", expire)

    def earliest_version_micros(self) -> int:
        """The oldest timestamp that can still be read."""
        return self.transactions.earliest_readable_micros()

    def let_go_of(self, partition: str) -> None:
        """Refuse reads from when a partition had placements, as it is to be deleted, and another may take its name."""
        self._raise_horizon(self._schemas.end_of_use_micros(partition))

    def reclaim(self) -> None:
        """Remove what the retention period no longer covers: old versions, dropped objects and their schemas."""
        with self._reclaiming:
            horizon_micros = self.earliest_version_micros()
            self.timestamps.fence(horizon_micros)
            self._raise_horizon(horizon_micros)
            self._discard_dropped(self._schemas.until(horizon_micros))
            erase_dropped_columns(self._schemas.latest, self._schemas.until(horizon_micros))
            self._schemas.forget_before(horizon_micros)
            for shard in self._schemas.latest.shards():
                self._versions.reclaim(shard)
                fibers.checkpoint()
            self._versions.forget_quiet_shards()
            self._locks.forget_free_shards()
            self.feeds.reclaim()
            self.transactions.reclaim_outcomes()
            self.sessions.expire()

    def close(self) -> None:
        """End its transactions and background work. Stopping the server needs no such call."""
        gone = NotFound(f"Database not found: {self.name}")
        self._versions.gone = gone.message
        self._housekeeper.cancel()
        self.statistics.close()
        self.transactions.end_all(gone)
        self.timestamps.stop(gone)
        with self._reclaiming:
            self._versions.wait_for_commits()

    def discard(self, batch: Batch) -> None:
        """Once the catalog commits `batch`, reclaim everything that this closed database has stored."""
        self._times.delete(batch, self._times_name)
        for store in self._stores():
            self._catalog.discard(batch, store.name, self._prefix)

    def _lay_out(self, schema: Schema) -> Layout:
        engine = partial(self._engine, schema.dialect)
        return Layout(self._prefix, schema, self._partitions(), self._counters, engine)

    def _clear_unpublished(self) -> None:
        self._counters.forget_after(self.schema.last_id)
        clear_unpublished(self._prefix, self.schema, self._stores())

    def _stores(self) -> list[Store]:
        return [partition.store for partition in self._partitions().values()]

    def _raise_horizon(self, micros: int) -> None:
        self._versions.horizon_micros = max(self._versions.horizon_micros, micros)
        self._save_times(self._saved_times.ceiling_micros)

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
                self._attempt("Reclaiming old versions", self.reclaim)
            if self._clock.now_micros() >= self._next_expiry_micros:
                self._next_expiry_micros = self._clock.now_micros() + _EXPIRY_INTERVAL_MICROS
                self.expire_rows()

    def _attempt(self, description: str, chore: Callable[[], None]) -> None:
        try:
            chore()
        except StatusError as error:
            fibers.checkpoint()
            # Other messages may quote a key, which does not belong in a log.
            is_from_store = isinstance(error, Unavailable | DataLoss | ResourceExhausted)
            _log.warning(
                "%s in %s failed. %s", description, self.name, error.message if is_from_store else error.code.name
            )

    def _discard_dropped(self, schemas: Iterable[Schema]) -> None:
        """Hand the catalog whatever one of these consecutive versions has and the next lacks."""
        prefixes: list[bytes] = []
        for old, new in pairwise(schemas):
            object_ids = _keyspace_ids(old)
            dropped_ids = {*object_ids, *old.sequences, *old.change_streams}
            dropped_ids -= {*_keyspace_ids(new), *new.sequences, *new.change_streams}
            prefixes += [object_prefix(self._prefix, dropped_id) for dropped_id in dropped_ids]
            for placement_id in {kept.id for kept in old.placements} - {kept.id for kept in new.placements}:
                for object_id in object_ids:
                    prefixes += shard_prefixes(self._prefix, object_id, placement_id)
        if prefixes:
            batch = Batch()
            for store in self._stores():
                for prefix in prefixes:
                    self._catalog.discard(batch, store.name, prefix)
            self._catalog.commit(batch)


def _keyspace_ids(schema: Schema) -> set[int]:
    return {*(table.storage_id for table in schema.tables.values()), *schema.indexes}
