"""Moving a condition that may fail, without raising errors for rows that the statement as written never shows it.

    FROM item JOIN kind USING (kind_id) WHERE kind.is_number AND CAST(item.value AS INT64) > 1

Moved to its table, the cast would meet the items that are not numbers. So it stays, and what moves is a *screen*: a
copy that passes the rows on which it fails. The join gets as few rows as it would have, and drops the bad ones unseen.
"""

from collections.abc import Collection, Iterable

from placemat.sql.analysis.typed import (
    TRUE,
    Aggregation,
    Call,
    Case,
    Coalesce,
    Expr,
    Let,
    Logical,
    Slot,
    Subquery,
    Term,
    Try,
    free_slots,
    walk,
)
from placemat.sql.types import BOOL

_SURE_FUNCTIONS = frozenset(
    {"=", "!=", "<", "<=", ">", ">=", "IS DISTINCT FROM", "STARTS_WITH"}
    | {"NOT", "IS NULL", "IS TRUE", "IS FALSE", "STRUCT", "ARRAY"}
)
"""Any other is taken to be able to fail, which at worst has it worked out twice."""


class Screen(Try, frozen=True):
    """Its first argument is a condition that is also checked further on."""


def screen(condition: Expr) -> Screen:
    return Screen(BOOL, (condition, TRUE))


def may_fail(condition: Expr, slots: Collection[Slot]) -> bool:
    """Whether some values of these slots might make it fail."""
    return not isinstance(condition, Screen) and any(
        _is_doubtful(part) and not free_slots(*_culprits(part)).isdisjoint(slots) for part in walk(condition)
    )


def cannot_fail(condition: Expr) -> bool:
    return not any(isinstance(part, Subquery) or _fails_itself(part) for part in walk(condition))


def without_repeats(conditions: Iterable[Expr]) -> list[Expr]:
    """A condition sends out its screen each time that it is pushed."""
    kept: list[Expr] = []
    for condition in conditions:
        if not (isinstance(condition, Screen) and condition in kept):
            kept.append(condition)
    return kept


def _is_doubtful(term: Term) -> bool:
    if isinstance(term, Case | Coalesce | Logical):
        # The row decides whether an operand is worked out, even one that depends on no row, such as ERROR('no').
        return any(isinstance(part, Call) and _fails_itself(part) and not free_slots(part) for part in walk(term))
    return any(map(_fails_itself, walk(term))) if isinstance(term, Let | Subquery) else _fails_itself(term)


def _fails_itself(term: Term) -> bool:
    if isinstance(term, Call):
        return term.function.name not in _SURE_FUNCTIONS
    return isinstance(term, Aggregation) or (isinstance(term, Subquery) and term.kind == "SCALAR")


def _culprits(term: Term) -> tuple[Term, ...]:
    """LIKE fails only for a bad pattern."""
    return term.arguments[1:] if isinstance(term, Call) and term.function.name == "LIKE" else (term,)
