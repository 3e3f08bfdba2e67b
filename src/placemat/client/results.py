"""What a statement gives back, and what a schema listing holds."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from placemat.client.channel import Trip
from placemat.rpc.control_requests import PlanStep
from placemat.sql.types import Field, Type

Row = tuple[Any, ...]
"""Its values are those that `placemat.sql.types` describes."""

Block = Sequence[Sequence[Any]]
"""Some rows, as the values of each column."""

Parameters = Mapping[str, tuple[Type, Any]]
"""The type and value of each, by name. They are scalars."""


def _no_rows() -> Generator[Row, None, None]:
    yield from ()


class Result(Struct):
    """Rows arrive as they are read, and closing `rows` cancels the rest. The other fields are whole only after that."""

    columns: tuple[Field, ...] = ()
    rows: Generator[Row, None, None] = field(default_factory=_no_rows)
    outcome: str = ""
    """What a statement that is no query has done, such as "3 rows changed"."""
    plan: PlanStep | None = None
    statistics: dict[str, str] = {}
    advice: list[str] = []
    """DDL for indexes that would make the query cheaper."""
    trips: list[Trip] = []

    @property
    def network_ms(self) -> float | None:
        return round(sum(trip.network_ms for trip in self.trips), 1) if self.trips else None

    @property
    def partitions(self) -> list[str]:
        return sorted({partition for trip in self.trips for partition in trip.partitions})


def plan_lines(step: PlanStep, first: str = "", rest: str = "") -> Iterator[tuple[str, PlanStep]]:
    """Yield each step of a plan after the branches that lead to it, to draw a tree."""
    yield first, step
    for position, child in enumerate(step.children, 1):
        branch, trunk = ("└─ ", "   ") if position == len(step.children) else ("├─ ", "│  ")
        yield from plan_lines(child, rest + branch, rest + trunk)


class Column(Struct, frozen=True):
    name: str
    type: Type
    declared_type: str
    """As the schema spells it, with any length."""
    is_nullable: bool = True
    is_generated: bool = False
    has_default: bool = False


class Relation(Struct, frozen=True):
    name: str
    kind: str
    """table, view or materialized view."""


class Description(Struct, frozen=True):
    relation: Relation
    columns: list[Column]
    key: list[str]
    definition: list[str]
    """The statements that make it and its indexes, where the product has any."""
