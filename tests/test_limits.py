"""Goes past each limit in the tables of docs/limits.md, by the value that the page gives, and expects its status.

Where reaching a limit would take thousands of objects or a gigabyte, its constant is checked and then lowered.
"""

import re
import zlib
from functools import partial
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

import pytest
from google.protobuf.message_factory import GetMessageClass

import placemat
from placemat.client.channel import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, SPANNER, TABLE_ADMIN
from placemat.rpc import framing
from placemat.rpc.limits import Limits
from placemat.rpc.messages import pool
from placemat.runtime.errors import Code, StatusError, error_of
from placemat.spanner.transactions.registry import MAX_OPEN_TRANSACTIONS
from tests.rpc.rig import BareClient
from tests.web.site import Site

PAGE = (Path(__file__).parent.parent / "docs" / "limits.md").read_text()
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
ROWS = {
    name: (int(number.replace(",", "")) * UNITS[unit], status)
    for name, number, unit, status in re.findall(r"^\| (.+) \| ([\d,]+) ?(\w*) \| ([A-Z_]+) \|$", PAGE, re.MULTILINE)
}
INSTANCE = "projects/p/instances/bounds"
DATABASE, TABLE = f"{INSTANCE}/databases/bounds", f"{INSTANCE}/tables/t"
MILLION_LETTERS = "REPEAT('x', 1000000)"


class Client(Site):
    def __init__(self, server):
        super().__init__(server)
        self.call, self._numbers = self._caller.call, count()

    def set_up(self):
        self.ddl("CREATE TABLE T (k STRING(MAX), v STRING(MAX)) PRIMARY KEY (k)")
        self.session = self.call(SPANNER, "CreateSession", database=DATABASE, session={"multiplexed": True}).name
        self.create_table("t")

    def ddl(self, *statements):
        self.sql(DATABASE, *statements)

    def query(self, sql, **fields):
        self.call(SPANNER, "ExecuteSql", session=self.session, sql=sql, **fields)

    def insert(self, *rows):
        write = {"table": "T", "columns": ["k", "v"][: len(rows[0])], "values": rows}
        once = {"single_use_transaction": {"read_write": {}}}
        self.call(SPANNER, "Commit", session=self.session, mutations=[{"insert": write}], **once)

    def nest_views(self, depth):
        names = [f"V{next(self._numbers)}" for _ in range(depth)]
        views = zip(names, ["T", *names], strict=False)
        self.ddl(*(f"CREATE VIEW {name} SQL SECURITY INVOKER AS SELECT s.k FROM {of} s" for name, of in views))
        self.query(f"SELECT k FROM {names[-1]}")

    def create_table(self, table_id, **family):
        self.call(
            TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id=table_id, table={"column_families": {"f": family}}
        )

    def write(self, row_key=b"k", times=1, **cell):
        mutations = [{"set_cell": {"family_name": "f", **cell}}] * times
        self.call(BIGTABLE, "MutateRow", table_name=TABLE, row_key=row_key, mutations=mutations)

    def read(self, **fields):
        list(self._caller.stream(BIGTABLE, "ReadRows", table_name=TABLE, **fields))

    def list_operations(self, text):
        self.call("google.longrunning.Operations", "ListOperations", name=INSTANCE, filter=text)

    def bind(self, members=("user:a",), **binding):
        policy = {"version": 3, "bindings": [{"role": "roles/owner", "members": members, **binding}]}
        self.call(TABLE_ADMIN, "SetIamPolicy", resource=TABLE, policy=policy)

    def send_grpc(self, body, *headers, end_stream=True):
        with BareClient(self.server.address, service=b"/grpc.health.v1.Health/") as client:
            client.start(b"Check", body, *headers, end_stream=end_stream)
            code, message = client.status()
        raise error_of(Code(code).name, message)

    def send_http(self, body, **headers):
        error = self.request("POST", "/v1/projects/p/instances", data=body, headers=headers).json()["error"]
        raise error_of(error["status"], error["message"])


def gzipped(size):
    return zlib.compress(bytes(size), 1, wbits=31)


def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def listed(pattern, size, separator=", "):
    return separator.join(pattern.format(number) for number in range(size))


def wide_table(columns, key):
    return f"CREATE TABLE Wide ({listed('c{} INT64', columns)}) PRIMARY KEY ({listed('c{}', key)})"


def interleaved(depth):
    return [
        wide_table(level + 1, level + 1).replace("Wide", f"L{level}")
        + f", INTERLEAVE IN PARENT L{level - 1}" * (level > 0)
        for level in range(depth)
    ]


def pattern_past(size):
    """Each letter is an instruction of RE2's, of 8 bytes."""
    return "x{1000}" * (size // 8000 + 1)


def subset_with(prefixes):
    return {"subset_view": {"family_subsets": {"f": {"qualifier_prefixes": [b"%d" % n for n in range(prefixes)]}}}}


# Each is given a client, and one more than the limit.
EXCESSES = {
    "A gRPC request": lambda c, n: c.send_grpc(b"\x00" + n.to_bytes(4), end_stream=False),
    "A gRPC request, after gzip or deflate": lambda c, n: c.send_grpc(
        b"\x01" + framing.frame(gzipped(n))[1:], (b"grpc-encoding", b"gzip")
    ),
    "An HTTP body": lambda c, n: c.send_http(bytes(n)),
    "An HTTP body, after gzip": lambda c, n: c.send_http(gzipped(n), **{"content-encoding": "gzip"}),
    "Characters in a listing's filter": lambda c, n: c.list_operations("done:true".ljust(n)),
    "Nesting of a listing's filter": lambda c, n: c.list_operations(nested(n, "done:true", "({})".format)),
    "Members in an IAM policy": lambda c, n: c.bind(listed("user:{}", n).split(", ")),
    "Characters in an IAM condition": lambda c, n: c.bind(condition={"expression": "resource.name == ''".ljust(n)}),
    "Nesting of an IAM condition": lambda c, n: c.bind(condition={"expression": "!" * n + "resource.name == ''"}),
    "Characters in a Spanner statement": lambda c, n: c.query("SELECT 1".ljust(n)),
    "Characters in a Bigtable query": lambda c, n: c.call(
        BIGTABLE, "PrepareQuery", instance_name=INSTANCE, query="SELECT 1".ljust(n)
    ),
    "Levels of nesting in a query": lambda c, n: c.query("SELECT " + nested(n, "1", "ABS({})".format)),
    "Nested subqueries": lambda c, n: c.query(nested(n, "SELECT 1", "SELECT ({})".format)),
    "Joins in a statement": lambda c, n: c.query("SELECT 1 FROM " + listed("T t{}", n + 1, " CROSS JOIN ")),
    "Parameters of a Spanner statement": lambda c, n: c.query("SELECT 1", params={f"p{i}": "" for i in range(n)}),
    "Values in a Spanner `IN` list": lambda c, n: c.query(f"SELECT 1 IN ({listed('{}', n)})"),
    "Nested views": Client.nest_views,
    "A regular expression, compiled": lambda c, n: c.query(f"SELECT REGEXP_CONTAINS('x', '{pattern_past(n)}')"),
    "Nesting of JSON": lambda c, n: c.query(f"SELECT PARSE_JSON('{nested(n, '1', '[{}]'.format)}')"),
    "The result of `REPEAT`, `LPAD` or `RPAD`": lambda c, n: c.query(f"SELECT REPEAT('x', {n})"),
    "Any other text that a function builds": lambda c, n: c.query(
        f"SELECT REPLACE({MILLION_LETTERS}, 'x', REPEAT('y', {n // 10**6 + 1}))"
    ),
    "Elements from `GENERATE_ARRAY`": lambda c, n: c.query(f"SELECT GENERATE_ARRAY(1, {n})"),
    "Elements of any other array": lambda c, n: c.query(
        f"SELECT SPLIT(REPLACE({MILLION_LETTERS}, 'x', REPEAT(',', {n // 10**6 + 1})), ',')"
    ),
    "A read or a query request": lambda c, n: c.query("SELECT 1", params={"p": "x" * n}),
    "A commit request": lambda c, n: c.insert(["k", "x" * n]),
    "A result that is not streamed": lambda c, n: c.query(
        f"SELECT {MILLION_LETTERS} FROM UNNEST(GENERATE_ARRAY(0, {n // 10**6}))"
    ),
    "Mutations in a transaction": lambda c, n: c.insert(*([str(key), ""] for key in range(n // 2 + 1))),
    "A key": lambda c, n: c.insert(["x" * n]),
    "Characters in a STRING": lambda c, n: c.insert(["k", "x" * n]),
    "Columns in a table": lambda c, n: c.ddl(wide_table(n, 1)),
    "Columns in a key": lambda c, n: c.ddl(wide_table(n, n)),
    "Levels of interleaving": lambda c, n: c.ddl(*interleaved(n)),
    "A row key": lambda c, n: c.write(bytes(n)),
    "A qualifier": lambda c, n: c.write(column_qualifier=bytes(n)),
    "A cell's value": lambda c, n: c.write(value=bytes(n)),
    "Mutations in a request": lambda c, n: c.write(times=n),
    "A ReadRows request": lambda c, n: c.read(rows={"row_keys": [bytes(1024)] * (n // 1024)}),
    "A row filter": lambda c, n: c.read(filter={"value_regex_filter": bytes(n)}),
    "Nesting of a row filter": lambda c, n: c.read(
        filter=nested(n, {"pass_all_filter": True}, lambda inner: {"condition": {"predicate_filter": inner}})
    ),
    "A regular expression in a row filter, compiled": lambda c, n: c.read(
        filter={"value_regex_filter": pattern_past(n).encode()}
    ),
    "Bytes in a garbage collection rule": lambda c, n: c.create_table(
        "u", gc_rule={"union": {"rules": [{"max_num_versions": 1}] * (n // 4)}}
    ),
    "A view's query": lambda c, n: c.call(
        BIGTABLE_INSTANCE_ADMIN,
        "CreateLogicalView",
        parent=INSTANCE,
        logical_view_id="v",
        logical_view={"query": "SELECT 1 AS n".ljust(n)},
    ),
    "Qualifier prefixes in an authorized view": lambda c, n: c.call(
        TABLE_ADMIN, "CreateAuthorizedView", parent=TABLE, authorized_view_id="v", authorized_view=subset_with(n)
    ),
}
INDEX, STREAM = "CREATE INDEX ByV ON T (v)", "CREATE CHANGE STREAM Changes FOR ALL"
COUNTING = "CREATE MATERIALIZED VIEW m AS SELECT _key AS k, COUNT(*) AS n FROM t GROUP BY k"
# The constant of each, and a call that is one too many once that is lowered.
LOWERED = {
    "Memory of a window, an array subquery or one group's values": (
        "sql.execution.memory.MAX_HELD_BYTES",
        lambda c: c.query("SELECT ARRAY(SELECT a FROM UNNEST(GENERATE_ARRAY(1, 5000)) a, UNNEST([1, 2]))"),
    ),
    "Tables in a database": ("spanner.schema.ddl.tables.MAX_TABLES", lambda c: c.ddl(wide_table(1, 1))),
    "Indexes in a database": ("spanner.schema.ddl.indexes.MAX_INDEXES", lambda c: c.ddl(INDEX)),
    "Indexes on a table": ("spanner.schema.ddl.indexes.MAX_INDEXES_PER_TABLE", lambda c: c.ddl(INDEX)),
    "Views in a database": ("spanner.schema.ddl.views.MAX_VIEWS", lambda c: c.nest_views(1)),
    "Functions in a database": (
        "spanner.schema.ddl.functions.MAX_FUNCTIONS",
        lambda c: c.ddl("CREATE FUNCTION One() RETURNS INT64 SQL SECURITY INVOKER AS (1)"),
    ),
    "Change streams in a database": ("spanner.schema.ddl.streams.MAX_STREAMS", lambda c: c.ddl(STREAM)),
    "Change streams on a column": ("spanner.schema.ddl.streams.MAX_STREAMS_PER_COLUMN", lambda c: c.ddl(STREAM)),
    "Roles in a database": ("spanner.schema.ddl.roles.MAX_ROLES", lambda c: c.ddl("CREATE ROLE Clerk")),
    "Locality groups in a database": (
        "spanner.schema.ddl.localities.MAX_GROUPS",
        lambda c: c.ddl("CREATE LOCALITY GROUP cold"),
    ),
    "Tables in an instance": ("bigtable.tables.MAX_TABLES_PER_INSTANCE", lambda c: c.create_table("u")),
    "App profiles in an instance": (
        "bigtable.api.admin.app_profiles.MAX_PROFILES",
        lambda c: c.call(
            BIGTABLE_INSTANCE_ADMIN,
            "CreateAppProfile",
            parent=INSTANCE,
            app_profile_id="a",
            app_profile={"multi_cluster_routing_use_any": {}},
        ),
    ),
    "Logical views in an instance": (
        "bigtable.query.logical_views.MAX_LOGICAL_VIEWS_PER_INSTANCE",
        lambda c: c.sql(INSTANCE, "CREATE VIEW v AS SELECT _key AS k FROM t"),
    ),
    "Materialized views in an instance": (
        "bigtable.views.registry.MAX_VIEWS_PER_INSTANCE",
        lambda c: c.sql(INSTANCE, COUNTING),
    ),
    "Materialized views of a table": (
        "bigtable.views.registry.MAX_VIEWS_PER_TABLE",
        lambda c: c.sql(INSTANCE, COUNTING),
    ),
}


@pytest.fixture(scope="module")
def client():
    with placemat.Server() as server, Client(server) as opened:
        opened._http.trust_env = False
        opened.set_up()
        yield opened


def assert_refused(name, excess):
    with pytest.raises(
        StatusError, match=r"limit|at most|more than|larger than|exceed|too (large|many|deep)|maximum|nested"
    ) as raised:
        excess()
    assert raised.value.code.name == ROWS[name][1], raised.value.message[:200]


@pytest.mark.parametrize("name", EXCESSES)
def test_going_past_a_limit_is_refused(client, name):
    assert_refused(name, partial(EXCESSES[name], client, ROWS[name][0] + 1))


@pytest.mark.parametrize("name", LOWERED)
def test_going_past_a_lowered_limit_is_refused(client, monkeypatch, name):
    constant, excess = LOWERED[name]
    assert resolve_name(f"placemat.{constant}") == ROWS[name][0]
    monkeypatch.setattr(f"placemat.{constant}", int(name == "Tables in an instance"))  # It has one.
    assert_refused(name, partial(excess, client))


def test_every_other_limit_on_the_page_is_one_that_other_tests_pass():
    """Those are the two test_overload.py, and spanner/transactions/test_limits.py."""
    others = {f"`{field}`": getattr(Limits(), field) for field in Limits.__struct_fields__}
    others["Open read-write transactions in a database"] = MAX_OPEN_TRANSACTIONS
    assert {name: value for name, (value, _) in ROWS.items() if name not in EXCESSES | LOWERED} == others
    assert len(ROWS) == PAGE.count(" |\n") - 2 * PAGE.count("| Limit |")


@pytest.mark.parametrize("target", [DATABASE, INSTANCE])
def test_a_deadline_stops_a_long_query(client, target):
    """Left to run, it would take hours."""
    sql = "SELECT COUNT(*) FROM " + listed("UNNEST(GENERATE_ARRAY(1, 10000)) n{}", 3) + " WHERE n0 + n1 < n2"
    service, method, fields = (SPANNER, "ExecuteSql", {"session": client.session, "sql": sql})
    if target == INSTANCE:
        service, method, fields = (BIGTABLE, "ExecuteQuery", {"instance_name": INSTANCE, "query": sql})
    request = GetMessageClass(pool.FindMethodByName(f"{service}.{method}").input_type)(**fields).SerializeToString()
    with BareClient(client.server.address, service=f"/{service}/".encode()) as bare:
        bare.start(method.encode(), framing.frame(request), (b"grpc-timeout", b"100m"))
        assert bare.status()[0] == Code.DEADLINE_EXCEEDED
