"""Which values change type without a CAST, and which type several values have in common.

It depends on more than types. Any INT64 may become a NUMERIC, but a FLOAT64 only if it is a literal; a STRING may
become a DATE if it is a literal or a parameter; and a bare NULL may become anything. An `Argument` carries those facts.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from msgspec import Struct

from placemat.sql.dialect import Dialect
from placemat.sql.types import DATE, FLOAT64, INT64, PG_OID, STRING, TIMESTAMP, Kind, Type, struct_of


class Source(Enum):
    EXPRESSION = "expression"
    LITERAL = "literal"
    """Written without a type: `1`, `-1.5`, `'a'`, `NULL`, or `[...]` of such. A CAST makes an EXPRESSION of it."""
    PARAMETER = "parameter"
    WORD = "word"
    """A bare word such as a date part. Its type is STRING, and its value the word in capitals."""


VARIES: Any = object()
"""The `value` of an argument that is not known until the statement runs."""


class Argument(Struct, frozen=True):
    """What the analyser knows of an expression that is about to be used."""

    type: Type | None
    """None for a bare NULL or a parameter of undeclared type: it fits anywhere, or else has the `default_type`."""
    source: Source = Source.EXPRESSION
    value: Any = VARIES
    """Its value before any coercion, if it is constant. The LITERAL `[]` fits any array type."""
    name: str = ""
    """In `f(name => ...)`, in lower case."""
    fields: "tuple[Argument, ...]" = ()
    """The parts of a struct that is built on the spot, so that each is coerced by its own rules."""

    @property
    def is_untyped_array(self) -> bool:
        """Whether it is `[]` or `[NULL]`, whose elements could be of any type."""
        is_array = self.source is Source.LITERAL and isinstance(self.value, list)
        return is_array and all(element is None for element in self.value)

    def part(self, position: int) -> "Argument":
        """Describe a struct's field, an array's elements (0), or a map's keys (0) or values (1)."""
        if self.fields:
            return self.fields[position]
        if self.type is None or self.is_untyped_array:
            return Argument(None)
        is_kept = self.source is Source.LITERAL or self.type.kind is Kind.STRUCT
        return Argument(self.type.parts[position], self.source if is_kept else Source.EXPRESSION)


_ANY_VALUE = {
    (Kind.INT64, Kind.NUMERIC),
    (Kind.INT64, Kind.FLOAT64),
    (Kind.NUMERIC, Kind.FLOAT64),
    (Kind.FLOAT32, Kind.FLOAT64),
}
_PARAMETER = {
    *_ANY_VALUE,
    *((Kind.STRING, kind) for kind in (Kind.DATE, Kind.TIMESTAMP, Kind.UUID, Kind.ENUM, Kind.PROTO)),
    (Kind.INT64, Kind.ENUM),
    (Kind.BYTES, Kind.PROTO),
}
_LITERAL = _PARAMETER | {(Kind.INT64, Kind.FLOAT32), (Kind.FLOAT64, Kind.FLOAT32), (Kind.FLOAT64, Kind.NUMERIC)}
_COERCIONS = {Source.EXPRESSION: _ANY_VALUE, Source.PARAMETER: _PARAMETER, Source.LITERAL: _LITERAL}

_WIDTH = {Kind.INT64: 1, Kind.NUMERIC: 2, Kind.PG_NUMERIC: 2, Kind.FLOAT32: 3, Kind.FLOAT64: 4}


def default_type(dialect: Dialect) -> Type:
    """That of a bare NULL, or of a parameter, when nothing decides."""
    return STRING if dialect is Dialect.POSTGRESQL else INT64


def equivalent(first: Type, second: Type) -> bool:
    """Whether two types are the same but for the names of struct fields."""
    if first.kind is not second.kind or first.name != second.name or len(first.parts) != len(second.parts):
        return False
    return all(map(equivalent, first.parts, second.parts))


def coerces(argument: Argument, target: Type, dialect: Dialect) -> bool:
    """Whether the argument may be used where `target` is wanted. If so, `casts.find_cast` has the conversion."""
    source = argument.type
    if argument.source is Source.WORD:
        return False
    if source is None or equivalent(source, target):
        return True
    is_literal = argument.source is Source.LITERAL
    if dialect is Dialect.POSTGRESQL:
        return (
            (is_literal and source.kind is Kind.STRING)
            or (argument.is_untyped_array and target.kind is Kind.ARRAY)
            or _widens(source, target)
        )
    if source.kind is not target.kind:
        pair = (source.kind, target.kind)
        if pair == (Kind.STRING, Kind.BYTES):
            return is_literal and dialect is Dialect.BIGTABLE
        return pair in _COERCIONS[argument.source]
    if source.name or len(source.parts) != len(target.parts) or not (is_literal or source.kind is Kind.STRUCT):
        return False
    return all(coerces(argument.part(position), part, dialect) for position, part in enumerate(target.parts))


def _widens(source: Type, target: Type) -> bool:
    """PostgreSQL's implicit casts. Besides them, a string literal there has no type yet, and so may become any."""
    if source.kind is target.kind is Kind.ARRAY:
        return _widens(source.element, target.element)
    is_wider = 0 < _WIDTH.get(source.kind, 0) < _WIDTH.get(target.kind, 0)
    return is_wider or (source, target) in ((DATE, TIMESTAMP), (INT64, PG_OID))


def supertype(arguments: Sequence[Argument], dialect: Dialect) -> Type | None:
    """Return the narrowest type to which all the arguments coerce, or None if there is none.

    It is the type of a CASE, an array literal, an IN list, or a column of a UNION.
    """
    typed = [argument for argument in arguments if argument.type is not None]
    typed = [argument for argument in typed if not argument.is_untyped_array] or typed
    types = list(dict.fromkeys(argument.type for argument in typed if argument.type is not None))
    if not types:
        return default_type(dialect)
    if types[0].kind is Kind.STRUCT:
        return _struct_supertype(typed, types, dialect)
    for candidate in (*sorted(types, key=_width), FLOAT64):
        if all(coerces(argument, candidate, dialect) for argument in arguments):
            return candidate
    return None


def _width(type_: Type) -> int:
    return _width(type_.element) if type_.kind is Kind.ARRAY else _WIDTH.get(type_.kind, 0)


def _struct_supertype(arguments: list[Argument], types: list[Type], dialect: Dialect) -> Type | None:
    if any(type_.kind is not Kind.STRUCT or len(type_.fields) != len(types[0].fields) for type_ in types):
        return None
    fields = []
    for position, field in enumerate(types[0].fields):
        common = supertype([argument.part(position) for argument in arguments], dialect)
        if common is None:
            return None
        fields.append((field.name, common))
    return struct_of(fields)
