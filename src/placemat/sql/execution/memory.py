"""The limit on what one operator may hold in memory. Sizes are estimated from samples, so that checking is cheap."""

from collections.abc import Iterable, Sized
from sys import getsizeof
from typing import Any

from placemat.runtime.errors import ResourceExhausted
from placemat.sql.catalog import Row

MAX_HELD_BYTES = 1 << 30
SAMPLE_EVERY = 256
"""How often a table that grows by single entries is checked."""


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


def check_held(held_bytes: int, operation: str) -> None:
    if held_bytes > MAX_HELD_BYTES:
        raise ResourceExhausted(f"{operation} needs more than the {MAX_HELD_BYTES >> 20} MiB that an operator may hold")


def check_entries(entries: Sized, sample: Any, operation: str) -> None:
    check_held(getsizeof(entries) + len(entries) * size_bytes(sample), operation)


def hold(batches: Iterable[list[Row]], operation: str) -> list[Row]:
    """Collect rows. The first batch is in memory anyway, and is not measured."""
    rows: list[Row] = []
    held_bytes = 0
    for batch in batches:
        if rows and batch:
            held_bytes += len(batch) * size_bytes(batch[len(batch) // 2])
            check_held(held_bytes, operation)
        rows += batch
    return rows
