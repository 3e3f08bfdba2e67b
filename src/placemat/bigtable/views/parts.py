"""A part: about a megabyte of sorted keys and values, packed so that one key of the store carries a hundred of them.

    "p", number           what `Part` knows of it, and the run to which it belongs, if any
    "i", number           its index: the edges of its blocks, and a Bloom filter of its keys
    "b", number, place    a block: a list of keys, and a list of their values. None marks a deleted key.

A part never changes once it is written. Its index is read on first use, and then kept.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, Final, final
from zlib import crc32

import msgspec
from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from placemat.runtime.errors import DataLoss
from placemat.storage.keys import successor
from placemat.storage.store import Batch, Store

Chunk = tuple[list[bytes], list[bytes | None]]
"""Keys in order, and their values."""
Block = tuple[bytes, bytes, bytes]
"""The start and the end of the keys that a block covers, and where it is stored."""

RECORDS: Final = b"p"
NO_RUN: Final = -1

_INDEXES: Final = b"i"
_BLOCKS: Final = b"b"
_NUMBER_BYTES: Final = 6
_PART_BYTES: Final = 1 << 20
_BLOCK_BYTES: Final = 4000  # Four fit in a page of SQLite's.
_FRAMING_BYTES_PER_KEY: Final = 4
_BLOCKS_PER_READ: Final = 16
# One key in 400 that a part lacks gets past its filter.
_FILTER_BYTES_PER_KEY: Final = 2
_PROBES: Final = 4

_ENCODE: Final = msgspec.msgpack.Encoder().encode
_DECODE: Final = msgspec.msgpack.Decoder().decode


@final
class Part:
    """It covers the keys from `start` up to but not including `end`."""

    def __init__(self, store: Store, prefix: bytes, number: int) -> None:
        self.number = number
        self.start = b""
        self.end = b""
        self.key_count: int = 0
        self.deleted_count: int = 0
        self.block_count: int = 0
        self.size_bytes: int = 0
        self.edges: list[bytes] = []
        self.filter = b""
        self._store = store
        name = number.to_bytes(_NUMBER_BYTES, "big")
        self._record_key = prefix + RECORDS + name
        self.index_key = prefix + _INDEXES + name
        self._blocks_prefix = prefix + _BLOCKS + name

    @property
    def is_small(self) -> bool:
        return self.size_bytes < _PART_BYTES // 2

    def record(self, batch: Batch, run: int) -> None:
        fields = [run, self.start, self.end, self.key_count, self.deleted_count, self.block_count, self.size_bytes]
        batch.put(self._record_key, _ENCODE(fields))

    def delete(self, batch: Batch) -> None:
        batch.delete(self._record_key)
        batch.delete(self.index_key)
        for place in range(self.block_count):
            batch.delete(self.block_key(place))

    def block_key(self, place: int) -> bytes:
        return self._blocks_prefix + place.to_bytes(2, "big")

    def blocks(self, start: bytes, end: bytes, reverse: bool, limit: int) -> list[Block]:
        """The first few blocks that a scan meets."""
        self._load_index()
        edges = self.edges
        low: int = max(bisect_right(edges, start) - 1, 0)
        high: int = min(bisect_left(edges, end, low), self.block_count)
        places = range(high - 1, max(low, high - limit) - 1, -1) if reverse else range(low, min(high, low + limit))
        return [(edges[place], edges[place + 1], self.block_key(place)) for place in places]

    def find(self, keys: list[bytes], found: dict[bytes, bytes | None]) -> None:
        """Add to `found` those that it has of some keys, all of which it covers."""
        self._load_index()
        by_place: dict[int, list[bytes]] = {}
        for key in keys:
            if _may_hold(self.filter, key):
                by_place.setdefault(bisect_right(self.edges, key) - 1, []).append(key)
        if by_place:
            chunks = read_blocks(self._store, [self.block_key(place) for place in by_place])
            for index, wanted in enumerate(by_place.values()):
                held, values = chunks[index]
                for key in wanted:
                    at: int = bisect_left(held, key)
                    if at < len(held) and held[at] == key:
                        found[key] = values[at]

    def chunks(self) -> Iterator[Chunk]:
        for first in range(0, self.block_count, _BLOCKS_PER_READ):
            places = range(first, min(first + _BLOCKS_PER_READ, self.block_count))
            yield joined(read_blocks(self._store, [self.block_key(place) for place in places]))

    def _load_index(self) -> None:
        if not self.edges:
            [index] = _read(self._store, [self.index_key])
            self.edges, self.filter = index


def recorded_part(store: Store, prefix: bytes, key: bytes, record: bytes) -> tuple[Part, int]:
    """Return the part that a record describes, and its run."""
    part = Part(store, prefix, int.from_bytes(key[-_NUMBER_BYTES:], "big"))
    run, part.start, part.end, part.key_count, part.deleted_count, part.block_count, part.size_bytes = _DECODE(record)
    return part, run


@final
class Packer:
    """Adds one new part to a batch. Only keys that are looked up one by one need a filter."""

    def __init__(self, part: Part, batch: Batch, is_filtered: bool) -> None:
        self.part = part
        self._batch = batch
        self._is_filtered = is_filtered
        self._keys: list[bytes] = []
        self._block_values: list[bytes | None] = []
        self._block_bytes: i64 = 0

    def add(self, key: bytes, value: bytes | None) -> bool:
        """Keys come in order. Return whether the part is now full."""
        size_bytes: i64 = len(key) + _FRAMING_BYTES_PER_KEY
        if value is None:
            self.part.deleted_count += 1
        else:
            size_bytes += len(value)
        if self._block_bytes + size_bytes > _BLOCK_BYTES and self._block_values:
            self._end_block()
        self._keys.append(key)
        self._block_values.append(value)
        self._block_bytes += size_bytes
        return self.part.size_bytes + self._block_bytes >= _PART_BYTES

    def finish(self) -> Part:
        self._end_block()
        part, keys = self.part, self._keys
        part.start, part.end, part.key_count = keys[0], successor(keys[-1]), len(keys)
        part.edges.append(part.end)
        if self._is_filtered:
            part.filter = _filter_of(keys)
        self._batch.put(part.index_key, _ENCODE([part.edges, part.filter]))
        part.record(self._batch, NO_RUN)
        return part

    def _end_block(self) -> None:
        part, keys = self.part, self._keys[-len(self._block_values) :]
        self._batch.put(part.block_key(part.block_count), _ENCODE([keys, self._block_values]))
        part.edges.append(keys[0])
        part.block_count += 1
        part.size_bytes += self._block_bytes
        self._block_values, self._block_bytes = [], 0


def read_blocks(store: Store, block_keys: list[bytes]) -> list[Chunk]:
    return [(block[0], block[1]) for block in _read(store, block_keys)]


def joined(chunks: list[Chunk]) -> Chunk:
    keys: list[bytes] = []
    values: list[bytes | None] = []
    for chunk in chunks:
        keys += chunk[0]
        values += chunk[1]
    return keys, values


def _read(store: Store, store_keys: list[bytes]) -> list[Any]:
    values = store.get_many(store_keys)
    if None in values:
        raise DataLoss(f"Part of a materialized view is missing from store {store.name}.")
    return [_DECODE(value) for value in values if value is not None]


def _filter_of(keys: list[bytes]) -> bytes:
    bits = BytesWriter()
    bits.write(bytes(len(keys) * _FILTER_BYTES_PER_KEY))
    bit_count: i64 = len(bits) * 8
    for key in keys:
        mixed: i64 = crc32(key)
        for _ in range(_PROBES):
            mixed = _remix(mixed)
            bit = mixed * bit_count >> 32
            bits[bit >> 3] = bits[bit >> 3] | u8(1 << (bit & 7))
    return bits.getvalue()


def _may_hold(bits: bytes, key: bytes) -> bool:
    bit_count: i64 = len(bits) * 8
    if bit_count == 0:
        return True
    mixed: i64 = crc32(key)
    for _ in range(_PROBES):
        mixed = _remix(mixed)
        bit = mixed * bit_count >> 32
        if not i64(bits[bit >> 3]) >> (bit & 7) & 1:
            return False
    return True


def _remix(mixed: i64) -> i64:
    return (mixed ^ mixed >> 15) * 0x2C1B_3C6D & 0xFFFF_FFFF
