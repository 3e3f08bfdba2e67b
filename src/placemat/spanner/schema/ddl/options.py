"""ALTER DATABASE SET OPTIONS."""

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.schema.ddl import rules, sequences, tables
from placemat.spanner.schema.ddl.placements import Partitions, with_replica_options
from placemat.spanner.schema.model import Column, KeyPart, Schema, Table
from placemat.sql import types
from placemat.sql.syntax.ddl import tree as ddl

DEFAULT_RETENTION = "1h"

_BUILT = {
    "auto_managed_root_placement_table_name": str,
    "default_leader": str,
    "default_sequence_kind": str,
    "opt_in_dataplacement_preview": bool,
    "per_placement_routing_metadata": bool,
    "read_lease_regions": str,
    "version_retention_period": str,
}
_UNBUILT = (
    "columnar_policy",
    "default_time_zone",
    "enable_key_visualizer",
    "optimizer_statistics_package",
    "optimizer_version",
    "use_unenforced_foreign_key_for_query_optimization",
    "witness_location",
)


def alter_database(schema: Schema, statement: ddl.AlterDatabase, partitions: Partitions) -> Schema:
    """The statement's database name is not checked, so that one script can set up databases of any name."""
    rules.check_options(statement.options, _BUILT, _UNBUILT, "database")
    options = replace(schema.options, **statement.options)
    if options.default_sequence_kind is not None:
        sequences.check_kind(options.default_sequence_kind)
    changes_routing = options.per_placement_routing_metadata != schema.options.per_placement_routing_metadata
    if changes_routing and len(schema.placements) > 1:
        raise FailedPrecondition("per_placement_routing_metadata must be set before any placement is created.")
    default, *others = schema.placements
    default = with_replica_options(default, options.default_leader, options.read_lease_regions, partitions)
    return replace(
        _with_managed_root(schema, options.auto_managed_root_placement_table_name),
        options=options,
        placements=(default, *others),
        retention_seconds=_retention_seconds(options.version_retention_period),
    )


def _retention_seconds(period: str | None) -> int:
    return rules.seconds_of("version_retention_period", DEFAULT_RETENTION if period is None else period, "1h", "7d")


def _with_managed_root(schema: Schema, name: str | None) -> Schema:
    root = schema.managed_root
    if name is None:
        return tables.without_table(schema, root) if root else schema
    if root is None:
        rules.check_new_name(schema, "Table", name)
        location = Column(1, "location", types.STRING, not_null=True)
        root = Table(schema.last_id + 1, name, (location,), (KeyPart(location.id),), last_column_id=location.id)
        return rules.with_table(schema, replace(root, placement_key_id=location.id, placed=True, managed=True))
    if root.name != name:
        raise FailedPrecondition(
            f"The root placement table is already called {root.name}. To replace it, first set "
            "auto_managed_root_placement_table_name to NULL."
        )
    return schema
