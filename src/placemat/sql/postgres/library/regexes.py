"""POSIX regular expressions, rewritten for RE2, which takes time linear in the text.

As in POSIX the longest match wins, unless the pattern has a lazy quantifier. RE2 lacks back references and look-around.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.functions.library.regexes import before_search
from placemat.sql.functions.limits import MAX_ELEMENTS, check_size
from placemat.sql.postgres.library.family import PostgresFamily

family = PostgresFamily()

_ESCAPES = {"b": r"\x08", "B": r"\\", "e": r"\x1b", "y": r"\b", "Y": r"\B", "Z": r"\z"}
_SAME_ESCAPES = "afnrtvdDsSwWA"
_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]++|.)"
_PIECE = re.compile(rf"{_ESCAPE}|\[\^?+\]?+(?:\[:\w++:\]|\\.|[^\]])*+\]?|\(\?<?.|[*+?}}]\?|.", re.DOTALL)


def _escape(written: str) -> str:
    letter = written[1]
    if written[2:]:
        return f"\\x{{{written[2:]}}}"
    if letter in "123456789mMc":
        raise Unimplemented(f"{written} in a regular expression is not implemented")
    if not (letter.isascii() and letter.isalnum()):
        return f"\\x{{{ord(letter):x}}}"
    if letter not in _ESCAPES and letter not in _SAME_ESCAPES:
        raise OutOfRange("invalid regular expression: invalid escape \\ sequence")
    return _ESCAPES.get(letter, written)


def _rewritten(piece: str, stops_at_newline: bool) -> str:
    if piece in ("(?=", "(?!", "(?<=", "(?<!"):
        raise Unimplemented("A look-around in a regular expression is not implemented")
    if piece.startswith("(?") and piece != "(?:":
        raise OutOfRange("invalid regular expression: quantifier operand invalid")
    piece = re.sub(_ESCAPE, lambda escape: _escape(escape[0]), piece, flags=re.DOTALL)
    if stops_at_newline and piece.startswith("[^"):
        return re.sub(r"^\[\^([]-]?)", lambda start: "[^\\n" + (start[1] and f"\\{start[1]}"), piece)
    return piece


@lru_cache(maxsize=128)
def _compile(pattern: str, flags: str) -> Any:
    if embedded := re.match(r"\(\?([a-z]+)\)", pattern):
        pattern, flags = pattern[embedded.end() :], flags + embedded[1]
    if unknown := set(flags) - set("bceimnpqstwx"):
        raise OutOfRange(f'invalid regular expression option: "{min(unknown)}"')
    if unbuilt := set(flags) & set("bex"):
        raise Unimplemented(f"The option {min(unbuilt)} of a regular expression is not implemented")
    newlines = next((flag for flag in reversed(flags) if flag in "mnpsw"), "s")
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = flags.rfind("i") <= flags.rfind("c")
    options.dot_nl = newlines in "sw"
    options.literal = "q" in flags
    if not options.literal:
        pieces = [_rewritten(piece, not options.dot_nl) for piece in _PIECE.findall(pattern)]
        options.longest_match = {"*?", "+?", "??", "}?"}.isdisjoint(pieces)
        pattern = "(?m)" * (newlines in "mnw") + "".join(pieces)
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise OutOfRange(f"invalid regular expression: {error.args[0].decode(errors='replace')}") from None


def _matches(text: str, pattern: str, flags: str) -> Iterator[Any]:
    """RE2's own iterator can give an empty match twice."""
    regex, last = _compile(pattern, flags), None
    before_search(regex, len(text))
    for match in regex.finditer(text):
        if last != (last := match.span()):
            yield match
        before_search(regex, len(text))


def _search(text: str, pattern: str, flags: str) -> Any:
    regex = _compile(pattern, flags)
    before_search(regex, len(text))
    return regex.search(text)


_TEST = "STRING, STRING -> BOOL"
family.add("~", _TEST, lambda text, pattern: _search(text, pattern, "") is not None)
family.add("~*", _TEST, lambda text, pattern: _search(text, pattern, "i") is not None)
family.add("!~", _TEST, lambda text, pattern: _search(text, pattern, "") is None)
family.add("!~*", _TEST, lambda text, pattern: _search(text, pattern, "i") is None)


@family.function("REGEXP_MATCH", "STRING, STRING, [STRING] -> ARRAY<STRING>")
def _match(text: str, pattern: str, flags: str = "") -> list[str | None] | None:
    match = _search(text, pattern, flags)
    return None if match is None else list(match.groups() or [match[0]])


@family.function("SUBSTRING", "STRING, STRING -> STRING")
def _substring(text: str, pattern: str) -> str | None:
    groups = _match(text, pattern)
    return groups[0] if groups else None


@family.function("REGEXP_REPLACE", "STRING, STRING, STRING, [STRING] -> STRING")
def _replace(text: str, pattern: str, replacement: str, flags: str = "") -> str:
    template = re.split(r"\\([1-9&\\])", replacement)
    pieces, position, size = [], 0, len(text)
    for match in islice(_matches(text, pattern, flags.replace("g", "")), None if "g" in flags else 1):
        values = {"&": match[0], "\\": "\\", **{str(n): group for n, group in enumerate(match.groups(), 1)}}
        inserted = [values.get(piece) or "" if index % 2 else piece for index, piece in enumerate(template)]
        size += sum(map(len, inserted))
        check_size(size, "regexp_replace")
        pieces += [text[position : match.start()], *inserted]
        position = match.end()
    return "".join(pieces) + text[position:]


@family.function("REGEXP_SPLIT_TO_ARRAY", "STRING, STRING, [STRING] -> ARRAY<STRING>")
def _split(text: str, pattern: str, flags: str = "") -> list[str]:
    """An empty match splits nothing at either end of the text, or just after another match."""
    parts, position = [], 0
    for match in _matches(text, pattern, flags):
        if match.start() < len(text) and match.end() > position:
            parts.append(text[position : match.start()])
            check_size(len(parts), "regexp_split_to_array", MAX_ELEMENTS)
            position = match.end()
    return [*parts, text[position:]]
