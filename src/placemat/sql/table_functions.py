"""Functions in FROM that a product supplies, such as the one that reads a change stream."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from placemat.sql.catalog import Table
from placemat.sql.types import Type


class FunctionParameter(Struct, frozen=True):
    name: str
    """In lower case. An argument may be given by position or by this name."""
    type: Type
    optional: bool = False
    """If it is left out, its value is NULL."""


class TableFunction(Struct, frozen=True):
    parameters: Sequence[FunctionParameter]
    table: Table
    """Its rows. The scan gets the value of every parameter, by name, as it does a table's `Late` arguments."""


@runtime_checkable
class FunctionCatalog(Protocol):
    """What a catalog also is, if it has table functions."""

    def find_table_function(self, name: str) -> TableFunction | None:
        """The name is in upper case, with any dots."""
