"""Passes calls to the other servers, under a path of their own so that none is passed on twice."""

from collections.abc import Iterator

from placemat.rpc.call import Call, Header
from placemat.rpc.door import PEER_PATH, PRINCIPAL_HEADER, Door
from placemat.rpc.peer import NotDelivered, Peer
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, Unauthenticated, Unavailable
from placemat.server.security import is_on_loopback
from placemat.storage.postgres.servers import Server, Servers

_NOT_HERE: Header = (b"placemat-not-here", b"1")
_SERVER_HEADER = b"placemat-server"
# The caller's headers that the products read. Its token, above all, goes no further than this server.
_PASSED_ON = (b"bigtable-", b"placemat-tag", b"user-agent")
_MAX_TIMEOUT_MS = 99_999_999


def not_here(call: Call) -> Unavailable:
    """The answer to a passed-on call that this server will not take, and has not begun."""
    call.trailers.append(_NOT_HERE)
    return Unavailable("The instance is moving to another server.")


class Relay:
    def __init__(self, servers: Servers, server_id: int, door: Door) -> None:
        self._servers = servers
        self._own_id = b"%d" % server_id
        self._peers: dict[Server, Peer] = {}
        self._door = door

    def is_for_this_server(self, call: Call) -> bool:
        """It may be for an earlier server at the same address."""
        return call.header(_SERVER_HEADER) == self._own_id

    def send(self, server: Server, path: bytes, request: bytes, call: Call) -> Iterator[bytes]:
        headers = [(name, value) for name, value in call.headers if name.startswith(_PASSED_ON)]
        headers += [*self._credentials(server), (_SERVER_HEADER, b"%d" % server.id)]
        if call.principal is not None:
            headers.append((PRINCIPAL_HEADER, call.principal.encode("latin-1")))
        if call.region is not None:
            headers.append((b"placemat-region", call.region.encode("latin-1")))
        if (left_ms := (fibers.current().deadline - fibers.now()) * 1000) < _MAX_TIMEOUT_MS:
            headers.append((b"grpc-timeout", b"%dm" % max(left_ms + 1, 1)))
        peer = self._peers.get(server) or self._peers.setdefault(server, Peer(server.address, None))
        peer.tls = self._door.tls.for_peers if self._door.tls else None
        try:
            yield from peer.call(PEER_PATH + path, headers, request, call.trailers)
        except Unauthenticated:  # The caller's own token was good, and it must not be led to doubt that.
            raise FailedPrecondition(f"The server at {server.address} does not know the servers' token.") from None
        except Unavailable as error:
            if _NOT_HERE not in call.trailers:
                raise
            call.trailers.remove(_NOT_HERE)
            raise NotDelivered(error.message) from None

    def hang_up_on_the_replaced(self) -> None:
        """A server that is only paused keeps its connections open, and would keep their calls waiting."""
        doubtful = [server for server in self._peers if not self._servers.was_live(server)]
        if doubtful:
            for server in set(doubtful) - set(self._servers.others()):
                self._peers.pop(server).close()

    def close(self) -> None:
        for peer in self._peers.values():
            peer.close()

    def _credentials(self, server: Server) -> list[Header]:
        token = self._door.tokens.of_servers if self._door.tokens else None
        if token is None:
            return []
        if self._door.tls is None and not is_on_loopback(server.address):
            raise FailedPrecondition(f"The servers' token is not sent to {server.address} without TLS.")
        return [(b"authorization", b"Bearer " + token)]
