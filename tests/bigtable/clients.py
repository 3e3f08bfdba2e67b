"""Google's Bigtable clients, pointed at the server that BIGTABLE_EMULATOR_HOST names."""

import itertools
import os

import grpc
from google.cloud import bigtable_admin_v2, bigtable_v2
from google.cloud.bigtable.data import BigtableDataClient, ReadRowsQuery
from google.cloud.bigtable_admin_v2.services.bigtable_instance_admin.transports import (
    BigtableInstanceAdminGrpcTransport,
)
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

PROJECT = "project"
INSTANCE_ID = "instance"
INSTANCE = f"projects/{PROJECT}/instances/{INSTANCE_ID}"

_table_numbers = itertools.count()


class Clients:
    """`data` is the client that applications use. `raw` is the generated one, which checks and retries nothing."""

    def __init__(self):
        self.channel = grpc.insecure_channel(os.environ["BIGTABLE_EMULATOR_HOST"])
        self.data = BigtableDataClient(project=PROJECT)
        self.raw = bigtable_v2.BigtableClient(transport=BigtableGrpcTransport(channel=self.channel))
        self.tables = bigtable_admin_v2.BigtableTableAdminClient(
            transport=BigtableTableAdminGrpcTransport(channel=self.channel)
        )
        self.instances = bigtable_admin_v2.BigtableInstanceAdminClient(
            transport=BigtableInstanceAdminGrpcTransport(channel=self.channel)
        )

    def create_table(self, *families, table_id=None, **gc_rules):
        """Create a table with plain `families`, and one more for each keyword, whose value is its GcRule."""
        table_id = table_id or f"table{next(_table_numbers)}"
        column_families = {name: {} for name in families} | {name: {"gc_rule": rule} for name, rule in gc_rules.items()}
        self.tables.create_table(parent=INSTANCE, table_id=table_id, table={"column_families": column_families})
        return self.table(table_id)

    def table(self, table_id):
        return self.data.get_table(INSTANCE_ID, table_id)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.data.close()
        self.channel.close()


def contents(table, query=None):
    """`{row key: [(family, qualifier, timestamp, value)]}`, in the order that the server sent."""
    return {
        row.row_key: [(cell.family, cell.qualifier, cell.timestamp_micros, cell.value) for cell in row]
        for row in table.read_rows(query or ReadRowsQuery())
    }
