"""What the admin services leave on disk, and what they find there after a stop or a crash."""

import pytest
from google.api_core import exceptions

import placemat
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
