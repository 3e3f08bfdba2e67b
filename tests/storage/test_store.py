import os
import shutil
from contextlib import closing
from functools import partial
from random import Random

import apsw
import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, FailedPrecondition, Unavailable
from placemat.storage.catalog import Catalog
from placemat.storage.errors import StoreClosed
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import FORMAT_VERSION, Batch, delete_gradually
from tests.harness import GatedDisk, on_fiber
from tests.storage.contents import batch_of, everything


@on_fiber
def test_many_megabytes_pass_through_the_log_and_checkpoints(tmp_path):
    stores = DataFolder(tmp_path)
    store, random, expected = stores.create("s"), Random(0), {}
    for _ in range(150):
        batch = Batch()
        batch.writes = {b"%d" % random.randrange(2000): random.randbytes(10_000) for _ in range(50)}
        expected |= batch.writes
        store.commit(batch)
    assert everything(store) == expected
    assert (tmp_path / "s.sqlite-wal").stat().st_size < 32 << 20
    stores.close()


@pytest.mark.parametrize("through_log", [True, False])
@on_fiber
def test_a_commit_is_neither_acknowledged_nor_visible_until_synced_and_writers_share_a_sync(tmp_path, through_log):
    disk = GatedDisk()
    stores = DataFolder(tmp_path, disk.name)
    store = stores.create("s")
    store.commit(batch_of(a=b"old"))
    change = batch_of(a=b"new", b=b"new")
    if not through_log:
        change.delete_range(b"x", b"y")

    disk.gate.clear()
    first = fibers.start(partial(store.commit, change))
    fibers.in_thread(disk.sync_is_waiting.wait)
    later = [fibers.start(partial(store.commit, batch_of(**{f"k{n}": b""}))) for n in range(64)]
    assert everything(store) == {b"a": b"old"}
    assert not first.done

    syncs_before = disk.syncs
    disk.gate.set()
    for commit in [first, *later]:
        commit.wait()
    assert disk.syncs - syncs_before <= 3
    assert len(everything(store)) == 66
    stores.close()


@on_fiber
def test_a_failed_sync_fails_its_commit_and_the_store_goes_on(tmp_path):
    disk = GatedDisk()
    stores = DataFolder(tmp_path, disk.name)
    store = stores.create("s")
    disk.failing = True
    with pytest.raises(Unavailable, match="Store s failed"):
        store.commit(batch_of(lost=b""))
    disk.failing = False
    store.commit(batch_of(kept=b""))
    assert everything(store) == {b"kept": b""}
    stores.close()


@on_fiber
def test_the_files_of_a_running_store_hold_every_acknowledged_commit(tmp_path):
    stores = DataFolder(tmp_path / "live")
    store = stores.create("s")
    store.commit(batch_of(a=b"1", b=b"2"))
    store.commit(batch_of(a=None))
    shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    stores.close()

    recovered = DataFolder(tmp_path / "crashed")
    assert everything(recovered.open("s")) == {b"b": b"2"}
    recovered.close()


@pytest.mark.parametrize("value", [b"logged", bytes(5 << 20)], ids=len)
@on_fiber
def test_an_older_store_takes_the_present_format_with_its_first_write(tmp_path, value):
    def format_after(use):
        with closing(DataFolder(tmp_path)) as stores:
            use(stores.open("older"))
        with closing(apsw.Connection(path)) as connection:
            return connection.pragma("user_version")

    path, batch = str(tmp_path / "older.sqlite"), Batch()
    with closing(DataFolder(tmp_path)) as stores:
        stores.create("older")
    apsw.Connection(path).execute("PRAGMA user_version = 2").connection.close()
    batch.put(b"key", value)
    assert format_after(lambda store: store.get(b"key")) == 2
    assert format_after(lambda store: store.commit(batch)) == FORMAT_VERSION


@on_fiber
def test_a_missing_damaged_or_newer_store_is_refused_by_name(tmp_path):
    stores = DataFolder(tmp_path)
    stores.create("newer")
    stores.close()
    apsw.Connection(str(tmp_path / "newer.sqlite")).execute("PRAGMA user_version = 99").connection.close()
    (tmp_path / "damaged.sqlite").write_bytes(b"not a database, though long enough to look like one" * 100)
    (tmp_path / "emptied.sqlite").touch()

    stores = DataFolder(tmp_path)
    with pytest.raises(FailedPrecondition, match="newer has format version 99"):
        stores.open("newer")
    for name in ("damaged", "emptied", "missing"):
        with pytest.raises(DataLoss, match=f"Store {name} is"):
            stores.open(name)
    with pytest.raises(DataLoss, match="Store catalog is missing"):
        Catalog(stores)
    stores.close()


@on_fiber
def test_discarded_data_is_reclaimed_and_ids_are_never_reused(tmp_path):
    stores = DataFolder(tmp_path)
    catalog = Catalog(stores)
    recording = Batch()
    kept, dropped = catalog.new_store("kept", "", recording), catalog.new_store("../Dropped store", "", recording)
    catalog.commit(recording)
    assert stores.names() == ["catalog", "dropped-store-2", "kept-1"]
    kept.commit(batch_of(other=b"", **{f"table{n}": b"" for n in range(10_000)}))

    batch = Batch()
    catalog.discard(batch, kept.name, b"table")
    catalog.discard(batch, dropped.name)
    catalog.commit(batch)
    while kept.get(b"table9999") is not None:
        fibers.checkpoint()
    assert everything(kept) == {b"other": b""}
    assert stores.names() == ["catalog", "kept-1"]
    assert Catalog(stores).new_id() == 3
    fibers.current().scheduler.stop_others(Unavailable("stopping"))
    stores.close()


@pytest.mark.parametrize("durable", [True, False])
@on_fiber
def test_removing_a_store_lets_its_commits_finish_and_refuses_what_follows(tmp_path, durable):
    stores = DataFolder(tmp_path if durable else None)
    store = stores.create("s")
    store.commit(batch_of(small=b""))
    large = fibers.start(partial(store.commit, batch_of(large=bytes(30 << 20))))
    fibers.start(partial(stores.remove, "s")).wait()
    large.wait()
    with pytest.raises(StoreClosed):
        store.commit(batch_of(late=b""))
    with pytest.raises(StoreClosed):
        store.get(b"small")
    assert list(tmp_path.iterdir()) == []
    stores.close()


@on_fiber
def test_reclaiming_goes_on_after_a_store_has_failed(tmp_path, caplog):
    disk = GatedDisk("data")
    stores = DataFolder(tmp_path, disk.name)
    catalog = Catalog(stores)
    store = catalog.new_store("data", "", Batch())
    store.commit(batch_of(dropped=b""))

    disk.failing = True
    batch = Batch()
    catalog.discard(batch, store.name, b"d")
    catalog.commit(batch)
    while "will be reclaimed" not in caplog.text:
        fibers.checkpoint()
    disk.failing = False
    catalog.commit(Batch())
    while everything(store):
        fibers.checkpoint()
    assert store.get(b"dropped") is None
    fibers.current().scheduler.stop_others(Unavailable("stopping"))
    stores.close()


@on_fiber
def test_deleted_data_gives_its_space_back_while_commits_go_on(tmp_path):
    stores = DataFolder(tmp_path)
    store = stores.create("s")
    store.commit(batch_of(**{f"dropped{n}": bytes(100_000) for n in range(300)}))
    store.commit(batch_of(kept=b"last" * 100_000))
    delete_gradually(store, b"d", b"e")
    commits = 0
    while sum(stores.sizes_bytes().values()) > 12 << 20:
        commits += 1
        store.commit(batch_of(count=b"%d" % commits))
        fibers.sleep(0.005)
    assert everything(store) == {b"count": b"%d" % commits, b"kept": b"last" * 100_000}
    stores.close()


@on_fiber
def test_a_truncated_file_a_garbled_log_and_a_stray_log_are_refused_by_name(tmp_path):
    stores = DataFolder(tmp_path)
    for name in ("truncated", "garbled"):
        stores.create(name)
    stores.close()
    os.truncate(tmp_path / "truncated.sqlite", 20_000)
    apsw.Connection(str(tmp_path / "garbled.sqlite")).execute("INSERT INTO log VALUES (1, x'c1')").connection.close()
    (tmp_path / "stray.sqlite-wal").write_bytes(b"all that is left of a store")

    stores = DataFolder(tmp_path)
    for name in ("truncated", "garbled"):
        with pytest.raises(DataLoss, match=f"Store {name} is damaged"):
            stores.open(name)
    for name in ("stray", "garbled", "../outside"):
        with pytest.raises(DataLoss, match=f"Store {name} "):
            stores.create(name)
    stores.close()


@on_fiber
def test_the_head_of_a_queue_is_not_buried_under_deletions():
    store, scans = DataFolder(None).create("s"), 0
    batch = batch_of(**{f"{number:04}": b"job" for number in range(3000)})
    batch.delete_range(b"x", b"y")  # Takes it past the log.
    store.commit(batch)
    for number in range(0, 3000, 10):
        page = store.scan(b"", b"\xff", False, 10)
        while not page.entries:
            page, scans = store.scan(page.rest, b"\xff", False, 10), scans + 1
        assert [key for key, _ in page.entries] == [b"%04d" % each for each in range(number, number + 10)]
        store.commit(batch_of(**{key.decode(): None for key, _ in page.entries}))
        fibers.sleep(0)
    assert scans < 300 * 20


@on_fiber
def test_a_long_run_of_neighbouring_keys_is_written_once_and_scattered_ones_go_through_the_log(tmp_path):
    stores = DataFolder(tmp_path)
    store = stores.create("s")

    def bytes_logged_by(numbers):
        store.commit(batch_of(**{f"{number:05}": bytes(1000) for number in numbers}))
        assert store.get(b"%05d" % numbers[-1]) == bytes(1000)
        return store._recent.logged_bytes

    assert bytes_logged_by(range(1000)) == bytes_logged_by(range(1000, 2000)) == 0
    assert bytes_logged_by(range(0, 2000, 5)) > 400_000
    stores.close()


@on_fiber
def test_overwrites_of_a_few_keys_stay_in_the_log_for_longer_but_not_for_ever():
    store, logged_bytes = DataFolder(None).create("s"), []
    for number in range(400):
        store.commit(batch_of(a=bytes([number % 256]) * 50_000))
        logged_bytes.append(store._recent.logged_bytes)
        assert store.get(b"a")[0] == number % 256
    assert 8 << 20 < max(logged_bytes) <= 16 << 20


@pytest.mark.parametrize("stored", [[], [99], [100], [150], [199], [200]])
@on_fiber
def test_ascending_keys_are_found_whether_or_not_the_table_has_any_among_them(stored):
    store, wanted = DataFolder(None).create("s"), [b"%03d" % number for number in range(100, 200)]
    batch = batch_of(**{f"{number:03}": b"stored" for number in stored})
    batch.delete_range(b"x", b"y")  # Takes it past the log.
    store.commit(batch)
    store.commit(batch_of(**{"120": b"recent"}))
    assert store.get_many(wanted) == [everything(store).get(key) for key in wanted]
