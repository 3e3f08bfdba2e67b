"""A table's temporal arguments, as in `t(with_history => TRUE, latest_n => 3)`: which versions a query sees."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from placemat.bigtable.rows.cells import MAX_TIMESTAMP, Cell
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.catalog import Late, TableReference
from placemat.sql.dialect import Dialect
from placemat.sql.types import INT64, INT64_MAX, STRING, TIMESTAMP
from placemat.sql.values import times

_NEED_HISTORY = ("after", "after_or_equal", "before", "before_or_equal", "latest_n")
_TIMES = ("after", "after_or_equal", "before", "before_or_equal", "as_of")


class Versions(Struct, frozen=True):
    with_history: bool = False
    earliest_nanos: int = 0
    latest_nanos: int = MAX_TIMESTAMP * 1000
    latest_n: int = INT64_MAX

    @property
    def depth(self) -> int:
        """How many of a column's newest cells hold all that the query sees of it."""
        if self.latest_nanos < NEWEST.latest_nanos:
            return INT64_MAX
        return self.latest_n if self.with_history else 1

    def within(self, cells: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if self.earliest_nanos <= cell.timestamp * 1000 <= self.latest_nanos]


NEWEST = Versions()


def check_argument_types(reference: TableReference) -> None:
    """An INT64, a DATE and a TIMESTAMP are all ints, which `versions_of` cannot tell apart."""
    for name, type_ in reference.argument_types.items():
        if name == "latest_n" and type_ != INT64:
            raise InvalidArgument("The table argument latest_n must be an INT64 of at least 1")
        if name in _TIMES and type_ not in (TIMESTAMP, STRING):
            raise InvalidArgument(f"The table argument {name} must be a TIMESTAMP")


def versions_of(given: Mapping[str, Any]) -> Versions:
    """An argument whose value is not yet known is checked by its type alone."""
    arguments = {name: _stand_in(name, value) if isinstance(value, Late) else value for name, value in given.items()}
    with_history = arguments.get("with_history", False)
    if not isinstance(with_history, bool):
        raise InvalidArgument("The table argument with_history must be TRUE or FALSE")
    earliest, latest, latest_n = NEWEST.earliest_nanos, NEWEST.latest_nanos, NEWEST.latest_n
    for name, value in arguments.items():
        if name in _NEED_HISTORY and not with_history:
            raise InvalidArgument(f"The table argument {name} needs with_history => TRUE")
        match name:
            case "as_of" if with_history:
                raise InvalidArgument("The table argument as_of cannot be combined with with_history")
            case "after" | "after_or_equal":
                earliest = max(earliest, _nanos(name, value) + (name == "after"))
            case "before" | "before_or_equal" | "as_of":
                latest = min(latest, _nanos(name, value) - (name == "before"))
            case "latest_n":
                if type(value) is not int or value < 1:
                    raise InvalidArgument("The table argument latest_n must be an INT64 of at least 1")
                latest_n = value
            case _ if name != "with_history":
                raise InvalidArgument(f"Unknown table argument {name}")
    return Versions(with_history, earliest, latest, latest_n)


def _stand_in(name: str, late: Late) -> object:
    if name == "with_history":
        raise InvalidArgument("The table argument with_history must be a constant")
    return 1 if late.type == (INT64 if name == "latest_n" else TIMESTAMP) else None


def _nanos(name: str, value: object) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, str):
        raise InvalidArgument(f"The table argument {name} must be a TIMESTAMP")
    try:
        return times.parse_timestamp(value, times.default_zone(Dialect.BIGTABLE))
    except OutOfRange as error:
        raise InvalidArgument(error.message) from None
