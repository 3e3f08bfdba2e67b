"""The methods of `google.spanner.v1.Spanner` that read and write rows."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any, Final

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, micros_of, protobuf, timestamp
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
from placemat.spanner.access import check_mutation
from placemat.spanner.advice.workload import CommitShape, MutationShape
from placemat.spanner.api import partitions, reads, results
from placemat.spanner.api.mutations import mutations_from
from placemat.spanner.api.results import Result
from placemat.spanner.api.scope import Scope, Services, isolation_of
from placemat.spanner.api.sessions import SessionApi
from placemat.spanner.api.tokens import Progress, parse_token
from placemat.spanner.api.values import spanner
from placemat.spanner.change_streams.capture import Origin
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.writer import Mutation
from placemat.spanner.transactions.identity import Outcome
from placemat.spanner.transactions.read_write import Mutations, ReadWrite
from placemat.spanner.transactions.registry import OpenTransaction

_SERVICE: Final = "google.spanner.v1.Spanner"
_MAX_COMMIT_BYTES: Final = 100 << 20
_MAX_REQUEST_BYTES: Final = 10 << 20
_MAX_DELAY_MICROS: Final = 500_000
_COMMIT_MUTATIONS_TAG: Final = 0x22
_GROUP_MUTATIONS_TAG: Final = 0x0A

_Answer = Callable[[Message, Scope], Result]


def add_data_service(router: Router, services: Services) -> None:
    router.add(_SERVICE, SessionApi(services))
    router.add(_SERVICE, DataApi(services))


@cache
def _sql() -> Any:
    """Loading the SQL engine would be a fifth of the server's start, so it waits for the first statement."""
    return import_module("placemat.spanner.api.sql")


class DataApi:
    def __init__(self, services: Services) -> None:
        self._services = services

    def read(self, request: Message, call: Call) -> bytes:
        return self._whole(reads.read, request, call)

    def streaming_read(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(reads.read, request, call)

    def execute_sql(self, request: Message, call: Call) -> bytes:
        return self._whole(_sql().execute, request, call)

    def execute_streaming_sql(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(_sql().execute, request, call)

    def execute_batch_dml(self, request: Message, call: Call) -> Message:
        with self._scope(request, call) as scope:
            scope.serialized = _serialized(request, _MAX_REQUEST_BYTES)
            return _sql().execute_batch(request, scope)

    def partition_read(self, request: Message, call: Call) -> Message:
        with self._scope(request, call) as scope:
            scope.serialized = _serialized(request, _MAX_REQUEST_BYTES)
            return partitions.partition(request, scope, partial(reads.split, request, scope))

    def partition_query(self, request: Message, call: Call) -> Message:
        with self._scope(request, call) as scope:
            scope.serialized = _serialized(request, _MAX_REQUEST_BYTES)
            return partitions.partition(request, scope, partial(_sql().split, request, scope))

    def begin_transaction(self, request: Message, call: Call) -> Message:
        with self._scope(request, call) as scope:
            transaction, message = scope.begin(request.options)
            if request.HasField("mutation_key") and (token := scope.precommit_token(transaction)):
                message.precommit_token.CopyFrom(token)
            return message

    def commit(self, request: Message, call: Call) -> Message:
        with self._scope(request, call) as scope:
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
                origin = _origin(request, request.single_use_transaction.exclude_txn_from_change_streams)
                outcome = _commit_alone(request, _COMMIT_MUTATIONS_TAG, origin, scope)
            elif request.transaction_id:
                outcome = _commit_open(request, scope)
            else:
                raise InvalidArgument("A commit must have a transaction_id or a single_use_transaction.")
            response = spanner.CommitResponse()
            stamp = response.commit_timestamp
            stamp.seconds, stamp.nanos = outcome.commit_micros // 1_000_000, outcome.commit_micros % 1_000_000 * 1000
            if request.return_commit_stats:
                response.commit_stats.mutation_count = outcome.mutation_count
            return response

    def rollback(self, request: Message, call: Call) -> Message:
        """A transaction that is unknown, or has ended in any way but a commit, needs nothing done."""
        with self._scope(request, call) as scope:
            try:
                transaction = scope.find(request.transaction_id)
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
        with self._scope(request, call) as scope:
            if not request.mutation_groups or not all(group.mutations for group in request.mutation_groups):
                raise InvalidArgument("A batch must have at least one mutation group, and each of them a mutation.")
            origin = _origin(request, request.exclude_txn_from_change_streams)
            for position, group in enumerate(request.mutation_groups):
                try:
                    commit_time = timestamp(_commit_alone(group, _GROUP_MUTATIONS_TAG, origin, scope).commit_micros)
                except (Cancelled, DeadlineExceeded):
                    raise
                except StatusError as error:
                    yield spanner.BatchWriteResponse(indexes=[position], status=scope.status_of(error))
                else:
                    yield spanner.BatchWriteResponse(indexes=[position], status={}, commit_timestamp=commit_time)

    def _scope(self, request: Message, call: Call) -> Scope:
        return Scope(self._services, request.session, call)

    def _whole(self, answer: _Answer, request: Message, call: Call) -> bytes:
        with self._scope(request, call) as scope:
            _heed_options(request, scope)
            if request.resume_token:
                raise InvalidArgument("resume_token can be used only with a streaming method.")
            response = results.whole(scope.announce(answer(request, scope)))
            scope.has_answered = True
            return response

    def _stream(self, answer: _Answer, request: Message, call: Call) -> Iterator[bytes]:
        with self._scope(request, call) as scope:
            _heed_options(request, scope)
            scope.is_streaming = True
            if token := request.resume_token:
                scope.resumed = parse_token(token, Progress, "resume_token")
            for message in results.stream(scope.announce(answer(request, scope)), scope.resumed, scope):
                scope.begin_sending()
                try:
                    yield message
                finally:
                    scope.end_sending()


def _serialized(request: Message, limit_bytes: int) -> bytes:
    """The message classes have no cheaper way to tell a size."""
    data: bytes = request.SerializeToString()
    if len(data) > limit_bytes:
        raise InvalidArgument(f"The {request.DESCRIPTOR.name} is larger than the limit of {limit_bytes >> 20} MiB.")
    return data


def _heed_options(request: Message, scope: Scope) -> None:
    scope.serialized = _serialized(request, _MAX_REQUEST_BYTES)
    if request.data_boost_enabled and not request.partition_token:
        raise InvalidArgument("data_boost_enabled can be used only with a partition_token.")
    if request.HasField("directed_read_options") and request.directed_read_options.WhichOneof("replicas"):
        scope.direct(request.directed_read_options)


def _origin(request: Message, is_excluded: bool) -> Origin:
    return Origin(request.request_options.transaction_tag, is_excluded)


def _mutations(holder: Message, field_tag: int, scope: Scope, layout: Layout) -> Iterator[Mutation]:
    """Once they have all been applied, note their shape."""
    shapes: dict[MutationShape, None] = {}
    for mutation in mutations_from(_serialized(holder, _MAX_COMMIT_BYTES), field_tag, layout, shapes):
        if scope.rights is not None:
            check_mutation(scope.rights, mutation)
        yield mutation
    if shapes:
        scope.note(CommitShape(tuple(shapes)))


def _commit(mutations: Mutations, scope: Scope, transaction: ReadWrite) -> Outcome:
    edits = transaction.edits
    outcome = transaction.commit(mutations, scope.ledger)
    scope.note_moves(edits.moves)
    return outcome


def _commit_alone(holder: Message, field_tag: int, origin: Origin, scope: Scope) -> Outcome:
    mutations = partial(_mutations, holder, field_tag, scope)
    return scope.transactions.run(partial(_commit, mutations, scope), origin)


def _commit_open(request: Message, scope: Scope) -> Outcome:
    transaction = scope.find(request.transaction_id)
    if isinstance(transaction, Outcome):
        return transaction
    if not isinstance(transaction, OpenTransaction):
        raise FailedPrecondition("Only a read-write transaction can be committed.")
    if request.precommit_token.precommit_token not in (b"", transaction.id):
        raise FailedPrecondition("The precommit token is not one that this transaction gave out.")
    if transaction.is_first_attempt and not transaction.owner.is_sealed and (abort := scope.injected_abort()):
        transaction.owner.end(abort)
    if scope.database.schema.change_streams:
        transaction.origin = _origin(request, transaction.origin.is_excluded)
    try:
        return _commit(partial(_mutations, request, _COMMIT_MUTATIONS_TAG, scope), scope, transaction)
    finally:
        scope.transactions.retire(transaction)
