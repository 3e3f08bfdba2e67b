"""What goes into a store, and what it holds."""

from placemat.storage.store import UNLIMITED, Batch


def batch_of(**writes):
    batch = Batch()
    batch.writes = {key.encode(): value for key, value in writes.items()}
    return batch


def everything(store):
    return dict(store.scan(b"", b"\xff", False, UNLIMITED, UNLIMITED).entries)
