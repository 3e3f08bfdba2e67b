"""Custom instance configs, and what their read-only replicas do to the cost of a call."""

import pytest
from google.api_core import exceptions

import placemat
from tests.spanner.admin.clients import Admin
from tests.spanner.world import ASIA, EUROPE, Caller, mutation

STALE = {"single_use": {"read_only": {"exact_staleness": {"nanos": 1000}}}}
NOTE = "CREATE TABLE Note (id INT64 NOT NULL, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (home, id)"


def wanted(admin, base="nam3", regions=(EUROPE,)):
    google = admin.instances.get_instance_config(name=admin.config(base))
    added = [replica for replica in google.optional_replicas if replica.location in regions]
    return {"base_config": google.name, "replicas": [*google.replicas, *added]}


def create(admin, config_id, config, **fields):
    request = {"parent": admin.project, "instance_config_id": config_id, "instance_config": config, **fields}
    return admin.instances.create_instance_config(request).result()


def custom_names(admin):
    return [config.name for config in admin.client.list_instance_configs(page_size=25) if config.base_config]


def test_life_of_a_custom_config(admin):
    made = create(admin, "custom-a", {**wanted(admin), "display_name": "A", "labels": {"env": "test"}})
    assert (made.config_type.name, made.base_config, made.state.name) == ("USER_MANAGED", admin.config("nam3"), "READY")
    assert [replica.location for replica in made.replicas if replica.type_.name == "READ_ONLY"] == [EUROPE]
    assert admin.instances.get_instance_config(name=made.name) == made
    assert (custom_names(admin), custom_names(Admin())) == ([made.name], [])
    with pytest.raises(exceptions.AlreadyExists):
        create(admin, "custom-a", wanted(admin))

    change = {"name": made.name, "display_name": "B", "etag": made.etag}
    request = {"instance_config": change, "update_mask": {"paths": ["display_name"]}}
    updated = admin.instances.update_instance_config(request).result()
    assert (updated.display_name, updated.labels, updated.replicas) == ("B", {"env": "test"}, made.replicas)
    with pytest.raises(exceptions.Aborted):
        admin.instances.update_instance_config(request)
    with pytest.raises(exceptions.InvalidArgument, match="display_name and labels"):
        admin.instances.update_instance_config({**request, "update_mask": {"paths": ["replicas"]}})
    kinds = [each.metadata.TypeName() for each in admin.instances.list_instance_config_operations(parent=admin.project)]
    assert [kind.rpartition(".")[2] for kind in kinds] == [
        "CreateInstanceConfigMetadata",
        "UpdateInstanceConfigMetadata",
    ]

    with pytest.raises(exceptions.Aborted):
        admin.instances.delete_instance_config({"name": made.name, "etag": made.etag})
    admin.instances.delete_instance_config({"name": made.name, "etag": updated.etag})
    assert custom_names(admin) == list(admin.instances.list_instance_config_operations(parent=admin.project)) == []
    with pytest.raises(exceptions.InvalidArgument, match="managed by Google"):
        admin.instances.delete_instance_config(name=admin.config("nam3"))


def test_validate_only_changes_nothing(admin):
    assert create(admin, "custom-a", wanted(admin), validate_only=True).name == admin.config("custom-a")
    assert custom_names(admin) == []
    made = create(admin, "custom-a", wanted(admin))
    change = {"instance_config": {"name": made.name, "labels": {"a": "b"}}, "update_mask": {"paths": ["labels"]}}
    assert admin.instances.update_instance_config({**change, "validate_only": True}).result().labels == {"a": "b"}
    admin.instances.delete_instance_config({"name": made.name, "validate_only": True})
    assert admin.instances.get_instance_config(name=made.name) == made


def test_a_project_has_a_hundred_custom_configs(admin):
    config = wanted(admin)
    made = [create(admin, f"custom-n{number}", config) for number in range(100)]
    with pytest.raises(exceptions.FailedPrecondition, match="the limit is 100"):
        create(admin, "custom-more", config)
    elsewhere = Admin()
    create(elsewhere, "custom-more", wanted(elsewhere))
    admin.instances.delete_instance_config(name=made[0].name)
    assert create(admin, "custom-more", config).name == admin.config("custom-more")


def test_a_bad_config_is_refused(admin):
    good = wanted(admin)
    replicas, custom = good["replicas"], create(admin, "custom-base", good)
    for config_id, fields, cause in [
        ("mine", {}, "must be custom-"),
        ("custom-a", {"base_config": ""}, "base_config must name"),
        ("custom-a", {"base_config": custom.name}, "base_config must name"),
        ("custom-a", {"base_config": Admin().config("nam3")}, "base_config must name"),
        ("custom-a", {"replicas": replicas[1:]}, "lacks a READ_WRITE one in us-east4"),
        ("custom-a", {"replicas": replicas[:-1]}, "at least one of the optional_replicas"),
        ("custom-a", {"replicas": [*replicas, replicas[-1]]}, "READ_ONLY replica in 'europe-west1' beyond"),
        ("custom-a", {"replicas": [*replicas, {"location": "mars", "type_": "READ_ONLY"}]}, "'mars' beyond"),
        ("custom-a", {"replicas": [*replicas, {"location": ASIA, "type_": "WITNESS"}]}, "WITNESS replica"),
        ("custom-a", wanted(admin, "dual-region-japan1"), "at least one of the optional_replicas"),
        ("custom-a", {"labels": {"Upper": ""}}, "Invalid label"),
    ]:
        with pytest.raises(exceptions.InvalidArgument, match=cause):
            create(admin, config_id, {**good, **fields})
    assert custom_names(admin) == [custom.name]


def test_a_config_serves_its_own_project_and_stays_while_it_is_used(admin):
    config, other = create(admin, "custom-eur", wanted(admin, "eur3", [ASIA])), Admin()
    with pytest.raises(exceptions.NotFound, match="custom-eur"):
        other.instance(config="custom-eur")
    with pytest.raises(exceptions.InvalidArgument, match="in the project that uses it"):
        other.instances.create_instance(parent=other.project, instance_id="main", instance={"config": config.name})

    instance = admin.instance()
    partition = admin.partition(instance, config="custom-eur")
    with pytest.raises(exceptions.FailedPrecondition, match="already has the base config eur3"):
        admin.partition(instance, "again", "eur3")
    second = admin.instance("second", "custom-eur")
    with pytest.raises(exceptions.FailedPrecondition, match=f"used by: {second.name}, {partition.name}"):
        admin.instances.delete_instance_config(name=config.name)
    for each in (instance, second):
        admin.instances.delete_instance(name=each.name)
    admin.instances.delete_instance_config(name=config.name)


def test_a_replica_makes_stale_reads_local_and_a_lease_strong_ones_even_after_a_restart(tmp_path):
    with placemat.Server(tmp_path):
        admin = Admin("replicas")
        create(admin, "custom-nam", wanted(admin))
        create(admin, "custom-asia", wanted(admin, f"regional-{ASIA}"))
        instance = admin.instance(config="custom-nam")
        admin.partition(instance, "asia", "custom-asia")
        leased = f"CREATE PLACEMENT apac OPTIONS (instance_partition = 'asia', read_lease_regions = '{EUROPE}')"
        database = admin.database(instance, "notes", leased, NOTE)

    with placemat.Server(tmp_path, regions=[EUROPE]) as server:
        europe = Caller(server.regions[EUROPE], database.name)

        def costs(home):
            write = europe.commit(mutation("insert_or_update", "Note", "home id", (home, 1)))
            locking = europe.begin()
            reads = [europe.read("Note", "id", [home, 1], transaction=mode) for mode in (STALE, None, locking)]
            europe.rollback(locking)
            return [answer.network_ms for answer in (*reads, write)]

        # Stale, strong, locking, write. A lease adds the leader's trip to it to the quorum.
        assert costs("default") == [0.3, 0.3 + 80, 80, 80 + 11]
        assert costs("apac") == [0.3, 0.3, 213, 213 + 1 + 213]
        Admin("replicas").migrate(database, f"ALTER DATABASE d SET OPTIONS (read_lease_regions = '{EUROPE}')").result()
        assert costs("default") == [0.3, 0.3, 80, 80 + 11 + 80]
