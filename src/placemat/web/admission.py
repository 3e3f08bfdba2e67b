"""The door, for HTTP: says who is asking, and counts the request and its body against the server's limits.

It stands before all the routes, so a route is closed to strangers unless it is named here.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from placemat.rpc.door import PRINCIPAL_HEADER, Door
from placemat.rpc.tokens import NOBODY, SERVER, Identity
from placemat.runtime.errors import InvalidArgument, PermissionDenied, StatusError, Unauthenticated
from placemat.web.errors import error_response

SIGN_IN_PATH = "/console/sign-in"
TICKET_COOKIE = "placemat-ticket"
REST_PREFIXES = ("/v1/", "/v2/")

_ANYONE = Identity("", is_administrator=True)
_MAX_STRANGERS_BODY_BYTES = 4096


def identity_of(request: HTTPConnection) -> Identity:
    identity: Identity = request.scope["identity"]
    return identity


def is_withdrawn(scope: Mapping[str, Any]) -> bool:
    """Whether the token of a request that has been admitted no longer stands for the same caller."""
    try:
        return "identity" in scope and scope["identify"]() != scope["identity"]
    except StatusError:
        return True


def count_buffered(request: HTTPConnection, added_bytes: int) -> None:
    """Count more bytes until the request has been answered, and raise if there is no room for them."""
    request.scope["count_buffered"](added_bytes)


class Admission:
    def __init__(self, app: ASGIApp, door: Door, open_paths: Collection[str]) -> None:
        self._app = app
        self._door = door
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        door, request, body_bytes = self._door, HTTPConnection(scope), 0
        scope["identify"] = partial(self._identify, scope["path"], request.headers, request.cookies.get(TICKET_COOKIE))
        try:
            scope["identity"] = identity = scope["identify"]()
            door.begin_call()
        except StatusError as error:
            await _refusal(request, error)(scope, receive, send)
            return

        def count(added_bytes: int) -> None:
            nonlocal body_bytes
            body_bytes += added_bytes
            door.buffered_bytes += added_bytes
            if identity is NOBODY and body_bytes > _MAX_STRANGERS_BODY_BYTES:
                raise InvalidArgument(f"A request to this path may have {_MAX_STRANGERS_BODY_BYTES:,} bytes.")
            door.check_room(body_bytes)

        async def receive_counted() -> Message:
            message = await receive()
            if chunk := message.get("body"):
                count(len(chunk))
            return message

        async def send_counted(message: Message) -> None:
            """This waits while the socket is full."""
            waiting_bytes = len(message.get("body", b""))
            door.buffered_bytes += waiting_bytes
            try:
                await send(message)
            finally:
                door.buffered_bytes -= waiting_bytes

        scope["count_buffered"] = count
        try:
            await self._app(scope, receive_counted, send_counted)
        finally:
            door.calls -= 1
            door.buffered_bytes -= body_bytes

    def _identify(self, path: str, headers: Mapping[str, str], ticket: str | None) -> Identity:
        tokens = self._door.tokens
        if tokens is None:
            claimed = headers.get(PRINCIPAL_HEADER.decode())
            return _ANYONE if claimed is None else Identity(claimed)
        if path in self._open_paths:
            return NOBODY
        authorization = headers.get("authorization", "")
        if ticket and not authorization and not path.startswith(REST_PREFIXES):
            identity = tokens.holder(ticket)
        else:
            identity = tokens.identify(authorization.encode("latin-1"))
        if identity is SERVER:
            raise PermissionDenied("The servers' token is good only for calls between servers.")
        return identity


def _refusal(request: HTTPConnection, error: StatusError) -> Response:
    if not isinstance(error, Unauthenticated):
        return error_response(error)
    if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith(REST_PREFIXES):
        return RedirectResponse(SIGN_IN_PATH, 303)
    return error_response(error, {"www-authenticate": "Bearer"})
