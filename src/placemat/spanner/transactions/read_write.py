"""Read-write transactions.

Under the default isolation they use two-phase locking: reads lock what they touch and see the latest committed rows.
Under the others they read one snapshot, fixed by their first read, and are validated at the end (see `history`).
Either way a transaction sees its own edits, and nothing is written, or locked for writing, until the commit:

    apply the mutations ─► lock every edit ─► take a timestamp, validate ─► write to the stores ─► release the locks
    └──────────────── an older transaction may still abort it ─────────┘
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Final

from msgspec import msgpack

from placemat.geo.ledger import Ledger
from placemat.geo.regions import round_trip_ms
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Aborted, Cancelled, DeadlineExceeded, FailedPrecondition, StatusError, Unavailable
from placemat.spanner.change_streams.capture import ANONYMOUS, Capture
from placemat.spanner.data import spans
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, EVERY_STATEMENT, Edits, ShardEdits
from placemat.spanner.data.layout import Home, Layout, Shard
from placemat.spanner.data.reader import Checks, Reader
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.schemas import Schemas
from placemat.spanner.data.versions import Versions
from placemat.spanner.data.writer import MAX_MUTATIONS, Changed, Mutation, Writer
from placemat.spanner.transactions.history import CellsByShard, History, cells_of
from placemat.spanner.transactions.identity import Outcome
from placemat.spanner.transactions.locks import Cells, Locks, Owner
from placemat.spanner.transactions.sources import EXCLUSIVE, SHARED, VALIDATED, TransactionSource
from placemat.spanner.transactions.timestamps import Timestamps
from placemat.sql.values.times import TIMESTAMP_MAX

INTERRUPTIONS: Final = (Aborted, Cancelled, DeadlineExceeded, Unavailable)
"""These befall a call or a transaction, and say nothing about the statement or the mutations that it was running."""
LAST_STATEMENT: Final = "an earlier one was marked as the last of the transaction"

Mutations = Callable[[Layout], Iterable[Mutation]]
"""Mutations mean something only under a schema, and a retry may have another."""


class Purpose(IntEnum):
    """Why a transaction reads."""

    QUERY = 0
    FOR_UPDATE = 1
    DML = 2
    CHECK = 3
    """To see that a write is allowed, and to keep its indexes."""


_SOLE: Final = SHARED | EXCLUSIVE
_COMMITTED: Final = FailedPrecondition("The transaction has already been committed.")
_FAILED: Final = FailedPrecondition("The transaction has failed to commit.")


class Isolation(IntEnum):
    SERIALIZABLE = 0
    SERIALIZABLE_OPTIMISTIC = 1
    REPEATABLE_READ = 2
    REPEATABLE_READ_PESSIMISTIC = 3


CLAIMS: Final = {
    Isolation.SERIALIZABLE: [SHARED, _SOLE, SHARED, SHARED],
    Isolation.SERIALIZABLE_OPTIMISTIC: [VALIDATED, VALIDATED, VALIDATED, VALIDATED],
    Isolation.REPEATABLE_READ: [0, VALIDATED, VALIDATED, VALIDATED],
    Isolation.REPEATABLE_READ_PESSIMISTIC: [0, _SOLE | VALIDATED, _SOLE | VALIDATED, VALIDATED],
}
"""What a read claims, by its `Purpose`."""


class Shared:
    """What all the transactions of a database have in common."""

    def __init__(
        self, clock: Clock, timestamps: Timestamps, schemas: Schemas, versions: Versions, locks: Locks
    ) -> None:
        self.clock = clock
        self.timestamps = timestamps
        self.schemas = schemas
        self.versions = versions
        self.locks = locks
        self.history = History()
        self.last_change_micros = 0
        """Of the latest commit that may have written to a change stream."""
        self.changes_recorded = fibers.Signal()


class _Statement:
    """Leaves no trace of a statement that fails, other than its locks."""

    def __init__(self, transaction: "ReadWrite") -> None:
        self._transaction = transaction
        self._edits = transaction.edits
        self._mutation_count = transaction.mutation_count

    def __enter__(self) -> None:
        self._edits.begin_statement(self._transaction.open_calls > 1)

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._edits.end_statement(error is not None)
        if error is not None:
            self._transaction.mutation_count = self._mutation_count


class ReadWrite:
    """If it has an `outcome_key`, its commit stores its `Outcome` there, for a client that missed the answer."""

    def __init__(
        self,
        shared: Shared,
        age: tuple[int, int],
        isolation: Isolation = Isolation.SERIALIZABLE,
        outcome_key: bytes | None = None,
    ) -> None:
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
        self.depends_on: CellsByShard = {}
        """What it has read from its snapshot, and needs to be unchanged at its commit."""
        self.table_ids: set[int] = set()
        """The tables that it has read or written."""
        self.open_calls = 0
        self._isolation = isolation
        self._snapshot_micros: int | None = None
        self._outcome_key = outcome_key
        self.mutation_count = 0
        self.origin = ANONYMOUS

    def __enter__(self) -> None:
        """Note that a call is using the transaction, which is therefore not idle."""
        self.check()
        if self.layout is not (latest := self.shared.schemas.latest) and not self.owner.is_sealed:
            if self.open_calls:  # Those still need the old version, and this one must not run under it.
                self._abort_for_schema()
                self.owner.check()
            # Nothing that it has used has changed, and its next statement may name something new.
            self.layout = latest
            self.edits.move_to(latest)
        self.open_calls += 1
        self.owner.calls_running += 1

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.open_calls -= 1
        self.rest()

    def resume(self) -> None:
        self.owner.calls_running += 1

    def rest(self) -> None:
        """A call has ended, or waits for a client that may be dead. Until `resume`, the transaction counts as idle."""
        self.owner.calls_running -= 1
        self.owner.last_active_micros = self.shared.clock.now_micros()

    def check(self) -> None:
        """A snapshot belongs to one version of the schema. Locks mind only a change to the tables that they are on."""
        table_ids = self.table_ids if self._snapshot_micros is None else None
        if not self.shared.schemas.is_current(self.layout, table_ids) and not self.owner.is_sealed:
            self._abort_for_schema()
        self.owner.check()

    def _abort_for_schema(self) -> None:
        self.owner.end(Aborted("The transaction was aborted because the schema changed."))

    def source(self, purpose: Purpose) -> TransactionSource:
        is_writing = purpose in (Purpose.DML, Purpose.CHECK)
        statement = EVERY_STATEMENT if is_writing else self.edits.statements_ended
        return TransactionSource(self, CLAIMS[self._isolation][purpose], statement)

    def fix_snapshot(self) -> int:
        if self._snapshot_micros is None:
            micros = self.shared.timestamps.for_strong_read()
            if self._snapshot_micros is None:  # Another of its calls may have come first during the wait.
                self.shared.history.follow(self.owner, micros)
                self._snapshot_micros = micros
        return self._snapshot_micros

    def all_or_nothing(self) -> _Statement:
        return _Statement(self)

    def write(
        self, reader: Reader, mutations: list[Mutation], returned_columns: int, max_mutations: int
    ) -> list[Changed]:
        """Apply what a DML statement has worked out through `reader`. The checks that it needs count as one step."""
        checks = Checks(self.source(Purpose.CHECK), reader.ledger, reader.visited)
        changed = self._write(checks, mutations, returned_columns, max_mutations)
        checks.charge()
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
            except INTERRUPTIONS as error:
                # The client may send the commit again, and can recover only from being told to start over.
                reason = Aborted(f"The transaction was aborted because its commit was interrupted. {error.message}")
                self.owner.end(error if isinstance(error, Aborted) else reason)
                raise
            finally:
                self.owner.end(_FAILED if self.outcome is None else _COMMITTED)
                self.edits = Edits()

    def roll_back(self) -> None:
        if self.owner.is_sealed:
            raise FailedPrecondition("Cannot roll back a transaction after its commit.")
        self.owner.end(FailedPrecondition("The transaction has been rolled back."))
        self.edits = Edits()

    def _write(self, checks: Checks, mutations: Iterable[Mutation], returned: int, max_mutations: int) -> list[Changed]:
        changed: list[Changed] = []
        writer = Writer(checks, self.edits, self.shared.timestamps.now(), max_mutations)
        try:
            for mutation in mutations:
                changed += writer.apply(mutation, returned)
                fibers.checkpoint()
            writer.finish()
        except INTERRUPTIONS:
            raise
        except StatusError:
            checks.charge()
            raise
        self.mutation_count += writer.mutation_count
        return changed

    def _commit(self, mutations: Mutations, ledger: Ledger) -> Outcome:
        shared, edits = self.shared, self.edits
        checks = self._apply(mutations, ledger)
        for shard, shard_edits in edits.by_shard.items():
            shared.locks.acquire(self.owner, shard.prefix, self._cells_written(shard, shard_edits), True)
        homes = [shard.home for shard in edits.by_shard]
        # A partition that was only checked takes part too: its answer must hold until the decision.
        ledger.commit(checks.visited.union([home.site for home in homes]))

        micros = shared.timestamps.for_commit()
        self.check()
        stamped = edits.stamped(micros)
        self._check_reads()
        if self._snapshot_micros is not None and self._isolation is not Isolation.SERIALIZABLE_OPTIMISTIC:
            shared.history.check_unchanged(self._snapshot_micros, cells_of(stamped), "writes")
        self.owner.is_sealed = True
        outcome = Outcome(micros, self.mutation_count)
        if homes:
            shared.history.record(micros, stamped)
            note = None if self._outcome_key is None else (self._outcome_key, msgpack.encode(outcome))
            capture = Capture(self.layout, self.origin) if self.layout.schema.change_streams else None
            shared.versions.commit(micros, stamped, _nearest(homes, ledger.region).store, note, capture)
            if capture is not None:
                shared.last_change_micros = max(shared.last_change_micros, micros)
                shared.changes_recorded.notify_all()
        return outcome

    def _apply(self, mutations: Mutations, ledger: Ledger) -> Checks:
        """A transaction that has seen no snapshot has no use for one now: locking is as cheap, and aborts less."""
        claim = SHARED if self._snapshot_micros is None else VALIDATED
        checks = Checks(TransactionSource(self, claim, EVERY_STATEMENT), ledger)
        try:
            self._write(checks, mutations(self.layout), 0, MAX_MUTATIONS)
        except StatusError:
            # If what refused the mutations is out of date, a retry may well succeed.
            self._check_reads()
            raise
        return checks

    def _check_reads(self) -> None:
        if self._snapshot_micros is not None:
            self.shared.history.check_unchanged(self._snapshot_micros, self.depends_on, "read")

    def _cells_written(self, shard: Shard, edits: ShardEdits) -> Cells:
        cells = Cells(edits.columns_by_key())
        keyspace = shard.keyspace
        if keyspace.table_id in self.edits.stamped_columns:
            # A key that holds the commit timestamp is not known yet, so lock all that it could turn out to be.
            now_nanos = self.shared.timestamps.now() * 1000
            for key, edit in edits.by_key.items():
                if edit.row is not None and COMMIT_TIMESTAMP in (values := keyspace.key_values(edit.row)):
                    at = values.index(COMMIT_TIMESTAMP)
                    first, last = (*values[:at], now_nanos), (*values[:at], TIMESTAMP_MAX)
                    if keyspace.descending[at]:
                        first, last = last, first
                    span = spans.between(keyspace, first, True, last, True)
                    cells.add_range(span.start, span.end, ALL_COLUMNS)
                    del cells.points[key]
        return cells


def _nearest(homes: list[Home], region: str) -> Home:
    nearest = homes[0]
    for home in homes:
        if home is not nearest and round_trip_ms(region, home.leader) < round_trip_ms(region, nearest.leader):
            nearest = home
    return nearest
