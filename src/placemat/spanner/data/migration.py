"""What a change of schema asks of the rows.

A table is *held*, against writers only, before it is checked or copied, and stays so until the new schema is in force.
New indexes are filled a page at a time under ids that no published schema has, so a failure or a crash leaves only
bytes that nobody reads, and `clear_unpublished` removes them. The few changes to data that readers can already see are
gathered as edits, and commit together with the schema.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unimplemented
from placemat.spanner.data import versions
from placemat.spanner.data.constraints import check_key_sizes, check_values, describe_key
from placemat.spanner.data.edits import Edits
from placemat.spanner.data.layout import Home, Keyspace, Layout, Shard, object_prefix
from placemat.spanner.data.spans import Page
from placemat.spanner.schema.model import Column, Index, Interleave, Schema, Table
from placemat.sql.types import INT64_MAX, Kind
from placemat.storage import keys as key_bytes
from placemat.storage.store import Batch, Store, delete_gradually


def clear_unpublished(prefix: bytes, schema: Schema, stores: Iterable[Store]) -> None:
    """Delete whatever is stored under ids that `schema` has not yet given out."""
    start, end = object_prefix(prefix, schema.last_id + 1), object_prefix(prefix, INT64_MAX)
    for store in stores:
        delete_gradually(store, start, end)


class Migration:
    def __init__(self, old: Layout, new: Layout, hold: Callable[[Shard], None], now_micros: int) -> None:
        self.edits = Edits()
        self._old = old
        self._new = new
        self._hold = hold
        self._now_micros = now_micros

    def run(self) -> None:
        old, new = self._old.schema, self._new.schema
        for home in self._old.homes:
            if all(home.id != kept.id for kept in self._new.homes):
                self._check_unused(home)
        for table in new.tables.values():
            if old.tables.get(table.id, table) is not table:
                self._alter(old.tables[table.id], table)
        for index in new.indexes.values():
            if index.table_id in old.tables and index is not old.indexes.get(index.id):
                self._fill(index, old.indexes.get(index.id))
        if root := new.managed_root:
            keyspace = self._new.rows(root)
            had_rows = {home.id for home in self._old.homes} if root.id in old.tables else set()
            for home, shard in keyspace.shards.items():
                if home.id not in had_rows:
                    row = (None, home.name)
                    self.edits.put(shard, keyspace.key_of(row), row, is_new=True)

    def _pages(self, table: Table) -> Iterator[tuple[Home, Page]]:
        for home, shard in self._new.rows(table).shards.items():
            self._hold(shard)
            for page in versions.scan_latest(shard):
                yield home, page

    def _check_unused(self, home: Home) -> None:
        for table in self._old.schema.tables.values():
            if table.placed and not table.managed and table.id in self._new.schema.tables:
                shard = self._old.rows(table).shards[home]
                self._hold(shard)
                if any(versions.scan_latest(shard, first_limit=1)):
                    raise FailedPrecondition(f"Cannot drop placement {home.name}: table {table.name} has rows in it.")

    def _alter(self, before: Table, table: Table) -> None:
        keyspace = self._new.rows(table)
        for column in table.columns:
            former = before.column(column.id) if column.id in before.positions else None
            if former is not None and former.type != column.type:
                self._convert(table, column)
            elif column.not_null if former is None else _is_stricter(column, former):
                for _, (_, rows) in self._pages(table):
                    check_values(table, column, [row[column.id] for row in rows], self._now_micros)
        parent_table = self._new.schema.parent(table)
        if parent_table and before.interleave is Interleave.LOOSE and table.interleave is not Interleave.LOOSE:
            self._check_parents(keyspace, self._new.rows(parent_table))

    def _check_parents(self, child: Keyspace, parent: Keyspace) -> None:
        for home, (_, rows) in self._pages(child.table):
            self._hold(parent.shards[home])
            keys = [key_bytes.encode(child.key_values(row)[: len(parent.key)], parent.descending) for row in rows]
            for row, found in zip(rows, versions.get_latest(parent.shards[home], keys), strict=True):
                if found is None:
                    raise FailedPrecondition(
                        f"Row {describe_key(child, row)} of {child.name} has no parent row in {parent.name}."
                    )

    def _convert(self, table: Table, column: Column) -> None:
        """Rewrite a column from STRING to BYTES, or back."""
        keyspace = self._new.rows(table)
        is_copied = column in table.key_columns or any(
            index.columns >> column.id & 1 for index in self._new.indexes_on(table)
        )
        for home, (keys, rows) in self._pages(table):
            if is_copied:
                raise Unimplemented("Changing the type of a key or indexed column that has rows is not implemented.")
            try:
                values = [_converted(row[column.id], column.type.contains(Kind.BYTES)) for row in rows]
            except UnicodeDecodeError:
                raise FailedPrecondition(f"{table.name}.{column.name} holds bytes that are not UTF-8.") from None
            check_values(table, column, values, self._now_micros)
            shard = keyspace.shards[home]
            edited = self.edits.by_shard.get(shard)
            for key, row, value in zip(keys, edited.over_rows(keys, [*rows]) if edited else rows, values, strict=True):
                assert row is not None
                self.edits.put(shard, key, (*row[: column.id], value, *row[column.id + 1 :]))

    def _fill(self, index: Index, before: Index | None) -> None:
        if before is not None and set(index.column_ids) <= set(before.column_ids):
            return
        keyspace = self._new.entries(index)
        for home, (_, rows) in self._pages(keyspace.table):
            shard = keyspace.shards[home if keyspace.placed else self._new.default_home]
            rows = [row for row in rows if keyspace.includes(row)]
            keys = [keyspace.key_of(row) for row in rows]
            if before is not None:
                for key, row in zip(keys, rows, strict=True):
                    self.edits.put(shard, key, row)
                continue
            try:
                check_key_sizes(keyspace, keys)
            except InvalidArgument as error:
                raise FailedPrecondition(error.message) from None
            batch = Batch()
            taken = versions.get_latest(shard, keys) if index.unique else [None] * len(keys)
            for key, row, other in zip(keys, rows, taken, strict=True):
                stored_key = versions.current_key(shard, key)
                if other is not None or stored_key in batch.writes:
                    raise FailedPrecondition(
                        f"Found a uniqueness violation on index {index.name}: "
                        f"more than one row has the key {describe_key(keyspace, row)}."
                    )
                batch.put(stored_key, keyspace.record_of(row, 0))
            shard.store.commit(batch)


def _is_stricter(column: Column, former: Column) -> bool:
    return (
        column.not_null > former.not_null
        or column.allow_commit_timestamp > former.allow_commit_timestamp
        or (column.length or INT64_MAX) < (former.length or INT64_MAX)
    )


def _converted(value: Any, to_bytes: bool) -> Any:
    if isinstance(value, list):
        return [_converted(element, to_bytes) for element in value]
    return None if value is None else value.encode() if to_bytes else value.decode()
