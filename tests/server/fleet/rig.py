"""Thin callers of one server each, which retry nothing, so that a test sees every outcome."""

from contextlib import suppress

import grpc
from google.api_core.exceptions import ServiceUnavailable, from_grpc_status
from google.cloud import (
    bigtable_admin_v2,
    bigtable_v2,
    spanner_admin_database_v1,
    spanner_admin_instance_v1,
    spanner_v1,
)
from google.cloud.bigtable_admin_v2.services.bigtable_instance_admin.transports import (
    BigtableInstanceAdminGrpcTransport,
)
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport
from google.cloud.spanner_admin_database_v1.services.database_admin.transports import DatabaseAdminGrpcTransport
from google.cloud.spanner_admin_instance_v1.services.instance_admin.transports import InstanceAdminGrpcTransport
from google.cloud.spanner_v1.services.spanner.transports import SpannerGrpcTransport

PROJECT = "projects/fleet"
INSTANCE = f"{PROJECT}/instances/wide"
TABLE = f"{INSTANCE}/tables/counters"
SPANNER_INSTANCE = f"{PROJECT}/instances/global"
DATABASE = f"{SPANNER_INSTANCE}/databases/bank"
ONCE = {"retry": None, "timeout": 30}
PEOPLE = "CREATE TABLE People (Id INT64, Home STRING(MAX) NOT NULL PLACEMENT KEY, Bio STRING(MAX)) PRIMARY KEY (Id)"


class Caller:
    def __init__(self, address):
        self.channel = channel = grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 200)])
        self.rows = bigtable_v2.BigtableClient(transport=BigtableGrpcTransport(channel=channel))
        self.tables = bigtable_admin_v2.BigtableTableAdminClient(
            transport=BigtableTableAdminGrpcTransport(channel=channel)
        )
        self.views = bigtable_admin_v2.BigtableInstanceAdminClient(
            transport=BigtableInstanceAdminGrpcTransport(channel=channel)
        )
        self.spanner = spanner_v1.SpannerClient(transport=SpannerGrpcTransport(channel=channel))
        self.instances = spanner_admin_instance_v1.InstanceAdminClient(
            transport=InstanceAdminGrpcTransport(channel=channel)
        )
        self.databases = spanner_admin_database_v1.DatabaseAdminClient(
            transport=DatabaseAdminGrpcTransport(channel=channel)
        )

    def create_table(self):
        self.tables.create_table(parent=INSTANCE, table_id="counters", table={"column_families": {"f": {}}})

    def create_index(self):
        query = "SELECT f['q'] AS q, _key AS source FROM counters ORDER BY q, source"
        view = {"parent": INSTANCE, "materialized_view_id": "by_q", "materialized_view": {"query": query}}
        self.views.create_materialized_view(view).result()

    def put(self, key, value, family="f"):
        cell = {"family_name": family, "column_qualifier": b"q", "value": value}
        self.rows.mutate_row({"table_name": TABLE, "row_key": key, "mutations": [{"set_cell": cell}]}, **ONCE)

    def increment(self, key):
        rule = {"family_name": "f", "column_qualifier": b"q", "increment_amount": 1}
        row = self.rows.read_modify_write_row({"table_name": TABLE, "row_key": key, "rules": [rule]}, **ONCE).row
        return int.from_bytes(row.families[0].columns[0].cells[0].value)

    def put_if_absent(self, key, value):
        """Return whether this call wrote the row."""
        cell = {"family_name": "f", "column_qualifier": b"q", "value": value}
        request = {"table_name": TABLE, "row_key": key, "false_mutations": [{"set_cell": cell}]}
        return not self.rows.check_and_mutate_row(request, **ONCE).predicate_matched

    def swap(self, key, old, new):
        """Return whether the row's newest value was `old`, and so is now `new`."""
        newest_is_old = {"chain": {"filters": [{"cells_per_row_limit_filter": 1}, {"value_regex_filter": old}]}}
        cell = {"family_name": "f", "column_qualifier": b"q", "value": new, "timestamp_micros": -1}
        request = {"table_name": TABLE, "row_key": key, "predicate_filter": newest_is_old}
        return self.rows.check_and_mutate_row(
            request | {"true_mutations": [{"set_cell": cell}]}, **ONCE
        ).predicate_matched

    def latest(self):
        request = {"table_name": TABLE, "filter": {"cells_per_row_limit_filter": 1}}
        return {chunk.row_key: chunk.value for part in self.rows.read_rows(request, **ONCE) for chunk in part.chunks}

    def create_database(self, *statements):
        """On nam3, with the partition `europe`. Return a session."""
        instance = {"config": f"{PROJECT}/instanceConfigs/nam3", "display_name": "Global", "node_count": 1}
        self.instances.create_instance(parent=PROJECT, instance_id="global", instance=instance).result()
        partition = {**instance, "config": f"{PROJECT}/instanceConfigs/regional-europe-west1"}
        self.instances.create_instance_partition(
            parent=SPANNER_INSTANCE, instance_partition_id="europe", instance_partition=partition
        ).result()
        placement = "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')"
        request = {"parent": SPANNER_INSTANCE, "create_statement": "CREATE DATABASE bank"}
        self.databases.create_database(request | {"extra_statements": [placement, *statements]}).result()
        return self.spanner.create_session({"database": DATABASE, "session": {"multiplexed": True}}).name

    def query(self, session, sql):
        return [list(row) for row in self.spanner.execute_sql({"session": session, "sql": sql}, **ONCE).rows]

    def prepare(self, session, *statements):
        """Run DML in a new transaction, and return the request that would commit it."""
        request = {"session": session, "transaction": {"begin": {"read_write": {}}}, "seqno": 1}
        done = self.spanner.execute_batch_dml(request | {"statements": [{"sql": sql} for sql in statements]}, **ONCE)
        if done.status.code:
            raise from_grpc_status(done.status.code, done.status.message)
        transaction_id = done.result_sets[0].metadata.transaction.id
        return {"session": session, "transaction_id": transaction_id, "precommit_token": done.precommit_token}

    def update(self, session, *statements):
        self.spanner.commit(self.prepare(session, *statements), **ONCE)


def until_available(step, *arguments):
    while True:
        with suppress(ServiceUnavailable, grpc.RpcError):
            return step(*arguments)


def index_keys(caller):
    request = {"materialized_view_name": f"{INSTANCE}/materializedViews/by_q"}
    return {chunk.row_key for part in caller.rows.read_rows(request, **ONCE) for chunk in part.chunks if chunk.row_key}
