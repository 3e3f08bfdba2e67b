"""Turns one statement, or the mutations of one commit, into edits of rows, routing entries and index entries.

Rows change at once, in the order given, so a parent must come before its child. Each gets its defaults and generated
values then, and passes its checks (see `computed`). Indexes and foreign keys follow in `finish` (see `dependants`).

Whatever a change depends on is read through the transaction, and so is locked: the row's existence, its parent's, the
other columns of each index that it touches, and the absence of a unique value. An update of an unindexed column reads
nothing but existence, which is why it conflicts with no writer of another column and stays in its row's partition.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from itertools import compress
from typing import Any, Final, final

from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.data import records, spans
from placemat.spanner.data.computed import Computed
from placemat.spanner.data.constraints import ColumnRule, MutationCount, check_key_sizes, describe_key
from placemat.spanner.data.dependants import Differences, columns_of, dependants_of
from placemat.spanner.data.edits import COMMIT_TIMESTAMP, DEFAULT, Edits
from placemat.spanner.data.layout import Home, Keyspace, Layout, is_entity_table
from placemat.spanner.data.reader import Located, Reader
from placemat.spanner.data.records import ALL_COLUMNS, EXISTENCE
from placemat.spanner.data.spans import Span
from placemat.spanner.schema.model import Column, Interleave, Table
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

MAX_MUTATIONS: Final = 80_000

_MAX_EFFECTS: Final = 256


class WriteKind(Enum):
    INSERT = "insert"
    INSERT_OR_IGNORE = "insert_or_ignore"
    INSERT_OR_UPDATE = "insert_or_update"
    REPLACE = "replace"
    UPDATE = "update"


@final
class Write:
    def __init__(
        self, kind: WriteKind, table: Table, columns: Sequence[Column], values: list[Row], is_dml: bool = False
    ) -> None:
        self.kind = kind
        self.table = table
        self.columns = list(columns)
        self.values = values
        self.is_dml = is_dml
        """Only then may a value be `DEFAULT`."""


@final
class Delete:
    def __init__(
        self, table: Table, spans: list[Span], condition: tuple[int, Callable[[Row], bool]] | None = None
    ) -> None:
        self.table = table
        self.spans = spans
        self.condition = condition
        """Some columns, and a test on them that a row must pass to be deleted."""


Mutation = Write | Delete


@final
class Changed:
    """A row as a mutation left it, or as it was before a delete."""

    def __init__(self, key: bytes, row: Row, before: Located | None) -> None:
        self.key = key
        self.row = row
        self.before = before

    @property
    def existed(self) -> bool:
        return self.before is not None


@final
class _Effects:
    """What follows from giving values to some columns of a table."""

    def __init__(self, table: Table, rules: "Rules", given: int) -> None:
        self.given = given
        """The columns outside the key."""
        self.stamped = [each for each in table.columns if each.stamped_on_update and given and not given >> each.id & 1]
        assigned, needed = rules.computed.reach(given)
        self.assigned = assigned | records.column_set([column.id for column in self.stamped])
        """All that an update changes."""
        self.touched = [dependant for dependant in rules.dependants if dependant.columns & self.assigned]
        self.moved_by = self.assigned & 1 << (table.placement_key_id or 0)
        self.needed = needed | columns_of(self.touched) | self.moved_by
        """All that an update reads."""


@final
class Rules:
    """What every write to a table needs to know, worked out once for a version of the schema."""

    def __init__(self, layout: Layout, table: Table) -> None:
        self.keyspace = layout.rows(table)
        self.with_routes = [self.keyspace, layout.routes(table)] if is_entity_table(table) else [self.keyspace]
        self.computed = Computed(layout, table)
        self.has_computed: bool = self.computed.has_work
        self.dependants = dependants_of(layout, table)
        self.columns = {column.id: ColumnRule(table, column, layout.proto_bundle) for column in table.columns}
        self.key_columns = records.column_set(part.column_id for part in table.key)
        self.required_columns = records.column_set(
            column.id for column in table.columns if column.not_null and not (column.has_default or column.generated)
        )
        self._effects: dict[int, _Effects] = {}

    def effects_of(self, given: int) -> _Effects:
        effects = self._effects.get(given)
        if effects is None:
            if len(self._effects) >= _MAX_EFFECTS:
                self._effects.clear()
            effects = self._effects[given] = _Effects(self.keyspace.table, self, given & ~self.key_columns)
        return effects


class Writer:
    def __init__(self, reader: Reader, edits: Edits, now_micros: int, max_mutations: int) -> None:
        self._reader = reader
        self._layout = reader.layout
        self._edits = edits
        self._now_micros = now_micros
        self._count = MutationCount(max_mutations)
        self._differences = Differences(reader, edits, self._count)

    @property
    def mutation_count(self) -> int:
        return self._count.total

    def apply(self, mutation: Mutation, returned_columns: int = 0) -> list[Changed]:
        table = mutation.table
        if table.managed:
            raise FailedPrecondition(f"{table.name} is the managed root placement table, and cannot be written.")
        rules = self._rules(table)
        keyspace = rules.keyspace
        if isinstance(mutation, Delete):
            self._count.add(len(mutation.spans))
            deleted = self._delete(keyspace, mutation.spans, returned_columns, mutation.condition)
            self._differences.cascade(self._delete)
            return deleted
        self._count.add(len(mutation.columns) * len(mutation.values))
        if mutation.is_dml and any(DEFAULT in row for row in mutation.values):
            mutation = self._with_defaults(mutation)
        column_ids = [column.id for column in mutation.columns]
        given = records.column_set(column_ids)
        rows = self._widen(mutation, rules, column_ids, given)
        effects = rules.effects_of(given)
        changed: list[Changed] = []
        # Rows are looked up a batch at a time, so a key that comes again must start a new batch.
        batch: dict[bytes, Row] = {}
        for row in rows:
            key = keyspace.key_of(row)
            if key in batch or len(batch) == PAGE_ENTRIES:
                changed += self._write(rules, effects, mutation.kind, batch, returned_columns)
                batch = {}
                fibers.checkpoint()
            batch[key] = row
        return changed + self._write(rules, effects, mutation.kind, batch, returned_columns)

    def finish(self) -> None:
        """Bring the indexes up to date, and check the foreign keys."""
        self._differences.settle(self._delete)

    def _rules(self, table: Table) -> Rules:
        rules = self._layout.rules.get(table.id)
        if rules is None:
            rules = self._layout.rules[table.id] = Rules(self._layout, table)
        return rules

    def _with_defaults(self, write: Write) -> Write:
        """Replace each `DEFAULT`. For a generated column, it is the same as not naming the column."""
        computed, rows = self._rules(write.table).computed, write.values
        kept = []
        for place, column in enumerate(write.columns):
            count = sum(row[place] is DEFAULT for row in rows)
            if not (column.generated and count == len(rows)):
                kept.append(place)
            if count and not column.generated:
                defaults = iter(computed.values(column, [()] * count))
                values = [next(defaults) if row[place] is DEFAULT else row[place] for row in rows]
                rows = records.with_slot(rows, place, values)
        columns = [write.columns[place] for place in kept]
        return Write(write.kind, write.table, columns, list(map(records.picker(kept), rows)), is_dml=True)

    def _widen(self, write: Write, rules: Rules, column_ids: list[int], given: int) -> list[Row]:
        """Check the values, and return them as rows with whole keys."""
        table, is_update, computed = write.table, write.kind is WriteKind.UPDATE, rules.computed
        if rules.has_computed:
            computed.check_writable(write.columns, is_update, write.is_dml)
        if missing := rules.required_columns & ~given & (rules.key_columns if is_update else ALL_COLUMNS):
            names = ", ".join(column.name for column in table.columns if missing >> column.id & 1)
            raise FailedPrecondition(f"A write to {table.name} gives no value for NOT NULL {names}.")
        for place, column_id in enumerate(column_ids):
            if rules.columns[column_id].restricts:
                self._admit(table, write.columns[place], [values[place] for values in write.values])
        slots: list[Any] = [None] * rules.keyspace.width
        rows = []
        for values in write.values:
            for place, column_id in enumerate(column_ids):
                slots[column_id] = values[place]
            rows.append(tuple(slots))
        return computed.with_keys(rows, given, is_update, self._admit) if rules.has_computed else rows

    def _admit(self, table: Table, column: Column, values: list[Any]) -> None:
        rule = self._rules(table).columns[column.id]
        rule.check(values, self._now_micros)
        if rule.allows_stamps:
            self._edits.note_stamps(table, column, values)

    def _write(
        self, rules: Rules, effects: _Effects, kind: WriteKind, batch: dict[bytes, Row], returned: int
    ) -> list[Changed]:
        keyspace, keys, rows = rules.keyspace, list(batch), list(batch.values())
        check_key_sizes(keyspace, keys)
        if kind is WriteKind.REPLACE:
            self._delete(keyspace, spans.in_order(spans.under(keyspace, keyspace.key_values(row)) for row in rows))
        changed: list[Changed] = []
        for at, before in enumerate(self._reader.find(keyspace, rows, keys, effects.needed | returned)):
            row = rows[at]
            if before is None:
                if kind is WriteKind.UPDATE:
                    raise NotFound(f"Row {describe_key(keyspace, row)} in table {keyspace.name} is missing.")
                changed.append(Changed(keys[at], row, None))
            elif kind is WriteKind.INSERT:
                raise AlreadyExists(f"Row {describe_key(keyspace, row)} in table {keyspace.name} already exists.")
            elif kind is not WriteKind.INSERT_OR_IGNORE:
                changed.append(Changed(keys[at], records.overwrite(before[1], row, effects.given), before))
        new, updated = [each for each in changed if not each.existed], [each for each in changed if each.existed]
        if effects.stamped or rules.has_computed:
            self._complete(rules, effects, new, updated)
        for each in updated:
            self._update(keyspace, effects, each)
        if new:
            homes = self._homes_of_new(keyspace, [each.row for each in new])
            for at, each in enumerate(new):
                self._replace(rules, each.key, None, (homes[at], each.row))
        return changed

    def _complete(self, rules: Rules, effects: _Effects, new: list[Changed], updated: list[Changed]) -> None:
        """Give rows the values that the table works out for itself."""
        for column in effects.stamped if updated else []:
            stamps = [COMMIT_TIMESTAMP] * len(updated)
            self._edits.note_stamps(rules.keyspace.table, column, stamps)
            _revise(updated, partial(records.with_slot, slot=column.id, values=stamps))
        _revise(new, partial(rules.computed.inserted, given=effects.given, admit=self._admit))
        _revise(updated, partial(rules.computed.updated, changed=effects.assigned, admit=self._admit))

    def _update(self, keyspace: Keyspace, effects: _Effects, changed: Changed) -> None:
        before, after, assigned = changed.before, changed.row, effects.assigned
        assert before is not None
        home = before[0]
        if effects.moved_by and (target := self._named_home(keyspace, after)) is not home:
            self._edits.moves.add((keyspace.name, home.name, target.name))
            self._move(keyspace, spans.under(keyspace, keyspace.key_values(after), home), target, after, assigned)
        else:
            self._edits.put(keyspace.shards[home], changed.key, after, assigned)
            self._differences.note(effects.touched, changed.key, before, (home, after))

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

    def _delete(
        self,
        keyspace: Keyspace,
        wanted: list[Span],
        returned: int = 0,
        condition: tuple[int, Callable[[Row], bool]] | None = None,
    ) -> list[Changed]:
        rules = self._rules(keyspace.table)
        columns = returned | columns_of(rules.dependants) | (condition[0] if condition else 0)
        deleted: list[Changed] = []
        for home, stream in self._reader.streams(keyspace, wanted, columns).items():
            for keys, rows in stream:
                if condition is not None:
                    passes = list(map(condition[1], rows))
                    keys, rows = list(compress(keys, passes)), list(compress(rows, passes))
                if keyspace.table.child_ids:
                    self._delete_below(keyspace.table, [keyspace.key_values(row) for row in rows], home)
                for key, row in zip(keys, rows, strict=True):
                    self._replace(rules, key, (home, row), None)
                    deleted.append(Changed(key, row, (home, row)))
        return deleted

    def _delete_below(self, parent: Table, parent_keys: list[Row], home: Home) -> None:
        def below(table: Table) -> tuple[Keyspace, list[Span]]:
            keyspace = self._layout.rows(table)
            return keyspace, spans.in_order(spans.under(keyspace, key, home) for key in parent_keys)

        def has_rows(table: Table) -> bool:
            return any(map(any, self._reader.streams(*below(table), EXISTENCE, first_limit=1).values()))

        schema = self._layout.schema
        for child in schema.children(parent):
            if child.interleave is Interleave.CASCADE:
                self._delete(*below(child))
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
        rules = self._rules(keyspace.table)
        for home, stream in self._reader.streams(keyspace, [span], ALL_COLUMNS).items():
            for page in stream:
                for key, row in zip(*page, strict=True):
                    after = records.overwrite(row, changed, assigned) if assigned else row
                    self._replace(rules, key, (home, row), (target, after))
        for child_table in self._layout.schema.children(keyspace.table):
            child = self._layout.rows(child_table)
            self._move(child, spans.under(child, span.prefix, span.home), target)

    def _replace(self, rules: Rules, key: bytes, before: Located | None, after: Located | None) -> None:
        """Take a whole row out of one home, or put it into one, or both."""
        for space in rules.with_routes:
            if before is not None:
                self._edits.put(space.shard_for(before[0]), key, None)
            if after is not None:
                self._edits.put(space.shard_for(after[0]), key, after[1], is_new=True)
        self._differences.note(rules.dependants, key, before, after)


def _revise(changed: list[Changed], revise: Callable[[list[Row]], list[Row]]) -> None:
    if changed:
        for each, row in zip(changed, revise([each.row for each in changed]), strict=True):
            each.row = row


def _homeless(table: Table) -> Unimplemented:
    return Unimplemented(
        f"Rows of {table.name} without a row in the placement table above them are not implemented, "
        "as nothing would name their placement."
    )
