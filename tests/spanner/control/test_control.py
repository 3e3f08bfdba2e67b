"""Faults, checks, real latency and directed reads."""

import datetime
from types import SimpleNamespace

import pytest
from google.cloud import spanner_dbapi

import placemat
from placemat.runtime import fibers
from placemat.spanner.control.audit import audit
from placemat.spanner.data import journey, versions
from placemat.storage.store import Batch
from tests.harness import on_fiber
from tests.spanner.rig import Rig
from tests.spanner.world import (
    AMERICA,
    ASIA,
    EUROPE,
    MANAGED_ROOT,
    PLACEMENTS,
    Caller,
    World,
    failure,
    mutation,
    query,
    write,
)

SCHEMA = [
    *PLACEMENTS,
    MANAGED_ROOT,
    """CREATE TABLE Club (id INT64 NOT NULL, code INT64, members INT64, home STRING(MAX) NOT NULL PLACEMENT KEY)
       PRIMARY KEY (id)""",
    "CREATE UNIQUE INDEX ByCode ON Club (code) STORING (home)",
    "CREATE INDEX ByCodeHere ON Club (home, code), INTERLEAVE IN Places",
]


def new_clubs(world):
    database = world.database(*SCHEMA)
    write(database, "insert", "Club", "id code members home", (1, 1, 0, "default"), (2, 2, 0, "eu"), (3, 3, 0, "apac"))
    return database


@pytest.fixture
def clubs(server, world):
    yield new_clubs(world)
    server.clear_faults()


def set_(column, club, value):
    return mutation("update", "Club", f"id {column}", (club, value))


def test_abort_fails_each_first_attempt_and_no_retry(server, clubs):
    attempts = []

    def join(transaction):
        attempts.append(transaction.execute_update("UPDATE Club SET members = members + 1 WHERE id = 1"))

    assert server.abort(clubs.database_id) == clubs.name
    for _ in range(2):
        clubs.run_in_transaction(join)
    assert (len(attempts), query(clubs, "SELECT members FROM Club WHERE id = 1")) == (4, [(2,)])

    # These retries do not name the attempts before them.
    caller = Caller(server.address, clubs.name)
    for _ in range(2):
        assert "injected fault" in failure(caller.commit, set_("members", 2, 7))
        caller.commit(set_("members", 2, 7))
    connection = spanner_dbapi.Connection(clubs._instance, clubs)
    connection.cursor().execute("UPDATE Club SET members = members + 1 WHERE id = 2")
    connection.commit()
    assert query(clubs, "SELECT members FROM Club WHERE id = 2") == [(8,)]

    server.clear_faults()
    clubs.run_in_transaction(join)
    assert len(attempts) == 5


def test_exactly_the_calls_that_need_a_partition_fail_while_it_is_down(server, clubs):
    europe, asia = (Caller(server.regions[region], clubs.name) for region in (EUROPE, ASIA))
    open_transaction = asia.begin()
    asia.sql("UPDATE Club SET members = 5 WHERE id = 3", open_transaction)
    assert server.down("asia").endswith("/instancePartitions/asia")
    for caller in (europe, asia):
        for condition in ("id = 1", "id = 2", "code = 1", "code = 2", "home = 'eu'"):
            assert caller.sql(f"SELECT members FROM Club WHERE {condition}").rows == [(0,)]
        assert caller.sql("SELECT members FROM Club WHERE code = 9").rows == []
        caller.commit(set_("members", 2, 0))
        for function, *arguments in [
            *[(caller.sql, f"SELECT members FROM Club WHERE {c}") for c in ("id = 3", "id = 9", "code = 3", "true")],
            (caller.commit, set_("members", 1, 9), set_("members", 3, 9)),
            (caller.commit, set_("home", 1, "apac")),
            (caller.commit, mutation("insert", "Club", "id home", (9, "eu"))),
        ]:
            assert failure(function, *arguments).startswith("UNAVAILABLE: The instance partition asia is down")
    assert failure(asia.commit, transaction=open_transaction).startswith("UNAVAILABLE")
    server.clear_faults()
    assert failure(asia.commit, transaction=open_transaction).startswith("ABORTED")
    assert asia.read("Club", "members home").rows == [(0, "default"), (0, "eu"), (0, "apac")]

    server.down("default")
    assert europe.sql("SELECT members FROM Club WHERE code = 2").rows == [(0,)]
    europe.commit(set_("members", 2, 1))
    assert failure(europe.commit, set_("code", 2, 7)).startswith("UNAVAILABLE")


def test_under_real_latency_each_step_is_waited_out_with_the_locks_held(monkeypatch):
    slept_ms, meanwhile = [], []

    def sleep(seconds):
        slept_ms.append(round(seconds * 1000, 1))
        if meanwhile:
            fibers.in_thread(meanwhile.pop())

    monkeypatch.setattr(journey, "fibers", SimpleNamespace(sleep=sleep))
    with placemat.Server(regions=[EUROPE], latency="real") as server:
        europe = Caller(server.regions[EUROPE], new_clubs(World()).name)
        slept_ms.clear()
        assert europe.sql("SELECT members FROM Club WHERE code = 1").network_ms == 80.3
        assert slept_ms == [0.3, 80]

        writer, reader, seen = europe.begin(), europe.begin(), []

        def look():
            locking = europe.stubs.execute_sql.future(europe.sql_request("SELECT code FROM Club WHERE id = 2", reader))
            seen.extend([europe.read("Club", "code", [2]).rows, locking])

        meanwhile.append(look)
        assert europe.commit(set_("code", 2, 7), transaction=writer).network_ms == slept_ms[2] == 92.3
        assert (seen[0], list(seen[1].result().rows[0])) == ([(2,)], ["7"])


@pytest.mark.parametrize(
    ("directions", "stale_ms", "strong_ms"),
    [
        ({"include_replicas": {"replica_selections": [{"location": "us-east1"}, {"location": AMERICA}]}}, 91, 102),
        ({"include_replicas": {"replica_selections": [{"type_": "READ_ONLY"}, {"location": "non-leader"}]}}, 91, 102),
        ({"include_replicas": {"replica_selections": [{"location": ASIA}], "auto_failover_disabled": True}}, 80, 80),
        ({"exclude_replicas": {"replica_selections": [{"location": "leader"}]}}, 91, 102),
    ],
)
def test_directed_reads_cost_the_way_to_their_replica(server, clubs, directions, stale_ms, strong_ms):
    europe, sql = Caller(server.regions[EUROPE], clubs.name), "SELECT members FROM Club WHERE home = 'default'"
    stale = {"single_use": {"read_only": {"max_staleness": datetime.timedelta(seconds=15)}}}
    costs = [europe.sql(sql, bound, directed_read_options=directions).network_ms for bound in (stale, None)]
    assert costs == [stale_ms, strong_ms]
    assert failure(europe.sql, sql, europe.begin(), directed_read_options=directions).startswith("INVALID_ARGUMENT")


def test_directions_that_cannot_be_followed(server, clubs):
    caller = Caller(server.address, clubs.name)
    for status, kind, fields in [
        ("FAILED_PRECONDITION", "exclude", {"replica_selections": [{"type_": "READ_WRITE"}]}),
        ("INVALID_ARGUMENT", "include", {"replica_selections": [{}]}),
        ("INVALID_ARGUMENT", "include", {"replica_selections": [{"location": ASIA}] * 11}),
    ]:
        directions = {f"{kind}_replicas": fields}
        assert failure(caller.read, "Club", "id", [1], directed_read_options=directions).startswith(status)


def test_check_reports_on_every_table_and_index(server, clubs):
    reports = [each for each in server.check() if each.subject.startswith(f"{clubs.name} ")]
    found = [(each.subject.removeprefix(clubs.name), each.rows, each.difference_count) for each in reports]
    assert found == [(f" {name}", 3, 0) for name in ("table Places", "table Club", "index ByCode", "index ByCodeHere")]


@on_fiber
def test_check_finds_what_has_been_tampered_with():
    rig = Rig()
    rig.ddl("CREATE INDEX ById ON Pet (id) STORING (name)")
    rig.put(("eu", 1, "a"), ("eu", 2, "b"), ("eu", 3, "c"))
    layout = rig.database.transactions.strong_snapshot().layout
    default, eu = layout.rows(layout.schema.find_table("Pet")).shards.values()
    (index,) = layout.entries(layout.schema.find_index("ById")).shards.values()
    batch = Batch()
    for shard, row, is_kept in [
        (index, (0, "eu", 1, "a"), False),
        (index, (0, "eu", 2, "stale"), True),
        (index, (0, "eu", 4, "ghost"), True),
        (default, (0, "eu", 3, "c"), True),
        (eu, (0, "eu", 5, "abroad"), True),
    ]:
        record = shard.keyspace.record_of(row, 0) if is_kept else None
        batch.writes[versions.current_key(shard, shard.keyspace.key_of(row))] = record
    rig.default.commit(batch)
    assert [each.differences for each in audit(rig.database)] == [
        [
            "The store of partition default holds data of placement eu.",
            "Row [eu, 3] does not belong in placement default.",
        ],
        [
            "Row [eu, 1] has no entry.",
            "Row [eu, 2] has a wrong entry.",
            "The entry [4, eu] in placement default has no row.",
        ],
    ]


def test_settling_carries_out_row_deletion_policies_once_their_partition_is_up(server, world):
    database = world.database(
        """CREATE TABLE Visit (id INT64 NOT NULL, seen TIMESTAMP) PRIMARY KEY (id),
           ROW DELETION POLICY (OLDER_THAN(seen, INTERVAL 1 DAY))"""
    )
    write(database, "insert", "Visit", "id seen", (1, "2001-01-01T00:00:00Z"), (2, None))
    server.down(f"{world.instance.name}/instancePartitions/default")
    server.settle()
    server.clear_faults()
    assert query(database, "SELECT id FROM Visit") == [(1,), (2,)]
    server.settle()
    assert query(database, "SELECT id FROM Visit") == [(2,)]
