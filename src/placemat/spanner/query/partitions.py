"""Doing a read or a statement in parts.

Each function here is a `Narrow`: it cuts down, or merely notes, the spans that an ordinary read or plan asks for.
So the plan must read one keyspace, and the same one every time: see `tables.Paths`.
"""

from bisect import bisect_left
from itertools import chain, islice, pairwise
from math import ceil
from operator import attrgetter
from typing import Final

from msgspec import Struct

from placemat.spanner.data.layout import Keyspace
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.spans import AFTER, Span

_ROWS_PER_PART: Final = 4096


class Part(Struct, frozen=True, array_like=True):
    """A run of keys in one placement."""

    home_id: int
    start: bytes
    end: bytes


def split(parts: list[Part], max_parts: int, reader: Reader, keyspace: Keyspace, wanted: list[Span]) -> list[Span]:
    """Leave nothing to read, and add to `parts` a division of what was asked for."""
    cuts = {
        home: list(islice(chain.from_iterable(keys for keys, _ in pages), _ROWS_PER_PART, None, _ROWS_PER_PART))
        for home, pages in reader.streams(keyspace, wanted, 0).items()
    }
    # No part spans two placements, so each has at least one.
    spare_parts = max(max_parts - len(cuts), 0)
    step = ceil((sum(map(len, cuts.values())) + 1) / (spare_parts + 1))
    for home, keys in cuts.items():
        parts += [Part(home.id, *bounds) for bounds in pairwise([b"", *keys[step - 1 :: step], AFTER])]
    return []


def within_part(part: Part, reader: Reader, keyspace: Keyspace, wanted: list[Span]) -> list[Span]:
    return [
        Span(max(span.start, part.start), min(span.end, part.end), span.prefix, span.is_point, home)
        for home in reader.layout.homes
        if home.id == part.home_id
        for span in wanted
        if span.home in (None, home) and span.start < part.end and part.start < span.end
    ]


def among_points(points: list[Span], reader: Reader, keyspace: Keyspace, wanted: list[Span]) -> list[Span]:
    """Keep only the rows that have these keys, which are in order."""

    def position(key: bytes) -> int:
        return bisect_left(points, key, key=attrgetter("start"))

    return [
        Span(point.start, point.end, point.prefix, True, span.home)
        for span in wanted
        for point in points[position(span.start) : position(span.end)]
    ]
