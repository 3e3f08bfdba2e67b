"""The hand-written wire code, against the protobuf library."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from placemat.bigtable.api.write_requests import WriteRequest
from placemat.bigtable.rows import cells
from placemat.rpc.messages import Package
from placemat.runtime.errors import StatusError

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
UNKNOWN_FIELDS = b"\xa0\x06\x01\xa9\x0612345678\xb2\x06\x02ab\xbd\x061234"


def as_read(write):
    return write.row_key, [
        (m.kind, m.family, m.qualifier, m.timestamp, m.end_timestamp, m.value, m.timestamp_is_automatic)
        for m in write.mutations
    ]


def as_sent(entry):
    mutations = []
    for mutation in entry.mutations:
        kind = mutation.WhichOneof("mutation")
        fields, time_range = getattr(mutation, kind), mutation.delete_from_column.time_range
        mutations.append(
            (
                mutation.DESCRIPTOR.fields_by_name[kind].number,
                getattr(fields, "family_name", "").encode(),
                getattr(fields, "column_qualifier", b""),
                mutation.set_cell.timestamp_micros or time_range.start_timestamp_micros,
                time_range.end_timestamp_micros,
                mutation.set_cell.value,
                mutation.timestamp_origin == 2,
            )
        )
    return entry.row_key, mutations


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
