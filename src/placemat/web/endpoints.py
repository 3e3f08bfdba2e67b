"""Where the asynchronous web stack meets fibers.

An endpoint reads a request's body, and then runs a plain function on a fiber, where it may call the products. If the
client goes away meanwhile, that fiber is cancelled, as it would be for a gRPC call.
"""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from placemat.runtime import fibers
from placemat.runtime.errors import StatusError
from placemat.web.errors import BodyTooLarge, error_response

MAX_BODY_BYTES = 32 << 20


class Stream:
    """A JSON response whose body is made on the fiber, no faster than the client reads it."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self.chunks = chunks


Handler = Callable[[Request, bytes], Response | Stream]


class Endpoint:
    """An ASGI application. Make it on a fiber."""

    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self._scheduler = fibers.current().scheduler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            body = await _read_body(request)
        except ClientDisconnect:
            return
        except StatusError as error:
            await error_response(error)(scope, receive, send)
            return

        outcome: asyncio.Future[Response | None] = self._scheduler.loop.create_future()

        def run() -> None:
            try:
                outcome.set_result(self._respond(request, body, send))
            except Exception as error:
                outcome.set_exception(error)

        fiber = self._scheduler.spawn(run)
        # After the body, the only message left to receive is the disconnection.
        departure = asyncio.ensure_future(receive())
        departure.add_done_callback(lambda _: fiber.cancel())
        try:
            response = await outcome
        finally:
            departure.cancel()
        await (send({"type": "http.response.body"}) if response is None else response(scope, receive, send))

    def _respond(self, request: Request, body: bytes, send: Send) -> Response | None:
        """Return the response, or None after sending all of a stream but its end."""
        try:
            answer = self._handle(request, body)
        except StatusError as error:
            return error_response(error)
        if isinstance(answer, Response):
            return answer
        with closing(answer.chunks), suppress(StatusError):  # An interrupted stream is left as unfinished JSON.
            headers = [(b"content-type", b"application/json")]
            _wait(send({"type": "http.response.start", "status": 200, "headers": headers}))
            for chunk in answer.chunks:
                _wait(send({"type": "http.response.body", "body": chunk, "more_body": True}))
        return None


async def _read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise BodyTooLarge(MAX_BODY_BYTES)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise BodyTooLarge(MAX_BODY_BYTES)
    return bytes(body)


def _wait(sending: Awaitable[None]) -> None:
    """Interruptible, so that a client which has stopped reading cannot keep the server from stopping."""
    sent: fibers.Future[asyncio.Future[None]] = fibers.Future()
    asyncio.ensure_future(sending, loop=fibers.current().scheduler.loop).add_done_callback(sent.set_result)
    sent.wait().result()
