"""Pages of a List call. A token is the last name on the page before, so listing is steady under changes."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from placemat.rpc.messages import Message
from placemat.runtime.errors import InvalidArgument

T = TypeVar("T")

_MAX_PAGE_SIZE = 1000
_TOKEN_PREFIX = "after:"


def page(request: Message, items_after: Callable[[str], Iterable[tuple[str, T]]]) -> tuple[list[T], str]:
    """Return the items for a request's `page_size` and `page_token`, and the next token.

    `items_after(name)` yields `(name, item)` in order of name, starting after the given one.
    """
    if request.page_size < 0:
        raise InvalidArgument("page_size must not be negative.")
    size = min(request.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
    named = list(islice(items_after(_name_in(request.page_token)), size + 1))
    token = urlsafe_b64encode((_TOKEN_PREFIX + named[size - 1][0]).encode()).decode() if len(named) > size else ""
    return [item for _, item in named[:size]], token


def _name_in(token: str) -> str:
    try:
        text = b64decode(token, altchars=b"-_", validate=True).decode()
    except ValueError:
        text = ""
    if token and not text.startswith(_TOKEN_PREFIX):
        raise InvalidArgument("page_token is not one that this server gave out.")
    return text.removeprefix(_TOKEN_PREFIX)
