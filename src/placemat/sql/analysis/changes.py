"""INSERT, UPDATE and DELETE, each as a query for the rows to write."""

from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from placemat.sql.analysis import forms
from placemat.sql.analysis.calls import COMMIT_TIMESTAMP
from placemat.sql.analysis.scope import Name, Range, Scope, find_column
from placemat.sql.analysis.sources import Selection, Sourced
from placemat.sql.analysis.typed import (
    TRUE,
    Case,
    Coalesce,
    Compute,
    Constant,
    Expr,
    Given,
    Logical,
    Relation,
    Scan,
    Slot,
    Subquery,
    Values,
    filtered,
    free_slots,
    walk,
)
from placemat.sql.analysis.updates import Item, UpdateAnalyser, target_of
from placemat.sql.catalog import Table, UniqueKey, UpsertTable
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, STRING, TIMESTAMP


class Placeholder(Enum):
    """Stands in a row of a `Change` for a value that only the product can supply."""

    DEFAULT = "DEFAULT"
    COMMIT_TIMESTAMP = "PENDING_COMMIT_TIMESTAMP()"


class ChangeKind(Enum):
    INSERT = "INSERT"
    INSERT_OR_IGNORE = "INSERT OR IGNORE"
    INSERT_OR_UPDATE = "INSERT OR UPDATE"
    UPDATE = "UPDATE"
    DELETE = "DELETE"


class AnalysedChange(Struct, frozen=True):
    kind: ChangeKind
    table: Table
    assigned: tuple[int, ...]
    relation: Relation
    outputs: tuple[Slot, ...]
    updated: tuple[int, ...] | None = None
    """With ON CONFLICT, the columns that it assigns."""


class Analyser(UpdateAnalyser):
    _written_values: frozenset[int] = frozenset()
    """The positions of the expressions whose values go straight to a column."""

    def call(self, node: tree.Call, scope: Scope) -> Expr:
        if node.at in self._written_values and node == tree.Call(node.at, COMMIT_TIMESTAMP):
            return Constant(TIMESTAMP, Placeholder.COMMIT_TIMESTAMP)
        return super().call(node, scope)

    def change(self, node: tree.Insert | tree.Update | tree.Delete) -> AnalysedChange:
        self.statement_hints(node.hints)
        target = self.table(node.table, written=True)
        scan = self.scans[-1]
        if isinstance(node, tree.Insert):
            insert = self.insert(node, target, scan)
            return self.upsert(node, node.on_conflict, insert) if node.on_conflict else insert
        assigned: tuple[int, ...] = ()
        values: list[Expr] = [scan.slots[column] for column in scan.table.primary_key]
        if isinstance(node, tree.Update):
            assigned, given = self.assignments(node.assignments, target, scan, target.scope(None, "UPDATE"))
            values += given
        kind = ChangeKind.UPDATE if isinstance(node, tree.Update) else ChangeKind.DELETE
        rows = self.slots.compute(self.where(node.where, target, None), values)
        return AnalysedChange(kind, scan.table, assigned, *rows)

    def returning(self, node: tree.Returning, target: tree.Table, table: Table) -> tuple[tuple[Slot, ...], Selection]:
        """Return the slots of the table's columns too. The given rows hold those, and then the action."""
        slots, columns = self.column_slots(table.columns)
        action = self.slots.new(STRING, node.action_alias or "")
        rows = Range(columns, schema=target.path[:-1])
        scope = Scope(columns, {(target.alias or target.path[-1]).lower(): rows}, clause="THEN RETURN")
        outputs, _ = self.select_list(node.items, scope)
        if node.action_alias:
            outputs.append(Name(node.action_alias, action))
        return slots, Selection(Given((*slots, action)), outputs)

    def insert(self, node: tree.Insert, target: Sourced, scan: Scan) -> AnalysedChange:
        if not node.columns:
            raise self.error(node, "INSERT must specify a column list")
        kind = ChangeKind(f"INSERT OR {node.mode}" if node.mode else "INSERT")
        assigned = self.column_positions(node.columns, target, scan.table)
        columns = tuple(scan.slots[column] for column in assigned)
        if isinstance(node.source, tree.Query):
            return AnalysedChange(kind, scan.table, assigned, *self._inserted_query(node.source, columns))
        self._allow_commit_timestamp([value for row in node.source for value in row.values])
        scope = Scope(clause="VALUES")
        rows = []
        for row in node.source:
            self._check_width(row, len(row.values), columns)
            rows.append(tuple([self._value(*pair, scope) for pair in zip(row.values, columns, strict=True)]))
        return AnalysedChange(kind, scan.table, assigned, Values(columns, tuple(rows)), columns)

    def _inserted_query(self, query: tree.Query, columns: Sequence[Slot]) -> tuple[Relation, tuple[Slot, ...]]:
        body = query.body
        # These clauses could look at the value through its alias.
        if isinstance(body, tree.Select) and not (query.order_by or body.group_by or body.having or body.shape):
            self._allow_commit_timestamp([item.expression for item in body.items if isinstance(item, tree.Aliased)])
        selection = self.query(query, None)
        self._check_width(query, len(selection.columns), columns)
        values = [self._fit(query, given.value, slot) for given, slot in zip(selection.columns, columns, strict=True)]
        return self.slots.compute(selection.relation, values)

    def assignments(
        self, assignments: Sequence[tree.SetItem], target: Sourced, scan: Scan, scope: Scope
    ) -> tuple[tuple[int, ...], list[Expr]]:
        self._allow_commit_timestamp([item.value for item in assignments if isinstance(item, tree.Assignment)])
        by_column: dict[int, list[Item]] = {}
        for item in assignments:
            name, *rest = target_of(item, list(target.ranges)) or target_of(item, [])
            (column,) = self.column_positions([tree.Identifier(item.at, name)], target, scan.table)
            if column in scan.table.primary_key:
                raise self.error(item, f"Cannot UPDATE the primary key column {scan.slots[column].name}")
            if column in by_column and isinstance(item, tree.Assignment) and not rest:
                raise self.error(item, f"Column {name} is assigned more than once")
            by_column.setdefault(column, []).append((item, tuple(rest)))
        values = []
        for column, items in by_column.items():
            match items:
                case [(tree.Assignment(value=whole), ())]:
                    values.append(self._value(whole, scan.slots[column], scope))
                case _:
                    values.append(self.updated(self.noting_names(scan.slots[column]), items, scope))
        return tuple(by_column), values

    # ON CONFLICT

    def upsert(self, node: tree.Insert, clause: tree.OnConflict, insert: AnalysedChange) -> AnalysedChange:
        """Add two outputs, which `Conflict.split` reads: the row's unique keys, and what a seek on them finds.

        The latter is NULL without a conflict, and otherwise a struct of one field: the row of an UPDATE, or NULL.
        """
        table = insert.table
        if not isinstance(table, UpsertTable):
            raise self.unimplemented(clause, f"ON CONFLICT on the table {table.name}")
        if node.mode:
            raise self.error(clause, f"INSERT OR {node.mode} cannot have ON CONFLICT")
        slots, excluded = self.column_slots(table.columns)
        given = dict(zip(insert.assigned, insert.outputs, strict=True))
        offered = [given.get(column, Constant(slot.type, None)) for column, slot in enumerate(slots)]
        keys, searches, looked_at, copied = [], [], set[Slot](), set[Slot]()
        updated: tuple[int, ...] = ()
        for key in self._conflict_keys(clause, insert.table, table, excluded):
            target = self.table(node.table, written=True)
            scan = self.scans[-1]
            outcome: Expr = Constant(BOOL, None)
            if clause.assignments:
                scope = Scope(target.columns, {**target.ranges, "excluded": Range(excluded)}, clause="ON CONFLICT")
                updated, values = self.assignments(clause.assignments, target, scan, scope)
                wanted = self.condition(clause.where, scope) if clause.where else TRUE
                row = forms.together([*(scan.slots[column] for column in insert.table.primary_key), *values])
                outcome = Case(row.type, (wanted, row, Constant(row.type, None)))
                looked_at |= free_slots(wanted, *[value for value in values if not isinstance(value, Slot)])
                copied |= free_slots(*values)
            parts = [slots[column] for column in key.columns]
            looked_at.update(parts)
            matches = [self._same(clause, scan, column, slots[column], key) for column in key.columns]
            relation, found = self.slots.compute(filtered(scan, matches), [forms.together([outcome])])
            searches.append(Subquery(found[0].type, "SCALAR", relation, found))
            keys.append(_key_value(parts, key))
        unknown = {slots[column] for column in table.supplied_columns if column not in given}
        unknown |= _placeholders(insert, Placeholder.DEFAULT, slots)
        pending = _placeholders(insert, Placeholder.COMMIT_TIMESTAMP, slots)
        if refused := (unknown & (looked_at | copied)) | (pending & looked_at):
            name = min(slot.name for slot in refused)
            raise self.unimplemented(
                clause, f"ON CONFLICT that depends on a value that the database supplies for {name}"
            )
        relation = Compute(insert.relation, slots, tuple(offered))
        relation, added = self.slots.compute(
            relation, [forms.together(keys), Coalesce(searches[0].type, tuple(searches))]
        )
        return AnalysedChange(insert.kind, insert.table, insert.assigned, relation, (*insert.outputs, *added), updated)

    def _conflict_keys(
        self, clause: tree.OnConflict, table: Table, upsert: UpsertTable, columns: Sequence[Name]
    ) -> list[UniqueKey]:
        keys = [UniqueKey(tuple(table.primary_key)), *upsert.unique_indexes.values()]
        if clause.constraint:
            wanted = clause.constraint.lower()
            keys = [key for name, key in upsert.unique_indexes.items() if name.lower() == wanted]
        elif clause.columns:
            listed = set(self.column_positions(clause.columns, Sourced(Given(()), columns), table))
            keys = [key for key in keys if set(key.columns) == listed][:1]
        elif clause.assignments:
            raise self.error(clause, "ON CONFLICT DO UPDATE must name the columns or the index of its conflict")
        if not keys:
            raise self.error(clause, f"ON CONFLICT names neither the primary key nor a unique index of {table.name}")
        return keys

    def _same(self, node: tree.Node, scan: Scan, column: int, value: Slot, key: UniqueKey) -> Expr:
        equal = self.apply(node, "=", [scan.slots[column], value])
        if key.null_filtered or not scan.table.columns[column].nullable:
            return equal
        both_null = Logical(BOOL, (forms.is_(scan.slots[column], None), forms.is_(value, None)), "AND")
        return Logical(BOOL, (equal, both_null), "OR")

    # Values

    def _allow_commit_timestamp(self, values: Sequence[tree.Expression]) -> None:
        self._written_values = frozenset(value.at for value in values if isinstance(value, tree.Call))

    def _check_width(self, node: tree.Node, width: int, columns: Sequence[Slot]) -> None:
        if width != len(columns):
            raise self.error(node, f"Inserted row has wrong column count; has {width}, expected {len(columns)}")

    def column_positions(self, names: Sequence[tree.Identifier], target: Sourced, table: Table) -> tuple[int, ...]:
        positions: list[int] = []
        for name in names:
            column = self.located(name, find_column, target.columns, name.name)
            if column is None:
                raise self.error(name, f"Column {name.name} is not present in table {table.name}")
            position = target.columns.index(column)
            if position in positions:
                raise self.error(name, f"Column {name.name} is assigned more than once")
            positions.append(position)
        return tuple(positions)

    def _value(self, node: tree.Expression, column: Slot, scope: Scope) -> Expr:
        if isinstance(node, tree.Default):
            return Constant(column.type, Placeholder.DEFAULT)
        return self._fit(node, self.expression_for(node, scope, column.type), column)

    def _fit(self, node: tree.Node, value: Expr, column: Slot) -> Expr:
        return self.assign(node, value, column.type, f"A value for column {column.name}")


def _key_value(parts: Sequence[Slot], key: UniqueKey) -> Expr:
    """NULL if the row is not in the index."""
    value = forms.together(parts)
    if not key.null_filtered:
        return value
    absent = Logical(BOOL, tuple(forms.is_(part, None) for part in parts), "OR")
    return Case(value.type, (absent, Constant(value.type, None), value))


def _placeholders(insert: AnalysedChange, placeholder: Placeholder, slots: Sequence[Slot]) -> set[Slot]:
    """Return those of `slots`, one for each column, that some inserted row fills with the placeholder."""
    holders: set[Slot] = set()
    for term in walk(insert.relation):
        if isinstance(term, Values | Compute):
            for row in term.rows if isinstance(term, Values) else [term.values]:
                pairs = zip(term.slots, row, strict=True)
                holders.update(
                    slot for slot, value in pairs if isinstance(value, Constant) and value.value is placeholder
                )
    return {slots[column] for column, output in zip(insert.assigned, insert.outputs, strict=True) if output in holders}
