"""Commits that failed, and may have reached the disk all the same.

When a sync fails, SQLite forgets the transaction, but its bytes stay at the end of the write-ahead log, where recovery
would find them. The caller has been told of a failure and carries on from that, perhaps in another store. So the bytes
are overwritten at once, and until that has been synced no store of the folder takes a write. A failed commit can then
return only after a crash, and only as the last thing that happened.
"""

from collections.abc import Callable

from placemat.storage.group import GroupCommit


class Doubts:
    def __init__(self) -> None:
        self.by_store: dict[str, Callable[[], None]] = {}
        """How to overwrite each store's failed commit. The store leaves its file alone while it is listed."""
        self._attempts: GroupCommit[None] = GroupCommit(self._overwrite_all)

    def settle(self) -> None:
        """Return once there are none, or raise the error of the store that is still failing."""
        while self.by_store:
            self._attempts.submit(None)

    def forget(self, store_name: str) -> None:
        """For a store that is being closed."""
        self._attempts.wait_until_idle()
        self.by_store.pop(store_name, None)

    def _overwrite_all(self, _: list[None]) -> None:
        for name, overwrite in list(self.by_store.items()):
            overwrite()
            del self.by_store[name]
