"""Random statements must give the same rows however they are planned, and the same as SQLite gives."""

import os
from functools import partial
from random import Random

import apsw
import pytest

from placemat.sql.planning import ranges
from placemat.sql.sample import Sample
from placemat.sql.types import FLOAT64, array_of
from tests.sql.engine.engines import DOMAINS, FULL, LESS_ONE_PASS, NAIVE, SPILLING, random_table, run
from tests.sql.engine.memory import MemoryCatalog
from tests.sql.engine.queries import Queries


class Predicates:
    def __init__(self, random, columns):
        self.random, self.columns, self.parameters = random, columns, {}

    def value(self, column, count=None):
        type_, values = DOMAINS[column]
        value = self.random.choice(values) if count is None else self.random.choices(values, k=count)
        if count is None and type_ != FLOAT64 and self.random.random() < 0.5:
            return f"CAST(NULL AS {type_})" if value is None else ascii(value)
        name = f"p{len(self.parameters)}"
        self.parameters[name] = (type_ if count is None else array_of(type_), value)
        return f"@{name}"

    def make(self, depth):
        random = self.random
        if depth and random.random() < 0.8:
            joiner = random.choice((" AND ", " AND ", " OR "))
            parts = joiner.join(self.make(depth - 1) for _ in range(random.randint(2, 3)))
            return f"{'NOT ' * (random.random() < 0.05)}({parts})"
        column, other = random.sample(self.columns, 2)
        forms = [
            *[lambda: f"{column} = {self.value(column)}"] * 2,
            lambda: f"{column} {random.choice(['<', '<=', '>', '>=', '!='])} {self.value(column)}",
            lambda: f"{self.value(column)} {random.choice(['<', '<=', '>', '>=', '='])} {column}",
            lambda: f"{column} BETWEEN {self.value(column)} AND {self.value(column)}",
            lambda: f"{column} IN ({self.value(column)}, {self.value(column)}, {self.value(column)})",
            lambda: f"{column} IN UNNEST({self.value(column, random.randrange(8))})",
            lambda: f"{column} IS {random.choice(['', 'NOT '])}NULL",
            lambda: (
                f"({column}, {other}) IN ({', '.join(f'({self.value(column)}, {self.value(other)})' for _ in 'abc')})"
            ),
        ]
        if column in "sy":
            wildcard = f"{'b' * (column == 'y')}'{random.choice(['%', '_%', ''])}'"
            forms.append(lambda: f"STARTS_WITH({column}, {self.value(column)})")
            forms.append(lambda: f"{column} LIKE {self.value(column)} || {wildcard}")
        return random.choice(forms)()


@pytest.mark.parametrize("seed", range(20))
def test_seeks_and_orders_change_no_rows(seed, monkeypatch):
    random = Random(seed)
    if seed % 4 == 0:
        monkeypatch.setattr(ranges, "_MAX_PRODUCT", 3)
    table = random_table(random, "t", list(DOMAINS), 80)
    catalog = MemoryCatalog(table)
    found = 0
    for _ in range(40):
        key = table.keys[index := f"i{random.randrange(3)}"]
        names = [table.columns[part.column].name for part in key]
        predicates = Predicates(random, names[: random.randint(2, 3)])
        flip = random.random() < 0.5
        order = [name + " DESC" * (part.descending != flip) for name, part in zip(names, key, strict=True)]
        hint = random.choice(("", f"@{{force_index={index}}}"))
        sql = (
            f"SELECT id FROM t{hint} WHERE {predicates.make(random.randrange(3))} "
            f"ORDER BY {', '.join(order[random.randrange(2) :])} {random.choice(('', '', 'LIMIT 5 OFFSET 1'))}"
        )
        expected = run(NAIVE, sql, catalog, predicates.parameters)
        found += len(expected)
        for engine in (FULL, random.choice(LESS_ONE_PASS)):
            assert run(engine, sql, catalog, predicates.parameters) == expected, (sql, predicates.parameters)
    assert found


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLACEMAT_SEEDS", 14))))
def test_joins_and_subqueries_agree_with_sqlite(seed):
    random = Random(seed)
    tables = [random_table(random, name, ["a", "b", "s"], size) for name, size in (("t", 9), ("u", 4))]
    if seed % 2:
        for table in tables:  # Statistics steer the plan, and even false ones must change no rows.
            sample = Sample(random.choice((10, 1000, 10**6)), dict(enumerate(zip(*table.rows, strict=True))))
            table.sample = lambda sample=sample: sample
    catalog = MemoryCatalog(*tables)
    referee = apsw.Connection(":memory:")
    for table in tables:
        referee.execute(f"CREATE TABLE {table.name} (id, a, b, s)")
        referee.executemany(f"INSERT INTO {table.name} VALUES (?, ?, ?, ?)", table.rows)
    for turn in range(20):
        sql = f"WITH w AS (SELECT id, a, b + 1 AS b FROM t WHERE id > 2) {Queries(random).select(1)}"
        arranged = list if sql.endswith("LIMIT 6") else partial(sorted, key=repr)
        expected = arranged(referee.execute(sql))
        hint = random.choice(("", "@{join_method=apply_join} "))
        for engine in (FULL, random.choice((NAIVE, SPILLING)), LESS_ONE_PASS[turn % len(LESS_ONE_PASS)]):
            assert arranged(run(engine, hint + sql, catalog)) == expected, hint + sql
