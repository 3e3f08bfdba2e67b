"""The parser of Spanner's GoogleSQL DDL.

The service's DDL that Placemat lacks is recognised by its leading words, and refused by name. The tables below list
those words for each place in the grammar.
"""

from collections.abc import Mapping

from placemat.sql import types
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import ddl_tree as ddl
from placemat.sql.syntax.base import TokenParser
from placemat.sql.syntax.lexer import Kind

_UNBUILT_OBJECTS = (
    "CHANGE STREAM",
    "FUNCTION",
    "LOCALITY GROUP",
    "MODEL",
    "PROPERTY GRAPH",
    "PROTO BUNDLE",
    "ROLE",
    "SCHEMA",
    "SEARCH INDEX",
    "SEQUENCE",
    "VECTOR INDEX",
    "VIEW",
)
_UNBUILT_STATEMENTS = {
    words: words
    for words in (
        *(f"{verb} {noun}" for verb in ("CREATE", "CREATE OR REPLACE", "ALTER", "DROP") for noun in _UNBUILT_OBJECTS),
        *("ALTER PLACEMENT", "ALTER STATISTICS", "ANALYZE", "GRANT", "RENAME TABLE", "REVOKE"),
    )
}
_UNBUILT_CONSTRAINTS = {"FOREIGN KEY": "A foreign key", "CHECK (": "A check constraint", "SYNONYM (": "A table synonym"}
_UNBUILT_COLUMN_CLAUSES = {
    "DEFAULT": "A column default",
    "AS": "A generated column",
    "GENERATED": "An identity column",
    "AUTO_INCREMENT": "An identity column",
    "HIDDEN": "A hidden column",
}
_UNBUILT_TABLE_CLAUSES = {", ROW DELETION POLICY": "A row deletion policy", ", OPTIONS": "OPTIONS on a table"}
_UNBUILT_INDEX_CLAUSES = dict.fromkeys(("OPTIONS", ", OPTIONS", "SET OPTIONS"), "OPTIONS on an index")
_UNBUILT_TABLE_ACTIONS = {
    **{f"{verb} ROW DELETION POLICY": "A row deletion policy" for verb in ("ADD", "DROP", "REPLACE")},
    **{f"{verb} SYNONYM": "A table synonym" for verb in ("ADD", "DROP")},
    **{words: f"ALTER TABLE {words}" for words in ("DROP CONSTRAINT", "RENAME TO", "SET OPTIONS")},
}
_UNBUILT_COLUMN_ACTIONS = {
    **dict.fromkeys(("SET DEFAULT", "DROP DEFAULT"), "A column default"),
    **dict.fromkeys(("SET ON UPDATE", "DROP ON UPDATE"), "ON UPDATE"),
    "ALTER IDENTITY": "An identity column",
}
_LITERALS = {"TRUE": True, "FALSE": False, "NULL": None}


def parse_ddl(text: str) -> ddl.Statement:
    parser = _DdlParser(text, Dialect.SPANNER)
    statement = parser.statement()
    parser.accept(";")
    parser.expect_end()
    return statement


class _DdlParser(TokenParser):
    def statement(self) -> ddl.Statement:
        if self.accept("CREATE", "DATABASE"):
            return ddl.CreateDatabase(self.identifier())
        if self.accept("ALTER", "DATABASE"):
            name = self.identifier()
            self.expect("SET", "OPTIONS")
            return ddl.AlterDatabase(name, self._options())
        if self.accept("CREATE", "TABLE"):
            return self._create_table()
        if self.accept("ALTER", "TABLE"):
            if_exists = self.accept("IF", "EXISTS")
            return ddl.AlterTable(self._name(), if_exists, self._table_action())
        if self.sees("CREATE") and self.peek().key in ("UNIQUE", "NULL_FILTERED", "INDEX"):
            return self._create_index()
        if self.accept("ALTER", "INDEX"):
            return self._alter_index()
        if self.accept("CREATE", "PLACEMENT"):
            if_not_exists = self.accept("IF", "NOT", "EXISTS")
            return ddl.CreatePlacement(self.identifier(), if_not_exists, self._optional_options())
        for noun, drop in (("TABLE", ddl.DropTable), ("INDEX", ddl.DropIndex), ("PLACEMENT", ddl.DropPlacement)):
            if self.accept("DROP", noun):
                if_exists = self.accept("IF", "EXISTS")
                return drop(self._name(), if_exists)
        self._refuse(_UNBUILT_STATEMENTS)
        if self.accept_any("CREATE", "ALTER", "DROP"):
            raise self.expected("a kind of schema object, such as TABLE or INDEX,")
        raise self.expected("a DDL statement")

    # Tables

    def _create_table(self) -> ddl.CreateTable:
        if_not_exists = self.accept("IF", "NOT", "EXISTS")
        name = self._name()
        columns = self.parenthesized_list(self._table_element, allow_empty=True, trailing_comma=True)
        key = self._primary_key(columns)
        interleave = self._interleave() if self.accept(",", "INTERLEAVE") else None
        self._refuse(_UNBUILT_TABLE_CLAUSES)
        return ddl.CreateTable(name, if_not_exists, columns, key, interleave)

    def _interleave(self) -> ddl.Interleave:
        self.expect("IN")
        # PARENT is not reserved, so a table may have that name.
        if self.peek().kind is Kind.IDENTIFIER and self.accept("PARENT"):
            return ddl.Interleave(self._name(), self._on_delete() if self.sees("ON") else "NO ACTION")
        parent = self._name()
        if self.sees("ON", "DELETE"):
            raise self.error("ON DELETE needs INTERLEAVE IN PARENT")
        return ddl.Interleave(parent, None)

    def _primary_key(self, columns: tuple[ddl.ColumnDefinition, ...]) -> tuple[ddl.KeyPart, ...]:
        inline = tuple(ddl.KeyPart(column.name) for column in columns if column.primary_key)
        if len(inline) + self.sees("PRIMARY") > 1:
            raise self.error("A table has one PRIMARY KEY, either on a column or after the columns")
        if inline:
            return inline
        if self.token.kind is Kind.END or self.token.key in (",", ";"):
            raise self.unimplemented("A table without a PRIMARY KEY")
        self.expect("PRIMARY", "KEY")
        return self.parenthesized_list(self._key_part, allow_empty=True)

    def _table_element(self) -> ddl.ColumnDefinition:
        self._refuse_constraint()
        return self._column(self.identifier())

    def _refuse_constraint(self) -> None:
        if self.sees("CONSTRAINT") and self.peek(2).key in ("FOREIGN", "CHECK"):
            self.advance()
            self.identifier()
        self._refuse(_UNBUILT_CONSTRAINTS)

    def _column(self, name: str) -> ddl.ColumnDefinition:
        type_, length = self._column_type()
        not_null = self.accept("NOT", "NULL")
        self._refuse(_UNBUILT_COLUMN_CLAUSES)
        placement_key = self.accept("PLACEMENT", "KEY")
        primary_key = self.accept("PRIMARY", "KEY")
        placement_key = placement_key or self.accept("PLACEMENT", "KEY")
        return ddl.ColumnDefinition(name, type_, length, not_null, primary_key, placement_key, self._optional_options())

    def _column_type(self) -> tuple[types.Type, int | None]:
        if not self.accept("ARRAY"):
            return self._scalar_type()
        self.expect("<")
        element, length = self._scalar_type()
        self.expect(">")
        self._refuse({"( VECTOR_LENGTH": "vector_length"})
        return types.array_of(element), length

    def _scalar_type(self) -> tuple[types.Type, int | None]:
        at = self.token.at
        if self.token.kind is Kind.IDENTIFIER and (self.peek().key == "." or "." in self.token.value):
            raise self.unimplemented("A column of a protocol buffer or enum type")
        type_ = types.scalar_named(self.token.key)
        if type_ is None:
            raise self.expected("a column type")
        self.advance()
        if type_ not in (types.STRING, types.BYTES):
            return type_, None
        if not self.accept("("):
            raise self.error(f"{type_} needs a length, as in {type_}(100) or {type_}(MAX)", at)
        length = None if self.accept("MAX") else self.expect_kind(Kind.INTEGER).value
        self.expect(")")
        return type_, length

    def _on_delete(self) -> str:
        self.expect("ON", "DELETE")
        if self.expect_any("CASCADE", "NO") == "CASCADE":
            return "CASCADE"
        self.expect("ACTION")
        return "NO ACTION"

    def _table_action(self) -> ddl.TableAction:
        self._refuse(_UNBUILT_TABLE_ACTIONS)
        verb = self.expect_any("ADD", "DROP", "ALTER", "SET")
        if verb == "SET":
            return self._interleave() if self.accept("INTERLEAVE") else ddl.SetOnDelete(self._on_delete())
        if verb == "ADD":
            self._refuse_constraint()
        self.accept("COLUMN")
        if verb == "ADD":
            return ddl.AddColumn(self.accept("IF", "NOT", "EXISTS"), self._column(self.identifier()))
        name = self.identifier()
        if verb == "DROP":
            return ddl.DropColumn(name)
        if self.accept("SET", "OPTIONS"):
            return ddl.SetColumnOptions(name, self._options())
        self._refuse(_UNBUILT_COLUMN_ACTIONS)
        return ddl.RedefineColumn(self._column(name))

    # Indexes

    def _create_index(self) -> ddl.CreateIndex:
        self.expect("CREATE")
        unique, null_filtered = self.accept("UNIQUE"), self.accept("NULL_FILTERED")
        self.expect("INDEX")
        if_not_exists = self.accept("IF", "NOT", "EXISTS")
        name = self._name()
        self.expect("ON")
        table = self._name()
        key = self.parenthesized_list(self._key_part)
        storing = self.parenthesized_list(self.identifier) if self.accept("STORING") else ()
        not_null: list[str] = []
        while self.accept("AND" if not_null else "WHERE"):
            not_null.append(self.identifier())
            if not self.accept("IS", "NOT", "NULL"):
                raise self.expected("IS NOT NULL, the only test that an index's WHERE allows,")
        parent = None
        if self.accept(",", "INTERLEAVE"):
            self.expect("IN")
            parent = self._name()
        elif self.sees("INTERLEAVE"):
            raise self.expected('"," before INTERLEAVE')
        self._refuse(_UNBUILT_INDEX_CLAUSES)
        return ddl.CreateIndex(name, if_not_exists, unique, null_filtered, table, key, storing, tuple(not_null), parent)

    def _alter_index(self) -> ddl.AlterIndex:
        name = self._name()
        self._refuse(_UNBUILT_INDEX_CLAUSES)
        adds = self.expect_any("ADD", "DROP") == "ADD"
        self.expect("STORED", "COLUMN")
        statement = ddl.AlterIndex(name, adds, self.identifier())
        self._refuse(_UNBUILT_INDEX_CLAUSES)
        return statement

    # Shared pieces

    def _name(self) -> str:
        if self.peek().key == ".":
            raise self.unimplemented("A named schema")
        return self.identifier()

    def _key_part(self) -> ddl.KeyPart:
        if self.sees("("):
            raise self.unimplemented("An expression as a key")
        return ddl.KeyPart(self.identifier(), self.accept_any("ASC", "DESC") == "DESC")

    def _optional_options(self) -> ddl.Options:
        return self._options() if self.accept("OPTIONS") else {}

    def _options(self) -> ddl.Options:
        options: ddl.Options = {}

        def option() -> None:
            at, name = self.token.at, self.identifier().lower()
            if name in options:
                raise self.error(f"The option {name} is given twice", at)
            self.expect("=")
            if self.token.key in _LITERALS:
                options[name] = _LITERALS[self.advance().key]
            elif self.token.kind in (Kind.STRING, Kind.INTEGER):
                options[name] = self.advance().value
            else:
                raise self.expected("a string, an integer, TRUE, FALSE or NULL")

        self.parenthesized_list(option, trailing_comma=True)
        return options

    def _refuse(self, features_by_words: Mapping[str, str]) -> None:
        for words, feature in features_by_words.items():
            if self.sees(*words.split()):
                raise self.unimplemented(feature)
