"""uvicorn's HTTP protocol, on the server's own event loop.

`uvicorn.Server` is not used: it would take over the signals, wake ten times a second, and sleep while stopping.
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from socket import socket
from typing import Any

import h11
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from placemat.rpc.door import MAX_HEADER_BYTES, Door
from placemat.rpc.listeners import accept
from placemat.rpc.router import Router
from placemat.rpc.tls import HTTP_PROTOCOL
from placemat.runtime import fibers
from placemat.runtime.errors import DeadlineExceeded, StatusError
from placemat.web.admission import is_withdrawn
from placemat.web.app import create_app
from placemat.web.errors import error_json, http_status

_GRACE_SECONDS = 1.0


class _Connection(H11Protocol):
    """It is counted at the door, and is not kept for a client that has stalled."""

    def __init__(self, door: Door, config: Config, state: ServerState) -> None:
        super().__init__(config, state, {})
        self.access_log = False  # An address may hold a row's key, or a statement.
        self._door = door
        self._received_bytes = self._unsent_bytes = 0
        self._swept_at: object = None

    def connection_made(self, transport: Any) -> None:
        if refusal := self._door.admit(self, transport):
            transport.set_protocol(asyncio.Protocol())
            transport.write(_farewell(refusal))
        else:
            super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._door.connections.discard(self)
        self._count_unsent(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        super().data_received(data)

    def pause_writing(self) -> None:
        self._count_unsent(self.transport.get_write_buffer_size())
        super().pause_writing()

    def resume_writing(self) -> None:
        self._count_unsent(0)
        super().resume_writing()

    def sweep(self) -> None:
        """Hang up if all that has happened since the last sweep is a trickle of headers, unless a call is running."""
        is_answering = self.conn.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY)
        is_receiving = is_answering and self.conn.their_state is h11.SEND_BODY
        progress = (self.cycle, is_receiving and self._received_bytes, self.transport.get_write_buffer_size())
        if is_answering and not is_receiving:
            self._swept_at = None
        elif progress != self._swept_at:
            self._swept_at = progress
        elif self.transport.is_closing() or self._unsent_bytes:
            self.transport.abort()
        else:
            self.transport.write(_farewell(DeadlineExceeded("The rest of the request did not arrive.")))
            self.transport.close()

    def check_callers(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete and is_withdrawn(self.cycle.scope):
            self.transport.abort()

    def _count_unsent(self, unsent_bytes: int) -> None:
        self._door.buffered_bytes += unsent_bytes - self._unsent_bytes
        self._unsent_bytes = unsent_bytes


def _farewell(error: StatusError) -> bytes:
    status, body = HTTPStatus(http_status(error)), error_json(error)
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return head.encode() + b"\r\nconnection: close\r\n\r\n" + body


class HttpServer:
    def __init__(self, router: Router, door: Door, allowed_hosts: Iterable[str], bound: socket) -> None:
        app = create_app(router, door, allowed_hosts)
        config = Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        )
        self._state = ServerState()
        self._listener = accept(bound, partial(_Connection, door, config, self._state), door.tls_context(HTTP_PROTOCOL))

    def stop_accepting(self) -> None:
        self._listener.close()

    def hang_up(self) -> None:
        """Send what has been answered, then close every connection."""
        self.stop_accepting()
        for connection in list(self._state.connections):
            connection.shutdown()
        self._wait_for_requests()
        for connection in list(self._state.connections):
            connection.transport.abort()
        self._wait_for_requests()

    def _wait_for_requests(self) -> None:
        if self._state.tasks:
            fibers.wait_for(asyncio.wait(list(self._state.tasks), timeout=_GRACE_SECONDS))
