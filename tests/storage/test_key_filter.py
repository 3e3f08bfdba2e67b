from random import Random

import pytest

from placemat.storage.sqlite.key_filter import KeyFilter
from placemat.storage.sqlite.store import SqliteStore
from placemat.storage.store import Batch
from tests.harness import on_fiber


def numbered(start, end):
    return [b"%d" % number for number in range(start, end)]


def built(pages, most_keys=1000, misses=10_000):
    keys = KeyFilter()
    keys.misses = misses
    keys.build(most_keys, iter(pages))
    return keys


def test_it_holds_every_key_that_it_was_given_and_few_others():
    keys = built([numbered(0, 500), numbered(500, 1000)])
    keys.add(numbered(1000, 20_000))
    assert all(map(keys.may_hold, numbered(0, 20_000)))
    assert sum(map(keys.may_hold, numbered(20_000, 30_000))) < 50


@pytest.mark.parametrize(("most_keys", "misses"), [(1000, 100), (10**6, 10**5), (10**9, 10**9)])
def test_it_is_not_built_where_it_would_not_pay(most_keys, misses):
    keys = built([], most_keys, misses)
    assert keys.may_hold(b"anything")
    assert not keys.is_due()


def test_a_build_that_fails_leaves_no_filter():
    def pages():
        yield [b"a"]
        raise OSError

    keys = KeyFilter()
    keys.misses = 10_000
    with pytest.raises(OSError):  # noqa: PT011
        keys.build(10, pages())
    assert keys.may_hold(b"b")


@pytest.mark.parametrize("durable", [True, False])
@on_fiber
def test_a_store_reads_right_while_its_filter_is_built_beside_commits(tmp_path, durable):
    store = SqliteStore("s", str(tmp_path / "s") if durable else None, True)
    random, expected = Random(0), {}

    def write_and_read(count):
        batch = Batch()
        for key in random.sample(everything, count):
            batch.writes[key] = expected[key] = random.choice([None, key, key])
        if random.random() < 0.3:
            batch.delete_range(b"x", b"y")  # Sends the batch straight to the table.
        store.commit(batch)
        keys = [*batch.writes, *random.sample(everything, 300)]
        assert store.get_many(keys) == [expected.get(key) for key in keys]
        assert store.get(keys[0]) == expected[keys[0]]

    everything = numbered(0, 60_000)
    write_and_read(20_000)
    while all(map(store._filter.may_hold, [b"absent", b"also absent"])):
        write_and_read(20)
    write_and_read(20)
    assert store.get_many(everything) == [expected.get(key) for key in everything]
    store.close()
