"""How a replicated row takes edits, so that the same edits leave the same cells in whatever order they arrive.

The row itself is stored as on a single cluster. Beside it lie marks, each of which starts with an edit's stamp:

    "w", family, qualifier, timestamp, identity     a SET, whose identity is empty; or one ADD, with its state
    "t", and what was deleted                       a tombstone: of the row, a family, or a column's range of time

A cell without a mark is older than any edit that can still arrive. Three rules settle every race:

    a SET or an ADD     is ignored if a later tombstone covers it
    a SET               is ignored if its cell has a later mark
    a delete            clears its range, then repeats the later writes that are marked there

So an aggregate cell is always the combination of its adds since the last delete, each identity counted once. An edit
that is later than all that the cluster has seen, as every local one is, wins without looking at any mark.
"""

from bisect import bisect_left, insort
from hashlib import blake2b

from placemat.bigtable.edits import (
    ADD,
    DELETE_COLUMN,
    DELETE_FAMILY,
    DELETE_ROW,
    SET,
    STAMP_BYTES,
    TOKEN,
    Drop,
    Edit,
    Effect,
    RowChange,
    make_stamp,
)
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.writes.draft import ROW_END, ROW_START, Draft
from placemat.bigtable.writes.rules import TableRules
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import UNLIMITED, Batch, Entry, Store, first_entry

_EDITS_PER_TIME_CHECK = 256


class Commit:
    """What the journals of one commit share."""

    def __init__(self, micros: int, origin: int, rules: TableRules, folded: bytes, drops: list[Drop]) -> None:
        self.rules = rules
        self.folded = folded
        self.drops = drops
        self.effects: list[Effect] = []
        """Every local edit, and each remote one that changed anything."""
        self.is_streamed = False
        self._micros = micros
        self._origin = origin
        self._stamps = 0

    def next_stamp(self) -> bytes:
        self._stamps += 1
        if self._stamps % _EDITS_PER_TIME_CHECK == 0:
            fibers.share_time()
        return make_stamp(self._micros, self._origin, self._stamps)


class Journal:
    """One row's marks, during one commit. With no `store`, the row starts with none."""

    def __init__(self, commit: Commit, store: Store | None, prefix: bytes, newest: bytes) -> None:
        self.newest = newest
        """No mark of the row has a later stamp."""
        self._commit = commit
        self._store = store
        self._prefix = prefix
        self._is_probed = False
        self._writes_prefix = prefix + b"w"
        self._tombstones_prefix = prefix + b"t"
        self._changed: dict[bytes, bytes | None] = {}
        self._changed_keys: list[bytes] = []
        self._change: RowChange | None = None

    def set(self, draft: Draft, cell: Cell) -> None:
        stamp = self._commit.next_stamp()
        self._make(draft, Edit(SET, stamp, cell.family, cell.qualifier, cell.timestamp, cell.value))

    def add(self, draft: Draft, cell: Cell, token: bytes, index: int) -> None:
        """Merge in a state, for the mutation at `index` of a write whose idempotency token may be empty."""
        stamp = identity = self._commit.next_stamp()
        if token:
            identity = blake2b(keys.encode([token, index, cell.value]), digest_size=STAMP_BYTES).digest()
        self._make(draft, Edit(ADD, stamp, cell.family, cell.qualifier, cell.timestamp, cell.value, identity))

    def delete(
        self, draft: Draft, kind: int, family: bytes, qualifier: bytes, oldest: int, newest: int, is_garbage: bool
    ) -> None:
        self._make(draft, Edit(kind, self._commit.next_stamp(), family, qualifier, newest, oldest=oldest), is_garbage)

    def remember(self, draft: Draft, token: bytes) -> None:
        self._make(draft, Edit(TOKEN, self._commit.next_stamp(), value=token))

    def end_write(self) -> None:
        self._change = None

    def receive(self, draft: Draft, change: RowChange) -> None:
        """Apply edits that were made elsewhere. Applying one again does nothing."""
        applied: list[Edit] = []
        for index, edit in enumerate(change.edits):
            if edit.kind == DELETE_ROW and self._commit.is_streamed:
                edit = _naming_families(draft, edit)
            if edit.stamp > self._commit.folded and self.apply(draft, edit):
                applied.append(edit)
            if index % _EDITS_PER_TIME_CHECK == _EDITS_PER_TIME_CHECK - 1:
                fibers.share_time()
        if applied:
            self.end_write()
            self._commit.effects.append(RowChange(change.row_key, change.is_garbage_collection, applied))

    def apply(self, draft: Draft, edit: Edit) -> bool:
        """Return whether the edit is news."""
        rules = self._commit.rules
        if edit.family and (edit.family not in rules.families or edit.stamp <= rules.emptied.get(edit.family, b"")):
            return False
        return self._apply(draft, edit)

    def unfolded(self, draft: Draft) -> list[Edit]:
        """The edits that the row's marks stand for, oldest first."""
        edits = [
            *(self._write_of(draft, key, mark) for key, mark in self._under(self._writes_prefix)),
            *(self._delete_of(key, mark) for key, mark in self._under(self._tombstones_prefix)),
        ]
        return sorted(edits, key=lambda edit: edit.stamp)

    def save(self, batch: Batch) -> None:
        batch.writes.update(self._changed)

    def _make(self, draft: Draft, edit: Edit, is_garbage: bool = False) -> None:
        if edit.kind == DELETE_ROW and self._commit.is_streamed:
            edit = _naming_families(draft, edit)
        self._apply(draft, edit)
        if is_garbage and edit.family not in self._commit.rules.families:
            return  # Every cluster sweeps a dropped family for itself, and a change stream leaves that out.
        if self._change is None or self._change.is_garbage_collection != is_garbage:
            self._change = RowChange(draft.row_key, is_garbage, [])
            self._commit.effects.append(self._change)
        self._change.edits.append(edit)

    def _apply(self, draft: Draft, edit: Edit) -> bool:
        if edit.kind == TOKEN:
            return draft.keep_token(edit.value, edit.stamp)
        is_latest = edit.stamp > self.newest
        if is_latest:
            self.newest = edit.stamp
        elif self._is_deleted(draft.row_key, edit):
            return False
        if edit.kind not in (SET, ADD):
            self._delete(draft, edit)
            return True

        key = self._writes_prefix + keys.encode([edit.family, edit.qualifier, edit.timestamp, edit.identity])
        may_have_twin = edit.kind == ADD and edit.identity != edit.stamp
        mark = self._get(key) if may_have_twin or not is_latest else None
        if mark is not None and mark[:STAMP_BYTES] >= edit.stamp:
            return False
        self._put(key, edit.stamp + edit.value if edit.kind == ADD else edit.stamp)
        if mark is not None and edit.kind == ADD:
            return False  # Another attempt of the same add, which now counts as made at this later time.
        self._write(draft, edit)
        return True

    def _write(self, draft: Draft, edit: Edit) -> None:
        cell = Cell(edit.family, edit.qualifier, edit.timestamp, edit.value)
        if edit.kind == SET:
            draft.put(cell)
        elif (aggregate := self._commit.rules.families.get(edit.family)) is not None:  # Else it is being dropped.
            draft.merge(cell, aggregate)

    def _delete(self, draft: Draft, edit: Edit) -> None:
        later: list[Edit] = []
        for key, mark in self._within(self._writes_prefix, edit):
            if mark[:STAMP_BYTES] < edit.stamp:
                self._put(key, None)
            elif (write := self._write_of(draft, key, mark)).family in self._commit.rules.families:
                later.append(write)
            else:
                self._put(key, None)
        for key, mark in self._within(self._tombstones_prefix, edit):
            if mark < edit.stamp and _covers(edit, self._delete_of(key, mark)):
                self._put(key, None)
        self._put(self._tombstones_prefix + keys.encode(_scope(edit)), edit.stamp)
        draft.delete(edit.kind, edit.family, edit.qualifier, edit.oldest, edit.timestamp)
        for write in later:
            self._write(draft, write)

    def _is_deleted(self, row_key: bytes, edit: Edit) -> bool:
        """Whether a tombstone that is no earlier covers all that the edit touches."""
        if any(drop.stamp > edit.stamp and drop.span[0] <= row_key < drop.span[1] for drop in self._commit.drops):
            return True
        if self._store is not None and not self._is_probed:
            self._is_probed = True
            if first_entry(self._store, self._prefix, keys.prefix_end(self._prefix)) is None:
                self._store = None  # Most rows have no marks, and one look spares several for each edit.
        prefix = self._tombstones_prefix
        wider = [(key, self._get(key)) for key in (prefix, prefix + keys.encode([edit.family]))]
        return any(
            mark is not None and mark >= edit.stamp and _covers(self._delete_of(key, mark), edit)
            for key, mark in [*wider, *self._under(prefix + keys.encode([edit.family, edit.qualifier]))]
        )

    def _write_of(self, draft: Draft, key: bytes, mark: bytes) -> Edit:
        family, qualifier, timestamp, identity = keys.decode(key, len(self._writes_prefix))
        if identity:
            return Edit(ADD, mark[:STAMP_BYTES], family, qualifier, timestamp, mark[STAMP_BYTES:], identity)
        return Edit(SET, mark, family, qualifier, timestamp, draft.at(Cell(family, qualifier, timestamp))[0].value)

    def _delete_of(self, key: bytes, stamp: bytes) -> Edit:
        match keys.decode(key, len(self._tombstones_prefix)):
            case [family, qualifier, oldest, newest]:
                return Edit(DELETE_COLUMN, stamp, family, qualifier, newest, oldest=oldest)
            case [family]:
                return Edit(DELETE_FAMILY, stamp, family)
        return Edit(DELETE_ROW, stamp)

    def _within(self, prefix: bytes, delete: Edit) -> list[Entry]:
        if delete.kind != DELETE_COLUMN:
            return self._under(prefix + keys.encode(_scope(delete)))
        column = prefix + keys.encode([delete.family, delete.qualifier])
        return self._scan(column + keys.encode([delete.oldest]), column + keys.encode([delete.timestamp + 1]))

    def _under(self, prefix: bytes) -> list[Entry]:
        return self._scan(prefix, keys.prefix_end(prefix))

    def _scan(self, start: bytes, end: bytes) -> list[Entry]:
        found: dict[bytes, bytes | None] = {}
        if self._store is not None:
            found.update(self._store.scan(start, end, False, UNLIMITED, UNLIMITED).entries)
        for key in self._changed_keys[bisect_left(self._changed_keys, start) : bisect_left(self._changed_keys, end)]:
            found[key] = self._changed[key]
        return [(key, mark) for key, mark in found.items() if mark is not None]

    def _get(self, key: bytes) -> bytes | None:
        return self._changed.get(key) if key in self._changed or self._store is None else self._store.get(key)

    def _put(self, key: bytes, mark: bytes | None) -> None:
        if key not in self._changed:
            insort(self._changed_keys, key)
        self._changed[key] = mark


class Recorder(Journal):
    """Takes down the edits of a table that has a change stream but one cluster. Nothing races, so it keeps no marks."""

    def __init__(self, commit: Commit) -> None:
        super().__init__(commit, None, b"", b"")

    def _apply(self, draft: Draft, edit: Edit) -> bool:
        if edit.kind == TOKEN:
            draft.keep_token(edit.value, edit.stamp)
        elif edit.kind in (SET, ADD):
            self._write(draft, edit)
        else:
            draft.delete(edit.kind, edit.family, edit.qualifier, edit.oldest, edit.timestamp)
        return True


def families_of(cells: list[Cell]) -> bytes:
    return b" ".join({cell.family: None for cell in cells})


def _naming_families(draft: Draft, delete_row: Edit) -> Edit:
    return Edit(DELETE_ROW, delete_row.stamp, value=families_of(draft.between(ROW_START, ROW_END)))


def _scope(delete: Edit) -> list[object]:
    if delete.kind == DELETE_COLUMN:
        return [delete.family, delete.qualifier, delete.oldest, delete.timestamp]
    return [delete.family] if delete.kind == DELETE_FAMILY else []


def _covers(delete: Edit, other: Edit) -> bool:
    if delete.kind != DELETE_COLUMN:
        return delete.kind == DELETE_ROW or delete.family == other.family
    if other.kind in (DELETE_ROW, DELETE_FAMILY) or (delete.family, delete.qualifier) != (
        other.family,
        other.qualifier,
    ):
        return False
    oldest = other.oldest if other.kind == DELETE_COLUMN else other.timestamp
    return delete.oldest <= oldest and other.timestamp <= delete.timestamp
