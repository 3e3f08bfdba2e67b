"""Functions of numbers."""

import math
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR
from functools import partial

from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values.numerics import checked, rounded

family = PostgresFamily()

_FLOAT = "FLOAT64 -> FLOAT64"
_NUMERIC = "PG_NUMERIC -> PG_NUMERIC"

family.borrow("ABS, @", "INT64 -> INT64", _FLOAT, called="ABS")
family.borrow("ACOS, ASIN, ATAN, COS, SIN, TAN, EXP, LN, SQRT, CEIL, FLOOR", _FLOAT)
family.borrow("CEILING", _FLOAT, called="CEIL")
family.borrow("DEXP", _FLOAT, called="EXP")
family.borrow("DLOG1", _FLOAT, called="LN")
family.borrow("DSQRT", _FLOAT, called="SQRT")
family.borrow("LOG, DLOG10", _FLOAT, called="LOG10")
family.borrow("ATAN2", "FLOAT64, FLOAT64 -> FLOAT64")
family.borrow("POWER, POW, DPOW, ^", "FLOAT64, FLOAT64 -> FLOAT64", called="POW")
family.borrow("SPANNER.BIT_REVERSE", "INT64, BOOL -> INT64", called="BIT_REVERSE")
for _name in ("COSINE_DISTANCE", "EUCLIDEAN_DISTANCE", "DOT_PRODUCT"):
    for _element in ("FLOAT64", "FLOAT32", *(["INT64"] if _name == "DOT_PRODUCT" else [])):
        family.borrow(f"SPANNER.{_name}", f"ARRAY<{_element}>, ARRAY<{_element}> -> FLOAT64", called=_name)
family.borrow("ROUND, TRUNC, SIGN", _FLOAT)
family.add("PI", "-> FLOAT64", lambda: math.pi)

family.add("ABS, @", "FLOAT32 -> FLOAT32", abs)
family.add("ABS, @", _NUMERIC, lambda value: checked(value.copy_abs()))
family.add("SIGN", _NUMERIC, lambda value: checked(value.compare(0)))
family.add("CEIL, CEILING", _NUMERIC, partial(rounded, rounding=ROUND_CEILING))
family.add("FLOOR", _NUMERIC, partial(rounded, rounding=ROUND_FLOOR))
family.add("ROUND", "PG_NUMERIC, [INT64] -> PG_NUMERIC", rounded)
family.add("TRUNC", "PG_NUMERIC, [INT64] -> PG_NUMERIC", partial(rounded, rounding=ROUND_DOWN))
family.lack("EXP, LN, LOG, SQRT", _NUMERIC)
family.lack("POWER, POW, ^, LOG", "PG_NUMERIC, PG_NUMERIC -> PG_NUMERIC")
