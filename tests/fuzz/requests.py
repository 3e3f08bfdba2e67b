"""A valid request or two for each method that reads its bytes by hand, and for some that do not."""

from base64 import b64encode

from placemat.rpc.services import (
    BIGTABLE,
    BIGTABLE_INSTANCE_ADMIN,
    DATABASE_ADMIN,
    SPANNER,
    SPANNER_INSTANCE_ADMIN,
    TABLE_ADMIN,
)
from placemat.sql.values.sketches import Sketch
from placemat.sql.values.times import format_rfc3339
from tests.fuzz.server import AUTHORIZED_VIEW, CLUSTER, NOW_SECONDS, TABLE, session_of, set_cell
from tests.simulation.bigtable_work import INSTANCE
from tests.simulation.spanner_work import DATABASE, write
from tests.simulation.spanner_work import INSTANCE as SPANNER_INSTANCE

VIEW = f"{INSTANCE}/materializedViews/by_site"
NAMES = [
    *(TABLE, AUTHORIZED_VIEW, VIEW, INSTANCE, CLUSTER, DATABASE, SPANNER_INSTANCE, "spanner.commit_timestamp()"),
    *("m", "M", "total", "seen", "Note", "Account", "Posting", "stock", "id", "day", "size", "item", "home"),
    *("europe", "BySent", "ByCents", "shop.Item", "shop.Size"),
]
READ_WRITE = {"read_write": {}}
READ = {"table": "Account", "columns": ["id", "home"], "key_set": {"all": True}}
CHANGES_QUERY = (
    f"SELECT * FROM READ_Notes('{format_rfc3339((NOW_SECONDS - 1) * 10**9)}', CURRENT_TIMESTAMP, NULL, 1000)"
)
TOMORROW = {"seconds": NOW_SECONDS + 86400}

_FILTERS = [
    {"row_key_regex_filter": b"a.*"},
    {"family_name_regex_filter": "m|M"},
    {"column_qualifier_regex_filter": b"he\\at"},
    {"value_regex_filter": b"\\C*1"},
    {"column_range_filter": {"family_name": "m", "start_qualifier_open": b"a", "end_qualifier_closed": b"t"}},
    {"value_range_filter": {"start_value_closed": b"1", "end_value_open": b"s"}},
    {"timestamp_range_filter": {"start_timestamp_micros": 1000, "end_timestamp_micros": 2**62}},
    {"value_bitmask_filter": {"mask": b"\x01\x01"}},
    {"row_sample_filter": 0.5},
    {"chain": {"filters": [{"cells_per_row_offset_filter": 1}, {"cells_per_row_limit_filter": 2}, {"sink": True}]}},
    {"interleave": {"filters": [{"cells_per_column_limit_filter": 1}, {"apply_label_transformer": "x"}]}},
    {"condition": {"predicate_filter": {"pass_all_filter": True}, "true_filter": {"strip_value_transformer": True}}},
]


def bigtable_data():
    sketch = Sketch.new(bytes)
    sketch.add(b"visitor")
    cell = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": 1000}}
    old = {"family_name": "m", "column_qualifier": b"heat", "time_range": {"end_timestamp_micros": 2000}}
    mutations = [
        {**set_cell(b"heat", b"22"), "timestamp_origin": 2},
        set_cell(b"sketch", sketch.to_bytes()),
        {"delete_from_column": old},
        {"delete_from_family": {"family_name": "M"}},
        {"delete_from_row": {}},
        {"add_to_cell": {"family_name": "total", **cell, "input": {"int_value": 5, "type": {"int64_type": {}}}}},
        {"add_to_cell": {"family_name": "seen", **cell, "input": {"bytes_value": b"guest"}}},
        {"merge_to_cell": {"family_name": "total", **cell, "input": {"raw_value": bytes(8)}}},
        {"merge_to_cell": {"family_name": "seen", **cell, "input": {"raw_value": sketch.to_bytes()}}},
    ]
    once = {"idempotency": {"token": b"12345678", "start_time": {"seconds": NOW_SECONDS}}}
    span = {"start_key_open": b"a", "end_key_closed": b"c"}
    rows = {"row_keys": [b"a#1"], "row_ranges": [span, {"start_key_closed": b"b", "end_key_open": b"\xff"}]}
    rules = [
        {"family_name": "m", "column_qualifier": b"heat", "append_value": b"0"},
        {"family_name": "m", "column_qualifier": b"hits", "increment_amount": -3},
    ]
    for mutation in mutations:
        yield "MutateRow", {"table_name": TABLE, "row_key": b"a#1", "mutations": [mutation], **once}
    for row_filter in _FILTERS:
        yield "ReadRows", {"table_name": TABLE, "filter": row_filter}
    for target in ({"table_name": TABLE}, {"authorized_view_name": AUTHORIZED_VIEW, "app_profile_id": "default"}):
        row = {**target, "row_key": b"a#1"}
        entries = [{"row_key": b"a#2", "mutations": mutations[:1], **once}, {"row_key": b"c", "mutations": mutations}]
        branches = {"true_mutations": mutations[:1], "false_mutations": mutations[2:3]}
        yield "MutateRows", {**target, "entries": entries}
        yield "CheckAndMutateRow", {**row, "predicate_filter": _FILTERS[2], **branches}
        yield "ReadModifyWriteRow", {**row, "rules": rules}
        yield "ReadRows", {**target, "rows": rows, "reversed": True, "rows_limit": 2, "request_stats_view": 2}
        yield "SampleRowKeys", {**target, "row_range": span}
    yield "ReadRows", {"materialized_view_name": VIEW, "rows": rows, "filter": _FILTERS[3]}
    parameters = {
        "k": {"type": {"bytes_type": {}}, "bytes_value": b"a"},
        "t": {"type": {"timestamp_type": {}}, "timestamp_value": {"seconds": 1}},
        "d": {"type": {"date_type": {}}, "date_value": {"year": 2020, "month": 2, "day": 29}},
        "p": {"type": {"array_type": {"element_type": {"float32_type": {}}}}, "array_value": {"values": [{}]}},
    }
    sql = "SELECT m, @t, @d, @p FROM readings WHERE _key > @k"
    yield "ExecuteQuery", {"instance_name": INSTANCE, "query": sql, "params": parameters}
    yield "ReadChangeStream", {"table_name": TABLE, "start_time": {"seconds": NOW_SECONDS}, "end_time": TOMORROW}


def spanner_data():
    note = {
        "id": "1",
        "day": "2020-01-01",
        "body": '{"a": [1.5]}',
        "marks": [1.5, "NaN", None],
        "fare": "2.50",
        "weight": 0.25,
        "tag": "12345678-1234-1234-1234-123456789abc",
        "scan": "AP8=",
        "seen": True,
        "sent": "spanner.commit_timestamp()",
    }
    item = b64encode(b"\n\x03cup").decode()
    keys = {"keys": [["1", "2020-01-01"]], "ranges": [{"start_open": ["0"], "end_closed": ["5"]}]}
    mutations = [
        {"insert": {"table": "Note", "columns": list(note), "values": [list(note.values())]}},
        {"insert_or_update": {"table": "stock", "columns": ["id", "item", "size"], "values": [["2", item, "7"]]}},
        write("replace", "Account", "id cents home", (1, 5, "asia"), (9, 0, "europe")),
        write("update", "Account", "id cents", (2, -7)),
        {"delete": {"table": "Note", "key_set": keys}},
    ]
    stale, begin = {"single_use": {"read_only": {"max_staleness": {"seconds": 1}}}}, {"begin": READ_WRITE}
    pair = {"code": "STRUCT", "struct_type": {"fields": [{"name": "x", "type": {"code": "DATE"}}]}}
    query = {
        "sql": "SELECT id, @p.x, TO_JSON(@i) FROM Account WHERE id IN UNNEST(@ids) AND cents < @n",
        "params": {"ids": ["1"], "n": "9", "p": ["2020-01-01"], "i": item},
        "param_types": {
            "ids": {"code": "ARRAY", "array_element_type": {"code": "INT64"}},
            "p": pair,
            "i": {"code": "PROTO", "proto_type_fqn": "shop.Item"},
        },
    }
    dml = {"sql": "UPDATE Account SET home = @p WHERE id = 1", "params": {"p": "asia"}}
    for method, fields in [
        *(("Commit", {"mutations": [mutation], "single_use_transaction": READ_WRITE}) for mutation in mutations),
        ("Commit", {"mutations": mutations[2:4], "transaction_id": b"\x01"}),
        ("BatchWrite", {"mutation_groups": [{"mutations": mutations[:2]}, {"mutations": mutations[2:]}]}),
        ("StreamingRead", {"table": "Note", "columns": ["id", "day"], "key_set": keys, "transaction": stale}),
        ("Read", {**READ, "limit": 2, "transaction": begin}),
        ("Read", {**READ, "columns": ["id"], "index": "ByCents", "key_set": {"keys": [["0"]]}}),
        ("ExecuteSql", {**query, "transaction": stale}),
        ("ExecuteSql", {**dml, "transaction": begin, "seqno": 1}),
        ("ExecuteStreamingSql", {"sql": "SELECT @p", "params": {"p": "1"}, "param_types": {"p": {"code": "NUMERIC"}}}),
        ("ExecuteStreamingSql", {"sql": CHANGES_QUERY}),
        ("ExecuteBatchDml", {"statements": [dml], "transaction": begin}),
        ("BeginTransaction", {"options": READ_WRITE, "mutation_key": mutations[0]}),
        ("PartitionRead", {**READ, "transaction": {"begin": {"read_only": {}}}}),
        ("PartitionQuery", {**query, "transaction": {"begin": {"read_only": {}}}}),
    ]:
        yield method, {"session": session_of(), **fields}


def administration():
    backup = {"database": DATABASE, "expire_time": TOMORROW}
    daily = {"spec": {"cron_spec": {"text": "0 2 * * *"}}, "retention_duration": {"seconds": 86400}}
    rule = {"union": {"rules": [{"max_num_versions": 2}, {"max_age": {"seconds": 60}}]}}
    key_schema = {
        "fields": [{"field_name": "k", "type": {"bytes_type": {"encoding": {"raw": {}}}}}],
        "encoding": {"delimited_bytes": {"delimiter": b"#"}},
    }
    table = {"column_families": {"f": {"gc_rule": rule}}, "row_key_schema": key_schema}
    binding = {"role": "roles/owner", "members": ["user:a"], "condition": {"expression": "!(resource.name == 'x')"}}
    first = f"{SPANNER_INSTANCE}/backups/first"
    expiry = {"backup": {**backup, "name": first}, "update_mask": {"paths": ["expire_time"]}}
    yield DATABASE_ADMIN, "CreateBackup", {"parent": SPANNER_INSTANCE, "backup_id": "second", "backup": backup}
    yield DATABASE_ADMIN, "UpdateBackup", expiry
    copy = {"backup_id": "second", "source_backup": first, "expire_time": TOMORROW}
    yield DATABASE_ADMIN, "CopyBackup", {"parent": SPANNER_INSTANCE, **copy}
    yield DATABASE_ADMIN, "ListBackups", {"parent": SPANNER_INSTANCE, "filter": "size_bytes > 1 AND NOT (name:x)"}
    yield DATABASE_ADMIN, "RestoreDatabase", {"parent": SPANNER_INSTANCE, "database_id": "again", "backup": first}
    yield DATABASE_ADMIN, "UpdateDatabaseDdl", {"database": DATABASE, "statements": ["ANALYZE"]}
    yield DATABASE_ADMIN, "ListDatabaseRoles", {"parent": DATABASE}
    schedule = {"backup_schedule_id": "daily", "backup_schedule": {**daily, "full_backup_spec": {}}}
    yield DATABASE_ADMIN, "CreateBackupSchedule", {"parent": DATABASE, **schedule}
    resized = {"instance": {"name": SPANNER_INSTANCE, "node_count": 2}, "field_mask": {"paths": ["node_count"]}}
    yield SPANNER_INSTANCE_ADMIN, "UpdateInstance", resized
    splits = [{"key": b"m"}]
    yield TABLE_ADMIN, "CreateTable", {"parent": INSTANCE, "table_id": "t", "table": table, "initial_splits": splits}
    yield (
        TABLE_ADMIN,
        "ModifyColumnFamilies",
        {"name": TABLE, "modifications": [{"id": "M", "update": {"gc_rule": rule}}]},
    )
    yield TABLE_ADMIN, "DropRowRange", {"name": TABLE, "row_key_prefix": b"\xff"}
    yield TABLE_ADMIN, "SetIamPolicy", {"resource": TABLE, "policy": {"version": 3, "bindings": [binding]}}
    saved = {"backup_id": "second", "backup": {"source_table": TABLE, "expire_time": TOMORROW}}
    yield TABLE_ADMIN, "CreateBackup", {"parent": f"{INSTANCE}/clusters/{CLUSTER}", **saved}
    profile = {"app_profile_id": "any", "app_profile": {"multi_cluster_routing_use_any": {"cluster_ids": [CLUSTER]}}}
    yield BIGTABLE_INSTANCE_ADMIN, "CreateAppProfile", {"parent": INSTANCE, **profile}


def every_request():
    """Yield "service/method" and the fields."""
    yield from ((f"{BIGTABLE}/{method}", fields) for method, fields in bigtable_data())
    yield from ((f"{SPANNER}/{method}", fields) for method, fields in spanner_data())
    yield from ((f"{service}/{method}", fields) for service, method, fields in administration())
