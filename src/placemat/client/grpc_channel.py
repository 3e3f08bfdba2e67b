"""A channel to a server's gRPC port. Several threads may share one."""

import re
from collections.abc import Generator, Mapping
from typing import Self

import grpc

from placemat.runtime.errors import StatusError, Unauthenticated, Unavailable, error_of

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
_TLS_FAILURE = re.compile("(ssl|tls) handshake|verification", re.IGNORECASE)
_LOST = re.compile("Stream removed|Socket closed|recvmsg:|sendmsg:")


class GrpcChannel:
    def __init__(self, address: str, token: str | None = None, tls: grpc.ChannelCredentials | None = None) -> None:
        self._address = address
        self._credentials = [("authorization", f"Bearer {token}")] if token else []
        self._channel = grpc.secure_channel(address, tls, _OPTIONS) if tls else grpc.insecure_channel(address, _OPTIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def call(self, path: str, request: bytes, headers: Mapping[str, str]) -> Generator[bytes, None, Mapping[str, str]]:
        responses = self._channel.unary_stream(path)(request, metadata=(*headers.items(), *self._credentials))
        try:
            yield from responses
            return dict(responses.trailing_metadata())
        except grpc.RpcError as error:
            raise self._explained(error.code().name, error.details()) from None
        finally:
            responses.cancel()

    def _explained(self, code: str, details: str) -> StatusError:
        """gRPC describes its own failures in terms of sockets and streams, and the server speaks of headers."""
        if code == "UNAVAILABLE" and "failed to connect" in details:
            hint = " Its certificate is not trusted, or it has no TLS." if _TLS_FAILURE.search(details) else ""
            return Unavailable(f"No Placemat server answers at {self._address}.{hint}")
        if code in ("UNAVAILABLE", "UNKNOWN") and _LOST.match(details):
            return Unavailable(f"The connection to the server at {self._address} was lost.")
        if code == "UNAUTHENTICATED" and not self._credentials:
            return Unauthenticated(f"The server at {self._address} needs a token. Put one in PLACEMAT_TOKEN.")
        return error_of(code, details)
