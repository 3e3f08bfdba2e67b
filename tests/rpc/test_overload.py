"""Past a limit of the transport comes back-pressure or a refusal, and all that was held is given back."""

import gzip

import grpc
import pytest

from placemat.rpc import framing
from placemat.rpc.connection import MAX_CONCURRENT_STREAMS
from placemat.rpc.door import MAX_HEADER_BYTES
from placemat.runtime.errors import Code
from tests.rpc.rig import MEGABYTE, BareClient, serving

EMPTY = framing.frame(b"")


def assert_all_is_given_back(service):
    with BareClient(service.address) as client:
        while (len(service.door.connections), service.door.calls, service.door.buffered_bytes) != (1, 0, 0):
            client.ping()


def test_a_connection_too_many_is_told_why():
    with serving(connections=1) as service, BareClient(service.address) as first:
        first.ping()
        with grpc.insecure_channel(service.address) as second, pytest.raises(grpc.RpcError) as raised:
            second.unary_unary("/test/echo")(b"")
        assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "limit of 1 connections" in raised.value.details()
        first.start(b"echo", EMPTY)
        assert first.status() == (0, "")


def test_a_call_too_many_is_refused_until_another_ends():
    with serving(calls=3) as service:
        with BareClient(service.address) as busy, BareClient(service.address) as other:
            streams = [busy.start(b"wait", EMPTY, end_stream=ended) for ended in (True, True, False)]
            while service.door.calls < 3:
                busy.ping()
            other.start(b"echo", EMPTY)
            assert other.status() == (
                Code.RESOURCE_EXHAUSTED,
                "The server is at its limit of 3 calls at once. Try again later.",
            )
            busy.http2.reset_stream(streams[0])
            while service.door.calls == 3:
                busy.ping()
            other.start(b"echo", EMPTY)
            assert other.status() == (0, "")
        assert_all_is_given_back(service)


def test_a_connection_announces_how_many_calls_it_takes():
    with serving() as service, BareClient(service.address) as client:
        client.ping()
        for _ in range(MAX_CONCURRENT_STREAMS + 1):
            client.start(b"wait", EMPTY)
        for _ in range(50):
            client.ping()
        assert service.door.calls == MAX_CONCURRENT_STREAMS


def test_half_sent_requests_cannot_fill_the_memory_or_keep_others_out():
    with serving(buffered_bytes=4 << 20) as service:
        with BareClient(service.address) as hoarder, BareClient(service.address) as other:
            for _ in range(8):
                hoarder.start(b"echo", framing.frame(MEGABYTE)[:-1], end_stream=False)
            code, message = hoarder.status()
            assert code == Code.RESOURCE_EXHAUSTED
            assert "limit of 4,194,304 bytes" in message
            assert service.door.buffered_bytes <= 5 << 20
            other.start(b"echo", framing.frame(b"small"))
            assert other.status() == (0, "")
        assert_all_is_given_back(service)


def test_a_request_counts_as_what_it_inflates_to():
    with serving(buffered_bytes=4 << 20) as service:
        with BareClient(service.address) as client:
            client.start(b"echo", b"\x01" + framing.frame(gzip.compress(MEGABYTE * 8))[1:], (b"grpc-encoding", b"gzip"))
            assert client.status()[0] == Code.RESOURCE_EXHAUSTED
        assert_all_is_given_back(service)


def test_streams_that_nobody_reads_are_held_back_and_then_refused():
    with serving(buffered_bytes=16 << 20) as service:
        with BareClient(service.address, reads=False) as idle, grpc.insecure_channel(service.address) as other:
            for _ in range(100):
                idle.start(b"megabytes", framing.frame(b"1000"))
            assert idle.status()[0] == Code.RESOURCE_EXHAUSTED
            for _ in range(100):
                idle.ping()
            assert service.door.buffered_bytes < 32 << 20
            assert len(list(other.unary_stream("/test/megabytes")(b"10"))) == 10
        assert_all_is_given_back(service)


def test_a_request_that_stops_half_way_is_dropped_but_a_running_call_is_not():
    with serving(silence_seconds=0.25) as service:
        with BareClient(service.address) as client:
            client.start(b"wait", EMPTY)
            client.start(b"echo", framing.frame(b"abc")[:-1], end_stream=False)
            assert client.status() == (Code.DEADLINE_EXCEEDED, "The rest of the request did not arrive.")
            assert service.door.calls == 1
            assert service.interruptions.empty()
        with BareClient(service.address) as silent:
            silent.socket.makefile("rb").read()  # Until the server hangs up.


def test_headers_past_their_limit_end_the_connection():
    with serving() as service, grpc.insecure_channel(service.address) as channel:
        echo = channel.unary_unary("/test/echo")
        assert echo(b"fine", metadata=[("padding", "x" * (MAX_HEADER_BYTES // 2))]) == b"fine"
        with pytest.raises(grpc.RpcError):
            echo(b"", metadata=[("padding", "x" * MAX_HEADER_BYTES)])
