"""Choose how each table is read, and how each join is done.

A wish for an order, and the size of any LIMIT, travel down through the relations that keep their input's order. If they
reach a scan whose path grants the wish, the sort above is dropped. Estimates of rows travel back up, to decide between
reading the whole right side of a join and looking up only the keys that the left side has.

Runs of inner joins are first put in the order that `join_order` picks. The two sides of one may still change places.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.analysis.typed import (
    Compute,
    Constant,
    Expr,
    Filter,
    Group,
    Join,
    Limit,
    Relation,
    Scan,
    SetOperation,
    Slot,
    Slots,
    Sort,
    SortKey,
    Step,
    Subquery,
    Term,
    Unnest,
    Values,
    filtered,
    free_slots,
    is_volatile,
    local_slots,
    map_children,
    walk,
)
from placemat.sql.catalog import KeyPart, ScanRequest
from placemat.sql.planning.constraints import Conditions
from placemat.sql.planning.join_order import reorder
from placemat.sql.planning.physical import HashJoin, PathScan, Test
from placemat.sql.planning.rewrites import Output, equated
from placemat.sql.types import array_of, struct_of

_SEEK_COST_IN_ROWS = 4
_FILTER_SELECTIVITY = 0.25
_UNKNOWN_ROWS = 1000.0


class _Wish(Struct, frozen=True):
    order: tuple[SortKey, ...] = ()
    rows: Expr | None = None


class _Placed(Struct, frozen=True):
    relation: Relation
    rows: float
    """An estimate of how many it yields."""
    ordered: bool = False
    """Whether they come as wished."""
    rows_read: float = 0
    """For a table, the estimate before its filter. Any other relation costs the same whichever way it is joined."""


class _Way(Struct, frozen=True):
    """One way to do a join."""

    streamed: _Placed
    held: _Placed
    pairs: list[tuple[Expr, Expr]]
    wanted_keys: Slot | None = None

    def cost(self) -> float:
        """Count the rows that are read from tables or hashed."""
        holding = self.held.rows_read + self.held.rows
        if self.wanted_keys:
            holding = self.streamed.rows * (holding + _SEEK_COST_IN_ROWS)
        return self.streamed.rows_read + holding


def choose_paths(root: Output, slots: Slots) -> Any:
    return _Placer(slots, seeks=True).within(root)


def scan_everything(root: Output, slots: Slots) -> Any:
    """Stand in for `choose_paths` with no seeks, orders or lookups, as the measure of what those must return."""
    return _Placer(slots, seeks=False).within(root)


class _Placer:
    def __init__(self, slots: Slots, *, seeks: bool) -> None:
        self._slots = slots
        self._seeks = seeks
        self._placed: dict[int, tuple[Relation, _Placed]] = {}
        """By `id`, what was placed with no wish. Ordering joins asks for the same relations as doing them."""

    def within(self, term: Term) -> Term:
        """Place each relation that is inside the term."""
        return self._place(term, _Wish()).relation if isinstance(term, Relation) else map_children(term, self.within)

    def _subqueries(self, part: Term) -> Term:
        return part if isinstance(part, Relation) else self.within(part)

    def _place(self, relation: Relation, wish: _Wish) -> _Placed:
        if wish.order or wish.rows:
            return self._place_afresh(relation, wish)
        if id(relation) not in self._placed:
            self._placed[id(relation)] = relation, self._place_afresh(relation, wish)
        return self._placed[id(relation)][1]

    def _place_afresh(self, relation: Relation, wish: _Wish) -> _Placed:
        if self._seeks and isinstance(relation, Join):
            # The first table may yield its rows in order, and so let a LIMIT stop the whole join early.
            keep_first = bool(wish.order and wish.rows) and _leads_order(relation, wish.order[0].slot)
            relation = reorder(relation, lambda part: self._place(part, _Wish()).rows, keep_first=keep_first)
        relation = map_children(relation, self._subqueries)
        if scanned := _as_scan(relation):
            return self._scan(*scanned, wish)
        if isinstance(relation, Step):
            return self._step(relation, wish)
        if isinstance(relation, Join):
            return self._join(relation, wish)
        if isinstance(relation, SetOperation):
            operands = [self._place(operand, _Wish()) for operand in relation.operands]
            placed = replace(relation, operands=tuple(operand.relation for operand in operands))
            return _Placed(placed, sum(operand.rows for operand in operands))
        return _Placed(relation, len(relation.rows) if isinstance(relation, Values) else _UNKNOWN_ROWS)

    def _step(self, step: Step, wish: _Wish) -> _Placed:
        keeps_order = isinstance(step, Filter | Compute | Unnest) or (isinstance(step, Group) and step.is_distinct)
        if isinstance(step, Limit):
            wish = _Wish((), step.stop)
        elif isinstance(step, Sort):
            wish = _Wish(step.keys, wish.rows)
        elif not keeps_order:
            wish = _Wish()
        below = self._place(step.input, wish)
        rows = below.rows
        match step:
            case Sort() if below.ordered:
                return _Placed(below.relation, rows)
            case Limit(stop=Constant(value=stop)):
                rows = min(rows, stop)
            case Group(keys=()):
                rows = 1
            case Filter():
                rows *= _FILTER_SELECTIVITY
            case Unnest():
                rows *= 10
        return _Placed(replace(step, input=below.relation), rows, keeps_order and below.ordered)

    # Scans

    def _scan(self, scan: Scan, conditions: Sequence[Expr], wish: _Wish, lookup: Test | None = None) -> _Placed:
        known = Conditions(scan, conditions, lookup)
        if not self._seeks:
            path = scan.table.choose_path(ScanRequest(scan.reads, not_null=known.not_null, for_update=scan.for_update))
            whole = PathScan(scan.slots, scan.reads, scan.table, path, None, False, None, scan.arguments)
            return _Placed(filtered(whole, conditions), path.rows)
        order = _key_order(scan, wish.order, known.not_null)
        limited = wish.rows is not None and order is not None
        request = ScanRequest(scan.reads, known.constraints, known.not_null, order or (), limited, scan.for_update)
        path = scan.table.choose_path(request)
        direction = 0 if order is None else request.direction(path.order)
        ordered = direction == 1 or (direction == -1 and path.reversible)
        seek, remaining = known.split(path)
        hint = wish.rows if ordered else None
        reverse = ordered and direction == -1
        placed = PathScan(scan.slots, scan.reads, scan.table, path, seek, reverse, hint, scan.arguments)
        rows = max(path.rows * (_FILTER_SELECTIVITY if remaining else 1), 1)
        return _Placed(filtered(placed, remaining), rows, ordered, path.rows)

    # Joins

    def _join(self, join: Join, wish: _Wish) -> _Placed:
        left = self._place(join.left, _Wish() if join.kind == "FULL" else wish)
        right = self._place(join.right, _Wish())
        pairs, conditions = _join_keys(join)
        ways = [_Way(left, right, pairs)]
        if join.kind == "INNER" and not (wish.order and left.ordered):
            ways.append(_Way(right, left, [(second, first) for first, second in pairs]))
        if self._seeks and join.kind != "FULL" and join.method != "HASH_JOIN":
            lookups = list(filter(None, map(self._as_lookup, ways, (join.right, join.left))))
            ways = lookups if lookups and join.method == "APPLY_JOIN" else ways + lookups
        way = min(ways, key=_Way.cost)
        streamed, left_keys = self._slots.compute(way.streamed.relation, [pair[0] for pair in way.pairs])
        held, right_keys = self._slots.compute(way.held.relation, [pair[1] for pair in way.pairs])
        placed = HashJoin(join.kind, streamed, held, left_keys, right_keys, conditions, way.wanted_keys)
        rows = way.streamed.rows * way.held.rows if way.wanted_keys or not pairs else max(left.rows, right.rows)
        return _Placed(placed, rows, join.kind != "FULL" and way.streamed is left and left.ordered)

    def _as_lookup(self, way: _Way, held: Relation) -> _Way | None:
        """Seek the held side by the streamed side's keys, if it is a table and has a path for that."""
        scanned = _as_scan(held)
        if scanned is None or not way.pairs or any(isinstance(term, Subquery) for term in walk(held)):
            return None
        scan, conditions = scanned
        keys = [pair[1] for pair in way.pairs]
        columns = tuple(column for key in keys if (column := _column_of(scan, key)) is not None)
        if len(set(columns)) < len(keys):
            return None
        element = struct_of(("", key.type) for key in keys) if keys[1:] else keys[0].type
        wanted = self._slots.new(array_of(element), "keys")
        lookup = Test(columns, "IN", wanted)
        placed = self._scan(scan, conditions, _Wish(), lookup)
        # If it does not seek on the keys, it would repeat the same scan for every batch.
        return _Way(way.streamed, placed, way.pairs, wanted) if wanted in free_slots(placed.relation) else None


def _leads_order(relation: Relation, slot: Slot) -> bool:
    return _leads_order(relation.left, slot) if isinstance(relation, Join) else slot in local_slots(relation)


def _as_scan(relation: Relation) -> tuple[Scan, Sequence[Expr]] | None:
    if isinstance(relation, Filter) and isinstance(relation.input, Scan):
        return relation.input, relation.conditions
    return (relation, ()) if isinstance(relation, Scan) else None


def _column_of(scan: Scan, value: Expr) -> int | None:
    read = scan.reads[scan.slots.index(value)] if value in scan.slots else None
    return read.column if read and read.entry is None else None


def _key_order(scan: Scan, order: Sequence[SortKey], not_null: frozenset[int]) -> tuple[KeyPart, ...] | None:
    """Restate an order in a table's columns, or return None if no path could have it."""
    parts: dict[int, KeyPart] = {}
    for key in order:
        column = _column_of(scan, key.slot)
        if column is None or key.nan_is_greatest:
            return None
        if key.nulls_first == key.descending and scan.table.columns[column].nullable and column not in not_null:
            return None
        parts.setdefault(column, KeyPart(column, key.descending))
    return tuple(parts.values())


def _join_keys(join: Join) -> tuple[list[tuple[Expr, Expr]], tuple[Expr, ...]]:
    """Return the pairs of left and right values that must be equal, and the other conditions."""
    left, right = local_slots(join.left), local_slots(join.right)
    pairs = []
    others = []
    for condition in join.conditions:
        for first, second in equated(condition):
            if not (free_slots(first) & right or free_slots(second) & left or is_volatile(condition)):
                pairs.append((first, second))
                break
        else:
            others.append(condition)
    return pairs, tuple(others)
