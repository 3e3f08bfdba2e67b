"""A query reads only what it needs of a wide row."""

from itertools import count

import pytest

from placemat.bigtable.query.projection import Projection
from placemat.bigtable.query.temporal import NEWEST, Versions
from tests.bigtable.wide_rows import PIECE_BYTES, Table, many_columns
from tests.harness import on_fiber

HISTORY = [("b", b"q", ms, b"%0100d" % ms) for ms in range(1, 2001)]
FIRST, PENULTIMATE, LAST = (HISTORY[at][3] for at in (0, -2, -1))


@pytest.mark.parametrize(
    ("family", "qualifier", "versions", "value", "max_pieces"),
    [
        (b"a", b"01000", NEWEST, b"v" * 100, 2),
        (b"a", b"absent", NEWEST, None, 4),
        (b"b", b"q", NEWEST, LAST, 4),
        (b"b", None, NEWEST, {b"q": LAST}, 4),
        (b"b", b"q", Versions(with_history=True, latest_n=2), [(2000 * 10**6, LAST), (1999 * 10**6, PENULTIMATE)], 4),
        (b"b", b"q", Versions(latest_nanos=10**6), FIRST, 40),
    ],
)
@on_fiber
def test_other_columns_and_older_versions_stay_unloaded(family, qualifier, versions, value, max_pieces):
    table, projection = Table(), Projection(1, versions, None)
    table.set(many_columns(2000) + HISTORY)
    projection.add_family(0, family, False, qualifier)
    rows, retention = table.replica.rows, table.replica.retention
    table.store.scanned_bytes = 0
    cells = projection.visible_cells(rows, b"row", rows.store.get(rows.store_key(b"row")), retention, 0)
    assert projection.of_cells(b"row", cells) == (value,)
    assert table.store.scanned_bytes < max_pieces * PIECE_BYTES


@pytest.mark.parametrize("reads_before_write", range(1, 5))
@on_fiber
def test_a_write_during_the_read_shows_whole_or_not_at_all(reads_before_write):
    table, projection = Table(), Projection(2, NEWEST, None)
    table.set(many_columns(200))
    projection.add_family(0, b"a", False, b"0")
    projection.add_family(1, b"a", False, b"00")
    rows, get, reads = table.replica.rows, table.store.get, count(1)
    stored = get(rows.store_key(b"row"))

    def get_then_write(key):
        value = get(key)
        if next(reads) == reads_before_write:
            table.set([("a", b"0", 1, b"new"), ("a", b"00", 1, b"new")])
        return value

    table.store.get = get_then_write
    cells = projection.visible_cells(rows, b"row", stored, table.replica.retention, 0)
    assert next(reads) > reads_before_write
    assert projection.of_cells(b"row", cells) in [(None, None), (b"new", b"new")]
