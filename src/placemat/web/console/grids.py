"""Rows as the console shows them: text, cut to a length that a page can bear."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from msgspec import Struct

from placemat.client.results import Result, Row
from placemat.client.values import NUMBER_KINDS, to_text
from placemat.runtime import fibers
from placemat.sql.dialect import Dialect
from placemat.sql.types import Field

PAGE_ROWS = 50
MAX_SHOWN_CHARACTERS = 300


class Heading(Struct, frozen=True):
    name: str
    note: str = ""
    """Its type, or its family."""
    is_number: bool = False
    is_key: bool = False


class Shown(Struct, frozen=True):
    text: str | None
    """None is NULL."""
    note: str = ""
    """What more there is to say, such as how long a value that was cut really is."""
    href: str = ""


class Grid(Struct, frozen=True):
    headings: list[Heading]
    rows: list[list[Shown]]
    has_more: bool


def first_rows(result: Result, limit: int) -> list[Row]:
    """Read one row past the limit, to learn whether there are more, and cancel the rest."""
    with closing(result.rows):
        return list(islice(result.rows, limit + 1))


def grid_of(columns: tuple[Field, ...], rows: list[Row], limit: int, dialect: Dialect, key: Iterable[str] = ()) -> Grid:
    headings = [
        Heading(each.name, str(each.type), each.type.kind in NUMBER_KINDS, each.name in key) for each in columns
    ]
    shown = []
    for row in rows[:limit]:
        shown.append([_cut(to_text(value, each.type, dialect)) for value, each in zip(row, columns, strict=True)])
        fibers.checkpoint()
    return Grid(headings, shown, len(rows) > limit)


def _cut(text: str | None) -> Shown:
    if text is None or len(text) <= MAX_SHOWN_CHARACTERS:
        return Shown(text)
    return Shown(text[:MAX_SHOWN_CHARACTERS] + "…", f"{len(text):,} characters")
