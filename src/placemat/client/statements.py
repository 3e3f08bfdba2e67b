"""SQL as a client must know it: where a statement ends, how it starts, and how to quote a name.

All go by the server's own table of tokens, so a semicolon in a string or a comment ends nothing.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from placemat.sql.dialect import Dialect
from placemat.sql.syntax.dialect import GRAMMARS

TRANSACTION_WORDS = ("BEGIN", "START", "COMMIT", "ROLLBACK")

_WORDS = ("word", "folded_word")


class Statement(Struct, frozen=True):
    text: str
    """From its first token to just before its semicolon."""
    line: int
    """Of its first token, from 1."""


class Token(Struct, frozen=True):
    kind: str
    """The name of a group in the grammar's pattern."""
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """In upper case, or empty if this is no unquoted word."""
        return self.text.upper() if self.kind in _WORDS else ""


def tokens(text: str, dialect: Dialect) -> Iterator[Token]:
    """Unlike the server's lexer, this refuses nothing."""
    for match in re.finditer(GRAMMARS[dialect].token_pattern, text, re.VERBOSE | re.DOTALL):
        if (kind := match.lastgroup or "") != "end":
            yield Token(kind, match[kind], match.start(kind))


def split(text: str, dialect: Dialect) -> tuple[list[Statement], Statement | None]:
    """Return the statements that end in a semicolon, and whatever has been begun after them."""
    statements = []
    start: int | None = None
    line, counted_to = 1, 0
    for token in tokens(text, dialect):
        if start is None and token.text != ";":
            start = token.start
            line, counted_to = line + text.count("\n", counted_to, start), start
        if start is not None and token.text == ";":
            statements.append(Statement(text[start : token.start], line))
            start = None
        # A GoogleSQL string in one pair of quotes cannot go on in a later line, so it is left for the server to refuse.
        elif token.kind == "unclosed" and (len(token.text) > 1 or dialect is Dialect.POSTGRESQL):
            break
    return statements, None if start is None else Statement(text[start:], line)


def split_all(text: str, dialect: Dialect) -> list[Statement]:
    """Split a whole script, whose last statement needs no semicolon."""
    statements, rest = split(text, dialect)
    return [*statements, rest] if rest else statements


def leading_words(text: str, dialect: Dialect, count: int) -> list[Token]:
    """The first few tokens, after any hint."""
    opening, closing = GRAMMARS[dialect].hint_brackets
    found: list[Token] = []
    is_in_hint = False
    for token in tokens(text, dialect):
        if is_in_hint or (not found and token.text == opening[0]):
            is_in_hint = token.text != closing
            continue
        found.append(token)
        if len(found) == count:
            break
    return found


def quote(name: str, dialect: Dialect) -> str:
    return ".".join(_quoted(part, dialect) for part in _parts(name, dialect))


def quote_if_needed(name: str, dialect: Dialect) -> str:
    plain = "[a-z_][a-z_0-9]*" if dialect is Dialect.POSTGRESQL else "[A-Za-z_][A-Za-z_0-9]*"
    return ".".join(
        part if re.fullmatch(plain, part) and part.upper() not in GRAMMARS[dialect].reserved else _quoted(part, dialect)
        for part in _parts(name, dialect)
    )


def _parts(name: str, dialect: Dialect) -> list[str]:
    """In Spanner, a dot can only follow the name of a schema or a package."""
    return name.split(".") if dialect.is_spanner else [name]


def _quoted(name: str, dialect: Dialect) -> str:
    if dialect is Dialect.POSTGRESQL:
        return '"' + name.replace('"', '""') + '"'
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n").replace("\r", "\\r") + "`"
