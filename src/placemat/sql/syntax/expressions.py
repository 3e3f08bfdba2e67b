"""Expressions, by Pratt's method.

`expression(floor)` reads one operand, then absorbs each operator that binds more tightly than `floor`, and reads that
operator's right side with the operator's own precedence as the floor. In `1 - 2 * 3 - 4`:

    floor NONE      1, absorbs `-`
      floor SUM       2, absorbs `*`
        floor PRODUCT   3, stops at `-`
                      stops at `-`, which is no tighter than SUM
                    absorbs `-`, giving (1 - (2 * 3)) - 4

The parser never backtracks, so its time is linear. The one place that tempts it is `((SELECT 1) ...`, which may go on
as an expression or as a query. It is read as an expression, and if that is a bare subquery, `finish_query` carries on.
"""

from abc import ABC, abstractmethod

from placemat.sql.syntax import tree
from placemat.sql.syntax.dialect import Precedence
from placemat.sql.syntax.lexer import LITERAL_KINDS, NUMBER_KINDS, Kind
from placemat.sql.syntax.terms import CONSTANTS, TermParser

_RESERVED_FUNCTIONS = ("IF", "LEFT", "RIGHT", "COLLATE", "GROUPING", "RANGE")
_CHAINING = ("+", "-", "*", "/", "||")
_LONG_CHAIN = 12


class ExpressionParser(TermParser, ABC):
    @abstractmethod
    def call(self, at: int, path: tuple[str, ...]) -> tree.Call:
        """Parse the rest of a function call, from its opening parenthesis."""

    @abstractmethod
    def query(self) -> tree.Query: ...

    @abstractmethod
    def finish_query(self, first: tree.Query) -> tree.Query:
        """Parse the rest of a query whose first operand has been read."""

    def sees_query(self) -> bool:
        key = self.token.key
        return key in ("SELECT", "FROM") or (key == "WITH" and self.peek().key != "(")

    def parenthesized_query(self) -> tree.Query:
        self._refuse_graph_subquery()
        self.expect("(")
        query = self.query()
        self.expect(")")
        return query

    def expression(self, floor: Precedence = Precedence.NONE) -> tree.Expression:
        infix = self.grammar.infix
        chained = 0
        compared = False
        try:
            self.descend()
            left = self.operand()
            self.ascend()
            while (precedence := infix.get(self.token.key, floor)) > floor and not self._sees_false_operator():
                at, key = left.at, self.token.key
                if compared and precedence is Precedence.COMPARISON:
                    raise self.error("Expression to the left of comparison must be parenthesized")
                if key in ("AND", "OR"):
                    operands = [left]
                    while self.accept(key):
                        operands.append(self.expression(precedence))
                    left = tree.Logical(at, key, tuple(operands))
                elif key in _CHAINING and chained >= _LONG_CHAIN:
                    left = self._chain(left, precedence)
                elif precedence is Precedence.COMPARISON:
                    left = self.comparison(left)
                else:
                    left = self.postfix(left) if precedence is Precedence.POSTFIX else self.binary(left, precedence)
                compared = precedence is Precedence.COMPARISON
                chained += 1
                self.check_depth(chained)
        except RecursionError:
            raise self.too_deep() from None
        return left

    def _chain(self, first: tree.Expression, precedence: Precedence) -> tree.Chain:
        links = []
        while self.token.key in _CHAINING and self.grammar.infix[self.token.key] is precedence:
            links.append(tree.Link(self.token.at, self.advance().key, self.expression(precedence)))
        return tree.Chain(first.at, first, tuple(links))

    def aliased(self) -> tree.Aliased:
        """Parse an expression and its alias, which here needs its AS."""
        return tree.Aliased(self.token.at, self.expression(), self.identifier() if self.accept("AS") else None)

    def parenthesized_expression(self) -> tree.Expression:
        self.expect("(")
        expression = self.expression()
        self.expect(")")
        return expression

    # Operators

    def _sees_false_operator(self) -> bool:
        """Whether the token belongs to the caller after all, as in `t.*` and a column's `NOT NULL`."""
        key = self.token.key
        return (key == "." and self.peek().key == "*") or (
            key == "NOT" and self.peek().key not in self.grammar.negatable
        )

    def binary(self, left: tree.Expression, precedence: Precedence) -> tree.Expression:
        return tree.Binary(left.at, self.advance().key, left, self.expression(precedence))

    def comparison(self, left: tree.Expression) -> tree.Expression:
        negated = self.accept("NOT")
        key = self.advance().key
        if key == "IN":
            return self.in_test(left, negated)
        if key == "IS":
            return self.is_test(left)
        if key == "LIKE" and self.token.key in ("ANY", "SOME", "ALL"):
            raise self.unimplemented(f"LIKE {self.token.key}")
        right = self.expression(Precedence.COMPARISON)
        if key == "LIKE":
            return tree.Like(left.at, left, right, negated)
        if key == "BETWEEN":
            self.expect("AND")
            return tree.Between(left.at, left, right, self.expression(Precedence.COMPARISON), negated)
        return tree.Binary(left.at, "!=" if key == "<>" else key, left, right)

    def is_test(self, left: tree.Expression) -> tree.Expression:
        negated = self.accept("NOT")
        if self.accept("DISTINCT"):
            self.expect("FROM")
            return tree.IsDistinct(left.at, left, self.expression(Precedence.COMPARISON), negated)
        return tree.Is(left.at, left, CONSTANTS.get(self.expect_any(*CONSTANTS, "UNKNOWN")), negated)

    def in_test(self, left: tree.Expression, negated: bool) -> tree.Expression:
        hints = self.hints()
        self._refuse_graph_subquery()
        node: tree.Expression
        if self.accept("UNNEST"):
            node = tree.InUnnest(left.at, left, self.parenthesized_expression(), negated)
        elif isinstance(contents := self.query_or_list(), tree.Query):
            return tree.InQuery(left.at, left, contents, negated, hints)
        else:
            node = tree.InList(left.at, left, contents, negated)
        if hints:
            raise self.error("IN takes hints only with a subquery", hints[0].at)
        return node

    def postfix(self, left: tree.Expression) -> tree.Expression:
        if self.advance().key == ".":
            if self.sees("("):
                raise self.unimplemented("An extension of a protocol buffer")
            return tree.Field(left.at, left, self.word())
        if self.token.key in self.grammar.subscript_modes and self.peek().key == "(":
            mode = self.advance().key
            node = tree.Subscript(left.at, left, self.parenthesized_expression(), mode)
        else:
            node = tree.Subscript(left.at, left, self.expression())
        self.expect("]")
        return node

    # Operands

    def operand(self) -> tree.Expression:
        token = self.token
        at, key, kind = token.at, token.key, token.kind
        if kind in LITERAL_KINDS or key in CONSTANTS or (key == "-" and self.peek().kind in NUMBER_KINDS):
            return self.literal()
        if kind is Kind.PARAMETER:
            return tree.Parameter(at, self.advance().value)
        if kind is Kind.IDENTIFIER:
            if self.peek().kind is Kind.STRING and key in self.grammar.typed_literals:
                return tree.TypedLiteral(at, self.advance().key, str(self.literal().value))
            if self.sees("SAFE_CAST", "("):
                return self.cast()
            if self.sees("REPLACE_FIELDS", "("):
                return self._replace_fields()
            if self.accept("VALUE", "{"):
                raise self.unimplemented("A graph subquery", at)
            path = self.path()
            return self.call(at, path) if self.sees("(") else tree.Path(at, path)
        if key in self.grammar.prefix:
            return tree.Unary(at, self.advance().key, self.expression(self.grammar.prefix[key]))
        if key in _RESERVED_FUNCTIONS and self.peek().key == "(":
            return self.call(at, (self.advance().key,))
        match key:
            case "(":
                return self._parenthesized()
            case "[" | "ARRAY":
                return self._array()
            case "STRUCT":
                return self._struct()
            case "CASE":
                return self.case()
            case "CAST":
                return self.cast()
            case "EXTRACT":
                return self._extract()
            case "INTERVAL":
                return self._interval()
            case "WITH":
                return self._let()
            case "EXISTS":
                self.advance()
                hints = self.hints()
                return tree.Subquery(at, "EXISTS", self.parenthesized_query(), hints)
            case "?":
                raise self.error("Positional parameters are not supported; write @name")
            case "@@":
                raise self.unimplemented("A system variable")
            case "NEW" | "{":
                return self._new()
        raise self.unexpected()

    def query_or_list(self) -> tree.Query | tuple[tree.Expression, ...]:
        """Parse a pair of parentheses. A query is a query in however many of them."""
        self.expect("(")
        contents: tree.Query | tuple[tree.Expression, ...]
        if self.sees_query():
            contents = self.query()
        else:
            contents = self.comma_list(self.expression)
            first = contents[0]
            if len(contents) == 1 and isinstance(first, tree.Subquery) and first.kind == "SCALAR":
                contents = self.finish_query(first.query)
        self.expect(")")
        return contents

    def _parenthesized(self) -> tree.Expression:
        at = self.token.at
        contents = self.query_or_list()
        if isinstance(contents, tree.Query):
            return tree.Subquery(at, "SCALAR", contents)
        if len(contents) == 1:
            return contents[0]
        return tree.StructConstructor(at, tuple(tree.Aliased(field.at, field) for field in contents))

    def _refuse_graph_subquery(self) -> None:
        if self.sees("{"):
            raise self.unimplemented("A graph subquery")

    def _array(self) -> tree.Expression:
        at = self.token.at
        element_type = None
        if self.accept("ARRAY"):
            if self.sees("<"):
                element_type = self.element_type()
            elif not self.sees("["):
                return tree.Subquery(at, "ARRAY", self.parenthesized_query())
        self.expect("[")
        elements = () if self.sees("]") else self.comma_list(self.expression)
        self.expect("]")
        return tree.ArrayConstructor(at, elements, element_type)

    def _struct(self) -> tree.Expression:
        at = self.token.at
        struct_type = None
        if self.peek().key in ("<", "<>"):
            struct_type = self.struct_type()
        else:
            self.advance()
        fields = self.parenthesized_list(self.aliased, allow_empty=True)
        for field in fields:
            if struct_type is not None and field.alias is not None:
                raise self.error("STRUCT constructors cannot specify both an explicit type and field names", field.at)
        return tree.StructConstructor(at, fields, struct_type)

    def _new(self) -> tree.Expression:
        at = self.token.at
        type_ = self.named_type() if self.accept("NEW") else None
        if not self.accept("{"):
            return tree.New(at, type_, self.parenthesized_list(self.aliased, allow_empty=True))
        fields = []
        while not self.accept("}"):
            if self.sees("("):
                raise self.unimplemented("An extension of a protocol buffer")
            name_at, name = self.token.at, self.word()
            if not self.sees("{"):
                self.expect(":")
            fields.append(tree.Aliased(name_at, self.expression(), name))
            self.accept(",")
        return tree.New(at, type_, tuple(fields))

    def _replace_fields(self) -> tree.Expression:
        at = self.advance().at
        self.expect("(")
        operand = self.expression()
        self.expect(",")
        assignments = self.comma_list(self._field_replacement)
        self.expect(")")
        return tree.ReplaceFields(at, operand, assignments)

    def _field_replacement(self) -> tree.Assignment:
        value = self.expression()
        self.expect("AS")
        if self.sees("("):
            raise self.unimplemented("An extension of a protocol buffer")
        return tree.Assignment(value.at, tree.Path(self.token.at, self.path()), value)

    def case(self) -> tree.Expression:
        at = self.advance().at
        operand = None if self.sees("WHEN") else self.expression()
        whens: list[tree.When] = []
        while not whens or self.sees("WHEN"):
            when_at = self.token.at
            self.expect("WHEN")
            condition = self.expression()
            self.expect("THEN")
            whens.append(tree.When(when_at, condition, self.expression()))
        otherwise = self.expression() if self.accept("ELSE") else None
        self.expect("END")
        return tree.Case(at, operand, tuple(whens), otherwise)

    def cast(self) -> tree.Expression:
        keyword = self.advance()
        self.expect("(")
        operand = self.expression()
        self.expect("AS")
        target = self.type_name()
        if self.sees("FORMAT"):
            raise self.unimplemented("CAST with FORMAT")
        self.expect(")")
        return tree.Cast(keyword.at, operand, target, keyword.key == "SAFE_CAST")

    def _extract(self) -> tree.Expression:
        at = self.advance().at
        self.expect("(")
        part = self.identifier()
        if self.accept("("):
            part += f"({self.identifier()})"
            self.expect(")")
        self.expect("FROM")
        operand = self.expression()
        time_zone = None
        if self.accept("AT"):
            self.expect("TIME", "ZONE")
            time_zone = self.expression()
        self.expect(")")
        return tree.Extract(at, part.upper(), operand, time_zone)

    def _interval(self) -> tree.Expression:
        at = self.advance().at
        value = self.expression()
        part = self.identifier().upper()
        return tree.Interval(at, value, part, self.identifier().upper() if self.accept("TO") else None)

    def _let(self) -> tree.Expression:
        at = self.advance().at
        self.expect("(")
        bindings: list[tree.Aliased] = []
        while not bindings or self.peek().key == "AS":
            name = self.located_identifier()
            self.expect("AS")
            bindings.append(tree.Aliased(name.at, self.expression(), name.name))
            self.expect(",")
        body = self.expression()
        self.expect(")")
        return tree.Let(at, tuple(bindings), body)
