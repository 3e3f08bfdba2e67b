"""A database of the PostgreSQL dialect, through Google's client."""

import itertools
from datetime import timedelta
from decimal import Decimal

import pytest
from google.api_core import exceptions
from google.cloud import spanner_v1
from google.cloud.spanner_admin_database_v1 import DatabaseDialect
from google.cloud.spanner_v1 import param_types
from google.cloud.spanner_v1.data_types import JsonObject

import placemat
from placemat.spanner.information_schema.pg_columns import COLUMNS
from tests.spanner.admin.clients import Admin
from tests.spanner.world import EUROPE, PLACEMENTS, Caller, query, read, update, write

ITEMS = (
    "CREATE TABLE items (id bigint PRIMARY KEY, name varchar(8), price numeric CHECK (price > 0), notes jsonb, "
    "doubled numeric GENERATED ALWAYS AS (price * 2) STORED)"
)
_numbers = itertools.count()


def create(admin, database_id, *statements):
    instance = admin.client.instance("main")
    database = instance.database(database_id, ddl_statements=statements, database_dialect=DatabaseDialect.POSTGRESQL)
    database.create().result()
    return database


@pytest.fixture
def shop(world):
    return create(world.admin, f"pg-{next(_numbers)}", ITEMS, "CREATE INDEX by_name ON items (name)")


def test_numeric_and_jsonb_keep_their_form_and_annotations(shop):
    write(shop, "insert", "items", "id price notes", (1, "1.50", JsonObject({"bb": 1, "a": [2]})))
    with shop.snapshot() as snapshot:
        result = snapshot.execute_sql(
            "SELECT doubled, notes, notes::text FROM items WHERE price = $1 AND notes @> $2",
            {"p1": Decimal("1.5"), "p2": JsonObject({"bb": 1})},
            {"p1": param_types.PG_NUMERIC, "p2": param_types.PG_JSONB},
        )
        ((doubled, notes, text),) = result
    assert (str(doubled), notes, text) == ("3.00", {"a": [2], "bb": 1}, '{"a": [2], "bb": 1}')
    assert [field.type_ for field in result.fields[:2]] == [param_types.PG_NUMERIC, param_types.PG_JSONB]


def test_a_parameter_of_the_other_dialect_is_refused(world, shop):
    for database, type_ in ((shop, param_types.NUMERIC), (world.database(), param_types.PG_NUMERIC)):
        with database.snapshot() as snapshot, pytest.raises(exceptions.InvalidArgument, match="does not have"):
            list(snapshot.execute_sql("SELECT @p1", {"p1": "1"}, {"p1": type_}))


def test_an_upsert_returns_its_rows_and_meets_the_checks(shop):
    upsert = (
        "INSERT INTO items (id, price) VALUES ($1, $2) "
        "ON CONFLICT (id) DO UPDATE SET id = excluded.id, price = excluded.price RETURNING doubled"
    )

    def run(price):
        return shop.run_in_transaction(lambda each: list(each.execute_sql(upsert, {"p1": 1, "p2": price})))

    assert run("2") + run("2.5") == [[4], [5]]
    with pytest.raises(exceptions.OutOfRange, match="Check constraint"):
        run("-1")
    assert update(shop, "INSERT INTO items (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET id = excluded.id") == 1
    assert query(shop, "SELECT id, price FROM items") == [(1, Decimal("2.5"))]


def test_null_comes_last_through_an_index(shop):
    update(shop, "INSERT INTO items (id, name) VALUES (1, NULL), (2, 'b'), (3, 'a')")
    assert query(shop, "SELECT id FROM items /*@ FORCE_INDEX = by_name */ ORDER BY name") == [(3,), (2,), (1,)]
    assert read(shop, "items", "id", spanner_v1.KeySet(keys=[["b"]]), index="by_name") == [(2,)]
    assert read(shop, "items", "id", index="by_name") == [(3,), (2,), (1,)]


def test_a_read_from_before_the_creation_is_in_the_dialect_and_finds_no_tables(shop):
    with shop.snapshot(exact_staleness=timedelta(minutes=30), multi_use=True) as snapshot:
        tables = "SELECT count(*)::text FROM information_schema.tables WHERE table_schema = 'public'"
        assert list(snapshot.execute_sql(tables)) == [["0"]]


def test_information_schema_is_in_its_postgresql_spelling(shop):
    assert query(
        shop,
        "SELECT column_name, data_type, spanner_type, character_maximum_length FROM information_schema.columns "
        "WHERE table_schema = 'public' AND ordinal_position < 3 ORDER BY ordinal_position",
    ) == [("id", "bigint", "bigint", None), ("name", "character varying", "character varying(8)", 8)]
    indexes = "SELECT table_catalog, is_unique FROM INFORMATION_SCHEMA.INDEXES WHERE index_name = 'by_name'"
    assert query(shop, indexes) == [(shop.database_id, "NO")]
    assert query(shop, "SELECT option_value FROM information_schema.database_options") == [("POSTGRESQL",)]
    shop.update_ddl(["CREATE SEQUENCE s BIT_REVERSED_POSITIVE"]).result()
    own = "FROM information_schema.columns WHERE table_schema = 'information_schema'"
    for name, width in query(shop, f"SELECT table_name, count(*) {own} GROUP BY 1"):
        assert {len(row) for row in query(shop, f"SELECT * FROM information_schema.{name}")} <= {width}


def test_placement_and_costs_are_those_of_googlesql(server, world):
    googlesql = world.database(
        PLACEMENTS[0],
        "CREATE TABLE homes (home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home)",
        "CREATE TABLE pets (home STRING(MAX) NOT NULL, id INT64 NOT NULL, tag STRING(9)) PRIMARY KEY (home, id), "
        "INTERLEAVE IN PARENT homes",
        "CREATE INDEX by_tag ON pets (home, tag), INTERLEAVE IN homes",
    )
    postgres = create(
        world.admin,
        "placed",
        "CREATE PLACEMENT eu WITH (instance_partition = 'europe')",
        "CREATE TABLE homes (home text PLACEMENT KEY PRIMARY KEY)",
        "CREATE TABLE pets (home text, id bigint, tag varchar(9), PRIMARY KEY (home, id)) INTERLEAVE IN PARENT homes",
        "CREATE INDEX by_tag ON pets (home, tag) INTERLEAVE IN homes",
    )

    def costs(database):
        write(database, "insert", "homes", "home", ("eu",), ("default",))
        write(database, "insert", "pets", "home id tag", ("eu", 1, "cat"), ("default", 2, "dog"))
        caller = Caller(server.regions[EUROPE], database.name)
        answers = [
            caller.sql(f"SELECT id FROM pets WHERE {test}") for test in ("home = 'eu' AND tag = 'cat'", "id = 2")
        ]
        return [(answer.rows, answer.network_ms, answer.partitions) for answer in answers]

    local, everywhere = costs(postgres)
    assert [local, everywhere] == costs(googlesql)
    assert local[2] == "europe"
    assert local[1] < everywhere[1]


def test_the_dialect_survives_a_restart(tmp_path):
    with placemat.Server(tmp_path):
        admin = Admin()
        admin.instance()
        create(admin, "empty")
        update(create(admin, "kept", ITEMS), "INSERT INTO items (id, price) VALUES (1, 0.10)")
    with placemat.Server(tmp_path):
        instance = Admin(admin.client.project).client.instance("main")
        assert query(instance.database("kept"), "SELECT doubled::text FROM items") == [("0.20",)]
        empty = instance.database("empty")
        empty.reload()
        assert empty.database_dialect == DatabaseDialect.POSTGRESQL


def test_a_stored_nan_equals_itself_and_is_the_greatest_numeric(shop):
    write(shop, "insert", "items", "id price", (1, "NaN"), (2, "7"), (3, "NaN"), (4, None))
    assert query(shop, "SELECT id FROM items WHERE price > 9 AND price = doubled ORDER BY id") == [(1,), (3,)]
    grouped = "SELECT price::text, count(*) FROM items GROUP BY price ORDER BY items.price"
    assert query(shop, grouped) == [("7", 1), ("NaN", 2), (None, 1)]


def test_an_oid_travels_with_its_annotation(shop):
    with shop.snapshot() as snapshot:
        sql = "SELECT oid, typname FROM pg_type WHERE oid = $1"
        result = snapshot.execute_sql(sql, {"p1": 20}, {"p1": param_types.PG_OID})
        assert list(result) == [[20, "int8"]]
    assert result.fields[0].type_ == param_types.PG_OID
    with pytest.raises(exceptions.GoogleAPICallError, match="oid"):
        shop.update_ddl(["CREATE TABLE t (id bigint PRIMARY KEY, o oid)"]).result()


@pytest.fixture
def depot(shop):
    statements = [
        "CREATE SCHEMA depot",
        "CREATE SEQUENCE depot.tickets BIT_REVERSED_POSITIVE START COUNTER WITH 5",
        "CREATE TABLE depot.bins (id bigint DEFAULT nextval('depot.tickets') PRIMARY KEY, tags text[], item bigint, "
        "CONSTRAINT holds FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)",
        "CREATE VIEW depot.used SQL SECURITY INVOKER AS SELECT bins.item FROM depot.bins",
        "CREATE CHANGE STREAM news FOR ALL",
    ]
    shop.update_ddl(statements).result()
    return shop


def test_a_named_schema_is_read_and_written(depot):
    update(depot, "INSERT INTO public.items (id) VALUES (1)")
    update(depot, "INSERT INTO depot.bins (item) VALUES (1)")
    assert update(depot, "UPDATE depot.bins SET tags = '{a}' WHERE depot.bins.item = 1") == 1
    returning = "UPDATE depot.bins SET item = 1 RETURNING depot.bins.item"
    assert depot.run_in_transaction(lambda transaction: list(transaction.execute_sql(returning))) == [[1]]
    assert query(depot, "SELECT bins.tags, u.item FROM depot.bins JOIN depot.used u USING (item)") == [(["a"], 1)]
    with pytest.raises(exceptions.InvalidArgument, match="Table not found: bins"):
        query(depot, "SELECT 1 FROM bins")


def test_pg_catalog_describes_the_schema(depot):
    classes = "pg_catalog.pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    assert query(depot, f"SELECT relname, relkind FROM {classes} WHERE nspname = 'depot' AND relkind <> 'i'") == [
        ("bins", "r"),
        ("used", "v"),
        ("tickets", "S"),
    ]
    columns = f"{classes} JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid"
    assert query(
        depot, f"SELECT attname, typname, atthasdef FROM {columns} WHERE relname = 'bins' ORDER BY attnum"
    ) == [
        ("id", "int8", True),
        ("tags", "_varchar", False),
        ("item", "int8", False),
    ]
    keys = (
        "SELECT conname, conkey, relname, confkey, confdeltype FROM pg_constraint JOIN pg_class c ON c.oid = confrelid"
    )
    assert query(depot, keys) == [("holds", [3], "items", [1], "c")]
    indexes = "SELECT indkey, indisprimary FROM pg_index JOIN pg_class ON oid = indexrelid WHERE relname = 'by_name'"
    assert query(depot, indexes) == [([2], False)]
    assert query(depot, "SELECT sequencename, start_value, last_value FROM pg_sequences") == [("tickets", 5, None)]
    assert query(depot, "SELECT proname FROM pg_proc") == [("read_json_news",)]


def test_every_table_of_pg_catalog_can_be_read_and_none_written(depot):
    filled = {name for name in COLUMNS if query(depot, f"SELECT * FROM {name}")}
    assert filled == set(itertools.takewhile(lambda name: not name.startswith("pg_available"), COLUMNS))
    assert query(depot, "WITH pg_class AS (SELECT 1) SELECT * FROM pg_class") == [(1,)]
    with pytest.raises(exceptions.InvalidArgument, match="can only be read"):
        update(depot, "DELETE FROM pg_class")


def test_pg_catalog_shows_a_role_only_what_it_may_use(server, depot):
    depot.update_ddl(["CREATE ROLE clerk", "GRANT SELECT(id, name) ON items TO clerk"]).result()
    clerk = Caller(server.address, depot.name, role="clerk")
    assert clerk.sql("SELECT tablename FROM pg_tables").rows == [("items",)]
    assert clerk.sql("SELECT DISTINCT attname FROM pg_attribute ORDER BY 1").rows == [("id",), ("name",)]
    assert clerk.sql("SELECT contype FROM pg_constraint").rows == [("p",)]


def test_a_sequence_clause_that_always_holds_changes_nothing(shop):
    shop.update_ddl(
        [
            "CREATE SEQUENCE s BIT_REVERSED_POSITIVE SKIP RANGE 1 9",
            "CREATE TABLE t (id bigint GENERATED BY DEFAULT AS IDENTITY (BIT_REVERSED_POSITIVE) PRIMARY KEY)",
        ]
    ).result()
    shop.reload()
    before = shop.ddl_statements
    shop.update_ddl(["ALTER SEQUENCE s NO CYCLE", "ALTER TABLE t ALTER COLUMN id SET NO MINVALUE"]).result()
    shop.reload()
    assert shop.ddl_statements == before
