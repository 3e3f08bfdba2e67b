"""JSON values. Their normalised text has no white space, sorted member names, and the first of any repeated name."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from math import isinf
from typing import Any

import msgspec

from placemat.runtime.errors import OutOfRange
from placemat.sql.types import INT64_MIN

MAX_DEPTH = 80
_MAX_CHARACTERS = 100 << 20
_WIDE = re.compile(r"\.(?<=[0-9]{16}\.)")
_STRING_OR_WIDE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[0-9]{16}\.[0-9]++')


def normalize_json(text: str, *, exact: bool = False) -> str:
    """Check JSON text and return its normal form. With `exact`, refuse a number that would lose digits."""
    return format_json(parse_json(text, exact=exact))


def parse_json(text: str, *, exact: bool = False) -> Any:
    """Return the document as None, bool, int, float, str, list and dict."""
    try:
        return (_EXACT_DECODER if exact else _DECODER).decode(text)
    except RecursionError:
        raise too_deep() from None
    except (ValueError, ArithmeticError) as error:
        raise OutOfRange(f"Invalid JSON: {error}") from None


document_of: Callable[[str], Any] = msgspec.json.Decoder().decode
"""Like `parse_json`, for a value of type JSON. That needs none of the checks, which take most of the time."""


def format_json(document: Any) -> str:
    if type(document) is int:  # The encoder is slow to start.
        return str(document)
    try:
        text = _ENCODER.encode(document)
        text.encode()
    except RecursionError:
        raise too_deep() from None
    except UnicodeEncodeError:
        raise OutOfRange("Invalid JSON: a string holds half of a surrogate pair") from None
    if len(text) > _MAX_CHARACTERS:
        raise OutOfRange(f"Invalid JSON: it is longer than {_MAX_CHARACTERS} characters")
    if text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(document)
    return _STRING_OR_WIDE.sub(_with_exponent, text) if _WIDE.search(text) else text


def _with_exponent(match: re.Match[str]) -> str:
    """GoogleSQL writes an exponent from 1e15, and Python from 1e16."""
    return match[0] if match[0][0] == '"' else f"{Decimal(match[0]).normalize():e}"


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [node for node in level if isinstance(node, list | dict)]
        if not containers:
            return
        level = [child for node in containers for child in (node.values() if isinstance(node, dict) else node)]
    raise too_deep()


def too_deep() -> OutOfRange:
    return OutOfRange(f"Invalid JSON: arrays and objects are nested more than {MAX_DEPTH} deep")


def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make an object, in which the first of a repeated name wins."""
    found = dict(pairs)
    if len(found) < len(pairs):
        found.update(reversed(pairs))
    return found


def refuse_constant(word: str) -> None:
    """Python would read NaN and Infinity."""
    raise ValueError(f"{word} is not a JSON value")


def _decoder(exact: bool) -> json.JSONDecoder:
    def real(text: str) -> float:
        value = float(text)
        if isinf(value):
            raise ValueError(f"number overflow parsing '{text[:100]}'")
        if exact and Decimal(repr(value)) != Decimal(text):
            raise ValueError(f"the number {text[:100]} cannot be stored without loss of precision")
        return value

    def integer(text: str) -> int | float:
        return value if len(text) <= 20 and INT64_MIN <= (value := int(text)) < 2**64 else real(text)

    return json.JSONDecoder(
        object_pairs_hook=members, parse_float=real, parse_int=integer, parse_constant=refuse_constant
    )


_DECODER = _decoder(exact=False)
_EXACT_DECODER = _decoder(exact=True)
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), sort_keys=True)
