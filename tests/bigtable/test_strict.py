"""A strict server is the service at its least forgiving."""

import pytest
from google.cloud.bigtable.data import SetCell

import placemat
from tests.bigtable.clients import Clients, add_to_cell, aggregate_family, contents
from tests.bigtable.query.helpers import create_index, select, write


@pytest.fixture
def strict(monkeypatch):
    monkeypatch.setattr("placemat.bigtable.service.STRICT_TRAIL_MICROS", 3600 * 10**6)  # No test lasts so long.
    with placemat.Server(strict=True) as server, Clients() as clients:
        yield server, clients


def eventually(read, expected):
    assert any(read() == expected for _ in range(5000))


def test_a_view_trails_until_its_time_comes_or_it_is_settled(strict):
    server, clients = strict
    table = clients.create_table("f")
    index = create_index(clients, f"SELECT _key FROM {table.table_id} ORDER BY _key")

    def count():
        return select(clients, f"SELECT COUNT(*) FROM {index}")[0][0]

    write(clients, table, {"a": {"f:q": "v"}})
    server.advance_clock(2000)
    write(clients, table, {"b": {"f:q": "v"}})
    assert {count() for _ in range(30)} == {0}
    server.advance_clock(2000)
    eventually(count, 1)
    assert {count() for _ in range(30)} == {1}
    server.settle()
    assert count() == 2


def test_a_replica_trails_until_its_time_comes_or_it_is_settled(strict):
    server, clients = strict
    instance = clients.create_instance(us="us-east4", eu="europe-west1")
    instance.create_table(f={})
    server.settle()
    near, far = instance.table("us"), instance.table("eu")
    near.mutate_row("a", SetCell("f", "q", "v"))
    server.advance_clock(2000)
    near.mutate_row("b", SetCell("f", "q", "v"))
    assert not any(contents(far) for _ in range(30))
    server.advance_clock(2000)
    eventually(lambda: list(contents(far)), [b"a"])
    server.settle()
    assert list(contents(far)) == [b"a", b"b"]


def test_one_bad_entry_fails_its_batch(strict):
    _, clients = strict
    table = clients.create_table()
    creation = {"id": "sum", "create": aggregate_family("hllpp_unique_count")}
    clients.tables.modify_column_families(name=table.table_name, modifications=[creation])

    def codes(*families):
        entries = [{"row_key": b"r", "mutations": [add_to_cell(family, int_value=7)]} for family in families]
        responses = clients.raw.mutate_rows(table_name=table.table_name, entries=entries)
        return [entry.status.code for response in responses for entry in response.entries]

    assert codes("sum", "absent", "sum") == [5, 5, 5]
    assert not contents(table)
    assert codes("sum", "sum") == [0, 0]
    assert select(clients, f"SELECT HLL_COUNT.EXTRACT(`sum`['q']) FROM {table.table_id}") == [(1,)]


def test_only_order_by_gives_an_order(strict):
    _, clients = strict
    table = clients.create_table("f")
    keys = [(b"%03d" % number,) for number in range(100)]
    write(clients, table, {key: {"f:q": "v"} for (key,) in keys})
    unordered = select(clients, f"SELECT _key FROM {table.table_id}")
    assert unordered != keys == sorted(unordered)
    assert select(clients, f"SELECT _key FROM {table.table_id} ORDER BY _key") == keys
