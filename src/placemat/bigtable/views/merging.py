"""Merging sorted keys. The inputs always come oldest first, and a key takes its newest value."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Final, final

from placemat.bigtable.views.parts import Chunk
from placemat.runtime import fibers

# Few enough for a step's keys to stay in the processor's cache.
_KEYS_PER_STEP: Final = 512


def within(chunk: Chunk, start: bytes, end: bytes) -> Chunk:
    keys, values = chunk
    low: int = bisect_left(keys, start)
    high: int = bisect_left(keys, end, low)
    return keys[low:high], values[low:high]


def overlaid(chunks: list[Chunk]) -> Chunk:
    chunks = [chunk for chunk in chunks if chunk[0]]
    if len(chunks) == 1:
        return chunks[0]
    newest: dict[bytes, bytes | None] = {}
    for keys, values in chunks:
        for index, key in enumerate(keys):
            newest[key] = values[index]
    keys = sorted(newest)
    return keys, [newest[key] for key in keys]


def merged(sources: list[Iterator[Chunk]]) -> Iterator[Chunk]:
    """Each source yields chunks in order."""
    cursors = [_Cursor(source) for source in sources]
    while True:
        cursors = [cursor for cursor in cursors if cursor.refill()]
        if not cursors:
            return
        last = min([cursor.horizon() for cursor in cursors])
        yield overlaid([cursor.take_through(last) for cursor in cursors])
        fibers.checkpoint()


@final
class _Cursor:
    def __init__(self, source: Iterator[Chunk]) -> None:
        self._source = source
        self._keys: list[bytes] = []
        self._values: list[bytes | None] = []
        self._position: int = 0

    def refill(self) -> bool:
        """Return whether anything is left."""
        while self._position == len(self._keys):
            chunk = next(self._source, None)
            if chunk is None:
                return False
            self._keys, self._values = chunk
            self._position = 0
        return True

    def horizon(self) -> bytes:
        return self._keys[min(self._position + _KEYS_PER_STEP, len(self._keys)) - 1]

    def take_through(self, last: bytes) -> Chunk:
        low = self._position
        self._position = bisect_right(self._keys, last, low)
        return self._keys[low : self._position], self._values[low : self._position]
