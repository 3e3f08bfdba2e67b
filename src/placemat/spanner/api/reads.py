"""Read requests: some columns of the rows, or the index entries, in a key set."""

from collections.abc import Iterator
from typing import Final, final

from placemat.rpc.messages import Message
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.access import check_read
from placemat.spanner.advice.workload import ReadShape
from placemat.spanner.api.mutations import KeyReader, columns_named, table_named
from placemat.spanner.api.partitions import part_reader
from placemat.spanner.api.requests import Form, Request
from placemat.spanner.api.results import Heading, Result
from placemat.spanner.api.scope import Scope
from placemat.spanner.data import records
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.reader import Reader
from placemat.spanner.schema.model import Column
from placemat.spanner.transactions.read_write import LAST_STATEMENT, Purpose
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

_NO_ORDER: Final = 2
_EXCLUSIVE: Final = 2


@final
class _Prepared:
    """What follows from a read's table, index and columns."""

    def __init__(self, layout: Layout, request: Message) -> None:
        self.keyspace = keyspace = _keyspace(layout, request.table, request.index)
        columns = _columns(keyspace, request)
        self.column_ids = [column.id for column in columns]
        self.columns = records.column_set(self.column_ids)
        self.keys = KeyReader(keyspace)
        self.heading = Heading(columns, self.column_ids)
        index_name = None if keyspace.index is None else keyspace.name
        self.shapes = [ReadShape(keyspace.table.name, index_name, parts) for parts in range(len(keyspace.key) + 1)]


def _first_rows(batches: Iterator[list[Row]], limit: int) -> Iterator[list[Row]]:
    for rows in batches:
        yield rows[:limit]
        limit -= len(rows)
        if limit <= 0:
            return


def _prepare(form: Form, layout: Layout) -> _Prepared:
    prepared: _Prepared | None = layout.prepared.get(form.source)
    if prepared is None:
        prepared = _Prepared(layout, form.message)
        if form.has_columns:
            layout.keep_prepared(form.source, prepared, len(form.source))
    return prepared


def read(request: Request, scope: Scope) -> Result:
    form = request.form
    limit = form.limit
    if limit < 0:
        raise InvalidArgument("limit must not be negative.")
    if not (request.has_subject and form.has_columns):
        raise InvalidArgument("A read must have a key_set and at least one column.")
    transaction = scope.select(request)
    if transaction is None:
        raise InvalidArgument("A partitioned DML transaction cannot read.")
    if form.partition_token:
        if limit:
            raise InvalidArgument("A read with a partition_token cannot have a limit.")
        reader = part_reader(request, transaction, scope)
    elif isinstance(transaction, Snapshot):
        reader = Reader(transaction, scope.ledger)
    elif transaction.no_more_statements == LAST_STATEMENT:
        raise FailedPrecondition("Nothing can be read after a statement that was marked as the transaction's last.")
    else:
        scope.begin_reading(transaction)
        purpose = Purpose.FOR_UPDATE if form.lock_hint == _EXCLUSIVE else Purpose.QUERY
        reader = Reader(transaction.source(purpose), scope.ledger)
    prepared = _prepare(form, reader.layout)
    keyspace, spans = prepared.keyspace, prepared.keys.spans_from(request.subject)
    if scope.rights is not None:
        check_read(scope.renew_rights(reader.layout), keyspace, prepared.column_ids, spans)
    scope.note(prepared.shapes[len(spans[0].prefix) if spans else 0])
    ordered = keyspace.placed and form.order_by != _NO_ORDER
    batches = reader.rows(keyspace, spans, prepared.columns, ordered, False, limit or PAGE_ENTRIES)
    return Result(prepared.heading, _first_rows(batches, limit) if limit else batches)


def split(request: Request, scope: Scope, splitter: Reader) -> None:
    """Run a PartitionReadRequest past a reader that divides it."""
    if not request.has_subject:
        raise InvalidArgument("A read must have a key_set.")
    prepared = _prepare(request.form, splitter.layout)
    spans = prepared.keys.spans_from(request.subject)
    if scope.rights is not None:
        check_read(scope.renew_rights(splitter.layout), prepared.keyspace, prepared.column_ids, spans)
    splitter.read(prepared.keyspace, spans, 0)


def _columns(keyspace: Keyspace, request: Message) -> list[Column]:
    columns = columns_named(keyspace.table, request.columns)
    for column in columns:
        if not keyspace.columns >> column.id & 1:
            raise NotFound(f"Column not found in index {keyspace.name}: {column.name}")
    return columns


def _keyspace(layout: Layout, table_name: str, index_name: str) -> Keyspace:
    table = table_named(layout, table_name)
    if not index_name or index_name.upper() == "PRIMARY_KEY":
        return layout.rows(table)
    index = layout.schema.find_index(index_name)
    if index is None or index.table_id != table.id:
        raise NotFound(f"Index not found on table {table.name}: {index_name}")
    return layout.entries(index)
