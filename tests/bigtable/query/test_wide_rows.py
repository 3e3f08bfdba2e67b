"""A query reads only what it needs of a wide row."""

import pytest

from placemat.bigtable.query.projection import Projection
from placemat.bigtable.query.temporal import NEWEST, Versions
from tests.bigtable.test_wide_rows import PIECE_BYTES, Table, many_columns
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
