"""A table's schema as the admin service shows it."""

from placemat.bigtable.schema import TableSchema
from placemat.rpc.messages import Message, Package

admin = Package("google.bigtable.admin.v2")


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
