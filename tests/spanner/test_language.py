"""Parts of GoogleSQL that need more than the engine, through Google's client."""

import pytest
from google.api_core import exceptions

from tests.spanner.world import query, read, update


def test_assert_rows_modified_counts_what_is_written(world):
    database = world.database("CREATE TABLE Peg (n INT64 NOT NULL) PRIMARY KEY (n)")
    assert update(database, "INSERT Peg (n) VALUES (1) ASSERT_ROWS_MODIFIED 1") == 1
    insert = "INSERT OR IGNORE Peg (n) VALUES (1), (2) ASSERT_ROWS_MODIFIED @rows"

    def fail_and_commit(transaction):
        list(transaction.execute_sql("SELECT 1"))
        with pytest.raises(exceptions.OutOfRange, match="expected 2 rows modified, but found 1"):
            transaction.execute_update(insert, params={"rows": 2})

    database.run_in_transaction(fail_and_commit)
    assert read(database, "Peg", "n") == [(1,)]
    assert update(database, insert, rows=1) == 1


def test_an_error_shows_its_line(world):
    with pytest.raises(exceptions.InvalidArgument, match=r"Unrecognized name: age \[at 1:8\]\nSELECT age\n {7}\^"):
        query(world.database(), "SELECT age")
