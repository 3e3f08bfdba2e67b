"""Clusters and tables as the admin API's messages, which jobs need too for their operations."""

from placemat.bigtable.schema import Cluster, TableSchema
from placemat.rpc.messages import Message, Package

admin = Package("google.bigtable.admin.v2")


def describe_cluster(instance_name: str, cluster: Cluster) -> Message:
    message = admin.Cluster.FromString(cluster.description)
    if not cluster.description:  # It sprang up with its instance.
        message.location = f"{instance_name.rpartition('/instances/')[0]}/locations/{cluster.region}-b"
        message.serve_nodes = 1
        message.default_storage_type = admin.StorageType.SSD
    message.name = f"{instance_name}/clusters/{cluster.id}"
    message.state = admin.Cluster.CREATING if cluster.creation else admin.Cluster.READY
    return message


def describe_schema(name: str, schema: TableSchema) -> Message:
    table = admin.Table(name=name, deletion_protection=schema.deletion_protection)
    table.granularity = admin.Table.MICROS if schema.granularity_micros == 1 else admin.Table.MILLIS
    if schema.row_key_schema:
        table.row_key_schema.ParseFromString(schema.row_key_schema)
    if schema.stream_retention_micros:
        table.change_stream_config.retention_period.FromMicroseconds(schema.stream_retention_micros)
    if schema.restore_info:
        table.restore_info.ParseFromString(schema.restore_info)
    for family_name, family in schema.families.items():
        table.column_families[family_name].MergeFromString(family.description)
    return table
