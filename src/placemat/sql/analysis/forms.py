"""Calls that no registry holds, because they work on the shape of a value and not on its type."""

from collections.abc import Mapping, Sequence
from operator import itemgetter, not_
from random import random
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.analysis.typed import Call, Constant, Expr, Function, Parameter
from placemat.sql.types import BOOL, FLOAT64, INT64, Type, array_of, struct_of

_MAX_TYPE_SIZE = 10_000
_MAX_TYPE_DEPTH = 64

_NOT = Function("NOT", not_, "not {0}")


def negation(value: Expr, negated: bool = True) -> Expr:
    return Call(BOOL, (value,), _NOT) if negated else value


def is_(value: Expr, constant: bool | None) -> Expr:
    """`IS NULL`, `IS TRUE` or `IS FALSE`."""
    name = "IS NULL" if constant is None else f"IS {constant}".upper()
    return Call(BOOL, (value,), Function(name, lambda given: given is constant, f"{{0}} is {constant}", strict=False))


def field(struct: Expr, position: int) -> Expr:
    function = Function(f"FIELD {position}", itemgetter(position), f"{{0}}[{position}]")
    return Call(struct.type.fields[position].type, (struct,), function)


def struct(names: Sequence[str], values: Sequence[Expr]) -> Expr:
    type_ = struct_of(zip(names, (value.type for value in values), strict=True))
    _check_size(type_)
    return Call(type_, tuple(values), Function("STRUCT", lambda *fields: fields, f"({_holes(values)})", strict=False))


def together(values: Sequence[Expr]) -> Expr:
    """A struct whose fields have no names."""
    return struct([""] * len(values), values)


def _check_size(type_: Type) -> None:
    """Through names, a short statement could otherwise build a type that doubles in size at each step."""
    level, size = [type_], 0
    for _ in range(_MAX_TYPE_DEPTH):
        level = [part for whole in level for part in whole.parts]
        size += len(level)
        if not level or size > _MAX_TYPE_SIZE:
            break
    if level:
        raise InvalidArgument(f"A struct may have {_MAX_TYPE_SIZE} fields in all, nested {_MAX_TYPE_DEPTH} deep")


def array(element: Type, values: Sequence[Expr]) -> Expr:
    function = Function("ARRAY", lambda *elements: list(elements), f"[{_holes(values)}]", strict=False)
    return Call(array_of(element), tuple(values), function)


def chain(first: Expr, steps: Sequence[Call]) -> Expr:
    """Apply strict operators from left to right. Each takes the result so far in place of its first argument."""
    operators = [step.function.implementation for step in steps]

    def fold(value: Any, *operands: Any) -> Any:
        for operator, operand in zip(operators, operands, strict=True):
            value = operator(value, operand)
        return value

    function = Function(f"CHAIN {' '.join(step.function.name for step in steps)}", fold)
    return Call(steps[-1].type, (first, *(step.arguments[1] for step in steps)), function) if steps else first


def by_name(values: Mapping[str, Expr]) -> Expr:
    """A dict for the product, which no statement sees."""
    names = list(values)
    function = Function("NAMED", lambda *given: dict(zip(names, given, strict=True)), strict=False)
    return Call(struct_of((name, value.type) for name, value in values.items()), tuple(values.values()), function)


def _holes(values: Sequence[Expr]) -> str:
    return "".join(f"{{{position}}}, " for position in range(len(values)))


def arguments_of(value: Expr, name: str) -> tuple[Expr, ...] | None:
    """Return the arguments, if the value is a call of that function."""
    return value.arguments if isinstance(value, Call) and value.function.name == name else None


def is_known(value: Expr) -> bool:
    """Whether it is a literal or a parameter, perhaps cast."""
    return isinstance((arguments_of(value, "CAST") or (value,))[0], Constant | Parameter)


def chance() -> Expr:
    """A fresh number from 0 up to 1."""
    return Call(FLOAT64, (), Function("RAND", random, deterministic=False))


def sampled(percent: Expr) -> Expr:
    return Call(BOOL, (percent,), Function("SAMPLED", _is_sampled, strict=False, deterministic=False))


def _is_sampled(percent: float | None) -> bool:
    if percent is None or not 0 <= percent <= 100:
        raise OutOfRange("The size of a TABLESAMPLE in PERCENT must be from 0 to 100")
    return random() * 100 < percent


def at_most_one(conditions: Sequence[Expr], complaint: str) -> Expr:
    """True, or an error."""

    def checked(*truths: bool) -> bool:
        if sum(truths) > 1:
            raise OutOfRange(complaint)
        return True

    return Call(BOOL, tuple(conditions), Function("AT MOST ONE", checked))


def row_count(*counts: Expr) -> Expr:
    """The sum of a LIMIT and its OFFSET, which parameters may yet make invalid."""
    return Call(INT64, counts, Function("ROWS", _add_counts, strict=False))


def _add_counts(*counts: Any) -> Any:
    if any(count is None or count < 0 for count in counts):
        raise OutOfRange("LIMIT and OFFSET must be neither negative nor NULL")
    return sum(counts)


def evaluate(call: Call, values: Sequence[Any]) -> Any:
    """Apply a call's function to known arguments."""
    if call.function.strict and any(value is None for value in values):
        return None
    return call.function.implementation(*values)
