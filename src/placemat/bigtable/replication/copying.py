"""A table's first copy on a cluster that has been added to its instance.

Writes go on meanwhile, so each row is copied as it stands at some moment, together with its marks. No mark is folded
until the new cluster has caught up, so its links then bring whatever a row has missed, and the copied marks keep an
edit from counting twice.
"""

from functools import partial

from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import END_OF_TABLE, Rows, is_wide
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import PAGE_BYTES, UNLIMITED, Batch, Store, delete_gradually, pages


def is_copied(store: Store, table_id: int) -> bool:
    return store.get(Rows(store, table_id).copied_key) is not None


def copy_table(donor: Replica, store: Store) -> None:
    rows = donor.rows
    if store.get(rows.copied_key):  # An attempt failed at its very end. A crash must not find half of it marked whole.
        batch = Batch()
        batch.delete(rows.copied_key)
        store.commit(batch)
    delete_gradually(store, rows.prefix, keys.prefix_end(rows.prefix))  # What an interrupted copy left.
    start = b""
    while start != END_OF_TABLE:
        batch = Batch()
        start = donor.writer.exclusively(partial(_read_rows, rows, start, batch))
        store.commit(batch)
        fibers.checkpoint()
    for entries in pages(rows.store, rows.tokens_prefix, keys.prefix_end(rows.tokens_prefix)):
        batch = Batch()
        batch.writes.update(entries)
        store.commit(batch)
    batch = Batch()
    batch.writes[rows.folded_key] = rows.store.get(rows.folded_key)
    batch.put(rows.copied_key, b"\x01")
    donor.log.seed(batch)
    store.commit(batch)


def _read_rows(rows: Rows, start: bytes, batch: Batch) -> bytes:
    """Put some rows from `start` on into the batch, and return where the rest begin."""
    page = rows.store.scan(rows.store_key(start), rows.store_key(END_OF_TABLE))
    end = END_OF_TABLE if page.rest is None else rows.row_key(page.rest)
    size_bytes = 0
    for store_key, stored in page.entries:
        batch.put(store_key, stored)
        if is_wide(stored):
            pieces = rows.pieces(rows.row_key(store_key))
            batch.writes.update(pieces)
            size_bytes += sum(len(piece) for _, piece in pieces)
            if size_bytes > PAGE_BYTES:
                end = keys.successor(rows.row_key(store_key))
                break
    batch.writes.update(rows.store.scan(rows.marks_of(start), rows.marks_of(end), False, UNLIMITED, UNLIMITED).entries)
    return end
