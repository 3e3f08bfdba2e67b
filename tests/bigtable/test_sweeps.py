"""What else may happen while a table's garbage is swept."""

import threading
from concurrent.futures import ThreadPoolExecutor

from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell
from google.rpc import code_pb2

import placemat
from placemat.bigtable import tables
from placemat.runtime import fibers
from tests.bigtable.clients import Clients, contents

REMAKE = [{"id": "a", "drop": True}, {"id": "a", "create": {}}]


class HeldSweep:
    """The sweep of each replica waits to begin until it is released, or its table is deleted."""

    def __init__(self, monkeypatch):
        self.begun, self.released = threading.Event(), threading.Event()
        sweep = tables._sweep_unless_removed

        def held(table, replica):
            self.begun.set()
            while not self.released.is_set() and replica.rows.gone is None:
                fibers.sleep(0.005)
            sweep(table, replica)

        monkeypatch.setattr(tables, "_sweep_unless_removed", held)


def test_deleting_a_table_ends_its_sweep_which_goes_on_after_an_undelete(bigtable, table, monkeypatch):
    sweep = HeldSweep(monkeypatch)
    table.mutate_row("r", [SetCell("a", "q", "v", 0), SetCell("b", "q", "v", 0)])
    with ThreadPoolExecutor() as pool:
        change = pool.submit(bigtable.tables.modify_column_families, name=table.table_name, modifications=REMAKE)
        sweep.begun.wait()
        bigtable.tables.delete_table(name=table.table_name, timeout=10)
        assert isinstance(change.exception(), exceptions.NotFound)
    sweep.released.set()
    bigtable.tables.undelete_table(name=table.table_name).result()
    assert contents(table) == {b"r": [("b", b"q", 0, b"v")]}


def test_a_family_that_is_made_again_is_unavailable_until_its_old_cells_are_gone(bigtable, table, monkeypatch):
    sweep = HeldSweep(monkeypatch)
    entries = [{"row_key": b"r", "mutations": [{"set_cell": {"family_name": family}}]} for family in "abc"]

    def codes():
        [response] = bigtable.raw.mutate_rows(table_name=table.table_name, entries=entries)
        return [code_pb2.Code.Name(entry.status.code) for entry in response.entries]

    with ThreadPoolExecutor() as pool:
        change = pool.submit(bigtable.tables.modify_column_families, name=table.table_name, modifications=REMAKE)
        sweep.begun.wait()
        meanwhile = codes()
        sweep.released.set()
        change.result()
    assert meanwhile == ["UNAVAILABLE", "OK", "NOT_FOUND"]
    assert codes() == ["OK", "OK", "NOT_FOUND"]


def test_a_sweep_passes_over_a_cluster_that_is_deleted_meanwhile(bigtable, monkeypatch):
    sweep = HeldSweep(monkeypatch)
    instance = bigtable.create_instance(near="us-east4", far="europe-west1")
    instance.create_table(a={})
    instance.table().mutate_row("old", SetCell("a", "q", "v"))
    bigtable.instances.delete_app_profile(name=f"{instance.name}/appProfiles/far", ignore_warnings=True)
    with ThreadPoolExecutor() as pool:
        change = pool.submit(bigtable.tables.modify_column_families, name=instance.table_name, modifications=REMAKE)
        sweep.begun.wait()
        bigtable.instances.delete_cluster(name=instance.cluster("far"))
        sweep.released.set()
        change.result()
    instance.table().mutate_row("new", SetCell("a", "q", "v"))
    assert list(contents(instance.table())) == [b"new"]


def test_a_server_sweeps_soon_after_it_starts(tmp_path, monkeypatch):
    with placemat.Server(tmp_path), Clients() as clients:
        clients.create_table(aged={"max_age": {"seconds": 1}})
    sweep = HeldSweep(monkeypatch)
    monkeypatch.setattr(tables, "_FIRST_TEND_SECONDS", 0.0)
    with placemat.Server(tmp_path):
        assert sweep.begun.wait(10)
