"""Repeatable read and optimistic locking, one call at a time."""

import pytest
from google.cloud.spanner_v1 import TransactionOptions

from placemat.spanner.transactions import history
from tests.spanner.world import (
    OPTIMISTIC,
    READ_WRITE,
    REPEATABLE_READ,
    REPEATABLE_READ_PESSIMISTIC,
    Caller,
    deletion,
    failure,
    mutation,
    query,
    write,
)

FROM_SNAPSHOT = [OPTIMISTIC, REPEATABLE_READ, REPEATABLE_READ_PESSIMISTIC]


@pytest.fixture
def rota(world):
    database = world.database(
        "CREATE TABLE Nurse (id INT64 NOT NULL, shifts INT64, ward STRING(9), badge INT64) PRIMARY KEY (id)",
        "CREATE UNIQUE NULL_FILTERED INDEX ByBadge ON Nurse (badge)",
    )
    write(database, "insert", "Nurse", "id shifts", (1, 1), (2, 1))
    return database


@pytest.fixture
def caller(server, rota):
    return Caller(server.address, rota.name)


def set_(column, nurse, value):
    return mutation("insert_or_update", "Nurse", f"id {column}", (nurse, value))


def commits(caller, transaction, *mutations):
    """Whether a transaction commits, rather than being aborted."""
    error = caller.start_commit(*mutations, transaction=transaction).exception()
    assert error is None or error.code().name == "ABORTED"
    return error is None


@pytest.mark.parametrize("options", FROM_SNAPSHOT)
def test_the_first_read_fixes_the_snapshot_and_holds_up_no_writer(caller, options):
    transaction, everyone = caller.begin(options), "SELECT id, shifts FROM Nurse"
    caller.commit(set_("shifts", 1, 2))
    assert caller.sql(everyone, transaction).rows == [(1, 2), (2, 1)]
    caller.commit(set_("shifts", 1, 3), deletion("Nurse", [2]), set_("shifts", 3, 3))
    caller.sql("INSERT Nurse (id, shifts) VALUES (4, 4)", transaction)
    assert caller.sql(everyone, transaction).rows == [(1, 2), (2, 1), (4, 4)]
    assert commits(caller, transaction) == (options is not OPTIMISTIC)


@pytest.mark.parametrize(
    ("options", "suffix", "allowed"),
    [(REPEATABLE_READ, "", True), (REPEATABLE_READ, "FOR UPDATE", False), (OPTIMISTIC, "", False)],
)
def test_write_skew(caller, options, suffix, allowed):
    first, second = caller.begin(options), caller.begin(options)
    for transaction in (first, second):
        assert caller.sql(f"SELECT shifts FROM Nurse {suffix}", transaction).rows == [(1,), (1,)]
    assert commits(caller, first, set_("shifts", 1, 0))
    assert commits(caller, second, set_("shifts", 2, 0)) == allowed


@pytest.mark.parametrize("options", FROM_SNAPSHOT)
@pytest.mark.parametrize(
    ("ours", "theirs", "allowed"),
    [
        (set_("shifts", 1, 5), set_("shifts", 1, 6), False),
        (set_("shifts", 1, 5), set_("shifts", 1, 1), False),
        (set_("shifts", 1, 5), deletion("Nurse", [1]), False),
        (set_("badge", 1, 7), set_("badge", 2, 7), False),
        (mutation("insert", "Nurse", "id", [3]), set_("ward", 3, "a"), False),
        (mutation("update", "Nurse", "id ward", [3, "b"]), set_("ward", 3, "a"), False),
        (set_("shifts", 1, 5), set_("ward", 1, "a"), True),
        (set_("badge", 1, 7), set_("badge", 2, 8), True),
    ],
    ids=["cell", "same value", "delete", "unique", "insert", "unseen row", "other column", "other entry"],
)
def test_what_conflicts_with_a_commit_after_the_snapshot(caller, options, ours, theirs, allowed):
    transaction = caller.begin(options)
    caller.read("Nurse", "shifts", [1], transaction=transaction)
    caller.commit(theirs)
    assert commits(caller, transaction, ours) == allowed


def test_what_dml_has_read_is_validated_under_repeatable_read(caller):
    transaction = caller.begin(REPEATABLE_READ)
    caller.sql("UPDATE Nurse SET ward = 'a' WHERE shifts = 1", transaction)
    caller.commit(set_("shifts", 3, 1))
    assert not commits(caller, transaction)


def test_pessimistic_repeatable_read_queues_instead_of_aborting(caller):
    first, second = (caller.begin(REPEATABLE_READ_PESSIMISTIC) for _ in range(2))
    add = "UPDATE Nurse SET shifts = shifts + 1 WHERE id = 1"
    caller.sql(add, first)
    waiting = caller.stubs.execute_sql.future(caller.sql_request(add, second))
    caller.sql("SELECT 1")
    assert commits(caller, first)
    waiting.result()
    assert commits(caller, second)
    assert caller.read("Nurse", "shifts", [1]).rows == [(3,)]


@pytest.mark.parametrize("options", [READ_WRITE, *FROM_SNAPSHOT])
def test_disjoint_transactions_never_abort_each_other(caller, options):
    transactions = [caller.begin(options) for _ in range(6)]
    for n, transaction in enumerate(transactions, 1):
        caller.sql(f"SELECT shifts FROM Nurse WHERE id BETWEEN {n}0 AND {n}9 FOR UPDATE", transaction)
        caller.sql(f"INSERT Nurse (id, badge) VALUES ({n}1, {n})", transaction)
        caller.sql(f"UPDATE Nurse SET shifts = 1 WHERE badge = {n}", transaction)
    assert all(commits(caller, each, set_("ward", n * 10 + 2, "a")) for n, each in enumerate(transactions, 1))


def test_any_schema_change_aborts_a_transaction_that_has_a_snapshot(rota, caller):
    optimistic, locking = caller.begin(OPTIMISTIC), caller.begin()
    caller.read("Nurse", "ward", [2], transaction=optimistic)
    caller.sql("UPDATE Nurse SET shifts = 9 WHERE id = 1", locking)
    rota.update_ddl(["CREATE TABLE Ward (id INT64 PRIMARY KEY)"]).result()
    assert not commits(caller, optimistic)
    caller.sql("INSERT Ward (id) SELECT shifts FROM Nurse WHERE id = 1", locking)
    assert commits(caller, locking)
    assert query(rota, "SELECT id FROM Ward") == [(9,)]


def test_a_transaction_that_outlasts_the_remembered_writes_is_aborted(caller, monkeypatch):
    monkeypatch.setattr(history, "MAX_KEYS", 2)
    transaction = caller.begin(OPTIMISTIC)
    caller.read("Nurse", "shifts", [1], transaction=transaction)
    for nurse in (1, 7, 8):
        caller.commit(set_("shifts", nurse, 0))
    assert "too much has been written" in failure(caller.commit, transaction=transaction)


def test_the_client_retries_under_repeatable_read(rota):
    seen = []

    def add_shift(transaction):
        seen.append(transaction.execute_sql("SELECT shifts FROM Nurse WHERE id = 1").one()[0])
        if len(seen) == 1:
            write(rota, "update", "Nurse", "id shifts", (1, 10))
        transaction.update("Nurse", ["id", "shifts"], [(1, seen[-1] + 1)])

    rota.run_in_transaction(add_shift, isolation_level=TransactionOptions.IsolationLevel.REPEATABLE_READ)
    assert (seen, query(rota, "SELECT shifts FROM Nurse WHERE id = 1")) == ([1, 10], [(11,)])
