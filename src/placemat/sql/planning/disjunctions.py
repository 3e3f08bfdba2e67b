"""Getting keys out of an OR: conditions that all its arms imply, or else a key for each arm.

    (a.k = b.k AND a.n = 1 AND b.n = 2) OR (a.k = b.k AND a.n = 3 AND b.n = 4)

has `a.k = b.k` in each arm, and implies `a.n = 1 OR a.n = 3`, and likewise for b. So the join has a key, and
each table a filter.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    Expr,
    Filter,
    Join,
    Logical,
    Relation,
    Slot,
    Slots,
    Term,
    conjuncts,
    free_slots,
    is_volatile,
    local_slots,
    rewrite,
)
from placemat.sql.planning.equalities import equated
from placemat.sql.planning.rewrites import Output, has_subquery
from placemat.sql.planning.screens import cannot_fail, may_fail, screen
from placemat.sql.types import BOOL

_MAX_PARTS = 256
"""Of one OR. They are compared with each other."""
_MAX_SEPARATE_ARMS = 8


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


def keys_by_arm(conditions: Sequence[Expr], left: set[Slot], right: set[Slot]) -> list[tuple[Expr, Expr]]:
    """For `a.x = b.x OR a.y = b.y`, return the columns that each arm equates. A match is equal in some pair."""
    for condition in conditions:
        pairs = [pair for arm in _few_arms(condition) if (pair := _equal_columns(arm, left, right))]
        if pairs and len(pairs) == len(_few_arms(condition)):
            return pairs
    return []


def split_by_arm(conditions: Sequence[Expr]) -> Iterator[list[list[Expr]]]:
    """For each OR, yield the conditions once for each arm. A row that met them meets just one of the copies."""
    for at, condition in enumerate(conditions):
        if (arms := _few_arms(condition)) and cannot_fail(condition):
            unmet = [forms.negation(forms.is_(arm, True)) for arm in arms]
            yield [
                [*conditions[:at], *conjuncts(arm), *unmet[:number], *conditions[at + 1 :]]
                for number, arm in enumerate(arms)
            ]


def _few_arms(condition: Expr) -> Sequence[Expr]:
    if isinstance(condition, Logical) and condition.operator == "OR" and len(condition.arguments) <= _MAX_SEPARATE_ARMS:
        return () if has_subquery(condition) or is_volatile(condition) else condition.arguments
    return ()


def _equal_columns(arm: Expr, left: set[Slot], right: set[Slot]) -> tuple[Expr, Expr] | None:
    sides = (pair for part in conjuncts(arm) for pair in equated(part))
    return next(
        ((a, b) for a, b in sides if isinstance(a, Slot) and isinstance(b, Slot) and a in left and b in right), None
    )


def _tables(relation: Relation) -> list[Relation]:
    return [*_tables(relation.left), *_tables(relation.right)] if isinstance(relation, Join) else [relation]


def _any_of(arms: Sequence[tuple[Expr, ...]]) -> Expr:
    return Logical(BOOL, tuple(Logical(BOOL, arm, "AND") if arm[1:] else arm[0] for arm in arms), "OR")
