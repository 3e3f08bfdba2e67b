"""In the PostgreSQL dialect, an index keeps NULL where its declaration says."""

import itertools

import pytest
from google.cloud import spanner_v1
from google.cloud.spanner_admin_database_v1 import DatabaseDialect

from tests.spanner.world import query, read, write

VALUES = (None, -1, 0, 300)
ROWS = [(n, a, b) for n, (a, b) in enumerate(itertools.product(VALUES, VALUES))]
KEYS = ["a, b", "a DESC, b NULLS FIRST", "a DESC NULLS LAST, b DESC"]
CONDITIONS = ["a IS NULL", "a IS NOT NULL", "a > -1", "a <= 0", "(a < 0 OR a IS NULL)", "(a >= 0 OR a IS NULL)"]


@pytest.fixture(scope="module")
def grid(world):
    ddl = ["CREATE TABLE grid (id bigint PRIMARY KEY, a bigint, b bigint)"]
    ddl += [f"CREATE INDEX i{n} ON grid ({key})" for n, key in enumerate(KEYS)]
    database = world.admin.client.instance("main").database(
        "grid", ddl_statements=ddl, database_dialect=DatabaseDialect.POSTGRESQL
    )
    database.create().result()
    write(database, "insert", "grid", "id a b", *ROWS)
    return database


@pytest.mark.parametrize("n", range(len(KEYS)))
def test_reads_and_queries_through_an_index_agree_with_the_table(grid, n):
    def both_ways(rest):
        return [
            query(grid, f"SELECT a, b FROM grid /*@ FORCE_INDEX = {path} */ {rest}")
            for path in ("_base_table", f"i{n}")
        ]

    in_order, _ = both_ways(f"ORDER BY {KEYS[n]}")
    assert read(grid, "grid", "a b", index=f"i{n}") == in_order
    onward = spanner_v1.KeySet(ranges=[spanner_v1.KeyRange(start_open=in_order[5], end_closed=in_order[-1][:1])])
    assert read(grid, "grid", "a b", onward, index=f"i{n}") == in_order[6:]
    filters = ["true", *CONDITIONS, *(f"a = 0 AND {each.replace('a ', 'b ')}" for each in CONDITIONS)]
    for condition, order in zip(filters * 2, itertools.cycle([*KEYS, "a NULLS FIRST, b NULLS FIRST"])):
        expected, found = both_ways(f"WHERE {condition} ORDER BY {order}")
        assert found == expected != []
