"""The `placemat.Control` service, which every gRPC port serves. Its messages are JSON, and its methods are named
after the requests in `control_requests`.

A request goes to every handler of its type, as both products may have a part in it. A handler returns None if it
has nothing to say, for example because the target is not one of its own.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import msgspec

from placemat.rpc.call import Call
from placemat.rpc.control_requests import method_path
from placemat.rpc.router import Method, Router
from placemat.runtime.errors import InvalidArgument

R = TypeVar("R", bound=msgspec.Struct)


class Control:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}

    def on(self, request_type: type[R], handler: Callable[[R], object]) -> None:
        self._handlers.setdefault(request_type, []).append(handler)
        self._router.methods[method_path(request_type).encode()] = Method(
            partial(self._serve, request_type), None, False
        )

    def request_types(self) -> list[type]:
        return list(self._handlers)

    def ask(self, request: msgspec.Struct) -> list[Any]:
        answers = [handler(request) for handler in self._handlers.get(type(request), [])]
        return [answer for answer in answers if answer is not None]

    def _serve(self, request_type: type[R], data: bytes, call: Call) -> bytes:
        return msgspec.json.encode(self.ask(decode_request(request_type, data)))


def decode_request(request_type: type[R], data: bytes) -> R:
    try:
        return msgspec.json.decode(data, type=request_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidArgument(f"Invalid {request_type.__name__} request: {error}") from None


def find_target(target: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that is `target` or ends in it, or None if there is none."""
    matches = [name for name in names if name == target or name.endswith(f"/{target}")]
    if len(matches) > 1:
        raise InvalidArgument(f"{target!r} is ambiguous. Name one of: {', '.join(sorted(matches))}.")
    return matches[0] if matches else None


def check_rate(rate: float) -> None:
    if not 0 < rate <= 1:
        raise InvalidArgument(f"The rate must be above 0 and at most 1, not {rate}.")
