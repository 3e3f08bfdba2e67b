"""Spanner's data API, apart from SQL."""

import time
from collections.abc import Callable

from bench.parts.sweep.case import CONSTANT, LINEAR, case
from bench.parts.sweep.databases import COLUMNS, Database, keys_of, ranges_of, rows_of, wide_table
from bench.parts.sweep.site import Site, at_once, batches, expect, scattered
from placemat.rpc.services import DATABASE_ADMIN, SPANNER
from placemat.runtime.errors import Aborted

CALLS = 40
ALL = {"all": True}
INDEX = "CREATE INDEX by_grp ON t (grp)"
_STREAM = "CREATE CHANGE STREAM s FOR t"
_CHILDREN = {
    "interleaved": "CREATE TABLE c (id INT64 NOT NULL, k INT64 NOT NULL) PRIMARY KEY (id, k), "
    "INTERLEAVE IN PARENT t ON DELETE CASCADE",
    "foreign_key": "CREATE TABLE c (id INT64, k INT64 NOT NULL PRIMARY KEY, "
    "FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
}


def _deletion(key_set: object) -> dict[str, object]:
    return {"delete": {"table": "t", "key_set": key_set}}


@case(2000, "rows", LINEAR, CONSTANT, each={"random": scattered, "sequential": int}, postgres_too=True)
def load(site: Site, n: int, id_of: Callable[[int], int]) -> None:
    database = Database(site, INDEX)
    with site.measured(writes=True):
        database.fill(n, id_of=id_of)


@case(2000, "rows", LINEAR, CONSTANT)
def overwrite(site: Site, n: int) -> None:
    database = Database(site, "CREATE UNIQUE INDEX by_v ON t (v)").fill(n, id_of=scattered)
    with site.measured(writes=True):
        database.fill(n, 12, scattered)


@case(500, "mutations in a commit", LINEAR)
def one_commit(site: Site, n: int) -> None:
    """Each range to delete comes after the rows that the commit has already written."""
    database = Database(site, INDEX)
    steps = [(rows_of([(2 * at, at, "a")]), _deletion(ranges_of([(2 * at + 1, 2 * at + 2)]))) for at in range(n)]
    with site.measured(writes=True):
        database.commit(*(mutation for step in steps for mutation in step))


@case(50, "groups", LINEAR)
def batch_write(site: Site, n: int) -> None:
    database = Database(site)
    groups = [{"mutations": [rows_of([(number, 0, "a")])]} for number in range(n)]
    with site.measured():
        responses = site.caller.stream(SPANNER, "BatchWrite", session=database.session, mutation_groups=groups)
        expect(sum(len(response.indexes) for response in responses if not response.status.code), n)


@case(1_000_000, "bytes in a value", LINEAR)
def large_value(site: Site, n: int) -> None:
    database = Database(site, "CREATE TABLE b (id INT64 PRIMARY KEY, v BYTES(MAX))")
    with site.measured(writes=True):
        database.commit(rows_of([(1, "AAAA" * (n // 3))], "b", ("id", "v")))
        expect(database.read(ALL, "b", ("v",)), 1)


@case(100, "columns", LINEAR)
def wide_rows(site: Site, n: int) -> None:
    database, columns = Database(site, wide_table(n)), ["id", *(f"c{number}" for number in range(n))]
    with site.measured():
        for number in range(20):
            database.commit(rows_of([[number] * (n + 1)], "w", columns))
            expect(database.read(keys_of([number]), "w", columns), 1)


@case(3000, "rows in the table", CONSTANT, postgres_too=True)
def row_calls(site: Site, n: int) -> None:
    database = Database(site, INDEX).fill(n)
    with site.measured():
        for number in range(CALLS // 2):
            database.read_row(row_id := scattered(number) % n)
            expect(database.read(keys_of([row_id // 10]), columns=["id"], index="by_grp"), 10)
            database.read_row(row_id, transaction=(transaction := database.begin()))
            database.end(transaction, rows_of([(row_id, row_id // 10, "b")]))
            database.call("Rollback", transaction_id=database.begin()["id"])


@case(100, "versions of the row", CONSTANT)
def many_versions(site: Site, n: int) -> None:
    database = Database(site)
    first = {"single_use": {"read_only": {"read_timestamp": database.commit(rows_of([(0, 0, "a")]))}}}
    at_once(lambda number: database.commit(rows_of([(0, number, "b")])), n)
    with site.measured():
        for number in range(CALLS // 2):
            database.commit(rows_of([(0, number, "c")]))
            database.read_row(0, transaction=first)
            expect((database.read(ALL), database.read(ALL, transaction=first)), (1, 1))


@case(2000, "rows overwritten since", LINEAR, CONSTANT)
def stale_scan(site: Site, n: int) -> None:
    database = Database(site).fill(n)
    snapshot = database.begin({"read_only": {"strong": True}})
    database.fill(n, 12)
    with site.measured():
        expect(database.read(ALL, transaction=snapshot), n)


@case(2000, "rows deleted", CONSTANT)
def read_after_deletes(site: Site, n: int) -> None:
    database = Database(site).fill(n + 1)
    database.commit(_deletion(ranges_of([(0, n)])))
    with site.measured():
        for _ in range(CALLS):
            expect(database.read(ALL, limit=1), 1)


@case(1000, "rows with a child", LINEAR, each=_CHILDREN)
def cascade(site: Site, n: int, child: str) -> None:
    database = Database(site, child).fill(n)
    with site.measured(writes=True):
        for batch in batches(range(n), 1000):
            database.commit(rows_of([(number, number) for number in batch], "c", ("id", "k")))
        database.commit(_deletion(ALL))
    expect(database.read(ALL, "c", ("k",)), 0)


@case(40, "transactions, 64 at once", LINEAR, CONSTANT)
def hot_row(site: Site, n: int) -> None:
    database = Database(site).fill(1)

    def update(number: int) -> None:
        while True:
            try:
                transaction = database.begin()
                database.read_row(0, transaction=transaction, lock_hint="LOCK_HINT_EXCLUSIVE")
                return database.end(transaction, rows_of([(0, number, "b")]))
            except Aborted:
                continue

    with site.measured():
        at_once(update, n)


@case(900, "other transactions that hold locks", CONSTANT)
def among_transactions(site: Site, n: int) -> None:
    database = Database(site).fill(1)
    for number in range(1, n + 1):
        database.read(ranges_of([(number, number + 1)]) | keys_of([-number]), transaction=database.begin())
    with site.measured():
        for number in range(CALLS):
            database.read(ranges_of([(0, 1)]), transaction=(transaction := database.begin()))
            database.end(transaction, rows_of([(0, number, "b")]))


@case(3000, "rows", LINEAR, CONSTANT, postgres_too=True)
def scan(site: Site, n: int) -> None:
    database = Database(site).fill(n, id_of=scattered)
    with site.measured():
        snapshot = database.begin({"read_only": {"strong": True}})
        read = database.call("PartitionRead", transaction=snapshot, table="t", columns=COLUMNS, key_set=ALL)
        tokens = [each.partition_token for each in read.partitions]
        expect(sum(database.read(ALL, transaction=snapshot, partition_token=token) for token in tokens), n)
        query = database.call("PartitionQuery", transaction=snapshot, sql=(sql := "SELECT v FROM t"))
        tokens = [each.partition_token for each in query.partitions]
        expect(sum(database.sql(sql, transaction=snapshot, partition_token=token) for token in tokens), n)
        with database.transaction() as transaction:
            expect(database.read(ALL, transaction=transaction), n)


@case(1500, "rows of 10 kB", LINEAR, CONSTANT)
def beyond_the_cache(site: Site, n: int) -> None:
    database = Database(site)
    with site.measured(writes=True):
        expect(database.fill(n, 10_000, scattered).read(ALL), n)


@case(1000, "keys and ranges in a request", LINEAR)
def key_sets(site: Site, n: int) -> None:
    database, ids = Database(site).fill(n, id_of=scattered), list(map(scattered, range(n)))
    with site.measured(), database.transaction() as transaction:
        for key_set in (keys_of(ids), ranges_of((each, each + 1) for each in ids)):
            expect((database.read(key_set), database.read(key_set, transaction=transaction)), (n, n))


@case(1000, "sessions", LINEAR)
def many_sessions(site: Site, n: int) -> None:
    database = Database(site)
    with site.measured():
        for _ in range(n // 100):
            created = site.caller.call(SPANNER, "BatchCreateSessions", database=database.name, session_count=100)
            for method in ("GetSession", "DeleteSession"):
                site.caller.call(SPANNER, method, name=created.session[0].name)
        listing = site.caller.listing(SPANNER, "ListSessions", "sessions", database=database.name, page_size=100)
        expect(len(list(listing)), n // 100 * 99)


@case(500, "changes", LINEAR, CONSTANT)
def change_stream(site: Site, n: int) -> None:
    database = Database(site, _STREAM)
    start = database.commit(rows_of([(-1, 0, "a")])).ToJsonString()
    with site.measured():
        for batch in batches(range(n), 10):
            end = database.commit(rows_of((number, 0, "a") for number in batch)).ToJsonString()
        sql = f"SELECT ChangeRecord FROM READ_s('{start}', '{end}', {{}}, 1000)"
        listing, *_ = site.caller.stream(
            SPANNER, "ExecuteStreamingSql", session=database.session, sql=sql.format("NULL")
        )
        token = listing.values[0].list_value[0][2][0][2][0][0]
        expect(database.sql(sql.format(repr(token))), 1 + n // 10)


@case(3000, "rows", LINEAR, CONSTANT)
def backup_and_restore(site: Site, n: int) -> None:
    database = Database(site, INDEX).fill(n)
    parent, backup = (
        database.instance,
        {"database": database.name, "expire_time": {"seconds": int(time.time()) + 86_400}},
    )
    with site.measured(writes=True):
        site.caller.complete(DATABASE_ADMIN, "CreateBackup", parent=parent, backup_id="kept", backup=backup)
        site.caller.complete(
            DATABASE_ADMIN, "RestoreDatabase", parent=parent, database_id="copy", backup=f"{parent}/backups/kept"
        )
