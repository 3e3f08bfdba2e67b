"""Joins that have no plain equality avoid trying every pair, and yet give the rows, in the order, of one that does."""

from random import Random

import pytest

from placemat.sql.catalog import KeyPart
from tests.sql.engine.engines import FULL, NAIVE, SPILLING, random_table, run
from tests.sql.engine.memory import MemoryCatalog

EITHER = [
    "t.a = u.a OR t.b = u.b",
    "(t.a = u.b AND t.s < u.s) OR t.b = u.id OR u.a = t.id",
    "(t.a = u.a OR t.b = u.a) AND t.id + u.id > 12",
    "t.f = u.f OR t.s = u.s",
]
OTHERS = [
    "(t.f = u.f AND t.a != 1) OR (u.f = t.f AND u.b > 1)",
    "u.id BETWEEN t.a AND t.b",
    "u.f > t.f AND u.f <= t.f + 2",
    "t.a IS NOT DISTINCT FROM u.a AND t.b = u.id",
    "t.f IS NOT DISTINCT FROM u.f",
]


@pytest.fixture(scope="module")
def catalog():
    random = Random(1)
    return MemoryCatalog(*(random_table(random, name, ["a", "b", "s", "f"], 20) for name in "tu"))


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize("on", EITHER + OTHERS)
def test_the_rows_come_in_the_order_asked_for(catalog, kind, on):
    for order in ("t.id DESC, u.id", "u.s, u.id DESC, t.id LIMIT 7"):
        sql = f"SELECT t.id, u.id FROM t {kind} JOIN u ON {on} ORDER BY {order}"
        expected = run(NAIVE, sql, catalog)
        assert expected
        assert run(FULL, sql, catalog) == run(SPILLING, sql, catalog) == expected, sql


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize("on", EITHER)
def test_an_or_of_equalities_is_hashed_and_reads_each_table_once(catalog, kind, on):
    query, scans = FULL.prepare(f"SELECT t.id, u.id FROM t {kind} JOIN u ON {on}", catalog), []
    assert list(query.run((), scans))
    assert "Loop join" not in str(query.explain())
    assert sorted(name for name, _ in scans) == ["t", "u"]


@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
@pytest.mark.parametrize("on", EITHER)
def test_an_or_of_equalities_in_an_exists_is_hashed_too(catalog, test, on):
    sql = f"SELECT t.id FROM t WHERE {test} (SELECT 1 FROM u WHERE u.s != 'a' AND ({on})) ORDER BY t.id"
    assert "Hash join" in str(FULL.prepare(sql, catalog).explain())
    assert run(FULL, sql, catalog) == run(SPILLING, sql, catalog) == run(NAIVE, sql, catalog)


def test_an_or_of_equalities_does_not_read_one_side_if_the_other_is_empty(catalog):
    sql, scans = f"SELECT t.id FROM t JOIN u ON ({EITHER[0]}) AND u.id < 0", []
    assert not list(FULL.prepare(sql, catalog).run((), scans))
    assert [name for name, _ in scans] == ["u"]


def test_each_arm_of_an_or_is_told_of_a_limit_so_that_it_locks_no_more_than_it_reads():
    table = random_table(Random(1), "t", ["a", "b", "s"], 20)
    table.keys = {"pk": table.keys["pk"], "by_a": (KeyPart(1),), "by_b": (KeyPart(2),)}
    plan = str(FULL.prepare("SELECT id FROM t WHERE a = 1 OR b = 0 LIMIT 2", MemoryCatalog(table)).explain())
    assert plan.count("expecting 2") == plan.count("Scan") == 2


def test_an_or_of_equalities_within_a_subquery_sees_each_outer_row(catalog):
    for right in ("u", "(SELECT * FROM u WHERE u.s = o.s)"):
        inner = f"SELECT COUNT(u.id) FROM t LEFT JOIN {right} AS u ON t.a = u.a OR t.b = u.b AND u.id > o.id"
        sql = f"SELECT o.id, ({inner}) FROM t AS o ORDER BY o.id"
        assert run(FULL, sql, catalog) == run(NAIVE, sql, catalog)
