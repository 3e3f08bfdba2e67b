"""What every implementation of the Store protocol must do."""

from contextlib import closing
from functools import partial
from random import Random

import pytest

from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable
from placemat.storage.errors import ConditionFailed, StoreClosed
from placemat.storage.postgres.stores import PostgresStores
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import Batch, first_entry, pages
from tests import postgres
from tests.harness import on_fiber
from tests.storage.contents import everything


@pytest.fixture(params=["memory", "sqlite", "postgres", "citus"])
def open_stores(request, tmp_path):
    """Each call opens the same stores afresh, but for those in memory."""
    if request.param in ("memory", "sqlite"):
        return lambda: closing(DataFolder(tmp_path if request.param == "sqlite" else None))
    url = postgres.emptied_citus() if request.param == "citus" else request.getfixturevalue("engine_url")
    return lambda: closing(PostgresStores(url, {}, "unused", lease_seconds=60))


class Model:
    """A dictionary that does what a store should, and the random calls to try on both."""

    def __init__(self, seed, stem=b""):
        self.random = Random(seed)
        self.stem = stem
        self.data = {}

    def key(self):
        return self.stem + bytes(self.random.choices(b"\x00abcd\xfe", k=self.random.randint(1, 3)))

    def next_batch(self):
        """Return a batch and whether it should be applied, having applied it here if so."""
        random, batch, after = self.random, Batch(), dict(self.data)
        for _ in range(random.choice([1, 3, 40])):
            key, roll = self.key(), random.random()
            if roll < 0.6:
                after[key] = random.randbytes(random.choice([0, 5, 5, 300]))
                batch.put(key, after[key])
            elif roll < 0.99:
                after.pop(key, None)
                batch.delete(key)
            else:
                start, end = sorted([key, self.key()])
                after = {key: value for key, value in after.items() if not start <= key < end}
                batch.delete_range(start, end)
        holds = random.random() < 0.9
        key = self.key()
        batch.expect(key, self.data.get(key) if holds else b"something else")
        if holds:
            self.data = after
        return batch, holds

    def check_reads(self, store):
        some = [self.key() for _ in range(self.random.randint(0, 50))]
        assert store.get_many(some) == [store.get(key) for key in some] == [self.data.get(key) for key in some]
        start, end = sorted([self.key(), self.key()])
        for reverse in (False, True):
            expected = sorted((item for item in self.data.items() if start <= item[0] < end), reverse=reverse)
            assert [entry for page in pages(store, start, end, reverse, 1) for entry in page] == expected
            assert first_entry(store, start, end, reverse) == next(iter(expected), None)
            page = store.scan(start, end, reverse, 20, 100)
            assert page.entries == expected[: len(page.entries)]
            assert sum(len(value) for _, value in page.entries[:-1]) < 100


def commits(store, batch):
    try:
        store.commit(batch)
    except ConditionFailed:
        return False
    return True


# PostgreSQL indexes the first 2,000 bytes of a key, four of which name the store.
@pytest.mark.parametrize("stem_bytes", [0, 1994, 9000])
@on_fiber
def test_a_store_behaves_like_a_dictionary(open_stores, stem_bytes):
    model = Model(stem_bytes, Random(0).randbytes(stem_bytes))
    with open_stores() as stores:
        store, neighbour = stores.create("s"), stores.create("neighbour")
        for _ in range(60):
            group = [model.next_batch() for _ in range(model.random.randint(1, 4))]
            outcomes = fibers.gather([partial(commits, store, batch) for batch, _ in group])
            assert outcomes == [holds for _, holds in group]
            model.check_reads(store)
        assert everything(store) == model.data
        assert everything(neighbour) == {}
    with open_stores() as stores:
        if stores.names():
            assert everything(stores.open("s")) == model.data


@on_fiber
def test_a_condition_is_about_the_state_before_its_batch(open_stores):
    with open_stores() as stores:
        store, batch = stores.create("s"), Batch()
        batch.writes = {b"a": b"1", b"b": b"", b"c": b"3", b"z": b"9"}
        store.commit(batch)
        for wrong in [{b"a": None}, {b"b": None}, {b"absent": b""}, {b"a": b"1", b"c": b"4"}, {}]:
            batch = Batch()
            batch.delete_range(b"a", b"d")
            batch.put(b"c", b"new")
            batch.conditions = wrong or {b"a": b"1", b"b": b"", b"c": b"3", b"absent": None, b"z": b"9"}
            assert commits(store, batch) == (not wrong)
        assert everything(store) == {b"c": b"new", b"z": b"9"}


@on_fiber
def test_a_read_never_sees_part_of_a_commit(open_stores):
    with open_stores() as stores:
        store, names = stores.create("s"), [b"%d" % number for number in range(40)]

        def write():
            for version in range(15):
                batch = Batch()
                batch.writes = dict.fromkeys(names, b"%d" % version)
                store.commit(batch)

        writing = fibers.start(write)
        while not writing.done:
            assert len(set(store.get_many(names))) == 1
            assert len(set(everything(store).values())) <= 1
            fibers.checkpoint()
        writing.wait()


@on_fiber
def test_a_store_takes_a_value_of_many_megabytes(open_stores):
    with open_stores() as stores:
        store, batch, value = stores.create("s"), Batch(), Random(0).randbytes(12 << 20)
        batch.writes = {b"a": value, b"b": b"small"}
        store.commit(batch)
        assert store.get(b"a") == value
        assert store.scan(b"", b"z").entries == [(b"a", value)]


@on_fiber
def test_a_removed_store_is_gone_and_refuses_commits(open_stores):
    with open_stores() as stores:
        store, batch = stores.create("s"), Batch()
        batch.put(b"\xff" * 5000, b"v")
        store.commit(batch)
        stores.remove("s")
        assert stores.names() == []
        with pytest.raises(StoreClosed):
            store.commit(batch)


@on_fiber
def test_a_read_that_outlives_its_stores_is_unavailable(open_stores):
    with open_stores() as stores:
        store = stores.create("s")
    with pytest.raises(Unavailable):
        store.get(b"a")
