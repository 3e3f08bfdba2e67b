"""The transport, with handlers of the test's own behind it and grpcio or a bare HTTP/2 client in front."""

import gzip
import socket
from contextlib import ExitStack

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from placemat.rpc import framing
from tests.rpc.rig import MEGABYTE, BareClient, serving


@pytest.fixture(scope="module")
def service():
    with serving() as handlers:
        yield handlers


@pytest.fixture
def channel(service):
    with grpc.insecure_channel(service.address, [("grpc.max_receive_message_length", -1)]) as opened:
        yield opened


@pytest.mark.parametrize(
    "compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip, grpc.Compression.Deflate]
)
@pytest.mark.parametrize("size", [0, 1000, 20 << 20])
def test_a_message_comes_back_whole(channel, compression, size):
    message = (b"0123456789" * (size // 10 + 1))[:size]
    assert channel.unary_unary("/test/echo")(message, compression=compression) == message


def test_a_status_carries_its_text_details_and_trailers(channel):
    with pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/test/abort")("100% שלום\nagain".encode())
    error = raised.value
    assert (error.code(), error.details()) == (grpc.StatusCode.ABORTED, "100% שלום\nagain")
    assert rpc_status.from_call(error).details[0].Is(error_details_pb2.RetryInfo.DESCRIPTOR)
    trailers = dict(error.trailing_metadata())
    assert error_details_pb2.RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"]).retry_delay.nanos == 5
    assert trailers["cost"] == "7"


def test_a_long_error_is_shortened_rather_than_lost(channel):
    with pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/test/abort")(f"start {'ש' * 100_000} end".encode())
    message = rpc_status.from_call(raised.value).message
    assert message.startswith("start ש")
    assert message.endswith("ש end")


def test_details_too_large_for_the_trailers_do_not_cost_the_status(channel):
    with pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/test/abort_at_length")(b"")
    assert raised.value.code() == grpc.StatusCode.ABORTED


def test_a_stream_can_fail_after_its_first_message(channel):
    stream = channel.unary_stream("/test/fail_midway")(b"")
    assert next(stream) == b"first"
    with pytest.raises(grpc.RpcError, match="then this"):
        next(stream)


def test_an_unknown_method_is_unimplemented_by_name(channel):
    with pytest.raises(grpc.RpcError) as raised:
        channel.stream_stream("/google.bigtable.v2.Bigtable/OpenTable")(iter([b""])).result()
    assert raised.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert "Bigtable/OpenTable" in raised.value.details()


def test_cancelling_stops_the_handler_and_a_waiting_call_stalls_no_other(service, channel):
    call = channel.unary_unary("/test/wait").future(b"")
    service.waiting.get()
    assert channel.unary_unary("/test/echo")(b"meanwhile") == b"meanwhile"
    call.cancel()
    assert service.interruptions.get() == "CANCELLED"


def test_a_lost_connection_stops_its_handlers(service):
    with BareClient(service.address) as client:
        client.start(b"wait", framing.frame(b""))
        client.ping()
        service.waiting.get()
    assert service.interruptions.get() == "CANCELLED"


def test_a_server_that_stops_invites_no_retry_of_the_calls_that_it_has_not_seen():
    with ExitStack() as stack:
        with serving() as service:
            client = stack.enter_context(BareClient(service.address))
            client.ping()
        assert client.socket.recv(1 << 16) == b""


def test_the_server_enforces_the_deadline_itself(service):
    with BareClient(service.address) as client:
        client.start(b"wait", framing.frame(b""), (b"grpc-timeout", b"5m"))
        assert client.status()[0] == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]
    for leftovers in (service.waiting, service.interruptions):  # Empty if the time ran out before the handler began.
        while not leftovers.empty():
            leftovers.get()


def test_a_reader_that_stops_pauses_its_handler(service):
    with BareClient(service.address, reads=False) as client:
        client.start(b"megabytes", framing.frame(b"1000"))
        for _ in range(200):  # Each ping is answered on a later turn of the server's loop.
            client.ping()
        assert 1 <= service.megabytes_made <= 4
    assert service.interruptions.get() == "closed on a Fiber"


def test_a_long_stream_arrives_whole(channel):
    assert [len(message) for message in channel.unary_stream("/test/megabytes")(b"50")] == [len(MEGABYTE)] * 50


@pytest.mark.parametrize(
    ("body", "headers", "code", "cause"),
    [
        (b"", [], "INVALID_ARGUMENT", "one whole gRPC message"),
        (b"\x00\x00\x00\x00\x09abc", [], "INVALID_ARGUMENT", "one whole gRPC message"),
        (framing.frame(b"a") * 2, [], "INVALID_ARGUMENT", "one whole gRPC message"),
        (b"\x01\x00\x00\x00\x03abc", [(b"grpc-encoding", b"gzip")], "INVALID_ARGUMENT", "cannot be decompressed"),
        (b"\x01\x00\x00\x00\x03abc", [(b"grpc-encoding", b"snappy")], "UNIMPLEMENTED", "snappy"),
        (framing.frame(b""), [(b"grpc-timeout", b"soon")], "INVALID_ARGUMENT", "grpc-timeout"),
    ],
)
def test_a_malformed_call_is_refused_and_the_connection_lives(service, body, headers, code, cause):
    with BareClient(service.address) as client:
        client.start(b"echo", body, *headers)
        status, message = client.status()
        assert status == grpc.StatusCode[code].value[0]
        assert cause in message
        client.start(b"echo", framing.frame(b""))
        assert client.status() == (0, "")


def test_an_oversized_request_is_refused_from_its_prefix_or_as_it_inflates(service):
    bomb = gzip.compress(bytes(framing.MAX_REQUEST_BYTES + 1), compresslevel=1)
    with BareClient(service.address) as client:
        client.start(b"echo", b"\x00\x7f\x00\x00\x00", end_stream=False)
        assert client.status()[0] == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
        client.start(b"echo", b"\x01" + framing.frame(bomb)[1:], (b"grpc-encoding", b"gzip"))
        assert client.status()[0] == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]


def test_a_client_that_speaks_another_protocol_is_hung_up_on(service):
    with socket.create_connection(service.address.split(":")) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"HTTP/1.1" not in plain.makefile("rb").read()


def test_the_callers_region_comes_from_its_header_or_else_its_port(service):
    def region_seen(address, *metadata):
        with grpc.insecure_channel(address) as channel:
            _, call = channel.unary_unary("/test/echo").with_call(b"", metadata=metadata)
            return dict(call.trailing_metadata())["caller-region"]

    assert region_seen(service.address) == "none"
    assert region_seen(service.european_address) == "europe-west1"
    assert region_seen(service.european_address, ("placemat-region", "asia-east1")) == "asia-east1"


def test_health_checks(channel):
    health, serving = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckResponse.SERVING
    assert health.Check(health_pb2.HealthCheckRequest()).status == serving
    assert next(health.Watch(health_pb2.HealthCheckRequest(service="grpc.health.v1.Health"))).status == serving
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="no.such.Service"))
