"""ALTER DATABASE SET OPTIONS."""

import re

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema import rules, sequences, tables
from placemat.spanner.schema.model import Column, KeyPart, Schema, Table
from placemat.spanner.schema.placements import Partitions, with_replica_options
from placemat.sql import types
from placemat.sql.syntax import ddl_tree as ddl
from placemat.sql.syntax.lexer import abbreviate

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
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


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
    match = re.fullmatch(r"([0-9]{1,9})([smhd])", DEFAULT_RETENTION if period is None else period)
    seconds = int(match[1]) * _UNIT_SECONDS[match[2]] if match else 0
    if not _UNIT_SECONDS["h"] <= seconds <= 7 * _UNIT_SECONDS["d"]:
        raise InvalidArgument(
            f"version_retention_period must be from '1h' to '7d', in s, m, h or d, not '{abbreviate(period or '')}'."
        )
    return seconds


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
