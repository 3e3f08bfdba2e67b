"""The nodes that only this dialect has."""

from placemat.sql.syntax import tree


class Quantified(tree.Expression, frozen=True):
    """`operand < ANY (array)`, or with `every`, ALL."""

    operand: tree.Expression
    operator: str
    array: tree.Expression
    every: bool


class NamedUnnest(tree.Unnest, frozen=True):
    """`unnest(array) AS alias (column)`."""

    column: str = ""


class Renamed(tree.Source, frozen=True):
    """`source AS alias (a, b)`."""

    source: tree.Source
    alias: str
    names: tuple[str, ...]
