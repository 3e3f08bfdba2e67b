"""What a few rows, drawn evenly from a table, say about all of them.

A sample answers two questions for any columns, so it serves indexes that do not exist yet as well as those that do:
how many distinct values they have, and what share of the rows some constraints leave. For a column that it lacks, it
guesses.

A `catalog.Table` that may have statistics has a method `sample()`, which returns one of these or None.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any

from placemat.sql.catalog import Constraint, KeyRange

_GUESSED_POINT_SHARE = 0.02
_GUESSED_RANGE_SHARE = 0.15


class Sample:
    def __init__(self, rows: float, values: Mapping[int, Sequence[Any]] | None = None, is_tiny: bool = False) -> None:
        """`rows` counts the whole table. By column, `values` has those of the same few rows, with None for a NaN.

        The rows of a tiny table serve only to try conditions on, for the sake of joins. They sway no choice of index.
        """
        self.rows = rows
        self.drawn = values or {}
        self.is_tiny = is_tiny
        self._values = {} if is_tiny else self.drawn
        self._sorted: dict[int, list[Any]] = {}
        self._distinct: dict[frozenset[int], float] = {}

    def distinct(self, columns: Collection[int]) -> float | None:
        """Estimate how many values these columns have together, or return None if that is unknown."""
        key = frozenset(columns)
        if not key or not key <= self._values.keys():
            return None
        if key not in self._distinct:
            counts = Counter(zip(*[self._values[column] for column in key], strict=True))
            size, singles = counts.total(), list(counts.values()).count(1)
            # Haas and Stokes's estimator: the more values are seen just once, the more have not been seen at all.
            self._distinct[key] = size * len(counts) / (size - singles + singles * size / self.rows)
        return self._distinct[key]

    def share(self, constraints: Mapping[int, Constraint]) -> float:
        """Estimate the share of the rows that meet them all."""
        shares = []
        unknown_points: dict[int, int] = {}
        for column, constraint in constraints.items():
            if column in self._values and constraint.known is not None:
                shares.append(sum(self._share_in(column, part) for part in constraint.known))
            elif constraint.points is None:
                shares.append(_GUESSED_RANGE_SHARE)
            elif column in self._values:
                unknown_points[column] = constraint.points
            else:
                shares.append(constraint.points * _GUESSED_POINT_SHARE)
        if distinct := self.distinct(unknown_points):
            shares.append(prod(unknown_points.values()) / distinct * self.share_not_null(unknown_points))
        return prod(min(share, 1.0) for share in shares)

    def share_not_null(self, columns: Collection[int]) -> float:
        known = [column for column in columns if column in self._values]
        return min((len(self._in_order(column)) / len(self._values[column]) for column in known), default=1.0)

    def _in_order(self, column: int) -> list[Any]:
        if column not in self._sorted:
            self._sorted[column] = sorted([value for value in self._values[column] if value is not None])
        return self._sorted[column]

    def _share_in(self, column: int, part: KeyRange) -> float:
        values, size = self._in_order(column), len(self._values[column])
        if part.prefix:
            [value] = part.prefix
            count = size - len(values) if value is None else bisect_right(values, value) - bisect_left(values, value)
            # A value that is seen once, or not at all, may be far rarer than the sample can show.
            return count / size if count > 1 else 1 / max(size, self.distinct([column]) or 0)
        low, high, start, stop = part.low, part.high, 0, len(values)
        if low is not None and low.value is not None:
            start = (bisect_left if low.inclusive else bisect_right)(values, low.value)
        if high is not None and high.value is not None:
            stop = (bisect_right if high.inclusive else bisect_left)(values, high.value)
        return max(stop - start, 0.5) / size
