"""Results in an order that the query allows and its plan would not give, to show up callers who rely on one.

Rows change places only within a window, and under ORDER BY only with those that tie. Each run of a statement on the
same rows gives the same order, so that a stream can be resumed by running it again.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from random import Random

from msgspec import Struct

from placemat.sql.analysis.typed import Compute, Limit, Relation, Slot, Sort
from placemat.sql.catalog import Row
from placemat.sql.execution.operators import in_batches


class Shuffle(Struct, frozen=True):
    seed: int
    reads_ahead: bool = True
    """If not, each window is one batch of the plan, for a product that takes a batch to show how far a scan has got."""

    def apply(self, batches: Iterable[list[Row]], width: int) -> Iterator[list[Row]]:
        """Each row has the values of `order_slots` after its first `width`, and loses them."""
        random = Random(self.seed)
        for window in in_batches(chain.from_iterable(batches)) if self.reads_ahead else batches:
            rows: list[Row] = []
            for _, ties in groupby(window, itemgetter(slice(width, None))):
                tied = [row[:width] for row in ties]
                random.shuffle(tied)
                rows += tied
            yield rows


def order_slots(relation: Relation) -> tuple[Slot, ...]:
    """Return what the outermost ORDER BY sorts by."""
    while isinstance(relation, Compute | Limit):
        relation = relation.input
    return tuple(key.slot for key in relation.keys) if isinstance(relation, Sort) else ()
