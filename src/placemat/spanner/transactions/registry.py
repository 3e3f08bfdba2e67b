"""A database's transactions, by the ids that clients hold.

An id carries its own timestamp. That is all there is to a read-only transaction, so those cost no memory and outlive a
restart. A read-write id also carries its age, which a retry inherits so that it cannot lose for ever.

Clients repeat a Commit whose answer was lost, and run the whole transaction again if told ABORTED. So each commit
stores its outcome along with its rows, and an id that is no longer open is looked up there before it is called aborted.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeVar, cast

import msgspec
from msgspec import msgpack

from placemat.geo.ledger import ReadMode
from placemat.runtime import fibers
from placemat.runtime.errors import (
    Aborted,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    StatusError,
)
from placemat.spanner.change_streams.capture import ANONYMOUS, Origin
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.versions import time_bytes, too_old
from placemat.spanner.transactions.identity import IdKind, Outcome, TransactionId
from placemat.spanner.transactions.locks import IDLE_MICROS
from placemat.spanner.transactions.read_write import INTERRUPTIONS, Isolation, ReadWrite, Shared
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.storage.store import Store, delete_gradually

T = TypeVar("T")

MAX_OPEN_TRANSACTIONS: Final = 10_000

_OUTCOMES: Final = b"o"
_MEMORY_MICROS: Final = 3600 * 1_000_000
"""For how long an outcome is kept, and a transaction may be idle when nobody wants its locks."""
_REMEMBERED_ENDINGS: Final = 4096
_ENDED: Final = FailedPrecondition("The transaction has ended.")


class OpenTransaction(ReadWrite):
    """A read-write transaction that spans calls."""

    def __init__(self, shared: Shared, identity: TransactionId, isolation: Isolation, outcome_key: bytes) -> None:
        super().__init__(shared, (identity.age_micros, identity.micros), isolation, outcome_key)
        self.session_id = ""
        self.is_first_attempt = False
        """Set only while a fault aborts those."""
        self.id = msgpack.encode(identity)
        self.precommit_tokens_given = 0
        self.last_query_digest: int | None = None
        """Of the query that was marked as its last statement, if one was."""
        self._answers: dict[int, tuple[object, Any]] = {}
        self._last_seqno = -1

    def once(self, seqno: int, request: object, run: Callable[[], T]) -> T:
        """Run a DML request, unless it is a replay: that gets the first answer again, be it an error."""
        with self.changing:
            self.check()
            if seqno not in self._answers:
                if seqno <= self._last_seqno:
                    raise InvalidArgument(f"seqno {seqno} is out of order: it must be above {self._last_seqno}.")
                try:
                    self._answers[seqno] = request, run()
                except INTERRUPTIONS:
                    raise
                except StatusError as error:
                    self._answers[seqno] = request, error
                self._last_seqno = seqno
            first_request, answer = self._answers[seqno]
            if first_request != request:
                raise InvalidArgument(f"seqno {seqno} has already been used for a different request.")
            if isinstance(answer, StatusError):
                raise answer
            return cast(T, answer)


class _PartitionedStatement:
    def __init__(self, request: object) -> None:
        self.request = request
        self.running = fibers.Lock()
        self.row_count: int | None = None


class Transactions:
    def __init__(self, shared: Shared, database_id: int, prefix: bytes, stores: Callable[[], Iterable[Store]]) -> None:
        self._shared = shared
        self._database_id = database_id
        self._outcomes = prefix + _OUTCOMES
        self._stores = stores
        self._open: dict[bytes, OpenTransaction] = {}
        self._endings: OrderedDict[bytes, Outcome | StatusError] = OrderedDict()
        self._partitioned: OrderedDict[bytes, _PartitionedStatement] = OrderedDict()

    def latest_layout(self) -> Layout:
        return self._shared.schemas.latest

    def strong_snapshot(self) -> Snapshot:
        return self._snapshot(self._shared.timestamps.for_strong_read(), ReadMode.STRONG)

    def snapshot_at(self, micros: int, mode: ReadMode = ReadMode.STALE) -> Snapshot:
        if micros < self.earliest_readable_micros():
            raise too_old()
        self._shared.timestamps.fence(micros)
        return self._snapshot(micros, mode)

    def snapshot_since(self, earliest_micros: int) -> Snapshot:
        """Choose the latest timestamp that needs no waiting, if the bound allows."""
        micros = self._shared.timestamps.for_strong_read()
        pending_micros = self._shared.versions.oldest_pending_micros()
        return self.snapshot_at(max(earliest_micros, micros if pending_micros is None else pending_micros - 1))

    def earliest_readable_micros(self) -> int:
        shared = self._shared
        retention_micros = shared.schemas.latest.schema.retention_seconds * 1_000_000
        return max(shared.versions.horizon_micros, shared.timestamps.now() - retention_micros)

    def id_of(self, snapshot: Snapshot) -> bytes:
        kind = IdKind.STRONG if snapshot.mode is ReadMode.STRONG else IdKind.STALE
        return msgpack.encode(TransactionId(kind, self._database_id, snapshot.micros))

    def begin_partitioned_dml(self, is_excluded: bool) -> bytes:
        micros = self._shared.timestamps.for_commit()
        return msgpack.encode(TransactionId(IdKind.PARTITIONED_DML, self._database_id, micros, 0, is_excluded))

    def run_partitioned_once(self, partitioned_dml_id: bytes, request: object, run: Callable[[], int]) -> int:
        """Clients repeat a request whose stream broke. That gets the first count, or runs again if there was none."""
        statement = self._partitioned.get(partitioned_dml_id)
        if statement is None:
            statement = self._partitioned[partitioned_dml_id] = _PartitionedStatement(request)
            if len(self._partitioned) > _REMEMBERED_ENDINGS:
                self._partitioned.popitem(last=False)
        if statement.request != request:
            raise InvalidArgument("A partitioned DML transaction can run only one statement.")
        with statement.running:
            if statement.row_count is None:
                statement.row_count = run()
            return statement.row_count

    def is_excluded(self, partitioned_dml_id: bytes) -> bool:
        return self._parse(partitioned_dml_id).is_excluded

    def begin(self, isolation: Isolation, retried_id: bytes = b"") -> OpenTransaction:
        if len(self._open) >= MAX_OPEN_TRANSACTIONS:
            self._expire(IDLE_MICROS, "while the database had too many open")
        if len(self._open) >= MAX_OPEN_TRANSACTIONS:
            raise ResourceExhausted(f"A database can have {MAX_OPEN_TRANSACTIONS:,} open read-write transactions.")
        micros = self._shared.timestamps.for_commit()
        age_micros = (self._parse(retried_id).age_micros if retried_id else 0) or micros
        identity = TransactionId(IdKind.READ_WRITE, self._database_id, micros, age_micros)
        transaction = OpenTransaction(self._shared, identity, isolation, self._outcomes + time_bytes(micros))
        self._open[transaction.id] = transaction
        return transaction

    def run(self, body: Callable[[ReadWrite], T], origin: Origin = ANONYMOUS) -> T:
        """Run a transaction that lives within one call, again and at the same age whenever it is aborted."""
        micros = self._shared.timestamps.for_commit()
        while True:
            transaction = ReadWrite(self._shared, (micros, micros))
            transaction.origin = origin
            try:
                with transaction:
                    return body(transaction)
            except Aborted:
                fibers.checkpoint()
            finally:
                transaction.owner.end(_ENDED)

    def find(self, transaction_id: bytes) -> OpenTransaction | Snapshot | Outcome | None:
        """Return what an id stands for: an `Outcome` if it has been committed, and None for partitioned DML."""
        if transaction := self._open.get(transaction_id):
            return transaction
        ending = self._endings.get(transaction_id)
        if isinstance(ending, StatusError):
            raise type(ending)(ending.message)
        if ending is not None:
            return ending
        identity = self._parse(transaction_id)
        if identity.kind is IdKind.PARTITIONED_DML:
            return None
        if identity.kind is not IdKind.READ_WRITE:
            return self.snapshot_at(
                identity.micros, ReadMode.STRONG if identity.kind is IdKind.STRONG else ReadMode.STALE
            )
        for store in self._stores():
            if stored := store.get(self._outcomes + time_bytes(identity.micros)):
                return msgpack.decode(stored, type=Outcome)
        if identity.micros < self._shared.timestamps.now() - _MEMORY_MICROS:
            raise NotFound("Transaction not found: it began over an hour ago.")
        raise Aborted("The transaction was aborted, or the server has restarted since it began.")

    def abandon(self, transaction_id: bytes) -> bool:
        """Roll a transaction back if it is still open, and return whether it had been aborted."""
        transaction = self._open.get(transaction_id)
        if transaction is None or transaction.owner.is_sealed:
            return isinstance(self._endings.get(transaction_id), Aborted)
        transaction.roll_back()
        self.retire(transaction)
        return isinstance(transaction.owner.ending, Aborted)

    def retire(self, transaction: OpenTransaction) -> None:
        """Forget a transaction if it has ended, but for how."""
        ending = transaction.outcome or transaction.owner.ending
        if ending is not None and transaction.id in self._open:
            del self._open[transaction.id]
            self._endings[transaction.id] = ending
            if len(self._endings) > _REMEMBERED_ENDINGS:
                self._endings.popitem(last=False)

    def expire_idle(self) -> None:
        self._expire(_MEMORY_MICROS, "for an hour")

    def _expire(self, max_idle_micros: int, circumstance: str) -> None:
        now_micros = self._shared.clock.now_micros()
        for transaction in list(self._open.values()):
            if transaction.owner.idle_micros(now_micros) > max_idle_micros:
                transaction.owner.end(Aborted(f"The transaction was aborted because it was idle {circumstance}."))
            self.retire(transaction)

    def notice_clock(self) -> None:
        self._shared.locks.wake_all()

    def reclaim_outcomes(self) -> None:
        end = self._outcomes + time_bytes(self._shared.timestamps.now() - _MEMORY_MICROS)
        for store in self._stores():
            delete_gradually(store, self._outcomes, end)

    def end_all(self, error: StatusError) -> None:
        for transaction in self._open.values():
            if not transaction.owner.is_sealed:
                transaction.owner.end(error)

    def _snapshot(self, micros: int, mode: ReadMode) -> Snapshot:
        return Snapshot(self._shared.versions, self._shared.schemas.at(micros), micros, mode)

    def _parse(self, transaction_id: bytes) -> TransactionId:
        try:
            identity = msgpack.decode(transaction_id, type=TransactionId)
        except msgspec.DecodeError:
            identity = None
        if (
            identity is None
            or identity.database_id != self._database_id
            or not 0 <= identity.age_micros <= identity.micros < 1 << 63
        ):
            raise NotFound("Transaction not found: its id is not one that this database gave out.")
        return identity
