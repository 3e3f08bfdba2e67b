"""The ways to read a table for a query, and the choice among them.

Each keyspace that can serve the query is offered as it is, and if it is placed, in up to two more shapes:

    in placement      The query gives the location, but the key does not lead with it. The location is put in front of
                      the key for the planner, and picks the shard.
    each placement    The key leads with the location, but the query does not give it. Every placement's name is put in
                      front of the query's ranges: a fan-out of seeks.

The *local-first lookup* pairs a global UNIQUE index with a keyspace keyed by (location, the same columns). It seeks in
the placements led from the caller's region. A hit is final, as no other row can have the value; and under locks none
can gain it, as this row would have to give it up first. Only misses go to the global index.

A path costs its round trips from the caller's region, plus its rows. Without statistics, a table is taken to be of a
middling size, at which scanning a nearby placement beats crossing an ocean, and a seek beats a fan-out scan.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from operator import attrgetter
from statistics import fmean
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from placemat.geo.ledger import ReadMode, read_ms
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.data import records, spans
from placemat.spanner.data.journey import partitions_down
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.projection import Sieve
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.spans import Span
from placemat.spanner.query.statistics import Edition
from placemat.spanner.schema.model import IndexKind, Table
from placemat.sql.catalog import AccessPath, Bound, KeyPart, KeyRange, Row, ScanRequest
from placemat.sql.sample import Sample
from placemat.sql.types import INT64_MAX, INT64_MIN, Kind
from placemat.storage.store import PAGE_ENTRIES

_MIDDLING: Final = Sample(10_000.0)
_LIMITED_ROWS: Final = 10.0
ROW_MS: Final = 0.005
SEEK_MS: Final = 0.015
_LEAST_SIFTED_ROWS: Final = 2 * PAGE_ENTRIES
_MAX_SIFTED_SHARE: Final = 0.6
_INTEGER_KINDS: Final = (Kind.INT64, Kind.DATE, Kind.TIMESTAMP)
_LOCAL_HIT_RATE: Final = 0.9
"""Rows are placed where they are used, so most lookups are for one in the caller's region."""

_ToSpans = Callable[[Sequence[KeyRange]], list[Span]]


class Reach(Enum):
    """Which placements a read goes to."""

    DEFAULT = "default"
    GIVEN = "given"
    ROUTED = "found by key"
    NEARBY = "nearby"
    ALL = "all"


class Visit(Struct, frozen=True):
    """What a plan shows of the reading of one keyspace."""

    keyspace: Keyspace
    reach: Reach
    seekable_parts: int
    joins_table: bool


class Path(AccessPath, frozen=True, kw_only=True, eq=False):
    request: ScanRequest
    rows_read: float
    """Fewer than `rows`, if a LIMIT stops it early."""
    visit: Visit
    fallback: Visit | None = None
    """Makes it a local-first lookup."""
    is_forced: bool = False


class _Option(Struct, frozen=True):
    path: Path
    cost_ms: float


class PathChooser:
    """Chooses for one request."""

    def __init__(self, layout: Layout, table: Table, region: str, request: ScanRequest, statistics: Edition) -> None:
        self._survey = survey = statistics.survey(table)
        self._sample = _MIDDLING if survey is None else survey.sample(table)
        self._layout = layout
        self._table = table
        self._request = request
        self._near_homes = [home for home in layout.homes if home.leader == region]
        self._trips_ms = [read_ms(ReadMode.STRONG, region, home.site) for home in layout.homes]
        read_ids = [table.columns[read.column].id for read in request.reads]
        self._columns = records.column_set(read_ids)
        reads = dict(zip(read_ids, request.reads, strict=True))
        self._row_layout = tuple(map(reads.get, range(max(read_ids, default=0) + 1)))
        self._keyspaces = [layout.rows(table), *filter(self._can_serve, layout.indexes_on(table))]
        self._unique_keys = [
            {table.positions[part.column_id] for part in keyspace.key}
            for keyspace in self._keyspaces
            if keyspace.index is None or keyspace.index.unique
        ]

    def choose(self, forced: Keyspace | None) -> Path:
        if forced is None:
            return self._cheapest(self._keyspaces)
        if not self._can_serve(forced):
            raise InvalidArgument(
                f"The index {forced.name} cannot be used: it leaves out rows with NULLs that the query may need."
            )
        return replace(self._cheapest([forced]), is_forced=True)

    def choose_again(self, path: Path, last_id: int) -> Path:
        """`path` was chosen when no index had an id above `last_id`. If it still wins, return that very one."""

        def loses_again(keyspace: Keyspace) -> bool:
            """No other index can pair with this one, or change its estimates."""
            index = keyspace.index
            if index is None or index.id > last_id or index.unique or keyspace.placed or keyspace.name == path.name:
                return False
            return self._table.positions[index.key[0].column_id] not in self._request.constraints

        best = self._cheapest([each for each in self._keyspaces if not loses_again(each)])
        return path if (best.name, best.rows) == (path.name, path.rows) else best

    def _cheapest(self, keyspaces: list[Keyspace]) -> Path:
        options: list[_Option] = []
        for keyspace in keyspaces:
            options += self._shapes(keyspace)
            if keyspace.index is not None and keyspace.index.unique and keyspace.index.kind is IndexKind.GLOBAL:
                options += self._local_first_lookups(keyspace, options[-1], keyspaces)
        return min(options, key=lambda option: option.cost_ms).path

    def _can_serve(self, keyspace: Keyspace) -> bool:
        index, table = keyspace.index, self._table
        return index is None or all(
            table.column(column_id).not_null or table.positions[column_id] in self._request.not_null
            for column_id in index.required_ids
        )

    def _key(self, keyspace: Keyspace) -> tuple[KeyPart, ...]:
        return tuple(KeyPart(self._table.positions[part.column_id], part.descending) for part in keyspace.key)

    def _shapes(self, keyspace: Keyspace) -> Iterator[_Option]:
        key, homes, trips_ms = self._key(keyspace), self._layout.homes, self._trips_ms
        pinned, at = self._request.match(key).equal, keyspace.placement_at

        def as_given(ranges: Sequence[KeyRange]) -> list[Span]:
            return [span for part in ranges for span in _spans(keyspace, part.prefix, part)]

        def in_placement(ranges: Sequence[KeyRange]) -> list[Span]:
            found = []
            for part in ranges:
                for home in homes:
                    if _admits(part, home.name):
                        for span in _spans(keyspace, part.prefix[1:], part if part.prefix else KeyRange()):
                            span.home = home
                            found.append(span)
            return found

        def each_placement(ranges: Sequence[KeyRange]) -> list[Span]:
            return [
                span for home in homes for part in ranges for span in _spans(keyspace, (home.name, *part.prefix), part)
            ]

        if not keyspace.placed:
            yield self._option(keyspace, Reach.DEFAULT, key, as_given, trips_ms[0])
        elif at is not None and pinned > at:
            yield self._option(keyspace, Reach.GIVEN, key, as_given, min(trips_ms))
        else:
            is_routed = keyspace.entity_parts is not None and pinned >= keyspace.entity_parts
            hit_rate = _LOCAL_HIT_RATE if is_routed and self._near_homes else 0
            trip_ms = hit_rate * min(trips_ms) + (1 - hit_rate) * max(trips_ms)
            yield self._option(keyspace, Reach.ROUTED if is_routed else Reach.ALL, key, as_given, trip_ms)
            if at == 0:
                yield self._option(keyspace, Reach.ALL, key[1:], each_placement, max(trips_ms), len(homes))
            elif keyspace.placement_column_id is not None:
                located = (KeyPart(self._table.positions[keyspace.placement_column_id]), *key[:at])
                if self._request.match(located).equal:
                    yield self._option(keyspace, Reach.GIVEN, located, in_placement, min(trips_ms))

    def _option(
        self,
        keyspace: Keyspace,
        reach: Reach,
        key: tuple[KeyPart, ...],
        to_spans: _ToSpans,
        trip_ms: float,
        seeks_per_range: int = 1,
    ) -> _Option:
        request, columns = self._request, self._columns
        match, order = request.match(key), self._key(keyspace)
        sought = [part.column for part in key[: match.equal + match.ranged]]
        if any(map(set(sought[: match.equal]).issuperset, self._unique_keys)):
            rows = likely_rows = float(match.seeks)
        else:
            likely_rows = self._sample.rows * self._share(keyspace, sought)
            # No estimate may make a seek look as good as that of a whole unique key.
            rows = min(max(likely_rows, 2.0 * match.seeks), self._sample.rows)
        order = tuple(
            KeyPart(
                part.column, part.descending, at in keyspace.late_null_parts and part.column not in request.not_null
            )
            for at, part in enumerate(order)
        )
        ordered = bool(request.order) and request.direction(order) != 0
        rows_read = rows
        if request.limited and (ordered or not request.order) and rows > _LIMITED_ROWS:
            # The fewer of its rows pass the filter, the more it must read to meet the LIMIT.
            passing = self._sample.rows * self._share(keyspace, list(request.constraints))
            rows_read = min(rows, _LIMITED_ROWS * max(rows / max(passing, 1), 1))
        fetch_ms = SEEK_MS if columns & ~keyspace.columns else 0
        if fetch_ms and self._table.placed and not keyspace.placed:
            # A mere guess at the rows is no reason to pass over an index that suits the query.
            is_guess = (self._survey is None or self._sample.is_tiny) and (sought or ordered)
            trip_ms = self._index_and_fetch_ms(1 if is_guess else likely_rows)
        row_ms = ROW_MS * (2 if request.order and not ordered else 1) + fetch_ms

        sifted = None if fetch_ms else self._sifted_column(key[: match.equal + match.ranged], rows_read)
        sifted_id = 0 if sifted is None else self._table.columns[sifted].id

        def scan(
            reader: Reader,
            ranges: Sequence[KeyRange],
            reverse: bool,
            hint: int | None,
            passing: Sequence[KeyRange] = (),
        ) -> Iterator[list[Row]]:
            wanted = to_spans(ranges)
            if keyspace.late_null_parts:
                wanted.sort(key=attrgetter("start"))
            # A profile counts the rows that are scanned, and so must see them all.
            sieve = _sieve(sifted_id, passing) if passing and reader.probes is None else None
            yield from reader.rows(keyspace, wanted, columns, ordered, reverse, hint or PAGE_ENTRIES, sieve)

        is_sorted = ordered or not keyspace.placed
        visit = self._visit(keyspace, reach, match.equal + match.ranged)
        order = order if is_sorted else ()
        path = Path(
            keyspace.name,
            scan,
            key,
            order,
            is_sorted,
            rows=rows,
            layout=self._row_layout,
            row_cost=1 + fetch_ms / ROW_MS,
            trip_cost=(trip_ms - min(self._trips_ms)) / ROW_MS,
            sieve=sifted,
            request=request,
            rows_read=rows_read,
            visit=visit,
        )
        return _Option(path, trip_ms + match.seeks * seeks_per_range * SEEK_MS + rows_read * row_ms)

    def _index_and_fetch_ms(self, rows: float) -> float:
        """The trips to a global index, and then to the placements of its rows.

        One row is often near, so is taken to cost no more than asking everywhere. Each further row makes it likelier
        that the farthest placement is needed too.
        """
        homes, trips_ms, survey = self._layout.homes, self._trips_ms, self._survey
        one_ms = min(trips_ms[0] + fmean(trips_ms), max(trips_ms))
        further_ms = {home: ms for home, ms in zip(homes, trips_ms, strict=True) if home.site != homes[0].site}
        far = [home for home in further_ms if home not in self._near_homes]
        if not any(survey is None or not survey.rows or survey.rows_by_placement.get(home.name) for home in far):
            return one_ms
        all_ms = trips_ms[0] + max(further_ms.values())
        chance_of_no_further: float = (1 - 1 / len(homes)) ** max(rows - 1, 0)
        return all_ms - (all_ms - one_ms) * chance_of_no_further

    def _sifted_column(self, sought: Sequence[KeyPart], rows_read: float) -> int | None:
        """Of the columns that are stored as integers and are not sought, the one that leaves the fewest rows."""
        if rows_read < _LEAST_SIFTED_ROWS:
            return None
        shares = {
            column: self._sample.share({column: constraint})
            for column, constraint in self._request.constraints.items()
            if self._table.columns[column].type.kind in _INTEGER_KINDS and all(p.column != column for p in sought)
        }
        return min(
            (column for column in shares if shares[column] <= _MAX_SIFTED_SHARE), key=shares.__getitem__, default=None
        )

    def _share(self, keyspace: Keyspace, sought: list[int]) -> float:
        """Estimate the share of the table's rows that a seek on these columns finds."""
        positions, sample = self._table.positions, self._sample
        constraints = {column: self._request.constraints[column] for column in sought}
        required = {positions[id_] for id_ in keyspace.index.required_ids} if keyspace.index else set()
        share = sample.share_not_null(required - constraints.keys())
        location = positions.get(keyspace.placement_column_id or 0, -1)
        if location in constraints and (points := constraints[location].points):
            share *= min(self._placement_share(points, constraints.pop(location).known), 1)
        return share * sample.share(constraints)

    def _placement_share(self, points: int, known: Sequence[KeyRange] | None) -> float:
        """A location that is a parameter is taken to be that of the placement nearest the caller."""
        survey, homes = self._survey, self._layout.homes
        if survey is None or not survey.rows or (known is None and points > 1):
            return points / len(homes)
        nearest = KeyRange((homes[self._trips_ms.index(min(self._trips_ms))].name,))
        ranges = [nearest] if known is None else known
        counts = survey.rows_by_placement
        # An empty placement will not stay so.
        return max(
            sum(counts[name] for name in counts if any(_admits(part, name) for part in ranges)) / survey.rows, 0.01
        )

    def _visit(self, keyspace: Keyspace, reach: Reach, seekable_parts: int) -> Visit:
        return Visit(keyspace, reach, seekable_parts, bool(self._columns & ~keyspace.columns))

    def _local_first_lookups(self, unique: Keyspace, fallback: _Option, keyspaces: list[Keyspace]) -> list[_Option]:
        unique_ids = [part.column_id for part in unique.key]
        if not self._near_homes or self._request.match(fallback.path.key).equal < len(unique_ids):
            return []
        options = []
        for local in keyspaces:
            local_ids = [part.column_id for part in local.key[1 : len(unique_ids) + 1]]
            if local.placed and local.placement_at == 0 and {*local_ids} == {*unique_ids}:
                path = self._local_first(local, unique, records.picker(list(map(unique_ids.index, local_ids))))
                path = replace(path, trip_cost=(1 - _LOCAL_HIT_RATE) * fallback.path.trip_cost)
                join_ms = SEEK_MS if self._columns & ~local.columns else 0
                options.append(_Option(path, min(self._trips_ms) + join_ms + (1 - _LOCAL_HIT_RATE) * fallback.cost_ms))
        return options

    def _local_first(self, local: Keyspace, unique: Keyspace, reorder: Callable[[Row], Row]) -> Path:
        near_homes, name = self._near_homes, f"{local.name} nearby, then {unique.name}"
        assert unique.index is not None
        columns = self._columns | records.column_set([*(p.column_id for p in unique.key), *unique.index.required_ids])

        def note(reader: Reader, hits: int, fallbacks: int) -> None:
            if reader.probes is not None:
                before = reader.probes.get(scan, (0, 0))
                reader.probes[scan] = before[0] + hits, before[1] + fallbacks

        def scan(reader: Reader, ranges: Sequence[KeyRange], reverse: bool, hint: int | None) -> Iterator[list[Row]]:
            # Lists that are too long to multiply out come as wider ranges, which only the global index can answer.
            values = [reorder(part.prefix) for part in ranges if len(part.prefix) == len(unique.key)]
            down = partitions_down(reader.ledger)
            places = [home.name for home in near_homes if home.site.partition not in down]
            nearby = [spans.under(local, (place, *value)) for place in places for value in values]
            hits: set[bytes] = set()
            for _, found in reader.read(local, spans.in_order(nearby), columns):
                # A row that a filtered index leaves out is not held to be unique.
                if unique_rows := list(filter(unique.includes, found)):
                    hits.update(map(unique.key_of, unique_rows))
                    note(reader, len(unique_rows), 0)
                    yield unique_rows
            if len(hits) < len(ranges):
                note(reader, 0, 1)
                lookups = spans.in_order(span for part in ranges for span in _spans(unique, part.prefix, part))
                for _, found in reader.read(unique, [span for span in lookups if span.start not in hits], columns):
                    yield found

        key = self._key(unique)
        near, far = self._visit(local, Reach.NEARBY, len(key) + 1), self._visit(unique, Reach.DEFAULT, len(key))
        rows = self._request.match(key).seeks
        return Path(
            name,
            scan,
            key,
            rows=rows,
            layout=self._row_layout,
            request=self._request,
            rows_read=rows,
            visit=near,
            fallback=far,
        )


def _sieve(column_id: int, passing: Sequence[KeyRange]) -> Sieve:
    """From the least value of the first range to the greatest of the last. An open or NULL end bounds nothing."""

    def end(part: KeyRange, bound: Bound | None, unbounded: int) -> int:
        value = part.prefix[0] if part.prefix else None if bound is None else bound.value
        return unbounded if value is None else int(min(max(value, INT64_MIN), INT64_MAX))

    return column_id, end(passing[0], passing[0].low, INT64_MIN), end(passing[-1], passing[-1].high, INT64_MAX)


def _admits(part: KeyRange, name: str) -> bool:
    """Whether a range has keys that begin with a placement's name."""
    if part.prefix:
        return bool(part.prefix[0] == name)
    low, high = part.low, part.high
    is_past_low = low is None or low.value is None or low.value < name or (low.inclusive and low.value == name)
    return is_past_low and (high is None or name < high.value or (high.inclusive and high.value == name))


def _spans(keyspace: Keyspace, prefix: Row, bounds: KeyRange) -> list[Span]:
    """In a range NULL is the least value, which it may not be in the keyspace."""
    low, high = bounds.low, bounds.high
    if low is None and high is None:
        return [spans.under(keyspace, prefix)]
    if len(prefix) not in keyspace.late_null_parts:
        return [_between(keyspace, prefix, low, high)]
    is_from_least = low is None or low.value is None
    found = [spans.under(keyspace, (*prefix, None))] if is_from_least and (low is None or low.inclusive) else []
    if high is None or high.value is not None:
        found.append(_between(keyspace, prefix, None if is_from_least else low, high or Bound(None, False)))
    return found


def _between(keyspace: Keyspace, prefix: Row, first: Bound | None, last: Bound | None) -> Span:
    if keyspace.descending[len(prefix)]:
        first, last = last, first
    return spans.between(
        keyspace,
        prefix if first is None else (*prefix, first.value),
        first is None or first.inclusive,
        prefix if last is None else (*prefix, last.value),
        last is None or last.inclusive,
    )
