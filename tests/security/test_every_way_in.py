"""Every gRPC method and HTTP route that the server has is refused without rights, but for those listed here.

The methods and routes are taken from the running server, so a new one is walked without any change to this file.
"""

import re

import msgspec
import pytest

from placemat.rpc.door import Door
from placemat.rpc.limits import Limits
from placemat.rpc.messages import pool
from placemat.rpc.router import Method, Router, allow_anyone
from placemat.rpc.tokens import Tokens
from placemat.web.app import all_routes
from placemat.web.rest.routes import SERVICES, rules_of
from tests.harness import on_fiber
from tests.security.rig import DATABASE, INSTANCE, PROJECT, TABLE, VIEW, Secured, method_of, naming

OPEN_TO_ANY_TOKEN = {"Health/Check", "Health/Watch", "Control/ListTargets"}
OPEN_TO_STRANGERS = {"/healthz", "/console/sign-in", "/console/console.css", "/console/console.js", "/console/icon.svg"}
# These show only what the caller may see, which for one without rights is nothing.
PAGES_OPEN_TO_ANY_TOKEN = {"/": 200, "/x": 404}
AS_ROOT = {"placemat-principal": "user:root"}


def requests_for(path, resources):
    if path.startswith("/placemat."):
        fields = ("instance", "database", "target")
        return [msgspec.json.encode(dict.fromkeys(fields, name) | {"sql": "SELECT 1"}) for name in resources]
    return {naming(method_of(path), resource) for resource in resources}


def methods_that_answer(secured, resources, refusals=("PERMISSION_DENIED",)):
    """Those that do not refuse Eve, with any of these names in the request."""
    return {
        path.rpartition(".")[2]
        for path in secured.paths()
        if not path.endswith("/TestIamPermissions")
        for request in requests_for(path, resources)
        if secured.status("eve", path, request, AS_ROOT) not in refusals
    }


@on_fiber
def page_routes():
    """Each as a method and a path that leads to it, and to something that exists."""
    values = {"project": "acme", "instance": "main", "database": "shop", "name:path": "orders", "path:path": "x"}
    return [
        (method, re.sub(r"\{(.*?)\}", lambda match: values[match[1]], route.path))
        for route in all_routes(Router(), Door(Limits(), tokens=Tokens({})))
        for method in sorted(route.methods or {"GET", "POST"})
    ]


def rest_routes(paths):
    ids = {"projects": "acme", "instances": "main", "databases": "shop", "tables": "orders"}
    for service in map(pool.FindServiceByName, SERVICES):
        for method in service.methods:
            for verb, template, _ in rules_of(method):
                path = re.sub(r"\{[\w.]+=(.*?)\}", r"\1", template).replace("/**", "/projects/acme/x/y")
                path = re.sub(r"(\w+)/\*", lambda match: f"{match[1]}/{ids.get(match[1], 'x')}", path)
                yield method.name, f"/{service.full_name}/{method.name}" in paths, verb, path


@pytest.mark.parametrize("token", [None, "a-token-that-nobody-was-given"])
def test_no_method_answers_without_a_token(secured, token):
    paths = [*secured.paths(), "/no.such.Service/Method"]
    assert len(paths) > 130
    assert {path for path in paths if secured.status(token, path, b"", AS_ROOT) != "UNAUTHENTICATED"} == set()


def test_no_method_answers_to_the_servers_token(secured):
    assert {path for path in secured.paths() if secured.status("servers", path, b"") != "PERMISSION_DENIED"} == set()


def test_no_method_answers_a_caller_who_has_rights_on_an_authorized_view_alone(secured):
    secured.grant(VIEW, eve="owner")
    secured.grant(INSTANCE, ada="owner")
    secured.grant(DATABASE, ada="owner")
    assert methods_that_answer(secured, [*secured.resources, ""]) == OPEN_TO_ANY_TOKEN
    assert list(secured.channel("eve").call("/placemat.Control/ListTargets", b"{}", {})) == [b"[[]]"]


def test_nor_does_any_on_a_shared_engine(credentials, engine_url):
    """There the server that takes a call checks nothing, and leaves that to the instance's home or to a guest."""
    with Secured(credentials, store=engine_url) as home, Secured(credentials, store=engine_url) as guest:
        home.add_table()
        home.add_database()
        home.grant(VIEW, eve="owner")
        assert methods_that_answer(guest, [PROJECT, TABLE, DATABASE]) == OPEN_TO_ANY_TOKEN


def test_a_name_that_starts_with_the_views_leads_nowhere_else(secured):
    """Such a name passes the check, as rights hold for all that is inside a resource."""
    secured.grant(VIEW, eve="owner")
    inside = [f"{VIEW}/{rest}" for rest in ("../..", "tables/orders", "databases/shop", TABLE, INSTANCE)]
    answered = methods_that_answer(secured, inside, ("PERMISSION_DENIED", "INVALID_ARGUMENT", "NOT_FOUND"))
    assert answered - OPEN_TO_ANY_TOKEN == {"Operations/ListOperations"}
    for name in inside:
        assert not secured.caller("eve").call("google.longrunning.Operations", "ListOperations", name=name).operations


def test_the_walk_notices_a_method_that_is_left_open(secured, monkeypatch):
    router, path = secured.server._lifecycle._router, b"/placemat.Control/Newcomer"
    monkeypatch.setitem(router.methods, path, Method(lambda request, call: b"", None, False))
    assert methods_that_answer(secured, [""]) == OPEN_TO_ANY_TOKEN
    monkeypatch.setitem(router.guards, path, allow_anyone)
    assert methods_that_answer(secured, [""]) == {*OPEN_TO_ANY_TOKEN, "Control/Newcomer"}


def test_asking_what_one_may_do_tells_nothing_of_what_exists(secured):
    asked = {"permissions": ["bigtable.tables.get", "spanner.databases.get"]}
    for version, resource in (("v2", TABLE), ("v2", f"{TABLE}2"), ("v1", DATABASE), ("v1", f"{DATABASE}2")):
        assert secured.http("bob", "POST", f"/{version}/{resource}:testIamPermissions", json=asked).json() == {}
    too_many = {"permissions": ["bigtable.tables.get"] * 101}
    assert secured.http("bob", "POST", f"/v2/{TABLE}:testIamPermissions", json=too_many).status_code == 400


def test_no_rest_route_answers_without_rights(secured):
    routes = list(rest_routes(secured.paths()))
    assert len(routes) > 150
    for name, is_built, verb, path in routes:
        assert secured.http(None, verb, path, AS_ROOT).status_code == 401, path
        if name != "TestIamPermissions":
            assert secured.http("bob", verb, path, AS_ROOT).status_code == (403 if is_built else 501), path


def test_no_other_route_answers_without_rights(secured):
    routes = page_routes()
    assert {path for _, path in routes} >= OPEN_TO_STRANGERS
    for method, path in routes:
        if path not in OPEN_TO_STRANGERS:
            for token in (None, "wrong"):
                assert secured.http(token, method, path, AS_ROOT).status_code == 401, path
            assert secured.http("servers", method, path).status_code == 403, path
            form = {"sql": "SELECT 1", "action": "clear"} if method == "POST" else None
            answer = secured.http("bob", method, path, AS_ROOT, data=form)
            expected = 404 if path.startswith(("/v1/", "/v2/")) else PAGES_OPEN_TO_ANY_TOKEN.get(path, 403)
            assert answer.status_code == expected, path
            assert "shop" in path or "shop" not in answer.text


def test_the_open_routes_tell_a_stranger_nothing(secured):
    for path in OPEN_TO_STRANGERS:
        answer = secured.http(None, "GET", path)
        assert answer.status_code == 200
        assert "acme" not in answer.text
    assert secured.http(None, "POST", "/console/sign-in", data="x" * 5000).status_code == 400


def test_an_administrator_passes_every_check(secured):
    for path in secured.paths():
        assert secured.status("root", path, b"") not in ("PERMISSION_DENIED", "UNAUTHENTICATED"), path
