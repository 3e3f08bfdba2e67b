"""What every data call has around it: a session, a transaction and a ledger."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from placemat.geo.directions import Directions
from placemat.geo.ledger import ReadMode
from placemat.geo.regions import check_region
from placemat.rpc.call import Call
from placemat.rpc.messages import Message, google_rpc, protobuf, status_of
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, NotFound, StatusError
from placemat.spanner.access import rights_of
from placemat.spanner.advice.guard import WatchedJourney
from placemat.spanner.advice.record import Record
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.advice.workload import CommitShape, ReadShape
from placemat.spanner.api.directions import directions_from
from placemat.spanner.api.fields import field, number_field, time_field
from placemat.spanner.api.requests import Request
from placemat.spanner.api.results import Result
from placemat.spanner.api.selectors import Options, selector_from
from placemat.spanner.api.tokens import NO_PROGRESS, Progress
from placemat.spanner.change_streams.capture import Origin
from placemat.spanner.data.layout import Layout
from placemat.spanner.database import Database
from placemat.spanner.faults import Faults
from placemat.spanner.schema.rights import Rights
from placemat.spanner.session import Session
from placemat.spanner.sessions import Sessions, session_not_found
from placemat.spanner.transactions.identity import Outcome
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot

if TYPE_CHECKING:
    from placemat.sql.engine import Statement

# A retry keeps its age and waits for its locks, so there is nothing to gain by holding it back.
_RETRY_DELAY_NANOS: Final = 1_000_000
_TRANSACTION_TAG: Final = 0x12
# The tags of a Transaction's fields, and of a precommit token's.
_ID_TAG: Final = 0x0A
_READ_TIME_TAG: Final = 0x12
_TOKEN_TAG: Final = 0x0A
_TOKEN_NUMBER_TAG: Final = 0x10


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
        sessions: Sessions = database.sessions
        session = sessions.use(session_id)
        if session is None and self._adopts_sessions:
            session = sessions.adopt(session_id)
        if session is None:
            raise session_not_found(name)
        return database, session


@final
class Scope:
    """On leaving, it sends the ledger's trailers, and gives an abort the RetryInfo without which clients sleep."""

    def __init__(self, services: Services, session_name: str, call: Call) -> None:
        faults, traffic = services.faults, services.traffic
        self.database, self._session = services.find_session(session_name)
        role = self._session.role
        self.rights = rights_of(self.database.layout, role) if role else None
        """Under the latest schema, whatever time is read. Checks go through `renew_rights`."""
        self.shuffle_seed = services.shuffle_seed
        self.transactions = self.database.transactions
        self._record: Record = self.database.record
        self._guard = guard = traffic.guard
        if call.region is not None:
            region = check_region(call.region)
        else:
            region = self.transactions.latest_layout().default_home.leader if guard is None else guard.region
        self.ledger = faults.ledger(self.database.name, region)
        if guard is not None:
            self.ledger = WatchedJourney(self.ledger)
        self._noted: list[tuple[str, Statement | None]] = []
        """For the guard: what the call has been asked to do."""
        self.is_streaming = False
        self.resumed = NO_PROGRESS
        """What the client already has of a stream."""
        self.statistics_edition: int | None = None
        self._statements_ended = 0
        self.has_answered = False
        """Whether the client can know of a transaction that this call began."""
        self._call = call
        self._subject: str | ReadShape | CommitShape = "commit"
        self.announcement = b""
        """What the client must learn of its transaction, as a serialized Transaction."""
        self._faults = faults
        self._directions: Directions | None = None
        self._selected: Snapshot | OpenTransaction | None = None
        self._active: OpenTransaction | None = None

    def __enter__(self) -> "Scope":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._call.trailers += self.ledger.trailers()
        if self.ledger.routes:
            self.database.last_call = self.ledger, self._subject, self._call
        if self._guard is not None:
            plans = [str(statement.explain()) for _, statement in self._noted if statement]
            self._guard.check(self.ledger, "; ".join(text for text, _ in self._noted) or "commit", "\n".join(plans))
        if transaction := self._active:
            transaction.__exit__(None, None, None)
            if self.announcement and not self.has_answered:
                self.transactions.abandon(transaction.id)
            self.transactions.retire(transaction)
        if error is None:
            return
        if isinstance(error, Aborted):
            error.details = (google_rpc.RetryInfo(retry_delay=protobuf.Duration(nanos=_RETRY_DELAY_NANOS)),)
        elif self.rights is not None and isinstance(error, StatusError):
            self.rights.censor(error)

    def renew_rights(self, layout: Layout) -> Rights:
        """For a session with a role, each time that it uses a layout: a call may outlast a revocation."""
        assert self.rights is not None
        self.rights = rights = rights_of(self.database.layout, self.rights.role_name, layout)
        return rights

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
        self._record.add(shape, self.ledger.region, self.read_mode(), self._directions)
        if self._guard is not None:
            self._noted.append((shape.text, None))

    def note_sql(self, sql: str, statement: "Statement") -> None:
        self._subject = sql
        dialect = self.transactions.latest_layout().schema.dialect
        self._record.add_sql(sql, statement, dialect, self.ledger.region, self.read_mode(), self._directions)
        if self._guard is not None:
            self._noted.append((sql, statement))

    def note_moves(self, moves: set[tuple[str, str, str]]) -> None:
        for table_name, origin, destination in moves:
            self._record.add_move(table_name, origin, destination, self.ledger.region)

    def read_mode(self) -> ReadMode:
        return self._selected.mode if isinstance(self._selected, Snapshot) else ReadMode.LOCKING

    def select(self, request: Request) -> Snapshot | OpenTransaction | None:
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

    def begin_reading(self, transaction: OpenTransaction) -> None:
        """A read or a query sees the DML that has ended by now, and so must whatever resumes it."""
        self._statements_ended = transaction.edits.statements_ended
        if self.resumed.message_count and self.resumed.statements_ended != self._statements_ended:
            abort = Aborted("The stream cannot be resumed: its transaction has run DML since it began.")
            if not transaction.owner.is_sealed:
                transaction.owner.end(abort)
            raise abort

    def progress(self, message_count: int, checksum: int) -> Progress:
        snapshot_id = self.transactions.id_of(self._selected) if isinstance(self._selected, Snapshot) else b""
        return Progress(snapshot_id, self.statistics_edition, message_count, checksum, b"", self._statements_ended)

    def is_first_attempt(self, names_earlier_attempt: bool = False) -> bool:
        """Whether a fault is to abort the transaction that begins now."""
        fault = self._faults.aborting.get(self.database.name)
        return fault is not None and fault.is_first(self._session.id, names_earlier_attempt)

    def injected_abort(self) -> Aborted | None:
        fault = self._faults.aborting.get(self.database.name)
        return None if fault is None else fault.abort(self._session.id)

    def _select(self, request: Request) -> Snapshot | OpenTransaction | None:
        selector = selector_from(request.selector)
        options = selector.options
        found: Snapshot | OpenTransaction | Outcome | None
        if options is None:
            found = self.find(selector.transaction_id)
        elif not selector.is_single_use:
            found, self.announcement = self.begin(options)
        elif resumed_id := self.resumed.snapshot_id:
            found = self.transactions.find(resumed_id)
            if not isinstance(found, Snapshot):
                raise InvalidArgument("resume_token is not one that this server gave out.")
        else:
            found = self._snapshot(options, single_use=True)
            self.announcement = _read_time(options, found)
        if isinstance(found, OpenTransaction):
            found.__enter__()
            self._active = found
        elif not (found is None or isinstance(found, Snapshot)):
            raise FailedPrecondition("The transaction has already been committed.")
        return found

    def begin(self, options: Options) -> tuple[Snapshot | OpenTransaction | None, bytes]:
        """Return a new transaction, and the serialized Transaction that tells the client of it."""
        session, mode, retried_id = self._session, options.mode, options.retried_id
        if not mode:
            raise InvalidArgument("The transaction's options must be read_write, read_only or partitioned_dml.")
        if session.transaction_id and self.transactions.abandon(session.transaction_id):
            retried_id = session.transaction_id
        session.transaction_id = b""
        if mode == "partitioned_dml":
            return None, field(_ID_TAG, self.transactions.begin_partitioned_dml(options.is_excluded))
        if mode == "read_only":
            snapshot = self._snapshot(options, single_use=False)
            return snapshot, field(_ID_TAG, self.transactions.id_of(snapshot)) + _read_time(options, snapshot)
        transaction = self.transactions.begin(options.isolation, retried_id)
        transaction.session_id = session.id
        transaction.is_first_attempt = self.is_first_attempt(bool(retried_id))
        if options.is_excluded:
            transaction.origin = Origin(is_excluded=True)
        if not session.multiplexed:
            session.transaction_id = transaction.id
        return transaction, field(_ID_TAG, transaction.id)

    def precommit_token(self, transaction: object) -> bytes:
        """Serialized, or empty if the transaction needs none."""
        if not isinstance(transaction, OpenTransaction) or not self._session.multiplexed:
            return b""
        transaction.precommit_tokens_given += 1
        return field(_TOKEN_TAG, transaction.id) + number_field(_TOKEN_NUMBER_TAG, transaction.precommit_tokens_given)

    def announce(self, result: Result) -> Result:
        """Add to a call's first result what the client must learn of its transaction."""
        if self.announcement:
            result.metadata += field(_TRANSACTION_TAG, self.announcement)
        result.precommit_token = self.precommit_token(self._active)
        return result

    def _snapshot(self, options: Options, single_use: bool) -> Snapshot:
        which, micros = options.bound, options.bound_micros
        if which == "strong":
            return self.transactions.strong_snapshot()
        if which.endswith("staleness"):
            if micros < 0:
                raise InvalidArgument(f"{which} must not be negative.")
            micros = self.database.timestamps.now() - micros
        if which in ("read_timestamp", "exact_staleness"):
            return self.transactions.snapshot_at(micros)
        if not single_use:
            raise InvalidArgument(f"{which} can be used only in a single-use transaction.")
        return self.transactions.snapshot_since(micros)


def _read_time(options: Options, snapshot: Snapshot) -> bytes:
    return time_field(_READ_TIME_TAG, snapshot.micros) if options.returns_timestamp else b""
