"""Regular expressions, by RE2, which takes time linear in the text. A STRING is matched as its UTF-8 bytes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2

from placemat.runtime.errors import OutOfRange
from placemat.runtime.fibers import checkpoint
from placemat.sql.functions.limits import MAX_ELEMENTS, check_match, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family

family = Family()

_Span = tuple[int, int]
# No program that RE2 accepts makes a search of less text too costly.
_SHORT_TEXT = 4096


def before_search(regex: Any, text_length: int) -> None:
    """Each search is linear, but the searches for all of a text's matches together may be quadratic."""
    if text_length > _SHORT_TEXT:
        check_match(text_length, regex.programsize)
        checkpoint()


def _search(regex: Any, data: bytes, position: int) -> Any:
    before_search(regex, len(data) - position)
    return regex.search(data, position)


@lru_cache(maxsize=128, typed=True)
def _compile(pattern: str | bytes) -> Any:
    options = re2.Options()
    options.log_errors = False
    if isinstance(pattern, bytes):
        options.encoding = re2.Options.Encoding.LATIN1
    try:
        return re2.compile(_encode(pattern), options)
    except re2.error as error:
        raise OutOfRange(f"Cannot parse regular expression: {error.args[0].decode(errors='replace')}") from None


def _encode(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _decode(data: bytes, pattern: str | bytes) -> Any:
    # `\C` matches one byte, even of a character that has several.
    return data.decode(errors="replace") if isinstance(pattern, str) else data


def _after_character(data: bytes, position: int, pattern: str | bytes) -> int:
    position += 1
    while isinstance(pattern, str) and position < len(data) and data[position] & 0xC0 == 0x80:
        position += 1
    return position


@family.function("REGEXP_CONTAINS", "TEXT, TEXT -> BOOL")
def _contains(text: str | bytes, pattern: str | bytes) -> bool:
    return _search(_compile(pattern), _encode(text), 0) is not None


def _extractions(data: bytes, pattern: str | bytes) -> Iterator[_Span]:
    """Yield where each match lies, or its group if it has one; (-1, -1) if the group took no part."""
    regex = _compile(pattern)
    if regex.groups > 1:
        raise OutOfRange("A regular expression for extraction must not have more than 1 capturing group")
    position = 0
    while match := _search(regex, data, position):
        yield match.span(regex.groups)
        start, end = match.span()
        position = end if end > start else _after_character(data, end, pattern)
        if position >= len(data):
            return


def _find(text: str | bytes, pattern: str | bytes, position: int, occurrence: int) -> tuple[bytes, _Span]:
    if position <= 0 or occurrence <= 0:
        raise OutOfRange("The position and occurrence of a regular expression must be positive")
    data = _encode(text[position - 1 :])
    span = next(islice(_extractions(data, pattern), occurrence - 1, None), (-1, -1))
    return data, span if position <= max(len(text), 1) else (-1, -1)


@family.function("REGEXP_EXTRACT", "TEXT, TEXT -> TEXT", only=SPANNER)
@family.function("REGEXP_EXTRACT", "TEXT, TEXT, [INT64, INT64] -> TEXT", only=BIGTABLE)
def _extract(text: str | bytes, pattern: str | bytes, position: int = 1, occurrence: int = 1) -> Any:
    data, (start, end) = _find(text, pattern, position, occurrence)
    return None if start < 0 else _decode(data[start:end], pattern)


@family.function("REGEXP_EXTRACT_ALL", "TEXT, TEXT -> ARRAY<TEXT>")
def _extract_all(text: str | bytes, pattern: str | bytes) -> list[Any]:
    data = _encode(text)
    found = [_decode(data[start:end], pattern) for start, end in islice(_extractions(data, pattern), MAX_ELEMENTS + 1)]
    check_size(len(found), "REGEXP_EXTRACT_ALL", MAX_ELEMENTS)
    return found


@family.function("REGEXP_INSTR", "TEXT, TEXT, [INT64, INT64, INT64] -> INT64", only=BIGTABLE)
def _instr(text: str | bytes, pattern: str | bytes, position: int = 1, occurrence: int = 1, after: int = 0) -> int:
    if after not in (0, 1):
        raise OutOfRange("The last argument of REGEXP_INSTR must be 0 or 1")
    data, span = _find(text, pattern, position, occurrence)
    return position + len(_decode(data[: span[after]], pattern)) if pattern and span[0] >= 0 else 0


def _read_replacement(replacement: bytes, groups: int) -> list[bytes | int]:
    """Return its literal pieces and its group numbers."""
    pieces: list[bytes | int] = []
    for index, piece in enumerate(re.split(rb"\\(.?)", replacement, flags=re.DOTALL)):
        if index % 2 == 0 or piece == b"\\":
            pieces.append(piece)
        elif not piece.isdigit():
            raise OutOfRange("Invalid REGEXP_REPLACE pattern: '\\' must be followed by a digit or '\\'")
        elif int(piece) > groups:
            raise OutOfRange(f"Invalid REGEXP_REPLACE pattern: the regular expression has no group {int(piece)}")
        else:
            pieces.append(int(piece))
    return pieces


@family.function("REGEXP_REPLACE", "TEXT, TEXT, TEXT -> TEXT")
def _replace(text: str | bytes, pattern: str | bytes, replacement: str | bytes) -> Any:
    regex, data = _compile(pattern), _encode(text)
    pieces = _read_replacement(_encode(replacement), regex.groups)
    result = bytearray()
    position = 0
    last_end = -1
    while position <= len(data) and (match := _search(regex, data, position)):
        start, end = match.span()
        if end == last_end:  # An empty match may not touch the match before it.
            position = _after_character(data, end, pattern)
            continue
        result += data[max(last_end, 0) : start]
        for piece in pieces:
            result += piece if isinstance(piece, bytes) else match[piece] or b""
            check_size(len(result), "REGEXP_REPLACE")
        position = last_end = end
    return _decode(bytes(result) + data[max(last_end, 0) :], pattern)
