"""One table on one cluster: its rows, the writer that changes them, and the log of those changes."""

from collections.abc import Iterator

from placemat.bigtable.changelog import ChangeLog
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.layout import WHOLE_TABLE, Rows, Span, is_wide
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.writes.mutations import CollectGarbage, RowWrite, TableRules
from placemat.bigtable.writes.writer import Writer
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.storage.store import PAGE_ENTRIES, Store

Row = tuple[bytes, list[Cell]]

_SAMPLE_EVERY_BYTES = 8 << 20


class Replica:
    def __init__(self, schema: TableSchema, cluster: Cluster, store: Store, clock: Clock) -> None:
        self.cluster = cluster
        self.store = store
        self.clock = clock
        self.rows = Rows(store, schema.id)
        self.log = ChangeLog(store, schema.id)
        self.writer = Writer(self.rows, self.log, _rules_of(schema), clock)
        self.retention = self.writer.rules.retention

    def adopt(self, schema: TableSchema) -> None:
        """Switch to a new schema, and return once no write that was checked against the old one is under way."""
        self.writer.rules = _rules_of(schema)
        self.retention = self.writer.rules.retention
        self.log.changed.notify_all()  # Views keep track of when cells age out.
        self.writer.wait_for_earlier_writes()

    def read(self, spans: list[Span], reverse: bool = False, first_limit: int = PAGE_ENTRIES) -> Iterator[list[Row]]:
        """Yield the rows in sorted, separate spans, in batches that may be empty. Garbage is left out."""
        for entries in self.rows.scan(spans, reverse, first_limit):
            # Taken as the entries were, since a sweep may lift its rules while the caller holds up the scan.
            retention = self.retention
            now_micros = self.clock.now_micros()
            batch: list[Row] = []
            for store_key, stored in entries:
                row_key = self.rows.row_key(store_key)
                cells = self.rows.cells(row_key, stored)
                if retention.hides_cells:
                    cells = retention.visible(cells, now_micros)
                if cells:
                    batch.append((row_key, cells))
                if is_wide(stored):  # A page of these could be gigabytes.
                    yield batch
                    batch = []
            yield batch

    def sweep(self) -> None:
        """Rewrite each row that holds garbage."""
        for entries in self.rows.scan([WHOLE_TABLE]):
            now_micros = self.clock.now_micros()
            writes: list[RowWrite] = []
            for store_key, stored in entries:
                row_key = self.rows.row_key(store_key)
                cells = self.rows.cells(row_key, stored)
                if len(self.retention.visible(cells, now_micros)) < len(cells):
                    writes.append(CollectGarbage(row_key))
                    if is_wide(stored):
                        self.writer.write([writes.pop()])
            if writes:
                self.writer.write(writes)

    def sample(self, span: Span, splits: tuple[bytes, ...]) -> Iterator[tuple[bytes, int]]:
        """Yield keys that cut a span into parts of similar size, each with the bytes before it, and last its end.

        The sorted `splits` that lie inside the span are among them.
        """
        start, end = span
        offset_bytes = 0
        for boundary in [split for split in splits if start < split < end] + [end]:
            sampled_at_bytes = offset_bytes
            for entries in self.rows.scan([(start, boundary)]):
                for store_key, stored in entries:
                    if offset_bytes - sampled_at_bytes >= _SAMPLE_EVERY_BYTES:
                        yield self.rows.row_key(store_key), offset_bytes
                        sampled_at_bytes = offset_bytes
                    offset_bytes += len(stored)
                    if is_wide(stored):
                        offset_bytes += sum(len(piece) for _, piece in self.rows.pieces(self.rows.row_key(store_key)))
                        fibers.checkpoint()
            yield boundary, offset_bytes
            start = boundary


def _rules_of(schema: TableSchema) -> TableRules:
    return TableRules(schema.writable_families(), schema.granularity_micros, schema.retention())
