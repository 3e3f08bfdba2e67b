"""Running prepared statements in transactions."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from msgspec import Struct

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.data import records, spans
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.writer import MAX_MUTATIONS, Changed, Delete, Mutation, Write, WriteKind
from placemat.spanner.query.tables import SqlTable
from placemat.spanner.schema.model import Table
from placemat.spanner.transactions.read_write import LockingSource, ReadWrite
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.sql.engine import Change, ChangeKind, Placeholder, Query

_WRITE_KINDS = {
    ChangeKind.INSERT: WriteKind.INSERT,
    ChangeKind.INSERT_OR_IGNORE: WriteKind.INSERT_OR_IGNORE,
    ChangeKind.INSERT_OR_UPDATE: WriteKind.INSERT_OR_UPDATE,
    ChangeKind.UPDATE: WriteKind.UPDATE,
}
_PLACEHOLDERS = {Placeholder.DEFAULT: None, Placeholder.COMMIT_TIMESTAMP: COMMIT_TIMESTAMP}
_MUST_BE_ALONE = "an INSERT or DELETE on a placement table must be the only statement of its transaction"


class DmlResult(Struct, frozen=True):
    row_count: int
    returned: list[Row]


def run_query(
    query: Query, values: Sequence[Any], transaction: Snapshot | ReadWrite, ledger: Ledger
) -> Iterator[list[Row]]:
    if isinstance(transaction, Snapshot):
        if query.for_update:
            raise InvalidArgument("FOR UPDATE can be used only in a read-write transaction.")
        return query.run(values, Reader(transaction, ledger))
    _check_statement(query, transaction)
    transaction.statements_run += 1
    return query.run(values, Reader(LockingSource(transaction, query.for_update), ledger))


def run_dml(change: Change, values: Sequence[Any], transaction: ReadWrite, ledger: Ledger) -> DmlResult:
    _check_statement(change, transaction)
    is_alone = change.kind is not ChangeKind.UPDATE and _target(change).placement_key_id is not None
    if is_alone and transaction.statements_run:
        raise FailedPrecondition(f"This statement cannot run: {_MUST_BE_ALONE}.")
    result = _apply(change, values, transaction, ledger, MAX_MUTATIONS)
    transaction.statements_run += 1
    if is_alone:
        transaction.no_more_statements = _MUST_BE_ALONE
    return result


def run_partitioned_dml(change: Change, values: Sequence[Any], transaction: ReadWrite, ledger: Ledger) -> DmlResult:
    """Run and commit a statement as a single partition, with no limit on its size."""
    if change.kind not in (ChangeKind.UPDATE, ChangeKind.DELETE) or change.returning is not None:
        raise InvalidArgument("Partitioned DML must be an UPDATE or a DELETE, without THEN RETURN.")
    if len(change.tables) > 1:
        raise InvalidArgument("The statement is not fully partitionable: it reads more than the row that it changes.")
    result = _apply(change, values, transaction, ledger, sys.maxsize)
    transaction.commit(lambda _: (), ledger)
    return result


def _check_statement(statement: Query | Change, transaction: ReadWrite) -> None:
    if transaction.no_more_statements is not None:
        raise FailedPrecondition(f"This statement cannot run: {transaction.no_more_statements}.")
    if not all(isinstance(use.table, SqlTable) for use in statement.tables):
        raise InvalidArgument("INFORMATION_SCHEMA cannot be read in a read-write transaction.")


def _target(change: Change) -> Table:
    assert isinstance(change.table, SqlTable)
    return change.table.table


def _apply(change: Change, values: Sequence[Any], transaction: ReadWrite, ledger: Ledger, limit: int) -> DmlResult:
    table, returning = _target(change), change.returning
    reader = Reader(LockingSource(transaction), ledger)
    mutation = _mutation(change, list(chain.from_iterable(change.run(values, reader))), transaction)
    if returning is None:
        with transaction.all_or_nothing():
            return DmlResult(len(transaction.write(reader, mutation, 0, limit)), [])
    columns = records.column_set(table.columns[position].id for position in returning.reads)
    in_declared_order = records.picker(list(table.positions))

    def action(changed: Changed) -> str:
        return "DELETE" if change.kind is ChangeKind.DELETE else "UPDATE" if changed.existed else "INSERT"

    with transaction.all_or_nothing():
        changed = transaction.write(reader, mutation, columns, limit)
        if columns & transaction.edits.stamped_columns.get(table.id, 0):
            raise InvalidArgument("THEN RETURN cannot read a column that holds a pending commit timestamp.")
        returned: list[Row] = []
        for name, run in groupby(changed, action):
            returned += returning.run([in_declared_order(each.row) for each in run], values, reader, name)
        return DmlResult(len(changed), returned)


def _mutation(change: Change, rows: list[Row], transaction: ReadWrite) -> Mutation:
    table = _target(change)
    if change.kind is ChangeKind.DELETE:
        keyspace = transaction.layout.rows(table)
        return Delete(table, spans.in_order(spans.under(keyspace, key) for key in rows))
    columns = [table.columns[position] for position in change.assigned]
    if change.kind is ChangeKind.UPDATE:
        columns = [*table.key_columns, *columns]
    if Placeholder in map(type, chain.from_iterable(rows)):
        rows = [tuple(_PLACEHOLDERS[v] if isinstance(v, Placeholder) else v for v in row) for row in rows]
    return Write(_WRITE_KINDS[change.kind], table, columns, rows)
