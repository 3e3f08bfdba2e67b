"""Comparison and arithmetic."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from placemat.sql.functions.casts import narrow, unchanged
from placemat.sql.functions.library.operators import nonzero
from placemat.sql.functions.signatures import Implementation, Site
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values import numerics
from placemat.sql.postgres.values.numerics import EXACT, checked
from placemat.sql.types import Kind, Type
from placemat.sql.values.keys import float_rank

family = PostgresFamily()

family.borrow("=, !=, <, <=, >, >=", "ORDERED, ORDERED -> BOOL")
family.borrow("IS DISTINCT FROM", "GROUPABLE, GROUPABLE -> BOOL")
family.borrow("NOT", "BOOL -> BOOL")
family.lack("=, !=, <, <=, >, >=", "ARRAY<T>, ARRAY<T> -> BOOL")
family.lack("=, !=", "PG_JSONB, PG_JSONB -> BOOL")


def rank_of(type_: Type) -> Callable[[Any], Any]:
    return float_rank if type_.kind in (Kind.FLOAT32, Kind.FLOAT64) else unchanged


@family.builder("GREATEST, LEAST", "ORDERED, ORDERED... -> ORDERED", strict=False)
def _extreme(site: Site) -> Implementation:
    choose, rank = max if site.name == "GREATEST" else min, rank_of(site.types[0])
    return lambda *values: choose([value for value in values if value is not None], key=rank, default=None)


family.borrow("+, -, *", "INT64, INT64 -> INT64")
family.borrow("/", "INT64, INT64 -> INT64", called="DIV")
family.borrow("%, MOD", "INT64, INT64 -> INT64", called="MOD")
family.borrow("+, -, *, /", "FLOAT64, FLOAT64 -> FLOAT64")
family.borrow("+, -", "INT64 -> INT64", "FLOAT64 -> FLOAT64", "FLOAT32 -> FLOAT32")
family.borrow("&, |", "INT64, INT64 -> INT64")
family.borrow("#", "INT64, INT64 -> INT64", called="^")
family.borrow("~", "INT64 -> INT64")
family.borrow("<<", "INT64, INT64 -> INT64")
family.borrow(">>", "INT64, INT64 -> INT64")

_REALS = "FLOAT32, FLOAT32 -> FLOAT32"
family.add("+", _REALS, lambda left, right: narrow(left + right))
family.add("-", _REALS, lambda left, right: narrow(left - right))
family.add("*", _REALS, lambda left, right: narrow(left * right))
family.add("/", _REALS, lambda left, right: narrow(left / nonzero(right)))

_NUMERICS = "PG_NUMERIC, PG_NUMERIC -> PG_NUMERIC"
family.add("+", _NUMERICS, lambda left, right: checked(EXACT.add(left, right)))
family.add("-", _NUMERICS, lambda left, right: checked(EXACT.subtract(left, right)))
family.add("*", _NUMERICS, numerics.multiply)
family.add("/", _NUMERICS, lambda left, right: numerics.divide(left, nonzero(right)))
family.add("%, MOD", _NUMERICS, lambda left, right: checked(EXACT.remainder(left, nonzero(right))))
family.add("DIV", _NUMERICS, lambda left, right: checked(EXACT.divide_int(left, nonzero(right))))
family.add("+", "PG_NUMERIC -> PG_NUMERIC", unchanged)
family.add("-", "PG_NUMERIC -> PG_NUMERIC", lambda value: checked(Decimal.copy_negate(value)))
