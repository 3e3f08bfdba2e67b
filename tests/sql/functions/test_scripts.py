"""Golden scripts. Each line of a case is an expression, and the same line of its output is that expression's value."""

import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import StatusError
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.types import Kind
from placemat.sql.values.numbers import format_numeric
from placemat.sql.values.times import format_date, format_rfc3339
from tests.scripts import find_scripts, run_script
from tests.sql.engine.memory import library, sensors

TAGGED = {
    Kind.FLOAT32: repr,
    Kind.NUMERIC: format_numeric,
    Kind.DATE: format_date,
    Kind.TIMESTAMP: format_rfc3339,
    Kind.JSON: str,
}


def show(value, type_):
    if value is None:
        return "NULL"
    if type_.kind is Kind.ARRAY:
        return f"[{', '.join(show(element, type_.element) for element in value)}]"
    if type_.kind is Kind.STRUCT:
        return f"({', '.join(map(show, value, type_.parts))})"
    return f"{type_} {TAGGED[type_.kind](value)}" if type_.kind in TAGGED else repr(value)


def evaluate(engine, catalog, expression):
    try:
        query = engine.prepare(f"SELECT {expression}", catalog)
        (row,) = (row for batch in query.run(context=[]) for row in batch)
    except StatusError as error:
        return f"{error.code.name}: {error.message}"
    return ", ".join(show(value, column.type) for value, column in zip(row, query.columns, strict=True))


def check(path, dialect, catalog):
    engine = Engine(dialect, Clock())
    run_script(path, lambda text: "\n".join(evaluate(engine, catalog, line) for line in text.split("\n")))


@pytest.mark.parametrize("path", find_scripts(__file__, "spanner"), ids=lambda path: path.stem)
def test_spanner(path):
    check(path, Dialect.SPANNER, library())


@pytest.mark.parametrize("path", find_scripts(__file__, "bigtable"), ids=lambda path: path.stem)
def test_bigtable(path):
    check(path, Dialect.BIGTABLE, sensors())
