"""Random expressions give what ZetaSQL gives: the same type and value, or an error.

PLACEMAT_EXPRESSIONS sets how many are tried.
"""

import json
import os
from decimal import Decimal
from math import isclose, isnan
from random import Random

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.values.intervals import Interval
from tests.sql.engine.memory import MemoryCatalog
from tests.sql.referee.expressions import TYPES, random_expression
from tests.sql.referee.zeta import Referee

_ERRORS = ("INVALID_ARGUMENT", "OUT_OF_RANGE")


def expression_of(seed):
    random, parts = Random(seed), []
    return random_expression(random, random.choice(TYPES), 3, parts), parts


def evaluate(engine, expression):
    try:
        query = engine.prepare(f"SELECT {expression}", MemoryCatalog())
        return str(query.columns[0].type), next(iter(query.run()))[0][0]
    except (InvalidArgument, OutOfRange) as error:
        return error.code.name, error.message


def agree(ours, theirs):
    (kind, value), (their_kind, their_value) = ours, theirs
    if kind != their_kind or kind in _ERRORS:
        return kind == their_kind
    if value is None or their_value is None:
        return value is their_value
    if isinstance(value, float):
        # The two take their logarithms and sines from different C libraries.
        return isclose(value, their_value, rel_tol=1e-14) or (isnan(value) and isnan(their_value))
    if isinstance(value, Decimal):
        # The referee's POW can be out in the last few of 38 digits.
        return abs(value - their_value) <= abs(value).scaleb(-32)
    if isinstance(value, Interval):
        return value.parts == their_value.parts
    return json.loads(value) == json.loads(their_value) if kind == "JSON" else value == their_value


def is_excused(engine, parts, theirs):
    """Whether the referee broke down, or met the error of an operand that an engine need not evaluate."""
    if theirs[0] == "OUT_OF_RANGE":
        return any(evaluate(engine, part)[0] == "OUT_OF_RANGE" for part in parts)
    return theirs[0] == "INTERNAL"


def test_expressions_agree_with_zetasql():
    engine, referee = Engine(Dialect.SPANNER, Clock()), Referee()
    count = int(os.environ.get("PLACEMAT_EXPRESSIONS", "300"))
    disputes, agreed_values = {}, 0
    for text, parts in map(expression_of, range(count)):
        ours, theirs = evaluate(engine, text), referee.evaluate(text)
        if agree(ours, theirs):
            agreed_values += ours[0] not in _ERRORS
        elif not is_excused(engine, parts, theirs):
            disputes[text] = ours, theirs
    assert disputes == {}
    assert agreed_values > count * 0.7
