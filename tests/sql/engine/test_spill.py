"""An operator gives the same rows whether or not it spills, and holds little if it does."""

import errno
import tracemalloc
from decimal import Decimal
from io import BytesIO
from random import Random
from tempfile import TemporaryFile

import pytest

from placemat.runtime.clock import Clock
from placemat.runtime.errors import ResourceExhausted
from placemat.sql.catalog import AccessPath, Column
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine, Memory
from placemat.sql.execution import operators, spill
from placemat.sql.types import FLOAT64, INT64, NUMERIC, STRING, array_of
from tests.sql.engine.engines import FULL, run
from tests.sql.engine.memory import MemoryCatalog


class Numbers:
    """Makes its rows as they are read."""

    name, primary_key = "t", (0,)
    columns = tuple(
        map(Column, ["id", "k", "s", "f", "d", "a"], [INT64, INT64, STRING, FLOAT64, NUMERIC, array_of(INT64)])
    )

    def __init__(self, count):
        self.count = count

    def choose_path(self, request):
        def scan(*_):
            choose = Random(0).choice
            for start in range(0, self.count, 50):
                rows = []
                for n in range(start, start + 50):
                    k = choose([None, 7, *[n * 31 % (self.count // 2)] * 28])
                    f = choose([None, float("nan"), -0.0, 0.0, n % 9 / 2])
                    rows.append((n, k, choose([None, f"s{n % 700}"]), f, Decimal(n % 5), [k, n % 2]))
                yield [tuple(row[read.column] for read in request.reads) for row in rows]

        return AccessPath("t", scan)


IN_ORDER = [
    "SELECT id, d, a FROM t ORDER BY f DESC, s, k DESC",
    "SELECT id FROM t ORDER BY f, s DESC LIMIT 1200 OFFSET 3",
    "SELECT DISTINCT k, f FROM t",
    "SELECT DISTINCT k FROM t",
    "SELECT x.id, y.id, y.s FROM t x JOIN t y ON x.k = y.k",
    "SELECT x.id, y.id FROM t x LEFT JOIN t y ON x.k = y.k AND x.f = y.f AND x.id < y.id",
    "SELECT x.id, y.id FROM t x FULL JOIN t y ON x.k + 500 = y.k AND x.d < y.d",
    "SELECT x.id, y.id FROM (SELECT id FROM t LIMIT 3) x LEFT JOIN t y ON x.id > y.k",
    "SELECT id FROM t x WHERE NOT EXISTS (SELECT 1 FROM t WHERE k = x.id AND d = 1)",
    "SELECT (SELECT MAX(id) FROM t WHERE k = x.id) FROM t x",
    "WITH w AS (SELECT id, s FROM t) SELECT * FROM w UNION ALL SELECT * FROM w",
]
IN_ANY_ORDER = [
    "SELECT k, f, COUNT(*), MIN(s), SUM(d), ARRAY_AGG(id), STRING_AGG(s ORDER BY id DESC LIMIT 2) FROM t GROUP BY k, f",
    "SELECT k, AVG(id), COUNT(s), SUM(k) FROM t GROUP BY k",
    "SELECT f, COUNT(DISTINCT k) FROM t GROUP BY f",
    "SELECT k, f FROM t EXCEPT ALL SELECT k, f FROM t WHERE d > 1",
    "SELECT k FROM t INTERSECT ALL SELECT k FROM t WHERE d > 0 INTERSECT ALL SELECT id FROM t",
]


@pytest.mark.parametrize("sql", IN_ORDER + IN_ANY_ORDER, ids=range(len(IN_ORDER + IN_ANY_ORDER)))
def test_spilling_changes_no_rows(sql, monkeypatch):
    monkeypatch.setattr(spill, "_MAX_RUNS", 4)
    files, catalog = [], MemoryCatalog(Numbers(2000))

    def new_file():
        files.append(BytesIO())
        return files[-1]

    engine = Engine(Dialect.SPANNER, Clock(), memory=Memory(10_000, new_file))
    arranged = list if sql in IN_ORDER else sorted
    assert arranged(map(repr, run(engine, sql, catalog))) == arranged(map(repr, run(FULL, sql, catalog))) != []
    assert files
    assert all(file.closed for file in files)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, s FROM t ORDER BY s",
        "SELECT id, COUNT(*) FROM t GROUP BY id",
        "SELECT y.s FROM (SELECT id FROM t LIMIT 50) x LEFT JOIN t y USING (id)",
    ],
    ids=range(3),
)
def test_spilling_saves_memory(sql):
    def peak_bytes(engine):
        query = engine.prepare(sql, MemoryCatalog(Numbers(15_000)))
        tracemalloc.start()
        try:
            assert sum(map(len, query.run()))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(Engine(Dialect.SPANNER, Clock(), memory=Memory(100_000, TemporaryFile))) < peak_bytes(FULL) / 2


def test_a_full_disk_is_reported_unless_a_limit_keeps_the_sort_small():
    class Full(BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    engine, catalog = Engine(Dialect.SPANNER, Clock(), memory=Memory(600_000, Full)), MemoryCatalog(Numbers(15_000))
    assert run(engine, "SELECT id FROM t ORDER BY id DESC LIMIT 1", catalog) == [(14_999,)]
    with pytest.raises(ResourceExhausted, match="temporary file: No space left on device"):
        run(engine, "SELECT id FROM t ORDER BY id DESC", catalog)


@pytest.mark.parametrize("order", ["k", "k DESC", "f DESC, s", "d, s DESC NULLS FIRST, f NULLS LAST", "id DESC"])
def test_a_long_sort_is_stable_and_pauses_as_it_goes(order, monkeypatch):
    sql, catalog, pauses = f"SELECT id FROM t ORDER BY {order}", MemoryCatalog(Numbers(2000)), []
    in_one_run = run(FULL, sql, catalog)
    monkeypatch.setattr(operators, "_RUN_ROWS", 64)
    monkeypatch.setattr(operators, "checkpoint", lambda: pauses.append(None))
    assert run(FULL, sql, catalog) == in_one_run
    assert len(pauses) > 2 * 2000 / 64


def test_a_sort_may_skip_as_many_rows_as_can_be_counted():
    assert run(FULL, f"SELECT id FROM t ORDER BY s LIMIT 2 OFFSET {2**63 - 1}", MemoryCatalog(Numbers(50))) == []
