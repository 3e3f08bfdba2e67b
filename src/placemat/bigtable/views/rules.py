"""Which queries the service accepts as a materialized view. A refusal names its rule, and where the query breaks it."""

import re
from typing import TYPE_CHECKING

from placemat.bigtable.query.tables import KEY_COLUMN
from placemat.runtime.errors import InvalidArgument
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_statement
from placemat.sql.syntax.positions import error_at, position
from placemat.sql.types import BYTES, TIMESTAMP, Kind

if TYPE_CHECKING:
    from placemat.sql.execution.views import Grouping, View

# Joins and the like are absent, as the dialect has none.
_FORBIDDEN = {
    "DISTINCT": "DISTINCT",
    "LIMIT": "LIMIT or OFFSET",
    "OVER": "a window function",
    "nested grouping": "aggregation in a subquery",
    "nested ORDER BY": "ORDER BY in a subquery",
    "non-deterministic function": "a non-deterministic function",
}
_UNSTORED_KINDS = (Kind.ARRAY, Kind.STRUCT, Kind.DATE, Kind.NUMERIC, Kind.JSON)
_MAP_NAME = re.compile(r"(?!default$)[-_.a-zA-Z0-9]{1,64}")
_SPECIAL_TYPES = {"_key": BYTES, "_timestamp": TIMESTAMP}


def key_columns(sql: str, view: "View") -> list[int]:
    """Check a view's query, and return the outputs that form its key."""
    _check_clauses(view)
    places = _check_outputs(sql, view)
    return _index_key(view) if view.grouping is None else _group_key(view, view.grouping, places)


def _check_clauses(view: "View") -> None:
    features = view.features
    for feature, wording in _FORBIDDEN.items():
        if feature in features:
            raise InvalidArgument(f"A materialized view's query cannot use {wording} {features[feature]}")
    if "GROUP BY" in features:
        if view.order:
            raise InvalidArgument(f"A materialized view has GROUP BY or ORDER BY, not both {view.order[0].at}")
    elif "aggregate" in features:
        raise InvalidArgument(f"A materialized view that aggregates must have GROUP BY {features['aggregate']}")
    elif not view.order:
        raise InvalidArgument("A materialized view's query must have GROUP BY or ORDER BY [at 1:1]")


def _index_key(view: "View") -> list[int]:
    outputs: list[int] = []
    for part in view.order:
        if part.descending:
            raise InvalidArgument(f"An index's key ascends, so ORDER BY cannot use DESC {part.at}")
        if part.output is None:
            raise InvalidArgument(f"Every ORDER BY column of an index must also be selected {part.at}")
        if part.output in outputs:
            raise InvalidArgument(f"An index's ORDER BY cannot name a column twice {part.at}")
        outputs.append(part.output)
    if all(view.sources[output] != KEY_COLUMN for output in outputs):
        raise InvalidArgument(f"An index's ORDER BY must include the source table's _key, unchanged {view.order[0].at}")
    return outputs


def _group_key(view: "View", grouping: "Grouping", places: dict[str, str]) -> list[int]:
    names = [column.name.lower() for column in view.columns]
    outputs: list[int] = []
    for key in grouping.keys:
        if key.output is None:
            raise InvalidArgument(f"Every GROUP BY column of a materialized view must also be selected {key.at}")
        if "_key" in places and names[key.output] not in _SPECIAL_TYPES:
            raise InvalidArgument(f"A materialized view with a _key can group only by it and by _timestamp {key.at}")
        outputs.append(key.output)
    if "_key" in places and names.index("_key") not in outputs:
        raise InvalidArgument(f"A materialized view's column named _key must be in its GROUP BY {places['_key']}")
    # The versions of a row lie together.
    return sorted(outputs, key=lambda output: names[output] == "_timestamp")


def _check_outputs(sql: str, view: "View") -> dict[str, str]:
    """Return the position of each output in the text, by its name in lower case."""
    select: tree.Node = parse_statement(sql, Dialect.BIGTABLE)
    while isinstance(select, tree.Query):
        for part in select.order_by:
            if part.nulls_first is False:
                raise error_at(sql, part.at, "An index's key ascends, so ORDER BY cannot use NULLS LAST")
        select = select.body
    assert isinstance(select, tree.Select)
    if select.shape:
        raise error_at(sql, select.at, f"A materialized view's query cannot use SELECT AS {select.shape}")
    for item in select.items:
        if isinstance(item, tree.Star):
            raise error_at(sql, item.at, "A materialized view's query cannot use SELECT *")
    places: dict[str, str] = {}
    for item, column in zip(select.items, view.columns, strict=True):
        name, at = column.name.lower(), position(sql, item.at)
        if not name:
            raise InvalidArgument(f"Every column of a materialized view needs a name: add one with AS {at}")
        if name in places:
            raise InvalidArgument(f"A materialized view cannot have two columns named {column.name} {at}")
        if column.type.contains(*_UNSTORED_KINDS):
            raise InvalidArgument(f"A materialized view cannot have a column of type {column.type} {at}")
        if column.type != _SPECIAL_TYPES.get(name, column.type):
            raise InvalidArgument(f"A materialized view's column named {name} must be {_SPECIAL_TYPES[name]} {at}")
        if column.type.kind is Kind.MAP and not _MAP_NAME.fullmatch(column.name):
            raise InvalidArgument(f"A map column becomes a family, and so cannot be named {column.name} {at}")
        places[name] = at
    return places
