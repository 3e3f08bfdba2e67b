"""The transport with handlers of the tests' own behind it, and a bare HTTP/2 client."""

import queue
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import ngh2
import uvloop

from placemat.rpc.door import Door
from placemat.rpc.health import Health
from placemat.rpc.limits import Limits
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


@contextmanager
def serving(**limits):
    handlers, loop, ready, stop = Handlers(), uvloop.new_event_loop(), Future(), fibers.Future()

    handlers.door = Door(Limits(**limits))

    def serve():
        router = Router()
        Health(router, lambda: True)
        for name in ("echo", "abort", "abort_at_length", "wait", "megabytes", "fail_midway"):
            streams = name in ("megabytes", "fail_midway")
            router.methods[f"/test/{name}".encode()] = Method(getattr(handlers, name), None, streams)
        listeners = Listeners(router, handlers.door)
        ready.set_result((listeners.listen("127.0.0.1", 0), listeners.listen("127.0.0.1", 0, "europe-west1")))
        stop.wait()
        listeners.stop_accepting()
        listeners.hang_up()

    thread = threading.Thread(target=fibers.run, args=(loop, serve))
    thread.start()
    handlers.address, handlers.european_address = ready.result()
    try:
        yield handlers
    finally:
        loop.call_soon_threadsafe(stop.set_result, None)
        thread.join()
        loop.close()


class BareClient:
    """Sends what grpcio would not, and grants flow-control credit only if told to."""

    def __init__(self, address, reads=True, service=b"/test/"):
        self._service = service
        host, port = address.split(":")
        self.socket = socket.create_connection((host, port))
        self.http2 = ngh2.Connection(ngh2.Role.CLIENT, ngh2.Configuration(auto_window_update=reads))
        self.http2.initiate_connection()

    def start(self, method, body, *headers, end_stream=True):
        request = [
            (b":method", b"POST"),
            (b":scheme", b"http"),
            (b":authority", b"x"),
            (b":path", self._service + method),
        ]
        stream_id = self.http2.send_request([*request, *headers])
        self.http2.send_data(stream_id, body, end_stream=end_stream)
        return stream_id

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
