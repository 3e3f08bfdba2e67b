"""Taking the values of dropped columns out of the rows that nobody writes again.

No read can see those values any more, so a record is rewritten in place, with its timestamp and without a lock. Each
commit here is on the condition that its records are unchanged, and a transaction that comes later simply replaces them.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

from placemat.runtime import fibers
from placemat.spanner.data import records
from placemat.spanner.data.layout import Layout, Shard
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import current_key
from placemat.spanner.schema.model import Schema
from placemat.storage.errors import ConditionFailed
from placemat.storage.store import Batch


def erase_dropped_columns(latest: Layout, schemas: Iterable[Schema]) -> None:
    """Erase the columns that one of these consecutive versions has and the next lacks. Only the last can be read."""
    dropped: dict[int, set[int]] = {}
    for old, new in pairwise(schemas):
        for table_id in old.tables.keys() & new.tables.keys():
            before, after = old.tables[table_id], new.tables[table_id]
            if before is not after and (column_ids := before.positions.keys() - after.positions.keys()):
                dropped.setdefault(table_id, set()).update(column_ids)
    for table_id in sorted(dropped.keys() & latest.schema.tables.keys()):
        for shard in latest.rows(latest.schema.tables[table_id]).shards.values():
            _erase(shard, dropped[table_id])


def _erase(shard: Shard, column_ids: set[int]) -> None:
    space = current_key(shard, b"")
    start: bytes | None = space
    while start is not None:
        fibers.checkpoint()
        page, batch = shard.store.scan(start, space + AFTER), Batch()
        for key, record in page.entries:
            row = records.decode(record, max(column_ids) + 1)
            if any(row[column_id] is not None for column_id in column_ids):
                erased = [None if slot in column_ids else value for slot, value in enumerate(row)]
                batch.expect(key, record)
                batch.put(key, records.encode(erased, has_numeric=True))
        with suppress(ConditionFailed):  # The page is read again. The row that was written needs nothing more.
            if batch.writes:
                shard.store.commit(batch)
            start = page.rest
