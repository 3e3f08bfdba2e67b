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

    def create_instance(self, **regions):
        """Create an instance with a cluster, and a transactional profile, for each `name=region`."""
        instance = Replicated(self, f"replicated{next(_table_numbers)}")
        self.instances.create_instance(
            parent=f"projects/{PROJECT}",
            instance_id=instance.id,
            instance={"display_name": "Replicated"},
            clusters={f"{instance.id}-{name}": cluster_in(region) for name, region in regions.items()},
        ).result()
        for name in regions:
            instance.pin_profile(name)
        return instance

    def table(self, table_id):
        return self.data.get_table(INSTANCE_ID, table_id)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.data.close()
        self.channel.close()


class Replicated:
    """An instance whose clusters, and the app profiles that lead to them, go by short names."""

    def __init__(self, clients, instance_id):
        self.clients = clients
        self.id = instance_id
        self.name = f"projects/{PROJECT}/instances/{instance_id}"
        self.table_name = f"{self.name}/tables/t"

    def cluster(self, name):
        return f"{self.name}/clusters/{self.id}-{name}"

    def add_cluster(self, name, region):
        return self.clients.instances.create_cluster(
            parent=self.name, cluster_id=f"{self.id}-{name}", cluster=cluster_in(region)
        )

    def create_profile(self, profile_id, **fields):
        request = {"parent": self.name, "app_profile_id": profile_id, "app_profile": fields, "ignore_warnings": True}
        return self.clients.instances.create_app_profile(request)

    def pin_profile(self, name):
        routing = {"cluster_id": f"{self.id}-{name}", "allow_transactional_writes": True}
        self.create_profile(name, single_cluster_routing=routing)

    def create_table(self, **families):
        self.clients.tables.create_table(parent=self.name, table_id="t", table={"column_families": families})

    def table(self, profile_id=None):
        return self.clients.data.get_table(self.id, "t", app_profile_id=profile_id)


def cluster_in(region):
    return {"location": f"projects/{PROJECT}/locations/{region}-b", "serve_nodes": 1}


def aggregate_family(kind, input_type="int64_type"):
    return {"value_type": {"aggregate_type": {"input_type": {input_type: {}}, kind: {}}}}


def add_to_cell(family, timestamp=0, **value):
    column = {"family_name": family, "column_qualifier": {"raw_value": b"q"}}
    return {"add_to_cell": {**column, "timestamp": {"raw_timestamp_micros": timestamp}, "input": value}}


def contents(table, query=None):
    """`{row key: [(family, qualifier, timestamp, value)]}`, in the order that the server sent."""
    return {
        row.row_key: [(cell.family, cell.qualifier, cell.timestamp_micros, cell.value) for cell in row]
        for row in table.read_rows(query or ReadRowsQuery())
    }
