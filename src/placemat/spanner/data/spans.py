"""Runs of keys to read, and the pages of rows that come back."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice, starmap, takewhile
from operator import attrgetter, itemgetter
from typing import Final, final

from placemat.spanner.data.layout import Home, Keyspace
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

AFTER: Final = b"\xff"
"""No key part starts with this byte, so `key + AFTER` follows every key that begins with `key`."""

Page = tuple[list[bytes], list[Row]]
"""Keys within a shard, and their rows. It is never empty."""


@final
class Span:
    """The encoded keys from `start` up to but not including `end`."""

    def __init__(
        self, start: bytes, end: bytes, prefix: Row = (), is_point: bool = False, home: Home | None = None
    ) -> None:
        self.start = start
        self.end = end
        self.prefix = prefix
        """Values that every key in it begins with, which may tell where the rows are."""
        self.is_point = is_point
        self.home = home
        """The only home to look in, if the reader has been told."""


EVERYTHING: Final = Span(b"", AFTER)
_START: Final = attrgetter("start")


def under(keyspace: Keyspace, prefix: Row, home: Home | None = None) -> Span:
    """The keys that begin with these values."""
    start = keyspace.encode(prefix)
    return Span(start, start + AFTER, prefix, len(prefix) == len(keyspace.key), home)


def between(keyspace: Keyspace, first: Row, with_first: bool, last: Row, with_last: bool) -> Span:
    """The keys from one prefix to another, in stored order. Each end takes or leaves all the keys that it begins."""
    start = keyspace.encode(first) + (b"" if with_first else AFTER)
    end = keyspace.encode(last) + (AFTER if with_last else b"")
    return Span(start, end, _shared_prefix(first, last))


def in_order(spans: Iterable[Span]) -> list[Span]:
    """Sort spans, drop the empty ones and join those that overlap."""
    ordered: list[Span] = []
    for span in sorted(spans, key=_START):
        if span.start >= span.end:
            continue
        if not ordered or ordered[-1].end <= span.start:
            ordered.append(span)
        elif ordered[-1].end < span.end:
            ordered[-1] = Span(ordered[-1].start, span.end, _shared_prefix(ordered[-1].prefix, span.prefix))
    return ordered


def found(keys: list[bytes], rows: list[Row | None]) -> Page:
    """Return the rows that exist, with their keys. Unlike a real page, this may be empty."""
    present = [row for row in rows if row is not None]
    if len(present) == len(keys):
        return keys, present
    return [keys[at] for at, row in enumerate(rows) if row is not None], present


def page_of(pairs: Iterable[tuple[bytes, Row | None]]) -> Iterator[Page]:
    """Yield the rows that exist as one page, if there are any."""
    present = {key: row for key, row in pairs if row is not None}
    if present:
        yield list(present), list(present.values())


def merge(streams: list[Iterator[Page]], reverse: bool, first_limit: int = PAGE_ENTRIES) -> Iterator[Page]:
    """Interleave ordered streams that share no key."""
    # Not a generator expression, which mypyc would run to its end at once.
    flattened = [chain.from_iterable(starmap(zip, stream)) for stream in streams]
    pairs = heapq.merge(*flattened, key=itemgetter(0), reverse=reverse)
    limit = min(first_limit, PAGE_ENTRIES)
    while chunk := list(islice(pairs, limit)):
        yield from page_of(chunk)
        limit = min(limit * 4, PAGE_ENTRIES)


def _shared_prefix(one: Row, other: Row) -> Row:
    return tuple(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
