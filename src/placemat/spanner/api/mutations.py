"""Mutations and key sets, read from their bytes, since a `Value` object for each cell would cost more than storing it.

The bytes are those that the message classes have serialized again, so they are valid, and their fields are in order.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Final, final

from librt.strings import read_f64_le
from mypy_extensions import i64

from placemat.rpc.messages import protobuf
from placemat.runtime import fibers, wire
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.advice.workload import MutationShape
from placemat.spanner.api.fields import stretch
from placemat.spanner.api.values import UNPARSABLE, decoder, spanner, text_parser
from placemat.spanner.data import spans
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.spans import Span
from placemat.spanner.data.writer import Delete, Mutation, Write, WriteKind
from placemat.spanner.schema.model import Column, Table
from placemat.sql.catalog import Row
from placemat.sql.types import Kind

_ROWS_PER_CHECKPOINT: Final = 256
_MAX_SHAPES: Final = 100

# The tags of a Mutation's operations, and of the fields of a Write, a KeySet, a KeyRange, a ListValue and a Value.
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
_NUMBER_TAG: Final = 0x11
_STRING_TAG: Final = 0x1A
_MAX_NATIVE_DIGITS: Final = 18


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
class _ColumnReader:
    """Reads the commonest forms itself, and leaves the rest to `values.decoder`."""

    def __init__(self, table: Table, column: Column, is_written: bool) -> None:
        kind = column.type.kind
        self._is_text = kind is Kind.STRING
        self._is_integer = kind is Kind.INT64
        self._is_float = kind is Kind.FLOAT64
        self._may_be_stamp = is_written and kind is Kind.TIMESTAMP
        self._parse = text_parser(column.type)
        self._decode = decoder(column.type)
        self._complaint = f"Invalid value for {table.name}.{column.name}: expected {column.type}."

    def read(self, reader: wire.Reader, end: i64) -> Any:
        """Read the Value that runs from the reader's position to `end`."""
        data, start = reader.data, reader.position
        tag = reader.varint(end) if start < end else 0
        if tag == _NUMBER_TAG and self._is_float:
            return read_f64_le(data, start + 1)
        try:
            if tag != _STRING_TAG or self._parse is None:
                return self._decode(protobuf.Value.FromString(data[start:end]))
            stop = reader.span(end)
            if self._is_integer and (number := _digits(data, reader.position, stop)) >= 0:
                return number
            text = data[reader.position : stop].decode()
            if self._is_text:
                return text
            return (
                COMMIT_TIMESTAMP if self._may_be_stamp and text == "spanner.commit_timestamp()" else self._parse(text)
            )
        except UNPARSABLE:
            raise FailedPrecondition(self._complaint) from None


def _digits(data: bytes, start: i64, end: i64) -> i64:
    """Return the value of a short run of digits, or -1 if it is anything else."""
    if start == end or end - start > _MAX_NATIVE_DIGITS:
        return -1
    number: i64 = 0
    for position in range(start, end):
        digit: i64 = data[position] - 0x30
        if digit < 0 or digit > 9:
            return -1
        number = number * 10 + digit
    return number


def _read_row(reader: wire.Reader, end: i64, columns: list[_ColumnReader]) -> Row:
    """Read a ListValue. Any values beyond the columns are counted, as None."""
    values: list[Any] = []
    while reader.position < end and reader.varint(end) == _ELEMENT_TAG:
        stop = reader.span(end)
        values.append(columns[len(values)].read(reader, stop) if len(values) < len(columns) else None)
        reader.position = stop
    reader.position = end
    return tuple(values)


@final
class KeyReader:
    """Reads the key sets of one table or index."""

    def __init__(self, keyspace: Keyspace) -> None:
        table = keyspace.table
        self._keyspace = keyspace
        self._columns = [_ColumnReader(table, table.column(part.column_id), False) for part in keyspace.key]
        self._whole_key_parts = len(keyspace.key if keyspace.index is None else keyspace.index.key)

    def spans_from(self, key_set: bytes) -> list[Span]:
        if stretch(key_set, _ALL_TAG, _ALL_TAG):
            return [spans.EVERYTHING]
        reader = wire.Reader(key_set)
        end: i64 = len(reader.data)
        wanted: list[Span] = []
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _KEY_TAG:
                wanted.append(spans.under(self._keyspace, self._key(reader, reader.span(end), self._whole_key_parts)))
            elif tag == _RANGE_TAG:
                wanted.append(self._range(spanner.KeyRange.FromString(reader.blob(end))))
            else:
                break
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
        key = _read_row(reader, end, self._columns)
        if not min_parts <= len(key) <= len(self._columns):
            raise FailedPrecondition(
                f"Wrong number of key parts for {self._keyspace.name}: "
                f"expected {self._whole_key_parts}, got {len(key)}."
            )
        return key


@final
class _WriteReader:
    """Reads the rows of the writes that have one kind, table and list of columns."""

    def __init__(self, layout: Layout, tag: i64, heading: bytes) -> None:
        message = spanner.Mutation.Write.FromString(heading)
        self.tag = tag
        self.heading = heading
        self.kind = _WRITE_KINDS[tag]
        self.table = table = table_named(layout, message.table)
        self.columns = columns_named(table, message.columns)
        if len({column.id for column in self.columns}) < len(self.columns):
            raise InvalidArgument(f"A mutation of {table.name} names a column more than once.")
        self.shape = MutationShape(self.kind.value, table.name, tuple([column.name for column in self.columns]))
        self._readers = [_ColumnReader(table, column, True) for column in self.columns]

    def add_rows(self, rows: list[Row], reader: wire.Reader, end: i64) -> None:
        while reader.position < end and reader.varint(end) == _ROW_TAG:
            row = _read_row(reader, reader.span(end), self._readers)
            if len(row) != len(self._readers):
                raise InvalidArgument(
                    f"A mutation of {self.table.name} names {len(self._readers)} columns, "
                    f"but a row has {len(row)} values."
                )
            rows.append(row)
            if len(rows) % _ROWS_PER_CHECKPOINT == 0:
                fibers.checkpoint()


def mutations_from(
    holder: bytes, field_tag: int, layout: Layout, shapes: dict[MutationShape, None]
) -> Iterator[Mutation]:
    """Read one repeated field of a message, and note in `shapes` what kinds of mutation it has.

    Neighbours that write the same columns in the same way become one, as most clients send a mutation per row.
    """
    reader = wire.Reader(holder)
    size: i64 = len(holder)
    current: _WriteReader | None = None
    rows: list[Row] = []
    while reader.position < size:
        tag = reader.varint(size)
        if tag != field_tag:
            reader.skip(tag, size)
            continue
        end = reader.span(size)
        tag = reader.varint(end) if reader.position < end else 0
        if tag in _QUEUE_TAGS:
            raise Unimplemented("Queues, and their send and ack mutations, are not implemented.")
        if tag != _DELETE_TAG and tag not in _WRITE_KINDS:
            raise InvalidArgument("A mutation must have an operation.")
        stop = reader.span(end)
        heading = _read_heading(reader, stop)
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
            current.add_rows(rows, reader, stop)
        reader.position = end
    if current is not None:
        yield Write(current.kind, current.table, current.columns, rows)


def _read_heading(reader: wire.Reader, end: i64) -> bytes:
    """Read all of an operation but its rows, which a delete does not have."""
    start = reader.position
    while reader.position < end and reader.data[reader.position] != _ROW_TAG:
        reader.skip(reader.varint(end), end)
    return reader.data[start : reader.position]


def _write_reader(layout: Layout, tag: int, heading: bytes) -> _WriteReader:
    found: _WriteReader | None = layout.prepared.get((tag, heading))
    if found is None:
        found = _WriteReader(layout, tag, heading)
        layout.keep_prepared((tag, heading), found, len(heading))
    return found


def _delete(layout: Layout, encoded: bytes) -> Delete:
    message = spanner.Mutation.Delete.FromString(encoded)
    table = table_named(layout, message.table)
    keyspace = layout.rows(table)
    keys: KeyReader | None = layout.prepared.get(keyspace)
    if keys is None:
        keys = KeyReader(keyspace)
        layout.keep_prepared(keyspace, keys)
    return Delete(table, keys.spans_from(message.key_set.SerializeToString()))
