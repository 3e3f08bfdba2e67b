"""A snapshot of a database, copied out under another prefix: the bytes of a backup.

A dump is laid out as a database with no past is, so copying it under a new database's prefix restores it. Each shard is
written to the store that it is read from, and so no row leaves its partition.
"""

from collections.abc import Iterable

from placemat.spanner.data import versions
from placemat.spanner.data.layout import object_prefix
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.spans import AFTER
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.storage import copies
from placemat.storage.copies import Area
from placemat.storage.store import PAGE_ENTRIES, Batch, Store


def dump(snapshot: Snapshot, database_prefix: bytes, prefix: bytes, stores: Iterable[Store]) -> int:
    """Replace whatever `stores` hold under `prefix`. Return the size in bytes."""
    for store in stores:
        Area(store, prefix).clear()
    layout, size_bytes = snapshot.layout, 0
    for shard in layout.shards():
        space = versions.current_key(shard, b"").removeprefix(database_prefix)
        for keys, rows in snapshot.scan(shard, b"", AFTER, ALL_COLUMNS, False, PAGE_ENTRIES):
            batch = Batch()
            for key, row in zip(keys, rows, strict=True):
                record = shard.keyspace.record_of(row, 0)
                batch.put(prefix + space + key, record)
                size_bytes += len(space) + len(key) + len(record)
            shard.store.commit(batch)
    # A counter has no past, but only ever moves on, so its present repeats no value that the snapshot holds.
    store = layout.default_home.store
    for sequence_id in layout.schema.sequences:
        source, target = (Area(store, object_prefix(each, sequence_id)) for each in (database_prefix, prefix))
        size_bytes += copies.copy(source, target)
    return size_bytes
