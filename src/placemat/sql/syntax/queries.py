"""Queries: SELECT, and the clauses and set operations around it."""

from collections.abc import Callable

from msgspec.structs import replace

from placemat.sql.syntax import tree
from placemat.sql.syntax.base import T
from placemat.sql.syntax.lexer import Kind
from placemat.sql.syntax.sources import SourceParser

SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT")
_AFTER_LIST = ("FROM", "GROUP", ")", ";", "|>", "ORDER", "LIMIT", *SET_OPERATORS)
_UNBUILT_GROUPINGS = (("ROLLUP",), ("CUBE",), ("GROUPING", "SETS"), ("ALL",), ("(", ")"))


class QueryParser(SourceParser):
    _enclosing_queries = 0

    def pipeline(self, first: tree.QueryBody | tree.Source) -> tree.Pipeline:
        """Parse any pipe operators, which only the parser of whole statements knows."""
        raise self.unexpected()

    def query(self) -> tree.Query:
        enclosing_depth, self.depth = self.depth, 0
        self._enclosing_queries += 1
        self.check_depth(self._enclosing_queries)
        try:
            query = self._query()
        except RecursionError:
            raise self.too_deep() from None
        self._enclosing_queries -= 1
        self.depth = enclosing_depth
        return query

    def _query(self) -> tree.Query:
        at = self.token.at
        ctes: tuple[tree.CommonTable, ...] = ()
        if self.accept("WITH"):
            if self.sees("RECURSIVE"):
                raise self.unimplemented("WITH RECURSIVE")
            ctes = self.comma_list(self.common_table)
        if self.grammar.pipes and self.accept("FROM"):
            return tree.Query(at, self.pipeline(self.sources()), ctes)
        return self.rest_of_query(at, ctes, self.query_operand())

    def finish_query(self, first: tree.Query) -> tree.Query:
        self.descend()
        query = self.rest_of_query(first.at, (), without_parentheses(first))
        self.ascend()
        return query

    def rest_of_query(self, at: int, ctes: tuple[tree.CommonTable, ...], body: tree.QueryBody) -> tree.Query:
        if self.grammar.pipes and self.sees("AS") and self.peek(2).key == "|>":
            return tree.Query(at, self.pipeline(tree.DerivedTable(at, tree.Query(at, body), self.alias())), ctes)
        if self.token.key in SET_OPERATORS:
            body = self._set_operation(body)
        order_by = self.order_by()
        limit = self.row_count() if self.accept("LIMIT") else None
        offset = self.row_count() if limit and self.accept("OFFSET") else None
        if for_update := self.accept("FOR"):
            self.expect("UPDATE")
        query = tree.Query(at, body, ctes, order_by, limit, offset, for_update)
        if self.grammar.pipes and self.sees("|>"):
            return tree.Query(at, self.pipeline(without_parentheses(replace(query, ctes=()))), ctes)
        bare = without_parentheses(query)
        return bare if isinstance(bare, tree.Query) else query

    def common_table(self) -> tree.CommonTable:
        name = self.located_identifier()
        self.expect("AS")
        return tree.CommonTable(name.at, name.name, self.parenthesized_query())

    def query_operand(self) -> tree.QueryBody:
        if self.sees("SELECT"):
            return self.select()
        if not self.sees("("):
            raise self.expected('"(" or keyword SELECT')
        return without_parentheses(self.parenthesized_query())

    def _set_operation(self, first: tree.QueryBody) -> tree.SetOperation:
        operands = [first]
        hints: list[tree.Hint] = []
        operation = None
        while self.token.key in SET_OPERATORS:
            operator = self.advance()
            hints += self.hints()
            written = operator.key, self.expect_any("ALL", "DISTINCT") == "DISTINCT"
            if operation not in (None, written):
                message = "Different set operations cannot be used in the same query without using parentheses"
                raise self.error(f"{message} for grouping", operator.at)
            operation = written
            if self.token.key in ("BY", "STRICT", "CORRESPONDING"):
                raise self.unimplemented("A set operation that matches columns by name")
            operands.append(self.query_operand())
        return tree.SetOperation(first.at, *written, tuple(operands), tuple(hints))

    def select(self) -> tree.Select:
        self.descend()
        head = self.select_list(self.advance().at)
        hints = head.hints
        source = self.sources() if self.accept("FROM") else None
        where = self.expression() if self.accept("WHERE") else None
        group_by: tuple[tree.Expression, ...] = ()
        if self.accept("GROUP"):
            hints += self.hints()
            self.expect("BY")
            group_by = self.comma_list(self.grouping)
        having = self.expression() if self.accept("HAVING") else None
        self.refuse_unbuilt_clause()
        windows = self.comma_list(self._named_window) if self.accept("WINDOW") else ()
        self.ascend()
        return tree.Select(
            head.at, head.items, source, where, group_by, having, windows, head.distinct, head.shape, hints
        )

    def select_list(self, at: int, rows: tree.PipeInput | None = None) -> tree.Select:
        """Parse what lies between SELECT and FROM, which is all of a pipe's SELECT."""
        hints = self.hints()
        distinct = self.accept_any("ALL", "DISTINCT") == "DISTINCT"
        shape = (self.accept_any("STRUCT", "VALUE") or self.named_type()) if self.accept("AS") else None
        if self.sees("FROM"):
            raise self.error("SELECT list must not be empty")
        pipe = "SELECT" if rows else None
        return tree.Select(at, self.select_items(), rows, distinct=distinct, shape=shape, hints=hints, pipe=pipe)

    def select_items(self) -> tuple[tree.SelectItem, ...]:
        return self.open_list(self.select_item)

    def open_list(self, item: Callable[[], T]) -> tuple[T, ...]:
        """Parse a list that may end in a comma."""
        items = [item()]
        while self.accept(",") and self.token.key not in _AFTER_LIST and self.token.kind is not Kind.END:
            items.append(item())
        return tuple(items)

    def select_item(self) -> tree.SelectItem:
        at = self.token.at
        operand = None
        if not self.accept("*"):
            operand = self.expression()
            if not self.accept(".", "*"):
                return tree.Aliased(at, operand, self.alias())
        excepted: tuple[tree.Identifier, ...] = ()
        if self.sees("EXCEPT", "("):
            self.advance()
            excepted = self.parenthesized_list(self.located_identifier)
        replaced = self.parenthesized_list(self._replacement) if self.accept("REPLACE") else ()
        return tree.Star(at, operand, excepted, replaced)

    def _replacement(self) -> tree.Aliased:
        at = self.token.at
        expression = self.expression()
        self.accept("AS")
        return tree.Aliased(at, expression, self.identifier())

    def grouping(self) -> tree.Expression:
        for keys in _UNBUILT_GROUPINGS:
            if self.sees(*keys):
                raise self.unimplemented(f"GROUP BY {' '.join(keys)}")
        return self.expression()

    def _named_window(self) -> tree.NamedWindow:
        name = self.located_identifier()
        self.expect("AS")
        return tree.NamedWindow(name.at, name.name, self.window())


def without_parentheses(query: tree.Query) -> tree.QueryBody:
    """Return the body alone if the query adds no clause to it."""
    return query if query.ctes or query.order_by or query.limit or query.for_update else query.body
