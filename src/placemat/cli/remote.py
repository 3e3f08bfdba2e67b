"""A running server, as the commands reach it."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import grpc
import msgspec

from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.client.session import Session, open_session
from placemat.client.targets import resolve
from placemat.client.wording import printable
from placemat.runtime.errors import InvalidArgument, StatusError
from placemat.server.files import read_text
from placemat.server.security import is_on_loopback
from placemat.sql.dialect import Dialect
from placemat.testing.controls import Controls

T = TypeVar("T")


def channel_to(endpoint: str) -> GrpcChannel:
    """The token comes from a variable, as other users of a machine can see flags."""
    address = re.sub("^https?://", "", endpoint).rstrip("/")
    token = os.environ.get("PLACEMAT_TOKEN", "").strip() or None
    if token and not (token.isascii() and token.isprintable()):
        raise InvalidArgument("PLACEMAT_TOKEN must be printable ASCII.")
    if endpoint.startswith("https://"):
        authority = os.environ.get("PLACEMAT_TLS_CA")
        roots = _read_authority(Path(authority)) if authority else None
        return GrpcChannel(address, token, grpc.ssl_channel_credentials(roots))
    if token and not is_on_loopback(address):
        raise InvalidArgument(f"PLACEMAT_TOKEN is not sent to another machine without TLS. Use https://{address}.")
    return GrpcChannel(address, token)


def _read_authority(path: Path) -> bytes:
    """gRPC would only log what is wrong with it, and then fail to connect."""
    pem = read_text(path).encode("ascii", "ignore")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ssl.SSLError, ValueError):
        raise InvalidArgument(f"PLACEMAT_TLS_CA names {path}, which holds no certificate in PEM.") from None
    return pem


class Remote(Controls):
    def __init__(self, address: str) -> None:
        self._address = address

    def _ask(self, request: msgspec.Struct, answer_type: type[T]) -> list[T]:
        with channel_to(self._address) as channel:
            return Caller(channel).ask(request, answer_type)


@contextmanager
def session_with(
    address: str, target: str, create: Dialect | None = None, region: str | None = None
) -> Iterator[Session]:
    try:
        with (
            channel_to(address) as channel,
            open_session(channel, resolve(channel, target, create), region) as session,
        ):
            yield session
    except StatusError as error:
        raise type(error)(printable(error.message, keep="\n")) from None  # It may quote stored text.
