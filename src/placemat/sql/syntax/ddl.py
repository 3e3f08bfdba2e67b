"""The parser of Spanner's GoogleSQL DDL. Tables are in `ddl_tables`, which this builds on."""

from collections.abc import Callable

from placemat.sql.dialect import Dialect
from placemat.sql.syntax import ddl_tree as ddl
from placemat.sql.syntax.ddl_tables import TableParser
from placemat.sql.syntax.lexer import Kind

_UNBUILT_OBJECTS = (
    "CHANGE STREAM",
    "FUNCTION",
    "LOCALITY GROUP",
    "MODEL",
    "PROPERTY GRAPH",
    "PROTO BUNDLE",
    "QUEUE",
    "ROLE",
    "SCHEMA",
    "SEARCH INDEX",
    "VECTOR INDEX",
)
_UNBUILT_STATEMENTS = {
    words: words
    for words in (
        *(f"{verb} {noun}" for verb in ("CREATE", "CREATE OR REPLACE", "ALTER", "DROP") for noun in _UNBUILT_OBJECTS),
        *("ALTER PLACEMENT", "ALTER STATISTICS", "ANALYZE", "GRANT", "REVOKE"),
    )
}
_UNBUILT_INDEX_CLAUSES = dict.fromkeys(("OPTIONS", ", OPTIONS", "SET OPTIONS"), "OPTIONS on an index")
_DROPS: dict[str, Callable[[str, bool], ddl.Statement]] = {
    "TABLE": ddl.DropTable,
    "INDEX": ddl.DropIndex,
    "PLACEMENT": ddl.DropPlacement,
    "SEQUENCE": ddl.DropSequence,
    "VIEW": ddl.DropView,
}


def parse_ddl(text: str, dialect: Dialect = Dialect.SPANNER) -> ddl.Statement:
    parser_class = DdlParser
    if dialect is Dialect.POSTGRESQL:
        from placemat.sql.postgres.ddl import PostgresDdlParser  # It builds on this module.

        parser_class = PostgresDdlParser
    parser = parser_class(text, dialect)
    statement = parser.statement()
    parser.accept(";")
    parser.expect_end()
    return statement


class DdlParser(TableParser):
    def statement(self) -> ddl.Statement:
        if self.accept("CREATE", "DATABASE"):
            return ddl.CreateDatabase(self.identifier())
        if self.accept("ALTER", "DATABASE"):
            name = self.identifier()
            self.expect("SET", "OPTIONS")
            return ddl.AlterDatabase(name, self.options())
        if self.accept("CREATE", "TABLE"):
            return self.create_table()
        if self.accept("ALTER", "TABLE"):
            if_exists = self.accept("IF", "EXISTS")
            return ddl.AlterTable(self.name(), if_exists, self.table_action())
        if self.sees("CREATE") and self.peek().key in ("UNIQUE", "NULL_FILTERED", "INDEX"):
            return self._create_index()
        if self.accept("ALTER", "INDEX"):
            return self._alter_index()
        if self.accept("CREATE", "PLACEMENT"):
            if_not_exists = self.accept("IF", "NOT", "EXISTS")
            return ddl.CreatePlacement(self.identifier(), if_not_exists, self.optional_options())
        if self.accept("RENAME", "TABLE"):
            return ddl.RenameTables(self.comma_list(self._renaming))
        if self.accept("CREATE", "SEQUENCE"):
            return self._create_sequence()
        if self.accept("ALTER", "SEQUENCE"):
            if_exists, name = self.accept("IF", "EXISTS"), self.name()
            options = self.options() if self.accept("SET", "OPTIONS") else self.sequence_changes()
            return ddl.AlterSequence(name, if_exists, options)
        if (or_replace := self.accept("CREATE", "OR", "REPLACE", "VIEW")) or self.accept("CREATE", "VIEW"):
            return self._create_view(or_replace)
        for noun, drop in _DROPS.items():
            if self.accept("DROP", noun):
                if_exists = self.accept("IF", "EXISTS")
                return drop(self.name(), if_exists)
        self.refuse(_UNBUILT_STATEMENTS)
        if self.accept_any("CREATE", "ALTER", "DROP"):
            raise self.expected("a kind of schema object, such as TABLE or INDEX,")
        raise self.expected("a DDL statement")

    def _renaming(self) -> tuple[str, str]:
        old = self.name()
        self.expect("TO")
        return old, self.name()

    def _create_sequence(self) -> ddl.CreateSequence:
        if_not_exists, name = self.accept("IF", "NOT", "EXISTS"), self.name()
        clauses = self.sequence_clauses()
        if clauses and self.sees("OPTIONS"):
            raise self.error("A sequence takes either clauses or OPTIONS, not both")
        return ddl.CreateSequence(name, if_not_exists, clauses or self.optional_options())

    def view_security(self) -> str:
        self.expect("SQL", "SECURITY")
        return self.expect_any("INVOKER", "DEFINER")

    def _create_view(self, or_replace: bool) -> ddl.CreateView:
        name, security = self.name(), self.view_security()
        self.expect("AS")
        start = self.token.at
        while self.token.kind is not Kind.END and not self.sees(";"):
            self.advance()
        return ddl.CreateView(name, or_replace, security, self.text_since(start))

    def _create_index(self) -> ddl.CreateIndex:
        self.expect("CREATE")
        unique, null_filtered = self.accept("UNIQUE"), self.accept("NULL_FILTERED")
        self.expect("INDEX")
        if_not_exists = self.accept("IF", "NOT", "EXISTS")
        name = self.name()
        self.expect("ON")
        table = self.name()
        key = self.parenthesized_list(self.key_part)
        storing = self.parenthesized_list(self.identifier) if self.accept("STORING") else ()
        not_null: list[str] = []
        while self.accept("AND" if not_null else "WHERE"):
            not_null.append(self.identifier())
            if not self.accept("IS", "NOT", "NULL"):
                raise self.expected("IS NOT NULL, the only test that an index's WHERE allows,")
        parent = None
        if self.accept(",", "INTERLEAVE"):
            self.expect("IN")
            parent = self.name()
        elif self.sees("INTERLEAVE"):
            raise self.expected('"," before INTERLEAVE')
        self.refuse(_UNBUILT_INDEX_CLAUSES)
        return ddl.CreateIndex(name, if_not_exists, unique, null_filtered, table, key, storing, tuple(not_null), parent)

    def _alter_index(self) -> ddl.AlterIndex:
        name = self.name()
        self.refuse(_UNBUILT_INDEX_CLAUSES)
        adds = self.expect_any("ADD", "DROP") == "ADD"
        self.expect("STORED", "COLUMN")
        statement = ddl.AlterIndex(name, adds, self.identifier())
        self.refuse(_UNBUILT_INDEX_CLAUSES)
        return statement
