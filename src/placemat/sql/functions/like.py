"""LIKE patterns, for STRING and BYTES.

The `%` signs cut a pattern into pieces of fixed length. The first must start the text and the last must end it. Taking
each of the others at its leftmost place never spoils a match, so no choice is ever undone.
"""

import re
from collections.abc import Callable
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.limits import check_match

_Piece = list[str | None]
"""Characters to match, with None for `_`. A byte is the character of the same number."""


def is_valid(pattern: str | bytes) -> bool:
    """Whether every backslash has something to escape."""
    text = _characters(pattern)
    return (len(text) - len(text.rstrip("\\"))) % 2 == 0


def fixed_prefix(pattern: Any) -> Any:
    """Return what every match of a valid pattern starts with: the way to a key range."""
    first = _pieces(pattern)[0]
    return _like(pattern, _literal(first[: first.index(None)] if None in first else first))


def compile_pattern(pattern: Any) -> Callable[[Any], bool]:
    if not is_valid(pattern):
        raise OutOfRange("LIKE pattern ends with a backslash")
    pieces = _pieces(pattern)
    if not any(None in piece for piece in pieces):
        match [_like(pattern, _literal(piece)) for piece in pieces]:
            case [whole]:
                return lambda text: text == whole
            case [prefix, suffix] if not suffix:
                return lambda text: text.startswith(prefix)
            case [prefix, suffix] if not prefix:
                return lambda text: text.endswith(suffix)
            case [prefix, middle, suffix] if not prefix and not suffix:
                return lambda text: middle in text
            case [prefix, *middles, suffix]:
                return _finder(prefix, middles, suffix)
    first, *rest = ("".join("." if each is None else re.escape(each) for each in piece) for piece in pieces)
    # An atomic group, (?>...), is never entered again to try another way.
    expression = first + "".join(f"(?>.*?{piece})" for piece in rest[:-1] if piece) + (f".*{rest[-1]}" if rest else "")
    fullmatch = re.compile(_like(pattern, expression), re.DOTALL).fullmatch
    longest_piece = max(map(len, pieces))

    def matches(text: Any) -> bool:
        check_match(len(text), longest_piece)
        return fullmatch(text) is not None

    return matches


def _finder(prefix: Any, middles: list[Any], suffix: Any) -> Callable[[Any], bool]:
    longest = max([prefix, *middles, suffix], key=len)

    def matches(text: Any) -> bool:
        if longest not in text:  # As for most rows, and far cheaper than a call of `find`.
            return False
        position = len(prefix)
        for middle in middles:
            if (position := text.find(middle, position)) < 0:
                return False
            position += len(middle)
        return bool(text.startswith(prefix) and text.endswith(suffix, position))

    return matches


def _pieces(pattern: str | bytes) -> list[_Piece]:
    pieces: list[_Piece] = [[]]
    characters = iter(_characters(pattern))
    for character in characters:
        if character == "%":
            pieces.append([])
        else:
            pieces[-1].append(None if character == "_" else next(characters) if character == "\\" else character)
    return pieces


def _literal(piece: _Piece) -> str:
    return "".join(filter(None, piece))


def _characters(pattern: str | bytes) -> str:
    return pattern if isinstance(pattern, str) else pattern.decode("latin-1")


def _like(pattern: str | bytes, text: str) -> Any:
    """Give `text` the pattern's type."""
    return text if isinstance(pattern, str) else text.encode("latin-1")
