from placemat.geo.ledger import ReadMode
from placemat.spanner.advice.record import MAX_ENTRIES, Record, without_literals
from placemat.spanner.advice.workload import ReadShape
from placemat.sql.dialect import Dialect


def test_the_record_is_bounded_keeps_what_is_common_and_counts_what_it_forgets():
    record, common = Record(), ReadShape("Common", None, 1)
    for number in range(MAX_ENTRIES * 10):
        record.add(ReadShape(f"Rare{number}", None, 1), "us-east4", ReadMode.STRONG)
        record.add(common, "us-east4", ReadMode.STRONG)
    workload = record.workload()
    assert len(workload.calls) <= MAX_ENTRIES
    assert (workload.calls[0].shape, workload.calls[0].count) == (common, MAX_ENTRIES * 10)
    assert sum(calls.count for calls in workload.calls) + workload.unrecorded_calls == MAX_ENTRIES * 20


def test_a_shape_has_no_literals_in_either_dialect():
    googlesql = "SELECT t1.a, b'x', 1.5 -- note\n FROM t1 WHERE a IN (\"it's\", '''\\'''', @p)"
    assert without_literals(googlesql, Dialect.SPANNER) == "SELECT t1.a, ?, ? FROM t1 WHERE a IN (?, ?, @p)"
    postgres = "SELECT \"A\" FROM t WHERE a IN ('it''s', $$x$$, 2.5, $1)"
    assert without_literals(postgres, Dialect.POSTGRESQL) == 'SELECT "A" FROM t WHERE a IN (?, ?, ?, $1)'


def test_lists_of_literals_have_one_shape_whatever_their_length():
    for values in ("1, 2", "-1,2 , 3", ", ".join(["'a'"] * 200)):
        sql = f"SELECT IF(a, 1, 2) FROM t WHERE a IN ({values}) OR a IN UNNEST([{values}]) OR a IN (1)"
        shape = "SELECT IF(a, ?, ?) FROM t WHERE a IN (?, ...) OR a IN UNNEST([?, ...]) OR a IN (?)"
        assert without_literals(sql, Dialect.SPANNER) == shape
