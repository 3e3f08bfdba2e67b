"""How many rows a filter, a join or a grouping yields, by the statistics of the tables that its values come from."""

from collections.abc import Sequence
from math import prod

from placemat.sql.analysis.typed import Expr, Scan, Slot
from placemat.sql.planning.constraints import Conditions
from placemat.sql.planning.physical import Test
from placemat.sql.planning.trials import Trial, try_on_sample
from placemat.sql.sample import Sample

FILTER_SHARE = 0.25
"""Of rows, what a condition is taken to leave if nothing is known of it."""

Pairs = Sequence[tuple[Expr, Expr]]


class Estimates:
    def __init__(self, *, tries_conditions: bool) -> None:
        self._origins: dict[Slot, tuple[Scan, Sample, int]] = {}
        self._tries_conditions = tries_conditions
        self._trials: dict[tuple[Slot, ...], tuple[Sequence[Expr], Trial | None]] = {}
        """The latest on each scan, which is planned in several ways."""

    def meet(self, scan: Scan) -> Sample | None:
        """Remember where a scan's slots come from, and return its table's sample."""
        sample: Sample | None = scan.table.sample() if hasattr(scan.table, "sample") else None
        if sample is not None:
            for slot, read in zip(scan.slots, scan.reads, strict=True):
                self._origins[slot] = scan, sample, read.column
        return sample

    def filtered_rows(
        self, scan: Scan, sample: Sample, conditions: Sequence[Expr], lookup: Test | None, path_rows: float
    ) -> float:
        """How many of the rows that a path yields meet the conditions."""

        def left_by(some: Sequence[Expr], rows: float) -> float:
            known = Conditions(scan, some, lookup, True)
            return min(path_rows, rows * sample.share(known.constraints)) * (FILTER_SHARE if known.has_others else 1)

        if self._tries_conditions and self._trials.get(scan.slots, (None,))[0] != conditions:
            self._trials[scan.slots] = conditions, try_on_sample(scan, conditions, sample)
        if not self._tries_conditions or (trial := self._trials[scan.slots][1]) is None:
            return left_by(conditions, sample.rows)
        rows = left_by(trial.untried, sample.rows * max(trial.passed_rows, 1) / trial.tried_rows)
        # What one sampled row meets, or none, may be far rarer than the sample can show.
        return rows if trial.passed_rows > 1 or sample.is_tiny else min(rows, left_by(conditions, sample.rows))

    def distinct(self, values: Sequence[Expr]) -> float | None:
        """How many combinations these have in their whole tables, or None if that is unknown."""
        by_scan: dict[int, tuple[Scan, Sample, set[int]]] = {}
        for value in values:
            if not isinstance(value, Slot) or value not in self._origins:
                return None
            scan, sample, column = self._origins[value]
            by_scan.setdefault(id(scan), (scan, sample, set()))[2].add(column)
        counts = [
            sample.rows if columns.issuperset(scan.table.primary_key) else sample.distinct(columns)
            for scan, sample, columns in by_scan.values()
        ]
        return None if None in counts else prod(filter(None, counts))

    def joined_rows(self, left_rows: float, right_rows: float, pairs: Pairs) -> float | None:
        """The keys of the side with fewer are taken to be among those of the other. None if neither is known."""
        if not pairs:
            return left_rows * right_rows
        left, right = (self.distinct(keys) for keys in zip(*pairs, strict=True))
        if left is None and right is None:
            return None
        # Keys from several tables multiply to far more combinations than exist, and one table's are a better guide.
        if right is not None and left is not None and len({self._scan_of(first) for first, _ in pairs}) > 1:
            left = min(left, max(left_rows, right))
        return max(left_rows * right_rows / max(left or left_rows, right or right_rows, 1), 1)

    def _scan_of(self, value: Expr) -> int:
        assert isinstance(value, Slot)
        return id(self._origins[value][0])
