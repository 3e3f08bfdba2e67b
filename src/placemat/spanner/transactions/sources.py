"""How a read-write transaction sees the shards: committed rows, with its edits up to a statement laid over them.

Before a read, the transaction *claims* the cells concerned, by locking them or by noting them for validation or both.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, final

from placemat.geo.ledger import ReadMode
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.data import records, versions
from placemat.spanner.data.edits import EVERY_STATEMENT
from placemat.spanner.data.layout import Keyspace, Shard
from placemat.spanner.data.projection import Sieve
from placemat.spanner.data.records import EXISTENCE
from placemat.spanner.data.spans import AFTER, Page
from placemat.spanner.transactions.locks import Cells
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES

if TYPE_CHECKING:
    from placemat.spanner.transactions.read_write import ReadWrite


# A claim is a set of these.
SHARED: Final = 1
"""Keep writers away."""
EXCLUSIVE: Final = 2
"""Keep readers away too."""
VALIDATED: Final = 4
"""Abort at the commit if the cells have changed since the snapshot."""


@final
class TransactionSource:
    """A `reader.Source`. With a SHARED claim alone or with EXCLUSIVE, it reads the latest rows; else the snapshot."""

    def __init__(self, transaction: "ReadWrite", claim: int, statement: int) -> None:
        self.mode = ReadMode.LOCKING
        self.layout = transaction.layout
        self._transaction = transaction
        self._shared = transaction.shared
        self._statement = statement
        self._stamped_at_start = transaction.edits.stamped_by_ended_statements
        self._is_locking = bool(claim & SHARED)
        self._is_exclusive = bool(claim & EXCLUSIVE)
        self._is_validated = bool(claim & VALIDATED)
        self._reads_latest = self._is_locking and not self._is_validated

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]:
        transaction = self._transaction
        self._claim(shard, columns, keys, b"", b"")
        if self._reads_latest:
            rows = self._shared.versions.get_locked(shard, keys)
        else:
            rows = self._shared.versions.get(shard, keys, transaction.fix_snapshot())
        # Had it been aborted meanwhile, these rows would have been read without their locks.
        transaction.check()
        edits = transaction.edits.by_shard.get(shard)
        return rows if edits is None else edits.over_rows(keys, rows, self._statement)

    def scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        """A scan that may stop early claims a stretch at a time. A look ahead, unclaimed, says where each one ends."""
        while first_limit < PAGE_ENTRIES and (self._is_locking or self._is_validated):
            keys, _ = next(versions.scan_latest(shard, start, end, reverse, first_limit), ([], []))
            if len(keys) < first_limit:
                break
            if reverse:
                stretch, end = (keys[-1], end), keys[-1]
            else:
                stretch, start = (start, keys[-1] + AFTER), keys[-1] + AFTER
            yield from self._scan(shard, *stretch, columns, reverse, first_limit)
            first_limit *= 4
        yield from self._scan(shard, start, end, columns, reverse, first_limit)

    def scan_rows(
        self, shard: Shard, start: bytes, end: bytes, columns: int, first_limit: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        transaction, columns = self._transaction, columns | EXISTENCE
        if first_limit < PAGE_ENTRIES or shard in transaction.edits.by_shard:  # Both need the keys.
            for page in self.scan(shard, start, end, columns, False, first_limit):
                yield page[1]
            return
        self._claim(shard, columns, [], start, end)
        for rows in self._shared.versions.scan_rows(
            shard, start, end, columns, first_limit, self._read_micros(), sieve
        ):
            transaction.check()
            yield rows
        transaction.check()

    def check_readable(self, keyspace: Keyspace, columns: int) -> None:
        sees_later = self._statement == EVERY_STATEMENT
        by_table = self._transaction.edits.stamped_columns if sees_later else self._stamped_at_start
        stamped = by_table.get(keyspace.table_id)
        if stamped and stamped & (columns | records.column_set(part.column_id for part in keyspace.key)):
            raise InvalidArgument(
                f"{keyspace.name} cannot be read, as this transaction has written a pending commit timestamp to it."
            )

    def _scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        transaction = self._transaction
        self._claim(shard, columns, [], start, end)
        pages = self._shared.versions.scan(shard, start, end, reverse, first_limit, self._read_micros())
        edits = transaction.edits.by_shard.get(shard)
        for page in pages if edits is None else edits.over_pages(pages, start, end, reverse, self._statement):
            transaction.check()
            yield page
        transaction.check()

    def _read_micros(self) -> int:
        return versions.LATEST if self._reads_latest else self._transaction.fix_snapshot()

    def _claim(self, shard: Shard, columns: int, keys: list[bytes], start: bytes, end: bytes) -> None:
        """Claim some keys, and a range."""
        transaction, locks = self._transaction, self._shared.locks
        transaction.table_ids.add(shard.keyspace.table_id)
        if self._is_locking:
            locks.acquire(transaction.owner, shard.prefix, _cells(columns, keys, start, end), False)
        if self._is_exclusive and (updatable := self._updatable(shard.keyspace, columns)):
            locks.acquire(transaction.owner, shard.prefix, _cells(updatable, keys, start, end), True)
        if self._is_validated:
            transaction.depends_on.setdefault(shard.prefix, Cells({})).add(_cells(columns, keys, start, end))

    def _updatable(self, keyspace: Keyspace, columns: int) -> int:
        """Every reader of a row needs its key and its routing entry, so those are left shared if that is possible."""
        table = keyspace.table
        if keyspace.index is None and keyspace is not self.layout.rows(table):
            return 0
        return columns & ~EXISTENCE & ~records.column_set(part.column_id for part in table.key) or columns


def _cells(columns: int, keys: list[bytes], start: bytes, end: bytes) -> Cells:
    return Cells({keys[0]: columns} if len(keys) == 1 else dict.fromkeys(keys, columns)).add_range(start, end, columns)
