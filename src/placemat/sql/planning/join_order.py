"""The order of inner joins.

Orders grow by one relation at a time. Of those that have joined the same relations only the cheapest is worth going on
with, and of all those of one length only the best few are kept. So a few relations get the best order there is, and
twenty still take little time.

`a.k = b.k AND b.k = c.k` also lets a be joined to c. Each relation that is added needs one equality of such a chain.
"""

from collections.abc import Callable, Sequence
from itertools import chain, combinations

from msgspec import Struct

from placemat.sql.analysis.typed import Expr, Join, Relation, Slot, free_slots, is_volatile, local_slots
from placemat.sql.planning.equalities import equality, equated

_ORDERS_KEPT = 10
_MAX_CHAIN = 6
"""Every two columns of a chain make a condition."""


class Outcome(Struct, frozen=True):
    """Estimates of some joins, all in rows."""

    work: float
    rows: float
    trip_cost: float

    def cost(self, share: float = 1) -> float:
        """The distance is the same even if only a share of the work is done."""
        return self.work * share + self.trip_cost


Start = Callable[[Relation], Outcome]
Extend = Callable[[Outcome, Relation, Sequence[Expr]], Outcome]
"""Estimates some joins and one more, to a relation on some conditions."""


class _Order(Struct, frozen=True):
    tree: Relation
    joined: frozenset[int]
    outcome: Outcome


class _Chain(Struct, frozen=True):
    """Columns of three or more relations, one of each, that are all equal."""

    slots: list[Slot]

    def implies(self, condition: Expr) -> bool:
        return any(a != b and a in self.slots and b in self.slots for a, b in equated(condition))


def _chains(conditions: Sequence[Expr], slots: Sequence[set[Slot]]) -> list[_Chain]:
    owners = {slot: n for n, own in enumerate(slots) for slot in own}
    groups: list[list[Slot]] = []
    for condition in conditions:
        pair = [side for side, _ in equated(condition) if isinstance(side, Slot) and side in owners]
        if len(pair) == 2:
            met = [group for group in groups if pair[0] in group or pair[1] in group]
            groups = [group for group in groups if group not in met] + [list(dict.fromkeys(chain(*met, pair)))]
    return [_Chain(group) for group in groups if 2 < len(group) == len({owners[slot] for slot in group}) <= _MAX_CHAIN]


def reorder(join: Join, start: Start, extend: Extend, needed_rows: float | None) -> Relation:
    """Return a tree that leans left, in which no cross product comes before a join that has a condition.

    With `needed_rows`, the work stops after so many, provided that the first relation stays first.
    """
    relations, conditions = flattened(join)
    return join if len(relations) < 3 else _best_order(relations, conditions, start, extend, needed_rows).tree


def best_outcome(join: Join, start: Start, extend: Extend) -> Outcome:
    return _best_order(*flattened(join), start, extend, None).outcome


def _best_order(
    relations: list[Relation], conditions: list[Expr], start: Start, extend: Extend, needed_rows: float | None
) -> _Order:
    slots = [local_slots(relation) for relation in relations]
    chains = _chains(conditions, slots)
    conditions = conditions + [equality(*pair) for each in chains for pair in combinations(each.slots, 2)]
    needs = [{n for n, own in enumerate(slots) if own & used} for used in map(free_slots, conditions)]
    is_equality = [bool(equated(condition)) for condition in conditions]
    chain_of = [next((each for each in chains if each.implies(condition)), None) for condition in conditions]

    def one_link_each(ready: list[int]) -> list[int]:
        """Written equalities come first, and so are preferred."""
        firsts = {id(chain_of[at]): at for at in reversed(ready)}
        return [at for at in ready if chain_of[at] is None or firsts[id(chain_of[at])] == at]

    def successors(order: _Order) -> list[_Order]:
        ready: dict[int, list[int]] = {n: [] for n in range(len(relations)) if n not in order.joined}
        for at, needed in enumerate(needs):
            missing = needed - order.joined
            # A condition that needs no second relation goes into the first join, whichever that is.
            if len(missing) == 1 or (not missing and len(order.joined) == 1):
                for candidate in missing or ready:
                    ready[candidate].append(at)
        links = {n: [at for at in ready[n] if n in needs[at] and len(needs[at]) > 1] for n in ready}
        equal = [n for n in ready if any(is_equality[at] for at in links[n])]
        longer = []
        for n in equal or [n for n in ready if links[n]] or ready:
            on = tuple(conditions[at] for at in one_link_each(ready[n]))
            tree = Join("INNER", order.tree, relations[n], on, nested_for_good=True)
            longer.append(_Order(tree, order.joined | {n}, extend(order.outcome, relations[n], on)))
        return longer

    def cheapest(firsts: Sequence[Relation]) -> _Order:
        orders = [_Order(each, frozenset([n]), start(each)) for n, each in enumerate(firsts)]
        for _ in relations[1:]:
            best: dict[frozenset[int], _Order] = {}
            for order in sorted(chain.from_iterable(map(successors, orders)), key=lambda each: each.outcome.cost()):
                best.setdefault(order.joined, order)
            orders = list(best.values())[:_ORDERS_KEPT]
        return orders[0]

    free = cheapest(relations)
    if needed_rows is None:
        return free
    kept = cheapest(relations[:1])
    share = min(needed_rows / max(kept.outcome.rows, 1), 1)
    return kept if kept.outcome.cost(share) <= free.outcome.cost() else free


def flattened(join: Join) -> tuple[list[Relation], list[Expr]]:
    """Return the relations that may be joined in any order, and all their conditions."""
    relations: list[Relation] = []
    conditions: list[Expr] = []
    _flatten(join, relations, conditions)
    return relations, conditions


def _flatten(relation: Relation, relations: list[Relation], conditions: list[Expr]) -> None:
    match relation:
        case Join(kind="INNER", method=None, nested_for_good=False) if not any(map(is_volatile, relation.conditions)):
            _flatten(relation.left, relations, conditions)
            _flatten(relation.right, relations, conditions)
            conditions += relation.conditions
        case _:
            relations.append(relation)
