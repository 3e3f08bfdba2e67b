"""The changes that a transaction has made and not yet committed.

A client may change rows as it reads a query's stream. So edits are numbered by statement, and a query sees those of the
statements that had ended when it began.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Any, Final, final

from placemat.spanner.data import records, spans
from placemat.spanner.data.layout import Layout, Shard
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.spans import Page
from placemat.spanner.schema.model import Column, Table
from placemat.sql.catalog import Row
from placemat.sql.values.times import TIMESTAMP_MAX

COMMIT_TIMESTAMP: Final = TIMESTAMP_MAX + 1
"""Stands for the commit timestamp until there is one. It is an int, so that it can be part of a key meanwhile."""
DEFAULT: Final = object()
"""Stands for the keyword in the values that DML writes."""
EVERY_STATEMENT: Final = 1 << 60
"""What a write reads up to, as its checks must see its own edits."""


@final
class Edit:
    def __init__(self, row: Row | None, columns: int, is_new: bool) -> None:
        self.row = row
        """None deletes."""
        self.columns = columns
        """Unless it is all of them, other transactions may yet change the rest, so only these values of `row` count."""
        self.is_new = is_new
        """The key is known not to be stored, and locks keep it so."""
        self.statement = 0
        self.earlier: Edit | None = None
        """What the key had before that statement."""

    def as_of(self, statement: int) -> "Edit | None":
        edit: Edit | None = self
        while edit is not None and edit.statement > statement:
            edit = edit.earlier
        return edit

    def applied_to(self, stored: Row | None) -> Row | None:
        if self.columns == ALL_COLUMNS or self.row is None or stored is None:
            return self.row
        return records.overwrite(stored, self.row, self.columns)


class ShardEdits:
    def __init__(self) -> None:
        self.by_key: dict[bytes, Edit] = {}
        self._sorted_keys: list[bytes] | None = None  # Kept only once a scan has needed it.
        self._has_partial = False

    def set(self, key: bytes, edit: Edit | None) -> None:
        if edit is None:
            del self.by_key[key]
            self._sorted_keys = None
            return
        if self._sorted_keys is not None and key not in self.by_key:
            insort(self._sorted_keys, key)
        self.by_key[key] = edit
        self._has_partial |= edit.columns != ALL_COLUMNS

    def columns_by_key(self) -> dict[bytes, int]:
        if self._has_partial:
            return {key: edit.columns for key, edit in self.by_key.items()}
        return dict.fromkeys(self.by_key, ALL_COLUMNS)

    def over_rows(self, keys: list[bytes], stored: list[Row | None], statement: int) -> list[Row | None]:
        edits = self._as_of(statement, keys)
        return [edits[key].applied_to(row) if key in edits else row for key, row in zip(keys, stored, strict=True)]

    def over_pages(
        self, pages: Iterator[Page], start: bytes, end: bytes, reverse: bool, statement: int
    ) -> Iterator[Page]:
        """Lay the edits up to a statement over a scan of what is stored."""
        if self._sorted_keys is None:
            self._sorted_keys = sorted(self.by_key)
        inside = self._sorted_keys[bisect_left(self._sorted_keys, start) : bisect_left(self._sorted_keys, end)]
        edits = self._as_of(statement, inside[::-1] if reverse else inside)
        if not edits:
            return pages
        replaced = {key: edit.row for key, edit in edits.items() if edit.columns == ALL_COLUMNS}

        def others() -> Iterator[Page]:
            for page in pages:
                yield from spans.page_of(
                    (key, edits[key].applied_to(row) if key in edits else row)
                    for key, row in zip(*page, strict=True)
                    if key not in replaced
                )

        return spans.merge([others(), spans.page_of(replaced.items())], reverse)

    def _as_of(self, statement: int, keys: list[bytes]) -> dict[bytes, Edit]:
        found: dict[bytes, Edit] = {}
        for key in keys:
            if key in self.by_key and (edit := self.by_key[key].as_of(statement)) is not None:
                found[key] = edit
        return found


class Edits:
    def __init__(self) -> None:
        self.by_shard: dict[Shard, ShardEdits] = {}
        self.stamped_columns: dict[int, int] = {}
        """By table id, the columns that hold `COMMIT_TIMESTAMP` in some row. It is replaced, never modified."""
        self.stamped_by_ended_statements = self.stamped_columns
        self.moves: set[tuple[str, str, str]] = set()
        """Each table whose rows have changed placement, with from where to where. Only the adviser looks."""
        self.statements_ended = 0
        self._is_watched = True
        self._undo: list[tuple[ShardEdits, bytes, Edit | None]] | None = None

    def put(self, shard: Shard, key: bytes, row: Row | None, columns: int = ALL_COLUMNS, is_new: bool = False) -> None:
        """Change a row, as the transaction sees it: `is_new` says that it sees none under this key."""
        edits = self.by_shard.get(shard)
        if edits is None:
            edits = self.by_shard[shard] = ShardEdits()
        earlier = edits.by_key.get(key)
        edit = Edit(row, columns, is_new) if earlier is None else Edit(row, columns | earlier.columns, earlier.is_new)
        edit.statement = self.statements_ended + 1
        if earlier is not None:
            edit.earlier = before = earlier.as_of(self.statements_ended)
            if before is not None and not self._is_watched:
                before.earlier = None
        if self._undo is not None:
            self._undo.append((edits, key, earlier))
        edits.set(key, edit)

    def note_stamps(self, table: Table, column: Column, values: Sequence[Any]) -> None:
        if column.allow_commit_timestamp and COMMIT_TIMESTAMP in values:
            stamped = self.stamped_columns
            self.stamped_columns = stamped | {table.id: stamped.get(table.id, 0) | 1 << column.id}

    def move_to(self, layout: Layout) -> None:
        """Carry on under a later version of the schema, in which the edited tables are as they were."""
        self.by_shard = {layout.counterpart(shard): edits for shard, edits in self.by_shard.items()}

    def begin_statement(self, is_watched: bool) -> None:
        """Unless it `is_watched` by a query that is still running, it lets go of the edits that no new one can see."""
        self._is_watched = is_watched
        self._undo = []

    def end_statement(self, has_failed: bool) -> None:
        """Take back whatever was done since `begin_statement`, if it has failed."""
        if has_failed:
            for edits, key, earlier in reversed(self._undo or []):
                edits.set(key, earlier)
            self.by_shard = {shard: edits for shard, edits in self.by_shard.items() if edits.by_key}
            self.stamped_columns = self.stamped_by_ended_statements
        self.stamped_by_ended_statements = self.stamped_columns
        self._undo, self._is_watched = None, True
        self.statements_ended += 1

    def stamped(self, commit_micros: int) -> dict[Shard, dict[bytes, Edit]]:
        """Return the edits with the commit timestamp filled in, in their keys too."""
        final: dict[Shard, dict[bytes, Edit]] = {}
        for shard, edits in self.by_shard.items():
            if shard.keyspace.table_id not in self.stamped_columns:
                final[shard] = edits.by_key
                continue
            final[shard] = {}
            for key, edit in edits.by_key.items():
                if edit.row is not None and COMMIT_TIMESTAMP in edit.row:
                    row = tuple(
                        [
                            commit_micros * 1000 if value == COMMIT_TIMESTAMP and type(value) is int else value
                            for value in edit.row
                        ]
                    )
                    key, edit = shard.keyspace.key_of(row), Edit(row, edit.columns, edit.is_new)
                final[shard][key] = edit
        return final
