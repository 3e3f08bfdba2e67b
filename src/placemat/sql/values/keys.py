"""Keys under which Python sorts and groups values as SQL does."""

from collections.abc import Callable
from math import nan
from struct import Struct
from typing import Any

from placemat.sql.types import INT64_MAX, Kind, Type

Key = Callable[[Any], Any]

_DOUBLE = Struct(">d")


def sort_key(type_: Type, *, nulls_last: bool = False) -> Key:
    """Return a key for ascending order: NULL, then NaN, then the rest. Sort in reverse for descending order.

    Arrays and structs go element by element. Equal values have equal keys, even NULLs and NaNs.
    """
    null = (3,) if nulls_last else (0,)
    if type_.kind in (Kind.FLOAT32, Kind.FLOAT64):
        return lambda value: null if value is None else (2, value) if value == value else (1,)
    if type_.kind is Kind.ARRAY:
        element = sort_key(type_.element)
        return lambda value: null if value is None else (2, tuple(map(element, value)))
    if type_.kind is Kind.STRUCT:
        fields = [sort_key(part) for part in type_.parts]
        return lambda value: null if value is None else (2, _apply(fields, value))
    return lambda value: null if value is None else (2, value)


def float_rank(value: float) -> int:
    """Return an INT64 that compares as PostgreSQL's floats do: NaN equals itself, and is above infinity."""
    if value != value:
        return INT64_MAX
    magnitude = int.from_bytes(_DOUBLE.pack(abs(value)))
    return -magnitude if value < 0 else magnitude


def grouping_key(type_: Type) -> Key | None:
    """Return a hashable key under which all NULLs are one value, and so are all NaNs. None: the value is its own key.

    Every NaN becomes one object, which sets, dicts and tuples find equal to itself. A bare `==` does not.
    """
    if type_.kind in (Kind.FLOAT32, Kind.FLOAT64):
        return lambda value: value if value == value else nan
    if type_.kind is Kind.ARRAY:
        element = grouping_key(type_.element) or _same
        return lambda value: None if value is None else tuple(map(element, value))
    if type_.kind is Kind.STRUCT and type_.contains(Kind.FLOAT32, Kind.FLOAT64, Kind.ARRAY):
        fields = [grouping_key(part) or _same for part in type_.parts]
        return lambda value: None if value is None else _apply(fields, value)
    return None


def _same(value: Any) -> Any:
    return value


def _apply(keys: list[Key], values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([key(value) for key, value in zip(keys, values, strict=True)])
