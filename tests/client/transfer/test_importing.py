"""Files as people save them, and what is said of those that cannot be loaded."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from placemat.client.transfer import csv_files
from placemat.client.transfer.importing import import_file
from placemat.client.transfer.sources import ImportOptions
from placemat.client.values import to_text
from placemat.runtime.errors import StatusError
from placemat.sql.dialect import Dialect
from tests.client.targets import add_table, new_session, rows

CLEAN = 'id,full_name,paid,due\n1,"Zoë, Jr",1234.5,2024-02-01\n2,Bob,,2023-12-31\n'
LOADED = [["1", "Zoë, Jr", "1234.5", "2024-02-01"], ["2", "Bob", None, "2023-12-31"]]
BILLS = "CREATE TABLE Bills (id INT64 NOT NULL, full_name STRING(10), paid FLOAT64, due DATE) PRIMARY KEY (id)"


@pytest.fixture(scope="module")
def database(server):
    with new_session(server, script=BILLS) as session:
        yield session


@pytest.fixture
def spanner(database):
    database.execute("DELETE FROM Bills WHERE TRUE")
    database.execute("DROP TABLE IF EXISTS Made")
    return database


@pytest.fixture
def bigtable(server):
    with new_session(server, Dialect.BIGTABLE) as session:
        yield session


@pytest.fixture
def load(tmp_path):
    def load(session, table, content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_file(session, table, tmp_path / name, ImportOptions(**options), overlap=True)

    return load


def texts(session, table):
    result = session.execute(f"SELECT * FROM {table} ORDER BY 1")
    types = [column.type for column in result.columns]
    return [[to_text(*each, session.dialect) for each in zip(row, types, strict=True)] for row in result.rows]


VARIANTS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "utf-16": CLEAN.replace(",", "\t").replace("\t Jr", ", Jr").encode("utf-16"),
    "german": "ID ;Full Name;Paid;Due\n1;Zoë, Jr;1.234,5;01.02.2024\n2;Bob;;31.12.2023\n",
    "declared": "sep=|\nid|full_name|paid|due\n1|Zoë, Jr|1\xa0234,5|1 Feb 2024\n2|Bob|n/a|December 31, 2023\n",
    "american": 'id,full_name,paid,due\n1,"Zoë, Jr","1,234.5",2/1/2024\n2,Bob,NA,12/31/2023\n',
    "british": CLEAN.replace("2024-02-01", "01/02/2024").replace("2023-12-31", "31/12/2023"),
    "spaced": 'id, full_name, paid, due\n1, "Zoë, Jr", 1.2345e3, 2024/02/01\n2, Bob, , 2023/12/31\n',
    "title": f"Unpaid bills\n\n{CLEAN}",
    "padded title": f"Bills,,,\nAs of,2024-03-01,,\n,,,\n{CLEAN},,,\n",
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_load_like_the_clean_file(spanner, load, variant):
    for table in ("Bills", "Made"):
        assert load(spanner, table, VARIANTS[variant]).rows == 2
        assert texts(spanner, table) == LOADED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,due\n1,2024-01-01\n\n2,01/02/2024\n", "line 4, column 'due': '01/02/2024' can be read in two ways"),
        ('id,paid\n1,"1,234"\n', "line 2, column 'paid': '1,234' can be read in two ways. Choose with --decimal"),
        ("id;paid\n1;1.234\n", "line 2, column 'paid': '1.234' can be read in two ways"),
        ("id,due\n1,31/01/2024\n2,01/31/2024\n", "line 3, column 'due': '01/31/2024' is not a valid DATE"),
        ("id,due\n1,2023-02-29\n", "line 2, column 'due': '2023-02-29' is not a valid DATE"),
        ('id,full_name,paid\n1,"a\nb",1\n2,c,12 kg\n', "line 4, column 'paid': '12 kg' is not a valid FLOAT64"),
        ("id\n9223372036854775808\n", "line 2, column 'id': '9223372036854775808' is not a valid INT64"),
        ("id,paid\n1,1\n,2\n", "line 3, column 'id': it needs a value"),
        ("id,paid\n1,1\n2,2,5\n", "line 3: the row has 3 fields, but the header has 2"),
        ("id,paid\n1,1\n2\n", "line 3, column 'paid': the row ends before this column"),
        ('id,full_name\n1,"open\n2,b\n', "line 2, column 'full_name': a quoted value does not end"),
        (CLEAN.encode("cp1252"), "line 2, column 'full_name': this is not UTF-8 text"),
        (CLEAN.encode("utf-16-le"), "this is not UTF-8 text"),
        ("1,Ann\n2,Bob\n", "line 1: expected a header"),
        ("id,paid,paid\n", "line 1, column 'paid': the header has this name twice"),
        ("id,colour\n1,red\n", "column 'colour': Bills has no such column"),
        ("paid\n1\n", "no column 'id', which Bills needs"),
        ("\n", "found no header"),
    ],
)
def test_a_bad_file_is_refused_whole(spanner, load, content, cause):
    with pytest.raises(StatusError, match=f"{re.escape(cause)}.*\nNo rows were written.$"):
        load(spanner, "Bills", content)
    assert texts(spanner, "Bills") == []


def test_options_settle_what_the_file_cannot(spanner, load):
    content = "id~full_name~paid~due~colour\n1~Zoë~1,234~01/02/2024~red\n2~?~1.234~?~?\n".encode("cp1252")
    options = {"decimal": "comma", "dates": "month-first", "skip": ["Colour"], "null": "?"}
    load(spanner, "Bills", content, encoding="cp1252", separator="~", **options)
    assert texts(spanner, "Bills") == [["1", "Zoë", "1.234", "2024-01-02"], ["2", None, "1234.0", None]]


@pytest.mark.parametrize(
    ("product", "name", "content", "options", "cause"),
    [
        ("spanner", "in.csv", "id,password\n1,x\n", {"skip": ["pasword"]}, "no column 'pasword' to skip"),
        ("bigtable", "in.jsonl", '{"id": 1, "pin": 2}', {"skip": ["pin", "pn"]}, "no column 'pn' to skip"),
        ("spanner", "in.jsonl", '{"id": 1}', {"separator": ";"}, "Leave out --separator"),
        ("bigtable", "in.csv", "id,n\n1,2\n", {"decimal": "comma"}, "Leave out --decimal"),
        ("bigtable", "in.csv", "_key,_family,_qualifier,_timestamp,_value\n", {"family": "f"}, "Leave out --family"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(request, load, product, name, content, options, cause):
    with pytest.raises(StatusError, match=f"{cause}.*\nNo rows were written.$"):
        load(request.getfixturevalue(product), "Made", content, name, **options)


def test_no_digit_is_lost_to_a_float(spanner, load):
    row = ["1", "12345678901234567.89", "0.30000000000000004", "1.000000000000000056e-01", "2.50000000000000000000"]
    load(spanner, "Made", f"id,a,b,c,d\n{','.join(row)}\n")
    assert texts(spanner, "Made") == [[*row[:3], "0.1", "2.5"]]


def test_a_header_matches_a_column_that_spells_its_letters_out_or_drops_them(spanner, load):
    spanner.execute("CREATE TABLE Made (id INT64, Strae STRING(MAX), Lodz STRING(MAX)) PRIMARY KEY (id)")
    load(spanner, "Made", "id,Straße,Łódź\n1,a,b\n")
    assert texts(spanner, "Made") == [["1", "a", "b"]]


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_bigtable_view_cannot_be_written(bigtable, load, kind):
    add_table(bigtable, "t", {"f": {}})
    bigtable.execute(f"CREATE {kind} v AS SELECT f['n'] AS n, COUNT(*) AS total FROM t GROUP BY n")
    with pytest.raises(StatusError, match="v is a view, so it cannot be written"):
        load(bigtable, "v", "id,n\na,1\n")


def test_an_unnamed_first_column_is_no_title(spanner, load):
    load(spanner, "Made", ",id\n0,ada\n1,lin\n")
    assert rows(spanner, "SELECT column_1, id FROM Made ORDER BY 1") == [(0, "ada"), (1, "lin")]


def test_an_unnamed_column_does_not_take_the_name_of_another(spanner, load):
    load(spanner, "Made", "id,column_3,\nada,named,unnamed\n")
    assert rows(spanner, "SELECT column_3, column_3_3 FROM Made") == [("named", "unnamed")]


def test_types_are_inferred_from_the_whole_file(spanner, load, monkeypatch):
    monkeypatch.setattr(csv_files, "BATCH_CELLS", 1)
    content = """Order,Zip,Größe (cm),2024,long,flag,at,nothing,note
        1,10001,1,3,1,TRUE,2024-01-01,,NA
        2,10002,2,4,2,false,2024-01-02,NA,yes
        3,00501,2.5,NA,123456789012345678901,,2024-01-01 1:30 PM+01,,no\n"""
    imported = load(spanner, "Made", content, key=["order"])
    assert re.findall(r"  (.*?),?\n", imported.created) == [
        *("`Order` INT64 NOT NULL", "Zip STRING(MAX)", "Grosse_cm FLOAT64", "column_2024 INT64", "long STRING(MAX)"),
        *("flag BOOL", "`at` TIMESTAMP", "nothing STRING(MAX)", "note STRING(MAX)"),
    ]
    assert imported.notes[0] == "Column 'Zip' is text, as line 4 has '00501' in it."
    assert load(spanner, "Made", content).rows == 3
    assert texts(spanner, "Made")[2][6] == "2024-01-01T12:30:00Z"


def test_a_new_table_needs_a_key_and_is_told_if_that_repeats(spanner, load):
    with pytest.raises(StatusError, match=r"with --key\. It has 'a', 'b'"):
        load(spanner, "Made", "a,b\n1,x\n1,y\n")
    assert "not unique: 1 of the rows" in load(spanner, "Made", "a,b\n1,x\n1,y\n", key=["a"]).notes[0]
    assert texts(spanner, "Made") == [["1", "y"]]


def test_a_row_that_the_server_refuses_is_found(spanner, load):
    content = "id,full_name\n" + "".join(f"{n},{'far too long' if n == 70 else 'ok'}\n" for n in range(100))
    with pytest.raises(
        StatusError, match=r"line 72: .*full_name.*\n70 rows were written: all up to line 71. No others"
    ):
        load(spanner, "Bills", content)
    assert rows(spanner, "SELECT COUNT(*), MAX(id) FROM Bills") == [(70, 69)]


def test_a_call_with_no_answer_leaves_its_rows_in_doubt(server, spanner, load):
    server.inject("Spanner/Commit", code="DEADLINE_EXCEEDED")
    with pytest.raises(StatusError, match="lines 2 to 3 may or may not have been written"):
        load(spanner, "Bills", CLEAN)
    server.clear_faults()


def test_json_lines(spanner, load):
    content = '{"id": 1, "zip": "12", "n": 1.0}\n \n{"n": "NaN", "id": 2, "more": {"a": [1]}, "on": "2024-01-31"}\n'
    imported = load(spanner, "Made", content, "in.jsonl")
    assert re.findall(r"  \S+ (\w+)", imported.created) == ["INT64", "STRING", "FLOAT64", "JSON", "DATE"]
    assert texts(spanner, "Made") == [["1", "12", "1.0", None, None], ["2", None, "NaN", '{"a":[1]}', "2024-01-31"]]
    for bad, cause in (('{"id": 1}\n{"id": 2,}', "line 2: each line"), ('[{"id": 1}]', "jq"), ('{"id": "x"}', "'id'")):
        with pytest.raises(StatusError, match=cause):
            load(spanner, "Bills", bad, "in.jsonl")


def test_parquet_from_elsewhere(spanner, load, tmp_path):
    columns = {
        "id": pa.array([1], pa.uint8()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "cost": [Decimal("1.234")],
        "seen": pa.array([datetime(2024, 1, 2, 3, tzinfo=UTC)], pa.timestamp("ms", "Asia/Tokyo")),
        "days": [[date(2024, 1, 2), None]],
        "point": [{"x": 1}],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    import_file(spanner, "Made", tmp_path / "in.parquet")
    assert texts(spanner, "Made") == [["1", "a", "1.234", "2024-01-02T03:00:00Z", '["2024-01-02", null]', '{"x":1}']]
    with pytest.raises(StatusError, match="not a sound Parquet file"):
        load(spanner, "Made", CLEAN, "in.parquet")


def test_bigtable_columns_become_cells(bigtable, load):
    load(bigtable, "t", 'id,name,stats:n\na,"",1\nb,C:\\x64,\n', family="info")
    assert rows(bigtable, "SELECT * FROM t") == [
        (b"a", {b"name": b""}, {b"n": b"1"}),
        (b"b", {b"name": b"C:\\x64"}, {}),
    ]
    with pytest.raises(StatusError, match="column 'name': name its family"):
        load(bigtable, "t", "id,name\nc,x\n")
    load(bigtable, "u", "a,b\n1,2\n", key=["B", "a"], timestamp_micros=1000)
    assert rows(bigtable, "SELECT _key, cf['a'] FROM u(as_of => TIMESTAMP_MILLIS(1))") == [(b"2#1", b"1")]


def test_rows_with_nothing_to_write(spanner, bigtable, load):
    imported = load(bigtable, "t", "id,n\na,1\nb,\n")
    assert (imported.rows, imported.notes) == (1, ["Rows with only a key, such as line 3, were left out."])
    assert load(bigtable, "t", "id\nc\n").rows == 0
    for session, table, cause in ((spanner, "Bills", "no columns to write"), (bigtable, "t", "It has no columns")):
        with pytest.raises(StatusError, match=cause):
            load(session, table, "{}", "in.jsonl")


def test_a_table_in_a_named_schema(spanner, load):
    spanner.execute("CREATE SCHEMA archive")
    for _ in range(2):
        load(spanner, "archive.Bills", CLEAN)
    assert texts(spanner, "archive.Bills") == LOADED
    assert len(spanner.describe("archive.Bills").definition) == 1


def test_bigtable_says_how_far_it_got(bigtable, load, monkeypatch):
    monkeypatch.setattr(csv_files, "BATCH_CELLS", 4)
    with pytest.raises(
        StatusError, match=r"line 5, column 'id': .*\n.* 2 rows were written: all up to line 3. No others"
    ):
        load(bigtable, "t", "id,n\na,1\nb,2\nc,3\n,4\ne,5\n")
    assert rows(bigtable, "SELECT _key FROM t") == [(b"a",), (b"b",)]


def test_bigtable_entries_fail_one_by_one(server, bigtable, load):
    add_table(bigtable, "t", {"f": {}})
    lines = [f"k{n},f,q,2024-01-01T00:00:00.00{'01' if n == 1 else '1'}Z,v\n" for n in range(20)]
    server.fail_entries(0.1, "UNAVAILABLE")
    with pytest.raises(StatusError, match=r"line 3: .*\n19 rows were written: all up to line 21 except line 3\."):
        load(bigtable, "t", "_key,_family,_qualifier,_timestamp,_value\n" + "".join(lines))
    server.clear_faults()
    assert rows(bigtable, "SELECT COUNT(*) FROM t") == [(19,)]
