"""A row's marks are a plain sorted map, however they are divided between its pack and loose keys."""

from itertools import count
from random import Random

import pytest

from placemat.bigtable.edits import make_stamp
from placemat.bigtable.writes.row_marks import MAX_PACK_BYTES, PACK, RowMarks
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import Batch
from tests.harness import on_fiber
from tests.storage.contents import everything

ROW = b"row/"
NAMES = [b"w%d" % number for number in range(30)]


def opened(store, folded=b""):
    return RowMarks(store, ROW, store.get(ROW + PACK), folded)


def save(store, marks):
    batch = Batch()
    marks.save(batch)
    store.commit(batch)


@pytest.mark.parametrize("seed", range(5))
@on_fiber
def test_marks_are_found_as_they_were_last_put(seed):
    store, random, model, micros = DataFolder(None).create("s"), Random(seed), {}, count(1)
    for _ in range(100):
        marks = opened(store)
        for name in random.choices(NAMES, k=random.randrange(6)):
            if random.random() < 0.3:
                assert dict(marks.under(name)) == {each: model[each] for each in model if each.startswith(name)}
                marks.put(name, None)
                model.pop(name, None)
            else:
                model[name] = make_stamp(next(micros)) + bytes(random.choice([0, MAX_PACK_BYTES // 5]))
                marks.put(name, model[name])
        save(store, marks)
        assert {name: mark for name in NAMES if (mark := opened(store).get(name))} == model


@on_fiber
def test_a_few_marks_take_one_key_that_starts_with_their_latest_stamp_and_sheds_the_folded():
    store = DataFolder(None).create("s")
    for micros, name in enumerate(NAMES[:10], 1):
        marks = opened(store, folded=make_stamp(micros - 4) if micros > 4 else b"")
        marks.put(name, make_stamp(micros))
        save(store, marks)
    assert list(dict(everything(store))) == [ROW + PACK]
    assert store.get(ROW + PACK).startswith(make_stamp(10))
    assert list(dict(opened(store).under(b"w"))) == NAMES[6:10]
