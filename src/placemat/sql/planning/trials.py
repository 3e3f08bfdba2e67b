"""Trying a table's conditions on its sample, which tells what no histogram can.

    WHERE name LIKE '%oak%' AND sent > due AND (size = 1 OR kind = 'box')

is simply worked out for each sampled row, a column at a time. So conditions that go together are not taken to be
independent. Only comparisons of columns and literals are tried: they are quick, and cannot fail.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from placemat.runtime.fibers import checkpoint
from placemat.sql.analysis.typed import Call, Constant, Expr, In, Logical, Scan, Slot, Term, walk
from placemat.sql.functions import like
from placemat.sql.planning.screens import cannot_fail
from placemat.sql.sample import Sample

_MAX_TERMS = 256
"""Of all the conditions that are tried on one table."""

_Columns = Mapping[Slot, Sequence[Any]]


class Trial(Struct, frozen=True):
    passed_rows: int
    tried_rows: int
    untried: tuple[Expr, ...]


def try_on_sample(scan: Scan, conditions: Sequence[Expr], sample: Sample) -> Trial | None:
    """Return None if no condition can be tried."""
    reads = zip(scan.slots, scan.reads, strict=True)
    columns = {slot: sample.drawn[read.column] for slot, read in reads if read.column in sample.drawn}
    size = len(next(iter(columns.values()), ()))
    answers, untried, room = [], [], _MAX_TERMS
    for condition in conditions:
        terms = list(walk(condition))
        if size and len(terms) <= room and all(_can_try(term, columns) for term in terms):
            room -= len(terms)
            answers.append(_values(condition, columns, size))
        else:
            untried.append(condition)
    return Trial(sum(map(all, zip(*answers, strict=True))), size, tuple(untried)) if answers else None


def _can_try(term: Term, columns: _Columns) -> bool:
    match term:
        case Call(arguments=(Slot(), Constant(value=pattern))) if term.function.name == "LIKE":
            return pattern is not None and like.is_valid(pattern)
        case Call():
            return cannot_fail(term)
        case In(arguments=(operand, Constant())):
            return operand.type.is_orderable
    return term in columns if isinstance(term, Slot) else isinstance(term, Constant | Logical)


def _values(expr: Expr, columns: _Columns, size: int) -> Sequence[Any]:
    """AND, OR and IN give false for NULL, which is near enough."""
    checkpoint()
    match expr:
        case Slot():
            return columns[expr]
        case Constant():
            return [expr.value] * size
        case In(arguments=(operand, Constant(value=array))):
            return list(map((set(array or ()) - {None}).__contains__, _values(operand, columns, size)))
    assert isinstance(expr, Logical | Call)
    rows = zip(*[_values(argument, columns, size) for argument in expr.arguments], strict=True)
    if isinstance(expr, Logical):
        return list(map(all if expr.operator == "AND" else any, rows))
    apply, is_strict = expr.function.implementation, expr.function.strict
    return [None if is_strict and None in row else apply(*row) for row in rows]
