"""One durable server for the gRPC APIs of Cloud Bigtable and Cloud Spanner."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from placemat.testing.server import Server

__all__ = ["Server"]


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that commands which start no server do not pay for importing one.
    if name == "Server":
        from placemat.testing.server import Server

        return Server
    raise AttributeError(f"module 'placemat' has no attribute {name!r}")
