"""Whichever path serves a query, from wherever, the rows are those that a filter over a list gives."""

import operator
import random

import pytest

from tests.spanner.world import ASIA, EUROPE, MANAGED_ROOT, PLACEMENTS, Caller, mutation, write

COLUMNS = ["id", "home", "size", "tag"]
VALUES = {"id": range(42), "home": ["default", "eu", "apac", "mars"], "size": range(-1, 5), "tag": range(42)}
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
INDEXES = [
    "CREATE UNIQUE NULL_FILTERED INDEX Tags ON Crate (tag DESC)",
    "CREATE INDEX Sizes ON Crate (size DESC, tag) STORING (weight)",
    "CREATE INDEX TagsHere ON Crate (home, tag), INTERLEAVE IN Places",
    "CREATE INDEX SizesHere ON Crate (home, size DESC), INTERLEAVE IN Places",
]


def predicate(choose):
    """Return a condition in SQL, and the same as a test of a row."""
    column = choose.choice(COLUMNS)
    at, one, other = COLUMNS.index(column), choose.choice(VALUES[column]), choose.choice(VALUES[column])
    kind = choose.choice(["=", "=", "IN", "IN", "IS NULL", *OPERATORS])
    if kind == "IS NULL":
        return f"{column} IS NULL", lambda row: row[at] is None
    if kind == "IN":
        return f"{column} IN ({one!r}, {other!r})", lambda row: row[at] in (one, other)
    return f"{column} {kind} {one!r}", lambda row: row[at] is not None and OPERATORS[kind](row[at], one)


def either(choose):
    """Likewise, but now and then an OR of several, each of which may have an index of its own."""
    texts, tests = zip(*(predicate(choose) for _ in range(choose.choice([1, 1, 2, 3]))), strict=True)
    return f"({' OR '.join(texts)})", lambda row: any(holds(row) for holds in tests)


@pytest.mark.parametrize("key", ["id", "home, id DESC", "id, home"])
def test_random_queries(server, world, key):
    table = f"""CREATE TABLE Crate (id INT64 NOT NULL, home STRING(MAX) NOT NULL PLACEMENT KEY, size INT64, tag INT64,
                weight INT64) PRIMARY KEY ({key})"""
    database, choose = world.database(*PLACEMENTS, MANAGED_ROOT, table, *INDEXES), random.Random(key)
    rows = [
        (n, choose.choice(VALUES["home"][:3]), choose.choice([None, 0, 1, 2, 3]), choose.choice([None, 40 - n, 40 - n]))
        for n in range(40)
    ]
    write(database, "insert", "Crate", " ".join(COLUMNS), *rows)
    callers = [Caller(address, database.name) for address in (server.address, *map(server.regions.get, (EUROPE, ASIA)))]
    for _ in range(150):
        conditions = [either(choose) for _ in range(choose.randint(1, 3))]
        expected = [row for row in rows if all(holds(row) for _, holds in conditions)]
        order = [
            (column, choose.random() < 0.5) for column in [*choose.sample(COLUMNS[1:], choose.randint(0, 2)), "id"]
        ]
        for column, descending in reversed(order):
            at = COLUMNS.index(column)
            expected.sort(key=lambda row, at=at: (row[at] is not None, row[at]), reverse=descending)
        hint = choose.choice(["", "", "", *(f"@{{force_index={n}}}" for n in ("_base_table", "Sizes", "SizesHere"))])
        limit = choose.choice([3, 100])
        sql = (
            f"SELECT {', '.join(COLUMNS)} FROM Crate{hint} WHERE {' AND '.join(text for text, _ in conditions)} "
            f"ORDER BY {', '.join(column + ' DESC' * descending for column, descending in order)} LIMIT {limit}"
        )
        assert choose.choice(callers).sql(sql).rows == expected[:limit], sql


@pytest.mark.parametrize("index", ["size", "size DESC", "size NULLS FIRST", "size DESC NULLS LAST"])
def test_a_postgres_index_saves_just_the_sorts_that_put_nulls_where_it_does(server, world, index):
    name = f"pg-{len(index)}"
    created = world.admin.database(
        world.instance, name, create_statement=f'CREATE DATABASE "{name}"', database_dialect="POSTGRESQL"
    )
    statements = ["CREATE TABLE crate (id bigint PRIMARY KEY, size bigint)", f"CREATE INDEX sizes ON crate ({index})"]
    world.admin.migrate(created, *statements).result()
    caller, unsorted = Caller(server.address, created.name), 0
    caller.commit(mutation("insert", "crate", "id size", (1, 7), (2, None), (3, 5), (4, 6)))
    for where, kept in [("true", {None, 5, 6, 7}), ("size IS NULL OR size > 5", {None, 6, 7})]:
        for order, sizes in [
            ("size", [5, 6, 7, None]),
            ("size DESC", [None, 7, 6, 5]),
            ("size NULLS FIRST", [None, 5, 6, 7]),
            ("size DESC NULLS LAST", [7, 6, 5, None]),
        ]:
            answer = caller.sql(f"SELECT size FROM crate WHERE {where} ORDER BY {order} LIMIT 9", query_mode="PROFILE")
            assert answer.rows == [(size,) for size in sizes if size in kept]
            unsorted += "Sort" not in [node.display_name for node in answer.response.stats.query_plan.plan_nodes]
    assert unsorted == 4
