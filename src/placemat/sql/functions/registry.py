"""The one registry of functions and operators: a name and arguments in, something to call out.

Function names match in any case, and may have dots (`NET.HOST`). Operators go by these names:

    =  !=  <  <=  >  >=  IS DISTINCT FROM  LIKE  NOT  ||  *  /  &  |  ^  ~  <<  >>
    +  -                                       with one argument or two
    []                                         `array[0]`, `map[key]`, `json[0]`, `json['a']`, and so `json.a`
    [OFFSET]  [SAFE_OFFSET]  [ORDINAL]  [SAFE_ORDINAL]  [KEY]  [SAFE_KEY]

Special syntax is passed as plain arguments, in which a bare word is `word('DAY')` or `word('WEEK(MONDAY)')`:

    COUNT(*)                                   COUNT with no arguments
    DATE_ADD(d, INTERVAL n DAY)                d, n, word
    INTERVAL '1:30' HOUR TO MINUTE             INTERVAL of '1:30', word, word
    EXTRACT(DAY FROM t AT TIME ZONE z)         t, word, z
    DATE_TRUNC(d, MONTH), NORMALIZE(s, NFC)    as written: `word_position` tells which argument is not a column

Forms that do not evaluate all their arguments (AND, CASE, IF, COALESCE, IN, `SAFE.`, lambdas) are the engine's own.

Errors from here carry no position. An implementation fails only with OutOfRange, which is what `SAFE.` should catch.
"""

from collections.abc import Sequence
from importlib import import_module
from operator import call
from typing import Any

from msgspec import Struct

from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.functions.casts import find_cast
from placemat.sql.functions.coercion import VARIES, Argument, Source
from placemat.sql.functions.signatures import (
    Accumulator,
    Implementation,
    Match,
    Overload,
    Site,
    WindowFunction,
    read_signature,
)
from placemat.sql.functions.unbuilt import PARTLY_BUILT, is_unbuilt
from placemat.sql.postgres.library import FAMILIES as POSTGRESQL_FAMILIES
from placemat.sql.protos.bundle import NO_BUNDLE, Bundle
from placemat.sql.protos.conversions import opener
from placemat.sql.types import SPANNER_ONLY_KINDS, STRING, Kind, Type

# Imported in this order, and only until the name is found: a name belongs to one family, unless it is `_SHARED`.
_FAMILIES = (
    *("operators", "aggregates", "text", "arrays", "dates", "maths", "statistics", "encodings"),
    *("json_reading", "json_writing", "formatting", "regexes", "network", "sketches", "intervals", "windows"),
    "compression",
)
_SHARED = {"STRING": ("dates", "json_reading")}

_WORD_POSITIONS = {
    **dict.fromkeys(("DATE_TRUNC", "TIMESTAMP_TRUNC", "LAST_DAY", "NORMALIZE", "NORMALIZE_AND_CASEFOLD"), 1),
    **dict.fromkeys(("DATE_DIFF", "TIMESTAMP_DIFF"), 2),
}


class Call(Struct, frozen=True):
    """A resolved call of a scalar function or operator."""

    result: Type
    argument_types: tuple[Type, ...]
    """What each argument must be coerced to."""
    implementation: Implementation
    """Takes every argument, constants and words too, by position in the order given. It may return None."""
    strict: bool
    """If any argument is NULL then so is the result, and neither implementation nor template may be evaluated."""
    deterministic: bool
    """The same arguments always give the same result, so it may be folded, or stored in an index."""
    takes_time: bool
    """The implementation takes the statement's start, as a TIMESTAMP, before its other arguments."""
    template: str | None
    """A Python expression, such as `{0} < {1}`, that may replace the call. Unless it is strict it names each
    argument once, in order. It uses nothing but built-ins and `{call}`, the call itself. Put parentheses around it."""


class AggregateCall(Struct, frozen=True):
    """A resolved call of an aggregate function."""

    result: Type
    argument_types: tuple[Type, ...]
    accumulator: Accumulator


def word(text: str) -> Argument:
    return Argument(STRING, Source.WORD, text.upper())


def word_position(name: str) -> int | None:
    """Return which argument of a function is a bare word, counting from 0."""
    return _WORD_POSITIONS.get(name.upper())


def googlesql_overloads(name: str) -> list[Overload]:
    """For another dialect to borrow."""
    return _overloads(name, Dialect.SPANNER)


def is_aggregate(name: str, dialect: Dialect) -> bool:
    return any(overload.is_aggregate for overload in _overloads(name.upper(), dialect))


def resolve(name: str, arguments: Sequence[Argument], dialect: Dialect, bundle: Bundle = NO_BUNDLE) -> Call:
    """Choose the overload of a scalar function or operator, and specialise it for the arguments that are constant.

    An unknown name or a call that fits no signature is InvalidArgument; a documented function that we lack is
    Unimplemented.
    """
    overload, match, implementation = _choose(name, arguments, dialect)
    if overload.is_aggregate or overload.is_window:
        raise InvalidArgument(
            f"{name.upper()} {'is an aggregate function' if overload.is_aggregate else 'needs an OVER clause'}"
        )
    if "ANY" in overload.signature and any(type_.contains(Kind.PROTO, Kind.ENUM) for type_ in match.types):
        implementation = _with_opened(implementation, [opener(type_, bundle) for type_ in match.types])
    if names := [argument.name for argument in arguments if argument.name]:
        implementation = _with_keywords(implementation, names)
    flags = (overload.strict, overload.deterministic, overload.takes_time, overload.template)
    return Call(match.result, match.types, implementation, *flags)


def resolve_aggregate(name: str, arguments: Sequence[Argument], dialect: Dialect) -> AggregateCall:
    """Do as `resolve` does, for a name of which `is_aggregate` holds."""
    _, match, accumulator = _choose(name, arguments, dialect)
    return AggregateCall(match.result, match.types, accumulator)


def resolve_window(
    name: str, arguments: Sequence[Argument], dialect: Dialect
) -> tuple[Type, tuple[Type, ...], Accumulator | WindowFunction]:
    """Return the result's type, the arguments' types and the function, for a call with OVER."""
    overload, match, function = _choose(name, arguments, dialect)
    if not (overload.is_aggregate or overload.is_window):
        raise InvalidArgument(f"Function {name} does not support an OVER clause")
    return match.result, match.types, function


def _overloads(name: str, dialect: Dialect) -> list[Overload]:
    found: list[Overload] = []
    if dialect is Dialect.POSTGRESQL:
        for family in POSTGRESQL_FAMILIES:
            found += import_module(f"placemat.sql.postgres.library.{family}").family.overloads.get(name, ())
        return found
    for family in _SHARED.get(name, _FAMILIES):
        found += import_module(f"placemat.sql.functions.library.{family}").family.overloads.get(name, ())
        if found and name not in _SHARED:
            break
    return [overload for overload in found if overload.only in (None, dialect)]


def existing_overloads(written: str, dialect: Dialect) -> list[Overload]:
    """Return at least one, or raise."""
    name = written.upper()
    overloads = _overloads(name, dialect)
    if not overloads:
        if is_unbuilt(name, dialect):
            raise Unimplemented(f"The function {name} is not implemented")
        raise InvalidArgument(f"Function not found: {written}")
    return overloads


def _choose(written: str, arguments: Sequence[Argument], dialect: Dialect) -> tuple[Overload, Match, Any]:
    name, overloads = written.upper(), existing_overloads(written, dialect)
    matches = [
        (overload, match)
        for overload in overloads
        for signature in read_signature(overload.signature)
        if (match := signature.match(arguments, dialect))
    ]
    if not matches and dialect is Dialect.POSTGRESQL and name in PARTLY_BUILT:
        raise Unimplemented(_describe_mismatch(name, arguments, overloads, dialect))
    if not matches:
        raise InvalidArgument(_describe_mismatch(name, arguments, overloads, dialect))
    overload, match = min(matches, key=lambda pair: pair[1].cost)
    values = tuple(_constant(argument, type_, dialect) for argument, type_ in zip(arguments, match.types, strict=True))
    return overload, match, overload.build(Site(name, dialect, match.types, values))


def _constant(argument: Argument, target: Type, dialect: Dialect) -> Any:
    if argument.value is VARIES or argument.value is None or argument.type is None:
        return argument.value
    if target.contains(Kind.PROTO, Kind.ENUM):
        return VARIES
    cast = find_cast(argument.type, target, dialect, literal=argument.source is Source.LITERAL)
    try:
        return cast(argument.value) if cast else VARIES
    except OutOfRange:
        return VARIES  # The engine reports it, with a position, when it coerces the argument.


def _with_keywords(implementation: Implementation, names: list[str]) -> Implementation:
    first = -len(names)
    return lambda *values: implementation(*values[:first], **dict(zip(names, values[first:], strict=True)))


def _with_opened(implementation: Implementation, openers: list[Implementation]) -> Implementation:
    return lambda *values, **named: implementation(*map(call, openers, values), **named)


def _describe_mismatch(name: str, arguments: Sequence[Argument], overloads: list[Overload], dialect: Dialect) -> str:
    is_operator = not name[0].isalpha() or name in ("LIKE", "NOT", "IS DISTINCT FROM")
    what = "operator" if is_operator else "aggregate function" if overloads[0].is_aggregate else "function"
    given = ", ".join("WORD" if each.source is Source.WORD else str(each.type or "NULL") for each in arguments)
    signatures = [signature for overload in overloads for signature in read_signature(overload.signature)]
    if dialect is Dialect.BIGTABLE:
        signatures = [
            each for each in signatures if not any(kind.value in each.parameters for kind in SPANNER_ONLY_KINDS)
        ] or signatures
    supported = dict.fromkeys(
        each.as_operator(name) if is_operator else f"{name}({each.parameters})" for each in signatures
    )
    unfit = [type_ for each in signatures for type_ in each.unfit_types(arguments)]
    return (
        f"No matching signature for {what} {name} {f'for argument types: {given}' if given else 'with no arguments'}. "
        f"Supported signature{'s' if len(supported) > 1 else ''}: {'; '.join(supported)}"
        f"{f', where ANY cannot be {unfit[0]}' if unfit else ''}"
    )
