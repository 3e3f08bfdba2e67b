"""What a statement may hold, and how long it may keep others waiting."""

import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import Cancelled, InvalidArgument, ResourceExhausted
from placemat.sql.analysis import typed
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.execution import memory
from placemat.sql.syntax import base
from placemat.sql.types import INT64
from tests.sql.engine.engines import nest, run
from tests.sql.engine.memory import library

PAIRS = "(SELECT a * 1000 + b AS n FROM UNNEST(GENERATE_ARRAY(1, 200)) a, UNNEST(GENERATE_ARRAY(1, 200)) b)"


@pytest.fixture
def spanner():
    return Engine(Dialect.SPANNER, Clock())


@pytest.mark.parametrize(
    ("sql", "operation"),
    [
        (f"SELECT COUNT(DISTINCT n), MAX(n) FROM {PAIRS}", "COUNT"),
        (f"SELECT 1 IN {PAIRS}", "A subquery"),
    ],
    ids=range(2),
)
def test_what_holds_too_much_and_cannot_spill_is_refused(spanner, monkeypatch, sql, operation):
    monkeypatch.setattr(memory, "MAX_HELD_BYTES", 1 << 20)
    with pytest.raises(ResourceExhausted, match=f"^{operation}.* 1 MiB"):
        run(spanner, sql, library())


@pytest.mark.parametrize(
    ("write", "limit", "what"),
    [
        (
            lambda count: "SELECT 1 FROM authors" + "".join(f" JOIN authors a{n} USING (id)" for n in range(count)),
            20,
            "joins",
        ),
        (lambda count: f"SELECT 1 IN ({', '.join(['1'] * count)})", 10_000, "values in IN"),
        (lambda count: f"SELECT [{', '.join(f'@p{n}' for n in range(count))}]", 950, "parameters"),
        (
            lambda count: nest("SELECT id FROM authors WHERE id > 0 AND id IN ({})", "SELECT 1", count),
            60,
            "nested subqueries",
        ),
    ],
)
def test_counts_are_limited_as_on_the_service(spanner, write, limit, what):
    parameters = {f"p{n}": (INT64, n) for n in range(1000)}
    assert run(spanner, write(limit), library(), parameters)
    with pytest.raises(InvalidArgument, match=f"Number of {what} exceeds the limit of {limit}"):
        run(spanner, write(limit + 1), library(), parameters)


@pytest.mark.parametrize("stage", [base, typed], ids=lambda module: module.__name__)
def test_only_a_long_statement_lets_others_run_while_it_is_prepared(spanner, monkeypatch, stage):
    def checkpoint():
        raise Cancelled("at a checkpoint")

    monkeypatch.setattr(stage, "checkpoint", checkpoint)
    spanner.prepare("SELECT name FROM authors WHERE id = 1", library())
    with pytest.raises(Cancelled):
        spanner.prepare("SELECT name FROM authors WHERE " + " OR ".join(["id = 1"] * 1000), library())
