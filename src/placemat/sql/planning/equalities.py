"""Carrying a given value across a join, so that both of its tables can seek it.

parent JOIN child ON parent.home = child.home WHERE parent.home = 'eu'        implies child.home = 'eu'
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.typed import (
    Call,
    Constant,
    Expr,
    Filter,
    In,
    Join,
    Operation,
    Parameter,
    Relation,
    Scan,
    Slot,
    Step,
    walk,
)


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
