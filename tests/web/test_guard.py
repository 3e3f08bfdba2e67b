"""Other sites can neither read from the port nor act on it."""

import json

import pytest
import requests

from tests.harness import ServerProcess

PATHS = ["/", "/healthz", "/metrics", "/v1/projects/p/instances", "/console/faults", "/console/console.js"]
TABLES = "/v2/projects/p/instances/i/tables"


@pytest.mark.parametrize("host", ["localhost:9020", "LOCALHOST", "127.0.0.1:1", "[::1]:9020", "0.0.0.0:9020"])
def test_this_machine_s_names_are_served(site, host):
    assert site.get("/healthz", headers={"host": host}).text == "ok\n"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "localhost.evil.example:9020"},
        {"host": "127.0.0.1.evil.example"},
        {"host": "evil.example@localhost"},
        {"host": "203.0.113.9:9020"},
        {"host": ""},
        {"host": "evil.example", "origin": "http://evil.example", "x-forwarded-host": "localhost"},
        {"origin": "http://evil.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:3000"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"},
    ],
    ids=str,
)
def test_a_foreign_request_is_refused_and_does_nothing(site, headers):
    for path in PATHS:
        assert site.get(path, headers=headers).status_code == 403
    assert site.request("OPTIONS", TABLES, headers=headers).status_code == 403
    assert site.post(TABLES, {"tableId": "t", "table": {}}, headers=headers).status_code == 403
    assert site.get(TABLES).json() == {}


def test_a_link_from_another_site_opens_only_the_overview(site):
    link = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate", "sec-fetch-dest": "document"}
    assert [path for path in PATHS if site.get(path, headers=link).ok] == ["/"]


def test_the_console_s_own_requests_pass(site, server):
    headers = {"origin": server.http, "sec-fetch-site": "same-origin"}
    assert site.post("/console/faults", data={"action": "clear"}, headers=headers).ok


@pytest.mark.parametrize("path", [*PATHS, "/missing"])
def test_every_answer_forbids_framing_and_foreign_content(site, path):
    headers = site.get(path).headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"
    assert "access-control-allow-origin" not in headers


def test_a_get_changes_nothing(site):
    site.get("/console/faults?action=inject&method=Commit&code=ABORTED")
    assert "fault on" not in site.get("/console/faults").text
    assert site.get("/console/projects/p/instances/unused/sql").status_code == 404
    assert "unused" not in site.get("/").text
    overridden = site.get(TABLES + "?tableId=t", headers={"x-http-method-override": "POST"})
    assert overridden.status_code == 400


def test_a_further_name_can_be_allowed(tmp_path):
    with ServerProcess(tmp_path, "--allow-host", "Spanner"):
        url = json.loads((tmp_path / "ready.json").read_text())["http"] + "/healthz"
        assert requests.get(url, headers={"host": "spanner:9020"}, timeout=20).ok
        refused = requests.get(url, headers={"host": "bigtable:9020"}, timeout=20)
        assert "--allow-host" in refused.json()["error"]["message"]
