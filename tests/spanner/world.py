"""A database spread over three continents, and callers in each, who report what their calls cost."""

from typing import NamedTuple

import grpc
from google.cloud import spanner_v1
from google.cloud.spanner_v1 import _helpers
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcTransport

from tests.spanner.admin.clients import Admin

AMERICA, EUROPE, ASIA = "us-east4", "europe-west1", "asia-east1"
PLACEMENTS = [
    "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')",
    "CREATE PLACEMENT apac OPTIONS (instance_partition = 'asia')",
]
MANAGED_ROOT = "ALTER DATABASE d SET OPTIONS (auto_managed_root_placement_table_name = 'Places')"
READ_WRITE = {"read_write": {}}
OPTIMISTIC = {"read_write": {"read_lock_mode": "OPTIMISTIC"}}
REPEATABLE_READ = {"read_write": {}, "isolation_level": "REPEATABLE_READ"}
REPEATABLE_READ_PESSIMISTIC = {"read_write": {"read_lock_mode": "PESSIMISTIC"}, "isolation_level": "REPEATABLE_READ"}


class World:
    """An instance on nam3, with the partitions `europe` and `asia`."""

    def __init__(self):
        self.admin = Admin()
        self.instance = self.admin.instance()
        self.admin.partition(self.instance, "europe", f"regional-{EUROPE}")
        self.admin.partition(self.instance, "asia", f"regional-{ASIA}")
        self._databases = 0

    def database(self, *statements):
        """Return a new database, as Google's client sees it."""
        self._databases += 1
        self.admin.database(self.instance, f"db-{self._databases}", *statements)
        return self.admin.client.instance("main").database(f"db-{self._databases}")


def query(database, sql, **params):
    with database.snapshot() as snapshot:
        return [tuple(row) for row in snapshot.execute_sql(sql, params)]


def read(database, table, columns, keys=None, **options):
    with database.snapshot() as snapshot:
        found = snapshot.read(table, columns.split(), keys or spanner_v1.KeySet(all_=True), **options)
        return [tuple(row) for row in found]


def write(database, kind, table, columns, *rows):
    with database.batch() as batch:
        getattr(batch, kind)(table, columns.split(), rows)
    return batch.committed


def delete(database, table, *keys):
    with database.batch() as batch:
        batch.delete(table, spanner_v1.KeySet(keys=keys))
    return batch.committed


def update(database, sql, **params):
    return database.run_in_transaction(lambda transaction: transaction.execute_update(sql, params))


def mutation(kind, table, columns, *rows):
    values = _helpers._make_list_value_pbs(rows)
    return spanner_v1.Mutation({kind: spanner_v1.Mutation.Write(table=table, columns=columns.split(), values=values)})


def deletion(table, *keys):
    return spanner_v1.Mutation(delete={"table": table, "key_set": spanner_v1.KeySet(keys=keys)._to_pb()})


class Answer(NamedTuple):
    response: object
    network_ms: float
    partitions: str

    @property
    def rows(self):
        result = spanner_v1.ResultSet.pb(self.response)
        fields = self.response.metadata.row_type.fields
        return [
            tuple(_helpers._parse_value_pb(v, f.type_, f.name) for v, f in zip(row.values, fields, strict=True))
            for row in result.rows
        ]


class Caller:
    """Makes single calls through the generated client, with no retries. Errors are `grpc.RpcError`s."""

    def __init__(self, address, database_name, session=None, multiplexed=True, role=""):
        self.stubs = SpannerGrpcTransport(channel=grpc.insecure_channel(address))
        self.api = spanner_v1.SpannerClient(transport=self.stubs)
        template = {"database": database_name, "session": {"multiplexed": multiplexed, "creator_role": role}}
        self.session = session or self.api.create_session(template).name
        self._seqno = 0

    def call(self, stub, request):
        response, call = stub.with_call(request, timeout=20)
        trailers = dict(call.trailing_metadata())
        return Answer(response, float(trailers["placemat-network-ms"]), trailers["placemat-partitions"])

    def begin(self, options=READ_WRITE):
        return self.stubs.begin_transaction(
            spanner_v1.BeginTransactionRequest(session=self.session, options=options)
        ).id

    def sql_request(self, sql, transaction=None, params=None, **fields):
        self._seqno += 1
        values = {name: _helpers._make_value_pb(value) for name, value in (params or {}).items()}
        selector = {"id": transaction} if isinstance(transaction, bytes) else transaction
        fields = {"seqno": self._seqno, **fields}
        return spanner_v1.ExecuteSqlRequest(
            session=self.session, transaction=selector, sql=sql, params=values, **fields
        )

    def sql(self, *arguments, **fields):
        return self.call(self.stubs.execute_sql, self.sql_request(*arguments, **fields))

    def read(self, table, columns, *keys, transaction=None, **fields):
        key_set = spanner_v1.KeySet(keys=keys, all_=not keys)._to_pb()
        selector = {"id": transaction} if isinstance(transaction, bytes) else transaction
        request = {"table": table, "columns": columns.split(), "key_set": key_set, "transaction": selector, **fields}
        return self.call(self.stubs.read, spanner_v1.ReadRequest(session=self.session, **request))

    def commit_request(self, *mutations, transaction=None):
        which = {"transaction_id": transaction} if transaction else {"single_use_transaction": READ_WRITE}
        return spanner_v1.CommitRequest(session=self.session, mutations=mutations, return_commit_stats=True, **which)

    def commit(self, *mutations, transaction=None):
        return self.call(self.stubs.commit, self.commit_request(*mutations, transaction=transaction))

    def start_commit(self, *mutations, transaction=None):
        """Return a future. Calls on one channel reach the server in order, so the next one finds this under way."""
        return self.stubs.commit.future(self.commit_request(*mutations, transaction=transaction), timeout=20)

    def rollback(self, transaction):
        self.api.rollback(session=self.session, transaction_id=transaction)


def failure(function, *arguments, **options):
    """Return the status of a `Caller`'s call that must fail, as `CODE: message`."""
    try:
        function(*arguments, **options)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    raise AssertionError("the call succeeded")
