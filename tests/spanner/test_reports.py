"""What users have reported against other servers, and should get from this one."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness import ServerProcess
from tests.spanner.world import PLACEMENTS, Caller, World, failure, mutation, query, update, write

NOTE = "CREATE TABLE Note (id INT64 NOT NULL, text STRING(MAX)) PRIMARY KEY (id)"


def test_a_row_is_there_after_a_kill_and_a_restart(tmp_path, monkeypatch):
    with ServerProcess(tmp_path) as process:
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", process.address)
        caller = Caller(process.address, World().database(NOTE).name)
        caller.commit(mutation("insert", "Note", "id text", (1, "kept")))
        process.kill()
    (tmp_path / "ready.json").unlink(missing_ok=True)
    with ServerProcess(tmp_path) as process:
        assert Caller(process.address, "", caller.session).read("Note", "id text").rows == [(1, "kept")]


def test_a_dead_clients_lock_holds_up_only_its_row_and_only_for_ten_seconds(server, world):
    caller = Caller(server.address, world.database(NOTE).name)
    caller.read("Note", "text", [1], transaction=caller.begin())
    waiting = caller.stubs.commit.future(caller.commit_request(mutation("insert", "Note", "id", [1])), timeout=5)
    caller.commit(mutation("insert", "Note", "id", [2]))
    assert not waiting.done()
    server.advance_clock(10)
    assert waiting.result().commit_timestamp


def test_parallel_batch_writes_of_disjoint_keys_all_succeed(world):
    database = world.database(NOTE, "CREATE UNIQUE INDEX ByText ON Note (text)")

    def batch_write(client):
        with database.mutation_groups() as groups:
            for key in range(client * 10, client * 10 + 10):
                groups.group().insert("Note", ["id", "text"], [(key, str(key))])
            return [response.status.code for response in groups.batch_write()]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(batch_write, range(8))) == [[0] * 10] * 8
    assert query(database, "SELECT COUNT(*) FROM Note") == [(80,)]


def test_placements_are_listed_and_the_word_is_not_reserved(world):
    database = world.database(*PLACEMENTS, "CREATE TABLE Ad (placement INT64) PRIMARY KEY (placement)")
    listed = query(database, "SELECT placement_name, is_default FROM information_schema.placements ORDER BY 1")
    assert listed == [("apac", False), ("default", True), ("eu", False)]
    assert update(database, "INSERT Ad (placement) VALUES (1)") == 1


def test_hundreds_of_databases_in_parallel_keep_their_rows(server, world):
    instances, first = (
        [world.admin.instance(f"many-{n}") for n in range(3)],
        Caller(server.address, world.database().name),
    )

    def use(number):
        name = world.admin.database(instances[number % 3], f"db-{number}", NOTE).name
        session = first.api.create_session(database=name).name
        first.api.commit(
            session=session,
            single_use_transaction={"read_write": {}},
            mutations=[mutation("insert", "Note", "id", [number])],
        )
        return int(first.api.execute_sql({"session": session, "sql": "SELECT id FROM Note"}).rows[0][0])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(use, range(300))) == list(range(300))


def test_in_with_a_subquery_reads_each_table_once(server, world):
    database = world.database(
        NOTE, "CREATE TABLE Tag (id INT64 NOT NULL, n INT64) PRIMARY KEY (id, n), INTERLEAVE IN PARENT Note"
    )
    write(database, "insert", "Note", "id", *[[n] for n in range(1000)])
    write(database, "insert", "Tag", "id n", *[[n, n % 2] for n in range(1000)])
    sql = "SELECT COUNT(*) FROM Note WHERE id IN (SELECT id FROM Tag WHERE n = 1)"
    answer = Caller(server.address, database.name).sql(sql, query_mode=2)
    assert answer.rows == [(500,)]
    assert int(answer.response.stats.query_stats["rows_scanned"]) <= 2000


def test_a_commit_may_have_80000_cells_and_no_more(server, world):
    caller = Caller(server.address, world.database(NOTE).name)
    most = mutation("insert", "Note", "id text", *[(n, "") for n in range(40_000)])
    refusal = failure(caller.commit, most, mutation("insert", "Note", "id", [-1]))
    assert refusal.startswith("INVALID_ARGUMENT: The transaction contains too many mutations")
    assert caller.commit(most).response.commit_stats.mutation_count == 80_000


def test_filtered_indexes_can_be_forced_and_keep_their_filter(world):
    partial = "CREATE INDEX Partial ON Note(text) WHERE text IS NOT NULL"
    database = world.database(NOTE, "CREATE NULL_FILTERED INDEX Filtered ON Note (text)", partial)
    write(database, "insert", "Note", "id text", (1, "a"), (2, None))
    for index in ("Filtered", "Partial"):
        assert query(database, f"SELECT id FROM Note@{{force_index={index}}} WHERE text = @t", t="a") == [(1,)]
    database.reload()
    assert partial in database.ddl_statements


def test_parallel_inserts_keyed_by_a_sequence_never_collide(world):
    database = world.database(NOTE, "CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive')")
    insert = "INSERT Note (id) VALUES (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Ids))"
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: update(database, insert), range(80))) == 80
    assert query(database, "SELECT COUNT(DISTINCT id) FROM Note") == [(80,)]
