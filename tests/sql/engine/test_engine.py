"""What the products rely on, beyond the rows of a statement."""

from itertools import count

import pytest
from msgspec.structs import replace

from placemat.runtime.clock import Clock
from placemat.runtime.errors import Cancelled, InvalidArgument, OutOfRange
from placemat.sql.catalog import AccessPath, Column, Constraint, KeyPart, Read, TableReference
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine, SortColumn
from placemat.sql.execution import operators
from placemat.sql.types import BOOL, BYTES, FLOAT64, INT64, STRING, TIMESTAMP
from tests.sql.engine.engines import nest
from tests.sql.engine.memory import MemoryCatalog, MemoryTable, library, sensors


@pytest.fixture
def spanner():
    return Engine(Dialect.SPANNER, Clock())


@pytest.fixture
def bigtable():
    return Engine(Dialect.BIGTABLE, Clock())


def rows_of(statement, values=()):
    return [row for batch in statement.run(values) for row in batch]


def table_with(choose_path, rows=()):
    table = MemoryTable("t", [Column("k", INT64), Column("v", INT64), Column("w", INT64)], {"pk": "k"}, rows)
    own = table.choose_path
    table.choose_path = lambda request: choose_path(request, own(request))
    return MemoryCatalog(table)


def test_plans_are_cached_by_text_catalog_and_types_and_the_oldest_leaves():
    engine, catalog = Engine(Dialect.SPANNER, Clock(), cached_plans=3), library()
    first = engine.prepare("SELECT @p", catalog, {"p": INT64})
    second = engine.prepare("SELECT @p", catalog, {"p": STRING})
    assert engine.prepare("SELECT @p", library(), {"p": INT64}) not in (first, second)
    assert engine.prepare("SELECT @p", catalog, {"p": INT64}) is first
    engine.prepare("SELECT 1", catalog)
    assert engine.prepare("SELECT @p", catalog, {"p": INT64}) is first
    assert engine.prepare("SELECT @p", catalog, {"p": STRING}) is not second


def test_executions_of_one_plan_share_nothing(spanner):
    query = spanner.prepare("SELECT id + (SELECT @n) FROM authors", library(), {"n": INT64})
    first, second = query.run([10]), query.run([20])
    assert [next(first), next(second), next(first)] == [[(11,), (12,)], [(21,), (22,)], [(13,), (14,)]]


def test_missing_parameters_can_be_inferred(spanner):
    query = spanner.prepare("SELECT @x FROM books WHERE price > @Least", library(), infer_missing=True)
    assert {(each.name, each.type, each.inferred) for each in query.parameters} == {
        ("x", INT64, True),
        ("Least", FLOAT64, True),
    }


def test_a_statement_reports_what_its_where_names(spanner):
    sql = "SELECT name FROM authors JOIN books ON id = author WHERE country = title AND lent FOR UPDATE"
    query = spanner.prepare(sql, library())
    assert [(use.table.name, use.filtered) for use in query.tables] == [("authors", {2}), ("books", {2, 5})]
    assert query.for_update
    assert not spanner.prepare("SELECT 1 FROM books", library()).for_update


def test_a_table_is_told_what_is_wanted(spanner):
    requests = []
    catalog = table_with(lambda request, path: requests.append(request) or path)
    spanner.prepare("SELECT 1 FROM t WHERE k IN (1, 2) AND w + 1 != 5 ORDER BY k DESC LIMIT 1", catalog)
    spanner.prepare("DELETE t WHERE v IS NULL OR v = 1", catalog)
    query, delete, *_ = requests
    assert query.reads == (Read(0), Read(2))
    assert (query.constraints, query.not_null) == ({0: Constraint(2, True)}, {0, 2})
    assert (query.order, query.limited, query.for_update) == ((KeyPart(0, True),), True, False)
    assert (delete.constraints, delete.not_null, delete.for_update) == ({1: Constraint(2, False)}, set(), True)
    assert catalog.references[-1].written


def test_an_inexact_path_with_its_own_layout_is_filtered_and_sorted(spanner):
    rows = [(0, 30, 3), (0, 10, 1), (0, 20, 2)]
    path = AccessPath("all", lambda *_: [rows], (KeyPart(0),), exact=False, layout=(Read(2), Read(1), Read(0)))
    query = spanner.prepare("SELECT v FROM t WHERE k > 1 ORDER BY k", table_with(lambda *_: path))
    assert rows_of(query) == [(20,), (30,)]


def test_a_path_that_cannot_run_backwards_is_sorted(spanner):
    catalog = table_with(lambda _, path: replace(path, reversible=False), [(1, 0, 0), (2, 0, 0)])
    query = spanner.prepare("SELECT k FROM t ORDER BY k DESC", catalog)
    assert (query.explain().name, rows_of(query)) == ("Sort", [(2,), (1,)])


def test_limit_stops_and_closes_an_endless_scan(spanner):
    closed = []

    def scan(context, ranges, reverse, rows_hint):
        try:
            yield from ([(number,)] for number in count())
        finally:
            closed.append(rows_hint)

    catalog = table_with(lambda *_: AccessPath("endless", scan))
    assert rows_of(spanner.prepare("SELECT DISTINCT k FROM t WHERE k > 4 LIMIT 2 OFFSET 1", catalog)) == [(6,), (7,)]
    assert closed == [3]


def test_top_rows_of_many_batches(spanner):
    sql = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 15000)) n ORDER BY MOD(n, 5000) DESC, n LIMIT 4"
    assert rows_of(spanner.prepare(sql, library())) == [(4999,), (9999,), (14999,), (4998,)]


@pytest.mark.parametrize(
    "source", ["UNNEST({0}) a, UNNEST({0}) b", "(SELECT * FROM UNNEST({0})), (SELECT * FROM UNNEST({0}))"]
)
def test_a_long_loop_can_be_cancelled(spanner, monkeypatch, source):
    calls = count()

    def checkpoint():
        if next(calls) == 50:
            raise Cancelled("enough")

    monkeypatch.setattr(operators, "checkpoint", checkpoint)
    query = spanner.prepare(f"SELECT COUNT(*) FROM {source.format('GENERATE_ARRAY(1, 2000)')}", library())
    with pytest.raises(Cancelled):
        rows_of(query)


def test_then_return_projects_written_rows(spanner):
    sql = "INSERT authors (id) VALUES (@id) THEN RETURN WITH ACTION AS did id + @id, authors.country"
    returning = spanner.prepare(sql, library(), {"id": INT64}).returning
    assert ([column.name for column in returning.columns], returning.reads) == (["", "country", "did"], {0, 2})
    assert returning.run([(7, "Eve", "FI")], [7], action="INSERT") == [(14, "FI", "INSERT")]


def test_a_scalar_is_compiled_over_columns(spanner):
    columns = library().tables["authors"].columns
    scalar = spanner.prepare_scalar("LENGTH(name) + 1", columns, FLOAT64)
    assert (scalar.type, scalar.reads, repr(scalar.evaluate((1, "Ada", None)))) == (FLOAT64, {1}, "4.0")
    with pytest.raises(InvalidArgument, match="should have type INT64"):
        spanner.prepare_scalar("name", columns, INT64)


def test_table_arguments_reach_the_catalog(bigtable):
    catalog = sensors()
    bigtable.prepare("SELECT 1 FROM readings(With_History => TRUE, after => TIMESTAMP_SECONDS(1 + 1))", catalog)
    values, types = {"with_history": True, "after": 2 * 10**9}, {"with_history": BOOL, "after": TIMESTAMP}
    assert catalog.references == [TableReference(("readings",), values, argument_types=types)]


def test_a_view_is_applied_row_by_row(bigtable):
    view = bigtable.prepare_view(
        "SELECT CAST(m['heat'] AS INT64) AS heat, part, _key AS source FROM readings, UNNEST(SPLIT(_key, '#')) part\n"
        "WHERE part != '0' ORDER BY heat, 2 DESC, _key, m['heat']",
        sensors(),
    )
    assert [column.type for column in view.columns] == [INT64, BYTES, BYTES]
    assert (view.sources, view.features, view.reads) == ((None, None, 0), {}, (Read(0), Read(1, b"heat")))
    assert [key.output for key in view.order] == [0, 1, 2, None]
    assert view.order[1] == SortColumn(1, True, "[at 2:34]")
    assert view.apply((b"a#0#b", b"5")) == [(5, b"a", b"a#0#b"), (5, b"b", b"a#0#b")]
    assert view.apply((b"0", b"5")) == []
    with pytest.raises(OutOfRange):
        view.apply((b"a", b"warm"))


def test_a_view_reports_its_features(bigtable):
    sql = "SELECT DISTINCT COUNT(*), RAND() FROM (SELECT * FROM readings) GROUP BY _key HAVING TRUE LIMIT 1"
    features = bigtable.prepare_view(sql, sensors()).features
    assert set(features) == {
        *("DISTINCT", "aggregate", "non-deterministic function", "subquery", "SELECT *", "GROUP BY", "HAVING", "LIMIT")
    }
    assert features["LIMIT"] == "[at 1:96]"
    with pytest.raises(InvalidArgument, match="must read a table"):
        bigtable.prepare_view("SELECT 1", sensors())


LARGE = {
    "sum": ("SELECT id" + " + id" * 1000 + " + 0.5" + " - id * 2" * 1000, -998.5),
    "concatenation": ("SELECT LENGTH(name" + " || name" * 490 + ")", 1473),
    "calls": ("SELECT " + nest("IFERROR(NULLIF(COALESCE({}, 0) + 0, 5), 2)", "id", 24), 1),
    "nested calls": ("SELECT " + nest("IF(id > 0, {}, 2)", "id", 95), 1),
    "nested conditions": ("SELECT " + nest("(id = 1 AND (id = 2 OR {}))", "TRUE", 47), True),
    "case": ("SELECT CASE id + 0 " + " ".join(f"WHEN {n} THEN {-n}" for n in range(1500, 0, -1)) + " END", -1),
    "or": ("SELECT IF(" + " OR ".join(f"id = {n}" for n in range(1500)) + ", 1, 0)", 1),
    "in": (f"SELECT IF(id IN ({', '.join(map(str, range(10_000)))}), 1, 0)", 1),
    "subqueries": ("SELECT " + nest("(SELECT {})", "id", 60), 1),
    "unnests": ("SELECT (SELECT SUM(id) FROM " + ", ".join(f"UNNEST([id]) u{n}" for n in range(60)) + ")", 1),
    "joins": (
        "SELECT (SELECT COUNT(*) FROM authors" + "".join(f" JOIN authors a{n} USING (id)" for n in range(20)) + ")",
        4,
    ),
    "unions": ("SELECT (SELECT COUNT(*) FROM (" + " UNION ALL ".join(["SELECT id"] * 200) + "))", 200),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_statements_are_within_pythons_limits(spanner, name):
    select, expected = LARGE[name]
    assert rows_of(spanner.prepare(f"{select} FROM authors WHERE id = 1", library())) == [(expected,)]


@pytest.mark.parametrize(
    ("step", "steps", "message"),
    [("SELECT n + 1 AS n FROM w{0}", 5000, "too deeply nested"), ("SELECT (n, n) AS n FROM w{0}", 60, "A struct may")],
)
def test_nesting_through_names_is_refused(spanner, step, steps, message):
    entries = "".join(f", w{n + 1} AS ({step.format(n)})" for n in range(steps))
    with pytest.raises(InvalidArgument, match=message):
        spanner.prepare(f"WITH w0 AS (SELECT 1 AS n){entries} SELECT 1 FROM w{steps} WHERE n IS NULL", library())
