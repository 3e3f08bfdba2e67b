"""Work that is cut short on purpose is not logged as a failure."""

import threading

from google.cloud.bigtable.data import SetCell

import placemat
from placemat.bigtable.replica import Replica
from placemat.bigtable.views.registry import Views
from placemat.runtime import fibers
from tests.bigtable.clients import Clients
from tests.bigtable.query.helpers import create_index


def test_a_delivery_to_a_cluster_that_is_being_deleted(bigtable, monkeypatch, caplog):
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/far", ignore_warnings=True)
    begun, receive = threading.Event(), Replica.receive

    def receive_once_refused(replica, effects):
        begun.set()
        while replica.writer.refusal is None:
            fibers.sleep(0.005)
        receive(replica, effects)

    monkeypatch.setattr(Replica, "receive", receive_once_refused)
    instance.table("near").mutate_row("r", SetCell("a", "q", "v"))
    assert begun.wait(10)
    bigtable.instances.delete_cluster(name=instance.cluster("far"))
    assert "Replication" not in caplog.text


def test_a_stop_while_views_are_resumed(tmp_path, monkeypatch, caplog):
    with placemat.Server(tmp_path), Clients() as clients:
        create_index(clients, f"SELECT _key FROM {clients.create_table('a').table_id} ORDER BY _key")
    begun = threading.Event()

    def load_until_stopped(views, name):
        begun.set()
        fibers.Signal().wait()

    monkeypatch.setattr(Views, "_load", load_until_stopped)
    with placemat.Server(tmp_path):
        assert begun.wait(10)
    assert "could not be resumed" not in caplog.text
