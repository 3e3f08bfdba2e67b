import msgspec
import pytest

from placemat.client.results import Relation, plan_lines
from placemat.client.statements import Statement, split
from placemat.client.targets import resolve
from placemat.client.values import escape_bytes, from_text, to_json, to_text, unescape_bytes
from placemat.rpc.services import BIGTABLE, SPANNER
from placemat.runtime.errors import Aborted, FailedPrecondition, InvalidArgument, NotFound, Unavailable
from placemat.sql.dialect import Dialect
from tests.client.targets import add_table, new_session, rows
from tests.harness import ServerProcess

PETS = """
CREATE TABLE Pets (Id INT64 NOT NULL, Name STRING(20), Loud STRING(20) AS (UPPER(Name)) STORED) PRIMARY KEY (Id);
CREATE INDEX ByName ON Pets (Name); INSERT INTO Pets (Id, Name) VALUES (1, 'rex'), (2, NULL)"""


@pytest.fixture
def pets(server):
    with new_session(server, script=PETS) as session:
        yield session


@pytest.fixture
def parcels(server):
    with new_session(server, Dialect.BIGTABLE) as session:
        table = add_table(session, "parcels", {"info": {}})
        cell = {"family_name": "info", "column_qualifier": b"to", "value": b"Oslo\xff", "timestamp_micros": 1000}
        session.caller.call(BIGTABLE, "MutateRow", table_name=table, row_key=b"p1", mutations=[{"set_cell": cell}])
        yield session


@pytest.mark.parametrize(
    ("dialect", "text", "ended", "rest"),
    [
        (Dialect.SPANNER, "a ';'; -- ;\n;\n b /* ; */;c", [("a ';'", 1), ("b /* ; */", 3)], ("c", 3)),
        (Dialect.SPANNER, "a; # nothing more", [("a", 1)], None),
        (Dialect.SPANNER, "a ''';\n;", [], ("a ''';\n;", 1)),
        (Dialect.SPANNER, "a 'b;", [("a 'b", 1)], None),
        (Dialect.POSTGRESQL, "a $x$;$x$ '\\'; b ';\n", [("a $x$;$x$ '\\'", 1)], ("b ';\n", 1)),
    ],
)
def test_scripts_split_at_semicolons_between_tokens(dialect, text, ended, rest):
    assert split(text, dialect) == ([Statement(*each) for each in ended], rest and Statement(*rest))


def test_targets_are_found_by_the_end_of_their_name(pets, parcels):
    channel = pets.caller.channel
    assert resolve(channel, pets.target.id) == pets.target
    assert resolve(channel, parcels.target.id) == parcels.target
    with pytest.raises(NotFound, match="name it in full"):
        resolve(channel, "nowhere")


def test_a_change_commits_by_itself_and_reports_its_cost(server, pets):
    server.abort(pets.target.name)
    pets.region = "asia-east1"
    result = pets.execute("UPDATE Pets SET Name = 'tom' WHERE Id = 2 THEN RETURN Loud")
    server.clear_faults()
    assert (list(result.rows), result.outcome, result.partitions) == ([("TOM",)], "1 row changed", ["default"])
    assert [trip.method for trip in result.trips] == ["ExecuteStreamingSql", "Commit"]
    assert result.network_ms > 200
    assert pets.execute("PARTITIONED DELETE FROM Pets WHERE TRUE").outcome == "2 rows changed"


def test_transactions(pets):
    for end, left in (("ROLLBACK", 2), ("commit transaction", 1)):
        pets.execute("BEGIN")
        pets.execute("DELETE FROM Pets WHERE Id = 1")
        assert pets.relations() == [Relation("Pets", "table")]
        with pytest.raises(FailedPrecondition, match="COMMIT or ROLLBACK first"):
            pets.execute("DROP INDEX ByName")
        pets.execute(end)
        assert rows(pets, "SELECT COUNT(*) FROM Pets") == [(left,)]
    pets.execute("BEGIN READ ONLY")
    with pytest.raises(InvalidArgument, match="read-write"):
        pets.execute("DELETE FROM Pets WHERE TRUE")
    pets.execute("COMMIT")
    assert not pets.in_transaction


def test_a_lost_session_is_replaced_but_its_transaction_is_not(pets):
    def lose():
        pets.with_name(lambda name: pets.caller.call(SPANNER, "DeleteSession", name=name))

    lose()
    pets.execute("BEGIN")
    lose()
    with pytest.raises(Aborted, match="lost"):
        pets.execute("DELETE FROM Pets WHERE TRUE")
    assert rows(pets, "SELECT COUNT(*) FROM Pets") == [(2,)]


def test_values_cut_between_messages_are_joined(pets):
    [(text, texts)] = rows(pets, "SELECT REPEAT('é', 400000), ARRAY(SELECT REPEAT('ab', 200000) FROM UNNEST([1,2,3]))")
    assert (text, texts) == ("é" * 400000, ["ab" * 200000] * 3)


def test_plans(pets):
    sql = "SELECT Id FROM Pets WHERE Name = 'rex'"
    *_, (branches, scan) = plan_lines(pets.execute(f"EXPLAIN {sql}").plan)
    assert (branches[-3:], scan.name, scan.rows) == ("└─ ", "Scan", None)
    assert "ByName" in scan.detail
    profile = pets.execute(f"explain analyze {sql}")
    assert (profile.plan.rows, profile.statistics["rows_scanned"]) == (1, "1")
    assert pets.execute("EXPLAIN DELETE FROM Pets WHERE TRUE").plan.name == "Apply Mutations"
    with pytest.raises(InvalidArgument, match=r"\[at 1:16\]"):
        pets.execute("EXPLAIN SELECT Nothing")


def test_descriptions(server, pets):
    described = pets.describe("pets")
    assert [(c.name, c.declared_type, c.is_generated) for c in described.columns][1:] == [
        ("Name", "STRING(20)", False),
        ("Loud", "STRING(20)", True),
    ]
    assert (described.key, len(described.definition)) == (["Id"], 2)
    with new_session(server, Dialect.POSTGRESQL, 'CREATE TABLE "Toys" (id bigint PRIMARY KEY, cost numeric)') as toys:
        assert toys.column_names() == {"Toys": ["id", "cost"]}
        assert len(toys.describe("Toys").definition) == 1


def test_bigtable_views_are_made_by_statements(server, parcels):
    parcels.execute(
        "CREATE MATERIALIZED VIEW by_city AS SELECT info['to'] AS city, _key FROM parcels ORDER BY city, _key"
    )
    parcels.execute("create view `cities` as SELECT city FROM by_city")
    server.settle()
    assert rows(parcels, "SELECT * FROM cities") == [(b"Oslo\xff",)]
    assert parcels.execute("CREATE VIEW IF NOT EXISTS cities AS SELECT 1 AS a").outcome == "Nothing changed"
    assert parcels.describe("cities").definition == ["CREATE VIEW cities AS SELECT city FROM by_city"]
    assert parcels.column_names()["parcels"] == ["_key", "info"]
    parcels.execute("DROP VIEW cities")
    parcels.execute("DROP MATERIALIZED VIEW IF EXISTS by_city")
    assert parcels.relations() == [Relation("parcels", "table")]
    for malformed in ("CREATE TABLE t", "CREATE VIEW v", "CREATE VIEW v AS", "DROP VIEW a b", "DROP VIEW"):
        with pytest.raises(InvalidArgument, match="Write CREATE"):
            parcels.execute(malformed)


def test_bigtable_plans(parcels):
    assert parcels.execute("EXPLAIN ANALYZE SELECT _key FROM parcels").plan.rows == 1


def test_parameters_take_what_a_query_returned_even_by_way_of_text(pets, parcels):
    literals = "b'\\xff', 'a', 1, 1.5, TRUE, DATE '2024-02-29', TIMESTAMP '2024-02-29 01:02:03.5Z'"
    for session in (pets, parcels):
        result = session.execute(f"SELECT {literals}")
        [row], types = result.rows, [column.type for column in result.columns]
        texts = [to_text(value, type_, session.dialect) for value, type_ in zip(row, types, strict=True)]
        given = {f"p{at}": (types[at], from_text(text, types[at], session.dialect)) for at, text in enumerate(texts)}
        assert list(session.execute(f"SELECT @{', @'.join(given)}", given).rows) == [row]


def test_values_as_text_and_json(pets, parcels):
    result = pets.execute("SELECT b'a', NUMERIC '1.50', DATE '2024-02-29', [CAST('nan' AS FLOAT64), NULL], JSON '[1]'")
    typed = [(value, column.type, pets.dialect) for value, column in zip(*result.rows, result.columns, strict=True)]
    assert [to_text(*each) for each in typed] == ["YQ==", "1.5", "2024-02-29", '["NaN", null]', "[1]"]
    assert msgspec.json.encode([to_json(*each) for each in typed]) == b'["YQ==","1.5","2024-02-29",["NaN",null],[1]]'
    result = parcels.execute("SELECT info FROM parcels(with_history => TRUE)")
    assert to_json(next(result.rows)[0], result.columns[0].type, parcels.dialect) == {
        "to": [{"timestamp": "1970-01-01T00:00:00.001Z", "value": "Oslo\\xff"}]
    }


@pytest.mark.parametrize("value", [rb"C:\temp\x41\\x4", "é\x85\n".encode(), bytes(range(256)), b"\\\xff"])
def test_escaped_bytes_read_back(value):
    assert unescape_bytes(escape_bytes(value).encode()) == value


def test_a_server_that_dies_is_named(tmp_path):
    with ServerProcess(tmp_path) as process, new_session(process) as session:
        numbers = "UNNEST(GENERATE_ARRAY(1, 10000))"
        result = session.execute(f"SELECT REPEAT('z', 9999) FROM {numbers}, {numbers}")
        process.kill()
        with pytest.raises(Unavailable, match=f"connection to the server at {process.address} was lost"):
            list(result.rows)
