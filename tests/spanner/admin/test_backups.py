"""Backups, restores and backup schedules, through Google's client."""

import time
from datetime import datetime, timedelta

import pytest
from google.api_core import exceptions

import placemat
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.admin import backups, restores
from placemat.spanner.admin.cron import Crontab
from tests.harness import ServerProcess
from tests.spanner.admin.clients import Admin
from tests.spanner.admin.shops import POTS, RIDERS, after, shop, start_backup
from tests.spanner.world import delete, query, read, update, write


def start_restore(admin, backup, instance_id="main", database_id="again"):
    parent = f"{admin.project}/instances/{instance_id}"
    return admin.databases.restore_database(parent=parent, database_id=database_id, backup=backup.name)


def restored(admin, backup, instance_id="main"):
    assert start_restore(admin, backup, instance_id).result().restore_info.backup_info.backup == backup.name
    return admin.client.instance(instance_id).database("again")


def listed(admin, **request):
    found = admin.databases.list_backups({"parent": f"{admin.project}/instances/main", **request})
    return [backup.name.rpartition("/")[2] for backup in found]


def test_a_restore_gives_the_database_of_the_version_time(admin):
    database = shop(admin)
    update(database, "INSERT Pot (price) VALUES (1.5)")
    then = write(database, "insert", "Pot", "id price", (7, "2"), (8, "3"))
    before = read(database, "Pot", "id price")
    delete(database, "Pot", [7])
    write(database, "update", "Pot", "id price", (8, "4"))
    database.update_ddl(["DROP INDEX ByPrice", "ALTER TABLE Pot DROP COLUMN price"]).result()
    backup = start_backup(admin, version_time=then).result()
    assert (backup.state.name, backup.version_time, backup.size_bytes > 0) == ("READY", then, True)
    database.drop()

    again = restored(admin, backup)
    assert read(again, "Pot", "id price") == before
    with pytest.raises(exceptions.AlreadyExists, match="ByPrice"):
        write(again, "insert", "Pot", "id price", (9, "2"))
    assert update(again, "INSERT Pot (price) VALUES (5)") == 1
    again.update_ddl(["CREATE INDEX ByDay ON Pot (made)"]).result()
    again.reload()
    assert "CREATE ROLE Clerk" in again.ddl_statements
    assert not any("DELETION" in statement for statement in again.ddl_statements)
    admin.databases.delete_backup(name=backup.name)
    assert query(again, "SELECT COUNT(*) FROM Pot@{FORCE_INDEX = ByDay}") == [(4,)]


def test_a_restored_database_has_no_past(admin):
    before = write(shop(admin), "insert", "Pot", "id", (1,))
    again = restored(admin, start_backup(admin).result())
    with pytest.raises(exceptions.FailedPrecondition), again.snapshot(read_timestamp=before) as snapshot:
        list(snapshot.execute_sql("SELECT id FROM Pot"))
    assert read(again, "Pot", "id") == [(1,)]


def test_a_postgresql_database_keeps_its_dialect(admin):
    request = {"parent": admin.instance().name, "create_statement": "CREATE DATABASE shop"}
    admin.databases.create_database({**request, "database_dialect": "POSTGRESQL"}).result()
    backup = start_backup(admin).result()
    assert backup.database_dialect.name == "POSTGRESQL"
    catalogs = "SELECT DISTINCT catalog_name::text FROM information_schema.schemata"
    assert query(restored(admin, backup), catalogs) == [("again",)]


def test_placed_rows_stay_in_their_partition_and_survive_a_kill(tmp_path, monkeypatch):
    with ServerProcess(tmp_path) as server:
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", server.address)
        admin = Admin("kept")
        database = shop(admin, RIDERS)
        write(database, "insert", "Rider", "id name home", (1, "Wilhelmina", "eu"), (2, "Bartholomew", "default"))
        backup = start_backup(admin).result()
        database.drop()
    with placemat.Server(tmp_path / "data"):
        admin = Admin("kept")
        with pytest.raises(exceptions.FailedPrecondition, match="nightly"):
            admin.instances.delete_instance_partition(name=backup.instance_partitions[0].instance_partition)
        other = admin.instance("other")
        with pytest.raises(exceptions.FailedPrecondition, match="instance partitions"):
            admin.databases.copy_backup(parent=other.name, backup_id="copy", source_backup=backup.name)
        with pytest.raises(exceptions.FailedPrecondition, match="europe partition"):
            start_restore(admin, backup, "other")
        admin.partition(other)
        assert query(restored(admin, backup, "other"), "SELECT name FROM Rider WHERE id = 1") == [("Wilhelmina",)]
    holders = {
        path.name.split("-")[2] for path in tmp_path.glob("data/*.sqlite*") if b"Wilhelmina" in path.read_bytes()
    }
    assert holders == {"europe"}


def test_a_copy_can_be_restored_under_another_config(admin):
    database = shop(admin, [*POTS, "ALTER DATABASE shop SET OPTIONS (default_leader = 'us-east1')"])
    write(database, "insert", "Pot", "id", (1,))
    backup, abroad = start_backup(admin).result(), admin.instance("abroad", "eur3")
    with pytest.raises(exceptions.InvalidArgument, match="nam3"):
        start_restore(admin, backup, "abroad")
    operation = admin.databases.copy_backup(
        parent=abroad.name, backup_id="copy", source_backup=backup.name, expire_time=after(9)
    )
    assert (operation.metadata.source_backup, operation.result().size_bytes) == (backup.name, backup.size_bytes)
    with pytest.raises(exceptions.FailedPrecondition, match="nightly"):
        admin.client.instance("main").delete()
    admin.databases.delete_backup(name=backup.name)
    admin.client.instance("main").delete()
    assert read(restored(admin, operation.result(), "abroad"), "Pot", "id") == [(1,)]


def test_backups_and_their_operations_are_listed(admin):
    shop(admin)
    backup, _, _ = (start_backup(admin, each).result() for each in ("aa", "cc", "bb"))
    admin.databases.update_backup(
        backup={"name": backup.name, "expire_time": after(99)}, update_mask={"paths": ["expire_time"]}
    )
    assert listed(admin, page_size=2) == ["bb", "cc", "aa"]
    assert listed(admin, filter=f'expire_time > "{after(50):%Y-%m-%dT%H:%M:%SZ}" OR name:/BB') == ["bb", "aa"]
    restored(admin, backup)

    def operations(method, text):
        return len(list(method({"parent": f"{admin.project}/instances/main", "filter": text, "page_size": 1})))

    assert operations(admin.databases.list_backup_operations, "done:true metadata.database:shop") == 3
    assert operations(admin.databases.list_backup_operations, "error:*") == 0
    kind = "type.googleapis.com/google.spanner.admin.database.v1.RestoreDatabaseMetadata"
    text = f"(metadata.@type={kind}) AND (metadata.backup_info.backup:/aa) AND metadata.source_type:BACKUP"
    assert operations(admin.databases.list_database_operations, text) == 1


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"backup_id": "taken"}, exceptions.AlreadyExists, "taken"),
        ({"backup_id": "Bad"}, exceptions.InvalidArgument, "backup id"),
        ({"expire_time": after(5)}, exceptions.InvalidArgument, "expire_time"),
        ({"expire_time": after(24 * 367)}, exceptions.InvalidArgument, "expire_time"),
        ({"version_time": after(-1)}, exceptions.InvalidArgument, "version_time"),
        ({"version_time": after(1)}, exceptions.InvalidArgument, "version_time"),
        ({"database": "projects/p/instances/other/databases/shop"}, exceptions.InvalidArgument, "instance of"),
    ],
    ids=range(7),
)
def test_refusals(admin, fields, error, message):
    shop(admin)
    start_backup(admin, "taken").result()
    with pytest.raises(error, match=message):
        start_backup(admin, **fields)
    assert listed(admin) == ["taken"]


def stall(monkeypatch, module, name):
    """Make jobs wait for ever at a step, and calls not wait for them."""
    monkeypatch.setattr(module, name, lambda *_: fibers.Signal().wait())
    monkeypatch.setattr("placemat.rpc.jobs._WAIT_SECONDS", 0)


def test_pending_backups_and_restores_are_limited(admin, monkeypatch):
    shop(admin)
    other = admin.client.instance("main").database("other")
    admin.database(admin.client.instance("main"), "other")
    ready = start_backup(admin, "ready").result()
    stall(monkeypatch, backups, "dump")
    stall(monkeypatch, restores.copies, "copy")
    pending = [start_backup(admin), start_backup(admin, "of-another", database=other.name)]
    with pytest.raises(exceptions.FailedPrecondition, match=r"one pending backup .*/nightly"):
        start_backup(admin, "second")
    pending += [start_restore(admin, ready, database_id=f"again{number}") for number in range(10)]
    with pytest.raises(exceptions.FailedPrecondition, match="the limit is 10"):
        start_restore(admin, ready)
    for operation in pending:
        operation.cancel()
    assert listed(admin) == ["ready"]


def test_jobs_can_be_cancelled_and_outlive_a_stop(tmp_path, monkeypatch):
    with placemat.Server(tmp_path), monkeypatch.context() as patch:
        admin = Admin("kept")
        database = shop(admin)
        write(database, "insert", "Pot", "id", (1,))
        ready = start_backup(admin, "ready").result()
        stall(patch, backups, "dump")
        stall(patch, restores.copies, "copy")
        for cancelled in (start_backup(admin, "unwanted"), start_restore(admin, ready, database_id="unwanted")):
            cancelled.cancel()
            assert cancelled.cancelled()
        names = [each.operation.name for each in (start_backup(admin), start_restore(admin, ready))]
        write(database, "insert", "Pot", "id price", (2, "1"))
        assert listed(admin, filter="state:CREATING") == ["nightly"]
        for refused in (database.drop, lambda: admin.databases.delete_backup(name=ready.name)):
            with pytest.raises(exceptions.FailedPrecondition):
                refused()
        with pytest.raises(exceptions.AlreadyExists):
            admin.database(admin.client.instance("main"), "again")
    with placemat.Server(tmp_path):
        admin = Admin("kept")
        wait = admin.databases.transport.grpc_channel.unary_unary("/google.longrunning.Operations/WaitOperation")
        for name in names:
            wait(b"\n" + bytes([len(name)]) + name.encode())
        instance = admin.client.instance("main")
        start_restore(admin, instance.backup("nightly"), database_id="third").result()
        assert [read(instance.database(each), "Pot", "id") for each in ("again", "third")] == [[(1,)]] * 2


def test_a_database_that_is_being_restored_is_listed_and_can_be_dropped(admin, monkeypatch):
    def states():
        pages = admin.databases.list_databases({"parent": f"{admin.project}/instances/main", "page_size": 1})
        return [(each.name.rpartition("/")[2], each.state.name) for each in pages]

    shop(admin)
    backup = start_backup(admin).result()
    stall(monkeypatch, restores.copies, "copy")
    restoring = start_restore(admin, backup)
    assert states() == [("again", "CREATING"), ("shop", "READY")]
    assert admin.databases.get_database(name=restoring.metadata.name).restore_info.backup_info.backup == backup.name
    admin.databases.drop_database(database=restoring.metadata.name)
    assert (restoring.cancelled(), states()) == (True, [("shop", "READY")])


def test_schedules_take_backups_which_then_expire():
    with placemat.Server() as server:
        admin = Admin()
        database, calls = shop(admin), admin.databases
        wanted = {"spec": {"cron_spec": {"text": "0 2 * * *"}}, "retention_duration": timedelta(hours=7)}
        schedule = calls.create_backup_schedule(
            parent=database.name, backup_schedule=wanted, backup_schedule_id="daily"
        )
        schedule.spec.cron_spec.text = f"0 {time.gmtime(time.time() + 7200).tm_hour} * * *"
        schedule = calls.update_backup_schedule(
            backup_schedule=schedule, update_mask={"paths": ["spec.cron_spec.text"]}
        )
        assert list(calls.list_backup_schedules(parent=database.name)) == [schedule]
        server.advance_clock(3 * 3600)
        server.advance_clock(1)
        [taken] = listed(admin, filter="backup_schedules:daily")
        assert taken.startswith("daily-")
        calls.delete_backup_schedule(name=schedule.name)
        for operation in calls.list_backup_operations(parent=admin.client.instance("main").name):
            assert any(calls.get_operation({"name": operation.name}).done for _ in range(10_000))
        server.advance_clock(24 * 3600)
        assert listed(admin) == []


@pytest.mark.parametrize(
    ("text", "before", "following"),
    [
        ("0 2/12 * * *", "03-01 02:00", "03-01 14:00"),
        ("30 23,11 * * *", "02-28 23:30", "03-01 11:30"),
        ("0 2 * * 0", "02-28 02:00", "03-07 02:00"),
        ("5 0 31 * *", "01-31 00:05", "03-31 00:05"),
    ],
)
def test_crontabs(text, before, following):
    def micros(moment):
        return int(datetime.fromisoformat(f"2027-{moment}Z").timestamp()) * 1_000_000

    crontab, now = Crontab(text), micros("03-01 09:00")
    assert (crontab.latest_by(now), crontab.after(now)) == (micros(before), micros(following))


@pytest.mark.parametrize(
    "text", ["", "* * * * *", "0 2,3 * * *", "0 24 * * *", "0 2 0 * *", "0 2 1 * 1", "0 13/12 * * *"]
)
def test_other_crontabs_are_refused(text):
    with pytest.raises(InvalidArgument, match="Invalid crontab"):
        Crontab(text)
