"""PostgreSQL's operators, operands and type names. Its special forms, such as `position(a IN b)`, become calls."""

from placemat.sql.postgres.syntax.tree import Quantified, Row
from placemat.sql.postgres.typenames import TYPES, UNBUILT_TYPES
from placemat.sql.syntax import tree
from placemat.sql.syntax.dialect import Precedence
from placemat.sql.syntax.lexer import NUMBER_KINDS, Kind
from placemat.sql.syntax.positions import error_at
from placemat.sql.syntax.queries import QueryParser
from placemat.sql.syntax.terms import CONSTANTS
from placemat.sql.types import INT64_MAX, INT64_MIN
from placemat.sql.values import intervals

_LIKES = {"LIKE": "LIKE", "ILIKE": "ILIKE", "~~": "LIKE", "~~*": "ILIKE"}
_TRIMS = {"BOTH": "BTRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}
_WITHOUT_PARENTHESES = ("CURRENT_", "LOCALTIME", "SESSION_USER", "USER")
_LONG_TYPE_NAMES = ("DOUBLE PRECISION", "CHARACTER VARYING", "TIMESTAMP WITH TIME ZONE")


class PostgresExpressions(QueryParser):
    def sees_query(self) -> bool:
        return self.token.key in ("SELECT", "WITH") or self.sees("VALUES", "(")

    # Operators

    def comparison(self, left: tree.Expression) -> tree.Expression:
        operator = self.advance().key.replace("<>", "!=")
        quantifier = self.accept_any("ANY", "SOME", "ALL")
        if quantifier is None:
            return tree.Binary(left.at, operator, left, self.expression(Precedence.COMPARISON))
        every, right = quantifier == "ALL", self._parenthesized_operand()
        if isinstance(right, tree.Subquery) and right.kind == "SCALAR":
            if operator == ("!=" if every else "="):
                return tree.InQuery(left.at, left, right.query, every)
            right = tree.Subquery(right.at, "ARRAY", right.query)
        return Quantified(left.at, left, operator, right, every)

    def binary(self, left: tree.Expression, precedence: Precedence) -> tree.Expression:
        if precedence is Precedence.QUALIFIER:
            raise self.unimplemented("AT TIME ZONE" if self.sees("AT") else "COLLATE")
        negated = self.accept("NOT")
        key = self.advance().key
        if key in ("ISNULL", "NOTNULL"):
            return tree.Is(left.at, left, None, key == "NOTNULL")
        if key == "IS":
            return self.is_test(left)
        if key == "IN":
            return self.in_test(left, negated)
        if key == "SIMILAR" or self.token.key in ("ANY", "SOME", "ALL", "SYMMETRIC"):
            raise self.unimplemented(f"{key} {self.token.key}")
        right = self.expression(precedence)
        if key == "BETWEEN":
            self.expect("AND")
            return tree.Between(left.at, left, right, self.expression(precedence), negated)
        if key.lstrip("!") not in _LIKES:
            return tree.Binary(left.at, key, left, right)
        if self.accept("ESCAPE") and self.expect_kind(Kind.STRING).value != "\\":
            raise self.unimplemented("ESCAPE with anything but a backslash", right.at)
        test = tree.Binary(left.at, _LIKES[key.lstrip("!")], left, right)
        return tree.Unary(left.at, "NOT", test) if negated or key[0] == "!" else test

    def postfix(self, left: tree.Expression) -> tree.Expression:
        if self.advance().key == "::":
            return tree.Cast(left.at, left, self.type_name())
        first = tree.Literal(left.at, 1) if self.sees(":") else self.expression()
        node: tree.Expression = tree.Subscript(left.at, left, first)
        if self.accept(":"):
            last = tree.Literal(left.at, INT64_MAX) if self.sees("]") else self.expression()
            node = tree.Call(left.at, "[:]", (left, first, last))
        self.expect("]")
        if self.sees("["):
            raise self.unimplemented("A second subscript")
        return node

    # Operands

    def operand(self) -> tree.Expression:
        at, key, kind = self.token.at, self.token.key, self.token.kind
        if kind in NUMBER_KINDS or (key == "-" and self.peek().kind in NUMBER_KINDS and self.peek(2).key != "::"):
            return self._number()
        if kind is Kind.STRING or key in CONSTANTS:
            return tree.Literal(at, CONSTANTS.get(key, self.advance().value))
        if kind is Kind.PARAMETER:
            return tree.Parameter(at, self.advance().value)
        if kind is Kind.IDENTIFIER:
            return self._named_operand()
        if key in self.grammar.prefix:
            return tree.Unary(at, self.advance().key, self.expression(self.grammar.prefix[key]))
        if key in ("LEFT", "RIGHT", "LIKE", "CURRENT_SCHEMA") and self.peek().key == "(":
            return self.call(at, (self.advance().key,))
        if key.startswith(_WITHOUT_PARENTHESES):
            return tree.Call(at, self.advance().key)
        match key:
            case "(":
                return self._parenthesized_operand()
            case "CASE":
                return self.case()
            case "CAST":
                return self.cast()
            case "ARRAY":
                return self._array_operand()
        raise self.unexpected()

    def _number(self) -> tree.Expression:
        at, sign = self.token.at, "-" if self.accept("-") else ""
        token = self.advance()
        if self.text[token.end : token.end + 1].isidentifier():
            raise self.error("Missing whitespace between literal and alias")
        text = f"{sign}{token.value}"
        if token.kind is Kind.INTEGER and INT64_MIN <= int(text) <= INT64_MAX:
            return tree.Literal(at, int(text))
        return tree.TypedLiteral(at, "numeric", text)

    def _parenthesized_operand(self) -> tree.Expression:
        at, contents = self.token.at, self.query_or_list()
        if isinstance(contents, tree.Query):
            return tree.Subquery(at, "SCALAR", contents)
        return Row(at, tuple(contents)) if contents[1:] else contents[0]

    def _array_operand(self) -> tree.Expression:
        at = self.advance().at
        if not self.accept("["):
            return tree.Subquery(at, "ARRAY", self.parenthesized_query())
        if self.token.key in ("[", "ARRAY"):
            raise self.unimplemented("An array of several dimensions")
        elements = () if self.sees("]") else self.comma_list(self.expression)
        self.expect("]")
        return tree.ArrayConstructor(at, elements)

    def _named_operand(self) -> tree.Expression:
        at, key = self.token.at, self.token.key
        if self.peek().kind is Kind.STRING or any(self.sees(*name.split()) for name in _LONG_TYPE_NAMES):
            type_ = self.type_name()
            text = self.expect_kind(Kind.STRING).value
            if key == "INTERVAL" and (field := self.accept_any(*intervals.FIELDS)):
                if self.sees("TO") or not text.strip().lstrip("+-").isdigit():
                    raise self.unimplemented("A field after an interval literal that is not a whole number", at)
                text += f" {field}"
            return tree.Cast(at, tree.Literal(at, text), type_)
        if self.sees("EXISTS", "("):
            self.advance()
            return tree.Subquery(at, "EXISTS", self.parenthesized_query())
        if key in ("EXTRACT", "POSITION", "SUBSTRING", "TRIM") and self.accept(key, "("):
            node = self._special_call(at, key)
            self.expect(")")
            return node
        if self.sees("ROW", "("):
            raise self.unimplemented("A row constructor")
        path = self.path()
        return self.call(at, path) if self.sees("(") else tree.Path(at, path)

    def _special_call(self, at: int, name: str) -> tree.Call:
        if name == "EXTRACT":
            field = tree.Literal(at, self.advance().value if self.token.kind is Kind.STRING else self.identifier())
            self.expect("FROM")
            return tree.Call(at, name, (field, self.expression()))
        if name == "POSITION":
            part = self.expression(Precedence.MEMBERSHIP)
            self.expect("IN")
            return tree.Call(at, name, (self.expression(), part))
        if name == "TRIM":
            name = _TRIMS[self.accept_any(*_TRIMS) or "BOTH"]
            first = () if self.sees("FROM") else self.comma_list(self.expression)
            return tree.Call(at, name, (*self.comma_list(self.expression), *first) if self.accept("FROM") else first)
        arguments = list(self.comma_list(self.expression))
        if len(arguments) == 1:
            arguments.append(self.expression() if self.accept("FROM") else tree.Literal(at, 1))
            arguments += [self.expression()] if self.accept("FOR") else []
        return tree.Call(at, name, tuple(arguments))

    def call(self, at: int, path: tuple[str, ...]) -> tree.Call:
        self.expect("(")
        distinct = self.accept_any("ALL", "DISTINCT") == "DISTINCT"
        star = not distinct and self.accept("*")
        arguments, named = ((), ()) if star else self.arguments()
        order_by = self.order_by()
        self.expect(")")
        if self.sees("FILTER", "(") or self.sees("OVER") or self.sees("WITHIN", "GROUP"):
            raise self.unimplemented(f"A call with {self.token.key}")
        name = ".".join(path).removeprefix("pg_catalog.").upper()
        return tree.Call(
            at, name, arguments, named, star=star, distinct=distinct, order_by=order_by, hints=self.hints()
        )

    # Types

    def type_name(self) -> tree.TypeName:
        """A `NamedType` has a lower-case name that is among `TYPES`."""
        at = self.token.at
        name = next((name.lower() for name in _LONG_TYPE_NAMES if self.accept(*name.split())), None)
        name = name or ".".join(self.path()).removeprefix("pg_catalog.")
        if name in UNBUILT_TYPES.split():
            raise self.unimplemented(f"The type {name}", at)
        if name not in TYPES:
            raise error_at(self.text, at, f"Type not found: {name}")
        sizes = self.parenthesized_list(lambda: int(self.expect_kind(Kind.INTEGER).value)) if self.sees("(") else ()
        scalar = tree.NamedType(at, name, sizes)
        is_array = self.accept("ARRAY")
        if self.accept("["):
            if self.token.kind is Kind.INTEGER:  # PostgreSQL does not enforce a size.
                self.advance()
            self.expect("]")
        elif not is_array:
            return scalar
        if self.sees("["):
            raise self.unimplemented("An array of several dimensions")
        return tree.ArrayType(at, scalar)
