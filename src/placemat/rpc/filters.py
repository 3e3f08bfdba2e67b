"""The `filter` of List calls, over the fields of a resource's message.

A filter compares fields with values, in any case: `(name:nightly OR state=READY) AND NOT size_bytes > 1000`. A colon
means that text contains the value, and `:*` that the field is set. Terms side by side must both hold, and OR binds
tighter than AND. Dots lead into messages, maps and Anys, whose type is `@type`. A repeated field matches if any of its
values does.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

from google.protobuf import message_factory

from placemat.rpc.messages import Message, micros_of, pool
from placemat.runtime.errors import InvalidArgument

Test = Callable[[Message], bool]
_Field = Any

_MAX_LENGTH = 4096
_MAX_DEPTH = 20
_WORD = r"""(\w[-\w.@]*)\s*(<=|>=|!=|[<>=:])\s*("[^"]*"|'[^']*'|[^\s()"']+)|[()]|[^\s()]+"""
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
    ":": operator.eq,
}


def parse_filter(text: str, message_class: Message, fields: Collection[str]) -> Test:
    """Terms may name only `fields`, and what is inside them."""
    return _Parser(text, partial(_comparison, message_class.DESCRIPTOR.fields_by_name, fields)).parse()


def _comparison(descriptors: dict[str, _Field], fields: Collection[str], name: str, symbol: str, text: str) -> Test:
    path = name.split(".")
    if path[0] not in fields or (path[1:] and not descriptors[path[0]].message_type):
        raise InvalidArgument(f"Invalid filter field {name[:80]!r}: filter by {', '.join(fields)}.")
    if (symbol, text) == (":", "*"):
        return lambda message: any(value or _is_in_map(field) for field, value in _reached(message, path))
    # What is inside an Any is known only from each message.
    test_for = cache(partial(_value_test, name, symbol, text))
    if not path[1:]:
        test_for(descriptors[name])
    return lambda message: any(test_for(field)(value) for field, value in _reached(message, path))


def _value_test(name: str, symbol: str, text: str, field: _Field) -> Callable[[Any], bool]:
    compare = _COMPARISONS[symbol]
    if field.type == field.TYPE_STRING:
        compare = operator.contains if symbol == ":" else compare
        return lambda value: compare(value.lower(), text)
    try:
        if field.message_type and field.message_type.name == "Timestamp":
            since_epoch = datetime.fromisoformat(text.upper()) - datetime.fromtimestamp(0, UTC)
            return lambda value: compare(micros_of(value), since_epoch // timedelta(microseconds=1))
        if field.enum_type:
            wanted = field.enum_type.values_by_name[text.upper()].number
        elif field.type == field.TYPE_BOOL:
            wanted = {"true": True, "false": False}[text]
        elif field.type in (field.TYPE_MESSAGE, field.TYPE_BYTES):
            raise InvalidArgument(f"Invalid filter: {name[:80]} can only be tested with :*.")
        else:
            wanted = int(text)
    except (ValueError, TypeError, KeyError):
        raise InvalidArgument(f"Invalid filter value {text[:80]!r} for {name[:80]}.") from None
    return lambda value: compare(value, wanted)


def _reached(message: Message, path: Sequence[str]) -> Iterator[tuple[_Field, Any]]:
    """Yield each value that a path leads to, with its field."""
    name, *rest = path
    if message.DESCRIPTOR.full_name == "google.protobuf.Any":
        if name == "@type":
            name = "type_url"
        else:
            held_class = message_factory.GetMessageClass(pool.FindMessageTypeByName(message.TypeName()))
            message = held_class.FromString(message.value)
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None or (field.has_presence and not message.HasField(name)):
        return
    held = getattr(message, name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        for key in held:
            if not rest or key == ".".join(rest):
                yield field.message_type.fields_by_name["value"], held[key]
        return
    for value in held if field.is_repeated else [held]:
        if not rest:
            yield field, value
        elif field.message_type:
            yield from _reached(value, rest)


def _is_in_map(field: _Field) -> bool:
    return bool(field.containing_type.GetOptions().map_entry)


class _Parser:
    def __init__(self, text: str, comparison: Callable[[str, str, str], Test]) -> None:
        if len(text) > _MAX_LENGTH:
            raise InvalidArgument(f"A filter may have at most {_MAX_LENGTH} characters.")
        self._words = list(re.finditer(_WORD, text.lower()))[::-1]
        self._comparison = comparison

    def parse(self) -> Test:
        test = self._all(0) if self._words else lambda _: True
        if self._words:
            raise InvalidArgument("Invalid filter: a parenthesis is closed that was never opened.")
        return test

    def _all(self, depth: int) -> Test:
        tests = [self._any(depth)]
        while self._words and self._words[-1][0] != ")":
            self._take("and")
            tests.append(self._any(depth))
        return lambda message: all(test(message) for test in tests)

    def _any(self, depth: int) -> Test:
        tests = [self._term(depth)]
        while self._take("or"):
            tests.append(self._term(depth))
        return lambda message: any(test(message) for test in tests)

    def _term(self, depth: int) -> Test:
        if depth > _MAX_DEPTH:
            raise InvalidArgument(f"A filter may be nested at most {_MAX_DEPTH} deep.")
        if self._take("not"):
            negated = self._term(depth + 1)
            return lambda message: not negated(message)
        if self._take("("):
            test = self._all(depth + 1)
            if not self._take(")"):
                raise InvalidArgument("Invalid filter: a parenthesis is never closed.")
            return test
        word = self._words.pop() if self._words else None
        if word is None or word[1] is None:
            found = "its end" if word is None else repr(word[0][:80])
            raise InvalidArgument(f"Invalid filter: expected a field, an operator and a value, but found {found}.")
        return self._comparison(word[1], word[2], word[3].strip("\"'"))

    def _take(self, word: str) -> bool:
        is_next = bool(self._words) and self._words[-1][0] == word
        if is_next:
            self._words.pop()
        return is_next
