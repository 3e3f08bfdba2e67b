"""One session, as it is stored."""

from msgspec import Struct


class Session(Struct):
    id: str
    multiplexed: bool
    labels: dict[str, str]
    create_micros: int
    last_use_micros: int
    role: str = ""
    """The database role that its calls are held to, if any."""
    transaction_id: bytes = b""
    """The latest read-write transaction of a classic session, which runs one at a time."""
