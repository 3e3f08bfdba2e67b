"""Aggregating views: what the random ones leave out, and what they cost to keep."""

import math
from random import Random

import pytest
from google.cloud.bigtable.data import DeleteAllFromRow

from placemat.bigtable.views.accumulators import Members
from placemat.bigtable.views.sketches import NewSketches, Sketches
from placemat.sql.values.sketches import Sketch, merged
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Batch
from tests.bigtable.query.helpers import create_index, select, watched_server, write
from tests.harness import on_fiber


def sketch_of(values, precision=10):
    sketch = Sketch.new(int, precision)
    for value in values:
        sketch.add(value)
    return sketch.to_bytes()


def total(table, aggregates):
    return f"SELECT b'all' AS _key, {aggregates} FROM {table.table_id} GROUP BY _key"


def test_a_sum_of_floats_does_not_drift(server, bigtable, table):
    number = "CAST(CAST(a['x'] AS STRING) AS FLOAT64)"
    view = create_index(bigtable, total(table, f"SUM({number}) AS total, AVG({number}) AS mean, MAX({number}) AS top"))
    write(bigtable, table, {"small": {"a:x": "0.1"}})
    for passing, expected in [("1e300", 1e300), ("inf", math.inf), ("nan", math.nan), ("0.2", 0.1 + 0.2), ("0", 0.1)]:
        write(bigtable, table, {"passing": {"a:x": passing}})
        server.settle()
        top = float(passing) if float(passing) else 0.1
        assert repr(select(bigtable, f"SELECT total, mean, top FROM {view}")) == repr([(expected, expected / 2, top)])


def test_a_group_whose_sum_overflows_is_left_out_until_it_fits(server, bigtable, table):
    write(bigtable, table, {"r": {"a:n": str(2**63 - 1)}, "s": {"a:n": "1"}})
    view = create_index(bigtable, total(table, "SUM(CAST(a['n'] AS INT64)) AS n"))
    assert select(bigtable, f"SELECT * FROM {view}") == []
    skipped = f"SELECT * FROM {view}(skipped_rows => TRUE)"
    assert select(bigtable, skipped) == [(b"all", "The group (b'all') is left out: int64 overflow")]
    table.mutate_row("r", DeleteAllFromRow())
    server.settle()
    assert (select(bigtable, f"SELECT n FROM {view}"), select(bigtable, skipped)) == ([(1,)], [])


def test_having_and_expressions_over_aggregates(bigtable, table):
    write(bigtable, table, {"r": {"a:k": "x", "b:q": "1"}, "s": {"a:k": "x", "b:q": "1"}, "t": {"a:k": "y"}})
    query = f"SELECT 10 * COUNT(*) AS n, ANY_VALUE(b) AS b, a['k'] AS k FROM {table.table_id} GROUP BY k HAVING n > 10"
    assert select(bigtable, f"SELECT * FROM {create_index(bigtable, query)}") == [(20, {b"q": b"1"}, b"x")]


def test_stored_sketches_are_merged_and_unmerged(server, bigtable, table):
    sketches = {"dense": sketch_of(range(5000)), "sparse": sketch_of(range(4990, 5100)), "fine": sketch_of([-1], 14)}
    write(bigtable, table, {key: {"a:h": sketch} for key, sketch in {**sketches, "bad": b"junk"}.items()})
    view = create_index(bigtable, total(table, "HLL_COUNT.MERGE(a['h']) AS n, HLL_COUNT.MERGE_PARTIAL(a['h']) AS h"))
    assert select(bigtable, f"SELECT _key FROM {view}(skipped_rows => TRUE)") == [(b"bad",)]
    for key in list(sketches):
        expected = merged(sketches.values()).estimate()
        assert select(bigtable, f"SELECT n, HLL_COUNT.EXTRACT(h) FROM {view}") == [(expected, expected)]
        del sketches[key]
        table.mutate_row(key, DeleteAllFromRow())
        server.settle()


@on_fiber
def test_a_sketch_that_grows_and_shrinks_is_the_one_that_the_library_makes():
    random, store = Random(0), SqliteStore("store", None, True)
    accumulator, state, values = NewSketches(False), None, []
    for size in (5, 400, 3000, 2500, 1200, 500, 900, 20, 1):
        added = [random.randrange(5000) for _ in range(max(size - len(values), 0) + 10)]
        values += added
        random.shuffle(values)
        values, removed = values[:size], values[size:]
        changes = [(value, 1) for value in added] + [(value, -1) for value in removed]
        batch = Batch()
        inputs = [(accumulator.input_of((value, 10)), sign) for value, sign in changes]
        state = accumulator.update(state, inputs, Members(store, b"v", batch))
        store.commit(batch)
        assert accumulator.result(state) == sketch_of(values)
        assert Sketches(True).result(state) == Sketch.from_bytes(sketch_of(values)).estimate()


@pytest.mark.parametrize("size", [10, 3000])
def test_a_write_costs_the_same_in_a_group_of_any_size(size):
    with watched_server() as (server, clients, traffic):
        table = clients.create_table("a")
        write(clients, table, {f"{number:04}": {"a:n": str(number)} for number in range(size)})
        number = "CAST(a['n'] AS INT64)"
        aggregates = f"MIN({number}) AS low, MAX({number}) AS high, HLL_COUNT.INIT({number}, 10) AS h"
        view = create_index(clients, total(table, aggregates))
        server.settle()
        traffic.reset()
        write(clients, table, {"0000": {"a:n": "5"}, f"{size - 1:04}": {"a:n": "5"}})
        server.settle()
        assert traffic.entries_read < 40
        assert len(traffic.written) < 80
        assert select(clients, f"SELECT low, high FROM {view}") == [(1, size - 2)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("TIMESTAMP_MICROS(1) AS _timestamp", "whole number of milliseconds"),
        ("TIMESTAMP_SECONDS(-1) AS _timestamp", "from 1970 on"),
        ("REPEAT(a['small'], 2000) AS v", "over 10 times"),
        ("LENGTH(a['large']) AS v", "Over 1 MiB is selected"),
    ],
)
def test_the_rules_that_leave_a_row_out(bigtable, table, columns, cause):
    write(bigtable, table, {"r": {"a:small": "x", "a:large": bytes(1 << 20) + b"!"}})
    for clause in ("ORDER BY 1, 2", "GROUP BY 1, 2"):
        view = create_index(bigtable, f"SELECT _key AS k, {columns} FROM {table.table_id} {clause}")
        [(key, found)] = select(bigtable, f"SELECT * FROM {view}(skipped_rows => TRUE)")
        assert key == b"r"
        assert cause in found


@pytest.mark.parametrize(
    "time", ["TIMESTAMP '1970-01-01 00:00:02Z'", "TIMESTAMP_ADD(TIMESTAMP_SECONDS(1), INTERVAL 1 SECOND)"]
)
def test_a_view_may_read_the_table_as_of_a_time(bigtable, table, time):
    for second in (1, 2, 3):
        write(bigtable, table, {"r": {"a:q": str(second)}}, second * 1_000_000)
    view = create_index(bigtable, f"SELECT _key, MAX(a['q']) AS v FROM {table.table_id}(as_of => {time}) GROUP BY _key")
    assert select(bigtable, f"SELECT v FROM {view}") == [(b"2",)]
