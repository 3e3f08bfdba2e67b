"""Python for SQL expressions.

Each becomes one Python expression, in which None is NULL: `a + 1 > b` is

    (None if (t1 := (None if c1 is None else k0(c1, k1))) is None or c2 is None else (t1 > c2))
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from placemat.runtime.errors import OutOfRange
from placemat.sql.analysis import typed
from placemat.sql.analysis.typed import Constant, Expr, Relation, Slot, free_slots, is_volatile
from placemat.sql.execution import operators
from placemat.sql.execution.writer import Writer, function_of
from placemat.sql.planning.physical import PathScan
from placemat.sql.types import BOOL, Kind

# Both are far inside the limits of Python's parser, even taken together.
_MAX_DEPTH = 12
_MAX_INLINE_ARMS = 8
# Python cannot pause while it compiles a function, so none should be huge.
_MAX_INLINE_OPERANDS = 256
# No function can tell two equal values of these kinds apart, as it can 0.0 and -0.0.
_PLAIN_KINDS = (Kind.BOOL, Kind.INT64, Kind.STRING, Kind.BYTES, Kind.DATE, Kind.TIMESTAMP, Kind.UUID)
_GROWING_KINDS = (Kind.STRING, Kind.BYTES, Kind.JSON, Kind.PG_JSONB, Kind.ARRAY)


class ExpressionWriter(Writer, ABC):
    @abstractmethod
    def rows(self, relation: Relation, slots: Sequence[Slot]) -> str:
        """Return an expression for the relation's batches, whose rows hold those slots."""

    def value(self, expr: Expr) -> str:
        """Return a name, a call, or something in parentheses."""
        self.pace()
        match expr:
            case Slot():
                return self.name(expr)
            case Constant():
                return self.bind(expr.value)
            case typed.Parameter():
                return self.parameter(expr)
        return self._nested(expr, self._compound)

    def truth(self, *conditions: Expr) -> str:
        """Return what is true if all conditions are. It need not tell false from NULL, which is cheaper."""
        if len(conditions) > _MAX_INLINE_OPERANDS:
            return self.truth(typed.Logical(BOOL, conditions, "AND"))
        return " and ".join(
            self._nested(condition, self._logical_truth)
            if isinstance(condition, typed.Logical)
            else self.value(condition)
            for condition in conditions
        )

    def once(self, write: Callable[[], str]) -> str:
        """Evaluate an expression that uses no outer slot at most once in an execution."""
        with self.function() as call:
            self.line(f"return {write()}")
        return f"x.once({function_of(call)})"

    def _nested(self, expr: Expr, write: Callable[[Expr], str]) -> str:
        is_wide = isinstance(expr, typed.Logical) and len(expr.arguments) >= _MAX_INLINE_OPERANDS
        if is_wide:
            expr = _in_runs(expr)
        if is_wide or self.body.depth == _MAX_DEPTH:
            with self.function(free_slots(expr)) as call:
                self.line(f"return {write(expr)}")
            return call
        self.body.depth += 1
        text = write(expr)
        self.body.depth -= 1
        return f"({text})"

    def _logical_truth(self, expr: Expr) -> str:
        assert isinstance(expr, typed.Logical)
        return f" {expr.operator.lower()} ".join(map(self.truth, expr.arguments))

    def _held(self, expr: Expr) -> tuple[str, str]:
        """Return the text that evaluates an expression, and a name for its value from then on."""
        text = self.value(expr)
        if text.isidentifier():
            return text, text
        name = self.temporary()
        return f"({name} := {text})", name

    def _compound(self, expr: Expr) -> str:
        match expr:
            case typed.Call():
                return self._call(expr)
            case typed.Logical():
                decisive = expr.operator == "OR"
                held = [self._held(argument) for argument in expr.arguments]
                decided = " or ".join(f"{first} is {decisive}" for first, _ in held)
                unknown = " or ".join(f"{name} is None" for _, name in held)
                return f"{decisive} if {decided} else None if {unknown} else {not decisive}"
            case typed.Case():
                return self._case(expr)
            case typed.Coalesce():
                name = self.temporary()
                found = " or ".join(f"({name} := {self.value(argument)}) is not None" for argument in expr.arguments)
                return f"{name} if {found} else None"
            case typed.In():
                return self._in(*expr.arguments)
            case typed.Let(arguments=(value, body)):
                first = self.value(value)
                enclosing, self.lets = self.lets, {**self.lets, expr.slot: self.temporary()}
                text = f"(({self.lets[expr.slot]} := {first}), {self.value(body)})[1]"
                self.lets = enclosing
                return text
            case typed.Try(arguments=(attempt, fallback)):
                with self.function(free_slots(expr)) as call:
                    with self.block("try"):
                        self.line(f"return {self.value(attempt)}")
                    with self.block(f"except {self.bind(OutOfRange)}"):
                        self.line(f"return {self.value(fallback)}")
                return call
        assert isinstance(expr, typed.Subquery)
        if not (free := free_slots(expr)):
            return self.once(lambda: self._subquery(expr))
        if not _is_worth_remembering(expr, free):
            return self._subquery(expr)
        with self.function(free) as call:
            self.line(f"return {self._subquery(expr)}")
        return f"x.remember({call.replace('(x, ', ', ')}"

    def _call(self, call: typed.Call) -> str:
        function = call.function
        arguments = []
        nulls = []
        for argument in call.arguments:
            if function.strict and not (isinstance(argument, Constant) and argument.value is not None):
                first, name = self._held(argument)
                nulls.append(f"{first} is None")
                arguments.append(name)
            else:
                arguments.append(self.value(argument))
        if function.takes_time:
            arguments.insert(0, f"x.once({self.bind(operators.statement_time)})")
        if function.takes_context:
            arguments.insert(0, "x.context")
        text = (function.template or "{call}").format(*arguments, call=self.call(function.implementation, *arguments))
        if call.type.kind in _GROWING_KINDS and not function.template:  # What is inlined is no longer than its input.
            self.building_calls += 1
            name = self.temporary()
            text = f"{name} if ({name} := {text}) is None or len({name}) < {operators.LONG_VALUE} else x.built({name})"
        return f"None if {' or '.join(nulls)} else ({text})" if nulls else text

    def _case(self, case: typed.Case) -> str:
        *parts, otherwise = case.arguments
        arms = list(zip(parts[::2], parts[1::2], strict=True))
        if len(arms) <= _MAX_INLINE_ARMS:
            chosen = "".join(f"{self.value(result)} if {self.truth(condition)} else " for condition, result in arms)
            return chosen + self.value(otherwise)
        with self.function(free_slots(case)) as call:
            for condition, result in arms:
                self.line(f"if {self.truth(condition)}: return {self.value(result)}")
            self.line(f"return {self.value(otherwise)}")
        return call

    def _in(self, operand: Expr, array: Expr) -> str:
        type_ = self.bind(operand.type)
        if isinstance(array, Constant):
            return self.call(operators.searcher(array.value, operand.type), self.value(operand))
        if free_slots(array) or is_volatile(array):
            return self.call(operators.search, self.value(operand), self.value(array), type_)
        return f"{self.once(lambda: self.call(operators.searcher, self.value(array), type_))}({self.value(operand)})"

    def _subquery(self, subquery: typed.Subquery) -> str:
        finish = {"SCALAR": operators.scalar_of, "ARRAY": operators.array_of_rows, "EXISTS": any}[subquery.kind]
        return self.call(finish, self.rows(subquery.relation, subquery.outputs))


def _is_worth_remembering(subquery: typed.Subquery, free: set[Slot]) -> bool:
    """An aggregate over a table is costly, and the outer rows often repeat the values that it depends on."""
    kinds = {type(term) for term in typed.walk(subquery)}
    return (
        {typed.Group, PathScan} <= kinds
        and all(value.type.kind in _PLAIN_KINDS for value in free)
        and not subquery.type.contains(Kind.ARRAY)
        and not is_volatile(subquery)
    )


def _in_runs(expr: Expr) -> Expr:
    """Nest a long AND or OR, so that each run of its operands gets a function."""
    assert isinstance(expr, typed.Logical)
    operands, size = expr.arguments, _MAX_INLINE_OPERANDS
    runs = [
        typed.Logical(BOOL, operands[start : start + size], expr.operator) for start in range(0, len(operands), size)
    ]
    return typed.Logical(BOOL, tuple(runs), expr.operator) if runs[1:] else expr
