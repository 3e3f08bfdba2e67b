"""Past its first page, a scan of a snapshot takes its rows from the store in joined runs."""

import pytest

from placemat.geo.ledger import Ledger
from placemat.spanner.data import spans
from placemat.spanner.data.reader import Reader
from placemat.storage.store import PAGE_ENTRIES, Batch
from tests.harness import on_fiber
from tests.spanner.rig import Rig

ROWS = [(n, f"\0é{n}") for n in range(5 * PAGE_ENTRIES + 7)]
UNREAD = 1 << 1


@pytest.mark.parametrize("event", ["none", "large value", "recent write", "write meanwhile", "new column"])
@on_fiber
def test_a_long_scan_gives_the_rows_of_its_snapshot(event):
    rig, expected, middle = Rig(), ROWS.copy(), 3 * PAGE_ENTRIES + 1
    rig.default.scan_joined = rig.default._store.scan_joined
    rig.ddl("CREATE TABLE Note (id INT64 PRIMARY KEY, text STRING(MAX))")
    if event == "large value":
        expected[middle] = (middle, "x" * 5000)
    rig.put(*expected[::-1], table="Note")
    emptying = Batch()
    emptying.delete_range(b"\xfe", b"\xff")  # Moves the store's recent writes into its table.
    rig.default.commit(emptying)
    if event == "recent write":
        expected[middle] = (middle, "recent")
        rig.put(expected[middle], table="Note")
    if event == "new column":
        rig.ddl("ALTER TABLE Note ADD COLUMN late BOOL")
    rig.database.statistics.close()  # A survey would read the store too.
    snapshot = rig.database.transactions.strong_snapshot()
    keyspace, before = snapshot.layout.rows(snapshot.layout.schema.find_table("Note")), rig.default.records_read
    found = []
    reader, columns = Reader(snapshot, Ledger("us-east4")), keyspace.columns & ~UNREAD
    for rows in reader.rows(keyspace, [spans.EVERYTHING], columns, False, False, PAGE_ENTRIES):
        found += rows
        if event == "write meanwhile" and len(found) == 2 * PAGE_ENTRIES:
            rig.delete(middle, table="Note")
            rig.put((middle + 1, "late"), table="Note")
            rig.default.commit(emptying)
    assert [row[2] for row in found] == [text for _, text in expected]
    assert {len(row) for row in found} == {keyspace.width}
    if event == "none":
        assert rig.default.records_read - before < 3 * PAGE_ENTRIES
