"""Functions of arrays and maps. Those that take a lambda are the engine's own."""

import operator
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from math import isfinite, isnan
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.library.aggregates import greatest, least
from placemat.sql.functions.library.operators import equality
from placemat.sql.functions.limits import MAX_GENERATED_ELEMENTS, check_size
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Site
from placemat.sql.types import Type
from placemat.sql.values.keys import grouping_key
from placemat.sql.values.numbers import WIDE

family = Family()

family.add("MAP_KEYS", "MAP<K, V> -> ARRAY<K>", list, only=BIGTABLE)
family.add("MAP_VALUES", "MAP<K, V> -> ARRAY<V>", lambda map_: list(map_.values()), only=BIGTABLE)
family.add("MAP_ENTRIES", "MAP<K, V> -> ARRAY<STRUCT<key K, value V>>", lambda map_: [*map_.items()], only=BIGTABLE)
family.add("MAP_EMPTY", "MAP<K, V> -> BOOL", lambda map_: not map_, only=BIGTABLE)
family.add(
    "MAP_CONTAINS_KEY",
    "MAP<K, V>, K -> BOOL",
    lambda map_, key: None if map_ is None else key in map_,
    strict=False,
    only=BIGTABLE,
)

family.add("ARRAY_LENGTH", "ARRAY<T> -> INT64", len, template="len({0})")
family.add("ARRAY_REVERSE", "ARRAY<T> -> ARRAY<T>", lambda array: array[::-1])
family.add("ARRAY_FIRST", "ARRAY<T> -> T", lambda array: _not_empty(array, "ARRAY_FIRST", "first")[0])
family.add("ARRAY_LAST", "ARRAY<T> -> T", lambda array: _not_empty(array, "ARRAY_LAST", "last")[-1])
family.add("ARRAY_MIN", "ARRAY<ORDERED> -> ORDERED", lambda array: _extreme(array, least), only=SPANNER)
family.add("ARRAY_MAX", "ARRAY<ORDERED> -> ORDERED", lambda array: _extreme(array, greatest), only=SPANNER)


def _not_empty(array: list[Any], function: str, end: str) -> list[Any]:
    if not array:
        raise OutOfRange(f"{function} cannot get the {end} element of an empty array")
    return array


def _extreme(array: list[Any], choose: Implementation) -> Any:
    values = [element for element in array if element is not None]
    return reduce(choose, values) if values else None


@family.function("ARRAY_LAST_N", "ARRAY<T>, INT64 -> ARRAY<T>", only=BIGTABLE)
def _last_n(array: list[Any], count: int) -> list[Any]:
    if count < 0:
        raise OutOfRange("The n argument to ARRAY_LAST_N must not be negative")
    return array[-count:] if count else []


@family.function("ARRAY_SLICE", "ARRAY<T>, INT64, INT64 -> ARRAY<T>")
def _slice(array: list[Any], first: int, last: int) -> list[Any]:
    """Both ends are included, and negative ones count from the end."""
    return array[first : None if last == -1 else last + 1]


@family.function("ARRAY_TO_STRING", "ARRAY<TEXT>, TEXT, [TEXT] -> TEXT")
def _to_string(array: list[Any], delimiter: Any, null_text: Any = None) -> Any:
    pieces = [piece for each in array if (piece := null_text if each is None else each) is not None]
    check_size(sum(map(len, pieces)) + len(delimiter) * len(pieces), "ARRAY_TO_STRING")
    return delimiter.join(pieces)


# Searching


def _finder(element: Type) -> Callable[[list[Any], Any], list[int]]:
    equal = equality(element)
    return lambda array, target: [at for at, each in enumerate(array) if each is not None and equal(each, target)]


def _equals_itself(element: Type) -> Callable[[Any], Any]:
    """Values that hold a NULL or a NaN equal nothing. Among the rest, SQL's equality is Python's, so a set will do."""
    equal = equality(element)
    return lambda value: value is not None and equal(value, value)


@family.builder("ARRAY_INCLUDES", "ARRAY<EQUATABLE>, EQUATABLE -> BOOL")
def _includes(site: Site) -> Implementation:
    can_match = _equals_itself(site.types[1])
    return lambda array, target: bool(can_match(target)) and target in array


@family.builder("ARRAY_INCLUDES_ANY, ARRAY_INCLUDES_ALL", "ARRAY<EQUATABLE>, ARRAY<EQUATABLE> -> BOOL")
def _includes_several(site: Site) -> Implementation:
    can_match = _equals_itself(site.types[0].element)
    quantifier = any if site.name == "ARRAY_INCLUDES_ANY" else all
    return lambda array, targets: quantifier(map(set(filter(can_match, array)).__contains__, targets))


@family.builder("ARRAY_OFFSETS", "ARRAY<EQUATABLE>, EQUATABLE -> ARRAY<INT64>", only=BIGTABLE)
def _offsets(site: Site) -> Implementation:
    return _finder(site.types[1])


@family.builder("ARRAY_OFFSET", "ARRAY<EQUATABLE>, EQUATABLE, [STRING] -> INT64", only=BIGTABLE)
def _offset(site: Site) -> Implementation:
    find = _finder(site.types[1])

    def offset(array: list[Any], target: Any, which: str = "FIRST") -> int | None:
        if which not in ("FIRST", "LAST"):
            raise OutOfRange("The third argument to ARRAY_OFFSET must be 'FIRST' or 'LAST'")
        offsets = find(array, target)
        return offsets[0 if which == "FIRST" else -1] if offsets else None

    return offset


@family.builder("ARRAY_IS_DISTINCT", "ARRAY<GROUPABLE> -> BOOL")
def _is_distinct(site: Site) -> Implementation:
    key = grouping_key(site.types[0].element)
    return lambda array: len(set(map(key, array) if key else array)) == len(array)


# Generating


def sequence(first: Any, last: Any, step: Any, advance: Implementation) -> list[Any]:
    """Go from `first` by `advance(value, step)` until past `last`."""
    if step == 0:
        raise OutOfRange("Sequence step cannot be 0.")
    values = []
    while first <= last if step > 0 else first >= last:
        values.append(first)
        if len(values) > MAX_GENERATED_ELEMENTS:
            raise OutOfRange(f"Cannot generate arrays with more than {MAX_GENERATED_ELEMENTS} elements.")
        first = advance(first, step)
    return values


@family.function("GENERATE_ARRAY", "INT64, INT64, [INT64] -> ARRAY<INT64>")
@family.function("GENERATE_ARRAY", "FLOAT64, FLOAT64, [FLOAT64] -> ARRAY<FLOAT64>")
def _generate(first: float, last: float, step: float = 1) -> list[Any]:
    if isnan(first) or isnan(last) or not isfinite(step):
        raise OutOfRange("Sequence start, end, and step cannot be NaN, nor the step infinite.")
    return sequence(first, last, step, operator.add)


@family.function("GENERATE_ARRAY", "NUMERIC, NUMERIC, [NUMERIC] -> ARRAY<NUMERIC>")
def _generate_numerics(first: Decimal, last: Decimal, step: Decimal | int = 1) -> list[Any]:
    return sequence(first, last, step, WIDE.add)
