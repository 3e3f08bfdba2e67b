"""The HTTP port's socket. The web stack takes longer to import than the server may take to start, so it is loaded
when the first client connects. That client waits in the socket's backlog meanwhile."""

import importlib
from collections.abc import Iterable
from socket import socket
from typing import TYPE_CHECKING

from placemat.rpc.door import Door
from placemat.rpc.listeners import bind
from placemat.rpc.router import Router
from placemat.runtime import fibers

if TYPE_CHECKING:
    from placemat.web.serving import HttpServer


class HttpPort:
    """`allowed_hosts` are names that clients may use for this server, besides its own addresses and `localhost`."""

    def __init__(self, router: Router, door: Door, allowed_hosts: Iterable[str] = ()) -> None:
        self._router = router
        self._door = door
        self._allowed_hosts = list(allowed_hosts)
        self._scheduler = fibers.current().scheduler
        self._waiting_socket: socket | None = None
        self._server: HttpServer | None = None

    def listen(self, host: str, port: int) -> str:
        """Accept requests on `port`, or on a free one if that is 0, and return the URL."""
        self._allowed_hosts.append(host)
        self._waiting_socket, address = bind(host, port)
        self._scheduler.loop.add_reader(self._waiting_socket.fileno(), self._on_first_client, self._waiting_socket)
        return f"{'http' if self._door.tls is None else 'https'}://{address}"

    def stop_accepting(self) -> None:
        if self._waiting_socket is not None:
            self._scheduler.loop.remove_reader(self._waiting_socket.fileno())
            self._waiting_socket.close()
            self._waiting_socket = None
        if self._server is not None:
            self._server.stop_accepting()

    def hang_up(self) -> None:
        if self._server is not None:
            self._server.hang_up()

    def _on_first_client(self, bound: socket) -> None:
        self._scheduler.loop.remove_reader(bound.fileno())
        self._scheduler.spawn(self._start)

    def _start(self) -> None:
        serving = fibers.in_thread(lambda: importlib.import_module("placemat.web.serving"))
        bound, self._waiting_socket = self._waiting_socket, None
        if bound is not None:  # Otherwise the server has begun to stop.
            self._server = serving.HttpServer(self._router, self._door, self._allowed_hosts, bound)
