"""Watches which partitions' stores a call really uses, below everything that keeps the ledger."""

from placemat.spanner import database
from placemat.spanner.data.latest import LatestRecords
from placemat.spanner.data.versions import Versions
from placemat.storage import keys
from placemat.storage.sqlite import folder
from placemat.storage.sqlite.store import SqliteStore

# After a database's id, these mark its commit outcomes, sessions, schemas and two-phase records. All else is data.
_BOOKKEEPING = tuple(keys.encode([id_]) + letter for id_ in range(200) for letter in (b"o", b"s", b"v", b"x"))


class Spy:
    """Applies to the servers that start while `patch` lasts."""

    def __init__(self, patch):
        self.partitions = set()
        patch.setattr(folder, "SqliteStore", lambda *args, **options: _SpiedStore(SqliteStore(*args, **options), self))
        self._versions = []
        patch.setattr(database, "Versions", lambda *args: self._versions.append(Versions(*args)) or self._versions[-1])
        # Housekeeping reads every store, on behalf of no call.
        patch.setattr(database, "_HOUSEKEEPING_SECONDS", 3600)

    def watch(self, call, *arguments, **options):
        """Return a `Caller`'s answer, having checked that its trailer names every store whose data the call used."""
        self.partitions.clear()
        # A record that the call found in memory would hide a use of its store.
        for versions in self._versions:
            versions._latest = LatestRecords()
        answer = call(*arguments, **options)
        assert self.partitions <= set(answer.partitions.split(",")), arguments
        return answer


class _SpiedStore:
    def __init__(self, store, spy):
        self.name, self.close = store.name, store.close
        self._store, self._spy = store, spy

    def get(self, key):
        self.note([key])
        return self._store.get(key)

    def get_many(self, wanted):
        self.note(wanted)
        return self._store.get_many(wanted)

    def scan(self, start, *arguments, **options):
        self.note([start])
        return self._store.scan(start, *arguments, **options)

    def commit(self, batch):
        self.note([*batch.writes, *batch.conditions, *(start for start, _ in batch.cleared)])
        self._store.commit(batch)

    def note(self, used):
        if self.name.startswith("spanner-") and not all(key.startswith(_BOOKKEEPING) for key in used):
            self._spy.partitions.add(self.name.split("-")[-2])
