"""Window functions must give what SQLite gives, in time that grows with the rows and not with the frames."""

from random import Random

import apsw
import pytest

from placemat.runtime.clock import Clock
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.execution.operators import Execution
from tests.sql.engine.engines import random_table, run
from tests.sql.engine.memory import MemoryCatalog

ENGINE = Engine(Dialect.BIGTABLE, Clock())
BOUNDS = [
    "UNBOUNDED PRECEDING",
    "3 PRECEDING",
    "1 PRECEDING",
    "CURRENT ROW",
    "1 FOLLOWING",
    "4 FOLLOWING",
    "UNBOUNDED FOLLOWING",
]
BY_PEERS = ["RANK()", "DENSE_RANK()", "PERCENT_RANK()", "CUME_DIST()"]
BY_POSITION = ["ROW_NUMBER()", "NTILE(4)", "NTILE(50)", "LAG(b)", "LAG(b, 0)", "LEAD(b, 2, id)"]
AGGREGATES = ["SUM(id * b)", "COUNT(*)", "COUNT(b)", "AVG(b)", "MIN(s)", "MAX(b)"]
IN_ORDER = ["FIRST_VALUE(b)", "LAST_VALUE(b)", "NTH_VALUE(id, 2)", "STRING_AGG(CAST(id AS STRING), '.')"]


def random_call(random):
    first = random.randrange(len(BOUNDS) - 1)
    between = f"BETWEEN {BOUNDS[first]} AND {random.choice(BOUNDS[max(first, 1) :])}"
    partition = random.choice(["", "PARTITION BY b", "PARTITION BY a, b > 1"])
    window = f"{partition} ORDER BY a {random.choice(['', 'DESC', 'NULLS LAST'])}"
    return random.choice(
        [
            f"{random.choice(BY_PEERS + AGGREGATES)} OVER ({window})",
            f"{random.choice(BY_POSITION)} OVER ({window}, id)",
            f"{random.choice(AGGREGATES)} OVER ({window} RANGE {between})",
            f"{random.choice(AGGREGATES + IN_ORDER)} OVER ({window}, id ROWS {between})",
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_windows_agree_with_sqlite(seed):
    random = Random(seed)
    table = random_table(random, "t", ["a", "b", "s"], 30)
    referee = apsw.Connection(":memory:")
    referee.execute("CREATE TABLE t (id, a, b, s)")
    referee.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", table.rows)
    for _ in range(60):
        sql = f"SELECT * FROM (SELECT id, {random_call(random)}, {random_call(random)} FROM t) WHERE id > 3 ORDER BY id"
        assert run(ENGINE, sql, MemoryCatalog(table)) == list(referee.execute(sql.replace("AS STRING", "AS TEXT"))), sql


@pytest.mark.parametrize("frame", ["1000 PRECEDING AND 1000 FOLLOWING", "CURRENT ROW AND UNBOUNDED FOLLOWING"])
def test_wide_frames_fold_each_row_at_most_twice(frame, monkeypatch):
    spent = []
    monkeypatch.setattr(Execution, "spend", lambda _, rows: spent.append(rows))
    sql = f"SELECT MAX(n) OVER (ORDER BY n ROWS BETWEEN {frame}) FROM UNNEST(GENERATE_ARRAY(1, 5000)) AS n"
    assert run(ENGINE, sql, MemoryCatalog())[-1] == (5000,)
    assert spent.count(1) <= 2 * 5000
    assert sum(spent) <= 4 * 5000
