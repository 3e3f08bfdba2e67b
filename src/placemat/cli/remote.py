"""A running server, as the commands reach it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from placemat.cli.wording import printable
from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.client.session import Session, open_session
from placemat.client.targets import resolve
from placemat.runtime.errors import StatusError
from placemat.sql.dialect import Dialect
from placemat.testing.controls import Controls

T = TypeVar("T")


class Remote(Controls):
    def __init__(self, address: str) -> None:
        self._address = address

    def _ask(self, request: msgspec.Struct, answer_type: type[T]) -> list[T]:
        with GrpcChannel(self._address) as channel:
            return Caller(channel).ask(request, answer_type)


@contextmanager
def session_with(
    address: str, target: str, create: Dialect | None = None, region: str | None = None
) -> Iterator[Session]:
    try:
        with (
            GrpcChannel(address) as channel,
            open_session(channel, resolve(channel, target, create), region) as session,
        ):
            yield session
    except StatusError as error:
        raise type(error)(printable(error.message, keep="\n")) from None  # It may quote stored text.
