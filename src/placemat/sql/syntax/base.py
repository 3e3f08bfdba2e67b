"""The cursor over tokens that every parser here is built on.

Keywords and symbols are matched by their key, an upper-case word or the symbol itself, and several keys in a row match
as one: `self.accept("ORDER", "BY")`. A name in backticks has no key, so it is never taken for a keyword.
"""

from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from placemat.runtime.errors import StatusError, Unimplemented
from placemat.runtime.fibers import checkpoint
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.dialect import GRAMMARS
from placemat.sql.syntax.lexer import Kind, Token, abbreviate, syntax_error, tokenize
from placemat.sql.syntax.positions import error_at

T = TypeVar("T")

# Reading in batches lets a huge text that goes wrong early be refused without lexing the rest.
_BATCH_TOKENS = 1024


class TokenParser:
    def __init__(self, text: str, dialect: Dialect) -> None:
        self.text = text
        self.grammar = GRAMMARS[dialect]
        self._unread = tokenize(text, self.grammar)
        self.tokens = list(islice(self._unread, _BATCH_TOKENS))
        self.index = 0
        self.token = self.tokens[0]
        """The next token, not yet consumed."""
        self.depth = 0
        """Within the innermost query."""

    # Looking and moving

    def peek(self, ahead: int = 1) -> Token:
        """Return the token that many places after `token`, or END."""
        index = self.index + ahead
        while index >= len(self.tokens):
            if self.tokens[-1].kind is Kind.END:
                return self.tokens[-1]
            checkpoint()
            self.tokens += islice(self._unread, _BATCH_TOKENS)
        return self.tokens[index]

    def advance(self) -> Token:
        """Consume and return `token`. END is never used up."""
        token = self.token
        if token.kind is not Kind.END:
            self.token = self.peek()
            self.index += 1
        return token

    def sees(self, key: str, *more: str) -> bool:
        if self.token.key != key:
            return False
        return not more or all(self.peek(ahead).key == wanted for ahead, wanted in enumerate(more, 1))

    def accept(self, key: str, *more: str) -> bool:
        """Consume these keys if all of them come next."""
        if self.token.key != key or (more and not self.sees(key, *more)):
            return False
        self.token = self.peek(1 + len(more))
        self.index += 1 + len(more)
        return True

    def accept_any(self, *choices: str) -> str | None:
        return self.advance().key if self.token.key in choices else None

    def expect(self, *keys: str) -> None:
        for key in keys:
            if not self.accept(key):
                raise self.expected(_describe_key(key))

    def expect_any(self, *choices: str) -> str:
        if self.token.key not in choices:
            raise self.expected(" or ".join(map(_describe_key, choices)))
        return self.advance().key

    def expect_kind(self, kind: Kind) -> Token:
        if self.token.kind is not kind:
            raise self.expected(kind.value)
        return self.advance()

    def expect_end(self) -> None:
        if self.token.kind is not Kind.END:
            raise self.expected("end of input")

    def text_since(self, offset: int) -> str:
        """Return the text from `offset` to the end of the last token consumed."""
        return self.text[offset : self.tokens[self.index - 1].end]

    # Names and lists

    def identifier(self) -> str:
        name: str = self.expect_kind(Kind.IDENTIFIER).value
        return name

    def located_identifier(self) -> tree.Identifier:
        return tree.Identifier(self.token.at, self.identifier())

    def word(self) -> str:
        """Consume a name where even a reserved word is one, as after a dot."""
        return str(self.advance().value) if self.token.kind is Kind.KEYWORD else self.identifier()

    def path(self) -> tuple[str, ...]:
        """Consume `a.b.c`, stopping before a dot that no name follows."""
        names = [self.identifier()]
        while self.token.key == "." and self.peek().kind in (Kind.IDENTIFIER, Kind.KEYWORD):
            self.advance()
            names.append(self.advance().value)
            self.check_depth(len(names))
        return tuple(names)

    def comma_list(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    def parenthesized_list(
        self, item: Callable[[], T], *, allow_empty: bool = False, trailing_comma: bool = False
    ) -> tuple[T, ...]:
        self.expect("(")
        if allow_empty and self.accept(")"):
            return ()
        items = [item()]
        while self.accept(",") and not (trailing_comma and self.sees(")")):
            items.append(item())
        self.expect(")")
        return tuple(items)

    # Nesting

    def descend(self) -> None:
        """Call on entering a rule that can contain itself, and `ascend` on leaving it."""
        self.depth += 1
        self.check_depth(self.depth)

    def ascend(self) -> None:
        self.depth -= 1

    def check_depth(self, depth: int, at: int | None = None) -> None:
        if depth > tree.MAX_DEPTH:
            raise self.too_deep(at)

    def too_deep(self, at: int | None = None) -> StatusError:
        message = f"The statement is nested too deeply; the limit is {tree.MAX_DEPTH} levels"
        return error_at(self.text, self.token.at if at is None else at, message)

    def check_tree_depth(self, root: tree.Node) -> None:
        """Hold a finished tree to the limit. `descend` cannot, since loops such as `a.b[0].c` deepen it too."""
        nodes = [(root, 1)]
        for visited, (node, depth) in enumerate(nodes, 1):
            if not visited % _BATCH_TOKENS:
                checkpoint()
            self.check_depth(depth, node.at)
            below = 1 if isinstance(node, tree.Query) else depth + 1
            nodes += [(child, below) for child in tree.children(node)]

    # Errors, which the caller raises. They point at `token` unless given an offset.

    def error(self, message: str, at: int | None = None) -> StatusError:
        return syntax_error(self.text, self.token.at if at is None else at, message)

    def expected(self, what: str) -> StatusError:
        return self.error(f"Expected {what} but got {self._describe_token()}")

    def unexpected(self) -> StatusError:
        return self.error(f"Unexpected {self._describe_token()}")

    def unimplemented(self, feature: str, at: int | None = None) -> StatusError:
        offset = self.token.at if at is None else at
        return error_at(self.text, offset, f"{feature} is not implemented", Unimplemented)

    def _describe_token(self) -> str:
        token = self.token
        image = abbreviate(self.text[token.at : token.end])
        if token.kind is Kind.END:
            return "end of statement"
        if token.kind in (Kind.KEYWORD, Kind.SYMBOL):
            return _describe_key(token.key)
        return f"{token.kind.value} {image}" if image[-1] in "'\"`" else f'{token.kind.value} "{image}"'


def _describe_key(key: str) -> str:
    return f"keyword {key}" if key[0].isalpha() else f'"{key}"'
