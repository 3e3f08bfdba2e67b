"""Functions that take values out of JSON, or out of a STRING that holds JSON.

The two differ. A STRING keeps its members as written and its spelling of numbers, is read only as far as the value
that is wanted, gives NULL if it is not JSON up to there, and turns JSON's null into SQL's.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.runtime.fibers import checkpoint
from placemat.sql.functions.casts import narrow, null_on_error, round_to_int64
from placemat.sql.functions.json_paths import MISSING, Step, follow, parse_path
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation
from placemat.sql.types import INT64_MAX, INT64_MIN
from placemat.sql.values.documents import MAX_DEPTH, document_of, format_json, members, refuse_constant
from placemat.sql.values.numbers import format_float64, parse_float64, parse_numeric

family = Family()


class _Spelling(str):
    """A number, as it was written."""


class _Members(dict[str, Any]):
    """An object, which remembers even its repeated names."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(members(pairs))
        self.pairs = pairs


_TEXT_DECODER = json.JSONDecoder(
    object_pairs_hook=_Members, parse_float=_Spelling, parse_int=_Spelling, parse_constant=refuse_constant
)
_SPACED = {symbol: re.compile(rf"[ \t\n\r]*+{re.escape(symbol)}[ \t\n\r]*+") for symbol in ("", *"{[:,")}


def _follow_text(text: str, steps: Sequence[Step]) -> Any:
    """Raises ValueError if the path leads nowhere."""
    at = _past(text, 0, "")
    for step in steps:
        at = _past(text, at, "{" if isinstance(step, str) else "[")
        for position in count():
            label: object = position
            if isinstance(step, str):
                label, at = _TEXT_DECODER.raw_decode(text, at)
                at = _past(text, at, ":")
            if label == step and type(label) is type(step):
                break
            at = _past(text, _TEXT_DECODER.raw_decode(text, at)[1], ",")
    return _TEXT_DECODER.raw_decode(text, at)[0]


def _past(text: str, at: int, symbol: str) -> int:
    """Skip a symbol and the white space around it."""
    match = _SPACED[symbol].match(text, at)
    if match is None:
        raise ValueError(symbol)
    return match.end()


def _respell(node: Any) -> str:
    if isinstance(node, list):
        return f"[{','.join(map(_respell, node))}]"
    if isinstance(node, _Members):
        return "{" + ",".join(f"{format_json(name)}:{_respell(child)}" for name, child in node.pairs) + "}"
    return str(node) if isinstance(node, _Spelling) else format_json(node)


def _scalar(node: Any, write: Callable[[Any], str]) -> str | None:
    if node is None or isinstance(node, list | dict):
        return None
    text = write(node)  # Which also refuses a string that is not Unicode.
    return node if type(node) is str else text


def _query_array(node: Any, write: Callable[[Any], str]) -> list[str] | None:
    return list(map(write, node)) if isinstance(node, list) else None


def _value_array(node: Any, write: Callable[[Any], str]) -> list[str | None] | None:
    if not isinstance(node, list) or any(isinstance(child, list | dict) for child in node):
        return None
    return [_scalar(child, write) for child in node]


def _extractor(name: str, result: str, take: Implementation, *, legacy: bool = False) -> None:
    """In `result`, DOCUMENT stands for the type of the input."""

    def from_json(text: str, path: str = "$") -> Any:
        node = follow(document_of(text), parse_path(path))
        return None if node is MISSING else take(node, format_json)

    def from_text(text: str | bytes, path: str = "$") -> Any:
        steps = parse_path(path, legacy)
        try:
            node = _follow_text(text if isinstance(text, str) else text.decode(), steps)
            return None if node is None else take(node, _respell)
        except ValueError:
            return None
        except RecursionError:
            raise OutOfRange("JSON parsing failed due to deeply nested array/struct") from None

    rest = f"{'STRING' if result == 'DOCUMENT' else '[STRING]'} -> {result}"
    family.add(name, f"STRING, {rest}".replace("DOCUMENT", "STRING"), from_text, only=BIGTABLE if legacy else None)
    family.add(name, f"BYTES, {rest}".replace("DOCUMENT", "STRING"), from_text, only=BIGTABLE)
    if not legacy:
        family.add(name, f"JSON, {rest}".replace("DOCUMENT", "JSON"), from_json, only=SPANNER)


_extractor("JSON_QUERY", "DOCUMENT", lambda node, write: write(node))
_extractor("JSON_EXTRACT", "DOCUMENT", lambda node, write: write(node), legacy=True)
_extractor("JSON_VALUE", "STRING", _scalar)
_extractor("JSON_EXTRACT_SCALAR", "STRING", _scalar, legacy=True)
_extractor("JSON_QUERY_ARRAY", "ARRAY<DOCUMENT>", _query_array)
_extractor("JSON_VALUE_ARRAY", "ARRAY<STRING>", _value_array)

# Conversions

_TYPE_NAMES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean"}


def _type_name(node: Any) -> str:
    return _TYPE_NAMES.get(type(node), "null")


def _expect(node: Any, type_name: str) -> Any:
    if _type_name(node) != type_name:
        raise OutOfRange(f"The provided JSON input is not of type {type_name}")
    return node


def _to_int64(node: Any) -> int:
    if _expect(node, "number") % 1 or not INT64_MIN <= node <= INT64_MAX:
        raise OutOfRange(f"The provided JSON number: {node} cannot be converted to an integer")
    return int(node)


def _to_float(convert: Callable[[float], float]) -> Implementation:
    def to_float(node: Any, wide_number_mode: str = "round") -> float:
        value = convert(_expect(node, "number"))
        if is_exact(wide_number_mode) and value != node:
            raise OutOfRange(f"JSON number: {node} cannot be converted without loss of precision")
        return value

    return to_float


def is_exact(wide_number_mode: str) -> bool:
    if wide_number_mode not in ("exact", "round"):
        raise OutOfRange(f"Invalid `wide_number_mode` specified: {wide_number_mode[:100]}")
    return wide_number_mode == "exact"


def _converter(name: str, convert: Implementation, *options: str) -> None:
    def one(text: str, *mode: str, **named: str) -> Any:
        return convert(document_of(text), *mode, **named)

    def each(text: str, *mode: str, **named: str) -> list[Any]:
        return [convert(child, *mode, **named) for child in _expect(document_of(text), "array")]

    for option in options or ("",):
        family.add(name, f"JSON{option} -> {name}", one, only=SPANNER)
        family.add(f"{name}_ARRAY", f"JSON{option} -> ARRAY<{name}>", each, only=SPANNER)


_converter("BOOL", lambda node: _expect(node, "boolean"))
_converter("STRING", lambda node: _expect(node, "string"))
_converter("INT64", _to_int64)
_converter("FLOAT64", _to_float(float), ", [STRING]", ", [wide_number_mode => STRING]")
_converter("FLOAT32", _to_float(narrow), ", [STRING]", ", [wide_number_mode => STRING]")


def _lax(result: str, conversions: dict[type, Callable[[Any], Any]]) -> None:
    def convert(text: str) -> Any:
        node = document_of(text)
        return conversions[type(node)](node) if type(node) in conversions else None

    family.add(f"LAX_{result}", f"JSON -> {result}", null_on_error(convert), only=SPANNER)


def _text_to_int64(text: str) -> int:
    return round_to_int64(parse_numeric(text))


_lax("BOOL", {bool: bool, int: bool, float: bool, str: lambda text: {"true": True, "false": False}.get(text.lower())})
_lax("INT64", {bool: int, int: round_to_int64, float: round_to_int64, str: _text_to_int64})
_lax("FLOAT64", {int: float, float: float, str: parse_float64})
_lax("STRING", {bool: format_json, int: str, float: format_float64, str: str})

# Inspection

family.add("JSON_TYPE", "JSON -> STRING", lambda text: _type_name(document_of(text)), only=SPANNER)


@family.function("JSON_CONTAINS", "JSON, JSON -> BOOL", only=SPANNER)
def _json_contains(outer: str, inner: str) -> bool:
    whole, part = document_of(outer), document_of(inner)
    return _contains(whole, [part] if isinstance(whole, list) and not isinstance(part, list | dict) else part)


def _any_contains(elements: list[Any], part: Any) -> bool:
    checkpoint()
    return any(_contains(each, part) for each in elements)


def _contains(whole: Any, part: Any) -> bool:
    if _type_name(whole) != _type_name(part):
        return False
    if isinstance(part, dict):
        return all(name in whole and _contains(whole[name], child) for name, child in part.items())
    if isinstance(part, list):
        scalars = {(_type_name(each), each) for each in whole if not isinstance(each, list | dict)}
        return all(
            _any_contains(whole, child) if isinstance(child, list | dict) else (_type_name(child), child) in scalars
            for child in part
        )
    return bool(whole == part)


_ARRAYS_ENTERED = {"strict": 0, "lax": 1, "lax recursive": MAX_DEPTH}
"""Through how many arrays, one directly inside another, each mode looks for keys."""


@family.function("JSON_KEYS", "JSON, [INT64], [mode => STRING] -> ARRAY<STRING>", strict=False, only=SPANNER)
def _json_keys(text: str | None, max_depth: int | None = None, mode: str | None = "strict") -> list[str] | None:
    if text is None or mode is None:
        return None
    if max_depth is not None and max_depth <= 0:
        raise OutOfRange("max_depth must be positive.")
    if (allowed := _ARRAYS_ENTERED.get(mode.lower())) is None:
        raise OutOfRange(f"Invalid JSON mode specified: {mode[:100]}")

    def keys(node: Any, prefix: str, depth: int, arrays: int) -> Iterator[str]:
        if isinstance(node, list) and arrays < allowed:
            for child in node:
                yield from keys(child, prefix, depth, arrays + 1)
        elif isinstance(node, dict) and depth != max_depth:
            for name, child in node.items():
                key = prefix + (format_json(name) if re.search(r'[."\\\x00-\x1f]', name) else name)
                yield key
                yield from keys(child, key + ".", depth + 1, 0)

    return sorted(set(keys(document_of(text), "", 0, 0)))
