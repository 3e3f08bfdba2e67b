"""A strict server is the service at its least forgiving."""

import pytest

import placemat
from tests.spanner.world import PLACEMENTS, Caller, failure, query, write


@pytest.fixture(scope="module")
def server():
    with placemat.Server(strict=True) as running:
        yield running


def test_only_unordered_results_are_shuffled(world):
    database, ids = world.database("CREATE TABLE Note (id INT64 PRIMARY KEY)"), [(n,) for n in range(50)]
    write(database, "insert", "Note", "id", *ids)
    shuffled = query(database, "SELECT id FROM Note")
    assert sorted(shuffled) == ids != shuffled
    assert query(database, "SELECT id FROM Note ORDER BY id") == ids


def test_a_read_write_transaction_filters_a_placement_table_only_by_key(server, world):
    table = "CREATE TABLE Pet (id INT64 PRIMARY KEY, age INT64, home STRING(MAX) NOT NULL PLACEMENT KEY)"
    database = world.database(*PLACEMENTS, table)
    write(database, "insert", "Pet", "id age home", (1, 3, "eu"))
    caller, by_age = Caller(server.address, database.name), "UPDATE Pet SET age = 4 WHERE age = 3"
    transaction = caller.begin()
    for sql in ("SELECT id FROM Pet WHERE age = 3", by_age):
        assert "Pet" in failure(caller.sql, sql, transaction)
    batch = {"session": caller.session, "transaction": {"id": transaction}, "statements": [{"sql": by_age}], "seqno": 9}
    assert "Pet" in caller.api.execute_batch_dml(batch).status.message
    assert caller.sql("SELECT age FROM Pet WHERE id = 1", transaction).rows == [(3,)]
    caller.rollback(transaction)
    assert query(database, "SELECT id FROM Pet WHERE age = 3") == [(1,)]
    assert database.execute_partitioned_dml(by_age) == 1
