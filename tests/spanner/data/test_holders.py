from hypothesis import given
from hypothesis import strategies as st

from placemat.spanner.data.holders import Holders

keys = st.lists(st.integers(0, 40).map(lambda number: bytes([number])), max_size=20, unique=True)
REMOVE = "remove"


@given(st.lists(st.tuples(st.integers(0, 4), keys | st.none() | st.just(REMOVE))), keys | st.none())
def test_a_search_finds_whoever_holds_one_of_its_keys_and_nobody_who_has_left(steps, wanted):
    holders, held, everything = Holders(), {}, {bytes([number]) for number in range(41)}
    for holder, some in steps:
        if some != REMOVE:
            holders.add(holder, None if some is None else dict.fromkeys(some))
            held.setdefault(holder, set()).update(everything if some is None else some)
        elif held.pop(holder, None) is not None:
            holders.remove(holder)
    sharing = {holder for holder in held if held[holder] & set(everything if wanted is None else wanted)}
    assert sharing <= set(holders.of(wanted)) <= set(held) == set(holders.all())
    assert holders.is_empty() == (not held)


def test_a_search_for_a_key_meets_no_holder_of_other_keys():
    holders = Holders()
    for number in range(1000):
        holders.add(number, {b"%d" % number: None, b"%d" % (number + 1): None})
    assert holders.of([b"7"]) == [6, 7]
