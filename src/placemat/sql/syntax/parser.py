"""The way in: statements, of which DML is parsed here.

The parser is one object, written as a stack of classes that each add a part of the grammar:

    base         the cursor over tokens, lists, errors, the depth limit
    terms        literals, hints, type names
    expressions  operators and operands
    calls        function calls, ORDER BY, windows
    sources      FROM and joins
    queries      SELECT, WITH, set operations
    pipes        pipe operators
    parser       statements

Mistakes are InvalidArgument, and valid syntax that has no place in the tree is Unimplemented. Both end in a position.
"""

from msgspec.structs import replace

from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.lexer import Kind
from placemat.sql.syntax.pipes import PipeParser
from placemat.sql.syntax.positions import error_at

_DML = ("INSERT", "UPDATE", "DELETE")
_DDL = ("CREATE", "ALTER", "DROP", "RENAME", "GRANT", "REVOKE", "ANALYZE")


def parse_statement(text: str, dialect: Dialect) -> tree.Statement:
    """Parse one query or DML statement, which may end in a semicolon."""
    parser = _new_parser(text, dialect)
    statement = parser.statement()
    parser.accept(";")
    parser.expect_end()
    parser.check_tree_depth(statement)
    return statement


def parse_expression(text: str, dialect: Dialect) -> tree.Expression:
    parser = _new_parser(text, dialect)
    expression = parser.expression()
    parser.expect_end()
    parser.check_tree_depth(expression)
    return expression


def _new_parser(text: str, dialect: Dialect) -> "Parser":
    if dialect is not Dialect.POSTGRESQL:
        return Parser(text, dialect)
    from placemat.sql.postgres.syntax.statements import PostgresParser  # It builds on this module.

    return PostgresParser(text, dialect)


class Parser(PipeParser):
    constraint_words: tuple[str, ...] = ("UNIQUE", "CONSTRAINT")

    def statement(self) -> tree.Statement:
        hints = self.hints()
        key = self.token.key
        statement: tree.Statement
        if key in self.grammar.unbuilt_statements:
            raise self.unimplemented(self.grammar.unbuilt_statements[key])
        if key in _DDL or (key in _DML and not self.grammar.dml):
            raise error_at(self.text, self.token.at, f"Statement not supported: {key}")
        if key in _DML:
            statement = self._change()
        elif key == "(" or self.sees_query():
            statement = self.query()
        else:
            raise self.unexpected()
        return replace(statement, hints=hints) if hints else statement

    def _change(self) -> tree.Insert | tree.Update | tree.Delete:
        return self.insert() if self.sees("INSERT") else self._update() if self.sees("UPDATE") else self._delete()

    def insert(self) -> tree.Insert:
        at = self.advance().at
        mode = self.expect_any("IGNORE", "UPDATE") if self.accept("OR") else None
        # UPDATE is not reserved, so `INSERT Update (...)` names a table.
        if mode is None and self.peek().key not in ("(", "VALUES", "."):
            mode = self.accept_any("IGNORE", "UPDATE")
        self.accept("INTO")
        table = self.target(bare_alias=False)
        has_columns = self.sees("(") and self.peek().key not in ("(", "SELECT", "WITH")
        columns = self.parenthesized_list(self.located_identifier) if has_columns else ()
        source: tuple[tree.ValuesRow, ...] | tree.Query
        if self.accept("VALUES"):
            source = self.comma_list(self._values_row)
        elif self.sees("(") or self.sees_query():
            source = self.query()
        else:
            raise self.expected("keyword VALUES or a query")
        on_conflict = self.on_conflict() if self.sees("ON") else None
        expected_rows = self.row_count() if self.accept("ASSERT_ROWS_MODIFIED") else None
        return tree.Insert(at, table, columns, source, mode, on_conflict, self.returning(), (), expected_rows)

    def _update(self) -> tree.Update:
        at = self.advance().at
        table = self.target()
        assignments = self.assignments()
        if self.sees("FROM"):
            raise self.unimplemented("UPDATE with FROM")
        return tree.Update(at, table, assignments, self.required_where("UPDATE", at), self.returning())

    def _delete(self) -> tree.Delete:
        at = self.advance().at
        self.accept("FROM")
        return tree.Delete(at, self.target(), self.required_where("DELETE", at), self.returning())

    def target(self, *, bare_alias: bool = True) -> tree.Table:
        at = self.token.at
        path = self.path()
        hints = self.hints()
        return tree.Table(at, path, self.alias() if bare_alias or self.sees("AS") else None, hints=hints)

    def _values_row(self) -> tree.ValuesRow:
        return tree.ValuesRow(self.token.at, self.parenthesized_list(self._value))

    def _value(self) -> tree.Expression:
        return tree.Default(self.advance().at) if self.sees("DEFAULT") else self.expression()

    def assignments(self) -> tuple[tree.SetItem, ...]:
        self.expect("SET")
        return self.comma_list(self.assignment)

    def assignment(self) -> tree.SetItem:
        at = self.token.at
        if self.sees("(") and self.peek().key in _DML:
            self.advance()
            self.descend()
            nested = self._change()
            self.ascend()
            self.expect(")")
            return nested
        target = tree.Path(at, self.path())
        self.expect("=")
        return tree.Assignment(at, target, self._value())

    def required_where(self, verb: str, at: int) -> tree.Expression:
        if self.token.kind is Kind.END or self.token.key in (";", "THEN", ")"):
            raise error_at(self.text, at, f"{verb} must have a WHERE clause")
        self.expect("WHERE")
        return self.expression()

    def on_conflict(self) -> tree.OnConflict:
        at = self.advance().at
        self.expect("CONFLICT")
        columns = self.parenthesized_list(self.located_identifier) if self.sees("(") else ()
        constraint = None
        if not columns and self.accept("ON"):
            self.expect(*self.constraint_words)
            constraint = ".".join(self.path())
        self.expect("DO")
        if self.expect_any("NOTHING", "UPDATE") == "NOTHING":
            return tree.OnConflict(at, columns, constraint)
        assignments = self.assignments()
        return tree.OnConflict(
            at, columns, constraint, assignments, self.expression() if self.accept("WHERE") else None
        )

    def returning(self) -> tree.Returning | None:
        if self.sees("ASSERT_ROWS_MODIFIED"):
            raise self.unimplemented("ASSERT_ROWS_MODIFIED, other than on INSERT,")
        at = self.token.at
        if not self.accept("THEN"):
            return None
        self.expect("RETURN")
        action_alias = None
        if self.accept("WITH", "ACTION"):
            action_alias = self.identifier() if self.accept("AS") else "ACTION"
        return tree.Returning(at, self.select_items(), action_alias)
