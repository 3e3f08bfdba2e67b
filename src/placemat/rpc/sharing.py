"""What a product may ask of the other servers that share its stores. Each instance has one of them as its home."""

from typing import Protocol, TypeVar

from msgspec import Struct

from placemat.runtime.errors import Unavailable

T = TypeVar("T")


class GoHome(Unavailable):
    """Raised by a guest, before a call has had any effect, to have it passed to the instance's home."""

    def __init__(self) -> None:
        super().__init__("The instance has changed during the call. Try it again.")


class Others(Protocol):
    def ask_home(self, request: Struct, answer_type: type[T]) -> list[T]:
        """Put a control request that names a resource to the home of that resource's instance."""

    def tell_guests(self, request: Struct) -> None:
        """Return once the guest on every other server has handled a control request, or that server is replaced."""
