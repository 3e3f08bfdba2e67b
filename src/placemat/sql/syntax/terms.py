"""The small parts of the grammar that hold no expression: literals, hints and type names."""

import sys

from msgspec.structs import replace

from placemat.sql.syntax import tree
from placemat.sql.syntax.base import TokenParser
from placemat.sql.syntax.lexer import LITERAL_KINDS, NUMBER_KINDS, Kind
from placemat.sql.syntax.positions import error_at

CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}


class TermParser(TokenParser):
    def literal(self) -> tree.Literal:
        """Parse a constant. A number takes its sign with it, or the least INT64 could not be written."""
        at = self.token.at
        if self.token.key in CONSTANTS:
            return tree.Literal(at, CONSTANTS[self.advance().key])
        negative = self.accept("-")
        if self.token.kind not in (NUMBER_KINDS if negative else LITERAL_KINDS):
            raise self.expected("a literal")
        token = self.advance()
        value = -token.value if negative else token.value
        if token.kind is Kind.INTEGER and not -(2**63) <= value < 2**63:
            raise error_at(self.text, at, f"Invalid integer literal: {value}")
        if token.kind not in NUMBER_KINDS and self.token.kind is token.kind:
            pieces = [value]
            while self.token.kind is token.kind:
                if self.token.at == self.peek(-1).end:
                    raise self.error("Concatenated literals must be separated by whitespace or comments")
                pieces.append(self.advance().value)
            value = value[:0].join(pieces)
        if token.kind is Kind.FLOAT and token.end - token.at > sys.float_info.dig:
            return tree.Literal(at, value, "-" * negative + self.text[token.at : token.end])
        return tree.Literal(at, value)

    def hints(self) -> tuple[tree.Hint, ...]:
        """Parse `@{name=value, ...}`, if it comes next."""
        opening, closing = self.grammar.hint_brackets
        if not self.accept(*opening):
            return ()
        hints = self.comma_list(self._hint)
        self.expect(closing)
        return hints

    def _hint(self) -> tree.Hint:
        at = self.token.at
        name = self._dotted_word().lower()
        self.expect("=")
        is_word = self.token.kind in (Kind.IDENTIFIER, Kind.KEYWORD) and self.token.key not in CONSTANTS
        return tree.Hint(at, name, self._dotted_word() if is_word else self.literal().value)

    def _dotted_word(self) -> str:
        words = [self.word()]
        while self.accept("."):
            words.append(self.word())
        return ".".join(words)

    def type_name(self) -> tree.TypeName:
        at = self.token.at
        if self.sees("STRUCT"):
            return self.struct_type()
        if self.accept("ARRAY"):
            return tree.ArrayType(at, self.element_type())
        if self.sees("MAP", "<"):
            self.advance()
            self._open_angle()
            key = self.type_name()
            self.expect(",")
            value = self.type_name()
            self._close_angle()
            return tree.MapType(at, key, value)
        if self.accept("INTERVAL"):
            return tree.NamedType(at, "INTERVAL")
        if self.token.kind is not Kind.IDENTIFIER:
            raise self.expected("a type")
        named = self.named_type()
        return replace(named, parameters=self.parenthesized_list(self._type_parameter)) if self.sees("(") else named

    def named_type(self) -> tree.NamedType:
        return tree.NamedType(self.token.at, ".".join(self.path()))

    def element_type(self) -> tree.TypeName:
        """Parse the `<T>` after ARRAY."""
        self._open_angle()
        element = self.type_name()
        self._close_angle()
        return element

    def struct_type(self) -> tree.StructType:
        at = self.advance().at
        if self.accept("<>") or self.accept("<", ">"):
            return tree.StructType(at, ())
        self._open_angle()
        fields = self.comma_list(self._struct_field)
        self._close_angle()
        return tree.StructType(at, fields)

    def _struct_field(self) -> tree.StructField:
        at = self.token.at
        is_named = self.peek().kind in (Kind.IDENTIFIER, Kind.KEYWORD)
        return tree.StructField(at, self.identifier() if is_named else None, self.type_name())

    def _type_parameter(self) -> int | str:
        return "MAX" if self.accept("MAX") else int(self.expect_kind(Kind.INTEGER).value)

    def _open_angle(self) -> None:
        self.expect("<")
        self.descend()

    def _close_angle(self) -> None:
        token = self.token
        if token.key in (">>", ">="):
            # The lexer cannot know that this is two tokens. Take the first, and leave the second in its place.
            rest = token.key[1]
            self.token = self.tokens[self.index] = replace(token, key=rest, value=rest, at=token.at + 1)
        else:
            self.expect(">")
        self.ascend()
