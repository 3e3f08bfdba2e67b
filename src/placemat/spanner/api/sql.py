"""SQL requests: binding their parameters, and running them."""

from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Any, Final, final

from placemat.geo.ledger import Ledger
from placemat.rpc.messages import Message, parsed, protobuf
from placemat.runtime.errors import Aborted, InvalidArgument, StatusError
from placemat.spanner.access import check_profile, check_statement
from placemat.spanner.advice.record import MAX_SQL_CHARS
from placemat.spanner.advice.workload import Calls, SqlShape
from placemat.spanner.api.change_records import read_stream
from placemat.spanner.api.partitions import part_reader
from placemat.spanner.api.plans import add_plan, add_totals
from placemat.spanner.api.requests import BATCH_STATEMENT, Request
from placemat.spanner.api.results import Heading, Result, whole
from placemat.spanner.api.scope import Scope
from placemat.spanner.api.values import UNPARSABLE, natural_type, spanner, type_from, type_message
from placemat.spanner.api.wire_values import ValueReader
from placemat.spanner.change_streams.capture import Origin
from placemat.spanner.change_streams.function import StreamTable
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.reader import Probes, Reader
from placemat.spanner.query.plans import describe
from placemat.spanner.query.statements import (
    DmlResult,
    check_placement_filters,
    check_read_only,
    is_divisible,
    run_dml,
    run_partitioned_dml,
    run_query,
)
from placemat.spanner.query.tables import Paths, SqlCatalog, catalog_for
from placemat.spanner.transactions.read_write import INTERRUPTIONS, LAST_STATEMENT
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.sql.engine import Change, OutputColumn, Query
from placemat.sql.types import Type

_NORMAL: Final = 0
_PLAN: Final = 1
_PROFILE: Final = 2
_WITH_STATS: Final = 3
_MAX_PARAMETERS: Final = 950
_MAX_ADVISED_TABLES: Final = 6


@final
class _Prepared:
    """A statement that the caller's role may run, and how its parameters and results travel."""

    def __init__(self, sql: str, scope: Scope, catalog: SqlCatalog, types: dict[str, Type | None], plans: bool) -> None:
        engine = scope.database.engine_for(scope.shuffle_seed)
        self.statement = statement = engine.prepare(sql, catalog, types, infer_missing=plans)
        if scope.rights is not None:
            check_statement(scope.rights, catalog.schema, statement)
        self.types = types
        self.names = [parameter.name for parameter in statement.parameters]
        self.readers = [ValueReader(parameter.type) for parameter in statement.parameters]
        self.reads_stream = any(isinstance(use.table, StreamTable) for use in statement.tables)
        self._heading: Heading | None = None

    def heading(self) -> Heading:
        if self._heading is None:
            self._heading = Heading(_columns(self.statement))
        return self._heading


def execute(request: Request, scope: Scope) -> Result:
    """Run an ExecuteSqlRequest. The rows of a query are read as the result is consumed."""
    mode, started = request.form.query_mode, monotonic()
    transaction = scope.select(request)
    part = part_reader(request, transaction, scope) if request.form.partition_token else None
    if transaction is None:
        if mode != _NORMAL:
            raise InvalidArgument("Partitioned DML can run only in the NORMAL query mode.")
        return _execute_partitioned(request, scope)
    if mode == _PLAN:
        return _plan(request.whole(), scope, transaction.layout)
    paths = Paths.CHEAPEST if part is None or part.narrow is None else Paths.NAMED
    prepared, values = _bind(request, scope, transaction.layout, paths)
    statement, heading = prepared.statement, prepared.heading()
    if scope.shuffle_seed is not None and isinstance(transaction, OpenTransaction):
        check_placement_filters(statement)
    scope.note_sql(request.form.sql, statement)
    probes: Probes | None = None
    if mode != _NORMAL:
        if scope.rights is not None:
            check_profile(scope.rights, transaction.layout.schema, statement)
        statement, probes = statement.profiled(), {}
    if isinstance(statement, Change):
        result = _dml_result(heading, _execute_dml(request, statement, values, transaction, scope.ledger, probes))
    elif prepared.reads_stream:
        result = read_stream(request, statement, values, heading, scope)
    elif isinstance(transaction, OpenTransaction):
        result = Result(heading, _query_in_read_write(request, statement, values, transaction, scope, probes))
    elif part is None:
        result = Result(heading, run_query(statement, values, transaction, scope.ledger, probes))
    else:
        result = Result(heading, statement.run(values, part))
    if mode != _NORMAL:
        _add_statistics(result, request.form.message, statement, probes, started, scope)
    return result


def _query_in_read_write(
    request: Request, query: Query, values: list[Any], transaction: OpenTransaction, scope: Scope, probes: Probes | None
) -> Iterator[list[Row]]:
    scope.begin_reading(transaction)
    if not request.form.last_statement:
        return run_query(query, values, transaction, scope.ledger, probes)
    digest = _digest(request)
    if transaction.last_query_digest == digest:  # A client sends it again if its stream breaks.
        transaction.no_more_statements = None
    batches = run_query(query, values, transaction, scope.ledger, probes)
    transaction.no_more_statements, transaction.last_query_digest = LAST_STATEMENT, digest
    return batches


def _digest(request: Request) -> int:
    return hash((request.form.sql, frozenset(request.parameters().items())))


def _add_statistics(
    result: Result, request: Message, statement: Query | Change, probes: Probes | None, started: float, scope: Scope
) -> None:
    counted, mode = result.statistics, request.query_mode

    def statistics(row_count: int) -> Message:
        stats = spanner.ResultSetStats() if counted is None else counted(row_count)
        plan = describe(statement, probes or {})
        add_totals(stats, request.sql, plan, row_count, monotonic() - started, scope.ledger)
        if mode != _WITH_STATS:
            add_plan(stats, plan, with_counts=mode == _PROFILE)
            _add_advice(stats, request.sql, statement, scope)
        return stats

    result.statistics = statistics


def _execute_partitioned(request: Request, scope: Scope) -> Result:
    def bind(layout: Layout, paths: Paths) -> tuple[Query | Change, list[Any]]:
        prepared, values = _bind(request, scope, layout, paths)
        return prepared.statement, values

    transactions = scope.transactions
    scope.note_sql(request.form.sql, bind(transactions.strong_snapshot().layout, Paths.CHEAPEST)[0])
    transaction_id = request.transaction.id
    origin = Origin(request.form.transaction_tag, transactions.is_excluded(transaction_id))
    run = partial(run_partitioned_dml, bind, transactions, scope.ledger, origin)
    row_count = transactions.run_partitioned_once(transaction_id, (request.seqno, _digest(request)), run)
    return Result(Heading(()), [], lambda _: spanner.ResultSetStats(row_count_lower_bound=row_count))


def split(request: Request, scope: Scope, splitter: Reader) -> None:
    """Run a PartitionQueryRequest past a reader that divides it, if it can be divided."""
    prepared, values = _bind(request, scope, splitter.layout, Paths.NAMED)
    statement = prepared.statement
    if isinstance(statement, Change):
        raise InvalidArgument("Only a query can be partitioned. For DML, use a partitioned DML transaction.")
    check_read_only(statement)
    if is_divisible(statement):
        next(statement.run(values, splitter), None)


def execute_batch(request: Request, scope: Scope) -> Message:
    if not request.entries:
        raise InvalidArgument("A batch must have at least one statement.")
    transaction = scope.select(request)
    if not isinstance(transaction, OpenTransaction):
        raise InvalidArgument("Batch DML can run only in a read-write transaction.")
    statements = request.whole().statements[:]
    response = transaction.once(request.seqno, statements, partial(_run_batch, request, scope, transaction))
    scope.has_answered = bool(response.result_sets)
    return response


def _run_batch(request: Request, scope: Scope, transaction: OpenTransaction) -> Message:
    response = spanner.ExecuteBatchDmlResponse(status={})
    for each in map(BATCH_STATEMENT.parse, request.entries):
        try:
            prepared, values = _bind(each, scope, transaction.layout, Paths.CHEAPEST)
            statement = prepared.statement
            if isinstance(statement, Query):
                raise InvalidArgument("Batch DML cannot run a query.")
            scope.note_sql(each.form.sql, statement)
            if scope.shuffle_seed is not None:
                check_placement_filters(statement)
            result = _dml_result(prepared.heading(), run_dml(statement, values, transaction, scope.ledger))
            result_set = whole(result if response.result_sets else scope.announce(result))
            response.result_sets.add().MergeFromString(result_set)
        except INTERRUPTIONS:
            # The statements before it have run, so a replay could neither repeat the batch nor answer for it.
            transaction.owner.end(Aborted("The transaction was aborted because a batch of DML was interrupted."))
            raise
        except StatusError as error:
            response.status.CopyFrom(scope.status_of(error))
            break
    else:
        if request.form.message.last_statements:
            transaction.no_more_statements = LAST_STATEMENT
    if token := scope.precommit_token(transaction):
        response.precommit_token.MergeFromString(token)
    return response


def _catalog(scope: Scope, layout: Layout, paths: Paths) -> SqlCatalog:
    edition = scope.database.statistics.edition(scope.resumed.statistics_edition)
    scope.statistics_edition = edition.number
    rights = None if scope.rights is None else scope.renew_rights(layout)
    return catalog_for(layout, scope.ledger.region, paths, edition, rights)


def _bind(request: Request, scope: Scope, layout: Layout, paths: Paths) -> tuple[_Prepared, list[Any]]:
    """Prepare a request's `sql`, and decode its `params` in the order that the statement wants them."""
    sql, given, declared = request.form.sql, request.parameters(), request.entries
    catalog = _catalog(scope, layout, paths)
    key = (sql, catalog, frozenset(given), frozenset(declared))
    prepared: _Prepared | None = layout.prepared.get(key)
    if prepared is None:
        prepared = _Prepared(sql, scope, catalog, _declared_types(request.whole()), False)
        layout.keep_prepared(key, prepared, len(sql) + sum(map(len, given)) + sum(map(len, declared)))
    values: list[Any] = []
    while len(values) < len(prepared.names):
        name = prepared.names[len(values)]
        if name not in given:
            raise InvalidArgument(f"No value was given for the parameter @{name}.")
        try:
            values.append(prepared.readers[len(values)].read_all(given[name]))
        except UNPARSABLE:
            # An inferred type may be only a guess, as in `SELECT @p`. The value's own form is the next best.
            natural = natural_type(parsed(protobuf.Value, given[name])) if prepared.types[name] is None else None
            if natural is None:
                expected = prepared.statement.parameters[len(values)].type
                raise InvalidArgument(f"Invalid value for the parameter @{name}: expected {expected}.") from None
            prepared, values = _Prepared(sql, scope, catalog, prepared.types | {name: natural}, False), []
    return prepared, values


def _dml_result(heading: Heading, done: DmlResult) -> Result:
    return Result(heading, [done.returned], lambda _: spanner.ResultSetStats(row_count_exact=done.row_count))


def _declared_types(request: Message) -> dict[str, Type | None]:
    types: dict[str, Type | None] = dict.fromkeys(sorted(request.params.fields))
    declared = request.param_types
    for name in sorted(declared):
        types[name] = type_from(declared[name])
    if len(types) > _MAX_PARAMETERS:
        raise InvalidArgument(f"A statement can have at most {_MAX_PARAMETERS} parameters.")
    return types


def _columns(statement: Query | Change) -> tuple[OutputColumn, ...]:
    if isinstance(statement, Query):
        return statement.columns
    return () if statement.returning is None else statement.returning.columns


def _execute_dml(
    request: Request,
    change: Change,
    values: list[Any],
    transaction: Snapshot | OpenTransaction,
    ledger: Ledger,
    probes: Probes | None,
) -> DmlResult:
    if isinstance(transaction, Snapshot):
        raise InvalidArgument("DML statements can run only in a read-write transaction.")

    def run() -> DmlResult:
        done = run_dml(change, values, transaction, ledger, probes)
        if request.form.last_statement:
            transaction.no_more_statements = LAST_STATEMENT
        return done

    return transaction.once(request.seqno, (request.form.sql, request.parameters()), run)


def _plan(request: Message, scope: Scope, layout: Layout) -> Result:
    prepared = _Prepared(request.sql, scope, _catalog(scope, layout, Paths.CHEAPEST), _declared_types(request), True)
    statement = prepared.statement
    metadata = spanner.ResultSetMetadata()
    for parameter in statement.parameters:
        metadata.undeclared_parameters.fields.add(name=parameter.name, type=type_message(parameter.type))
    stats = spanner.ResultSetStats(row_count_exact=0 if isinstance(statement, Change) else None)
    add_plan(stats, describe(statement, {}), with_counts=False)
    _add_advice(stats, request.sql, statement, scope)
    result = Result(prepared.heading(), [], lambda _: stats)
    result.metadata += metadata.SerializeToString()
    return result


def _add_advice(stats: Message, sql: str, statement: Query | Change, scope: Scope) -> None:
    """Each candidate index means planning the query again, so a very large one gets no advice."""
    if scope.rights is not None:
        return  # Advice could name tables and columns that the role may not see.
    if isinstance(statement, Query) and 0 < len(statement.tables) <= _MAX_ADVISED_TABLES and len(sql) <= MAX_SQL_CHARS:
        from placemat.spanner.advice.adviser import Adviser  # Most servers are never asked for a plan.

        calls = Calls(SqlShape.of(sql, sql, statement), scope.ledger.region, scope.read_mode(), 1)
        if advised := Adviser(scope.database).advise_on_query(calls):
            stats.query_plan.query_advice.index_advice.add(ddl=advised[0], improvement_factor=advised[1])
