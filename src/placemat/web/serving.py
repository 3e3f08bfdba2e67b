"""uvicorn's HTTP protocol, on the server's own event loop.

`uvicorn.Server` is not used: it would take over the signals, wake ten times a second, and sleep while stopping.
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from socket import socket

from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.web.app import create_app

_GRACE_SECONDS = 1.0


class HttpServer:
    def __init__(self, router: Router, allowed_hosts: Iterable[str], bound: socket) -> None:
        app = create_app(router, allowed_hosts)
        config = Config(app, http="h11", ws="none", lifespan="off", log_config=None, proxy_headers=False)
        self._state = ServerState()
        loop = fibers.current().scheduler.loop
        connect = partial(H11Protocol, config, self._state, {}, loop)
        self._listener = fibers.wait_for(loop.create_server(connect, sock=bound))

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
