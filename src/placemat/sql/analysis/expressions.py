"""Expressions, other than function calls and subqueries."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.analysis import forms
from placemat.sql.analysis.base import describe
from placemat.sql.analysis.messages import MessageAnalyser
from placemat.sql.analysis.scope import Name, Range, Scope, alias_of, find_column
from placemat.sql.analysis.typed import (
    Call,
    Case,
    Constant,
    Expr,
    Function,
    In,
    Let,
    Logical,
    Parameter,
    Slot,
    free_slots,
)
from placemat.sql.dialect import Dialect
from placemat.sql.functions import registry
from placemat.sql.functions.casts import null_on_error
from placemat.sql.functions.coercion import Argument, supertype
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, BYTES, FLOAT64, INT64, STRING, Kind, Type, array_of
from placemat.sql.values import collations
from placemat.sql.values.documents import normalize_json

NULL = Constant(INT64, None, literal=True)

_LITERAL_TYPES: dict[Any, Type] = {bool: BOOL, int: INT64, float: FLOAT64, str: STRING, bytes: BYTES}
_MAX_SPANNER_IN_VALUES = 10_000
_WITHOUT_PARENTHESES = ("CURRENT_DATE", "CURRENT_TIMESTAMP")


class Word(Constant, frozen=True):
    """A bare word among a call's arguments, such as a date part."""


class ExpressionAnalyser(MessageAnalyser):
    _enclosing_lets = 0

    @abstractmethod
    def call(self, node: tree.Call, scope: Scope) -> Expr: ...

    @abstractmethod
    def subquery(self, node: tree.Subquery | tree.InQuery, scope: Scope) -> Expr: ...

    def condition(self, node: tree.Expression, scope: Scope) -> Expr:
        return self.coerce(node, self.expression(node, scope), BOOL, f"A condition in {scope.clause}")

    def settled(self, node: tree.Expression, scope: Scope) -> Expr:
        return self.settle(node, self.expression(node, scope))

    def expressions(self, nodes: Sequence[tree.Expression], scope: Scope) -> list[Expr]:
        return [self.expression(node, scope) for node in nodes]

    def expression(self, node: tree.Expression, scope: Scope) -> Expr:
        """The type of a literal or an untyped parameter stays open until `coerce` or `settle` decides it."""
        self.pace()
        match node:
            case tree.Path():
                found = self.path(node, scope)
                return self.noting_names(found.as_value() if isinstance(found, Range) else found)
            case tree.Literal(value=value):
                return NULL if value is None else Constant(_LITERAL_TYPES[type(value)], value, True, node.digits)
            case tree.Parameter():
                return self.parameter(node)
            case tree.Binary():
                return self.apply(node, node.operator, self._operands(node.operator, (node.left, node.right), scope))
            case tree.Chain():
                return self._chain(node, scope)
            case tree.Logical():
                return Logical(BOOL, tuple(self.condition(operand, scope) for operand in node.operands), node.operator)
            case tree.Call():
                return self.call(node, scope)
            case tree.Unary():
                return self.apply(node, node.operator, self._operands(node.operator, [node.operand], scope))
            case tree.Subscript():
                return self.apply(node, f"[{node.mode or ''}]", self.expressions((node.operand, node.index), scope))
            case tree.Field():
                return self.field(node, self.settled(node.operand, scope), node.name)
            case tree.Cast():
                target = self.type_named(node.type)
                return self._cast(node, self.expression_for(node.operand, scope, target), target)
            case tree.Is() | tree.IsDistinct() | tree.Like() | tree.Between() | tree.InList() | tree.InUnnest():
                return forms.negation(self._predicate(node, scope), node.negated)
            case tree.InQuery():
                return forms.negation(self.subquery(node, scope), node.negated)
            case tree.Subquery():
                return self.subquery(node, scope)
            case tree.Case():
                return self._case(node, scope)
            case tree.TypedLiteral():
                return self._typed_literal(node)
            case tree.ArrayConstructor() | tree.StructConstructor() | tree.New():
                return self.expression_for(node, scope, None)
            case tree.ReplaceFields():
                return self._replace_fields(node, scope)
            case tree.Extract():
                zone = [self.expression(node.time_zone, scope)] if node.time_zone else []
                return self.apply(
                    node, "EXTRACT", [self.expression(node.operand, scope), Word(STRING, node.part), *zone]
                )
            case tree.Let():
                return self._with(node.bindings, node.body, scope)
            case tree.Interval() if self.dialect.is_spanner:
                words = [Word(STRING, part) for part in (node.part, node.last_part) if part]
                return self.apply(node, "INTERVAL", [self.expression(node.value, scope), *words])
            case tree.Interval():
                raise self.unimplemented(node, "An INTERVAL value, other than as the argument of a date function,")
            case tree.Collate():
                return self.collated(node, self.expression(node.operand, scope))
            case tree.Sequence():
                raise self.error(node, "SEQUENCE is only allowed as the argument of a sequence function")
        raise self.error(node, f"{'A lambda' if isinstance(node, tree.Lambda) else 'DEFAULT'} is not allowed here")

    def expression_for(self, node: tree.Expression, scope: Scope, wanted: Type | None) -> Expr:
        match node:
            case tree.ArrayConstructor():
                return self._array(node, scope, wanted.element if wanted and wanted.kind is Kind.ARRAY else None)
            case tree.StructConstructor():
                return self._struct(node, scope, wanted)
            case tree.New():
                return self.new(node, scope, wanted)
        return self.expression(node, scope)

    def _operands(self, operator: str, nodes: Sequence[tree.Expression], scope: Scope) -> list[Expr]:
        """GoogleSQL lets few operators take a bare NULL, since `x = NULL` is nearly always a mistake."""
        if self.dialect is not Dialect.POSTGRESQL and operator not in ("<<", ">>"):
            for node in nodes:
                if isinstance(node, tree.Literal) and node.value is None:
                    raise self.error(node, f"Operands of {operator} cannot be literal NULL")
        return self.expressions(nodes, scope)

    def _chain(self, node: tree.Chain, scope: Scope) -> Expr:
        """Make one call of each run of operators in which the value so far needs no conversion."""
        value = self.expression(node.first, scope)
        steps: list[Call] = []
        for link in node.links:
            so_far = Slot((steps[-1] if steps else value).type, 0, "")
            (operand,) = self._operands(link.operator, [link.operand], scope)
            step = self.apply(link, link.operator, [so_far, operand])
            if isinstance(step, Call) and step.function.strict and step.arguments[0] is so_far:
                steps.append(step)
            else:
                value, steps = self.apply(link, link.operator, [forms.chain(value, steps), operand]), []
        return forms.chain(value, steps)

    def _cast(self, node: tree.Cast, value: Expr, target: Type) -> Expr:
        try:
            return self.convert(node, value, target, safe=node.safe)
        except InvalidArgument:
            if self.dialect is Dialect.POSTGRESQL or not isinstance(value, Constant) or value.type.parts:
                raise
            # In GoogleSQL, a literal that does not cast is an error only if the cast is evaluated.
            return self.convert(node, Constant(value.type, value.value), target)

    def collated(self, node: tree.Collate, text: Expr) -> Expr:
        """Return the key by which the text sorts."""
        if describe(text).type not in (STRING, None):
            raise self.error(
                node, f"COLLATE can only be applied to columns of type STRING, but was applied to {text.type}"
            )
        collation = self.coerce(node.collation, self.expression(node.collation, Scope()), STRING, "A collation")
        if isinstance(collation, Constant):
            self.located(node.collation, collations.key_function, collation.value)
        key = Function("COLLATE", collations.collation_key, strict=False)
        return Call(BYTES, (self.convert(node, text, STRING), collation), key)

    def apply(
        self, node: tree.Node, name: str, values: Sequence[Expr], names: Sequence[str] = (), *, safe: bool = False
    ) -> Expr:
        """Call a function or an operator of the registry. `names` are those of the last arguments."""
        found = self.located(node, registry.resolve, name, self.arguments(values, names), self.dialect, self.bundle)
        if not found.deterministic or found.takes_time:
            self.note(node, "non-deterministic function")
        function = Function(
            " ".join((f"SAFE.{name}" if safe else name, *names)),
            null_on_error(found.implementation) if safe else found.implementation,
            None if safe else found.template,
            strict=found.strict,
            deterministic=found.deterministic,
            takes_time=found.takes_time,
        )
        converted = [self.convert(node, *pair) for pair in zip(values, found.argument_types, strict=True)]
        return Call(found.result, tuple(converted), function)

    def arguments(self, values: Sequence[Expr], names: Sequence[str] = ()) -> list[Argument]:
        padded = [""] * (len(values) - len(names)) + list(names)
        return [
            registry.word(value.value) if isinstance(value, Word) else describe(value, name)
            for value, name in zip(values, padded, strict=True)
        ]

    def let(self, node: tree.Node, value: Expr, body: Callable[[Expr], Expr]) -> Expr:
        """Build an expression that mentions `value` several times, and evaluates it once."""
        if isinstance(value, Slot | Constant | Parameter):
            return body(value)
        value = self.settle(node, value)
        self._enclosing_lets += 1
        slot = Slot(value.type, -self._enclosing_lets, "it")
        result = self.settle(node, body(slot))
        self._enclosing_lets -= 1
        return Let(result.type, (value, result), slot)

    # Names

    def noting_names(self, value: Expr) -> Expr:
        self.named |= free_slots(value)
        return value

    def path(self, node: tree.Path, scope: Scope) -> Expr | Range:
        first, *rest = node.names
        found = self.located(node, scope.find, first)
        if found is None:
            if first.upper() in _WITHOUT_PARENTHESES and not rest:
                return self.apply(node, first.upper(), [])
            raise self.error(node, f"Unrecognized name: {first}")
        if isinstance(found, Range) and not rest:
            return found
        if isinstance(found, Range) and found.value is None:
            name = rest.pop(0)
            found = self.located(node, find_column, found.columns, name)
            if found is None:
                raise self.error(node, f"Name {name} not found inside {first}")
        value = found.as_value() if isinstance(found, Range) else found.value
        for name in rest:
            value = self.field(node, value, name)
        return value

    def field(self, node: tree.Node, value: Expr, name: str) -> Expr:
        if value.type.kind is Kind.JSON:
            return self.apply(node, "[]", [value, Constant(STRING, name)])
        if value.type.kind not in (Kind.STRUCT, Kind.PROTO):
            raise self.error(node, f"Cannot access field {name} on a value with type {value.type}")
        found = self.located(node, find_column, self.fields(value), name)
        if found is None:
            raise self.error(node, f"Field name {name} does not exist in {value.type}")
        return found.value

    def _with(self, bindings: Sequence[tree.Aliased], body: tree.Expression, scope: Scope) -> Expr:
        if not bindings:
            return self.expression(body, scope)
        first, *rest = bindings
        value = self.settled(first.expression, scope)
        return self.let(
            first, value, lambda it: self._with(rest, body, scope.with_names([Name(first.alias or "", it)]))
        )

    # Predicates

    def _predicate(
        self, node: tree.Is | tree.IsDistinct | tree.Like | tree.Between | tree.InList | tree.InUnnest, scope: Scope
    ) -> Expr:
        if isinstance(node, tree.IsDistinct):
            return self.apply(node, "IS DISTINCT FROM", self.expressions((node.left, node.right), scope))
        if isinstance(node, tree.Like):
            return self.apply(node, "LIKE", self._operands("LIKE", (node.operand, node.pattern), scope))
        operand = self.expression(node.operand, scope)
        match node:
            case tree.Is(value=None):
                return forms.is_(operand, None)
            case tree.Is():
                return forms.is_(self.coerce(node, operand, BOOL, "The operand of IS"), node.value)
            case tree.Between():
                bounds = self.expressions((node.low, node.high), scope)
                operand, low, high = self.unify(node, [operand, *bounds], "BETWEEN")
                return self.let(
                    node,
                    operand,
                    lambda it: Logical(
                        BOOL, (self.apply(node, ">=", [it, low]), self.apply(node, "<=", [it, high])), "AND"
                    ),
                )
            case tree.InList() if self.dialect.is_spanner and len(node.values) > _MAX_SPANNER_IN_VALUES:
                raise self.error(node, f"Number of values in IN exceeds the limit of {_MAX_SPANNER_IN_VALUES}")
            case tree.InList():
                operand, *values = self.unify(node, [operand, *self.expressions(node.values, scope)], "IN")
                return self.search(node, operand, forms.array(operand.type, values))
        return self._in_unnest(node, operand, self.expression(node.array, scope))

    def _in_unnest(self, node: tree.InUnnest, operand: Expr, array: Expr) -> Expr:
        described = describe(array)
        if described.type is not None and array.type.kind is not Kind.ARRAY:
            raise self.error(node.array, f"Second argument of IN UNNEST must be an array, but is {array.type}")
        common = supertype([describe(operand), described.part(0)], self.dialect)
        if common is None:
            raise self.error(node, f"No common supertype for IN UNNEST: {operand.type}, {array.type}")
        array = self.coerce(node.array, array, array_of(common), "The array of IN UNNEST")
        return self.search(node, self.convert(node, operand, common), array)

    def search(self, node: tree.Node, operand: Expr, array: Expr) -> Expr:
        if not operand.type.is_equatable:
            raise self.error(node, f"IN is not defined for values of type {operand.type}")
        return In(BOOL, (operand, array))

    def _case(self, node: tree.Case, scope: Scope) -> Expr:
        results = self.expressions([when.result for when in node.whens], scope)
        results.append(self.expression(node.otherwise, scope) if node.otherwise else NULL)
        if node.operand is None:
            return self.choice(node, [self.condition(when.condition, scope) for when in node.whens], results, "CASE")
        candidates = self.expressions([when.condition for when in node.whens], scope)
        operand, *candidates = self.unify(node, [self.expression(node.operand, scope), *candidates], "CASE")
        return self.let(
            node,
            operand,
            lambda it: self.choice(node, [self.apply(node, "=", [it, each]) for each in candidates], results, "CASE"),
        )

    def choice(self, node: tree.Node, conditions: Sequence[Expr], results: Sequence[Expr], name: str) -> Expr:
        """There is one more result than there are conditions."""
        *chosen, otherwise = self.unify(node, results, name)
        arms = [part for arm in zip(conditions, chosen, strict=True) for part in arm]
        return Case(otherwise.type, (*arms, otherwise))

    # Constructors

    def _typed_literal(self, node: tree.TypedLiteral) -> Expr:
        type_ = self.type_named(tree.NamedType(node.at, node.type))
        if type_.kind is not Kind.JSON:
            return self.convert(node, Constant(STRING, node.text, literal=True), type_)
        try:
            return Constant(type_, normalize_json(node.text, exact=True))
        except OutOfRange as error:
            raise self.error(node, f"Invalid JSON literal: {error.message}") from None

    def _array(self, node: tree.ArrayConstructor, scope: Scope, wanted: Type | None) -> Expr:
        element = self.type_named(node.element_type) if node.element_type else wanted
        given = [self.expression_for(each, scope, element) for each in node.elements]
        if element and (node.element_type or element.contains(Kind.PROTO, Kind.ENUM)):
            values = [self.coerce(node, value, element, "An array element") for value in given]
        else:
            values = self.unify(node, given, "the array's elements")
            element = values[0].type if values else INT64
        type_ = self.array_type(node, element)
        if not node.element_type and all(isinstance(value, Constant) and value.literal for value in given):
            digits = [value.digits for value in given if isinstance(value, Constant)]
            elements = [value.value for value in values if isinstance(value, Constant)]
            return Constant(type_, elements, True, digits if any(digits) else None)
        return forms.array(element, values)

    def _struct(self, node: tree.StructConstructor, scope: Scope, wanted: Type | None) -> Expr:
        type_ = self.type_named(node.type) if node.type else wanted
        parts = chain(type_.parts if type_ else (), repeat(None))
        values = [self.expression_for(field.expression, scope, next(parts)) for field in node.fields]
        struct = forms.struct([alias_of(field) for field in node.fields], values)
        return self.coerce(node, struct, type_, "The struct") if type_ and node.type else struct

    def _replace_fields(self, node: tree.ReplaceFields, scope: Scope) -> Expr:
        edits = [(each.target, each.target.names, each.value) for each in node.assignments]

        def replaced(it: Expr) -> Expr:
            return Case(it.type, (forms.is_(it, None), it, self.edited(it, edits, scope)))

        return self.let(node, self.settled(node.operand, scope), replaced)
