"""Spanner workloads. `workloads.py` says what each must offer."""

from contextlib import suppress

from placemat.rpc.messages import micros_of, protobuf
from placemat.rpc.services import DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, NotFound, StatusError
from tests.simulation.workloads import Possible

PROJECT = "projects/p"
INSTANCE = f"{PROJECT}/instances/bank"
DATABASE = f"{INSTANCE}/databases/ledger"
PARTITIONS = {"europe": "regional-europe-west1", "asia": "regional-asia-east1"}
HOMES = ["default", *PARTITIONS]
SCHEMA = [
    *(f"CREATE PLACEMENT {name} OPTIONS (instance_partition = '{name}')" for name in PARTITIONS),
    "CREATE TABLE Account (id INT64 NOT NULL, cents INT64, home STRING(MAX) NOT NULL PLACEMENT KEY) PRIMARY KEY (id)",
    """CREATE TABLE Posting (id INT64 NOT NULL, transfer INT64 NOT NULL, cents INT64) PRIMARY KEY (id, transfer),
       INTERLEAVE IN PARENT Account ON DELETE CASCADE""",
    "CREATE INDEX ByCents ON Account (cents)",
    "CREATE INDEX LocalByCents ON Posting (id, cents), INTERLEAVE IN Account",
]
ACCOUNTS = range(4)


def set_up(caller):
    """Return the name of a session."""
    create_instance(caller, "bank")
    for name, config in PARTITIONS.items():
        partition = {"config": f"{PROJECT}/instanceConfigs/{config}", "display_name": name, "node_count": 1}
        fields = {"instance_partition_id": name, "instance_partition": partition}
        caller.complete(SPANNER_INSTANCE_ADMIN, "CreateInstancePartition", parent=INSTANCE, **fields)
    fields = {"create_statement": "CREATE DATABASE ledger", "extra_statements": SCHEMA}
    caller.complete(DATABASE_ADMIN, "CreateDatabase", parent=INSTANCE, **fields)
    session = caller.call(SPANNER, "CreateSession", database=DATABASE, session={"multiplexed": True}).name
    commit(caller, session, write("insert", "Account", "id cents home", *[(n, 0, HOMES[n % 3]) for n in ACCOUNTS]))
    return session


def create_instance(caller, name):
    instance = {"config": f"{PROJECT}/instanceConfigs/nam3", "display_name": "Bank", "node_count": 1}
    caller.complete(SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, instance_id=name, instance=instance)


def write(kind, table, columns, *rows):
    return {kind: {"table": table, "columns": columns.split(), "values": [_listed(row) for row in rows]}}


def commit(caller, session, *mutations, transaction=None):
    where = {"transaction_id": transaction} if transaction else {"single_use_transaction": {"read_write": {}}}
    return micros_of(caller.call(SPANNER, "Commit", session=session, mutations=mutations, **where).commit_timestamp)


def read(caller, session, table, columns, *keys, transaction=None):
    key_set = {"keys": [_listed([key]) for key in keys]} if keys else {"all": True}
    fields = {"table": table, "columns": columns.split(), "key_set": key_set}
    rows = caller.call(SPANNER, "Read", session=session, transaction=transaction and {"id": transaction}, **fields).rows
    return [tuple(text if text in HOMES else int(text) for text in row) for row in rows]


class _Workload:
    callers = 1

    def __init__(self, session, now_seconds):
        self.session = session
        self.expire_time = {"seconds": now_seconds + 30 * 24 * 3600}

    def begin(self, caller, **options):
        return caller.call(SPANNER, "BeginTransaction", session=self.session, options=options).id


class Transfers(_Workload):
    """Money moves between accounts in different partitions, and each account has a posting for each of its moves."""

    callers = 3

    def __init__(self, *setting):
        super().__init__(*setting)
        self.tried, self.acknowledged, self.last_micros = set(), set(), 0

    def step(self, caller, random):
        if random.random() < 0.25:
            self._audit(caller)
            return
        number, cents, earlier_micros = random.getrandbits(40), random.randrange(1, 100), self.last_micros
        changes = dict(zip(random.sample(ACCOUNTS, 2), (cents, -cents), strict=True))
        transaction = self.begin(
            caller, read_write={}, isolation_level=random.choice(["SERIALIZABLE", "REPEATABLE_READ"])
        )
        try:
            balances = read(caller, self.session, "Account", "id cents", *changes, transaction=transaction)
        except StatusError:
            caller.call(SPANNER, "Rollback", session=self.session, transaction_id=transaction)
            raise
        assert len(balances) == 2, "An account is missing."
        updates = write("update", "Account", "id cents", *[(n, held + changes[n]) for n, held in balances])
        postings = write("insert", "Posting", "id transfer cents", *[(n, number, changes[n]) for n in changes])
        self.tried.add(number)
        micros = commit(caller, self.session, updates, postings, transaction=transaction)
        assert micros > earlier_micros, "A commit's timestamp is before that of one that had finished."
        self.acknowledged.add(number)
        self.last_micros = max(self.last_micros, micros)

    def verify(self, caller):
        self.acknowledged = self._audit(caller)
        self.tried = set(self.acknowledged)

    def _audit(self, caller):
        acknowledged = set(self.acknowledged)
        snapshot = self.begin(caller, read_only={"strong": True})
        balances = read(caller, self.session, "Account", "id cents", transaction=snapshot)
        postings = read(caller, self.session, "Posting", "id transfer cents", transaction=snapshot)
        _check_books(balances, postings)
        found = {number for _, number, _ in postings}
        assert acknowledged <= found <= self.tried, "A transfer was lost, or one that was lost has come back."
        return found


class Moves(_Workload):
    """Accounts move to other partitions, with their postings."""

    def __init__(self, *setting):
        super().__init__(*setting)
        self.homes = [Possible(f"The home of account {n}", HOMES[n % 3]) for n in ACCOUNTS]

    def step(self, caller, random):
        account, home = random.choice(ACCOUNTS), random.choice(HOMES)
        with self.homes[account].changing(lambda _: home):
            commit(caller, self.session, write("update", "Account", "id home", (account, home)))

    def verify(self, caller):
        for account, home in read(caller, self.session, "Account", "id home"):
            self.homes[account].is_now(home)


class IndexBuilds(_Workload):
    """An index is built over the rows of all the partitions, and dropped."""

    def __init__(self, *setting):
        super().__init__(*setting)
        self.exists = Possible("The late index", False)

    def step(self, caller, random):
        creates = random.random() < 0.6
        statement = "CREATE INDEX Late ON Posting (cents)" if creates else "DROP INDEX Late"
        with suppress(AlreadyExists, NotFound, FailedPrecondition), self.exists.changing(lambda _: creates):
            caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=[statement])

    def verify(self, caller):
        statements = caller.call(DATABASE_ADMIN, "GetDatabaseDdl", database=DATABASE).statements
        self.exists.is_now(any("INDEX Late" in statement for statement in statements))


class Copies(_Workload):
    """The database is backed up and restored beside itself. Both are deleted again."""

    def step(self, caller, random):
        backup, copy = f"{INSTANCE}/backups/nightly", f"{INSTANCE}/databases/copy"
        with suppress(AlreadyExists, NotFound):
            if random.random() < 0.2:
                caller.call(DATABASE_ADMIN, "DropDatabase", database=copy)
                caller.call(DATABASE_ADMIN, "DeleteBackup", name=backup)
            elif random.random() < 0.5:
                fields = {"backup_id": "nightly", "backup": {"database": DATABASE, "expire_time": self.expire_time}}
                caller.call(DATABASE_ADMIN, "CreateBackup", parent=INSTANCE, **fields)
            else:
                caller.call(DATABASE_ADMIN, "RestoreDatabase", parent=INSTANCE, database_id="copy", backup=backup)

    def verify(self, caller):
        for database in caller.listing(DATABASE_ADMIN, "ListDatabases", "databases", parent=INSTANCE):
            if database.name != DATABASE:
                session = caller.call(SPANNER, "CreateSession", database=database.name).name
                _check_books(
                    read(caller, session, "Account", "id cents"), read(caller, session, "Posting", "id transfer cents")
                )


WORKLOADS = [Transfers, Moves, IndexBuilds, Copies]


def _check_books(balances, postings):
    assert sum(cents for _, cents in balances) == 0, "Half of a transfer was applied."
    posted = [(n, sum(cents for account, _, cents in postings if account == n)) for n in ACCOUNTS]
    assert sorted(balances) == posted, "Half of a transfer was applied."


def _listed(values):
    return protobuf.ListValue(values=[{"string_value": str(value)} for value in values])
