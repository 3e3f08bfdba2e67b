from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from placemat.spanner.data.holders import Holders

EVERY_KEY = [bytes(digits) for length in range(4) for digits in product(range(3), repeat=length)]
key = st.sampled_from(EVERY_KEY)
keys = st.lists(key, max_size=20, unique=True)
REMOVE = "remove"


@given(st.lists(st.tuples(st.integers(0, 4), keys | st.tuples(key, key) | st.just(REMOVE))), keys)
def test_a_search_finds_whoever_holds_one_of_its_keys_and_nobody_who_has_left(steps, wanted):
    holders, held = Holders(), {}
    for holder, step in steps:
        match step:
            case list():
                holders.add(holder, dict.fromkeys(step))
                held.setdefault(holder, set()).update(step)
            case (start, end):
                holders.add_range(holder, start, end)
                held.setdefault(holder, set()).update(key for key in EVERY_KEY if start <= key < end)
            case _ if held.pop(holder, None) is not None:
                holders.remove(holder)
    for some in (wanted, *([key] for key in EVERY_KEY)):
        sharing = {holder for holder in held if held[holder] & set(some)}
        assert sharing <= set(holders.of(some)) <= set(held)
    assert set(holders.all()) == set(held)
    assert holders.is_empty() == (not held)


def test_a_search_for_a_key_meets_no_holder_of_other_keys():
    holders = Holders()
    for number in range(1000):
        holders.add(number, {b"%d" % number: None, b"%d" % (number + 1): None})
    assert holders.of([b"7"]) == [6, 7]


def test_a_search_for_a_key_meets_no_holder_of_a_range_with_another_stem():
    holders = Holders()
    for number in range(1000):
        holders.add_range(number, b"%d/a" % number, b"%d/n" % number)
    assert holders.of([b"7/c", b"7/d", b"70/c"]) == [7, 70]


def test_a_holder_of_very_many_keys_and_ranges_is_found_by_each_of_them():
    holders = Holders()
    for number in range(2000):
        holders.add("of keys", {b"%d" % number: None})
        holders.add_range("of ranges", b"%d/a" % number, b"%d/n" % number)
    assert all("of keys" in holders.of([b"%d" % number]) for number in range(2000))
    assert all("of ranges" in holders.of([b"%d/c" % number]) for number in range(2000))
    holders.remove("of keys")
    holders.remove("of ranges")
    assert holders.of([b"1999", b"1999/c"]) == []
