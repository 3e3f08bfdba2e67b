"""PostgreSQL's spelling of Spanner's DDL, read into the same statements as GoogleSQL's."""

from typing import Any

from msgspec.structs import replace

from placemat.runtime.errors import OutOfRange
from placemat.sql import types
from placemat.sql.postgres.syntax.queries import PostgresQueries
from placemat.sql.postgres.typenames import TYPES
from placemat.sql.postgres.values import intervals
from placemat.sql.syntax import tree
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.ddl.parser import DdlParser
from placemat.sql.syntax.ddl.tables import Element
from placemat.sql.syntax.lexer import Kind
from placemat.sql.values.times import DAY_NANOS

_SERIALS = ("SERIAL", "SMALLSERIAL", "BIGSERIAL", "SERIAL2", "SERIAL4", "SERIAL8")
_UNBUILT_CLAUSES = {words: words for words in ("COLUMNAR POLICY", "SET COLUMNAR POLICY", "USING", "WITH")}
_UNBUILT_ELEMENTS = {"UNIQUE": "A UNIQUE constraint, as opposed to a unique index,"}
_NO_EFFECT = ("NO MINVALUE", "NO MAXVALUE", "NO CYCLE", "OWNED BY NONE")
"""What every sequence does anyway."""


class PostgresDdlParser(PostgresQueries, DdlParser):
    def statement(self) -> ddl.Statement:
        if self.accept("ALTER", "DATABASE"):
            return ddl.AlterDatabase(self.identifier(), self._setting())
        if self.sees("CREATE", "UNIQUE", "INDEX") or self.sees("CREATE", "INDEX"):
            return self._index()
        if self.accept("ALTER", "INDEX"):
            name = self.name()
            self.refuse(_UNBUILT_CLAUSES)
            if self.accept("SET"):
                return ddl.SetIndexOptions(name, self._locality_group())
            adds = self.expect_any("ADD", "DROP") == "ADD"
            self.expect("INCLUDE", "COLUMN")
            return ddl.AlterIndex(name, adds, self.identifier())
        if self.accept("ALTER", "TABLE"):
            return self._alter_table()
        if self.sees("CREATE", "NULL_FILTERED") or self.sees("RENAME") or self.peek().key == "PROTO":
            raise self.expected("a DDL statement of the PostgreSQL dialect")
        return super().statement()

    def name(self) -> str:
        self.accept("ONLY")
        return super().name().removeprefix("public.")

    def schema_name(self) -> str:
        name = super().schema_name()
        return "" if name == "public" else name

    def create_function(self, or_replace: bool) -> ddl.CreateFunction:
        raise self.unimplemented("CREATE FUNCTION in the PostgreSQL dialect")

    def roles(self) -> tuple[str, ...]:
        return self.comma_list(self.identifier)

    def object_kind(self) -> str:
        """TABLE, which covers views, may be left out."""
        if self.accept("FUNCTION"):
            return "TABLE FUNCTION"
        if self.token.key in ("TABLE", "SCHEMA", "SEQUENCE") or self.sees("CHANGE", "STREAM"):
            return super().object_kind()
        return "TABLE"

    def changed_options(self) -> ddl.Options:
        if self.expect_any("SET", "RESET") == "SET":
            return self.options()
        return dict.fromkeys(self.parenthesized_list(self.identifier))

    def locality_options(self, *, alters: bool) -> ddl.Options:
        options: ddl.Options = {}
        while name := self.accept_any("STORAGE", "SSD_TO_HDD_SPILL_TIMESPAN"):
            options[name.lower()] = self.option_value()
            self.accept(",")
        return options

    def _locality_group(self) -> ddl.Options:
        self.expect("LOCALITY", "GROUP")
        return {"locality_group": None if self.accept("NULL") else self.identifier()}

    def _optional_locality_group(self) -> ddl.Options:
        return self._locality_group() if self.sees("LOCALITY") else {}

    def optional_options(self) -> ddl.Options:
        return self.options() if self.accept("WITH") else {}

    def _setting(self) -> ddl.Options:
        """`SET spanner.name = value`, or `RESET spanner.name`."""
        resets, at = self.expect_any("SET", "RESET") == "RESET", self.token.at
        prefix, _, name = ".".join(self.path()).partition(".")
        if prefix != "spanner":
            raise self.error("The name of a database option starts with spanner.", at)
        if not resets:
            self.expect_any("=", "TO")
        return {name: None if resets or self.accept("DEFAULT") else self.option_value()}

    def _index(self) -> ddl.CreateIndex:
        self.expect("CREATE")
        unique = self.accept("UNIQUE")
        self.expect("INDEX")
        if_not_exists, name = self.accept("IF", "NOT", "EXISTS"), self.identifier()
        self.expect("ON")
        table = self.name()
        name = ".".join([*table.split(".")[:-1], name])
        self.refuse(_UNBUILT_CLAUSES)
        key = self.parenthesized_list(self._index_part)
        included = self.parenthesized_list(self.identifier) if self.accept("INCLUDE") else ()
        self.refuse(_UNBUILT_CLAUSES)
        options = self._optional_locality_group()
        parent = self.name() if self.accept("INTERLEAVE", "IN") else None
        not_null = self._not_null_tests(self.expression()) if self.accept("WHERE") else ()
        return ddl.CreateIndex(name, if_not_exists, unique, False, table, key, included, not_null, parent, options)

    def _index_part(self) -> ddl.KeyPart:
        part = self.key_part()
        first = self.expect_any("FIRST", "LAST") == "FIRST" if self.accept("NULLS") else part.descending
        return replace(part, null_is_greatest=first == part.descending)

    def _not_null_tests(self, node: tree.Expression) -> tuple[str, ...]:
        match node:
            case tree.Logical(operator="AND"):
                return tuple(name for operand in node.operands for name in self._not_null_tests(operand))
            case tree.Is(operand=tree.Path(names=(name,)), value=None, negated=True):
                return (name,)
        raise self.error("An index's WHERE allows only IS NOT NULL, joined by AND", node.at)

    def view_security(self) -> str:
        return super().view_security() if self.sees("SQL") else "INVOKER"

    # Tables

    def create_table(self) -> ddl.CreateTable:
        if_not_exists, name = self.accept("IF", "NOT", "EXISTS"), self.name()
        parts = [part for element in self.parenthesized_list(self._element) for part in element]
        table = self.table_of(name, if_not_exists, parts)
        keyed = {part.column.lower() for part in table.key or ()}
        self.refuse(_UNBUILT_CLAUSES)
        return replace(
            table,
            columns=tuple(replace(c, not_null=c.not_null or c.name.lower() in keyed) for c in table.columns),
            options=self._optional_locality_group(),
            interleave=self.interleave() if self.accept("INTERLEAVE") else None,
            deletion_policy=self._time_to_live() if self.accept("TTL") else None,
        )

    def _element(self) -> list[Element]:
        if synonym := self.synonym():
            return [synonym]
        name = self.identifier() if self.accept("CONSTRAINT") else None
        self.refuse(_UNBUILT_ELEMENTS)
        if self.accept("PRIMARY", "KEY"):
            return [tuple(map(ddl.KeyPart, self.parenthesized_list(self.identifier)))]
        if name or self.token.key in ("CHECK", "FOREIGN"):
            return [self._table_constraint(name)]
        column, constraints = self._column_and_constraints()
        return [column, *constraints]

    def _table_constraint(self, name: str | None) -> ddl.Check | ddl.ForeignKey:
        if self.accept("CHECK"):
            return ddl.Check(name, self.enclosed_text())
        self.expect("FOREIGN", "KEY")
        return self._references(name, self.parenthesized_list(self.identifier))

    def _references(self, name: str | None, columns: tuple[str, ...]) -> ddl.ForeignKey:
        self.expect("REFERENCES")
        table, referenced = self.name(), self.parenthesized_list(self.identifier)
        cascades = self.sees("ON", "DELETE") and self.on_delete() == "CASCADE"
        self.accept("ON", "UPDATE", "NO", "ACTION")
        return ddl.ForeignKey(name, columns, table, referenced, cascades, not self.accept("NOT", "ENFORCED"))

    def _column_and_constraints(self) -> tuple[ddl.ColumnDefinition, list[ddl.Check | ddl.ForeignKey]]:
        column = self._typed_column(self.identifier())
        constraints: list[ddl.Check | ddl.ForeignKey] = []
        given: dict[str, Any] = {}
        while True:
            name = self.identifier() if self.accept("CONSTRAINT") else None
            self.refuse({**_UNBUILT_ELEMENTS, **_UNBUILT_CLAUSES})
            if self.sees("LOCALITY"):
                column = replace(column, options=column.options | self._locality_group())
            elif self.sees("CHECK"):
                constraints.append(self._table_constraint(name))
            elif self.sees("REFERENCES"):
                constraints.append(self._references(name, (column.name,)))
            elif not (properties := self._column_property()):
                break
            elif given.keys() & properties:
                raise self.error(f"Column {column.name} has conflicting or repeated clauses")
            else:
                given |= properties
        if len(given.keys() & {"default", "generated", "identity"}) + (column.identity is not None) > 1:
            raise self.error(f"Column {column.name} can have only one of a default, an expression and an identity")
        return replace(column, **given), constraints

    def _column_property(self) -> dict[str, Any]:
        if (not_null := self.accept("NOT", "NULL")) or self.accept("NULL"):
            return {"not_null": not_null}
        for words in ("PRIMARY KEY", "PLACEMENT KEY", "HIDDEN"):
            if self.accept(*words.split()):
                return {words.lower().replace(" ", "_"): True}
        if self.accept("DEFAULT"):
            return {"default": self._bare_text()}
        if self.accept("ON", "UPDATE"):
            return {"on_update": self._bare_text()}
        if self.accept("GENERATED", "ALWAYS", "AS"):
            return {"generated": self.enclosed_text(), "stored": self.expect_any("STORED", "VIRTUAL") == "STORED"}
        return {"identity": self.identity()} if self.accept("GENERATED") else {}

    def _bare_text(self) -> str:
        at = self.token.at
        self.expression()
        return self.text_since(at)

    def _typed_column(self, name: str) -> ddl.ColumnDefinition:
        plain = ddl.ColumnDefinition(name, types.INT64, None, False, False, False, {"allow_commit_timestamp": False})
        if self.accept_any(*_SERIALS):
            return replace(plain, not_null=True, identity={})
        if self.accept("SPANNER", ".", "COMMIT_TIMESTAMP"):
            return replace(plain, type=types.TIMESTAMP, options={"allow_commit_timestamp": True})
        written = self.type_name()
        scalar = written.element if isinstance(written, tree.ArrayType) else written
        assert isinstance(scalar, tree.NamedType)
        type_, sizes = TYPES[scalar.name], scalar.parameters
        if type_ in (types.INTERVAL, types.PG_OID) or len(sizes) > (type_ == types.STRING and scalar.name != "text"):
            raise self.error(f"A column cannot have the type {self.text_since(written.at)}", written.at)
        self.refuse({"VECTOR LENGTH": "VECTOR LENGTH"})
        type_ = type_ if scalar is written else types.array_of(type_)
        return replace(plain, type=type_, length=int(sizes[0]) if sizes else None)

    def _time_to_live(self) -> ddl.DeletionPolicy:
        self.expect("INTERVAL")
        token = self.expect_kind(Kind.STRING)
        try:
            months, days, nanos = intervals.parse(token.value).parts
        except OutOfRange as error:
            raise self.error(error.message, token.at) from None
        days, rest = divmod((months * 30 + days) * DAY_NANOS + nanos, DAY_NANOS)
        if rest or days < 0:
            raise self.error("A TTL is a whole number of days, and not negative", token.at)
        self.expect("ON")
        return ddl.DeletionPolicy(self.identifier(), days)

    def _alter_table(self) -> ddl.AlterTable | ddl.RenameTables:
        if_exists, name = self.accept("IF", "EXISTS"), self.name()
        self.refuse(_UNBUILT_CLAUSES)
        action = self._action(name)
        if isinstance(action, ddl.RenameTo) and not (if_exists or action.synonym) and self.sees(",", "ALTER", "TABLE"):
            names = [(name, action.name)]
            while self.accept(",", "ALTER", "TABLE"):
                old = self.name()
                self.expect("RENAME", "TO")
                names.append((old, self.name()))
            return ddl.RenameTables(tuple(names))
        self.refuse({",": "ALTER TABLE with several actions"})
        return ddl.AlterTable(name, if_exists, action)

    def _action(self, table_name: str) -> ddl.TableAction:
        if self.accept("RENAME", "WITH", "SYNONYM", "TO"):
            return ddl.RenameTo(self.name(), table_name)
        if self.peek().key == "LOCALITY" and self.accept("SET"):
            return ddl.SetOptions(self._locality_group())
        if self.token.key in ("SET", "RENAME") or self.peek().key == "SYNONYM":
            return self.table_action()
        verb = self.expect_any("ADD", "DROP", "ALTER")
        if (verb == "DROP" or self.peek().key == "INTERVAL") and self.accept("TTL"):
            return ddl.SetDeletionPolicy(verb != "ADD", None if verb == "DROP" else self._time_to_live())
        if verb == "DROP":
            drop = ddl.DropConstraint if self.accept_any("CONSTRAINT", "COLUMN") == "CONSTRAINT" else ddl.DropColumn
            name = self.identifier()
            self.accept("RESTRICT")
            self.refuse({"CASCADE": "DROP with CASCADE"})
            return drop(name)
        if verb == "ADD" and self.token.key in ("CONSTRAINT", "CHECK", "FOREIGN", "UNIQUE"):
            named = self.identifier() if self.accept("CONSTRAINT") else None
            self.refuse(_UNBUILT_ELEMENTS)
            return self._table_constraint(named)
        self.accept("COLUMN")
        if verb == "ALTER":
            return self._column_change(self.identifier())
        if_not_exists = self.accept("IF", "NOT", "EXISTS")
        column, constraints = self._column_and_constraints()
        if constraints:
            raise self.unimplemented("ADD COLUMN with a check or a foreign key")
        return ddl.AddColumn(if_not_exists, column)

    def _column_change(self, name: str) -> ddl.ColumnAction:
        self.refuse(_UNBUILT_CLAUSES)
        if self.peek().key == "LOCALITY" and self.accept("SET"):
            return ddl.SetColumnOptions(name, self._locality_group())
        if self.accept("SET", "ON", "UPDATE"):
            return ddl.SetOnUpdate(name, self._bare_text())
        if self.accept("DROP", "ON", "UPDATE"):
            return ddl.SetOnUpdate(name, None)
        if self.accept("TYPE") or self.accept("SET", "DATA", "TYPE"):
            if self.token.key in _SERIALS:
                raise self.error("A column cannot be changed to a serial type")
            return ddl.ChangeColumn(name, typed=self._typed_column(name))
        if (not_null := self.accept("SET", "NOT", "NULL")) or self.accept("DROP", "NOT", "NULL"):
            return ddl.ChangeColumn(name, not_null=not_null)
        if self.accept("SET", "DEFAULT"):
            return ddl.SetDefault(name, self._bare_text())
        if self.accept("DROP", "DEFAULT"):
            return ddl.SetDefault(name, None)
        self.accept("SET")
        return ddl.AlterIdentity(name, self.sequence_changes())

    # Sequences

    def sequence_changes(self) -> ddl.Options:
        is_idle = any(self.sees(*words.split()) for words in _NO_EFFECT)
        return self.sequence_clauses("RESTART") if is_idle else super().sequence_changes()

    def sequence_clauses(self, start_word: str = "START") -> ddl.Options:
        options: ddl.Options = {}
        while True:
            if self.accept("BIT_REVERSED_POSITIVE"):
                options["sequence_kind"] = ddl.BIT_REVERSED_POSITIVE
            elif self.accept("SKIP", "RANGE"):
                options |= {"skip_range_min": self.integer(), "skip_range_max": self.integer()}
            elif self.accept("NO", "SKIP", "RANGE"):
                options |= {"skip_range_min": None, "skip_range_max": None}
            elif self.accept(start_word, "COUNTER"):
                self.accept("WITH")
                options["start_with_counter"] = self.integer()
            elif not any(self.accept(*words.split()) for words in _NO_EFFECT):
                return options
