"""Three servers on one engine, with nothing going wrong."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from google.api_core.exceptions import Aborted, AlreadyExists, BadRequest, NotFound, ServiceUnavailable
from grpc_health.v1 import health_pb2, health_pb2_grpc

import placemat
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unavailable
from placemat.server.migration import migrate
from placemat.server.settings import StoreUrl
from placemat.storage.postgres.stores import PostgresStores
from placemat.storage.store import FORMAT_VERSION, Batch
from tests import postgres
from tests.harness import on_fiber
from tests.server.fleet.rig import DATABASE, INSTANCE, ONCE, PEOPLE, PROJECT, TABLE, Caller, index_keys, until_available


class Servers(ExitStack):
    def __init__(self, url, count=3, **options):
        super().__init__()
        self.servers = [placemat.Server(store=url, **options) for _ in range(count)]
        self.callers = []

    def __enter__(self):
        for server in self.servers:
            server.start()
            self.callback(self.stop, server)
            self.callers.append(Caller(server.address))
            self.callback(self.callers[-1].channel.close)
        return self

    def stop(self, server):
        if server in self.servers:
            self.servers.remove(server)
            server.stop()


@pytest.fixture
def fleet(engine_url):
    with Servers(engine_url) as running:
        yield running


def calls_passed_to(server):
    methods = server._lifecycle._router.methods
    return sum(sum(method.calls_by_code) for path, method in methods.items() if b"Peer/google." in path)


def test_any_server_answers_spanner_with_the_costs_and_errors_of_its_home(fleet):
    first, second, third = fleet.callers
    session = first.create_database(PEOPLE)
    commit = second.prepare(session, "INSERT People (Id, Home, Bio) VALUES (1, 'eu', REPEAT('x', 900000))")
    third.spanner.commit(commit, **ONCE)

    sql = "SELECT Bio FROM People, UNNEST(GENERATE_ARRAY(1, 8)) WHERE Id = 1"
    trailers = []
    for caller in (first, third):
        stream = caller.spanner.execute_streaming_sql(
            {"session": session, "sql": sql}, metadata=[("placemat-region", "europe-west1")], **ONCE
        )
        assert sum(len(value) for part in stream for value in part.values) == 8 * 900_000
        trailers.append(dict(stream.trailing_metadata()))
    assert trailers[0] == trailers[1]
    assert trailers[1]["placemat-partitions"] == "europe"

    errors = []
    for caller in (first, third):
        with pytest.raises(NotFound) as raised:
            caller.query(f"{session}0", "SELECT 1")
        errors.append((raised.value.message, dict(raised.value.response.trailing_metadata())))
    assert errors[0] == errors[1]
    assert [instance.display_name for instance in third.instances.list_instances(parent=PROJECT)] == ["Global"]


def test_every_server_writes_rows_by_itself_and_the_index_misses_none(fleet):
    home = fleet.callers[0]
    home.create_table()
    home.create_index()
    wide_value = bytes(9000)
    home.rows.mutate_row(
        table_name=TABLE,
        row_key=b"wide",
        mutations=[{"set_cell": {"family_name": "f", "column_qualifier": b"z", "value": wide_value}}],
    )

    def work(number):
        caller = fleet.callers[number % 3]
        caller.put(b"row %d" % (number % 20), b"%d" % number)
        return caller.increment(b"narrow"), caller.increment(b"wide"), caller.put_if_absent(b"prize", b"%d" % number)

    with ThreadPoolExecutor(9) as threads:
        narrow, wide, won = zip(*threads.map(work, range(60)), strict=True)
    assert sorted(narrow) == sorted(wide) == list(range(1, 61))
    assert sum(won) == 1
    assert calls_passed_to(fleet.servers[0]) == 0

    fleet.servers[1].settle()
    assert len(index_keys(fleet.callers[2])) == 23
    assert [(check.rows, check.difference_count) for check in fleet.servers[2].check()] == [(23, 0)]


def test_a_change_of_schema_reaches_every_server_before_it_is_acknowledged(fleet):
    first, second, third = fleet.callers
    first.create_table()
    for _ in range(3):
        third.put(b"key", b"1")
        second.tables.modify_column_families(name=TABLE, modifications=[{"id": "g", "create": {}}])
        third.put(b"key", b"2", family="g")
        second.tables.modify_column_families(name=TABLE, modifications=[{"id": "g", "drop": True}])
        with pytest.raises(NotFound, match="family"):
            third.put(b"key", b"3", family="g")
    second.create_index()
    third.put(b"later", b"4")
    fleet.servers[0].settle()
    assert len(index_keys(third)) == 2
    second.views.delete_materialized_view(name=f"{INSTANCE}/materializedViews/by_q")
    second.tables.delete_table(name=TABLE)
    with pytest.raises(NotFound, match="Table"):
        third.latest()


def test_a_fault_set_on_one_server_holds_on_all(fleet):
    fleet.callers[0].create_table()
    fleet.callers[1].put(b"key", b"1")
    assert fleet.servers[2].down("wide-c1") == f"{INSTANCE}/clusters/wide-c1"
    with pytest.raises(ServiceUnavailable):
        fleet.callers[1].latest()
    fleet.servers[1].clear_faults()
    assert fleet.callers[2].latest() == {b"key": b"1"}


def test_a_server_that_stops_hands_its_instances_over(fleet):
    first, second, third = fleet.callers
    first.create_table()
    first.create_index()
    session = first.create_database(PEOPLE)
    second.update(session, "INSERT People (Id, Home) VALUES (1, 'eu')")
    second.put(b"before", b"1")
    fleet.stop(fleet.servers[0])
    second.put(b"after", b"2")
    assert third.query(session, "SELECT Home FROM People") == [["eu"]]
    fleet.servers[1].settle()
    assert len(index_keys(second)) == 2


def test_a_partition_with_an_engine_of_its_own_keeps_its_rows_there(engine_url, postgres_cluster):
    europe_url = postgres.new_database(postgres_cluster)
    with Servers(engine_url, 2, place_stores={"europe": europe_url}) as fleet:
        session = fleet.callers[0].create_database(PEOPLE)
        fleet.callers[1].update(
            session, "INSERT People (Id, Home, Bio) VALUES (1, 'eu', 'Ghent'), (2, 'default', 'Ohio')"
        )
    holds = "SELECT count(*) FROM placemat.entries WHERE position('{}' IN value) > 0"
    counts = [
        postgres.execute(url, holds.format(text)) for url in (engine_url, europe_url) for text in ("Ghent", "Ohio")
    ]
    assert counts == [[(0,)], [(1,)], [(1,)], [(0,)]]

    with Servers(engine_url, 1) as fleet, pytest.raises(Exception, match="give a URL for 'europe'"):
        fleet.callers[0].query(session, "SELECT * FROM People")
    stranger = placemat.Server(store=postgres.new_database(postgres_cluster), place_stores={"europe": europe_url})
    with stranger, pytest.raises(Exception, match="belongs to another Placemat deployment"):
        Caller(stranger.address).create_database()


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("postgresql://ada:hunter2@127.0.0.1:{port}/absent", Unavailable),
        ("postgresql://ada:hun@hunter2@127.0.0.1:{port}/postgres", InvalidArgument),
        ("postgresql://ada:hunter2/x@127.0.0.1:{port}/postgres", InvalidArgument),
        ("postgresql://ada:hunter2%zz@127.0.0.1:{port}/postgres", InvalidArgument),
        ("mysql://ada:hunter2@127.0.0.1:{port}/postgres", InvalidArgument),
    ],
)
def test_an_error_never_shows_the_password(postgres_cluster, url, error):
    with pytest.raises(error, match="the store") as raised:
        placemat.Server(store=url.format(port=postgres_cluster.port)).start()
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


def test_an_engine_in_an_older_format_is_raised_by_a_write_and_one_in_a_newer_is_refused(engine_url, tmp_path):
    with Servers(engine_url, 1):
        postgres.execute(engine_url, "UPDATE placemat.engine SET format = 2")
    migrate(StoreUrl(engine_url), tmp_path / "copy", {}, lambda *_: None)
    assert postgres.execute(engine_url, "SELECT format FROM placemat.engine") == [(2,)]
    with Servers(engine_url, 1) as fleet:
        fleet.callers[0].create_table()
        assert postgres.execute(engine_url, "SELECT format FROM placemat.engine") == [(FORMAT_VERSION,)]
        postgres.execute(engine_url, "UPDATE placemat.engine SET format = 99")
    with pytest.raises(FailedPrecondition, match="format version 99"):
        placemat.Server(store=engine_url).start()


def test_calls_are_unavailable_while_the_engine_is_away_and_work_when_it_is_back():
    with postgres.Cluster() as cluster, Servers(cluster.url, 1) as fleet:
        [caller] = fleet.callers
        caller.create_table()
        caller.create_index()
        caller.put(b"before", b"1")
        cluster.crash()
        for call in (caller.latest, partial(caller.put, b"during", b"2")):
            with pytest.raises(ServiceUnavailable, match="engine"):
                call()
        health = until_available(health_pb2_grpc.HealthStub(caller.channel).Check, health_pb2.HealthCheckRequest())
        assert health.status == health.NOT_SERVING
        cluster.start()
        until_available(caller.put, b"after", b"3")
        fleet.servers[0].settle()
        assert list(caller.latest()) == [b"after", b"before"]
        assert len(index_keys(caller)) == 2


def test_a_server_that_has_been_replaced_commits_in_no_engine(engine_url, postgres_cluster):
    places = {"europe": postgres.new_database(postgres_cluster)}

    @on_fiber
    def replace_a_server_that_has_not_noticed(place):
        with (
            closing(PostgresStores(engine_url, places, "former", lease_seconds=600)) as former,
            closing(PostgresStores(engine_url, places, "successor", lease_seconds=600)) as successor,
        ):
            store, batch = former.create(place, place), Batch()
            batch.put(b"key", b"stale")
            assert former.servers.claim(place).address == "former"
            postgres.execute(engine_url, f"SELECT placemat.replace({former.tenure.server_id}, 1000)")
            assert successor.servers.claim(place).address == "successor"
            assert successor.open(place).get(b"key") is None
            while former.tenure.is_good():  # It may first find that its connections have been ended.
                with pytest.raises(Unavailable):
                    store.commit(batch)
            assert successor.open(place).get(b"key") is None

    replace_a_server_that_has_not_noticed("default")
    replace_a_server_that_has_not_noticed("europe")


def test_a_lock_made_of_conditional_writes_at_the_servers_time_has_one_holder(fleet):
    fleet.callers[0].create_table()
    fleet.callers[0].put(b"lock", b"free")

    def take_turns(number):
        caller, name = fleet.callers[number % 3], b"holder%d" % number
        for _ in range(8):
            while not caller.swap(b"lock", b"free", name):
                pass
            assert caller.swap(b"lock", name, b"free")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(take_turns, range(3)))


def test_a_backup_is_restored_and_copied_by_another_instances_home(fleet):
    first, second, third = fleet.callers
    first.create_table()
    first.put(b"key", b"value")
    other = f"{PROJECT}/instances/other"
    second.tables.create_table(parent=other, table_id="first", table={})
    expiry = datetime.now(UTC) + timedelta(days=1)
    backup = third.tables.create_backup(
        parent=f"{INSTANCE}/clusters/wide-c1", backup_id="b", backup={"source_table": TABLE, "expire_time": expiry}
    ).result()
    restored = third.tables.restore_table({"parent": other, "table_id": "again", "backup": backup.name}).result()
    copy = third.tables.copy_backup(
        parent=f"{other}/clusters/other-c1", backup_id="c", source_backup=backup.name, expire_time=expiry
    ).result()
    assert copy.size_bytes == backup.size_bytes > 0
    assert [part.chunks[0].value for part in first.rows.read_rows(table_name=restored.name)] == [b"value"]


def test_calls_about_a_whole_project_leave_each_instance_to_its_home(fleet):
    fleet.callers[0].create_database(PEOPLE)
    [partition] = fleet.callers[1].instances.list_instance_partitions(parent=f"{PROJECT}/instances/-")
    assert partition.referencing_databases == [DATABASE]

    base = fleet.callers[0].instances.get_instance_config(name=f"{PROJECT}/instanceConfigs/nam3")
    config = {
        "name": f"{PROJECT}/instanceConfigs/custom-wide",
        "base_config": base.name,
        "replicas": [*base.replicas, base.optional_replicas[0]],
    }

    def create(caller):
        with suppress(Aborted, AlreadyExists):
            request = {"parent": PROJECT, "instance_config_id": "custom-wide", "instance_config": config}
            return caller.instances.create_instance_config(request).result()

    with ThreadPoolExecutor(6) as threads:
        assert len(list(filter(None, threads.map(create, fleet.callers * 2)))) == 1


def test_a_name_that_the_engine_cannot_hold_is_refused_and_disturbs_nothing(fleet):
    caller = fleet.callers[0]
    session = caller.create_database(PEOPLE)
    commit = caller.prepare(session, "INSERT People (Id, Home) VALUES (1, 'eu')")
    for instance_id in ("a\0b", "x" * 5000):
        with pytest.raises(BadRequest, match="instance name"):
            caller.tables.get_table({"name": f"{PROJECT}/instances/{instance_id}/tables/t"}, **ONCE)
    caller.spanner.commit(commit, **ONCE)
