"""Hand-written result bytes, against the message classes and the client's own joining of chunks."""

import math
from base64 import b64encode

from google.cloud import spanner_v1
from google.cloud.spanner_v1.streamed import StreamedResultSet
from hypothesis import given
from hypothesis import strategies as st

from placemat.rpc.messages import protobuf
from placemat.spanner.api.values import decoder, spanner, type_from, type_message
from placemat.spanner.api.wire_rows import Codec, ValueStream, whole_rows
from placemat.spanner.data import records
from placemat.sql import types
from placemat.sql.types import Kind
from placemat.sql.values import numbers, times

SCALARS = {
    types.BOOL: (st.booleans(), None),
    types.INT64: (st.integers(types.INT64_MIN, types.INT64_MAX), str),
    types.FLOAT64: (st.floats(), None),
    types.FLOAT32: (st.floats(width=32), None),
    types.STRING: (st.text() | st.text("aé😀", min_size=40, max_size=150), str),
    types.BYTES: (st.binary(max_size=120), lambda value: b64encode(value).decode()),
    types.DATE: (st.integers(times.DATE_MIN, times.DATE_MAX), times.format_date),
    types.TIMESTAMP: (st.integers(times.TIMESTAMP_MIN, times.TIMESTAMP_MAX), times.format_rfc3339),
    types.NUMERIC: (st.decimals(-(10**18), 10**18, places=9).map(numbers.to_numeric), numbers.format_numeric),
    types.JSON: (st.sampled_from(['{"a":[1,null]}', "null"]), str),
}
scalars = st.sampled_from(list(SCALARS))
storable = scalars | scalars.map(types.array_of)
struct_arrays = st.lists(storable, min_size=1, max_size=3).map(
    lambda parts: types.array_of(types.struct_of((f"f{n}", part) for n, part in enumerate(parts)))
)


def values_of(type_):
    if type_.kind is Kind.ARRAY:
        return st.none() | st.lists(values_of(type_.element), max_size=5)
    if type_.kind is Kind.STRUCT:
        return st.none() | st.tuples(*map(values_of, type_.parts))
    return st.none() | SCALARS[type_][0]


@st.composite
def tables(draw, column_types=storable | struct_arrays):
    columns = draw(st.lists(column_types, min_size=1, max_size=4))
    return columns, draw(st.lists(st.tuples(*map(values_of, columns)), max_size=4))


def message_of(type_, value):
    if value is None:
        return protobuf.Value(null_value=0)
    if type_.kind in (Kind.ARRAY, Kind.STRUCT):
        parts = type_.parts * len(value) if type_.kind is Kind.ARRAY else type_.parts
        return protobuf.Value(list_value=protobuf.ListValue(values=map(message_of, parts, value)))
    if isinstance(value, bool):
        return protobuf.Value(bool_value=value)
    if isinstance(value, float):
        text = None if math.isfinite(value) else {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
        return protobuf.Value(string_value=text) if text else protobuf.Value(number_value=value)
    return protobuf.Value(string_value=SCALARS[type_][1](value))


@given(tables())
def test_whole_rows_are_the_bytes_that_protobuf_writes_and_decode_to_themselves(table):
    columns, rows = table
    expected = spanner.ResultSet(rows=[protobuf.ListValue(values=map(message_of, columns, row)) for row in rows])
    assert whole_rows(list(map(Codec, columns, range(len(columns)))), rows) == expected.SerializeToString()
    decoded = [tuple(decoder(t)(v) for t, v in zip(columns, row.values, strict=True)) for row in expected.rows]
    assert repr(decoded) == repr(rows)
    assert [type_from(type_message(column)) for column in columns] == columns


@given(tables(), st.integers(32, 200))
def test_the_client_joins_small_chunks_into_the_same_values(table, target_bytes):
    columns, rows = table
    stream = ValueStream(list(map(Codec, columns, range(len(columns)))), target_bytes)
    messages = [*stream.add(rows), stream.take()]
    assert max(map(len, messages)) <= 4 * target_bytes
    head = spanner.PartialResultSet(metadata={"row_type": {"fields": [{"type": type_message(t)} for t in columns]}})
    messages[0] = head.SerializeToString() + messages[0]
    joined = StreamedResultSet(map(spanner_v1.PartialResultSet.deserialize, messages), lazy_decode=True)
    assert [[value.SerializeToString() for value in row] for row in joined] == [
        [message.SerializeToString() for message in map(message_of, columns, row)] for row in rows
    ]


@given(tables(storable))
def test_stored_records_keep_every_value_and_widen_with_nulls(table):
    columns, rows = table
    stored = [records.encode(row, any(column.contains(Kind.NUMERIC) for column in columns)) for row in rows]
    widened = repr([(*row, None) for row in rows])
    assert repr(records.decode_joined(b"".join(stored), len(stored), len(columns) + 1)) == widened
    assert repr([records.decode(record, len(columns) + 1) for record in stored]) == widened
