"""A database's schema through time.

Each version is stored as its difference from the one before, in the default partition, by the same commit that writes
any rows which the change needs. When a version can no longer be read, it is folded into the next. Memory
holds the same differences, and only the latest version and a few that are being read are whole.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Final

from msgspec import msgpack

from placemat.runtime import fibers
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.schema_records import VERSIONS, Difference, difference_of, entry_of, whole
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import time_bytes
from placemat.spanner.schema.model import ChangeStream, Schema, Table
from placemat.storage.store import Batch, Entry, Store, pages

_KEPT_LAYOUTS: Final = 8


class _Pending:
    def __init__(self, micros: int, schema: Schema) -> None:
        self.micros = micros
        self.schema = schema


class Schemas:
    def __init__(self, prefix: bytes, store: Store, lay_out: Callable[[Schema], Layout]) -> None:
        self._store = store
        self._lay_out = lay_out
        self._space = prefix + VERSIONS
        self._versions = [difference_of(0, Schema(), Schema(), {})]
        self._stream_micros: dict[int, int] = {}
        for entries in pages(store, self._space, self._space + AFTER):
            for _, record in entries:
                self._versions.append(msgpack.decode(record, type=Difference))
                self._stream_micros |= self._versions[-1].stream_micros
        self._earlier: dict[int, Layout] = {}
        """Those of the versions read most recently, by their timestamps."""
        self._publishing: _Pending | None = None
        self._published = fibers.Signal()
        self.latest = lay_out(whole(self._versions))

    def is_current(self, layout: Layout, table_ids: Iterable[int] | None = None) -> bool:
        """Whether a commit that takes its timestamp now would fall under this version, as far as these tables go."""
        newest = self.latest.schema if self._publishing is None else self._publishing.schema
        return layout.schema is newest or (table_ids is not None and _agree(layout.schema, newest, table_ids))

    def at(self, micros: int) -> Layout:
        """Return the version in force at a time. As with rows, this waits for a change pending at or before it."""
        while self._publishing is not None and self._publishing.micros <= micros:
            self._published.wait()
        if micros >= self._versions[-1].micros:
            return self.latest
        position = self._position_at(micros)
        since_micros = self._versions[position].micros
        layout = self._earlier.pop(since_micros, None) or self._lay_out(self._schema_at(position))
        self._earlier[since_micros] = layout
        if len(self._earlier) > _KEPT_LAYOUTS:
            del self._earlier[next(iter(self._earlier))]
        return layout

    def created_micros(self, stream: ChangeStream) -> int:
        """The commit timestamp of the version that first had it, even if that version has been forgotten."""
        return self._stream_micros[stream.id]

    def end_of_use_micros(self, partition: str) -> int:
        """When the last of the kept versions with a placement in this partition went out of force, or 0."""
        for earlier, later in reversed(list(pairwise(self._versions))):
            if any(placement.partition == partition for placement in earlier.schema.placements):
                return later.micros
        return 0

    @contextmanager
    def publishing(self, layout: Layout, micros: int) -> Iterator[Entry]:
        """Make a version the latest, if the block manages to commit the entry that it is given."""
        self._publishing = _Pending(micros, layout.schema)
        self._stream_micros |= dict.fromkeys(
            layout.schema.change_streams.keys() - self.latest.schema.change_streams.keys(), micros
        )
        try:
            version = self._difference(micros, self.latest.schema, layout.schema)
            yield entry_of(self._space, version)
            self._versions.append(version)
            self.latest = layout
        finally:
            self._publishing = None
            self._published.notify_all()

    def until(self, micros: int) -> Iterator[Schema]:
        """Yield the versions up to and including the one in force at a time, oldest first."""
        schema = Schema()
        for version in self._versions[: self._position_at(micros) + 1]:
            schema = whole([version], schema)
            yield schema
            fibers.checkpoint()

    def forget_before(self, micros: int) -> None:
        """Drop the versions that were out of force by then."""
        position = self._position_at(micros)
        if position > 1:
            kept = self._difference(self._versions[position].micros, Schema(), self._schema_at(position))
            batch = Batch()
            batch.writes = dict.fromkeys(self._space + time_bytes(old.micros) for old in self._versions[1:position])
            batch.put(*entry_of(self._space, kept))
            self._store.commit(batch)
            self._versions[1 : position + 1] = [kept]
            self._earlier.clear()

    def _schema_at(self, position: int) -> Schema:
        """Before its creation a database is empty, but already has its dialect."""
        if position:
            return whole(self._versions[: position + 1])
        return Schema(dialect=self.latest.schema.dialect, database_id=self.latest.schema.database_id)

    def _position_at(self, micros: int) -> int:
        return bisect_right(self._versions, micros, key=lambda version: version.micros) - 1

    def _difference(self, micros: int, old: Schema, new: Schema) -> Difference:
        return difference_of(micros, old, new, {id_: self._stream_micros[id_] for id_ in new.change_streams})


def _agree(old: Schema, new: Schema, table_ids: Iterable[int]) -> bool:
    """Whether these tables are read and written alike under both. Deleting a row concerns its descendants too."""
    if _wide_settings(old) != _wide_settings(new):
        return False
    waiting = list(table_ids)
    while waiting:
        table = old.tables[waiting.pop()]
        waiting += table.child_ids
        if (
            table is not new.tables.get(table.id)
            or any(old.indexes[id_] is not new.indexes[id_] for id_ in table.index_ids)
            or any(old.sequences[id_] is not new.sequences[id_] for id_ in _sequence_ids(table))
        ):
            return False
    return True


def _wide_settings(schema: Schema) -> tuple[object, ...]:
    """What concerns every table."""
    return schema.placements, schema.options, schema.change_streams, schema.roles, schema.proto_files, schema.functions


def _sequence_ids(table: Table) -> Iterator[int]:
    for column in table.columns:
        if column.identity_id is not None:
            yield column.identity_id
        elif column.default is not None:
            yield from column.default.sequence_ids
