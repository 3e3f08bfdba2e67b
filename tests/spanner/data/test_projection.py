"""Decoding some columns gives what decoding all of them does."""

from decimal import Decimal
from random import Random

import pytest

from placemat.runtime.errors import DataLoss
from placemat.spanner.data import records
from placemat.spanner.data.projection import decode_columns, sift

LENGTHS = [0, 1, 15, 16, 31, 32, 255, 256, 65_535, 65_536]
NUMBERS = [
    sign * ((1 << bits) + step)
    for bits in (0, 5, 7, 8, 15, 16, 31, 32, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
VALUES = [
    *(None, True, False, -0.0, 1.5, float("nan"), "é\0", [], [None, "a" * 40, ""], [Decimal("1.50")] * 16),
    *NUMBERS,
    *("x" * length for length in LENGTHS),
    *(b"\xdc" * length for length in LENGTHS),
    *(Decimal("7" * length) for length in (*range(1, 18), 255, 256, 65_536)),
    [0] * 65_536,
]


@pytest.mark.parametrize("has_numeric", [False, True])
@pytest.mark.parametrize("width", [1, 15, 16, 70])
def test_wanted_columns_are_those_of_the_whole_row(width, has_numeric):
    random = Random(width)
    values = [value for value in VALUES if has_numeric or "Decimal" not in repr(value)]
    rows = [[value, *random.choices(values[:-1], k=random.choice([width - 1, width // 2]))] for value in values]
    joined = b"".join(records.encode(row, has_numeric) for row in rows)
    whole = records.decode_joined(joined, len(rows), width)
    for columns in (0, 1, 1 << width - 1, random.getrandbits(width)):
        expected = [
            tuple(row[slot] if columns >> slot & 1 else None for slot in range(columns.bit_length())) for row in whole
        ]
        assert repr(decode_columns(joined, len(rows), columns)) == repr(expected)


def test_sifting_drops_only_integers_that_are_out_of_bounds():
    rows = [["before", value, 1] for value in VALUES] + [["short"]]
    count, kept = sift(b"".join(records.encode(row, True) for row in rows), len(rows), (1, 128, 65_536))
    values = [row[1] for row in records.decode_joined(kept, count, 3)]
    is_out = [type(value) is int and 0 <= value < 1 << 63 and not 128 <= value <= 65_536 for value in VALUES]
    assert len(values) == len(rows) - sum(is_out)
    assert [value for value in values if type(value) is int and 0 <= value < 1 << 63] == [
        value for value in NUMBERS if 128 <= value <= 65_536
    ]


def test_what_is_no_record_is_reported():
    with pytest.raises(DataLoss):
        decode_columns(b"\x92\x01\xc1", 1, 0b10)
