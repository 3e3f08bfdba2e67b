"""The rules of transcoding, over plain HTTP."""

import gzip
import json

import pytest

from placemat.rpc.messages import pool
from placemat.web.endpoints import MAX_BODY_BYTES
from placemat.web.rest.api import HELD_BYTES
from placemat.web.rest.routes import SERVICES, Routes, rules_of
from tests.web.site import FREIGHT, PARCELS, PROJECT, SHOP, WORLD, encoded


@pytest.fixture(scope="module")
def session(site):
    site.add_shop()
    site.add_freight()
    return "/v1/" + site.post(f"/v1/{SHOP}/sessions").json()["name"]


def test_every_route_leads_to_its_own_method():
    routes, astray, tried = Routes(), [], 0
    for method in (method for name in SERVICES for method in pool.FindServiceByName(name).methods):
        for http_method, template, _ in rules_of(method):
            start, _, rest = template.partition("{")
            variable, _, end = rest.partition("}")
            path = start + variable.partition("=")[2].replace("**", "x/y").replace("*", "x") + end
            tried += 1
            if routes.match(http_method, path)[0].method is not method:
                astray.append(template)
    assert tried > 200
    assert astray == []


def test_the_region_header_sets_the_cost_headers(site, session):
    query = {"sql": "SELECT name FROM Customer WHERE id = 1"}
    for verb in ("executeSql", "executeStreamingSql"):
        answer = site.post(f"{session}:{verb}", query, headers={"placemat-region": "europe-west1"})
        assert (answer.headers["placemat-network-ms"], answer.headers["placemat-partitions"]) == ("0.3", "europe")
    far = site.post(f"/v2/{PARCELS}:readRows", {"rowsLimit": 1}, headers={"placemat-region": "us-west1"})
    assert far.headers["placemat-network-ms"] == "55.0"


def test_parameters_and_masks_go_by_either_name(site, session):
    for query in (
        "fieldMask=nodeCount,name",
        "field_mask=node_count&field_mask=name",
        "fieldMask.paths=node_count&fieldMask.paths=name",
    ):
        assert site.get(f"/v1/{WORLD}?{query}").json() == {"name": WORLD, "nodeCount": 1}
    change = {"instance": {"display_name": "Changed"}, "field_mask": "display_name"}
    overridden = site.post(f"/v1/{WORLD}", change, headers={"X-HTTP-Method-Override": "PATCH"})
    assert overridden.json()["response"]["displayName"] == "Changed"
    assert len(site.get(f"/v1/{PROJECT}/instanceConfigs?page_size=2&key=k").json()["instanceConfigs"]) == 2


def test_system_parameters_shape_the_answer(site, session):
    assert '\n  "state": "READY"' in site.get(f"/v1/{WORLD}?alt=json").text
    assert '"state":2' in site.get(f"/v1/{WORLD}?$alt=json;enum-encoding=int&prettyPrint=false").text


def test_a_body_may_be_compressed_or_start_with_a_byte_order_mark(site, session):
    body = b'\xef\xbb\xbf{"sql": "SELECT 7"}'
    answer = site.post(f"{session}:executeSql", data=gzip.compress(body), headers={"content-encoding": "gzip"})
    assert answer.json()["rows"] == [["7"]]


@pytest.mark.parametrize(
    ("method", "path", "body", "http_status", "status", "cause"),
    [
        ("GET", f"/v1/{WORLD}/databases/absent", "", 404, "NOT_FOUND", "absent"),
        ("GET", "/v1/nothing", "", 404, "NOT_FOUND", "GET /v1/nothing"),
        ("GET", f"/v1/{WORLD}%2Fdatabases%2Fshop", "", 404, "NOT_FOUND", "%2F"),
        ("GET", "{session}:commit", "", 404, "NOT_FOUND", "No method"),
        ("GET", f"/v1/{WORLD}?colour=red", "", 400, "INVALID_ARGUMENT", "'colour'"),
        ("GET", f"/v1/{WORLD}?name.first=x", "", 400, "INVALID_ARGUMENT", "'name.first'"),
        ("GET", f"/v1/{PROJECT}/instances?pageSize=many", "", 400, "INVALID_ARGUMENT", "pageSize"),
        ("GET", f"/v1/{WORLD}?fields=name", "", 501, "UNIMPLEMENTED", "fields"),
        ("GET", f"/v1/{WORLD}?alt=proto", "", 501, "UNIMPLEMENTED", "'proto'"),
        ("DELETE", f"/v1/{WORLD}", '{"force": true}', 400, "INVALID_ARGUMENT", "takes no body"),
        ("POST", "{session}:executeSql", "sql=SELECT 1", 400, "INVALID_ARGUMENT", "malformed"),
        ("POST", "{session}:executeSql", "[]", 400, "INVALID_ARGUMENT", "Expected `object`"),
        ("POST", "{session}:executeSql", '{"sequel": ""}', 400, "INVALID_ARGUMENT", '"sequel"'),
        ("POST", "{session}:executeSql", '{"sql": 5}', 400, "INVALID_ARGUMENT", "sql"),
        ("POST", "{session}:executeSql", '{"sql": "\\ud800"}', 400, "INVALID_ARGUMENT", "Invalid JSON"),
        ("POST", "{session}:executeSql", b'{"sql": "\xff"}', 400, "INVALID_ARGUMENT", "Invalid JSON"),
        ("POST", "{session}:executeSql", '{"transaction": 5}', 400, "INVALID_ARGUMENT", "Invalid JSON"),
        ("POST", "{session}:executeSql", '{"seqno": 1e400}', 400, "INVALID_ARGUMENT", "Invalid JSON"),
        ("POST", "{session}:executeSql", '{"params": {"a": 1' + "0" * 400 + "}}", 400, "INVALID_ARGUMENT", "JSON"),
        (
            "POST",
            "{session}:executeSql",
            '{"params": {"a": ' + "[" * 300 + "]" * 300 + "}}",
            400,
            "INVALID_ARGUMENT",
            "",
        ),
        ("POST", "{session}:executeSql", '{"params": ' + "[" * 99_999, 400, "INVALID_ARGUMENT", "nested too deeply"),
        ("POST", "{session}:executeStreamingSql", '{"sql": "SELECT 1 / 0"}', 400, "OUT_OF_RANGE", "zero"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_errors_have_google_s_form(site, session, method, path, body, http_status, status, cause):
    answer = site.request(method, path.replace("{session}", session), data=body)
    error = answer.json()["error"]
    assert (answer.status_code, error["code"], error["status"]) == (http_status, http_status, status)
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("verb", "body", "field"),
    [
        ("mutateRow", {"rowKey": "row#1"}, "rowKey"),
        ("mutateRow", {"row_key": "order#1"}, "row_key"),
        ("mutateRow", {"mutations": [{}, {"setCell": {"value": "YQ==YQ=="}}]}, "mutations[1].setCell.value"),
        ("readRows", {"rows": {"rowKeys": ["YQ", "abcde"]}}, "rows.rowKeys[1]"),
        ("readRows?rows.rowKeys=ab+cd", {}, "rows.rowKeys[0]"),
    ],
)
def test_bytes_that_are_not_base64_are_refused_by_name(site, session, verb, body, field):
    error = site.post(f"/v2/{PARCELS}:{verb}", body).json()["error"]
    assert error["status"] == "INVALID_ARGUMENT"
    assert error["message"].startswith(f"Invalid value at {field!r}: bytes are written in base64")


def test_a_map_s_values_are_checked_for_base64(site, session):
    answer = site.post(f"/v2/{FREIGHT}:executeQuery", {"params": {"key": {"bytesValue": "row#1"}}})
    assert "'params[key].bytesValue'" in answer.json()["error"]["message"]


@pytest.mark.parametrize("key", ["+/8=", "+/8", "-_8=", "-_8", "+/\n8=\n"])
def test_base64_may_have_either_alphabet_and_no_padding(site, session, key):
    site.set_cells([(b"\xfb\xff", "blob", b"", 0)])
    found = site.post(f"/v2/{PARCELS}:readRows", {"rows": {"rowKeys": [key]}}).json()
    assert found[0]["chunks"][0]["rowKey"] == "+/8="


def test_injected_faults_and_guards_apply(site, server, session):
    server.inject("ExecuteSql", code="UNAVAILABLE")
    assert site.post(f"{session}:executeSql", {"sql": "SELECT 1"}).status_code == 503
    server.clear_faults()
    server.abort("shop")
    aborted = site.post(f"{session}:commit", {"transactionId": begun(site, session)})
    server.clear_faults()
    assert aborted.status_code == 409
    assert aborted.json()["error"]["details"][0]["@type"] == "type.googleapis.com/google.rpc.RetryInfo"
    stranger = site.post(f"/v2/{PARCELS}:readRows", {}, headers={"placemat-principal": "user:eve@example.com"})
    assert stranger.json()["error"]["status"] == "PERMISSION_DENIED"


def begun(site, session):
    return site.post(f"{session}:beginTransaction", {"options": {"readWrite": {}}}).json()["id"]


def test_a_long_stream_ends_in_its_error(site, session):
    rows = 3 * HELD_BYTES // 10_000
    sql = f"SELECT REPEAT('x', 10000), DIV(1, n) FROM UNNEST(GENERATE_ARRAY({rows * 2}, 0, -1)) AS n"
    answer = site.post(f"{session}:executeStreamingSql", {"sql": sql})
    *parts, last = answer.json()
    assert (answer.status_code, last["error"]["status"]) == (200, "OUT_OF_RANGE")
    assert "placemat-network-ms" not in answer.headers
    assert sum(len(part["values"]) for part in parts) > rows


def test_a_change_stream_is_not_held_back(site, session):
    table = {"columnFamilies": {"f": {}}, "changeStreamConfig": {"retentionPeriod": "86400s"}}
    name = site.post(f"/v2/{PROJECT}/instances/feed/tables", {"tableId": "t", "table": table}).json()["name"]
    request = {"partition": {"rowRange": {}}, "heartbeatDuration": "0.01s"}
    with site.post(f"/v2/{name}:readChangeStream?prettyPrint=false", request, stream=True) as answer:
        assert "heartbeat" in json.loads(next(answer.iter_content(None)).removeprefix(b"["))


def test_a_body_past_the_limit_is_refused(site, session):
    with site.connect() as connection:
        head = f"POST /v2/{FREIGHT}/tables HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    inflating = gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1)
    assert site.post(f"/v2/{FREIGHT}/tables", data=inflating, headers={"content-encoding": "gzip"}).status_code == 413
    pieces = (b" " * (1 << 20) for _ in range((MAX_BODY_BYTES >> 20) + 1))
    assert site.post(f"/v2/{FREIGHT}/tables", data=pieces).status_code == 413


def test_a_large_cell_makes_the_round_trip(site, session):
    site.set_cells([("large", "blob", b"\x01" * 200_000, 0)])
    found = site.post(f"/v2/{PARCELS}:readRows", {"rows": {"rowKeys": [encoded("large")]}}).json()
    assert found[0]["chunks"][0]["value"] == encoded(b"\x01" * 200_000)
