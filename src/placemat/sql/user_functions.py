"""Scalar functions that a schema defines in SQL. A function's body takes the place of each call."""

from typing import Protocol, runtime_checkable

from msgspec import Struct

from placemat.sql.types import Type


class UserParameter(Struct, frozen=True):
    name: str
    type: Type
    default: str | None


class UserFunction(Struct, frozen=True):
    name: str
    parameters: tuple[UserParameter, ...]
    result: Type | None
    """None is the type of the body."""
    body: str


@runtime_checkable
class UserFunctionCatalog(Protocol):
    """What a catalog also is, if its schema can define functions."""

    def find_function(self, name: str) -> UserFunction | None:
        """The name is in upper case, and has a dot."""
