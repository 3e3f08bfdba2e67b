import grpc
import pytest
from google.api_core import exceptions

from placemat.rpc.messages import pool


def test_configs_describe_their_replicas(admin):
    nam6 = admin.instances.get_instance_config(name=admin.config("nam6"))
    assert [(replica.location, replica.type_.name, replica.default_leader_location) for replica in nam6.replicas] == [
        ("us-central1", "READ_WRITE", True),
        ("us-central1", "READ_WRITE", False),
        ("us-east1", "READ_WRITE", False),
        ("us-east1", "READ_WRITE", False),
        ("us-west1", "READ_ONLY", False),
        ("us-west2", "READ_ONLY", False),
        ("us-central2", "WITNESS", False),
    ]
    assert nam6.leader_options == ["us-central1", "us-east1"]
    with pytest.raises(exceptions.NotFound):
        admin.instances.get_instance_config(name=admin.config("regional-mars-north1"))


def test_configs_are_listed_with_the_emulators_first(admin):
    whole = [config.name for config in admin.client.list_instance_configs()]
    assert [config.name for config in admin.client.list_instance_configs(page_size=7)] == whole
    assert whole[0] == admin.config("emulator-config")
    assert {admin.config("eur3"), admin.config("regional-asia-east1")} < set(whole)


def test_life_of_an_instance(admin):
    instance = admin.client.instance("main", admin.config("eur3"), "Main one", node_count=2, labels={"team": "maps"})
    assert not instance.exists()
    created = instance.create().result()
    assert (created.state.name, created.processing_units, created.config) == ("READY", 2000, admin.config("eur3"))
    with pytest.raises(exceptions.AlreadyExists):
        instance.create()

    instance.display_name, instance.processing_units, instance.labels = "Renamed", 300, {}
    instance.update().result()
    [listed] = admin.client.list_instances()
    assert (listed.display_name, listed.node_count, listed.processing_units, listed.labels) == ("Renamed", 0, 300, {})
    assert listed.create_time == created.create_time < listed.update_time
    masked = admin.instances.get_instance({"name": instance.name, "field_mask": {"paths": ["display_name"]}})
    assert (masked.name, masked.display_name) == ("", "Renamed")

    instance.delete()
    assert not instance.exists()
    instance.delete()


def test_instances_are_listed_in_pages(admin):
    names = [admin.instance(instance_id).name for instance_id in ("bb", "aa-1", "aa")]
    pages = admin.instances.list_instances({"parent": admin.project, "page_size": 2}).pages
    assert [[instance.name for instance in page.instances] for page in pages] == [names[:0:-1], names[:1]]


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"instance_id": "Main"}, exceptions.InvalidArgument, "instance id"),
        ({"instance_id": "a/b"}, exceptions.InvalidArgument, "instance id"),
        ({"name": "projects/other/instances/main"}, exceptions.InvalidArgument, "Instance.name"),
        ({"config": "nam99"}, exceptions.NotFound, "nam99"),
        ({"processing_units": 1500}, exceptions.InvalidArgument, "multiple"),
        ({"node_count": -1}, exceptions.InvalidArgument, "positive"),
        ({"node_count": 2**31 - 1}, exceptions.InvalidArgument, "at most"),
        ({"node_count": 1, "processing_units": 2000}, exceptions.InvalidArgument, "disagree"),
        ({"labels": {"Team": "x"}}, exceptions.InvalidArgument, "label"),
        ({"autoscaling_config": {"autoscaling_limits": {"max_nodes": 3}}}, exceptions.MethodNotImplemented, "autosc"),
    ],
)
def test_a_bad_instance_is_refused(admin, fields, error, cause):
    with pytest.raises(error, match=cause):
        admin.instance(**fields)
    assert not list(admin.client.list_instances())


@pytest.mark.parametrize(("paths", "cause"), [([], "field_mask"), (["state"], "state"), (["config"], "cannot be")])
def test_a_bad_update_is_refused(admin, paths, cause):
    instance = admin.instance()
    changed = {"name": instance.name, "config": admin.config("eur3")}
    with pytest.raises(exceptions.InvalidArgument, match=cause):
        admin.instances.update_instance(instance=changed, field_mask={"paths": paths})
    assert admin.instances.get_instance(name=instance.name) == instance


def test_life_of_a_partition(admin):
    instance = admin.instance()
    created = admin.partition(instance, display_name="Belgium", node_count=1)
    assert list(admin.instances.list_instance_partitions(parent=instance.name)) == [created]
    assert list(admin.instances.list_instance_partitions(parent=f"{admin.project}/instances/-")) == [created]

    update = {
        "instance_partition": {"name": created.name, "processing_units": 3000, "etag": created.etag},
        "field_mask": {"paths": ["processing_units"]},
    }
    updated = admin.instances.update_instance_partition(update).result()
    assert (updated.node_count, updated.display_name) == (3, "Belgium")
    with pytest.raises(exceptions.Aborted):
        admin.instances.update_instance_partition(update)
    with pytest.raises(exceptions.Aborted):
        admin.instances.delete_instance_partition({"name": created.name, "etag": created.etag})
    operations = admin.instances.list_instance_partition_operations(parent=instance.name)
    assert [operation.metadata.type_url.rpartition(".")[2] for operation in operations] == [
        "CreateInstancePartitionMetadata",
        "UpdateInstancePartitionMetadata",
    ]

    admin.instances.delete_instance_partition({"name": created.name, "etag": updated.etag})
    with pytest.raises(exceptions.NotFound):
        admin.instances.get_instance_partition(name=created.name)


@pytest.mark.parametrize(
    ("instance_config", "fields", "error", "cause"),
    [
        ("regional-us-east1", {}, exceptions.FailedPrecondition, "multi-region"),
        ("nam3", {"config": "nam3"}, exceptions.FailedPrecondition, "share"),
        ("nam3", {"config": "dual-region-japan1"}, exceptions.InvalidArgument, "dual-region"),
        ("nam3", {"processing_units": 100}, exceptions.InvalidArgument, "nodes"),
        ("nam3", {"partition_id": "default"}, exceptions.AlreadyExists, "default"),
    ],
)
def test_a_bad_partition_is_refused(admin, instance_config, fields, error, cause):
    instance = admin.instance(config=instance_config)
    with pytest.raises(error, match=cause):
        admin.partition(instance, **fields)
    assert not list(admin.instances.list_instance_partitions(parent=instance.name))


def test_partitions_may_share_the_emulators_config_up_to_the_limit(admin):
    instance = admin.instance(config="emulator-config")
    for number in range(20):
        admin.partition(instance, f"part-{number}", "emulator-config")
    with pytest.raises(exceptions.FailedPrecondition, match="the limit is 20"):
        admin.partition(instance)


def test_a_partition_stays_while_a_placement_uses_it(admin):
    instance = admin.instance()
    database = admin.database(instance)
    create_placement = "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')"
    partition = admin.partition(instance)
    admin.migrate(database, create_placement).result()
    assert admin.instances.get_instance_partition(name=partition.name).referencing_databases == [database.name]
    with pytest.raises(exceptions.FailedPrecondition, match=database.name):
        admin.instances.delete_instance_partition(name=partition.name)

    admin.migrate(database, "DROP PLACEMENT eu").result()
    admin.instances.delete_instance_partition(name=partition.name)
    with pytest.raises(exceptions.NotFound, match="europe"):
        admin.migrate(database, create_placement)


@pytest.mark.parametrize("service", ["instance.v1.InstanceAdmin", "database.v1.DatabaseAdmin"])
def test_an_empty_request_to_any_method_gets_a_clear_status(server, service):
    descriptor = pool.FindServiceByName(f"google.spanner.admin.{service}")
    with grpc.insecure_channel(server.address) as channel:
        for method in descriptor.methods:
            with pytest.raises(grpc.RpcError) as failure:
                channel.unary_unary(f"/{descriptor.full_name}/{method.name}")(b"")
            assert failure.value.code().name in ("INVALID_ARGUMENT", "UNIMPLEMENTED"), method.name


def test_listing_takes_a_filter(admin):
    admin.instance("shop-a", display_name="Corner Shop", labels={"env": "devel"})
    admin.instance("shop-b", labels={"env": "live"})
    admin.instance("mill")

    def listed(text):
        return [each.name.rpartition("/")[2] for each in admin.client.list_instances(filter_=text, page_size=1)]

    assert listed("NAME:Shop") == listed("labels.env:*") == ["shop-a", "shop-b"]
    assert listed("name:shop AND labels.env:dev") == listed('display_name:"corner s"') == ["shop-a"]
    assert listed("name:mill labels.env:*") == []
    assert listed("name:shop labels:*") == ["shop-a", "shop-b"]
    with pytest.raises(exceptions.InvalidArgument, match="colour"):
        listed("colour:red")
    assert listed("name:mill OR labels.env:live") == ["mill", "shop-b"]


def test_an_update_may_clear_autoscaling(admin):
    instance, mask = {"name": admin.instance().name, "node_count": 2}, {"paths": ["node_count", "autoscaling_config"]}
    assert admin.instances.update_instance(instance=instance, field_mask=mask).result().node_count == 2
