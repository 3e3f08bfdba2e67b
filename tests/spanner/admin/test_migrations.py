"""Migrations that the rows refuse, that a stop interrupts, or whose database is dropped under them."""

import threading

import pytest
from google.api_core import exceptions
from google.cloud.spanner import KeySet

import placemat
from placemat.runtime import fibers
from placemat.spanner.admin import databases
from placemat.spanner.database import Database
from tests.spanner.admin.clients import Admin

TABLE = "CREATE TABLE Item (id INT64 PRIMARY KEY, label STRING(MAX))"
# None of them can run twice.
STEPS = ["CREATE TABLE a () PRIMARY KEY ()", "CREATE INDEX i ON Item (label)", "CREATE TABLE b () PRIMARY KEY ()"]


def test_rows_that_refuse_a_statement_end_the_migration_there(admin):
    admin.database(admin.instance(), "shop", TABLE)
    database = admin.client.instance("main").database("shop")
    with database.batch() as batch:
        batch.insert("Item", ["id", "label"], [(1, "twin"), (2, "twin")])
    operation = admin.migrate(database, STEPS[0], "CREATE UNIQUE INDEX i ON Item (label)", STEPS[2])
    with pytest.raises(exceptions.FailedPrecondition):
        operation.result()
    assert len(operation.metadata.commit_timestamps) == 1
    assert admin.ddl(database) == ["CREATE TABLE Item", "CREATE TABLE a"]
    admin.migrate(database, *STEPS[1:]).result()


def test_alterations_check_and_carry_the_rows(admin):
    part = "CREATE TABLE Part (id INT64, n INT64, note STRING(MAX)) PRIMARY KEY (id, n), INTERLEAVE IN Item"
    admin.database(admin.instance(), "shop", TABLE, part, "CREATE INDEX ByN ON Part (n)")
    database = admin.client.instance("main").database("shop")
    with database.batch() as batch:
        batch.insert("Item", ["id", "label"], [(1, "côté"), (2, None)])
        batch.insert("Part", ["id", "n", "note"], [(3, 1, "orphan")])
    for refused in (
        "ALTER TABLE Item ALTER COLUMN label STRING(MAX) NOT NULL",
        "ALTER TABLE Item ALTER COLUMN label STRING(3)",
        "ALTER TABLE Item ALTER COLUMN label BYTES(4)",
        "ALTER TABLE Part SET INTERLEAVE IN PARENT Item",
    ):
        with pytest.raises(exceptions.FailedPrecondition):
            admin.migrate(database, refused).result()

    admin.migrate(database, "ALTER TABLE Item ALTER label BYTES(6)", "ALTER INDEX ByN ADD STORED COLUMN note").result()
    with database.snapshot(multi_use=True) as snapshot:
        assert list(snapshot.execute_sql("SELECT BYTE_LENGTH(label) FROM Item ORDER BY id")) == [[6], [None]]
        assert list(snapshot.read("Part", ["note"], KeySet(all_=True), index="ByN")) == [["orphan"]]

    admin.migrate(database, "ALTER INDEX ByN DROP STORED COLUMN note").result()
    with database.snapshot() as snapshot:
        assert list(snapshot.read("Part", ["n", "id"], KeySet(all_=True), index="ByN")) == [[1, 3]]


def hang_at_index(monkeypatch, *, after_commit):
    """Make the step that builds an index wait until it is cancelled. Return an event that says it has begun to."""
    change_schema, hanging = Database.change_schema, threading.Event()

    def hang(database, schema):
        if not schema.indexes:
            return change_schema(database, schema)
        if after_commit:
            change_schema(database, schema)
        hanging.set()
        return fibers.Signal().wait()

    monkeypatch.setattr(Database, "change_schema", hang)
    monkeypatch.setattr(databases, "_MIGRATION_WAIT_SECONDS", 0)
    return hanging


@pytest.mark.parametrize("after_commit", [False, True])
def test_an_interrupted_migration_carries_on_after_a_restart(tmp_path, monkeypatch, after_commit):
    with placemat.Server(tmp_path), monkeypatch.context() as patch:
        hanging = hang_at_index(patch, after_commit=after_commit)
        admin = Admin("kept")
        database = admin.database(admin.instance(), "shop", TABLE)
        operation = admin.migrate(database, *STEPS)
        assert hanging.wait(60)
        assert (operation.done(), len(operation.metadata.commit_timestamps)) == (False, 1)
    with placemat.Server(tmp_path):
        admin = Admin("kept")
        request = {"name": operation.operation.name}
        assert any(admin.databases.get_operation(request).done for _ in range(10_000))
        assert not admin.databases.get_operation(request).HasField("error")
        assert admin.ddl(database) == [
            "CREATE TABLE Item",
            "CREATE TABLE a",
            "CREATE INDEX i ON Item",
            "CREATE TABLE b",
        ]


def test_a_running_migration_holds_its_partitions_and_ends_with_its_database(admin, monkeypatch):
    hanging = hang_at_index(monkeypatch, after_commit=False)
    instance = admin.instance()
    partition, database = admin.partition(instance), admin.database(instance, "shop", TABLE)
    operation = admin.migrate(database, *STEPS, "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')")
    assert hanging.wait(60)
    with pytest.raises(exceptions.FailedPrecondition):
        admin.instances.delete_instance_partition(name=partition.name)

    admin.databases.drop_database(database=database.name)
    with pytest.raises(exceptions.NotFound):
        admin.databases.get_operation({"name": operation.operation.name})
    admin.instances.delete_instance_partition(name=partition.name)
    assert admin.ddl(admin.database(instance, "shop")) == []


def test_cancelling_a_migration_keeps_the_statements_that_were_done(admin, monkeypatch):
    hanging = hang_at_index(monkeypatch, after_commit=False)
    database = admin.database(admin.instance(), "shop", TABLE)
    operation = admin.migrate(database, *STEPS)
    assert hanging.wait(60)
    operation.cancel()
    assert operation.cancelled()
    assert len(operation.metadata.commit_timestamps) == 1
    monkeypatch.undo()
    admin.migrate(database, *STEPS[1:]).result()
