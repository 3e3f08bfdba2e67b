"""What the server hands to a client to be handed back, so that it need keep nothing itself."""

from typing import Final, TypeVar

from msgspec import DecodeError, Struct, msgpack

from placemat.runtime.errors import InvalidArgument

T = TypeVar("T")


class Progress(Struct, frozen=True, array_like=True):
    """What a resume token says."""

    snapshot_id: bytes = b""
    statistics_edition: int | None = None
    """Another edition may give another plan, and so another order of rows."""
    message_count: int = 0
    checksum: int = 0
    position: bytes = b""
    """In a change stream, which is not run again from its start."""
    statements_ended: int = 0
    """How much of a read-write transaction's DML the stream sees."""


NO_PROGRESS: Final = Progress()


def parse_token(token: bytes, kind: type[T], field_name: str) -> T:
    try:
        return msgpack.decode(token, type=kind)
    except (DecodeError, RecursionError):
        raise InvalidArgument(f"{field_name} is not one that this server gave out.") from None
