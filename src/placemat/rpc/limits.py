"""How much all the clients of one server may have it hold."""

from typing import Annotated

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    connections: _Count = 4096
    calls: _Count = 10_000
    buffered_bytes: _Count = 1 << 30
    """Of the requests that are being received or served, and the responses that have yet to be sent."""
    silence_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 30.0
    """A request that has stopped half-way is dropped after between once and twice this."""
