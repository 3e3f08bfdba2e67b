"""Plans follow the rows that tables really have."""

import pytest

from placemat.runtime import fibers
from placemat.spanner.query import statistics
from tests.harness import on_fiber
from tests.spanner.query.trade import REPORTS, Trade
from tests.spanner.rig import Rig
from tests.spanner.world import AMERICA, ASIA, EUROPE, MANAGED_ROOT, PLACEMENTS, Caller, write

HOMES = ["default", "eu", "apac"]


def scanned(caller, sql, **params):
    nodes = caller.sql(sql, params=params, query_mode="PLAN").response.stats.query_plan.plan_nodes
    return next(node.metadata["scan_target"] for node in nodes if node.display_name == "Scan")


def test_the_choice_of_index_follows_the_data_as_it_changes(server, world):
    database = world.database(
        "CREATE TABLE Task (id INT64 NOT NULL, state INT64, owner INT64, body STRING(MAX)) PRIMARY KEY (id)",
        "CREATE INDEX ByState ON Task (state)",
        "CREATE INDEX ByOwner ON Task (owner)",
    )
    caller, both = Caller(server.address, database.name), "SELECT body FROM Task WHERE state = @s AND owner = @o"
    write(database, "insert", "Task", "id state owner", *[(n, int(n < 9), n // 3) for n in range(1500)])
    server.settle()
    assert scanned(caller, both, s=0, o=0) == "ByOwner"
    assert scanned(caller, "SELECT body FROM Task WHERE state = 0") == "Task"
    assert scanned(caller, "SELECT body FROM Task WHERE state = 1") == "ByState"
    assert scanned(caller, "SELECT body FROM Task WHERE owner > 10") == "Task"
    assert scanned(caller, "SELECT body FROM Task WHERE owner > 490") == "ByOwner"

    write(database, "update", "Task", "id state owner", *[(n, n, 0) for n in range(700)])
    server.settle()
    assert scanned(caller, both, s=0, o=0) == "ByOwner"
    assert scanned(caller, "SELECT body FROM Task WHERE owner = 0") == "ByOwner"
    database.update_ddl(["ANALYZE"]).result()
    assert scanned(caller, "SELECT body FROM Task WHERE owner = 0") == "Task"

    write(database, "update", "Task", "id state owner", *[(n, n, 0) for n in range(1500)])
    server.settle()
    assert scanned(caller, both, s=0, o=0) == "ByState"


def test_with_no_location_a_rare_value_fans_out_and_a_common_one_scans(server, world):
    database = world.database(
        MANAGED_ROOT,
        *PLACEMENTS,
        """CREATE TABLE Pet (id INT64 NOT NULL, chip INT64, legs INT64, name STRING(MAX),
           home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)""",
        "CREATE INDEX Chips ON Pet (home, chip), INTERLEAVE IN Places",
        "CREATE INDEX Legs ON Pet (home, legs), INTERLEAVE IN Places",
    )
    caller = Caller(server.regions[EUROPE], database.name)
    write(database, "insert", "Pet", "id chip legs home", *[(n, n, 4, HOMES[n % 3]) for n in range(30)])
    database.update_ddl(["ANALYZE"]).result()
    assert scanned(caller, "SELECT name FROM Pet WHERE legs = @n", n=4) == "Legs"  # So few rows show nothing.
    write(database, "insert", "Pet", "id chip legs home", *[(n, n, 4, HOMES[n % 3]) for n in range(30, 1200)])
    server.settle()
    assert scanned(caller, "SELECT name FROM Pet WHERE legs = @n", n=4) == "Pet"
    assert scanned(caller, "SELECT name FROM Pet WHERE chip = @n", n=4) == "Chips"


def test_a_stream_is_resumed_under_the_plan_that_it_began_with(server, world):
    database = world.database(
        "CREATE TABLE Task (id INT64 NOT NULL, owner INT64, body STRING(MAX)) PRIMARY KEY (id)",
        "CREATE INDEX ByOwner ON Task (owner)",
    )
    caller, sql = Caller(server.address, database.name), "SELECT id, body FROM Task WHERE owner < 0"
    write(database, "insert", "Task", "id owner body", *[(n, -1 - n, "x" * 2000) for n in range(990)])
    first, *rest = caller.stubs.execute_streaming_sql(caller.sql_request(sql))
    assert scanned(caller, sql) == "ByOwner"
    write(database, "insert", "Task", "id owner", *[(n, -1) for n in range(1000, 1100)])
    server.settle()
    assert scanned(caller, sql) == "Task"
    resumed = caller.stubs.execute_streaming_sql(caller.sql_request(sql, resume_token=first.resume_token))
    assert [message.values for message in resumed] == [message.values for message in rest] != []


def test_a_limit_does_not_make_a_scan_look_as_cheap_as_a_seek(server, world):
    database = world.database(
        "CREATE TABLE Task (id INT64 NOT NULL, owner INT64, body STRING(MAX)) PRIMARY KEY (id)",
        "CREATE INDEX ByOwner ON Task (owner)",
    )
    assert scanned(Caller(server.address, database.name), "SELECT body FROM Task WHERE owner = 1 LIMIT 1") == "ByOwner"


@on_fiber
def test_surveys_run_in_the_background_and_again_after_a_restart(monkeypatch):
    monkeypatch.setattr(statistics, "_QUIET_SECONDS", 0)
    rig = Rig()
    rig.put(*[("eu" if n % 5 else "default", n, f"{'long ' * 50}{n % 400}") for n in range(6000)])
    for _ in range(2):
        table = rig.database.schema.find_table("Pet")
        while (survey := rig.database.statistics.edition().survey(table)) is None:
            fibers.sleep(0.001)
        assert survey.rows_by_placement == {"default": 1200, "eu": 4800}
        distinct = [survey.sample(table).distinct([column]) for column in range(3)]
        assert distinct == pytest.approx([2, 6000, 400], rel=0.1)
        rig.database.close()
        rig.reopen()


@on_fiber
def test_reports_agree_with_sqlite_and_read_no_more_than_a_few_passes_over_their_tables():
    trade = Trade(1200)
    lines = trade.referee.execute("SELECT COUNT(*) FROM Line").get
    few_rows = {"latest": 15, "last sale": 1, "one buyer": 400, "one buyer's makers": 200}
    few_rows |= {"inner after all": 50, "either table": 2, "latest lines": 50, "latest of one buyer": 100}
    few_rows |= {"one buyer's neighbours": 20}
    few_rows |= dict.fromkeys(["either brand", "small orders", "namesakes", "near sales", "rare items"], lines / 5)

    def work(node):
        is_counted = node.name == "Scan" or node.name.endswith("join")
        return (node.rows or 0) * is_counted + sum(map(work, node.children))

    for name, sql in REPORTS.items():
        query = trade.prepare(sql).profiled()
        assert trade.run(query) == [pytest.approx(row) for row in trade.referee.execute(sql)], name
        assert "Loop" not in str(query.explain()), name
        assert work(query.explain()) <= few_rows.get(name, 3 * lines), f"{name}\n{query.explain()}"


def test_a_sample_of_strings_is_not_used_once_they_are_bytes(server, world):
    database = world.database("CREATE TABLE Tag (id INT64 NOT NULL, name STRING(MAX)) PRIMARY KEY (id)")
    write(database, "insert", "Tag", "id name", *[(n, f"t{n % 50}") for n in range(1000)])
    server.settle()
    caller = Caller(server.address, database.name)
    assert caller.sql("SELECT COUNT(*) FROM Tag WHERE name = 't1'").rows == [(20,)]
    database.update_ddl(["ALTER TABLE Tag ALTER COLUMN name BYTES(MAX)"]).result()
    assert caller.sql("SELECT COUNT(*) FROM Tag WHERE name = b't1'").rows == [(20,)]


def test_a_role_learns_nothing_of_the_rows_behind_a_view_from_errors_or_advice(server, world):
    database = world.database(
        "CREATE TABLE Note (id INT64 NOT NULL, topic INT64, body STRING(MAX)) PRIMARY KEY (id)",
        "CREATE TABLE Topic (topic INT64 NOT NULL, is_open BOOL) PRIMARY KEY (topic)",
        "CREATE VIEW Open SQL SECURITY DEFINER AS SELECT id, body FROM Note JOIN Topic USING (topic) WHERE is_open",
        "CREATE ROLE reader",
        "GRANT SELECT ON VIEW Open TO ROLE reader",
    )
    write(database, "insert", "Note", "id topic body", (1, 1, "1"), (2, 2, "hidden"))
    write(database, "insert", "Topic", "topic is_open", (1, True), (2, False))
    owner, reader = Caller(server.address, database.name), Caller(server.address, database.name, role="reader")
    assert reader.sql("SELECT id FROM Open JOIN UNNEST([1]) AS n ON n = CAST(body AS INT64)").rows == [(1,)]

    def advice(caller):
        answer = caller.sql("SELECT id FROM Open WHERE body = 'hidden'", query_mode="PLAN")
        return answer.response.stats.query_plan.query_advice.index_advice

    assert advice(owner)
    assert not advice(reader)


def test_many_rows_are_not_fetched_from_everywhere_through_a_global_index(server, world):
    database = world.database(
        *PLACEMENTS,
        """CREATE TABLE Pet (id INT64 NOT NULL, chip INT64, age INT64, name STRING(MAX),
           home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)""",
        "CREATE INDEX Ages ON Pet (age)",
        "CREATE INDEX Chips ON Pet (chip)",
    )
    callers = [Caller(server.regions[region], database.name) for region in (AMERICA, EUROPE, ASIA)]

    def sources(rest):
        return {scanned(caller, f"SELECT name FROM Pet {rest}") for caller in callers}

    assert sources("LIMIT 10") == {"Pet"}
    assert sources("WHERE age = 4") == {"Ages"}
    write(database, "insert", "Pet", "id chip age home", *[(n, n, n % 50, HOMES[n % 3]) for n in range(1500)])
    server.settle()
    assert sources("") == sources("LIMIT 10") == {"Pet"}
    assert sources("WHERE chip = 4") == {"Chips"}
    for caller in callers[1:]:
        for condition in ("age = 4", "age > 44"):
            assert caller.sql(f"SELECT name FROM Pet WHERE {condition}").network_ms == 213
