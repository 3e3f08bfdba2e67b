"""What must follow the rows of a table: its indexes, and the foreign keys at either end of which it is.

A write notes each row before its first change and after its last, and these differences are settled together at the
end. Two rows may therefore swap their unique values within a commit, a referring row may come before the one that it
refers to, and a row that ends as it began costs nothing.
"""

from collections.abc import Callable, Iterable
from typing import final

from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition
from placemat.spanner.data import spans
from placemat.spanner.data.constraints import MutationCount, check_key_sizes, quoting_key
from placemat.spanner.data.edits import Edits
from placemat.spanner.data.layout import Keyspace, Layout, Shard
from placemat.spanner.data.reader import Located, Reader
from placemat.spanner.data.records import EXISTENCE
from placemat.spanner.data.references import End, Reference
from placemat.spanner.data.spans import Span
from placemat.spanner.schema.model import Table
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

Dependant = Keyspace | End

_Delete = Callable[[Keyspace, list[Span]], object]
"""What a cascade calls. It notes further differences."""
_Difference = tuple[Located | None, Located | None]


@final
class _Entry:
    def __init__(self, shard: Shard, key: bytes, row: Row) -> None:
        self.shard = shard
        self.key = key
        self.row = row


def dependants_of(layout: Layout, table: Table) -> list[Dependant]:
    incoming = layout.schema.references_to(table)
    return [
        *layout.indexes_on(table),
        *(Reference(layout, table, key).referring for key in table.foreign_keys if key.enforced),
        *(Reference(layout, referrer, key).referenced for referrer, key in incoming if key.enforced),
    ]


def columns_of(dependants: Iterable[Dependant]) -> int:
    columns = 0
    for dependant in dependants:
        columns |= dependant.columns
    return columns


class Differences:
    def __init__(self, reader: Reader, edits: Edits, count: MutationCount) -> None:
        self._reader = reader
        self._edits = edits
        self._count = count
        self._by_dependant: dict[Dependant, dict[bytes, _Difference]] = {}
        self._suspects: dict[Reference, set[Row]] = {}
        # By the name of a foreign key that cascades, the values that this write has put at either end of it.
        self._written: dict[str, set[Row]] = {}

    def note(self, dependants: list[Dependant], key: bytes, before: Located | None, after: Located | None) -> None:
        for dependant in dependants:
            differences = self._by_dependant.get(dependant)
            if differences is None:
                differences = self._by_dependant[dependant] = {}
            earlier = differences.get(key)
            differences[key] = (before if earlier is None else earlier[0]), after

    def cascade(self, delete: _Delete) -> None:
        """Carry out now what the deletes so far lead to, as later mutations must find those rows gone."""
        if any(isinstance(end, End) and _cascades_from(end) for end in self._by_dependant):
            self._propagate(delete)

    def settle(self, delete: _Delete) -> None:
        self._propagate(delete)
        for reference, values in self._suspects.items():
            reference.check(self._reader, values)

    def _propagate(self, delete: _Delete) -> None:
        while self._by_dependant:
            noted, self._by_dependant = self._by_dependant, {}
            for dependant, differences in noted.items():
                if isinstance(dependant, Keyspace):
                    self._update_index(dependant, differences.values())
                elif dependant.reference.cascades:
                    written = self._written.setdefault(dependant.reference.name, set())
                    written.update(new for old, new in _values(dependant, differences.values()) if new and new != old)
            for end, differences in noted.items():
                if isinstance(end, End):
                    self._follow(end, differences.values(), delete)

    def _follow(self, end: End, differences: Iterable[_Difference], delete: _Delete) -> None:
        reference = end.reference
        suspects = self._suspects.setdefault(reference, set())
        deleted: set[Row] = set()
        for old, new in _values(end, differences):
            if new is None and _cascades_from(end) and (old is None or self._has_written(reference, old)):
                raise FailedPrecondition(
                    f"Foreign key constraint `{reference.name}` has ON DELETE CASCADE, so one commit cannot write a "
                    f"row of {end.rows.name}, or a reference to it, and then delete that row."
                )
            suspect = new if end is reference.referring else old
            if suspect is not None and old != new:
                (deleted if new is None and reference.cascades else suspects).add(suspect)
        if deleted:
            rows = reference.referring.rows
            orphans = [row for page in reference.orphans(self._reader, deleted) for row in page]
            self._count.add(len(orphans))
            delete(rows, spans.in_order(spans.under(rows, rows.key_values(row)) for row in orphans))
        fibers.checkpoint()

    def _has_written(self, reference: Reference, values: Row) -> bool:
        return None not in values and values in self._written[reference.name]

    def _update_index(self, index: Keyspace, differences: Iterable[_Difference]) -> None:
        added: dict[Shard, list[_Entry]] = {}
        changed = 0
        for position, (before, after) in enumerate(differences):
            old, new = _entry(index, before), _entry(index, after)
            if old is not None and new is not None and old.shard is new.shard and old.key == new.key:
                if index.record_of(old.row, 0) != index.record_of(new.row, 0):
                    self._edits.put(new.shard, new.key, new.row)
                    changed += 1
            else:
                if old is not None:
                    self._edits.put(old.shard, old.key, None)
                    changed += 1
                if new is not None:
                    added.setdefault(new.shard, []).append(new)
            if (position + 1) % PAGE_ENTRIES == 0:
                fibers.checkpoint()
        self._count.add(changed)
        for shard, entries in added.items():
            self._add_entries(shard, entries)

    def _add_entries(self, shard: Shard, entries: list[_Entry]) -> None:
        index, keys = shard.keyspace, [entry.key for entry in entries]
        check_key_sizes(index, keys)
        self._count.add(len(entries))
        if index.index is not None and index.index.unique:
            taken: set[bytes] = set()
            for entry, stored in zip(entries, self._reader.get(shard, keys, EXISTENCE), strict=True):
                if stored is not None or entry.key in taken:
                    violation = f"Unique index violation on {index.name} at index key "
                    raise quoting_key(AlreadyExists, violation, index, entry.row, ".")
                taken.add(entry.key)
        for entry in entries:
            self._edits.put(shard, entry.key, entry.row, is_new=True)


def _values(end: End, differences: Iterable[_Difference]) -> list[tuple[Row | None, Row | None]]:
    values_of = end.values_of
    return [(before and values_of(before[1]), after and values_of(after[1])) for before, after in differences]


def _cascades_from(end: End) -> bool:
    return end.reference.cascades and end is end.reference.referenced


def _entry(index: Keyspace, located: Located | None) -> _Entry | None:
    if located is None or not index.includes(located[1]):
        return None
    return _Entry(index.shard_for(located[0]), index.key_of(located[1]), located[1])
