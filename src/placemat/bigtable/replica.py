"""One table on one cluster: its rows, the writer that changes them, and the log of those changes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import final

from placemat.bigtable.changelog import ChangeLog
from placemat.bigtable.edits import (
    STAMP_BYTES,
    TOKEN,
    CommitClock,
    Drop,
    Edit,
    Effect,
    RowChange,
    commit_of,
    last_stamp,
)
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.filters import Filter
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import WHOLE_TABLE, Rows, Span, is_wide, stored_bytes
from placemat.bigtable.rows.partial import needed_cells
from placemat.bigtable.schema import Cluster, TableSchema
from placemat.bigtable.writes.aggregates import KINDS, Aggregate
from placemat.bigtable.writes.marks import Marks
from placemat.bigtable.writes.mutations import CollectGarbage, Replicate, RowWrite
from placemat.bigtable.writes.rules import TableRules
from placemat.bigtable.writes.writer import Writer
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES, Batch, Entry, Store, first_entry, pages

Row = tuple[bytes, list[Cell]]

_SAMPLE_EVERY_BYTES = 8 << 20


@final
class RowPage:
    """The entries of some rows, with the rules and the time at which they were read.

    The rules are kept because a sweep may lift them while the caller holds up the scan.
    """

    def __init__(self, rows: Rows, entries: list[Entry], retention: Retention, now_micros: int) -> None:
        self.entries = entries
        self.retention = retention
        self.now_micros = now_micros
        self._rows = rows

    def visible(self, row_key: bytes, stored: bytes) -> list[Cell]:
        return self.without_garbage(self._rows.cells(row_key, stored))

    def needed_by(self, row_filter: Filter, row_key: bytes, families: Iterable[bytes]) -> list[Cell]:
        """At least the visible cells of a wide row that bear on a filter's output."""

        def is_enough(leading: list[Cell]) -> bool:
            return row_filter.is_decided_by(row_key, self.without_garbage(leading))

        columns, versions = row_filter.columns_needed(families), row_filter.versions_needed()
        return self.without_garbage(needed_cells(self._rows, row_key, columns, versions, is_enough))

    def without_garbage(self, cells: list[Cell]) -> list[Cell]:
        return self.retention.visible(cells, self.now_micros) if self.retention.hides_cells else cells


class Replica:
    def __init__(
        self,
        schema: TableSchema,
        cluster: Cluster,
        store: Store,
        clock: Clock,
        commit_clock: CommitClock,
        log: ChangeLog | None = None,
    ) -> None:
        self.cluster = cluster
        self.store = store
        self.clock = clock
        self.rows = Rows(store, schema.id)
        self.log = log or ChangeLog(store, schema.id)
        self.writer = Writer(self.rows, self.log, _rules_of(schema), clock, commit_clock)
        self.retention = self.writer.rules.retention
        commit_clock.observe(self.log.last_commit_micros)
        if folded := store.get(self.rows.folded_key):
            commit_clock.observe(commit_of(folded)[0])

    def adopt(self, schema: TableSchema) -> None:
        """Switch to a new schema. A write that was checked against the old one may still be under way."""
        self.writer.rules = _rules_of(schema)
        self.retention = self.writer.rules.retention
        for handover in self.log.handovers:
            handover.clear()  # Its rows may hold cells that only the former rules hid.
        self.log.changed.notify_all()  # Views keep track of when cells age out.

    def set_replicated(self, is_replicated: bool) -> None:
        if is_replicated != (self.writer.marks is not None):
            self.writer.exclusively(partial(self.switch_marks, is_replicated))

    def receive(self, effects: list[Effect]) -> None:
        """Apply what other clusters did. Whatever lies between two drops is one commit."""
        changes: dict[bytes, list[RowChange]] = {}
        for effect in effects:
            if isinstance(effect, Drop):
                self._receive_rows(changes)
                changes = {}
                self.writer.drop(effect.span, effect.stamp)
            else:
                changes.setdefault(effect.row_key, []).append(effect)
        self._receive_rows(changes)

    def unfolded(self) -> Iterator[list[Effect]]:
        """Yield, in batches of whole rows, all that this replica holds and another might not."""
        marks = self.writer.marks
        assert marks is not None
        start: bytes | None = b""
        while start is not None:
            effects, start = self.writer.exclusively(partial(marks.unfolded, self.writer.rules, start))
            yield effects
        prefix = self.rows.tokens_prefix
        for entries in pages(self.store, prefix, keys.prefix_end(prefix)):
            tokens: list[Effect] = []
            for key, stamp in entries:
                if stamp > marks.folded:
                    row_key, token = keys.decode(key, len(prefix))
                    tokens.append(RowChange(row_key, False, [Edit(TOKEN, stamp, value=token)]))
            yield tokens

    def has_marks(self) -> bool:
        prefix = self.rows.marks_prefix
        return first_entry(self.store, prefix, keys.prefix_end(prefix)) is not None

    def fold(self, through: bytes) -> None:
        """Delete the marks up to a stamp that every cluster has passed."""
        if self.writer.marks is not None:
            self.writer.exclusively(partial(self.writer.marks.begin_folding, through))
            self._delete_stamped(self.rows.marks_prefix, through)

    def reclaim_tokens(self, through: bytes) -> None:
        self._delete_stamped(self.rows.tokens_prefix, through)

    def pages(self, spans: list[Span], reverse: bool = False, first_limit: int = PAGE_ENTRIES) -> Iterator[RowPage]:
        for entries in self.rows.scan(spans, reverse, first_limit):
            yield RowPage(self.rows, entries, self.retention, self.clock.now_micros())

    def read(
        self, spans: list[Span], reverse: bool = False, first_limit: int = PAGE_ENTRIES, meant_for: Filter | None = None
    ) -> Iterator[list[Row]]:
        """Yield the rows in sorted, separate spans, in batches that may be empty.

        Garbage is left out, and so may be the cells that do not bear on the filter that the rows are `meant_for`.
        """
        for page in self.pages(spans, reverse, first_limit):
            batch: list[Row] = []
            for store_key, stored in page.entries:
                row_key = self.rows.row_key(store_key)
                if meant_for is not None and is_wide(stored):
                    cells = page.needed_by(meant_for, row_key, self.writer.rules.families)
                else:
                    cells = page.visible(row_key, stored)
                if cells:
                    batch.append((row_key, cells))
                if is_wide(stored):  # A page of these could be gigabytes.
                    yield batch
                    batch = []
            yield batch

    def sweep(self) -> None:
        """Rewrite each row that holds garbage."""
        for page in self.pages([WHOLE_TABLE]):
            writes: list[RowWrite] = []
            for store_key, stored in page.entries:
                row_key = self.rows.row_key(store_key)
                cells = self.rows.cells(row_key, stored)
                if len(page.without_garbage(cells)) < len(cells):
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
                    offset_bytes += stored_bytes(stored)
            yield boundary, offset_bytes
            start = boundary

    def switch_marks(self, is_replicated: bool) -> None:
        """Like `set_replicated`, while nothing else is writing."""
        if is_replicated:
            self.writer.marks = Marks(self.rows, self.cluster.number, self.log.last_commit_micros)
            return
        if self.has_marks():
            batch = Batch()
            batch.delete_range(self.rows.marks_prefix, keys.prefix_end(self.rows.marks_prefix))
            self.store.commit(batch)
        self.writer.marks = None

    def _receive_rows(self, changes: dict[bytes, list[RowChange]]) -> None:
        if changes:
            self.writer.write([Replicate(row_key, of_row) for row_key, of_row in changes.items()])

    def _delete_stamped(self, prefix: bytes, through: bytes) -> None:
        start: bytes | None = prefix
        while start is not None:
            start = self.writer.exclusively(partial(self._delete_page, start, keys.prefix_end(prefix), through))
            fibers.checkpoint()

    def _delete_page(self, start: bytes, end: bytes, through: bytes) -> bytes | None:
        page = self.store.scan(start, end, False, 4 * PAGE_ENTRIES)
        batch = Batch()
        for key, value in page.entries:
            if value[:STAMP_BYTES] <= through:
                batch.delete(key)
        if batch.writes:
            self.store.commit(batch)
        return page.rest


def _rules_of(schema: TableSchema) -> TableRules:
    families: dict[bytes, Aggregate | None] = {
        name.encode(): KINDS[family.aggregate](family.input_type) if family.aggregate else None
        for name, family in schema.writable_families().items()
    }
    emptied = {name.encode(): last_stamp(micros) for name, micros in schema.emptied_micros.items()}
    remade = frozenset(name.encode() for name in schema.families).difference(families)
    return TableRules(families, schema.granularity_micros, schema.retention(), emptied, remade)
