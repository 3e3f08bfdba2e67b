"""A query that is still being read sees its transaction as it was when the query began."""

import pytest

from placemat.geo.ledger import Ledger
from placemat.runtime.errors import Aborted, InvalidArgument
from placemat.spanner.query.statements import run_dml, run_query
from placemat.spanner.query.tables import catalog_for
from placemat.spanner.transactions.read_write import Isolation
from tests.harness import on_fiber
from tests.spanner.rig import Rig

BOATS = [(id_, ["default", "eu"][id_ % 2], id_ % 3) for id_ in range(12)]


class Harbour(Rig):
    def __init__(self, isolation):
        super().__init__()
        self.ddl(
            "CREATE TABLE Boat (id INT64 PRIMARY KEY, home STRING(MAX) NOT NULL PLACEMENT KEY, crew INT64)",
            "CREATE INDEX ByCrew ON Boat (crew)",
        )
        self.put(*BOATS, table="Boat")
        self.transaction = self.database.transactions.begin(isolation)

    def _prepared(self, sql):
        return self.database.engine.prepare(sql, catalog_for(self.transaction.layout, "us-east4"))

    def change(self, sql):
        with self.transaction:
            run_dml(self._prepared(sql), [], self.transaction, Ledger("us-east4"))

    def rows(self, sql):
        with self.transaction:
            for batch in run_query(self._prepared(sql), [], self.transaction, Ledger("us-east4")):
                yield from batch


@pytest.mark.parametrize("isolation", Isolation)
@pytest.mark.parametrize("source", ["Boat", "Boat@{FORCE_INDEX=ByCrew} WHERE crew IN (0, 1, 2, 3, 4)"])
@on_fiber
def test_changing_each_row_as_it_comes_meets_each_once(isolation, source):
    harbour, seen, select = Harbour(isolation), [], f"SELECT id, home, crew FROM {source}"
    harbour.change("UPDATE Boat SET crew = crew + 1 WHERE id < 6")
    before = [(id_, home, crew + (id_ < 6)) for id_, home, crew in BOATS]
    for row in harbour.rows(select):
        seen.append(row)
        harbour.change(f"UPDATE Boat SET home = IF(home = 'eu', 'default', 'eu'), crew = crew + 1 WHERE id = {row[0]}")
        harbour.change("UPDATE Boat SET crew = crew WHERE id = 5")
    assert sorted(seen) == before
    after = [(id_, "default" if home == "eu" else "eu", crew + 1) for id_, home, crew in before]
    assert sorted(harbour.rows(select)) == after


@on_fiber
def test_a_row_that_is_changed_again_and_again_keeps_no_history_that_nothing_can_see():
    harbour = Harbour(Isolation.SERIALIZABLE)
    for _ in range(5):
        harbour.change("UPDATE Boat SET crew = crew + 1 WHERE id = 0")
    edits = [edit for shard in harbour.transaction.edits.by_shard.values() for edit in shard.by_key.values()]
    assert max(edit.statement for edit in edits) == 5
    assert all(edit.earlier is None or edit.earlier.earlier is None for edit in edits)


@on_fiber
def test_a_commit_timestamp_that_is_written_later_does_not_end_a_query_of_its_column():
    harbour = Harbour(Isolation.SERIALIZABLE)
    harbour.ddl("ALTER TABLE Boat ADD COLUMN seen TIMESTAMP OPTIONS (allow_commit_timestamp = true)")
    rows = harbour.rows("SELECT seen FROM Boat WHERE id = 0 UNION ALL SELECT seen FROM Boat WHERE id = 1")
    assert next(rows) == (None,)
    harbour.change("UPDATE Boat SET seen = PENDING_COMMIT_TIMESTAMP() WHERE id = 1")
    assert list(rows) == [(None,)]
    with pytest.raises(InvalidArgument, match="pending commit timestamp"):
        next(harbour.rows("SELECT seen FROM Boat"))


@on_fiber
def test_no_statement_runs_under_a_schema_that_only_an_open_query_holds_on_to():
    harbour = Harbour(Isolation.SERIALIZABLE)
    rows = harbour.rows("SELECT id FROM Boat")
    next(rows)
    harbour.ddl("CREATE TABLE Buoy (id INT64 PRIMARY KEY)")
    with pytest.raises(Aborted, match="the schema changed"):
        harbour.change("INSERT Buoy (id) VALUES (1)")
    rows.close()
