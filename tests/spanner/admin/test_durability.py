"""What the admin services leave on disk, and what they find there after a stop or a crash."""

import pytest
from google.api_core import exceptions

import placemat
from placemat.runtime.errors import Unavailable
from placemat.spanner.api.admin.instances import InstanceAdmin
from placemat.spanner.database import Database
from tests.harness import ServerProcess
from tests.spanner.admin.clients import Admin

SCHEMA = [
    "ALTER DATABASE shop SET OPTIONS (auto_managed_root_placement_table_name = 'Roots')",
    "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')",
    "CREATE TABLE Rider (id INT64 PRIMARY KEY, phone STRING(20), home STRING(MAX) NOT NULL PLACEMENT KEY)",
    "CREATE INDEX ByPhone ON Rider (home, phone), INTERLEAVE IN Roots",
]


def everything(admin, instance):
    return (
        list(admin.client.list_instances()),
        list(admin.instances.list_instance_partitions(parent=instance.name)),
        list(admin.databases.list_database_operations(parent=instance.name)),
        {each.name: admin.ddl(each) for each in admin.databases.list_databases(parent=instance.name)},
    )


def test_everything_acknowledged_survives_a_kill(tmp_path, monkeypatch):
    with ServerProcess(tmp_path) as server:
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", server.address)
        admin = Admin("kept")
        instance = admin.instance(labels={"team": "maps"})
        partition = admin.partition(instance)
        database = admin.database(instance, "shop", *SCHEMA[:3])
        admin.migrate(database, SCHEMA[3]).result()
        admin.databases.drop_database(database=admin.database(instance, "dropped").name)
        before = everything(admin, instance)
    with placemat.Server(tmp_path / "data"):
        admin = Admin("kept")
        with pytest.raises(exceptions.FailedPrecondition):
            admin.instances.delete_instance_partition(name=partition.name)
        assert everything(admin, instance) == before
        assert len(admin.ddl(database)) == len(SCHEMA)


def test_each_partition_has_a_file_until_it_is_deleted(tmp_path):
    def files():
        return sorted(path.stem.rpartition("-")[0] for path in tmp_path.glob("spanner-*.sqlite"))

    with placemat.Server(tmp_path):
        admin = Admin()
        instance = admin.instance()
        admin.partition(instance)
        admin.database(instance, "shop", *SCHEMA)
        assert files() == ["spanner-main-default", "spanner-main-europe"]
        admin.instances.delete_instance(name=instance.name)
        # Files go in the background, between calls.
        assert any(not list(admin.client.list_instances()) and not files() for _ in range(10_000))


def test_a_store_that_a_crash_left_without_a_record_is_removed(tmp_path, monkeypatch):
    def crash(*_):
        raise Unavailable("the server died")

    with placemat.Server(tmp_path):
        admin = Admin("kept")
        instance = admin.instance()
        admin.partition(instance)
        monkeypatch.setattr(InstanceAdmin, "_done", crash)
        with pytest.raises(exceptions.ServiceUnavailable):
            admin.instance("lost")
    assert len(list(tmp_path.glob("spanner-*.sqlite"))) == 3
    with placemat.Server(tmp_path):
        client = Admin("kept").client
        assert any(list(client.list_instances()) and not any(tmp_path.glob("spanner-lost*")) for _ in range(2000))
        assert len(list(tmp_path.glob("spanner-main-*.sqlite"))) == 2


@pytest.mark.parametrize("after_commit", [False, True])
def test_a_database_whose_creation_is_cut_short_is_whole_and_can_be_dropped(tmp_path, monkeypatch, after_commit):
    change_schema = Database.change_schema

    def crash(database, schema):
        if after_commit:
            change_schema(database, schema)
        raise Unavailable("the server died")

    with placemat.Server(tmp_path), monkeypatch.context() as patch:
        admin = Admin("kept")
        instance = admin.instance()
        admin.partition(instance)
        patch.setattr(Database, "change_schema", crash)
        with pytest.raises(exceptions.ServiceUnavailable):
            admin.database(instance, "shop", *SCHEMA)
    with placemat.Server(tmp_path):
        admin = Admin("kept")
        [database] = admin.databases.list_databases(parent=instance.name)
        assert len(admin.ddl(database)) == len(SCHEMA)
        admin.databases.drop_database(database=database.name)
        assert admin.ddl(admin.database(instance, "shop")) == []
