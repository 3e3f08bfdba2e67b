"""The nodes that only this dialect has."""

from placemat.sql.syntax import tree


class Quantified(tree.Expression, frozen=True):
    """`operand < ANY (array)`, or with `every`, ALL."""

    operand: tree.Expression
    operator: str
    array: tree.Expression
    every: bool


class Row(tree.Expression, frozen=True):
    """`(a, b)`, which only GROUP BY takes."""

    fields: tuple[tree.Expression, ...]


class NamedUnnest(tree.Unnest, frozen=True):
    """`unnest(array) AS alias (column)`, or a function that returns a set. WITH ORDINALITY, it has two columns."""

    columns: tuple[str, ...] = ()


SET_FUNCTIONS = ("GENERATE_SERIES", "JSONB_ARRAY_ELEMENTS", "JSONB_OBJECT_KEYS")


class SetCall(tree.Call, frozen=True):
    """A call in FROM of one of `SET_FUNCTIONS`, which give their rows as an array."""


class Numbered(tree.Expression, frozen=True):
    """An array with each element paired with its position, for WITH ORDINALITY."""

    array: tree.Expression


class Renamed(tree.Source, frozen=True):
    """`source AS alias (a, b)`."""

    source: tree.Source
    alias: str
    names: tuple[str, ...]
