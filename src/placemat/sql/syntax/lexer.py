"""Text to tokens, in one pass of the dialect's regular expression."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

from msgspec import Struct

from placemat.runtime.errors import StatusError, Unimplemented
from placemat.sql.syntax.dialect import Grammar
from placemat.sql.syntax.positions import error_at

MAX_TEXT_CHARS = 1024 * 1024


class Kind(Enum):
    """The values are what error messages call them."""

    IDENTIFIER = "identifier"
    KEYWORD = "keyword"
    SYMBOL = "symbol"
    INTEGER = "integer literal"
    FLOAT = "floating point literal"
    STRING = "string literal"
    BYTES = "bytes literal"
    PARAMETER = "parameter"
    END = "end of input"


NUMBER_KINDS = (Kind.INTEGER, Kind.FLOAT)
LITERAL_KINDS = (*NUMBER_KINDS, Kind.STRING, Kind.BYTES)


class Token(Struct, frozen=True, gc=False):
    kind: Kind
    """KEYWORD is for reserved words only. Any other word is an IDENTIFIER, which its `key` can still match."""
    key: str
    """What the grammar matches: a symbol, or an unquoted word in upper case. Otherwise empty."""
    value: Any
    """A name without its quotes, or a literal's value. An integer is not negative, and may exceed INT64.
    A decimal of the PostgreSQL dialect stays text."""
    at: int
    end: int


_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2})|[xX]([0-9A-Fa-f]{2})|u([0-9A-Fa-f]{4})|U([0-9A-Fa-f]{8})|(.))", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_UNCLOSED = {"/*": "comment", "'''": "triple-quoted string literal", '"""': "triple-quoted string literal"}
_MAX_INTEGER_DIGITS = 20

_FOLDED = {letter: letter + 32 for letter in range(ord("A"), ord("Z") + 1)}
_POSTGRESQL_ESCAPE = rb"''|\\(?:([0-7]{1,3})|x([0-9A-Fa-f]{1,2})|u([0-9A-Fa-f]{4})|U([0-9A-Fa-f]{8})|([^uU]))|\\"
_POSTGRESQL_CONTROLS = dict(zip(b"bfnrt", b"\b\f\n\r\t", strict=True))


def tokenize(text: str, grammar: Grammar) -> Iterator[Token]:
    """Yield the tokens of `text`, the last of which is END."""
    if len(text) > MAX_TEXT_CHARS:
        raise error_at(text, 0, f"Statement length of {len(text)} exceeds the limit of {MAX_TEXT_CHARS} characters")
    reserved = grammar.reserved
    identifier, keyword, symbol = Kind.IDENTIFIER, Kind.KEYWORD, Kind.SYMBOL
    keyword_end = None
    for match in re.finditer(grammar.token_pattern, text, re.VERBOSE | re.DOTALL):
        group = match.lastgroup or ""
        at, end = match.span(group)
        image = text[at:end]
        if group == "word":
            key = image.upper()
            if key in reserved:
                keyword_end = end
            yield Token(keyword if keyword_end == end else identifier, key, image, at, end)
        elif group == "symbol":
            yield Token(symbol, image, image, at, end)
        elif group == "end":
            break
        elif group == "field" and (at != keyword_end or not image[1:].isdigit()):
            # A name after a dot may start with a digit: `totals.2024` holds no number, though `THEN.5` does.
            yield Token(symbol, ".", ".", at, at + 1)
            yield Token(identifier, "", image[1:], at + 1, end)
        elif group == "folded_word":
            key = image.upper() if image.isascii() else ""
            yield Token(keyword if key in reserved else identifier, key, image.translate(_FOLDED), at, end)
        else:
            kind, value = _decode(text, group, image, at)
            yield Token(kind, "", value, at, end)
    yield Token(Kind.END, "", None, len(text), len(text))


def syntax_error(text: str, offset: int, message: str) -> StatusError:
    return error_at(text, offset, f"Syntax error: {message}")


def _decode(text: str, group: str, image: str, at: int) -> tuple[Kind, Any]:
    if group in ("integer", "float", "field"):
        return _number(text, group, image, at)
    if group == "string":
        return _string(text, image, at)
    if group == "quoted":
        return Kind.IDENTIFIER, _quoted_name(text, image, at)
    if group == "parameter":
        return Kind.PARAMETER, _quoted_name(text, image[1:], at + 1) if image[1] == "`" else image[1:]
    if group.endswith("_string"):
        return Kind.STRING, _postgresql_string(text, group, image, at)
    if group == "decimal":
        return Kind.FLOAT, image
    if group == "numbered_parameter":
        return Kind.PARAMETER, f"p{image[1:].lstrip('0')}"
    if group == "exact_name":
        if image == '""':
            raise syntax_error(text, at, "Invalid empty identifier")
        return Kind.IDENTIFIER, image[1:-1].replace('""', '"')
    if group == "backtick":
        raise syntax_error(text, at, "The PostgreSQL dialect quotes a name in double quotes, not backticks")
    if group == "unbuilt_literal":
        raise error_at(text, at, f"A literal that starts with {image} is not implemented", Unimplemented)
    if group == "unclosed":
        raise syntax_error(text, at, f"Unclosed {_UNCLOSED.get(image, 'string literal')}")
    if image == "`":
        raise syntax_error(text, at, "Unclosed identifier literal")
    raise syntax_error(text, at, f'Illegal input character "{image if image.isprintable() else ascii(image)[1:-1]}"')


def _number(text: str, group: str, image: str, at: int) -> tuple[Kind, int | float]:
    end = at + len(image)
    if text[end : end + 1].isidentifier():
        raise syntax_error(text, end, "Missing whitespace between literal and alias")
    if group != "integer":
        if (value := float(image)) == float("inf"):
            raise error_at(text, at, f"Invalid floating point literal: {abbreviate(image)}")
        return Kind.FLOAT, value
    base = 16 if image[1:2] in ("x", "X") else 10
    digits = image[2 if base == 16 else 0 :].lstrip("0") or "0"
    if len(digits) > _MAX_INTEGER_DIGITS:
        raise error_at(text, at, f"Invalid integer literal: {abbreviate(image)}")
    return Kind.INTEGER, int(digits, base)


def _string(text: str, image: str, at: int) -> tuple[Kind, str | bytes]:
    quote = image[-1]
    prefix = image[: image.index(quote)].lower()
    width = 3 if image.startswith(quote * 3, len(prefix)) else 1
    body = image[len(prefix) + width : -width]
    if "\r" in body:
        body = body.replace("\r\n", "\n").replace("\r", "\n")
    if "b" not in prefix:
        return Kind.STRING, body if "r" in prefix else _unescape(text, body, at)
    # Latin-1 maps bytes to characters one for one, so that bytes and strings can share the code for escapes.
    body = body.encode(errors="surrogatepass").decode("latin-1")
    return Kind.BYTES, (body if "r" in prefix else _unescape(text, body, at, in_bytes=True)).encode("latin-1")


def _postgresql_string(text: str, group: str, image: str, at: int) -> str:
    if group == "dollar_string":
        width = image.index("$", 1) + 1
        return image[width:-width]
    if group == "plain_string":
        return re.sub(r"'(\s*)'", lambda match: "" if match[1] else "'", image[1:-1])

    def encoded(match: re.Match[bytes]) -> bytes:
        octal, byte, short, long, other = match.groups()
        if other:
            return bytes([_POSTGRESQL_CONTROLS.get(other[0], other[0])])
        if octal or byte:
            return bytes([int(octal, 8) & 0xFF if octal else int(byte, 16)])
        return b"'" if match[0] == b"''" else chr(int(short or long or b"", 16)).encode()

    try:
        return re.sub(_POSTGRESQL_ESCAPE, encoded, image[2:-1].encode()).decode()
    except (ValueError, OverflowError):
        raise syntax_error(text, at, f"Illegal escape sequence in {abbreviate(image)}") from None


def _quoted_name(text: str, image: str, at: int) -> str:
    if image == "``":
        raise syntax_error(text, at, "Invalid empty identifier")
    return _unescape(text, image[1:-1], at)


def _unescape(text: str, body: str, at: int, *, in_bytes: bool = False) -> str:
    def character(match: re.Match[str]) -> str:
        octal, byte, short, long, other = match.groups()
        if other in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[other]
        if octal or byte:
            return chr(int(octal, 8) if octal else int(byte, 16))
        if other is None and not in_bytes:
            point = int(short or long, 16)
            if point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
                return chr(point)
        raise syntax_error(text, at, f"Illegal escape sequence: {abbreviate(match[0])}")

    return _ESCAPE.sub(character, body) if "\\" in body else body


def abbreviate(image: str) -> str:
    """Fit a piece of the statement into one line of a message."""
    return (image if len(image) <= 40 else image[:37] + "...").replace("\n", "\\n")
