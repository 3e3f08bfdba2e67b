"""A table's typed columns: the fields of its row keys, its aggregate families, and versions chosen by parameters."""

import datetime
import itertools
import operator

import pytest
from google.api_core import exceptions

from placemat.bigtable.query import ordered_code
from tests.bigtable.clients import INSTANCE
from tests.bigtable.query.helpers import create_index, select, watched_server, write

TEXT = {"string_type": {"encoding": {"utf8_bytes": {}}}}
RAW = {"bytes_type": {"encoding": {"raw": {}}}}
BIG_ENDIAN = {"int64_type": {"encoding": {"big_endian_bytes": {}}}}
ORDERED = {"int64_type": {"encoding": {"ordered_code_bytes": {}}}}
TIME = {"timestamp_type": {"encoding": {"unix_micros_int64": {"ordered_code_bytes": {}}}}}
DELIMITED = {"delimited_bytes": {"delimiter": b"#"}}
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

_numbers = itertools.count()


def keyed_table(clients, encoding, **fields):
    schema = {"fields": [{"field_name": name, "type_": type_} for name, type_ in fields.items()], "encoding": encoding}
    table_id = f"keyed{next(_numbers)}"
    table = {"column_families": {"f": {}}, "row_key_schema": schema}
    clients.tables.create_table(parent=INSTANCE, table_id=table_id, table=table)
    return clients.table(table_id)


def in_ordered_code(*fields):
    fields = list(fields)
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return b"\x00\x01".join(field.replace(b"\x00", b"\x00\xff") or b"\x00\x00" for field in fields)


def test_integers_in_ordered_code():
    known = {0: "80", 3: "83", -1: "7f", 64: "c040", -65: "3fbf"}
    assert {number: ordered_code.encode_int(number).hex() for number in known} == known
    numbers = sorted({n for bits in range(64) for n in (2**bits - 1, -(2**bits), 2**bits // 2)})
    encoded = [ordered_code.encode_int(number) for number in numbers]
    assert encoded == sorted(encoded)
    assert [ordered_code.decode_int(each) for each in encoded] == numbers
    assert [ordered_code.int_size(each + b"\xff") for each in encoded] == list(map(len, encoded))


@pytest.mark.parametrize("kind", ["delimited", "ordered"])
def test_fields_are_columns_and_predicates_on_them_are_seeks(kind):
    names, tails = ["", "a", "a b", "a\x00", "ab", "b"], [b"", b"z"]
    numbers = [0, 35, 64, 2**40] + ([-70] if kind == "ordered" else [])
    rows = sorted(itertools.product(names, numbers, tails))
    with watched_server() as (_, clients, traffic):
        if kind == "delimited":
            table = keyed_table(clients, DELIMITED, name=TEXT, n=BIG_ENDIAN, tail=RAW)
            keys = [b"#".join([name.encode(), n.to_bytes(8), tail]) for name, n, tail in rows]
        else:
            table = keyed_table(clients, {"ordered_code_bytes": {}}, name=TEXT, n=ORDERED, tail=RAW)
            keys = [in_ordered_code(name.encode(), ordered_code.encode_int(n), tail) for name, n, tail in rows]
        write(clients, table, {key: {"f:q": "v"} for key in keys})
        query = f"SELECT name, n, tail FROM {table.table_id} WHERE {{}} ORDER BY name, n, tail"
        for (sign, holds), (place, value) in itertools.product(
            OPERATORS.items(), [*((0, name) for name in names), *((1, n) for n in [-1, 35, 36])]
        ):
            condition = f"name = 'a' AND n {sign} @v" if place else f"name {sign} @v"
            expected = [row for row in rows if holds(row[place], value) and (not place or row[0] == "a")]
            traffic.reset()
            assert select(clients, query.format(condition), v=value) == expected
            if place or sign == "=":
                assert traffic.entries_read <= len(expected) + len(tails)
        assert select(clients, query.format("name = '' AND n = 0 AND tail = ''")) == [("", 0, b"")]


def test_a_key_that_does_not_decode_fails_only_what_uses_its_fields(server, bigtable):
    table = keyed_table(bigtable, {"singleton": {}}, seen=TIME)
    write(bigtable, table, {ordered_code.encode_int(5): {"f:q": "1"}, "text": {"f:q": "2"}})
    stamp = datetime.datetime(1970, 1, 1, microsecond=5, tzinfo=datetime.UTC)
    assert select(bigtable, f"SELECT * FROM {table.table_id} WHERE seen = @t", t=stamp) == [
        (b"\x85", stamp, {b"q": b"1"})
    ]
    assert len(select(bigtable, f"SELECT f FROM {table.table_id}")) == 2
    with pytest.raises(exceptions.OutOfRange, match="does not match the row key schema"):
        select(bigtable, f"SELECT seen FROM {table.table_id}")
    view = create_index(bigtable, f"SELECT seen, _key FROM {table.table_id} ORDER BY seen, _key")
    assert select(bigtable, f"SELECT seen FROM {view} WHERE seen <= @t", t=stamp) == [(stamp,)]
    assert select(bigtable, f"SELECT _key FROM {view}(skipped_rows => TRUE)") == [(b"text",)]


@pytest.mark.parametrize(
    ("encoding", "fields", "cause"),
    [
        ({}, {"a": RAW}, "it has no encoding"),
        ({"singleton": {}}, {"a": RAW, "b": RAW}, "exactly one field"),
        ({"delimited_bytes": {}}, {"a": RAW}, "delimiter"),
        (DELIMITED, {"f": RAW}, "column family"),
        (DELIMITED, {"_key": RAW}, "reserved"),
        (DELIMITED, {"": RAW}, "needs a name"),
        (DELIMITED, {"a": {"int64_type": {}}}, "'a' has no encoding"),
        (DELIMITED, {"a": {"array_type": {}}}, "must be bytes"),
    ],
)
def test_schemas_that_are_refused(bigtable, encoding, fields, cause):
    with pytest.raises(exceptions.InvalidArgument, match=cause):
        keyed_table(bigtable, encoding, **fields)


def test_aggregate_families_hold_integers(server, bigtable):
    total = {"value_type": {"aggregate_type": {"input_type": BIG_ENDIAN, "sum": {}}}}
    table = bigtable.tables.create_table(parent=INSTANCE, table_id="tally", table={"column_families": {"n": total}})
    view = create_index(bigtable, "SELECT b'all' AS _key, SUM(n['q']) AS n FROM tally GROUP BY 1")
    for timestamp, amount in [(1000, 5), (2000, -3), (2000, -4)]:
        cell = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": timestamp}}
        add = {"add_to_cell": {"family_name": "n", "input": {"int_value": amount}, **cell}}
        bigtable.raw.mutate_row({"table_name": table.name, "row_key": b"r", "mutations": [add]})
    server.settle()
    assert select(bigtable, "SELECT n, n['q'] + 1 FROM tally") == [({b"q": -7}, -6)]
    assert select(bigtable, "SELECT n['q'][1].value FROM tally(with_history => TRUE)") == [(5,)]
    assert select(bigtable, f"SELECT n FROM {view}") == [(-7,)]


def test_temporal_arguments_may_be_parameters(bigtable, table):
    for second in (1, 2, 3):
        write(bigtable, table, {"r": {"a:q": str(second)}}, second * 1_000_000)
    for second in (1, 2):
        stamp = datetime.datetime.fromtimestamp(second, datetime.UTC)
        assert select(bigtable, f"SELECT a['q'] FROM {table.table_id}(as_of => @t)", t=stamp) == [(b"%d" % second,)]
    lengths = f"SELECT ARRAY_LENGTH(a['q']) FROM {table.table_id}(with_history => TRUE, latest_n => @n)"
    assert select(bigtable, lengths, n=2) == [(2,)]
    for query, value in [(lengths, 0), (lengths, "2"), (f"SELECT a FROM {table.table_id}(with_history => @n)", True)]:
        with pytest.raises(exceptions.InvalidArgument, match="table argument"):
            select(bigtable, query, n=value)
