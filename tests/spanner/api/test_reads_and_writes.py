"""Mutations, Read and SQL requests, through Google's client."""

import datetime
import uuid
from base64 import b64encode
from decimal import Decimal

import pytest
from google.api_core import exceptions
from google.cloud.spanner_v1 import COMMIT_TIMESTAMP, JsonObject, KeyRange, KeySet, param_types
from google.cloud.spanner_v1.data_types import Interval

from tests.spanner.world import Caller, delete, deletion, failure, mutation, query, read, update, write

SCHEMA = [
    """CREATE TABLE Shelf (id INT64 NOT NULL, name STRING(8) NOT NULL, code STRING(MAX), floor INT64,
       seen TIMESTAMP OPTIONS (allow_commit_timestamp = true), built TIMESTAMP) PRIMARY KEY (id)""",
    """CREATE TABLE Book (id INT64 NOT NULL, year INT64, title STRING(MAX))
       PRIMARY KEY (id, year DESC), INTERLEAVE IN PARENT Shelf ON DELETE CASCADE""",
    "CREATE TABLE Loan (id INT64 NOT NULL, n INT64 NOT NULL) PRIMARY KEY (id, n), INTERLEAVE IN PARENT Shelf",
    "CREATE UNIQUE NULL_FILTERED INDEX ByCode ON Shelf (code) STORING (name)",
    "CREATE INDEX ByTitle ON Book (title DESC)",
    """CREATE TABLE Event (topic STRING(MAX), at_ TIMESTAMP OPTIONS (allow_commit_timestamp = true), body BYTES(MAX),
       tags ARRAY<STRING(MAX)>) PRIMARY KEY (topic, at_ DESC)""",
    "CREATE INDEX ByTime ON Event (at_)",
]
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
FUTURE = datetime.datetime(2999, 1, 1, tzinfo=datetime.UTC)


def new_library(world):
    database = world.database(*SCHEMA)
    write(database, "insert", "Shelf", "id name code", (1, "one", "a"), (2, "two", "b"), (3, "three", None))
    write(database, "insert", "Book", "id year title", (1, 1990, "x"), (1, 2000, "y"), (1, None, "z"), (2, 1980, "x"))
    write(database, "insert", "Loan", "id n", (2, 1))
    return database


@pytest.fixture
def library(world):
    return new_library(world)


@pytest.fixture(scope="module")
def unchanged(world):
    return new_library(world)


def test_every_type_comes_back_as_written(world):
    columns = {
        "BOOL": True,
        "INT64": -(2**63),
        "FLOAT32": 1.5,
        "FLOAT64": float("-inf"),
        "NUMERIC": Decimal("-12345678901234567890.000000001"),
        "STRING(MAX)": "a\x00é",
        "BYTES(MAX)": b64encode(b"\x00\xff"),
        "DATE": datetime.date(1, 1, 1),
        "TIMESTAMP": FUTURE,
        "JSON": JsonObject({"a": [1]}),
    }
    columns |= {f"ARRAY<{name}>": [value, None] for name, value in columns.items()}
    names = " ".join(f"c{n}" for n in range(len(columns)))
    declared = ", ".join(f"c{n} {name}" for n, name in enumerate(columns))
    database = world.database(f"CREATE TABLE Everything (id INT64, {declared}) PRIMARY KEY (id)")
    rows = [(None, *[None] * len(columns)), (1, *columns.values())]
    write(database, "insert", "EVERYTHING", f"ID {names}", *rows)
    assert read(database, "everything", f"id {names}") == rows
    assert query(database, "SELECT * FROM Everything ORDER BY id") == rows


def test_the_kinds_of_mutation_apply_in_order(library):
    with library.batch() as batch:
        batch.update("Shelf", ["id", "floor"], [(1, 5), (3, 6), (3, 7)])
        batch.insert_or_update("Shelf", ["id", "name"], [(3, "drei"), (4, "vier")])
        batch.replace("Shelf", ["id", "name"], [(1, "eins")])
        batch.delete("Loan", KeySet(all_=True))
        batch.delete("Shelf", KeySet(keys=[[2], [99]]))
        batch.insert("Book", ["id", "year"], [(4, 1)])
    expected = [(1, "eins", None, None), (3, "drei", None, 7), (4, "vier", None, None)]
    assert read(library, "Shelf", "id name code floor") == expected
    assert read(library, "Book", "id year") == read(library, "Book", "id year", index="ByTitle") == [(4, 1)]
    assert read(library, "Shelf", "id", index="ByCode") == []


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        (mutation("insert", "Shelf", "id name", (1, "x")), "ALREADY_EXISTS: Row [1] in table Shelf"),
        (mutation("insert", "Shelf", "id name", (8, "x"), (8, "y")), "ALREADY_EXISTS: Row [8]"),
        (
            mutation("insert", "Shelf", "id name code", (8, "x", "a")),
            "ALREADY_EXISTS: Unique index violation on ByCode",
        ),
        (mutation("update", "Shelf", "id code", (1, "n"), (2, "n")), "ALREADY_EXISTS: Unique index violation"),
        (mutation("update", "Shelf", "id name", (8, "x")), "NOT_FOUND: Row [8]"),
        (mutation("insert", "Book", "id year", (8, 1)), "NOT_FOUND: Parent row [8]"),
        (mutation("insert", "Nope", "id", [8]), "NOT_FOUND: Table not found"),
        (mutation("insert", "Shelf", "id nope", (8, 1)), "NOT_FOUND: Column not found"),
        (mutation("insert_or_update", "Shelf", "id", [1]), "FAILED_PRECONDITION: A write to Shelf gives no value"),
        (mutation("update", "Shelf", "id name", (1, None)), "FAILED_PRECONDITION: Cannot write NULL"),
        (mutation("update", "Shelf", "id name", (1, "123456789")), "FAILED_PRECONDITION: A value of length 9"),
        (mutation("update", "Shelf", "id floor", (1, "1_0")), "FAILED_PRECONDITION: Invalid value for Shelf.floor"),
        (mutation("update", "Shelf", "id floor", (1, 2**63)), "FAILED_PRECONDITION: Invalid value for Shelf.floor"),
        (mutation("update", "Shelf", "id name", (1, True)), "FAILED_PRECONDITION: Invalid value for Shelf.name"),
        (mutation("update", "Shelf", "id seen", (1, FUTURE)), "FAILED_PRECONDITION: Cannot write a timestamp in"),
        (
            mutation("update", "Shelf", "id built", (1, COMMIT_TIMESTAMP)),
            "FAILED_PRECONDITION: Cannot write the commit",
        ),
        (mutation("update", "Shelf", "id name", [1]), "INVALID_ARGUMENT: A mutation of Shelf names 2 columns"),
        (mutation("update", "Shelf", "id ID", (1, 1)), "INVALID_ARGUMENT: A mutation of Shelf names a column more"),
        (mutation("insert", "Event", "topic", ["k" * 8200]), "INVALID_ARGUMENT: A key of Event"),
        (deletion("Shelf", [2]), "FAILED_PRECONDITION: Cannot delete a row of Shelf"),
        (deletion("Book", [2]), "FAILED_PRECONDITION: Wrong number of key parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_mutation_fails_its_whole_commit(server, unchanged, bad, status):
    caller = Caller(server.address, unchanged.name)
    assert failure(caller.commit, mutation("insert", "Shelf", "id name code", (7, "ok", "q")), bad).startswith(status)
    assert caller.read("Shelf", "id name", index="ByCode").rows == [(1, "one"), (2, "two")]
    assert caller.read("Shelf", "id").rows == [(1,), (2,), (3,)]


def test_unique_values_are_checked_at_the_end_of_a_commit_or_statement(library):
    write(library, "update", "Shelf", "id code", (1, "b"), (2, "a"))
    assert read(library, "Shelf", "code id", index="ByCode") == [("a", 2), ("b", 1)]
    assert update(library, "UPDATE Shelf SET code = IF(code = 'a', 'b', 'a') WHERE code IS NOT NULL") == 2
    assert read(library, "Shelf", "code id", index="ByCode") == [("a", 1), ("b", 2)]


def test_mutations_are_counted_and_limited(server, library):
    caller = Caller(server.address, library.name)
    counted = caller.commit(mutation("insert", "Shelf", "id name code", (8, "x", "c")), deletion("Shelf", [1]))
    # Three cells and an entry; then one delete, the shelf's entry and those of its three books.
    assert counted.response.commit_stats.mutation_count == 9
    too_many = mutation("insert", "Loan", "id n", *[(2, n) for n in range(2, 40_003)])
    assert "too many mutations" in failure(caller.commit, too_many)


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        (KeySet(keys=[[2, 1980], [1, None], [9, 9], [1, None]]), {}, ["z", "x"]),
        (KeySet(ranges=[KeyRange(start_closed=[1], end_closed=[1])]), {}, ["y", "x", "z"]),
        (KeySet(ranges=[KeyRange(start_open=[1], end_closed=[])]), {}, ["x"]),
        (KeySet(ranges=[KeyRange(start_open=[1, 2000], end_open=[2])]), {}, ["x", "z"]),
        (KeySet(ranges=[KeyRange(start_closed=[1, 1990], end_closed=[1, 2000])]), {}, []),
        (KeySet(keys=[[1, 1990]], ranges=[KeyRange(start_closed=[1, 1995], end_closed=[2])]), {}, ["x", "z", "x"]),
        (KeySet(all_=True), {"limit": 2}, ["y", "x"]),
        (KeySet(all_=True), {"index": "ByTitle"}, ["z", "y", "x", "x"]),
        (KeySet(keys=[["x"]]), {"index": "bytitle"}, ["x", "x"]),
        (KeySet(ranges=[KeyRange(start_closed=["y"], end_open=["x"])]), {"index": "ByTitle"}, ["y"]),
    ],
)
def test_key_sets(unchanged, keys, options, expected):
    assert [title for (title,) in read(unchanged, "Book", "title", keys, **options)] == expected


def test_reads_and_queries_that_are_refused(server, unchanged):
    caller = Caller(server.address, unchanged.name)
    misspelt = {"exclude_replicas": {"replica_selections": [{"location": "europe-wset1"}]}}
    for status, function, arguments, options in [
        ("NOT_FOUND: Column not found in index", caller.read, ("Shelf", "floor"), {"index": "ByCode"}),
        ("NOT_FOUND: Index not found", caller.read, ("Shelf", "id"), {"index": "ByTitle"}),
        ("INVALID_ARGUMENT: limit", caller.read, ("Shelf", "id"), {"limit": -1}),
        ("INVALID_ARGUMENT: resume_token", caller.read, ("Shelf", "id"), {"resume_token": b"x"}),
        ("NOT_FOUND: Transaction not found", caller.read, ("Shelf", "id"), {"transaction": b"junk"}),
        ("INVALID_ARGUMENT: partition_token", caller.read, ("Shelf", "id"), {"partition_token": b"x"}),
        ("INVALID_ARGUMENT: data_boost_enabled", caller.read, ("Shelf", "id"), {"data_boost_enabled": True}),
        ("INVALID_ARGUMENT: Unknown isolation", caller.begin, [{"read_write": {}, "isolation_level": 9}], {}),
        ("INVALID_ARGUMENT: REPEATABLE_READ", caller.begin, [{"read_only": {}, "isolation_level": 2}], {}),
        ("INVALID_ARGUMENT: strong", caller.begin, [{"read_only": {"strong": False}}], {}),
        ("INVALID_ARGUMENT: Unknown order_by", caller.read, ("Shelf", "id"), {"order_by": 9}),
        ("INVALID_ARGUMENT: Unknown lock_hint", caller.read, ("Shelf", "id"), {"lock_hint": 9}),
        ("INVALID_ARGUMENT: Unknown priority", caller.sql, ["SELECT 1"], {"request_options": {"priority": 9}}),
        ("INVALID_ARGUMENT: Invalid optim", caller.sql, ["SELECT 1"], {"query_options": {"optimizer_version": "x"}}),
        ("INVALID_ARGUMENT: Unknown region", caller.sql, ["SELECT 1"], {"directed_read_options": misspelt}),
        ("UNIMPLEMENTED: A STRUCT", caller.sql, ["SELECT STRUCT(1)"], {}),
        ("INVALID_ARGUMENT: The ExecuteSqlRequest is larger", caller.sql, ("SELECT @p", None, {"p": "x" * 2**24}), {}),
        ("INVALID_ARGUMENT: DML", caller.sql, ["DELETE Loan WHERE true"], {}),
        ("INVALID_ARGUMENT: FOR UPDATE", caller.sql, ["SELECT id FROM Loan FOR UPDATE"], {}),
        ("INVALID_ARGUMENT: The index ByCode", caller.sql, ["SELECT id FROM Shelf@{force_index=ByCode}"], {}),
        ("INVALID_ARGUMENT: Table Shelf does not", caller.sql, ["SELECT id FROM Shelf@{force_index=ByTitle}"], {}),
        ("INVALID_ARGUMENT: Unsupported table hint", caller.sql, ["SELECT id FROM Shelf@{wish=1}"], {}),
    ]:
        assert failure(function, *arguments, **options).startswith(status)


@pytest.mark.parametrize("version", ["", "7", "latest", "LATEST_VERSION"])
def test_any_version_of_the_optimizer_may_be_asked_for(server, unchanged, version):
    options = {"optimizer_version": version, "optimizer_statistics_package": "auto_20191128_14_47_22UTC"}
    assert Caller(server.address, unchanged.name).sql("SELECT 1", query_options=options).rows == [(1,)]


def test_a_database_must_have_a_known_dialect(world):
    request = {"parent": world.instance.name, "create_statement": "CREATE DATABASE odd", "database_dialect": 9}
    with pytest.raises(exceptions.InvalidArgument, match="Unknown database_dialect 9"):
        world.admin.client.database_admin_api.create_database(request)


def test_requests_that_hold_nothing_but_a_session_are_refused(server, unchanged):
    caller = Caller(server.address, unchanged.name)
    for method in [
        "read",
        "streaming_read",
        "execute_sql",
        "execute_batch_dml",
        "begin_transaction",
        "commit",
        "batch_write",
        "partition_query",
        "partition_read",
    ]:
        for request in ({}, {"session": caller.session}):
            with pytest.raises(exceptions.InvalidArgument):
                list(getattr(caller.api, method)(request))


def test_parameters_typed_or_not(unchanged):
    assert query(unchanged, "SELECT name FROM Shelf WHERE id = @Id AND code = @c", ID=1, c="a") == [("one",)]
    assert query(unchanged, "SELECT id FROM Shelf WHERE id IN UNNEST(@ids) ORDER BY 1", ids=[3, 1]) == [(1,), (3,)]
    assert query(unchanged, "SELECT @a, @b, @c, @d", a="text", b=True, c=1.5, d=None) == [("text", True, 1.5, None)]
    pair = param_types.Struct([param_types.StructField("n", param_types.INT64)])
    with unchanged.snapshot(multi_use=True) as snapshot:
        types = {"s": pair, "d": param_types.DATE}
        assert list(snapshot.execute_sql("SELECT @s.n, @d", {"s": (4,), "d": None}, types)) == [[4, None]]
        with pytest.raises(exceptions.InvalidArgument, match="@d: expected DATE"):
            list(snapshot.execute_sql("SELECT @d", {"d": "soon"}, types))
        with pytest.raises(exceptions.InvalidArgument, match="No value was given"):
            list(snapshot.execute_sql("SELECT @d", {"s": None}, types))


def test_plan_mode_runs_nothing_and_infers_parameters(server, unchanged):
    caller = Caller(server.address, unchanged.name)
    response, _, partitions = caller.sql("SELECT name FROM Shelf WHERE code = @code", query_mode=1)
    assert (list(response.rows), partitions) == ([], "")
    assert [(f.name, f.type_.code.name) for f in response.metadata.undeclared_parameters.fields] == [("code", "STRING")]
    nodes = response.stats.query_plan.plan_nodes
    assert sorted(link.child_index for node in nodes for link in node.child_links) == list(range(1, len(nodes)))
    assert "ByCode" in [node.metadata.get("scan_target") for node in nodes if node.metadata]


def test_commit_timestamps_in_values_keys_and_indexes(library):
    with library.batch() as batch:
        batch.update("Shelf", ["id", "seen"], [(1, COMMIT_TIMESTAMP)])
        batch.insert("Event", ["topic", "at_"], [("t", EPOCH), ("t", COMMIT_TIMESTAMP)])
    assert read(library, "Shelf", "seen", KeySet(keys=[[1]])) == [(batch.committed,)]
    assert read(library, "Event", "at_") == [(batch.committed,), (EPOCH,)]
    assert read(library, "Event", "topic", KeySet(keys=[[batch.committed]]), index="ByTime") == [("t",)]

    def stamp(transaction):
        for topic in "uv":
            transaction.execute_update(f"INSERT Event (topic, at_) VALUES ('{topic}', PENDING_COMMIT_TIMESTAMP())")
        with pytest.raises(exceptions.InvalidArgument, match="pending commit timestamp"):
            list(transaction.execute_sql("SELECT topic FROM Event"))

    library.run_in_transaction(stamp)
    assert query(library, "SELECT topic FROM Event WHERE at_ > @t ORDER BY 1", t=batch.committed) == [("u",), ("v",)]


def test_values_larger_than_a_message_are_streamed_in_chunks(server, library):
    row = ("big", b64encode(bytes(range(256)) * 36_000), ["é" * 1_500_000, None, "", "x" * 2_000_000])
    write(library, "insert", "Event", "topic body tags", row)
    assert read(library, "Event", "topic body tags") == query(library, "SELECT topic, body, tags FROM Event") == [row]
    assert "larger than 10 MiB" in failure(Caller(server.address, library.name).read, "Event", "body")


def test_dml_is_visible_to_its_transaction_through_indexes_and_a_failure_leaves_no_trace(server, library):
    caller = Caller(server.address, library.name)
    transaction = caller.begin()
    by_index = "SELECT id, floor FROM Shelf@{force_index=ByCode} WHERE code >= 'a' ORDER BY code DESC"
    caller.sql("INSERT Shelf (id, name, code) VALUES (4, 'four', 'c')", transaction)
    caller.sql("UPDATE Shelf SET code = 'z', floor = 1 WHERE code = 'b'", transaction)
    caller.sql("DELETE Shelf WHERE id = 1", transaction)
    for bad in ("INSERT Shelf (id, name, code) VALUES (5, 'x', 'd'), (6, 'y', 'c')", "DELETE Shelf WHERE true"):
        assert failure(caller.sql, bad, transaction).startswith(("ALREADY_EXISTS", "FAILED_PRECONDITION"))
    assert caller.sql(by_index, transaction).rows == [(2, 1), (4, None)]
    assert caller.read("Book", "id", index="ByTitle", transaction=transaction).rows == [(2,)]
    assert caller.sql(by_index).rows == [(2, None), (1, None)]
    caller.commit(mutation("update", "Shelf", "id floor", (4, 9)), transaction=transaction)
    assert caller.sql(by_index).rows == [(2, 1), (4, 9)]


def test_upserts_and_then_return(server, library):
    caller = Caller(server.address, library.name)
    transaction = caller.begin()
    rows = "Shelf (id, name, floor) VALUES (1, 'uno', DEFAULT), ({}, 'new', 2)"
    ignored = caller.sql(f"INSERT OR IGNORE {rows.format(4)} THEN RETURN id", transaction)
    assert (ignored.rows, ignored.response.stats.row_count_exact) == ([(4,)], 1)
    upserted = caller.sql(f"INSERT OR UPDATE {rows.format(5)} THEN RETURN WITH ACTION name, code", transaction)
    assert upserted.rows == [("uno", "a", "UPDATE"), ("new", None, "INSERT")]
    assert caller.sql("DELETE Book WHERE id = 2 THEN RETURN title", transaction).rows == [("x",)]
    assert failure(caller.sql, "DELETE Shelf WHERE id = 1 THEN RETURN DIV(id, 0)", transaction).startswith("OUT_OF")
    assert caller.sql("SELECT COUNT(*) FROM Book", transaction).rows == [(3,)]


def test_batch_dml_stops_at_the_first_failure(library):
    def run(transaction):
        statements = ["DELETE Book WHERE id = 1", "INSERT Loan (id, n) VALUES (2, 1)", "DELETE Book WHERE true"]
        status, counts = transaction.batch_update(statements)
        return status.code, counts

    assert library.run_in_transaction(run) == (6, [3])
    assert read(library, "Book", "id") == [(2,)]


def test_partitioned_dml(library):
    assert library.execute_partitioned_dml("UPDATE Book SET title = 'w' WHERE title <= 'y'") == 3
    assert read(library, "Book", "title", index="ByTitle") == [("z",), ("w",), ("w",), ("w",)]
    for bad in ("SELECT 1", "INSERT Loan (id, n) VALUES (1, 1)", "DELETE Book WHERE id IN (SELECT id FROM Loan)"):
        with pytest.raises(exceptions.InvalidArgument):
            library.execute_partitioned_dml(bad)


def test_a_partitioned_dml_transaction_runs_one_statement_once(server, world):
    database = world.database("CREATE TABLE Tally (id INT64 PRIMARY KEY, n INT64)")
    write(database, "insert", "Tally", "id n", (1, 0))
    caller, increment = Caller(server.address, database.name), "UPDATE Tally SET n = n + 1 WHERE true"
    first, second = (caller.begin({"partitioned_dml": {}}) for _ in range(2))
    request = caller.sql_request(increment, first, seqno=1)
    for call in [caller.stubs.execute_sql.future(request) for _ in range(3)]:
        assert call.result().stats.row_count_lower_bound == 1
    for sql, seqno in ((increment, 2), ("DELETE Tally WHERE true", 1)):
        assert "only one statement" in failure(caller.sql, sql, first, seqno=seqno)
    caller.sql(increment, second, seqno=1)
    assert read(database, "Tally", "n") == [(2,)]


def test_each_group_of_a_batch_write_stands_alone(library):
    with library.mutation_groups() as groups:
        for rows in ([(1, 1)], [(1, 2), (2, 1)], [(3, 1)]):
            groups.group().insert("Loan", ["id", "n"], rows)
        codes = {response.indexes[0]: response.status.code for response in groups.batch_write()}
    assert codes == {0: 0, 1: 6, 2: 0}
    delete(library, "Loan", [2, 1])
    assert read(library, "Loan", "id n") == [(1, 1), (3, 1)]


def test_uuids_and_intervals_travel_both_ways(unchanged):
    values = {"u": uuid.UUID(int=255), "i": Interval(months=14, days=-3, nanos=5_000_000_001)}
    with unchanged.snapshot() as snapshot:
        types = {"u": param_types.UUID, "i": param_types.INTERVAL}
        (row,) = snapshot.execute_sql("SELECT @u, @i, CAST(@u AS STRING)", values, types)
    assert row == [*values.values(), str(values["u"])]


def test_on_conflict_inserts_some_rows_and_updates_others(world):
    database = world.database(
        "CREATE TABLE Word (id INT64 NOT NULL, text STRING(9), uses INT64 DEFAULT (1)) PRIMARY KEY (id)",
        "CREATE UNIQUE INDEX ByText ON Word (text)",
    )
    write(database, "insert", "Word", "id text", (1, "a"))
    insert = "INSERT Word (id, text) VALUES (2, 'a'), (3, 'b') ON CONFLICT"
    assert update(database, f"{insert} (text) DO UPDATE SET uses = Word.uses + 1") == 2
    assert update(database, f"{insert} DO NOTHING") == 0
    assert read(database, "Word", "id text uses") == [(1, "a", 2), (3, "b", 1)]
