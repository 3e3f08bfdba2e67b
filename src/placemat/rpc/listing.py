"""List calls that filter and sort the messages of their resources. `filters` has the language of `filter`."""

import re
from collections.abc import Collection, Iterable
from functools import total_ordering
from typing import Any

import msgspec

from placemat.rpc import paging
from placemat.rpc.filters import parse_filter
from placemat.rpc.messages import Message, micros_of
from placemat.runtime.errors import InvalidArgument


class Listing:
    """Lists messages that have a unique `name`, by `fields` that hold text, integers, enums or timestamps."""

    def __init__(self, message_class: Message, fields: Collection[str], default_order: str) -> None:
        self._class = message_class
        self._fields = {name: message_class.DESCRIPTOR.fields_by_name[name] for name in fields}
        self._default_order = default_order

    def page(self, request: Message, messages: Iterable[Message]) -> tuple[list[Message], str]:
        """A token holds the sort key of the last message before it, so listing is steady under changes."""
        test = parse_filter(request.filter, self._class, self._fields)
        order = self._order(getattr(request, "order_by", "").strip() or self._default_order)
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


@total_ordering
class _Reversed(msgspec.Struct, frozen=True):
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)
