"""The DDL of tables, and the pieces that other DDL shares with it.

The service's DDL that Placemat lacks is recognised by its leading words, and refused by name.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from placemat.sql import types
from placemat.sql.syntax.base import TokenParser
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import Kind
from placemat.sql.syntax.terms import CONSTANTS

Key = tuple[ddl.KeyPart, ...]
Element = ddl.ColumnDefinition | ddl.Check | ddl.ForeignKey | ddl.SetSynonym | Key
"""One of the things between the parentheses of CREATE TABLE."""


class TableParser(TokenParser):
    def create_table(self) -> ddl.CreateTable:
        if_not_exists = self.accept("IF", "NOT", "EXISTS")
        name = self.name()
        elements = self.parenthesized_list(self._table_element, allow_empty=True, trailing_comma=True)
        if self.token.kind is not Kind.END and self.token.key not in (",", ";"):
            elements += (self._primary_key(),)
        return replace(
            self.table_of(name, if_not_exists, elements),
            interleave=self.interleave() if self.accept(",", "INTERLEAVE") else None,
            deletion_policy=self._deletion_policy() if self.accept(",", "ROW", "DELETION", "POLICY") else None,
            options=self.options() if self.accept(",", "OPTIONS") else {},
        )

    def table_of(self, name: str, if_not_exists: bool, elements: Sequence[Element]) -> ddl.CreateTable:
        columns = tuple(each for each in elements if isinstance(each, ddl.ColumnDefinition))
        constraints = tuple(each for each in elements if isinstance(each, ddl.Check | ddl.ForeignKey))
        keys = [each for each in elements if isinstance(each, tuple)]
        keys += [(ddl.KeyPart(column.name),) for column in columns if column.primary_key]
        if len(keys) > 1:
            raise self.error("A table has one PRIMARY KEY")
        # As in the service, the last synonym wins.
        synonym = next((each.name for each in reversed(elements) if isinstance(each, ddl.SetSynonym)), None)
        return ddl.CreateTable(name, if_not_exists, columns, constraints, next(iter(keys), None), None, None, synonym)

    def synonym(self) -> ddl.SetSynonym | None:
        if not self.accept("SYNONYM", "("):
            return None
        name = self.name()
        self.expect(")")
        return ddl.SetSynonym(True, name)

    def interleave(self) -> ddl.Interleave:
        self.expect("IN")
        # PARENT is not reserved, so a table may have that name.
        if self.peek().kind is Kind.IDENTIFIER and self.accept("PARENT"):
            return ddl.Interleave(self.name(), self.on_delete() if self.sees("ON") else "NO ACTION")
        parent = self.name()
        if self.sees("ON", "DELETE"):
            raise self.error("ON DELETE needs INTERLEAVE IN PARENT")
        return ddl.Interleave(parent, None)

    def _primary_key(self) -> Key:
        self.expect("PRIMARY", "KEY")
        return self.parenthesized_list(self.key_part, allow_empty=True, trailing_comma=True)

    def _deletion_policy(self) -> ddl.DeletionPolicy:
        self.expect("(", "OLDER_THAN", "(")
        column = self.identifier()
        self.expect(",", "INTERVAL")
        days = self.expect_kind(Kind.INTEGER).value
        self.expect("DAY", ")", ")")
        return ddl.DeletionPolicy(column, days)

    def _table_element(self) -> Element:
        if self.sees("PRIMARY", "KEY"):
            return self._primary_key()
        return self.synonym() or self._constraint() or self._column(self.identifier())

    def _constraint(self) -> ddl.Check | ddl.ForeignKey | None:
        """None of the leading words is reserved, so each may be the name of a column instead."""
        name = None
        if self.peek(2).key in ("FOREIGN", "CHECK") and self.accept("CONSTRAINT"):
            name = self.identifier()
        if (name or self.peek().key == "(") and self.accept("CHECK"):
            return ddl.Check(name, self.enclosed_text())
        if not (name or self.sees("FOREIGN", "KEY")):
            return None
        self.expect("FOREIGN", "KEY")
        columns = self.parenthesized_list(self.identifier)
        self.expect("REFERENCES")
        table, referenced = self.name(), self.parenthesized_list(self.identifier)
        cascades = self.sees("ON") and self.on_delete() == "CASCADE"
        enforced = self.accept("ENFORCED") or not self.accept("NOT", "ENFORCED")
        return ddl.ForeignKey(name, columns, table, referenced, cascades, enforced)

    def _column(self, name: str) -> ddl.ColumnDefinition:
        type_, length = self._column_type()
        not_null = self.accept("NOT", "NULL")
        default = on_update = generated = identity = None
        if self.accept("DEFAULT"):
            default = self.enclosed_text()
            on_update = self.enclosed_text() if self.accept("ON", "UPDATE") else None
        elif self.accept("AS"):
            generated = self.enclosed_text()
        elif self.accept("AUTO_INCREMENT"):
            identity = ddl.Options()
        elif self.accept("GENERATED"):
            identity = self.identity()
        stored = generated is not None and self.accept("STORED")
        flags = dict.fromkeys(("PRIMARY KEY", "PLACEMENT KEY", "HIDDEN"), False)
        while words := next((each for each in flags if not flags[each] and self.accept(*each.split())), None):
            flags[words] = True
        primary_key, placement_key, hidden = flags.values()
        details = self.optional_options(), default, generated, stored, identity, hidden, on_update
        return ddl.ColumnDefinition(name, type_, length, not_null, primary_key, placement_key, *details)

    def identity(self) -> ddl.Options:
        """Parse what follows GENERATED."""
        self.expect("BY", "DEFAULT", "AS", "IDENTITY")
        if not self.accept("("):
            return {}
        options = self.sequence_clauses()
        self.expect(")")
        return options

    def enclosed_text(self, *, allow_queries: bool = False) -> str:
        """Consume an expression in parentheses, and return the text between them."""
        self.expect("(")
        if self.sees(")"):
            raise self.expected("an expression")
        start, depth = self.token.at, 0
        while self.token.kind is not Kind.END and (depth or not self.sees(")")):
            depth += self.sees("(") - self.sees(")")
            if self.sees("SELECT") and not allow_queries:
                raise self.error("A default, a generated column or a check cannot hold a subquery")
            self.advance()
        text = self.text_since(start)
        self.expect(")")
        return text

    def _column_type(self) -> tuple[types.Type, int | None]:
        if not self.accept("ARRAY"):
            return self._scalar_type()
        self.expect("<")
        element, length = self._scalar_type()
        self.expect(">")
        self.refuse({"( VECTOR_LENGTH": "vector_length"})
        return types.array_of(element), length

    def _scalar_type(self) -> tuple[types.Type, int | None]:
        at = self.token.at
        type_ = None if self.peek().key == "." else types.scalar_named(self.token.key)
        if type_ is None and self.token.kind is Kind.IDENTIFIER:
            return types.proto_named(self.dotted_name()), None
        if type_ is None or type_ == types.INTERVAL:
            raise self.expected("a column type")
        self.advance()
        if type_ not in (types.STRING, types.BYTES):
            return type_, None
        if not self.accept("("):
            raise self.error(f"{type_} needs a length, as in {type_}(100) or {type_}(MAX)", at)
        length = None if self.accept("MAX") else self.expect_kind(Kind.INTEGER).value
        self.expect(")")
        return type_, length

    def on_delete(self) -> str:
        self.expect("ON", "DELETE")
        if self.expect_any("CASCADE", "NO") == "CASCADE":
            return "CASCADE"
        self.expect("ACTION")
        return "NO ACTION"

    def table_action(self) -> ddl.TableAction:
        if self.accept("SET", "OPTIONS"):
            return ddl.SetOptions(self.options())
        if synonym := self.synonym_change():
            return synonym
        verb = self.expect_any("ADD", "DROP", "ALTER", "SET", "REPLACE", "RENAME")
        if verb == "SET":
            return self.interleave() if self.accept("INTERLEAVE") else ddl.SetOnDelete(self.on_delete())
        if verb == "RENAME":
            self.expect("TO")
            return ddl.RenameTo(self.name(), self.name() if self.accept(",", "ADD", "SYNONYM") else None)
        if verb == "REPLACE" or (verb != "ALTER" and self.sees("ROW", "DELETION")):
            self.expect("ROW", "DELETION", "POLICY")
            return ddl.SetDeletionPolicy(verb != "ADD", None if verb == "DROP" else self._deletion_policy())
        if verb == "DROP" and self.peek().kind is Kind.IDENTIFIER and self.accept("CONSTRAINT"):
            return ddl.DropConstraint(self.identifier())
        if verb == "ADD" and (constraint := self._constraint()):
            return constraint
        self.accept("COLUMN")
        if verb == "ADD":
            return ddl.AddColumn(self.accept("IF", "NOT", "EXISTS"), self._column(self.identifier()))
        name = self.identifier()
        return ddl.DropColumn(name) if verb == "DROP" else self._column_action(name)

    def synonym_change(self) -> ddl.SetSynonym | None:
        if (adds := self.accept("ADD", "SYNONYM")) or self.accept("DROP", "SYNONYM"):
            return ddl.SetSynonym(adds, self.name())
        return None

    def _column_action(self, name: str) -> ddl.ColumnAction:
        if self.accept("SET", "ON", "UPDATE"):
            return ddl.SetOnUpdate(name, self.enclosed_text())
        if self.accept("DROP", "ON", "UPDATE"):
            return ddl.SetOnUpdate(name, None)
        if self.accept("SET", "OPTIONS"):
            return ddl.SetColumnOptions(name, self.options())
        if self.accept("SET", "DEFAULT"):
            return ddl.SetDefault(name, self.enclosed_text())
        if self.accept("DROP", "DEFAULT"):
            return ddl.SetDefault(name, None)
        if self.accept("ALTER", "IDENTITY"):
            self.accept("SET")
            return ddl.AlterIdentity(name, self.sequence_changes())
        return ddl.RedefineColumn(self._column(name))

    # Sequences, which an identity column is too

    def sequence_clauses(self, start_word: str = "START") -> ddl.Options:
        options: ddl.Options = {}
        while True:
            if "sequence_kind" not in options and self.accept("BIT_REVERSED_POSITIVE"):
                options["sequence_kind"] = ddl.BIT_REVERSED_POSITIVE
            elif "skip_range_min" not in options and self.accept("SKIP", "RANGE"):
                options["skip_range_min"] = self.integer()
                self.expect(",")
                options["skip_range_max"] = self.integer()
            elif "skip_range_min" not in options and self.accept("NO", "SKIP", "RANGE"):
                options |= {"skip_range_min": None, "skip_range_max": None}
            elif "start_with_counter" not in options and self.accept(start_word, "COUNTER", "WITH"):
                options["start_with_counter"] = self.integer()
            else:
                return options

    def sequence_changes(self) -> ddl.Options:
        if options := self.sequence_clauses("RESTART"):
            return options
        raise self.expected("SKIP RANGE, NO SKIP RANGE or RESTART COUNTER WITH")

    # Shared pieces

    def name(self) -> str:
        """That of an object which may be in a named schema."""
        return self.dotted_name()

    def dotted_name(self) -> str:
        return ".".join(self.path())

    def schema_name(self) -> str:
        return "" if self.accept("DEFAULT") else self.dotted_name()

    def key_part(self) -> ddl.KeyPart:
        if self.sees("("):
            raise self.unimplemented("An expression as a key")
        return ddl.KeyPart(self.identifier(), self.accept_any("ASC", "DESC") == "DESC")

    def optional_options(self) -> ddl.Options:
        return self.options() if self.accept("OPTIONS") else {}

    def options(self) -> ddl.Options:
        options: ddl.Options = {}

        def option() -> None:
            at, name = self.token.at, self.identifier().lower()
            if name in options:
                raise self.error(f"The option {name} is given twice", at)
            self.expect("=")
            options[name] = self.option_value()

        self.parenthesized_list(option, trailing_comma=True)
        return options

    def option_value(self) -> ddl.OptionValue:
        if self.token.key in CONSTANTS:
            return CONSTANTS[self.advance().key]
        if self.token.kind is Kind.STRING:
            return str(self.advance().value)
        if self.token.kind is Kind.INTEGER or self.sees("-"):
            return self.integer()
        raise self.expected("a string, an integer, TRUE, FALSE or NULL")

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        return sign * int(self.expect_kind(Kind.INTEGER).value)

    def refuse(self, features_by_words: Mapping[str, str]) -> None:
        for words, feature in features_by_words.items():
            if self.sees(*words.split()):
                raise self.unimplemented(feature)
