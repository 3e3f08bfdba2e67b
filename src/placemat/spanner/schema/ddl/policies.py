"""Row deletion policies."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import DeletionPolicy, Interleave, Schema, Table
from placemat.sql import types
from placemat.sql.syntax.ddl import tree as ddl

MAX_DAYS = 3_660_000

_Link = tuple[str, Table, bool]
"""What ties rows to others that must exist, the table at its other end, and whether a deletion cascades along it."""


def set_policy(schema: Schema, table: Table, action: ddl.SetDeletionPolicy) -> Schema:
    if action.replaces != (table.deletion_policy is not None):
        state = "has no" if action.replaces else "already has a"
        raise InvalidArgument(f"Table {table.name} {state} row deletion policy.")
    policy = None
    if action.policy is not None:
        column = rules.column_named(table, action.policy.column)
        if column.type != types.TIMESTAMP:
            raise InvalidArgument(f"A row deletion policy needs a TIMESTAMP, but {column.name} has type {column.type}.")
        if action.policy.days > MAX_DAYS:
            raise InvalidArgument(f"The interval of a row deletion policy is at most {MAX_DAYS} days.")
        policy = DeletionPolicy(column.id, action.policy.days)
    return rules.with_table(schema, replace(table, deletion_policy=policy))


def check_unhindered(schema: Schema, table: Table) -> None:
    """Nothing may stop a policy from deleting a row, or the rows that go with it. Only `table` has changed."""
    for name, above, cascades in _links_up(schema, table):
        if not cascades and (origin := _expiring_origin(schema, above)):
            raise _hindered(origin, name)
    if origin := _expiring_origin(schema, table):
        for each in _cascade(schema, table, _links_down):
            for name, _, cascades in _links_down(schema, each):
                if not cascades:
                    raise _hindered(origin, name)


def _hindered(origin: Table, link_name: str) -> FailedPrecondition:
    return FailedPrecondition(f"The row deletion policy of {origin.name} needs ON DELETE CASCADE on {link_name}.")


def _expiring_origin(schema: Schema, table: Table) -> Table | None:
    """Return a table whose policy can delete rows of this one."""
    return next((each for each in _cascade(schema, table, _links_up) if each.deletion_policy), None)


def _cascade(schema: Schema, start: Table, links: Callable[[Schema, Table], Iterator[_Link]]) -> Iterator[Table]:
    waiting, seen = [start], {start.id}
    while waiting:
        yield (table := waiting.pop())
        for _, other, cascades in links(schema, table):
            if cascades and other.id not in seen:
                seen.add(other.id)
                waiting.append(other)


def _links_up(schema: Schema, table: Table) -> Iterator[_Link]:
    if (parent := schema.parent(table)) and table.interleave is not Interleave.LOOSE:
        yield f"table {table.name}", parent, table.interleave is Interleave.CASCADE
    for key in table.foreign_keys:
        if key.enforced:
            yield f"foreign key {key.name}", schema.tables[key.referenced_table_id], key.cascades


def _links_down(schema: Schema, table: Table) -> Iterator[_Link]:
    for other_id in dict.fromkeys((*table.child_ids, *table.referrer_ids)):
        other = schema.tables[other_id]
        yield from (
            (name, other, cascades) for name, above, cascades in _links_up(schema, other) if above.id == table.id
        )
