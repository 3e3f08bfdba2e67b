"""A table in SQL: the column `_key`, and for each family a map from qualifier to value."""

from collections.abc import Iterable, Iterator
from functools import partial

from placemat.bigtable.query.projection import Projection
from placemat.bigtable.query.sources import ReadSpans, Source
from placemat.bigtable.query.temporal import NEWEST, Versions
from placemat.bigtable.rows.layout import END_OF_TABLE, Span, is_wide, span_of_key
from placemat.bigtable.tables import Table
from placemat.sql.catalog import Column, KeyRange, Read, Row
from placemat.sql.types import BYTES, TIMESTAMP, array_of, map_of, struct_of
from placemat.storage import keys

KEY_COLUMN = 0

_NEWEST_VALUES = map_of(BYTES, BYTES)
_HISTORIES = map_of(BYTES, array_of(struct_of([("timestamp", TIMESTAMP), ("value", BYTES)])))


class TableSource(Source):
    def __init__(self, table: Table, families: Iterable[str], versions: Versions = NEWEST) -> None:
        self.families = tuple(sorted(families))
        self._schema = table.schema
        self._versions = versions
        family_type = _HISTORIES if versions.with_history else _NEWEST_VALUES
        columns = [Column("_key", BYTES, nullable=False)]
        columns += [Column(family, family_type, nullable=False, by_entry=True) for family in self.families]
        super().__init__(table.name.rpartition("/")[2], table.schema.id, table, columns, [KEY_COLUMN])

    def is_current(self) -> bool:
        return self.table.schema is self._schema and self.table.replicas[0].rows.gone is None

    def span_of(self, key_range: KeyRange) -> Span:
        if key_range.prefix:
            return span_of_key(key_range.prefix[0])
        low, high = key_range.low, key_range.high
        start = b"" if low is None else low.value if low.inclusive else keys.successor(low.value)
        end = END_OF_TABLE if high is None else keys.successor(high.value) if high.inclusive else high.value
        return start, end

    def projection(self, reads: Iterable[Read]) -> Projection:
        names = [None, *(family.encode() for family in self.families)]
        return Projection([(names[read.column], read.entry) for read in reads])

    def reader(self, reads: tuple[Read, ...]) -> tuple[tuple[Read, ...], ReadSpans]:
        layout = tuple(dict.fromkeys(reads))
        return layout, partial(self._read, self.projection(layout))

    def _read(
        self, projection: Projection, cluster_index: int, spans: list[Span], reverse: bool, first_limit: int
    ) -> Iterator[tuple[list[Row], bytes]]:
        replica = self.table.replicas[cluster_index]
        rows, versions = replica.rows, self._versions
        is_temporal = versions != NEWEST
        for entries in rows.scan(spans, reverse, first_limit):
            retention, now_micros = replica.retention, replica.clock.now_micros()
            needs_cells = is_temporal or retention.hides_cells
            batch: list[Row] = []
            for store_key, stored in entries:
                row_key = rows.row_key(store_key)
                if not needs_cells and not is_wide(stored):
                    batch.append(projection.of_stored(row_key, stored))
                    continue
                cells = retention.visible(rows.cells(row_key, stored), now_micros)
                if is_temporal:
                    cells = versions.within(cells)
                if cells and versions.with_history:
                    batch.append(projection.with_history(row_key, cells, versions.latest_n))
                elif cells:
                    batch.append(projection.of_cells(row_key, cells))
                if batch and is_wide(stored):  # A page of these could be gigabytes.
                    yield batch, row_key
                    batch = []
            if batch:
                yield batch, row_key
