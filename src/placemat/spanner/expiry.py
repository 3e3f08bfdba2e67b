"""Deleting the rows that row deletion policies say are too old.

A snapshot finds them, so the search takes no locks. They go in small transactions, each of which looks at its rows
again in case they have been renewed since.
"""

from collections.abc import Set
from functools import partial
from typing import Final

from placemat.runtime.errors import InvalidArgument
from placemat.spanner.change_streams.capture import ROW_DELETION_POLICY
from placemat.spanner.data import spans
from placemat.spanner.data.journey import Journey
from placemat.spanner.data.layout import Layout
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.writer import Delete
from placemat.spanner.schema.model import Table
from placemat.spanner.transactions.registry import Transactions
from placemat.sql.catalog import Row

_DAY_NANOS: Final = 86_400 * 10**9


def expire_rows(transactions: Transactions, table_id: int, down: Set[str] = frozenset()) -> None:
    """Rows in the partitions that are `down` wait for a later run."""
    snapshot = transactions.strong_snapshot()
    table = snapshot.layout.schema.tables.get(table_id)
    if table is None or (policy := table.deletion_policy) is None:
        return
    keyspace, leader = snapshot.layout.rows(table), snapshot.layout.default_home.leader
    columns, cutoff_nanos = 1 << policy.column_id, snapshot.micros * 1000 - policy.days * _DAY_NANOS

    def is_expired(row: Row) -> bool:
        return row[policy.column_id] is not None and row[policy.column_id] < cutoff_nanos

    def deletion(keys: list[Row], layout: Layout) -> list[Delete]:
        latest: Table | None = layout.schema.tables.get(table_id)
        if latest is None or latest.deletion_policy != policy:
            return []
        return [Delete(latest, [spans.under(layout.rows(latest), key) for key in keys], (columns, is_expired))]

    def delete(keys: list[Row]) -> None:
        try:
            transactions.run(
                lambda each: each.commit(partial(deletion, keys), Journey(leader, down)), ROW_DELETION_POLICY
            )
        except InvalidArgument:  # With what they cascade to, they are over the limit of mutations.
            if len(keys) == 1:
                raise
            delete(keys[: len(keys) // 2])
            delete(keys[len(keys) // 2 :])

    wanted = [spans.under(keyspace, (), home) for home in keyspace.shards if home.site.partition not in down]
    for _, rows in Reader(snapshot, Journey(leader, down)).read(keyspace, wanted, columns):
        if expired := [keyspace.key_values(row) for row in rows if is_expired(row)]:
            delete(expired)
