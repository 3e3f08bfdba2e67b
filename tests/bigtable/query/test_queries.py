"""SQL over tables, through the data client."""

import datetime

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data.execute_query import SqlType

from tests.bigtable.clients import INSTANCE_ID
from tests.bigtable.query.helpers import select, watched_server, write


def at(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


@pytest.fixture(scope="module", autouse=True)
def _tables(bigtable):
    pets = bigtable.create_table("visit", "pet", table_id="pets")
    rows = {
        "cat#1": {"pet:name": "Ink", "pet:age": "3", "visit:may": "jab", "visit:": "none"},
        "cat#2": {"pet:name": "Oat", "pet:age": "11"},
        "dog#1": {"pet:name": "Rye", "visit:may": "paw"},
        b"\xff\xff": {"pet:name": ""},
    }
    write(bigtable, pets, rows)
    scales = bigtable.create_table("kg", table_id="scales")
    for seconds in (1, 2, 3):
        write(bigtable, scales, {"ink": {"kg:now": str(seconds)}}, timestamp=seconds * 1_000_000)
    write(bigtable, scales, {"oat": {"kg:now": "9"}}, timestamp=9_000_000)


def test_star_gives_the_key_and_then_a_map_for_each_family(bigtable):
    rows = bigtable.data.execute_query("SELECT * FROM pets WHERE _key = 'cat#2'", INSTANCE_ID)
    assert [row.fields for row in rows] == [
        [("_key", b"cat#2"), ("pet", {b"age": b"11", b"name": b"Oat"}), ("visit", {})]
    ]
    assert [column.column_type for column in rows.metadata][1] == SqlType.Map(SqlType.Bytes(), SqlType.Bytes())


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT pet['age'], visit[''] FROM pets WHERE _key LIKE 'cat%'", [(b"3", b"none"), (b"11", None)]),
        ("SELECT visit['may'], MAP_KEYS(visit) FROM pets WHERE _key = 'dog#1'", [(b"paw", [b"may"])]),
        ("SELECT pet['name'] FROM pets ORDER BY _key DESC LIMIT 2", [(b"",), (b"Rye",)]),
        ("SELECT _key FROM pets WHERE _key > 'cat#1' AND _key <= 'dog#1'", [(b"cat#2",), (b"dog#1",)]),
        ("SELECT _key FROM pets WHERE _key IN ('dog#1', 'eel', '', 'cat#1')", [(b"cat#1",), (b"dog#1",)]),
        ("SELECT _key FROM pets WHERE STARTS_WITH(_key, b'\\xff')", [(b"\xff\xff",)]),
        ("SELECT _key FROM pets WHERE _key < ''", []),
        ("SELECT COUNT(*), SUM(CAST(pet['age'] AS INT64)) FROM pets", [(4, 14)]),
        ("SELECT v.key FROM pets, UNNEST(MAP_ENTRIES(visit)) v WHERE v.value = 'paw'", [(b"may",)]),
        ("SELECT 1 + 1, 'two', NULL", [(2, "two", None)]),
        ("SELECT kg['now'] FROM scales", [(b"3",), (b"9",)]),
        ("SELECT _key, kg['now'] FROM scales(as_of => TIMESTAMP_SECONDS(2))", [(b"ink", b"2")]),
        ("SELECT kg['now'][0].timestamp FROM scales(with_history => TRUE)", [(at(3),), (at(9),)]),
    ],
)
def test_query(bigtable, sql, expected):
    assert select(bigtable, sql) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", b"321"),
        (", latest_n => 2", b"32"),
        (", after => TIMESTAMP_SECONDS(2)", b"3"),
        (", after_or_equal => '1970-01-01 00:00:02'", b"32"),
        (", before => TIMESTAMP_SECONDS(2)", b"1"),
        (", before_or_equal => TIMESTAMP_SECONDS(2), latest_n => 1", b"2"),
    ],
)
def test_history(bigtable, arguments, expected):
    [(family,)] = select(bigtable, f"SELECT kg FROM scales(with_history => TRUE{arguments}) WHERE _key = 'ink'")
    assert b"".join(version["value"] for version in family[b"now"]) == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM Pets", r"Table not found: Pets \[at 1:15\]"),
        ("SELECT * FROM `a/tables/b`", "Table not found"),
        ("SELECT owner FROM pets", r"owner.* \[at 1:8\]"),
        ("SELECT * FROM pets(latest_n => 1)", "needs with_history"),
        ("SELECT * FROM pets(with_history => TRUE, latest_n => 0)", "at least 1"),
        ("SELECT * FROM pets(with_history => TRUE, as_of => TIMESTAMP_SECONDS(1))", "cannot be combined"),
        ("SELECT * FROM pets(as_of => 'noon')", "noon"),
        ("SELECT * FROM pets(as_of => 5)", "must be a TIMESTAMP"),
        ("SELECT * FROM pets(as_of => DATE '2030-01-01')", "must be a TIMESTAMP"),
        ("SELECT * FROM pets(with_history => TRUE, latest_n => DATE '2030-01-01')", "must be an INT64"),
        ("SELECT * FROM pets(with_history => 1)", "TRUE or FALSE"),
        ("SELECT * FROM pets(fresh => TRUE)", "Unknown table argument fresh"),
        ("SELECT * FROM pets@{allow_incomplete_view=true}", "takes no hint"),
        ("DELETE FROM pets WHERE TRUE", "not supported"),
        ("SELECT @absent", "absent"),
        pytest.param("SELECT 1" + " " * (1 << 19), "at most", id="long"),
    ],
)
def test_mistakes_are_named(bigtable, sql, message):
    with pytest.raises(exceptions.InvalidArgument, match=message):
        select(bigtable, sql)


def test_a_value_that_cannot_be_computed_is_out_of_range(bigtable):
    with pytest.raises(exceptions.OutOfRange, match="Ink"):
        select(bigtable, "SELECT CAST(pet['name'] AS INT64) FROM pets")


@pytest.mark.parametrize(
    ("sql_type", "value"),
    [
        (SqlType.Bytes(), b"\x00\xff"),
        (SqlType.String(), "snö"),
        (SqlType.Int64(), -(2**63)),
        (SqlType.Float32(), 1.5),
        (SqlType.Float64(), -0.1),
        (SqlType.Bool(), False),
        (SqlType.Timestamp(), at(-1.25)),
    ],
)
def test_parameters_come_back_unchanged(bigtable, sql_type, value):
    types = {"one": sql_type, "none": sql_type, "many": SqlType.Array(sql_type)}
    rows = select(bigtable, "SELECT @one, @NONE, @many", types, one=value, none=None, many=[value, None])
    assert rows == [(value, None, [value, None])]


def test_a_date_parameter(bigtable):
    [(day,)] = select(bigtable, "SELECT DATE_ADD(@day, INTERVAL 1 DAY)", day=datetime.date(2024, 2, 28))
    assert (day.year, day.month, day.day) == (2024, 2, 29)


def test_a_query_sees_the_schema_as_it_is_now(bigtable, table):
    write(bigtable, table, {"r": {"a:q": "1", "b:q": "2"}})
    sql = f"SELECT * FROM {table.table_id}"
    assert select(bigtable, sql) == [(b"r", {b"q": b"1"}, {b"q": b"2"})]
    bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "a", "drop": True}])
    assert select(bigtable, sql) == [(b"r", {b"q": b"2"})]
    bigtable.tables.delete_table(name=table.table_name)
    bigtable.create_table("c", table_id=table.table_id)
    assert select(bigtable, sql) == []


def test_wide_rows(bigtable, table):
    cells = {f"a:{number:04}": "v" * 100 for number in range(500)}
    write(bigtable, table, {"narrow": {"a:0499": "n"}, "wide": cells, "wider": cells | {"b:q": "last"}})
    rows = select(bigtable, f"SELECT ARRAY_LENGTH(MAP_KEYS(a)), LENGTH(a['0499']), b['q'] FROM {table.table_id}")
    assert rows == [(1, 1, None), (500, 100, None), (500, 100, b"last")]


def test_garbage_is_hidden():
    with watched_server() as (server, clients, _):
        table = clients.create_table("kept", brief={"max_age": {"seconds": 60}})
        write(clients, table, {"both": {"kept:q": "k", "brief:q": "b"}, "one": {"brief:q": "b"}}, timestamp=-1)
        sql = f"SELECT _key, brief['q'] FROM {table.table_id}"
        assert select(clients, sql) == [(b"both", b"b"), (b"one", b"b")]
        server.advance_clock(61)
        assert select(clients, sql) == [(b"both", None)]


def test_predicates_on_the_key_are_seeks():
    with watched_server() as (_, clients, traffic):
        write(clients, clients.create_table("f", table_id="t"), {f"{n:04}": {"f:q": "v"} for n in range(2000)})
        for clause, count in [
            ("WHERE _key = @key", 1),
            ("WHERE _key IN ('0001', '1999')", 2),
            ("WHERE _key BETWEEN '0100' AND '0104'", 5),
            ("WHERE _key LIKE '150%'", 10),
            ("ORDER BY _key DESC LIMIT 3", 3),
        ]:
            traffic.reset()
            assert len(select(clients, f"SELECT f['q'] FROM t {clause}", key=b"0042")) == count
            assert traffic.entries_read == count
