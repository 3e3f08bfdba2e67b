"""A large table's scans drop rows before decoding them, and its lookups read many ranges at once."""

from itertools import product
from random import Random

import pytest

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import Aborted, FailedPrecondition, NotFound
from placemat.spanner.query.statements import run_query
from placemat.spanner.query.tables import catalog_for
from placemat.spanner.transactions.read_write import Isolation, ReadWrite
from placemat.sql.types import INT64, INT64_MAX, INT64_MIN
from placemat.storage.store import Batch
from tests.harness import on_fiber
from tests.spanner.rig import Rig

WEIGHTS = [None, INT64_MIN, -70_000, -200, -1, 0, 127, 128, 255, 256, 65_535, 65_536, 1 << 32, INT64_MAX]
BOXES = 1000


class Depot(Rig):
    def __init__(self):
        super().__init__()
        for store, method in product((self.default, self.europe), ("scan_joined", "join_ranges")):
            setattr(store, method, getattr(store._store, method))
        self.ddl(
            "CREATE TABLE Part (box INT64, n INT64, weight INT64, bin INT64, note STRING(MAX)) PRIMARY KEY (box, n)",
            "CREATE INDEX ByBin ON Part (bin DESC)",
        )
        pick = Random(1).choice
        self.rows = [(box, n, pick(WEIGHTS), pick(range(500)), "") for box in range(BOXES) for n in range(box % 6)]
        self.put(*self.rows, table="Part")
        self.database.statistics.settle()
        self.empty_log()

    def empty_log(self):
        for store in (self.default, self.europe):
            emptying = Batch()
            emptying.delete_range(b"\xfe", b"\xff")
            store.commit(emptying)

    def open_scan(self):
        snapshot = self.database.transactions.strong_snapshot()
        query = self.database.engine.prepare("SELECT * FROM Part", catalog_for(snapshot.layout, "us-east4"))
        return run_query(query, [], snapshot, Ledger("us-east4"))

    def query(self, sql, *values, snapshot=None):
        snapshot = snapshot or self.database.transactions.strong_snapshot()
        catalog = catalog_for(snapshot.layout, "us-east4", statistics=self.database.statistics.edition())
        query = self.database.engine.prepare(sql, catalog, {"p": INT64})
        return [row for batch in run_query(query, values, snapshot, Ledger("us-east4")) for row in batch]


@on_fiber
def test_a_sieve_drops_no_row_that_the_filter_keeps():
    depot, select = Depot(), "SELECT box, n FROM Part@{FORCE_INDEX=_BASE_TABLE} WHERE "
    cases = [("weight IS NULL OR weight = 255", (), lambda weight: weight in (None, 255))]
    cases += [("weight IN (-1, 128) AND n >= 0", (), lambda weight: weight in (-1, 128))]
    for bound in WEIGHTS[1::2]:
        cases += [("weight >= @p", [bound], lambda weight, bound=bound: weight is not None and weight >= bound)]
        cases += [("weight < @p", [bound], lambda weight, bound=bound: weight is not None and weight < bound)]
    for condition, values, passes in cases:
        expected = [row[:2] for row in depot.rows if passes(row[2])]
        assert depot.query(select + condition, *values) == expected, (condition, values)


@on_fiber
def test_many_ranges_are_read_at_once_and_as_of_their_snapshot():
    depot, wanted = Depot(), range(0, 500, 7)
    listed = ", ".join(map(str, wanted))
    by_box = f"SELECT * FROM Part WHERE box IN ({listed}) ORDER BY box, n"
    by_bin = f"SELECT * FROM Part@{{FORCE_INDEX=ByBin}} WHERE bin IN ({listed}) ORDER BY bin DESC, box, n"

    def check(snapshot=None):
        assert depot.query(by_box, snapshot=snapshot) == [row for row in depot.rows if row[0] in wanted]
        in_bins = sorted((row for row in depot.rows if row[3] in wanted), key=lambda row: -row[3])
        assert depot.query(by_bin, snapshot=snapshot) == in_bins

    before = depot.default.records_read
    check()
    assert depot.default.records_read == before

    at = next(at for at, row in enumerate(depot.rows) if row[0] == wanted[-1])
    for note in ("recent", "large" * 300):
        earlier = depot.database.transactions.strong_snapshot()
        changed = (*depot.rows[at][:3], wanted[1], note)
        depot.put(changed, table="Part")
        check(earlier)
        depot.rows[at] = changed
        check()
        depot.empty_log()
        check()


@on_fiber
def test_a_sieve_does_not_make_a_subquery_scan_again_for_each_outer_row():
    depot = Depot()
    before = depot.default.records_read
    found = depot.query("SELECT (SELECT COUNT(*) FROM Part WHERE weight = w) FROM UNNEST([0, 127, 128, 255, 256]) w")
    assert found == [(sum(row[2] == weight for row in depot.rows),) for weight in (0, 127, 128, 255, 256)]
    assert depot.default.records_read - before <= len(depot.rows)


@on_fiber
def test_a_long_scan_yields_nothing_more_once_its_snapshot_has_expired():
    depot = Depot()
    batches = depot.open_scan()
    next(batches)
    next(batches)
    depot.put(*[(*row[:4], "later") for row in depot.rows], table="Part")
    depot.clock.advance(2 * 3600)
    depot.database.reclaim()
    depot.empty_log()
    with pytest.raises(FailedPrecondition, match="version_retention_period"):
        next(batches)


@pytest.mark.parametrize(
    ("sql", "passes"),
    [
        ("SELECT * FROM Pet", lambda id_: True),
        ("SELECT * FROM Pet@{FORCE_INDEX=_BASE_TABLE} WHERE kind < 50", lambda id_: id_ % 100 < 50),
        ("SELECT * FROM Pet WHERE home IN ('default', 'eu') AND id IN (3, 4, 10, 9999)", {3, 4, 10}.__contains__),
        ("SELECT * FROM Pet@{FORCE_INDEX=ByKind} WHERE kind IN (1, 2)", lambda id_: id_ % 100 in (1, 2)),
    ],
)
@on_fiber
def test_each_placement_is_read_in_bulk(sql, passes):
    depot = Depot()
    depot.ddl(
        "ALTER DATABASE d SET OPTIONS (auto_managed_root_placement_table_name = 'Places')",
        "ALTER TABLE Pet ADD COLUMN kind INT64",
        "CREATE INDEX ByKind ON Pet (home, kind), INTERLEAVE IN Places",
    )
    pets = [(["default", "eu"][id_ % 2], id_, f"pet {id_}", id_ % 100) for id_ in range(6000)]
    depot.put(*pets)
    depot.database.statistics.settle()
    depot.empty_log()
    before, expected = depot.europe.records_read, [pet for pet in pets if passes(pet[1])]
    assert sorted(depot.query(sql)) == sorted(expected)
    assert depot.europe.records_read - before < sum(pet[0] == "eu" for pet in expected)
    assert depot.query(sql + " ORDER BY home DESC, id") == sorted(expected, key=lambda pet: pet[0], reverse=True)


@pytest.mark.parametrize("isolation", [Isolation.SERIALIZABLE, Isolation.SERIALIZABLE_OPTIMISTIC])
@on_fiber
def test_a_long_scan_in_a_transaction_claims_even_the_rows_that_its_sieve_drops(isolation):
    depot = Depot()
    transaction = ReadWrite(depot.database.transactions._shared, (1 << 62, 0), isolation)
    before = depot.default.records_read
    found = depot.query("SELECT box, n FROM Part WHERE weight = 255", snapshot=transaction)
    assert found == [row[:2] for row in depot.rows if row[2] == 255]
    assert depot.default.records_read - before < len(depot.rows)

    dropped = next(row for row in depot.rows[len(depot.rows) // 2 :] if row[2] == 0)
    depot.put((*dropped[:2], 255), table="Part")
    with pytest.raises(Aborted):
        transaction.commit(lambda layout: [], Ledger("us-east4"))


@on_fiber
def test_a_long_scan_does_not_end_as_if_whole_once_its_database_is_dropped():
    depot = Depot()
    batches = depot.open_scan()
    next(batches)
    depot.database.close()
    with pytest.raises(NotFound, match="Database not found"):
        list(batches)
