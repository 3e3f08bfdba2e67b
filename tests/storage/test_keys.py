import math
from decimal import Decimal
from functools import cmp_to_key

from hypothesis import given
from hypothesis import strategies as st

from placemat.storage import keys

AWKWARD_BYTES = st.lists(st.sampled_from([0, 1, 2, 254, 255]), max_size=4).map(bytes)
COLUMN_TYPES = [
    st.booleans(),
    st.integers(-(2**127), 2**127) | st.integers(-300, 300),
    st.floats(),
    st.integers(-(10**38) + 1, 10**38 - 1).map(lambda billionths: Decimal(f"{billionths}e-9")),
    st.text(max_size=3),
    AWKWARD_BYTES,
]


@st.composite
def tables(draw):
    columns = draw(st.lists(st.sampled_from(COLUMN_TYPES), min_size=1, max_size=3))
    descending = [draw(st.booleans()) for _ in columns]
    return descending, draw(st.lists(st.tuples(*(st.none() | column for column in columns)), max_size=8))


def rank(value):
    """NULL, then NaN, then the rest."""
    if value is None:
        return (0,)
    return (1,) if isinstance(value, float) and math.isnan(value) else (2, value)


@given(tables())
def test_keys_sort_as_their_values_do(table):
    descending, rows = table

    def compare(left, right):
        for a, b, flipped in zip(map(rank, left), map(rank, right), descending, strict=True):
            if a != b:
                return -1 if (a < b) != flipped else 1
        return 0

    encoded = [keys.encode(row, descending) for row in sorted(rows, key=cmp_to_key(compare))]
    assert encoded == sorted(encoded)


@given(tables())
def test_keys_decode_to_their_values_and_extend_their_prefixes(table):
    descending, rows = table
    for row in rows:
        key = keys.encode(row, descending)
        assert list(map(rank, keys.decode(key))) == list(map(rank, row))
        assert key.startswith(keys.encode(row[:-1], descending))


@given(AWKWARD_BYTES.filter(lambda prefix: prefix.strip(b"\xff")), AWKWARD_BYTES)
def test_a_prefix_range_holds_exactly_the_keys_with_that_prefix(prefix, key):
    assert (prefix <= key < keys.prefix_end(prefix)) == key.startswith(prefix)
