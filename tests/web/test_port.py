"""Starting late, stopping promptly, and clients that go away."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import placemat
from tests.web.site import SHOP, Site

CANCELLED = 'method="GetInstance",service="google.spanner.admin.instance.v1.InstanceAdmin",status="CANCELLED"} 1'


def send(connection, method, path, body=""):
    connection.sendall(
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )


def test_the_web_stack_is_not_loaded_until_it_is_used():
    program = (
        "import placemat, sys\nwith placemat.Server(): print({'starlette', 'uvicorn', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def test_a_call_is_cancelled_when_its_client_leaves(site, server):
    server.inject("InstanceAdmin/GetInstance", delay_seconds=3600)
    with site.connect() as connection:
        send(connection, "GET", "/v1/projects/p/instances/main")
        assert site.get("/healthz").ok
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    server.clear_faults()
    assert CANCELLED in site.get("/metrics").text


def test_stopping_answers_waiting_calls_and_does_not_wait_for_stalled_clients():
    with ExitStack() as connections:
        with placemat.Server() as server, Site(server) as site:
            site.sql(SHOP, "SELECT 1")
            session = site.post(f"/v1/{SHOP}/sessions").json()["name"]
            server.inject("ListDatabases", delay_seconds=3600)
            waiting, not_reading, not_writing = (connections.enter_context(site.connect()) for _ in range(3))
            send(waiting, "GET", "/v1/projects/p/instances/main/databases")
            not_writing.sendall(b"POST /v1/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            query = """{"sql": "SELECT REPEAT('x', 10000) FROM UNNEST(GENERATE_ARRAY(1, 9000))"}"""
            send(not_reading, "POST", f"/v1/{session}:executeStreamingSql", query)
            assert not_reading.recv(12) == b"HTTP/1.1 200"
        assert waiting.recv(12) == b"HTTP/1.1 503"


def test_the_port_follows_a_reset():
    with placemat.Server() as server, Site(server) as site:
        site.sql(SHOP, "SELECT 1")
        assert site.get(f"/console/{SHOP}").ok
        server.reset()
        assert [site.get(f"{prefix}/{SHOP}").status_code for prefix in ("/console", "/v1")] == [404, 404]
