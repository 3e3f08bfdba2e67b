"""How functions are declared, and how a declaration is matched against a call.

A signature is a line of text, read only when a statement first calls the function:

    TEXT, INT64, [INT64] -> TEXT            an optional parameter
    ARRAY<T>, ARRAY<T>... -> ARRAY<T>       a parameter repeated any number of times, even none
    JSON, [STRING, ANY]... -> JSON          a repeated group
    STRING, [mode => STRING] -> JSON        a parameter passed by name, which reaches Python as a keyword

Besides the names of types, it may hold:

    TEXT, NUMBER, FLOAT     shorthand for one signature for each of several types, the same throughout the line
    T, K, V                 a variable: the common supertype of the arguments in which it appears
    ORDERED, EQUATABLE,     variables, for types that have that property
    GROUPABLE
    ANY                     any type, whatever the other arguments are; a PROTO or an ENUM arrives as `opener` leaves it
    WORD, 'DATE'            any bare word, such as a date part; that very word

Of the signatures that fit a call, the one that coerces least wins, and of those the first declared.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct

from placemat.sql.dialect import Dialect
from placemat.sql.functions.coercion import Argument, Source, coerces, default_type, equivalent, supertype
from placemat.sql.types import INT64, STRING, Field, Kind, Type

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

BIGTABLE = Dialect.BIGTABLE
SPANNER = Dialect.SPANNER


class Site(Struct, frozen=True):
    """What is known of a call before any row is read."""

    name: str
    dialect: Dialect
    types: tuple[Type, ...]
    """Of the arguments, after coercion."""
    values: tuple[Any, ...]
    """Of the arguments, after coercion; `VARIES` for those that are not constant."""


class Accumulator(Struct, frozen=True):
    """How an aggregate folds a group: `state = start()`, `state = step(state, *arguments)` for each row, and then
    `finish(state)`, which also serves a group with no rows. `step` may modify the state that it is given.

    DISTINCT, IGNORE NULLS, HAVING MAX, ORDER BY and LIMIT only choose and order the rows, and are the engine's work.
    """

    start: Callable[[], Any]
    step: Implementation
    finish: Callable[[Any], Any]
    skips_nulls: bool = True
    """Rows whose first argument is NULL must be kept from `step`. Other arguments may still be NULL."""
    template: str | None = None
    """A Python expression that may replace `{call}`, that of `step`. `{0}` is the state and `{1}` the argument."""
    merge: Implementation | None = None
    """Returns the state of two runs of rows from the state of each, and modifies neither."""


Span = tuple[int, int]
"""Of rows: the first, and the one after the last."""


class Partition(Struct, frozen=True):
    """What a window function knows of its rows, which are in the window's order. There is at least one."""

    size: int
    peers: Sequence[Span]
    """For each row, those that tie with it."""
    frames: Sequence[Span]
    ignore_nulls: bool


class WindowFunction(Struct, frozen=True):
    evaluate: Implementation
    ordered: bool | None = True
    """Whether its window must have ORDER BY, or must not. None if either will do."""
    framed: bool = False
    ignores_nulls: bool | None = None
    """What it does unless told, or None if it takes no IGNORE NULLS."""
    constants: tuple[int, ...] = ()
    """The arguments that must be literals or parameters."""


class Overload(Struct, frozen=True):
    """One declared signature. `registry.Call` explains the flags."""

    signature: str
    build: Callable[[Site], Any]
    """Returns the implementation for a call site, or the `Accumulator` or `WindowFunction`."""
    only: Dialect | None = None
    strict: bool = True
    deterministic: bool = True
    takes_time: bool = False
    template: str | None = None
    is_aggregate: bool = False
    is_window: bool = False


class Family:
    """The functions of one module. Where `names` has commas, it lists synonyms. `flags` are those of `Overload`."""

    def __init__(self) -> None:
        self.overloads: dict[str, list[Overload]] = {}

    def add(self, names: str, signature: str, implementation: Implementation, **flags: Any) -> None:
        self.add_builder(names, signature, lambda _: implementation, **flags)

    def add_builder(self, names: str, signature: str, build: Callable[[Site], Any], **flags: Any) -> None:
        """Declare a function whose implementation `build` makes for each call site, from its types and constants."""
        for name in names.split(", "):
            self.overloads.setdefault(name, []).append(Overload(signature, build, **flags))

    def function(self, names: str, signature: str, **flags: Any) -> Callable[[F], F]:
        """`add` as a decorator."""
        return _decorator(lambda implementation: self.add(names, signature, implementation, **flags))

    def builder(self, names: str, signature: str, **flags: Any) -> Callable[[F], F]:
        """`add_builder` as a decorator."""
        return _decorator(lambda build: self.add_builder(names, signature, build, **flags))


def _decorator(declare: Callable[[Implementation], None]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        declare(function)
        return function

    return decorate


_SHORTHANDS = {"TEXT": ("STRING", "BYTES"), "NUMBER": ("INT64", "FLOAT64", "NUMERIC"), "FLOAT": ("FLOAT64", "FLOAT32")}
_VARIABLES: dict[str, Callable[[Type], bool]] = {
    **dict.fromkeys("TKV", lambda _: True),
    "ORDERED": lambda type_: type_.is_orderable,
    "EQUATABLE": lambda type_: type_.is_equatable,
    "GROUPABLE": lambda type_: type_.is_groupable,
}


class _Pattern(Struct, frozen=True):
    head: str
    parts: "tuple[_Pattern, ...]" = ()
    label: str = ""
    """The name of a struct's field, or of a parameter that is passed by name."""

    def collect(self, argument: Argument, uses: dict[str, list[Argument]]) -> None:
        """Note what the argument says about each variable."""
        if self.head in _VARIABLES:
            uses.setdefault(self.head, []).append(argument)
        elif argument.type is not None and argument.type.kind.value == self.head:
            for position, part in enumerate(self.parts):
                part.collect(argument.part(position), uses)

    def instantiate(self, variables: dict[str, Type]) -> Type:
        if self.head in _VARIABLES:
            return variables.get(self.head, INT64)
        if self.head == "STRUCT":
            return Type(Kind.STRUCT, fields=tuple(Field(p.label, p.instantiate(variables)) for p in self.parts))
        return Type(Kind(self.head), tuple(part.instantiate(variables) for part in self.parts))


class Match(Struct, frozen=True):
    types: tuple[Type, ...]
    result: Type
    cost: tuple[bool, int, int]
    """Whether it takes an argument of no type for an INTERVAL, which is a last resort; then how many arguments must
    be coerced, first those that are not literals, then those that are."""


class Signature(Struct, frozen=True):
    parameters: str
    """For messages."""
    required: tuple[_Pattern, ...]
    optional: tuple[_Pattern, ...]
    repeated: tuple[_Pattern, ...]
    named: dict[str, _Pattern]
    result: _Pattern

    def match(self, arguments: Sequence[Argument], dialect: Dialect) -> Match | None:
        patterns = self._patterns(arguments)
        if patterns is None:
            return None
        variables = {}
        for variable, bound in _uses(patterns, arguments).items():
            common = supertype(bound, dialect)
            if common is None or not _VARIABLES[variable](common):
                return None
            variables[variable] = common
        types = []
        cost = [0, 0]
        for pattern, argument in zip(patterns, arguments, strict=True):
            target = _target(pattern, argument, variables, dialect)
            if target is None:
                return None
            if not equivalent(argument.type or default_type(dialect), target):
                cost[argument.type is None or argument.source is Source.LITERAL] += 1
            types.append(target)
        # SQRT(4) is a FLOAT64, though 4 could also become a NUMERIC or a FLOAT32: those must be asked for.
        given = {argument.type.kind for argument in arguments if argument.type is not None}
        unasked = {type_.kind for type_ in types} - given
        if unasked & {Kind.NUMERIC, Kind.FLOAT32}:
            return None
        return Match(tuple(types), self.result.instantiate(variables), (Kind.INTERVAL in unasked, cost[0], cost[1]))

    def unfit_types(self, arguments: Sequence[Argument]) -> list[Type]:
        """Those that lack a property which it asks for, where `parameters` shows only ANY."""
        patterns = self._patterns(arguments)
        return [
            argument.type
            for variable, bound in ({} if patterns is None else _uses(patterns, arguments)).items()
            for argument in bound
            if argument.type is not None and not _VARIABLES[variable](argument.type)
        ]

    def as_operator(self, name: str) -> str:
        """How an operator with this signature is written."""
        match list(_split(self.parameters)):
            case [left, right] if name.startswith("["):
                return f"{left}[{right}]" if name == "[]" else f"{left}{name[:-1]}({right})]"
            case [left, right]:
                return f"{left} {name} {right}"
        return f"{name}({self.parameters})"

    def _patterns(self, arguments: Sequence[Argument]) -> list[_Pattern] | None:
        """Pair each argument with a parameter."""
        names = [argument.name for argument in arguments if argument.name]
        count = len(arguments) - len(names)
        if any(argument.name for argument in arguments[:count]) or len(self.named.keys() & names) < len(names):
            return None
        patterns = [*self.required, *self.optional[: max(count - len(self.required), 0)]]
        while self.repeated and len(patterns) < count:
            patterns += self.repeated
        return patterns + [self.named[name] for name in names] if len(patterns) == count else None


def _uses(patterns: list[_Pattern], arguments: Sequence[Argument]) -> dict[str, list[Argument]]:
    uses: dict[str, list[Argument]] = {}
    for pattern, argument in zip(patterns, arguments, strict=True):
        pattern.collect(argument, uses)
    return uses


def _target(pattern: _Pattern, argument: Argument, variables: dict[str, Type], dialect: Dialect) -> Type | None:
    if argument.source is Source.WORD:
        return STRING if pattern.head in ("WORD", f"'{argument.value}'") else None
    if pattern.head == "WORD" or pattern.head.startswith("'"):
        return None
    if pattern.head == "ANY":
        return argument.type or default_type(dialect)
    target = pattern.instantiate(variables)
    return target if coerces(argument, target, dialect) else None


@cache
def read_signature(text: str) -> tuple[Signature, ...]:
    """Return the signatures for which a line stands."""
    for shorthand, types in _SHORTHANDS.items():
        if len(pieces := re.split(rf"\b{shorthand}\b", text)) > 1:
            return tuple(signature for type_ in types for signature in read_signature(type_.join(pieces)))
    parameters, result = (side.strip() for side in text.split("->"))
    required: list[_Pattern] = []
    optional: list[_Pattern] = []
    repeated: list[_Pattern] = []
    named = {}
    for item in _split(parameters):
        patterns = [_read_pattern(part) for part in _split(item.strip("[]."))]
        if "=>" in item:
            named[patterns[0].label] = patterns[0]
        else:
            (repeated if item.endswith("...") else optional if item.startswith("[") else required).extend(patterns)
    shown = re.sub("ORDERED|EQUATABLE|GROUPABLE", "ANY", parameters)
    return (Signature(shown, tuple(required), tuple(optional), tuple(repeated), named, _read_pattern(result)),)


def _read_pattern(text: str) -> _Pattern:
    opening, _, inside = text.partition("<")
    *label, head = opening.split()
    return _Pattern(head, tuple(map(_read_pattern, _split(inside[:-1]))), label[0] if label else "")


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside all brackets."""
    item = ""
    for piece in filter(None, text.split(", ")):
        item += piece
        if item.count("<") + item.count("[") + item.count("=>") == item.count(">") + item.count("]"):
            yield item
            item = ""
        else:
            item += ", "
