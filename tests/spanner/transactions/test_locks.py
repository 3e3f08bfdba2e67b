from hypothesis import given
from hypothesis import strategies as st

from placemat.spanner.transactions.locks import Cells

keys, columns = st.integers(0, 12), st.integers(1, 7)
claims = st.lists(st.tuples(keys, st.none() | keys, columns), max_size=6)


def build(claimed):
    """Return the cells, and the same as a set of (key, column)."""
    cells, naive = Cells({}), set()
    for start, end, mask in claimed:
        key = bytes([start])
        cells.add(Cells({key: mask}) if end is None else Cells({}).add_range(key, bytes([end]), mask))
        covered = [start] if end is None else range(start, end)
        naive |= {(key, column) for key in covered for column in range(3) if mask >> column & 1}
    return cells, naive


@given(claims, claims)
def test_cells_overlap_exactly_when_they_share_a_column_of_a_key(one, other):
    (ours, our_set), (theirs, their_set) = build(one), build(other)
    assert ours.overlaps(theirs) == theirs.overlaps(ours) == bool(our_set & their_set)
