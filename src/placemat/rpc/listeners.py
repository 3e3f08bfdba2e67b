"""The gRPC ports. Every one serves every API; a port may also tell the server where its callers are."""

import os
import socket
from asyncio import Server
from collections.abc import Callable
from functools import partial
from ssl import SSLContext
from typing import Any

from placemat.rpc.connection import Connection
from placemat.rpc.door import HANDSHAKE_SECONDS, Door
from placemat.rpc.router import Router
from placemat.rpc.tls import GRPC_PROTOCOL
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition

_BACKLOG = 1024


def bind(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a listening socket, and its address as `host:port`."""
    is_ipv6 = ":" in host
    shown_host = f"[{host}]" if is_ipv6 else host
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host name is unknown"
        raise FailedPrecondition(f"Cannot listen on {shown_host}:{port}: {cause}.") from error
    # Connections inherit this, by which the system notices in the end that a client's machine has gone.
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return bound, f"{shown_host}:{bound.getsockname()[1]}"


def accept(bound: socket.socket, connect: Callable[[], Any], tls: SSLContext | None) -> Server:
    """Give each client of a listening socket a protocol that `connect` makes."""
    loop, patience = fibers.current().scheduler.loop, None if tls is None else HANDSHAKE_SECONDS
    return fibers.wait_for(
        loop.create_server(connect, sock=bound, backlog=_BACKLOG, ssl=tls, ssl_handshake_timeout=patience)
    )


class Listeners:
    def __init__(self, router: Router, door: Door) -> None:
        self._router = router
        self._door = door
        self._servers: list[Server] = []

    def listen(self, host: str, port: int, region: str | None = None) -> str:
        """Accept calls on `port`, or on a free one if that is 0, and return the address as `host:port`."""
        bound, address = bind(host, port)
        connect = partial(Connection, self._router, self._door, fibers.current().scheduler, region)
        self._servers.append(accept(bound, connect, self._door.tls_context(GRPC_PROTOCOL)))
        return address

    def stop_accepting(self) -> None:
        for server in self._servers:
            server.close()

    def hang_up(self) -> None:
        for connection in list(self._door.connections):
            if isinstance(connection, Connection):
                connection.leave()
