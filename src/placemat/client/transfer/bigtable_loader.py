"""Rows into a Bigtable table, from a file in one of two layouts.

    _key,name,stats:visits                           a row on each line, and a column for each qualifier
    _key,_family,_qualifier,_timestamp,_value        a cell on each line, as an export writes them

Bigtable has no types, so a value is stored as the text that the file has. Only a file with the column `_key`, as every
export has, holds escapes for bytes. In any other, a backslash is a backslash.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import compress, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from placemat.bigtable.rows.layout import MAX_ROW_KEY_BYTES
from placemat.client.bigtable import bigtable
from placemat.client.channel import error_from
from placemat.client.session import Session
from placemat.client.transfer import wire
from placemat.client.transfer.loaders import MAX_ATTEMPTS, Loader, Progress, listed
from placemat.client.transfer.sources import Array, Batch, Source, shown
from placemat.client.transfer.spellings import readings
from placemat.client.values import unescape_bytes
from placemat.rpc.services import BIGTABLE, TABLE_ADMIN
from placemat.runtime.errors import Aborted, NotFound, StatusError, Unavailable
from placemat.sql.types import BYTES, STRING, TIMESTAMP, Field

CELL_LAYOUT = (
    Field("_key", BYTES),
    Field("_family", STRING),
    Field("_qualifier", BYTES),
    Field("_timestamp", TIMESTAMP),
    Field("_value", BYTES),
)

_DEFAULT_FAMILY = "cf"
_KEY_SEPARATOR = b"#"
_SERVER_TIME = -1
_WITH_FAMILY = re.compile(r"([_a-zA-Z0-9][-_.a-zA-Z0-9]*):(.*)", re.DOTALL)
_TIMESTAMPS = readings(TIMESTAMP)[0]


class BigtableLoader(Loader):
    def __init__(self, session: Session, table: str, source: Source) -> None:
        super().__init__(table, source)
        self._session = session
        self._name = f"{session.target.name}/tables/{table}"
        self._exists = False
        self._families: set[str] = set()
        self._aggregates: set[str] = set()
        self._default_family = source.options.family
        self._has_micros = False
        """Whether the table's timestamps are, or will have to be, finer than milliseconds."""
        self._has_escapes = False
        self._key: list[str] = []

    def prepare(self, progress: Progress) -> None:
        with suppress(NotFound):
            table = self._session.caller.call(TABLE_ADMIN, "GetTable", name=self._name)
            families, self._has_micros = table.column_families, table.granularity == table.MICROS
            self._exists, self._families = True, set(families)
            self._aggregates = {name for name in families if families[name].value_type.HasField("aggregate_type")}
        if not self._exists:
            for relation in self._session.relations():
                self.refuse_view(relation)
        if len(self._families) <= 1:
            self._default_family = self._default_family or min(self._families, default=_DEFAULT_FAMILY)
        batches = self.batches()
        first = next(batches, None)
        names = list(first.columns) if first else self.source.names
        self.merges_rows = set(names) == {field.name for field in CELL_LAYOUT}
        self._has_escapes = "_key" in names
        if self.merges_rows:
            self.source.options.refuse("Each line of this file names its own key and family.", "key", "family")
        elif names or first:
            self._key = self.key_names(names, "the row key")
        if first is None:
            self._provide(set() if self.merges_rows or self._exists else {self._default_family or _DEFAULT_FAMILY})
        elif self.merges_rows and not self._exists:
            # A table's granularity cannot be changed once it has been made.
            for batch in self.batches():
                self._timestamps(batch)
                progress("Checking", batch.places[-1], batch.share_read)

    def encode(self, batch: Batch) -> Callable[[], None]:
        families: set[str] = set()
        if self.merges_rows:
            keys, cells = self._keys(batch, ["_key"]), self._cells_of_lines(batch, families)
            starts = [0, *pc.run_end_encode(keys).run_ends.to_pylist()]
            cells = pc.binary_join(pa.ListArray.from_arrays(starts, cells), pa.scalar(b""))
            keys = keys.take(starts[:-1])
            spans: Sequence[Sequence[int]] = [batch.places[start:end] for start, end in pairwise(starts)]
        else:
            keys, cells = self._keys(batch, self._key), self._cells_of_columns(batch, families)
            spans = list(zip(batch.places))
            has_cells = pc.binary_length(cells).cast(pa.bool_())
            if has_cells.false_count:
                self.imported.first_bare = self.imported.first_bare or spans[pc.index(has_cells, False).as_py()][0]
                keys, cells = keys.filter(has_cells), cells.filter(has_cells)
                spans = list(compress(spans, has_cells.to_pylist()))
        return partial(self._write, wire.blobs(2, wire.joined(wire.blobs(1, keys), cells)), spans, families)

    def _keys(self, batch: Batch, names: list[str]) -> Array:
        parts = [self._bytes(self._required(batch, name)) for name in names]
        keys = pc.binary_join_element_wise(*parts, pa.scalar(_KEY_SEPARATOR))
        lengths = pc.binary_length(keys)
        if (at := pc.index(pc.or_(pc.equal(lengths, 0), pc.greater(lengths, MAX_ROW_KEY_BYTES)), True).as_py()) >= 0:
            raise self.source.fault(batch.places[at], names[0], f"a row key has 1 to {MAX_ROW_KEY_BYTES:,} bytes.")
        return keys

    def _required(self, batch: Batch, name: str) -> Array:
        column = batch.columns.get(name, pa.nulls(1))
        if column.null_count:
            raise self.source.fault(batch.places[pc.index(column.is_null(), True).as_py()], name, "it needs a value.")
        return column

    def _bytes(self, column: Array) -> Array:
        data = column.cast(pa.binary())
        text = data.buffers()[2]
        if self.source.has_bytes or not self._has_escapes or text is None or b"\\x" not in text.to_pybytes():
            return data
        return wire.for_each_distinct(data, unescape_bytes)

    def _cells_of_columns(self, batch: Batch, families: set[str]) -> Array:
        parts = [pa.repeat(pa.scalar(b""), len(batch.places))]
        micros = self.source.options.timestamp_micros
        for name, column in batch.columns.items():
            # The parts of a key of several columns are stored too, so that queries need not split it.
            if [name] == self._key:
                continue
            family, qualifier = (
                match.groups() if (match := _WITH_FAMILY.fullmatch(name)) else (self._default_family, name)
            )
            if family is None:
                known = listed(sorted(self._families))
                raise self.source.fault(None, name, f"name its family with --family. {self.table} has {known}.")
            if family in self._aggregates:
                raise self.source.fault(None, name, f"{family} is an aggregate family, whose cells need timestamps.")
            families.add(family)
            values = self._bytes(column)
            spelt = unescape_bytes(qualifier.encode()) if self._has_escapes else qualifier.encode()
            prefix = partial(_set_cell_prefix, family, spelt, _SERVER_TIME if micros is None else micros)
            parts += wire.prefixes(values, prefix), values
        return wire.joined(*parts)

    def _cells_of_lines(self, batch: Batch, families: set[str]) -> Array:
        names = self._required(batch, "_family").cast(pa.string())
        families.update(pc.unique(names).to_pylist())
        qualifiers, values = (self._bytes(self._required(batch, name)) for name in ("_qualifier", "_value"))
        micros = self._timestamps(batch)
        timestamps = wire.for_each_distinct(micros, partial(wire.number, 3))
        fields = wire.blobs(1, names.cast(pa.binary())), wire.blobs(2, qualifiers), timestamps, wire.blobs(4, values)
        cells = wire.blobs(2, wire.blobs(1, wire.joined(*fields)))
        if families & self._aggregates:
            is_aggregate = pc.is_in(names, pa.array(self._aggregates))
            columns = [column.filter(is_aggregate).to_pylist() for column in (names, qualifiers, micros, values)]
            setting = map(partial(_set_aggregate, 1 if self._has_micros else 1000), *columns)
            cells = pc.replace_with_mask(cells, is_aggregate, pa.array(setting, pa.binary()))
        return cells

    def _timestamps(self, batch: Batch) -> Array:
        column = self._required(batch, "_timestamp").cast(pa.string())
        coded, micros = column.dictionary_encode(), []
        for text in coded.dictionary.to_pylist():
            nanos = None
            with suppress(ValueError):
                nanos = _TIMESTAMPS.read(text) if text[:4].isdigit() else None
            if nanos is None or nanos < 0 or nanos % 1000:
                cause = f"{shown(text)} is not a time since 1970 in whole microseconds, such as 2024-02-29T13:45:00Z."
                raise self.source.fault(batch.places[pc.index(column, text).as_py()], "_timestamp", cause)
            micros.append(nanos // 1000)
            self._has_micros |= not self._exists and micros[-1] % 1000 != 0
        return pa.array(micros, pa.int64()).take(coded.indices)

    def _provide(self, families: set[str]) -> None:
        """Make the table, or add the families that it lacks."""
        missing = sorted(families - self._families)
        call = partial(self._session.caller.call, TABLE_ADMIN)
        if not self._exists:
            table: dict[str, object] = {
                "column_families": {name: {} for name in missing},
                "granularity": "MICROS" if self._has_micros else 0,
            }
            call("CreateTable", parent=self._session.target.name, table_id=self.table, table=table)
            self.imported.created = f"Created table {self.table}, with {_families(missing)}."
        elif missing:
            call(
                "ModifyColumnFamilies", name=self._name, modifications=[{"id": name, "create": {}} for name in missing]
            )
            self.source.notes.append(f"Added to {self.table} {_families(missing)}.")
        self._exists = True
        self._families.update(missing)

    def _write(self, entries: Array, spans: Sequence[Sequence[int]], families: set[str]) -> None:
        """`spans` has the places of each entry. Entries fail one by one, and those that may be tried again are."""
        self._provide(families)
        if not spans:
            return
        heading = bigtable.MutateRowsRequest(table_name=self._name).SerializeToString()
        waiting: Sequence[int] = range(len(spans))
        errors: dict[int, StatusError] = {}
        for attempt in range(MAX_ATTEMPTS):
            request = heading + wire.end_to_end(entries.take(waiting) if attempt else entries)
            with self.calling([spans[0][0], spans[-1][-1]]):
                responses = list(self._session.caller.send(BIGTABLE, "MutateRows", request))
            errors = {at: error for at, error in errors.items() if not _is_passing(error)}
            for response in responses:
                errors.update(
                    {waiting[each.index]: error_from(each.status) for each in response.entries if each.status.code}
                )
            if not (waiting := [at for at, error in errors.items() if _is_passing(error)]):
                break
        written = [span for at, span in enumerate(spans) if at not in errors] if errors else spans
        if written:
            self.imported.rows += sum(map(len, written))
            self.imported.through = written[-1][-1]
        if errors:
            self.imported.refused = [
                place for at in sorted(errors) for place in spans[at] if place < self.imported.through
            ]
            first = errors[min(errors)]
            raise type(first)(self.source.fault(spans[min(errors)][0], None, first.message).message)


def _families(names: list[str]) -> str:
    return f"the {'family' if len(names) == 1 else 'families'} {listed(names)}" if names else "no families"


def _is_passing(error: StatusError) -> bool:
    return isinstance(error, Aborted | Unavailable)


@lru_cache(1 << 14)
def _set_cell_prefix(family: str, qualifier: bytes, micros: int, length: int) -> bytes:
    """All of a SetCell mutation but its value."""
    column = wire.blob(1, family.encode()) + wire.blob(2, qualifier)
    prefix = column + wire.number(3, micros) + wire.opening(4, length)
    for field in (1, 2):
        prefix = wire.opening(field, len(prefix) + length) + prefix
    return prefix


def _set_aggregate(granularity_micros: int, family: str, qualifier: bytes, micros: int, value: bytes) -> bytes:
    """Deleting the cell first keeps a second import from adding to it."""
    instant = {"start_timestamp_micros": micros, "end_timestamp_micros": micros + granularity_micros}
    delete = {"family_name": family, "column_qualifier": qualifier, "time_range": instant}
    merge = {
        "family_name": family,
        "column_qualifier": {"raw_value": qualifier},
        "timestamp": {"raw_timestamp_micros": micros},
        "input": {"raw_value": value},
    }
    entry = bigtable.MutateRowsRequest.Entry(mutations=[{"delete_from_column": delete}, {"merge_to_cell": merge}])
    return bytes(entry.SerializeToString())
