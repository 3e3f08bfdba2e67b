"""The order of inner joins: greedily, from the smallest relation along the conditions."""

from collections.abc import Callable

from placemat.sql.analysis.typed import Expr, Join, Relation, free_slots, is_volatile, local_slots
from placemat.sql.planning.rewrites import equated


def reorder(join: Join, estimate_rows: Callable[[Relation], float], *, keep_first: bool) -> Relation:
    """Return a tree that leans left, in which no cross product comes before a join that has a condition."""
    relations: list[Relation] = []
    conditions: list[Expr] = []
    _flatten(join, relations, conditions)
    if len(relations) < 3:
        return join
    rows = [estimate_rows(relation) for relation in relations]
    slots = [local_slots(relation) for relation in relations]
    pending = [
        (condition, {n for n, own in enumerate(slots) if own & used})
        for condition, used in zip(conditions, map(free_slots, conditions), strict=True)
    ]
    first = 0 if keep_first else rows.index(min(rows))
    result, joined = relations[first], {first}

    def cost(candidate: int) -> tuple[bool, bool, float]:
        links = [condition for condition, needs in pending if needs - joined == {candidate} and len(needs) > 1]
        return not any(map(equated, links)), not links, rows[candidate]

    while len(joined) < len(relations):
        joined.add(chosen := min((n for n in range(len(relations)) if n not in joined), key=cost))
        ready = tuple(condition for condition, needs in pending if needs <= joined)
        pending = [(condition, needs) for condition, needs in pending if not needs <= joined]
        result = Join("INNER", result, relations[chosen], ready, nested_for_good=True)
    return result


def _flatten(relation: Relation, relations: list[Relation], conditions: list[Expr]) -> None:
    match relation:
        case Join(kind="INNER", method=None, nested_for_good=False) if not any(map(is_volatile, relation.conditions)):
            _flatten(relation.left, relations, conditions)
            _flatten(relation.right, relations, conditions)
            conditions += relation.conditions
        case _:
            relations.append(relation)
