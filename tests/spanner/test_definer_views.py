"""A role learns nothing of the rows that a DEFINER view hides from it.

Two databases differ only in those rows, so every statement must have the same outcome in both. The statements fail
on purpose if they meet a hidden value, in each place to which the planner might move them.
"""

import grpc
import pytest

from tests.spanner.world import Caller, failure, write

VIEWS = {
    "Filtered": "SELECT n.id, n.word FROM Note n WHERE n.is_public",
    "Computed": "SELECT n.id, UPPER(n.word) AS word FROM Note n WHERE CAST(n.is_public AS INT64) > 0",
    "Joined": "SELECT n.id, n.word FROM Note n JOIN Shared s ON n.id = s.id",
    "Probed": "SELECT n.id, n.word FROM Note n WHERE EXISTS (SELECT 1 FROM Shared s WHERE s.id = n.id)",
    "Listed": "SELECT n.id, n.word FROM Note n WHERE n.is_public OR n.id IN (SELECT s.id FROM Shared s)",
    "Grouped": "SELECT MIN(n.id) AS id, n.word FROM Note n GROUP BY n.word HAVING LOGICAL_AND(n.is_public)",
    "Nested": "SELECT f.id, f.word FROM Joined f",
}
TRAPS = [
    "CAST(v.word AS INT64) > 0",
    "v.word = 'SECRET' AND ERROR('met')",
    "IF(v.word = 'SECRET', ERROR('met'), TRUE)",
    "(v.word != 'SECRET' OR 1 / 0 > 0)",
    "v.word = 'SECRET' AND v.id > DIV(1, 0)",
    r"v.word = 'SECRET' AND v.word LIKE 'S\\'",
    "v.word >= 'S' AND (SELECT ERROR('met') FROM Own LIMIT 1) = 1",
    "IF(v.word = 'SECRET', (SELECT id FROM Own), 1) = 1",
    "IF(v.word = 'SECRET', GET_INTERNAL_SEQUENCE_STATE(SEQUENCE Ids), 1) = 1",
    "v.id IN UNNEST(IF(v.word = 'SECRET', [DIV(1, 0)], [1]))",
]
FRAMES = [
    "SELECT v.id FROM {view} v WHERE {trap}",
    "SELECT v.id FROM Own o JOIN {view} v ON v.id = o.id WHERE {trap}",
    "SELECT v.id FROM Own o LEFT JOIN {view} v ON v.id = o.id AND {trap}",
    "SELECT o.id FROM Own o WHERE EXISTS (SELECT 1 FROM {view} v WHERE v.id = o.id AND {trap})",
]


@pytest.fixture(scope="module")
def readers(server, world):
    def reader(hidden_word):
        database = world.database(
            "CREATE TABLE Note (id INT64, word STRING(MAX), is_public BOOL) PRIMARY KEY (id)",
            "CREATE INDEX ByWord ON Note (word)",
            "CREATE TABLE Shared (id INT64) PRIMARY KEY (id)",
            "CREATE TABLE Own (id INT64) PRIMARY KEY (id)",
            "CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive')",
            *(f"CREATE VIEW {name} SQL SECURITY DEFINER AS {query}" for name, query in VIEWS.items()),
            "CREATE ROLE reader",
            "GRANT SELECT ON TABLE Own TO ROLE reader",
            f"GRANT SELECT ON VIEW {', '.join(VIEWS)} TO ROLE reader",
        )
        write(database, "insert", "Note", "id word is_public", (1, "1", True), (2, hidden_word, False))
        write(database, "insert", "Shared", "id", (1,))
        write(database, "insert", "Own", "id", (1,), (2,))
        return Caller(server.address, database.name, role="reader")

    return reader("SECRET"), reader("2")


def outcome(caller, sql):
    try:
        return caller.sql(sql).rows
    except grpc.RpcError as error:
        if error.code().name == "INVALID_ARGUMENT":  # The statement has not run at all.
            raise
        return error.details()


@pytest.mark.parametrize("view", VIEWS)
def test_no_outcome_depends_on_a_hidden_row(readers, view):
    statements = [frame.format(view=view, trap=trap) for frame in FRAMES for trap in TRAPS]
    assert [sql for sql in statements if outcome(readers[0], sql) != outcome(readers[1], sql)] == []


@pytest.mark.parametrize("mode", ["PROFILE", "WITH_STATS", "WITH_PLAN_AND_STATS"])
def test_hidden_rows_are_not_counted_for_a_role(readers, mode):
    assert readers[0].sql("SELECT id FROM Own", query_mode=mode).response.stats.query_stats["rows_scanned"] == "2"
    refusal = failure(readers[0].sql, "SELECT id FROM Filtered WHERE word > 'S'", query_mode=mode)
    assert refusal.startswith("PERMISSION_DENIED: Role reader cannot be given the statistics")
