"""Arrays, which count from 1."""

from typing import Any

from placemat.sql.functions.signatures import Implementation, Site
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.library.operators import rank_of

family = PostgresFamily()

family.borrow("[]", "ARRAY<T>, INT64 -> T", called="[SAFE_ORDINAL]")
# In Spanner, unlike PostgreSQL, a NULL argument makes these NULL.
family.borrow("||, ARRAY_CAT", "ARRAY<T>, ARRAY<T> -> ARRAY<T>", called="||")
family.borrow("ARRAY_TO_STRING", "ARRAY<STRING>, STRING, [STRING] -> STRING")
family.add("[:]", "ARRAY<T>, INT64, INT64 -> ARRAY<T>", lambda array, low, high: array[max(low - 1, 0) : max(high, 0)])
family.add("CARDINALITY", "ARRAY<T> -> INT64", len)


@family.function("ARRAY_LENGTH, ARRAY_UPPER", "ARRAY<T>, INT64 -> INT64")
def _length(array: list[Any], dimension: int) -> int | None:
    """An empty array has no dimensions."""
    return len(array) if array and dimension == 1 else None


@family.builder("@>, <@, &&", "ARRAY<ORDERED>, ARRAY<ORDERED> -> BOOL")
def _as_sets(site: Site) -> Implementation:
    rank = rank_of(site.types[0].element)

    def test(left: list[Any], right: list[Any]) -> bool:
        whole, part = (right, left) if site.name == "<@" else (left, right)
        held = {rank(element) for element in whole if element is not None}
        return (any if site.name == "&&" else all)(element is not None and rank(element) in held for element in part)

    return test
