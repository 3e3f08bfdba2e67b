"""Table functions, the form of errors, and what the engine asks of the process."""

import sys

import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import AccessPath, Column, Read
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.table_functions import FunctionParameter, TableFunction
from placemat.sql.types import FLOAT64, INT64
from tests.sql.engine.memory import library


class Steps:
    name, columns, primary_key = "steps", (Column("n", INT64),), ()

    def choose_path(self, request):
        def scan(context, ranges, reverse, rows_hint, arguments):
            yield [(n,) for n in range(0, arguments["stop"], arguments["step"] or 1)]

        return AccessPath("steps", scan, layout=(Read(0),))


@pytest.fixture
def catalog():
    catalog = library()
    steps = TableFunction([FunctionParameter("stop", INT64), FunctionParameter("step", INT64, optional=True)], Steps())
    catalog.find_table_function = {"STEPS": steps}.get
    return catalog


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        (Dialect.SPANNER, "SELECT * FROM Steps(@p1)", [0, 1, 2]),
        (Dialect.SPANNER, "SELECT id FROM steps(step => 2, stop => @p1 + 2) s JOIN authors ON id = s.n", [2, 4]),
        (Dialect.POSTGRESQL, "SELECT s.n FROM steps($1, step => 2) AS s", [0, 2]),
    ],
)
def test_table_function(catalog, dialect, sql, expected):
    query = Engine(dialect, Clock()).prepare(sql, catalog, {"p1": None})
    assert sorted(value for batch in query.run([3]) for (value,) in batch) == expected


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("stairs(1)", "Table-valued function not found: STAIRS"),
        ("steps(step => 1)", "lacks the argument stop"),
        ("steps(1, stop => 1)", "The argument stop is given twice"),
        ("steps(1, pace => 1)", "The argument pace is not a parameter"),
        ("steps(1, 2, 3)", "takes at most 2 arguments"),
        ("steps('1')", "The argument stop should have type INT64"),
    ],
)
def test_table_function_refuses(catalog, call, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        Engine(Dialect.SPANNER, Clock()).prepare(f"SELECT * FROM {call}", catalog)


def complaint_about(sql):
    with pytest.raises(InvalidArgument) as caught:
        Engine(Dialect.SPANNER, Clock(), carets=True).prepare(sql, library())
    return caught.value.message.split("\n")


def test_error_shows_its_line_and_a_caret():
    assert complaint_about("SELECT id,\n\tage\r\nFROM authors") == ["Unrecognized name: age [at 2:2]", " age", " ^"]


def test_error_shows_only_part_of_a_long_line():
    _, line, caret = complaint_about(f"SELECT {'id, ' * 100}age{', id' * 100} FROM authors")
    assert (line[:3], line[caret.index("^") :][:3], line[-3:], len(line)) == ("...", "age", "...", 86)


def test_parameter_without_a_type_is_not_taken_for_an_interval():
    assert (
        Engine(Dialect.SPANNER, Clock()).prepare("SELECT @p / 2", library(), {"p": None}).parameters[0].type == FLOAT64
    )


def test_recursion_limit_is_left_alone(monkeypatch):
    monkeypatch.delattr(sys, "setrecursionlimit")
    sql = "1"
    for _ in range(60):
        sql = f"(SELECT {'ABS(' * 90}{sql}{')' * 90})"
    assert "nested too deeply" in complaint_about(f"SELECT {sql}")[0]
