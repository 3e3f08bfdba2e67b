"""How a replicated row takes edits, so that the same edits leave the same cells in whatever order they arrive.

The row itself is stored as on a single cluster. Beside it lie marks. Each starts with an edit's stamp, and is named:

    "w", family, qualifier, timestamp, identity     a SET, whose identity is empty; or one ADD, with its state
    "t", and what was deleted                       a tombstone: of the row, a family, or a column's range of time

A cell without a mark is older than any edit that can still arrive. Three rules settle every race:

    a SET or an ADD     is ignored if a later tombstone covers it
    a SET               is ignored if its cell has a later mark
    a delete            clears its range, then repeats the later writes that are marked there

So an aggregate cell is always the combination of its adds since the last delete, each identity counted once. An edit
that is later than all that the cluster has seen, as every local one is, wins without looking at any mark.
"""

from bisect import bisect_left, bisect_right, insort
from hashlib import blake2b
from operator import attrgetter
from typing import Final, final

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
from placemat.bigtable.writes.row_marks import RowMarks
from placemat.bigtable.writes.rules import TableRules
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import Entry

_WRITE: Final = b"w"
_TOMBSTONE: Final = b"t"
_DELETES: Final = (DELETE_COLUMN, DELETE_FAMILY, DELETE_ROW)
_OLDEST: Final = attrgetter("oldest")
_NO_MARKS: Final = RowMarks(None, b"", None, b"")
_EDITS_PER_TIME_CHECK: Final = 256


class Commit:
    """What the journals of one commit share."""

    def __init__(self, micros: int, origin: int, rules: TableRules, folded: bytes, drops: list[Drop]) -> None:
        self.rules = rules
        self.folded = folded
        self.drops = drops
        self.effects: list[Effect] = []
        """Every local edit, and for a change stream each remote one that changed anything."""
        self.is_streamed = False
        self._micros = micros
        self._origin = origin
        self._stamps = 0

    def next_stamp(self) -> bytes:
        self._stamps += 1
        if self._stamps % _EDITS_PER_TIME_CHECK == 0:
            fibers.share_time()
        return make_stamp(self._micros, self._origin, self._stamps)


@final
class _ColumnTombstones:
    """Those of one column, by time. One that a later delete has covered may stay, as it changes no verdict."""

    def __init__(self) -> None:
        self._deletes: list[Edit] = []
        self._widest = 0

    def add(self, delete: Edit) -> None:
        insort(self._deletes, delete, key=_OLDEST)
        self._widest = max(self._widest, delete.timestamp - delete.oldest)

    def around(self, timestamp: int) -> list[Edit]:
        """At least those whose range has this time."""
        first = bisect_left(self._deletes, timestamp - self._widest, key=_OLDEST)
        return self._deletes[first : bisect_right(self._deletes, timestamp, key=_OLDEST)]


class Journal:
    """One row's edits and marks, during one commit."""

    def __init__(self, commit: Commit, marks: RowMarks, newest: bytes) -> None:
        self.marks = marks
        self.newest = newest
        """No mark of the row has a later stamp."""
        self._commit = commit
        self._change: RowChange | None = None
        # Of the columns that late edits have come for.
        self._tombstones: dict[tuple[bytes, bytes], _ColumnTombstones] = {}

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

    def receive(self, draft: Draft, changes: list[RowChange]) -> None:
        """Apply edits that were made elsewhere. Applying one again does nothing.

        A late delete repeats all the later writes, so of several with one scope, only the last is carried out.
        """
        commit, count = self._commit, 0
        last_late_deletes = {
            tuple(_scope(edit)): edit.stamp
            for change in changes
            for edit in change.edits
            if edit.stamp < self.newest and edit.kind in _DELETES
        }
        for change in changes:
            news: list[Edit] = []
            for edit in change.edits:
                is_superseded = False
                if last_late_deletes and edit.kind in _DELETES:
                    is_superseded = edit.stamp < last_late_deletes.get(tuple(_scope(edit)), b"")
                if edit.kind == DELETE_ROW and commit.is_streamed:
                    edit = _naming_families(draft, edit)
                if edit.stamp > commit.folded and self.apply(draft, edit, is_superseded):
                    news.append(edit)
                count += 1
                if count % _EDITS_PER_TIME_CHECK == 0:
                    fibers.share_time()
            if news and commit.is_streamed:
                commit.effects.append(RowChange(change.row_key, change.is_garbage_collection, news))
        self.end_write()

    def apply(self, draft: Draft, edit: Edit, is_superseded: bool = False) -> bool:
        """Return whether the edit is news."""
        rules = self._commit.rules
        if edit.family and (edit.family not in rules.families or edit.stamp <= rules.emptied.get(edit.family, b"")):
            return False
        return not self._is_deleted(draft.row_key, edit) if is_superseded else self._apply(draft, edit)

    def unfolded(self, draft: Draft) -> list[Edit]:
        """The edits that the row's marks stand for, oldest first."""
        edits = [
            *(self._write_of(draft, name, mark) for name, mark in self.marks.under(_WRITE)),
            *(self._delete_of(name, mark) for name, mark in self.marks.under(_TOMBSTONE)),
        ]
        return sorted(edits, key=lambda edit: edit.stamp)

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
        if edit.kind in _DELETES:
            self._delete(draft, edit)
            return True

        name = _WRITE + keys.encode([edit.family, edit.qualifier, edit.timestamp, edit.identity])
        may_have_twin = edit.kind == ADD and edit.identity != edit.stamp
        mark = self.marks.get(name) if may_have_twin or not is_latest else None
        if mark is not None and mark[:STAMP_BYTES] >= edit.stamp:
            return False
        self.marks.put(name, edit.stamp + edit.value if edit.kind == ADD else edit.stamp)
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
        for name, mark in self._within(_WRITE, edit):
            if mark[:STAMP_BYTES] < edit.stamp:
                self.marks.put(name, None)
            elif (write := self._write_of(draft, name, mark)).family in self._commit.rules.families:
                later.append(write)
            else:
                self.marks.put(name, None)
        for name, mark in self._within(_TOMBSTONE, edit):
            if mark < edit.stamp and _covers(edit, self._delete_of(name, mark)):
                self.marks.put(name, None)
        self.marks.put(_TOMBSTONE + keys.encode(_scope(edit)), edit.stamp)
        if edit.kind == DELETE_COLUMN and (edit.family, edit.qualifier) in self._tombstones:
            self._tombstones[edit.family, edit.qualifier].add(edit)
        draft.delete(edit.kind, edit.family, edit.qualifier, edit.oldest, edit.timestamp)
        for write in later:
            self._write(draft, write)

    def _is_deleted(self, row_key: bytes, edit: Edit) -> bool:
        """Whether a tombstone that is no earlier covers all that the edit touches."""
        if any(drop.stamp > edit.stamp and drop.span[0] <= row_key < drop.span[1] for drop in self._commit.drops):
            return True
        deletes = self._tombstones_of(edit.family, edit.qualifier).around(edit.timestamp)
        for name in (_TOMBSTONE, _TOMBSTONE + keys.encode([edit.family])):
            if (stamp := self.marks.get(name)) is not None:
                deletes.append(self._delete_of(name, stamp))
        return any(delete.stamp >= edit.stamp and _covers(delete, edit) for delete in deletes)

    def _tombstones_of(self, family: bytes, qualifier: bytes) -> _ColumnTombstones:
        found = self._tombstones.get((family, qualifier))
        if found is None:
            found = self._tombstones[family, qualifier] = _ColumnTombstones()
            for name, stamp in self.marks.under(_TOMBSTONE + keys.encode([family, qualifier])):
                found.add(self._delete_of(name, stamp))
        return found

    def _write_of(self, draft: Draft, name: bytes, mark: bytes) -> Edit:
        family, qualifier, timestamp, identity = keys.decode(name, len(_WRITE))
        if identity:
            return Edit(ADD, mark[:STAMP_BYTES], family, qualifier, timestamp, mark[STAMP_BYTES:], identity)
        return Edit(SET, mark, family, qualifier, timestamp, draft.at(Cell(family, qualifier, timestamp))[0].value)

    def _delete_of(self, name: bytes, stamp: bytes) -> Edit:
        match keys.decode(name, len(_TOMBSTONE)):
            case [family, qualifier, oldest, newest]:
                return Edit(DELETE_COLUMN, stamp, family, qualifier, newest, oldest=oldest)
            case [family]:
                return Edit(DELETE_FAMILY, stamp, family)
        return Edit(DELETE_ROW, stamp)

    def _within(self, prefix: bytes, delete: Edit) -> list[Entry]:
        if delete.kind != DELETE_COLUMN:
            return self.marks.under(prefix + keys.encode(_scope(delete)))
        column = prefix + keys.encode([delete.family, delete.qualifier])
        return self.marks.between(column + keys.encode([delete.oldest]), column + keys.encode([delete.timestamp + 1]))


class Recorder(Journal):
    """Takes down the edits of a table that has a change stream but one cluster. Nothing races, so it keeps no marks."""

    def __init__(self, commit: Commit) -> None:
        super().__init__(commit, _NO_MARKS, b"")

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
