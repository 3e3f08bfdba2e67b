"""Turning one commit into the records of the change streams that watch its tables.

The records are stored by the commit itself, beside the rows, so a stream never has a change that the tables lack, or
lacks one that they have. No stream may watch a placed table, so all of this happens in the default partition.

    database id | stream id | r | commit timestamp | sequence   =   Record

A record describes its own columns, and so means the same whatever happens to the schema afterwards.
"""

from typing import Final

from msgspec import Struct, msgpack

from placemat.spanner.data import records
from placemat.spanner.data.layout import Layout, Shard
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.versions import time_bytes
from placemat.spanner.schema.model import ChangeStream, Column, Table
from placemat.sql.catalog import Row
from placemat.sql.types import Type
from placemat.storage.store import Batch, Store

_RECORDS: Final = b"r"
_MAX_RECORD_BYTES: Final = 64 << 10

_WITH_OLD_VALUES: Final = ("OLD_AND_NEW_VALUES", "NEW_ROW_AND_OLD_VALUES")
_WITH_NEW_ROW: Final = ("NEW_ROW", "NEW_ROW_AND_OLD_VALUES")


class Origin(Struct, frozen=True, array_like=True):
    """What change streams are told of a transaction."""

    tag: str = ""
    is_excluded: bool = False
    """From the streams that allow that."""
    is_expiry: bool = False


ANONYMOUS: Final = Origin()
ROW_DELETION_POLICY: Final = Origin("RowDeletionPolicy", is_expiry=True)


class RecordedColumn(Struct, frozen=True, array_like=True):
    name: str
    type: Type
    position: int
    """In its table, from 1."""


class Record(Struct, array_like=True):
    """Changes of one kind to the same columns of one table, in one transaction."""

    table_name: str
    mod_type: str
    value_capture_type: str
    origin: Origin
    columns: list[list[RecordedColumn]]
    """Three runs: those of the key, of the new values and of the old."""
    mods: list[bytes]
    """For each row, the values of all those columns, encoded as a row is."""
    records_in_transaction: int = 0


def records_prefix(layout: Layout, stream: ChangeStream) -> bytes:
    return layout.stored_under(stream.id) + _RECORDS


class _Recorder:
    """Gathers one commit's records for one stream."""

    def __init__(self, stream: ChangeStream, origin: Origin) -> None:
        self.stream = stream
        self.records: list[Record] = []
        self._origin = origin
        self._watched: dict[int, tuple[Column, ...] | None] = {}
        self._open: dict[tuple[int, str, int], tuple[Record, int]] = {}
        """By table, kind and columns written: the record that is being filled, and its size."""

    def watched_columns(self, table: Table) -> tuple[Column, ...] | None:
        if table.id not in self._watched:
            self._watched[table.id] = self.stream.watched_columns(table)
        return self._watched[table.id]

    def see(self, table: Table, before: Row | None, after: Row | None, columns: int) -> None:
        """A row that is replaced whole was deleted and inserted."""
        watched, options = self.watched_columns(table), self.stream.options
        if watched is None:
            return
        capture_type = self.stream.value_capture_type
        if before is not None and after is not None and columns != ALL_COLUMNS:
            written = tuple(column for column in watched if columns >> column.id & 1)
            if written and not options.exclude_update:
                new = watched if capture_type in _WITH_NEW_ROW else written
                self._add(table, "UPDATE", columns, new, after, written, before)
            return
        if before is not None and not (
            options.exclude_delete or (options.exclude_ttl_deletes and self._origin.is_expiry)
        ):
            self._add(table, "DELETE", columns, (), before, watched, before)
        if after is not None and not options.exclude_insert:
            self._add(table, "INSERT", columns, watched, after, (), after)

    def _add(
        self,
        table: Table,
        mod_type: str,
        written: int,
        new: tuple[Column, ...],
        after: Row,
        old: tuple[Column, ...],
        before: Row,
    ) -> None:
        capture_type = self.stream.value_capture_type
        old = old if capture_type in _WITH_OLD_VALUES else ()
        values = [after[column.id] for column in (*table.key_columns, *new)] + [before[column.id] for column in old]
        mod = records.encode(values, has_numeric=True)
        record, size_bytes = self._open.get((table.id, mod_type, written), (None, 0))
        if record is None or size_bytes >= _MAX_RECORD_BYTES:
            if mod_type == "DELETE":  # The insert half of a replacement must not join a record that comes before this.
                self._open.pop((table.id, "INSERT", ALL_COLUMNS), None)
            described = [_describe(table, columns) for columns in (table.key_columns, new, old)]
            record, size_bytes = Record(table.name, mod_type, capture_type, self._origin, described, []), 0
            self.records.append(record)
        record.mods.append(mod)
        self._open[table.id, mod_type, written] = record, size_bytes + len(mod)


class Capture:
    """A `versions.Witness`."""

    def __init__(self, layout: Layout, origin: Origin) -> None:
        self._layout = layout
        self._recorders = [
            _Recorder(stream, origin)
            for stream in layout.schema.change_streams.values()
            if not (origin.is_excluded and stream.options.allow_txn_exclusion)
        ]

    def watches(self, shard: Shard) -> bool:
        keyspace = shard.keyspace
        return keyspace.index is None and any(
            recorder.watched_columns(keyspace.table) is not None for recorder in self._recorders
        )

    def see(self, shard: Shard, before: Row | None, after: Row | None, columns: int) -> None:
        for recorder in self._recorders:
            recorder.see(shard.keyspace.table, before, after, columns)

    def testify(self, shares: dict[Store, Batch], micros: int) -> None:
        for recorder in self._recorders:
            prefix = records_prefix(self._layout, recorder.stream) + time_bytes(micros)
            for sequence, record in enumerate(recorder.records):
                record.records_in_transaction = len(recorder.records)
                shares[self._layout.default_home.store].put(prefix + sequence.to_bytes(4), msgpack.encode(record))


def _describe(table: Table, columns: tuple[Column, ...]) -> list[RecordedColumn]:
    return [RecordedColumn(column.name, column.type, table.positions[column.id] + 1) for column in columns]
