"""A running server, as the commands reach it."""

import os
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
    address, token = endpoint.removeprefix("https://"), os.environ.get("PLACEMAT_TOKEN", "").strip() or None
    if token and not (token.isascii() and token.isprintable()):
        raise InvalidArgument("PLACEMAT_TOKEN must be printable ASCII.")
    if address != endpoint:
        authority = os.environ.get("PLACEMAT_TLS_CA")
        roots = read_text(Path(authority)).encode() if authority else None
        return GrpcChannel(address.rstrip("/"), token, grpc.ssl_channel_credentials(roots))
    if token and not is_on_loopback(address):
        raise InvalidArgument(f"PLACEMAT_TOKEN is not sent to another machine without TLS. Use https://{address}.")
    return GrpcChannel(address, token)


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
