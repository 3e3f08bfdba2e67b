from random import Random

import pytest

from placemat.storage.copies import Area, Snapshot, copy
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import UNLIMITED, Batch
from tests.harness import on_fiber


def contents(area):
    entries = area.store.scan(*area.range, False, UNLIMITED, UNLIMITED).entries
    return {key[len(area.prefix) :]: value for key, value in entries}


def random_batch(random, size):
    batch = Batch()
    if random.random() < 0.2:
        batch.delete_range(*sorted(b"s/%03d" % random.randrange(200) for _ in range(2)))
    for _ in range(size):
        batch.writes[b"s/%03d" % random.randrange(200)] = random.choice([None, b"", random.randbytes(4)])
    return batch


class Busy:
    """A store that is written between any two of its short pages."""

    def __init__(self, store, write):
        self.store, self.write, self.is_writing = store, write, False
        self.get_many, self.commit = store.get_many, store.commit

    def scan(self, start, end, reverse=False, limit=None):
        if not self.is_writing and start.startswith(b"s/"):
            self.is_writing = True
            self.write()
            self.is_writing = False
        return self.store.scan(start, end, reverse, 7)


@pytest.mark.parametrize("seed", range(10))
@on_fiber
def test_a_snapshot_holds_its_ranges_as_they_were_at_the_start(seed):
    random, stores = Random(seed), DataFolder(None)
    store = stores.create("store")
    store.commit(random_batch(random, 300))
    source, target, again = Area(store, b"s/"), Area(store, b"t/"), Area(stores.create("other"), b"u/")
    before = contents(source)

    def write():
        batch = random_batch(random, 10)
        snapshot.preserve(batch)
        store.commit(batch)

    snapshot = Snapshot(Area(Busy(store, write), b"s/"), [(b"s/0", b"s/08"), (b"s/1", b"s/2")], b"x/", target)
    snapshot.copy()
    size_bytes = snapshot.wind_back()

    expected = {key: value for key, value in before.items() if not b"08" <= key < b"1"}
    assert contents(source) != before
    assert contents(target) == expected
    assert contents(Area(store, b"x/")) == {}
    assert size_bytes == copy(target, again) == sum(len(key + value) for key, value in expected.items())
    assert contents(again) == expected
    stores.close()
