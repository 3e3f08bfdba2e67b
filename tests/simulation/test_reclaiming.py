"""Whatever is kept for a time goes once the clock has passed it, and leaves no key behind."""

from functools import partial
from itertools import chain
from random import Random

import pytest

from placemat.client.channel import Caller
from placemat.rpc.control_requests import ClockMoved, Settle
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime import fibers
from placemat.storage import keys
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.bigtable_work import TABLE, add_one, on_row, set_cells
from tests.simulation.spanner_work import DATABASE, commit, write
from tests.simulation.stores import SimulatedDisk
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import beginning, serve, stop

DAY_SECONDS = 24 * 3600
CLUSTER = "stock-west"


def change_log_and_tombstones(caller, session):
    for number in range(20):
        on_row(caller, "MutateRow", CLUSTER, b"%d" % number, mutations=set_cells(tag=b"t", left=b"1"))
        on_row(caller, "MutateRow", "stock-east", b"%d" % number, mutations=[{"delete_from_row": {}}])


def aged_cells(caller, session):
    on_row(
        caller,
        "MutateRow",
        CLUSTER,
        b"aged",
        mutations=[{"set_cell": {"family_name": "brief", "timestamp_micros": -1}}],
    )


def idempotency_tokens(caller, session):
    on_row(caller, "MutateRow", CLUSTER, b"sum", mutations=[add_one()], idempotency={"token": b"eight bytes or more"})
    on_row(caller, "MutateRow", CLUSTER, b"sum", mutations=[{"delete_from_row": {}}])


def deleted_table(caller, session):
    table = {"column_families": {"plain": {}}}
    name = caller.call(TABLE_ADMIN, "CreateTable", parent=bigtable_work.INSTANCE, table_id="gone", table=table).name
    on_row(caller, "MutateRow", CLUSTER, b"row", table=name, mutations=set_cells(q=b"1"))
    caller.call(TABLE_ADMIN, "DeleteTable", name=name)


def old_versions_and_outcomes(caller, session):
    for cents in (1, 2, 0):
        transaction = caller.call(SPANNER, "BeginTransaction", session=session, options={"read_write": {}}).id
        commit(caller, session, write("update", "Account", "id cents", (1, cents), (2, cents)), transaction=transaction)


def deleted_rows(caller, session):
    commit(caller, session, write("insert", "Posting", "id transfer cents", (1, 1, 1), (2, 1, 1)))
    commit(caller, session, {"delete": {"table": "Posting", "key_set": {"all": True}}})


def sessions(caller, session):
    caller.call(SPANNER, "BatchCreateSessions", database=DATABASE, session_count=10)


def dropped_index_and_operations(caller, session):
    for statement in ("CREATE INDEX Brief ON Account (cents DESC)", "DROP INDEX Brief"):
        caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=[statement])


def dropped_database(caller, session):
    fields = {"create_statement": "CREATE DATABASE brief", "extra_statements": spanner_work.SCHEMA}
    caller.complete(DATABASE_ADMIN, "CreateDatabase", parent=spanner_work.INSTANCE, **fields)
    caller.call(DATABASE_ADMIN, "DropDatabase", database=f"{spanner_work.INSTANCE}/databases/brief")


def with_server(test):
    loop = VirtualLoop(Random(0))
    disk, clock = SimulatedDisk(loop, beginning(2)[0]), VirtualClock(loop)

    def pass_a_month(caller):
        clock.advance(30 * DAY_SECONDS)
        caller.ask(ClockMoved(), object)
        fibers.sleep(310)

    def run():
        caller = Caller(serve(disk, clock))
        test(caller, disk.contents, partial(pass_a_month, caller))

    loop.run(run)


@pytest.mark.parametrize(
    "litter",
    [
        change_log_and_tombstones,
        aged_cells,
        idempotency_tokens,
        deleted_table,
        old_versions_and_outcomes,
        deleted_rows,
        sessions,
        dropped_index_and_operations,
        dropped_database,
    ],
)
def test_time_reclaims(litter):
    def test(caller, contents, pass_a_month):
        def count_keys():
            """A view's are left out, as their number varies with its merges."""
            cursors = [key for key in chain(*contents.values()) if b"cview " in key]
            views = tuple(keys.encode([int(cursor.split()[-1])]) for cursor in cursors)
            return {name: sum(not key.startswith(views) for key in entries) for name, entries in contents.items()}

        family = {"id": "brief", "create": {"gc_rule": {"max_age": {"seconds": DAY_SECONDS}}}}
        caller.call(TABLE_ADMIN, "ModifyColumnFamilies", name=TABLE, modifications=[family])
        settled = []
        for _ in range(2):  # The first round leaves the counters and cursors that are made on first use.
            litter(caller, caller.call(SPANNER, "CreateSession", database=DATABASE, session={"multiplexed": True}).name)
            littered = count_keys()
            caller.ask(Settle(), object)
            pass_a_month()
            settled.append(count_keys())
        assert settled[1] == settled[0]
        assert sum(littered.values()) > sum(settled[1].values()) + 1  # The one is the session.

    with_server(test)


def test_a_database_that_no_call_uses_after_a_restart_is_tidied_too():
    loop = VirtualLoop(Random(0))
    disk, clock = SimulatedDisk(loop, beginning(1)[0]), VirtualClock(loop)

    def holds_postings():
        return any(b"\xcd\x30\x39" in value for entries in disk.contents.values() for value in entries.values())

    def run():
        caller = Caller(serve(disk, clock))
        session = caller.call(SPANNER, "CreateSession", database=DATABASE).name
        commit(caller, session, write("insert", "Posting", "id transfer cents", (1, 1, 0x3039)))
        commit(caller, session, {"delete": {"table": "Posting", "key_set": {"all": True}}})
        stop(disk)
        clock.advance(DAY_SECONDS)
        serve(disk, clock)
        assert holds_postings()
        fibers.sleep(310)
        assert not holds_postings()

    loop.run(run)


def test_deleting_every_instance_leaves_only_a_few_counters():
    def test(caller, contents, pass_a_month):
        caller.call(BIGTABLE_INSTANCE_ADMIN, "DeleteInstance", name=bigtable_work.INSTANCE)
        caller.call(SPANNER_INSTANCE_ADMIN, "DeleteInstance", name=spanner_work.INSTANCE)
        pass_a_month()
        assert list(contents) == ["catalog"]
        assert [key for key in contents["catalog"] if b"last" not in key] == []

    with_server(test)
