"""One client's HTTP/2 connection, with a fiber for each call on it. No other module imports the nghttp2 binding.

Output is gathered and written once the ready fibers have run, so calls that arrive together are answered in one
write. A streaming handler is paused while its stream or the socket holds unsent data, so a slow reader costs a
bounded amount of memory.
"""

import logging
from functools import partial
from time import monotonic
from typing import Any, Final

import ngh2
from ngh2 import ConnectionClosed, DataReceived, NGH2Error, RequestReceived, StreamClosed

from placemat.rpc import framing
from placemat.rpc.call import Call, Header
from placemat.rpc.router import Method, Router
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError

MAX_CONCURRENT_STREAMS: Final = 1000

_STREAM_WINDOW_BYTES: Final = 4 << 20
_CONNECTION_WINDOW_BYTES: Final = 16 << 20
_MAX_UNSENT_BYTES_PER_STREAM: Final = 1 << 20
_WRITE_BYTES: Final = 256 << 10
_INLINE_DECOMPRESSION_BYTES: Final = 4 << 10

# Clients cancel streams as a matter of course, far more often than nghttp2 allows by default.
_CONFIGURATION: Final = ngh2.Configuration(stream_reset_rate_limit=(100_000, 100_000))
_SETTINGS: Final = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_CONCURRENT_STREAMS,
    ngh2.Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
    ngh2.Setting.MAX_FRAME_SIZE: 1 << 20,
}
_RESPONSE_HEADERS: Final = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_OK: Final = (b"grpc-status", b"0")

_log: Final = logging.getLogger(__name__)


class _Stream:
    def __init__(self, stream_id: int, method: Method, call: Call, deadline: float) -> None:
        self.id = stream_id
        self.method = method
        self.call = call
        self.deadline = deadline
        self.body: list[bytes] = []
        self.body_bytes = 0
        self.fiber: fibers.Fiber | None = None
        self.responding = False
        self.closed = False


class Connection:
    """An asyncio protocol. `peers` holds the connections that are open."""

    def __init__(
        self, router: Router, scheduler: fibers.Scheduler, region: str | None, peers: "set[Connection]"
    ) -> None:
        self._router = router
        self._scheduler = scheduler
        self._region = region
        self._peers = peers
        self._http2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._transport: Any = None
        self._streams: dict[int, _Stream] = {}
        self._flush_is_due = False
        self._socket_is_full = False
        self._flushed = fibers.Signal()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._peers.add(self)
        self._http2.initiate_connection(_SETTINGS)
        self._http2.set_local_window_size(_CONNECTION_WINDOW_BYTES)
        self._flush()

    def data_received(self, data: bytes) -> None:
        try:
            self._http2.receive_data(data)
        except NGH2Error:
            self.close()
            return
        self._handle_events()
        self._flush_soon()

    def eof_received(self) -> None:
        pass

    def pause_writing(self) -> None:
        self._socket_is_full = True

    def resume_writing(self) -> None:
        self._socket_is_full = False
        self._flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._peers.discard(self)
        for stream_id in list(self._streams):
            self._forget(stream_id)

    def close(self) -> None:
        """Send what has been answered, tell the client to go away, and hang up."""
        self._flush()
        try:
            self._http2.terminate_connection()
        except NGH2Error:
            _log.debug("The connection was already closing")
        self._flush()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._transport is not None:
            # A client that has stopped reading would hold a polite close open for ever.
            self._transport.abort() if self._socket_is_full else self._transport.close()
            self.connection_lost(None)

    def _handle_events(self) -> None:
        events: list[Any] = self._http2.events()
        for event in events:
            kind = type(event)
            if kind is DataReceived:
                stream = self._streams.get(event.stream_id)
                if stream is not None:
                    self._receive(stream, event.data, event.end_stream)
            elif kind is RequestReceived:
                self._open(event.stream_id, Call(event.headers, self._region), event.end_stream)
            elif kind is StreamClosed:
                self._forget(event.stream_id)
            elif kind is ConnectionClosed:
                self._scheduler.loop.call_soon(self.close)

    def _open(self, stream_id: int, call: Call, ended: bool) -> None:
        timeout = call.header(b"grpc-timeout")
        try:
            method = self._router.find(call.header(b":path") or b"")
            deadline = fibers.NEVER if timeout is None else monotonic() + framing.timeout_seconds(timeout)
        except StatusError as error:
            self._end(stream_id, False, framing.error_trailers(error))
            return
        stream = _Stream(stream_id, method, call, deadline)
        self._streams[stream_id] = stream
        if ended:
            self._receive(stream, b"", True)

    def _receive(self, stream: _Stream, data: bytes, ended: bool) -> None:
        stream.body.append(data)
        stream.body_bytes += len(data)
        if (
            max(stream.body_bytes - framing.PREFIX_BYTES, framing.declared_length(stream.body[0]))
            > framing.MAX_REQUEST_BYTES
        ):
            self._forget(stream.id)
            self._end(stream.id, False, framing.error_trailers(framing.too_large()))
        elif ended:
            stream.fiber = self._scheduler.spawn(partial(self._serve, stream), stream.deadline)

    def _forget(self, stream_id: int) -> None:
        stream = self._streams.pop(stream_id, None)
        if stream is not None:
            stream.closed = True
            if stream.fiber is not None:
                stream.fiber.cancel()

    def _serve(self, stream: _Stream) -> None:
        call = stream.call
        started = monotonic()
        try:
            # Nothing starts once its caller has given up, or the server is stopping.
            fibers.current().raise_if_interrupted(started)
            self._respond(stream)
        except Exception as error:
            status = stream.method.finish(call, started, error)
        else:
            status = stream.method.finish(call, started, None)
        if status is None:
            call.trailers.append(_OK)
        else:
            call.trailers += framing.error_trailers(status)
        stream.fiber = None
        if not stream.closed:
            self._end(stream.id, stream.responding, call.trailers)

    def _respond(self, stream: _Stream) -> None:
        method = stream.method
        response = self._router.invoke(method, _take_request(stream), stream.call)
        if not method.streams:
            self._send(stream, response)
            return
        for message in response:
            if stream.responding:
                self._wait_for_room(stream, response)
            self._send(stream, message)

    def _wait_for_room(self, stream: _Stream, response: Any) -> None:
        try:
            fibers.checkpoint()
            while self._http2.queued_body_size(stream.id) > _MAX_UNSENT_BYTES_PER_STREAM:
                self._flushed.wait()
        except StatusError:
            # A generator's clean-up must run now and on this fiber, not whenever it is collected.
            if hasattr(response, "close"):
                response.close()
            raise

    def _send(self, stream: _Stream, message: Any) -> None:
        if stream.closed:
            return
        if not stream.responding:
            stream.responding = True
            self._http2.send_response(stream.id, _RESPONSE_HEADERS)
        self._http2.send_data(
            stream.id, framing.frame(message if isinstance(message, bytes) else message.SerializeToString())
        )
        self._flush_soon()

    def _end(self, stream_id: int, responding: bool, trailers: list[Header]) -> None:
        try:
            if responding:
                self._http2.send_trailers(stream_id, trailers)
            else:
                self._http2.send_response(stream_id, _RESPONSE_HEADERS + trailers, end_stream=True)
        except NGH2Error:
            _log.debug("The client reset stream %d before its answer", stream_id)
        self._flush_soon()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._scheduler.loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        try:
            while self._transport is not None and not self._socket_is_full:
                data = self._http2.data_to_send(_WRITE_BYTES)
                if data:
                    self._transport.write(data)
                if len(data) < _WRITE_BYTES:
                    break
        except NGH2Error:
            self._hang_up()
        self._handle_events()
        self._flushed.notify_all()


def _take_request(stream: _Stream) -> bytes:
    body = b"".join(stream.body)
    stream.body.clear()
    message = framing.unframe(body)
    if body[0]:
        decompress = partial(framing.decompress, message, stream.call.header(b"grpc-encoding") or b"identity")
        message = decompress() if len(message) <= _INLINE_DECOMPRESSION_BYTES else fibers.in_thread(decompress)
    return message
