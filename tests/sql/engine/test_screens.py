"""No plan raises an error for a row that the statement, read in order, would have dropped first."""

import pytest

from placemat.runtime.errors import OutOfRange
from placemat.sql.catalog import Column, QueryTable
from placemat.sql.types import BOOL, INT64, STRING
from tests.sql.engine.engines import FULL, LESS_ONE_PASS, NAIVE, run
from tests.sql.engine.memory import MemoryCatalog, MemoryTable

NUMBER = "CAST(value AS INT64)"
JOINED = "item JOIN kind ON kind_id = kind.id"
IS_NUMBER = "EXISTS (SELECT 1 FROM kind WHERE kind.id = kind_id AND is_number)"


@pytest.fixture
def catalog():
    columns = [Column("id", INT64), Column("kind_id", INT64), Column("value", STRING)]
    item = MemoryTable("item", columns, {"pk": "id"}, [(1, 1, "1"), (2, 2, "hidden"), (3, 1, "0")])
    kind = MemoryTable("kind", [Column("id", INT64), Column("is_number", BOOL)], {"pk": "id"}, [(1, True), (2, False)])
    return MemoryCatalog(item, kind)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT item.id FROM {JOINED} WHERE is_number AND {NUMBER} > 0",
        f"SELECT item.id FROM {JOINED} AND is_number AND {NUMBER} = 1",
        f"SELECT item.id FROM kind JOIN item ON kind_id = kind.id AND is_number AND {NUMBER} = 1",
        f"SELECT item.id FROM {JOINED} JOIN item AS b USING (value) WHERE is_number AND {NUMBER} > 0",
        f"SELECT item.id FROM {JOINED} WHERE (is_number AND {NUMBER} > 0) OR (NOT is_number AND value = 'other')",
        f"SELECT item.id FROM {JOINED} WHERE (is_number AND {NUMBER} > 0) OR (kind.id = 9 AND {NUMBER} > 0)",
        f"SELECT item.id FROM {JOINED} WHERE is_number AND (SELECT {NUMBER}) > 0",
        f"SELECT item.id FROM {JOINED} WHERE is_number AND IF(value = 'hidden', ERROR('seen'), value = '1')",
        f"SELECT item.id FROM {JOINED} WHERE is_number AND (value = '1' OR (value = 'hidden' AND 1 / 0 = 1))",
        f"SELECT MAX(item.id) FROM kind LEFT JOIN item ON kind_id = kind.id AND is_number AND {NUMBER} > 0",
        f"SELECT id FROM item WHERE {IS_NUMBER} AND {NUMBER} > 0",
        f"SELECT id FROM kind WHERE is_number AND EXISTS (SELECT 1 FROM item WHERE kind_id = kind.id AND {NUMBER} > 0)",
        f"SELECT MAX(IF(is_number, (SELECT id FROM item WHERE kind_id = kind.id AND {NUMBER} > 0), 0)) FROM kind",
        f"SELECT MAX((SELECT id FROM item WHERE kind_id = kind.id AND {NUMBER} = kind.id)) FROM kind WHERE is_number",
        f"SELECT MAX((SELECT b.id FROM item JOIN item AS b USING (id, value) WHERE b.kind_id = kind.id "
        f"AND {NUMBER} > 0)) FROM kind WHERE is_number",
        f"SELECT MAX(kind.id) FROM item LEFT JOIN kind ON kind_id = 1 AND kind.id BETWEEN {NUMBER} AND {NUMBER}",
        f"SELECT id FROM (SELECT *, kind_id * 2 AS twice FROM item) WHERE twice = 2 AND {NUMBER} > 0",
        f"SELECT k FROM (SELECT value, MIN(kind_id) AS k FROM item GROUP BY value HAVING k = 1) WHERE {NUMBER} > 0",
        f"SELECT id FROM item, UNNEST(IF(kind_id = 1, [1], [])) WHERE {NUMBER} > 0",
        f"SELECT id FROM (SELECT * FROM item UNION ALL SELECT 9, 9, '') WHERE kind_id IN (SELECT 1) AND {NUMBER} > 0",
    ],
)
def test_a_row_that_is_dropped_first_raises_nothing(catalog, sql):
    for engine in (NAIVE, FULL, *LESS_ONE_PASS):
        assert run(engine, sql, catalog) == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT SUM((SELECT COUNT(*) FROM kind WHERE kind_id = 1 AND kind.id > {NUMBER} + 1)) FROM item",
        f"SELECT SUM((SELECT COUNT(*) FROM kind WHERE kind_id = 1 AND kind.id IN ({NUMBER}, 7))) FROM item",
        f"SELECT SUM(1) FROM item JOIN kind ON (kind_id = 1 AND kind.id BETWEEN 1 AND {NUMBER}) OR kind.id = -item.id",
        "SELECT COUNT(*) + 1 FROM kind WHERE @zero != 0 AND id > DIV(10, @zero)",
        "SELECT COUNT(*) FROM kind WHERE @zero = 0 AND id > @zero + 1",
    ],
)
def test_a_value_is_sought_only_if_the_conditions_before_it_hold(catalog, sql):
    assert run(NAIVE, sql, catalog, {"zero": (INT64, 0)}) == run(FULL, sql, catalog, {"zero": (INT64, 0)}) == [(1,)]
    assert "seek" in str(FULL.prepare(sql, catalog, {"zero": INT64}).explain())


def test_a_screen_thins_its_table_and_hides_no_error(catalog):
    sql = f"SELECT 1 FROM {JOINED} JOIN kind AS b USING (is_number) WHERE {NUMBER} > 0"
    lines = [line.strip() for line in str(FULL.prepare(sql, catalog).explain()).splitlines()]
    [at] = [at for at, line in enumerate(lines) if "SCREEN" in line]
    assert (lines[at], lines[at + 1].split()[:2]) == ("Filter SCREEN((CAST(value AS INT64) > 0))", ["Scan", "item"])
    with pytest.raises(OutOfRange, match="hidden"):
        run(FULL, sql, catalog)


def test_an_equality_that_may_fail_is_still_a_key(catalog):
    sql = "SELECT 1 FROM item, kind, item AS b WHERE item.id + 1 = kind.id AND kind.id = b.id"
    assert "Loop" not in str(FULL.prepare(sql, catalog).explain())


@pytest.mark.parametrize(
    "view",
    [
        f"SELECT item.id, value, kind.id AS k FROM {JOINED} WHERE is_number",
        "SELECT a.id, a.value, b.kind_id AS k FROM item a JOIN item b USING (id) JOIN kind ON b.kind_id = kind.id "
        "WHERE is_number",
        f"SELECT id, value, kind_id AS k FROM item WHERE {IS_NUMBER}",
        "SELECT id, value, kind_id AS k FROM item WHERE kind_id + 0 = 1",
    ],
)
def test_no_error_shows_a_row_that_a_definer_view_drops(catalog, view):
    catalog.tables["numbers"] = QueryTable("numbers", view, catalog)
    for sql in [
        f"SELECT id FROM numbers WHERE {NUMBER} = k",
        f"SELECT numbers.id FROM numbers JOIN kind ON {NUMBER} = kind.id",
        f"SELECT numbers.id FROM kind, numbers, kind AS b WHERE {NUMBER} = kind.id AND k = b.id",
        f"SELECT id FROM kind WHERE EXISTS (SELECT 1 FROM numbers WHERE k = kind.id AND {NUMBER} = kind.id)",
    ]:
        for engine in (NAIVE, FULL):
            assert run(engine, sql, catalog) == [(1,)], sql
