"""What every part of the benchmark yields: figures, each with its place in a table and its goal."""

import statistics
from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct

TIMES = "\N{MULTIPLICATION SIGN}"


class Goal(Struct, frozen=True, omit_defaults=True):
    bound: float
    is_ceiling: bool = False

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound


def at_least(bound: float) -> Goal:
    return Goal(bound)


def at_most(bound: float) -> Goal:
    return Goal(bound, is_ceiling=True)


class Figure(Struct, frozen=True, omit_defaults=True):
    """One cell of a table. A page shows the table by its name, between `<!-- bench: NAME -->` and `<!-- /bench -->`."""

    table: str
    row: str
    column: str
    value: float
    unit: str = ""
    goal: Goal | None = None
    spread: tuple[float, float] | None = None
    """The lowest and the highest of the rounds."""
    peer: str | None = None
    """If set, the value is our work per second of CPU over this peer's, and the chart shows it."""
    floor: float | None = None
    """Below this the run fails. A missed goal is only reported."""

    @classmethod
    def median_of(
        cls, table: str, row: str, column: str, values: Sequence[float], unit: str = "", **fields: Any
    ) -> Self:
        spread = (min(values), max(values)) if len(values) > 1 else None
        return cls(table, row, column, statistics.median(values), unit, spread=spread, **fields)

    @property
    def place(self) -> tuple[str, str, str]:
        return self.table, self.row, self.column

    @property
    def is_below_floor(self) -> bool:
        return self.floor is not None and self.value < self.floor

    @property
    def misses_goal(self) -> bool:
        return self.goal is not None and not self.goal.is_met_by(self.value)
