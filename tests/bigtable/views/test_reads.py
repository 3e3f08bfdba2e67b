"""ReadRows and SampleRowKeys on a view."""

import struct
from itertools import product
from random import Random

import pytest
from google.api_core import exceptions

from tests.bigtable.query.helpers import create_index, view_name, write


def read(bigtable, view_id, **request):
    rows, family, qualifier, key = {}, None, None, None
    for response in bigtable.raw.read_rows({"materialized_view_name": view_name(view_id), **request}):
        for chunk in type(response).pb(response).chunks:
            assert chunk.row_key not in rows
            key = chunk.row_key or key
            family = chunk.family_name.value or family
            qualifier = chunk.qualifier.value if chunk.HasField("qualifier") else qualifier
            rows.setdefault(key, []).append((family, qualifier, chunk.timestamp_micros, chunk.value))
    return rows


def test_an_index_has_a_structured_key_and_typed_cells(bigtable, table):
    write(bigtable, table, {b"r\x00": {"a:n": "64", "b:q": "v"}})
    columns = "CAST(a['n'] AS INT64) AS n, _key AS k, 0.5 AS half, TRUE AS yes, a['absent'] AS none, b AS whole"
    view = create_index(bigtable, f"SELECT {columns} FROM {table.table_id} ORDER BY n, k")
    cells = {b"": b"", b"half": struct.pack(">d", 0.5), b"k": b"r\x00", b"n": (64).to_bytes(8), b"yes": b"\x01"}
    expected = [*(("default", name, 0, value) for name, value in cells.items()), ("whole", b"q", 0, b"v")]
    assert read(bigtable, view) == {b"\xc0\x40\x00\x01r\x00\xff": expected}
    assert list(read(bigtable, view, filter={"family_name_regex_filter": "whole"}).values()) == [expected[-1:]]
    with pytest.raises(exceptions.NotFound):
        read(bigtable, view, filter={"column_range_filter": {"family_name": "a"}})
    with pytest.raises(exceptions.NotFound):
        read(bigtable, "absent")


def test_a_roll_up_has_a_raw_key_and_a_version_for_each_timestamp(bigtable, table):
    for timestamp in (1000, 2000, 3000):
        write(bigtable, table, {key: {"a:q": "1"} for key in ("x1", "x2", "y1")}, timestamp)
    view = create_index(
        bigtable,
        "SELECT SUBSTR(_key, 1, 1) AS _key, _timestamp, COUNT(a['q']) AS n "
        f"FROM UNPACK((SELECT _key, a FROM {table.table_id}(with_history => TRUE))) GROUP BY 2, 1",
    )
    counts = {"column_qualifier_regex_filter": b"n"}
    assert read(bigtable, view, filter=counts, rows_limit=1) == {
        b"x": [("default", b"n", timestamp, (2).to_bytes(8)) for timestamp in (3000, 2000, 1000)]
    }
    assert list(read(bigtable, view, reversed=True, rows_limit=1)) == [b"y"]
    [sample] = bigtable.raw.sample_row_keys({"materialized_view_name": view_name(view)})
    assert (sample.row_key, sample.offset_bytes > 0) == (b"", True)


@pytest.mark.parametrize("key", ["_key", "_key AS k", "SUBSTR(_key, 2) AS tail, _key"])
def test_ranges_select_by_the_row_key_that_is_shown(bigtable, table, key):
    random, alphabet = Random(key), b"\x00\x01\xff"
    write(bigtable, table, {bytes(k): {"a:q": ""} for size in (1, 2, 3) for k in product(alphabet, repeat=size)})
    view = create_index(bigtable, f"SELECT {key} FROM {table.table_id} ORDER BY {'1, 2' if ',' in key else '1'}")
    every_key = list(read(bigtable, view))
    assert every_key == sorted(every_key)
    assert len(every_key) == 39
    assert list(read(bigtable, view, rows={"row_keys": every_key[::2]})) == every_key[::2]
    for _ in range(60):
        start, end = sorted(
            k[: random.randint(1, 9)] + bytes(random.choices(alphabet, k=random.randrange(3)))
            for k in random.sample(every_key, 2)
        )
        rows = {"row_ranges": [{"start_key_closed": start, "end_key_open": end}]}
        assert list(read(bigtable, view, rows=rows)) == [k for k in every_key if start <= k < end]


def test_samples_cut_a_large_view(bigtable, table):
    for number in range(20):
        write(bigtable, table, {f"{number:02}": {"a:q": bytes(500_000)}})
    view = create_index(bigtable, f"SELECT _key, a['q'] AS v FROM {table.table_id} ORDER BY _key")
    cut, end = bigtable.raw.sample_row_keys({"materialized_view_name": view_name(view)})
    assert cut.offset_bytes // 500_000 == int(cut.row_key)
    assert (end.row_key, end.offset_bytes // 500_000) == (b"", 20)
