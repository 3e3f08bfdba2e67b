"""gRPC's framing, compression, headers and timeouts, on a connection with no socket.

An input is a client's script: each step is a letter, a number, and some bytes. Unless the script damages HTTP/2 itself,
each whole request must get a status. Once the client has gone, the server must hold nothing for it.

    H  start a call with these headers    E  end the request                P  fill the socket, or drain it
    D  send the bytes as they are         R  reset the stream               T  let time pass
    M  send them as a message             S  change the window's size       U  deliver what is waiting
    C  as one that claims compression     F  send them as a frame of any type
    Z  as one that is compressed
"""

import asyncio
import struct
import zlib
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import partial
from time import monotonic

import ngh2

from placemat.rpc import framing
from placemat.rpc.connection import Connection
from placemat.rpc.door import Door
from placemat.rpc.limits import Limits
from placemat.rpc.messages import google_rpc
from placemat.rpc.router import Method
from placemat.rpc.services import BIGTABLE, SPANNER
from placemat.runtime import fibers
from placemat.runtime.errors import Aborted
from tests.fuzz.fuzzer import Part, mutate_bytes, mutate_list
from tests.fuzz.requests import READ
from tests.fuzz.server import TABLE, on_server, serialized, session_of, set_cell
from tests.fuzz.watch import check_status

_STEP = struct.Struct(">cBH")
_LIMITS = Limits(calls=4, buffered_bytes=1 << 20, silence_seconds=1)
_LETTERS = b"HHDDMMCZEERPSTTUF"
_HEADERS = [
    *(b"grpc-timeout " + timeout for timeout in (b"1n", b"5m", b"2S", b"99999999H")),
    *(b"grpc-encoding " + encoding for encoding in (b"gzip", b"deflate", b"identity", b"snappy")),
    b"placemat-region europe-west1",
    b"placemat-principal user:ada",
    b"authorization Bearer x",
    b"user-agent x",
    b"content-length 5",
    b"bigtable-features " + urlsafe_b64encode(b"\x18\x01\x28\x01"),
]


def parts():
    read, write = f"{SPANNER}/StreamingRead", f"{BIGTABLE}/MutateRows"
    requests = {
        **{f"test/{name}": "café 100%".encode() for name in ("echo", "abort", "flood", "wait", "absent")},
        read: serialized(read, session=session_of(), **READ),
        write: serialized(write, table_name=TABLE, entries=[{"row_key": b"k", "mutations": [set_cell(b"q", b"v")]}]),
    }
    scripts = []
    for method, request in requests.items():
        for header in _HEADERS:
            opening = b"H", 0, b":path /%s\n%s" % (method.encode(), header)
            scripts.append([opening, (b"Z" if b"encoding" in header else b"M", 0, request), (b"E", 0, b"")])
        opening = b"H", 0, b":path /%s\ngrpc-encoding gzip" % method.encode()
        scripts.append([opening, (b"C", 0, zlib.compress(request, wbits=31)), (b"E", 0, b"")])
        scripts.append([opening, (b"M", 255, request), (b"E", 0, b""), (b"P", 0, b"")] * 5)
        scripts.append([opening, (b"D", 0, b"\0\0\0"), (b"P", 0, b""), (b"T", 200, b""), (b"R", 0, b"")])
    return {"script": Part(_check, list(map(script, scripts)), _mutate)}


def _check(data):
    on_server(data.decode("latin-1"), partial(_play, _steps_in(data)))


def _steps_in(data):
    steps, at = [], 0
    while at + _STEP.size <= len(data):
        letter, number, size = _STEP.unpack_from(data, at)
        at += _STEP.size + size
        steps.append((letter, number, data[at - size : at]))
    return steps


def script(steps):
    return b"".join(
        _STEP.pack(letter, number, len(content[:2000])) + content[:2000] for letter, number, content in steps
    )


def _mutate(data, random):
    def mutate(step):
        letter, number, content = step
        match random.randrange(6):
            case 0:
                return letter, random.randrange(256), content
            case 1:
                return bytes([random.choice(_LETTERS)]), number, content
            case 2 | 3 if letter == b"H":
                return (
                    letter,
                    number,
                    content + b"\n" + random.choice([mutate_bytes(each, random) for each in _HEADERS]),
                )
        return letter, number, mutate_bytes(content, random)

    def new():
        content = random.choice([b"", framing.frame(b"x"), b"\x01" + framing.frame(zlib.compress(b"x"))[1:]])
        return bytes([random.choice(_LETTERS)]), random.choice([0, 0, 1, random.randrange(256)]), content

    steps = _steps_in(data)
    return script(steps * 2 if random.random() < 0.1 else mutate_list(steps, random, mutate, new))


def _abort(request, call):
    raise Aborted(request.decode(errors="surrogateescape") or "Empty.", google_rpc.ErrorInfo(reason="x" * len(request)))


_HANDLERS = {
    b"/test/echo": (lambda request, call: request, False),
    b"/test/abort": (_abort, False),
    b"/test/wait": (lambda request, call: fibers.sleep(1) or b"", False),
    b"/test/flood": (lambda request, call: (bytes(200_000) for _ in range(8)), True),
}


def _play(steps, server):
    scheduler, door = fibers.current().scheduler, Door(_LIMITS)
    # A connection takes its deadlines from the real clock.
    scheduler.loop.seconds = monotonic()
    for path, (handle, streams) in _HANDLERS.items():
        server.router.methods[path] = Method(handle, None, streams)
    asyncio._set_running_loop(scheduler.loop)
    try:
        client = _Client(Connection(server.router, door, scheduler, None))
        for step in steps:
            with suppress(_ClientRefuses):
                client.take(*step)
        client.expect_statuses()
        client.abort()
        for _ in range(400):  # A commit that has begun runs to its end.
            fibers.sleep(0.1)
            if not door.calls:
                break
    finally:
        asyncio._set_running_loop(None)
    assert (door.calls, door.buffered_bytes, door.connections) == (0, 0, set())


class _ClientRefuses(Exception):
    """The client's library will not send that."""


class _Client:
    """Also the server's transport."""

    def __init__(self, connection):
        self._connection = connection
        self._http2 = ngh2.Connection(ngh2.Role.CLIENT)
        self._http2.initiate_connection()
        self._stream_ids, self._ended, self._settled = [], set(), set()
        self._unread = []
        self._is_open, self._is_orderly, self._is_paused = True, True, False
        self.write = self._unread.append
        self.pause_reading = self.resume_reading = lambda: None
        connection.connection_made(self)

    def abort(self):
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().call_soon(self._connection.connection_lost, None)

    close = abort

    def take(self, letter, number, content):
        """The low bits of the number choose among the latest streams, and the high ones repeat the content."""
        stream_id = self._stream_ids[-1 - number % 4 % len(self._stream_ids)] if self._stream_ids else 1
        repeated = content * 4 ** (number >> 5) if len(content) < 100 else content
        match letter:
            case b"H":
                headers = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"x")]
                headers += [line.partition(b" ")[::2] for line in content.split(b"\n")]
                self._stream_ids.append(self._do(partial(self._http2.send_request, headers, end_stream=number > 250)))
            case b"D" | b"M" | b"C" | b"Z":
                data = zlib.compress(repeated, 1, 15 + (number & 16)) if letter == b"Z" else repeated
                prefix = b"" if letter == b"D" else bytes([letter != b"M"]) + len(data).to_bytes(4)
                self._do(self._http2.send_data, stream_id, prefix + data)
            case b"E":
                trailers = partial(self._http2.send_trailers, headers=[(b"x", b"y")])
                self._do(trailers if number & 4 else self._http2.end_stream, stream_id)
                self._ended.add(stream_id)
            case b"R":
                self._do(self._http2.reset_stream, stream_id)
            case b"S":
                self._do(self._http2.update_settings, {ngh2.Setting.INITIAL_WINDOW_SIZE: (number + 64) << 10})
            case b"P":
                self._set_paused(not self._is_paused)
            case b"T":
                self._exchange()
                fibers.sleep(number / 100)
            case b"U":
                self._exchange()
            case b"F":
                self._exchange()
                self._is_orderly = False
                self._send(
                    len(content).to_bytes(3) + bytes([number % 12, number >> 4]) + stream_id.to_bytes(4) + content
                )

    def expect_statuses(self):
        self._set_paused(False)
        for _ in range(400):
            if not self._exchange() and not (self._is_open and self._is_orderly and self._ended - self._settled):
                return
            fibers.sleep(0.02)
        raise AssertionError("A call never ended.")

    def _do(self, action, *arguments):
        try:
            return action(*arguments)
        except (ngh2.NGH2Error, ValueError):
            raise _ClientRefuses from None

    def _set_paused(self, is_paused):
        if self._is_open and is_paused != self._is_paused:
            self._is_paused = is_paused
            (self._connection.pause_writing if is_paused else self._connection.resume_writing)()

    def _send(self, data):
        if data and self._is_open:
            self._connection.data_received(data)

    def _exchange(self):
        """Return whether anything moved."""
        received = b"".join(self._unread)
        self._unread.clear()
        try:
            self._http2.receive_data(received)
            sent = self._http2.data_to_send()
        except ngh2.NGH2Error:
            self.abort()
            return False
        for event in self._http2.events():
            if b"grpc-status" in (trailers := dict(getattr(event, "headers", ()))):
                check_status(framing.error_of_trailers(trailers))
                self._settled.add(event.stream_id)
            elif isinstance(event, ngh2.StreamClosed):
                self._settled.add(event.stream_id)
        self._send(sent)
        return bool(received or sent)
