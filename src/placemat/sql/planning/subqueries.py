"""Correlated EXISTS and IN as joins, which can then be done a batch of rows at a time.

    WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.n > 1)        a SEMI JOIN b ON b.k = a.k AND b.n > 1

An IN whose subquery is not correlated stays as it is: its values are found once, and may then be sought. So does a
subquery of more than one table, which as a join's side could not seek the outer row's key. For many outer rows, the
choice of paths may yet have its tables joined once: see `uncorrelated`.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    Compute,
    Expr,
    Filter,
    In,
    Join,
    Limit,
    Relation,
    Scan,
    Slot,
    Slots,
    Subquery,
    Term,
    filtered,
    free_slots,
    is_volatile,
    local_slots,
    rewrite,
)
from placemat.sql.planning.disjunctions import keys_by_arm
from placemat.sql.planning.equalities import equality, equated
from placemat.sql.planning.rewrites import Output, has_subquery
from placemat.sql.planning.screens import may_fail

_MAX_JOINS = 8
"""For one filter. Each deepens the tree, which a subquery does not."""


def join_subqueries(root: Output, _: Slots) -> Any:
    def join(term: Term) -> Term:
        if not isinstance(term, Filter):
            return term
        joins: list[tuple[str, Relation, tuple[Expr, ...]]] = []
        before: list[Expr] = []
        after: list[Expr] = []
        for condition in term.conditions:
            if len(joins) < _MAX_JOINS and (found := _as_join(condition, term.input)):
                joins.append(found)
            else:
                (after if joins else before).append(condition)
        relation = filtered(term.input, before)
        for kind, right, conditions in joins:
            relation = Join(kind, relation, right, conditions)
        return filtered(relation, after)

    return rewrite(root, join)


def uncorrelated(join: Join) -> tuple[Join, tuple[Expr, ...]] | None:
    """Take the conditions on outer rows out of some inner joins, if one of them can be a key to their result."""
    own = local_slots(join)
    lifted: list[Expr] = []

    def kept(conditions: Sequence[Expr]) -> tuple[Expr, ...]:
        lifted.extend(condition for condition in conditions if free_slots(condition) - own)
        return tuple(condition for condition in conditions if not free_slots(condition) - own)

    def without_outer(relation: Relation) -> Relation:
        match relation:
            case Join(kind="INNER", method=None):
                left, right = map(without_outer, relation.inputs)
                return replace(relation, left=left, right=right, conditions=kept(relation.conditions))
            # What may fail must not meet the rows of other keys.
            case Filter(conditions=conditions) if not any(may_fail(condition, own) for condition in conditions):
                return filtered(relation.input, kept(conditions))
        return relation

    plain = without_outer(join)
    if free_slots(plain) or has_subquery(join) or is_volatile(join) or not isinstance(plain, Join):
        return None
    sides = [pair for condition in lifted for pair in equated(condition)]
    has_key = any(key in own and not free_slots(value) & own for key, value in sides if isinstance(key, Slot))
    return (plain, tuple(lifted)) if has_key and not _has_doubtful_link(plain, own) else None


def _has_doubtful_link(relation: Relation, own: set[Slot]) -> bool:
    return isinstance(relation, Join) and (
        any(may_fail(condition, own) for condition in relation.conditions)
        or any(_has_doubtful_link(side, own) for side in relation.inputs)
    )


def _as_join(condition: Expr, left: Relation) -> tuple[str, Relation, tuple[Expr, ...]] | None:
    negated = forms.arguments_of(condition, "NOT")
    match negated[0] if negated else condition:
        case Subquery(kind="EXISTS", relation=Limit(input=inner)):
            tested: tuple[Expr, Slot] | None = None
        # NOT IN is no anti-join: a NULL on either side makes it unknown.
        case In(arguments=(operand, Subquery(kind="ARRAY", relation=inner, outputs=(output,)))) if not negated:
            tested = operand, output
        case _:
            return None
    while isinstance(inner, Compute):
        inner = inner.input
    if not isinstance(inner, Filter) or not isinstance(inner.input, Scan):
        return None
    if free_slots(inner.input) or not free_slots(inner) or is_volatile(condition) or has_subquery(inner):
        return None
    conditions, own, outer = inner.conditions, local_slots(inner.input), local_slots(left)
    if tested:
        if tested[1] not in own or not tested[1].type.is_orderable or has_subquery(tested[0]):
            return None
        conditions += (equality(*tested),)
    joined = "ANTI" if negated else "SEMI", inner.input, conditions
    for each in conditions:
        for first, second in equated(each):
            if (used := free_slots(first)) & outer and not used & own and {*free_slots(second)} <= own:
                return joined
    return joined if keys_by_arm(conditions, outer, own) else None
