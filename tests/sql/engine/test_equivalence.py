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


class Queries:
    """Writes what both GoogleSQL and SQLite accept, and mean alike."""

    def __init__(self, random):
        self.random, self.aliases = random, 0

    def column(self, aliases):
        return f"{self.random.choice(aliases)}.{self.random.choice(['id', 'a', 'b'])}"

    def number(self, aliases):
        first, second = self.column(aliases), self.column(aliases)
        computed = [f"{first} + 1", f"COALESCE({first}, {second})", f"NULLIF({first} - 1, {second})"]
        return self.random.choice([first] * 6 + [str(self.random.randrange(4))] * 3 + computed)

    def condition(self, aliases, depth):
        random = self.random
        column, number = self.column(aliases), self.number(aliases)
        match random.randrange(10 if depth else 4):
            case 0 | 1:
                return f"{column} {random.choice(['=', '=', '=', 'IS NOT DISTINCT FROM'])} {number}"
            case 2:
                between = f"BETWEEN {self.number(aliases)} AND"
                return f"{column} {random.choice(['<', '>=', '!=', between])} {number}"
            case 3:
                return f"{column} IS {random.choice(['', 'NOT '])}NULL"
            case 4 | 5:
                operator = random.choice(("AND", "OR", "AND NOT"))
                return f"({self.condition(aliases, depth - 1)} {operator} {self.condition(aliases, depth - 1)})"
            case 6:
                shared = f"{column} = {number} AND " * random.randrange(2)
                arms = [f"{shared}{self.condition(aliases, 0)} AND {self.condition(aliases, 0)}" for _ in "ab"]
                return f"({' OR '.join(arms)})"
        source, inner = self.source(int(random.random() < 0.3))
        rest = f"FROM {source} WHERE {self.condition(inner + aliases * random.randrange(2), depth - 1)}"
        return random.choice(
            (
                f"{random.choice(['', 'NOT '])}EXISTS (SELECT 1 {rest} AND {self.number(inner)} = {column})",
                f"{column} {random.choice(['', 'NOT '])}IN (SELECT {self.number(inner)} {rest})",
                f"{column} IN (SELECT {self.column(inner)} {rest} AND {self.column(inner)} = {self.column(aliases)})",
                f"{column} <= (SELECT {random.choice(['MAX', 'COUNT'])}({self.column(inner)}) {rest})",
            )
        )

    def source(self, joins, depth=0):
        self.aliases += 1
        alias = f"r{self.aliases}"
        table = f"({self.select(depth - 1)})" if depth and self.random.random() < 0.3 else self.random.choice("tuw")
        if not joins:
            return f"{table} AS {alias}", [alias]
        left, aliases = self.source(joins - 1, depth)
        on = [f"{self.column([alias])} = {self.number(aliases)}" for _ in range(self.random.choice((0, 1, 1, 2)))]
        if on and self.random.random() < 0.2:
            on = [f"({on[0]} OR {self.column([alias])} = {self.column(aliases)} AND {self.condition(aliases, 0)})"]
        on += [self.condition([*aliases, alias], 0)] * (not on or self.random.random() < 0.3)
        kind = self.random.choice(("INNER", "INNER", "INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"))
        return f"{left} {kind} JOIN {table} AS {alias} ON {' AND '.join(on)}", [*aliases, alias]

    def select(self, depth):
        random = self.random
        source, aliases = self.source(random.randrange(2 + 2 * depth), depth)
        first, second, third = self.column(aliases), self.number(aliases), self.number(aliases)
        rest = f"FROM {source}" + f" WHERE {self.condition(aliases, 1 + depth)}" * (random.random() < 0.7)
        plain = f"{first} AS id, {second} AS a, {third} AS b {rest}"
        return random.choice(
            (
                f"SELECT {plain}",
                f"SELECT DISTINCT {plain}",
                f"SELECT {plain} ORDER BY 1 DESC, 2, 3 LIMIT 6",
                f"SELECT {plain} UNION ALL SELECT id, a, b FROM u",
                f"SELECT {first} AS id, SUM({second}) AS a, COUNT(DISTINCT {third}) AS b {rest} GROUP BY {first}",
                f"SELECT {first} AS id, COUNT(DISTINCT {third}) AS a, 0 AS b {rest} GROUP BY {first}",
                f"SELECT {random.choice(['MIN', 'MAX'])}({first}) AS id, 1 AS a, 2 AS b {rest}",
            )
        )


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
