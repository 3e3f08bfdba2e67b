import pytest

from placemat.runtime.clock import Clock
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine, Shuffle
from tests.sql.engine.engines import FULL, run
from tests.sql.engine.memory import library

NUMBERS = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 3000)) n"


def shuffled(sql, seed=1, **options):
    return run(Engine(Dialect.SPANNER, Clock(), shuffle=Shuffle(seed, **options)), sql, library())


@pytest.mark.parametrize("reads_ahead", [True, False])
def test_rows_with_no_order_come_in_that_of_the_seed(reads_ahead):
    rows, plain = shuffled(NUMBERS, reads_ahead=reads_ahead), run(FULL, NUMBERS, library())
    assert sorted(rows) == plain != rows
    assert shuffled(NUMBERS, reads_ahead=reads_ahead) == rows != shuffled(NUMBERS, 2, reads_ahead=reads_ahead)


def test_only_ties_change_places_under_order_by():
    sql = f"{NUMBERS} ORDER BY MOD(n, 3) LIMIT 2500"
    rows, plain = shuffled(sql), run(FULL, sql, library())
    assert rows != plain
    assert [n % 3 for (n,) in rows] == [n % 3 for (n,) in plain]


@pytest.mark.parametrize(
    "sql",
    [
        f"{NUMBERS} ORDER BY n DESC",
        f"({NUMBERS} ORDER BY -n LIMIT 50)",
        f"WITH w AS ({NUMBERS}) SELECT DISTINCT n FROM w UNION ALL SELECT 0 ORDER BY 1",
        "SELECT title FROM books ORDER BY author DESC, number DESC",
        f"SELECT ARRAY({NUMBERS})",
    ],
)
def test_a_fixed_order_stays(sql):
    assert shuffled(sql) == run(FULL, sql, library())
