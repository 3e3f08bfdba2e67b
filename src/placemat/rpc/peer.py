"""Calls to another Placemat server: the client's side of gRPC, as far as passing a call on needs it.

A response is acknowledged only as its fiber takes it, so a slow reader holds back the other server's handler too.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from ssl import SSLCertVerificationError, SSLContext
from typing import Any

import ngh2

from placemat.rpc import framing
from placemat.rpc.call import Header
from placemat.rpc.connection import MAX_CONCURRENT_STREAMS
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, Unavailable

_CONNECT_SECONDS = 2.0
_STREAM_WINDOW_BYTES = 2 << 20
_CONNECTION_WINDOW_BYTES = (1 << 31) - 1  # So that slow readers hold up nobody else.
_CONFIGURATION = ngh2.Configuration(auto_window_update=False, peer_max_concurrent_streams=MAX_CONCURRENT_STREAMS)


class NoAnswer(Unavailable):
    """The other server gave no status of its own."""


class NotDelivered(NoAnswer):
    """The call had no effect, and may be sent again or elsewhere."""


class Peer:
    def __init__(self, address: str, tls: SSLContext | None) -> None:
        self._address = address
        self.tls = tls
        """What the next connection is made with."""
        self._connections: list[_Connection] = []
        self._connecting = fibers.Lock()

    def call(self, path: bytes, headers: list[Header], request: bytes, trailers: list[Header]) -> Iterator[bytes]:
        """Yield each response, then add the call's own trailers to `trailers`, and raise its status unless OK."""
        start = [
            (b":method", b"POST"),
            (b":scheme", b"http" if self.tls is None else b"https"),
            (b":authority", self._address.encode()),
            (b":path", path),
        ]
        start += [(b"content-type", b"application/grpc"), (b"te", b"trailers")]
        return self._connection().call(start + headers, request, trailers)

    def close(self) -> None:
        for connection in self._connections:
            connection.abort()

    def _connection(self) -> "_Connection":
        with self._connecting:
            self._connections = [connection for connection in self._connections if connection.is_open]
            for connection in self._connections:
                if connection.has_room:
                    return connection
            host, _, port = self._address.rpartition(":")
            connection = _Connection(self._address)
            loop = asyncio.get_running_loop()
            opening = loop.create_connection(lambda: connection, host.strip("[]"), int(port), ssl=self.tls)
            try:
                fibers.wait_for(asyncio.wait_for(opening, _CONNECT_SECONDS))
            except SSLCertVerificationError as error:
                raise FailedPrecondition(
                    f"This server does not trust the certificate of the one at {self._address}: {error.verify_message}"
                ) from None
            except OSError:
                raise NotDelivered(f"The Placemat server at {self._address} does not answer.") from None
            self._connections.append(connection)
            return connection


class _Stream:
    def __init__(self) -> None:
        self.chunks: deque[bytes] = deque()
        self.headers: dict[bytes, bytes] = {}
        self.is_closed = False
        self.changed = fibers.Signal()


class _Connection(asyncio.Protocol):
    def __init__(self, address: str) -> None:
        self.is_open = True
        self._address = address
        self._http2 = ngh2.Connection(ngh2.Role.CLIENT, _CONFIGURATION)
        self._streams: dict[int, _Stream] = {}
        self._flush_is_due = False

    @property
    def has_room(self) -> bool:
        return len(self._streams) < MAX_CONCURRENT_STREAMS and self._http2.can_send_request

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._http2.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES})
        self._http2.set_local_window_size(_CONNECTION_WINDOW_BYTES)

    def data_received(self, data: bytes) -> None:
        try:
            self._http2.receive_data(data)
        except ngh2.NGH2Error:
            self.abort()
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        for stream in self._streams.values():
            stream.is_closed = True
            stream.changed.notify_all()

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def call(self, headers: list[Header], request: bytes, trailers: list[Header]) -> Iterator[bytes]:
        if not self.is_open:
            raise NotDelivered(f"The Placemat server at {self._address} has hung up.")
        stream_id, stream = self._http2.send_request(headers), _Stream()
        self._streams[stream_id] = stream
        self._http2.send_data(stream_id, framing.frame(request), end_stream=True)
        self._flush_soon()
        received = bytearray()
        try:
            while stream.chunks or not stream.is_closed:
                if not stream.chunks:
                    stream.changed.wait()
                    continue
                received += self._take(stream_id, stream)
                while 0 <= (length := framing.declared_length(bytes(received[:5]))) <= len(received) - 5:
                    message = bytes(memoryview(received)[5 : 5 + length])
                    del received[: 5 + length]
                    yield message
        finally:
            del self._streams[stream_id]
            while stream.chunks:
                self._take(stream_id, stream)
            if not stream.is_closed:
                with suppress(ngh2.NGH2Error):
                    self._http2.reset_stream(stream_id)
                self._flush_soon()
        if b"grpc-status" not in stream.headers:
            raise NoAnswer(f"The server at {self._address} was lost during the call, which may have taken effect.")
        trailers += [header for header in stream.headers.items() if header[0].startswith(b"placemat-")]
        if (error := framing.error_of_trailers(stream.headers)) is not None:
            raise error

    def _take(self, stream_id: int, stream: _Stream) -> bytes:
        chunk = stream.chunks.popleft()
        self._acknowledge(stream_id, chunk)
        return chunk

    def _acknowledge(self, stream_id: int, chunk: bytes) -> None:
        if self.is_open:
            self._http2.acknowledge_received_data(len(chunk), stream_id)
            self._flush_soon()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        try:
            if self.is_open and (data := self._http2.data_to_send()):
                self._transport.write(data)
        except ngh2.NGH2Error:
            self.abort()
        events: list[Any] = self._http2.events()
        for event in events:
            self._handle(event)

    def _handle(self, event: Any) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0))
        if stream is None:
            if isinstance(event, ngh2.DataReceived):
                self._acknowledge(event.stream_id, event.data)
            return
        if isinstance(event, ngh2.DataReceived):
            stream.chunks.append(event.data)
        elif isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
            stream.headers.update(event.headers)
        elif isinstance(event, ngh2.StreamClosed):
            stream.is_closed = True
        stream.changed.notify_all()
