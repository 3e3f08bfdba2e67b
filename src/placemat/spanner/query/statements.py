"""Running prepared statements in transactions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Final

from msgspec import Struct

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.change_streams.capture import Origin
from placemat.spanner.data import records, spans
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, DEFAULT
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.reader import Probes, Reader
from placemat.spanner.data.writer import MAX_MUTATIONS, Changed, Delete, Mutation, Write, WriteKind
from placemat.spanner.query.partitions import among_points
from placemat.spanner.query.tables import Paths, SqlTable
from placemat.spanner.schema.model import Table
from placemat.spanner.transactions.read_write import Purpose, ReadWrite
from placemat.spanner.transactions.registry import Transactions
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.sql.engine import Change, ChangeKind, Placeholder, Query
from placemat.storage.store import UNLIMITED

_WRITE_KINDS = {
    ChangeKind.INSERT: WriteKind.INSERT,
    ChangeKind.INSERT_OR_IGNORE: WriteKind.INSERT_OR_IGNORE,
    ChangeKind.INSERT_OR_UPDATE: WriteKind.INSERT_OR_UPDATE,
    ChangeKind.UPDATE: WriteKind.UPDATE,
}
_PLACEHOLDERS = {Placeholder.DEFAULT: DEFAULT, Placeholder.COMMIT_TIMESTAMP: COMMIT_TIMESTAMP}
_MUST_BE_ALONE = "an INSERT or DELETE on a placement table must be the only statement of its transaction"
_ROWS_PER_TRANSACTION: Final = 512

Bind = Callable[[Layout, Paths], tuple[Query | Change, list[Any]]]
"""Prepares a statement under a schema, and returns it with the values of its parameters."""


class DmlResult(Struct, frozen=True):
    row_count: int
    returned: list[Row]


def run_query(
    query: Query, values: Sequence[Any], transaction: Snapshot | ReadWrite, ledger: Ledger, probes: Probes | None = None
) -> Iterator[list[Row]]:
    if isinstance(transaction, Snapshot):
        check_read_only(query)
        return query.run(values, Reader(transaction, ledger, (), probes))
    _check_statement(query, transaction)
    transaction.statements_run += 1
    source = transaction.source(Purpose.FOR_UPDATE if query.for_update else Purpose.QUERY)
    return query.run(values, Reader(source, ledger, (), probes))


def check_read_only(query: Query) -> None:
    if query.for_update:
        raise InvalidArgument("FOR UPDATE can be used only in a read-write transaction.")
    if query.advances_sequence:
        raise InvalidArgument("GET_NEXT_SEQUENCE_VALUE can be used only in a read-write transaction.")


def check_placement_filters(statement: Query | Change) -> None:
    """The rule of one page of Spanner's documentation, for statements in read-write transactions."""
    for use in statement.tables:
        outside = use.filtered.difference(use.table.primary_key)
        if outside and isinstance(use.table, SqlTable) and use.table.table.placement_key_id is not None:
            raise FailedPrecondition(
                "In a read-write transaction, WHERE can name only the primary key of the placement table "
                f"{use.table.name}, but it names {use.table.columns[min(outside)].name}."
            )


def is_divisible(query: Query) -> bool:
    """Whether each row of the result comes from one row of one table. Raise if parts would be meaningless."""
    node = query.explain()
    while node.name in ("Filter", "Compute", "Unnest"):
        node = node.children[0]
    if node.name in ("Aggregate", "Distinct", "Sort", "Limit"):
        raise InvalidArgument("The query is not root-partitionable: it groups, sorts or limits its whole result.")
    return node.name == "Scan" and [type(use.table) for use in query.tables] == [SqlTable]


def run_dml(
    change: Change, values: Sequence[Any], transaction: ReadWrite, ledger: Ledger, probes: Probes | None = None
) -> DmlResult:
    _check_statement(change, transaction)
    is_alone = change.kind is not ChangeKind.UPDATE and _target(change).placement_key_id is not None
    if is_alone and transaction.statements_run:
        raise FailedPrecondition(f"This statement cannot run: {_MUST_BE_ALONE}.")
    reader = Reader(transaction.source(Purpose.DML), ledger, (), probes)
    result = _apply(change, values, transaction, reader, MAX_MUTATIONS)
    transaction.statements_run += 1
    if is_alone:
        transaction.no_more_statements = _MUST_BE_ALONE
    return result


def run_partitioned_dml(bind: Bind, transactions: Transactions, ledger: Ledger, origin: Origin) -> int:
    """Run a statement as many small transactions, and return how many rows they changed.

    The keys of the matching rows stream from a snapshot, by the cheapest path and without locks. Each run of keys then
    gets a transaction that runs the statement afresh on just those rows. So no row is changed twice, even if the change
    moves it further along the scan, and none is changed that has meanwhile stopped matching.
    """

    def run_on(keys: list[Row], transaction: ReadWrite) -> int:
        change, values = _partitionable(*bind(transaction.layout, Paths.TABLE))
        table = transaction.layout.rows(_target(change))
        if table.table_id != scanned.id:
            raise FailedPrecondition(f"Another table took the name {table.name} while the statement was running.")
        points = spans.in_order(spans.under(table, key) for key in keys)
        reader = Reader(transaction.source(Purpose.DML), ledger, narrow=partial(among_points, points))
        done = _apply(change, values, transaction, reader, UNLIMITED)
        transaction.commit(lambda _: (), ledger)
        return done.row_count

    snapshot = transactions.strong_snapshot()
    change, values = _partitionable(*bind(snapshot.layout, Paths.CHEAPEST))
    matching = chain.from_iterable(change.run(values, Reader(snapshot, ledger)))
    scanned, row_count = _target(change), 0
    while keys := [row[: len(scanned.key)] for row in islice(matching, _ROWS_PER_TRANSACTION)]:
        row_count += transactions.run(partial(run_on, keys), origin)
    return row_count


def _partitionable(statement: Query | Change, values: list[Any]) -> tuple[Change, list[Any]]:
    if isinstance(statement, Query):
        raise InvalidArgument("A partitioned DML transaction cannot run a query.")
    if statement.kind not in (ChangeKind.UPDATE, ChangeKind.DELETE) or statement.returning is not None:
        raise InvalidArgument("Partitioned DML must be an UPDATE or a DELETE, without THEN RETURN.")
    if len(statement.tables) > 1:
        raise InvalidArgument("The statement is not fully partitionable: it reads more than the row that it changes.")
    return statement, values


def _check_statement(statement: Query | Change, transaction: ReadWrite) -> None:
    if transaction.no_more_statements is not None:
        raise FailedPrecondition(f"This statement cannot run: {transaction.no_more_statements}.")
    if not all(isinstance(use.table, SqlTable) for use in statement.tables):
        raise InvalidArgument("INFORMATION_SCHEMA cannot be read in a read-write transaction.")


def _target(change: Change) -> Table:
    assert isinstance(change.table, SqlTable)
    return change.table.table


def _apply(change: Change, values: Sequence[Any], transaction: ReadWrite, reader: Reader, limit: int) -> DmlResult:
    table, returning = _target(change), change.returning
    rows = list(islice(chain.from_iterable(change.run(values, reader)), limit + 1))
    if len(rows) > limit:
        raise InvalidArgument(f"The statement has too many mutations: the limit is {limit}, and it has more rows.")
    mutations = _mutations(change, rows, transaction.layout)
    if returning is None:
        with transaction.all_or_nothing():
            count = len(transaction.write(reader, mutations, 0, limit))
            change.check_count(count, values)
            return DmlResult(count, [])
    columns = records.column_set(table.columns[position].id for position in returning.reads)
    in_declared_order = records.picker(list(table.positions))

    def action(changed: Changed) -> str:
        return "DELETE" if change.kind is ChangeKind.DELETE else "UPDATE" if changed.existed else "INSERT"

    with transaction.all_or_nothing():
        changed = transaction.write(reader, mutations, columns, limit)
        change.check_count(len(changed), values)
        if columns & transaction.edits.stamped_columns.get(table.id, 0):
            raise InvalidArgument("THEN RETURN cannot read a column that holds a pending commit timestamp.")
        returned: list[Row] = []
        for name, run in groupby(changed, action):
            returned += returning.run([in_declared_order(each.row) for each in run], values, reader, name)
        return DmlResult(len(changed), returned)


def _mutations(change: Change, rows: list[Row], layout: Layout) -> list[Mutation]:
    table = _target(change)
    if change.kind is ChangeKind.DELETE:
        keyspace = layout.rows(table)
        return [Delete(table, spans.in_order(spans.under(keyspace, key) for key in rows))]
    if change.conflict is None:
        return [_write(_WRITE_KINDS[change.kind], table, change.assigned, rows)]
    inserts, updates = change.conflict.split(rows)
    return [
        _write(WriteKind.INSERT, table, change.assigned, inserts),
        _write(WriteKind.UPDATE, table, change.conflict.updated, updates),
    ]


def _write(kind: WriteKind, table: Table, assigned: Sequence[int], rows: list[Row]) -> Write:
    columns = [table.columns[position] for position in assigned]
    if kind is WriteKind.UPDATE:
        columns = [*table.key_columns, *columns]
    if Placeholder in map(type, chain.from_iterable(rows)):
        rows = [tuple(_PLACEHOLDERS[v] if isinstance(v, Placeholder) else v for v in row) for row in rows]
    return Write(kind, table, columns, rows, is_dml=True)
