"""The hand-written wire code against the message classes, and against plain dictionaries."""

import datetime

from google.cloud import bigtable_v2
from hypothesis import given
from hypothesis import strategies as st

from placemat.bigtable.api.result_rows import ResultRows
from placemat.bigtable.query.projection import Projection
from placemat.bigtable.query.temporal import NEWEST
from placemat.bigtable.rows import cells
from placemat.sql import types
from placemat.sql.types import Kind
from placemat.sql.values import times

SCALARS = {
    types.BYTES: ("bytes_value", st.binary(max_size=300)),
    types.STRING: ("string_value", st.text()),
    types.INT64: ("int_value", st.integers(types.INT64_MIN, types.INT64_MAX)),
    types.BOOL: ("bool_value", st.booleans()),
    types.FLOAT32: ("float_value", st.floats(width=32)),
    types.FLOAT64: ("float_value", st.floats()),
    types.TIMESTAMP: ("timestamp_value", st.integers(times.TIMESTAMP_MIN, times.TIMESTAMP_MAX)),
    types.DATE: ("date_value", st.integers(times.DATE_MIN, times.DATE_MAX)),
}
TYPES = st.recursive(
    st.sampled_from(list(SCALARS)),
    lambda inner: (
        inner.map(types.array_of)
        | inner.map(lambda value: types.map_of(types.BYTES, value))
        | st.lists(st.tuples(st.just(""), inner), max_size=3).map(types.struct_of)
    ),
    max_leaves=4,
)


def values_of(value_type):
    parts = [values_of(part) for part in value_type.parts]
    match value_type.kind:
        case Kind.ARRAY:
            return st.none() | st.lists(parts[0], max_size=3)
        case Kind.MAP:
            return st.none() | st.dictionaries(st.binary(), parts[1], max_size=3)
        case Kind.STRUCT:
            return st.none() | st.tuples(*parts)
    return SCALARS[value_type][1] | st.none()


def message_of(value_type, value):
    if value is None:
        return {}
    match value_type.kind:
        case Kind.ARRAY:
            return {"array_value": {"values": [message_of(value_type.element, element) for element in value]}}
        case Kind.MAP:
            entry = types.struct_of(("", part) for part in value_type.parts)
            return message_of(types.array_of(entry), value.items())
        case Kind.STRUCT:
            return {"array_value": {"values": list(map(message_of, value_type.parts, value))}}
        case Kind.TIMESTAMP:
            value = {"seconds": value // 10**9, "nanos": value % 10**9}
        case Kind.DATE:
            day = datetime.date(1970, 1, 1) + datetime.timedelta(value)
            value = {"year": day.year, "month": day.month, "day": day.day}
    return {SCALARS[value_type][0]: value}


@given(st.lists(TYPES, min_size=1, max_size=4), st.data())
def test_result_rows_parse_as_their_messages(columns, data):
    rows = data.draw(st.lists(st.tuples(*map(values_of, columns)), min_size=1, max_size=3))
    written = ResultRows(columns)
    assert written.add(rows, 0, 1 << 20) == len(rows)
    proto_rows = bigtable_v2.ProtoRows.pb()
    expected = proto_rows(values=[message for row in rows for message in map(message_of, columns, row)])
    assert proto_rows.FromString(written.take()).SerializeToString() == expected.SerializeToString()


FAMILIES = st.sampled_from([b"a", b"b", b"c"])
QUALIFIERS = st.sampled_from([b"", b"q", b"long" * 40])


@given(
    st.dictionaries(st.tuples(FAMILIES, QUALIFIERS, st.integers(0, 200)), st.binary(max_size=200), min_size=1),
    st.lists(st.just((None, None)) | st.tuples(FAMILIES, st.none() | QUALIFIERS), unique=True),
)
def test_a_projection_gives_the_newest_values(stored, reads):
    row = sorted((cells.Cell(*place, value) for place, value in stored.items()), key=cells.Cell.position)
    maps = {family: {} for family in (b"a", b"b", b"c")}
    for (family, qualifier, _), value in sorted(stored.items()):
        maps[family][qualifier] = value
    expected = tuple(b"key" if f is None else maps[f] if q is None else maps[f].get(q) for f, q in reads)
    projection = Projection(len(reads), NEWEST, None)
    for position, (family, qualifier) in enumerate(reads):
        if family is None:
            projection.add_key(position)
        else:
            projection.add_family(position, family, False, qualifier)
    assert projection.of_cells(b"key", row) == expected
    assert projection.of_stored(b"key", cells.encode(b"key", row)) == expected
