"""Finding rows among the placements, for one call, and noting in its ledger where that took it.

A key says where its row is in one of three ways. It holds the placement key, and the reader goes straight there. It
holds the key of an entity, and the reader asks around. Or it says nothing, and every home is read side by side.

A call pays for one trip to each site that it needs: further pages, and the rows behind an index in the same place,
come back on the same stream.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Final, Protocol

from placemat.geo.ledger import Ledger, ReadMode
from placemat.geo.trips import Site
from placemat.runtime import fibers
from placemat.spanner.data import spans
from placemat.spanner.data.journey import Journey, partitions_down
from placemat.spanner.data.layout import Home, Keyspace, Layout, Shard
from placemat.spanner.data.projection import Sieve
from placemat.spanner.data.records import EXISTENCE
from placemat.spanner.data.spans import Page, Span
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

_ROWS_OF_PAGE: Final = itemgetter(1)
_FIRST_GATHERED_SPANS: Final = 32

Located = tuple[Home, Row]
Probes = dict[object, tuple[int, int]]
"""By the scan of a local-first path: how many rows it has found nearby, and how often it has had to go further."""


class Source(Protocol):
    """A transaction's view of the shards. Only the values in `columns` can be relied on."""

    layout: Layout
    mode: ReadMode

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]: ...

    def scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]: ...

    def scan_rows(
        self, shard: Shard, start: bytes, end: bytes, columns: int, first_limit: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        """Scan forwards without the keys. Rows that fail the sieve may be left out."""

    def check_readable(self, keyspace: Keyspace, columns: int) -> None:
        """Raise if the user may not read these columns in this transaction."""


Narrow = Callable[["Reader", Keyspace, list[Span]], list[Span]]
"""Returns the share of a user's read that falls to one reader."""


class Reader:
    def __init__(
        self,
        source: Source,
        ledger: Ledger,
        visited: Iterable[Site] = (),
        probes: Probes | None = None,
        narrow: Narrow | None = None,
    ) -> None:
        self.source = source
        self.layout = source.layout
        self.ledger = ledger
        self.visited = set(visited)
        self.probes = probes
        self.narrow = narrow

    def read(
        self,
        keyspace: Keyspace,
        wanted: list[Span],
        columns: int,
        ordered: bool = False,
        reverse: bool = False,
        first_limit: int = PAGE_ENTRIES,
    ) -> Iterator[Page]:
        """Yield what a user asks for. If an index lacks some of the columns, its table's rows come in its place."""
        self.source.check_readable(keyspace, columns)
        if self.narrow is not None:
            wanted = self.narrow(self, keyspace, wanted)
        streams = [
            self._join_table(keyspace, home, stream, columns) if columns & ~keyspace.columns else stream
            for home, stream in self.streams(keyspace, wanted, columns, reverse, first_limit).items()
        ]
        if len(streams) == 1:
            return streams[0]
        return spans.merge(streams, reverse, first_limit) if ordered else chain.from_iterable(streams)

    def rows(
        self,
        keyspace: Keyspace,
        wanted: list[Span],
        columns: int,
        ordered: bool,
        reverse: bool,
        first_limit: int,
        sieve: Sieve | None = None,
    ) -> Iterator[list[Row]]:
        """Like `read`, without the keys. That costs far less, if each home can answer alone and in its own order."""
        if keyspace.placed:
            needs_keys = ordered or self._are_own_routes(keyspace, wanted)
        else:
            needs_keys = keyspace.table.placed and bool(columns & ~keyspace.columns)
        if needs_keys or reverse or self.narrow is not None or not wanted:
            return map(_ROWS_OF_PAGE, self.read(keyspace, wanted, columns, ordered, reverse, first_limit))
        self.source.check_readable(keyspace, columns)
        if not keyspace.placed:
            return self._rows_in(keyspace.shard_for(self.layout.default_home), wanted, columns, first_limit, sieve)
        by_shard = self._by_shard(keyspace, wanted).items()
        return chain.from_iterable(
            [self._rows_in(shard, some, columns, first_limit, sieve) for shard, some in by_shard]
        )

    def _rows_in(
        self, shard: Shard, wanted: list[Span], columns: int, first_limit: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        source = self.source
        self._visit_one(shard.home.site)
        if len(wanted) == 1 and not columns & ~shard.keyspace.columns:
            span = wanted[0]
            if not span.is_point:
                return source.scan_rows(shard, span.start, span.end, columns, first_limit, sieve)
            row = source.get(shard, [span.start], columns | EXISTENCE)[0]
            return iter([] if row is None else [[row]])
        if isinstance(source, Snapshot) and first_limit >= PAGE_ENTRIES:
            return self._gathered(source, shard, wanted, columns)
        return self._span_by_span(shard, wanted, columns, first_limit)

    def _span_by_span(self, shard: Shard, wanted: list[Span], columns: int, first_limit: int) -> Iterator[list[Row]]:
        pages = self._stream(shard, wanted, columns, False, first_limit)
        if columns & ~shard.keyspace.columns:
            pages = self._join_table(shard.keyspace, shard.home, pages, columns)
        return map(_ROWS_OF_PAGE, pages)

    def _gathered(self, source: Snapshot, shard: Shard, wanted: list[Span], columns: int) -> Iterator[list[Row]]:
        """Read as many spans at a time as fill about a page."""
        keyspace, table = shard.keyspace, self.layout.rows(shard.keyspace.table)
        joins_table = bool(columns & ~keyspace.columns)
        start, size = 0, _FIRST_GATHERED_SPANS
        while start < len(wanted):
            some = wanted[start : start + size]
            start += size
            rows = source.gather(shard, some, keyspace.columns if joins_table else columns)
            if rows is None:
                # What kept these from being gathered is likely to keep the rest.
                yield from self._span_by_span(shard, some + wanted[start:], columns, PAGE_ENTRIES)
                return
            size = max(min(size * PAGE_ENTRIES // (len(rows) + 1), 4 * size, PAGE_ENTRIES), 1)
            if joins_table:
                keys = [table.key_of(entry) for entry in rows]
                points = [Span(key, key + spans.AFTER, (), True) for key in keys]
                yield from self._gathered(source, table.shard_for(shard.home), points, columns)
            else:
                yield rows
            fibers.checkpoint()

    def streams(
        self,
        keyspace: Keyspace,
        wanted: list[Span],
        columns: int,
        reverse: bool = False,
        first_limit: int = PAGE_ENTRIES,
    ) -> dict[Home, Iterator[Page]]:
        """Start reading in each home that may have rows. Within a home, `wanted` is in order and does not overlap."""
        if reverse:
            wanted = wanted[::-1]
        if not wanted:
            return {}
        if not keyspace.placed:
            shard = keyspace.shard_for(self.layout.default_home)
            self._visit_one(shard.home.site)
            return {shard.home: self._stream(shard, wanted, columns, reverse, first_limit)}
        if self._are_own_routes(keyspace, wanted):
            found: dict[Home, list[tuple[bytes, Row | None]]] = {}
            keys = [span.start for span in wanted]
            for key, located in zip(keys, self._ask_around(keyspace, keys, columns), strict=True):
                if located is not None:
                    found.setdefault(located[0], []).append((key, located[1]))
            return {home: spans.page_of(pairs) for home, pairs in found.items()}
        by_shard = self._by_shard(keyspace, wanted).items()
        return {shard.home: self._stream(shard, some, columns, reverse, first_limit) for shard, some in by_shard}

    def find(self, keyspace: Keyspace, rows: Sequence[Row], keys: list[bytes], columns: int) -> list[Located | None]:
        """Look up the stored rows that have the same keys as `rows`."""
        if not keyspace.placed:
            home = self.layout.default_home
            return [None if row is None else (home, row) for row in self.get(keyspace.shards[home], keys, columns)]
        if self._is_own_route(keyspace):
            return self._ask_around(keyspace, keys, columns)
        return self._fetch(keyspace, [Span(b"", b"", keyspace.key_values(row)) for row in rows], keys, columns)

    def _fetch(self, keyspace: Keyspace, clues: list[Span], keys: list[bytes], columns: int) -> list[Located | None]:
        found: list[Located | None] = [None] * len(keys)
        by_home = self._by_home(keyspace, clues)
        self._visit(by_home)
        for home, positions in by_home.items():
            stored = self.get(keyspace.shards[home], [keys[at] for at in positions], columns)
            for at, row in zip(positions, stored, strict=True):
                if row is not None:
                    found[at] = home, row
        return found

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]:
        self._visit_one(shard.home.site)
        if len(keys) <= PAGE_ENTRIES:
            return self.source.get(shard, keys, columns | EXISTENCE)
        rows: list[Row | None] = []
        for offset in range(0, len(keys), PAGE_ENTRIES):
            rows += self.source.get(shard, keys[offset : offset + PAGE_ENTRIES], columns | EXISTENCE)
            fibers.checkpoint()
        return rows

    def _visit_one(self, site: Site) -> None:
        if site not in self.visited:
            self.ledger.read(self.source.mode, site)
            self.visited.add(site)

    def _visit(self, homes: Iterable[Home]) -> None:
        if sites := [home.site for home in homes if home.site not in self.visited]:
            self.ledger.read(self.source.mode, *sites)
            self.visited.update(sites)

    def _is_own_route(self, keyspace: Keyspace) -> bool:
        """Whether these are entities with their routing entries beside them, so that one get does for both."""
        table = keyspace.table
        return (
            keyspace.entity_parts is not None
            and keyspace.index is None
            and table.parent_id is None
            and self.layout.routes(table).placed
        )

    def _are_own_routes(self, keyspace: Keyspace, wanted: list[Span]) -> bool:
        return self._is_own_route(keyspace) and all(span.is_point and span.home is None for span in wanted)

    def _by_shard(self, keyspace: Keyspace, wanted: list[Span]) -> dict[Shard, list[Span]]:
        """Visit the homes that may have rows, side by side, and return what is wanted of each."""
        by_home = self._by_home(keyspace, wanted)
        self._visit(by_home)
        return {keyspace.shards[home]: [wanted[at] for at in positions] for home, positions in by_home.items()}

    def _by_home(self, keyspace: Keyspace, wanted: list[Span]) -> dict[Home, list[int]]:
        """Return, for each home to be read, the positions of the spans that may have rows there."""
        homes: list[Sequence[Home | None]] = []
        entities: dict[int, Row] = {}
        for at, span in enumerate(wanted):
            if span.home is not None:
                homes.append([span.home])
            elif keyspace.placement_at is not None and len(span.prefix) > keyspace.placement_at:
                homes.append([self.layout.homes_by_name.get(span.prefix[keyspace.placement_at])])
            else:
                homes.append(self.layout.homes)
                if keyspace.entity_parts is not None and len(span.prefix) >= keyspace.entity_parts:
                    entities[at] = span.prefix[: keyspace.entity_parts]
        if entities:
            for at, home in zip(entities, self.route(keyspace, list(entities.values())), strict=True):
                homes[at] = [home]
        by_home: dict[Home, list[int]] = {}
        for at, candidates in enumerate(homes):
            for home in filter(None, candidates):
                by_home.setdefault(home, []).append(at)
        return by_home

    def route(self, keyspace: Keyspace, entities: list[Row]) -> list[Home | None]:
        """Return the home of each entity, by its key, or None if there is no such entity."""
        routes = self.layout.routes(self.layout.schema.root(keyspace.table))
        keys = [routes.encode(entity) for entity in entities]
        distinct = list(dict.fromkeys(keys))
        homes = {
            key: self.layout.homes_by_name[located[1][routes.table.placement_key_id or 0]]
            for key, located in zip(distinct, self._ask_around(routes, distinct, EXISTENCE), strict=True)
            if located is not None
        }
        return [homes.get(key) for key in keys]

    def _rounds(self, keyspace: Keyspace) -> list[list[Home]]:
        """Where the call has already been, the caller's region, everywhere else, and last whatever is down."""
        rounds: list[list[Home]] = [[], [], [], []]
        down = partitions_down(self.ledger)
        for home in keyspace.shards:
            farness = 0 if home.site in self.visited else 1 if home.leader == self.ledger.region else 2
            rounds[3 if home.site.partition in down else farness].append(home)
        return rounds

    def _ask_around(self, keyspace: Keyspace, keys: list[bytes], columns: int) -> list[Located | None]:
        """An entity is in one home only, so the search ends with the round that finds the last of them."""
        found: list[Located | None] = [None] * len(keys)
        missing: Sequence[int] = range(len(keys))
        for homes in filter(None, self._rounds(keyspace)):
            if not missing:
                break
            self._visit(homes)
            for home in homes:
                stored = self.get(keyspace.shards[home], [keys[at] for at in missing], columns)
                for at, row in zip(missing, stored, strict=True):
                    if row is not None:
                        found[at] = home, row
            missing = [at for at in missing if found[at] is None]
        return found

    def _stream(
        self, shard: Shard, wanted: list[Span], columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        keys: list[bytes] = []
        for following, span in enumerate(wanted, 1):
            if not span.is_point:
                yield from self.source.scan(shard, span.start, span.end, columns | EXISTENCE, reverse, first_limit)
                fibers.checkpoint()
                continue
            keys.append(span.start)
            if following == len(wanted) or not wanted[following].is_point:
                page = spans.found(keys, self.get(shard, keys, columns))
                keys = []
                if page[0]:
                    yield page

    def _join_table(self, index: Keyspace, home: Home, entries: Iterator[Page], columns: int) -> Iterator[Page]:
        """Replace each entry by its row, keeping the entry's key."""
        table, place_id = self.layout.rows(index.table), index.placement_column_id
        for entry_keys, found in entries:
            keys = [table.key_of(entry) for entry in found]
            if index.placed or not table.placed:
                rows = self.get(table.shards[home], keys, columns)
            elif place_id is not None and index.columns >> place_id & 1:
                clues = [Span(b"", b"", home=self.layout.homes_by_name[entry[place_id]]) for entry in found]
                rows = _rows_of(self._fetch(table, clues, keys, columns))
            else:
                rows = _rows_of(self.find(table, found, keys, columns))
            page = spans.found(entry_keys, rows)
            if page[0]:
                yield page


class Checks(Reader):
    """Reads what a write depends on. These reads travel with the write, and so are not steps of their own.

    The exception is a search that finds its entities: the write cannot be sent until that has said where to. A search
    that finds none is a check like any other, in which every home that was asked vouches for the absence.
    """

    def __init__(self, source: Source, ledger: Ledger, visited: Iterable[Site] = ()) -> None:
        own = Journey(ledger.region, ledger.down) if isinstance(ledger, Journey) else Ledger(ledger.region)
        super().__init__(source, own, visited)
        self._callers_ledger = ledger
        self._paid_for = set(self.visited)

    def charge(self) -> None:
        """Note the checks as one step, where there is no commit for them to travel with."""
        self._callers_ledger.read(self.source.mode, *(self.visited - self._paid_for))

    def _ask_around(self, keyspace: Keyspace, keys: list[bytes], columns: int) -> list[Located | None]:
        needed, rounds = set(self.visited), self._rounds(keyspace)
        found = super()._ask_around(keyspace, keys, columns)
        asked = self.visited - needed
        if asked and None not in found:
            place_id = keyspace.table.placement_key_id or 0
            needed.update([self.layout.homes_by_name[located[1][place_id]].site for located in found if located])
            for homes in rounds:
                sites = {home.site for home in homes} & asked - self._paid_for
                if not sites <= needed:
                    self._callers_ledger.read(self.source.mode, *sites)
                    self._paid_for |= sites
            self.visited &= needed
        return found


def _rows_of(found: list[Located | None]) -> list[Row | None]:
    return [None if located is None else located[1] for located in found]
