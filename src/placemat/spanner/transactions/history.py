"""What recent commits wrote, for the transactions that read a snapshot instead of taking locks.

Such a transaction may commit only if no commit since its snapshot wrote a cell that it depends on. A commit is recorded
at the moment it gets its timestamp, and a transaction is validated at the moment it gets its own, with no wait in
between. So validation sees every earlier commit, applied or not, and needs no read locks.

Nothing is recorded while no such transaction is open. One that stays open for too many writes is aborted, which bounds
the memory.
"""

from collections import deque
from collections.abc import Mapping

from placemat.runtime.errors import Aborted
from placemat.spanner.data.edits import Edit
from placemat.spanner.data.layout import Shard
from placemat.spanner.transactions.locks import Cells, Owner

MAX_KEYS = 500_000

CellsByShard = dict[bytes, Cells]
"""By the shard's prefix."""


class History:
    def __init__(self) -> None:
        self._snapshots_micros: dict[Owner, int] = {}  # Oldest first.
        self._commits: deque[tuple[int, CellsByShard]] = deque()
        self._key_count = 0
        self._forgotten_micros = 0

    def follow(self, owner: Owner, snapshot_micros: int) -> None:
        """Keep every commit from now until `owner` ends. Do not wait between getting the timestamp and this."""
        owner.check()
        self._snapshots_micros[owner] = snapshot_micros
        owner.at_end.append(self._snapshots_micros.pop)

    def record(self, micros: int, edits: Mapping[Shard, Mapping[bytes, Edit]]) -> None:
        if not (self._snapshots_micros or self._commits):
            return
        oldest_micros = next(iter(self._snapshots_micros.values()), micros)
        if self._snapshots_micros:
            self._commits.append((micros, cells_of(edits)))
            self._key_count += sum(map(len, edits.values()))
        while self._commits and (self._commits[0][0] <= oldest_micros or self._key_count > MAX_KEYS):
            self._forgotten_micros, written = self._commits.popleft()
            self._key_count -= sum(len(cells.points) for cells in written.values())

    def check_unchanged(self, snapshot_micros: int, wanted: CellsByShard, verb: str) -> None:
        if wanted and snapshot_micros < self._forgotten_micros:
            raise Aborted("The transaction was aborted because too much has been written since its snapshot.")
        for micros, written in reversed(self._commits):
            if micros <= snapshot_micros:
                break
            if any(prefix in wanted and cells.overlaps(wanted[prefix]) for prefix, cells in written.items()):
                raise Aborted(f"The transaction was aborted because another has since changed what it {verb}.")


def cells_of(edits: Mapping[Shard, Mapping[bytes, Edit]]) -> CellsByShard:
    return {shard.prefix: Cells({key: e.columns for key, e in by_key.items()}) for shard, by_key in edits.items()}
