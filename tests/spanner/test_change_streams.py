"""Change streams, read through Google's client in both dialects."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud import spanner_v1
from google.cloud.spanner_admin_database_v1 import DatabaseDialect
from google.cloud.spanner_v1 import param_types

import placemat
from placemat.runtime.errors import OutOfRange
from placemat.spanner.change_streams.capture import records_prefix
from placemat.storage.store import pages
from tests.harness import on_fiber
from tests.spanner.rig import Rig
from tests.spanner.world import Caller, World, delete, failure, mutation, update, write

PLANT = (
    "CREATE TABLE Plant (id INT64 NOT NULL, name STRING(MAX), height FLOAT64, tags ARRAY<STRING(9)>) PRIMARY KEY (id)"
)
READ = "SELECT ChangeRecord FROM READ_{}(@p1, @p2, @p3, 100)"
TYPES = {"p1": param_types.TIMESTAMP, "p2": param_types.TIMESTAMP, "p3": param_types.STRING}
FERN = {"name": "fern", "height": 1.5, "tags": None}
TALL_FERN = FERN | {"height": 2.0}


def named(values, struct_type):
    """Return nested STRUCTs as dicts."""
    return {
        field.name: [named(each, field.type_.array_element_type.struct_type) for each in value]
        if field.type_.array_element_type.struct_type.fields
        else value
        for field, value in zip(struct_type.fields, values, strict=True)
    }


def records(database, stream, start, end=None, token=None):
    """Yield each record as its kind and its fields."""
    with database.snapshot() as snapshot:
        rows = snapshot.execute_sql(READ.format(stream), {"p1": start, "p2": end, "p3": token}, TYPES)
        for row in rows:
            (kinds,) = named(row, rows.metadata.row_type)["ChangeRecord"]
            ((kind, record),) = [(kind, record) for kind, found in kinds.items() for record in found]
            yield kind, record


def follow(database, stream, start, end=None):
    ((_, listing),) = records(database, stream, start, end)
    (child,) = listing["child_partitions"]
    return records(database, stream, start, end, child["token"])


def changes(database, stream, start, end):
    return [record for kind, record in follow(database, stream, start, end) if kind == "data_change_record"]


def mods(found):
    return [(r["mod_type"], m["keys"], m["new_values"], m["old_values"]) for r in found for m in r["mods"]]


def now(database):
    return delete(database, "Plant", [-1])


def life_of_a_fern(database):
    start = write(database, "insert", "Plant", "id name height", (7, "fern", 1.5))
    update(database, "UPDATE Plant SET height = 2 WHERE id = 7")
    return start, delete(database, "Plant", [7])


def test_each_value_capture_type_and_exclusion(world):
    inserted, deleted = ("INSERT", FERN, {}), ("DELETE", {}, TALL_FERN)
    updated, forgotten = ("UPDATE", {"height": 2.0}, {"height": 1.5}), ("DELETE", {}, {})
    expected = {
        "FOR ALL": [inserted, updated, deleted],
        "FOR Plant OPTIONS (value_capture_type = 'NEW_VALUES')": [inserted, ("UPDATE", {"height": 2.0}, {}), forgotten],
        "FOR Plant OPTIONS (value_capture_type = 'NEW_ROW')": [inserted, ("UPDATE", TALL_FERN, {}), forgotten],
        "FOR Plant OPTIONS (value_capture_type = 'NEW_ROW_AND_OLD_VALUES', exclude_insert = true)": [
            ("UPDATE", TALL_FERN, {"height": 1.5}),
            deleted,
        ],
        "FOR Plant(name)": [("INSERT", {"name": "fern"}, {}), ("DELETE", {}, {"name": "fern"})],
        "FOR Plant() OPTIONS (exclude_delete = true)": [("INSERT", {}, {})],
    }
    ddl = [f"CREATE CHANGE STREAM S{n} {clause}" for n, clause in enumerate(expected)]
    database = world.database(PLANT, "CREATE INDEX ByName ON Plant (name)", *ddl[:3])
    other = world.database(PLANT, *ddl[3:])
    lives = [(each, life_of_a_fern(each)) for each in (database, other)]
    for n, wanted in enumerate(expected.values()):
        source, life = lives[n // 3]
        assert mods(changes(source, f"S{n}", *life)) == [(kind, {"id": "7"}, new, old) for kind, new, old in wanted]


def test_a_record_describes_its_transaction_and_columns(world):
    database = world.database(
        PLANT,
        """CREATE TABLE Leaf (id INT64 NOT NULL, seen TIMESTAMP OPTIONS (allow_commit_timestamp = true))
           PRIMARY KEY (id, seen), INTERLEAVE IN PARENT Plant ON DELETE CASCADE""",
        "CREATE CHANGE STREAM Everything FOR ALL OPTIONS (exclude_update = true)",
    )
    with database.batch() as batch:
        batch.transaction_tag = "sowing"
        batch.insert("Plant", ["id", "tags"], [(1, ["a", None]), (2, [])])
        batch.insert("Leaf", ["id", "seen"], [(1, spanner_v1.COMMIT_TIMESTAMP)])
    write(database, "update", "Plant", "id name", (2, "unseen"))
    end = write(database, "replace", "Plant", "id", (1,))
    database.update_ddl(["ALTER TABLE Plant DROP COLUMN height"]).result()
    plants, leaves, *replacement = changes(database, "Everything", batch.committed, end)
    assert [mod["new_values"]["tags"] for mod in plants.pop("mods")] == [["a", None], []]
    assert plants.pop("column_types")[::3] == [
        {"name": "id", "type": {"code": "INT64"}, "is_primary_key": True, "ordinal_position": 1},
        {
            "name": "tags",
            "type": {"code": "ARRAY", "array_element_type": {"code": "STRING"}},
            "is_primary_key": False,
            "ordinal_position": 4,
        },
    ]
    assert plants == {
        "commit_timestamp": batch.committed,
        "record_sequence": "00000000",
        "server_transaction_id": leaves["server_transaction_id"],
        "is_last_record_in_transaction_in_partition": False,
        "table_name": "Plant",
        "mod_type": "INSERT",
        "value_capture_type": "OLD_AND_NEW_VALUES",
        "number_of_records_in_transaction": 2,
        "number_of_partitions_in_transaction": 1,
        "transaction_tag": "sowing",
        "is_system_transaction": False,
    }
    assert leaves["is_last_record_in_transaction_in_partition"]
    assert datetime.fromisoformat(leaves["mods"][0]["keys"]["seen"]) == batch.committed
    steps = [(record["table_name"], record["mod_type"]) for record in replacement]
    assert steps == [("Leaf", "DELETE"), ("Plant", "DELETE"), ("Plant", "INSERT")]


def test_a_transaction_is_left_out_only_of_the_streams_that_allow_it(world):
    choosy = "CREATE CHANGE STREAM Choosy FOR Plant OPTIONS (allow_txn_exclusion = true)"
    database = world.database(PLANT, choosy, "CREATE CHANGE STREAM Whole FOR Plant")
    start, hidden = now(database), {"exclude_txn_from_change_streams": True}
    with database.batch(**hidden) as batch:
        batch.insert("Plant", ["id"], [(1,)])
    database.run_in_transaction(lambda each: each.execute_update("INSERT Plant (id) VALUES (2)"), **hidden)
    with database.mutation_groups() as groups:
        groups.group().insert("Plant", ["id"], [(3,)])
        list(groups.batch_write(**hidden))
    database.execute_partitioned_dml("DELETE Plant WHERE id = 1", **hidden)
    database.execute_partitioned_dml("DELETE Plant WHERE id = 2")
    end = now(database)
    assert [keys["id"] for _, keys, _, _ in mods(changes(database, "Whole", start, end))] == list("12312")
    assert [keys["id"] for _, keys, _, _ in mods(changes(database, "Choosy", start, end))] == ["2"]


def test_a_reader_follows_concurrent_writers_in_commit_order_and_gets_heartbeats(world):
    database = world.database(PLANT, "CREATE CHANGE STREAM Growth FOR Plant(height)")
    live = follow(database, "Growth", write(database, "insert", "Plant", "id height", *[(n, 0.0) for n in range(4)]))
    assert next(live)[1]["mod_type"] == "INSERT"
    with ThreadPoolExecutor(8) as pool:
        writes = pool.map(
            lambda n: update(database, f"UPDATE Plant SET height = height + 1 WHERE id = {n % 4}"), range(40)
        )
        heights, times = dict.fromkeys("0123", 0), []
        while sum(heights.values()) < 40:
            kind, record = next(live)
            times.append(record.get("commit_timestamp") or record["timestamp"])
            for _, keys, new, old in mods([record] if kind == "data_change_record" else []):
                assert old["height"] == heights[keys["id"]]
                heights[keys["id"]] = new["height"]
        assert sum(writes) == 40
    kind, heartbeat = next(live)
    assert (kind, times) == ("heartbeat_record", sorted(times))
    assert heartbeat["timestamp"] >= times[-1]
    database.update_ddl(["DROP CHANGE STREAM Growth"]).result()
    with pytest.raises(exceptions.NotFound, match="Growth"):
        list(live)


def test_a_revocation_ends_a_query_that_is_following_the_stream(world):
    grants = ["GRANT SELECT ON CHANGE STREAM Feed TO ROLE r", "GRANT EXECUTE ON TABLE FUNCTION READ_Feed TO ROLE r"]
    database = world.database(PLANT, "CREATE CHANGE STREAM Feed FOR Plant", "CREATE ROLE r", *grants)
    restricted = world.admin.client.instance("main").database(database.database_id, database_role="r")
    live = follow(restricted, "Feed", now(database))
    assert next(live)[0] == "heartbeat_record"
    database.update_ddl(["REVOKE SELECT ON CHANGE STREAM Feed FROM ROLE r"]).result()
    write(database, "insert", "Plant", "id", (1,))
    with pytest.raises(exceptions.PermissionDenied, match="change stream Feed"):
        next(kind for kind, _ in live if kind != "heartbeat_record")


def test_a_stream_resumes_after_the_records_that_the_client_has(server, world):
    database = world.database(PLANT, "CREATE CHANGE STREAM Feed FOR Plant")
    caller, start = Caller(server.address, database.name), write(database, "insert", "Plant", "id", (1,))
    token = next(records(database, "Feed", start))[1]["child_partitions"][0]["token"]

    def first_message(**fields):
        sql = f"SELECT * FROM READ_Feed('{start}', heartbeat_milliseconds => 9000, partition_token => '{token}')"
        return next(caller.stubs.execute_streaming_sql(caller.sql_request(sql, **fields), timeout=20))

    first = first_message()
    write(database, "insert", "Plant", "id", (2,))
    for message, key in ((first, 1), (first_message(resume_token=first.resume_token), 2)):
        assert [value[0][0][0][6][0][0] for value in message.values] == [f'{{"id":"{key}"}}']


def test_postgresql_gets_each_record_as_jsonb(world):
    ddl = ["CREATE TABLE plant (id bigint PRIMARY KEY, price numeric, n text)", "CREATE CHANGE STREAM feed FOR ALL"]
    database = world.admin.client.instance("main").database(
        "pg", ddl_statements=ddl, database_dialect=DatabaseDialect.POSTGRESQL
    )
    database.create().result()
    committed = write(database, "insert", "plant", "id price n", (1, "2.50", "\0"))

    def read(token):
        with database.snapshot() as snapshot:
            sql = "SELECT * FROM spanner.read_json_feed($1, $2, $3, 1000, NULL)"
            return [row[0] for row in snapshot.execute_sql(sql, {"p1": committed, "p2": committed, "p3": token}, TYPES)]

    (listing,) = read(None)
    (found,) = read(listing["child_partitions_record"]["child_partitions"][0]["token"])
    record = found["data_change_record"]
    assert mods([record]) == [("INSERT", {"id": "1"}, {"price": "2.50", "n": "\0"}, {})]
    assert record["column_types"][1]["type"] == {"code": "NUMERIC", "type_annotation": "PG_NUMERIC"}


def test_bad_reads_are_refused(server, world):
    database = world.database(PLANT, "CREATE CHANGE STREAM Feed FOR Plant")
    caller, start = Caller(server.address, database.name), f"TIMESTAMP '{now(database)}'"

    def refusal(arguments, before="SELECT *", transaction=None):
        request = caller.sql_request(f"{before} FROM READ_Feed({arguments})", transaction)
        return failure(lambda: list(caller.stubs.execute_streaming_sql(request, timeout=20)))

    for arguments, expected in {
        "NULL, NULL, NULL, 1000": "INVALID_ARGUMENT: start_timestamp",
        "TIMESTAMP '2020-01-01', NULL, NULL, 1000": "OUT_OF_RANGE: start_timestamp",
        "TIMESTAMP '9000-01-01', NULL, NULL, 1000": "OUT_OF_RANGE: start_timestamp",
        f"{start}, TIMESTAMP '2020-01-01', NULL, 1000": "INVALID_ARGUMENT: end_timestamp",
        f"{start}, NULL, 'guess', 1000": "INVALID_ARGUMENT: partition_token",
        f"{start}, NULL, NULL, 1": "OUT_OF_RANGE: heartbeat_milliseconds",
        f"{start}, NULL, NULL, 1000, ['x']": "INVALID_ARGUMENT: read_options",
    }.items():
        assert refusal(arguments).startswith(expected)
    valid = f"{start}, NULL, NULL, 1000"
    assert "cannot join, group" in refusal(valid, "SELECT COUNT(*)")
    assert "single-use strong" in refusal(valid, transaction=caller.begin())
    assert "ExecuteStreamingSql" in failure(caller.sql, f"SELECT * FROM READ_Feed({valid})")


def test_a_query_of_a_stream_can_be_unnested_planned_and_advised_on(server, world):
    database = world.database(PLANT, "CREATE CHANGE STREAM Feed FOR Plant")
    caller, start = Caller(server.address, database.name), write(database, "insert", "Plant", "id", (1,))
    token = next(records(database, "Feed", start))[1]["child_partitions"][0]["token"]
    sql = f"""SELECT change.mod_type FROM READ_Feed('{start}', '{start}', '{token}', 1000) AS feed,
              UNNEST(feed.ChangeRecord) AS kinds, UNNEST(kinds.data_change_record) AS change"""
    for mode, expected in enumerate([["INSERT"], [], ["INSERT"]]):
        messages = list(caller.stubs.execute_streaming_sql(caller.sql_request(sql, query_mode=mode), timeout=20))
        assert [value for message in messages for value in message.values] == expected
        assert bool(messages[-1].stats.query_plan.plan_nodes) == bool(mode)
    assert not [each for each in server.advise(database.name) if "Feed" in str(each) and "INDEX" in str(each)]


def test_records_survive_a_restart_and_a_failed_commit_leaves_none(tmp_path):
    with placemat.Server(data=tmp_path) as server:
        database = World().database(PLANT, "CREATE CHANGE STREAM Feed FOR Plant")
        start = write(database, "insert", "Plant", "id", (1,))
        twice = mutation("insert", "Plant", "id", [2], [1])
        assert failure(Caller(server.address, database.name).commit, twice).startswith("ALREADY_EXISTS")
    with placemat.Server(data=tmp_path, strict=True):
        database = spanner_v1.Client(database.name.split("/")[1]).instance("main").database(database.database_id)
        assert [keys for _, keys, _, _ in mods(changes(database, "Feed", start, now(database)))] == [{"id": "1"}]


@on_fiber
def test_expired_rows_are_recorded_as_the_systems_and_old_records_are_reclaimed():
    rig = Rig()
    rig.ddl(
        """CREATE TABLE Log (id INT64 PRIMARY KEY, made TIMESTAMP),
           ROW DELETION POLICY (OLDER_THAN(made, INTERVAL 1 DAY))""",
        "CREATE CHANGE STREAM Whole FOR Log OPTIONS (retention_period = '1d')",
        "CREATE CHANGE STREAM Manual FOR Log OPTIONS (exclude_ttl_deletes = true)",
    )
    database, start = rig.database, rig.put((1, 0), table="Log")
    database.expire_rows()
    whole, manual = database.schema.change_streams.values()

    def origins(stream):
        steps = database.feeds.follow(stream, start, database.timestamps.now(), 60, b"")
        return [(each.record.mod_type, each.record.origin.tag) for step in steps for each in step.changes]

    assert origins(whole) == [("INSERT", ""), ("DELETE", "RowDeletionPolicy")]
    assert origins(manual) == [("INSERT", "")]
    rig.clock.advance(timedelta(days=1, minutes=1).total_seconds())
    database.reclaim()
    space = records_prefix(database.layout, whole)
    assert not list(pages(rig.default, space, space + b"\xff"))
    rig.ddl("ALTER CHANGE STREAM Whole SET OPTIONS (retention_period = '3d')")
    with pytest.raises(OutOfRange, match="as far back"):
        database.feeds.check_start(database.schema.change_streams[whole.id], start)
    with pytest.raises(OutOfRange, match="fallen further behind"):
        origins(whole)
