"""An export imports back to the same data."""

import csv

import pyarrow.parquet as pq
import pytest

from placemat.client.cells import read_rows
from placemat.client.transfer.exporting import export_file
from placemat.client.transfer.importing import import_file
from placemat.rpc.services import BIGTABLE, DATABASE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import InvalidArgument, Unavailable
from placemat.sql import types
from placemat.sql.dialect import Dialect
from tests.client.targets import add_table, new_session, rows
from tests.spanner.schema.descriptors import descriptors

ENDINGS = ["csv", "tsv", "jsonl", "parquet"]
TEXTS = [
    "",
    " ",
    "NA",
    "null",
    "=1+1",
    "'=1",
    "''-",
    "'a",
    "\t=x",
    ' a,"b";\r\nc\r',
    '""',
    "\0\x1b[31m",
    "é\u2028😀",
    "-5",
]
COLUMNS = """(
    Id INT64, S STRING(MAX), B BYTES(MAX), I INT64, F FLOAT64, G FLOAT32, N NUMERIC, O BOOL, D DATE, T TIMESTAMP,
    Nanos TIMESTAMP, J JSON, U UUID, Ss ARRAY<STRING(MAX)>, Bs ARRAY<BYTES(MAX)>, Fs ARRAY<FLOAT64>, Ns ARRAY<NUMERIC>,
    Ts ARRAY<TIMESTAMP>, Ds ARRAY<DATE>, Js ARRAY<JSON>, Twice INT64 AS (Id * 2) STORED) PRIMARY KEY (Id)"""
EVERY_TYPE = rf"""
    CREATE TABLE Src {COLUMNS}; CREATE TABLE Dst {COLUMNS};
    INSERT INTO Src (Id) VALUES (0);
    INSERT INTO Src (Id, B, I, F, G, N, O, D, T, Nanos, J, U, Ss, Bs, Fs, Ns, Ts, Ds, Js) VALUES
    (1, b'\xfb\x00', -9223372036854775808, 1.234, CAST(0.1 AS FLOAT32),
     NUMERIC '-99999999999999999999999999999.999999999',
     TRUE, '0001-01-01', '0001-01-01 00:00:00Z', '9999-12-31 23:59:59.999999999Z', JSON 'null', NEW_UUID(),
     ['', NULL, 'NA', '"'], [b'', NULL, b'\xff'], [CAST('nan' AS FLOAT64), -0.0, NULL, 1e300], [NUMERIC '1.234', NULL],
     [TIMESTAMP '1969-12-31 23:59:59.5Z', NULL], [DATE '2024-01-02'], [JSON 'null', NULL, JSON '"a"']),
    (2, b'', 9223372036854775807, CAST('-inf' AS FLOAT64), CAST(-1e-30 AS FLOAT32), 0, FALSE, '9999-12-31',
     '9999-12-31 23:59:59.999999Z', NULL, JSON '{{"a": [1, "x"]}}', NULL, [], [], [], [], [], [], []),
    (3, b'\x9e\xe9\x65', 0, 5e-324, NULL, NUMERIC '1e-9', NULL, NULL, NULL, NULL, JSON '"NA"', NULL, NULL, NULL,
     [0.1], NULL, NULL, NULL, NULL)"""


@pytest.fixture(scope="module")
def every_type(server):
    with new_session(server, script=EVERY_TYPE) as session:
        for number, text in enumerate(TEXTS, 10):
            session.execute(f"INSERT INTO Src (Id, S) VALUES ({number}, @text)", {"text": (types.STRING, text)})
        yield session


def contents(session, table):
    return repr(rows(session, f"SELECT * FROM {table} ORDER BY id"))  # A NaN equals nothing but in text.


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_spanner_type(every_type, tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    every_type.execute("DELETE FROM Dst WHERE TRUE")
    assert export_file(every_type, "Src", path).count == import_file(every_type, "Dst", path).rows == 4 + len(TEXTS)
    assert contents(every_type, "Dst") == contents(every_type, "Src")


def test_parquet_brings_the_types_and_the_key(every_type, tmp_path):
    export_file(every_type, "Src", tmp_path / "out.parquet")
    schema = pq.read_schema(tmp_path / "out.parquet")
    assert [str(schema.field(name).type) for name in ("T", "Nanos")] == ["timestamp[us, tz=UTC]", "string"]
    import_file(every_type, "Made", tmp_path / "out.parquet")
    made, source = every_type.describe("Made"), every_type.describe("Src")
    assert ([each.type for each in made.columns], made.key) == ([each.type for each in source.columns], ["Id"])
    assert contents(every_type, "Made") == contents(every_type, "Src")


def test_protos_and_enums_in_a_named_schema_under_a_null_key(server, tmp_path):
    columns = "(id studio.Clay, pot studio.Pot, spares ARRAY<studio.Pot>, mix ARRAY<studio.Clay>) PRIMARY KEY (id)"
    schema = ["CREATE PROTO BUNDLE (studio.Pot, studio.Clay)", "CREATE SCHEMA art"]
    schema += [f"CREATE TABLE art.{name} {columns}" for name in ("src", "csv", "jsonl")]
    with new_session(server) as session:
        request = {"database": session.target.name, "statements": schema, "proto_descriptors": descriptors()}
        session.caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", **request)
        session.execute("""INSERT INTO art.src (id, pot, spares, mix) VALUES (NULL, NULL, [], NULL),
            ('RED', CAST('' AS studio.Pot), [CAST('' AS studio.Pot), NULL], [CAST('RED' AS studio.Clay), NULL]),
            ('WHITE', CAST('height: 7' AS studio.Pot), [], [])""")
        for ending in ("csv", "jsonl", "parquet"):
            export_file(session, "art.src", tmp_path / f"out.{ending}")
            import_file(session, f"art.{ending}", tmp_path / f"out.{ending}")
            assert contents(session, f"art.{ending}") == contents(session, "art.src")


def test_no_exported_text_is_a_formula(every_type, tmp_path):
    export_file(every_type, "Src", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        texts = [row[name] for row in csv.DictReader(file) for name in ("S", "B")]
    assert {"'=1+1", "'-5", "'+wA="} < set(texts)
    assert not [text for text in texts if text.startswith(("=", "+", "-", "@", "\t"))]


@pytest.mark.parametrize("ending", ENDINGS)
def test_postgresql(server, tmp_path, ending):
    columns = "(id bigint PRIMARY KEY, cost numeric, notes jsonb, tags text[], data bytea, costs numeric[])"
    script = f"""CREATE TABLE src {columns}; CREATE TABLE dst {columns};
        INSERT INTO src (id, cost, notes, tags, data) VALUES (1, 1.500, '{{"b": 1.50}}', '{{a,NULL}}', 'x'),
        (2, NULL, 'null', NULL, NULL);
        INSERT INTO src (id, cost, costs) VALUES (3, 'NaN', '{{1.5,NaN}}')"""
    with new_session(server, Dialect.POSTGRESQL, script) as session:
        export_file(session, "src", tmp_path / f"out.{ending}")
        import_file(session, "dst", tmp_path / f"out.{ending}")
        assert contents(session, "dst") == contents(session, "src")
        import_file(session, "Made", tmp_path / f"out.{ending}")
        assert rows(session, "SELECT id FROM made ORDER BY id") == [(1,), (2,), (3,)]


def put(session, table, key, *mutations):
    session.caller.call(BIGTABLE, "MutateRow", table_name=table, row_key=key, mutations=mutations)


def cell(family, qualifier, micros, value):
    return {
        "set_cell": {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": micros, "value": value}
    }


def cells(session, table_id):
    return list(read_rows(session.caller, table_name=f"{session.target.name}/tables/{table_id}"))


@pytest.fixture(scope="module")
def versions(server):
    with new_session(server, Dialect.BIGTABLE) as session:
        table = {"column_families": {"a": {}, "b-2": {}}, "granularity": "MICROS"}
        name = session.caller.call(
            TABLE_ADMIN, "CreateTable", parent=session.target.name, table_id="src", table=table
        ).name
        put(session, name, bytes(range(256)), cell("a", b"", 0, b""), cell("b-2", b"\xff:=", 1, rb"\x41 C:\x"))
        put(session, name, b"=key", cell("a", b"q", 2000, b"new"), cell("a", b"q", 1000, b"old" * 500_000))
        put(session, name, b"texts", *(cell("a", text.encode(), 7000, text.encode()) for text in TEXTS))
        yield session


@pytest.mark.parametrize("ending", ENDINGS)
def test_bigtable_cells_with_their_versions(versions, tmp_path, ending):
    export_file(versions, "src", tmp_path / f"out.{ending}")
    import_file(versions, ending, tmp_path / f"out.{ending}")
    assert cells(versions, ending) == cells(versions, "src")


@pytest.mark.parametrize("ending", ENDINGS)
def test_bigtable_rows_with_their_newest_cells(versions, tmp_path, ending):
    assert export_file(versions, "src", tmp_path / f"out.{ending}", latest=True).count == 3
    import_file(versions, f"latest_{ending}", tmp_path / f"out.{ending}")
    assert rows(versions, f"SELECT * FROM latest_{ending}") == rows(versions, "SELECT * FROM src")


def test_an_aggregate_is_set_rather_than_added_to(versions, tmp_path):
    total = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}
    name = add_table(versions, "sums", {"n": total, "a": {}})
    add = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": 0}, "input": {"int_value": 7}}
    put(versions, name, b"k", {"add_to_cell": {"family_name": "n", **add}}, cell("a", b"q", 0, b"v"))
    before = cells(versions, "sums")
    export_file(versions, "sums", tmp_path / "out.csv")
    put(versions, name, b"k", {"add_to_cell": {"family_name": "n", **add}})
    import_file(versions, "sums", tmp_path / "out.csv")
    assert cells(versions, "sums") == before


def test_aggregate_cells_a_microsecond_apart(versions, tmp_path):
    total = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}
    name = add_table(versions, "fine", {"n": total}, granularity="MICROS")
    for micros in (0, 1, 999):
        column = {"family_name": "n", "column_qualifier": {"raw_value": b"q"}}
        add = {**column, "timestamp": {"raw_timestamp_micros": micros}, "input": {"int_value": 7}}
        put(versions, name, b"k", {"add_to_cell": add})
    before = cells(versions, "fine")
    export_file(versions, "fine", tmp_path / "out.csv")
    import_file(versions, "fine", tmp_path / "out.csv")
    assert cells(versions, "fine") == before


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_empty_table(server, tmp_path, ending):
    with new_session(server, script="CREATE TABLE T (Id INT64, A ARRAY<DATE>) PRIMARY KEY (Id)") as session:
        export_file(session, "T", tmp_path / f"out.{ending}")
        assert import_file(session, "T", tmp_path / f"out.{ending}").rows == 0


def test_a_failed_export_leaves_the_old_file(server, versions, tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    server.inject("ReadRows", code="UNAVAILABLE")
    with pytest.raises(Unavailable):
        export_file(versions, "src", path)
    server.clear_faults()
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]
    with pytest.raises(InvalidArgument, match="Cannot write"):
        export_file(versions, "src", tmp_path / "missing" / "out.csv")
