import pytest
import requests

import placemat
from placemat.rpc import tokens
from tests.security.rig import DATABASE, TOKENS


def signed_in(secured, name):
    browser = secured.new_browser()
    browser.headers["accept"] = "text/html"
    return browser, browser.post(f"{secured.server.http}/console/sign-in", {"token": TOKENS.get(name, name)})


def test_a_browser_signs_in_and_out_and_has_its_principals_rights(secured):
    url = secured.server.http
    secured.grant(DATABASE, bob="spanner.databaseReader")
    browser, home = signed_in(secured, "bob")
    cookie = home.history[0].headers["set-cookie"]
    assert all(flag in cookie for flag in ("HttpOnly", "Secure", "SameSite=lax"))
    assert TOKENS["bob"] not in cookie
    assert "shop" in home.text
    assert "Faults" not in home.text
    for page in ("", "/tables/Item", "/sql", "/regions", "/residency"):
        assert browser.get(f"{url}/console/{DATABASE}{page}").status_code == 200, page
    answer = browser.post(f"{url}/console/{DATABASE}/sql", {"sql": "SELECT name FROM Item", "region": "asia-east1"})
    assert "teapot" in answer.text
    assert "strong read" in answer.text
    assert browser.post(f"{url}/console/{DATABASE}/sql", {"sql": "DELETE Item WHERE TRUE"}).status_code == 403
    assert browser.get(f"{url}/v1/{DATABASE}/ddl").status_code == 401

    browser.post(f"{url}/console/sign-in", {"action": "sign-out"})
    assert browser.get(f"{url}/console/{DATABASE}").url == f"{url}/console/sign-in"


@pytest.mark.parametrize("name", ["wrong", "", "servers"])
def test_only_a_principals_token_signs_in(secured, name):
    browser, answer = signed_in(secured, name)
    assert (answer.status_code, len(browser.cookies)) == (401, 0)


def test_a_ticket_cannot_be_prolonged_and_expires(secured, monkeypatch):
    def status(ticket):
        return secured.http(None, "GET", "/", {"cookie": f"placemat-ticket={ticket}"}).status_code

    ticket = signed_in(secured, "root")[0].cookies["placemat-ticket"]
    expiry, signature = ticket.split(".")
    assert [status(each) for each in (ticket, f"{int(expiry) + 1}.{signature}", expiry, "é.é")] == [200, 401, 401, 401]
    monkeypatch.setattr(tokens, "time", lambda: int(expiry) + 1)
    assert status(ticket) == 401


def test_a_page_without_tls_is_not_the_servers_own(secured):
    origins = (secured.server.http, secured.server.http.replace("https:", "http:"))
    assert [secured.http("root", "GET", "/", {"origin": origin}).status_code for origin in origins] == [200, 403]


def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls(credentials):
    with placemat.Server(tokens=credentials["tokens"]) as server, requests.Session() as browser:
        browser.trust_env = False
        for origin in (server.http, server.http.replace("http:", "https:")):
            sent = {"data": {"token": TOKENS["bob"]}, "headers": {"origin": origin}, "allow_redirects": False}
            cookie = browser.post(f"{server.http}/console/sign-in", **sent).headers["set-cookie"]
            assert ("Secure" in cookie) == origin.startswith("https:")
