"""Advice on queries that scan a table. The SQL that it prints must work, and give the same answer without the scan."""

import re

import pytest

from placemat.bigtable.query import advice
from tests.bigtable.clients import INSTANCE_ID
from tests.bigtable.query.helpers import create_index, select, watched_server, write


@pytest.fixture
def shop():
    with watched_server() as (server, clients, traffic):
        rows = {
            f"{number:03}": {"f:city": f"c{number % 50}", "f:size": str(number % 7), "g:select": f"n{number}"}
            for number in range(300)
        }
        write(clients, clients.create_table("f", "g", table_id="shop-2"), {**rows, "bare": {"f:city": "c7"}})
        yield server, clients, traffic


def in_any_order(rows):
    return sorted(map(repr, rows))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT _key, g['select'] FROM `shop-2` WHERE f['city'] = @city",
        "SELECT * FROM `shop-2` WHERE 'c7' = f['city']",
        "SELECT s._key, s.g, f['size'] FROM `shop-2` AS s WHERE s.f['city'] IN ('c7', 'c8') AND _key != '107'",
        "SELECT f['size'] AS city FROM `shop-2` WHERE f['city'] LIKE 'c7%' ORDER BY f['city'], city DESC LIMIT 3",
        "SELECT COUNT(*), f['size'] FROM `shop-2` WHERE STARTS_WITH(f['city'], 'c7') GROUP BY f['size']",
        "SELECT _key FROM `shop-2` WHERE (CAST(f['size'] AS INT64) + 1) * 2 BETWEEN 2 AND 9 AND (f['city'] = 'c7')",
        "SELECT s.*, _KEY FROM `shop-2` s WHERE (f['city'] = 'c7' OR f['city'] = 'c8') AND _key > '1'",
        "SELECT MAP_KEYS(f) FROM `shop-2` WHERE SUBSTR(_key, 2) = '07'",
        "SELECT _key FROM `shop-2` WHERE MAP_CONTAINS_KEY(f, 'size') AND _key < '005'",
        "SELECT COUNT(*) FROM `shop-2` s WHERE 'size' IN UNNEST(MAP_KEYS(s.f))",
        "SELECT _key, g FROM `shop-2` ORDER BY f['city'] DESC, _key DESC LIMIT 3",
        "SELECT f['city'] AS c, _key FROM `shop-2` ORDER BY c, 2 LIMIT 3",
    ],
)
def test_the_printed_view_and_query_work(shop, query):
    server, clients, traffic = shop
    expected = select(clients, query, city=b"c7")
    assert expected
    [found] = server.advise(INSTANCE_ID)
    assert (found.statement, found.executions) == (query, 1)
    view_id, view, rewritten = re.fullmatch(r".* view (\S+):\n(.*);\n-- Then run:\n(.*)", found.remedy).groups()
    create_index(clients, view, view_id)
    server.settle()
    traffic.reset()
    assert in_any_order(select(clients, rewritten, city=b"c7")) == in_any_order(expected)
    assert traffic.entries_read < 10
    [found] = server.advise(INSTANCE_ID)
    assert (f"The index {view_id} covers it." in found.reason, found.remedy) == (True, rewritten)


def test_an_index_that_does_not_cover_gives_row_keys(shop):
    server, clients, _ = shop
    create_index(clients, "SELECT f[b'city'] AS c, _key AS k FROM `shop-2` ORDER BY c, k", "narrow")
    expected = select(clients, "SELECT _key, g FROM `shop-2` WHERE f['city'] = 'c7'")
    [found] = server.advise(INSTANCE_ID)
    assert "narrow gives the row keys" in found.reason
    assert select(clients, found.remedy.split(";")[0]) == [row[:1] for row in expected]


def test_an_index_of_qualifiers_gives_row_keys(shop):
    server, clients, _ = shop
    expected = select(clients, "SELECT _key, g FROM `shop-2` WHERE f[@q] IS NOT NULL", q=b"size")
    [found] = server.advise(INSTANCE_ID)
    view_id, view, keys = re.fullmatch(
        r".* view (\S+):\n(.*);\n-- Then find the row keys:\n(.*)", found.remedy
    ).groups()
    create_index(clients, view, view_id)
    assert select(clients, keys, q=b"size") == [row[:1] for row in expected]
    assert server.advise(INSTANCE_ID)[0].remedy == f"-- Find the row keys:\n{keys}"


def test_advice_on_an_order_says_what_an_index_leaves_out(shop):
    server, clients, _ = shop
    create_index(clients, "SELECT f['city'] AS c, f['size'] AS s, _key FROM `shop-2` ORDER BY c, s, _key")
    select(clients, "SELECT _key FROM `shop-2` ORDER BY _key DESC")
    select(clients, "SELECT _key FROM `shop-2` ORDER BY f['size'], f['city']")
    [found] = server.advise(INSTANCE_ID)
    assert found.reason.endswith("leaves out the rows in which f['size'] or f['city'] is NULL. No index serves it.")


def test_an_index_that_may_lack_rows_is_not_advised(shop):
    server, clients, _ = shop
    create_index(clients, "SELECT f['city'] AS c, f['size'] AS s, _key FROM `shop-2` ORDER BY 1, 2, 3")
    create_index(clients, "SELECT f['city'] AS c, _key FROM `shop-2` WHERE f['size'] != '1' ORDER BY 1, 2", "some")
    create_index(clients, "SELECT f['city'] AS c, _key, CAST(g['select'] AS INT64) AS n FROM `shop-2` ORDER BY 1, 2")
    select(clients, "SELECT _key FROM `shop-2` WHERE f['city'] = 'c7'")
    select(clients, "SELECT s FROM `shop-2` s WHERE f['size'] = '7'")
    assert "No index serves it" in server.advise(INSTANCE_ID)[0].reason
    expected = select(clients, "SELECT _key FROM `shop-2` WHERE f['city'] = 'c7' AND f['size'] != '1'")
    assert "FROM some" in (remedy := server.advise(INSTANCE_ID)[1].remedy).replace("`", "")
    assert select(clients, remedy) == expected


def test_only_scans_are_recorded_by_shape_and_within_a_bound(shop, monkeypatch):
    server, clients, _ = shop
    for clause in ("", "WHERE _key = '001' AND f['city'] = 'c1'", "WHERE f['city'] != 'c1'", "WHERE f['a'] LIKE '%1'"):
        select(clients, f"SELECT _key FROM `shop-2` {clause}")
    assert server.advise(INSTANCE_ID) == []
    monkeypatch.setattr(advice, "MAX_RECORDED_SHAPES", 2)
    for qualifier, value in [("a", 1), ("b", 1), ("c", 1), ("b", 2), ("b", 3)]:
        select(clients, f"SELECT _key FROM `shop-2` WHERE f['{qualifier}'] = '{value}'")
    assert [(found.statement[-12:], found.executions) for found in server.advise(INSTANCE_ID)] == [
        ("f['b'] = '1'", 3),
        ("f['c'] = '1'", 1),
    ]
