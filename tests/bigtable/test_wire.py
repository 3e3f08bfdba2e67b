"""The hand-written wire code, against the protobuf library."""

from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placemat.bigtable.api import filters
from placemat.bigtable.api.read_requests import ReadRequest, read_row_set
from placemat.bigtable.api.write_requests import WriteRequest, modified_row
from placemat.bigtable.rows import cells
from placemat.bigtable.writes.mutations import Mutate
from placemat.rpc.messages import Package
from placemat.runtime.errors import InvalidArgument, StatusError
from tests.bigtable.mutations import as_read, as_sent

bigtable = Package("google.bigtable.v2")

INT64 = st.integers(-(2**63), 2**63 - 1)
BLOB = st.binary(max_size=4) | st.just(bytes(200))
COLUMN = {"family_name": st.text(max_size=3), "column_qualifier": BLOB}
KINDS = {
    "set_cell": st.fixed_dictionaries({**COLUMN, "timestamp_micros": INT64, "value": BLOB}),
    "delete_from_column": st.fixed_dictionaries(
        {
            **COLUMN,
            "time_range": st.fixed_dictionaries({"start_timestamp_micros": INT64, "end_timestamp_micros": INT64}),
        }
    ),
    "delete_from_family": st.fixed_dictionaries({"family_name": COLUMN["family_name"]}),
    "delete_from_row": st.just({}),
}
MUTATION = st.one_of(
    [st.fixed_dictionaries({kind: fields, "timestamp_origin": st.integers(0, 2)}) for kind, fields in KINDS.items()]
)
ENTRY = st.fixed_dictionaries(
    {"row_key": BLOB, "mutations": st.lists(MUTATION, max_size=3), "idempotency": st.just({"token": b"12345678"})}
)
RULE = st.fixed_dictionaries({**COLUMN, "append_value": BLOB}) | st.fixed_dictionaries(
    {**COLUMN, "increment_amount": INT64}
)
NAMES = {"table_name": "t", "app_profile_id": "p", "authorized_view_name": "v"}
UNKNOWN_FIELDS = b"\xa0\x06\x01\xa9\x0612345678\xb2\x06\x02ab\xbd\x061234"


def names_of(request):
    return {field: getattr(request, field) for field in NAMES}


@given(st.lists(ENTRY, min_size=1, max_size=3))
def test_write_requests_are_read_as_protobuf_reads_them(entries):
    batch = bigtable.MutateRowsRequest(table_name="t", app_profile_id="p", entries=entries)
    request = WriteRequest(UNKNOWN_FIELDS + batch.SerializeToString())
    request.read_mutate_rows()
    assert (request.table_name, list(map(as_read, request.writes))) == ("t", list(map(as_sent, batch.entries)))

    single = bigtable.MutateRowRequest(table_name="t", app_profile_id="p", **entries[0])
    request = WriteRequest(single.SerializeToString() + UNKNOWN_FIELDS)
    request.read_mutate_row()
    assert (request.table_name, as_read(request.writes[0])) == ("t", as_sent(single))


@given(ENTRY, ENTRY)
def test_a_conditional_write_is_read_as_protobuf_reads_it(matched, unmatched):
    sent = bigtable.CheckAndMutateRowRequest(
        **NAMES,
        row_key=matched["row_key"],
        true_mutations=matched["mutations"],
        false_mutations=unmatched["mutations"],
    )
    sent.predicate_filter.chain.filters.add(sink=True)
    more = bigtable.CheckAndMutateRowRequest(predicate_filter=sent.predicate_filter)
    data = sent.SerializeToString() + UNKNOWN_FIELDS + more.SerializeToString()
    request = WriteRequest(data)
    row_key, predicate, if_true, if_false = request.read_check_and_mutate_row()
    assert names_of(request) == NAMES
    assert bigtable.RowFilter.FromString(predicate) == type(sent).FromString(data).predicate_filter
    assert as_read(Mutate(row_key, if_true)) == as_sent(bigtable.MutateRowRequest(**matched))
    assert as_read(Mutate(unmatched["row_key"], if_false)) == as_sent(bigtable.MutateRowRequest(**unmatched))


@given(BLOB, st.lists(RULE, max_size=3))
def test_a_read_modify_write_is_read_as_protobuf_reads_it(key, rules):
    sent = bigtable.ReadModifyWriteRowRequest(**NAMES, row_key=key, rules=rules)
    request = WriteRequest(UNKNOWN_FIELDS + sent.SerializeToString())
    row_key, modifications = request.read_read_modify_write_row()
    assert (names_of(request), row_key) == (NAMES, key)
    assert [(m.family.decode(), m.qualifier, m.change) for m in modifications] == [
        (rule.family_name, rule.column_qualifier, getattr(rule, rule.WhichOneof("rule"))) for rule in sent.rules
    ]


@given(st.dictionaries(st.sampled_from("abc"), st.dictionaries(BLOB, st.tuples(st.integers(0, 2**63 - 1), BLOB))))
def test_a_modified_row_is_what_protobuf_would_send(families):
    expected, written = bigtable.Row(key=b"key"), []
    for name, columns in families.items():
        family = expected.families.add(name=name) if columns else None
        for qualifier, (timestamp, value) in columns.items():
            family.columns.add(qualifier=qualifier).cells.add(timestamp_micros=timestamp, value=value)
            written.append(cells.Cell(name.encode(), qualifier, timestamp, value))
    assert bigtable.ReadModifyWriteRowResponse.FromString(modified_row(b"key", written)).row == expected


@given(st.integers(0, 2**63 - 1), st.booleans(), st.integers(0, 2), st.lists(BLOB, max_size=3))
def test_a_read_is_read_as_protobuf_reads_it(limit, is_reversed, statistics, keys):
    sent = bigtable.ReadRowsRequest(
        **NAMES, materialized_view_name="m", rows_limit=limit, reversed=is_reversed, request_stats_view=statistics
    )
    sent.rows.row_keys.extend(keys)
    sent.filter.chain.filters.add(sink=True)
    data = sent.SerializeToString() + UNKNOWN_FIELDS + sent.SerializeToString()
    request, merged = ReadRequest(data), type(sent).FromString(data)
    assert (names_of(request), request.materialized_view_name) == (NAMES, "m")
    assert (request.rows_limit, request.is_reversed, request.wants_statistics) == (limit, is_reversed, statistics == 2)
    assert bigtable.RowSet.FromString(request.row_set) == merged.rows
    assert bigtable.RowFilter.FromString(request.filter) == merged.filter


@pytest.mark.parametrize("data", [b"\x0a\x05ab", b"\x12\x02\x0a\x05", b"\x00", b"\x12"])
def test_a_damaged_row_set_is_refused(data):
    with pytest.raises(InvalidArgument, match="not a valid protocol buffer"):
        read_row_set(data)


def test_every_kind_of_filter_is_known_by_its_number():
    assert {tag >> 3: name for tag, name in filters._KINDS.items()} == {
        field.number: field.name for field in bigtable.RowFilter.DESCRIPTOR.fields
    }


@given(st.sampled_from(sorted(filters._KINDS)), st.binary(max_size=12), st.booleans())
def test_any_bytes_are_a_filter_or_are_refused(tag, argument, has_length):
    data = bytes([tag & 0x7F | 0x80, tag >> 7]) + bytes([len(argument)]) * has_length + argument
    row = [cells.Cell(b"a", b"q", 1, b"v")]
    with suppress(InvalidArgument):
        assert len(filters.FilterCompiler(Random(0)).compile_serialized(data).filter.run(b"key", row)) <= len(data)


@given(ENTRY, st.integers(0), st.integers(0, 3), st.binary(max_size=11))
def test_a_damaged_request_is_read_within_its_bounds_or_refused(entry, position, removed, inserted):
    data = bigtable.MutateRowsRequest(entries=[entry]).SerializeToString()
    position %= len(data)
    request = WriteRequest(data[:position] + inserted + data[position + removed :])
    with suppress(StatusError):
        request.read_mutate_rows()
    assert sum(len(m.value) for write in request.writes for m in write.mutations) <= len(data) + len(inserted)


@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), BLOB, st.integers(0, 2**63 - 1), BLOB), min_size=1, max_size=5))
def test_a_stored_row_is_a_read_rows_response(row):
    stored = cells.encode(b"key", [cells.Cell(family.encode(), *rest) for family, *rest in row])
    assert [(c.family.decode(), c.qualifier, c.timestamp, c.value) for c in cells.decode(stored)] == row

    chunks, seen, family, qualifier = bigtable.ReadRowsResponse.FromString(stored).chunks, [], None, None
    for chunk in chunks:
        family = chunk.family_name.value if chunk.HasField("family_name") else family
        qualifier = chunk.qualifier.value if chunk.HasField("qualifier") else qualifier
        seen.append((family, qualifier, chunk.timestamp_micros, chunk.value))
    assert seen == row
    assert [(c.row_key, c.commit_row) for c in chunks] == [
        (b"key" * (n == 0), n == len(row) - 1) for n in range(len(row))
    ]
