"""Locality groups. They choose the service's disks, which no call can observe, so here they are only recorded."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import Column, Index, LocalityGroup, Schema, Table
from placemat.sql.syntax.ddl import tree as ddl

MAX_GROUPS = 16

_DEFAULT = LocalityGroup("default")
_SPILL = "ssd_to_hdd_spill_timespan"

Member = TypeVar("Member", Table, Column, Index)


def create_group(schema: Schema, statement: ddl.CreateLocalityGroup) -> Schema:
    if _find(schema, statement.name):
        if statement.if_not_exists:
            return schema
        raise FailedPrecondition(f"Duplicate locality group name: {statement.name}.")
    rules.check_name("Locality group", statement.name)
    rules.check_limit(len({_DEFAULT.name, *schema.locality_groups}) + 1, MAX_GROUPS, "locality groups in the database")
    return _with_options(schema, LocalityGroup(statement.name), statement.options)


def alter_group(schema: Schema, statement: ddl.AlterLocalityGroup) -> Schema:
    return _with_options(schema, _named(schema, statement.name), statement.options)


def drop_group(schema: Schema, statement: ddl.DropLocalityGroup) -> Schema:
    if statement.if_exists and not _find(schema, statement.name):
        return schema
    group = _named(schema, statement.name)
    if is_default(group):
        raise FailedPrecondition("The default locality group cannot be dropped.")
    rules.check_unused(f"drop locality group {group.name}", {"it has members": _members(schema, group)})
    return replace(schema, locality_groups=rules.less(schema.locality_groups, group.name.lower()))


def assigned(schema: Schema, member: Member, options: ddl.Options, **other_options: type) -> Member:
    """Check the options of a table, a column or an index, and put it in the group that they name."""
    owner = type(member).__name__.lower()
    rules.check_options(options, {**other_options, "locality_group": str}, ("columnar_policy",), owner)
    if "locality_group" not in options:
        return member
    name = options["locality_group"]
    return replace(member, locality_group=None if name is None else _named(schema, str(name)).name)


def is_default(group: LocalityGroup) -> bool:
    return group.name == _DEFAULT.name


def _find(schema: Schema, name: str) -> LocalityGroup | None:
    return ({_DEFAULT.name: _DEFAULT} | schema.locality_groups).get(name.lower())


def _named(schema: Schema, name: str) -> LocalityGroup:
    return rules.found(_find(schema, name), "Locality group", name)


def _with_options(schema: Schema, group: LocalityGroup, options: ddl.Options) -> Schema:
    rules.check_options(options, {"storage": str, _SPILL: str}, (), "locality group")
    merged = {name: str(value) for name, value in {**group.options, **options}.items() if value is not None}
    if merged.get("storage", "ssd") not in ("ssd", "hdd"):
        raise InvalidArgument("The storage of a locality group is 'ssd' or 'hdd'.")
    if _SPILL in merged:
        rules.seconds_of(_SPILL, merged[_SPILL], "1h", "365d")
    group = replace(group, options=merged)
    return replace(schema, locality_groups=schema.locality_groups | {group.name.lower(): group})


def _members(schema: Schema, group: LocalityGroup) -> Iterator[str]:
    for table in schema.tables.values():
        yield from [table.name] if table.locality_group == group.name else []
        yield from (f"{table.name}.{column.name}" for column in table.columns if column.locality_group == group.name)
    yield from (index.name for index in schema.indexes.values() if index.locality_group == group.name)
