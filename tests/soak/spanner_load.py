"""Spanner's share of the load, on the simulation's database: accounts in three partitions, with a global index.

Money moves only within a branch, so each branch's accounts add up to nothing, and each account to its postings.
"""

from collections import Counter
from itertools import count

from placemat.rpc.services import DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN
from placemat.runtime.errors import Aborted
from tests.simulation import spanner_work
from tests.simulation.spanner_work import DATABASE, HOMES, INSTANCE, PROJECT, commit, read, write
from tests.soak.callers import role

BRANCH_SIZE = 8

_BRANCHES = 100
_ACCOUNTS = range(_BRANCHES * BRANCH_SIZE)
_NOTES = 1000
_DAY_SECONDS = 24 * 3600
_SCHEMA = [
    "ALTER DATABASE ledger SET OPTIONS (version_retention_period = '2d')",
    "CREATE TABLE Tally (id INT64 NOT NULL, n INT64) PRIMARY KEY (id)",
    """CREATE TABLE Note (id INT64 NOT NULL, body STRING(MAX), seen TIMESTAMP OPTIONS (allow_commit_timestamp = true))
       PRIMARY KEY (id), ROW DELETION POLICY (OLDER_THAN(seen, INTERVAL 3 DAY))""",
    "CREATE CHANGE STREAM Jottings FOR Note OPTIONS (retention_period = '1d')",
]
_BOOKS = """
    SELECT a.cents, (SELECT COALESCE(SUM(p.cents), 0) FROM Posting p WHERE p.id = a.id)
    FROM Account a WHERE a.id >= @low AND a.id < @high
"""


class Spanner:
    def __init__(self, caller, server):
        self._server = server
        self._numbers = count()
        self._tallies = Counter()
        self.session = spanner_work.set_up(caller)
        _change_schema(caller, *_SCHEMA)
        accounts = write("insert_or_update", "Account", "id cents home", *[(n, 0, HOMES[n % 3]) for n in _ACCOUNTS])
        commit(caller, self.session, accounts, write("insert", "Tally", "id n", *[(n, 0) for n in range(50)]))

    def verify(self, caller):
        _check_books(caller, self.session, 0, len(_ACCOUNTS))
        assert +Counter(dict(read(caller, self.session, "Tally", "id n"))) == self._tallies, "An update was lost."

    def renew_session(self, caller):
        """The old one is left to expire."""
        earliest_seconds = self._server.now_seconds()
        session = caller.call(SPANNER, "CreateSession", database=DATABASE, session={"multiplexed": True})
        assert session.create_time.seconds >= earliest_seconds, "The server's clock has not been moved."
        self.session = session.name

    def begin(self, caller, **options):
        session = self.session
        return session, caller.call(SPANNER, "BeginTransaction", session=session, options=options).id

    @role(32, 2, Aborted)
    def transfer(self, caller, random):
        low, slot, cents = _branch(random), random.randrange(4), random.randrange(1, 100)
        changes = dict(zip(random.sample(range(low, low + BRANCH_SIZE), 2), (cents, -cents), strict=True))
        isolation = random.choice(["SERIALIZABLE", "SERIALIZABLE", "REPEATABLE_READ"])
        session, transaction = self.begin(caller, read_write={}, isolation_level=isolation)
        balances = read(caller, session, "Account", "id cents", *changes, transaction=transaction)
        sql = "SELECT id, cents FROM Posting WHERE id IN (@a, @b) AND transfer = @slot"
        bound = dict(zip("ab", changes, strict=True), slot=slot)
        posted = dict(query(caller, session, sql, {"id": transaction}, **bound))
        postings = [(n, slot, posted.get(n, 0) + change) for n, change in changes.items()]
        mutations = (
            write("update", "Account", "id cents", *[(n, held + changes[n]) for n, held in balances]),
            write("insert_or_update", "Posting", "id transfer cents", *postings),
        )
        commit(caller, session, *mutations, transaction=transaction)

    @role(8, 2, Aborted)
    def tally_by_dml(self, caller, random):
        tally = random.randrange(50)
        session, transaction = self.begin(caller, read_write={})
        statements = [
            {"sql": f"UPDATE Tally SET n = n + 1 WHERE id = {tally}"},
            {"sql": f"DELETE FROM Note WHERE id = {random.randrange(_NOTES)}"},
        ]
        fields = {"session": session, "transaction": {"id": transaction}, "seqno": 1}
        status = caller.call(SPANNER, "ExecuteBatchDml", statements=statements, **fields).status
        assert status.code in (0, Aborted.code), status
        commit(caller, session, transaction=transaction)
        self._tallies[tally] += 1

    @role(6, 2)
    def move_account(self, caller, random):
        home = random.choice(_ACCOUNTS), random.choice(HOMES)
        commit(caller, self.session, write("update", "Account", "id home", home))

    @role(12, 1)
    def write_note(self, caller, random):
        note = random.randrange(_NOTES), random.randbytes(50).hex(), "spanner.commit_timestamp()"
        commit(
            caller, self.session, write(random.choice(["replace", "insert_or_update"]), "Note", "id body seen", note)
        )

    @role(16, 1)
    def read_accounts(self, caller, random):
        found = read(caller, self.session, "Account", "id cents home", *random.sample(_ACCOUNTS, 2))
        assert len(found) == 2, "An account is missing."

    @role(12, 2)
    def audit_branch(self, caller, random):
        bound = random.choice([{"strong": True}, {"exact_staleness": {"nanos": 1_000_000}}])
        (session, snapshot), low = self.begin(caller, read_only=bound), _branch(random)
        _check_books(caller, session, low, low + BRANCH_SIZE, {"id": snapshot})

    @role(8, 2)
    def run_a_new_query(self, caller, random):
        number, low = next(self._numbers), _branch(random)
        sql = random.choice(
            [
                f"SELECT id FROM Account@{{FORCE_INDEX=ByCents}} WHERE cents >= {number % 99} LIMIT 10",
                f"SELECT COUNT(*) AS n{number} FROM Account WHERE id BETWEEN {low} AND {low + 40} GROUP BY home",
                f"SELECT id FROM Note WHERE id > {low} AND NOT REGEXP_CONTAINS(body, '^{number}') LIMIT 5",
            ]
        )
        query(caller, self.session, sql)

    @role(4, 2)
    def churn_sessions(self, caller, random):
        """One in three is left to expire."""
        kept, *sessions = caller.call(SPANNER, "BatchCreateSessions", database=DATABASE, session_count=3).session
        read(caller, kept.name, "Tally", "n", 0)
        for session in sessions:
            caller.call(SPANNER, "BeginTransaction", session=session.name, options={"read_write": {}})
            caller.call(SPANNER, "DeleteSession", name=session.name)

    @role(1, 10, Aborted)
    def run_partitioned_dml(self, caller, random):
        session, transaction = self.begin(caller, partitioned_dml={})
        sql = f"UPDATE Note SET body = 'cleared' WHERE MOD(id, 50) = {random.randrange(50)}"
        caller.call(SPANNER, "ExecuteSql", session=session, transaction={"id": transaction}, sql=sql, seqno=1)

    @role(1, 2)
    def follow_changes(self, caller, random):
        start = f"TIMESTAMP_MICROS({commit(caller, self.session, write('replace', 'Note', 'id', (0,)))})"
        fields = {"session": self.session}
        sql = f"SELECT ChangeRecord FROM READ_Jottings({start}, NULL, NULL, 100)"
        [records] = [
            value for part in caller.stream(SPANNER, "ExecuteStreamingSql", sql=sql, **fields) for value in part.values
        ]
        [[_, _, [[_, _, [[token, _]]]]]] = records.list_value
        sql = f"SELECT ChangeRecord FROM READ_Jottings({start}, NULL, '{token}', 100)"
        for _ in zip(range(5), caller.stream(SPANNER, "ExecuteStreamingSql", sql=sql, **fields), strict=False):
            pass

    @role(1, 10)
    def change_schema(self, caller, random):
        name = f"Brief{next(self._numbers)}"
        made_and_dropped = [
            (f"CREATE INDEX {name} ON Posting (cents)", f"DROP INDEX {name}"),
            (f"CREATE INDEX {name} ON Note (body)", f"DROP INDEX {name}"),
            (f"ALTER TABLE Tally ADD COLUMN {name} INT64 DEFAULT (7)", f"ALTER TABLE Tally DROP COLUMN {name}"),
            (f"CREATE TABLE {name} (id INT64) PRIMARY KEY (id)", f"DROP TABLE {name}"),
        ]
        for statement in random.choice(made_and_dropped):
            _change_schema(caller, statement)

    @role(1, 6)
    def use_a_database_briefly(self, caller, random):
        name = f"brief{next(self._numbers)}"
        instance = random.choice([INSTANCE, f"{PROJECT}/instances/{name}"])
        if instance != INSTANCE:
            spanner_work.create_instance(caller, name)
        fields = {"create_statement": f"CREATE DATABASE {name}", "extra_statements": [_SCHEMA[1]]}
        caller.complete(DATABASE_ADMIN, "CreateDatabase", parent=instance, **fields)
        session = caller.call(SPANNER, "CreateSession", database=f"{instance}/databases/{name}").name
        commit(caller, session, write("insert", "Tally", "id n", *[(n, 1) for n in range(100)]))
        assert query(caller, session, "SELECT SUM(n) FROM Tally") == [(100,)]
        if instance == INSTANCE:
            caller.call(DATABASE_ADMIN, "DropDatabase", database=f"{instance}/databases/{name}")
        else:
            caller.call(SPANNER_INSTANCE_ADMIN, "DeleteInstance", name=instance)

    @role(1, 30)
    def back_up_and_restore(self, caller, random):
        """The backup is left to expire."""
        name = f"copy{next(self._numbers)}"
        backup = {"database": DATABASE, "expire_time": {"seconds": self._server.now_seconds() + 5 * _DAY_SECONDS}}
        caller.complete(DATABASE_ADMIN, "CreateBackup", parent=INSTANCE, backup_id=name, backup=backup)
        fields = {"database_id": name, "backup": f"{INSTANCE}/backups/{name}"}
        caller.complete(DATABASE_ADMIN, "RestoreDatabase", parent=INSTANCE, **fields)
        session = caller.call(SPANNER, "CreateSession", database=f"{INSTANCE}/databases/{name}").name
        _check_books(caller, session, 0, len(_ACCOUNTS))
        caller.call(DATABASE_ADMIN, "DropDatabase", database=f"{INSTANCE}/databases/{name}")


def query(caller, session, sql, transaction=None, **integers):
    """Return the rows of a query whose columns are all integers."""
    fields = {
        "params": {name: str(value) for name, value in integers.items()},
        "param_types": {name: {"code": "INT64"} for name in integers},
    }
    rows = caller.call(SPANNER, "ExecuteSql", session=session, sql=sql, transaction=transaction, **fields).rows
    return [tuple(map(int, row)) for row in rows]


def _branch(random):
    return random.randrange(_BRANCHES) * BRANCH_SIZE


def _check_books(caller, session, low, high, transaction=None):
    books = query(caller, session, _BOOKS, transaction, low=low, high=high)
    assert len(books) == high - low, "An account is missing, or is in two partitions."
    assert all(held == posted for held, posted in books), "An account differs from its postings."
    assert sum(held for held, _ in books) == 0, "Half of a transfer was applied."


def _change_schema(caller, *statements):
    caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=statements)
