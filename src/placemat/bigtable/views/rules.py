"""Which queries the service accepts as an index. Each refusal names its rule, and where the query breaks it."""

from typing import TYPE_CHECKING

from placemat.bigtable.query.tables import KEY_COLUMN
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_statement
from placemat.sql.types import BYTES, Kind

if TYPE_CHECKING:
    from placemat.sql.engine import View

# Joins and the like are absent, as the dialect has none.
_FORBIDDEN = {
    "SELECT *": "SELECT *",
    "DISTINCT": "DISTINCT",
    "LIMIT": "LIMIT or OFFSET",
    "non-deterministic function": "a non-deterministic function",
}
_STORED_KINDS = (Kind.BOOL, Kind.INT64, Kind.FLOAT32, Kind.FLOAT64, Kind.STRING, Kind.BYTES, Kind.TIMESTAMP, Kind.MAP)


def check_index(sql: str, view: "View") -> None:
    _check_clauses(view)
    _check_outputs(sql, view)
    _check_key(view)


def _check_clauses(view: "View") -> None:
    features = view.features
    for feature, wording in _FORBIDDEN.items():
        if feature in features:
            raise InvalidArgument(f"A materialized view's query cannot use {wording} {features[feature]}")
    if "GROUP BY" in features:
        if view.order:
            raise InvalidArgument(f"A materialized view has GROUP BY or ORDER BY, not both {view.order[0].at}")
        raise Unimplemented(f"A materialized view with GROUP BY is not implemented {features['GROUP BY']}")
    if "aggregate" in features:
        raise InvalidArgument(f"A materialized view that aggregates must have GROUP BY {features['aggregate']}")
    if "subquery" in features:
        raise Unimplemented(f"A subquery in a materialized view is not implemented {features['subquery']}")
    if not view.order:
        raise InvalidArgument("A materialized view's query must have GROUP BY or ORDER BY [at 1:1]")


def _check_key(view: "View") -> None:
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


def _check_outputs(sql: str, view: "View") -> None:
    select: tree.Node = parse_statement(sql, Dialect.BIGTABLE)
    while isinstance(select, tree.Query):
        select = select.body
    assert isinstance(select, tree.Select)
    if select.shape:
        raise tree.error_at(sql, select.at, f"A materialized view's query cannot use SELECT AS {select.shape}")
    names: set[str] = set()
    for item, column in zip(select.items, view.columns, strict=True):
        name, at = column.name.lower(), tree.position(sql, item.at)
        if not name:
            raise InvalidArgument(f"Every column of a materialized view needs a name: add one with AS {at}")
        if name in names:
            raise InvalidArgument(f"A materialized view cannot have two columns named {column.name} {at}")
        if column.type.kind not in _STORED_KINDS:
            raise InvalidArgument(f"A materialized view cannot have a column of type {column.type} {at}")
        if name == "_key" and column.type != BYTES:
            raise InvalidArgument(f"A materialized view's column named _key must be BYTES {at}")
        if name == "_timestamp":
            raise Unimplemented(f"A materialized view's _timestamp column is not implemented {at}")
        names.add(name)
