"""The `filter` and `order_by` of List calls, over some fields of a resource's message.

A filter compares fields with values, in any case: `(name:nightly OR state=READY) AND NOT size_bytes > 1000`. A colon
means that text contains the value. Terms side by side must both hold, and OR binds tighter than AND.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import total_ordering
from typing import Any

import msgspec

from placemat.rpc import paging
from placemat.rpc.messages import Message, micros_of
from placemat.runtime.errors import InvalidArgument

_Test = Callable[[Message], bool]

_MAX_FILTER_LENGTH = 4096
_MAX_FILTER_DEPTH = 20
_WORD = r"""(\w+)\s*(<=|>=|!=|[<>=:])\s*("[^"]*"|'[^']*'|[^\s()"']+)|[()]|[^\s()]+"""
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
    ":": operator.eq,
}


class Listing:
    """Lists messages that have a unique `name`, by `fields` that hold text, integers, enums or timestamps."""

    def __init__(self, message_class: Message, fields: Collection[str], default_order: str) -> None:
        self._fields = {name: message_class.DESCRIPTOR.fields_by_name[name] for name in fields}
        self._default_order = default_order

    def page(self, request: Message, messages: Iterable[Message]) -> tuple[list[Message], str]:
        """A token holds the sort key of the last message before it, so listing is steady under changes."""
        test = _Parser(request.filter, self._comparison).parse()
        order = self._order(request.order_by.strip() or self._default_order)
        keyed = [([self._value(m, field) for field, _ in order] + [m.name], m) for m in messages if test(m)]

        def directed(key: list[Any]) -> list[Any]:
            return [_Reversed(v) if is_desc else v for v, (_, is_desc) in zip(key, [*order, ("", False)], strict=True)]

        def after(last: str) -> list[tuple[str, Message]]:
            try:
                rest = [pair for pair in keyed if not last or directed(pair[0]) > directed(msgspec.json.decode(last))]
            except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
                raise InvalidArgument("page_token was not given out for this order_by.") from None
            return [(msgspec.json.encode(key).decode(), m) for key, m in sorted(rest, key=lambda p: directed(p[0]))]

        return paging.page(request, after)

    def _order(self, text: str) -> list[tuple[str, bool]]:
        order = []
        for part in text.lower().split(","):
            term = re.fullmatch(r"(\w+)(?:\s+(asc|desc))?", part.strip())
            if term is None or term[1] not in self._fields:
                raise InvalidArgument(f"Invalid order_by term {part[:80]!r}: order by {', '.join(self._fields)}.")
            order.append((term[1], term[2] == "desc"))
        return order

    def _value(self, message: Message, field: str) -> Any:
        value = getattr(message, field)
        return micros_of(value) if self._fields[field].message_type else value

    def _comparison(self, field: str, symbol: str, text: str) -> _Test:
        if field not in self._fields:
            raise InvalidArgument(f"Invalid filter field {field[:80]!r}: filter by {', '.join(self._fields)}.")
        descriptor, compare = self._fields[field], _COMPARISONS[symbol]
        if (symbol, text) == (":", "*"):
            return lambda message: bool(self._value(message, field))
        if descriptor.type == descriptor.TYPE_STRING:
            compare = operator.contains if symbol == ":" else compare
            return lambda message: compare(self._value(message, field).lower(), text)
        try:
            if descriptor.message_type:
                since_epoch = datetime.fromisoformat(text.upper()) - datetime.fromtimestamp(0, UTC)
                wanted = since_epoch // timedelta(microseconds=1)
            else:
                wanted = descriptor.enum_type.values_by_name[text.upper()].number if descriptor.enum_type else int(text)
        except (ValueError, TypeError, KeyError):
            raise InvalidArgument(f"Invalid filter value {text[:80]!r} for {field}.") from None
        return lambda message: compare(self._value(message, field), wanted)


@total_ordering
class _Reversed(msgspec.Struct, frozen=True):
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)


class _Parser:
    def __init__(self, text: str, comparison: Callable[[str, str, str], _Test]) -> None:
        if len(text) > _MAX_FILTER_LENGTH:
            raise InvalidArgument(f"A filter may have at most {_MAX_FILTER_LENGTH} characters.")
        self._words = list(re.finditer(_WORD, text.lower()))[::-1]
        self._comparison = comparison

    def parse(self) -> _Test:
        test = self._all(0) if self._words else lambda _: True
        if self._words:
            raise InvalidArgument("Invalid filter: a parenthesis is closed that was never opened.")
        return test

    def _all(self, depth: int) -> _Test:
        tests = [self._any(depth)]
        while self._words and self._words[-1][0] != ")":
            self._take("and")
            tests.append(self._any(depth))
        return lambda message: all(test(message) for test in tests)

    def _any(self, depth: int) -> _Test:
        tests = [self._term(depth)]
        while self._take("or"):
            tests.append(self._term(depth))
        return lambda message: any(test(message) for test in tests)

    def _term(self, depth: int) -> _Test:
        if depth > _MAX_FILTER_DEPTH:
            raise InvalidArgument(f"A filter may be nested at most {_MAX_FILTER_DEPTH} deep.")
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
