"""Partitioned reads, queries and DML."""

import pytest
from google.api_core import exceptions
from google.cloud.spanner_v1 import KeyRange, KeySet

from placemat.spanner.query import partitions, statements
from tests.spanner.world import EUROPE, PLACEMENTS, Caller, failure, mutation, query, write

HOMES = ["default", "eu", "apac"]
ROWS = [(n, n % 10, HOMES[n % 3]) for n in range(120)]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(partitions, "_ROWS_PER_PART", 10)
    monkeypatch.setattr(statements, "_ROWS_PER_TRANSACTION", 10)


@pytest.fixture(params=["id", "home, id DESC"])
def stock(world, request):
    database = world.database(
        *PLACEMENTS,
        f"""CREATE TABLE Item (id INT64 NOT NULL, size INT64, home STRING(MAX) NOT NULL PLACEMENT KEY)
            PRIMARY KEY ({request.param})""",
        "CREATE INDEX BySize ON Item (size)",
    )
    write(database, "insert", "Item", "id size home", *ROWS)
    return database


def run_apart(snapshot, batches):
    batches = list(batches)
    return len(batches), sorted(tuple(row) for batch in batches for row in snapshot.process(batch))


def test_the_parts_add_up_to_the_snapshot(stock):
    snapshot, columns = stock.batch_snapshot(), ["id", "size", "home"]
    reads = list(snapshot.generate_read_batches("Item", columns, KeySet(all_=True), data_boost_enabled=True))
    stock.execute_partitioned_dml("DELETE Item WHERE size < 5")
    assert run_apart(snapshot, reads) == (12, ROWS)
    assert run_apart(
        snapshot, snapshot.generate_read_batches("Item", columns, KeySet(all_=True), max_partitions=5)
    ) == (
        3,
        ROWS,
    )
    sizes = KeySet(keys=[[9]], ranges=[KeyRange(start_closed=[1], end_open=[3])])
    in_index = snapshot.generate_read_batches("Item", ["id"], sizes, index="BySize")
    assert run_apart(snapshot, in_index) == (4, [(n,) for n, size, _ in ROWS if size in (1, 2, 9)])
    for sql, part_count, expected in [
        ("SELECT id FROM Item WHERE size = 3", 12, [(n,) for n in range(3, 120, 10)]),
        ("SELECT id FROM Item@{force_index=BySize} WHERE size = 3", 2, [(n,) for n in range(3, 120, 10)]),
        ("SELECT id, x FROM Item, UNNEST([size]) x WHERE home = 'eu'", 4, [r[:2] for r in ROWS if r[2] == "eu"]),
        ("SELECT id FROM Item WHERE id IN (4, 5) AND home IN ('eu', 'apac')", 2, [(4,), (5,)]),
        ("SELECT id FROM Item WHERE home = 'mars'", 1, []),
        ("SELECT a.id FROM Item a JOIN Item b ON a.id = b.id + 118", 1, [(118,), (119,)]),
    ]:
        assert run_apart(snapshot, snapshot.generate_query_batches(sql)) == (part_count, expected), sql


def test_what_cannot_be_partitioned(server, stock):
    snapshot = stock.batch_snapshot()
    for sql in ["SELECT COUNT(*) FROM Item", "SELECT id FROM Item LIMIT 1", "SELECT id FROM Item ORDER BY -id"]:
        with pytest.raises(exceptions.InvalidArgument, match="not root-partitionable"):
            list(snapshot.generate_query_batches(sql))
    with pytest.raises(exceptions.InvalidArgument, match="Only a query"):
        list(snapshot.generate_query_batches("DELETE Item WHERE true"))
    batch = next(snapshot.generate_query_batches("SELECT id FROM Item"))
    with pytest.raises(exceptions.InvalidArgument, match="a different request"):
        list(snapshot.process({**batch, "query": {**batch["query"], "sql": "SELECT size FROM Item"}}))
    caller = Caller(server.address, stock.name)
    assert "another transaction" in failure(caller.sql, "SELECT id FROM Item", partition_token=batch["partition"])


def test_partitioned_dml_changes_each_row_once_though_it_moves_ahead_of_the_scan(stock):
    assert stock.execute_partitioned_dml("UPDATE Item@{force_index=BySize} SET size = size + 3 WHERE size > 1") == 96
    assert query(stock, "SELECT id, size FROM Item ORDER BY id") == [(n, s + 3 * (s > 1)) for n, s, _ in ROWS]


def test_partitioned_dml_commits_as_it_goes_and_looks_again_under_locks(server, stock):
    caller = Caller(server.address, stock.name)
    holder = caller.begin()
    caller.sql("SELECT size FROM Item WHERE home = 'apac' AND id = 59 FOR UPDATE", holder)
    sql = "UPDATE Item@{force_index=BySize} SET size = -1 WHERE size >= 0"
    running = caller.stubs.execute_sql.future(caller.sql_request(sql, caller.begin({"partitioned_dml": {}})))
    while caller.sql("SELECT COUNT(*) < 100 FROM Item WHERE size = -1").rows == [(True,)]:
        assert not running.done()
    caller.commit(mutation("update", "Item", "id size home", (59, -2, "apac")), transaction=holder)
    assert running.result().stats.row_count_lower_bound == 119
    assert caller.sql("SELECT id FROM Item WHERE size != -1").rows == [(59,)]


def test_partitioned_dml_fails_if_another_table_takes_the_name(server, stock):
    caller = Caller(server.address, stock.name)
    holder = caller.begin()
    caller.sql("SELECT size FROM Item WHERE home = 'apac' AND id = 59 FOR UPDATE", holder)
    request = caller.sql_request("UPDATE Item SET size = -1 WHERE size >= 0", caller.begin({"partitioned_dml": {}}))
    running = caller.stubs.execute_sql.future(request)
    while not caller.sql("SELECT id FROM Item WHERE size = -1").rows:
        assert not running.done()
    stock.update_ddl(["RENAME TABLE Item TO Old", "CREATE TABLE Item (id INT64 PRIMARY KEY, size INT64)"]).result()
    caller.rollback(holder)
    assert failure(running.result).startswith("FAILED_PRECONDITION: Another table took the name Item")


def test_the_token_of_a_read_is_for_its_columns(server, stock):
    caller = Caller(server.address, stock.name)
    snapshot = caller.begin({"read_only": {}})
    request = {"table": "Item", "columns": ["id"], "key_set": {"all_": True}, "transaction": {"id": snapshot}}
    token = caller.api.partition_read({"session": caller.session, **request}).partitions[0].partition_token
    options = {"transaction": snapshot, "partition_token": token}
    assert caller.read("Item", "id", **options).rows
    assert failure(caller.read, "Item", "size", **options).startswith("INVALID_ARGUMENT: partition_token")


def test_tokens_hold_no_key_that_the_role_cannot_read(server, stock):
    stock.update_ddl(["CREATE ROLE r", "GRANT SELECT(size) ON TABLE Item TO ROLE r"]).result()

    def count_parts(role):
        caller = Caller(server.address, stock.name, role=role)
        request = {"session": caller.session, "transaction": {"begin": {"read_only": {}}}}
        return len(caller.api.partition_query({**request, "sql": "SELECT size FROM Item"}).partitions)

    assert count_parts("r") == len(HOMES) < count_parts("")


def test_a_role_cannot_test_a_hidden_key_by_way_of_anothers_token(server, stock):
    stock.update_ddl(["CREATE ROLE r", "GRANT SELECT(size) ON TABLE Item TO ROLE r"]).result()
    owner, limited = (Caller(server.address, stock.name, role=role) for role in ("", "r"))
    snapshot, sql = owner.begin({"read_only": {}}), "SELECT size FROM Item"

    def tokens(caller):
        request = {"session": caller.session, "transaction": {"id": snapshot}, "sql": sql}
        return [each.partition_token for each in caller.api.partition_query(request).partitions]

    assert sum(len(limited.sql(sql, snapshot, partition_token=token).rows) for token in tokens(limited)) == len(ROWS)
    assert failure(limited.sql, sql, snapshot, partition_token=tokens(owner)[0]).startswith("PERMISSION_DENIED")


def test_partitioned_dml_that_names_a_placement_stays_in_it(server, world):
    table = "CREATE TABLE Item (id INT64, size INT64, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)"
    database = world.database(*PLACEMENTS, table)
    write(database, "insert", "Item", "id size home", *ROWS)
    europe = Caller(server.regions[EUROPE], database.name)
    answer = europe.sql("DELETE Item WHERE home = 'eu'", europe.begin({"partitioned_dml": {}}))
    assert (answer.response.stats.row_count_lower_bound, answer.partitions) == (40, "europe")
    assert database.execute_partitioned_dml("UPDATE Item SET home = 'eu' WHERE true") == 80
