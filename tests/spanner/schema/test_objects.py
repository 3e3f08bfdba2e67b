"""Named schemas, synonyms, change streams and roles, through Google's client in both dialects."""

import pytest
from google.api_core import exceptions

from placemat.runtime.errors import InvalidArgument, PermissionDenied
from placemat.spanner import information_schema
from placemat.spanner.schema.rights import Rights
from placemat.sql.catalog import TableReference
from tests.spanner.schema.building import build
from tests.spanner.world import query, read, update, write

GOOGLESQL = [
    "CREATE SCHEMA shop",
    "CREATE SEQUENCE shop.ids BIT_REVERSED_POSITIVE",
    "CREATE TABLE pot (id INT64 PRIMARY KEY, heat INT64, price INT64)",
    """CREATE TABLE shop.pot (id INT64 DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE shop.ids)) PRIMARY KEY,
       model INT64 NOT NULL, CONSTRAINT made FOREIGN KEY (model) REFERENCES pot (id), SYNONYM (jar))""",
    "CREATE INDEX shop.by_model ON shop.pot (model)",
    "CREATE VIEW shop.models SQL SECURITY DEFINER AS SELECT pot.model FROM shop.pot",
    "CREATE CHANGE STREAM firings FOR pot(heat), shop.pot OPTIONS (exclude_delete = true)",
    "CREATE ROLE potter",
    "CREATE ROLE clerk",
    "GRANT ROLE potter TO ROLE clerk",
    "GRANT SELECT(id, heat), DELETE ON TABLE pot TO ROLE potter",
    "GRANT SELECT ON VIEW shop.models TO ROLE clerk",
    "GRANT USAGE ON SCHEMA shop TO ROLE clerk",
    "GRANT SELECT ON CHANGE STREAM firings TO ROLE clerk",
    "GRANT EXECUTE ON TABLE FUNCTION READ_firings TO ROLE clerk",
]
RESPELLINGS = {
    "INT64": "bigint",
    "(GET_NEXT_SEQUENCE_VALUE(SEQUENCE shop.ids))": "nextval('shop.ids')",
    "INDEX shop.": "INDEX ",
    "OPTIONS": "WITH",
    "GRANT ROLE": "GRANT",
    "TO ROLE": "TO",
    "ON VIEW": "ON",
    "TABLE FUNCTION READ_": "FUNCTION spanner.read_json_",
}


def respelled(statement):
    for old, new in RESPELLINGS.items():
        statement = statement.replace(old, new)
    return statement


@pytest.fixture(scope="module", params=["GOOGLE_STANDARD_SQL", "POSTGRESQL"])
def dialect(request):
    return request.param


@pytest.fixture(scope="module")
def database(world, dialect):
    statements = GOOGLESQL if dialect != "POSTGRESQL" else map(respelled, GOOGLESQL)
    request = {"create_statement": f"CREATE DATABASE {dialect.lower()}", "database_dialect": dialect}
    world.admin.databases.create_database({"parent": world.instance.name, **request}).result()
    database = world.admin.client.instance("main").database(dialect.lower())
    database.update_ddl(list(statements)).result()
    return database


def test_qualified_names_and_synonyms_work_everywhere(database):
    write(database, "insert", "pot", "id heat", (1, 900), (2, 1200))
    assert update(database, "INSERT INTO shop.pot (model) VALUES (1)") == 1
    write(database, "insert", "shop.pot", "id model", (5, 2))
    assert update(database, "UPDATE jar SET model = 1 WHERE id = 5") == 1
    write(database, "insert", "jar", "id model", (6, 2))
    assert read(database, "shop.pot", "model id", index="shop.by_model") == [(1, 5), (1, 2**62), (2, 6)]
    assert read(database, "jar", "id") == [(5,), (6,), (2**62,)]
    joined = "SELECT heat, COUNT(*) FROM shop.models JOIN pot ON pot.id = models.model GROUP BY heat ORDER BY heat"
    assert query(database, joined) == [(900, 2), (1200, 1)]
    with pytest.raises(exceptions.FailedPrecondition, match="made"):
        write(database, "insert", "shop.pot", "id model", (7, 3))


@pytest.mark.parametrize(
    ("columns", "source", "expected"),
    [
        ("schema_name", "schemata WHERE schema_name LIKE 's%'", ["shop"]),
        ("table_name, table_type", "tables WHERE table_schema = 'shop'", ["pot BASE TABLE", "models VIEW"]),
        ("table_schema, table_name, synonym_table_name", "table_synonyms", ["shop pot jar"]),
        ("table_schema, index_name", "indexes WHERE index_name LIKE 'by%'", ["shop by_model"]),
        ("constraint_schema, constraint_name, unique_constraint_name", "referential_constraints", ["shop made PK_pot"]),
        ("change_stream_name", "change_streams", ["firings"]),
        ("table_name, column_name", "change_stream_columns", ["pot heat"]),
        ("table_name", "change_stream_tables WHERE table_schema = 'shop'", ["pot"]),
        ("option_name, option_value", "change_stream_options", ["exclude_delete TRUE"]),
        ("grantee, table_name, privilege_type", "table_privileges", ["potter pot DELETE", "clerk models SELECT"]),
        ("grantee, column_name", "role_column_grants", ["potter id", "potter heat", "clerk model"]),
        ("grantee, change_stream_name", "role_change_stream_grants", ["clerk firings"]),
        ("grantee, privilege_type", "routine_privileges", ["clerk EXECUTE"]),
        ("parameter_name", "parameters WHERE ordinal_position = 3", ["partition_token"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_information_schema(database, columns, source, expected):
    assert [" ".join(row) for row in query(database, f"SELECT {columns} FROM information_schema.{source}")] == expected


def test_roles_are_listed(database, dialect):
    roles = ["clerk", "potter", "public", "spanner_info_reader", "spanner_sys_reader"]
    listed = database.list_database_roles(page_size=2)
    assert [role.name for role in listed] == [f"{database.name}/databaseRoles/{role}" for role in roles]
    defined, granted = ("enabled_roles", "applicable_roles") if dialect == "POSTGRESQL" else ("roles", "role_grantees")
    assert query(database, f"SELECT role_name FROM information_schema.{defined} ORDER BY 1") == [(r,) for r in roles]
    assert query(database, f"SELECT role_name, grantee FROM information_schema.{granted}") == [("potter", "clerk")]


def test_rights_add_up():
    schema = build(*GOOGLESQL, "GRANT SELECT ON ALL TABLES IN SCHEMA shop TO ROLE public")
    pot, jar = schema.tables.values()
    potter, clerk = Rights(schema, "POTTER"), Rights(schema, "clerk")
    assert [clerk.allows("SELECT", pot, columns) for columns in ([], [1, 2], [2, 3])] == [True, True, False]
    assert [clerk.allows(privilege, pot) for privilege in ("DELETE", "UPDATE")] == [True, False]
    assert (clerk.allows("SELECT", jar, [2]), potter.allows("SELECT", jar, [2])) == (True, False)
    with pytest.raises(PermissionDenied, match=r"Role potter does not have .* on table function READ_firings"):
        potter.check("EXECUTE", schema.find_change_stream("firings"))
    with pytest.raises(PermissionDenied, match="Role not found"):
        Rights(schema, "thief")


def test_a_role_sees_what_it_has_privileges_on():
    def seen(schema, role, view, column):
        table = information_schema.find_table(
            schema, TableReference(("INFORMATION_SCHEMA", view)), Rights(schema, role)
        )
        position = [each.name for each in table.columns].index(column)
        return [row[position] for row in table.rows if "INFORMATION_SCHEMA" not in row]

    schema = build(*GOOGLESQL)
    assert seen(schema, "potter", "COLUMNS", "COLUMN_NAME") == ["id", "heat"]
    assert seen(schema, "clerk", "TABLES", "TABLE_NAME") == ["pot", "models"]
    assert seen(schema, "potter", "ROLES", "ROLE_NAME") == ["public", "potter"]
    assert seen(schema, "potter", "CHANGE_STREAMS", "ALL") == seen(schema, "public", "INDEXES", "INDEX_NAME") == []
    schema = build("GRANT ROLE spanner_info_reader TO ROLE potter", schema=schema)
    assert seen(schema, "clerk", "TABLES", "TABLE_NAME") == ["pot", "pot", "models"]


def test_on_update_stamps_rows_and_analyze_runs(world):
    now = "(PENDING_COMMIT_TIMESTAMP())"
    seen = f"seen TIMESTAMP DEFAULT {now} ON UPDATE {now} OPTIONS (allow_commit_timestamp = true)"
    database = world.database(f"CREATE TABLE Pot (id INT64 PRIMARY KEY, heat INT64, {seen})")
    write(database, "insert", "Pot", "id", (1,))
    updated = write(database, "update", "Pot", "id heat", (1, 900))
    assert read(database, "Pot", "seen") == [(updated,)]
    operation = database.update_ddl(["ANALYZE", "DROP TABLE Pot", "ANALYZE"])
    operation.result()
    assert len(operation.metadata.commit_timestamps) == 3


def test_functions_take_the_place_of_their_calls(world):
    database = world.database(
        "CREATE SCHEMA kiln",
        "CREATE TABLE Pot (id INT64 PRIMARY KEY, heat INT64)",
        "CREATE FUNCTION kiln.Share(heat INT64, id INT64 DEFAULT 4) RETURNS INT64 AS (DIV(heat, id))",
        "CREATE FUNCTION kiln.Same(x STRING) AS (x = x)",
    )
    update(database, "INSERT Pot (id, heat) VALUES (0, kiln.Share(32)), (2, 12)")
    calls = "SAFE.kiln.Share(heat, id), kiln.share(id => heat, heat => 24), kiln.Same(GENERATE_UUID())"
    assert query(database, f"SELECT {calls} FROM Pot ORDER BY id") == [(None, 3, True), (6, 2, True)]
    assert query(database, "SELECT kiln.Share(SUM(heat), @by) FROM Pot", by=5) == [(4,)]
    assert query(database, "SELECT kiln.Share(heat + 6, kiln.Share(id + 4, 2)) FROM Pot WHERE id = 2") == [(6,)]
    listed = "SELECT data_type, routine_definition FROM information_schema.routines WHERE routine_name = 'Same'"
    assert query(database, listed) == [("BOOL", "x = x")]
    for arguments, message in (("", "heat .* is missing"), ("1, 2, 3", "No matching"), ("'a'", "should have type")):
        with pytest.raises(exceptions.InvalidArgument, match=message):
            query(database, f"SELECT kiln.Share({arguments})")


def test_functions_cannot_expand_without_end():
    calls = (f"CREATE FUNCTION s.f{n + 1}() AS ({' + '.join([f's.f{n}()'] * 9)})" for n in range(9))
    with pytest.raises(InvalidArgument, match="1000 times"):
        build("CREATE SCHEMA s", "CREATE FUNCTION s.f0() AS (1)", *calls)
