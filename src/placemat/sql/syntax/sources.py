"""The FROM clause."""

from msgspec.structs import replace

from placemat.sql.syntax import tree
from placemat.sql.syntax.calls import CallParser
from placemat.sql.syntax.lexer import Kind

_JOIN_METHODS = {"HASH": "HASH_JOIN", "LOOKUP": "APPLY_JOIN"}
JOIN_STARTS = ("JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "NATURAL", *_JOIN_METHODS)
_UNBUILT_OPERATORS = ("PIVOT", "UNPIVOT", "MATCH_RECOGNIZE")


class SourceParser(CallParser):
    def sources(self, *, commas: bool = True) -> tree.Source:
        """Parse tables and the joins between them. All joins, commas too, group from the left."""
        left = self.source()
        after_comma = False
        joined = 0
        while True:
            key = self.token.key
            if commas and self.accept(","):
                left = tree.Join(left.at, "CROSS", left, self.source())
                after_comma = True
            elif key in ("RIGHT", "FULL") and after_comma:
                raise self.error(f"{key} JOIN must be parenthesized when following a comma join")
            elif key in JOIN_STARTS and self.token.kind is Kind.KEYWORD:
                left = self.join(left)
            elif self._sees_condition():
                left = self._attach_late_condition(left)
            else:
                return left
            joined += 1
            self.check_depth(joined)

    def alias(self) -> str | None:
        """Parse an alias, with or without its AS, if one comes next."""
        if self.accept("AS"):
            return self.identifier()
        if self.token.kind is not Kind.IDENTIFIER:
            return None
        self.refuse_unbuilt_clause()
        return self.identifier()

    def refuse_unbuilt_clause(self) -> None:
        """Name the clauses whose first word, not being reserved, would otherwise pass for an alias."""
        key, following = self.token.key, self.peek()
        if (key in _UNBUILT_OPERATORS and following.key == "(") or (
            key == "QUALIFY" and (following.kind is Kind.IDENTIFIER or following.key in ("(", "NOT"))
        ):
            raise self.unimplemented(key)

    # Joins

    def join(self, left: tree.Source) -> tree.Join:
        if self.sees("NATURAL"):
            raise self.unimplemented("NATURAL JOIN")
        kind = self.accept_any("INNER", "CROSS", "LEFT", "RIGHT", "FULL") or "INNER"
        if kind not in ("INNER", "CROSS"):
            self.accept("OUTER")
        hints: tuple[tree.Hint, ...] = ()
        if self.token.key in _JOIN_METHODS:
            hints = (tree.Hint(self.token.at, "join_method", _JOIN_METHODS[self.advance().key]),)
        self.expect("JOIN")
        hints += self.hints()
        join = tree.Join(left.at, kind, left, self.source(), hints=hints)
        return self._with_condition(join) if kind != "CROSS" and self._sees_condition() else join

    def _sees_condition(self) -> bool:
        if self.sees("ON", "CONFLICT") and self.peek(2).key in ("(", "ON", "DO"):
            return False
        return self.token.key in ("ON", "USING")

    def _with_condition(self, join: tree.Join) -> tree.Join:
        if self.advance().key == "ON":
            return replace(join, on=self.expression())
        return replace(join, using=self.parenthesized_list(self.located_identifier))

    def _attach_late_condition(self, source: tree.Source) -> tree.Join:
        """Regroup `a JOIN b JOIN c ON x`, before a second ON, as `a JOIN (b JOIN c ON x)`."""
        later: list[tree.Join] = []
        while isinstance(source, tree.Join) and (source.kind == "CROSS" or source.on or source.using):
            later.append(source)
            source = source.left
        if not isinstance(source, tree.Join):
            raise self.unexpected()
        right = source.right
        for join in reversed(later):
            right = replace(join, at=right.at, left=right)
        return self._with_condition(replace(source, right=right))

    # What is joined

    def source(self) -> tree.Source:
        at = self.token.at
        source: tree.Source
        if self.sees("("):
            source = self.parenthesized_source()
        elif self.accept("UNNEST"):
            array = self.parenthesized_expression()
            hints = self.hints()
            source = tree.Unnest(at, array, self.alias(), self._offset_alias(), hints)
        elif self.sees("LATERAL") or self.sees("GRAPH_TABLE", "("):
            raise self.unimplemented(self.token.key)
        else:
            source = self._named_source()
        if self.sees("FOR", "SYSTEM_TIME") or self.sees("FOR", "SYSTEM"):
            raise self.unimplemented("FOR SYSTEM_TIME AS OF")
        self.refuse_unbuilt_clause()
        return self.sample(source) if self.accept("TABLESAMPLE") else source

    def _named_source(self) -> tree.Source:
        at = self.token.at
        if self.token.kind is not Kind.IDENTIFIER:
            raise self.unexpected()
        path = self.path()
        if self.sees("-") and self.token.at == self.peek(-1).end:
            raise self.error('Table name contains "-" character. It needs to be quoted in backticks', at)
        if self.sees("("):
            call = self.table_function(at, path)
            if call.arguments or not self.grammar.table_arguments:
                return call
            return tree.Table(at, path, call.alias, call.named, call.hints, self._offset_alias())
        hints = self.hints()
        return tree.Table(at, path, self.alias(), (), hints, self._offset_alias())

    def table_function(self, at: int, path: tuple[str, ...]) -> tree.TableFunction:
        self.expect("(")
        self.descend()
        positional, named = self.arguments()
        self.ascend()
        self.expect(")")
        hints = self.hints()
        return tree.TableFunction(at, ".".join(path).upper(), positional, named, self.alias(), hints)

    def _offset_alias(self) -> str | None:
        return (self.alias() or "offset") if self.accept("WITH", "OFFSET") else None

    def parenthesized_source(self) -> tree.Source:
        at = self.advance().at
        self.descend()
        inner = self.query() if self.sees_query() else self.sources(commas=False)
        if isinstance(inner, tree.DerivedTable) and inner.alias is None:
            inner = self.finish_query(inner.query)
        if not isinstance(inner, tree.Query | tree.Join):
            raise self.expected("keyword JOIN")
        self.expect(")")
        self.ascend()
        return tree.DerivedTable(at, inner, self.alias()) if isinstance(inner, tree.Query) else inner

    def sample(self, source: tree.Source) -> tree.Source:
        method = self.expect_any("BERNOULLI", "RESERVOIR")
        self.expect("(")
        size = self.expression()
        unit = self.expect_any("PERCENT", "ROWS")
        self.expect(")")
        if self.sees("REPEATABLE") or self.sees("WITH", "WEIGHT"):
            raise self.unimplemented("TABLESAMPLE with REPEATABLE or WITH WEIGHT")
        return tree.Sample(source.at, source, method, size, unit)
