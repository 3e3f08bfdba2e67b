"""What all the ports of a server share: who may come in, and how much they may have the server hold.

A caller is identified from its headers, before any of its request is kept. What it may then do is the router's
business. Connections, calls and buffered bytes are counted here for gRPC and HTTP together. As the bytes mount:

    past a quarter of the limit    a streaming handler runs only while its client has taken all that it has made
    past the limit                 requests are refused, but for those of connections that hold next to nothing

So the clients that cause a shortage are the ones that feel it.
"""

from asyncio import get_running_loop
from collections.abc import Callable
from ssl import SSLContext
from typing import Any, Final, TypeVar, final

from placemat.rpc.call import Call
from placemat.rpc.limits import Limits
from placemat.rpc.tls import Tls
from placemat.rpc.tokens import SERVER, Tokens
from placemat.runtime import fibers
from placemat.runtime.errors import PermissionDenied, ResourceExhausted, StatusError, Unauthenticated

T = TypeVar("T")

PEER_PATH: Final = b"/placemat.Peer"
"""Starts the path of each call from one server to another."""
PRINCIPAL_HEADER: Final = b"placemat-principal"
MAX_HEADER_BYTES: Final = 16 << 10
HANDSHAKE_SECONDS: Final = 10.0

_NEXT_TO_NOTHING_BYTES: Final = 64 << 10
_FAREWELL_SECONDS: Final = 1.0


@final
class Door:
    def __init__(self, limits: Limits, tls: Tls | None = None, tokens: Tokens | None = None) -> None:
        self.limits = limits
        self.tls = tls
        self.tokens = tokens
        # Each has two methods. `sweep` drops whatever has not moved since it was last called, and `check_callers`
        # ends the calls whose tokens have been withdrawn.
        self.connections: set[Any] = set()
        self.calls = 0
        self.buffered_bytes = 0
        self._max_calls = limits.calls
        self._max_buffered_bytes = limits.buffered_bytes
        self._sweep_is_due = False
        self._expanding = fibers.Lock()

    def renew(self, tls: Tls | None, tokens: Tokens | None) -> None:
        """Open connections keep the certificate that they were shown."""
        self.tls, self.tokens = tls, tokens
        for connection in list(self.connections):
            connection.check_callers()

    def tls_context(self, protocol: str) -> SSLContext | None:
        """Return what a port listens with. A port keeps its context, so each handshake moves to the latest one."""
        if self.tls is None:
            return None

        def use_latest(handshake: Any, *_: object) -> None:
            assert self.tls is not None
            handshake.context = self.tls.serving[protocol]

        context = self.tls.serving[protocol]
        context.sni_callback = use_latest
        return context

    def admit(self, connection: Any, transport: Any) -> ResourceExhausted | None:
        """Add to `connections`, or else return the refusal, which there is a moment to deliver."""
        if len(self.connections) >= self.limits.connections:
            get_running_loop().call_later(_FAREWELL_SECONDS, transport.abort)
            return _at_limit(f"{self.limits.connections:,} connections")
        self.connections.add(connection)
        self._sweep_later()
        return None

    def principal_of(self, call: Call, path: bytes) -> str | None:
        """Authenticate a gRPC call. Another server is taken at its word as to whom it calls for."""
        tokens = self.tokens
        if tokens is not None:
            identity = tokens.identify(call.header(b"authorization"))
            if (identity is SERVER) != path.startswith(PEER_PATH):
                raise PermissionDenied("Calls between servers need the servers' token, which is good for nothing else.")
            if identity is not SERVER:
                return identity.principal
        claimed = call.header(PRINCIPAL_HEADER)
        return None if claimed is None else claimed.decode("latin-1")

    def withdrawal(self, call: Call) -> StatusError | None:
        """Return the error that ends a running gRPC call, if its token no longer stands for the same principal."""
        try:
            if self.principal_of(call, call.header(b":path") or b"") == call.principal:
                return None
        except (PermissionDenied, Unauthenticated):
            pass
        return Unauthenticated("The call's token has been withdrawn or changed.")

    def begin_call(self) -> None:
        """Add to `calls`."""
        if self.calls >= self._max_calls:
            raise _at_limit(f"{self._max_calls:,} calls at once")
        self.calls += 1

    def check_room(self, connection_bytes: int) -> None:
        """Raise unless a connection that has this many bytes buffered may go on with a request."""
        if self.buffered_bytes > self._max_buffered_bytes and connection_bytes > _NEXT_TO_NOTHING_BYTES:
            raise _at_limit(f"{self._max_buffered_bytes:,} bytes of requests and unread responses")

    def is_pressed(self) -> bool:
        return self.buffered_bytes * 4 > self._max_buffered_bytes

    def expand(self, work: Callable[[], T]) -> T:
        """Run, on a thread, what may take far more memory than the request that it starts from. So one runs at once."""
        with self._expanding:
            return fibers.in_thread(work)

    def _sweep_later(self) -> None:
        if not self._sweep_is_due:
            self._sweep_is_due = True
            get_running_loop().call_later(self.limits.silence_seconds, self._sweep)

    def _sweep(self) -> None:
        self._sweep_is_due = False
        if self.connections:
            self._sweep_later()
        for connection in list(self.connections):
            connection.sweep()


def _at_limit(limit: str) -> ResourceExhausted:
    return ResourceExhausted(f"The server is at its limit of {limit}. Try again later.")
