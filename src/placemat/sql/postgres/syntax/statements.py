"""Where PostgreSQL's DML is written otherwise than GoogleSQL's."""

from placemat.sql.postgres.syntax.queries import PostgresQueries
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import Parser


class PostgresParser(PostgresQueries, Parser):
    constraint_words = ("CONSTRAINT",)

    def insert(self) -> tree.Insert:
        if self.peek().key != "INTO":
            self.advance()
            raise self.expected("keyword INTO")
        return super().insert()

    def target(self, *, bare_alias: bool = True) -> tree.Table:
        at, path, hints = self.token.at, self.table_path(), self.hints()
        alias = self.alias() if self.sees("AS") or (bare_alias and not self.sees("SET")) else None
        if self.token.key in ("DEFAULT", "USING"):
            raise self.unimplemented("DEFAULT VALUES" if self.sees("DEFAULT") else "DELETE with USING")
        return tree.Table(at, path, alias, hints=hints)

    def assignment(self) -> tree.SetItem:
        if self.sees("(") or self.peek().key == "[":
            raise self.unimplemented("SET of a list of columns, or of an array's element,")
        return super().assignment()

    def required_where(self, verb: str, at: int) -> tree.Expression:
        return self.expression() if self.accept("WHERE") else tree.Literal(at, True)

    def returning(self) -> tree.Returning | None:
        at = self.token.at
        return tree.Returning(at, self.select_items()) if self.accept("RETURNING") else None
