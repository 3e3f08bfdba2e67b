"""Functions that make JSON from SQL values, or edit it. An edit whose path does not fit the document is ignored."""

import base64
import json
from collections.abc import Sequence
from math import isfinite
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.json_paths import MISSING, Step, follow, parse_path
from placemat.sql.functions.library.json_reading import is_exact
from placemat.sql.functions.limits import MAX_PADDED_LENGTH, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Site
from placemat.sql.protos.conversions import as_json
from placemat.sql.types import Kind, Type
from placemat.sql.values import intervals, times, uuids
from placemat.sql.values.documents import MAX_DEPTH, document_of, format_json, members, normalize_json, parse_json
from placemat.sql.values.numbers import format_float32, format_float64, format_numeric

family = Family()

_EXACT_IN_FLOAT64 = 2**53


@family.function("PARSE_JSON", "STRING, [wide_number_mode => STRING] -> JSON", only=SPANNER)
def _parse(text: str, wide_number_mode: str = "exact") -> str:
    return normalize_json(text, exact=is_exact(wide_number_mode))


def _node(value: Any, type_: Type, stringify_wide: bool = False) -> Any:
    """Convert a SQL value. If asked, numbers that a FLOAT64 cannot hold become strings."""
    if value is None:
        return None
    match type_.kind:
        case Kind.INT64 if stringify_wide and abs(value) > _EXACT_IN_FLOAT64:
            return str(value)
        case Kind.NUMERIC:
            text = format_numeric(value)
            is_wide = "." in text or value.copy_abs() > _EXACT_IN_FLOAT64
            return text if stringify_wide and is_wide else parse_json(text, exact=True)
        case Kind.FLOAT32 | Kind.FLOAT64 if not isfinite(value):
            return json.dumps(value)
        case Kind.BYTES:
            return base64.b64encode(value).decode()
        case Kind.UUID:
            return uuids.format_uuid(value)
        case Kind.INTERVAL:
            return intervals.format_interval(value)
        case Kind.DATE:
            return times.format_date(value)
        case Kind.TIMESTAMP:
            return times.format_local(value, "T") + "Z"
        case Kind.JSON:
            return document_of(value)
        case Kind.ARRAY:
            return [_node(element, type_.element, stringify_wide) for element in value]
        case Kind.STRUCT:
            pairs = zip(type_.fields, value, strict=True)
            return members([(field.name, _node(part, field.type, stringify_wide)) for field, part in pairs])
        case Kind.PROTO:
            return parse_json(as_json(value))
    return value


@family.builder("TO_JSON", "ANY, [stringify_wide_numbers => BOOL] -> JSON", strict=False, only=SPANNER)
def _to_json(site: Site) -> Implementation:
    def to_json(value: Any, stringify_wide_numbers: bool | None = False) -> str | None:
        if stringify_wide_numbers is None:
            return None
        return format_json(_node(value, site.types[0], stringify_wide_numbers))

    return to_json


@family.builder("SAFE_TO_JSON", "ANY -> JSON", strict=False, only=SPANNER)
def _safe_to_json(site: Site) -> Implementation:
    def to_json(value: Any) -> str:
        try:
            return format_json(_node(value, site.types[0]))
        except OutOfRange:
            return "null"

    return to_json


family.add("TO_JSON_STRING", "JSON -> STRING", lambda text: text or "null", strict=False, only=SPANNER)


@family.builder("TO_JSON_STRING", "ANY, [BOOL] -> STRING", strict=False, only=BIGTABLE)
def _to_json_string(site: Site) -> Implementation:
    def write(value: Any, pretty: bool | None = False) -> str | None:
        return None if pretty is None else _text(value, site.types[0], "\n" if pretty else "")

    return write


def _text(value: Any, type_: Type, new_line: str) -> str:
    """Write a SQL value directly, since a struct keeps the order of its fields, and even repeated names."""
    inner = new_line and new_line + "  "
    if value is None:
        return "null"
    if type_.kind is Kind.ARRAY:
        brackets, items = "[]", [_text(element, type_.element, inner) for element in value]
    elif type_.kind in (Kind.STRUCT, Kind.MAP):
        if type_.kind is Kind.MAP:
            parts = [(str(_node(key, type_.key)), part, type_.value) for key, part in value.items()]
        else:
            parts = [(field.name, part, field.type) for field, part in zip(type_.fields, value, strict=True)]
        colon = ": " if new_line else ":"
        brackets, items = "{}", [format_json(name) + colon + _text(part, its, inner) for name, part, its in parts]
    elif isinstance(value, float) and isfinite(value):
        return format_float32(value) if type_.kind is Kind.FLOAT32 else format_float64(value)
    else:
        return format_json(_node(value, type_, stringify_wide=True))
    return brackets[0] + inner + f",{inner}".join(items) + new_line + brackets[1] if items else brackets


@family.builder("JSON_ARRAY", "ANY... -> JSON", strict=False, only=SPANNER)
def _array(site: Site) -> Implementation:
    return lambda *values: format_json(list(map(_node, values, site.types)))


def _object(names: Sequence[Any] | None, nodes: Sequence[Any] | None) -> str:
    if names is None or nodes is None or len(names) != len(nodes):
        raise OutOfRange("Invalid input to JSON_OBJECT: The number of keys and values must match")
    if None in names:
        raise OutOfRange("Invalid input to JSON_OBJECT: A key cannot be NULL")
    return format_json(members(list(zip(names, nodes, strict=True))))


@family.builder("JSON_OBJECT", "[STRING, ANY]... -> JSON", strict=False, only=SPANNER)
def _object_of_pairs(site: Site) -> Implementation:
    return lambda *values: _object(values[::2], list(map(_node, values[1::2], site.types[1::2])))


@family.builder("JSON_OBJECT", "ARRAY<STRING>, ARRAY<T> -> JSON", strict=False, only=SPANNER)
def _object_of_arrays(site: Site) -> Implementation:
    return lambda names, values: _object(names, _node(values, site.types[1]))


# Editing. Each edit takes the document, a path, the new nodes and its flag, and returns the document.


def _pad(array: list[Any], length: int) -> None:
    check_size(length, "a JSON array", MAX_PADDED_LENGTH)
    array += [None] * (length - len(array))


def _put(node: Any, steps: Sequence[Step], new: Any) -> Any:
    """Return the node with `new` at the path, making whatever is missing or null on the way."""
    if not steps:
        return new
    step = steps[0]
    if node is None:
        node = {} if isinstance(step, str) else []
    if isinstance(step, str) and isinstance(node, dict):
        node[step] = _put(node.get(step), steps[1:], new)
    elif isinstance(step, int) and isinstance(node, list):
        _pad(node, step + 1)
        node[step] = _put(node[step], steps[1:], new)
    return node


def _set(document: Any, steps: Sequence[Step], new: Any, _: bool, create: bool) -> Any:
    return _put(document, steps, new) if create or follow(document, steps) is not MISSING else document


def _append(document: Any, steps: Sequence[Step], new: Any, is_array: bool, each: bool) -> Any:
    array = follow(document, steps)
    if array is not None and not isinstance(array, list):
        return document
    return _put(document, steps, (array or []) + (new if is_array and each else [new]))


def _insert(document: Any, steps: Sequence[Step], new: Any, is_array: bool, each: bool) -> Any:
    array = follow(document, steps[:-1])
    if not steps or isinstance(index := steps[-1], str) or not (array is None or isinstance(array, list)):
        return document
    array = array or []
    if added := new if is_array and each else [new]:
        _pad(array, index)
    return _put(document, steps[:-1], array[:index] + added + array[index:])


def _editor(name: str, flag: str, edit: Implementation) -> None:
    def build(site: Site) -> Implementation:
        def run(text: str | None, *pairs: Any, **named: bool | None) -> str | None:
            if text is None or (option := named.get(flag, True)) is None:
                return text
            document = document_of(text)
            for path, value, type_ in zip(pairs[::2], pairs[1::2], site.types[2::2], strict=True):
                if path is not None:
                    steps = parse_path(path)
                    check_size(len(steps), "a JSONPath", MAX_DEPTH)
                    if any(isinstance(step, int) and step < 0 for step in steps):
                        raise OutOfRange(f"Invalid negative index in JSONPath: {path[:100]}")
                    is_array = type_.kind is Kind.ARRAY
                    # An array that is NULL has no elements to add one by one.
                    if not (is_array and value is None and option and edit is not _set):
                        document = edit(document, steps, _node(value, type_), is_array, option)
            return format_json(document)

        return run

    signature = f"JSON, STRING, ANY, [STRING, ANY]..., [{flag} => BOOL] -> JSON"
    family.add_builder(name, signature, build, strict=False, only=SPANNER)


_editor("JSON_SET", "create_if_missing", _set)
_editor("JSON_ARRAY_APPEND", "append_each_element", _append)
_editor("JSON_ARRAY_INSERT", "insert_each_element", _insert)


@family.function("JSON_REMOVE", "JSON, STRING, STRING... -> JSON", strict=False, only=SPANNER)
def _remove(text: str | None, *paths: str | None) -> str | None:
    if text is None:
        return None
    document = document_of(text)
    for steps in (parse_path(path) for path in paths if path is not None):
        if not steps:
            raise OutOfRange("The JSONPath cannot be '$'")
        if follow(document, steps) is not MISSING:
            del follow(document, steps[:-1])[steps[-1]]
    return format_json(document)


@family.function(
    "JSON_STRIP_NULLS",
    "JSON, [STRING], [include_arrays => BOOL], [remove_empty => BOOL] -> JSON",
    strict=False,
    only=SPANNER,
)
def _strip_nulls(
    text: str | None, path: str | None = "$", include_arrays: bool | None = True, remove_empty: bool | None = False
) -> str | None:
    if text is None or path is None or include_arrays is None or remove_empty is None:
        return text

    def is_kept(node: Any) -> bool:
        return node is not None and not (remove_empty and (node == {} or (include_arrays and node == [])))

    def strip(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: kept for name, child in node.items() if is_kept(kept := strip(child))}
        if isinstance(node, list):
            return [kept for kept in map(strip, node) if is_kept(kept) or not include_arrays]
        return node

    document, steps = document_of(text), parse_path(path)
    if (target := follow(document, steps)) is MISSING:
        return text
    stripped = strip(target)
    return format_json(_put(document, steps, stripped if is_kept(stripped) else None))
