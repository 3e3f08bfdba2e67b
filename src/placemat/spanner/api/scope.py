"""What every data call has around it: a session, a transaction and a ledger."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from placemat.geo.directions import Directions
from placemat.geo.ledger import ReadMode
from placemat.geo.regions import check_region
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, google_rpc, micros_of, protobuf, status_of, timestamp
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.access import rights_of
from placemat.spanner.advice.guard import WatchedJourney
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.advice.workload import CommitShape, ReadShape
from placemat.spanner.api.directions import directions_from
from placemat.spanner.api.fields import contents, field
from placemat.spanner.api.results import Result
from placemat.spanner.api.tokens import NO_PROGRESS, Progress
from placemat.spanner.api.values import spanner
from placemat.spanner.change_streams.capture import Origin
from placemat.spanner.database import Database
from placemat.spanner.faults import Faults
from placemat.spanner.sessions import Session
from placemat.spanner.transactions.identity import Outcome
from placemat.spanner.transactions.read_write import Isolation
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot

if TYPE_CHECKING:
    from placemat.sql.engine import Statement

# A retry keeps its age and waits for its locks, so there is nothing to gain by holding it back.
_RETRY_DELAY_NANOS: Final = 1_000_000
_TRANSACTION_TAG: Final = 0x12
_SELECTOR_TAG: Final = 0x12
_SINGLE_USE_STRONG: Final = b"\x0a\x04\x12\x02\x08\x01"
_REPEATABLE_READ: Final = 2
_ISOLATIONS: Final = {
    # By level (unset, serializable, repeatable read) and lock mode (unset, pessimistic, optimistic).
    **{(level, mode): Isolation.SERIALIZABLE for level in (0, 1) for mode in (0, 1)},
    **{(level, 2): Isolation.SERIALIZABLE_OPTIMISTIC for level in (0, 1)},
    **{(_REPEATABLE_READ, mode): Isolation.REPEATABLE_READ for mode in (0, 2)},
    (_REPEATABLE_READ, 1): Isolation.REPEATABLE_READ_PESSIMISTIC,
}


@final
class Services:
    """What all calls share. `find_database` returns the open database of a full resource name, or raises NotFound."""

    def __init__(
        self,
        find_database: Callable[[str], Database],
        faults: Faults,
        traffic: Traffic,
        shuffle_seed: int | None,
        adopts_sessions: bool,
    ) -> None:
        self.find_database = find_database
        self.faults = faults
        self.traffic = traffic
        self.shuffle_seed = shuffle_seed
        """Only a strict server has one."""
        self._adopts_sessions = adopts_sessions

    def find_session(self, name: str) -> tuple[Database, Session]:
        database_name, separator, session_id = name.rpartition("/sessions/")
        if not separator:
            raise InvalidArgument(f"Invalid session name {name[:200]!r}: expected a database's name and /sessions/ID.")
        database = self.find_database(database_name)
        session = database.sessions.use(session_id)
        if session is None and self._adopts_sessions:
            session = database.sessions.adopt(session_id)
        if session is None:
            # Clients make a new session only if they find this detail.
            resource_type = "type.googleapis.com/google.spanner.v1.Session"
            detail = google_rpc.ResourceInfo(resource_type=resource_type, resource_name=name[:1000])
            raise NotFound(f"Session not found: {name}", detail)
        return database, session


@final
class Scope:
    """On leaving, it sends the ledger's trailers, and gives an abort the RetryInfo without which clients sleep."""

    def __init__(self, services: Services, session_name: str, call: Call) -> None:
        faults, traffic = services.faults, services.traffic
        self.database, self._session = services.find_session(session_name)
        role = self._session.role
        self.rights = rights_of(self.database.layout, role) if role else None
        """Under the latest schema, whatever time is read."""
        self.shuffle_seed = services.shuffle_seed
        self.transactions = self.database.transactions
        self._traffic = traffic
        self._guard = guard = traffic.guard
        if call.region is not None:
            region = check_region(call.region)
        else:
            region = self.database.default_leader if guard is None else guard.region
        self.ledger = faults.ledger(self.database.name, region)
        if guard is not None:
            self.ledger = WatchedJourney(self.ledger)
        self._noted: list[tuple[str, Statement | None]] = []
        """For the guard: what the call has been asked to do."""
        self.serialized = b""
        """The request, if it is one that selects a transaction."""
        self.is_streaming = False
        self.resumed = NO_PROGRESS
        """What the client already has of a stream."""
        self.statistics_edition: int | None = None
        self.has_answered = False
        """Whether the client can know of a transaction that this call began."""
        self._call = call
        self._subject: str | ReadShape | CommitShape = "commit"
        self.announcement: Message | None = None
        """What the client must learn of its transaction."""
        self._faults = faults
        self._directions: Directions | None = None
        self._selected: Snapshot | OpenTransaction | None = None
        self._active: OpenTransaction | None = None

    def __enter__(self) -> "Scope":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._call.trailers += [(name.encode(), value.encode()) for name, value in self.ledger.trailers()]
        if self.ledger.routes:
            self.database.last_call = self.ledger, self._subject, self._call
        if self._guard is not None:
            plans = [str(statement.explain()) for _, statement in self._noted if statement]
            self._guard.check(self.ledger, "; ".join(text for text, _ in self._noted) or "commit", "\n".join(plans))
        if transaction := self._active:
            transaction.__exit__(None, None, None)
            if self.announcement is not None and not self.has_answered:
                self.transactions.abandon(transaction.id)
            self.transactions.retire(transaction)
        if isinstance(error, Aborted):
            error.details = (google_rpc.RetryInfo(retry_delay=protobuf.Duration(nanos=_RETRY_DELAY_NANOS)),)
        elif self.rights is not None and isinstance(error, StatusError):
            self.rights.censor(error)

    def status_of(self, error: StatusError) -> Message:
        """For the failure of one part of a batch."""
        if self.rights is not None:
            self.rights.censor(error)
        return status_of(error)

    def begin_sending(self) -> None:
        """The sending of one message of a stream lasts until the client has room for more."""
        self.has_answered = True
        if self._active is not None:
            self._active.rest()

    def end_sending(self) -> None:
        if self._active is not None:
            self._active.resume()

    def direct(self, options: Message) -> None:
        region = self.ledger.region
        self._directions = directions_from(options, region)
        self.ledger = self._faults.ledger(self.database.name, region, self._directions)
        if self._guard is not None:
            self.ledger = WatchedJourney(self.ledger)

    def note(self, shape: ReadShape | CommitShape) -> None:
        """Add a read or a commit to the database's recorded workload."""
        self._subject = shape
        self._traffic.record_of(self.database).add(shape, self.ledger.region, self.read_mode(), self._directions)
        if self._guard is not None:
            self._noted.append((shape.text, None))

    def note_sql(self, sql: str, statement: "Statement") -> None:
        self._subject = sql
        record = self._traffic.record_of(self.database)
        record.add_sql(
            sql, statement, self.database.schema.dialect, self.ledger.region, self.read_mode(), self._directions
        )
        if self._guard is not None:
            self._noted.append((sql, statement))

    def note_moves(self, moves: set[tuple[str, str, str]]) -> None:
        for table_name, origin, destination in moves:
            self._traffic.record_of(self.database).add_move(table_name, origin, destination, self.ledger.region)

    def read_mode(self) -> ReadMode:
        return self._selected.mode if isinstance(self._selected, Snapshot) else ReadMode.LOCKING

    def select(self, request: Message) -> Snapshot | OpenTransaction | None:
        """Return the transaction that a request names or begins, or None for partitioned DML."""
        self._selected = self._select(request)
        if self._directions is not None and not isinstance(self._selected, Snapshot):
            raise InvalidArgument("directed_read_options can be used only in a read-only transaction.")
        return self._selected

    def find(self, transaction_id: bytes) -> OpenTransaction | Snapshot | Outcome | None:
        found = self.transactions.find(transaction_id)
        if isinstance(found, OpenTransaction) and found.session_id != self._session.id:
            raise NotFound("Transaction not found: it belongs to another session.")
        return found

    def progress(self, message_count: int, checksum: int) -> Progress:
        snapshot_id = self.transactions.id_of(self._selected) if isinstance(self._selected, Snapshot) else b""
        return Progress(snapshot_id, self.statistics_edition, message_count, checksum)

    def is_first_attempt(self, names_earlier_attempt: bool = False) -> bool:
        """Whether a fault is to abort the transaction that begins now."""
        fault = self._faults.aborting.get(self.database.name)
        return fault is not None and fault.is_first(self._session.id, names_earlier_attempt)

    def injected_abort(self) -> Aborted | None:
        fault = self._faults.aborting.get(self.database.name)
        return None if fault is None else fault.abort(self._session.id)

    def _select(self, request: Message) -> Snapshot | OpenTransaction | None:
        resumed_id = self.resumed.snapshot_id
        if not resumed_id and b"".join(contents(self.serialized, _SELECTOR_TAG)) == _SINGLE_USE_STRONG:
            return self.transactions.strong_snapshot()
        selector = request.transaction
        which = selector.WhichOneof("selector")
        if resumed_id and which in (None, "single_use"):
            resumed = self.transactions.find(resumed_id)
            if not isinstance(resumed, Snapshot):
                raise InvalidArgument("resume_token is not one that this server gave out.")
            return resumed
        if which is None:
            return self.transactions.strong_snapshot()
        if which == "single_use":
            options = selector.single_use
            if not options.HasField("read_only"):
                raise InvalidArgument("A single-use transaction for a read or a query must be read-only.")
            isolation_of(options)
            snapshot = self._snapshot(options.read_only, single_use=True)
            if options.read_only.return_read_timestamp:
                self.announcement = spanner.Transaction(read_timestamp=timestamp(snapshot.micros))
            return snapshot
        found: Snapshot | OpenTransaction | Outcome | None
        if which == "id":
            found = self.find(selector.id)
        elif selector.begin.HasField("partitioned_dml"):
            raise InvalidArgument("A partitioned DML transaction must be started with BeginTransaction.")
        else:
            found, self.announcement = self.begin(selector.begin)
        if isinstance(found, Outcome):
            raise FailedPrecondition("The transaction has already been committed.")
        if isinstance(found, OpenTransaction):
            found.__enter__()
            self._active = found
        return found

    def begin(self, options: Message) -> tuple[Snapshot | OpenTransaction | None, Message]:
        """Return a new transaction, and the message that tells the client of it."""
        isolation, session, mode = isolation_of(options), self._session, options.WhichOneof("mode")
        if mode is None:
            raise InvalidArgument("The transaction's options must be read_write, read_only or partitioned_dml.")
        retried_id: bytes = options.read_write.multiplexed_session_previous_transaction_id
        if session.transaction_id and self.transactions.abandon(session.transaction_id):
            retried_id = session.transaction_id
        session.transaction_id = b""
        if mode == "partitioned_dml":
            return None, spanner.Transaction(
                id=self.transactions.begin_partitioned_dml(options.exclude_txn_from_change_streams)
            )
        if mode == "read_only":
            snapshot = self._snapshot(options.read_only, single_use=False)
            read_time = timestamp(snapshot.micros) if options.read_only.return_read_timestamp else None
            return snapshot, spanner.Transaction(id=self.transactions.id_of(snapshot), read_timestamp=read_time)
        transaction = self.transactions.begin(isolation, retried_id)
        transaction.session_id = session.id
        transaction.is_first_attempt = self.is_first_attempt(bool(retried_id))
        if options.exclude_txn_from_change_streams:
            transaction.origin = Origin(is_excluded=True)
        if not session.multiplexed:
            session.transaction_id = transaction.id
        return transaction, spanner.Transaction(id=transaction.id)

    def precommit_token(self, transaction: object) -> Message | None:
        if not self._session.multiplexed or not isinstance(transaction, OpenTransaction):
            return None
        transaction.precommit_tokens_given += 1
        return spanner.MultiplexedSessionPrecommitToken(
            precommit_token=transaction.id, seq_num=transaction.precommit_tokens_given
        )

    def announce(self, result: Result) -> Result:
        """Add to a call's first result what the client must learn of its transaction."""
        if self.announcement is not None:
            result.metadata += field(_TRANSACTION_TAG, self.announcement.SerializeToString())
        if self._active is not None and (token := self.precommit_token(self._active)):
            result.precommit_token = token.SerializeToString()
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


def isolation_of(options: Message) -> Isolation:
    isolation = _ISOLATIONS.get((options.isolation_level, options.read_write.read_lock_mode))
    if isolation is None:
        raise InvalidArgument("Unknown isolation_level or read_lock_mode.")
    if options.isolation_level == _REPEATABLE_READ and not options.HasField("read_write"):
        raise InvalidArgument("REPEATABLE_READ can be used only in a read-write transaction.")
    if options.exclude_txn_from_change_streams and options.HasField("read_only"):
        raise InvalidArgument("exclude_txn_from_change_streams cannot be used in a read-only transaction.")
    return isolation
