"""A buffer reads like a store, and is saved all or nothing."""

from random import Random

import pytest

from placemat.bigtable.views.buffer import Buffer
from placemat.runtime.errors import Unavailable
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Batch, pages
from tests.harness import on_fiber


def commit(store, writes):
    batch = Batch()
    batch.writes = writes
    store.commit(batch)


def held(buffer, section=b"e", reverse=False):
    return [entry for page in pages(buffer, section, section + b"\xff", reverse, 3) for entry in page]


class FailingStore:
    def __init__(self, store, commits):
        self.name, self.get, self.scan = store.name, store.get, store.scan
        self._store, self._commits_left = store, commits

    def commit(self, batch):
        self._commits_left -= 1
        if self._commits_left == -1:
            raise Unavailable("The store failed.")
        self._store.commit(batch)


@on_fiber
def test_reads_see_every_layer():
    random, store, model = Random(0), SqliteStore("store", None, True), {}
    buffer = Buffer(store, b"view")
    every_key = [b"e%02d" % number for number in range(40)]
    for step in range(200):
        writes = {key: random.choice([None, b"", b"%d" % step]) for key in random.sample(every_key, 6)}
        commit(buffer, writes)
        model |= writes
        if random.random() < 0.3:
            buffer.drain() if buffer.is_frozen else buffer.freeze(store.commit)
        expected = sorted((key, value) for key, value in model.items() if value is not None)
        assert held(buffer) == expected == held(buffer, reverse=True)[::-1]
        assert buffer.get_many(every_key) == [model.get(key) for key in every_key]


@pytest.mark.parametrize("commits", range(4))
@pytest.mark.parametrize("restarts", [False, True])
@on_fiber
def test_a_large_save_that_is_cut_short_is_whole_or_absent(commits, restarts):
    store = SqliteStore("store", None, True)
    commit(store, {b"vieweold": b"old"})
    failing = FailingStore(store, commits)
    buffer = Buffer(failing, b"view")
    new = {b"e%02d" % number: bytes(1 << 20) for number in range(12)}
    commit(buffer, {**new, b"eold": None})

    def with_cursor(batch):
        batch.put(b"cursor", b"moved")
        failing.commit(batch)

    buffer.freeze(with_cursor)
    with pytest.raises(Unavailable):
        buffer.drain()
    if restarts:
        buffer = Buffer(store, b"view")
    is_whole = not restarts or store.get(b"cursor") is not None
    assert is_whole == (not restarts or commits >= 2)
    expected = list(new.items()) if is_whole else [(b"eold", b"old")]
    assert held(buffer) == expected
    buffer.drain()
    assert held(Buffer(store, b"view")) == expected
    assert not (is_whole and held(store, b"viewj"))
