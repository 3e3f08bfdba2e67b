"""Function calls, with all that may stand between their parentheses and after them."""

from placemat.sql.syntax import tree
from placemat.sql.syntax.dialect import Precedence
from placemat.sql.syntax.expressions import ExpressionParser
from placemat.sql.syntax.lexer import Kind

Arguments = tuple[tuple[tree.Expression, ...], tuple[tree.NamedArgument, ...]]


class CallParser(ExpressionParser):
    def call(self, at: int, path: tuple[str, ...]) -> tree.Call:
        name = ".".join(path).upper()
        safe = len(path) > 1 and path[0].upper() == "SAFE"
        self.expect("(")
        distinct = self.accept("DISTINCT")
        star = not distinct and self.accept("*")
        positional, named = ((), ()) if star else self.arguments()
        ignore_nulls = None
        if handling := self.accept_any("IGNORE", "RESPECT"):
            self.expect("NULLS")
            ignore_nulls = handling == "IGNORE"
        having = None
        if self.sees("HAVING"):
            having = tree.HavingModifier(self.advance().at, self.expect_any("MAX", "MIN") == "MAX", self.expression())
        order_by = self.order_by()
        limit = self.row_count() if self.accept("LIMIT") else None
        self.expect(")")
        hints = self.hints()
        return tree.Call(
            at,
            name.removeprefix("SAFE.") if safe else name,
            positional,
            named,
            safe=safe,
            star=star,
            distinct=distinct,
            ignore_nulls=ignore_nulls,
            having=having,
            order_by=order_by,
            limit=limit,
            over=self.window() if self.accept("OVER") else None,
            hints=hints,
        )

    def arguments(self) -> Arguments:
        """Parse the positional arguments and then the named ones, without their parentheses."""
        positional: list[tree.Expression] = []
        named: list[tree.NamedArgument] = []
        more = not self.sees(")")
        while more:
            if self.peek().key == "=>":
                name = self.located_identifier()
                self.advance()
                named.append(tree.NamedArgument(name.at, name.name, self._special_argument() or self.expression()))
            elif named and self.token.kind is not Kind.END:
                raise self.error("A positional argument cannot follow a named argument")
            else:
                positional.append(self._special_argument() or self.expression())
            more = self.accept(",")
        return tuple(positional), tuple(named)

    def _special_argument(self) -> tree.Expression | None:
        """Parse what is an argument without being an expression, if that comes next."""
        at, key = self.token.at, self.token.key
        if self.sees_query():
            raise self.error("Each function argument is an expression, not a query; put the query in parentheses")
        if key in ("SEQUENCE", "TABLE", "MODEL") and self.peek().kind is Kind.IDENTIFIER:
            if key != "SEQUENCE":
                raise self.unimplemented(f"ML.PREDICT, or any function that takes a {key} argument,")
            self.advance()
            return tree.Sequence(at, self.path())
        if not self._sees_lambda():
            return None
        parameters = self.parenthesized_list(self.identifier) if key == "(" else (self.identifier(),)
        self.expect("->")
        return tree.Lambda(at, parameters, self.expression())

    def _sees_lambda(self) -> bool:
        if not self.sees("("):
            return self.peek().key == "->"
        ahead = 2
        while self.peek(ahead).key == ",":
            ahead += 2
        return self.peek(ahead).key == ")" and self.peek(ahead + 1).key == "->"

    def order_by(self) -> tuple[tree.OrderItem, ...]:
        """Parse an ORDER BY clause, if one comes next."""
        if not self.accept("ORDER"):
            return ()
        self.expect("BY")
        self.descend()
        items = self.comma_list(self._order_item)
        self.ascend()
        return items

    def _order_item(self) -> tree.OrderItem:
        at = self.token.at
        expression = self.expression()
        if self.accept("COLLATE"):
            if self.token.kind not in (Kind.STRING, Kind.PARAMETER):
                raise self.expected("string literal or parameter")
            expression = tree.Collate(at, expression, self.expression(Precedence.POSTFIX))
        descending = self.accept_any("ASC", "DESC") == "DESC"
        nulls_first = self.expect_any("FIRST", "LAST") == "FIRST" if self.accept("NULLS") else None
        return tree.OrderItem(at, expression, descending, nulls_first)

    def row_count(self) -> tree.Expression:
        """Parse what LIMIT and OFFSET take: an integer, a parameter or a cast."""
        if self.token.kind not in (Kind.INTEGER, Kind.PARAMETER) and self.token.key not in ("CAST", "SAFE_CAST", "("):
            raise self.expected("integer literal or parameter")
        return self.expression(Precedence.POSTFIX)

    def window(self) -> tree.Window:
        at = self.token.at
        if not self.accept("("):
            return tree.Window(at, self.identifier())
        self.descend()
        base = self.identifier() if self.token.kind is Kind.IDENTIFIER else None
        partition_by: tuple[tree.Expression, ...] = ()
        if self.accept("PARTITION"):
            self.expect("BY")
            partition_by = self.comma_list(self.expression)
        order_by = self.order_by()
        frame = self._frame() if self.token.key in ("ROWS", "RANGE") else None
        self.expect(")")
        self.ascend()
        return tree.Window(at, base, partition_by, order_by, frame)

    def _frame(self) -> tree.Frame:
        unit = self.advance()
        if not self.accept("BETWEEN"):
            return tree.Frame(unit.at, unit.key, self._frame_bound())
        start = self._frame_bound()
        self.expect("AND")
        return tree.Frame(unit.at, unit.key, start, self._frame_bound())

    def _frame_bound(self) -> tree.FrameBound:
        at = self.token.at
        if self.accept("CURRENT"):
            self.expect("ROW")
            return tree.FrameBound(at, "CURRENT ROW")
        distance = None if self.accept("UNBOUNDED") else self.expression()
        return tree.FrameBound(at, self.expect_any("PRECEDING", "FOLLOWING"), distance)
