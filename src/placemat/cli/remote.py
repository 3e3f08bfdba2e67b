"""A running server, as the commands reach it."""

from typing import TypeVar

import grpc
import msgspec

from placemat.rpc.control_requests import method_path
from placemat.runtime.errors import Unavailable, error_of
from placemat.testing.controls import Controls

T = TypeVar("T")


class Remote(Controls):
    def __init__(self, address: str) -> None:
        self._address = address

    def _ask(self, request: msgspec.Struct, answer_type: type[T]) -> list[T]:
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(self._address, options) as channel:
            try:
                answers = channel.unary_unary(method_path(type(request)))(msgspec.json.encode(request))
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAVAILABLE and "failed to connect" in error.details():
                    raise Unavailable(f"No Placemat server answers at {self._address}.") from None
                raise error_of(error.code().name, error.details()) from None
        return [msgspec.convert(answer, answer_type) for answer in msgspec.json.decode(answers)]
