"""Stored views taken apart, views that a query defines, late table arguments and sequences."""

from itertools import count

import pytest
from msgspec.structs import replace

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import Column, KeyRange, Late, QueryTable
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.types import BYTES, INT64, STRING, TIMESTAMP
from tests.sql.engine.memory import MemoryCatalog, library, sensors

SPANNER = Engine(Dialect.SPANNER, Clock())
BIGTABLE = Engine(Dialect.BIGTABLE, Clock())


def rows_of(statement, values=(), context=None):
    return [row for batch in statement.run(values, context) for row in batch]


def with_views(catalog, **queries):
    return MemoryCatalog(*catalog.tables.values(), *map(QueryTable, queries, queries.values()))


def maintained(view):
    """Compute a grouped view as a product would, from one source row at a time."""
    groups = {}
    for row in view.table.rows:
        given = [
            row[read.column] if read.entry is None else (row[read.column] or {}).get(read.entry) for read in view.reads
        ]
        for key, arguments in view.apply(tuple(given)):
            groups.setdefault(key, []).append(arguments)
    outputs = []
    for key, inputs in groups.items():
        results = []
        for position, aggregate in enumerate(view.grouping.aggregates):
            accumulator = aggregate.accumulator
            state = accumulator.start()
            for arguments in inputs:
                if not accumulator.skips_nulls or arguments[position][0] is not None:
                    state = accumulator.step(state, *arguments[position])
            results.append(accumulator.finish(state))
        outputs.append(view.grouping.finish(key, tuple(results)))
    return [output for output in outputs if output]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUBSTR(_key, 1, 1) AS p, COUNT(*) + 1, MAX(m['heat']) FROM readings GROUP BY p",
        "SELECT SUBSTR(_key, 1, 1) AS p, COUNT(*) AS n FROM readings GROUP BY p HAVING n > 1 AND p < 'z'",
        "SELECT b'all' AS _key, SUM(LENGTH(q)) FROM readings, UNNEST(MAP_KEYS(m)) AS q GROUP BY 1",
        "SELECT site FROM (SELECT m['site'] AS site FROM readings WHERE _key < 'c') GROUP BY site",
        "SELECT _timestamp, HLL_COUNT.INIT(heat) FROM UNPACK((SELECT m['heat'] AS heat FROM history)) GROUP BY 1",
    ],
)
def test_a_grouping_taken_apart_gives_the_rows_of_its_query(sql):
    expected = rows_of(BIGTABLE.prepare(sql, sensors()))
    assert expected
    assert maintained(BIGTABLE.prepare_view(sql, sensors())) == expected


def test_a_grouping_is_described():
    sql = "SELECT COUNT(DISTINCT _key), b'x' AS c, m['a'] AS a FROM readings GROUP BY a, c, m['b'], 3"
    grouping = BIGTABLE.prepare_view(sql, sensors()).grouping
    assert [(key.type, key.output) for key in grouping.keys] == [(BYTES, 2), (BYTES, 1), (BYTES, None)]
    (call,) = grouping.aggregates
    assert (call.name, call.argument_types, call.result) == ("COUNT", (BYTES,), INT64)
    assert (call.modifiers, call.at) == (("DISTINCT",), "[at 1:8]")


def test_nested_clauses_are_features_and_no_grouping():
    view = BIGTABLE.prepare_view("SELECT k FROM (SELECT _key k FROM readings GROUP BY k ORDER BY k)", sensors())
    assert view.grouping is None
    assert {"nested grouping", "nested ORDER BY"} <= view.features.keys()


def test_a_predicate_on_a_view_becomes_a_seek():
    catalog = with_views(library(), named="SELECT id AS n, name FROM authors", again="SELECT named.n FROM named")
    scans = []
    assert rows_of(
        SPANNER.prepare("WITH authors AS (SELECT 1) SELECT n FROM again WHERE n = 2", catalog), (), scans
    ) == [(2,)]
    assert scans == [("authors", [KeyRange((2,))])]


def test_view_parameters_are_parameters_of_the_statement():
    catalog = with_views(sensors(), mine="SELECT _key FROM readings WHERE _key = CAST(VIEW_PARAMETERS('Me') AS BYTES)")
    statement = BIGTABLE.prepare("SELECT _key, @me FROM mine", catalog, {"me": INT64})
    assert [(each.name, each.type, each.of_view) for each in statement.parameters] == [
        ("Me", STRING, True),
        ("me", INT64, False),
    ]
    scans = []
    assert rows_of(statement, ["a#2", 5], scans) == [(b"a#2", 5)]
    assert scans == [("readings", [KeyRange((b"a#2",))])]


def test_an_outline_has_every_column_that_is_named():
    catalog = with_views(library(), priced="SELECT author, price FROM books")
    view = QueryTable("v", "SELECT id FROM (SELECT id, name FROM authors) JOIN priced ON id = author")
    outline = SPANNER.outline(view, catalog)
    assert outline.views == ("priced",)
    assert [(use.table.name, use.named, use.views) for use in outline.tables] == [
        ("authors", {0, 1}, ("v",)),
        ("books", {0, 3}, ("v", "priced")),
    ]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM loop", "loop depends on itself"),
        ("SELECT * FROM v17", "nested 16 deep"),
        ("SELECT * FROM v12", "used 1000 times"),
        (
            "SELECT * FROM bound",
            r"In view bound: \(A view's query cannot have query parameters \[at 1:8\]\) \[at 1:15\]",
        ),
        ("DELETE FROM v0 WHERE TRUE", "cannot be written"),
    ],
)
def test_views_that_are_refused(sql, message):
    doubling = {f"v{n}": f"SELECT * FROM v{n - 1} UNION ALL SELECT * FROM v{n - 1}" for n in range(1, 18)}
    catalog = with_views(library(), loop="SELECT * FROM loop", bound="SELECT @p", v0="SELECT 1 AS a", **doubling)
    with pytest.raises(InvalidArgument, match=message):
        SPANNER.prepare(sql, catalog, {"p": INT64})


def test_late_table_arguments_reach_the_scan():
    catalog = sensors()
    table = catalog.tables["readings"]
    choose_path = table.choose_path
    table.choose_path = lambda request: replace(choose_path(request), scan=lambda *given: [[(given[4],)]])
    sql = "SELECT _key FROM readings(latest_n => 1 + 1, after => TIMESTAMP_MICROS(@t))"
    statement = BIGTABLE.prepare(sql, catalog, {"t": INT64})
    assert catalog.references[0].arguments == {"latest_n": 2, "after": Late(TIMESTAMP)}
    assert rows_of(statement, [3]) == [({"after": 3000},)]


class Sequences(MemoryCatalog):
    def find_sequence(self, path):
        return self if path == ("tickets",) else None

    def next_value(self, context):
        return next(context)

    def state(self, context):
        return None


def test_a_sequence_advances_for_each_row():
    sql = """SELECT GET_NEXT_SEQUENCE_VALUE(SEQUENCE tickets), GET_INTERNAL_SEQUENCE_STATE(SEQUENCE tickets)
        FROM UNNEST([0, 0])"""
    statement = SPANNER.prepare(sql, Sequences())
    assert statement.advances_sequence
    assert rows_of(statement, (), count(7)) == [(7, None), (8, None)]
    with pytest.raises(InvalidArgument, match="Sequence not found: other"):
        SPANNER.prepare("SELECT GET_NEXT_SEQUENCE_VALUE(SEQUENCE other)", Sequences())


def test_a_scalar_knows_its_sequences_and_whether_it_is_deterministic():
    columns = [Column("n", INT64)]
    scalar = SPANNER.prepare_scalar("n + GET_NEXT_SEQUENCE_VALUE(SEQUENCE tickets)", columns, INT64, Sequences())
    assert (scalar.evaluate((1,), count(7)), scalar.sequences, scalar.deterministic) == (8, (("tickets",),), False)
    assert SPANNER.prepare_scalar("n + 1", columns).deterministic
    assert not SPANNER.prepare_scalar("CURRENT_DATE", columns).deterministic
