import pytest
from google.api_core import exceptions

from tests.spanner.admin.clients import Admin

SCHEMA = [
    "ALTER DATABASE d SET OPTIONS (version_retention_period = '3h', opt_in_dataplacement_preview = true)",
    "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe', default_leader = 'europe-west4')",
    "CREATE TABLE Rider (id INT64 PRIMARY KEY, home STRING(MAX) NOT NULL PLACEMENT KEY)",
    """CREATE TABLE Trip (
         id INT64, began TIMESTAMP OPTIONS (allow_commit_timestamp = true), fare NUMERIC, stops ARRAY<STRING(9)>
       ) PRIMARY KEY (id, began DESC), INTERLEAVE IN PARENT Rider ON DELETE CASCADE""",
    "CREATE TABLE Note (id INT64 PRIMARY KEY), INTERLEAVE IN Rider",
    "CREATE UNIQUE INDEX ByFare ON Trip (id, fare) STORING (stops) WHERE fare IS NOT NULL, INTERLEAVE IN Rider",
]


@pytest.fixture(scope="module")
def database(server):
    admin = Admin()
    instance = admin.instance()
    admin.partition(instance, config="eur3")
    admin.database(instance, "rides", *SCHEMA)
    return admin.client.instance("main").database("rides")


def query(database, sql):
    with database.snapshot() as snapshot:
        return [tuple(row) for row in snapshot.execute_sql(sql)]


@pytest.mark.parametrize(
    ("columns", "source", "expected"),
    [
        ("*", "SCHEMATA", [("", ""), ("", "INFORMATION_SCHEMA")]),
        (
            "table_name, table_type, parent_table_name, on_delete_action, interleave_type",
            "tables WHERE table_catalog = '' AND table_schema = ''",
            [
                ("Rider", "BASE TABLE", None, None, ""),
                ("Trip", "BASE TABLE", "Rider", "CASCADE", "IN PARENT"),
                ("Note", "BASE TABLE", "Rider", None, "IN"),
            ],
        ),
        (
            "column_name, ordinal_position, is_nullable, spanner_type, is_generated",
            "COLUMNS WHERE column_name IN ('home', 'stops', 'IS_DEFAULT')",
            [
                ("home", 2, "NO", "STRING(MAX)", "NEVER"),
                ("stops", 4, "YES", "ARRAY<STRING(9)>", "NEVER"),
                ("IS_DEFAULT", 2, "YES", "BOOL", "NEVER"),
            ],
        ),
        ("*", "COLUMN_OPTIONS", [("", "", "Trip", "began", "allow_commit_timestamp", "BOOL", "TRUE")]),
        (
            "index_name, index_type, parent_table_name, is_unique, is_null_filtered, index_state, filter",
            "INDEXES WHERE table_name = 'Trip'",
            [
                ("PRIMARY_KEY", "PRIMARY_KEY", "", True, False, None, None),
                ("ByFare", "INDEX", "Rider", True, False, "READ_WRITE", "fare IS NOT NULL"),
            ],
        ),
        (
            "index_name, column_name, ordinal_position, column_ordering, is_nullable",
            "INDEX_COLUMNS WHERE table_name = 'Trip'",
            [
                ("PRIMARY_KEY", "id", 1, "ASC", "YES"),
                ("PRIMARY_KEY", "began", 2, "DESC", "YES"),
                ("ByFare", "id", 1, "ASC", "YES"),
                ("ByFare", "fare", 2, "ASC", "NO"),
                ("ByFare", "stops", None, None, "YES"),
            ],
        ),
        (
            "constraint_type",
            "TABLE_CONSTRAINTS WHERE table_name = 'Rider'",
            [("PRIMARY KEY",), ("PLACEMENT KEY",), ("CHECK",)],
        ),
        (
            "k.column_name, k.ordinal_position",
            "KEY_COLUMN_USAGE k JOIN INFORMATION_SCHEMA.TABLE_CONSTRAINTS c USING (constraint_name) "
            "WHERE c.table_name = 'Trip' ORDER BY 2",
            [("id", 1), ("began", 2)],
        ),
        (
            "option_name, option_type, option_value",
            "DATABASE_OPTIONS",
            [
                ("database_dialect", "STRING", "GOOGLE_STANDARD_SQL"),
                ("opt_in_dataplacement_preview", "BOOL", "TRUE"),
                ("version_retention_period", "STRING", "3h"),
            ],
        ),
        ("*", "PLACEMENTS", [("default", True), ("eu", False)]),
        (
            "*",
            "PLACEMENT_OPTIONS",
            [
                ("eu", "instance_partition", "STRING(MAX)", "europe"),
                ("eu", "default_leader", "STRING(MAX)", "europe-west4"),
            ],
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_rows(database, columns, source, expected):
    assert query(database, f"SELECT {columns} FROM information_schema.{source}") == expected


def test_rows_follow_the_schema(database):
    sql = "SELECT COUNT(*) FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'Note'"
    assert query(database, sql) == [(1,)]
    database.update_ddl(["ALTER TABLE Note ADD COLUMN body JSON"]).result()
    assert query(database, sql) == [(2,)]


def test_other_tables_are_refused(database):
    with pytest.raises(exceptions.MethodNotImplemented, match="ROLES"):
        query(database, "SELECT * FROM INFORMATION_SCHEMA.ROLES")
    with pytest.raises(exceptions.InvalidArgument, match="WIDGETS"):
        query(database, "SELECT * FROM INFORMATION_SCHEMA.WIDGETS")
