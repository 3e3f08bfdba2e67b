"""Read-only transactions: a timestamp, and no locks or other state."""

from collections.abc import Iterator
from typing import final

from placemat.geo.ledger import ReadMode
from placemat.spanner.data.layout import Keyspace, Layout, Shard
from placemat.spanner.data.projection import Sieve
from placemat.spanner.data.spans import Page, Span
from placemat.spanner.data.versions import Versions
from placemat.sql.catalog import Row


@final
class Snapshot:
    def __init__(self, versions: Versions, layout: Layout, micros: int, mode: ReadMode) -> None:
        self.layout = layout
        self.micros = micros
        self.mode = mode
        self._versions = versions

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]:
        return self._versions.get(shard, keys, self.micros)

    def scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        return self._versions.scan(shard, start, end, reverse, first_limit, self.micros)

    def scan_rows(
        self, shard: Shard, start: bytes, end: bytes, columns: int, first_limit: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        return self._versions.scan_rows(shard, start, end, columns, first_limit, self.micros, sieve)

    def gather(self, shard: Shard, wanted: list[Span], columns: int) -> list[Row] | None:
        return self._versions.gather(shard, wanted, columns, self.micros)

    def check_readable(self, keyspace: Keyspace, columns: int) -> None:
        """Everything in a snapshot is."""
