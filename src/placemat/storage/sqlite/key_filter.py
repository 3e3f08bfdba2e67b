"""A Bloom filter of a store's keys, so that finding a key absent takes no search of the file.

Every write reads its rows first, and in a bulk load nearly all are absent. The filter is kept only in memory, and
only where it pays: it is built once fruitless searches have cost about as much as reading all the keys would, and
dropped when it fills up. So opening a store reads nothing, and deleted keys are in time forgotten.
"""

from collections.abc import Iterable, Iterator
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from placemat.runtime import fibers

# A filter is full at a key for each byte. It is then wrong about one absent key in thirty.
_MIN_BYTES: Final = 512 << 10
_MAX_BYTES: Final = 32 << 20
_BITS_PER_KEY: Final = 4
_ROOM_TO_GROW: Final = 4
_MIN_MISSES: Final = 2048
_KEYS_READ_PER_SEARCH: Final = 4


@final
class KeyFilter:
    """A key's bits all lie within 32 bytes, so a test costs one access to memory."""

    def __init__(self) -> None:
        # The store counts here the searches that found nothing.
        self.misses: i64 = 0
        self._misses_due: i64 = _MIN_MISSES
        self._bits = BytesWriter()  # The one array of bytes that compiled code indexes directly.
        self._room: i64 = 0
        self._is_whole = False

    def may_hold(self, key: bytes) -> bool:
        if self._is_whole:
            bits = self._bits
            code: i64 = hash(key)
            block = code >> 32 & len(bits) - 1
            for _ in range(_BITS_PER_KEY):
                if not bits[block ^ code >> 3 & 31] & _bit(code):
                    return False
                code >>= 8
        return True

    def add(self, keys: Iterable[bytes]) -> None:
        """Call this in the same step in which the keys become visible."""
        bits = self._bits
        if len(bits) == 0:
            return
        for key in keys:
            code: i64 = hash(key)
            block = code >> 32 & len(bits) - 1
            is_new = False
            for _ in range(_BITS_PER_KEY):
                index = block ^ code >> 3 & 31
                byte = bits[index] | _bit(code)
                is_new = is_new or byte != bits[index]
                bits[index] = byte
                code >>= 8
            if is_new:
                self._room -= 1
        if self._room < 0:
            self._drop()

    def is_due(self) -> bool:
        return len(self._bits) == 0 and self.misses >= self._misses_due

    def build(self, most_keys: int, pages: Iterator[list[bytes]]) -> None:
        """Take in all the store's keys, if that pays by now. Commits may go on meanwhile."""
        self._misses_due = max(_MIN_MISSES, most_keys // _KEYS_READ_PER_SEARCH)
        if 2 * most_keys > _MAX_BYTES:
            self.misses = 0
        if not self.is_due():
            return
        size_bytes = _MIN_BYTES
        while size_bytes < min(most_keys * _ROOM_TO_GROW, _MAX_BYTES):
            size_bytes *= 2
        self._bits.write(bytes(size_bytes))
        self._room = size_bytes
        try:
            for keys in pages:
                self.add(keys)
                fibers.checkpoint()
            self._is_whole = len(self._bits) > 0
        finally:
            if not self._is_whole:
                self._drop()

    def _drop(self) -> None:
        self._bits, self._is_whole, self.misses = BytesWriter(), False, 0


def _bit(code: i64) -> u8:
    one: u8 = 1
    return one << u8(code & 7)
