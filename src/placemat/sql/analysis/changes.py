"""INSERT, UPDATE and DELETE, each as a query for the rows to write."""

from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from placemat.sql.analysis.calls import COMMIT_TIMESTAMP
from placemat.sql.analysis.queries import QueryAnalyser
from placemat.sql.analysis.scope import Name, Range, Scope, find_column
from placemat.sql.analysis.sources import Selection, Sourced
from placemat.sql.analysis.typed import Constant, Expr, Given, Relation, Scan, Slot, Values
from placemat.sql.catalog import Table
from placemat.sql.syntax import tree
from placemat.sql.types import STRING, TIMESTAMP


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


class Analyser(QueryAnalyser):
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
            return self._insert(node, target, scan)
        assigned: tuple[int, ...] = ()
        values: list[Expr] = [scan.slots[column] for column in scan.table.primary_key]
        if isinstance(node, tree.Update):
            names = [self._assigned_name(assignment.target, target) for assignment in node.assignments]
            assigned = self._positions(names, target, scan.table)
            self._allow_commit_timestamp([assignment.value for assignment in node.assignments])
            for assignment, column in zip(node.assignments, assigned, strict=True):
                if column in scan.table.primary_key:
                    raise self.error(assignment, f"Cannot UPDATE the primary key column {scan.slots[column].name}")
                values.append(self._value(assignment.value, scan.slots[column], target.scope(None, "UPDATE")))
        kind = ChangeKind.UPDATE if isinstance(node, tree.Update) else ChangeKind.DELETE
        rows = self.slots.compute(self.where(node.where, target, None), values)
        return AnalysedChange(kind, scan.table, assigned, *rows)

    def returning(self, node: tree.Returning, target: tree.Table, table: Table) -> tuple[tuple[Slot, ...], Selection]:
        """Return the slots of the table's columns too. The given rows hold those, and then the action."""
        slots, columns = self.column_slots(table.columns)
        action = self.slots.new(STRING, node.action_alias or "")
        scope = Scope(columns, {(target.alias or target.path[-1]).lower(): Range(columns)}, clause="THEN RETURN")
        outputs, _ = self.select_list(node.items, scope)
        if node.action_alias:
            outputs.append(Name(node.action_alias, action))
        return slots, Selection(Given((*slots, action)), outputs)

    def _insert(self, node: tree.Insert, target: Sourced, scan: Scan) -> AnalysedChange:
        if node.on_conflict:
            raise self.unimplemented(node.on_conflict, "ON CONFLICT")
        if not node.columns:
            raise self.error(node, "INSERT must specify a column list")
        kind = ChangeKind(f"INSERT OR {node.mode}" if node.mode else "INSERT")
        assigned = self._positions(node.columns, target, scan.table)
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

    def _allow_commit_timestamp(self, values: Sequence[tree.Expression]) -> None:
        self._written_values = frozenset(value.at for value in values if isinstance(value, tree.Call))

    def _check_width(self, node: tree.Node, width: int, columns: Sequence[Slot]) -> None:
        if width != len(columns):
            raise self.error(node, f"Inserted row has wrong column count; has {width}, expected {len(columns)}")

    def _assigned_name(self, path: tree.Path, target: Sourced) -> tree.Identifier:
        *qualifiers, name = path.names
        if len(qualifiers) > 1 or (qualifiers and qualifiers[0].lower() not in target.ranges):
            raise self.error(path, f"UPDATE can only assign a column of its table, and not {'.'.join(path.names)}")
        return tree.Identifier(path.at, name)

    def _positions(self, names: Sequence[tree.Identifier], target: Sourced, table: Table) -> tuple[int, ...]:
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
        return self._fit(node, self.expression(node, scope), column)

    def _fit(self, node: tree.Node, value: Expr, column: Slot) -> Expr:
        return self.coerce(node, value, column.type, f"A value for column {column.name}")
