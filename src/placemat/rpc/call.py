"""What a handler knows of its call, beyond the request."""

from collections.abc import Callable
from typing import Any, Final, final

from placemat.runtime.errors import StatusError

# Clients refuse a larger message by default. Streaming handlers aim at a quarter of it.
MAX_RESPONSE_BYTES: Final = 4 << 20
TARGET_RESPONSE_BYTES: Final = 1 << 20

Header = tuple[bytes, bytes]


@final
class Call:
    def __init__(self, headers: tuple[Any, ...], port_region: str | None, principal: str | None = None) -> None:
        self.headers = headers
        # Whose policies hold the call back, such as `user:ada@example.com`. With None, it has all rights.
        self.principal = principal
        # Sent with the status, whether the call succeeds or fails.
        self.trailers: list[Header] = []
        # Told how many seconds the call took, and how it failed.
        self.on_end: Callable[[float, StatusError | None], None] | None = None
        named_region = self.header(b"placemat-region")
        # Where the caller is, if it has said so or dialled a region's port. The name is not yet validated.
        self.region = port_region if named_region is None else named_region.decode("latin-1")

    def header(self, name: bytes) -> bytes | None:
        # Searching a dozen names a few times costs less than hashing them all.
        for header in self.headers:
            pair: tuple[bytes, ...] = header
            if pair[0] == name:
                return pair[1]
        return None
