"""Functions and operators of jsonb."""

import re
from collections.abc import Callable
from decimal import Decimal
from math import isfinite
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.casts import round_to_int64, unchanged
from placemat.sql.functions.json_paths import MISSING
from placemat.sql.functions.signatures import Implementation, Site
from placemat.sql.postgres.casts import cast_between
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values import numerics
from placemat.sql.postgres.values.jsonb import document_of, write
from placemat.sql.types import BOOL, FLOAT32, FLOAT64, INT64, PG_JSONB, PG_NUMERIC, STRING, Kind, Type
from placemat.sql.values.numbers import format_float32
from placemat.sql.values.times import format_rfc3339

family = PostgresFamily()

_TYPE_NAMES = {dict: "object", list: "array", str: "string", Decimal: "number", bool: "boolean", type(None): "null"}


def _child(node: Any, step: int | str) -> Any:
    if isinstance(step, str):
        return node.get(step, MISSING) if isinstance(node, dict) else MISSING
    return node[step] if isinstance(node, list) and -len(node) <= step < len(node) else MISSING


def _arrow(node: Any, step: int | str) -> Any:
    """Spanner's `->` does not count from the end. To it a scalar is an array of one."""
    if isinstance(step, int) and step < 0:
        return MISSING
    return _child(node if isinstance(node, list | dict) else [node], step)


def _descendant(node: Any, path: list[str | None]) -> Any:
    for step in path:
        if step is None:
            return MISSING
        node = _child(node, int(step) if isinstance(node, list) and re.fullmatch("[+-]?[0-9]{1,9}", step) else step)
    return node


@family.builder("->", "PG_JSONB, INT64 -> PG_JSONB")
@family.builder("->", "PG_JSONB, STRING -> PG_JSONB")
@family.builder("->>", "PG_JSONB, INT64 -> STRING")
@family.builder("->>", "PG_JSONB, STRING -> STRING")
@family.builder("#>", "PG_JSONB, ARRAY<STRING> -> PG_JSONB")
@family.builder("#>>", "PG_JSONB, ARRAY<STRING> -> STRING")
def _part(site: Site) -> Implementation:
    follow: Implementation = _descendant if site.name[0] == "#" else _arrow
    as_text = site.name.endswith(">>")

    def part(text: str, step: Any) -> str | None:
        node = follow(document_of(text), step)
        if as_text and (node is None or isinstance(node, str)):
            return node
        return None if node is MISSING else write(node)

    return part


def _contains(whole: Any, part: Any) -> bool:
    if type(whole) is not type(part):
        return False
    if isinstance(part, dict):
        return all(name in whole and _contains(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return all(any(_contains(element, wanted) for element in whole) for wanted in part)
    return bool(whole == part)


@family.function("@>", "PG_JSONB, PG_JSONB -> BOOL")
def _contains_document(whole_text: str, part_text: str) -> bool:
    """At the top, and only there, an array contains a scalar that is among its elements."""
    whole, part = document_of(whole_text), document_of(part_text)
    return _contains(whole, [part] if isinstance(whole, list) and not isinstance(part, list | dict) else part)


def _names(text: str) -> set[str]:
    node = document_of(text)
    return {each for each in (node if isinstance(node, list | dict) else [node]) if isinstance(each, str)}


family.add("<@", "PG_JSONB, PG_JSONB -> BOOL", lambda part, whole: _contains_document(whole, part))
family.add("?", "PG_JSONB, STRING -> BOOL", lambda text, name: name in _names(text))
family.add("?|", "PG_JSONB, ARRAY<STRING> -> BOOL", lambda text, names: not _names(text).isdisjoint(names))
family.add("?&", "PG_JSONB, ARRAY<STRING> -> BOOL", lambda text, names: _names(text) >= set(names) - {None})
family.add("JSONB_TYPEOF", "PG_JSONB -> STRING", lambda text: _TYPE_NAMES[type(document_of(text))])
family.lack("[]", "PG_JSONB, ANY -> PG_JSONB")
family.lack("-", "PG_JSONB, ARRAY<STRING> -> PG_JSONB")


@family.function("||", "PG_JSONB, PG_JSONB -> PG_JSONB")
def _concatenate(*texts: str) -> str:
    left, right = nodes = list(map(document_of, texts))
    if isinstance(left, dict) and isinstance(right, dict):
        return write(left | right)
    return write([element for node in nodes for element in (node if isinstance(node, list) else [node])])


@family.function("-", "PG_JSONB, INT64 -> PG_JSONB")
@family.function("-", "PG_JSONB, STRING -> PG_JSONB")
def _without(text: str, unwanted: Any) -> str:
    node = document_of(text)
    if isinstance(node, list) and isinstance(unwanted, str):
        return write([element for element in node if element != unwanted])
    if not isinstance(node, list if isinstance(unwanted, int) else dict):
        raise OutOfRange(f"cannot delete that from a jsonb {_TYPE_NAMES[type(node)]}")
    if _child(node, unwanted) is not MISSING:
        del node[unwanted]
    return write(node)


def _of_kind(node: Any, wanted: type) -> Any:
    if not isinstance(node, wanted):
        raise OutOfRange(f"A jsonb {_TYPE_NAMES[wanted]} is needed, and this is of type {_TYPE_NAMES[type(node)]}")
    return node


def _whole(value: Decimal) -> int:
    if value != value.to_integral_value():
        raise OutOfRange("A jsonb number with a fraction is not a bigint")
    return round_to_int64(value)


def _add_array_reader(name: str, element: Type, wanted: type, convert: Callable[[Any], Any] | None) -> None:
    def read(text: str) -> list[Any]:
        return [(convert or unchanged)(_of_kind(node, wanted)) for node in _of_kind(document_of(text), list)]

    family.add(name, f"PG_JSONB -> ARRAY<{element}>", read)


_add_array_reader("SPANNER.JSONB_QUERY_ARRAY, JSONB_ARRAY_ELEMENTS", PG_JSONB, object, write)
_add_array_reader("SPANNER.BOOL_ARRAY", BOOL, bool, None)
_add_array_reader("SPANNER.STRING_ARRAY", STRING, str, None)
_add_array_reader("SPANNER.INT64_ARRAY", INT64, Decimal, _whole)
_add_array_reader("SPANNER.FLOAT32_ARRAY", FLOAT32, Decimal, cast_between(PG_NUMERIC, FLOAT32))
_add_array_reader("SPANNER.FLOAT64_ARRAY", FLOAT64, Decimal, cast_between(PG_NUMERIC, FLOAT64))
family.add("JSONB_OBJECT_KEYS", "PG_JSONB -> ARRAY<STRING>", lambda text: list(_of_kind(document_of(text), dict)))


def _timestamp_text(timestamp: int) -> str:
    return format_rfc3339(timestamp).replace("Z", "+00:00")


def _bytes_text(value: bytes) -> str:
    return f"\\x{value.hex()}"


def _number_node(value: float) -> Decimal | str:
    if isfinite(value):
        return numerics.parse(repr(value).removesuffix(".0"))
    return "Infinity" if value > 0 else "-Infinity" if value < 0 else "NaN"


def _float32_node(value: float) -> Decimal | str:
    return _number_node(float(format_float32(value)))


def _to_node(type_: Type) -> Callable[[Any], Any]:
    """Return what makes a value of the type, or NULL, a part of a document."""
    convert: Callable[[Any], Any]
    match type_.kind:
        case Kind.BOOL | Kind.STRING:
            return unchanged
        case Kind.PG_NUMERIC:
            return lambda value: "NaN" if value == numerics.NAN else value
        case Kind.ARRAY:
            element = _to_node(type_.element)
            return lambda array: None if array is None else list(map(element, array))
        case Kind.TIMESTAMP:
            convert = _timestamp_text
        case Kind.BYTES:
            convert = _bytes_text
        case Kind.FLOAT32 | Kind.FLOAT64 | Kind.INT64:
            convert = _float32_node if type_.kind is Kind.FLOAT32 else _number_node
        case Kind.PG_JSONB:
            convert = document_of
        case _:
            convert = cast_between(type_, STRING) or str
    return lambda value: None if value is None else convert(value)


@family.builder("TO_JSONB", "ANY -> PG_JSONB")
def _to_jsonb(site: Site) -> Implementation:
    convert = _to_node(site.types[0])
    return lambda value: write(convert(value))


@family.builder("JSONB_BUILD_ARRAY", "ANY... -> PG_JSONB", strict=False)
@family.builder("JSONB_BUILD_OBJECT", "[STRING, ANY]... -> PG_JSONB", strict=False)
def _build(site: Site) -> Implementation:
    converters = list(map(_to_node, site.types))

    def build(*values: Any) -> str:
        nodes = [convert(value) for convert, value in zip(converters, values, strict=True)]
        if site.name.endswith("ARRAY"):
            return write(nodes)
        if None in nodes[::2]:
            raise OutOfRange("A key of jsonb_build_object must not be null")
        return write(dict(zip(nodes[::2], nodes[1::2], strict=True)))

    return build
