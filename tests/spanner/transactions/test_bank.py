"""Sixteen clients move money within and across partitions, while indexes are built and the server is killed."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import msgspec
import pytest

from tests.harness import ServerProcess
from tests.spanner.admin.clients import Admin
from tests.spanner.world import (
    MANAGED_ROOT,
    OPTIMISTIC,
    PLACEMENTS,
    READ_WRITE,
    REPEATABLE_READ,
    Caller,
    World,
    mutation,
)

ACCOUNTS, CLIENTS, OPENING_CENTS = 2500, 16, 100
BUSY_ACCOUNTS = range(0, ACCOUNTS, 61)
HOMES = ["default", "eu", "apac"]
SCHEMA = [
    *PLACEMENTS,
    MANAGED_ROOT,
    "CREATE TABLE Account (id INT64 NOT NULL, cents INT64, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)",
    """CREATE TABLE Payment (id INT64 NOT NULL, n INT64 NOT NULL, payee INT64, cents INT64)
       PRIMARY KEY (id, n), INTERLEAVE IN PARENT Account""",
]
INDEXES = {
    "Global": "(cents)",
    "Remote": "(home, cents), INTERLEAVE IN Places",
    "Storing": "(id DESC) STORING (cents)",
    "Late": "(cents DESC, home)",
}


class Bank:
    def __init__(self):
        self.acknowledged = set()
        self.numbers = itertools.count()
        self.progress = threading.Semaphore(0)

    def serve(self, caller, choose):
        """Make payments until the server dies."""
        while True:
            try:
                self.pay(caller, choose)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.ABORTED:
                    return error.code().name

    def pay(self, caller, choose):
        (payer, payee), cents, number = choose.sample(BUSY_ACCOUNTS, 2), choose.randint(1, 9), next(self.numbers)
        transaction = caller.begin(choose.choice([READ_WRITE, READ_WRITE, OPTIMISTIC, REPEATABLE_READ]))
        caller.sql("UPDATE Account SET cents = cents - @c WHERE id = @id", transaction, {"c": cents, "id": payer})
        ((balance, home),) = caller.read("Account", "cents home", [payee], transaction=transaction).rows
        home = choose.choice([home, home, home, *HOMES])
        credit = mutation("update", "Account", "id cents home", (payee, balance + cents, home))
        record = mutation("insert", "Payment", "id n payee cents", (payer, number, payee, cents))
        caller.commit(credit, record, transaction=transaction)
        self.acknowledged.add(number)
        self.progress.release()

    def audit(self, caller, indexes):
        acknowledged, snapshot = set(self.acknowledged), caller.begin({"read_only": {}})
        for path in ["_base_table", *indexes]:
            totals = caller.sql(f"SELECT COUNT(*), SUM(cents) FROM Account@{{force_index={path}}}", snapshot)
            assert totals.rows == [(ACCOUNTS, ACCOUNTS * OPENING_CENTS)]
        payments = caller.read("Payment", "id n payee cents", transaction=snapshot).rows
        assert acknowledged <= {number for _, number, _, _ in payments}
        expected = dict.fromkeys(BUSY_ACCOUNTS, OPENING_CENTS)
        for payer, _, payee, cents in payments:
            expected[payer] -= cents
            expected[payee] += cents
        keys = [[account] for account in BUSY_ACCOUNTS]
        assert dict(caller.read("Account", "id cents", *keys, transaction=snapshot).rows) == expected


def test_totals_hold_in_every_snapshot(tmp_path, monkeypatch):
    bank, database, built, unbuilt = Bank(), None, [], list(INDEXES)

    def build(admin):
        index = unbuilt.pop(0)
        return index, admin.migrate(database, f"CREATE INDEX {index} ON Account {INDEXES[index]}")

    for life in range(3):
        (tmp_path / "ready.json").unlink(missing_ok=True)
        with ThreadPoolExecutor(CLIENTS + 1) as pool, ServerProcess(tmp_path) as process:
            monkeypatch.setenv("SPANNER_EMULATOR_HOST", process.address)
            database = database or World().database(*SCHEMA)
            caller, admin = Caller(process.address, database.name), Admin()
            if life == 0:
                rows = [(n, OPENING_CENTS, HOMES[n % 3]) for n in range(ACCOUNTS)]
                caller.commit(mutation("insert", "Account", "id cents home", *rows))
            # This waits for the build that the kill interrupted, if that had been accepted.
            admin.migrate(database, f"CREATE TABLE Life{life} (id INT64 PRIMARY KEY)").result()
            built = [index for index in INDEXES if f"CREATE INDEX {index} ON Account" in admin.ddl(database)]
            bank.audit(caller, built)
            with grpc.insecure_channel(process.address) as channel:
                answers = msgspec.json.decode(channel.unary_unary("/placemat.Control/Check")(b"{}"))
            assert [each["differences"] for reports in answers for each in reports] == [[]] * (4 + life + len(built))
            if not unbuilt:
                break
            clients = [
                pool.submit(bank.serve, Caller(process.address, database.name), random.Random(life * CLIENTS + n))
                for n in range(CLIENTS)
            ]
            index, operation = build(admin)
            while not operation.done():
                bank.audit(caller, built)
            operation.result()
            bank.progress = threading.Semaphore(0)
            for _ in range(2):
                assert all(bank.progress.acquire(timeout=20) for _ in range(20))
                bank.audit(caller, [*built, index])
            statement = f"CREATE INDEX {unbuilt[0]} ON Account {INDEXES[unbuilt.pop(0)]}"
            request = {"database": database.name, "statements": [statement]}
            pool.submit(admin.databases.update_database_ddl, request, retry=None)
            bank.progress = threading.Semaphore(0)
            assert all(bank.progress.acquire(timeout=20) for _ in range(5))
            process.kill()
            assert [client.result() for client in clients] == ["UNAVAILABLE"] * CLIENTS
    assert len(built) >= 2


@pytest.mark.parametrize("options", [READ_WRITE, OPTIMISTIC, REPEATABLE_READ])
def test_clients_with_ranges_and_index_entries_of_their_own_are_never_aborted(server, world, options):
    """A `Caller` does not retry, so any abort fails the test."""
    by_cents = "CREATE UNIQUE INDEX ByCents ON Account (cents)"
    name = world.database(*SCHEMA, by_cents, f"CREATE INDEX Remote ON Account {INDEXES['Remote']}").name

    def serve(client):
        caller, low = Caller(server.address, name), client * 1000
        for step in range(3):
            transaction, bounds = caller.begin(options), {"low": low, "high": low + 999}
            for path, column in (("_base_table", "id"), ("ByCents", "cents")):
                sql = f"SELECT COUNT(*) FROM Account@{{force_index={path}}} WHERE {column} BETWEEN @low AND @high"
                assert caller.sql(sql, transaction, bounds).rows == [(step,)]
            moves = [(low + n, low + 10 * step + n, HOMES[(step + n) % 3]) for n in range(step + 1)]
            caller.commit(mutation("insert_or_update", "Account", "id cents home", *moves), transaction=transaction)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(serve, range(CLIENTS)))
