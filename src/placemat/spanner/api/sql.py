"""SQL requests: binding their parameters, and running them."""

from functools import partial
from time import monotonic
from typing import Any, Final

from placemat.geo.ledger import Ledger
from placemat.rpc.messages import Message, status_of
from placemat.runtime.errors import Aborted, InvalidArgument, StatusError
from placemat.spanner.advice.record import MAX_SQL_CHARS
from placemat.spanner.advice.workload import Calls, SqlShape
from placemat.spanner.api.partitions import part_reader
from placemat.spanner.api.plans import add_plan, add_totals
from placemat.spanner.api.results import Result, whole
from placemat.spanner.api.scope import Scope
from placemat.spanner.api.values import UNPARSABLE, decoder, natural_type, spanner, type_from, type_message
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.reader import Probes, Reader
from placemat.spanner.query.partitions import PartReader
from placemat.spanner.query.plans import describe
from placemat.spanner.query.statements import (
    DmlResult,
    check_read_only,
    is_divisible,
    run_dml,
    run_partitioned_dml,
    run_query,
)
from placemat.spanner.query.tables import Paths, catalog_for
from placemat.spanner.transactions.read_write import INTERRUPTIONS, LAST_STATEMENT
from placemat.spanner.transactions.registry import OpenTransaction
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.engine import Change, OutputColumn, Query
from placemat.sql.types import Type

_NORMAL: Final = 0
_PLAN: Final = 1
_PROFILE: Final = 2
_WITH_STATS: Final = 3
_LAST_MODE: Final = 4
_MAX_PARAMETERS: Final = 950
_MAX_ADVISED_TABLES: Final = 6


def execute(request: Message, scope: Scope) -> Result:
    """Run an ExecuteSqlRequest. The rows of a query are read as the result is consumed."""
    mode, started = request.query_mode, monotonic()
    if not _NORMAL <= mode <= _LAST_MODE:
        raise InvalidArgument(f"Unknown query_mode {mode}.")
    transaction = scope.select(request.transaction)
    part = part_reader(request, transaction, scope) if request.partition_token else None
    if transaction is None:
        if mode != _NORMAL:
            raise InvalidArgument("Partitioned DML can run only in the NORMAL query mode.")
        scope.note_sql(request.sql, _bind(request, scope, scope.transactions.strong_snapshot().layout)[0])
        row_count = run_partitioned_dml(partial(_bind, request, scope), scope.transactions, scope.ledger)
        return Result((), [], lambda _: spanner.ResultSetStats(row_count_lower_bound=row_count))
    if mode == _PLAN:
        return _plan(request, scope, transaction.layout)
    statement, values = _bind(
        request, scope, transaction.layout, Paths.NAMED if isinstance(part, PartReader) else Paths.CHEAPEST
    )
    scope.note_sql(request.sql, statement)
    probes: Probes | None = None
    if mode != _NORMAL:
        statement, probes = statement.profiled(), {}
    if isinstance(statement, Change):
        result = _execute_dml(request, statement, values, transaction, scope.ledger, probes)
    elif part is None:
        result = Result(statement.columns, run_query(statement, values, transaction, scope.ledger, probes))
    else:
        result = Result(statement.columns, statement.run(values, part))
    if mode != _NORMAL:
        counted = result.statistics

        def statistics(row_count: int) -> Message:
            stats = spanner.ResultSetStats() if counted is None else counted(row_count)
            plan = describe(statement, probes or {})
            add_totals(stats, request.sql, plan, row_count, monotonic() - started, scope.ledger)
            if mode != _WITH_STATS:
                add_plan(stats, plan, with_counts=mode == _PROFILE)
                _add_advice(stats, request.sql, statement, scope)
            return stats

        result.statistics = statistics
    return result


def split(request: Message, scope: Scope, splitter: Reader) -> None:
    """Run a PartitionQueryRequest past a reader that divides it, if it can be divided."""
    statement, values = _bind(request, scope, splitter.layout, Paths.NAMED)
    if isinstance(statement, Change):
        raise InvalidArgument("Only a query can be partitioned. For DML, use a partitioned DML transaction.")
    check_read_only(statement)
    if is_divisible(statement):
        next(statement.run(values, splitter), None)


def execute_batch(request: Message, scope: Scope) -> Message:
    if not request.statements:
        raise InvalidArgument("A batch must have at least one statement.")
    transaction = scope.select(request.transaction)
    if not isinstance(transaction, OpenTransaction):
        raise InvalidArgument("Batch DML can run only in a read-write transaction.")
    response = transaction.once(request.seqno, request.statements[:], partial(_run_batch, request, scope, transaction))
    scope.has_answered = bool(response.result_sets)
    return response


def _run_batch(request: Message, scope: Scope, transaction: OpenTransaction) -> Message:
    response = spanner.ExecuteBatchDmlResponse(status={})
    for each in request.statements:
        try:
            statement, values = _bind(each, scope, transaction.layout)
            if isinstance(statement, Query):
                raise InvalidArgument("Batch DML cannot run a query.")
            scope.note_sql(each.sql, statement)
            result = _dml_result(statement, run_dml(statement, values, transaction, scope.ledger))
            result_set = whole(result if response.result_sets else scope.announce(result))
            response.result_sets.add().MergeFromString(result_set)
        except INTERRUPTIONS:
            # The statements before it have run, so a replay could neither repeat the batch nor answer for it.
            transaction.owner.end(Aborted("The transaction was aborted because a batch of DML was interrupted."))
            raise
        except StatusError as error:
            response.status.CopyFrom(status_of(error))
            break
    else:
        if request.last_statements:
            transaction.no_more_statements = LAST_STATEMENT
    if token := scope.precommit_token(transaction):
        response.precommit_token.CopyFrom(token)
    return response


def _bind(
    request: Message, scope: Scope, layout: Layout, paths: Paths = Paths.CHEAPEST
) -> tuple[Query | Change, list[Any]]:
    """Prepare a request's `sql`, and decode its `params` in the order that the statement wants them."""
    catalog = catalog_for(layout, scope.ledger.region, paths)
    given, types = request.params.fields, _declared_types(request)
    while True:
        statement = scope.database.engine.prepare(request.sql, catalog, types)
        values = []
        for parameter in statement.parameters:
            if parameter.name not in given:
                raise InvalidArgument(f"No value was given for the parameter @{parameter.name}.")
            try:
                values.append(decoder(parameter.type)(given[parameter.name]))
            except UNPARSABLE:
                # An inferred type may be only a guess, as in `SELECT @p`. The value's own form is the next best.
                natural = natural_type(given[parameter.name]) if types[parameter.name] is None else None
                if natural is None:
                    raise InvalidArgument(
                        f"Invalid value for the parameter @{parameter.name}: expected {parameter.type}."
                    ) from None
                types[parameter.name] = natural
                break
        else:
            return statement, values


def _dml_result(change: Change, done: DmlResult) -> Result:
    return Result(_columns(change), [done.returned], lambda _: spanner.ResultSetStats(row_count_exact=done.row_count))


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
    request: Message,
    change: Change,
    values: list[Any],
    transaction: Snapshot | OpenTransaction,
    ledger: Ledger,
    probes: Probes | None,
) -> Result:
    if isinstance(transaction, Snapshot):
        raise InvalidArgument("DML statements can run only in a read-write transaction.")

    def run() -> DmlResult:
        done = run_dml(change, values, transaction, ledger, probes)
        if request.last_statement:
            transaction.no_more_statements = LAST_STATEMENT
        return done

    return _dml_result(change, transaction.once(request.seqno, (request.sql, request.params), run))


def _plan(request: Message, scope: Scope, layout: Layout) -> Result:
    catalog = catalog_for(layout, scope.ledger.region)
    statement = scope.database.engine.prepare(request.sql, catalog, _declared_types(request), infer_missing=True)
    metadata = spanner.ResultSetMetadata()
    for parameter in statement.parameters:
        metadata.undeclared_parameters.fields.add(name=parameter.name, type=type_message(parameter.type))
    stats = spanner.ResultSetStats(row_count_exact=0 if isinstance(statement, Change) else None)
    add_plan(stats, describe(statement, {}), with_counts=False)
    _add_advice(stats, request.sql, statement, scope)
    return Result(_columns(statement), [], lambda _: stats, metadata)


def _add_advice(stats: Message, sql: str, statement: Query | Change, scope: Scope) -> None:
    """Each candidate index means planning the query again, so a very large one gets no advice."""
    if isinstance(statement, Query) and 0 < len(statement.tables) <= _MAX_ADVISED_TABLES and len(sql) <= MAX_SQL_CHARS:
        from placemat.spanner.advice.adviser import Adviser  # Most servers are never asked for a plan.

        calls = Calls(SqlShape.of(sql, sql, statement), scope.ledger.region, scope.read_mode(), 1)
        if advised := Adviser(scope.database).advise_on_query(calls):
            stats.query_plan.query_advice.index_advice.add(ddl=advised[0], improvement_factor=advised[1])
