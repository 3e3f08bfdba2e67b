import threading
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud import bigtable as classic
from google.cloud.bigtable.data import RowMutationEntry, SetCell

import placemat
from placemat.bigtable.replica import Replica
from placemat.bigtable.tables import Tables
from placemat.runtime import fibers
from placemat.storage import copies
from tests.bigtable.clients import INSTANCE, INSTANCE_ID, PROJECT, Clients, add_to_cell, aggregate_family, contents

CLUSTER = f"{INSTANCE}/clusters/instance-c1"
DAY = timedelta(days=1)


def after(days):
    return datetime.now(UTC) + days * DAY


def start_backup(clients, table, backup_id, cluster=CLUSTER, **fields):
    backup = {"source_table": table.table_name, "expire_time": after(1), **fields}
    return clients.tables.create_backup(parent=cluster, backup_id=backup_id, backup=backup)


def start_restore(clients, backup_name, table_id, parent=INSTANCE, **fields):
    return clients.tables.restore_table({"parent": parent, "table_id": table_id, "backup": backup_name, **fields})


def fill(table, count, value="v"):
    table.bulk_mutate_rows([RowMutationEntry(f"{n:05}", SetCell("a", "q", value, 0)) for n in range(count)])


def finished(clients, operation):
    name = operation.operation.name
    wait = clients.channel.unary_unary("/google.longrunning.Operations/WaitOperation")
    return type(operation.operation).FromString(wait(b"\n" + bytes([len(name)]) + name.encode()))


@pytest.fixture
def held(monkeypatch):
    """An event until which each copy waits after its first page."""
    released, pages, copy, copiers = threading.Event(), copies.pages, copies.copy, set()

    def noted_copy(*arguments):
        copiers.add(fibers.current())
        return copy(*arguments)

    def held_pages(*arguments):
        is_copying = fibers.current() in copiers
        for entries in pages(*arguments):
            yield entries
            while not released.is_set() and is_copying:
                fibers.sleep(0.005)

    monkeypatch.setattr("placemat.rpc.jobs._WAIT_SECONDS", 0.0)
    monkeypatch.setattr(copies, "copy", noted_copy)
    monkeypatch.setattr(copies, "pages", held_pages)
    return released


def test_a_backup_outlives_its_table_and_restores_without_its_rules(server, bigtable):
    table = bigtable.create_table("a", aged={"max_age": DAY})
    modification = {"id": "sum", "create": aggregate_family("sum")}
    bigtable.tables.modify_column_families(name=table.table_name, modifications=[modification])
    fill(table, 3000)
    table.mutate_row("wide", [SetCell("a", f"q{n}", bytes(100)) for n in range(500)])
    table.mutate_row("old", [SetCell("aged", "hidden", "v", 1000), SetCell("aged", "shown", "v")])
    bigtable.raw.mutate_row(table_name=table.table_name, row_key=b"n", mutations=[add_to_cell("sum", int_value=2)])
    expected = contents(table)
    operation = start_backup(bigtable, table, "whole")
    backup = operation.result()
    assert (backup.state.name, backup.backup_type.name) == ("READY", "STANDARD")
    assert backup.size_bytes > 50_000
    assert operation.metadata.end_time == backup.end_time >= backup.start_time
    assert bigtable.tables.get_backup(name=backup.name) == backup
    bigtable.tables.delete_table(name=table.table_name)

    protected = {"table": {"deletion_protection": True}, "update_mask": {"paths": ["deletion_protection"]}}
    restored = start_restore(bigtable, backup.name, "restored", **protected).result()
    assert restored == bigtable.tables.get_table(name=restored.name)
    assert restored.deletion_protection
    assert restored.restore_info.backup_info.source_table == table.table_name
    assert "gc_rule" not in restored.column_families["aged"]
    assert "value_type" in restored.column_families["sum"]
    assert contents(bigtable.table("restored")) == expected
    with pytest.raises(exceptions.AlreadyExists):
        start_restore(bigtable, backup.name, "restored")
    bigtable.tables.delete_backup(name=backup.name)
    assert contents(bigtable.table("restored")) == expected
    with pytest.raises(exceptions.NotFound):
        start_restore(bigtable, backup.name, "again")


def test_a_copy_restores_to_every_cluster_of_another_instance_and_pins_its_own(server, bigtable, table):
    fill(table, 10)
    backup = start_backup(bigtable, table, "original").result()
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    far = instance.cluster("far")
    request = {"parent": far, "backup_id": "copy", "source_backup": backup.name, "expire_time": after(2)}
    with pytest.raises(exceptions.InvalidArgument, match="30 days"):
        bigtable.tables.copy_backup({**request, "expire_time": after(31)})
    copy = bigtable.tables.copy_backup(request).result()
    assert (copy.source_backup, copy.source_table, copy.size_bytes) == (
        backup.name,
        table.table_name,
        backup.size_bytes,
    )
    bigtable.tables.delete_backup(name=backup.name)
    with pytest.raises(exceptions.FailedPrecondition, match="itself a copy"):
        bigtable.tables.copy_backup({**request, "backup_id": "second", "source_backup": copy.name})

    start_restore(bigtable, copy.name, "t", instance.name).result()
    for target in (table, instance.table("near")):
        target.mutate_row("new", SetCell("b", "q", "v", 0))
    server.settle()
    assert contents(instance.table("near")) == contents(instance.table("far")) == contents(table)
    bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/far", ignore_warnings=True)
    for delete, name in [(bigtable.instances.delete_cluster, far), (bigtable.instances.delete_instance, instance.name)]:
        with pytest.raises(exceptions.FailedPrecondition, match="holds backups"):
            delete(name=name)
    bigtable.tables.delete_backup(name=copy.name)
    bigtable.instances.delete_instance(name=instance.name)


def test_writes_go_on_during_a_backup_and_stay_out_of_it(bigtable, table, held):
    fill(table, 3000)
    expected, name = contents(table), f"{CLUSTER}/backups/busy"
    operation = start_backup(bigtable, table, "busy")
    assert bigtable.tables.get_backup(name=name).state.name == "CREATING"
    bigtable.tables.drop_row_range({"name": table.table_name, "row_key_prefix": b"025"})
    fill(table, 2550, "changed")
    table.mutate_row("new", SetCell("a", "q", "v"))
    table.mutate_row("02999", [SetCell("b", f"q{n}", bytes(100)) for n in range(500)])
    with pytest.raises(exceptions.FailedPrecondition, match="still being created"):
        start_restore(bigtable, name, "early")
    with pytest.raises(exceptions.FailedPrecondition, match="being taken"):
        bigtable.tables.delete_table(name=table.table_name)
    held.set()
    assert finished(bigtable, operation).HasField("response")
    assert finished(bigtable, start_restore(bigtable, name, "steady")).HasField("response")
    assert contents(bigtable.table("steady")) == expected


def test_unfinished_jobs_can_be_deleted_or_cancelled(bigtable, table, held):
    fill(table, 10)
    deleted = start_backup(bigtable, table, "deleted")
    bigtable.tables.delete_backup(name=f"{CLUSTER}/backups/deleted")
    assert finished(bigtable, deleted).error.code == 1
    held.set()
    finished(bigtable, start_backup(bigtable, table, "deleted"))
    held.clear()
    restore = start_restore(bigtable, f"{CLUSTER}/backups/deleted", "cancelled")
    with pytest.raises(exceptions.FailedPrecondition, match="being copied or restored"):
        bigtable.tables.delete_backup(name=f"{CLUSTER}/backups/deleted")
    restore.cancel()
    assert finished(bigtable, restore).error.code == 1
    bigtable.tables.delete_backup(name=f"{CLUSTER}/backups/deleted")
    assert contents(bigtable.create_table("a", table_id="cancelled")) == {}


def test_jobs_go_on_after_a_restart(tmp_path, held):
    with placemat.Server(tmp_path), Clients() as clients:
        table = clients.create_table("a")
        fill(table, 3000)
        operation = start_backup(clients, table, "b")
        fill(table, 2000, "changed")
        expected = contents(table)
    held.set()
    with placemat.Server(tmp_path), Clients() as clients:
        assert finished(clients, operation).HasField("response")
        held.clear()
        operation = start_restore(clients, f"{CLUSTER}/backups/b", "restored")
    held.set()
    with placemat.Server(tmp_path), Clients() as clients:
        assert finished(clients, operation).HasField("response")
        assert contents(clients.table("restored")) == expected


def test_backups_cool_and_expire():
    with placemat.Server() as server, Clients() as clients:
        table = clients.create_table("a")
        backup = start_backup(clients, table, "hot", backup_type="HOT", hot_to_standard_time=after(2)).result()
        for number in range(9):
            start_backup(clients, table, f"hot{number}", backup_type="HOT")
        with pytest.raises(exceptions.ResourceExhausted, match="10 hot"):
            start_backup(clients, table, "more", backup_type="HOT")
        mask = {"paths": ["expire_time"]}
        with pytest.raises(exceptions.InvalidArgument, match="expire_time"):
            clients.tables.update_backup(backup={"name": backup.name, "expire_time": after(91)}, update_mask=mask)
        clients.tables.update_backup(backup={"name": backup.name, "expire_time": after(4)}, update_mask=mask)
        server.advance_clock(3 * DAY.total_seconds())
        assert [(b.name, b.backup_type.name) for b in clients.tables.list_backups(parent=CLUSTER)] == [
            (backup.name, "STANDARD")
        ]
        start_backup(clients, table, "hot0", expire_time=after(4)).result()
        server.advance_clock(2 * DAY.total_seconds())
        server.settle()
        with pytest.raises(exceptions.NotFound):
            clients.tables.get_backup(name=backup.name)
        clients.instances.delete_instance(name=INSTANCE)


def test_backups_are_filtered_ordered_and_paged(server, bigtable):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    for backup_id, cluster, days in [("b-daily", "near", 3), ("c-Weekly", "far", 9), ("a-daily", "near", 5)]:
        start_backup(bigtable, instance.table(), backup_id, instance.cluster(cluster), expire_time=after(days))

    def listed(parent=f"{instance.name}/clusters/-", **fields):
        found = bigtable.tables.list_backups({"parent": parent, "page_size": 1, **fields})
        return "".join(backup.name.rpartition("/")[2][0] for backup in found)

    assert listed() == "acb"
    assert listed(instance.cluster("far")) == "c"
    assert listed(order_by="expire_time") == "bac"
    assert listed(order_by=" state ,name  desc") == "bac"
    assert listed(filter="name:WEEKLY") == "c"
    assert listed(filter=f'(name:daily) AND (expire_time < "{after(4):%Y-%m-%dT%H:%M:%SZ}")') == "b"
    assert listed(filter="state:READY name:/a- OR NOT name:daily") == "ac"
    assert listed(filter="size_bytes > 10000000000") == ""
    for text in ["colour:red", "(name:a", "name:a)", "name:a AND", "state=DONE", "end_time>soon", "(" * 99, "daily"]:
        with pytest.raises(exceptions.InvalidArgument, match="filter"):
            listed(filter=text)
    with pytest.raises(exceptions.InvalidArgument, match="order_by"):
        listed(order_by="colour")


def test_the_classic_client_backs_up_lists_and_restores(bigtable, table):
    fill(table, 2)
    handle = classic.Client(project=PROJECT, admin=True).instance(INSTANCE_ID).table(table.table_id)
    backup = handle.backup("classic", cluster_id="instance-c1", expire_time=after(1))
    backup.create().result()
    backup.update_expire_time(after(2))
    assert [found.name for found in handle.list_backups()] == [backup.name]
    handle.restore("classic", cluster_id="instance-c1", backup_id="classic").result()
    assert contents(bigtable.table("classic")) == contents(table)


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"expire_time": None}, exceptions.InvalidArgument, "expire_time"),
        ({"expire_time": after(0.2)}, exceptions.InvalidArgument, "6 hours"),
        ({"hot_to_standard_time": after(2)}, exceptions.InvalidArgument, "hot backup"),
        ({"backup_id": "-"}, exceptions.InvalidArgument, "backup id"),
        ({"source_table": f"{INSTANCE}2/tables/t"}, exceptions.InvalidArgument, "same instance"),
        ({"source_table": f"{INSTANCE}/tables/missing"}, exceptions.NotFound, "Table"),
        ({"cluster": f"{INSTANCE}/clusters/missing"}, exceptions.NotFound, "Cluster"),
    ],
)
def test_a_bad_backup_is_not_created(bigtable, table, fields, error, cause):
    with pytest.raises(error, match=cause):
        start_backup(bigtable, table, **{"backup_id": "bad", **fields})
    assert not list(bigtable.tables.list_backups({"parent": CLUSTER, "filter": "name:/bad"}))


def test_the_rules_of_the_original_do_not_collect_what_is_written_to_a_restored_table(bigtable, monkeypatch):
    table = bigtable.create_table(aged={"max_age": DAY}, one={"max_num_versions": 1})
    table.mutate_row("old", [SetCell("aged", "hidden", "v", 1000), SetCell("one", "shown", "v", 1000)])
    backup = start_backup(bigtable, table, "aged").result()
    steps, sweep, add = [], Replica.sweep, Tables.add
    monkeypatch.setattr(Replica, "sweep", lambda replica: (sweep(replica), steps.append("swept")))
    monkeypatch.setattr(Tables, "add", lambda *arguments: (steps.append("opened"), add(*arguments))[1])
    start_restore(bigtable, backup.name, "backfilled").result()
    assert steps == ["swept", "opened"]
    restored = bigtable.table("backfilled")
    restored.mutate_row("new", [SetCell("aged", "q", "v", 1000), *(SetCell("one", "q", "v", t) for t in (1000, 2000))])
    assert contents(restored) == {
        b"new": [("aged", b"q", 1000, b"v"), ("one", b"q", 2000, b"v"), ("one", b"q", 1000, b"v")],
        b"old": [("one", b"shown", 1000, b"v")],
    }


def test_an_expired_backup_goes_with_its_instance(tmp_path):
    with placemat.Server(tmp_path) as server, Clients() as clients:
        start_backup(clients, clients.create_table("a"), "expired").result()
        server.advance_clock(2 * DAY.total_seconds())
        clients.instances.delete_instance(name=INSTANCE)
        server.settle()
    with placemat.Server(tmp_path):
        pass
    assert not list(tmp_path.glob("bigtable-*.sqlite"))


@pytest.mark.parametrize(
    ("field", "time"),
    [
        ("hot_to_standard_time", {"seconds": 1 << 62}),
        ("expire_time", {"seconds": int(after(1).timestamp()), "nanos": -1}),
    ],
    ids=["too late", "negative nanos"],
)
def test_a_time_that_clients_cannot_decode_is_refused(bigtable, table, field, time):
    with pytest.raises(exceptions.InvalidArgument, match=f"{field} is not a valid"):
        start_backup(bigtable, table, "undecodable", backup_type="HOT", **{field: time})


def test_a_backup_cannot_be_read_while_its_cluster_is_down(server, bigtable):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    backup = start_backup(bigtable, instance.table(), "kept", instance.cluster("far")).result()
    server.down(instance.cluster("far"))
    with pytest.raises(exceptions.ServiceUnavailable, match="far is down"):
        start_restore(bigtable, backup.name, "restored", instance.name)
    with pytest.raises(exceptions.ServiceUnavailable, match="far is down"):
        bigtable.tables.copy_backup(
            parent=instance.cluster("near"), backup_id="copy", source_backup=backup.name, expire_time=after(1)
        )
    server.clear_faults()
    start_restore(bigtable, backup.name, "restored", instance.name).result()
