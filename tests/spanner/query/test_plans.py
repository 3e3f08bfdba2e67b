"""PLAN and PROFILE, drawn as indented text."""

from textwrap import dedent

import pytest

from placemat.spanner.query.tables import Paths, SqlCatalog
from placemat.sql.planning import scans
from tests.harness import on_fiber
from tests.spanner.rig import Rig
from tests.spanner.world import EUROPE, MANAGED_ROOT, PLACEMENTS, Caller, write

PLAN, PROFILE, WITH_STATS, WITH_PLAN_AND_STATS = 1, 2, 3, 4
SHOWN = ["scan_target", "index_kind", "Full scan", "placements", "local_hit", "role", "join_type", "operation_type"]


@pytest.fixture(scope="module")
def europe(server, world):
    database = world.database(
        *PLACEMENTS,
        MANAGED_ROOT,
        """CREATE TABLE Boat (id INT64 NOT NULL, sign INT64, crew INT64, name STRING(MAX),
           home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)""",
        "CREATE TABLE Sail (id INT64 NOT NULL, n INT64, area INT64) PRIMARY KEY (id, n), INTERLEAVE IN PARENT Boat",
        "CREATE UNIQUE INDEX BySign ON Boat (sign)",
        "CREATE INDEX BySignHere ON Boat (home, sign), INTERLEAVE IN Places",
        "CREATE INDEX ByCrewHere ON Boat (home, crew), INTERLEAVE IN Places",
        "CREATE INDEX ByArea ON Sail (id, area), INTERLEAVE IN Boat",
    )
    boats = [(n, n, n % 2, "b", ["default", "eu", "apac"][n % 3]) for n in range(9)]
    write(database, "insert", "Boat", "id sign crew name home", *boats)
    write(database, "insert", "Sail", "id n area", *[(1, n, n) for n in range(4)])
    return Caller(server.regions[EUROPE], database.name)


def draw(nodes, index=0, link_type=""):
    node = nodes[index]
    assert node.index == index
    metadata, stats = node.metadata or {}, node.execution_stats
    words = [link_type and f"[{link_type}]", node.display_name, node.short_representation.description]
    words += [f"{key}={metadata[key]}" for key in SHOWN if key in metadata]
    if stats:
        words.append(f"({stats['rows']['total']} in {stats['execution_summary']['num_executions']})")
    below = [line for link in node.child_links for line in draw(nodes, link.child_index, link.type_)]
    return [" ".join(filter(None, words)), *(f"  {line}" for line in below)]


def plan(caller, sql, mode=PROFILE, transaction=None):
    return draw(caller.sql(sql, transaction, query_mode=mode).response.stats.query_plan.plan_nodes)


def lines(text):
    return dedent(text).strip().splitlines()


def test_each_arm_of_an_or_is_sought_in_its_own_index_and_no_row_comes_twice(europe):
    sql = "SELECT id FROM Boat WHERE id IN (1, 2) OR (home = 'eu' AND crew = 1)"
    assert sorted(europe.sql(sql).rows) == [(1,), (2,), (7,)]
    drawn = [line.strip() for line in plan(europe, sql)]
    assert "Union All (3 in 1)" in drawn
    assert [line for line in drawn if line.startswith("Scan")] == [
        "Scan scan_target=Boat (2 in 1)",
        "Scan scan_target=ByCrewHere index_kind=REMOTE (2 in 1)",
    ]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT b.id FROM Boat o JOIN Boat b ON {} WHERE o.id = 2 ORDER BY b.id", [(2,), (4,)]),
        ("SELECT o.id FROM Boat o WHERE o.id = 2 AND EXISTS (SELECT 1 FROM Boat b WHERE {})", [(2,)]),
    ],
)
def test_a_join_of_one_row_seeks_each_arm(europe, sql, rows):
    sql = sql.format("b.id = o.id OR (b.home = 'eu' AND b.crew = o.crew)")
    assert europe.sql(sql).rows == rows
    assert "Full scan" not in "".join(plan(europe, sql, PLAN))


def test_a_subquery_that_can_be_hashed_once_seeks_no_arms_for_each_row(europe):
    either = "(b.id = o.id OR (b.home = 'eu' AND b.crew = o.crew))"
    sql = "SELECT (SELECT COUNT(*) FROM Boat b WHERE {}) FROM Boat o"
    assert "Union All" in "".join(plan(europe, sql.format(either), PLAN))
    assert "Union All" not in "".join(plan(europe, sql.format(f"b.name = o.name AND {either}"), PLAN))


def test_a_local_first_lookup_shows_its_probe_and_what_fell_to_the_global_index(europe):
    assert plan(europe, "SELECT id FROM Boat WHERE sign IN (1, 4, 5, 99)") == lines("""
        Serialize Result (3 in 1)
          Union All local_hit=false (3 in 1)
            Union Input role=local probe (2 in 1)
              Distributed Union placements=nearby (2 in 1)
                Local Split Union (2 in 1)
                  Filter Scan (2 in 1)
                    Scan scan_target=BySignHere index_kind=REMOTE (2 in 1)
                    [Seek Condition] Function sign IN [1, 4, 5, 99]
            Union Input role=global fallback (1 in 1)
              Distributed Union placements=default (1 in 1)
                Filter Scan (1 in 1)
                  Scan scan_target=BySign index_kind=GLOBAL (1 in 1)
                  [Seek Condition] Function sign IN [1, 4, 5, 99]
    """)
    hit = plan(europe, "SELECT id FROM Boat WHERE sign = 1")
    assert {"  Union All local_hit=true (1 in 1)", "    Union Input role=global fallback (0 in 0)"} <= set(hit)


def test_a_fan_out_joined_back_to_its_table(europe):
    assert plan(europe, "SELECT name FROM Boat WHERE crew = 1") == lines("""
        Serialize Result (4 in 1)
          Distributed Cross Apply (4 in 1)
            Create Batch (4 in 1)
              Distributed Union placements=all (4 in 1)
                Local Split Union (4 in 1)
                  Filter Scan (4 in 1)
                    Scan scan_target=ByCrewHere index_kind=REMOTE (4 in 1)
                    [Seek Condition] Function crew = 1
            [Map] Scan scan_target=Boat (4 in 1)
    """)


def test_a_full_scan_counts_the_rows_before_and_after_its_filter(europe):
    sql = "SELECT n FROM Sail@{force_index=_base_table} WHERE area > 2"
    assert plan(europe, sql) == lines("""
        Serialize Result (1 in 1)
          Filter (1 in 1)
            Distributed Union placements=all (4 in 1)
              Local Split Union (4 in 1)
                Scan scan_target=Sail Full scan=true (4 in 1)
    """)
    stats = europe.sql(sql, query_mode=WITH_STATS).response.stats
    assert (stats.query_stats["rows_scanned"], stats.query_stats["rows_returned"]) == ("4", "1")
    assert not stats.query_plan.plan_nodes
    assert plan(europe, sql, WITH_PLAN_AND_STATS) == plan(europe, sql, PLAN)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT n FROM Sail WHERE id = 1 AND area = 2", "Scan scan_target=ByArea index_kind=LOCAL"),
        ("SELECT name FROM Boat WHERE id = 1", "Distributed Union placements=found by key"),
        ("SELECT name FROM Boat WHERE home = 'eu'", "Distributed Union placements=given"),
        ("SELECT area FROM Boat LEFT JOIN Sail USING (id) WHERE sign = 1", "Distributed Outer Apply join_type=LEFT"),
        ("SELECT 1 FROM Boat a JOIN Boat b USING (name)", "Hash Join join_type=INNER"),
        ("SELECT ARRAY(SELECT n FROM Sail s WHERE s.id = b.id) FROM Boat b", "[Scalar] Array Subquery ARRAY"),
        ("SELECT x FROM UNNEST([1]) x UNION ALL SELECT 2", "Union All"),
        ("SELECT table_name FROM information_schema.tables", "Scan"),
    ],
)
def test_operators_have_the_services_names(europe, sql, expected):
    assert expected in [line.strip() for line in plan(europe, sql, PLAN)]


def test_dml_is_profiled_as_it_runs(europe):
    transaction = europe.begin()
    response = europe.sql("UPDATE Boat SET name = 'x' WHERE sign = 1", transaction, query_mode=PROFILE).response
    europe.rollback(transaction)
    drawn = [line.strip() for line in draw(response.stats.query_plan.plan_nodes)]
    assert drawn[0] == "Apply Mutations operation_type=UPDATE (1 in 1)"
    assert "Union All local_hit=true (1 in 1)" in drawn
    assert (response.stats.row_count_exact, response.stats.query_plan.plan_nodes[0].metadata["partitions"]) == (
        1,
        "europe",
    )


@pytest.mark.parametrize(
    ("condition", "sought_rows"),
    [
        ("id IN (SELECT area FROM Sail WHERE n + 0 > 1)", 2),
        ("id = (SELECT MAX(area + 0) FROM Sail)", 1),
        ("home = 'eu' AND crew = (SELECT MIN(area + 0) FROM Sail)", 1),
    ],
)
def test_a_subquery_that_gives_a_seek_its_values_is_shown_and_counted_once(europe, condition, sought_rows):
    stats = europe.sql(f"SELECT id FROM Boat WHERE {condition}", query_mode=PROFILE).response.stats
    assert sum("Subquery" in line for line in draw(stats.query_plan.plan_nodes)) == 1
    assert stats.query_stats["rows_scanned"] == str(4 + sought_rows)


@on_fiber
def test_others_may_run_between_the_arms_of_an_or_that_is_being_planned(monkeypatch):
    pauses = []
    monkeypatch.setattr(scans, "checkpoint", lambda: pauses.append(None))
    rig = Rig()
    rig.ddl("CREATE INDEX Names ON Pet (name)")
    catalog = SqlCatalog(rig.database.layout, "us-east4", Paths.CHEAPEST)
    rig.database.engine.prepare("SELECT id FROM Pet WHERE id = 1 OR name = 'a'", catalog, {})
    assert len(pauses) == 2
