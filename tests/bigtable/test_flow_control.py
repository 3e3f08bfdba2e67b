"""Flow control and autoscaling. The server's clock moves only when a test advances it."""

from base64 import urlsafe_b64encode

import pytest
from google.api_core import exceptions
from google.cloud.bigtable_v2 import FeatureFlags

from placemat.runtime import clock

KIB_CELL = b"x" * 1024


def features(**flags):
    return [("bigtable-features", urlsafe_b64encode(FeatureFlags.serialize(FeatureFlags(**flags))).decode())]


FLOW_CONTROL = features(mutate_rows_rate_limit2=True)


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    now_nanos = clock.time_ns()
    monkeypatch.setattr(clock, "time_ns", lambda: now_nanos)


@pytest.fixture
def instance(bigtable):
    instance = bigtable.create_instance(east="us-east4", west="us-west1")
    instance.create_table(f={})
    return instance


def write(instance, rows=1, kib=0, profile="east", metadata=FLOW_CONTROL):
    """Return the responses. The mutations are padded to `kib`, and store nothing."""
    padding = [{"delete_from_column": {"family_name": "f", "column_qualifier": KIB_CELL * 10}}] * (kib // 10)
    entries = [{"row_key": b"k", "mutations": [{"delete_from_row": {}}, *padding]}] * rows
    request = {"table_name": instance.table_name, "app_profile_id": profile, "entries": entries}
    return list(instance.clients.raw.mutate_rows(request, metadata=metadata))


def factor(instance, **arguments):
    return write(instance, **arguments)[0].rate_limit_info.factor


def resize(instance, path, **fields):
    cluster = {"name": instance.cluster("east"), **fields}
    instance.clients.instances.partial_update_cluster(cluster=cluster, update_mask={"paths": [path]})


def autoscale(instance, least, most):
    limits = {"min_serve_nodes": least, "max_serve_nodes": most}
    config = {"autoscaling_limits": limits, "autoscaling_targets": {"cpu_utilization_percent": 50}}
    resize(instance, "cluster_config", cluster_config={"cluster_autoscaling_config": config})


def nodes(instance):
    return instance.clients.instances.get_cluster(name=instance.cluster("east")).serve_nodes


def test_only_a_client_that_asks_under_single_cluster_routing_is_told(instance):
    unpadded = [(name, value.rstrip("=")) for name, value in features(mutate_rows_rate_limit=True)]
    for metadata in (FLOW_CONTROL, unpadded):
        info = write(instance, metadata=metadata)[0].rate_limit_info
        assert (info.period.total_seconds(), info.factor) == (1, 1.3)
    for arguments in ({"metadata": []}, {"metadata": features(reverse_scans=True)}, {"profile": "default"}):
        assert "rate_limit_info" not in write(instance, **arguments)[0]
    with pytest.raises(exceptions.InvalidArgument, match="bigtable-features"):
        write(instance, metadata=[("bigtable-features", "____")])


def test_the_factor_follows_the_load_on_that_cluster_and_its_nodes(server, instance):
    write(instance, rows=900, metadata=[])
    server.advance_clock(1)
    assert factor(instance, kib=3000) == 1
    server.advance_clock(1)
    assert (factor(instance), factor(instance, profile="west")) == (0.7, 1.3)
    resize(instance, "serve_nodes", serve_nodes=4)
    write(instance, kib=3000)
    server.advance_clock(1)
    assert 1 < factor(instance) < 1.3


def test_reads_count_and_an_overloaded_cluster_refuses_nothing(server, instance):
    write(instance, rows=899)
    assert instance.table("east").read_row("k") is None
    server.advance_clock(1)
    assert factor(instance, kib=9000) == 1
    server.advance_clock(1)
    assert [entry.status.code for entry in write(instance, rows=3, metadata=[])[0].entries] == [0, 0, 0]


def test_a_writer_that_obeys_settles_near_capacity_and_speeds_up_with_autoscaling(server, instance):
    def obey(kib_per_second, seconds):
        for _ in range(seconds):
            kib_per_second *= factor(instance, kib=int(kib_per_second))
            server.advance_clock(1)
        return kib_per_second

    settled = obey(5000, 20)
    assert settled == pytest.approx(900, rel=0.03)
    autoscale(instance, 1, 4)
    assert obey(settled, 30) == pytest.approx(3600, rel=0.03)
    assert nodes(instance) == 4


def test_autoscaling_adds_nodes_at_once_and_sheds_them_slowly(server, instance):
    autoscale(instance, 2, 8)
    write(instance, kib=12_000, metadata=[])
    counts = []
    for seconds in (4, 1, 25, 5, 30, 3600):
        server.advance_clock(seconds)
        counts.append(nodes(instance))
    assert counts == [2, 5, 5, 4, 3, 2]


def test_a_clock_that_steps_back_does_not_stop_the_measuring(server, instance):
    write(instance)
    server._clock.advance(-100)
    write(instance, kib=3000)
    server.advance_clock(1)
    assert factor(instance) == 0.7
