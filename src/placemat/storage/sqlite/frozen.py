"""A store as it was at one moment, for a backup to read while commits go on."""

from collections.abc import Iterator

import apsw

from placemat.runtime.errors import Aborted
from placemat.storage.sqlite.file import Reader, translate
from placemat.storage.sqlite.recent import RecentWrites
from placemat.storage.store import AFTER_EVERY_KEY, PAGE_BYTES, PAGE_ENTRIES, Entry


class FrozenStore:
    """`reader` holds its snapshot. `unlogged` is what a store in memory has yet to move into its table."""

    def __init__(self, name: str, reader: Reader, unlogged: dict[bytes, bytes | None]) -> None:
        self.name = name
        self.is_closed = False
        self._reader = reader
        self._unlogged = unlogged

    def pages(self) -> Iterator[list[Entry]]:
        """Yield all that the store held, in lists that may be empty."""
        recent = RecentWrites()
        start: bytes | None = b""
        try:
            self._check_open()
            for writes in [*self._reader.read_log(), self._unlogged]:
                recent.add(writes, 0)
            while start is not None:
                self._check_open()
                bounds = (start, AFTER_EVERY_KEY, False, PAGE_ENTRIES, PAGE_BYTES)
                page = recent.overlay(self._reader.scan(*bounds), *bounds)
                yield page.entries
                start = page.rest
        except apsw.Error as error:
            raise translate(error, self.name) from error

    def close(self) -> None:
        self.is_closed = True
        self._reader.close()

    def _check_open(self) -> None:
        if self.is_closed:
            raise Aborted(f"The backup was read so slowly that it held back too many writes to store {self.name}.")
