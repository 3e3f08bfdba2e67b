"""Garbage collection: which of a row's stored cells no longer count.

However a family's rule nests unions and intersections, it reduces to a list of terms, any one of which condemns a
cell. "Over 3 versions, or both over 1 version and older than a day" is `[Term(3, 0), Term(1, one day)]`. Every term
condemns a column's oldest cells, so what survives is always a column's newest few.

Garbage is hidden at once. Writes remove what exceeds a version count, so most tables store none, and their rows can
be sent as they are. Cells that only grow old are removed by a background sweep.
"""

from collections.abc import Iterable, Iterator
from typing import Final

from mypy_extensions import i64

from placemat.bigtable.rows.cells import MAX_TIMESTAMP, Cell


class Term:
    """Condemns a cell that has `newer_versions` above it, is older than `age_micros`, and is stamped up to `latest`.

    An age of 0 sets no condition.
    """

    def __init__(self, newer_versions: i64, age_micros: i64, latest: i64 = MAX_TIMESTAMP) -> None:
        self.newer_versions = newer_versions
        self.age_micros = age_micros
        self.latest = latest


_NO_TERMS: Final[list[Term]] = []


class Retention:
    """The terms of a table's families. `swept` says that no row was last written under other terms."""

    def __init__(self, terms: dict[bytes, list[Term]], swept: bool) -> None:
        self._terms = terms
        self.ages = any(term.age_micros for family in terms.values() for term in family)
        self.hides_cells = self.ages or not swept
        # The family, the newer versions and the age of each term that has an age.
        self.age_terms: list[tuple[bytes, int, int]] = sorted(
            [(name, int(t.newer_versions), int(t.age_micros)) for name in terms for t in terms[name] if t.age_micros]
        )
        # Where deleting a version could bring a hidden one back, and where writing one can push another out for good.
        self.versioned_families = {name for name in terms if any(term.newer_versions for term in terms[name])}
        self.capped_families = {
            name for name in terms if any(t.newer_versions and not t.age_micros for t in terms[name])
        }

    def visible(self, cells: list[Cell], now_micros: i64, versions_before: i64 = 0) -> list[Cell]:
        """Drop the garbage from sorted cells. Each column starts with its newest, or the first after some versions."""
        kept: list[Cell] = []
        terms = _NO_TERMS
        newer: i64 = versions_before - 1
        previous: Cell | None = None
        for cell in cells:
            if previous is None or previous.family != cell.family:
                terms = self._terms.get(cell.family, _NO_TERMS)
            newer = newer + 1 if previous is None or previous.shares_column(cell) else 0
            previous = cell
            if _expiry_micros(terms, cell, newer) > now_micros:
                kept.append(cell)
        return kept

    def visible_runs(self, runs: Iterable[list[Cell]], now_micros: int) -> Iterator[list[Cell]]:
        """Like `visible`, for a row that comes in non-empty runs of cells."""
        last: Cell | None = None
        versions = 0
        for run in runs:
            if last is None or not last.shares_column(run[0]):
                versions = 0
            yield self.visible(run, now_micros, versions)
            last = run[-1]
            if not last.shares_column(run[0]):
                versions = 0
            for cell in run:
                versions += cell.shares_column(last)

    def next_expiry_micros(self, cells: list[Cell], every_version: bool = False) -> int | None:
        """When one of these visible cells will next age out: the newest of some column, or else any version."""
        earliest: i64 = MAX_TIMESTAMP
        newer: i64 = 0
        previous: Cell | None = None
        for cell in cells:
            newer = newer + 1 if previous is not None and previous.shares_column(cell) else 0
            if every_version or newer == 0:
                earliest = min(earliest, _expiry_micros(self._terms.get(cell.family, _NO_TERMS), cell, newer))
            previous = cell
        return None if earliest == MAX_TIMESTAMP else int(earliest)


def _expiry_micros(terms: list[Term], cell: Cell, newer_versions: i64) -> i64:
    """The first moment at which a cell is garbage."""
    expiry: i64 = MAX_TIMESTAMP
    for term in terms:
        if newer_versions >= term.newer_versions and cell.timestamp <= term.latest:
            if term.age_micros == 0:
                return 0
            if cell.timestamp < expiry - term.age_micros:
                expiry = cell.timestamp + term.age_micros + 1
    return expiry
