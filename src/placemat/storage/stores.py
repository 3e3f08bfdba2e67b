"""Where a server's stores are kept: in a data folder, in memory, or in engines that it shares with other servers."""

from typing import Protocol

from placemat.storage.store import Store


class Stores(Protocol):
    def names(self) -> list[str]: ...

    def sizes_bytes(self) -> dict[str, int]:
        """The space that is taken, by store or else by engine."""

    def create(self, name: str, place: str = "") -> Store:
        """Make an empty store, for the cluster or partition whose full name is `place`.

        `name` may become a file name, so it never comes straight from a request.
        """

    def open(self, name: str) -> Store: ...

    def remove(self, name: str) -> None: ...

    def close(self) -> None: ...
