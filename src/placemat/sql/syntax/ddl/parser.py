"""The parser of Spanner's GoogleSQL DDL. It builds on `tables`, `grants` and `functions`."""

from collections.abc import Callable

from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.functions import FunctionParser
from placemat.sql.syntax.lexer import Kind

_UNBUILT_OBJECTS = ("MODEL", "PROPERTY GRAPH", "QUEUE", "SEARCH INDEX", "VECTOR INDEX")
_UNBUILT_STATEMENTS = {
    words: words
    for words in (
        *(f"{verb} {noun}" for verb in ("CREATE", "CREATE OR REPLACE", "ALTER", "DROP") for noun in _UNBUILT_OBJECTS),
        "ALTER PLACEMENT",
    )
}
_DROPS: dict[str, Callable[[str, bool], ddl.Statement]] = {
    "TABLE": ddl.DropTable,
    "INDEX": ddl.DropIndex,
    "PLACEMENT": ddl.DropPlacement,
    "SEQUENCE": ddl.DropSequence,
    "VIEW": ddl.DropView,
    "CHANGE STREAM": ddl.DropChangeStream,
    "ROLE": ddl.DropRole,
    "FUNCTION": ddl.DropFunction,
    "LOCALITY GROUP": ddl.DropLocalityGroup,
}


def parse_ddl(text: str, dialect: Dialect = Dialect.SPANNER) -> ddl.Statement:
    parser_class = DdlParser
    if dialect is Dialect.POSTGRESQL:
        from placemat.sql.postgres.syntax.ddl import PostgresDdlParser  # It builds on this module.

        parser_class = PostgresDdlParser
    parser = parser_class(text, dialect)
    statement = parser.statement()
    parser.accept(";")
    parser.expect_end()
    return statement


class DdlParser(FunctionParser):
    def statement(self) -> ddl.Statement:
        if self.accept("CREATE", "DATABASE"):
            return ddl.CreateDatabase(self.identifier())
        if self.accept("ALTER", "DATABASE"):
            return ddl.AlterDatabase(self.identifier(), self.changed_options())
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
        if (or_replace := self.accept("CREATE", "OR", "REPLACE", "SCHEMA")) or self.accept("CREATE", "SCHEMA"):
            # A schema has nothing to replace.
            if_not_exists = self.accept("IF", "NOT", "EXISTS") or or_replace
            return ddl.CreateSchema(self.schema_name(), if_not_exists)
        if self.accept("DROP", "SCHEMA"):
            if_exists = self.accept("IF", "EXISTS")
            return ddl.DropSchemas(self.comma_list(self.schema_name), if_exists)
        if self.accept("CREATE", "CHANGE", "STREAM"):
            if_not_exists, name = self.accept("IF", "NOT", "EXISTS"), self.name()
            watched = self._watched() if self.accept("FOR") else ddl.Watched()
            return ddl.CreateChangeStream(name, if_not_exists, watched, self.optional_options())
        if self.accept("ALTER", "CHANGE", "STREAM"):
            return ddl.AlterChangeStream(self.name(), self._stream_change())
        if (or_replace := self.accept("CREATE", "OR", "REPLACE", "FUNCTION")) or self.accept("CREATE", "FUNCTION"):
            return self.create_function(or_replace)
        if self.accept("ANALYZE"):
            return ddl.Analyze()
        if self.accept("ALTER", "STATISTICS"):
            return ddl.AlterStatistics(self.dotted_name(), self.changed_options())
        if self.accept("CREATE", "ROLE"):
            return ddl.CreateRole(self.identifier())
        if self.token.key in ("GRANT", "REVOKE"):
            return self.grant()
        if self.accept("CREATE", "LOCALITY", "GROUP"):
            if_not_exists = self.accept("IF", "NOT", "EXISTS")
            return ddl.CreateLocalityGroup(self.identifier(), if_not_exists, self.locality_options(alters=False))
        if self.accept("ALTER", "LOCALITY", "GROUP"):
            return ddl.AlterLocalityGroup(self.identifier(), self.locality_options(alters=True))
        if (self.peek().key, self.peek(2).key) == ("PROTO", "BUNDLE"):
            return self._proto_bundle()
        for noun, drop in _DROPS.items():
            if self.accept("DROP", *noun.split()):
                if_exists = self.accept("IF", "EXISTS")
                return drop(self.name(), if_exists)
        self.refuse(_UNBUILT_STATEMENTS)
        if self.accept_any("CREATE", "ALTER", "DROP"):
            raise self.expected("a kind of schema object, such as TABLE or INDEX,")
        raise self.expected("a DDL statement")

    def _watched(self) -> ddl.Watched:
        return ddl.Watched(True) if self.accept("ALL") else ddl.Watched(False, self.comma_list(self._watched_table))

    def _watched_table(self) -> ddl.WatchedTable:
        name = self.name()
        columns = self.parenthesized_list(self.identifier, allow_empty=True) if self.sees("(") else None
        return ddl.WatchedTable(name, columns)

    def _stream_change(self) -> ddl.Watched | ddl.SetOptions:
        if self.accept("SET", "FOR"):
            return self._watched()
        return ddl.Watched() if self.accept("DROP", "FOR", "ALL") else ddl.SetOptions(self.changed_options())

    def changed_options(self) -> ddl.Options:
        self.expect("SET", "OPTIONS")
        return self.options()

    def locality_options(self, *, alters: bool) -> ddl.Options:
        return self.changed_options() if alters else self.optional_options()

    def _proto_bundle(self) -> ddl.Statement:
        def names() -> tuple[str, ...]:
            return self.parenthesized_list(self.dotted_name, trailing_comma=True)

        verb = self.expect_any("CREATE", "ALTER", "DROP")
        self.expect("PROTO", "BUNDLE")
        if verb == "ALTER":
            return ddl.AlterProtoBundle(*(names() if self.accept(w) else () for w in ("INSERT", "UPDATE", "DELETE")))
        return ddl.CreateProtoBundle(names()) if verb == "CREATE" else ddl.DropProtoBundle()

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
        key = self.parenthesized_list(self.key_part, trailing_comma=True)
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
        options = self.options() if self.accept(",", "OPTIONS") else self.optional_options()
        clauses = storing, tuple(not_null), parent, options
        return ddl.CreateIndex(name, if_not_exists, unique, null_filtered, table, key, *clauses)

    def _alter_index(self) -> ddl.AlterIndex | ddl.SetIndexOptions:
        name = self.name()
        if self.sees("SET"):
            return ddl.SetIndexOptions(name, self.changed_options())
        adds = self.expect_any("ADD", "DROP") == "ADD"
        self.expect("STORED", "COLUMN")
        return ddl.AlterIndex(name, adds, self.identifier())
