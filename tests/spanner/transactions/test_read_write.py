"""Interleavings of read-write transactions, one call at a time."""

import datetime
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.cloud.spanner_v1 import COMMIT_TIMESTAMP, KeySet
from google.rpc.error_details_pb2 import RetryInfo

from tests.spanner.world import PLACEMENTS, READ_WRITE, Caller, failure, mutation, query, write

SCHEMA = [
    *PLACEMENTS,
    """CREATE TABLE Account (id INT64 NOT NULL, cents INT64, note STRING(MAX), iban STRING(MAX),
       home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)""",
    "CREATE UNIQUE NULL_FILTERED INDEX ByIban ON Account (iban)",
    "CREATE TABLE Log (id INT64, at_ TIMESTAMP OPTIONS (allow_commit_timestamp = true)) PRIMARY KEY (id, at_)",
]
HOMES = ["default", "eu", "apac"]


@pytest.fixture
def bank(world):
    database = world.database(*SCHEMA)
    write(database, "insert", "Account", "id cents home", *[(n, 100, HOMES[n % 3]) for n in range(6)])
    return database


@pytest.fixture
def caller(server, bank):
    return Caller(server.address, bank.name)


def set_cents(account, cents):
    return mutation("update", "Account", "id cents", (account, cents))


def commits_after(caller, transaction, waiting):
    """Commit a transaction, and say whether a commit that was started before it had to come after it."""
    caller.sql("SELECT 1")
    return caller.commit(transaction=transaction).response.commit_timestamp < waiting.result().commit_timestamp


def test_the_older_wounds_the_younger_whose_retry_keeps_its_age(caller):
    older, younger, youngest = caller.begin(), caller.begin(), caller.begin()
    for transaction in (older, younger):
        caller.read("Account", "cents", [1], transaction=transaction)
    caller.commit(set_cents(1, 1), transaction=older)
    with pytest.raises(grpc.RpcError, match="an older one needed its locks") as aborted:
        caller.commit(set_cents(1, 2), transaction=younger)
    assert aborted.value.code() == grpc.StatusCode.ABORTED
    assert RetryInfo.FromString(dict(aborted.value.trailing_metadata())["google.rpc.retryinfo-bin"]).retry_delay.nanos

    caller.read("Account", "cents", [1], transaction=youngest)
    retry = caller.begin({"read_write": {"multiplexed_session_previous_transaction_id": younger}})
    caller.commit(set_cents(1, 2), transaction=retry)
    assert failure(caller.sql, "SELECT 1", youngest).startswith("ABORTED")


@pytest.mark.parametrize(
    ("sql", "conflicting"),
    [
        ("SELECT cents FROM Account WHERE id = 1", set_cents(1, 0)),
        ("SELECT 1 FROM Account WHERE id = 9", mutation("insert", "Account", "id home", (9, "apac"))),
        ("SELECT COUNT(*) FROM Account WHERE id > 4", mutation("insert", "Account", "id home", (9, "eu"))),
        ("SELECT id FROM Account WHERE iban = 'x'", mutation("update", "Account", "id iban", (1, "x"))),
        ("SELECT cents FROM Account WHERE id = 1", mutation("update", "Account", "id home", (1, "apac"))),
        (
            "SELECT 1 FROM Log WHERE id = 1 AND at_ > '2000-01-01' AND at_ < '2999-01-01'",
            mutation("insert", "Log", "id at_", (1, COMMIT_TIMESTAMP)),
        ),
    ],
    ids=["cell", "absent row", "range", "absent index entry", "move", "key with a commit timestamp"],
)
def test_a_younger_writer_waits_for_a_reader_and_holds_up_nobody_else(caller, sql, conflicting):
    reader = caller.begin()
    rows = caller.sql(sql, reader).rows
    waiting = caller.start_commit(conflicting)
    caller.commit(set_cents(2, 0))
    assert caller.sql(sql).rows == caller.sql(sql, reader).rows == rows
    assert commits_after(caller, reader, waiting)


def test_disjoint_transactions_commit_in_any_order(caller):
    statements = [
        "UPDATE Account SET cents = cents + 1 WHERE id = 1",
        "UPDATE Account SET note = 'other column' WHERE id = 1",
        "UPDATE Account SET iban = 'a' WHERE id = 1",
        "UPDATE Account SET cents = 0, iban = 'b' WHERE home = 'apac' AND id < 3",
        "UPDATE Account SET cents = 7 WHERE home = 'default'",
    ]
    transactions = [caller.begin() for _ in statements]
    for transaction, sql in zip(transactions, statements, strict=True):
        caller.sql(sql, transaction)
    for commit in [caller.start_commit(transaction=transaction) for transaction in reversed(transactions)]:
        commit.result()
    expected = [(7, None, None), (101, "other column", "a"), (0, None, "b")]
    assert caller.read("Account", "cents note iban", [0], [1], [2]).rows == expected


def test_blind_writers_of_one_cell_are_ordered_by_timestamp(caller):
    transactions = [caller.begin() for _ in range(8)]
    commits = [caller.start_commit(set_cents(1, n), transaction=each) for n, each in enumerate(transactions)]
    for cents, commit in enumerate(commits):
        then = {"single_use": {"read_only": {"read_timestamp": commit.result().commit_timestamp}}}
        assert caller.read("Account", "cents", [1], transaction=then).rows == [(cents,)]


def test_for_update_holds_off_readers(caller):
    first, second = caller.begin(), caller.begin()
    caller.sql("SELECT cents FROM Account WHERE id = 1 FOR UPDATE", first)
    waiting = caller.stubs.execute_sql.future(caller.sql_request("SELECT cents FROM Account WHERE id = 1", second))
    caller.sql("SELECT 1")
    caller.commit(set_cents(1, 5), transaction=first)
    assert list(waiting.result().rows[0]) == ["5"]
    caller.commit(transaction=second)


def test_for_update_leaves_the_other_columns_alone(caller):
    first, second = caller.begin(), caller.begin()
    caller.sql("SELECT id, cents FROM Account WHERE id = 1 FOR UPDATE", second)
    caller.sql("UPDATE Account SET note = 'x' WHERE id = 1", first)
    caller.commit(transaction=first)
    caller.commit(set_cents(1, 5), transaction=second)
    assert caller.read("Account", "cents note", [1]).rows == [(5, "x")]


@pytest.mark.parametrize(("order", "far", "near"), [("", 6, -3), ("DESC", -3, 6)])
def test_a_scan_under_limit_locks_only_as_far_as_it_has_read(caller, order, far, near):
    def new(account):
        return mutation("insert", "Account", "id home", (account, "default"))

    older, reader = caller.begin(), caller.begin()
    scan = f"SELECT id FROM Account WHERE home = 'default' AND id BETWEEN -9 AND 9 ORDER BY id {order} LIMIT 1"
    assert caller.sql(scan, reader).rows == [(3 if order else 0,)]
    caller.commit(new(far), transaction=older)
    assert commits_after(caller, reader, caller.start_commit(new(near)))


def test_rows_keyed_by_their_commit_timestamps_do_not_conflict(caller):
    transactions = [caller.begin(), caller.begin()]
    for transaction in transactions:
        caller.sql("INSERT Log (id, at_) VALUES (1, PENDING_COMMIT_TIMESTAMP())", transaction)
    times = [(caller.commit(transaction=each).response.commit_timestamp,) for each in transactions]
    assert caller.read("Log", "at_").rows == times


def test_a_younger_transaction_does_not_overtake_one_that_is_waiting(caller):
    oldest, writer, youngest = caller.begin(), caller.begin(), caller.begin()
    caller.read("Account", "cents", [1], transaction=oldest)
    waiting = caller.start_commit(set_cents(1, 5), transaction=writer)
    caller.sql("SELECT 1")
    behind = caller.stubs.execute_sql.future(caller.sql_request("SELECT cents FROM Account WHERE id = 1", youngest))
    assert commits_after(caller, oldest, waiting)
    assert list(behind.result().rows[0]) == ["5"]
    caller.commit(transaction=youngest)


def test_an_idle_transaction_is_aborted_only_when_someone_needs_its_locks(server, caller):
    idle, spared = caller.begin(), caller.begin()
    caller.read("Account", "cents", [1], transaction=idle)
    caller.read("Account", "cents", [2], transaction=spared)
    server.advance_clock(11)
    caller.commit(set_cents(1, 0))
    assert "idle" in failure(caller.commit, transaction=idle)
    caller.commit(set_cents(2, 0), transaction=spared)


def test_a_commit_that_gives_up_waiting_leaves_nothing(caller):
    reader, writer = caller.begin(), caller.begin()
    caller.read("Account", "cents", [1], transaction=reader)
    waiting = caller.start_commit(set_cents(0, 0), set_cents(1, 0), transaction=writer)
    caller.sql("SELECT 1")
    assert waiting.cancel()
    assert caller.read("Account", "cents", [0], transaction=caller.begin()).rows == [(100,)]
    # A client whose connection broke sends the commit again, and must be told to start over.
    assert failure(caller.commit, set_cents(0, 0), set_cents(1, 0), transaction=writer).startswith("ABORTED")


def test_a_commit_with_another_transactions_precommit_token_is_refused(caller):
    ours, theirs = caller.begin(), caller.begin()
    caller.sql("UPDATE Account SET cents = 1 WHERE id = 1", ours)
    request = caller.commit_request(transaction=ours)
    request.precommit_token = caller.sql("SELECT 1", theirs).response.precommit_token
    assert failure(caller.stubs.commit, request).startswith("FAILED_PRECONDITION: The precommit token")
    assert caller.read("Account", "cents", [1]).rows == [(100,)]


def test_a_commit_delay_over_half_a_second_is_refused(caller):
    request = caller.commit_request(set_cents(1, 1))
    request.max_commit_delay = datetime.timedelta(milliseconds=501)
    assert failure(caller.stubs.commit, request).startswith("INVALID_ARGUMENT: max_commit_delay")


def test_a_statement_stops_reading_once_it_is_over_the_mutation_limit(caller):
    numbers = "UNNEST(GENERATE_ARRAY(1, 10000))"
    endless = f"INSERT Log (id) SELECT a * 10000 + b FROM {numbers} AS a, {numbers} AS b"
    request = caller.sql_request(endless, caller.begin())
    assert "too many mutations" in failure(caller.stubs.execute_sql, request, timeout=30)


def test_inline_begin_and_precommit_tokens(caller):
    first = caller.sql("UPDATE Account SET cents = 1 WHERE id = 1", {"begin": READ_WRITE}).response
    transaction = first.metadata.transaction.id
    second = caller.read("Account", "cents", [1], transaction=transaction).response
    assert 0 < first.precommit_token.seq_num < second.precommit_token.seq_num
    assert "precommit_token" not in caller.commit(transaction=transaction).response
    assert "already been committed" in failure(caller.sql, "SELECT 1", transaction)

    # Nobody can end a transaction whose id was never sent, so its locks must go at once.
    assert failure(caller.sql, "SELECT DIV(cents, 0) FROM Account", {"begin": READ_WRITE}).startswith("OUT_OF_RANGE")
    caller.stubs.commit(caller.commit_request(set_cents(1, 2)), timeout=5)


def test_a_replayed_statement_runs_once(caller):
    transaction, add = caller.begin(), "UPDATE Account SET cents = cents + @n WHERE id = 1 THEN RETURN cents"
    assert [caller.sql(add, transaction, {"n": 1}, seqno=5).rows for _ in range(2)] == [[(101,)]] * 2
    assert "different request" in failure(caller.sql, add, transaction, {"n": 2}, seqno=5)
    assert "out of order" in failure(caller.sql, add, transaction, {"n": 2}, seqno=4)
    caller.sql(add, transaction, {"n": 1}, seqno=6, last_statement=True)
    assert "the last" in failure(caller.sql, "SELECT 1", transaction)
    assert caller.commit(transaction=transaction).response == caller.commit(transaction=transaction).response
    assert caller.read("Account", "cents", [1]).rows == [(102,)]


def test_a_schema_change_aborts_what_began_before_it(bank, caller):
    transaction = caller.begin()
    caller.sql("UPDATE Account SET note = 'x' WHERE id = 1", transaction)
    bank.update_ddl(["CREATE INDEX ByNote ON Account (note)"]).result()
    assert "schema changed" in failure(caller.commit, transaction=transaction)


def test_timestamp_bounds(server, caller):
    written = caller.commit(set_cents(1, 1)).response.commit_timestamp
    server.advance_clock(60)
    latest = caller.commit(set_cents(1, 2)).response.commit_timestamp

    def cents(**bound):
        options = {"single_use": {"read_only": {**bound, "return_read_timestamp": True}}}
        answer = caller.read("Account", "cents", [1], transaction=options)
        return answer.rows[0][0], answer.response.metadata.transaction.read_timestamp

    tick, half_a_minute = datetime.timedelta(microseconds=1), datetime.timedelta(seconds=30)
    assert cents(read_timestamp=written) == (1, written)
    assert cents(read_timestamp=written - tick)[0] == 100
    assert cents(exact_staleness=half_a_minute)[0] == 1
    for bound in ({"strong": True}, {"max_staleness": half_a_minute}, {"min_read_timestamp": latest}):
        assert cents(**bound) >= (2, latest)
    soon = cents(strong=True)[1] + datetime.timedelta(milliseconds=20)
    assert cents(read_timestamp=soon) == (2, soon)
    assert caller.commit(set_cents(1, 3)).response.commit_timestamp > soon
    assert failure(cents, exact_staleness=datetime.timedelta(hours=2)).startswith("FAILED_PRECONDITION")
    assert failure(cents, read_timestamp=latest + datetime.timedelta(hours=2)).startswith("DEADLINE_EXCEEDED")
    assert "single-use" in failure(caller.sql, "SELECT 1", {"begin": {"read_only": {"max_staleness": half_a_minute}}})
    assert failure(caller.commit, transaction=caller.begin({"read_only": {}})).startswith("FAILED_PRECONDITION")


def test_transfers_and_moves_across_partitions_keep_the_total_in_every_snapshot(bank):
    bank.update_ddl(["CREATE INDEX ByCents ON Account (cents)"]).result()

    def transfer(transaction, source, target, home):
        transaction.execute_update("UPDATE Account SET cents = cents - 7 WHERE id = @id", {"id": source})
        (cents,) = transaction.read("Account", ["cents"], KeySet(keys=[[target]])).one()
        transaction.update("Account", ["id", "cents", "home"], [(target, cents + 7, home)])

    def teller(seed):
        choose = random.Random(seed)
        moves = [choose.sample(range(6), 2) for _ in range(15)]
        for source, target in moves:
            bank.run_in_transaction(transfer, source, target, choose.choice(HOMES))
        return moves

    with ThreadPoolExecutor(5) as pool:
        tellers = [pool.submit(teller, seed) for seed in range(5)]
        while not all(each.done() for each in tellers):
            with bank.snapshot(multi_use=True) as snapshot:
                for path in ("_base_table", "ByCents"):
                    sql = f"SELECT SUM(cents), COUNT(*) FROM Account@{{force_index={path}}}"
                    assert list(snapshot.execute_sql(sql)) == [[600, 6]]
    moves = [move for each in tellers for move in each.result()]
    expected = [(100 + 7 * sum((n == target) - (n == source) for source, target in moves),) for n in range(6)]
    assert query(bank, "SELECT cents FROM Account ORDER BY id") == expected
