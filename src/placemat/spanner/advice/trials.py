"""A design with the price of a whole workload under it, and the one figure by which two are compared."""

from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct

from placemat.spanner.advice.rehearsal import Design, Price
from placemat.spanner.advice.workload import Calls
from placemat.spanner.query.paths import ROW_MS, SEEK_MS

_OVER_BUDGET_WEIGHT: Final = 10
_LEAST_GAIN: Final = 0.1
"""The share that a change must save of the cost of the calls that it helps, after paying for those that it slows."""


class Trial(Struct, frozen=True):
    design: Design
    prices: Mapping[Calls, Price]

    def under(self, design: Design, table_id: int | None = None) -> "Trial":
        """Price the workload under another design. With a `table_id`, only that table's indexes differ."""
        earlier = self.design.schema
        prices = {
            calls: design.price(calls) if table_id is None else design.price_again(calls, price, table_id, earlier)
            for calls, price in self.prices.items()
        }
        return Trial(design, prices)

    def cost(self, some: Iterable[Calls] | None = None) -> float:
        return sum(_cost(calls, self.prices[calls]) for calls in (self.prices if some is None else some))

    def cheaper_than(self, other: "Trial") -> list[Calls]:
        """Return the calls that cost less here, those that gain most first."""
        gains = {calls: other.cost([calls]) - self.cost([calls]) for calls in self.prices}
        return sorted((calls for calls in gains if gains[calls] > 0), key=gains.__getitem__, reverse=True)

    def improves_on(self, other: "Trial") -> bool:
        return other.cost() - self.cost() > _LEAST_GAIN * other.cost(self.cheaper_than(other))


def is_over_budget(calls: Calls, price: Price) -> bool:
    return calls.budget_ms is not None and price.network_ms > calls.budget_ms


def _cost(calls: Calls, price: Price) -> float:
    """Rows are weighed as the planner weighs them. Time within a budget is free, and time that breaks one is dear."""
    weight = 1 if calls.budget_ms is None else _OVER_BUDGET_WEIGHT * is_over_budget(calls, price)
    return calls.count * (weight * price.network_ms + price.rows_scanned * ROW_MS + price.entries_written * SEEK_MS)
