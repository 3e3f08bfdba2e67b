"""Choose how one table is read: by a single path, or by a union of seeks."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from placemat.runtime.fibers import checkpoint
from placemat.sql.analysis.typed import (
    Constant,
    Expr,
    Filter,
    Relation,
    Scan,
    SetOperation,
    SortKey,
    filtered,
    free_slots,
    local_slots,
)
from placemat.sql.catalog import KeyPart, ScanRequest
from placemat.sql.planning.constraints import Conditions
from placemat.sql.planning.disjunctions import split_by_arm
from placemat.sql.planning.equalities import equated
from placemat.sql.planning.estimates import FILTER_SHARE, Estimates
from placemat.sql.planning.physical import PathScan, Test
from placemat.sql.planning.rewrites import has_subquery

SUBQUERY_COST = 40
"""In rows scanned, of starting a scan."""
_MAX_SPLIT_ORS = 4
_DISTANCE_WEIGHT = 10
"""A join that leaves its placement also fails when another is down, so it must be much faster to be worth it."""
_GUESSED_LIMIT = 10
_GUESSED_ROWS_PER_KEY = 2
"""Tables with no statistics are all taken to be of one size, so a row of one can have few matches in another."""


class Wish(Struct, frozen=True):
    order: tuple[SortKey, ...] = ()
    rows: Expr | None = None


class Placed(Struct, frozen=True):
    relation: Relation
    rows: float
    """An estimate of how many it yields."""
    ordered: bool = False
    """Whether they come as wished. Any order grants an empty wish, so this says nothing of another."""
    rows_read: float = 0
    """For a table, the cost of reading it, in rows. Any other relation costs the same whichever way it is joined."""
    trip_cost: float = 0
    """The greatest of its paths'."""


class Scans:
    """Without `seeks`, each table is read whole."""

    def __init__(self, estimates: Estimates, *, seeks: bool) -> None:
        self._estimates = estimates
        self._seeks = seeks

    def read(self, scan: Scan, conditions: Sequence[Expr], wish: Wish) -> Placed:
        whole = self.by_one_path(scan, conditions, wish)
        return (self._seeks and self._union_of_seeks(scan, conditions, whole, wish)) or whole

    def by_one_path(self, scan: Scan, conditions: Sequence[Expr], wish: Wish, lookup: Test | None = None) -> Placed:
        sample = self._estimates.meet(scan)
        known = Conditions(scan, conditions, lookup, sample is not None)
        if not self._seeks:
            path = scan.table.choose_path(ScanRequest(scan.reads, not_null=known.not_null, for_update=scan.for_update))
            whole = PathScan(scan.slots, scan.reads, scan.table, path, None, False, None, scan.arguments)
            return Placed(filtered(whole, conditions), path.rows)
        order = _key_order(scan, wish.order, known.not_null)
        limited = wish.rows is not None and order is not None
        request = ScanRequest(scan.reads, known.constraints, known.not_null, order or (), limited, scan.for_update)
        path = scan.table.choose_path(request)
        direction = 0 if order is None else request.direction(path.order)
        ordered = direction == 1 or (direction == -1 and path.reversible)
        seek, remaining = known.split(path)
        hint = wish.rows if ordered else None
        reverse = ordered and direction == -1
        rows = path_rows = min(path.rows, _GUESSED_ROWS_PER_KEY) if lookup and sample is None else path.rows
        runs = path_rows / path.rows if path.rows else 1
        sieve = None if path.sieve is None else known.sieve(path.sieve)
        placed = PathScan(scan.slots, scan.reads, scan.table, path, seek, reverse, hint, scan.arguments, runs, sieve)
        if remaining and sample is None:
            rows *= FILTER_SHARE
        elif remaining and sample is not None:
            rows = self._estimates.filtered_rows(scan, sample, conditions, lookup, rows)
        rows_read, trip_cost = path_rows * path.row_cost, path.trip_cost * _DISTANCE_WEIGHT
        return Placed(filtered(placed, remaining), max(rows, 1), ordered, rows_read, trip_cost)

    def _union_of_seeks(self, scan: Scan, conditions: Sequence[Expr], whole: Placed, wish: Wish) -> Placed | None:
        """Read each arm of an OR, as in `id = 1 OR name = 'a'`, by a path of its own, if that is cheaper."""
        if whole.rows_read < 2 * SUBQUERY_COST or any(map(has_subquery, conditions)):
            return None
        for copies in islice(split_by_arm(conditions), _MAX_SPLIT_ORS):
            arms = []
            for copy in copies:
                checkpoint()
                arms.append(self.by_one_path(scan, copy, Wish() if wish.order else wish))
            rows, trip_cost = sum(arm.rows for arm in arms), max(arm.trip_cost for arm in arms)
            # A union is in no order, so a LIMIT stops it early only if none is wished for.
            share = 1.0 if wish.rows is None else min(needed_rows(wish.rows) / rows, 1)
            rows_read = sum(SUBQUERY_COST + arm.rows_read * (1 if wish.order else share) for arm in arms)
            whole_cost = whole.rows_read * (share if whole.ordered or not wish.order else 1) + whole.trip_cost
            paths = {each.path.name for arm in arms for each in path_scans(arm.relation)}
            if len(paths) > 1 and rows_read + trip_cost < whole_cost and not _is_hashed_once(whole.relation):
                operands = tuple(arm.relation for arm in arms)
                union = SetOperation(scan.slots, "UNION", operands, (scan.slots,) * len(arms))
                return Placed(union, rows, False, rows_read, trip_cost)
        return None


def needed_rows(limit: Expr) -> float:
    """How many rows of a join a LIMIT is taken to need, given that some may yet be dropped above it."""
    return float(limit.value if isinstance(limit, Constant) else _GUESSED_LIMIT) / FILTER_SHARE


def _is_hashed_once(scanned: Relation) -> bool:
    """Whether `hash_correlated_filters` will spare a subquery from reading this again for each outer row."""
    if not isinstance(scanned, Filter) or free_slots(scanned.input):
        return False
    own = local_slots(scanned)
    sides = [(free_slots(key), free_slots(value)) for each in scanned.conditions for key, value in equated(each)]
    return any(inner and inner <= own and outer and not outer & own for inner, outer in sides)


def path_scans(scanned: Relation) -> list[PathScan]:
    if isinstance(scanned, PathScan):
        return [scanned]
    return [each for below in scanned.inputs for each in path_scans(below)]


def repeated(scanned: Relation, runs: float) -> Relation:
    if isinstance(scanned, Filter):
        return replace(scanned, input=repeated(scanned.input, runs))
    if isinstance(scanned, SetOperation):
        return replace(scanned, operands=tuple(repeated(each, runs) for each in scanned.operands))
    assert isinstance(scanned, PathScan)
    return replace(scanned, runs=scanned.runs * max(runs, 1))


def column_of(scan: Scan, value: Expr) -> int | None:
    read = scan.reads[scan.slots.index(value)] if value in scan.slots else None
    return read.column if read and read.entry is None else None


def _key_order(scan: Scan, order: Sequence[SortKey], not_null: frozenset[int]) -> tuple[KeyPart, ...] | None:
    """Restate an order in a table's columns, or return None if no path could have it."""
    parts: dict[int, KeyPart] = {}
    for key in order:
        column = column_of(scan, key.slot)
        if column is None or key.nan_is_greatest:
            return None
        may_be_null = scan.table.columns[column].nullable and column not in not_null
        parts.setdefault(column, KeyPart(column, key.descending, may_be_null and key.nulls_first == key.descending))
    return tuple(parts.values())
