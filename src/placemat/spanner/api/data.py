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
from placemat.spanner.api import partitions, reads, requests, results
from placemat.spanner.api.fields import content, field, number_field, time_field
from placemat.spanner.api.mutations import mutations_from
from placemat.spanner.api.requests import Form, Request
from placemat.spanner.api.results import Result
from placemat.spanner.api.scope import Scope, Services
from placemat.spanner.api.selectors import Options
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
_MAX_DELAY_MICROS: Final = 500_000
_KINDS: Final = {
    "Read": requests.READ,
    "StreamingRead": requests.READ,
    "ExecuteSql": requests.SQL,
    "ExecuteStreamingSql": requests.SQL,
    "ExecuteBatchDml": requests.BATCH_DML,
    "PartitionRead": requests.PARTITION_READ,
    "PartitionQuery": requests.PARTITION_QUERY,
    "Commit": requests.COMMIT,
}

# The tags of mutations in a CommitRequest and a group, and of fields in a precommit token and in the responses.
_COMMIT_MUTATIONS_TAG: Final = 0x22
_GROUP_MUTATIONS_TAG: Final = 0x0A
_TOKEN_TAG: Final = 0x0A
_PRECOMMIT_TAG: Final = 0x1A
_COMMIT_TIME_TAG: Final = 0x0A
_COMMIT_STATS_TAG: Final = 0x12
_MUTATION_COUNT_TAG: Final = 0x08

_Answer = Callable[[Request, Scope], Result]


def add_data_service(router: Router, services: Services) -> None:
    router.add(_SERVICE, SessionApi(services))
    router.add(_SERVICE, DataApi(services))
    for name, kind in _KINDS.items():
        router.methods[f"/{_SERVICE}/{name}".encode()].parse = kind.parse


@cache
def _sql() -> Any:
    """Loading the SQL engine would be a fifth of the server's start, so it waits for the first statement."""
    return import_module("placemat.spanner.api.sql")


class DataApi:
    def __init__(self, services: Services) -> None:
        self._services = services

    def read(self, request: Request, call: Call) -> bytes:
        return self._whole(reads.read, request, call)

    def streaming_read(self, request: Request, call: Call) -> Iterator[bytes]:
        return self._stream(reads.read, request, call)

    def execute_sql(self, request: Request, call: Call) -> bytes:
        return self._whole(_sql().execute, request, call)

    def execute_streaming_sql(self, request: Request, call: Call) -> Iterator[bytes]:
        return self._stream(_sql().execute, request, call)

    def execute_batch_dml(self, request: Request, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            return _sql().execute_batch(request, scope)

    def partition_read(self, request: Request, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            return partitions.partition(request, scope, partial(reads.split, request, scope))

    def partition_query(self, request: Request, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            return partitions.partition(request, scope, partial(_sql().split, request, scope))

    def begin_transaction(self, request: Message, call: Call) -> bytes:
        with self._scope(request.session, call) as scope:
            if request.HasField("request_options"):
                requests.check_enums(request.request_options)
            transaction, response = scope.begin(Options(request.options))
            if request.HasField("mutation_key") and (token := scope.precommit_token(transaction)):
                response += field(_PRECOMMIT_TAG, token)
            return response

    def commit(self, request: Request, call: Call) -> bytes:
        form = request.form
        with self._scope(request.session, call) as scope:
            if form.max_commit_delay is not None and not 0 <= micros_of(form.max_commit_delay) <= _MAX_DELAY_MICROS:
                raise InvalidArgument("max_commit_delay must be between 0 and 500 ms.")
            is_single_use = form.single_use_transaction is not None
            if is_single_use and request.has_selector and not request.selector:  # In a oneof, the last field counts.
                is_single_use = request.whole().HasField("single_use_transaction")
            if bool(request.selector) == is_single_use:
                raise InvalidArgument("A commit must have a transaction_id or a single_use_transaction.")
            outcome = _commit_single_use(request, scope) if is_single_use else _commit_open(request, scope)
            response = time_field(_COMMIT_TIME_TAG, outcome.commit_micros)
            if form.return_commit_stats:
                response += field(_COMMIT_STATS_TAG, number_field(_MUTATION_COUNT_TAG, outcome.mutation_count))
            return response

    def rollback(self, request: Message, call: Call) -> Message:
        """A transaction that is unknown, or has ended in any way but a commit, needs nothing done."""
        with self._scope(request.session, call) as scope:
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
        with self._scope(request.session, call) as scope:
            if not request.mutation_groups or not all(group.mutations for group in request.mutation_groups):
                raise InvalidArgument("A batch must have at least one mutation group, and each of them a mutation.")
            requests.check_enums(request.request_options)
            origin = Origin(request.request_options.transaction_tag, request.exclude_txn_from_change_streams)
            for position, group in enumerate(request.mutation_groups):
                try:
                    commit_time = timestamp(_commit_group(group, origin, scope).commit_micros)
                except (Cancelled, DeadlineExceeded):
                    raise
                except StatusError as error:
                    yield spanner.BatchWriteResponse(indexes=[position], status=scope.status_of(error))
                else:
                    yield spanner.BatchWriteResponse(indexes=[position], status={}, commit_timestamp=commit_time)

    def _scope(self, session_name: str, call: Call) -> Scope:
        return Scope(self._services, session_name, call)

    def _whole(self, answer: _Answer, request: Request, call: Call) -> bytes:
        with self._scope(request.session, call) as scope:
            _heed_options(request.form, scope)
            if request.form.resume_token:
                raise InvalidArgument("resume_token can be used only with a streaming method.")
            response = results.whole(scope.announce(answer(request, scope)))
            scope.has_answered = True
            return response

    def _stream(self, answer: _Answer, request: Request, call: Call) -> Iterator[bytes]:
        with self._scope(request.session, call) as scope:
            _heed_options(request.form, scope)
            scope.is_streaming = True
            if token := request.form.resume_token:
                scope.resumed = parse_token(token, Progress, "resume_token")
            for message in results.stream(scope.announce(answer(request, scope)), scope.resumed, scope):
                scope.begin_sending()
                try:
                    yield message
                finally:
                    scope.end_sending()


def _heed_options(form: Form, scope: Scope) -> None:
    if form.data_boost_enabled and not form.partition_token:
        raise InvalidArgument("data_boost_enabled can be used only with a partition_token.")
    if form.directed_read_options is not None and form.directed_read_options.WhichOneof("replicas"):
        scope.direct(form.directed_read_options)


def _mutations(holder: bytes, field_tag: int, scope: Scope, layout: Layout) -> Iterator[Mutation]:
    """Once they have all been applied, note their shape."""
    shapes: dict[MutationShape, None] = {}
    for mutation in mutations_from(holder, field_tag, layout, shapes):
        if scope.rights is not None:
            check_mutation(scope.renew_rights(layout), mutation)
        yield mutation
    if shapes:
        scope.note(CommitShape(tuple(shapes)))


def _commit(mutations: Mutations, scope: Scope, transaction: ReadWrite) -> Outcome:
    edits = transaction.edits
    outcome = transaction.commit(mutations, scope.ledger)
    scope.note_moves(edits.moves)
    return outcome


def _commit_alone(holder: bytes, field_tag: int, origin: Origin, scope: Scope) -> Outcome:
    mutations = partial(_mutations, holder, field_tag, scope)
    return scope.transactions.run(partial(_commit, mutations, scope), origin)


def _commit_group(group: Message, origin: Origin, scope: Scope) -> Outcome:
    holder = group.SerializeToString()
    requests.check_size(holder, group, requests.COMMIT.max_bytes)
    return _commit_alone(holder, _GROUP_MUTATIONS_TAG, origin, scope)


def _commit_single_use(request: Request, scope: Scope) -> Outcome:
    options = Options(request.form.single_use_transaction)
    if options.mode != "read_write":
        raise InvalidArgument("A single-use transaction for a commit must be read-write.")
    if scope.is_first_attempt() and (abort := scope.injected_abort()):
        raise abort
    origin = Origin(request.form.transaction_tag, options.is_excluded)
    return _commit_alone(request.data, _COMMIT_MUTATIONS_TAG, origin, scope)


def _commit_open(request: Request, scope: Scope) -> Outcome:
    transaction = scope.find(request.selector)
    if not isinstance(transaction, OpenTransaction):
        if isinstance(transaction, Outcome):
            return transaction
        raise FailedPrecondition("Only a read-write transaction can be committed.")
    if request.subject and content(request.subject, _TOKEN_TAG) not in (b"", transaction.id):
        raise FailedPrecondition("The precommit token is not one that this transaction gave out.")
    if transaction.is_first_attempt and not transaction.owner.is_sealed and (abort := scope.injected_abort()):
        transaction.owner.end(abort)
    if request.form.transaction_tag:
        transaction.origin = Origin(request.form.transaction_tag, transaction.origin.is_excluded)
    try:
        return _commit(partial(_mutations, request.data, _COMMIT_MUTATIONS_TAG, scope), scope, transaction)
    finally:
        scope.transactions.retire(transaction)
