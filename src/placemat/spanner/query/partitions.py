"""Doing a read or a statement in parts.

Each `Reader` here narrows, or merely notes, the spans that an ordinary read or plan asks for. So the plan must read one
keyspace, and the same one every time: see `tables.Paths`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from math import ceil
from operator import attrgetter
from typing import Final

from msgspec import Struct

from placemat.geo.ledger import Ledger
from placemat.spanner.data import spans
from placemat.spanner.data.layout import Keyspace
from placemat.spanner.data.reader import Reader, Source
from placemat.spanner.data.spans import AFTER, Page, Span
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

_ROWS_PER_PART: Final = 4096


class Part(Struct, frozen=True, array_like=True):
    """A run of keys in one placement."""

    home_id: int
    start: bytes
    end: bytes


class Splitter(Reader):
    """Yields nothing, and leaves in `parts` a division of what it was asked for."""

    def __init__(self, source: Source, ledger: Ledger, max_parts: int) -> None:
        super().__init__(source, ledger)
        self.parts: list[Part] = []
        self._max_parts = max_parts

    def read(
        self,
        keyspace: Keyspace,
        wanted: list[Span],
        columns: int,
        ordered: bool = False,
        reverse: bool = False,
        first_limit: int = PAGE_ENTRIES,
    ) -> Iterator[Page]:
        cuts = {
            home: list(islice(chain.from_iterable(keys for keys, _ in pages), _ROWS_PER_PART, None, _ROWS_PER_PART))
            for home, pages in self.streams(keyspace, wanted, 0).items()
        }
        # No part spans two placements, so each has at least one.
        spare_parts = max(self._max_parts - len(cuts), 0)
        step = ceil((sum(map(len, cuts.values())) + 1) / (spare_parts + 1))
        for home, keys in cuts.items():
            self.parts += [Part(home.id, *bounds) for bounds in pairwise([b"", *keys[step - 1 :: step], AFTER])]
        return iter(())


class PartReader(Reader):
    def __init__(self, source: Source, ledger: Ledger, part: Part) -> None:
        super().__init__(source, ledger)
        self._part = part

    def narrow(self, wanted: list[Span]) -> list[Span]:
        part = self._part
        return [
            Span(max(span.start, part.start), min(span.end, part.end), span.prefix, span.is_point, home)
            for home in self.layout.homes
            if home.id == part.home_id
            for span in wanted
            if span.home in (None, home) and span.start < part.end and part.start < span.end
        ]


class KeysReader(Reader):
    """Sees only the rows of a table that have these keys."""

    def __init__(self, source: Source, ledger: Ledger, table: Keyspace, keys: list[Row]) -> None:
        super().__init__(source, ledger)
        self._points = spans.in_order(spans.under(table, key) for key in keys)

    def narrow(self, wanted: list[Span]) -> list[Span]:
        def position(key: bytes) -> int:
            return bisect_left(self._points, key, key=attrgetter("start"))

        return [
            Span(point.start, point.end, point.prefix, True, span.home)
            for span in wanted
            for point in self._points[position(span.start) : position(span.end)]
        ]
