"""Pipe syntax: `FROM t |> WHERE a > 1 |> AGGREGATE SUM(b) GROUP BY a`.

An operator that standard syntax can say is parsed into that, with a `PipeInput` where the rows so far go.
"""

from placemat.sql.syntax import tree
from placemat.sql.syntax.queries import SET_OPERATORS, QueryParser, without_parentheses
from placemat.sql.syntax.sources import JOIN_STARTS

_OPERATORS = ("SELECT", "AGGREGATE", "TABLESAMPLE", "LIMIT", "WHERE", "AS", "EXTEND", "SET", "DROP", "RENAME")


class PipeParser(QueryParser):
    def pipeline(self, first: tree.QueryBody | tree.Source) -> tree.Pipeline:
        steps: list[tree.PipeStep] = []
        while self.accept("|>"):
            steps.append(self._step())
            self.check_depth(len(steps))
        return tree.Pipeline(first.at, first, tuple(steps))

    def _step(self) -> tree.PipeStep:
        at, key = self.token.at, self.token.key
        rows = tree.PipeInput(at)
        if key in JOIN_STARTS:
            return self.join(rows)
        if key == "ORDER":
            return tree.Query(at, rows, order_by=self.order_by())
        if key not in (*_OPERATORS, *SET_OPERATORS):
            raise self.expected("a pipe operator")
        self.advance()
        match key:
            case "SELECT":
                return self.select_list(at, rows)
            case "AGGREGATE":
                return self._aggregate(rows)
            case "TABLESAMPLE":
                return self.sample(rows)
            case "LIMIT":
                limit = self.row_count()
                return tree.Query(at, rows, limit=limit, offset=self.row_count() if self.accept("OFFSET") else None)
            case "WHERE":
                return tree.PipeWhere(at, self.expression())
            case "AS":
                return tree.PipeAlias(at, self.identifier())
            case "EXTEND":
                return tree.PipeExtend(at, self.select_items())
            case "SET" | "DROP" | "RENAME":
                return tree.PipeEdit(at, key, self.open_list(lambda: self._column_edit(key)))
        hints = self.hints()
        distinct = self.expect_any("ALL", "DISTINCT") == "DISTINCT"
        operands = map(without_parentheses, self.open_list(self.parenthesized_query))
        return tree.SetOperation(at, key, distinct, (rows, *operands), hints)

    def _column_edit(self, operator: str) -> tree.ColumnEdit:
        at, name = self.token.at, self.identifier()
        if operator == "SET":
            self.expect("=")
            return tree.ColumnEdit(at, name, value=self.expression())
        if operator == "DROP":
            return tree.ColumnEdit(at, name)
        self.accept("AS")
        return tree.ColumnEdit(at, name, new_name=self.identifier())

    def _aggregate(self, rows: tree.PipeInput) -> tree.Query:
        """Select the keys and then the aggregates, and group and order by their numbers."""
        totals = () if self.sees("GROUP") else self.open_list(self._output)
        keys: tuple[tuple[tree.Aliased, str | None], ...] = ()
        hints: tuple[tree.Hint, ...] = ()
        if self.accept("GROUP"):
            hints = self.hints()
            default = "ASC" if self.accept("AND", "ORDER") else None
            self.expect("BY")
            keys = tuple((item, direction or default) for item, direction in self.open_list(self._output))
        outputs = (*keys, *totals)
        numbers = [tree.Literal(item.at, number) for number, (item, _) in enumerate(outputs, 1)]
        order_by = [
            tree.OrderItem(number.at, number, direction == "DESC")
            for number, (_, direction) in zip(numbers, outputs, strict=True)
            if direction
        ]
        items, group_by = tuple(item for item, _ in outputs), tuple(numbers[: len(keys)])
        select = tree.Select(rows.at, items, rows, group_by=group_by, hints=hints, pipe="AGGREGATE")
        return tree.Query(rows.at, select, order_by=tuple(order_by))

    def _output(self) -> tuple[tree.Aliased, str | None]:
        return tree.Aliased(self.token.at, self.grouping(), self.alias()), self.accept_any("ASC", "DESC")
