"""Row deletion policies."""

from msgspec.structs import replace

from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema import rules
from placemat.spanner.schema.model import DeletionPolicy, Interleave, Schema, Table
from placemat.sql import types
from placemat.sql.syntax import ddl_tree as ddl

MAX_DAYS = 3_660_000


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


def check_unhindered(schema: Schema) -> None:
    """Nothing may be able to stop a policy from deleting a row, or the rows that go with it."""
    waiting = [(table, table) for table in schema.tables.values() if table.deletion_policy]
    seen = set()
    while waiting:
        origin, table = waiting.pop()
        if table.id in seen:
            continue
        seen.add(table.id)
        below = [
            (f"table {child.name}", child, child.interleave is Interleave.CASCADE)
            for child in schema.children(table)
            if child.interleave is not Interleave.LOOSE
        ]
        below += [(f"foreign key {k.name}", each, k.cascades) for each, k in schema.references_to(table) if k.enforced]
        for name, dependant, cascades in below:
            if not cascades:
                raise FailedPrecondition(f"The row deletion policy of {origin.name} needs ON DELETE CASCADE on {name}.")
            waiting.append((origin, dependant))
