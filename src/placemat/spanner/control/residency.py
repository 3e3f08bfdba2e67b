"""Which partitions hold copies of each column, and through what.

The answer is read off the keyspaces that writers use, so it says where any row's values go, whatever rows there are.
"""

from collections.abc import Iterator

from placemat.rpc.control import find_target
from placemat.rpc.control_requests import ColumnCopy, ColumnResidency, Residency
from placemat.spanner.admin.databases import Databases
from placemat.spanner.data.layout import Keyspace, Layout, is_entity_table
from placemat.spanner.schema.model import Index, Table


def report_residency(databases: Databases, request: Residency) -> list[ColumnResidency] | None:
    name = find_target(request.database, databases.names())
    if name is None:
        return None
    layout = databases.open(name).transactions.strong_snapshot().layout
    return [
        ColumnResidency(table.name, column.name, list(_copies(layout, table, column.id)))
        for table in layout.schema.tables.values()
        for column in table.columns
    ]


def _copies(layout: Layout, table: Table, column_id: int) -> Iterator[ColumnCopy]:
    yield _copy(layout, "row", layout.rows(table))
    if is_entity_table(table) and layout.routes(table).columns >> column_id & 1:
        yield _copy(layout, "routing key", layout.routes(table))
    yield from _index_copies(layout, table, column_id)


def _index_copies(layout: Layout, table: Table, column_id: int) -> Iterator[ColumnCopy]:
    for index in layout.schema.indexes_on(table):
        if column_id in index.column_ids:
            yield _copy(layout, _role(index, column_id), layout.entries(index))
    # A child's key repeats its parent's, so every index on the child holds the parent's key too.
    for child in layout.schema.children(table):
        for part, repeated in zip(table.key, child.key, strict=False):
            if part.column_id == column_id:
                yield from _index_copies(layout, child, repeated.column_id)


def _role(index: Index, column_id: int) -> str:
    if index.managed:
        return "foreign-key index"
    return "stored column" if column_id in index.stored_ids else f"{index.kind.value.lower()} index"


def _copy(layout: Layout, through: str, keyspace: Keyspace) -> ColumnCopy:
    partitions = _partitions(keyspace)
    leaves_placement = partitions != _partitions(layout.rows(keyspace.table))
    return ColumnCopy(through, keyspace.index.name if keyspace.index else "", partitions, leaves_placement)


def _partitions(keyspace: Keyspace) -> list[str]:
    return sorted({home.site.partition for home in keyspace.shards})
