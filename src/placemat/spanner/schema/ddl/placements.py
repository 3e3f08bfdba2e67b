"""CREATE and DROP PLACEMENT."""

from collections.abc import Mapping

from msgspec.structs import replace

from placemat.geo.replicas import ReplicaSet
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, NotFound
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import DEFAULT_PLACEMENT, Placement, Schema
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.syntax.lexer import abbreviate

MAX_PLACEMENTS = 50

Partitions = Mapping[str, ReplicaSet]
"""The replicas of each of the instance's partitions, by short id."""

_OPTIONS = dict.fromkeys(("instance_partition", "default_leader", "read_lease_regions"), str)


def create_placement(schema: Schema, statement: ddl.CreatePlacement, partitions: Partitions) -> Schema:
    name, options = statement.name, statement.options
    if schema.find_placement(name):
        if statement.if_not_exists:
            return schema
        raise FailedPrecondition(f"Duplicate placement name: {name}.")
    rules.check_name("Placement", name)
    # The default placement is not counted, which leaves room in the length for the new one.
    rules.check_limit(len(schema.placements), MAX_PLACEMENTS, "placements in the database")
    rules.check_options(options, _OPTIONS, (), "placement")
    partition, leader, leases = (str(options.get(option) or "") for option in _OPTIONS)
    if not partition:
        raise InvalidArgument(f"Placement {name} needs OPTIONS (instance_partition = '...').")
    if partition not in partitions:
        known = ", ".join(sorted(partitions))
        raise NotFound(f"Instance partition not found: {abbreviate(partition)}. The instance has: {known}.")
    placement = with_replica_options(Placement(schema.last_id + 1, name, partition), leader, leases, partitions)
    return replace(schema, last_id=placement.id, placements=(*schema.placements, placement))


def with_replica_options(
    placement: Placement, leader: str | None, leases: str | None, partitions: Partitions
) -> Placement:
    """Set `default_leader` and `read_lease_regions`, which must suit the partition's instance config."""
    regions = tuple(dict.fromkeys(region.strip() for region in leases.split(","))) if leases else ()
    partitions[placement.partition].with_options(leader, regions)
    return replace(placement, default_leader=leader or None, read_lease_regions=regions)


def drop_placement(schema: Schema, statement: ddl.DropPlacement) -> Schema:
    placement = schema.find_placement(statement.name)
    if placement is None:
        if statement.if_exists:
            return schema
        raise NotFound(f"Placement not found: {abbreviate(statement.name)}.")
    if placement.name == DEFAULT_PLACEMENT:
        raise FailedPrecondition("The default placement cannot be dropped.")
    return replace(schema, placements=tuple(kept for kept in schema.placements if kept is not placement))
