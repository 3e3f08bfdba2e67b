from random import Random

import grpc
import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import ReadRowsQuery, RowMutationEntry, SetCell
from google.cloud.bigtable.data.row_filters import CellsColumnLimitFilter, PassAllFilter, RowFilterChain
from google.cloud.bigtable_v2 import types
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

from tests.bigtable.clients import INSTANCE, contents

KEYS = [b"a", b"a\x00", b"ab", b"b", b"c", b"\xff"]


@pytest.fixture(scope="module")
def letters(bigtable):
    table = bigtable.create_table("a")
    table.bulk_mutate_rows([RowMutationEntry(key, SetCell("a", "q", key, 0)) for key in KEYS])
    return table


def keys_read(bigtable, table, **request):
    responses = bigtable.raw.read_rows({"table_name": table.table_name, **request})
    return [chunk.row_key for response in responses for chunk in response.chunks if chunk.row_key]


def random_row_set(random):
    """A row set, and the keys that it selects."""
    probes = [*KEYS, b"aa", b"d"]
    row_keys, row_ranges = random.choices(probes, k=random.randint(0, 3)), []
    selected = set(row_keys)
    for _ in range(random.randint(0, 3)):
        low, high = sorted(random.sample(probes, 2))
        start, end = random.choice(["open", "closed", None]), random.choice(["open", "closed", None])
        row_ranges.append(
            {f"{side}_key_{kind}": key for side, kind, key in [("start", start, low), ("end", end, high)] if kind}
        )
        selected |= {
            key
            for key in KEYS
            if (not start or key > low or (key == low and start == "closed"))
            and (not end or key < high or (key == high and end == "closed"))
        }
    everything = not row_keys and not row_ranges
    return {"row_keys": row_keys, "row_ranges": row_ranges}, [key for key in KEYS if everything or key in selected]


def test_keys_ranges_direction_and_limit(bigtable, letters):
    random = Random(1)
    for _ in range(300):
        rows, expected = random_row_set(random)
        backwards, limit = random.random() < 0.5, random.choice([0, 0, 1, 3])
        row_filter = random.choice([None, {"pass_all_filter": True}])
        found = keys_read(bigtable, letters, rows=rows, reversed=backwards, rows_limit=limit, filter=row_filter)
        assert found == sorted(expected, reverse=backwards)[: limit or None]


def test_an_empty_end_key_is_no_end(bigtable, letters):
    assert (
        keys_read(bigtable, letters, rows={"row_ranges": [{"start_key_open": b"b", "end_key_open": b""}]}) == KEYS[4:]
    )


def test_filtered_out_rows_do_not_count_toward_the_limit(bigtable, letters):
    assert keys_read(bigtable, letters, filter={"value_regex_filter": b"[bc]"}, rows_limit=1) == [b"b"]


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"rows": {"row_keys": [b""]}}, "Row keys must be non-empty"),
        ({"rows": {"row_ranges": [{"start_key_closed": b"b", "end_key_open": b"a"}]}}, "start_key must be less"),
        ({"rows": {"row_ranges": [{"start_key_open": b"a", "end_key_closed": b"a"}]}}, "start_key must be less"),
        ({"rows": {"row_keys": [bytes(4000)] * 150}}, "512 KiB"),
        ({"rows_limit": -1}, "rows_limit"),
        ({"request_stats_view": 99}, "request_stats_view 99"),
        ({"filter": {"timestamp_range_filter": {"start_timestamp_micros": 2, "end_timestamp_micros": 1}}}, "inverted"),
        ({"table_name": "flights"}, "expected projects/PROJECT/instances/INSTANCE/tables/ID"),
    ],
)
def test_a_bad_read_is_refused(bigtable, letters, request_fields, cause):
    with pytest.raises(exceptions.InvalidArgument, match=cause):
        keys_read(bigtable, letters, **request_fields)


def test_large_cells_and_rows_arrive_whole_within_the_clients_message_limit(table):
    random = Random(2)
    cells = {b"huge": random.randbytes(9 << 20), b"small": b"x"} | {
        b"%02d" % n: random.randbytes(300_000) for n in range(20)
    }
    table.mutate_row("first", SetCell("a", "q", "v", 0))  # The client checks keys only once it has had a row.
    table.mutate_row("large", [SetCell("a", qualifier, value, 0) for qualifier, value in cells.items()])
    table.bulk_mutate_rows([RowMutationEntry(f"row{n:04}", SetCell("a", "q", bytes(7000), 0)) for n in range(1000)])
    for row_filter in (None, PassAllFilter(True)):
        rows = contents(table, ReadRowsQuery(row_filter=row_filter))
        assert [(qualifier, value) for _, qualifier, _, value in rows[b"large"]] == sorted(cells.items())
        assert len(rows) == 1002


@pytest.mark.parametrize("row_filter", [None, {"cells_per_column_limit_filter": 1}])
def test_the_go_client_gets_no_message_that_ends_inside_a_row(server, table, row_filter):
    sizes = {b"a": [900_000], b"b": [300_000] * 11, b"c": [5 << 20, 1], b"d": [1]}
    for row_key, of_row in sizes.items():
        table.mutate_row(row_key, [SetCell("a", f"{at:02}", bytes(size), 0) for at, size in enumerate(of_row)])
    options = [("grpc.primary_user_agent", "grpc-go/1.0"), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as channel:
        request = types.ReadRowsRequest(table_name=table.table_name, filter=row_filter)
        responses = list(BigtableGrpcTransport(channel=channel).read_rows(request))
    assert all(response.chunks[-1].commit_row for response in responses)
    row_sizes = [sum(len(chunk.value) for chunk in response.chunks) for response in responses]
    assert row_sizes == [sum(of_row) for of_row in sizes.values()]


@pytest.mark.parametrize("versions", [1, 2])
def test_a_lone_limit_on_versions_gives_what_it_does_in_a_chain(table, versions):
    random, lone = Random(3), CellsColumnLimitFilter(versions)
    for row in range(30):
        cells = [(random.choice("pq"), random.choice([1, 1, 5000]), random.randrange(3)) for _ in range(row % 5 + 1)]
        table.mutate_row(f"{row:02}", [SetCell("a", name, bytes(size), 1000 * age) for name, size, age in cells])
    for limit in (None, 17):
        expected = contents(table, ReadRowsQuery(row_filter=RowFilterChain([lone, PassAllFilter(True)]), limit=limit))
        assert contents(table, ReadRowsQuery(row_filter=lone, limit=limit)) == expected
        assert expected != contents(table, ReadRowsQuery(limit=limit)) or versions > 1


def test_statistics_come_last_even_with_no_rows(bigtable, letters):
    request = {
        "table_name": letters.table_name,
        "filter": {"block_all_filter": True},
        "request_stats_view": "REQUEST_STATS_FULL",
    }
    (response,) = bigtable.raw.read_rows(request)
    counts = response.request_stats.full_read_stats_view.read_iteration_stats
    assert counts == types.ReadIterationStats(rows_seen_count=len(KEYS), cells_seen_count=len(KEYS))


def test_samples_are_the_splits_then_cuts_by_size_then_the_end(bigtable):
    table = {"column_families": {"a": {}}}
    bigtable.tables.create_table(
        {"parent": INSTANCE, "table_id": "split", "table": table, "initial_splits": [{"key": b"z"}, {"key": b"m"}]}
    )
    table = bigtable.table("split")
    assert table.sample_row_keys() == [(b"m", 0), (b"z", 0), (b"", 0)]

    table.bulk_mutate_rows([RowMutationEntry(f"a{n:02}", SetCell("a", "q", bytes(1 << 20), 0)) for n in range(12)])
    assert [(key, offset >> 20) for key, offset in table.sample_row_keys()] == [
        (b"a08", 8),
        (b"m", 12),
        (b"z", 12),
        (b"", 12),
    ]
    samples = bigtable.raw.sample_row_keys(
        {"table_name": table.table_name, "row_range": {"start_key_closed": b"b", "end_key_open": b"p"}}
    )
    assert [(sample.row_key, sample.offset_bytes) for sample in samples] == [(b"m", 0), (b"p", 0)]


def test_a_call_reports_its_distance_from_the_cluster(bigtable, letters):
    def network_ms(*metadata):
        call = bigtable.raw.transport.read_rows(types.ReadRowsRequest(table_name=letters.table_name), metadata=metadata)
        list(call)
        return dict(call.trailing_metadata())["placemat-network-ms"]

    assert network_ms() == "0.4"
    assert network_ms(("placemat-region", "europe-west1")) == "103.0"
