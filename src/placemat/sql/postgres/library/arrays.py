"""Arrays, which count from 1."""

from decimal import Decimal
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.limits import check_size
from placemat.sql.functions.signatures import Implementation, Site
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.library.operators import rank_of
from placemat.sql.postgres.values.numerics import EXACT, checked

family = PostgresFamily()

_MAX_SERIES = 1_000_000
_MAX_SERIES_DIGITS = 100_000_000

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


def _series_length(first: Decimal, last: Decimal, step: Decimal) -> int:
    if not step or any(value.is_nan() for value in (first, last, step)):
        raise OutOfRange("generate_series cannot take NaN, or a step of zero")
    if first != last and (last < first) == (step > 0):
        return 0
    length = int(EXACT.divide_int(EXACT.subtract(last, first), step)) + 1
    check_size(length, "generate_series", _MAX_SERIES)
    return length


@family.function("GENERATE_SERIES", "INT64, INT64, [INT64] -> ARRAY<INT64>")
def _integer_series(first: int, last: int, step: int = 1) -> list[int]:
    return list(range(first, first + step * _series_length(*map(Decimal, (first, last, step))), step))


@family.function("GENERATE_SERIES", "PG_NUMERIC, PG_NUMERIC, [PG_NUMERIC] -> ARRAY<PG_NUMERIC>")
def _numeric_series(first: Decimal, last: Decimal, step: Decimal = Decimal(1)) -> list[Decimal]:
    length = _series_length(first, last, step)
    check_size(length * len(f"{first:f}{last:f}{step:f}"), "generate_series", _MAX_SERIES_DIGITS)
    return [checked(EXACT.fma(step, count, first)) if count else first for count in range(length)]


@family.builder("@>, <@, &&", "ARRAY<ORDERED>, ARRAY<ORDERED> -> BOOL")
def _as_sets(site: Site) -> Implementation:
    rank = rank_of(site.types[0].element)

    def test(left: list[Any], right: list[Any]) -> bool:
        whole, part = (right, left) if site.name == "<@" else (left, right)
        held = {rank(element) for element in whole if element is not None}
        return (any if site.name == "&&" else all)(element is not None and rank(element) in held for element in part)

    return test
