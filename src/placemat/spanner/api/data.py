"""The methods of `google.spanner.v1.Spanner` that read and write rows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from types import ModuleType
from typing import Final

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, micros_of, protobuf, status_of, timestamp
from placemat.rpc.router import Router
from placemat.runtime.errors import (
    Aborted,
    Cancelled,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    StatusError,
)
from placemat.spanner.advice.traffic import Traffic
from placemat.spanner.advice.workload import CommitShape, MutationShape
from placemat.spanner.api import partitions, reads, results
from placemat.spanner.api.mutations import mutations_from
from placemat.spanner.api.results import Progress, Result
from placemat.spanner.api.scope import Scope, isolation_of
from placemat.spanner.api.sessions import FindDatabase, SessionApi
from placemat.spanner.api.values import spanner
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.writer import Delete, Mutation
from placemat.spanner.faults import Faults
from placemat.spanner.transactions.read_write import Outcome
from placemat.spanner.transactions.registry import OpenTransaction

_SERVICE: Final = "google.spanner.v1.Spanner"
_MAX_COMMIT_BYTES: Final = 100 << 20
_MAX_REQUEST_BYTES: Final = 10 << 20
_MAX_DELAY_MICROS: Final = 500_000
_MAX_SHAPES_PER_COMMIT: Final = 100

_NO_PROGRESS: Final = Progress()

_Answer = Callable[[Message, Scope], Result]


def add_data_service(router: Router, find_database: FindDatabase, faults: Faults, traffic: Traffic) -> None:
    router.add(_SERVICE, SessionApi(find_database))
    router.add(_SERVICE, DataApi(find_database, faults, traffic))


class DataApi:
    def __init__(self, find_database: FindDatabase, faults: Faults, traffic: Traffic) -> None:
        self._scope = partial(Scope, find_database, faults, traffic)

    @cached_property
    def _sql(self) -> ModuleType:
        """Loading the SQL engine would be a fifth of the server's start, so it waits for the first statement."""
        from placemat.spanner.api import sql

        return sql

    def read(self, request: Message, call: Call) -> bytes:
        return self._whole(reads.read, request, call)

    def streaming_read(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(reads.read, request, call)

    def execute_sql(self, request: Message, call: Call) -> bytes:
        return self._whole(self._sql.execute, request, call)

    def execute_streaming_sql(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(self._sql.execute, request, call)

    def execute_batch_dml(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            _check_size(request, _MAX_REQUEST_BYTES)
            return self._sql.execute_batch(request, scope)

    def partition_read(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            _check_size(request, _MAX_REQUEST_BYTES)
            return partitions.partition(request, scope, partial(reads.split, request))

    def partition_query(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            _check_size(request, _MAX_REQUEST_BYTES)
            return partitions.partition(request, scope, partial(self._sql.split, request, scope))

    def begin_transaction(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            transaction, message = scope.begin(request.options)
            if request.HasField("mutation_key") and (token := scope.precommit_token(transaction)):
                message.precommit_token.CopyFrom(token)
            return message

    def commit(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            if (
                request.HasField("max_commit_delay")
                and not 0 <= micros_of(request.max_commit_delay) <= _MAX_DELAY_MICROS
            ):
                raise InvalidArgument("max_commit_delay must be between 0 and 500 ms.")
            if request.HasField("single_use_transaction"):
                if not request.single_use_transaction.HasField("read_write"):
                    raise InvalidArgument("A single-use transaction for a commit must be read-write.")
                isolation_of(request.single_use_transaction)
                if scope.is_first_attempt() and (abort := scope.injected_abort()):
                    raise abort
                outcome = _commit_alone(request, scope)
            elif request.transaction_id:
                outcome = _commit_open(request, scope)
            else:
                raise InvalidArgument("A commit must have a transaction_id or a single_use_transaction.")
            response = spanner.CommitResponse(commit_timestamp=timestamp(outcome.commit_micros))
            if request.return_commit_stats:
                response.commit_stats.mutation_count = outcome.mutation_count
            return response

    def rollback(self, request: Message, call: Call) -> Message:
        """A transaction that is unknown, or has ended in any way but a commit, needs nothing done."""
        with self._scope(request.session, call) as scope:
            try:
                transaction = scope.transactions.find(request.transaction_id)
            except (Aborted, FailedPrecondition, NotFound):
                return protobuf.Empty()
            if isinstance(transaction, Outcome):
                raise FailedPrecondition("Cannot roll back a transaction after its commit.")
            if not isinstance(transaction, OpenTransaction):
                raise FailedPrecondition("Only a read-write transaction can be rolled back.")
            transaction.roll_back()
            scope.transactions.retire(transaction)
            return protobuf.Empty()

    def batch_write(self, request: Message, call: Call) -> Iterator[Message]:
        with self._scope(request.session, call) as scope:
            if not request.mutation_groups or not all(group.mutations for group in request.mutation_groups):
                raise InvalidArgument("A batch must have at least one mutation group, and each of them a mutation.")
            for position, group in enumerate(request.mutation_groups):
                try:
                    commit_time = timestamp(_commit_alone(group, scope).commit_micros)
                except (Cancelled, DeadlineExceeded):
                    raise
                except StatusError as error:
                    yield spanner.BatchWriteResponse(indexes=[position], status=status_of(error))
                else:
                    yield spanner.BatchWriteResponse(indexes=[position], status={}, commit_timestamp=commit_time)

    def _whole(self, answer: _Answer, request: Message, call: Call) -> bytes:
        with self._scope(request.session, call) as scope:
            _heed_options(request, scope)
            if request.resume_token:
                raise InvalidArgument("resume_token can be used only with a streaming method.")
            response = results.whole(scope.announce(answer(request, scope)))
            scope.has_answered = True
            return response

    def _stream(self, answer: _Answer, request: Message, call: Call) -> Iterator[bytes]:
        with self._scope(request.session, call) as scope:
            _heed_options(request, scope)
            token = request.resume_token
            received = results.parse_token(token, Progress, "resume_token") if token else _NO_PROGRESS
            scope.resumed_snapshot_id = received.snapshot_id
            for message in results.stream(scope.announce(answer(request, scope)), received, scope.snapshot_id):
                with scope.sending():
                    yield message


def _check_size(request: Message, limit_bytes: int) -> None:
    if request.ByteSize() > limit_bytes:
        raise InvalidArgument(f"The {request.DESCRIPTOR.name} is larger than the limit of {limit_bytes >> 20} MiB.")


def _heed_options(request: Message, scope: Scope) -> None:
    _check_size(request, _MAX_REQUEST_BYTES)
    if request.data_boost_enabled and not request.partition_token:
        raise InvalidArgument("data_boost_enabled can be used only with a partition_token.")
    if request.directed_read_options.WhichOneof("replicas"):
        scope.direct(request.directed_read_options)


def _mutations(holder: Message, scope: Scope, layout: Layout) -> Iterator[Mutation]:
    """Once they have all been applied, note their shape."""
    _check_size(holder, _MAX_COMMIT_BYTES)
    shapes: dict[MutationShape, None] = {}
    for mutation in mutations_from(holder.mutations, layout):
        yield mutation
        if isinstance(mutation, Delete):
            shapes[MutationShape("delete", mutation.table.name)] = None
        elif len(shapes) < _MAX_SHAPES_PER_COMMIT:
            names = tuple([column.name for column in mutation.columns])
            shapes[MutationShape(mutation.kind.value, mutation.table.name, names)] = None
    if shapes:
        scope.note(CommitShape(tuple(shapes)))


def _commit_alone(holder: Message, scope: Scope) -> Outcome:
    return scope.transactions.run(lambda attempt: attempt.commit(partial(_mutations, holder, scope), scope.ledger))


def _commit_open(request: Message, scope: Scope) -> Outcome:
    transaction = scope.transactions.find(request.transaction_id)
    if isinstance(transaction, Outcome):
        return transaction
    if not isinstance(transaction, OpenTransaction):
        raise FailedPrecondition("Only a read-write transaction can be committed.")
    if request.precommit_token.precommit_token not in (b"", transaction.id):
        raise FailedPrecondition("The precommit token is not one that this transaction gave out.")
    if transaction.is_first_attempt and not transaction.owner.is_sealed and (abort := scope.injected_abort()):
        transaction.owner.end(abort)
    try:
        return transaction.commit(partial(_mutations, request, scope), scope.ledger)
    finally:
        scope.transactions.retire(transaction)
