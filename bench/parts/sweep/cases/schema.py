"""Spanner's DDL and admin API."""

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.databases import DIALECTS, Database, many_tables, new_instance, rows_of, wide_table
from bench.parts.sweep.site import Site, expect
from placemat.rpc.services import DATABASE_ADMIN

_FOR_EACH_TABLE = {
    "index": "CREATE INDEX i{0} ON t{0} (grp)",
    "column": "ALTER TABLE t{0} ADD COLUMN extra INT64",
    "foreign_key": "ALTER TABLE t{0} ADD FOREIGN KEY (grp) REFERENCES t (id)",
    "view": "CREATE VIEW v{0} SQL SECURITY INVOKER AS SELECT t{0}.id FROM t{0}",
    "drop": "DROP TABLE t{0}",
}


@case(100, "tables", LINEAR, each=DIALECTS)
def create_tables(site: Site, n: int, is_postgres: bool) -> None:
    database = Database(site, is_postgres=is_postgres)
    with site.measured():
        database.ddl(*many_tables(n))
        expect(len(site.caller.call(DATABASE_ADMIN, "GetDatabaseDdl", database=database.name).statements), n + 1)


@case(100, "tables", LINEAR, each=_FOR_EACH_TABLE)
def for_each_table(site: Site, n: int, statement: str) -> None:
    database = Database(site, *many_tables(n))
    with site.measured():
        database.ddl(*map(statement.format, range(n)))


def _large_schema(site: Site, n: int, is_postgres: bool = False) -> Database:
    others = [_FOR_EACH_TABLE[kind].format(number) for kind in ("index", "view") for number in range(n)]
    return Database(site, *many_tables(n), *others, is_postgres=is_postgres)


@case(100, "tables, indexes and views", CONSTANT)
def one_statement(site: Site, n: int) -> None:
    database = _large_schema(site, n)
    with site.measured():
        for _ in range(10):
            database.ddl("CREATE TABLE x (id INT64 PRIMARY KEY)")
            database.ddl("ALTER TABLE x ADD COLUMN c INT64")
            database.ddl("CREATE INDEX by_c ON x (c)")
            database.ddl("DROP INDEX by_c", "DROP TABLE x")


@case(100, "tables, indexes and views", CONSTANT)
def data_calls(site: Site, n: int) -> None:
    database = _large_schema(site, n)
    with site.measured():
        for number in range(20):
            database.commit(rows_of([(number, 0, "a")]))
            database.read_row(number)
            expect(database.sql(f"SELECT id FROM t WHERE id = {number}"), 1)
            site.caller.call(DATABASE_ADMIN, "GetDatabase", name=database.name)


@case(100, "tables, indexes and views", LINEAR, each=DIALECTS)
def introspect(site: Site, n: int, is_postgres: bool) -> None:
    """Tools ask about all the tables at once, and then about each."""
    database = _large_schema(site, n, is_postgres)
    with site.measured():
        database.sql(
            "SELECT c.column_name FROM information_schema.columns c JOIN information_schema.index_columns i "
            "ON i.table_name = c.table_name AND i.column_name = c.column_name"
        )
        for number in range(n // 10):
            expect(
                database.sql(f"SELECT column_name FROM information_schema.columns WHERE table_name = 't{number}'"), 3
            )


@case(100, "columns", LINEAR)
def add_columns(site: Site, n: int) -> None:
    database = Database(site)
    with site.measured():
        database.ddl(wide_table(n), *(f"ALTER TABLE t ADD COLUMN c{number} INT64" for number in range(n)))


@case(100, "earlier versions", CONSTANT)
def after_many_changes(site: Site, n: int) -> None:
    database = Database(site)
    changes = ["CREATE INDEX i ON t (grp)", "DROP INDEX i"]
    database.ddl(*changes * (n // 2))
    with site.measured():
        for statement in changes * 15:
            database.ddl(statement)


@case(2000, "rows", LINEAR, CONSTANT)
def backfill(site: Site, n: int) -> None:
    database = Database(site).fill(n)
    with site.measured(writes=True):
        database.ddl(
            "CREATE UNIQUE INDEX by_v ON t (v)",
            "ALTER TABLE t ADD COLUMN twice INT64 AS (grp * 2) STORED",
            "ALTER TABLE t ADD FOREIGN KEY (grp) REFERENCES t (id)",
        )


@case(10, "databases", LINEAR)
def many_databases(site: Site, n: int) -> None:
    instance = new_instance(site)
    with site.measured():
        databases = [Database(site, instance=instance).fill(1) for _ in range(n)]
        expect(len(list(site.caller.listing(DATABASE_ADMIN, "ListDatabases", "databases", parent=instance))), n)
        for database in databases:
            site.caller.call(DATABASE_ADMIN, "DropDatabase", database=database.name)
