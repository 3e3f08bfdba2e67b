"""How much all the clients of one server may have it hold."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from placemat.runtime.errors import ResourceExhausted

_Count = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    connections: _Count = 4096
    calls: _Count = 10_000
    buffered_bytes: _Count = 1 << 30
    """Of the requests that are being received or served, and the responses that have yet to be sent."""
    silence_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 30.0
    """A request that has stopped half-way is dropped after between once and twice this."""
    instances: _Count = 1000
    """Of each product. Each has at least one store, whose files stay open."""
    databases: _Count = 100
    """In a Spanner instance, as on the service."""


def check_room(existing: Iterable[object], limit: int, holder: str, things: str) -> None:
    """Raise unless one more may be added to those that exist."""
    if any(True for _ in islice(existing, limit - 1, None)):
        raise ResourceExhausted(f"{holder} may have at most {limit:,} {things}.")
