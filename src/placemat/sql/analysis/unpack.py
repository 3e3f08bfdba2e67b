"""Bigtable's UNPACK, which turns the histories in a row into one row for each timestamp."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from placemat.sql.analysis.typed import Call, Expr, Function
from placemat.sql.types import TIMESTAMP, Kind, Type, array_of, map_of, struct_of


def unpacked_type(type_: Type) -> Type | None:
    """Return what a history, or a map of histories, holds at one timestamp. Any other type gives None."""
    history = type_.value if type_.kind is Kind.MAP else type_
    fields = history.element.fields if history.kind is Kind.ARRAY else ()
    if [field.name.lower() for field in fields] != ["timestamp", "value"] or fields[0].type != TIMESTAMP:
        return None
    return map_of(type_.key, fields[1].type) if type_.kind is Kind.MAP else fields[1].type


def moments(histories: Sequence[Expr]) -> Expr:
    """An array, newest first, of structs that hold the value of each history and then the timestamp."""
    types = [*filter(None, (unpacked_type(history.type) for history in histories)), TIMESTAMP]
    are_maps = [history.type.kind is Kind.MAP for history in histories]
    function = Function("UNPACK", partial(_unpack, are_maps), strict=False)
    return Call(array_of(struct_of(("", type_) for type_ in types)), tuple(histories), function)


def _unpack(are_maps: list[bool], *histories: Any) -> list[tuple[Any, ...]]:
    rows: dict[int, list[Any]] = {}
    for position, (is_map, whole) in enumerate(zip(are_maps, histories, strict=True)):
        for key, history in whole.items() if is_map and whole else [(None, whole)]:
            for timestamp, value in filter(None, history or ()):
                if timestamp is None:
                    continue
                if (row := rows.get(timestamp)) is None:
                    row = rows[timestamp] = [{} if each else None for each in are_maps]
                if is_map:
                    row[position][key] = value
                else:
                    row[position] = value
    return [(*rows[timestamp], timestamp) for timestamp in sorted(rows, reverse=True)]
