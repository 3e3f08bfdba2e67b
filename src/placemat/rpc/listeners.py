"""The gRPC ports. Every one serves every API; a port may also tell the server where its callers are."""

import os
import socket
from asyncio import Server
from functools import partial
from typing import Any

from placemat.rpc.connection import Connection
from placemat.rpc.router import Router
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
    return bound, f"{shown_host}:{bound.getsockname()[1]}"


class Listeners:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._servers: list[Server] = []
        self._connections: set[Connection] = set()

    def listen(self, host: str, port: int, region: str | None = None) -> str:
        """Accept calls on `port`, or on a free one if that is 0, and return the address as `host:port`."""
        bound, address = bind(host, port)
        scheduler = fibers.current().scheduler
        connect: Any = partial(Connection, self._router, scheduler, region, self._connections)
        self._servers.append(fibers.wait_for(scheduler.loop.create_server(connect, sock=bound, backlog=_BACKLOG)))
        return address

    def stop_accepting(self) -> None:
        for server in self._servers:
            server.close()

    def hang_up(self) -> None:
        for connection in list(self._connections):
            connection.close()
