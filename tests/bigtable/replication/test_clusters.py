"""Routing, replication and faults, through Google's clients."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import AddToCell, DeleteRangeFromColumn, RowMutationEntry, SetCell
from google.cloud.bigtable.data.read_modify_write_rules import IncrementRule

import placemat
from placemat.bigtable.api import routing
from placemat.rpc.messages import Package
from placemat.runtime import fibers
from placemat.storage.sqlite.store import SqliteStore
from tests.bigtable.clients import Clients, add_to_cell, aggregate_family, contents

REGIONS = {"us": "us-east4", "eu": "europe-west1", "asia": "asia-east1"}


def create(clients, *names):
    instance = clients.create_instance(**{name: REGIONS[name] for name in names})
    instance.create_table(a={}, newest={"gc_rule": {"max_num_versions": 1}}, sum=aggregate_family("sum"))
    return instance


@pytest.fixture
def instance(server, bigtable):
    yield create(bigtable, *REGIONS)
    server.clear_faults()


def isolate_all(server, instance):
    for name in REGIONS:
        server.isolate(instance.cluster(name))


def agreed(server, instance, names=tuple(REGIONS)):
    """The table's contents once all faults are cleared, which must be the same on every cluster."""
    server.clear_faults()
    server.settle()
    first, *others = (contents(instance.table(name)) for name in names)
    assert all(other == first for other in others)
    return first


def write(instance, key, profile="", region=None):
    request = {"row_key": key, "app_profile_id": profile, "mutations": [{"set_cell": {"family_name": "a"}}]}
    metadata = [("placemat-region", region)] if region else []
    instance.clients.raw.mutate_row({"table_name": instance.table_name, **request}, metadata=metadata, retry=None)


def holders(instance, key):
    return [name for name in REGIONS if key in contents(instance.table(name))]


def consistency_check(instance):
    tables, name = instance.clients.tables, instance.table_name
    token = tables.generate_consistency_token(name=name).consistency_token
    return lambda: instance.clients.tables.check_consistency(name=name, consistency_token=token).consistent


def test_a_call_goes_to_the_nearest_cluster_of_its_group_that_is_up(server, instance):
    isolate_all(server, instance)
    group = [f"{instance.id}-us", f"{instance.id}-asia"]
    instance.create_profile("group", multi_cluster_routing_use_any={"cluster_ids": group})
    write(instance, b"near", region="europe-west3")
    write(instance, b"grouped", "group", "europe-west3")
    server.down(instance.cluster("us"))
    write(instance, b"failed over", "group", "europe-west3")
    with pytest.raises(exceptions.ServiceUnavailable):
        write(instance, b"refused", "us")
    server.down(instance.cluster("eu"))
    assert list(contents(instance.table())) == [b"failed over"]
    assert list(agreed(server, instance)) == [b"failed over", b"grouped", b"near"]


def test_the_caller_region_decides_between_clusters(server, instance):
    isolate_all(server, instance)
    for name, region in (("eu", "europe-west3"), ("asia", "asia-northeast1"), ("us", "us-east1")):
        write(instance, region.encode(), region=region)
        assert holders(instance, region.encode()) == [name]


def test_row_affinity_spreads_rows_and_reads_each_where_it_was_written(server, instance):
    isolate_all(server, instance)
    instance.create_profile("sticky", multi_cluster_routing_use_any={"row_affinity": {}})
    table, keys = instance.table("sticky"), [b"%d" % number for number in range(40)]
    for key in keys:
        write(instance, key, "sticky", "europe-west1")
    assert all(table.read_row(key) for key in keys)
    assert all(contents(instance.table(name)) for name in REGIONS)


def test_transactions_need_a_profile_that_allows_them(instance):
    instance.create_profile("plain", single_cluster_routing={"cluster_id": f"{instance.id}-us"})
    for profile in (None, "plain"):
        with pytest.raises(exceptions.FailedPrecondition, match="Single-row transactions are not allowed"):
            instance.table(profile).read_modify_write_row(b"r", IncrementRule("a", b"q", 1))
        with pytest.raises(exceptions.FailedPrecondition, match="Single-row transactions are not allowed"):
            instance.table(profile).check_and_mutate_row(b"r", None, false_case_mutations=SetCell("a", b"q", b""))
    assert int(instance.table("us").read_modify_write_row(b"r", IncrementRule("a", b"q", 1))[0]) == 1


def test_the_last_write_wins_and_all_adds_count_but_a_retry(server, instance):
    isolate_all(server, instance)
    retried = {"row_key": b"r", "mutations": [add_to_cell("sum", int_value=10)], "idempotency": {"token": b"12345678"}}
    for name in REGIONS:
        instance.table(name).mutate_row(b"r", [SetCell("a", b"q", name.encode(), 0), AddToCell("sum", b"q", 1, 0)])
        instance.clients.raw.mutate_row({"table_name": instance.table_name, "app_profile_id": name, **retried})
    assert agreed(server, instance) == {b"r": [("a", b"q", 0, b"asia"), ("sum", b"q", 0, (13).to_bytes(8))]}


def test_a_range_drop_removes_what_was_written_before_it_anywhere(server, bigtable, instance):
    isolate_all(server, instance)
    write(instance, b"k1", "eu")
    bigtable.tables.drop_row_range({"name": instance.table_name, "row_key_prefix": b"k"})
    write(instance, b"k2", "eu")
    assert list(agreed(server, instance)) == [b"k2"]


def test_a_collected_version_stays_gone_everywhere(server, instance):
    isolate_all(server, instance)
    instance.table("eu").mutate_row(b"r", SetCell("newest", b"q", b"old", 1000))
    for mutation in (SetCell("newest", b"q", b"old", 1000), SetCell("newest", b"q", b"new", 2000)):
        instance.table("us").mutate_row(b"r", mutation)
    instance.table("us").mutate_row(b"r", DeleteRangeFromColumn("newest", b"q", 2000, 3000))
    assert agreed(server, instance) == {}


def test_writes_to_a_dropped_family_do_not_reach_its_successor(server, bigtable, instance):
    isolate_all(server, instance)
    write(instance, b"r", "eu")
    modifications = [{"id": "a", "drop": True}, {"id": "a", "create": aggregate_family("sum")}]
    bigtable.tables.modify_column_families(name=instance.table_name, modifications=modifications)
    instance.table("us").mutate_row(b"r", AddToCell("a", b"", 2, 0))
    assert agreed(server, instance) == {b"r": [("a", b"", 0, (2).to_bytes(8))]}


def test_replication_and_its_tokens_survive_a_restart(tmp_path):
    with placemat.Server(tmp_path) as server, Clients() as clients:
        instance = create(clients, "us", "eu")
        server.settle()
        server.isolate(instance.cluster("eu"))
        earlier = consistency_check(instance)
        write(instance, b"r", "us")
        is_consistent = consistency_check(instance)
        server.settle()
        assert (earlier(), is_consistent(), contents(instance.table("eu"))) == (True, False, {})
    with placemat.Server(tmp_path), Clients() as instance.clients:
        while not is_consistent():
            pass
        assert list(contents(instance.table("eu"))) == [b"r"]


def test_a_new_cluster_copies_the_data_and_its_views_while_writes_go_on(server, bigtable):
    instance = create(bigtable, "us")
    table = instance.table("us")
    entries = [RowMutationEntry(b"%05d" % n, SetCell("a", b"q", bytes(20_000 * (n % 500 == 0)))) for n in range(3000)]
    table.bulk_mutate_rows(entries)
    view = {"query": "SELECT sum['q'] AS total, _key AS k FROM t ORDER BY total, k"}
    bigtable.instances.create_materialized_view(parent=instance.name, materialized_view=view, materialized_view_id="v")
    is_done = threading.Event()

    def count():
        adds = 0
        while not is_done.is_set() or not adds:
            table.mutate_row(b"01500", AddToCell("sum", b"q", 1, 0))
            adds += 1
        return adds

    with ThreadPoolExecutor() as pool:
        adds = pool.submit(count)
        try:
            assert instance.add_cluster("eu", REGIONS["eu"]).result().state.name == "READY"
        finally:
            is_done.set()
    instance.pin_profile("eu")
    rows = agreed(server, instance, ["us", "eu"])
    assert (len(rows), rows[b"01500"][-1][3]) == (3000, adds.result().to_bytes(8))
    found = bigtable.data.execute_query("SELECT total FROM v", instance.id, app_profile_id="eu")
    assert [row["total"] for row in found] == [adds.result()]


def test_a_cluster_that_is_being_created_serves_nothing_and_finishes_after_a_restart(tmp_path):
    with placemat.Server(tmp_path) as server, Clients() as clients:
        instance = create(clients, "us")
        write(instance, b"r")
        server.isolate(instance.cluster("us"))
        assert not instance.add_cluster("eu", REGIONS["eu"]).operation.done
        instance.pin_profile("eu")
        with pytest.raises(exceptions.ServiceUnavailable):
            write(instance, b"refused", "eu")
        assert not consistency_check(instance)()
    with placemat.Server(tmp_path) as server, Clients() as instance.clients:
        assert list(agreed(server, instance, ["us", "eu"])) == [b"r"]


def test_a_deleted_cluster_hands_over_its_writes(server, bigtable, instance):
    isolate_all(server, instance)
    for name in ("eu", "asia"):
        write(instance, name.encode(), name)
        bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/{name}", ignore_warnings=True)
        bigtable.instances.delete_cluster(name=instance.cluster(name))
    write(instance, b"us")
    assert list(contents(instance.table())) == [b"asia", b"eu", b"us"]
    assert consistency_check(instance)()


def test_the_client_rides_out_an_outage_and_failing_entries_by_its_own_retries(server, instance, monkeypatch):
    refusals = threading.Semaphore(0)

    class Counted(routing.Unavailable):
        def __init__(self, message):
            super().__init__(message)
            refusals.release()

    monkeypatch.setattr(routing, "Unavailable", Counted)
    table = instance.table("eu")
    entries = [RowMutationEntry(b"%02d" % number, SetCell("a", b"q", b"v")) for number in range(40)]
    server.down(instance.cluster("eu"))
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(table.bulk_mutate_rows, entries[:20]),
            pool.submit(table.mutate_row, b"single", SetCell("a", b"q", b"v")),
        ]
        assert all(refusals.acquire(timeout=30) for _ in range(6))
        server.clear_faults()
    assert [call.exception() for call in calls] == [None, None]
    server.fail_entries(0.3)
    table.bulk_mutate_rows(entries[20:])
    assert len(agreed(server, instance)) == 41


def test_a_failed_entry_is_not_applied(server, bigtable, instance):
    server.fail_entries(0.5, "ABORTED")
    entries = [{"row_key": b"%02d" % n, "mutations": [{"set_cell": {"family_name": "a"}}]} for n in range(60)]
    [response] = bigtable.raw.mutate_rows(table_name=instance.table_name, entries=entries)
    assert {entry.status.code for entry in response.entries} == {0, exceptions.Aborted.grpc_status_code.value[0]}
    assert list(agreed(server, instance)) == [b"%02d" % e.index for e in response.entries if not e.status.code]


def test_under_real_latency_calls_and_replication_wait_for_the_distance(monkeypatch):
    with placemat.Server(latency="real") as server, Clients() as clients:
        instance = create(clients, "us", "asia")
        server.settle()
        monkeypatch.setattr("placemat.runtime.clock.time_ns", lambda: 0)
        waits, sleep = [], fibers.sleep
        monkeypatch.setattr(fibers, "sleep", lambda seconds: (waits.append(seconds), sleep(seconds)))
        write(instance, b"r", "us", "europe-west1")
        server.settle()
        assert {80 / 1000, 173 / 2000} <= set(waits)  # A round trip from the caller, and one way to the other cluster.


def test_writing_one_cell_of_a_very_wide_row_touches_little_of_it_on_any_cluster(monkeypatch):
    with placemat.Server() as server, Clients() as clients:
        instance = create(clients, "us", "eu")
        cells = [{"set_cell": {"family_name": "newest", "column_qualifier": b"%06d" % n}} for n in range(100_000)]
        request = {"table_name": instance.table_name, "app_profile_id": "us", "row_key": b"wide", "mutations": cells}
        serialized = Package("google.bigtable.v2").MutateRowRequest(**request).SerializeToString()
        clients.channel.unary_unary("/google.bigtable.v2.Bigtable/MutateRow")(serialized)
        server.settle()
        moved_bytes, scan, commit = [], SqliteStore.scan, SqliteStore.commit

        def counted_scan(*arguments):
            page = scan(*arguments)
            moved_bytes.extend(len(value) for _, value in page.entries)
            return page

        def counted_commit(store, batch):
            moved_bytes.extend(len(value or b"") for value in batch.writes.values())
            commit(store, batch)

        monkeypatch.setattr(SqliteStore, "scan", counted_scan)
        monkeypatch.setattr(SqliteStore, "commit", counted_commit)
        instance.table("eu").mutate_row(b"wide", SetCell("newest", b"050000", b"v"))
        server.settle()
        assert 0 < sum(moved_bytes) < 100_000  # The row is over 2,000,000.
