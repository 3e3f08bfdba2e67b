"""ON CONFLICT: which of an INSERT's rows are inserted, and which become updates."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import Row
from placemat.sql.execution.operators import in_batches


class Conflict(Struct, frozen=True):
    updated: tuple[int, ...]
    """The columns that DO UPDATE assigns. Empty for DO NOTHING."""
    identities: Sequence[Callable[[Any], Any]]
    """For each unique key, what makes its value hashable."""

    def split(self, rows: list[Row]) -> tuple[list[Row], list[Row]]:
        """Turn all that `Change.run` yields into the rows of a plain INSERT and those of an UPDATE of `updated`."""
        inserts: list[Row] = []
        updates: list[Row] = []
        seen: set[tuple[int, Any]] = set()
        for batch in in_batches(rows):
            for *values, keys, stored in batch:
                claimed = {(n, self.identities[n](key)) for n, key in enumerate(keys) if key is not None}
                if not seen.isdisjoint(claimed):
                    if self.updated:
                        raise InvalidArgument("ON CONFLICT DO UPDATE cannot affect the same row a second time")
                elif stored is None:
                    inserts.append(tuple(values))
                    seen |= claimed
                elif stored[0] is not None:
                    updates.append(stored[0])
                    seen |= claimed
        return inserts, updates
