"""What a change of schema asks of the rows, done while they go on being read and written.

The change is broken into tasks, such as filling an index or checking a constraint, and these run in rounds. The first
round goes through a snapshot of whole tables. Each later one takes a new snapshot, and looks only at the rows that were
written since the one before: it undoes what was done for their old versions, and does it again for the new.

    round    1: every row               2: changed    3: changed   last
    writers  ──────────────────────────────────────────────────── wait ─► new schema

Once few rows change in a round, the tables are *held* against writers for a last one, and the schema is published.
Every round sees a state that the database was really in, so a violation that one finds is a real one.

Nothing that readers can see is written until then. A new index is filled under an id that no published schema has. So
is a table whose every row must change, as for a new column with a default: it is copied, and the copy takes its place.
A failure or a crash thus leaves only bytes that nobody reads, and `clear_unpublished` removes them. Reads at earlier
timestamps find the original through the schema of their time, until it is reclaimed like a dropped table.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from placemat.geo.ledger import Ledger
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.data import records, spans, versions
from placemat.spanner.data.computed import Computed
from placemat.spanner.data.constraints import ColumnRule, check_key_sizes, describe_key
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, Edits
from placemat.spanner.data.layout import Home, Keyspace, Layout, Shard, is_entity_table, object_prefix
from placemat.spanner.data.reader import Reader, Source
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.references import Reference
from placemat.spanner.data.spans import AFTER, Page
from placemat.spanner.schema.model import Check, Column, Interleave, Schema, Table, differing_keys
from placemat.sql.catalog import Row
from placemat.sql.types import INT64_MAX, Kind
from placemat.storage.store import PAGE_ENTRIES, Batch, Store, delete_gradually

# Writers that outrun the rounds are held after this many all the same.
_MAX_ROUNDS = 8
_FEW_KEYS = 1024


def clear_unpublished(prefix: bytes, schema: Schema, stores: Iterable[Store]) -> None:
    """Delete whatever is stored under ids that `schema` has not yet given out."""
    start, end = object_prefix(prefix, schema.last_id + 1), object_prefix(prefix, INT64_MAX)
    for store in stores:
        delete_gradually(store, start, end)


class _Round:
    def __init__(self, source: Source, earlier: Source | None, changed: dict[bytes, set[bytes]]) -> None:
        self.source = source
        self.reader = Reader(source, Ledger(source.layout.default_home.leader))
        self._earlier = earlier
        self._changed = changed

    def arrived(self, *shards: Shard) -> Iterator[tuple[Home, Page]]:
        """Yield the versions of rows that no earlier round has seen."""
        if self._earlier is not None:
            return self._changed_rows(self.source, shards)
        scan = self.source.scan
        return (
            (each.home, page) for each in shards for page in scan(each, b"", AFTER, ALL_COLUMNS, False, PAGE_ENTRIES)
        )

    def departed(self, *shards: Shard) -> Iterator[tuple[Home, Page]]:
        """Yield the versions that earlier rounds saw, and that have since been replaced or deleted."""
        return iter(()) if self._earlier is None else self._changed_rows(self._earlier, shards)

    def _changed_rows(self, source: Source, shards: Iterable[Shard]) -> Iterator[tuple[Home, Page]]:
        for shard in shards:
            changed = sorted(self._changed[shard.prefix])
            for offset in range(0, len(changed), PAGE_ENTRIES):
                keys = changed[offset : offset + PAGE_ENTRIES]
                for page in spans.page_of(zip(keys, source.get(shard, keys, ALL_COLUMNS), strict=True)):
                    yield shard.home, page
                fibers.checkpoint()


class Migration:
    def __init__(self, old: Layout, new: Layout, now_micros: Callable[[], int]) -> None:
        self.edits = Edits()
        self._old = old
        self._new = new
        self._now_micros = now_micros
        self._tasks: list[Callable[[_Round], None]] = []
        self._followed: dict[bytes, Shard] = {}
        self._plan()

    def run(
        self, snapshot: Callable[[], Source], watched: dict[bytes, set[bytes]], hold: Callable[[Shard], None]
    ) -> None:
        """Return with the tables held. Each commit adds its keys to `watched` as it gets its timestamp."""
        earlier = None
        watched.update((prefix, set()) for prefix in self._followed)
        try:
            for number in range(_MAX_ROUNDS if self._tasks else 0):
                is_last = number == _MAX_ROUNDS - 1 or (number > 0 and sum(map(len, watched.values())) < _FEW_KEYS)
                for shard in self._followed.values() if is_last else ():
                    hold(shard)
                # Nothing runs between these lines, so the keys are those of the commits between the two snapshots.
                this = _Round(snapshot(), earlier, watched.copy())
                watched.update((prefix, set()) for prefix in self._followed)
                for task in self._tasks:
                    task(this)
                if is_last:
                    return
                earlier = this.source
        finally:
            watched.clear()

    def _plan(self) -> None:
        """Indexes come first, as foreign keys are checked through them."""
        old, new = self._old.schema, self._new.schema
        for index in filter(None, map(new.indexes.get, range(old.last_id + 1, new.last_id + 1))):
            if index.table_id in old.tables:
                self._tasks.append(partial(_fill, self._new.entries(index), self._follow(new.tables[index.table_id])))
        for table_id in differing_keys(new.tables, old.tables):
            if table_id in old.tables:
                self._plan_alteration(old.tables[table_id], new.tables[table_id])
        for home in self._old.homes:
            if all(home.id != kept.id for kept in self._new.homes):
                self._plan_departure(home)
        if root := new.managed_root:
            keyspace = self._new.rows(root)
            had_rows = {home.id for home in self._old.homes} if root.id in old.tables else set()
            for home, shard in keyspace.shards.items():
                if home.id not in had_rows:
                    row = (None, home.name)
                    self.edits.put(shard, keyspace.key_of(row), row, is_new=True)

    def _plan_departure(self, home: Home) -> None:
        """A placement can go only if it has no rows, and none refers to its row in the managed root."""
        new = self._new.schema
        for table in self._old.schema.tables.values():
            if table.placed and not table.managed and table.id in new.tables:
                shard = self._old.rows(table).shards[home]
                self._followed[shard.prefix] = shard
                self._tasks.append(partial(_check_empty, shard))
        for table, key in new.references_to(new.managed_root) if new.managed_root else ():
            if key.enforced:
                self._follow(table)
                self._tasks.append(partial(_check_unreferenced, Reference(self._new, table, key), home))

    def _plan_alteration(self, before: Table, table: Table) -> None:
        computed = Computed(self._new, table)
        for column in table.columns:
            former = before.column(column.id) if column.id in before.positions else None
            if table.storage_id != before.storage_id and (former is None or column.needs_new_values(former)):
                is_computed = former is None or column.generated
                compute = partial(computed.values, column) if is_computed else partial(_convert, table, column)
                originals = self._watch(self._old.rows(before))
                self._tasks.append(partial(self._rewrite, table, column, compute, originals))
            elif former is not None and _is_stricter(column, former):
                self._tasks.append(partial(self._check_column, table, column, self._follow(table)))
        for check in table.checks:
            if check not in before.checks:
                self._tasks.append(partial(_check_rows, computed, check, self._follow(table)))
        keys = [key for key in table.foreign_keys if key.enforced and key not in before.foreign_keys]
        references = [Reference(self._new, table, key) for key in keys]
        if before.interleave is Interleave.LOOSE and table.interleave is not Interleave.LOOSE:
            references.append(Reference(self._new, table, None))
        for reference in references:
            ends = self._follow(table), self._follow(reference.referenced.rows.table)
            self._tasks.append(partial(_check_reference, reference, *ends))

    def _follow(self, table: Table) -> list[Shard]:
        return self._watch(self._new.rows(table))

    def _watch(self, keyspace: Keyspace) -> list[Shard]:
        self._followed.update((shard.prefix, shard) for shard in keyspace.shards.values())
        return list(keyspace.shards.values())

    def _check_column(self, table: Table, column: Column, shards: list[Shard], this: _Round) -> None:
        for _, (_, rows) in this.arrived(*shards):
            ColumnRule(table, column).check([row[column.id] for row in rows], self._now_micros())

    def _rewrite(
        self, table: Table, column: Column, compute: Callable[[list[Row]], list[Any]], shards: list[Shard], this: _Round
    ) -> None:
        """Copy a table, and its routing entries, with new values in one column."""
        copies = [self._new.rows(table), *([self._new.routes(table)] if is_entity_table(table) else [])]
        homes = self._new.homes_by_name
        for home, page in this.departed(*shards):
            for copy in copies:
                _remove(copy, [(homes[home.name], page)])
        for home, (keys, rows) in this.arrived(*shards):
            values, now_micros = compute(rows), self._now_micros()
            ColumnRule(table, column).check(values, now_micros)
            if column.allow_commit_timestamp:
                values = [now_micros * 1000 if value == COMMIT_TIMESTAMP else value for value in values]
            for copy in copies:
                _add(copy, [(homes[home.name], (keys, records.with_slot(rows, column.id, values)))])


def _fill(index: Keyspace, shards: list[Shard], this: _Round) -> None:
    _remove(index, this.departed(*shards))
    _add(index, this.arrived(*shards))


def _remove(unpublished: Keyspace, pages: Iterable[tuple[Home, Page]]) -> None:
    for shard, keys, _ in _entries(unpublished, pages):
        batch = Batch()
        batch.writes = dict.fromkeys(versions.current_key(shard, key) for key in keys)
        shard.store.commit(batch)


def _add(unpublished: Keyspace, pages: Iterable[tuple[Home, Page]]) -> None:
    is_unique = unpublished.index is not None and unpublished.index.unique
    for shard, keys, rows in _entries(unpublished, pages):
        try:
            check_key_sizes(unpublished, keys)
        except InvalidArgument as error:
            raise FailedPrecondition(error.message) from None
        batch = Batch()
        taken = versions.get_latest(shard, keys) if is_unique else [None] * len(keys)
        for key, row, other in zip(keys, rows, taken, strict=True):
            stored_key = versions.current_key(shard, key)
            if other is not None or stored_key in batch.writes:
                raise FailedPrecondition(
                    f"Found a uniqueness violation on index {unpublished.name}: "
                    f"more than one row has the key {describe_key(unpublished, row)}."
                )
            batch.put(stored_key, unpublished.record_of(row, 0))
        shard.store.commit(batch)


def _entries(index: Keyspace, pages: Iterable[tuple[Home, Page]]) -> Iterator[tuple[Shard, list[bytes], list[Row]]]:
    for home, (_, rows) in pages:
        if included := list(filter(index.includes, rows)):
            yield index.shard_for(home), list(map(index.key_of, included)), included


def _check_empty(shard: Shard, this: _Round) -> None:
    if any(this.arrived(shard)):
        raise FailedPrecondition(
            f"Cannot drop placement {shard.home.name}: table {shard.keyspace.name} has rows in it."
        )


def _check_unreferenced(reference: Reference, home: Home, this: _Round) -> None:
    reference.check(this.reader, [(home.name,)])


def _check_rows(computed: Computed, check: Check, shards: list[Shard], this: _Round) -> None:
    for _, (_, rows) in this.arrived(*shards):
        computed.check(check, rows)


def _check_reference(reference: Reference, referring: list[Shard], referenced: list[Shard], this: _Round) -> None:
    for end, pages in (
        (reference.referring, this.arrived(*referring)),
        (reference.referenced, this.departed(*referenced)),
    ):
        for _, (_, rows) in pages:
            reference.check(this.reader, set(map(end.values_of, rows)))


def _is_stricter(column: Column, former: Column) -> bool:
    return (
        column.not_null > former.not_null
        or column.allow_commit_timestamp > former.allow_commit_timestamp
        or (column.length or INT64_MAX) < (former.length or INT64_MAX)
    )


def _convert(table: Table, column: Column, rows: list[Row]) -> list[Any]:
    """Turn a column's values from STRING to BYTES, or back."""
    to_bytes = column.type.contains(Kind.BYTES)

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(converted, value))
        return None if value is None else value.encode() if to_bytes else value.decode()

    try:
        return [converted(row[column.id]) for row in rows]
    except UnicodeDecodeError:
        raise FailedPrecondition(f"{table.name}.{column.name} holds bytes that are not UTF-8.") from None
