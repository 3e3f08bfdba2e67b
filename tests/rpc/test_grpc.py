"""The transport, with handlers of the test's own behind it and grpcio or a bare HTTP/2 client in front."""

import gzip
import queue
import socket
import threading
from concurrent.futures import Future

import grpc
import ngh2
import pytest
import uvloop
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from placemat.rpc import framing
from placemat.rpc.health import Health
from placemat.rpc.listeners import Listeners
from placemat.rpc.messages import google_rpc
from placemat.rpc.router import Method, Router
from placemat.runtime import fibers
from placemat.runtime.errors import Aborted, InvalidArgument, StatusError

MEGABYTE = bytes(1 << 20)


class Handlers:
    def __init__(self):
        self.waiting = queue.Queue()
        self.interruptions = queue.Queue()
        self.megabytes_made = 0

    def echo(self, request, call):
        call.trailers.append((b"caller-region", (call.region or "none").encode()))
        return request

    def abort(self, request, call):
        call.trailers.append((b"cost", b"7"))
        raise Aborted(request.decode(), google_rpc.RetryInfo(retry_delay={"nanos": 5}))

    def abort_at_length(self, request, call):
        raise Aborted("with a large detail", google_rpc.ErrorInfo(reason="x" * 20_000))

    def wait(self, request, call):
        try:
            self.waiting.put(True)
            fibers.Signal().wait()
        except StatusError as error:
            self.interruptions.put(error.code.name)
            raise

    def megabytes(self, request, call):
        try:
            for count in range(1, int(request) + 1):
                self.megabytes_made = count
                yield MEGABYTE
        except GeneratorExit:
            self.interruptions.put(f"closed on a {type(fibers.current()).__name__}")

    def fail_midway(self, request, call):
        yield b"first"
        raise InvalidArgument("then this")


@pytest.fixture(scope="module")
def service():
    handlers, loop, ready, stop = Handlers(), uvloop.new_event_loop(), Future(), fibers.Future()

    def serve():
        router = Router()
        Health(router, lambda: True)
        for name in ("echo", "abort", "abort_at_length", "wait", "megabytes", "fail_midway"):
            streams = name in ("megabytes", "fail_midway")
            router.methods[f"/test/{name}".encode()] = Method(getattr(handlers, name), None, streams)
        listeners = Listeners(router)
        ready.set_result((listeners.listen("127.0.0.1", 0), listeners.listen("127.0.0.1", 0, "europe-west1")))
        stop.wait()
        listeners.stop_accepting()
        listeners.hang_up()

    thread = threading.Thread(target=fibers.run, args=(loop, serve))
    thread.start()
    handlers.address, handlers.european_address = ready.result()
    yield handlers
    loop.call_soon_threadsafe(stop.set_result, None)
    thread.join()
    loop.close()


@pytest.fixture
def channel(service):
    with grpc.insecure_channel(service.address, [("grpc.max_receive_message_length", -1)]) as opened:
        yield opened


class BareClient:
    """Sends what grpcio would not, and grants flow-control credit only if told to."""

    def __init__(self, address, reads=True):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, port))
        self.http2 = ngh2.Connection(ngh2.Role.CLIENT, ngh2.Configuration(auto_window_update=reads))
        self.http2.initiate_connection()

    def start(self, method, body, *headers, end_stream=True):
        request = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"x"), (b":path", b"/test/" + method)]
        stream_id = self.http2.send_request([*request, *headers])
        self.http2.send_data(stream_id, body, end_stream=end_stream)

    def until(self, wanted):
        while True:
            self.socket.sendall(self.http2.data_to_send())
            data = self.socket.recv(1 << 16)
            assert data
            self.http2.receive_data(data)
            for event in self.http2.events():
                if wanted(event):
                    return event

    def status(self):
        headers = dict(self.until(lambda event: b"grpc-status" in dict(getattr(event, "headers", ()))).headers)
        return int(headers[b"grpc-status"]), headers.get(b"grpc-message", b"").decode()

    def ping(self):
        self.http2.ping()
        return self.until(lambda event: isinstance(event, ngh2.PingAcknowledged))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()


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
