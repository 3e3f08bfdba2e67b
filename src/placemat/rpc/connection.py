"""One client's HTTP/2 connection, with a fiber for each call on it. No other module imports the nghttp2 binding.

Output is gathered and written once the ready fibers have run, so calls that arrive together are answered in one
write. A streaming handler is paused while its stream or the socket holds unsent data, so a slow reader costs a
bounded amount of memory. All that a connection holds is counted at the server's door.
"""

import logging
from functools import partial
from typing import Any, Final

import ngh2
from ngh2 import NGH2Error

from placemat.rpc import framing
from placemat.rpc.call import Call, Header
from placemat.rpc.door import MAX_HEADER_BYTES, Door
from placemat.rpc.router import Method, Router, close_stream
from placemat.runtime import fibers
from placemat.runtime.errors import DeadlineExceeded, StatusError

MAX_CONCURRENT_STREAMS: Final = 1000

_STREAM_WINDOW_BYTES: Final = 4 << 20
_CONNECTION_WINDOW_BYTES: Final = 16 << 20
_MAX_UNSENT_BYTES_PER_STREAM: Final = 1 << 20
_WRITE_BYTES: Final = 256 << 10
_INLINE_DECOMPRESSION_BYTES: Final = 4 << 10
# What keeping a piece of a request costs, however short it is.
_PIECE_BYTES: Final = 64
# A client that sends this much while it reads nothing is no longer listened to, as each request would queue an answer.
_MAX_UNANSWERABLE_BYTES: Final = 1 << 20

# Clients cancel streams as a matter of course, far more often than nghttp2 allows by default.
_CONFIGURATION: Final = ngh2.Configuration(
    stream_reset_rate_limit=(100_000, 100_000), max_inbound_header_list_size=MAX_HEADER_BYTES
)
_SETTINGS: Final = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_CONCURRENT_STREAMS,
    ngh2.Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
    ngh2.Setting.MAX_FRAME_SIZE: 1 << 20,
    ngh2.Setting.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
}
_RESPONSE_HEADERS: Final = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_OK: Final = (b"grpc-status", b"0")
# As constants, which compiled code need not look up by name for each event.
_DATA_RECEIVED: Final = ngh2.DataReceived
_REQUEST_RECEIVED: Final = ngh2.RequestReceived
_STREAM_CLOSED: Final = ngh2.StreamClosed

_log: Final = logging.getLogger(__name__)


class _Stream:
    def __init__(self, stream_id: int, method: Method, call: Call, deadline: float) -> None:
        self.id = stream_id
        self.method = method
        self.call = call
        self.deadline = deadline
        self.body: list[bytes] = []
        self.body_bytes = 0
        self.buffered_bytes = 0
        self.is_received = False
        self.swept_at_bytes = -1
        self.fiber: fibers.Fiber | None = None
        self.responding = False
        self.closed = False


class Connection:
    """An asyncio protocol."""

    def __init__(self, router: Router, door: Door, scheduler: fibers.Scheduler, region: str | None) -> None:
        self._router = router
        self._scheduler = scheduler
        self._region = region
        self._door = door
        self._http2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._transport: Any = None
        self._streams: dict[int, _Stream] = {}
        self._flush_is_due = False
        self._socket_is_full = False
        self._flushed = fibers.Signal()
        self._buffered_bytes = 0
        self._unsent_bytes = 0
        self._unanswerable_bytes = 0
        self._refusal: StatusError | None = None
        self._has_called = False
        self._was_swept = False

    def connection_made(self, transport: Any) -> None:
        # A mere GOAWAY would have the client connect again at once, and for ever.
        self._refusal = self._door.admit(self, transport)
        self._transport = transport
        self._http2.initiate_connection(_SETTINGS)
        self._http2.set_local_window_size(_CONNECTION_WINDOW_BYTES)
        self._flush()

    def data_received(self, data: bytes) -> None:
        if self._socket_is_full and self._transport is not None:
            self._unanswerable_bytes += len(data)
            if self._unanswerable_bytes > _MAX_UNANSWERABLE_BYTES:
                self._transport.pause_reading()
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
        if self._unanswerable_bytes > _MAX_UNANSWERABLE_BYTES and self._transport is not None:
            self._transport.resume_reading()
        self._unanswerable_bytes = 0
        self._flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._door.connections.discard(self)
        self._count_unsent(0)
        for stream_id in list(self._streams):
            self._forget(stream_id)

    def sweep(self) -> None:
        """Drop the requests that have stalled since the last sweep, and the connection if it has never had one."""
        if self._was_swept and not self._has_called:
            self.close()
        self._was_swept = True
        for stream in list(self._streams.values()):
            if not stream.is_received and stream.swept_at_bytes == stream.body_bytes:
                self._refuse(stream.id, DeadlineExceeded("The rest of the request did not arrive."))
            stream.swept_at_bytes = stream.body_bytes

    def check_callers(self) -> None:
        """End the calls whose tokens no longer stand for the same principal."""
        for stream in list(self._streams.values()):
            error = self._door.withdrawal(stream.call)
            if error is not None and stream.fiber is not None:
                stream.fiber.cancel(error)
            elif error is not None and not stream.is_received:
                self._refuse(stream.id, error)

    def close(self) -> None:
        """Send what has been answered, tell the client to go away, and hang up."""
        self._flush()
        try:
            self._http2.terminate_connection()
        except NGH2Error:
            _log.debug("The connection was already closing")
        self.leave()

    def leave(self) -> None:
        """Send what has been answered, and hang up.

        After a GOAWAY, grpcio would by itself retry the calls that crossed it. If the server has gone by then, some of
        those never end, even at their deadlines.
        """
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
            if kind is _DATA_RECEIVED:
                stream = self._streams.get(event.stream_id)
                if stream is not None:
                    self._receive(stream, event.data, event.end_stream)
            elif kind is _REQUEST_RECEIVED and self._transport is not None:
                self._open(event.stream_id, Call(event.headers, self._region), event.end_stream)
            elif kind is _STREAM_CLOSED:
                self._forget(event.stream_id)
            elif kind is ngh2.ConnectionClosed:
                self._scheduler.loop.call_soon(self.close)

    def _open(self, stream_id: int, call: Call, ended: bool) -> None:
        if self._refusal is not None:
            self._refuse(stream_id, self._refusal)
            return
        path, timeout = call.header(b":path") or b"", call.header(b"grpc-timeout")
        try:
            call.principal = self._door.principal_of(call, path)
            self._has_called = True
            method = self._router.find(path)
            deadline = fibers.NEVER if timeout is None else self._scheduler.now() + framing.timeout_seconds(timeout)
            self._door.begin_call()
        except StatusError as error:
            self._refuse(stream_id, error)
            return
        stream = _Stream(stream_id, method, call, deadline)
        self._streams[stream_id] = stream
        if ended:
            self._receive(stream, b"", True)

    def _receive(self, stream: _Stream, data: bytes, ended: bool) -> None:
        stream.body.append(data)
        stream.body_bytes += len(data)
        try:
            length = max(stream.body_bytes - framing.PREFIX_BYTES, framing.declared_length(stream.body[0]))
            self._buffer_request(stream, len(data) + _PIECE_BYTES, length)
        except StatusError as error:
            self._refuse(stream.id, error)
            return
        if ended:
            self._start(stream)

    def _start(self, stream: _Stream) -> None:
        stream.is_received = True
        stream.fiber = self._scheduler.spawn(lambda: self._serve(stream), stream.deadline)

    def _buffer_request(self, stream: _Stream, added_bytes: int, message_bytes: int) -> None:
        if message_bytes > framing.MAX_REQUEST_BYTES:
            raise framing.too_large()
        stream.buffered_bytes += added_bytes
        self._count(added_bytes)
        self._door.check_room(self._buffered_bytes)

    def _count(self, added_bytes: int) -> None:
        self._buffered_bytes += added_bytes
        self._door.buffered_bytes += added_bytes

    def _count_unsent(self, unsent_bytes: int) -> None:
        self._count(unsent_bytes - self._unsent_bytes)
        self._unsent_bytes = unsent_bytes

    def _refuse(self, stream_id: int, error: StatusError) -> None:
        self._forget(stream_id)
        self._end(stream_id, False, framing.error_trailers(error))

    def _forget(self, stream_id: int) -> None:
        stream = self._streams.get(stream_id)
        if stream is not None:
            del self._streams[stream_id]
            stream.closed = True
            if stream.fiber is not None:
                stream.fiber.cancel()
            else:
                self._release(stream)

    def _release(self, stream: _Stream) -> None:
        """A call counts until both its stream and its fiber have ended."""
        self._count(-stream.buffered_bytes)
        self._door.calls -= 1

    def _serve(self, stream: _Stream) -> None:
        call = stream.call
        started = self._scheduler.now()
        try:
            # Nothing starts once its caller has given up, or the server is stopping.
            fibers.current().raise_if_interrupted(started)
            self._respond(stream)
        except Exception as error:
            status = stream.method.finish(call, self._scheduler.now() - started, error)
            error.__traceback__ = None  # It leads back to this frame, and would keep the call's rows and files.
        else:
            status = stream.method.finish(call, self._scheduler.now() - started, None)
        if status is None:
            call.trailers.append(_OK)
        else:
            call.trailers += framing.error_trailers(status)
        stream.fiber = None
        if stream.closed:
            self._release(stream)
        else:
            self._end(stream.id, stream.responding, call.trailers)

    def _respond(self, stream: _Stream) -> None:
        method = stream.method
        self._door.check_room(self._buffered_bytes)  # The calls that came with this one may have taken it all.
        response = self._router.invoke(method, self._take_request(stream), stream.call)
        if not method.streams:
            self._send(stream, _framed(response))
            return
        for message in response:
            framed = _framed(message)
            if stream.responding:
                self._wait_for_room(stream, len(framed), response)
            self._send(stream, framed)

    def _take_request(self, stream: _Stream) -> bytes:
        body = b"".join(stream.body)
        stream.body.clear()
        message = framing.unframe(body)
        if body[0]:
            encoding = stream.call.header(b"grpc-encoding") or b"identity"
            decompress = partial(framing.decompress, message, encoding, framing.MAX_REQUEST_BYTES)
            message = decompress() if len(message) <= _INLINE_DECOMPRESSION_BYTES else self._door.expand(decompress)
            self._buffer_request(stream, len(message), len(message))
        return message

    def _wait_for_room(self, stream: _Stream, waiting_bytes: int, response: Any) -> None:
        self._count(waiting_bytes)
        try:
            fibers.checkpoint()
            while self._http2.queued_body_size(stream.id) > (
                0 if self._door.is_pressed() else _MAX_UNSENT_BYTES_PER_STREAM
            ):
                self._flushed.wait()
        except StatusError:
            close_stream(response)
            raise
        finally:
            self._count(-waiting_bytes)

    def _send(self, stream: _Stream, framed: bytes) -> None:
        if stream.closed:
            return
        try:
            if not stream.responding:
                stream.responding = True
                self._http2.send_response(stream.id, _RESPONSE_HEADERS)
            self._http2.send_data(stream.id, framed)
        except ngh2.ConnectionStateError:  # The client has broken the protocol since this call began.
            self.close()
            return
        self._count_unsent(self._unsent_bytes + len(framed))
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
        if self._transport is not None:
            self._count_unsent(self._http2.queued_body_size())
        self._handle_events()
        self._flushed.notify_all()


def _framed(message: Any) -> bytes:
    return framing.frame(message if isinstance(message, bytes) else message.SerializeToString())
