"""A request with a few fields changed at random gets an answer or a status, and never INTERNAL."""

import random
from datetime import UTC, datetime, timedelta

import grpc
from google.cloud import spanner_admin_database_v1 as types
from google.cloud import spanner_v1
from google.protobuf.descriptor import FieldDescriptor as Field

from tests.spanner.world import PLACEMENTS, READ_WRITE, Caller, deletion, mutation, write
from tests.sql.mutants import COUNT

SCHEMA = [
    *PLACEMENTS,
    "CREATE TABLE Rider (id INT64, home STRING(MAX) NOT NULL PLACEMENT KEY, fare NUMERIC) PRIMARY KEY (id)",
    "CREATE TABLE Note (id INT64, day DATE, body JSON, mark ARRAY<FLOAT32>, sent TIMESTAMP) PRIMARY KEY (id, day DESC)",
    "CREATE INDEX BySent ON Note (sent)",
    "CREATE CHANGE STREAM Notes FOR Note",
]
TEXTS = ["", "0", "-1", "1e400", "NaN", "9" * 30, "\0", "\U0001f600", "eu", "Note", "id", "0000-01-01", "{", "a/b", "-"]
NUMBERS = [0, 1, -1, 2, 3, 7, 2**31 - 1, -(2**31), 253402300800, 2**63 - 1, -(2**63)]


def data_requests(caller):
    """Yield stubs, each with a valid request."""
    note = mutation("insert_or_update", "Note", "id day body mark", (1, "2020-01-01", "{}", [1.5]))
    mutations = [note, mutation("replace", "Rider", "id home fare", (1, "eu", "2.5")), deletion("Rider", [2])]
    keys = spanner_v1.KeySet(keys=[[1, "2020-01-01"]], ranges=[spanner_v1.KeyRange(start_open=[0], end_closed=[5])])
    read = {"table": "Note", "columns": ["id", "day"], "key_set": keys._to_pb()}
    stale = {"single_use": {"read_only": {"max_staleness": {"seconds": 1}}}}
    pair = {"code": "STRUCT", "struct_type": {"fields": [{"name": "x", "type_": {"code": "DATE"}}]}}
    query = {
        "sql": "SELECT id, @p.x FROM Rider WHERE id IN UNNEST(@ids) AND fare < @n",
        "params": {"ids": ["1"], "n": "9", "p": ["2020-01-01"]},
        "param_types": {"ids": {"code": "ARRAY", "array_element_type": {"code": "INT64"}}, "p": pair},
    }
    dml = {"sql": "UPDATE Rider SET home = @h WHERE id = 1", "params": {"h": "apac"}}
    feed = {"sql": "SELECT * FROM READ_Notes(@t, @t, NULL, 1000)", "params": {"t": f"{datetime.now(UTC):%FT%T.%fZ}"}}
    snapshot, stubs = {"id": caller.begin({"read_only": {}})}, caller.stubs
    for stub, kind, fields in [
        (stubs.streaming_read, "Read", {**read, "transaction": stale}),
        (stubs.read, "Read", {**read, "index": "BySent", "key_set": {"all_": True}}),
        (stubs.execute_sql, "ExecuteSql", {**query, "transaction": stale}),
        (stubs.execute_streaming_sql, "ExecuteSql", feed),
        (stubs.execute_sql, "ExecuteSql", {**dml, "transaction": {"begin": READ_WRITE}, "seqno": 1}),
        (stubs.execute_batch_dml, "ExecuteBatchDml", {"statements": [dml], "transaction": {"begin": READ_WRITE}}),
        (stubs.commit, "Commit", {"mutations": mutations, "single_use_transaction": READ_WRITE}),
        (stubs.batch_write, "BatchWrite", {"mutation_groups": [{"mutations": mutations}]}),
        (stubs.begin_transaction, "BeginTransaction", {"options": READ_WRITE, "mutation_key": note}),
        (stubs.partition_read, "PartitionRead", {**read, "transaction": snapshot}),
        (stubs.partition_query, "PartitionQuery", {**query, "transaction": snapshot}),
    ]:
        yield stub, getattr(spanner_v1, f"{kind}Request")(session=caller.session, **fields)


def admin_requests(world, database):

    stubs, parent, name = world.admin.databases.transport, world.instance.name, database.name
    backup = {"database": name, "expire_time": datetime.now(UTC) + timedelta(days=1)}
    first = world.admin.databases.create_backup(parent=parent, backup_id="first", backup=backup).result().name
    schedule = {
        "spec": {"cron_spec": {"text": "0 2 * * *"}},
        "retention_duration": {"seconds": 86400},
        "full_backup_spec": {},
    }
    expiry = {"backup": {**backup, "name": first}, "update_mask": {"paths": ["expire_time"]}}
    copy = {"backup_id": "first", "source_backup": first, "expire_time": backup["expire_time"]}
    yield stubs.create_backup, types.CreateBackupRequest(parent=parent, backup_id="first", backup=backup)
    yield stubs.update_backup, types.UpdateBackupRequest(expiry)
    yield stubs.copy_backup, types.CopyBackupRequest(parent=parent, **copy)
    yield stubs.list_backups, types.ListBackupsRequest(parent=parent, filter="size_bytes > 1")
    yield stubs.restore_database, types.RestoreDatabaseRequest(parent=parent, database_id="again", backup=first)
    yield stubs.update_database_ddl, types.UpdateDatabaseDdlRequest(database=name, statements=["ANALYZE"])
    yield stubs.list_database_roles, types.ListDatabaseRolesRequest(parent=name)
    yield (
        stubs.create_backup_schedule,
        types.CreateBackupScheduleRequest(parent=name, backup_schedule_id="daily", backup_schedule=schedule),
    )


def mutate(rng, message, depth=0):
    present = [field for field, _ in message.ListFields() if field.name != "session"]
    fields = present if present and rng.random() < 0.7 else message.DESCRIPTOR.fields
    if not fields or depth > 9:
        return
    field = rng.choice(fields)
    value = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        mutate(rng, value[rng.choice([*sorted(value), "h"])], depth + 1)
    elif field.message_type and field.is_repeated:
        mutate(rng, rng.choice(value) if value and rng.random() < 0.8 else value.add(), depth + 1)
    elif field.message_type:
        value.SetInParent()
        mutate(rng, value, depth + 1)
    elif field.is_repeated:
        value.append(scalar_for(rng, field))
    else:
        setattr(message, field.name, scalar_for(rng, field))


def scalar_for(rng, field):
    return rng.choice(
        {
            Field.TYPE_STRING: TEXTS,
            Field.TYPE_BYTES: [rng.randbytes(rng.randrange(20))],
            Field.TYPE_BOOL: [False, True],
            Field.TYPE_DOUBLE: [0.5, 1e308, float("nan")],
            Field.TYPE_INT64: NUMBERS,
            Field.TYPE_ENUM: range(19),
            Field.TYPE_UINT32: [0, 2**32 - 1],
            Field.TYPE_UINT64: [0, 2**64 - 1],
        }.get(field.type, NUMBERS[:8])
    )


def test_mutants(server, world):
    database = world.database(*SCHEMA)
    write(database, "insert", "Rider", "id home fare", (1, "eu", "1"))
    # Each transaction of a classic session ends the one before, so none waits for another's locks.
    requests = [*data_requests(Caller(server.address, database.name, multiplexed=False))]
    requests += admin_requests(world, database)
    rng, answered, faults = random.Random(COUNT), 0, {}
    for _ in range(COUNT):
        stub, valid = rng.choice(requests)
        request = type(valid).deserialize(type(valid).serialize(valid))
        for _ in range(rng.randint(1, 2)):
            mutate(rng, type(valid).pb(request))
        try:
            response = stub(request, timeout=0.5)
            answered += len(list(response) if isinstance(response, grpc.Call) else [response])
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN):
                faults[error.details()] = request
    assert not faults
    assert answered > COUNT // 10
