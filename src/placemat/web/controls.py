"""Control requests whose answers come in parts, one from each product."""

from typing import TypeVar

import msgspec

from placemat.client.channel import Caller

T = TypeVar("T")


def gather(caller: Caller, request: msgspec.Struct, item_type: type[T]) -> list[T]:
    """Join the lists that answer a request."""
    return [msgspec.convert(item, item_type) for answer in caller.ask(request, list) for item in answer]
