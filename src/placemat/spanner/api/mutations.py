"""Mutations and key sets, from their messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from placemat.rpc.messages import Message
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.api.values import UNPARSABLE, Decoder, decoder, text_decoder
from placemat.spanner.data import spans
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.spans import Span
from placemat.spanner.data.writer import Delete, Mutation, Write, WriteKind
from placemat.spanner.schema.model import Column, Table
from placemat.sql.catalog import Row
from placemat.sql.types import TIMESTAMP
from placemat.sql.values.times import parse_rfc3339

_ROWS_PER_CHECKPOINT: Final = 256
_decode_written_timestamp: Final = text_decoder(
    lambda text: COMMIT_TIMESTAMP if text == "spanner.commit_timestamp()" else parse_rfc3339(text)
)


def table_named(layout: Layout, name: str) -> Table:
    if table := layout.schema.find_table(name):
        return table
    raise NotFound(f"Table not found: {name}")


def columns_named(table: Table, names: Iterable[str]) -> list[Column]:
    columns = []
    for name in names:
        column = table.find_column(name)
        if column is None:
            raise NotFound(f"Column not found in table {table.name}: {name}")
        columns.append(column)
    return columns


def mutations_from(messages: Iterable[Message], layout: Layout) -> Iterator[Mutation]:
    """Neighbours that write the same columns in the same way become one, as most clients send a mutation per row."""
    write: Write | None = None
    heading: tuple[str, str, list[str]] | None = None
    for message in messages:
        operation = message.WhichOneof("operation")
        if operation is None:
            raise InvalidArgument("A mutation must have an operation.")
        if operation in ("send", "ack"):
            raise Unimplemented("Queues, and their send and ack mutations, are not implemented.")
        body = getattr(message, operation)
        previous, heading = heading, None if operation == "delete" else (operation, body.table, body.columns[:])
        if write is not None and heading != previous:
            yield write
            write = None
        if heading is None:
            table = table_named(layout, body.table)
            yield Delete(table, spans_from(body.key_set, layout.rows(table)))
        else:
            if write is None:
                write = _empty_write(WriteKind(operation), table_named(layout, body.table), body.columns)
                decoders = [
                    _decode_written_timestamp if c.type == TIMESTAMP else decoder(c.type) for c in write.columns
                ]
            _add_rows(write, decoders, body.values)
    if write is not None:
        yield write


def spans_from(key_set: Message, keyspace: Keyspace) -> list[Span]:
    if key_set.all:
        return [spans.EVERYTHING]
    table = keyspace.table
    columns = [table.column(part.column_id) for part in keyspace.key]
    decoders = [decoder(column.type) for column in columns]
    whole_key_parts = len(columns if keyspace.index is None else keyspace.index.key)

    def key_from(key: Message, min_parts: int) -> Row:
        if not min_parts <= len(key.values) <= len(columns):
            raise FailedPrecondition(
                f"Wrong number of key parts for {keyspace.name}: expected {whole_key_parts}, got {len(key.values)}."
            )
        fibers.checkpoint()
        return _row(table, columns, decoders, key.values)

    wanted = [spans.under(keyspace, key_from(key, whole_key_parts)) for key in key_set.keys]
    for bounds in key_set.ranges:
        start, end = bounds.WhichOneof("start_key_type"), bounds.WhichOneof("end_key_type")
        if start is None or end is None:
            raise InvalidArgument(
                "A key range must have a start and an end. An empty closed one leaves that side open."
            )
        first, last = key_from(getattr(bounds, start), 0), key_from(getattr(bounds, end), 0)
        wanted.append(spans.between(keyspace, first, start == "start_closed", last, end == "end_closed"))
    return wanted if len(wanted) == 1 and wanted[0].is_point else spans.in_order(wanted)


def _empty_write(kind: WriteKind, table: Table, names: Iterable[str]) -> Write:
    columns = columns_named(table, names)
    if len({column.id for column in columns}) < len(columns):
        raise InvalidArgument(f"A mutation of {table.name} names a column more than once.")
    return Write(kind, table, columns, [])


def _add_rows(write: Write, decoders: list[Decoder], rows: Iterable[Message]) -> None:
    for row in rows:
        values = row.values
        if len(values) != len(decoders):
            raise InvalidArgument(
                f"A mutation of {write.table.name} names {len(decoders)} columns, but a row has {len(values)} values."
            )
        write.values.append(_row(write.table, write.columns, decoders, values))
        if len(write.values) % _ROWS_PER_CHECKPOINT == 0:
            fibers.checkpoint()


def _row(table: Table, columns: Sequence[Column], decoders: list[Decoder], values: Iterable[Message]) -> Row:
    row: list[Any] = []
    try:
        for decode, value in zip(decoders, values, strict=False):
            row.append(decode(value))
    except UNPARSABLE:
        column = columns[len(row)]
        raise FailedPrecondition(f"Invalid value for {table.name}.{column.name}: expected {column.type}.") from None
    return tuple(row)
