"""A large DropRowRange, which is made in steps."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import RowMutationEntry, SetCell

import placemat
from placemat.bigtable.api import routing
from placemat.bigtable.changelog import ChangeLog
from placemat.bigtable.writes import writer
from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable
from tests.bigtable.clients import Clients, contents

COMMIT = ChangeLog.commit


def fill(table):
    keys = ["a", *(f"k{n}" for n in range(10)), "z"]
    table.bulk_mutate_rows([RowMutationEntry(key, SetCell("a", "q", bytes(9000))) for key in keys])


def drop(clients, table):
    clients.tables.drop_row_range({"name": table.table_name, "row_key_prefix": b"k"}, retry=None)


def before_later_steps(monkeypatch, action):
    def commit(log, batch, commit_micros, row_keys, dropped, *rest):
        if dropped is not None and dropped[0] != b"k":
            action()
        COMMIT(log, batch, commit_micros, row_keys, dropped, *rest)

    monkeypatch.setattr(writer, "ROWS_PER_DROP_STEP", 3)
    monkeypatch.setattr(ChangeLog, "commit", commit)


def test_a_write_that_arrives_between_two_steps_is_kept(bigtable, table, monkeypatch):
    is_halfway, has_write = threading.Event(), threading.Event()
    trailer = routing.network_trailer

    def wait_for_write():
        is_halfway.set()
        while not has_write.is_set():
            fibers.sleep(0.005)

    fill(table)
    before_later_steps(monkeypatch, wait_for_write)
    monkeypatch.setattr(routing, "network_trailer", lambda *regions: has_write.set() or trailer(*regions))
    with ThreadPoolExecutor() as pool:
        dropping = pool.submit(drop, bigtable, table)
        assert is_halfway.wait(10)
        table.mutate_row("k9", SetCell("a", "new", "v", 0))
        dropping.result()
    rows = contents(table)
    assert list(rows) == [b"a", b"k9", b"z"]
    assert rows[b"k9"] == [("a", b"new", 0, b"v")]


def test_a_restart_finishes_a_drop_once(tmp_path, monkeypatch):
    def fail():
        raise Unavailable("The disk is gone.")

    with placemat.Server(tmp_path), Clients() as clients:
        table = clients.create_table("a", table_id="t")
        fill(table)
        before_later_steps(monkeypatch, fail)
        with pytest.raises(exceptions.ServiceUnavailable):
            drop(clients, table)
        assert b"k9" in contents(table)
    monkeypatch.undo()
    with placemat.Server(tmp_path), Clients() as clients:
        assert list(contents(clients.table("t"))) == [b"a", b"z"]
        clients.table("t").mutate_row("k9", SetCell("a", "q", "v"))
    with placemat.Server(tmp_path), Clients() as clients:
        assert list(contents(clients.table("t"))) == [b"a", b"k9", b"z"]
