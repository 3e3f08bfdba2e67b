"""The conditions that a hash table can decide, and so can be a join's key.

A key also carries a given value across its join, so that both tables can seek it:

    parent JOIN child ON parent.home = child.home WHERE parent.home = 'eu'        implies child.home = 'eu'
"""

from collections.abc import Iterator, Sequence
from operator import eq

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    Call,
    Constant,
    Expr,
    Filter,
    Function,
    In,
    Join,
    Operation,
    Parameter,
    Relation,
    Scan,
    Slot,
    Step,
    free_slots,
    is_volatile,
    walk,
)
from placemat.sql.planning.screens import may_fail
from placemat.sql.types import BOOL
from placemat.sql.values.keys import grouping_key

_EQUAL = Function("=", eq, "{0} == {1}")


def equated(condition: Expr) -> list[tuple[Expr, Expr]]:
    """Return the sides of an equality both ways round, if a hash table can decide it."""
    sides, negated = forms.arguments_of(condition, "="), forms.arguments_of(condition, "NOT")
    alike = negated and forms.arguments_of(negated[0], "IS DISTINCT FROM")
    if alike and alike[0].type.is_orderable and grouping_key(alike[0].type) is None:
        first, second = (forms.together([side]) for side in alike)  # In a tuple, None equals None.
        return [(first, second), (second, first)]
    return [(sides[0], sides[1]), (sides[1], sides[0])] if sides and sides[0].type.is_orderable else []


def equality(first: Expr, second: Expr) -> Expr:
    """Of two values that could be keys of a hash table."""
    return Call(BOOL, (first, second), _EQUAL)


def join_keys(
    conditions: Sequence[Expr], right: set[Slot], left: set[Slot] | None = None
) -> tuple[list[tuple[Expr, Expr]], tuple[Expr, ...]]:
    """Return the pairs of left and right values that must be equal, and the other conditions.

    Unless `left` is given, it is every slot that is not the right's.
    """
    pairs = []
    others = []
    for condition in conditions:
        for first, second in equated(condition):
            is_mixed = free_slots(second) - right if left is None else free_slots(second) & left
            # A key is worked out for every row of its side, whether or not the row has a match.
            is_lone = not (free_slots(first) and free_slots(second) & right)
            is_risky = is_lone and may_fail(condition, free_slots(condition))
            if not (free_slots(first) & right or is_mixed or is_risky or is_volatile(condition)):
                pairs.append((first, second))
                break
        else:
            others.append(condition)
    return pairs, tuple(others)


def carried(on: Sequence[Expr], source: Relation, target: Relation) -> tuple[Expr, ...]:
    """Return what a row of the target must meet to match any of the source, where it is not yet held to a value."""
    given = dict(_given(source))
    if not given:
        return ()
    scanned = {slot for term in walk(target) if isinstance(term, Scan) for slot in term.slots}
    unknown = scanned - dict(_given(target)).keys()
    found: dict[Slot, Expr] = {}
    for condition in on:
        if sides := forms.arguments_of(condition, "="):
            for first, second in (sides, sides[::-1]):
                if isinstance(first, Slot) and isinstance(second, Slot) and first in given and second in unknown:
                    test = given[first]
                    found[second] = replace(test, arguments=tuple(second if a == first else a for a in test.arguments))
    return tuple(found.values())


def _given(relation: Relation) -> Iterator[tuple[Slot, Operation]]:
    """Yield the slots that in every row equal a literal or parameter, or one of a list, each with its test."""
    pending = [relation]
    while pending:
        match pending.pop():
            case Filter(input=below, conditions=conditions):
                pending.append(below)
                for test in conditions:
                    match test:
                        case In(arguments=(Slot() as slot, Constant() | Parameter())):
                            yield slot, test
                        case Call(
                            arguments=(Slot() as slot, Constant() | Parameter())
                            | (Constant() | Parameter(), Slot() as slot)
                        ) if test.function.name == "=":
                            yield slot, test
            case Step(input=below):
                pending.append(below)
            case Join(kind=kind, left=left, right=right) if kind != "FULL":
                pending += [left, right] if kind == "INNER" else [left]
