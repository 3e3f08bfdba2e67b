"""PrepareQuery and ExecuteQuery on the wire, through the generated client."""

import google_crc32c
import pytest
from google.api_core import exceptions
from google.cloud import bigtable_v2
from google.cloud.bigtable.data import DeleteAllFromRow

from tests.bigtable.clients import INSTANCE
from tests.bigtable.query.helpers import create_index, select, watched_server, write

INT64 = {"int64_type": {}}


def prepare(clients, sql, **types):
    return clients.raw.prepare_query({"instance_name": INSTANCE, "query": sql, "param_types": types}).prepared_query


def execute(clients, **fields):
    return [type(m).pb(m) for m in clients.raw.execute_query({"instance_name": INSTANCE, **fields})]


def runs(messages):
    """Return each token, with the values that it releases."""
    found, values, data = [], [], b""
    for results in (message.results for message in messages if message.HasField("results")):
        data += results.proto_rows_batch.batch_data
        if results.HasField("batch_checksum"):
            assert results.batch_checksum == google_crc32c.value(data)
            values += [value.bytes_value for value in bigtable_v2.ProtoRows.pb().FromString(data).values]
            data = b""
        if results.resume_token:
            assert not data
            found.append((results.resume_token, values))
            values = []
    assert not data + b"".join(values)
    return found


def row_keys(found):
    return [key for _, values in found for key in values[::2]]


@pytest.fixture
def large(bigtable, table):
    write(bigtable, table, {f"{number:04}": {"a:x": "v" * 400, "a:y": "w" * 400} for number in range(0, 8000, 2)})
    return table


def test_the_unprepared_form_starts_with_metadata(bigtable):
    first, *rest = execute(
        bigtable, query="SELECT CAST(CAST(@n AS STRING) AS BYTES) AS n", params={"n": {"type_": INT64, "int_value": 7}}
    )
    assert [(c.name, c.type_.WhichOneof("kind")) for c in first.metadata.proto_schema.columns] == [("n", "bytes_type")]
    assert [values for _, values in runs(rest)] == [[b"7"]]


def test_the_final_token_gives_only_itself(bigtable):
    prepared = prepare(bigtable, "SELECT b'x'")
    [(token, _)] = runs(execute(bigtable, prepared_query=prepared))
    assert runs(execute(bigtable, prepared_query=prepared, resume_token=token)) == [(token, [])]


@pytest.mark.parametrize("order", ["", "ORDER BY _key DESC"])
def test_a_scan_resumes_after_its_token_whatever_was_written(bigtable, large, order):
    prepared = prepare(bigtable, f"SELECT _key, a['x'] FROM {large.table_id} {order}")
    whole = runs(execute(bigtable, prepared_query=prepared))
    assert len(whole) > 2
    assert len(row_keys(whole)) == 4000
    write(bigtable, large, {"0001": {"a:x": "new"}, "7997": {"a:x": "new"}})
    large.mutate_row(row_keys(whole[:1])[-1], DeleteAllFromRow())
    resumed = runs(execute(bigtable, prepared_query=prepared, resume_token=whole[0][0]))
    assert row_keys(resumed) == sorted([*row_keys(whole[1:]), b"0001" if order else b"7997"], reverse=bool(order))


@pytest.mark.parametrize("shape", ["unnest", "index"])
def test_every_token_resumes_exactly(bigtable, large, shape):
    source = f"{large.table_id}, UNNEST(MAP_VALUES(a)) AS v"
    if shape == "index":
        source = create_index(bigtable, f"SELECT _key, a['x'] AS v FROM {large.table_id} ORDER BY _key")
    prepared = prepare(bigtable, f"SELECT _key, v FROM {source} WHERE _key != '0100'")
    whole = runs(execute(bigtable, prepared_query=prepared))
    assert len(whole) > 1
    for done, (token, _) in enumerate(whole, 1):
        assert row_keys(runs(execute(bigtable, prepared_query=prepared, resume_token=token))) == row_keys(whole[done:])


@pytest.mark.parametrize("clause", ["ORDER BY a['x']", "LIMIT 3999"])
def test_a_query_that_keeps_state_has_only_a_final_token(bigtable, large, clause):
    assert len(runs(execute(bigtable, query=f"SELECT _key, a['x'] FROM {large.table_id} {clause}"))) == 1


def test_a_token_belongs_to_its_query(bigtable, large):
    sql = f"SELECT _key, a['x'] FROM {large.table_id}"
    token, _ = runs(execute(bigtable, query=sql))[0]
    with pytest.raises(exceptions.InvalidArgument, match="resume_token"):
        execute(bigtable, query=f"{sql} WHERE _key > '1'", resume_token=token)


def test_a_value_larger_than_a_message(bigtable, table):
    value = bytes(range(256)) * 40_000
    write(bigtable, table, {"large": {"a:q": value}, "small": {"a:q": "s"}})
    sql = f"SELECT a['q'] FROM {table.table_id}"
    assert select(bigtable, sql) == [(value,), (b"s",)]
    assert max(message.ByteSize() for message in execute(bigtable, query=sql)) < 3 << 20


def assert_expired(clients, prepared):
    with pytest.raises(exceptions.FailedPrecondition) as caught:
        execute(clients, prepared_query=prepared)
    assert caught.value.details[0].violations[0].type == "PREPARED_QUERY_EXPIRED"


def test_a_plan_expires_when_what_it_reads_changes(bigtable, table):
    one, other, star = (prepare(bigtable, f"SELECT {item} FROM {table.table_id}") for item in "ab*")
    bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "a", "drop": True}])
    assert_expired(bigtable, one)
    assert_expired(bigtable, star)
    bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "a", "create": {}}])
    assert_expired(bigtable, one)
    assert_expired(bigtable, star)
    assert runs(execute(bigtable, prepared_query=other))
    bigtable.tables.delete_table(name=table.table_name)
    bigtable.create_table("a", "b", table_id=table.table_id)
    assert_expired(bigtable, other)


def test_a_plan_outlives_a_restart_but_not_its_time():
    with watched_server() as (_, clients, _):
        prepared = prepare(clients, "SELECT b'x'")
    with watched_server() as (server, clients, _):
        assert runs(execute(clients, prepared_query=prepared))[0][1] == [b"x"]
        server.advance_clock(41)
        assert_expired(clients, prepared)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"params": {}}, "@n has no value"),
        ({"params": {"n": {"string_value": "1"}}}, "holds string_value"),
        ({"params": {"n": {"type_": {"string_type": {}}}}}, "declared as INT64"),
        ({"params": {"n": {}, "m": {}}}, "@m was not declared"),
        ({"query": "SELECT 1"}, "exactly one"),
        ({"prepared_query": b""}, "exactly one"),
        ({"prepared_query": b"garbled plan"}, "not one that PrepareQuery gave out"),
        ({"instance_name": f"{INSTANCE}2"}, "another instance"),
        ({"resume_token": b"garbled"}, "resume_token"),
        ({"prepared_query": b"", "query": "SELECT @n"}, "@n has no type"),
    ],
)
def test_bad_requests(bigtable, fields, message):
    request = {"prepared_query": prepare(bigtable, "SELECT @n", n=INT64), "params": {"n": {"int_value": 1}}}
    with pytest.raises(exceptions.InvalidArgument, match=message):
        execute(bigtable, **request | fields)


@pytest.mark.parametrize(
    ("type_field", "value"),
    [("date_type", {"date_value": {"year": 2023, "month": 2, "day": 29}}), ("date_type", {"date_value": {}})],
)
def test_a_parameter_out_of_range(bigtable, type_field, value):
    with pytest.raises(exceptions.InvalidArgument, match="not a valid"):
        execute(bigtable, query="SELECT @p", params={"p": {"type_": {type_field: {}}, **value}})


@pytest.mark.parametrize("reads_table", [True, False])
def test_the_network_trailer(bigtable, table, reads_table):
    request = bigtable_v2.ExecuteQueryRequest(
        instance_name=INSTANCE, query=f"SELECT 1 FROM {table.table_id}" if reads_table else "SELECT 1"
    )
    call = bigtable.raw.transport.execute_query(request, metadata=[("placemat-region", "europe-west1")])
    list(call)
    assert float(dict(call.trailing_metadata())["placemat-network-ms"]) > 50
