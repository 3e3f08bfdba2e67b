"""The limits of the transport, on the HTTP port."""

import gzip
from contextlib import ExitStack, contextmanager, suppress

import placemat
from placemat.rpc.door import MAX_HEADER_BYTES
from tests.web.site import SHOP, Site

START = b"POST /v1/projects/p/instances HTTP/1.1\r\nhost: localhost\r\n"
MEGABYTE = b" " * (1 << 20)


@contextmanager
def limited(**limits):
    with placemat.Server(limits=limits) as server, Site(server) as site, ExitStack() as sockets:

        def send(data):
            connection = sockets.enter_context(site.connect())
            connection.sendall(data)
            return connection

        yield site, server._lifecycle._door, send


def until(site, condition):
    while not condition():
        site.server.settle()


def test_a_connection_too_many_is_told_why():
    with limited(connections=1) as (site, door, send):
        send(START)
        until(site, lambda: door.connections)
        answer = site.get("/healthz")
        assert (answer.status_code, answer.json()["error"]["status"]) == (429, "RESOURCE_EXHAUSTED")
        assert "limit of 1 connections" in answer.text


def test_half_sent_requests_count_as_calls_and_as_bytes():
    with limited(calls=2, buffered_bytes=3 << 19) as (site, door, send):
        first = send(START + b"content-length: 2000000\r\n\r\n" + MEGABYTE)
        until(site, lambda: door.buffered_bytes == len(MEGABYTE))
        assert "limit of 1,572,864 bytes" in site.request("POST", "/v1/projects/p/instances", data=MEGABYTE).text
        assert "placemat_buffered_bytes 1.048576e+06" in site.get("/metrics").text
        second = send(START + b"content-length: 9\r\n\r\n")
        until(site, lambda: door.calls == 2)
        assert "limit of 2 calls" in site.get("/healthz").text
        first.close()
        second.close()
        until(site, lambda: (door.calls, door.buffered_bytes) == (0, 0))


def test_a_body_counts_as_what_it_inflates_to():
    with limited(buffered_bytes=1 << 19) as (site, _, _):
        body = gzip.compress(b'{"instanceId": "%b"}' % MEGABYTE)
        answer = site.request("POST", "/v1/projects/p/instances", data=body, headers={"content-encoding": "gzip"})
        assert answer.status_code == 429


def test_a_request_that_stops_half_way_is_dropped():
    with limited(silence_seconds=0.25) as (site, door, send):
        for stalled in [send(sent) for sent in (b"", START, START + b"content-length: 9\r\n\r\n{")]:
            assert b"did not arrive" in stalled.makefile("rb").read()
        until(site, lambda: (door.calls, len(door.connections)) == (0, 0))


def test_a_slow_call_is_not_taken_for_a_stalled_client():
    with limited(silence_seconds=0.25) as (site, _, _):
        site.server.inject("InstanceAdmin/ListInstances", delay_seconds=0.8)
        assert site.get("/v1/projects/p/instances").status_code == 200


def test_a_client_that_asks_without_reading_is_held_back():
    with limited() as (site, door, send):
        client = send(b"GET /console/console.css HTTP/1.1\r\nhost: localhost\r\n\r\n" * 1000)
        until(site, lambda: door.buffered_bytes > 64 << 10)
        assert site.get("/healthz").status_code == 200
        assert door.buffered_bytes < 1 << 20
        client.close()
        until(site, lambda: (door.buffered_bytes, door.calls) == (0, 0))


def test_an_answer_that_nobody_reads_is_dropped():
    with limited() as (site, door, send):
        site.sql(SHOP, "SELECT 1")
        session = site.post(f"/v1/{SHOP}/sessions", {}).json()["name"].encode()
        body = b'{"sql": "SELECT REPEAT(\'x\', 1000000) FROM UNNEST(GENERATE_ARRAY(1, 9))"}'
        head = b"POST /v1/%b:executeSql HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
        client = send(head % (session, len(body)) + body)
        until(site, lambda: door.buffered_bytes > 1 << 20)
        while door.buffered_bytes:
            site.server.loop.call_soon_threadsafe(door._sweep)
            site.server.settle()
        received_bytes = 0
        with suppress(ConnectionResetError):
            while data := client.recv(1 << 20):
                received_bytes += len(data)
        assert received_bytes < 9_000_000


def test_headers_past_their_limit_are_refused(caplog):
    with limited() as (_, _, send):
        assert send(START + b"padding: " + b"x" * MAX_HEADER_BYTES).recv(100).startswith(b"HTTP/1.1 400")
    assert "Invalid HTTP request" in caplog.text
    caplog.clear()
