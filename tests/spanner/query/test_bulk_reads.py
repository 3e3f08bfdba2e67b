"""A large table's scans drop rows before decoding them, and its lookups read many ranges at once."""

from random import Random

import pytest

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.query.statements import run_query
from placemat.spanner.query.tables import catalog_for
from placemat.sql.types import INT64, INT64_MAX, INT64_MIN
from placemat.storage.store import Batch
from tests.harness import on_fiber
from tests.spanner.rig import Rig

WEIGHTS = [None, INT64_MIN, -70_000, -200, -1, 0, 127, 128, 255, 256, 65_535, 65_536, 1 << 32, INT64_MAX]
BOXES = 1000


class Depot(Rig):
    def __init__(self):
        super().__init__()
        for method in ("scan_joined", "join_ranges"):
            setattr(self.default, method, getattr(self.default._store, method))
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
        emptying = Batch()
        emptying.delete_range(b"\xfe", b"\xff")
        self.default.commit(emptying)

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
    snapshot = depot.database.transactions.strong_snapshot()
    query = depot.database.engine.prepare("SELECT * FROM Part", catalog_for(snapshot.layout, "us-east4"))
    batches = run_query(query, [], snapshot, Ledger("us-east4"))
    next(batches)
    next(batches)
    depot.put(*[(*row[:4], "later") for row in depot.rows], table="Part")
    depot.clock.advance(2 * 3600)
    depot.database.reclaim()
    depot.empty_log()
    with pytest.raises(FailedPrecondition, match="version_retention_period"):
        next(batches)
