"""Queries taken apart, so that a product can store their results and keep them up to date row by row."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from placemat.sql.catalog import Read, Row, Table
from placemat.sql.execution.statements import OutputColumn, Program, TableUse
from placemat.sql.functions.signatures import Accumulator
from placemat.sql.types import Type


class SortColumn(Struct, frozen=True):
    output: int | None
    """The position in the select list, or None if it is not selected."""
    descending: bool
    at: str
    """`[at 1:8]`, ready for the end of a message."""


class GroupKey(Struct, frozen=True):
    type: Type
    output: int | None
    """The position in the select list, or None if it is not selected."""
    at: str


class Aggregate(Struct, frozen=True):
    name: str
    argument_types: tuple[Type, ...]
    result: Type
    modifiers: tuple[str, ...]
    """Any of DISTINCT, IGNORE NULLS, HAVING, ORDER BY and LIMIT. The accumulator does not apply them."""
    accumulator: Accumulator
    at: str


class Grouping(Struct, frozen=True):
    """The outermost GROUP BY of a view. Equal keys, and equal calls, appear once."""

    keys: tuple[GroupKey, ...]
    aggregates: tuple[Aggregate, ...]
    program: Program

    def finish(self, key: Row, results: Row) -> Row | None:
        """Return a group's outputs from each aggregate's result, or None if HAVING drops it, or raise OutOfRange."""
        rows = self.program.over([(*key, *results)])
        return rows[0] if rows else None


class View(Struct, frozen=True):
    """A SELECT over one table, to be stored."""

    table: Table
    columns: tuple[OutputColumn, ...]
    sources: tuple[int | None, ...]
    """For each output, the table's column that it is an unchanged copy of, if any."""
    order: tuple[SortColumn, ...]
    features: Mapping[str, str]
    """Where (`[at 1:8]`) each of these first appears, if it does: 'SELECT *', 'DISTINCT', 'GROUP BY', 'aggregate',
    'HAVING', 'LIMIT', 'JOIN' (UNNEST is not one), 'subquery', 'WITH', 'set operation', 'non-deterministic function',
    'OVER', 'UNPACK', 'view'; and, inside a subquery, 'nested grouping' and 'nested ORDER BY'."""
    reads: tuple[Read, ...]
    """What a source row given to `apply` must hold."""
    program: Program
    grouping: Grouping | None

    def apply(self, row: Row) -> list[tuple[Any, ...]]:
        """Return what one source row gives, by WHERE, UNNEST, UNPACK and subqueries in FROM, or raise OutOfRange.

        Without a grouping, that is rows of outputs. With one it is pairs: a key, and the arguments of each aggregate.
        It means nothing if a feature relates rows to each other, as DISTINCT, LIMIT, JOIN, OVER and nested ones do.
        """
        return self.program.over([row])


class Outline(Struct, frozen=True):
    """What the query of a `QueryTable` yields, and what it depends on."""

    columns: tuple[OutputColumn, ...]
    tables: tuple[TableUse, ...]
    views: tuple[str, ...]
    """The names of the `QueryTable`s that it reads, directly or not."""
    features: Mapping[str, str]
    """As in `View`, of its own text alone."""
