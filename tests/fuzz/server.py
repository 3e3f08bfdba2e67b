"""A whole server with a little of everything in it, which starts afresh for each input, in a few milliseconds."""

from functools import cache
from random import Random
from unittest.mock import patch

from google.protobuf.message_factory import GetMessageClass

from placemat.client.channel import Caller
from placemat.rpc.messages import pool
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER, TABLE_ADMIN
from placemat.server import products
from tests.fuzz.watch import Loop, outcome_of
from tests.simulation import bigtable_work, spanner_work, world
from tests.simulation.stores import SimulatedDisk
from tests.simulation.virtual import START_MICROS, VirtualClock
from tests.sql.protos.shop import DESCRIPTORS, NAMES

NOW_SECONDS = START_MICROS // 10**6 + 60
TABLE, CLUSTER = f"{bigtable_work.INSTANCE}/tables/readings", "stock-west"
AUTHORIZED_VIEW = f"{TABLE}/authorizedViews/some"
POSTGRESQL_DATABASE = f"{spanner_work.INSTANCE}/databases/library"

# The tables that the engine's scripts query, and one with a column of each type.
_ROWS = [
    "INSERT INTO authors (id, name, country) VALUES (1, 'Ada', 'NO'), (2, 'Ben', 'SE'), (4, 'Di', NULL)",
    """INSERT INTO books (author, number, title, price, tags, lent)
       VALUES (1, 1, 'Fjords', 10.5, ARRAY['sea', NULL], TRUE), (2, 1, NULL, NULL, NULL, NULL)""",
]
_INDEXES = ["CREATE INDEX by_country ON authors (country, name DESC)", "CREATE INDEX by_price ON books (price)"]
_GOOGLESQL_SCHEMA = [
    "CREATE TABLE authors (id INT64 NOT NULL, name STRING(MAX), country STRING(2)) PRIMARY KEY (id)",
    """CREATE TABLE books (author INT64 NOT NULL, number INT64 NOT NULL, title STRING(MAX), price FLOAT64,
       tags ARRAY<STRING(MAX)>, lent BOOL, changed TIMESTAMP HIDDEN) PRIMARY KEY (author, number)""",
    *_INDEXES,
    f"CREATE PROTO BUNDLE ({', '.join(NAMES)})",
    "CREATE TABLE stock (id INT64 NOT NULL, item shop.Item, size shop.Size, boxes ARRAY<shop.Box>) PRIMARY KEY (id)",
    """CREATE TABLE Note (id INT64, day DATE, body JSON, marks ARRAY<FLOAT32>, fare NUMERIC, weight FLOAT64, tag UUID,
       scan BYTES(9), seen BOOL, sent TIMESTAMP OPTIONS (allow_commit_timestamp = true)) PRIMARY KEY (id, day DESC)""",
    "CREATE INDEX BySent ON Note (sent, fare DESC, weight, scan, tag)",
    "CREATE CHANGE STREAM Notes FOR Note, stock",
]
_POSTGRESQL_SCHEMA = [
    "CREATE TABLE authors (id bigint PRIMARY KEY, name text, country varchar(2))",
    """CREATE TABLE books (author bigint, number bigint, title text, price float8, tags text[], lent bool,
       changed timestamptz, PRIMARY KEY (author, number))""",
    *_INDEXES,
]
_SKETCHES = {"value_type": {"aggregate_type": {"input_type": {"bytes_type": {}}, "hllpp_unique_count": {}}}}
_VIEWS = {
    "by_site": "SELECT m['site'] AS site, _key, m['heat'] AS heat FROM readings ORDER BY site, _key",
    "visitors": "SELECT m['site'] AS site, HLL_COUNT.MERGE(m['sketch']) AS n FROM readings GROUP BY site",
}


class Server(Caller):
    def __init__(self, loop, contents):
        self.disk = SimulatedDisk(loop, contents)
        self.disk.is_shared = False
        with patch.object(products, "Random", lambda: Random(0)):
            super().__init__(world.serve(self.disk, VirtualClock(loop)))
        self.router = self.channel._router

    def answer(self, method, request):
        """The responses to a serialised request for "service/method", or the error."""
        return outcome_of(lambda: list(self.send(*method.split("/"), request)))

    def verify(self):
        """Let background work finish, and compare all that is derived with its source."""
        outcome_of(lambda: world.verify(self, []))


def on_server(topic, work):
    """Return `work(server)`. To start sooner, it holds Spanner's data if `topic` names Spanner, and else Bigtable's."""
    contents, _ = _beginning(_set_up_spanner if "spanner" in topic else _set_up_bigtable)
    loop = Loop()
    loop.seconds = NOW_SECONDS - START_MICROS // 10**6 + 5e-7  # Far from where the clock's last digit changes.
    return loop.run(lambda: work(Server(loop, contents)))


def session_of(database=spanner_work.DATABASE):
    return _beginning(_set_up_spanner)[1][database]


def request_class(method):
    return GetMessageClass(pool.FindMethodByName(method.replace("/", ".")).input_type)


def serialized(method, **fields):
    return request_class(method)(**fields).SerializeToString(deterministic=True)


def set_cell(qualifier, value, family="m"):
    return {"set_cell": {"family_name": family, "column_qualifier": qualifier, "value": value, "timestamp_micros": -1}}


@cache
def _beginning(set_up):
    def run():
        server = Server(loop, {})
        sessions = set_up(server)
        world.verify(server, [])
        return server.disk.contents, sessions

    loop = Loop(patient_cpu_seconds=600)
    return loop.run(run)


def _set_up_spanner(server):
    sessions = {spanner_work.DATABASE: spanner_work.set_up(server)}
    fields = {"create_statement": "CREATE DATABASE library", "database_dialect": "POSTGRESQL"}
    server.complete(DATABASE_ADMIN, "CreateDatabase", parent=spanner_work.INSTANCE, **fields)
    fields = {"database": POSTGRESQL_DATABASE, "session": {"multiplexed": True}}
    sessions[POSTGRESQL_DATABASE] = server.call(SPANNER, "CreateSession", **fields).name
    stock = "INSERT stock (id, item, size) VALUES (1, 'name: \"pan\" box { width: 3 }', 'LARGE')"
    for database, fields, rows in [
        (spanner_work.DATABASE, {"statements": _GOOGLESQL_SCHEMA, "proto_descriptors": DESCRIPTORS}, [*_ROWS, stock]),
        (POSTGRESQL_DATABASE, {"statements": _POSTGRESQL_SCHEMA}, _ROWS),
    ]:
        server.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=database, **fields)
        for sql in rows:
            begin = {"begin": {"read_write": {}}}
            result = server.call(SPANNER, "ExecuteSql", session=sessions[database], sql=sql, transaction=begin)
            spanner_work.commit(server, sessions[database], transaction=result.metadata.transaction.id)
    backup = {"database": spanner_work.DATABASE, "expire_time": {"seconds": NOW_SECONDS + 86400}}
    server.complete(DATABASE_ADMIN, "CreateBackup", parent=spanner_work.INSTANCE, backup_id="first", backup=backup)
    return sessions


def _set_up_bigtable(server):
    instance = bigtable_work.INSTANCE
    cluster = {"location": f"{bigtable_work.PROJECT}/locations/us-west1-a", "serve_nodes": 1}
    fields = {"instance_id": "stockroom", "instance": {"display_name": "Stock"}, "clusters": {CLUSTER: cluster}}
    server.complete(BIGTABLE_INSTANCE_ADMIN, "CreateInstance", parent=bigtable_work.PROJECT, **fields)
    total = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}
    table = {
        "column_families": {"m": {}, "M": {"gc_rule": {"max_num_versions": 1}}, "total": total, "seen": _SKETCHES},
        "change_stream_config": {"retention_period": {"seconds": 86400}},
    }
    server.call(TABLE_ADMIN, "CreateTable", parent=instance, table_id="readings", table=table)
    for key, site in {b"a#1": b"roof", b"b#1": b"cellar", b"\xff\xff": b""}.items():
        mutations = [set_cell(b"heat", b"21"), set_cell(b"site", site), set_cell(b"count", bytes(8), "M")]
        server.call(BIGTABLE, "MutateRow", table_name=TABLE, row_key=key, mutations=mutations)
    subset = {"row_prefixes": [b"a"], "family_subsets": {"m": {"qualifier_prefixes": [b"h"]}}}
    fields = {"authorized_view_id": "some", "authorized_view": {"subset_view": subset}}
    server.complete(TABLE_ADMIN, "CreateAuthorizedView", parent=TABLE, **fields)
    for name, sql in _VIEWS.items():
        fields = {"materialized_view_id": name, "materialized_view": {"query": sql}}
        server.complete(BIGTABLE_INSTANCE_ADMIN, "CreateMaterializedView", parent=instance, **fields)
