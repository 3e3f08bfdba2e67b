"""Serializable read-write transactions, by two-phase locking.

Reads lock what they touch, see the latest committed rows, and have the transaction's own edits laid over them. Nothing
is written, or locked for writing, until the commit:

    apply the mutations ─► lock every edit ─► take a timestamp ─► write to the stores ─► release the locks
    └──────────── an older transaction may still abort it ────┘
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Final

from msgspec import Struct, msgpack

from placemat.geo.ledger import Ledger, ReadMode
from placemat.geo.regions import round_trip_ms
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Aborted, Cancelled, DeadlineExceeded, FailedPrecondition, InvalidArgument
from placemat.spanner.data import records, spans, versions
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, Edits, ShardEdits
from placemat.spanner.data.layout import Keyspace, Layout, Shard
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.schemas import Schemas
from placemat.spanner.data.spans import Page
from placemat.spanner.data.versions import Versions
from placemat.spanner.data.writer import MAX_MUTATIONS, Changed, Mutation, Writer
from placemat.spanner.transactions.locks import Cells, Locks, Owner
from placemat.spanner.transactions.timestamps import Timestamps
from placemat.sql.catalog import Row

INTERRUPTIONS: Final = (Aborted, Cancelled, DeadlineExceeded)
"""These befall a call or a transaction, and say nothing about the statement or the mutations that it was running."""
LAST_STATEMENT: Final = "an earlier one was marked as the last of the transaction"

Mutations = Callable[[Layout], Iterable[Mutation]]
"""Mutations mean something only under a schema, and a retry may have another."""


class Shared(Struct, frozen=True):
    """What all the transactions of a database have in common."""

    clock: Clock
    timestamps: Timestamps
    schemas: Schemas
    versions: Versions
    locks: Locks


class Outcome(Struct, frozen=True, array_like=True):
    commit_micros: int
    mutation_count: int


class ReadWrite:
    """If it has an `outcome_key`, its commit stores its `Outcome` there, for a client that missed the answer."""

    def __init__(self, shared: Shared, age: tuple[int, int], outcome_key: bytes | None = None) -> None:
        self.shared = shared
        self.layout = shared.schemas.at(shared.timestamps.now())
        self.owner = Owner(age, shared.clock.now_micros())
        self.edits = Edits()
        self.outcome: Outcome | None = None
        self.changing = fibers.Lock()
        """Held by each DML request and by the commit, so that they run one at a time."""
        self.statements_run = 0
        self.no_more_statements: str | None = None
        """Why only a commit or a rollback may follow, if so."""
        self._outcome_key = outcome_key
        self._mutation_count = 0

    def __enter__(self) -> None:
        """Note that a call is using the transaction, which is therefore not idle."""
        self.check()
        self.owner.calls_running += 1

    def __exit__(self, *exception: object) -> None:
        self.owner.calls_running -= 1
        self.owner.last_active_micros = self.shared.clock.now_micros()

    def check(self) -> None:
        if not self.shared.schemas.is_current(self.layout) and not self.owner.is_sealed:
            self.owner.end(Aborted("The transaction was aborted because the schema changed."))
        self.owner.check()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Leave no trace of a statement that fails, other than its locks."""
        mutation_count = self._mutation_count
        try:
            with self.edits.all_or_nothing():
                yield
        except Exception:
            self._mutation_count = mutation_count
            raise

    def write(self, reader: Reader, mutation: Mutation, returned_columns: int, max_mutations: int) -> list[Changed]:
        """Apply what a DML statement has worked out through `reader`. The checks that it needs count as one step."""
        with self._writing(reader, max_mutations) as (writer, checks):
            changed = writer.apply(mutation, returned_columns)
        reader.ledger.read(ReadMode.LOCKING, *checks.visited - reader.visited)
        return changed

    def commit(self, mutations: Mutations, ledger: Ledger) -> Outcome:
        """Commit, or fail and leave no trace. Either way the transaction is over."""
        with self.changing:
            if self.outcome is not None:
                return self.outcome
            try:
                with self:
                    self.outcome = self._commit(mutations, ledger)
                    return self.outcome
            finally:
                state = "failed to commit" if self.outcome is None else "already been committed"
                self.owner.end(FailedPrecondition(f"The transaction has {state}."))
                self.edits = Edits()

    def roll_back(self) -> None:
        if self.owner.is_sealed:
            raise FailedPrecondition("Cannot roll back a transaction after its commit.")
        self.owner.end(FailedPrecondition("The transaction has been rolled back."))
        self.edits = Edits()

    @contextmanager
    def _writing(self, reader: Reader, max_mutations: int) -> Iterator[tuple[Writer, Reader]]:
        checks = Reader(LockingSource(self), Ledger(reader.ledger.region), reader.visited)
        writer = Writer(checks, self.edits, self.shared.timestamps.now(), max_mutations)
        try:
            yield writer, checks
            writer.finish()
        except Exception:
            reader.ledger.read(ReadMode.LOCKING, *checks.visited - reader.visited)
            raise
        self._mutation_count += writer.mutation_count

    def _commit(self, mutations: Mutations, ledger: Ledger) -> Outcome:
        shared, edits = self.shared, self.edits
        with self._writing(Reader(LockingSource(self), ledger), MAX_MUTATIONS) as (writer, checks):
            for mutation in mutations(self.layout):
                writer.apply(mutation)
                fibers.checkpoint()
        for shard, shard_edits in edits.by_shard.items():
            shared.locks.acquire(self.owner, shard.prefix, self._cells_written(shard, shard_edits), True)

        micros = shared.timestamps.for_commit()
        self.check()
        self.owner.is_sealed = True
        outcome = Outcome(micros, self._mutation_count)
        homes = [shard.home for shard in edits.by_shard]
        # A partition that was only checked takes part too: its answer must hold until the decision.
        ledger.commit(checks.visited.union(home.site for home in homes))
        if homes:
            coordinator = min(homes, key=lambda home: round_trip_ms(ledger.region, home.leader)).store
            note = None if self._outcome_key is None else (self._outcome_key, msgpack.encode(outcome))
            shared.versions.commit(micros, edits.stamped(micros), coordinator, note)
        return outcome

    def _cells_written(self, shard: Shard, edits: ShardEdits) -> Cells:
        cells = Cells({key: edit.columns for key, edit in edits.by_key.items()})
        keyspace = shard.keyspace
        if keyspace.table.id in self.edits.stamped_columns:
            # A key that holds the commit timestamp is not known yet, so lock all that it could turn out to be.
            now_nanos = self.shared.timestamps.now() * 1000
            for edit in edits.by_key.values():
                if edit.row is not None and COMMIT_TIMESTAMP in (values := keyspace.key_values(edit.row)):
                    at = values.index(COMMIT_TIMESTAMP)
                    first, last = (*values[:at], now_nanos), values[:at]
                    if keyspace.descending[at]:
                        first, last = last, first
                    span = spans.between(keyspace, first, True, last, True)
                    cells.add_range(span.start, span.end, ALL_COLUMNS)
        return cells


class LockingSource:
    """A transaction's view of the shards. An `exclusive` one locks for writing too, as FOR UPDATE asks."""

    mode = ReadMode.LOCKING

    def __init__(self, transaction: ReadWrite, exclusive: bool = False) -> None:
        self.layout = transaction.layout
        self._transaction = transaction
        self._locks = transaction.shared.locks
        self._exclusive = exclusive

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]:
        transaction = self._transaction
        self._lock(shard, lambda: Cells(dict.fromkeys(keys, columns)))
        rows = versions.get_latest(shard, keys)
        # Had it been aborted meanwhile, these rows would have been read without their locks.
        transaction.check()
        edits = transaction.edits.by_shard.get(shard)
        return rows if edits is None else edits.over_rows(keys, rows)

    def scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        transaction = self._transaction
        self._lock(shard, lambda: Cells({}).add_range(start, end, columns))
        pages = versions.scan_latest(shard, start, end, reverse, first_limit)
        edits = transaction.edits.by_shard.get(shard)
        for page in pages if edits is None else edits.over_pages(pages, start, end, reverse):
            transaction.check()
            yield page
        transaction.check()

    def check_readable(self, keyspace: Keyspace, columns: int) -> None:
        stamped = self._transaction.edits.stamped_columns.get(keyspace.table.id)
        if stamped and stamped & (columns | records.column_set(part.column_id for part in keyspace.key)):
            raise InvalidArgument(
                f"{keyspace.name} cannot be read, as this transaction has written a pending commit timestamp to it."
            )

    def _lock(self, shard: Shard, cells: Callable[[], Cells]) -> None:
        owner = self._transaction.owner
        self._locks.acquire(owner, shard.prefix, cells(), False)
        if self._exclusive:
            self._locks.acquire(owner, shard.prefix, cells(), True)
