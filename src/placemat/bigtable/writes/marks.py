"""All the marks of one replica of a replicated table. `journal` says what they are for.

    table id, "m", 00, stamp        the tombstone of a range of rows
    table id, "m", row key, ...     a row's marks (see `row_marks`)
    table id, "f"                   the stamp up to which marks have been folded

A mark is folded, which is to say deleted, once every cluster has passed its edit. So the marks are a compacted log of
whatever some cluster may lack, and a cluster that has lost its place in the change log is brought up to date from them.
Everything here runs inside the writer's queue.
"""

from collections.abc import Iterator
from itertools import groupby

from placemat.bigtable.edits import STAMP_BYTES, Drop, Edit, Effect, RowChange, commit_of, last_stamp
from placemat.bigtable.rows.layout import END_OF_TABLE, Rows, Span
from placemat.bigtable.writes.draft import Draft
from placemat.bigtable.writes.journal import Commit, Journal
from placemat.bigtable.writes.row_marks import PACK, RowMarks
from placemat.bigtable.writes.rules import TableRules
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import PAGE_BYTES, Batch, first_entry, pages


class Marks:
    def __init__(self, rows: Rows, origin: int, last_commit_micros: int) -> None:
        self._rows = rows
        self._store = rows.store
        self._origin = origin
        self._prefix = rows.marks_prefix
        self._drops_prefix = rows.marks_prefix + b"\x00"
        self._newest = last_stamp(last_commit_micros)
        self.folded = self._store.get(rows.folded_key) or b""
        self._drops = [
            Drop(tuple(keys.decode(mark, STAMP_BYTES)), mark[:STAMP_BYTES])
            for entries in pages(self._store, self._drops_prefix, keys.prefix_end(self._drops_prefix))
            for _, mark in entries
        ]

    def begin(self, commit_micros: int, rules: TableRules) -> Commit:
        return Commit(commit_micros, self._origin, rules, self.folded, self._drops)

    def open_journals(self, commit: Commit, drafts: list[Draft]) -> None:
        prefixes = [self._rows.marks_of(draft.row_key) for draft in drafts]
        for at, pack in enumerate(self._store.get_many([prefix + PACK for prefix in prefixes])):
            drafts[at].journal = Journal(commit, RowMarks(self._store, prefixes[at], pack, self.folded), self._newest)

    def save(self, batch: Batch, journal: Journal) -> None:
        journal.marks.save(batch)
        self._newest = max(self._newest, journal.newest)

    def is_news(self, drop: Drop) -> bool:
        return drop.stamp > self.folded and drop not in self._drops

    def drop(self, batch: Batch, commit: Commit, drop: Drop) -> None:
        """Add to a batch that clears the span's rows: its tombstone, and the rows' later edits all over again."""
        rows = self._rows
        batch.delete_range(rows.marks_of(drop.span[0]), rows.marks_of(drop.span[1]))
        batch.put(self._drops_prefix + drop.stamp, drop.stamp + keys.encode(drop.span))
        if drop.stamp < self._newest:
            for row_key, edits in self._unfolded_rows(commit, drop.span):
                draft = Draft(rows, row_key, rows.store_key(row_key), None)
                journal = Journal(commit, RowMarks(None, rows.marks_of(row_key), None, b""), b"")
                for edit in edits:
                    if edit.stamp > drop.stamp:
                        journal.apply(draft, edit)
                draft.save(batch)
                journal.marks.save(batch)
        self._newest = max(self._newest, drop.stamp)

    def dropped(self, drop: Drop) -> None:
        """The batch of `drop` has been committed."""
        self._drops.append(drop)

    def unfolded(self, rules: TableRules, start: bytes) -> tuple[list[Effect], bytes | None]:
        """The marked edits of some rows from `start` on, with the drops if first. Also where to go on, or None."""
        effects: list[Effect] = [] if start else [*self._drops]
        size_bytes = 0
        for row_key, edits in self._unfolded_rows(self.begin(0, rules), (start, END_OF_TABLE)):
            for _, together in groupby(edits, lambda edit: commit_of(edit.stamp)):
                effects.append(RowChange(row_key, False, list(together)))
            size_bytes += sum(len(row_key) + len(edit.qualifier) + len(edit.value) + STAMP_BYTES for edit in edits)
            if size_bytes > PAGE_BYTES:
                return effects, keys.successor(row_key)
        return effects, None

    def begin_folding(self, through: bytes) -> None:
        """Ignore edits up to this stamp from now on, as the marks that would show them to be old are about to go."""
        batch = Batch()
        batch.put(self._rows.folded_key, max(through, self.folded))
        self._store.commit(batch)
        self.folded = max(through, self.folded)
        self._drops = [drop for drop in self._drops if drop.stamp > through]

    def _unfolded_rows(self, commit: Commit, span: Span) -> Iterator[tuple[bytes, list[Edit]]]:
        rows = self._rows
        start, end = rows.marks_of(span[0]), rows.marks_of(span[1])
        while entry := first_entry(self._store, start, end):
            row_key, _ = keys.decode_part(entry[0], len(self._prefix))
            store_key = rows.store_key(row_key)
            draft = Draft(rows, row_key, store_key, self._store.get(store_key))
            self.open_journals(commit, [draft])
            assert draft.journal is not None
            yield row_key, draft.journal.unfolded(draft)
            start = keys.prefix_end(rows.marks_of(row_key))
            fibers.share_time()
