"""Each page of the console, in Chromium."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import placemat
from tests.web.site import FREIGHT, SHOP, WORLD

HOSTILE = """<img src=x onerror=alert(1)></textarea></pre></title><script>alert(2)</script>"'{{7*7}}"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module", autouse=True)
def _data(site):
    site.add_shop()
    site.add_freight()


@pytest.fixture
def go(page, server):
    yield lambda path: page.goto(server.http + path)
    server.clear_faults()


def rows_of(table):
    return [[cell.strip() for cell in row.rstrip().split("\t")] for row in table.locator("tbody tr").all_inner_texts()]


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def run(page, sql):
    page.get_by_label("SQL", exact=True).fill(sql)
    press(page, "Control+Enter")


def test_an_empty_server_says_what_to_do(page):
    with placemat.Server() as empty:
        for path, hint in {"/": "placemat import", "/console/lag": "No materialized views"}.items():
            page.goto(empty.http + path)
            expect(page.get_by_role("main")).to_contain_text(hint)
    expect(page.locator("#live")).to_have_text("No answer from the server")


def test_from_the_overview_to_a_table_s_last_page(page, go):
    go("/")
    page.get_by_role("main").get_by_role("link", name="shop", exact=True).click()
    expect(page.locator("pre")).to_contain_text("CREATE UNIQUE INDEX ByEmail")
    page.get_by_role("link", name="Customer").click()
    expect(page.locator(".data td").first).to_have_text("1")
    assert rows_of(page.locator(".data"))[1] == ["2", "apac", "c2@example.com", "Customer 2"]
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(".data td").first).to_have_text("51")

    page.keyboard.press("/")
    page.keyboard.type("119")
    press(page, "Enter")
    assert [row[0] for row in rows_of(page.locator(".data"))] == ["119", "120"]
    expect(page.get_by_role("link", name="Next page")).to_have_count(0)


def test_a_bigtable_row_shows_every_version(page, go, site):
    site.set_cells([("parcel#002", "grams", "25", 2_000_000), ("parcel#002", "scans", (7).to_bytes(8), 0)])
    go(f"/console/{FREIGHT}/tables/parcels")
    assert rows_of(page.locator(".data"))[1] == ["parcel#002", "25", r"\x00" * 7 + r"\x07 INT64 7"]
    page.get_by_role("link", name="parcel#002").click()
    expect(page.get_by_text("2 versions")).to_be_visible()
    assert [row[-2:] for row in rows_of(page.locator("table"))[:2]] == [
        ["1970-01-01T00:00:02Z", "25"],
        ["1970-01-01T00:00:00.001Z", "20"],
    ]


def test_sql_from_two_regions_by_keyboard(page, go):
    go(f"/console/{SHOP}/sql")
    expect(page.get_by_label("SQL", exact=True)).to_be_focused()  # Autofocus comes a frame after the page has loaded.
    page.keyboard.type("SELECT name FROM Customer WHERE email = 'c1@example.com'")
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.type("europe-west1")
    press(page, "Control+Enter")
    assert rows_of(page.locator(".data")) == [["Customer 1"]]
    expect(page.get_by_role("region", name="Plan")).to_contain_text("ByEmail")
    assert [row[:4] for row in rows_of(page.get_by_label("Hops"))] == [
        ["strong read", "europe-west1 ⇄ us-east4", "default", "80.0 ms"],
        ["strong read", "within europe-west1", "europe", "0.3 ms"],
    ]
    expect(page.get_by_label("SQL", exact=True)).to_be_focused()

    page.get_by_label("Call from").select_option("asia-east1")
    page.get_by_role("button", name="Analyze").click()
    expect(page.get_by_role("region", name="Network")).to_contain_text("386.2 ms")
    expect(page.get_by_role("region", name="Plan")).to_contain_text("1 row")

    run(page, "SELECT nme FROM Customer")
    expect(page.get_by_role("alert")).to_contain_text("nme")
    expect(page.get_by_label("SQL", exact=True)).to_have_value("SELECT nme FROM Customer")


def test_the_regions_page_follows_the_last_call(page, go, site):
    go(f"/console/{SHOP}/regions")
    held = page.locator(".matrix tbody tr")
    assert [row.get_by_label("here", exact=True).count() for row in held.all()] == [3, 1]
    site.sql(SHOP, "UPDATE Customer SET email = 'new@example.com' WHERE id = 4")
    expect(page.get_by_label("Hops")).to_contain_text("prepare")
    expect(page.locator(".map")).to_contain_text("caller, default leader")
    assert page.locator(".arc").count() == 2


def test_the_adviser_s_index_opens_in_the_editor(page, go, site):
    site.sql(SHOP, *["SELECT id FROM Customer WHERE name = 'Customer 5'"] * 20)
    go(f"/console/{SHOP}/adviser")
    page.get_by_role("link", name="Open in the editor").first.click()
    expect(page.get_by_label("SQL", exact=True)).to_have_value(re.compile(r"CREATE .*INDEX .*name", re.DOTALL))


def test_residency_names_what_leaves(page, go):
    go(f"/console/{SHOP}/residency")
    expect(page.locator(".notice")).to_contain_text("Customer.email")
    expect(page.locator(".notice")).not_to_contain_text("Customer.name")


def test_faults_switch_by_keyboard_and_show_as_lag(page, go, site, server):
    go("/console/faults")
    for name in ("Pause weights", "Isolate freight-eu", "Down europe", "Down europe"):
        switch = page.get_by_role("switch", name=name)
        was_on = switch.is_checked()
        switch.focus()
        press(page, "Space")
        expect(switch).to_be_checked(checked=not was_on)
        expect(switch).to_be_focused()
    page.get_by_label("Method", exact=True).fill("PingAndWarm")
    press(page, "Enter")
    expect(page.get_by_label("Calls to a method")).to_contain_text("100% of calls fail with UNAVAILABLE")

    site.set_cells([("parcel#bad", "grams", "heavy", 0)])
    go("/console/lag")
    assert {row[2] for row in rows_of(page.get_by_label("Materialized views"))} == {"paused"}
    assert {row[2] for row in rows_of(page.get_by_label("Replication"))} == {"cut"}
    assert site.post("/console/faults", data={"action": "clear"}).ok
    expect(page.get_by_role("row", name="parcel#bad")).to_contain_text("heavy")


def test_stored_text_stays_text(page, go, site, server):
    literal = f'"""{HOSTILE}"""'
    notes = f"{WORLD}/databases/notes"
    site.sql(
        notes,
        f"CREATE TABLE Note (body STRING(MAX) DEFAULT ({literal})) PRIMARY KEY (body)",
        f"INSERT Note (body) VALUES ({literal})",
        f"SELECT * FROM Note WHERE body = {literal}",
    )
    site.set_cells([(HOSTILE, HOSTILE, HOSTILE, 0), (HOSTILE, "grams", HOSTILE, 0)])
    server.settle()

    def check():
        expect(page.get_by_role("main")).to_contain_text("<script>alert(2)</script>")
        assert page.locator("body script, main img").count() == 0

    for path in (f"{notes}/regions", notes, f"{notes}/tables/Note", "lag", f"{FREIGHT}/tables/parcels"):
        go(f"/console/{path}")
        check()
    page.get_by_role("link", name="<img").click()
    expect(page.get_by_text("Qualifier")).to_be_visible()
    check()
    go(f"/console/{notes}/tables/<script>alert(2)</script>")
    check()
    go(f"/console/{notes}/sql")
    for sql in (f"SELECT body FROM Note WHERE body = {literal}", f"SELECT CAST({literal} AS INT64)"):
        run(page, sql)
        check()
        expect(page.get_by_label("SQL", exact=True)).to_have_value(sql)


def test_the_theme_follows_the_system_until_it_is_switched(page, go):
    light, dark = "rgb(247, 247, 245)", "rgb(17, 19, 21)"
    go("/")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Switch theme").press("Enter")
    go("/console/faults")
    expect(page.locator("body")).to_have_css("background-color", light)

    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("switch").first).to_be_focused()


def test_a_page_of_another_site_can_neither_post_nor_read(page, site, server):
    form = f"""<form method=post action="{server.http}/console/faults"><input name=kind value=abort>
        <input name=target value=shop><button name=action value=start>Win</button></form>"""

    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(f"http://localhost:{other.server_port}/")
        other.shutdown()
    assert page.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", server.http + "/metrics") == "refused"
    with page.expect_response("**/console/faults") as answer:
        page.get_by_text("Win").click()
    assert answer.value.status == 403
    assert "fault on" not in site.get("/console/faults").text


def test_a_long_value_opens_and_control_characters_are_shown(page, go):
    go(f"/console/{SHOP}/sql")
    run(page, r"SELECT REPEAT('w', 400), 'a\x1b\u202eb\nc'")
    long, marked = page.get_by_role("region", name="Rows").locator("tbody td").all()
    expect(marked).to_have_text(r"a\x1b\u202eb\nc")
    long.locator("summary").press("Enter")
    expect(long.get_by_text("400 characters")).to_be_in_viewport(ratio=1)
    run(page, r"SELECT ERROR('a\u202eb')")
    expect(page.get_by_role("alert")).to_contain_text(r"a\u202eb")
