"""Mutations and key sets, read from the bytes that the client sent."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, final

from mypy_extensions import i64

from placemat.rpc.messages import parsed
from placemat.runtime import fibers, wire
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.advice.workload import MutationShape
from placemat.spanner.api.fields import is_one_field
from placemat.spanner.api.values import UNPARSABLE, spanner
from placemat.spanner.api.wire_values import ValueReader
from placemat.spanner.data import spans
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.spans import Span
from placemat.spanner.data.writer import Delete, Mutation, Write, WriteKind
from placemat.spanner.schema.model import Column, Table
from placemat.sql.catalog import Row

_ROWS_PER_CHECKPOINT: Final = 256
_MAX_SHAPES: Final = 100

# The tags of a Mutation's operations, and of the fields of a Write, a KeySet, a KeyRange and a ListValue.
_WRITE_KINDS: Final = {
    0x0A: WriteKind.INSERT,
    0x12: WriteKind.UPDATE,
    0x1A: WriteKind.INSERT_OR_UPDATE,
    0x22: WriteKind.REPLACE,
}
_DELETE_TAG: Final = 0x2A
_QUEUE_TAGS: Final = (0x32, 0x3A)
_ROW_TAG: Final = 0x1A
_KEY_TAG: Final = 0x0A
_RANGE_TAG: Final = 0x12
_ALL_TAG: Final = 0x18
_ELEMENT_TAG: Final = 0x0A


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


@final
class _RowReader:
    def __init__(self, table: Table, columns: list[Column], is_written: bool) -> None:
        self._table = table
        self._columns = columns
        self._readers = [ValueReader(column.type, is_written) for column in columns]

    def read(self, reader: wire.Reader, end: i64) -> Row:
        """Read a ListValue. Any values beyond the columns are counted, as None."""
        readers = self._readers
        values: list[Any] = [None] * len(readers)
        count = 0
        try:
            while reader.position < end:
                tag = reader.varint(end)
                if tag != _ELEMENT_TAG:
                    reader.skip(tag, end)
                    continue
                stop = reader.span(end)
                if count < len(readers):
                    values[count] = readers[count].read(reader, stop)
                else:
                    values.append(None)
                count += 1
                reader.position = stop
        except UNPARSABLE:
            column = self._columns[count]
            raise FailedPrecondition(
                f"Invalid value for {self._table.name}.{column.name}: expected {column.type}."
            ) from None
        return tuple(values if count == len(values) else values[:count])


@final
class KeyReader:
    """Reads the key sets of one table or index."""

    def __init__(self, keyspace: Keyspace) -> None:
        table = keyspace.table
        self._keyspace = keyspace
        self._row_reader = _RowReader(table, [table.column(part.column_id) for part in keyspace.key], False)
        self._whole_key_parts = len(keyspace.key if keyspace.index is None else keyspace.index.key)

    def spans_from(self, key_set: bytes) -> list[Span]:
        reader = wire.Reader(key_set)
        end: i64 = len(key_set)
        if _has_all(reader, end):
            return [spans.EVERYTHING]
        reader.position = 0
        wanted: list[Span] = []
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _KEY_TAG:
                wanted.append(spans.under(self._keyspace, self._key(reader, reader.span(end), self._whole_key_parts)))
            elif tag == _RANGE_TAG:
                wanted.append(self._range(parsed(spanner.KeyRange, reader.blob(end))))
            else:
                reader.skip(tag, end)
            if len(wanted) % _ROWS_PER_CHECKPOINT == 0:
                fibers.checkpoint()
        return wanted if len(wanted) == 1 and wanted[0].is_point else spans.in_order(wanted)

    def _range(self, bounds: Any) -> Span:
        start, end = bounds.WhichOneof("start_key_type"), bounds.WhichOneof("end_key_type")
        if start is None or end is None:
            raise InvalidArgument(
                "A key range must have a start and an end. An empty closed one leaves that side open."
            )
        readers = [wire.Reader(getattr(bounds, side).SerializeToString()) for side in (start, end)]
        first, last = [self._key(reader, len(reader.data), 0) for reader in readers]
        return spans.between(self._keyspace, first, start == "start_closed", last, end == "end_closed")

    def _key(self, reader: wire.Reader, end: i64, min_parts: int) -> Row:
        key = self._row_reader.read(reader, end)
        if not min_parts <= len(key) <= len(self._keyspace.key):
            raise FailedPrecondition(
                f"Wrong number of key parts for {self._keyspace.name}: "
                f"expected {self._whole_key_parts}, got {len(key)}."
            )
        return key


def _has_all(reader: wire.Reader, end: i64) -> bool:
    has_all = False
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _ALL_TAG:
            has_all = reader.varint(end) != 0
        else:
            reader.skip(tag, end)
    return has_all


@final
class _WriteReader:
    """Reads the rows of the writes that have one kind, table and list of columns."""

    def __init__(self, layout: Layout, tag: i64, heading: bytes) -> None:
        message = parsed(spanner.Mutation.Write, heading)
        self.tag = tag
        self.heading = heading
        self.kind = _WRITE_KINDS[tag]
        self.table = table = table_named(layout, message.table)
        self.columns = columns_named(table, message.columns)
        if len({column.id for column in self.columns}) < len(self.columns):
            raise InvalidArgument(f"A mutation of {table.name} names a column more than once.")
        self.shape = MutationShape(self.kind.value, table.name, tuple([column.name for column in self.columns]))
        self._row_reader = _RowReader(table, self.columns, True)

    def add_rows(self, rows: list[Row], reader: wire.Reader, end: i64) -> None:
        while reader.position < end:
            tag = reader.varint(end)
            if tag != _ROW_TAG:
                reader.skip(tag, end)
                continue
            row = self._row_reader.read(reader, reader.span(end))
            if len(row) != len(self.columns):
                raise InvalidArgument(
                    f"A mutation of {self.table.name} names {len(self.columns)} columns, "
                    f"but a row has {len(row)} values."
                )
            rows.append(row)
            if len(rows) % _ROWS_PER_CHECKPOINT == 0:
                fibers.checkpoint()


def mutations_from(
    holder: bytes, field_tag: i64, layout: Layout, shapes: dict[MutationShape, None]
) -> Iterator[Mutation]:
    """Read one repeated field of a message, and note in `shapes` what kinds of mutation it has.

    Neighbours that write the same columns in the same way become one, as most clients send a mutation per row.
    """
    mutations = wire.Reader(holder)
    size: i64 = len(holder)
    current: _WriteReader | None = None
    rows: list[Row] = []
    while mutations.position < size:
        tag = mutations.varint(size)
        if tag != field_tag:
            mutations.skip(tag, size)
            continue
        following = mutations.span(size)
        reader, end = mutations, following
        if not is_one_field(reader, end):
            reader = wire.Reader(_operation_of(holder[reader.position : end]))
            end = len(reader.data)
        tag = reader.varint(end) if reader.position < end else 0
        if current is None or tag != current.tag:
            _check_operation(tag)
        end = reader.span(end)
        heading = _read_heading(reader, end, b"" if current is None else current.heading)
        if current is not None and (current.tag != tag or current.heading != heading):
            yield Write(current.kind, current.table, current.columns, rows)
            current, rows = None, []
        if tag == _DELETE_TAG:
            delete = _delete(layout, heading)
            shapes[MutationShape("delete", delete.table.name)] = None
            yield delete
        else:
            if current is None:
                current = _write_reader(layout, tag, heading)
                if len(shapes) < _MAX_SHAPES:
                    shapes[current.shape] = None
            current.add_rows(rows, reader, end)
        mutations.position = following
    if current is not None:
        yield Write(current.kind, current.table, current.columns, rows)


def _operation_of(mutation: bytes) -> bytes:
    """Leave a mutation with the one field that counts, if it has any."""
    message = parsed(spanner.Mutation, mutation)
    message.DiscardUnknownFields()
    operation: bytes = message.SerializeToString()
    return operation


def _check_operation(tag: int) -> None:
    if tag in _QUEUE_TAGS:
        raise Unimplemented("Queues, and their send and ack mutations, are not implemented.")
    if tag != _DELETE_TAG and tag not in _WRITE_KINDS:
        raise InvalidArgument("A mutation must have an operation.")


def _read_heading(reader: wire.Reader, end: i64, likely: bytes) -> bytes:
    """Return all of an operation but its rows, which a delete does not have, and leave the reader at the first row."""
    data, start = reader.data, reader.position
    heading = likely if start + len(likely) <= end and data[start : start + len(likely)] == likely else b""
    reader.position += len(heading)
    first_row = reader.position
    while first_row < end and (tag := reader.varint(end)) != _ROW_TAG:
        reader.skip(tag, end)
        first_row = reader.position
    reader.position = first_row
    if first_row - start > len(heading):
        heading = data[start:first_row]
    later: list[bytes] = []
    while reader.position < end:
        start = reader.position
        tag = reader.varint(end)
        reader.skip(tag, end)
        if tag != _ROW_TAG:
            later.append(data[start : reader.position])
    reader.position = first_row
    return heading + b"".join(later) if later else heading


def _write_reader(layout: Layout, tag: int, heading: bytes) -> _WriteReader:
    found: _WriteReader | None = layout.prepared.get((tag, heading))
    if found is None:
        found = _WriteReader(layout, tag, heading)
        layout.keep_prepared((tag, heading), found, len(heading))
    return found


def _delete(layout: Layout, encoded: bytes) -> Delete:
    message = parsed(spanner.Mutation.Delete, encoded)
    table = table_named(layout, message.table)
    keyspace = layout.rows(table)
    keys: KeyReader | None = layout.prepared.get(keyspace)
    if keys is None:
        keys = KeyReader(keyspace)
        layout.keep_prepared(keyspace, keys)
    return Delete(table, keys.spans_from(message.key_set.SerializeToString()))
