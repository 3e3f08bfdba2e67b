"""One fault at a time, on a real data folder."""

import functools
import itertools
from contextlib import contextmanager, suppress
from random import Random

import pytest

from placemat.client.channel import Caller
from placemat.runtime import fibers
from placemat.runtime.errors import ResourceExhausted, Unavailable
from placemat.storage.sqlite import folder
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.power import PoweredDisk
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import beginning, fill, serve, stop, verify
from tests.storage.contents import batch_of, everything

CUTS = 8


def in_virtual_time(test):
    return functools.wraps(test)(lambda **fixtures: VirtualLoop(Random(0)).run(lambda: test(**fixtures)))


@contextmanager
def running(disk):
    stores = disk.stores()
    try:
        yield stores
    finally:
        disk.on_step, disk.trouble = lambda *_: None, lambda _: None
        stop(stores)
        disk.close()


def after_power_cuts(disk):
    """What each of several cuts would leave of each store."""
    disk.kill_share, outcomes = 0, []
    for _ in range(CUTS):
        after = disk.after_crash()
        stores = after.stores()
        outcomes.append({name: everything(stores.open(name)) for name in stores.names()})
        stores.close()
        after.close()
    return outcomes


@pytest.mark.parametrize("through_log", [True, False])
@in_virtual_time
def test_a_commit_whose_sync_failed_never_returns_on_top_of_a_later_write_to_any_store(powered, through_log):
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        east, west = stores.create("east"), stores.create("west")
        east.commit(batch_of(a=b"old"))
        failed = batch_of(a=b"failed")
        if not through_log:
            failed.delete_range(b"x", b"y")
        disk.failed_syncs_land = True
        disk.trouble = lambda name: Unavailable("") if "east" in name else None
        with pytest.raises(Unavailable, match="Store east failed"):
            east.commit(failed)
        assert east.get(b"a") == b"old"
        with pytest.raises(Unavailable, match="Store east failed"):
            west.commit(batch_of(b=b"too soon"))

        disk.trouble = lambda _: None
        west.commit(batch_of(b=b"new"))
        assert after_power_cuts(disk) == [{"east": {b"a": b"old"}, "west": {b"b": b"new"}}] * CUTS


@in_virtual_time
def test_what_a_killed_process_left_unsynced_is_made_durable_before_it_is_read(powered):
    killed = []
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        store = stores.create("s")
        store.commit(batch_of(a=b"old"))
        disk.kill_share = 1
        disk.trouble = lambda _: killed.append(disk.after_crash())  # Before each write and each sync.
        store.commit(batch_of(a=b"new"))
    for disk in killed:
        with running(disk) as stores:
            found = everything(stores.open("s"))
            assert after_power_cuts(disk) == [{"s": found}] * CUTS
    assert found == {b"a": b"new"}


@pytest.mark.parametrize("syncs_folder", [True, False])
@in_virtual_time
def test_a_store_stays_created_or_removed_because_its_folder_is_synced(powered, monkeypatch, syncs_folder):
    if not syncs_folder:
        monkeypatch.setattr(folder, "sync_folder", lambda _: None)
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        stores.create("s")
        assert (after_power_cuts(disk) == [{"s": {}}] * CUTS) == syncs_folder
        disk.sync_names()
        stores.remove("s")
        assert (after_power_cuts(disk) == [{}] * CUTS) == syncs_folder


@in_virtual_time
def test_a_read_that_fails_just_after_a_commit_does_not_fail_the_commit(powered):
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        store = stores.create("s")
        change = batch_of(a=b"new")
        change.delete_range(b"x", b"y")
        disk.on_step = lambda step, *_: setattr(disk, "read_failure_rate", float(step == "sync"))
        store.commit(change)
        with pytest.raises(Unavailable, match="Store s failed"):
            store.get(b"a")
        disk.read_failure_rate = 0
        assert store.get(b"a") == b"new"


@pytest.mark.parametrize(
    ("error", "message"), [(ResourceExhausted, "cannot be written: the disk is full"), (Unavailable, "Store .* failed")]
)
def test_a_full_or_failing_disk_refuses_writes_serves_reads_and_heals(powered, error, message):
    contents, new_workloads = beginning(2)
    loop, workloads = VirtualLoop(Random(0)), new_workloads()
    clock, session, cluster = VirtualClock(loop), workloads[-1].session, workloads[0].home

    def write_row(value):
        bigtable_work.on_row(caller, "MutateRow", cluster, b"row", mutations=bigtable_work.set_cells(q=value))

    def write_accounts(cents):
        spanner_work.commit(
            caller, session, spanner_work.write("update", "Account", "id cents", (0, cents), (1, -cents))
        )

    def run():
        nonlocal caller
        fill((disk := PoweredDisk(powered, loop.random)).stores(), contents)
        with running(disk) as stores:
            clock.advance(60)
            caller = Caller(serve(stores, clock))
            write_row(b"before")
            write_accounts(5)
            disk.trouble = lambda _: error("")
            for _ in range(2):
                with pytest.raises(error, match=message):
                    write_row(b"refused")
                with pytest.raises(error, match=message):
                    write_accounts(7)
                assert bigtable_work.rows_of(caller, cluster) == {b"row": {b"q": b"before"}}
                assert spanner_work.read(caller, session, "Account", "cents", 0, 1) == [(5,), (-5,)]
                clock.advance(7200)
                fibers.sleep(10)

            disk.trouble = lambda _: None
            write_row(b"after")
            write_accounts(0)
            verify(caller, workloads)

    caller = None
    loop.run(run)


@in_virtual_time
def test_a_store_that_could_not_be_created_can_be_later(powered):
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        for writes_left in itertools.count():
            outcomes = itertools.chain([None] * writes_left, itertools.repeat(ResourceExhausted("")))
            disk.trouble = lambda _, outcomes=outcomes: next(outcomes)
            with suppress(ResourceExhausted):
                stores.create("s")
            if stores.names():
                break
        disk.trouble = lambda _: None
        assert writes_left > 2
        assert everything(stores.open("s")) == {}


@in_virtual_time
def test_a_commit_that_outgrows_the_cache_on_a_full_disk_says_so_and_leaves_nothing(powered):
    with running(disk := PoweredDisk(powered, Random(0))) as stores:
        store = stores.create("s")
        store.commit(batch_of(a=b"old"))
        outcomes = itertools.chain([None] * 20, itertools.repeat(ResourceExhausted("")))
        disk.trouble = lambda _: next(outcomes)
        with pytest.raises(ResourceExhausted, match="the disk is full"):
            store.commit(batch_of(a=b"failed", **{f"k{n}": bytes(3000) for n in range(3000)}))
        disk.trouble = lambda _: None
        store.commit(batch_of(b=b"new"))
        assert everything(store) == {b"a": b"old", b"b": b"new"}
        assert after_power_cuts(disk) == [{"s": everything(store)}] * CUTS


@in_virtual_time
def test_a_store_that_was_closed_cleanly_keeps_the_files_that_opening_it_needs(powered):
    stores = folder.DataFolder(powered)
    stores.create("s").commit(batch_of(a=b"kept"))
    stores.close()
    sizes = {path.name: path.stat().st_size for path in powered.iterdir()}
    assert sizes.keys() == {"s.sqlite", "s.sqlite-shm", "s.sqlite-wal"}
    assert sizes["s.sqlite-wal"] == 0
