"""The values that a table works out for itself, and the checks that its rows must pass.

Each expression is compiled once for a version of the schema, and runs over a batch of rows at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, OutOfRange
from placemat.spanner.data import records
from placemat.spanner.data.constraints import quoting_key
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.spanner.data.layout import Layout
from placemat.spanner.schema.expressions import sql_column
from placemat.spanner.schema.model import PENDING_COMMIT_TIMESTAMP, Check, Column, Expression, Table
from placemat.spanner.schema.rights import Quotation
from placemat.sql import types
from placemat.sql.catalog import Row

Admit = Callable[[Table, Column, list[Any]], None]
"""Raises unless the column may hold the values."""

_Formula = Callable[[list[Row]], list[Any]]


class Computed:
    def __init__(self, layout: Layout, table: Table) -> None:
        self._layout = layout
        self._table = table
        self._keyspace = layout.rows(table)
        supplied = [*(column for column in table.columns if column.has_default), *table.generated_columns]
        self._keys = [column for column in supplied if column in table.key_columns]
        self._others = [column for column in supplied if column not in table.key_columns]
        self._formulas: dict[tuple[Expression, types.Type], _Formula] = {}
        self.has_work = bool(supplied or table.checks)

    def values(self, column: Column, rows: list[Row]) -> list[Any]:
        """Return what each row has in a column that was given no value."""
        if column.identity_id is not None:
            counter = self._layout.counters.of(self._layout.schema.sequences[column.identity_id])
            return [counter.next_value() for _ in rows]
        if column.default == PENDING_COMMIT_TIMESTAMP:
            return [COMMIT_TIMESTAMP] * len(rows)
        expression = column.generated or column.default
        return [None] * len(rows) if expression is None else self._formula(expression, column.type)(rows)

    def check_writable(self, columns: Sequence[Column], is_update: bool, is_dml: bool) -> None:
        """An update may give a generated key, by which it finds its row."""
        for column in columns:
            if column.generated and not (is_update and column in self._keys):
                error = InvalidArgument if is_dml else FailedPrecondition
                raise error(f"Cannot write to the generated column {self._table.name}.{column.name}.")

    def with_keys(self, rows: list[Row], given: int, is_update: bool, admit: Admit) -> list[Row]:
        """Fill in the key columns that are not among those `given`."""
        for column in self._keys:
            if not given >> column.id & 1:
                if is_update and (column.generated is None or _inputs(column.generated) & ~given):
                    name = f"{self._table.name}.{column.name}"
                    raise FailedPrecondition(f"An update must give a value for the key column {name}.")
                rows = self._filled(column, rows, admit)
        return rows

    def inserted(self, rows: list[Row], given: int, admit: Admit) -> list[Row]:
        """Fill in the other columns of new rows, and check them."""
        for column in self._others:
            if not given >> column.id & 1:
                rows = self._filled(column, rows, admit)
        for check in self._table.checks:
            self.check(check, rows)
        return rows

    def reach(self, assigned: int) -> tuple[int, int]:
        """Return all the columns that change when these are assigned, and those that `updated` must be able to read."""
        needed = 0
        for column in self._table.generated_columns:
            if (inputs := _inputs(column.generated)) & assigned:
                needed |= inputs
                assigned |= 0 if column in self._keys else 1 << column.id
        for check in self._table.checks:
            if (inputs := _inputs(check.condition)) & assigned:
                needed |= inputs
        return assigned, needed

    def updated(self, rows: list[Row], changed: int, admit: Admit) -> list[Row]:
        """Redo whatever depends on the columns that changed."""
        for column in self._table.generated_columns:
            if _inputs(column.generated) & changed:
                before, rows = rows, self._filled(column, rows, admit)
                key_of = self._keyspace.key_of
                if column in self._keys and list(map(key_of, before)) != list(map(key_of, rows)):
                    raise FailedPrecondition(
                        f"An update cannot change the key column {self._table.name}.{column.name}."
                    )
        for check in self._table.checks:
            if _inputs(check.condition) & changed:
                self.check(check, rows)
        return rows

    def check(self, check: Check, rows: list[Row]) -> None:
        """Only FALSE violates it: NULL passes."""
        results = self._formula(check.condition, types.BOOL)(rows)
        if False in results:
            violated = f"Check constraint `{self._table.name}`.`{check.name}` is violated for key "
            raise quoting_key(OutOfRange, violated, self._keyspace, rows[results.index(False)], ".")

    def _filled(self, column: Column, rows: list[Row], admit: Admit) -> list[Row]:
        values = self.values(column, rows)
        admit(self._table, column, values)
        return records.with_slot(rows, column.id, values)

    def _formula(self, expression: Expression, result: types.Type) -> _Formula:
        if (expression, result) not in self._formulas:
            columns = [sql_column(self._table.column(column_id)) for column_id in expression.column_ids]
            program = self._layout.engine().prepare_scalar(expression.text, columns, result, self._layout).program
            inputs = records.picker(expression.column_ids)

            def formula(rows: list[Row]) -> list[Any]:
                try:
                    return [row[0] for row in program.over(list(map(inputs, rows)))]
                except OutOfRange as error:
                    plain = f"A default, a generated column or a check of {self._table.name} could not be computed."
                    raise error from Quotation(self._table, expression.column_ids, plain)

            self._formulas[expression, result] = formula
        return self._formulas[expression, result]


def _inputs(expression: Expression | None) -> int:
    return records.column_set(expression.column_ids if expression else ())
