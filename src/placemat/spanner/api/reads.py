"""Read requests: some columns of the rows, or the index entries, in a key set."""

from collections.abc import Callable, Iterator

from placemat.rpc.messages import Message
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.advice.workload import ReadShape
from placemat.spanner.api.mutations import columns_named, spans_from, table_named
from placemat.spanner.api.partitions import part_reader
from placemat.spanner.api.results import Result
from placemat.spanner.api.scope import Scope
from placemat.spanner.api.values import spanner
from placemat.spanner.data import records
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.spans import Page
from placemat.spanner.schema.model import Column
from placemat.spanner.transactions.read_write import LAST_STATEMENT, Purpose
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES


def read(request: Message, scope: Scope) -> Result:
    if request.limit < 0:
        raise InvalidArgument("limit must not be negative.")
    if not request.columns or not request.HasField("key_set"):
        raise InvalidArgument("A read must have a key_set and at least one column.")
    transaction = scope.select(request.transaction)
    if transaction is None:
        raise InvalidArgument("A partitioned DML transaction cannot read.")
    if request.partition_token:
        if request.limit:
            raise InvalidArgument("A read with a partition_token cannot have a limit.")
        reader = part_reader(request, transaction, scope)
    elif isinstance(transaction, Snapshot):
        reader = Reader(transaction, scope.ledger)
    elif transaction.no_more_statements is LAST_STATEMENT:
        raise FailedPrecondition("Nothing can be read after a statement that was marked as the transaction's last.")
    else:
        is_exclusive = request.lock_hint == spanner.ReadRequest.LOCK_HINT_EXCLUSIVE
        reader = Reader(transaction.source(Purpose.FOR_UPDATE if is_exclusive else Purpose.QUERY), scope.ledger)
    keyspace = _keyspace(reader.layout, request.table, request.index)
    _check_null_order(keyspace, request.key_set)
    columns = _columns(keyspace, request)
    column_ids = [column.id for column in columns]
    wanted = records.column_set(column_ids)
    ordered = request.order_by != spanner.ReadRequest.ORDER_BY_NO_ORDER
    spans = spans_from(request.key_set, keyspace)
    index_name = None if keyspace.index is None else keyspace.name
    scope.note(ReadShape(keyspace.table.name, index_name, len(spans[0].prefix) if spans else 0))
    pages = reader.read(keyspace, spans, wanted, ordered, first_limit=request.limit or PAGE_ENTRIES)
    return Result(tuple(columns), _first_rows(pages, records.picker(column_ids), request.limit or None))


def split(request: Message, splitter: Reader) -> None:
    """Run a PartitionReadRequest past a reader that divides it."""
    if not request.HasField("key_set"):
        raise InvalidArgument("A read must have a key_set.")
    keyspace = _keyspace(splitter.layout, request.table, request.index)
    _check_null_order(keyspace, request.key_set)
    _columns(keyspace, request)
    splitter.read(keyspace, spans_from(request.key_set, keyspace), 0)


def _check_null_order(keyspace: Keyspace, key_set: Message) -> None:
    """An index stores NULL first. If it is declared otherwise, ranges would get the wrong rows in the wrong order."""
    index = keyspace.index
    if index is None:
        return
    for column in (keyspace.table.column(part.column_id) for part in index.key if part.null_is_greatest):
        has_nulls = not column.not_null and column.id not in index.required_ids
        named = any(value.HasField("null_value") for key in key_set.keys for value in key.values)
        if has_nulls and (key_set.all or key_set.ranges or (named and len(key_set.keys) > 1)):
            raise Unimplemented(
                f"A read of a range of {index.name}, where NULL is the greatest value of {column.name}, is not "
                "implemented. Use a query, or declare the key with ASC NULLS FIRST or DESC NULLS LAST."
            )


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


def _first_rows(pages: Iterator[Page], project: Callable[[Row], Row], limit: int | None) -> Iterator[list[Row]]:
    for _, rows in pages:
        yield list(map(project, rows[:limit]))
        if limit is not None:
            limit -= len(rows)
            if limit <= 0:
                return
