"""Instances, clusters and app profiles."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell

import placemat
from placemat.bigtable.admin.clusters import Clusters
from placemat.runtime import fibers
from tests.bigtable.clients import INSTANCE, INSTANCE_ID, PROJECT, Clients, cluster_in, contents

PARENT = f"projects/{PROJECT}"
AUTOSCALING = {
    "autoscaling_limits": {"min_serve_nodes": 4, "max_serve_nodes": 6},
    "autoscaling_targets": {"cpu_utilization_percent": 50},
}


@pytest.fixture
def instance(bigtable):
    return bigtable.create_instance(us="us-east4", eu="europe-west1")


def test_an_instance_that_was_never_created_springs_up_and_accepts_any_profile(bigtable, table):
    bigtable.data.get_table(INSTANCE_ID, table.table_id, app_profile_id="any").mutate_row(b"r", SetCell("a", b"", b"v"))
    assert list(contents(table)) == [b"r"]
    assert bigtable.instances.get_instance(name=INSTANCE).state.name == "READY"
    [cluster] = bigtable.instances.list_clusters(parent=INSTANCE).clusters
    default = bigtable.instances.get_app_profile(name=f"{INSTANCE}/appProfiles/default").single_cluster_routing
    assert cluster.name == f"{INSTANCE}/clusters/{default.cluster_id}"
    assert default.allow_transactional_writes


def test_a_table_reports_its_state_on_each_cluster(bigtable, instance):
    instance.create_table(a={})
    states = bigtable.tables.get_table({"name": instance.table_name, "view": "FULL"}).cluster_states
    assert sorted(states) == [f"{instance.id}-eu", f"{instance.id}-us"]
    for state in states.values():
        assert state.replication_state.name == "READY"
        assert [info.encryption_type.name for info in state.encryption_info] == ["GOOGLE_DEFAULT_ENCRYPTION"]


def test_a_created_instance_knows_only_its_own_profiles(instance):
    instance.create_table(a={})
    with pytest.raises(exceptions.NotFound, match="App profile"):
        contents(instance.table("unknown"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"instance_id": "Upper"}, "instance_id"),
        ({"instance": {"display_name": "x"}}, "display_name"),
        ({"instance": {"display_name": "Name", "labels": {"Key": "v"}}}, "labels"),
        ({"clusters": {}}, "at least one"),
        ({"clusters": {"c": cluster_in("us-east1")}}, "cluster_id"),
        ({"clusters": {"cluster": cluster_in("us-east9")}}, "Unknown region"),
        ({"clusters": {"cluster": {"location": "us-east1"}}}, "location"),
        ({"clusters": {"cluster": {"location": "projects/other/locations/us-east1-b"}}}, "instance's project"),
        ({"clusters": {"cluster": cluster_in("us-east1") | {"serve_nodes": -1}}}, "serve_nodes"),
        ({"clusters": {"cluster1": cluster_in("us-east1"), "cluster2": cluster_in("us-east1")}}, "zone of its own"),
    ],
)
def test_a_bad_instance_is_refused(bigtable, fields, message):
    request = {"instance_id": "refused", "instance": {"display_name": "Name"}}
    with pytest.raises(exceptions.InvalidArgument, match=message):
        bigtable.instances.create_instance(
            {"parent": PARENT, "clusters": {"cluster": cluster_in("us-east1")}, **request, **fields}
        )
    with pytest.raises(exceptions.NotFound):
        bigtable.instances.get_instance(name=f"{PARENT}/instances/refused")


def test_an_update_changes_what_its_mask_names(bigtable, instance):
    def update(*paths, **fields):
        given = {"name": instance.name, **fields}
        return bigtable.instances.partial_update_instance(instance=given, update_mask={"paths": paths}).result()

    update("labels", labels={"old": "1"})
    updated = update("labels", labels={"team": "maps"}, display_name="Ignored")
    assert (updated.display_name, dict(updated.labels)) == ("Replicated", {"team": "maps"})
    assert updated in bigtable.instances.list_instances(parent=PARENT).instances
    renamed = bigtable.instances.update_instance({"name": instance.name, "display_name": "Renamed"})
    assert (renamed.display_name, dict(renamed.labels)) == ("Renamed", {"team": "maps"})
    with pytest.raises(exceptions.InvalidArgument, match="state"):
        update("state")


def test_a_cluster_is_resized_by_hand_or_within_autoscaling_limits(bigtable, instance):
    def update(*paths, **fields):
        given = {"name": instance.cluster("eu"), **fields}
        return bigtable.instances.partial_update_cluster(cluster=given, update_mask={"paths": paths}).result()

    path = "cluster_config.cluster_autoscaling_config"
    assert (
        bigtable.instances.update_cluster({"name": instance.cluster("eu"), "serve_nodes": 3}).result().serve_nodes == 3
    )
    assert update(path, cluster_config={"cluster_autoscaling_config": AUTOSCALING}).serve_nodes == 4
    limits = {"cluster_autoscaling_config": {"autoscaling_limits": {"min_serve_nodes": 5}}}
    assert update(f"{path}.autoscaling_limits.min_serve_nodes", cluster_config=limits).serve_nodes == 5
    manual = update("serve_nodes", path, serve_nodes=2)
    assert (manual.serve_nodes, "cluster_config" in manual) == (2, False)
    assert manual in bigtable.instances.list_clusters(parent=f"{PARENT}/instances/-").clusters
    with pytest.raises(exceptions.InvalidArgument, match="location"):
        update("location")


def test_a_cluster_that_is_needed_cannot_be_deleted(bigtable, instance):
    with pytest.raises(exceptions.FailedPrecondition, match="app profile eu"):
        bigtable.instances.delete_cluster(name=instance.cluster("eu"))
    bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/eu", ignore_warnings=True)
    bigtable.instances.delete_cluster(name=instance.cluster("eu"))
    with pytest.raises(exceptions.FailedPrecondition, match="last"):
        bigtable.instances.delete_cluster(name=instance.cluster("us"))


def test_profiles_are_paged_and_updated_under_their_etags(bigtable, instance):
    pages = bigtable.instances.list_app_profiles({"parent": instance.name, "page_size": 2}).pages
    assert [[p.name.rpartition("/")[2] for p in page.app_profiles] for page in pages] == [["default", "eu"], ["us"]]

    def update(*paths, **fields):
        given = {"name": before.name, **fields}
        return bigtable.instances.update_app_profile(app_profile=given, update_mask={"paths": paths}).result()

    before = bigtable.instances.get_app_profile(name=f"{instance.name}/appProfiles/eu")
    after = update("multi_cluster_routing_use_any", multi_cluster_routing_use_any={}, etag=before.etag)
    assert ("multi_cluster_routing_use_any" in after, "single_cluster_routing" in after) == (True, False)
    assert after == bigtable.instances.get_app_profile(name=before.name)
    with pytest.raises(exceptions.Aborted):
        update("description", description="late", etag=before.etag)
    with pytest.raises(exceptions.InvalidArgument, match="not in the instance"):
        update("single_cluster_routing", single_cluster_routing={"cluster_id": "absent"})
    transactional = {"cluster_id": f"{instance.id}-eu", "allow_transactional_writes": True}
    with pytest.raises(exceptions.FailedPrecondition, match="ignore_warnings"):
        update("single_cluster_routing", single_cluster_routing=transactional)


def test_deleting_an_instance_takes_its_tables_and_views_unless_one_is_protected(bigtable, instance):
    def protect(is_protected):
        given = {"name": instance.table_name, "deletion_protection": is_protected}
        bigtable.tables.update_table(table=given, update_mask={"paths": ["deletion_protection"]}).result()

    instance.create_table(a={})
    view = {"query": "SELECT a['q'] AS q, _key AS k FROM t ORDER BY q, k"}
    bigtable.instances.create_materialized_view(parent=instance.name, materialized_view=view, materialized_view_id="v")
    protect(True)
    with pytest.raises(exceptions.FailedPrecondition, match="deletion protection"):
        bigtable.instances.delete_instance(name=instance.name)
    protect(False)
    bigtable.instances.delete_instance(name=instance.name)
    with pytest.raises(exceptions.NotFound):
        bigtable.instances.get_instance(name=instance.name)
    with pytest.raises(exceptions.NotFound):
        bigtable.tables.get_table(name=instance.table_name)


def test_a_row_key_schema_is_added_and_removed_but_not_edited(bigtable, table):
    def update(*fields, **options):
        given = {"name": table.table_name}
        if fields:
            field_type = {"bytes_type": {"encoding": {"raw": {}}}}
            given["row_key_schema"] = {
                "fields": [{"field_name": name, "type_": field_type} for name in fields],
                "encoding": {"delimited_bytes": {"delimiter": b"#"}},
            }
        bigtable.tables.update_table({"table": given, "update_mask": {"paths": ["row_key_schema"]}, **options})
        return [field.field_name for field in bigtable.tables.get_table(name=table.table_name).row_key_schema.fields]

    assert update("user", "day") == ["user", "day"]
    with pytest.raises(exceptions.InvalidArgument, match="in place"):
        update("user")
    with pytest.raises(exceptions.InvalidArgument, match="day"):
        bigtable.tables.modify_column_families(name=table.table_name, modifications=[{"id": "day", "create": {}}])
    with pytest.raises(exceptions.InvalidArgument, match="ignore_warnings"):
        update()
    assert update(ignore_warnings=True) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"serve_nodes": 2**31 - 1}, "serve_nodes"),
        ({"default_storage_type": "HDD"}, "default_storage_type"),
        ({"default_storage_type": 99}, "default_storage_type 99"),
        ({"serve_nodes": 3, "node_scaling_factor": "NODE_SCALING_FACTOR_2X"}, "even"),
    ],
)
def test_a_bad_cluster_is_refused(bigtable, instance, fields, message):
    cluster = cluster_in("asia-east1") | fields
    with pytest.raises(exceptions.InvalidArgument, match=message):
        bigtable.instances.create_cluster(parent=instance.name, cluster_id="cluster", cluster=cluster)


def test_an_update_of_a_cluster_is_refused_rather_than_ignored(bigtable, instance):
    name = instance.cluster("us")
    with pytest.raises(exceptions.InvalidArgument, match="location"):
        bigtable.instances.update_cluster({"name": name, **cluster_in("asia-east1")})
    bigtable.instances.update_cluster({"name": name, "cluster_config": {"cluster_autoscaling_config": AUTOSCALING}})
    cluster = {"name": name, "serve_nodes": 5}
    with pytest.raises(exceptions.InvalidArgument, match="autoscaled"):
        bigtable.instances.partial_update_cluster(cluster=cluster, update_mask={"paths": ["serve_nodes"]})


def test_clusters_that_are_being_created_can_be_cancelled_or_deleted(server, bigtable, instance):
    instance.create_table(f={})
    server.isolate(instance.cluster("eu"))
    first, second = instance.add_cluster("asia", "asia-east1"), instance.add_cluster("west", "us-west1")
    first.cancel()
    bigtable.instances.delete_cluster(name=instance.cluster("west"))
    server.clear_faults()
    assert [first.cancelled(), second.cancelled()] == [True, True]
    assert len(bigtable.instances.list_clusters(parent=instance.name).clusters) == 2


@pytest.mark.parametrize(("last_step", "stores_left"), [("_discard", 1), ("_delete_if_emptied", 0)])
def test_a_restart_finishes_a_deletion(tmp_path, monkeypatch, last_step, stores_left):
    stuck = threading.Event()

    def never_end(*_):
        stuck.set()
        fibers.Signal().wait()

    with (
        ThreadPoolExecutor() as caller,
        monkeypatch.context() as patch,
        placemat.Server(tmp_path),
        Clients() as clients,
    ):
        patch.setattr(Clusters, last_step, never_end)
        instance = clients.create_instance(us="us-east4")
        instance.create_table(f={})
        instance.add_cluster("eu", "europe-west1").result()
        if stores_left:
            caller.submit(clients.instances.delete_cluster, name=instance.cluster("eu"), retry=None)
        else:
            caller.submit(clients.instances.delete_instance, name=instance.name, retry=None)
        assert stuck.wait(20)
    with placemat.Server(tmp_path), Clients() as clients:
        assert len(list(clients.tables.list_tables(parent=instance.name))) == stores_left
        assert len(clients.instances.list_instances(parent=PARENT).instances) == stores_left
        for _ in range(10_000):  # Files go in the background.
            if len({path.stem for path in tmp_path.rglob("bigtable-*")}) == stores_left:
                return
            clients.raw.ping_and_warm(name=instance.name)
    pytest.fail("A deleted cluster's store is still there.")
