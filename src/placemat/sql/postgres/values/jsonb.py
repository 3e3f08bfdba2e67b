"""jsonb. Its normal text has shorter names first, the last of any repeated name, and numbers as `numeric` has them."""

import json
import re
from decimal import Decimal
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.limits import check_size
from placemat.sql.postgres.values import numerics
from placemat.sql.values.documents import MAX_DEPTH, refuse_constant, too_deep

_MAX_WHOLE_DIGITS = 4932
_SHORT_TEXT = 10_000
_EXPONENT = re.compile(r"[0-9][eE][-+]?0*+([0-9]{2,5})")
_STRING_OR_EXPONENT = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|{_EXPONENT.pattern}')


def _number(text: str) -> Decimal:
    value = numerics.parse(text)
    if value.adjusted() >= _MAX_WHOLE_DIGITS:
        raise OutOfRange(f"A number in jsonb has at most {_MAX_WHOLE_DIGITS} digits before the point")
    return value


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number, parse_constant=refuse_constant)
_NORMAL_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal)
_encode = json.JSONEncoder(ensure_ascii=False).encode


def normalize(text: str) -> str:
    return write(parse(text))


def parse(text: str) -> Any:
    """Return the document as None, bool, Decimal, str, list and dict."""
    if len(text) > _SHORT_TEXT:
        _check_growth(text)
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise OutOfRange(f"invalid input syntax for type json: {error}") from None


def document_of(normal_text: str) -> Any:
    """Like `parse`, for a value of type jsonb, which needs no checks."""
    return _NORMAL_DECODER.raw_decode(normal_text)[0]


def _check_growth(text: str) -> None:
    """A number is written out in full, so `1e4000` takes 4,001 characters."""
    exponents = (int(match[1]) for match in _STRING_OR_EXPONENT.finditer(text) if match[1])
    check_size(sum(exponents) if _EXPONENT.search(text) else 0, "jsonb")


def write(node: Any, depth: int = 0, allows_nul: bool = False) -> str:
    if isinstance(node, Decimal):
        return f"{node:f}"
    if isinstance(node, str) and not allows_nul:
        _name_order(node)
    if not isinstance(node, list | dict):
        return _encode(node)
    if depth == MAX_DEPTH:
        raise too_deep()
    if isinstance(node, list):
        return f"[{', '.join([write(element, depth + 1, allows_nul) for element in node])}]"
    members = [f"{_encode(name)}: {write(node[name], depth + 1, allows_nul)}" for name in sorted(node, key=_name_order)]
    return f"{{{', '.join(members)}}}"


def _name_order(text: str) -> tuple[int, bytes]:
    """It also refuses the strings that jsonb cannot hold."""
    try:
        if "\0" not in text:
            return len(encoded := text.encode()), encoded
    except UnicodeEncodeError:
        pass
    raise OutOfRange("unsupported Unicode escape sequence in jsonb")
