"""For each limit on the page, how to reach a given size or count. Each function gets a client and that number."""

import zlib
from base64 import b64encode

from placemat.geo.regions import REGIONS
from placemat.rpc import framing
from placemat.rpc.services import (
    BIGTABLE,
    BIGTABLE_INSTANCE_ADMIN,
    DATABASE_ADMIN,
    SPANNER,
    SPANNER_INSTANCE_ADMIN,
    TABLE_ADMIN,
)
from placemat.runtime.wire import varint_size
from tests.limits.client import PROJECT, new_id

MILLION_LETTERS = "REPEAT('x', 1000000)"
TABLE = "CREATE TABLE T (k INT64, v INT64) PRIMARY KEY (k)"


def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def each(pattern, size):
    return [pattern.format(number) for number in range(size)]


def listed(pattern, size, separator=", "):
    return separator.join(each(pattern, size))


def letters(length, letter="y"):
    """SQL for a text of any length."""
    millions, rest = divmod(length, 10**6)
    return f"CONCAT(REPLACE({MILLION_LETTERS}, 'x', REPEAT('{letter}', {millions})), REPEAT('{letter}', {rest}))"


def _times(action):
    return lambda c, n: [action(c) for _ in range(n)]


def _padding(size):
    """A message of that size, which has only an unknown field."""
    length = size - 1 - varint_size(size)
    digits = [length >> shift & 0x7F | 0x80 for shift in range(0, 7 * varint_size(size), 7)]
    return bytes([0x7A, *digits[:-1], digits[-1] & 0x7F]) + bytes(length)


def _send_grpc(c, n):
    if n > framing.MAX_REQUEST_BYTES:  # The prefix is enough.
        c.check_health(b"\x00" + n.to_bytes(4), end_stream=False)
    else:
        c.check_health(framing.frame(_padding(n)))


def _gzipped(data):
    return zlib.compress(data, 1, wbits=31)


def _pattern(size):
    """Each letter is an instruction of RE2's, of 8 bytes. A third of the memory is kept for running it backwards."""
    return "x{1000}" * (size // 8000 + 1 if size > 8 << 20 else size // 16000)


def _wide_table(columns, key, name="Wide"):
    return f"CREATE TABLE {name} ({listed('c{} INT64', columns)}) PRIMARY KEY ({listed('c{}', key)})"


def _interleave(c, n):
    tables = [_wide_table(level + 1, level + 1, f"L{level}") for level in range(n)]
    c.new_database(tables[0], *(f"{table}, INTERLEAVE IN PARENT L{level}" for level, table in enumerate(tables[1:])))


def _nest_views(c, n):
    views = zip(each("V{}", n), ["T", *each("V{}", n)], strict=False)
    c.new_database(TABLE, *(f"CREATE VIEW {name} SQL SECURITY INVOKER AS SELECT s.k FROM {of} s" for name, of in views))
    c.query(f"SELECT k FROM V{n - 1}")


def _objects(pattern, *before):
    return lambda c, n: c.new_database(*before, *each(pattern, n))


def _indexes(c, n):
    tables = [_wide_table(2, 1, f"T{number}") for number in range(n // 100 + 1)]
    c.new_database(*tables, *(f"CREATE INDEX I{number} ON T{number // 100} (c1)" for number in range(n)))


def _partitions(c, n):
    c.new_spanner_instance()
    for region in list(REGIONS)[:n]:
        partition = {"config": f"{PROJECT}/instanceConfigs/regional-{region}", "node_count": 1}
        fields = {"instance_partition_id": new_id(), "instance_partition": partition}
        c.complete(SPANNER_INSTANCE_ADMIN, "CreateInstancePartition", parent=c.instance, **fields)


def _schedule(c):
    schedule = {"spec": {"cron_spec": {"text": "0 2 * * *"}}, "retention_duration": {"seconds": 86400}}
    fields = {"backup_schedule_id": new_id(), "backup_schedule": {**schedule, "full_backup_spec": {}}}
    c.call(DATABASE_ADMIN, "CreateBackupSchedule", parent=c.database, **fields)


def _sessions(c, n):
    """The database has one already."""
    for made in range(1, n, 100):
        c.call(SPANNER, "BatchCreateSessions", database=c.database, session_count=min(100, n - made))


def _databases(c, n):
    c.new_spanner_instance()
    _times(type(c).new_database)(c, n)


def _multiply_cells(c, n):
    c.write({})
    millions, rest = divmod(n, 10**6)
    last = {
        "interleave": {"filters": [{"pass_all_filter": True}] * millions + [{"cells_per_row_limit_filter": 1}] * rest}
    }
    tenfold = {"interleave": {"filters": [{"pass_all_filter": True}] * 10}}
    c.read(filter={"chain": {"filters": [tenfold] * 6 + [last, {"block_all_filter": True}]}})


def _read_large_row(c, n):
    for number in range(16):
        c.write({"column_qualifier": b"%d" % number, "value": bytes(n // 16)})
    c.read()


def _count_rows(c):
    c.new_view("materialized", f"SELECT _key AS k, COUNT(*) AS n FROM {c.table.rpartition('/')[2]} GROUP BY k")


def _profile(c):
    profile = {"app_profile_id": new_id(), "app_profile": {"multi_cluster_routing_use_any": {}}}
    c.call(BIGTABLE_INSTANCE_ADMIN, "CreateAppProfile", parent=c.instance, **profile)


# These start with a database.
SPANNER_ATTEMPTS = {
    "`databases`": _databases,
    "Characters in a Spanner statement": lambda c, n: c.query("SELECT 1".ljust(n)),
    "Levels of nesting in a query": lambda c, n: c.query("SELECT " + nested(n - 3, "1", "ABS({})".format)),
    "Nested subqueries": lambda c, n: c.query(nested(n, "SELECT 1", "SELECT ({})".format)),
    "Joins in a statement": lambda c, n: c.query("SELECT 1 FROM " + listed("(SELECT 1) t{}", n + 1, " CROSS JOIN ")),
    "Parameters of a Spanner statement": lambda c, n: c.query("SELECT 1", params=dict.fromkeys(each("p{}", n), "")),
    "Values in a Spanner `IN` list": lambda c, n: c.query(f"SELECT 1 IN ({listed('{}', n)})"),
    "Nested views": _nest_views,
    "Fields of a struct, with those nested in it": lambda c, n: c.query(f"SELECT ({listed('1', n)}) IS NULL"),
    "A regular expression, compiled": lambda c, n: c.query(f"SELECT REGEXP_CONTAINS('x', '{_pattern(n)}')"),
    "Steps of one match": lambda c, n: c.query(f"SELECT REPEAT('x', {1 << 20}) LIKE REPEAT('_', {-(-n >> 20)})"),
    "Combining marks in a row, for `NORMALIZE`": lambda c, n: c.query(f"SELECT NORMALIZE(REPEAT('\u0301', {n}))"),
    "Characters in a PostgreSQL number format": lambda c, n: c.query_postgresql(f"SELECT to_char(1, repeat('9', {n}))"),
    "Nesting of JSON": lambda c, n: c.query(f"SELECT PARSE_JSON('{nested(n, '1', '[{}]'.format)}')"),
    "The result of `REPEAT`, `LPAD` or `RPAD`": lambda c, n: c.query(f"SELECT REPEAT('x', {n})"),
    "Any other text that a function builds": lambda c, n: c.query(f"SELECT LENGTH({letters(n)})"),
    "Elements from `GENERATE_ARRAY`": lambda c, n: c.query(f"SELECT GENERATE_ARRAY(1, {n})"),
    "Elements of any other array": lambda c, n: c.query(f"SELECT ARRAY_LENGTH(SPLIT({letters(n - 1, ',')}, ','))"),
    "Memory of a window, an array subquery or one group's values": lambda c, n: c.query(
        f"SELECT ARRAY_LENGTH(ARRAY(SELECT LPAD('', {1 << 20}, CAST(a AS STRING)) "
        f"FROM UNNEST(GENERATE_ARRAY(1, {n >> 20})) a))"
    ),
    "A read or a query request": lambda c, n: c.query("SELECT 1", params={"p": "x" * n}),
    "A commit request": lambda c, n: c.insert("k v", *([str(key), "x" * (n // 50)] for key in range(50))),
    "A result that is not streamed": lambda c, n: c.query(
        f"SELECT REPEAT('x', {n // 1000}) FROM UNNEST(GENERATE_ARRAY(1, 1000))"
    ),
    "Mutations in a commit or a statement": lambda c, n: c.insert(
        "k v", *([str(key), ""] for key in range(-(-n // 2)))
    ),
    "A key": lambda c, n: c.insert("k", ["x" * n]),
    "Characters in a STRING": lambda c, n: c.insert("k v", ["k", "x" * n]),
    "A BYTES value": lambda c, n: c.insert("k b", ["k", b64encode(bytes(n)).decode()]),
    "Sessions in a database": _sessions,
    "Tables in a database": _objects("CREATE TABLE T{} (k INT64) PRIMARY KEY (k)"),
    "Columns in a table": lambda c, n: c.new_database(_wide_table(n, 1)),
    "Columns in a key": lambda c, n: c.new_database(_wide_table(n, n)),
    "Levels of interleaving": _interleave,
    "Indexes in a database": _indexes,
    "Indexes on a table": _objects("CREATE INDEX I{} ON T (v)", TABLE),
    "Views in a database": _objects("CREATE VIEW V{} SQL SECURITY INVOKER AS SELECT 1 AS n"),
    "Functions in a database": _objects(
        "CREATE FUNCTION s.F{}() RETURNS INT64 SQL SECURITY INVOKER AS (1)", "CREATE SCHEMA s"
    ),
    "Change streams in a database": _objects("CREATE CHANGE STREAM S{}"),
    "Change streams on a column": _objects("CREATE CHANGE STREAM S{} FOR ALL", TABLE),
    "Roles in a database": _objects("CREATE ROLE R{}"),
    "Locality groups in a database, with the default one": lambda c, n: c.new_database(
        *each("CREATE LOCALITY GROUP G{}", n - 1)
    ),
    "Placements in a database": _objects("CREATE PLACEMENT P{} OPTIONS (instance_partition = 'default')"),
    "Backup schedules of a database": _times(_schedule),
    "Partitions of an instance": _partitions,
}

# These start with a table.
BIGTABLE_ATTEMPTS = {
    "A gRPC request": _send_grpc,
    "A gRPC request, after gzip or deflate": lambda c, n: c.check_health(
        b"\x01" + framing.frame(_gzipped(_padding(n)))[1:], (b"grpc-encoding", b"gzip")
    ),
    "An HTTP body": lambda c, n: c.ping_by_http(b"{}".ljust(n)),
    "An HTTP body, after gzip": lambda c, n: c.ping_by_http(_gzipped(b"{}".ljust(n)), **{"content-encoding": "gzip"}),
    "Characters in a listing's filter": lambda c, n: c.list_operations("done:true".ljust(n)),
    "Nesting of a listing's filter": lambda c, n: c.list_operations(nested(n, "done:true", "({})".format)),
    "Members in an IAM policy": lambda c, n: c.bind(each("user:{}", n)),
    "Permissions in a TestIamPermissions request": lambda c, n: c.call(
        TABLE_ADMIN, "TestIamPermissions", resource=c.table, permissions=["bigtable.tables.get"] * n
    ),
    "Characters in an IAM condition": lambda c, n: c.bind(condition={"expression": "resource.name == ''".ljust(n)}),
    "Nesting of an IAM condition": lambda c, n: c.bind(condition={"expression": "!" * n + "resource.name == ''"}),
    "Characters in a Bigtable query": lambda c, n: c.call(
        BIGTABLE, "PrepareQuery", instance_name=c.instance, query="SELECT 1".ljust(n)
    ),
    "A row key": lambda c, n: c.write({}, row_key=bytes(n)),
    "A qualifier": lambda c, n: c.write({"column_qualifier": bytes(n)}),
    "A cell's value": lambda c, n: c.write({"value": bytes(n)}),
    "Mutations in a request": lambda c, n: c.write(*[{}] * n),
    "A ReadRows request": lambda c, n: c.read(rows={"row_keys": [bytes(1024)] * (n // 1024)}),
    "A row filter": lambda c, n: c.read(filter={"value_regex_filter": bytes(n)}),
    "Nesting of a row filter": lambda c, n: c.read(
        filter=nested(n - 1, {"pass_all_filter": True}, lambda inner: {"condition": {"predicate_filter": inner}})
    ),
    "A regular expression in a row filter, compiled": lambda c, n: c.read(
        filter={"value_regex_filter": _pattern(n).encode()}
    ),
    "Cells that an interleave filter holds at once": _multiply_cells,
    "A row that is read whole": _read_large_row,
    "Bytes in a garbage collection rule": lambda c, n: c.new_table(
        gc_rule={"union": {"rules": [{"max_num_versions": 1}] * (n // 4)}}
    ),
    "A view's query": lambda c, n: c.new_view("logical", "SELECT 1 AS n".ljust(n)),
    "Qualifier prefixes in an authorized view": lambda c, n: c.new_authorized_view(n),
    "Tables in an instance": lambda c, n: [c.new_table() for _ in range(n - 1)],
    "App profiles in an instance": lambda c, n: _times(_profile)(c, n - 1),
    "Logical views in an instance": _times(lambda c: c.new_view("logical", "SELECT 1 AS n")),
    "Materialized views in an instance": _times(lambda c: (c.new_table(), _count_rows(c))),
    "Materialized views of a table": _times(_count_rows),
    "Authorized views in an instance": _times(lambda c: c.new_authorized_view()),
    "Standard backups of a table on a cluster": _times(lambda c: c.new_backup("STANDARD")),
    "Hot backups of a table on a cluster": _times(lambda c: c.new_backup("HOT")),
    "Regions of an instance's clusters": lambda c, n: c.new_bigtable_instance([f"{each}-b" for each in REGIONS][:n]),
}
