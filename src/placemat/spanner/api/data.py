"""The methods of `google.spanner.v1.Spanner` that read and write rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from placemat.rpc.call import Call
from placemat.rpc.messages import Message, protobuf, refuse_unbuilt, status_of, timestamp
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
from placemat.spanner.api import results, sql
from placemat.spanner.api.mutations import columns_named, mutations_from, spans_from, table_named
from placemat.spanner.api.results import Result
from placemat.spanner.api.scope import Scope, check_options
from placemat.spanner.api.sessions import FindDatabase, SessionApi
from placemat.spanner.api.values import spanner
from placemat.spanner.data import records
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.reader import Reader, Source
from placemat.spanner.data.spans import Page
from placemat.spanner.data.writer import Mutation
from placemat.spanner.query.statements import run_dml
from placemat.spanner.transactions.read_write import LockingSource, Outcome
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.sql.engine import OutputColumn, Query
from placemat.storage.store import PAGE_ENTRIES

_SERVICE: Final = "google.spanner.v1.Spanner"
_MAX_COMMIT_BYTES: Final = 100 << 20
# These are about the call or the transaction, and so are not blamed on one statement or group of it.
_INTERRUPTIONS: Final = (Aborted, Cancelled, DeadlineExceeded)

_Answer = Callable[[Message, Scope], Result]


def add_data_service(router: Router, find_database: FindDatabase) -> None:
    router.add(_SERVICE, SessionApi(find_database))
    router.add(_SERVICE, DataApi(find_database))


class DataApi:
    def __init__(self, find_database: FindDatabase) -> None:
        self._scope = partial(Scope, find_database)

    def read(self, request: Message, call: Call) -> bytes:
        return self._whole(_read, request, call)

    def streaming_read(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(_read, request, call)

    def execute_sql(self, request: Message, call: Call) -> bytes:
        return self._whole(sql.execute, request, call)

    def execute_streaming_sql(self, request: Message, call: Call) -> Iterator[bytes]:
        return self._stream(sql.execute, request, call)

    def execute_batch_dml(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            if not request.statements:
                raise InvalidArgument("A batch must have at least one statement.")
            transaction = scope.select(request.transaction)
            if not isinstance(transaction, OpenTransaction):
                raise InvalidArgument("Batch DML can run only in a read-write transaction.")
            response = transaction.once(
                request.seqno, request.statements[:], partial(_run_batch, request, scope, transaction)
            )
            scope.has_answered = bool(response.result_sets)
            return response

    def begin_transaction(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            transaction, message = scope.begin(request.options)
            if request.HasField("mutation_key") and (token := scope.precommit_token(transaction)):
                message.precommit_token.CopyFrom(token)
            return message

    def commit(self, request: Message, call: Call) -> Message:
        with self._scope(request.session, call) as scope:
            if request.HasField("single_use_transaction"):
                if not request.single_use_transaction.HasField("read_write"):
                    raise InvalidArgument("A single-use transaction for a commit must be read-write.")
                check_options(request.single_use_transaction)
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
                except _INTERRUPTIONS:
                    raise
                except StatusError as error:
                    yield spanner.BatchWriteResponse(indexes=[position], status=status_of(error))
                else:
                    yield spanner.BatchWriteResponse(indexes=[position], status={}, commit_timestamp=commit_time)

    def _whole(self, answer: _Answer, request: Message, call: Call) -> bytes:
        with self._scope(request.session, call) as scope:
            _check_built(request)
            response = results.whole(scope.announce(answer(request, scope)))
            scope.has_answered = True
            return response

    def _stream(self, answer: _Answer, request: Message, call: Call) -> Iterator[bytes]:
        with self._scope(request.session, call) as scope:
            _check_built(request)
            for message in results.stream(scope.announce(answer(request, scope))):
                scope.has_answered = True
                yield message


def _check_built(request: Message) -> None:
    if request.resume_token:
        raise InvalidArgument("resume_token is not one that this server gave out.")
    if request.partition_token or request.data_boost_enabled or request.directed_read_options.WhichOneof("replicas"):
        refuse_unbuilt(request, "partition_token", "data_boost_enabled", "directed_read_options")


def _read(request: Message, scope: Scope) -> Result:
    if request.limit < 0:
        raise InvalidArgument("limit must not be negative.")
    if not request.columns or not request.HasField("key_set"):
        raise InvalidArgument("A read must have a key_set and at least one column.")
    transaction = scope.select(request.transaction)
    source: Source
    if transaction is None:
        raise InvalidArgument("A partitioned DML transaction cannot read.")
    if isinstance(transaction, Snapshot):
        source = transaction
    elif transaction.no_more_statements is sql.LAST_STATEMENT:
        raise FailedPrecondition("Nothing can be read after a statement that was marked as the transaction's last.")
    else:
        source = LockingSource(transaction, request.lock_hint == spanner.ReadRequest.LOCK_HINT_EXCLUSIVE)
    keyspace = _keyspace(source.layout, request.table, request.index)
    columns = columns_named(keyspace.table, request.columns)
    column_ids = [column.id for column in columns]
    wanted = records.column_set(column_ids)
    if wanted & ~keyspace.columns:
        absent = next(column.name for column in columns if not keyspace.columns >> column.id & 1)
        raise NotFound(f"Column not found in index {keyspace.name}: {absent}")
    ordered = request.order_by != spanner.ReadRequest.ORDER_BY_NO_ORDER
    pages = Reader(source, scope.ledger).read(
        keyspace, spans_from(request.key_set, keyspace), wanted, ordered, first_limit=request.limit or PAGE_ENTRIES
    )
    outputs = tuple([OutputColumn(column.name, column.type) for column in columns])
    return Result(outputs, _first_rows(pages, records.picker(column_ids), request.limit or None))


def _keyspace(layout: Layout, table_name: str, index_name: str) -> Keyspace:
    table = table_named(layout, table_name)
    if not index_name or index_name.upper() == "PRIMARY_KEY":
        return layout.rows(table)
    index = layout.schema.find_index(index_name)
    if index is None or index.table_id != table.id:
        raise NotFound(f"Index not found on table {table.name}: {index_name}")
    return layout.entries(index)


def _first_rows(pages: Iterator[Page], project: Callable[[Row], Row], limit: int | None) -> Iterator[list[Row]]:
    for _, rows in pages:
        yield list(map(project, rows[:limit]))
        if limit is not None:
            limit -= len(rows)
            if limit <= 0:
                return


def _run_batch(request: Message, scope: Scope, transaction: OpenTransaction) -> Message:
    response = spanner.ExecuteBatchDmlResponse(status={})
    for each in request.statements:
        try:
            statement, values = sql.bind(each, scope, transaction.layout)
            if isinstance(statement, Query):
                raise InvalidArgument("Batch DML cannot run a query.")
            result = sql.dml_result(statement, run_dml(statement, values, transaction, scope.ledger))
            result_set = results.whole(result if response.result_sets else scope.announce(result))
            response.result_sets.add().MergeFromString(result_set)
        except _INTERRUPTIONS:
            # The statements before it have run, so a replay could neither repeat the batch nor answer for it.
            transaction.owner.end(Aborted("The transaction was aborted because a batch of DML was interrupted."))
            raise
        except StatusError as error:
            response.status.CopyFrom(status_of(error))
            break
    else:
        if request.last_statements:
            transaction.no_more_statements = sql.LAST_STATEMENT
    if token := scope.precommit_token(transaction):
        response.precommit_token.CopyFrom(token)
    return response


def _mutations(holder: Message, layout: Layout) -> Iterator[Mutation]:
    if holder.ByteSize() > _MAX_COMMIT_BYTES:
        raise InvalidArgument(f"The commit is larger than the limit of {_MAX_COMMIT_BYTES >> 20} MiB.")
    return mutations_from(holder.mutations, layout)


def _commit_alone(holder: Message, scope: Scope) -> Outcome:
    return scope.transactions.run(lambda attempt: attempt.commit(partial(_mutations, holder), scope.ledger))


def _commit_open(request: Message, scope: Scope) -> Outcome:
    transaction = scope.transactions.find(request.transaction_id)
    if isinstance(transaction, Outcome):
        return transaction
    if not isinstance(transaction, OpenTransaction):
        raise FailedPrecondition("Only a read-write transaction can be committed.")
    try:
        return transaction.commit(partial(_mutations, request), scope.ledger)
    finally:
        scope.transactions.retire(transaction)
