"""Turns one statement, or the mutations of one commit, into edits of rows, routing entries and index entries.

Rows change at once, in the order given, so a parent must come before its child. Indexes follow in `finish`, from the
difference between each row before the first change and after the last. Two rows may therefore swap their unique
values within a commit, and a row that ends as it began costs its indexes nothing.

Whatever a change depends on is read through the transaction, and so is locked: the row's existence, its parent's, the
other columns of each index that it touches, and the absence of a unique value. An update of an unindexed column reads
nothing but existence, which is why it conflicts with no writer of another column and stays in its row's partition.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Final

from msgspec import Struct

from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.data import records, spans
from placemat.spanner.data.constraints import check_key_sizes, check_values, describe_key
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, Edits
from placemat.spanner.data.layout import Home, Keyspace, Shard, is_entity_table
from placemat.spanner.data.reader import Located, Reader
from placemat.spanner.data.records import ALL_COLUMNS, EXISTENCE
from placemat.spanner.data.spans import Span
from placemat.spanner.schema.model import Column, Interleave, Table
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

MAX_MUTATIONS: Final = 80_000


class WriteKind(Enum):
    INSERT = "insert"
    INSERT_OR_IGNORE = "insert_or_ignore"
    INSERT_OR_UPDATE = "insert_or_update"
    REPLACE = "replace"
    UPDATE = "update"


class Write(Struct):
    kind: WriteKind
    table: Table
    columns: Sequence[Column]
    values: list[Row]


class Delete(Struct):
    table: Table
    spans: list[Span]


Mutation = Write | Delete


class Changed(Struct, gc=False):
    """A row as a mutation left it, or as it was before a delete."""

    row: Row
    existed: bool


class Writer:
    def __init__(self, reader: Reader, edits: Edits, now_micros: int, max_mutations: int) -> None:
        self.mutation_count = 0
        self._reader = reader
        self._layout = reader.layout
        self._edits = edits
        self._now_micros = now_micros
        self._max_mutations = max_mutations
        # For each index, by the row's key: the row before, and the row after.
        self._differences: dict[Keyspace, dict[bytes, tuple[Located | None, Located | None]]] = {}

    def apply(self, mutation: Mutation, returned_columns: int = 0) -> list[Changed]:
        table = mutation.table
        if table.managed:
            raise FailedPrecondition(f"{table.name} is the managed root placement table, and cannot be written.")
        keyspace = self._layout.rows(table)
        if isinstance(mutation, Delete):
            self._count(len(mutation.spans))
            return self._delete(keyspace, mutation.spans, returned_columns)
        self._count(len(mutation.columns) * len(mutation.values))
        rows = self._widen(mutation, keyspace)
        assigned = records.column_set(column.id for column in mutation.columns if column not in table.key_columns)
        changed: list[Changed] = []
        # Rows are looked up a batch at a time, so a key that comes again must start a new batch.
        batch: dict[bytes, Row] = {}
        for row in rows:
            key = keyspace.key_of(row)
            if key in batch or len(batch) == PAGE_ENTRIES:
                changed += self._write(keyspace, mutation.kind, batch, assigned, returned_columns)
                batch = {}
                fibers.checkpoint()
            batch[key] = row
        return changed + self._write(keyspace, mutation.kind, batch, assigned, returned_columns)

    def finish(self) -> None:
        """Bring the indexes up to date."""
        for index, differences in self._differences.items():
            added: dict[Shard, list[tuple[bytes, Row]]] = {}
            for position, (before, after) in enumerate(differences.values(), 1):
                old, new = self._entry(index, before), self._entry(index, after)
                if old is not None and new is not None and old[:2] == new[:2]:
                    if index.record_of(old[2], 0) != index.record_of(new[2], 0):
                        self._edits.put(*new)
                        self.mutation_count += 1
                else:
                    if old is not None:
                        self._edits.put(old[0], old[1], None)
                        self.mutation_count += 1
                    if new is not None:
                        added.setdefault(new[0], []).append(new[1:])
                if position % PAGE_ENTRIES == 0:
                    fibers.checkpoint()
            for shard, entries in added.items():
                self._add_entries(shard, entries)
        self._count(0)

    def _count(self, mutations: int) -> None:
        self.mutation_count += mutations
        if self.mutation_count > self._max_mutations:
            raise InvalidArgument(
                f"The transaction contains too many mutations: the limit is {self._max_mutations}. "
                "Each column of each row written counts as one, as does each delete and each index entry changed."
            )

    def _widen(self, write: Write, keyspace: Keyspace) -> list[Row]:
        """Check the values, and return them as whole rows."""
        table = write.table
        places = {column.id: place for place, column in enumerate(write.columns)}
        required = table.key_columns if write.kind is WriteKind.UPDATE else table.columns
        if missing := [column.name for column in required if column.not_null and column.id not in places]:
            raise FailedPrecondition(f"A write to {table.name} gives no value for NOT NULL {', '.join(missing)}.")
        for column, values in zip(write.columns, zip(*write.values, strict=True), strict=False):
            check_values(table, column, values, self._now_micros)
            if column.allow_commit_timestamp and COMMIT_TIMESTAMP in values:
                stamped = self._edits.stamped_columns
                stamped[table.id] = stamped.get(table.id, 0) | 1 << column.id
        widen = records.picker([places.get(slot, len(places)) for slot in range(keyspace.width)])
        return [widen((*values, None)) for values in write.values]

    def _write(
        self, keyspace: Keyspace, kind: WriteKind, batch: dict[bytes, Row], assigned: int, returned: int
    ) -> list[Changed]:
        table, keys, rows = keyspace.table, list(batch), list(batch.values())
        check_key_sizes(keyspace, keys)
        indexes = self._layout.indexes_on(table)
        touched = [index for index in indexes if index.columns & assigned]
        if kind is WriteKind.REPLACE:
            self._delete(keyspace, spans.in_order(spans.under(keyspace, keyspace.key_values(row)) for row in rows), 0)
        may_move = bool(assigned >> (table.placement_key_id or 0) & 1)
        needed = returned | _columns_of(touched) | (1 << (table.placement_key_id or 0) if may_move else 0)
        changed: list[Changed] = []
        new: dict[bytes, Row] = {}
        for key, row, before in zip(keys, rows, self._reader.find(keyspace, rows, keys, needed), strict=True):
            if before is None:
                if kind is WriteKind.UPDATE:
                    raise NotFound(f"Row {describe_key(keyspace, row)} in table {table.name} is missing.")
                new[key] = row
                changed.append(Changed(row, False))
            elif kind is WriteKind.INSERT:
                raise AlreadyExists(f"Row {describe_key(keyspace, row)} in table {table.name} already exists.")
            elif kind is not WriteKind.INSERT_OR_IGNORE:
                home = before[0]
                after = records.overwrite(before[1], row, assigned)
                if may_move and (target := self._named_home(keyspace, row)) is not home:
                    self._move(keyspace, spans.under(keyspace, keyspace.key_values(row), home), target, row, assigned)
                else:
                    self._edits.put(keyspace.shards[home], key, after, assigned)
                    self._note(touched, key, before, (home, after))
                changed.append(Changed(after, True))
        if new:
            for (key, row), home in zip(new.items(), self._homes_of_new(keyspace, list(new.values())), strict=True):
                self._replace(keyspace, indexes, key, None, (home, row))
        return changed

    def _homes_of_new(self, keyspace: Keyspace, rows: list[Row]) -> list[Home]:
        """Decide where new rows go, and check that their parents exist."""
        table = keyspace.table
        parent_table = self._layout.schema.parent(table)
        if table.interleave is Interleave.LOOSE and keyspace.entity_parts is not None:
            routed = self._reader.route(keyspace, [keyspace.key_values(row)[: keyspace.entity_parts] for row in rows])
            if None in routed:
                raise _homeless(table)
            return list(filter(None, routed))
        if parent_table is None or table.interleave is Interleave.LOOSE:
            return [self._named_home(keyspace, row) for row in rows]
        parent = self._layout.rows(parent_table)
        slots = {theirs.column_id: ours.column_id for theirs, ours in zip(parent.key, table.key, strict=False)}
        parents = list(map(records.picker([slots.get(slot, 0) for slot in range(parent.width)]), rows))
        keys = [parent.key_of(row) for row in parents]
        distinct = dict(zip(keys, parents, strict=True))
        homes: dict[bytes, Home] = {}
        found = self._reader.find(parent, list(distinct.values()), list(distinct), EXISTENCE)
        for (key, row), located in zip(distinct.items(), found, strict=True):
            if located is None:
                raise NotFound(
                    f"Parent row {describe_key(parent, row)} in table {parent.name} is missing, "
                    f"so a row of {table.name} cannot be written."
                )
            homes[key] = located[0]
        return [homes[key] for key in keys]

    def _named_home(self, keyspace: Keyspace, row: Row) -> Home:
        if keyspace.placement_column_id is None:
            return self._layout.default_home
        name = row[keyspace.placement_column_id]
        if name not in self._layout.homes_by_name:
            known = ", ".join(self._layout.homes_by_name)
            raise InvalidArgument(
                f"Unknown placement {name!r:.100} for table {keyspace.name}. The placements are {known}."
            )
        return self._layout.homes_by_name[name]

    def _delete(self, keyspace: Keyspace, wanted: list[Span], returned: int) -> list[Changed]:
        indexes = self._layout.indexes_on(keyspace.table)
        deleted: list[Changed] = []
        for home, stream in self._reader.streams(keyspace, wanted, returned | _columns_of(indexes)).items():
            for keys, rows in stream:
                if keyspace.table.child_ids:
                    self._delete_below(keyspace.table, [keyspace.key_values(row) for row in rows], home)
                for key, row in zip(keys, rows, strict=True):
                    self._replace(keyspace, indexes, key, (home, row), None)
                    deleted.append(Changed(row, True))
        return deleted

    def _delete_below(self, parent: Table, parent_keys: list[Row], home: Home) -> None:
        def below(table: Table) -> tuple[Keyspace, list[Span]]:
            keyspace = self._layout.rows(table)
            return keyspace, spans.in_order(spans.under(keyspace, key, home) for key in parent_keys)

        def has_rows(table: Table) -> bool:
            return any(self._reader.streams(*below(table), EXISTENCE, first_limit=1)[home])

        schema = self._layout.schema
        for child in schema.children(parent):
            if child.interleave is Interleave.CASCADE:
                self._delete(*below(child), 0)
            elif child.interleave is Interleave.NO_ACTION and has_rows(child):
                raise FailedPrecondition(
                    f"Cannot delete a row of {parent.name} that still has rows in {child.name}, "
                    "which is interleaved with ON DELETE NO ACTION."
                )
        if is_entity_table(parent):
            for table in schema.tables.values():
                if table.root_id == parent.id and table.interleave is Interleave.LOOSE and has_rows(table):
                    raise _homeless(table)

    def _move(self, keyspace: Keyspace, span: Span, target: Home, changed: Row = (), assigned: int = 0) -> None:
        """Carry the rows under an entity's key to another home, with their descendants."""
        indexes = self._layout.indexes_on(keyspace.table)
        for home, stream in self._reader.streams(keyspace, [span], ALL_COLUMNS).items():
            for page in stream:
                for key, row in zip(*page, strict=True):
                    after = records.overwrite(row, changed, assigned) if assigned else row
                    self._replace(keyspace, indexes, key, (home, row), (target, after))
        for child_table in self._layout.schema.children(keyspace.table):
            child = self._layout.rows(child_table)
            self._move(child, spans.under(child, span.prefix, span.home), target)

    def _replace(
        self, keyspace: Keyspace, indexes: list[Keyspace], key: bytes, before: Located | None, after: Located | None
    ) -> None:
        """Take a whole row out of one home, or put it into one, or both."""
        for space in self._with_routes(keyspace):
            if before is not None:
                self._edits.put(self._shard(space, before[0]), key, None)
            if after is not None:
                self._edits.put(self._shard(space, after[0]), key, after[1], is_new=True)
        self._note(indexes, key, before, after)

    def _with_routes(self, keyspace: Keyspace) -> tuple[Keyspace, ...]:
        if keyspace.entity_parts is not None and is_entity_table(keyspace.table):
            return keyspace, self._layout.routes(keyspace.table)
        return (keyspace,)

    def _shard(self, keyspace: Keyspace, home_of_row: Home) -> Shard:
        return keyspace.shards[home_of_row if keyspace.placed else self._layout.default_home]

    def _note(self, indexes: list[Keyspace], key: bytes, before: Located | None, after: Located | None) -> None:
        for index in indexes:
            differences = self._differences.setdefault(index, {})
            differences[key] = (differences[key][0] if key in differences else before), after

    def _entry(self, index: Keyspace, located: Located | None) -> tuple[Shard, bytes, Row] | None:
        if located is None or not index.includes(located[1]):
            return None
        return self._shard(index, located[0]), index.key_of(located[1]), located[1]

    def _add_entries(self, shard: Shard, entries: list[tuple[bytes, Row]]) -> None:
        index, keys = shard.keyspace, [key for key, _ in entries]
        check_key_sizes(index, keys)
        self._count(len(entries))
        taken: set[bytes] = set()
        if index.index is not None and index.index.unique:
            taken = {key for key, entry in zip(keys, self._reader.get(shard, keys, EXISTENCE), strict=True) if entry}
        for key, row in entries:
            if key in taken:
                raise AlreadyExists(f"Unique index violation on {index.name} at index key {describe_key(index, row)}.")
            taken.add(key)
            self._edits.put(shard, key, row, is_new=True)


def _homeless(table: Table) -> Unimplemented:
    return Unimplemented(
        f"Rows of {table.name} without a row in the placement table above them are not implemented, "
        "as nothing would name their placement."
    )


def _columns_of(indexes: list[Keyspace]) -> int:
    columns = 0
    for index in indexes:
        columns |= index.columns
    return columns
