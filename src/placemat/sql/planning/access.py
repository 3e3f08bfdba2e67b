"""Choose how each join is done, and have `scans` choose how each table is read.

A wish for an order, and the size of any LIMIT, travel down through the relations that keep their input's order. If they
reach a scan whose path grants the wish, the sort above is dropped. Estimates of rows travel back up, to decide between
reading the whole right side of a join and looking up only the keys that the left side has.

Distance counts too. A call pays for each site once, so a join costs the longer of its two sides' trips.

The estimates rest on each table's statistics, if it has any (see `estimates`).

Runs of inner joins are first put in the order that `join_order` picks. The two sides of one may still change places.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    ONE_ROW,
    Aggregation,
    Compute,
    Constant,
    Expr,
    Fence,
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
    children,
    free_slots,
    local_slots,
    map_children,
    walk,
)
from placemat.sql.planning.disjunctions import keys_by_arm
from placemat.sql.planning.equalities import equality, join_keys
from placemat.sql.planning.estimates import FILTER_SHARE, Estimates
from placemat.sql.planning.join_order import Outcome, best_outcome, flattened, reorder
from placemat.sql.planning.physical import HashJoin, Test, tests_in
from placemat.sql.planning.rewrites import Output, as_scan, has_subquery
from placemat.sql.planning.scans import SUBQUERY_COST, Placed, Scans, Wish, column_of, needed_rows, path_scans, repeated
from placemat.sql.planning.subqueries import uncorrelated
from placemat.sql.types import BOOL, INT64, Kind, array_of, struct_of

# What things cost, in rows scanned.
_GET_COST = 4
_RANGE_COST = 12
_SORT_COST = 2
_PAIR_COST = 0.25
"""Of trying a condition on a row of each side."""
_ARM_COST = 4
"""Of hashing a row, or finding its matches, once for each arm of an OR."""

_KINDS_WITH_NAN = (Kind.FLOAT32, Kind.FLOAT64, Kind.PG_NUMERIC)
"""A NaN wins both MIN and MAX, wherever it sorts."""
_UNKNOWN_ROWS = 1000.0


class _Lookup(Struct, frozen=True):
    """A table, as it is read for the keys in a slot. The estimates are for one key."""

    placed: Placed
    wanted_keys: Slot


class _Way(Struct, frozen=True):
    """One way to do a join."""

    streamed: Placed
    held: Placed
    pairs: list[tuple[Expr, Expr]]
    wanted_keys: Slot | None = None
    share: float = 1
    """Of the streamed side, what is read before a LIMIT is met."""
    sorting: float = 0
    """The cost of a sort that another way would save."""
    checked: tuple[Expr, ...] = ()
    """The equalities that are not among the pairs, as a lookup cannot seek them."""
    by_arm: bool = False
    """Whether the pairs are alternatives, as in `HashJoin`."""

    @property
    def trip_cost(self) -> float:
        return max(self.streamed.trip_cost, self.held.trip_cost)

    def cost(self) -> float:
        """Count the rows that are read from tables or hashed, and the distance."""
        holding = self.held.rows_read + self.held.rows * (_ARM_COST if self.by_arm else 1)
        if self.wanted_keys:
            holding += _GET_COST if self.held.rows_read <= 1 else _RANGE_COST
            holding *= self.streamed.rows * self.share
        return self.streamed.rows_read * self.share + holding + self.sorting + self.trip_cost


def choose_paths(root: Output, slots: Slots) -> Any:
    return _Placer(slots, Estimates(tries_conditions=_has_join(root)), seeks=True).within(root)


def scan_everything(root: Output, slots: Slots) -> Any:
    """Stand in for `choose_paths` with no seeks, orders or lookups, as the measure of what those must return."""
    return _Placer(slots, Estimates(tries_conditions=False), seeks=False).within(root)


class _Placer:
    def __init__(self, slots: Slots, estimates: Estimates, *, seeks: bool) -> None:
        self._slots = slots
        self._seeks = seeks
        self._placed: dict[int, tuple[Relation, Placed]] = {}
        """By `id`, what was placed with no wish. Ordering joins asks for the same relations as doing them."""
        self._lookups: dict[tuple[int, tuple[Expr, ...]], tuple[Relation, _Lookup | None]] = {}
        self._join_keys: dict[tuple[int, ...], tuple[Sequence[Expr], list[tuple[Expr, Expr]], tuple[Expr, ...]]] = {}
        self._estimates = estimates
        self._scans = Scans(estimates, seeks=seeks)
        self._runs = 1.0
        """An estimate of how often the subquery that is being placed runs, if it is correlated."""

    def within(self, term: Term) -> Term:
        """Place each relation that is inside the term."""
        return self._place(term, Wish()).relation if isinstance(term, Relation) else map_children(term, self.within)

    def _with_subqueries(self, relation: Relation) -> Relation:
        """Place those in the relation's own expressions."""
        runs, own = self._runs, [part for part in children(relation) if not isinstance(part, Relation)]
        if self._seeks and any(map(_has_join, own)):
            self._runs *= self._rows_met(relation)
        placed = map_children(relation, lambda part: part if isinstance(part, Relation) else self.within(part))
        self._runs = runs
        return placed

    def _rows_met(self, relation: Relation) -> float:
        """Estimate for how many rows a relation works out its subqueries. A join may do so for just one side's."""
        if isinstance(relation, Filter) and isinstance(relation.input, Scan):
            plain = [condition for condition in relation.conditions if not has_subquery(condition)]
            return self._scans.by_one_path(relation.input, plain, Wish()).rows
        return min((self._place(each, Wish()).rows for each in relation.inputs), default=1)

    def _joined_once(self, join: Join) -> Placed | None:
        """Join a subquery's tables for all outer rows at once, if that is cheaper. A later pass hashes the result."""
        if len(flattened(join)[0]) < 2 or (found := uncorrelated(join)) is None:
            return None
        plain, conditions = found
        each, once = (best_outcome(tree, self._start, self._extend) for tree in (join, plain))
        if once.cost() + once.rows >= (each.work + SUBQUERY_COST) * self._runs + each.trip_cost:
            return None
        placed = self._place(plain, Wish())
        return Placed(Filter(placed.relation, conditions), each.rows, trip_cost=placed.trip_cost)

    def _place(self, relation: Relation, wish: Wish) -> Placed:
        if wish.order or wish.rows:
            return self._place_afresh(relation, wish)
        if id(relation) not in self._placed:
            self._placed[id(relation)] = relation, self._place_afresh(relation, wish)
        return self._placed[id(relation)][1]

    def _place_afresh(self, relation: Relation, wish: Wish) -> Placed:
        if isinstance(relation, Fence):
            return self._place(relation.input, wish)
        if self._seeks and isinstance(relation, Join):
            if self._runs > 1 and (shared := self._joined_once(relation)):
                return shared
            # The first table may yield its rows in order, and so let a LIMIT stop the whole join early.
            needed = None
            if wish.order and wish.rows and _leads_order(relation, wish.order[0].slot):
                needed = needed_rows(wish.rows)
            relation = reorder(relation, self._start, self._extend, needed)
        relation = self._with_subqueries(relation)
        if scanned := as_scan(relation):
            return self._scans.read(*scanned, wish)
        if isinstance(relation, Step):
            return self._step(relation, wish)
        if isinstance(relation, Join):
            return self._join(relation, wish)
        if isinstance(relation, SetOperation):
            operands = [self._place(operand, Wish()) for operand in relation.operands]
            placed = replace(relation, operands=tuple(operand.relation for operand in operands))
            trip_cost = max(operand.trip_cost for operand in operands)
            return Placed(placed, sum(operand.rows for operand in operands), trip_cost=trip_cost)
        return Placed(relation, len(relation.rows) if isinstance(relation, Values) else _UNKNOWN_ROWS)

    def _step(self, step: Step, wish: Wish) -> Placed:
        if self._seeks and isinstance(step, Group) and (first := self._first_row(step)):
            return Placed(replace(step, input=first), 1)
        keeps_order = isinstance(step, Filter | Compute | Unnest) or (isinstance(step, Group) and step.is_distinct)
        if isinstance(step, Limit):
            wish = Wish((), step.stop)
        elif isinstance(step, Sort):
            wish = Wish(step.keys, wish.rows)
        elif not keeps_order:
            wish = Wish()
        below = self._place(step.input, wish)
        rows = below.rows
        match step:
            case Sort() if below.ordered:
                return Placed(below.relation, rows, trip_cost=below.trip_cost)
            case Limit(stop=Constant(value=stop)):
                rows = min(rows, stop)
            case Group(keys=()):
                rows = 1
            case Group():
                rows = min(rows, self._estimates.distinct(step.keys) or rows)
            case Filter():
                rows *= FILTER_SHARE
            case Unnest():
                rows *= 10
        return Placed(replace(step, input=below.relation), rows, keeps_order and below.ordered, 0, below.trip_cost)

    def _first_row(self, group: Group) -> Relation | None:
        """For a MIN or a MAX that a path has in order, read just one row."""
        match group:
            case Group(
                keys=(),
                aggregations=(Aggregation(name="MIN" | "MAX" as name, modifiers=()),),
                input=Compute(values=(Slot() as slot,)) as copy,
            ) if slot.type.kind not in _KINDS_WITH_NAN and (scanned := _plain_scan(copy.input)):
                one, present = Constant(INT64, 1), forms.negation(forms.is_(slot, None))
                wish = Wish((SortKey(slot, name == "MAX", name == "MIN"),), one)
                if (placed := self._scans.by_one_path(scanned[0], [*scanned[1], present], wish)).ordered:
                    return replace(copy, input=Limit(placed.relation, one))
        return None

    # Joins

    def _join(self, join: Join, wish: Wish) -> Placed:
        wish = Wish() if join.kind == "FULL" else wish
        left, right = self._place(join.left, wish), self._place(join.right, Wish())
        pairs, conditions = join_keys(join.conditions, local_slots(join.right), local_slots(join.left))
        by_arm = False
        if self._seeks and not pairs:
            pairs = keys_by_arm(conditions, local_slots(join.left), local_slots(join.right))
            by_arm, applied = bool(pairs), self._applied(join, left, right)
            if applied and not (by_arm and (left.rows + right.rows) * _ARM_COST < applied.rows_read):
                return replace(applied, rows_read=0)
        ways = [_Way(left, right, pairs, by_arm=by_arm)]
        yielded = self._joined_rows(ways[0], right.rows, conditions) if join.kind == "INNER" else left.rows
        if wish.rows is not None and (left.ordered or not wish.order):
            ways = [replace(ways[0], share=min(needed_rows(wish.rows) / max(yielded, 1), 1))]
        if join.kind == "INNER":
            swapped = [(second, first) for first, second in pairs]
            sorting = yielded * _SORT_COST if wish.order and left.ordered else 0
            ways.append(_Way(right, self._place(join.left, Wish()), swapped, sorting=sorting, by_arm=by_arm))
        if self._seeks and join.kind != "FULL" and join.method != "HASH_JOIN" and not by_arm:
            lookups = list(filter(None, map(self._as_lookup, ways, (join.right, join.left))))
            ways = lookups if lookups and join.method == "APPLY_JOIN" else ways + lookups
        way = min(ways, key=_Way.cost)
        rows = self._joined_rows(way, (right if way.streamed is left else left).rows, conditions)
        rows = {"INNER": rows, "SEMI": min(rows, left.rows), "ANTI": left.rows / 2}.get(join.kind, max(rows, left.rows))
        ordered = join.kind != "FULL" and way.streamed is left and left.ordered
        if join.kind in ("SEMI", "ANTI") and self._seeks and (test := self._row_by_row(join, way)):
            return Placed(Filter(left.relation, (test,)), rows, ordered, trip_cost=way.trip_cost)
        return Placed(self._hash_join(join.kind, way, conditions), rows, ordered, trip_cost=way.trip_cost)

    def _hash_join(self, kind: str, way: _Way, conditions: tuple[Expr, ...]) -> HashJoin:
        streamed, left_keys = self._slots.compute(way.streamed.relation, [pair[0] for pair in way.pairs])
        held = repeated(way.held.relation, way.streamed.rows * way.share) if way.wanted_keys else way.held.relation
        held, right_keys = self._slots.compute(held, [pair[1] for pair in way.pairs])
        conditions = way.checked + conditions
        return HashJoin(kind, streamed, held, left_keys, right_keys, conditions, way.wanted_keys, by_arm=way.by_arm)

    def _applied(self, join: Join, left: Placed, right: Placed) -> Placed | None:
        """Seek for each row of one side, as for `b.k BETWEEN a.x AND a.y`. `rows_read` is the cost of the seeks."""
        sides = [(left, right, join.right), (right, left, join.left)][: {"INNER": 2, "LEFT": 1}.get(join.kind, 0)]
        for streamed, held, table in sides if join.method != "HASH_JOIN" else ():
            if (scanned := _plain_scan(table)) is None or held.rows * _PAIR_COST < SUBQUERY_COST:
                continue
            scan, own = scanned
            # A condition on the other side alone may guard a seek's values, and not every guard can go with them.
            if any(free_slots(condition).isdisjoint(scan.slots) for condition in join.conditions):
                continue
            matches, outer = self._scans.read(scan, [*own, *join.conditions], Wish()), local_slots(streamed.relation)
            seeks = [tests_in(each.seek) if each.seek else [] for each in path_scans(matches.relation)]
            bounds = min(sum(bool(free_slots(test) & outer) for test in tests) for tests in seeks)
            # Nothing is known of a range between two columns, but it is seldom wide.
            if bounds > 1 or (bounds and matches.rows_read < held.rows * _PAIR_COST):
                inner = repeated(matches.relation, streamed.rows)
                placed = HashJoin(join.kind, streamed.relation, inner, (), (), (), is_applied=True)
                trip_cost = max(streamed.trip_cost, matches.trip_cost)
                rows, cost = (
                    streamed.rows * max(matches.rows * FILTER_SHARE, 1),
                    streamed.rows * len(seeks) * SUBQUERY_COST,
                )
                return Placed(placed, rows, streamed is left and left.ordered, cost, trip_cost)
        return None

    def _row_by_row(self, join: Join, best: _Way) -> Expr | None:
        """Return a subquery, if that is cheaper. It stops at a row's first match, and can seek on any condition."""
        if (scanned := as_scan(join.right)) is None:
            return None
        (scan, own), one = scanned, Constant(INT64, 1)
        matches, left = self._scans.read(scan, [*own, *join.conditions], Wish((), one)), best.streamed
        cost = left.rows_read + left.rows * (SUBQUERY_COST + matches.rows_read / matches.rows)
        if cost * best.share + max(left.trip_cost, matches.trip_cost) >= best.cost():
            return None
        first = Limit(repeated(matches.relation, left.rows * best.share), one)
        return forms.negation(Subquery(BOOL, "EXISTS", first, ()), join.kind == "ANTI")

    def _joined_rows(self, way: _Way, held_rows: float, conditions: Sequence[Expr]) -> float:
        """`held_rows` are those of the whole side, even if only some are looked up."""
        if way.by_arm:
            return max(way.streamed.rows, held_rows)
        rows = self._estimates.joined_rows(way.streamed.rows, held_rows, way.pairs)
        if rows is None:
            rows = way.streamed.rows * way.held.rows if way.wanted_keys else max(way.streamed.rows, held_rows)
        return max(rows * FILTER_SHARE, 1) if conditions else rows

    def _start(self, relation: Relation) -> Outcome:
        placed = self._place(relation, Wish())
        return Outcome(placed.rows_read, placed.rows, placed.trip_cost)

    def _extend(self, so_far: Outcome, relation: Relation, on: Sequence[Expr]) -> Outcome:
        """Estimate a join whose left side has yet to be placed."""
        left, right = Placed(ONE_ROW, so_far.rows, trip_cost=so_far.trip_cost), self._place(relation, Wish())
        if (key := (id(relation), *map(id, on))) not in self._join_keys:
            self._join_keys[key] = on, *join_keys(on, local_slots(relation))
        _, pairs, conditions = self._join_keys[key]
        ways = [_Way(left, right, pairs), _Way(right, left, [(second, first) for first, second in pairs])]
        way = min(filter(None, [*ways, self._as_lookup(ways[0], relation)]), key=_Way.cost)
        joined = self._joined_rows(way, (right if way.streamed is left else left).rows, conditions)
        return Outcome(so_far.work + way.cost() - way.trip_cost + joined, joined, way.trip_cost)

    def _as_lookup(self, way: _Way, held: Relation) -> _Way | None:
        """Seek the held side by the streamed side's keys, if it is a table and has a path for that."""
        pairs = [pair for pair in way.pairs if isinstance(pair[1], Slot)]
        if not (keys := tuple(pair[1] for pair in pairs)):
            return None
        if (id(held), keys) not in self._lookups:
            self._lookups[id(held), keys] = held, self._lookup(held, keys)
        _, found = self._lookups[id(held), keys]
        if found is None:
            return None
        checked = tuple(equality(*pair) for pair in way.pairs if not isinstance(pair[1], Slot))
        return replace(way, held=found.placed, pairs=pairs, wanted_keys=found.wanted_keys, checked=checked)

    def _lookup(self, held: Relation, keys: Sequence[Expr]) -> _Lookup | None:
        if (scanned := _plain_scan(held)) is None:
            return None
        scan, conditions = scanned
        columns = tuple(column for key in keys if (column := column_of(scan, key)) is not None)
        if len(set(columns)) < len(keys):
            return None
        element = struct_of(("", key.type) for key in keys) if keys[1:] else keys[0].type
        wanted = self._slots.new(array_of(element), "keys")
        placed = self._scans.by_one_path(scan, conditions, Wish(), Test(columns, "IN", wanted))
        # If it does not seek on the keys, it would repeat the same scan for every batch.
        return _Lookup(placed, wanted) if wanted in free_slots(placed.relation) else None


def _has_join(term: Term) -> bool:
    return any(isinstance(part, Join) for part in walk(term))


def _leads_order(relation: Relation, slot: Slot) -> bool:
    return _leads_order(relation.left, slot) if isinstance(relation, Join) else slot in local_slots(relation)


def _plain_scan(relation: Relation) -> tuple[Scan, Sequence[Expr]] | None:
    """One with no subquery to place, so that it can be tried in several ways."""
    scanned = as_scan(relation)
    return None if scanned is None or has_subquery(relation) else scanned
