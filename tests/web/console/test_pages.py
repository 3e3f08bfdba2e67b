"""The console's harder cases, which need no browser."""

import re
from html import unescape
from itertools import combinations
from urllib.parse import urlencode

import pytest

from placemat.geo.regions import REGIONS
from placemat.sql.dialect import Dialect
from placemat.web.console.world_map import HEIGHT, WIDTH, Place, draw
from tests.web.site import FREIGHT, SHOP, WORLD


@pytest.fixture(scope="module", autouse=True)
def _data(site):
    site.add_shop()
    site.add_freight()


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def every_row(site, path):
    rows = []
    while path:
        html = site.get(path).text
        body = re.search(r'(?s)class="data".*?<tbody>(.*?)</tbody>', html)[1]
        rows += [tuple(map(text_of, re.findall(r"(?s)<td.*?</td>", row))) for row in body.split("</tr>")[:-1]]
        path = (link := re.search(r'href="([^"]*)" rel="next"', html)) and unescape(link[1])
    return rows


def run(site, sql, target=SHOP, **form):
    return text_of(site.post(f"/console/{target}/sql", data={"sql": sql, **form}).text)


def test_paging_meets_each_row_once_whatever_the_key(site):
    site.sql(
        SHOP,
        "CREATE TABLE Odd (a BOOL, b FLOAT64, c STRING(9), d BYTES(9), e TIMESTAMP, n INT64)"
        " PRIMARY KEY (a DESC, b, c DESC, d, e)",
        "INSERT Odd (a, b, c, d, e, n) SELECT a, b, c, d, e, i * 1000 + j * 100 + k * 10 + l * 2 + m"
        " FROM UNNEST([TRUE, FALSE, NULL]) a WITH OFFSET i,"
        " UNNEST([NULL, CAST('nan' AS FLOAT64), CAST('-inf' AS FLOAT64), 0.1]) b WITH OFFSET j,"
        " UNNEST([NULL, '', 'é&#\\n']) c WITH OFFSET k, UNNEST([NULL, b'', b'\\xff+']) d WITH OFFSET l,"
        " UNNEST([NULL, TIMESTAMP '2020-01-01 00:00:00.000001Z']) e WITH OFFSET m",
    )
    numbers = [row[-1] for row in every_row(site, f"/console/{SHOP}/tables/Odd")]
    assert len(numbers) == len(set(numbers)) == 216


def test_paging_by_binary_row_keys(site):
    site.set_cells([(b"\xff\\x41&" + bytes([n]), "big", b"v" * (9000 if n else 1), 0) for n in range(120)])
    rows = every_row(site, f"/console/{FREIGHT}/tables/parcels")
    assert len(rows) == 180
    assert rows[-1][1].endswith("v… 9,000 bytes")


def test_views_show_typed_values(site, server):
    assert every_row(site, f"/console/{FREIGHT}/tables/weights") == [("all", "18300")]
    site.sql(SHOP, "CREATE VIEW Names SQL SECURITY INVOKER AS SELECT c.name FROM Customer c")
    assert "50 rows · query the view to see more" in text_of(site.get(f"/console/{SHOP}/tables/Names").text)


def test_a_postgresql_database(site):
    name = f"{WORLD}/databases/books"
    table = 'CREATE TABLE "Book" (id bigint PRIMARY KEY, price numeric)'
    site.sql(name, table, 'INSERT INTO "Book" (id, price) VALUES (1, 2.50)', dialect=Dialect.POSTGRESQL)
    assert every_row(site, f"/console/{name}/tables/Book") == [("1", "2.50")]
    assert "1 row changed" in run(site, 'DELETE FROM "Book" WHERE id = 1', name)
    assert "No rows yet" in site.get(f"/console/{name}/tables/Book").text


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/nowhere", 404, "no page at this address"),
        (f"/console/{WORLD}/databases/gone", 404, "may have been deleted"),
        (f"/console/{SHOP}/tables/Gone", 404, "no table or view named 'Gone'"),
        (f"/console/{SHOP}/tables/Customer?key=seven", 400, "id"),
        (f"/console/{SHOP}/tables/Customer?start=[", 400, "address is damaged"),
        (f"/console/{SHOP}/tables/Customer?key=999", 200, "No rows at or after this key"),
        (f"/console/{FREIGHT}/tables/parcels?row=gone", 200, "no such row"),
        (f"/console/{FREIGHT}/tables/parcels", 200, "drops cells past 5 versions and older than 30 days"),
        (f"/console/{FREIGHT}/regions", 200, "weights materialized view"),
        (f"/console/{FREIGHT}/adviser", 200, "No recorded query"),
    ],
)
def test_pages_say_what_is_wrong_or_missing(site, path, status, cause):
    answer = site.get(path)
    assert (answer.status_code, cause in text_of(answer.text)) == (status, True)


def test_a_script_stops_at_its_first_error_and_leaves_no_transaction(site):
    page = run(site, "BEGIN; DELETE Customer WHERE id = 1;\nSELECT nothing; COMMIT")
    assert "The statement on line 2 failed, and nothing after it was run" in page
    assert "has been rolled back" in page
    assert "Customer 1" in run(site, "SELECT name FROM Customer WHERE id = 1")


def test_explaining_runs_nothing(site):
    assert "Use Run for DROP" in run(site, "DROP INDEX ByEmail", action="explain")
    assert "Network" not in run(site, "DELETE Customer WHERE TRUE", action="explain")
    assert site.sql(SHOP, "SELECT COUNT(*) FROM Customer@{FORCE_INDEX=ByEmail}") == [(120,)]
    assert "so nothing was run" in run(site, "SELECT 1;" * 101)
    assert "Type a statement" in run(site, " ; ")
    assert "Unknown region" in run(site, "SELECT 1", region="europe-west")


def test_a_large_result_is_cut_short(site):
    assert "The first 200 rows" in run(site, "SELECT a.id FROM Customer a, Customer b, Customer c, Customer d")
    page = run(site, "SELECT _key FROM parcels LIMIT 3", FREIGHT, region="europe-west3")
    assert "3 rows" in page
    assert "europe-west3 ⇄ europe-west1 freight-eu 7.5 ms" in page


def test_a_browser_that_leaves_releases_its_locks(site, server):
    server.inject("Spanner/Commit", delay_seconds=3600)
    count = re.compile(r'placemat_calls_total\{method="ExecuteStreamingSql".*')
    before = count.findall(site.get("/metrics").text)
    with site.connect() as connection:
        form = urlencode({"sql": "UPDATE Customer SET name = 'Lost' WHERE id = 9"})
        head = f"POST /console/{SHOP}/sql HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(form)}\r\n\r\n"
        connection.sendall((head + form).encode())
        assert any(count.findall(site.get("/metrics").text) != before for _ in range(1000))
    server.clear_faults()
    locking = "SELECT name FROM Customer WHERE id = 9 FOR UPDATE"
    assert "Customer 9" in run(site, f"BEGIN; {locking}; COMMIT")


def test_the_faults_page_outlives_any_fault_and_bad_form(site, server):
    for method in ("ListClusters", "ListInstancePartitions"):
        assert site.post("/console/faults", data={"action": "inject", "method": method, "code": "INTERNAL"}).ok
    server.clear_faults()
    for form, cause in [
        ({}, "The action must be"),
        ({"action": "inject", "method": "Comit", "code": "ABORTED"}, "no method 'Comit'"),
        ({"action": "entries", "rate": "half", "code": "ABORTED"}, "'half'"),
        ({"action": "start", "kind": "down"}, "target"),
        ({"action": "start", "kind": "down", "target": "atlantis"}, "no atlantis"),
    ]:
        answer = site.post("/console/faults", data=form)
        assert (answer.ok, cause in text_of(answer.text)) == (False, True)


def test_any_regions_fit_in_the_picture():
    for regions in [REGIONS, *list(combinations(REGIONS, 2))[::97]]:
        picture = draw([Place(region, "p", "leader") for region in regions], regions[0], [])
        assert [marker.region for marker in picture.markers] == list(regions)
        assert all(0 < marker.x < WIDTH and 0 < marker.y < HEIGHT for marker in picture.markers)
