"""What every data call has around it: a session, a transaction and a ledger."""

from typing import Final, Self

from placemat.geo.ledger import Ledger
from placemat.geo.regions import check_region
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, google_rpc, micros_of, protobuf, timestamp
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.api.results import Result
from placemat.spanner.api.sessions import FindDatabase, find_session
from placemat.spanner.api.values import spanner
from placemat.spanner.transactions.read_write import Outcome
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot

# A retry keeps its age and waits for its locks, so there is nothing to gain by holding it back.
_RETRY_DELAY_NANOS: Final = 1_000_000


class Scope:
    """On leaving, it sends the ledger's trailers, and gives an abort the RetryInfo without which clients sleep."""

    def __init__(self, find_database: FindDatabase, session_name: str, call: Call) -> None:
        self.database, self._session = find_session(find_database, session_name)
        self.transactions = self.database.transactions
        self.ledger = Ledger(self.database.default_leader if call.region is None else check_region(call.region))
        self.has_answered = False
        """Whether the client can know of a transaction that this call began."""
        self._call = call
        self._announcement: Message | None = None
        self._active: OpenTransaction | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._call.trailers += [(name.encode(), value.encode()) for name, value in self.ledger.trailers()]
        if transaction := self._active:
            transaction.__exit__()
            if self._announcement is not None and not self.has_answered:
                self.transactions.abandon(transaction.id)
            self.transactions.retire(transaction)
        if isinstance(error, Aborted):
            error.details = (google_rpc.RetryInfo(retry_delay=protobuf.Duration(nanos=_RETRY_DELAY_NANOS)),)

    def select(self, selector: Message) -> Snapshot | OpenTransaction | None:
        """Return the transaction that a request names or begins, or None for partitioned DML."""
        which = selector.WhichOneof("selector")
        if which is None:
            return self.transactions.strong_snapshot()
        if which == "single_use":
            options = selector.single_use
            if not options.HasField("read_only"):
                raise InvalidArgument("A single-use transaction for a read or a query must be read-only.")
            check_options(options)
            snapshot = self._snapshot(options.read_only, single_use=True)
            if options.read_only.return_read_timestamp:
                self._announcement = spanner.Transaction(read_timestamp=timestamp(snapshot.micros))
            return snapshot
        found: Snapshot | OpenTransaction | Outcome | None
        if which == "id":
            found = self.transactions.find(selector.id)
        elif selector.begin.HasField("partitioned_dml"):
            raise InvalidArgument("A partitioned DML transaction must be started with BeginTransaction.")
        else:
            found, self._announcement = self.begin(selector.begin)
        if isinstance(found, Outcome):
            raise FailedPrecondition("The transaction has already been committed.")
        if isinstance(found, OpenTransaction):
            found.__enter__()
            self._active = found
        return found

    def begin(self, options: Message) -> tuple[Snapshot | OpenTransaction | None, Message]:
        """Return a new transaction, and the message that tells the client of it."""
        check_options(options)
        session, mode = self._session, options.WhichOneof("mode")
        if mode is None:
            raise InvalidArgument("The transaction's options must be read_write, read_only or partitioned_dml.")
        retried_id = options.read_write.multiplexed_session_previous_transaction_id
        if session.transaction_id and self.transactions.abandon(session.transaction_id):
            retried_id = session.transaction_id
        session.transaction_id = b""
        if mode == "partitioned_dml":
            return None, spanner.Transaction(id=self.transactions.begin_partitioned_dml())
        if mode == "read_only":
            snapshot = self._snapshot(options.read_only, single_use=False)
            read_time = timestamp(snapshot.micros) if options.read_only.return_read_timestamp else None
            return snapshot, spanner.Transaction(id=self.transactions.id_of(snapshot), read_timestamp=read_time)
        transaction = self.transactions.begin(retried_id)
        if not session.multiplexed:
            session.transaction_id = transaction.id
        return transaction, spanner.Transaction(id=transaction.id)

    def precommit_token(self, transaction: object) -> Message | None:
        if not self._session.multiplexed or not isinstance(transaction, OpenTransaction):
            return None
        return spanner.MultiplexedSessionPrecommitToken(
            precommit_token=transaction.id, seq_num=next(transaction.precommit_numbers)
        )

    def announce(self, result: Result) -> Result:
        """Add to a call's first result what the client must learn of its transaction."""
        if self._announcement is not None:
            result.metadata = result.metadata or spanner.ResultSetMetadata()
            result.metadata.transaction.CopyFrom(self._announcement)
        result.precommit_token = self.precommit_token(self._active)
        return result

    def _snapshot(self, bound: Message, single_use: bool) -> Snapshot:
        which = bound.WhichOneof("timestamp_bound")
        if which is None or which == "strong":
            return self.transactions.strong_snapshot()
        micros = micros_of(getattr(bound, which))
        if which.endswith("staleness"):
            if micros < 0:
                raise InvalidArgument(f"{which} must not be negative.")
            micros = self.database.timestamps.now() - micros
        if which in ("read_timestamp", "exact_staleness"):
            return self.transactions.snapshot_at(micros)
        if not single_use:
            raise InvalidArgument(f"{which} can be used only in a single-use transaction.")
        return self.transactions.snapshot_since(micros)


def check_options(options: Message) -> None:
    """With no change streams, `exclude_txn_from_change_streams` holds of every transaction."""
    if options.isolation_level > spanner.TransactionOptions.SERIALIZABLE:
        raise Unimplemented("The isolation level REPEATABLE_READ is not implemented.")
    if options.read_write.read_lock_mode > spanner.TransactionOptions.ReadWrite.PESSIMISTIC:
        raise Unimplemented("The read lock mode OPTIMISTIC is not implemented.")
