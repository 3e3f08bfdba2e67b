"""A database's schema through time.

Each version is stored as its difference from the one before, in the default partition, by the same commit that writes
any rows which the change needs. When a version can no longer be read, it is folded into the next.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import asdict, replace

from placemat.runtime import fibers
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import time_bytes
from placemat.spanner.schema.model import ChangeStream, Schema, Table, differing_keys
from placemat.storage.store import Batch, Entry, Store, pages

_VERSIONS = b"v"


class _Difference(Struct):
    micros: int
    schema: Schema
    """Its dicts hold only what is new or changed."""
    removed: dict[str, list[Any]]
    stream_micros: dict[int, int]
    """When each of its change streams was created."""


class _Version:
    def __init__(self, micros: int, schema: Schema, layout: Layout | None = None) -> None:
        self.micros = micros
        self.schema = schema
        self.layout = layout


class Schemas:
    def __init__(self, prefix: bytes, store: Store, lay_out: Callable[[Schema], Layout]) -> None:
        self._store = store
        self._lay_out = lay_out
        self._space = prefix + _VERSIONS
        self._versions = [_Version(0, Schema())]
        self._stream_micros: dict[int, int] = {}
        for entries in pages(store, self._space, self._space + AFTER):
            for _, record in entries:
                difference = msgpack.decode(record, type=_Difference)
                self._versions.append(_Version(difference.micros, _patch(self._versions[-1].schema, difference)))
                self._stream_micros |= difference.stream_micros
        self._publishing: _Version | None = None
        self._published = fibers.Signal()
        self.latest = self._layout(self._versions[-1])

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
        return self._layout(self._versions[self._position_at(micros)])

    def created_micros(self, stream: ChangeStream) -> int:
        """The commit timestamp of the version that first had it, even if that version has been forgotten."""
        return self._stream_micros[stream.id]

    @contextmanager
    def publishing(self, layout: Layout, micros: int) -> Iterator[Entry]:
        """Make a version the latest, if the block manages to commit the entry that it is given."""
        version = self._publishing = _Version(micros, layout.schema, layout)
        self._stream_micros |= dict.fromkeys(
            layout.schema.change_streams.keys() - self.latest.schema.change_streams.keys(), micros
        )
        try:
            yield self._entry(micros, self.latest.schema, layout.schema)
            self._versions[-1].layout = None
            self._versions.append(version)
            self.latest = layout
        finally:
            self._publishing = None
            self._published.notify_all()

    def until(self, micros: int) -> list[Schema]:
        """The versions up to and including the one in force at a time, oldest first."""
        return [version.schema for version in self._versions[: self._position_at(micros) + 1]]

    def forget_before(self, micros: int) -> None:
        """Drop the versions that were out of force by then."""
        position = self._position_at(micros)
        if position > 1:
            kept = self._versions[position]
            batch = Batch()
            batch.writes = dict.fromkeys(self._space + time_bytes(old.micros) for old in self._versions[1:position])
            batch.put(*self._entry(kept.micros, Schema(), kept.schema))
            self._store.commit(batch)
            del self._versions[1:position]

    def _position_at(self, micros: int) -> int:
        return bisect_right(self._versions, micros, key=lambda version: version.micros) - 1

    def _layout(self, version: _Version) -> Layout:
        if version.layout is None:
            version.layout = self._lay_out(version.schema)
        return version.layout

    def _entry(self, micros: int, old: Schema, new: Schema) -> Entry:
        return _entry(self._space, micros, old, new, {id_: self._stream_micros[id_] for id_ in new.change_streams})


def sole_version(prefix: bytes, schema: Schema, now_micros: int) -> Entry:
    """Return what gives a schema to a database that has never been opened. It holds whatever the clock does next."""
    return _entry(prefix + _VERSIONS, 1, Schema(), schema, dict.fromkeys(schema.change_streams, now_micros))


def _entry(space: bytes, micros: int, old: Schema, new: Schema, stream_micros: dict[int, int]) -> Entry:
    changed: dict[str, Any] = {}
    removed = {}
    for field, before in _dicts(old).items():
        after = getattr(new, field)
        changed[field] = {key: after[key] for key in differing_keys(after, before)}
        has_lost = len(before) + sum(key not in before for key in changed[field]) > len(after)
        removed[field] = [key for key in before if key not in after] if has_lost else []
    difference = _Difference(micros, replace(new, **changed), removed, stream_micros)
    return space + time_bytes(micros), msgpack.encode(difference)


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


def _dicts(schema: Schema) -> dict[str, dict[Any, Any]]:
    return {field: value for field, value in asdict(schema).items() if isinstance(value, dict)}


def _patch(old: Schema, difference: _Difference) -> Schema:
    merged = {field: before | getattr(difference.schema, field) for field, before in _dicts(old).items()}
    for field, keys in difference.removed.items():
        for key in keys:
            del merged[field][key]
    return replace(difference.schema, **merged)
