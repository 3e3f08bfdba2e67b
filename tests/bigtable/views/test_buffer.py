"""A buffer reads like a store, and is saved and merged all or nothing."""

from random import Random

import pytest

from placemat.bigtable.views.buffer import Buffer
from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, Unavailable
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Batch, pages
from tests.harness import on_fiber


def commit(store, writes):
    batch = Batch()
    batch.writes = writes
    store.commit(batch)


def held(buffer, section=b"e", reverse=False):
    return [entry for page in pages(buffer, section, section + b"\xff", reverse, 3) for entry in page]


def save(buffer, store, writes):
    commit(buffer, writes)
    buffer.freeze(store.commit)
    buffer.drain()


def stored_bytes(store):
    return sum(len(value) for _, value in held(store, b"view"))


class FailingStore:
    def __init__(self, store, commits):
        self.name, self.is_shared, self.get_many, self.scan = store.name, False, store.get_many, store.scan
        self._store, self._commits_left = store, commits

    def commit(self, batch):
        self._commits_left -= 1
        if self._commits_left == -1:
            raise Unavailable("The store failed.")
        self._store.commit(batch)


@pytest.mark.parametrize("section", [b"e", b"s"])
@pytest.mark.parametrize(("key_count", "value_bytes"), [(40, 1), (2000, 1), (2000, 3000)])
@on_fiber
def test_reads_see_every_layer_and_run(section, key_count, value_bytes):
    random, store, model = Random(0), SqliteStore("store", None, True), {}
    buffer = Buffer(store, b"view")
    every_key = [section + b"%04d" % number for number in range(key_count)]
    for step in range(40):
        start, end = sorted(random.sample(range(key_count), 2))
        some = every_key[start : end : random.choice([1, 1, 7])]
        writes = {key: random.choice([None, b"", b"%d" % step * value_bytes]) for key in some}
        commit(buffer, writes)
        model |= writes
        choice = random.random()
        if choice < 0.7:
            buffer.drain()
            buffer.freeze(store.commit)
        if choice < 0.4:
            buffer.drain()
        if choice < 0.25:
            buffer.runs.merge()
        if choice < 0.1:
            buffer = Buffer(store, b"view")
        start, end = sorted(random.sample(every_key, 2))
        expected = sorted((key, value) for key, value in model.items() if value is not None and start <= key < end)
        for reverse in (False, True):
            found = [entry for page in pages(buffer, start, end, reverse, random.randint(1, 99)) for entry in page]
            assert found == (expected[::-1] if reverse else expected)
        assert buffer.get_many(every_key) == [model.get(key) for key in every_key]


@pytest.mark.parametrize("commits", range(3))
@pytest.mark.parametrize("restarts", [False, True])
@on_fiber
def test_a_large_save_that_is_cut_short_is_whole_or_absent(commits, restarts):
    store = SqliteStore("store", None, True)
    save(Buffer(store, b"view"), store, {b"eold": b"old"})
    failing = FailingStore(store, commits)
    buffer = Buffer(failing, b"view")
    new = {b"e%02d" % number: bytes(1 << 20) for number in range(12)}
    with pytest.raises(Unavailable):
        save(buffer, failing, {**new, b"eold": None})
    if restarts:
        buffer = Buffer(store, b"view")
    expected = [(b"eold", b"old")] if restarts else list(new.items())
    assert held(buffer) == expected
    buffer.drain()
    buffer.runs.merge()
    assert held(Buffer(store, b"view")) == expected
    assert stored_bytes(store) >> 20 == (0 if restarts else 12)


@pytest.mark.parametrize("commits", range(4))
@pytest.mark.parametrize("restarts", [False, True])
@on_fiber
def test_a_large_merge_that_is_cut_short_loses_and_leaks_nothing(commits, restarts):
    store = SqliteStore("store", None, True)
    for value in (b"a", b"b"):
        newest = {b"e%02d" % number: value * 100_000 for number in range(70)}
        save(Buffer(store, b"view"), store, newest)
    buffer = Buffer(FailingStore(store, commits), b"view")
    with pytest.raises(Unavailable):
        buffer.runs.merge()
    if restarts:
        buffer = Buffer(store, b"view")
    assert held(buffer) == list(newest.items())
    buffer.runs.merge()
    assert held(Buffer(store, b"view")) == list(newest.items())
    assert stored_bytes(store) // 100_000 == 70


@on_fiber
def test_deleted_keys_give_their_space_back():
    store = SqliteStore("store", None, True)
    buffer = Buffer(store, b"view")
    for value in (b"value", None):
        save(buffer, store, {b"e%05d" % number: value for number in range(40_000)})
        buffer.runs.merge()
    assert not held(store, b"view")


@on_fiber
def test_keys_that_come_in_order_are_not_rewritten():
    store = SqliteStore("store", None, True)
    buffer = Buffer(store, b"view")
    for start in (0, 100):
        save(buffer, store, {b"s%03d" % number: bytes(8000) for number in range(start, start + 100)})
    blocks = held(store, b"viewb")
    assert buffer.runs.needs_merging
    buffer.runs.merge()
    assert not buffer.runs.needs_merging
    assert held(store, b"viewb") == blocks


@on_fiber
def test_a_read_between_a_commit_and_its_return_is_whole():
    store = SqliteStore("store", None, True)
    watched = FailingStore(store, 100)
    buffer = Buffer(watched, b"view")
    for value in (b"old", b"new"):
        save(buffer, store, {b"e": value})
    found = []
    watched.commit = lambda batch: store.commit(batch) or found.append(held(buffer))
    buffer.runs.merge()
    assert found == [[(b"e", b"new")]] * 2


@on_fiber
def test_a_read_outlasts_a_merge_but_reports_a_loss():
    store = SqliteStore("store", None, True)
    slow = FailingStore(store, 100)
    buffer = Buffer(slow, b"view")
    for read in (lambda: buffer.get(b"e"), lambda: held(buffer)[0][1]):

        def overtaken(keys):
            slow.get_many = store.get_many
            fibers.start(buffer.runs.merge).wait()
            return store.get_many(keys)

        for value in (b"old", b"new"):
            save(buffer, store, {b"e": value})
        slow.get_many = overtaken
        assert read() == b"new"
    commit(store, {key: None for key, _ in held(store, b"viewb")})
    with pytest.raises(DataLoss):
        held(buffer)


@pytest.mark.parametrize("section", [b"e", b"s"])
@on_fiber
def test_saves_do_not_pile_up_during_a_long_merge(section):
    store, model, run_counts = SqliteStore("store", None, True), {}, []
    busy = FailingStore(store, commits=10**6)
    buffer = Buffer(busy, b"view")

    def save_some(writes):
        model.update(writes)
        save(buffer, store, writes)

    def read_and_save(keys):
        values = store.get_many(keys)
        if len(run_counts) < 40 and any(len(value) > 2000 for value in values):
            number = len(run_counts)
            save_some({b"e%05d" % number: None, section + b"%05d" % (number + 100): b"newer"})
            run_counts.append(len(buffer.runs._sections[section[0]]))
        return values

    for value in (b"a", b"b"):
        save_some({b"e%05d" % number: value * 2000 for number in range(5000)})
    busy.get_many = read_and_save
    buffer.runs.merge()
    busy.get_many = store.get_many

    assert len(run_counts) == 40
    assert max(run_counts) < 10
    for reader in (buffer, Buffer(store, b"view")):
        assert dict(held(reader) + held(reader, b"s")) == {key: value for key, value in model.items() if value}
