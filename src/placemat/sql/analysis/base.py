"""What the analyser knows of a whole statement, and how it changes the type of a value.

Like the parser, the analyser is one object written as a stack of classes:

    base         errors, parameters, hints, coercion
    messages     fields, protocol buffers
    expressions  names, operators, constructors
    calls        functions, aggregates, lambdas
    windows      calls with OVER
    sources      FROM and joins
    queries      SELECT, WITH, set operations, subqueries
    pipes        pipe operators
    updates      SET on fields, nested DML
    changes      INSERT, UPDATE, DELETE
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from msgspec import Struct, structs

from placemat.runtime.errors import InvalidArgument, OutOfRange, StatusError, Unimplemented
from placemat.sql.analysis import forms
from placemat.sql.analysis.hints import PERFORMANCE_HINTS
from placemat.sql.analysis.typed import Call, Constant, Expr, Function, Pacer, Parameter, Slot, Slots
from placemat.sql.catalog import Catalog
from placemat.sql.dialect import Dialect
from placemat.sql.functions.casts import find_cast, null_on_error, unchanged
from placemat.sql.functions.coercion import Argument, Source, coerces, supertype
from placemat.sql.protos.bundle import bundle_of
from placemat.sql.syntax import tree
from placemat.sql.syntax.positions import error_at
from placemat.sql.types import (
    INT64,
    NUMERIC,
    SPANNER_ONLY_KINDS,
    STRING,
    Kind,
    Type,
    array_of,
    map_of,
    scalar_named,
    struct_of,
)
from placemat.sql.values.numbers import parse_numeric

P = ParamSpec("P")
R = TypeVar("R")

# The service refuses these, so a statement that works here works there.
_REFUSED = {Dialect.BIGTABLE: ("JOIN", "WITH", "set operation", "expression subquery", "FOR UPDATE", "TABLESAMPLE")}
_FOREIGN_KINDS = {
    False: (Kind.PG_NUMERIC, Kind.PG_JSONB, Kind.PG_OID),
    True: (Kind.NUMERIC, Kind.JSON, Kind.STRUCT, Kind.PROTO, Kind.ENUM),
}
"""By whether the dialect is PostgreSQL."""
_MAX_SPANNER_PARAMETERS = 950


class ParameterUse(Struct):
    name: str
    position: int
    type: Type | None
    inferred: bool
    of_view: bool = False


def describe(value: Expr, name: str = "") -> Argument:
    """Say what the rules of coercion need to know of a value."""
    if isinstance(value, Constant):
        type_ = None if value.literal and value.value is None else value.type
        return Argument(type_, Source.LITERAL if value.literal else Source.EXPRESSION, value.value, name)
    if isinstance(value, Parameter):
        return Argument(None if value.untyped else value.type, Source.PARAMETER, name=name)
    if forms.arguments_of(value, "ERROR"):
        return Argument(None, name=name)
    return Argument(value.type, name=name, fields=tuple(map(describe, forms.arguments_of(value, "STRUCT") or ())))


class BaseAnalyser:
    def __init__(
        self,
        text: str,
        dialect: Dialect,
        catalog: Catalog,
        parameter_types: Mapping[str, Type | None],
        infer_missing: bool = False,
    ) -> None:
        self.text = text
        self.dialect = dialect
        self.catalog = catalog
        self.bundle = bundle_of(catalog)
        self.slots = Slots()
        self.pace = Pacer().count
        self.named: set[Slot] = set()
        """Every slot that a name or a star stands for, whether or not the result needs it."""
        self.sequences: list[tuple[str, ...]] = []
        self.function_calls: list[str] = []
        """The user-defined functions that have been expanded, once for each call."""
        self.open_views: list[str] = []
        """The views whose queries are being analysed, outermost first."""
        self.parameters: dict[str, ParameterUse] = {}
        self.features: dict[str, int] = {}
        """Where each of the notable features first appears."""
        self._declared = {name.lower(): (name, type_) for name, type_ in parameter_types.items()}
        self._infer_missing = infer_missing
        if len(self._declared) < len(parameter_types):
            raise InvalidArgument("Two parameters have names that differ only in case")

    # Errors

    def error(self, node: tree.Node, message: str) -> StatusError:
        return error_at(self.text, node.at, message)

    def unimplemented(self, node: tree.Node, feature: str) -> StatusError:
        return error_at(self.text, node.at, f"{feature} is not implemented", Unimplemented)

    def located(self, node: tree.Node, function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
        """Call something that knows no positions, and add the node's to its complaint."""
        try:
            return function(*arguments, **keywords)
        except (InvalidArgument, Unimplemented) as error:
            raise error_at(self.text, node.at, error.message, type(error)) from None

    def note(self, node: tree.Node, feature: str) -> None:
        if feature in _REFUSED.get(self.dialect, ()):
            raise self.error(node, f"Not supported in {self.dialect.value}: {feature}")
        self.features.setdefault(feature, node.at)

    # Hints

    def split_hints(self, hints: Sequence[tree.Hint]) -> tuple[dict[str, str], dict[str, Any]]:
        """Return the hints that only concern performance, with their values in upper case, and the others."""
        known: dict[str, str] = {}
        others: dict[str, Any] = {}
        for hint in hints:
            name = hint.name.removeprefix("spanner.")
            allowed = PERFORMANCE_HINTS[self.dialect].get(name)
            if "." in name and not name.startswith("spanner_emulator."):
                continue  # It is addressed to another engine.
            if name in others:
                raise self.error(hint, f"Duplicate hint: {name}")
            if allowed is None:
                others[name] = hint.value
                continue
            known[name] = str(hint.value).upper()
            if allowed and known[name] not in allowed:
                raise self.error(hint, f"Invalid value for hint {name}: {hint.value!r}")
        return known, others

    def hints(self, hints: Sequence[tree.Hint]) -> dict[str, str]:
        known, others = self.split_hints(hints)
        if others:
            raise self.error(hints[0], f"Unsupported hint: {next(iter(others))}")
        return known

    # Parameters and types

    def parameter(self, node: tree.Parameter) -> Expr:
        if self.open_views:
            raise self.error(node, "A view's query cannot have query parameters")
        key = node.name.lower()
        if key not in self.parameters:
            if key not in self._declared and not self._infer_missing:
                raise self.error(node, f"No parameter found for binding: {node.name}")
            if self.dialect.is_spanner and len(self.parameters) == _MAX_SPANNER_PARAMETERS:
                raise self.error(node, f"Number of parameters exceeds the limit of {_MAX_SPANNER_PARAMETERS}")
            name, type_ = self._declared.get(key, (node.name, None))
            if type_ and type_.contains(*_FOREIGN_KINDS[self.dialect is Dialect.POSTGRESQL]):
                raise self.error(node, f"Parameter {name} has type {type_}, which {self.dialect.value} does not have")
            if type_:
                self._check_defined(node, type_)
            self.parameters[key] = ParameterUse(name, len(self.parameters), type_, type_ is None)
        use = self.parameters[key]
        return Parameter(use.type or INT64, use.position, key, use.type is None)

    def _check_defined(self, node: tree.Node, type_: Type) -> None:
        if type_.name:
            self.located(node, self.bundle.descriptor, type_)
        for part in type_.parts:
            self._check_defined(node, part)

    def view_parameter(self, name: str) -> Expr:
        key = f"VIEW_PARAMETERS({name!r})"
        use = self.parameters.setdefault(key, ParameterUse(name, len(self.parameters), STRING, False, of_view=True))
        return Parameter(STRING, use.position, key)

    def type_named(self, node: tree.TypeName) -> Type:
        match node:
            case tree.ArrayType():
                return self.array_type(node, self.type_named(node.element))
            case tree.MapType():
                return map_of(self.type_named(node.key), self.type_named(node.value))
            case tree.StructType():
                return struct_of((field.name or "", self.type_named(field.type)) for field in node.fields)
        type_ = self.located(node, scalar_named, node.name) or self.bundle.type_named(node.name)
        if type_ is None or (self.dialect is Dialect.BIGTABLE and type_.kind in SPANNER_ONLY_KINDS):
            raise self.error(node, f"Type not found: {node.name}")
        if node.parameters:
            raise self.error(node, "Parameterized types are not allowed in expressions")
        return type_

    def array_type(self, node: tree.Node, element: Type) -> Type:
        if element.kind is Kind.ARRAY:
            raise self.error(node, f"Cannot construct array with element type {element}: arrays do not nest")
        return array_of(element)

    # Coercion

    def coerce(self, node: tree.Node, value: Expr, target: Type, what: str = "The value") -> Expr:
        if not coerces(describe(value), target, self.dialect):
            raise self.error(node, f"{what} should have type {target}, but has type {value.type}")
        return self.convert(node, value, target)

    def assign(self, node: tree.Node, value: Expr, target: Type, what: str) -> Expr:
        """Coerce a value that is to be stored."""
        return self.coerce(node, value, target, what)

    def settle(self, node: tree.Node, value: Expr) -> Expr:
        """Fix the type of a value that nothing else will."""
        return self.convert(node, value, value.type)

    def unify(self, node: tree.Node, values: Sequence[Expr], what: str) -> list[Expr]:
        """Coerce the values to their common supertype."""
        common = supertype([describe(value) for value in values], self.dialect)
        if common is None:
            types = ", ".join(dict.fromkeys(str(value.type) for value in values))
            raise self.error(node, f"No common supertype for {what}: {types}")
        return [self.convert(node, value, common) for value in values]

    def convert(self, node: tree.Node, value: Expr, target: Type, *, safe: bool = False) -> Expr:
        """CAST. A literal is converted at once, and a parameter without a type is given this one."""
        self.pace()
        if isinstance(value, Parameter) and value.untyped:
            use = self.parameters[value.name]
            use.type = use.type or target
            return self.coerce(node, Parameter(use.type, value.position, value.name), target, f"@{use.name}")
        if isinstance(value, Constant) and value.literal:
            return self._convert_literal(node, value, target, safe)
        if forms.arguments_of(value, "ERROR"):
            return structs.replace(value, type=target)
        fields = forms.arguments_of(value, "STRUCT")
        if fields and not safe and len(fields) == len(target.fields):
            converted = [self.convert(node, *pair) for pair in zip(fields, target.parts, strict=True)]
            return forms.struct([field.name for field in target.fields], converted)
        if value.type == target:
            return value
        cast = self._find_cast(node, value.type, target, literal=False)
        if safe:
            return Call(target, (value,), Function("SAFE_CAST", null_on_error(cast)))
        return Call(target, (value,), Function("CAST", cast, "{0}" if cast is unchanged else None))

    def _convert_literal(self, node: tree.Node, literal: Constant, target: Type, safe: bool) -> Expr:
        if literal.value is None or (target.kind is Kind.ARRAY and describe(literal).is_untyped_array):
            return Constant(target, literal.value)
        try:
            cast = self._find_cast(node, literal.type, target, literal=True)
            if literal.digits and target == NUMERIC:
                return Constant(target, parse_numeric(literal.digits))
            if literal.digits and target == array_of(NUMERIC):
                pairs = zip(literal.value, literal.digits, strict=True)
                return Constant(
                    target, [parse_numeric(digits) if digits else cast([each])[0] for each, digits in pairs]
                )
            return Constant(target, cast(literal.value))
        except OutOfRange as error:
            if safe:
                return Constant(target, None)
            raise self.error(node, f"Could not cast literal to type {target}: {error.message}") from None

    def _find_cast(self, node: tree.Node, source: Type, target: Type, literal: bool) -> Callable[[Any], Any]:
        cast = self.located(node, find_cast, source, target, self.dialect, self.bundle, literal=literal)
        if cast is None:
            raise self.error(node, f"Invalid cast from {source} to {target}")
        return cast
