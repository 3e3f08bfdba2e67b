"""Drawing conditions out of an OR over joined tables, so that they can be a join's key or move to their table.

    (a.k = b.k AND a.n = 1 AND b.n = 2) OR (a.k = b.k AND a.n = 3 AND b.n = 4)

has `a.k = b.k` in each arm, and implies `a.n = 1 OR a.n = 3`, and likewise for b.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from placemat.sql.analysis.typed import (
    Case,
    Constant,
    Expr,
    Filter,
    Join,
    Logical,
    Relation,
    Slot,
    Slots,
    Term,
    Unnest,
    conjuncts,
    free_slots,
    is_volatile,
    local_slots,
    rewrite,
)
from placemat.sql.planning.equalities import equality, equated
from placemat.sql.planning.rewrites import Output, has_subquery
from placemat.sql.planning.screens import may_fail, screen
from placemat.sql.types import BOOL, INT64, array_of

_MAX_PARTS = 256
"""Of one OR. They are compared with each other."""
_MAX_KEYED_ARMS = 8


def factor_disjunctions(root: Output, _: Slots) -> Any:
    def factor(term: Term) -> Term:
        join = term.input if isinstance(term, Filter) else term
        if isinstance(term, Filter | Join) and isinstance(join, Join):
            return replace(term, conditions=tuple(part for each in term.conditions for part in _factors(each, join)))
        return term

    return rewrite(root, factor)


def _factors(condition: Expr, join: Join) -> Iterator[Expr]:
    arms = []
    if isinstance(condition, Logical) and condition.operator == "OR":
        arms = list(map(conjuncts, condition.arguments))
    if not 0 < sum(map(len, arms)) <= _MAX_PARTS or is_volatile(condition) or has_subquery(condition):
        yield condition
        return
    # Only the very first part is sure to be worked out for every row.
    slots = local_slots(join)
    shared = [part for part in arms[0] if all(part in arm for arm in arms)]
    common = [part for part in shared if part is arms[0][0] or not may_fail(part, slots)]
    yield from common
    arms = [tuple(part for part in arm if part not in common) for arm in arms]
    if not all(arms):
        return
    for own in map(local_slots, _tables(join)):
        shares = [tuple(part for part in arm if (used := free_slots(part)) and used <= own) for arm in arms]
        if all(shares) and shares != arms:
            yield screen(implied) if may_fail(implied := _any_of(shares), own) else implied
    yield _any_of(arms)


def keyed_by_arm(join: Join, slots: Slots) -> Join | None:
    """Return an inner join with a key for the matches of `a.x = b.x OR a.y = b.y`, so that not every pair is tried.

    Each row of both sides is taken once for each arm, with that arm's number and column as its key. A pair that meets
    several arms counts only for the first.
    """
    for condition in join.conditions:
        if not (isinstance(condition, Logical) and condition.operator == "OR") or has_subquery(condition):
            continue
        arms, left, right = condition.arguments, local_slots(join.left), local_slots(join.right)
        pairs = [pair for arm in arms[:_MAX_KEYED_ARMS] if (pair := _equal_columns(arm, left, right))]
        if len(pairs) < len(arms) or len({first.type for first, _ in pairs}) > 1 or is_volatile(condition):
            continue
        numbers = Constant(array_of(INT64), list(range(len(arms))))
        sides = [Unnest(side, numbers, slots.new(INT64, "arm")) for side in join.inputs]
        keys = [_chosen(side.element, columns) for side, columns in zip(sides, zip(*pairs, strict=True), strict=True)]
        matches = [part for number, arm in enumerate(arms) for part in (arm, Constant(INT64, number))]
        is_first = equality(Case(INT64, (*matches, Constant(INT64, None))), sides[0].element)
        others = [is_first if each is condition else each for each in join.conditions]
        on = equality(sides[0].element, sides[1].element), equality(*keys), *others
        return Join("INNER", sides[0], sides[1], on)
    return None


def _equal_columns(arm: Expr, left: set[Slot], right: set[Slot]) -> tuple[Expr, Expr] | None:
    sides = (pair for part in conjuncts(arm) for pair in equated(part))
    return next(
        ((a, b) for a, b in sides if isinstance(a, Slot) and isinstance(b, Slot) and a in left and b in right), None
    )


def _chosen(number: Slot, values: Sequence[Expr]) -> Expr:
    arms = [part for at, value in enumerate(values[:-1]) for part in (equality(number, Constant(INT64, at)), value)]
    return Case(values[0].type, (*arms, values[-1]))


def _tables(relation: Relation) -> list[Relation]:
    return [*_tables(relation.left), *_tables(relation.right)] if isinstance(relation, Join) else [relation]


def _any_of(arms: Sequence[tuple[Expr, ...]]) -> Expr:
    return Logical(BOOL, tuple(Logical(BOOL, arm, "AND") if arm[1:] else arm[0] for arm in arms), "OR")
