"""Aggregate functions."""

import operator
from decimal import Decimal
from typing import Any

from placemat.sql.functions.casts import narrow
from placemat.sql.functions.library.aggregates import append, average, fold, join_pieces
from placemat.sql.functions.signatures import Accumulator, Site
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.library.operators import rank_of
from placemat.sql.postgres.values import numerics

family = PostgresFamily()

family.borrow("COUNT", "-> INT64", "ANY -> INT64")
family.borrow("ARRAY_AGG", "T -> ARRAY<T>")
family.borrow("BIT_AND, BIT_OR", "INT64 -> INT64")
family.borrow("BOOL_AND, EVERY", "BOOL -> BOOL", called="LOGICAL_AND")
family.borrow("BOOL_OR", "BOOL -> BOOL", called="LOGICAL_OR")
family.borrow("MAX", "ORDERED -> ORDERED")


def _add(name: str, signature: str, accumulator: Accumulator) -> None:
    family.add_builder(name, signature, lambda _: accumulator, is_aggregate=True)


def _mean(total: int | Decimal, count: int) -> Decimal:
    return numerics.divide(Decimal(total), Decimal(count))


_add("SUM", "INT64 -> PG_NUMERIC", fold(operator.add, Decimal, "{0} + {1}"))
_add("SUM", "PG_NUMERIC -> PG_NUMERIC", fold(numerics.EXACT.add, numerics.checked))
_add("SUM", "FLOAT32 -> FLOAT32", fold(lambda total, value: narrow(total + value)))
_add("AVG", "INT64 -> PG_NUMERIC", average(0, operator.add, _mean))
_add("AVG", "PG_NUMERIC -> PG_NUMERIC", average(Decimal(0), numerics.EXACT.add, _mean))
family.borrow("SUM, AVG", "FLOAT64 -> FLOAT64", "INTERVAL -> INTERVAL")


@family.builder("MIN", "ORDERED -> ORDERED", is_aggregate=True)
def _minimum(site: Site) -> Accumulator:
    rank = rank_of(site.types[0])
    return fold(lambda least, value: least if rank(least) < rank(value) else value)


def _append_text(pieces: list[Any], text: Any, delimiter: Any) -> list[Any]:
    return append(append(pieces, delimiter) if pieces and delimiter else pieces, text)


_add("STRING_AGG", "TEXT, TEXT -> TEXT", Accumulator(list, _append_text, join_pieces))
