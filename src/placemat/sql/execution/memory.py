"""How much one operator may hold in memory. Sizes are estimated from samples, so that checking is cheap."""

from collections.abc import Callable, Iterable, Sized
from sys import getsizeof
from tempfile import TemporaryFile
from typing import IO, Any

from msgspec import Struct

from placemat.runtime.errors import ResourceExhausted
from placemat.sql.catalog import Row

MAX_HELD_BYTES = 1 << 30
"""For what cannot spill: an array, a window's rows, or the values of one group."""
SAMPLE_EVERY = 256
"""How often a table that grows by single entries is checked."""


class Memory(Struct, frozen=True):
    """What a sort, a grouping or a join may hold, and where the rest goes."""

    limit_bytes: int = 256 << 20
    new_file: Callable[[], IO[bytes]] = TemporaryFile
    """Opens an empty file to write and read, which vanishes when it is closed."""

    def is_full(self, entries: Sized, sample: Any) -> bool:
        return _entries_bytes(entries, sample) > self.limit_bytes


def size_bytes(value: Any) -> int:
    """The first and the last of a long collection stand for all."""
    if isinstance(value, dict):
        parts = [next(iter(value.items())), next(reversed(value.items()))] if value else []
    elif isinstance(value, list) and len(value) > SAMPLE_EVERY:
        parts = [value[0], value[-1]]
    elif isinstance(value, list | tuple):
        return getsizeof(value) + sum(map(size_bytes, value))
    else:
        return getsizeof(value)
    return getsizeof(value) + sum(map(size_bytes, parts)) * len(value) // 2


def batch_bytes(batch: list[Row]) -> int:
    return len(batch) * size_bytes(batch[len(batch) // 2]) if batch else 0


def check_held(held_bytes: int, operation: str) -> None:
    if held_bytes > MAX_HELD_BYTES:
        raise ResourceExhausted(f"{operation} needs more than the {MAX_HELD_BYTES >> 20} MiB that an operator may hold")


def check_entries(entries: Sized, sample: Any, operation: str) -> None:
    check_held(_entries_bytes(entries, sample), operation)


def hold(batches: Iterable[list[Row]], operation: str) -> list[Row]:
    """Collect rows. The first batch is in memory anyway, and is not measured."""
    rows: list[Row] = []
    held_bytes = 0
    for batch in batches:
        if rows:
            check_held(held_bytes := held_bytes + batch_bytes(batch), operation)
        rows += batch
    return rows


def _entries_bytes(entries: Sized, sample: Any) -> int:
    return getsizeof(entries) + len(entries) * size_bytes(sample)
