"""Advice from recorded calls and from workload files, through the server and the command."""

import json
import re

import pytest
from google.cloud import spanner_v1
from google.cloud.spanner_admin_database_v1 import DatabaseDialect
from typer.testing import CliRunner

from placemat.cli import app
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.advice import adviser
from tests.spanner.world import (
    AMERICA,
    ASIA,
    EUROPE,
    MANAGED_ROOT,
    PLACEMENTS,
    READ_WRITE,
    Caller,
    deletion,
    mutation,
    query,
    write,
)

GUEST = """CREATE TABLE Guest (id INT64 NOT NULL, email STRING(MAX), name STRING(MAX), visits INT64,
           home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)"""
GUESTS = [(1, "a@x", "Ann", 0, "default"), (2, "b@x", "Bo", 0, "eu"), (3, "c@x", "Bo", 0, "apac")]
BY_EMAIL = "SELECT name FROM Guest WHERE email = @email"
MOVE = f"[[mutation]]\nkind = 'move'\ntable = 'Guest'\ncalls = {{{EUROPE} = 1}}\n"


@pytest.fixture
def hotel(server, world):
    """Makes a database of guests, and returns it with a caller in Europe."""

    def make(*statements):
        database = world.database(MANAGED_ROOT, *PLACEMENTS, GUEST, *statements)
        write(database, "insert", "Guest", "id email name visits home", *GUESTS)
        return database, Caller(server.regions[EUROPE], database.name)

    return make


@pytest.fixture
def advise_on(server, tmp_path):
    def advise(database, text):
        (tmp_path / "workload.toml").write_text(text)
        return server.advise(database.name, tmp_path / "workload.toml")

    return advise


def of_kind(advised, kind):
    return [each for each in advised if each.kind == kind]


def statement(sql, *more, region=EUROPE):
    return "\n".join(["[[statement]]", f"sql = '{sql}'", f"calls = {{{region} = 100}}", *more, ""])


def test_recorded_calls_are_merged_by_shape_and_show_no_values(server, hotel):
    database, europe = hotel()
    for number in range(3):
        europe.sql(f"SELECT id FROM Guest /* secret */ WHERE name = 'secret {number}' AND visits < {number}")
    advised = server.advise(database.name)
    [advice] = of_kind(advised, "create")
    assert (advice.statement, advice.executions) == ("SELECT id FROM Guest WHERE name = ? AND visits < ?", 3)
    assert advice.ddl == ["CREATE INDEX GuestByNameVisits ON Guest(name, visits)"]
    assert [(cost.region, cost.mode) for cost in advice.costs] == [(EUROPE, "strong"), (AMERICA, "write")]
    assert "secret" not in repr(advised)


def test_a_column_whose_matches_are_sorted_is_not_supposed_unique(hotel, advise_on):
    advised = advise_on(hotel()[0], statement(f"{BY_EMAIL} ORDER BY visits"))
    assert of_kind(advised, "create")
    assert not of_kind(advised, "if_unique")


def test_a_large_table_is_read_only_in_part_to_suppose_a_column_unique(hotel, advise_on, monkeypatch):
    monkeypatch.setattr(adviser, "_ROWS_TO_SUPPOSE_UNIQUE", 0)
    [supposed] = of_kind(advise_on(hotel()[0], statement(BY_EMAIL)), "if_unique")
    assert "The first 1 of its values are distinct" in supposed.reason


def test_advice_that_needs_uniqueness_says_so_and_comes_only_if_the_data_allows(server, hotel):
    database, europe = hotel()
    for _ in range(5):
        europe.sql(BY_EMAIL, params={"email": "b@x"})
    advised = server.advise(database.name)
    [firm], [supposed] = of_kind(advised, "create"), of_kind(advised, "if_unique")
    assert "UNIQUE" not in firm.remedy
    assert (firm.depends_on_unique, supposed.depends_on_unique) == (None, "Guest(email)")
    assert "3 values are distinct" in supposed.reason

    write(database, "update", "Guest", "id email", (3, "b@x"))
    assert "UNIQUE" not in repr(server.advise(database.name))
    write(database, "update", "Guest", "id email", (3, None), (1, None))
    assert supposed.ddl[0].startswith("CREATE UNIQUE INDEX")
    assert supposed.ddl[-1] == "DROP INDEX GuestByEmail"
    database.update_ddl(firm.ddl + supposed.ddl).result()
    assert europe.sql(BY_EMAIL, params={"email": "b@x"}).network_ms == supposed.costs[0].after_ms == 0.3


def test_a_declared_unique_column_is_checked_too(hotel, advise_on):
    database, _ = hotel()
    [note] = advise_on(database, "[[unique]]\ntable = 'Guest'\ncolumns = ['name']")
    assert (note.kind, note.ddl) == ("note", [])
    assert "two rows have the same value" in note.reason


def test_an_index_that_only_costs_is_dropped_unless_it_is_named_or_unique(server, hotel):
    indexes = ["INDEX Idle ON Guest (visits)", "INDEX Read ON Guest (visits, name)", "UNIQUE INDEX U ON Guest (email)"]
    database, europe = hotel(*(f"CREATE {each}" for each in indexes), "CREATE INDEX Hinted ON Guest (name)")
    europe.read("Guest", "id", (0, "Bo"), index="Read")
    europe.sql("SELECT id FROM Guest@{FORCE_INDEX=Hinted} WHERE name = 'Bo'")
    europe.commit(mutation("update", "Guest", "id visits", (2, 1)))
    [advice] = of_kind(server.advise(database.name), "drop")
    assert advice.ddl == ["DROP INDEX Idle"]


def test_writes_can_outweigh_the_reads_that_an_index_would_serve(hotel, advise_on):
    database, _ = hotel()
    reads = statement("SELECT id FROM Guest WHERE visits = @visits")
    writes = f"[[mutation]]\nkind = 'update'\ntable = 'Guest'\ncolumns = ['visits']\ncalls = {{{EUROPE} = 10000}}"
    assert "INTERLEAVE" not in of_kind(advise_on(database, reads), "create")[0].remedy
    assert all("INTERLEAVE" in each.remedy for each in of_kind(advise_on(database, reads + writes), "create"))


def test_a_join_and_an_order_get_indexes_without_placements_too(world, advise_on):
    database = world.database(
        "CREATE TABLE Room (id INT64 NOT NULL, rate INT64) PRIMARY KEY (id)",
        "CREATE TABLE Booking (id INT64 NOT NULL, room INT64) PRIMARY KEY (id)",
    )
    joined = statement("SELECT b.id FROM Room r JOIN Booking b ON b.room = r.id WHERE r.id = @id", region=AMERICA)
    ordered = statement("SELECT id FROM Room ORDER BY rate DESC LIMIT 3", region=AMERICA)
    assert [each.ddl for each in advise_on(database, joined + ordered)] == [
        ["CREATE INDEX RoomByRate ON Room(rate DESC)"],
        ["CREATE INDEX BookingByRoom ON Booking(room)"],
    ]


@pytest.mark.parametrize(("table", "index"), [("room", "room_by_night_rate"), ("Room", "RoomByNightRate")])
def test_an_index_is_named_in_the_style_of_its_table(world, advise_on, table, index):
    database = world.database(f"CREATE TABLE {table} (id INT64 NOT NULL, night_rate INT64) PRIMARY KEY (id)")
    (advice,) = advise_on(database, statement("SELECT id FROM room WHERE night_rate = @rate", region=AMERICA))
    assert advice.ddl == [f"CREATE INDEX {index} ON {table}(night_rate)"]


WRITES = {
    "update": lambda caller: caller.commit(mutation("update", "Guest", "id visits", (2, 7))),
    "delete": lambda caller: caller.commit(deletion("Stay", (2, 1)), deletion("Guest", (2,))),
    "family": lambda caller: caller.commit(
        mutation("insert", "Guest", "id visits home", (9, 1, "eu")),
        mutation("insert", "Stay", "id night seen", (9, 1, "spanner.commit_timestamp()")),
    ),
}


@pytest.mark.parametrize(
    "action",
    [
        *WRITES,
        "UPDATE Guest SET visits = visits + 1 WHERE id = 2",
        "INSERT INTO Guest (id, visits, home) VALUES (9, 1, 'eu')",
        "UPDATE Guest SET visits = 5 WHERE id IN (SELECT id FROM Stay WHERE id = 2 AND night = 1)",
    ],
)
def test_a_write_is_priced_with_its_commit(server, hotel, action):
    database, europe = hotel(
        "CREATE INDEX Idle ON Guest (visits)",
        """CREATE TABLE Stay (id INT64 NOT NULL, night INT64 NOT NULL, rate NUMERIC DEFAULT (5), CHECK (rate > 4),
           seen TIMESTAMP OPTIONS (allow_commit_timestamp = true),
           doubled INT64 AS (night * 2) STORED) PRIMARY KEY (id, night), INTERLEAVE IN PARENT Guest""",
    )
    write(database, "insert", "Stay", "id night", (2, 1))
    if action in WRITES:
        spent_ms = WRITES[action](europe).network_ms
    else:
        transaction = europe.begin()
        spent_ms = europe.sql(action, transaction).network_ms + europe.commit(transaction=transaction).network_ms
    [advice] = of_kind(server.advise(database.name), "drop")
    [cost] = [cost for cost in advice.costs if cost.region == EUROPE]
    assert cost.before_ms == pytest.approx(spent_ms)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_move_is_priced(server, hotel, advise_on, is_recorded):
    database, europe = hotel("CREATE INDEX Idle ON Guest (visits) STORING (home)")
    spent_ms = europe.commit(mutation("update", "Guest", "id home", (2, "apac"))).network_ms
    advised = server.advise(database.name) if is_recorded else advise_on(database, MOVE + "to = 'apac'")
    [cost] = [cost for cost in of_kind(advised, "drop")[0].costs if cost.statement.startswith("move Guest")]
    assert cost.statement.endswith("to apac")
    assert cost.before_ms == spent_ms > 200


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_directed_read_is_priced_at_its_replica(server, hotel, advise_on, is_recorded):
    database, _ = hotel()
    caller, sql = Caller(server.regions[AMERICA], database.name), "SELECT name FROM Guest WHERE name = 'Bo'"
    directed = {"include_replicas": {"replica_selections": [{"location": "non-leader"}]}}

    def spent_ms():
        return caller.sql(sql, directed_read_options=directed).network_ms

    before_ms = spent_ms()
    text = statement(sql.replace("'Bo'", "@name"), "include_replicas = ['non-leader']", region=AMERICA)
    [advice] = of_kind(server.advise(database.name) if is_recorded else advise_on(database, text), "create")
    database.update_ddl(advice.ddl).result()
    cost = advice.costs[0]
    assert (cost.mode, cost.before_ms, cost.after_ms) == ("directed", before_ms, spent_ms())
    assert cost.after_ms == 22


def test_the_adviser_counts_rows_by_the_statistics(world, advise_on):
    database = world.database("CREATE TABLE Room (id INT64 NOT NULL, rate INT64, free INT64) PRIMARY KEY (id)")
    write(database, "insert", "Room", "id rate free", *[(n, n % 300, 1) for n in range(1500)])
    text = "".join(statement(f"SELECT * FROM Room WHERE {each} = @p", region=AMERICA) for each in ("rate", "free"))
    [advice] = advise_on(database, text)
    assert advice.ddl[0].startswith("CREATE INDEX RoomByRate ")
    assert (advice.costs[0].before_rows, advice.costs[0].after_rows) == (1500, 5)


def test_a_joins_lookups_count_once_for_each_key(world, advise_on):
    database = world.database("CREATE TABLE Room (id INT64 NOT NULL, rate INT64, wing INT64) PRIMARY KEY (id)")
    write(database, "insert", "Room", "id rate wing", *[(n, n % 750, n) for n in range(1500)])
    sql = "SELECT b.id FROM Room a JOIN Room b ON a.wing = b.rate WHERE a.id < 20"
    [advice] = advise_on(database, statement(sql, region=AMERICA))
    assert (advice.costs[0].before_rows, advice.costs[0].after_rows) == (20 + 1500, 20 + 20 * 2)


def test_no_index_is_said_to_keep_near_a_join_of_every_placements_rows(hotel, advise_on):
    database, _ = hotel(
        "CREATE TABLE Stay (id INT64 NOT NULL, night INT64, rate INT64) PRIMARY KEY (id, night), "
        "INTERLEAVE IN PARENT Guest"
    )
    write(database, "insert", "Stay", "id night rate", *[(guest[0], 1, 90) for guest in GUESTS])
    sql = "SELECT name, rate FROM Guest JOIN@{JOIN_METHOD=APPLY_JOIN} Stay USING (id)"
    assert of_kind(advise_on(database, statement(sql, region=AMERICA)), "create") == []


def test_a_lease_is_offered_in_place_of_a_second_index(hotel, advise_on):
    database, _ = hotel()
    text = statement(BY_EMAIL, "placement = 'default'", region="us-east1") + statement(BY_EMAIL, region=ASIA)
    advised = advise_on(database, text + "[[unique]]\ntable = 'Guest'\ncolumns = ['email']")
    instead, besides = of_kind(advised, "alternative")
    assert f"a read-only replica in {ASIA}" in instead.reason
    assert "INTERLEAVE" not in instead.remedy
    assert besides.ddl[0].endswith("read_lease_regions = 'us-east1')")
    database.update_ddl(of_kind(advised, "create")[0].ddl + besides.ddl).result()


def test_a_budget_that_nothing_meets_is_named(hotel, advise_on):
    database, _ = hotel()
    [note] = advise_on(database, statement("SELECT 1 FROM Guest WHERE id = 1", "placement = 'apac'", "budget_ms = 5"))
    assert "over its budget of 5 ms" in note.reason


def test_calls_that_no_longer_fit_the_schema_are_left_out(server, hotel):
    database, europe = hotel()
    europe.sql("SELECT id FROM Guest WHERE visits = 1")
    database.update_ddl(["ALTER TABLE Guest DROP COLUMN visits"]).result()
    assert {(each.kind, "left out" in each.reason) for each in server.advise(database.name)} == {("note", True)}


def test_a_note_does_not_quote_a_literal_that_no_longer_fits(server, hotel):
    database, europe = hotel()
    europe.sql("SELECT id FROM Guest WHERE name = 'secret'")
    database.update_ddl(["ALTER TABLE Guest DROP COLUMN name", "ALTER TABLE Guest ADD COLUMN name DATE"]).result()
    advised = server.advise(database.name)
    assert "SELECT id FROM Guest WHERE name = ?" in [each.statement for each in advised]
    assert "secret" not in repr(advised)


def test_an_index_named_in_quotes_or_in_an_unused_subquery_is_not_dropped(server, hotel):
    database, europe = hotel(*(f"CREATE INDEX {name} ON Guest (visits)" for name in ("One", "Two", "Three", "Idle")))
    for name in ("One", "Two"):
        europe.sql(f"SELECT id FROM Guest@{{FORCE_INDEX='{name}'}} WHERE name = 'secret'")
    europe.sql("WITH unused AS (SELECT id FROM Guest@{FORCE_INDEX=Three}) SELECT 1")
    advised = server.advise(database.name)
    assert [each.ddl for each in of_kind(advised, "drop")] == [["DROP INDEX Idle"]]
    assert "secret" not in repr(advised)


def test_a_unique_index_on_some_rows_neither_counts_for_all_nor_is_dropped(hotel, advise_on):
    database, _ = hotel("CREATE UNIQUE INDEX Visitors ON Guest (email) STORING (visits) WHERE visits IS NOT NULL")
    [create] = advise_on(database, "[[unique]]\ntable = 'Guest'\ncolumns = ['email']")
    assert create.ddl == ["CREATE UNIQUE INDEX GuestByEmail ON Guest(email) WHERE email IS NOT NULL"]
    [supposed] = of_kind(advise_on(database, statement(BY_EMAIL)), "if_unique")
    assert "Visitors" not in supposed.remedy


@pytest.mark.parametrize("rest", ["AND score = @score", "AND score > @score", "ORDER BY score"])
def test_a_column_that_cannot_be_a_key_does_not_cost_the_others_their_index(world, advise_on, rest):
    database = world.database("CREATE TABLE Room (id INT64 NOT NULL, rate INT64, score FLOAT32) PRIMARY KEY (id)")
    [advice] = advise_on(database, statement(f"SELECT id FROM Room WHERE rate = @rate {rest}", region=AMERICA))
    assert "ON Room(rate)" in advice.remedy


def test_a_filter_that_the_service_may_forbid_is_noted(server, hotel):
    database, europe = hotel()
    europe.sql(BY_EMAIL, {"begin": READ_WRITE}, {"email": "b@x"})
    [note] = of_kind(server.advise(database.name), "note")
    assert (note.statement, "read-write transaction" in note.reason) == (BY_EMAIL, True)


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("# Nothing yet.\n", InvalidArgument, "is empty"),
        (statement(BY_EMAIL, "mode = 'locking'", "include_replicas = ['leader']"), InvalidArgument, "strong or stale"),
        (statement(BY_EMAIL, "exclude_replicas = ['leeder']"), InvalidArgument, "leeder"),
        (statement(BY_EMAIL, "mode = 'Stale'"), InvalidArgument, 'For example: mode = "strong", "stale"'),
        ("[statement]\nsql = 'SELECT 1'", InvalidArgument, "in double brackets"),
        (MOVE, InvalidArgument, "must name the placement"),
        (MOVE + "to = 'moon'", NotFound, "moon"),
        ("[[", InvalidArgument, "Invalid workload file"),
        ("a = " + "[" * 5000, InvalidArgument, "Invalid workload file"),
        ("a = " + "9" * 5000, InvalidArgument, "Invalid workload file"),
        (statement(f"{BY_EMAIL} FOR UPDATE"), InvalidArgument, "only in a read-write transaction"),
        (statement(BY_EMAIL, "budget = 1"), InvalidArgument, "unknown field `budget`"),
        (statement(BY_EMAIL, region="mars"), InvalidArgument, "mars"),
        (statement(BY_EMAIL, "placement = 'moon'"), NotFound, "moon"),
        (statement("SELECT age FROM Guest"), InvalidArgument, "In the workload, SELECT age FROM Guest"),
        ("[[unique]]\ntable = 'Ghost'\ncolumns = ['a']", NotFound, "Ghost"),
        (
            f"[[mutation]]\nkind = 'update'\ntable = 'Guest'\ncalls = {{{ASIA} = 1}}",
            InvalidArgument,
            "list its columns",
        ),
    ],
    ids=range(17),
)
def test_a_bad_workload_file_is_refused(hotel, advise_on, text, error, cause):
    with pytest.raises(error, match=cause):
        advise_on(hotel()[0], text)


def test_a_workload_file_may_be_saved_as_windows_does(server, hotel, tmp_path):
    (tmp_path / "workload.toml").write_text(statement(BY_EMAIL), "utf-8-sig", newline="\r\n")
    assert of_kind(server.advise(hotel()[0].name, tmp_path / "workload.toml"), "create")


def test_the_ddl_is_in_the_dialect_of_the_database(server, world, advise_on):
    statements = [
        "CREATE PLACEMENT eu WITH (instance_partition = 'europe')",
        'CREATE TABLE "Guest" (id bigint PRIMARY KEY, email text, name text, home text NOT NULL PLACEMENT KEY)',
        'CREATE INDEX "Idle" ON "Guest" (name)',
    ]
    instance = world.admin.client.instance("main")
    database = instance.database("pg", ddl_statements=statements, database_dialect=DatabaseDialect.POSTGRESQL)
    database.create().result()
    write(database, "insert", "Guest", "id email name home", (1, "b@x", "Bo", "eu"))
    sql = 'SELECT name FROM "Guest" WHERE email = $1'
    text = statement(sql) + f"[[mutation]]\nkind = 'insert'\ntable = 'Guest'\ncalls = {{{EUROPE} = 1}}\n"
    advised = advise_on(database, text + "[[unique]]\ntable = 'Guest'\ncolumns = ['email']")
    [create], [drop] = of_kind(advised, "create"), of_kind(advised, "drop")
    database.update_ddl(create.ddl + drop.ddl).result()
    assert drop.ddl == ['DROP INDEX "Idle"']
    answer = Caller(server.regions[EUROPE], database.name).sql(sql, params={"p1": "b@x"})
    assert answer.network_ms == create.costs[0].after_ms == 0.3


def test_the_ddl_keeps_to_the_named_schema_of_its_table(server, world):
    created = world.admin.database(
        world.instance, "named", create_statement='CREATE DATABASE "named"', database_dialect="POSTGRESQL"
    )
    table = "CREATE TABLE sales.orders (id bigint PRIMARY KEY, day bigint, note text)"
    world.admin.migrate(created, "CREATE SCHEMA sales", table, "CREATE INDEX idle ON sales.orders (note)").result()
    caller = Caller(server.address, created.name)
    caller.commit(mutation("insert", "sales.orders", "id", (1,)))
    caller.sql("SELECT id FROM sales.orders ORDER BY day LIMIT 3")
    ddl = [statement for advice in server.advise(created.name) for statement in advice.ddl]
    assert ddl == ["CREATE INDEX orders_by_day ON sales.orders (day)", "DROP INDEX sales.idle"]
    world.admin.migrate(created, *ddl).result()


def test_the_command_prints_json(hotel):
    database, _ = hotel()
    query(database, BY_EMAIL, email="a@x")
    result = CliRunner().invoke(app, ["advise", database.name, "--format", "json"], catch_exceptions=False)
    first = json.loads(result.output)[0]
    assert (first["kind"], first["statement"], first["costs"][0]["after_ms"]) == ("create", BY_EMAIL, 0.3)


@pytest.mark.parametrize("mode", ["PLAN", "PROFILE"])
def test_a_plan_carries_advice_until_it_is_taken(hotel, mode):
    database, europe = hotel()

    def advised():
        answer = europe.sql(BY_EMAIL, params={"email": "b@x"}, query_mode=spanner_v1.ExecuteSqlRequest.QueryMode[mode])
        return answer.response.stats.query_plan.query_advice.index_advice

    [advice] = advised()
    assert list(advice.ddl) == ["CREATE INDEX GuestByEmail ON Guest(email) STORING (name)"]
    assert advice.improvement_factor > 2
    database.update_ddl(list(advice.ddl)).result()
    assert not advised()


def test_expect_local_names_the_statement_that_leaves_and_its_plan(server, hotel):
    database, _ = hotel()
    with server.expect_local(EUROPE):
        assert query(database, "SELECT name FROM Guest WHERE id = 2") == [("Bo",)]
        write(database, "update", "Guest", "id visits", (2, 1))
    with pytest.raises(AssertionError) as caught, server.expect_local(EUROPE):  # noqa: PT012
        query(database, BY_EMAIL, email="b@x")
        write(database, "update", "Guest", "id visits", (1, 1))
    for expected in (BY_EMAIL, "Scan Guest", "partitions asia, default, europe", "update Guest (id, visits)"):
        assert expected in str(caught.value)


def test_expect_local_counts_a_quorum_in_another_region_and_a_caller_in_one(server, hotel):
    database, europe = hotel()
    with pytest.raises(AssertionError, match="update Guest"), server.expect_local(AMERICA):
        write(database, "update", "Guest", "id visits", (1, 1))
    with pytest.raises(AssertionError, match=f"from {EUROPE}"), server.expect_local(ASIA):
        europe.read("Guest", "name", (2,))


def priced_ms(advise_on, database, sql, *more):
    """Under a budget that it must miss, some advice or note gives the statement's cost."""
    advised = advise_on(database, statement(sql, "budget_ms = 0.01", *more).replace(f"'{sql}'", f'"{sql}"'))
    costs = [cost.before_ms for advice in advised for cost in advice.costs]
    return costs[0] if costs else float(re.search(r"takes (\S+) ms", repr(advised))[1])


def test_rows_are_priced_where_the_statement_or_the_statistics_put_them(server, hotel, advise_on):
    database, europe = hotel("CREATE INDEX ByVisits ON Guest (visits)")

    def check(sql):
        transaction = europe.begin()
        real_ms = europe.sql(sql, transaction).network_ms + europe.commit(transaction=transaction).network_ms
        assert priced_ms(advise_on, database, sql, "mode = 'locking'") == pytest.approx(real_ms), sql

    check("UPDATE Guest SET name = 'z' WHERE true")
    check("UPDATE Guest SET name = 'y' WHERE home = 'apac'")
    check("SELECT name FROM Guest WHERE home IN ('eu', 'default')")
    homes = ["default", "eu", "apac"]
    rows = [(n, f"{n}@x", f"of {homes[n % 3]}", n % 50, homes[n % 3]) for n in range(10, 1500)]
    write(database, "insert", "Guest", "id email name visits home", *rows)
    server.settle()
    check("SELECT name FROM Guest@{FORCE_INDEX=ByVisits} WHERE visits = 4")
    check("UPDATE Guest SET email = 'x' WHERE visits = 4")
    check("UPDATE Guest SET email = 'y' WHERE name = 'of eu'")
    check("UPDATE Guest SET email = 'z' WHERE id = 2")


def test_one_recorded_location_does_not_stand_for_all_the_calls_of_its_shape(server, hotel):
    database, europe = hotel()
    for home in ("apac", "eu", "eu"):
        europe.sql(f"SELECT id FROM Guest WHERE home = '{home}' AND visits = 1")
    assert of_kind(server.advise(database.name), "create")[0].costs[0].before_ms == 0.3


def test_calls_may_name_a_table_by_its_synonym(server, hotel, advise_on):
    database, europe = hotel("ALTER TABLE Guest ADD SYNONYM Lodger", "CREATE INDEX Idle ON Guest (visits)")
    europe.sql("UPDATE Lodger SET visits = 1 WHERE id = 2", europe.begin())
    assert [advice.kind for advice in server.advise(database.name)] == ["drop"]
    declared = f"[[mutation]]\nkind = 'insert'\ntable = 'Lodger'\ncalls = {{{EUROPE} = 1}}"
    assert [advice.kind for advice in advise_on(database, declared)] == ["drop"]


@pytest.mark.parametrize("column", ["id", "email"])
def test_a_seek_of_a_unique_value_in_a_longer_index_needs_no_other(hotel, advise_on, column):
    database, _ = hotel("CREATE UNIQUE INDEX U ON Guest (email)", f"CREATE INDEX Longer ON Guest ({column}, name)")
    assert not advise_on(database, statement(f"SELECT name FROM Guest WHERE {column} = @value", region=AMERICA))
