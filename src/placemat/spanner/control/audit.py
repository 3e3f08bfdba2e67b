"""Checks that what a database has derived from its rows agrees with them, at one snapshot and a page at a time.

Indexes and routing entries are checked in both directions, so that nothing need be remembered from page to page: each
row must have its entry, and each entry must be the one that its row would have.
"""

from collections.abc import Iterator
from typing import Final

from placemat.geo.ledger import Ledger
from placemat.rpc.control_requests import Checked
from placemat.spanner.data.constraints import describe_key
from placemat.spanner.data.layout import Home, Keyspace, is_entity_table
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.records import ALL_COLUMNS
from placemat.spanner.data.spans import AFTER, Page
from placemat.spanner.database import Database
from placemat.spanner.transactions.snapshot import Snapshot
from placemat.sql.catalog import Row
from placemat.storage.store import PAGE_ENTRIES, first_entry

_DESCRIBED_DIFFERENCES: Final = 10


def audit(database: Database) -> list[Checked]:
    """Report on each table and each index."""
    snapshot = database.transactions.strong_snapshot()
    layout, reports = snapshot.layout, []
    for table in layout.schema.tables.values():
        rows = _Audit(snapshot, layout.rows(table), f"{database.name} table {table.name}")
        rows.check_places()
        if is_entity_table(table):
            rows.check_copy(layout.routes(table), "routing entry")
        reports.append(rows.report)
        for index in layout.indexes_on(table):
            entries = _Audit(snapshot, layout.rows(table), f"{database.name} index {index.name}")
            entries.report.rows = entries.check_copy(index, "entry")
            reports.append(entries.report)
    return reports


class _Audit:
    def __init__(self, snapshot: Snapshot, table: Keyspace, subject: str) -> None:
        self.report = Checked(subject, 0, 0, [])
        self._snapshot = snapshot
        self._layout = snapshot.layout
        self._reader = Reader(snapshot, Ledger(snapshot.layout.default_home.leader))
        self._table = table

    def check_places(self) -> None:
        table = self._table
        self._check_stores(table)
        for home, (_, rows) in self._pages(table):
            self.report.rows += len(rows)
            for row, rightful in zip(rows, self._rightful_homes(rows), strict=True):
                if rightful is not home:
                    self._differ(f"Row {describe_key(table, row)} does not belong in placement {home.name}.")

    def check_copy(self, copy: Keyspace, noun: str) -> int:
        """Compare an index, or the routing entries, with the table. Return how many entries there are."""
        table, entry_count = self._table, 0
        self._check_stores(copy)
        for home, (_, page) in self._pages(table):
            rows = list(filter(copy.includes, page))
            shard = copy.shards[home if copy.placed else self._layout.default_home]
            entries = self._snapshot.get(shard, list(map(copy.key_of, rows)), ALL_COLUMNS)
            for row, entry in zip(rows, entries, strict=True):
                if entry is None or copy.record_of(entry, 0) != copy.record_of(row, 0):
                    fault = "no" if entry is None else "a wrong"
                    self._differ(f"Row {describe_key(table, row)} has {fault} {noun}.")
        for home, (keys, found) in self._pages(copy):
            entry_count += len(keys)
            row_keys, owned = list(map(table.key_of, found)), set()
            for shard in [table.shards[home]] if copy.placed else table.shards.values():
                owners = filter(None, self._snapshot.get(shard, row_keys, ALL_COLUMNS))
                owned |= {(copy.key_of(row), table.key_of(row)) for row in owners if copy.includes(row)}
            for key, row_key, entry in zip(keys, row_keys, found, strict=True):
                if (key, row_key) not in owned:
                    self._differ(f"The {noun} {describe_key(copy, entry)} in placement {home.name} has no row.")
        return entry_count

    def _rightful_homes(self, rows: list[Row]) -> list[Home | None]:
        table = self._table
        if table.placement_column_id is not None:
            return [self._layout.homes_by_name.get(row[table.placement_column_id]) for row in rows]
        if table.entity_parts is not None:
            return self._reader.route(table, [table.key_values(row)[: table.entity_parts] for row in rows])
        return [self._layout.default_home] * len(rows)

    def _check_stores(self, keyspace: Keyspace) -> None:
        partitions = {home.store: home.site.partition for home in self._layout.homes}
        for home, shard in keyspace.shards.items():
            for store, partition in partitions.items():
                if store is not shard.store and first_entry(store, shard.prefix, shard.prefix + AFTER):
                    self._differ(f"The store of partition {partition} holds data of placement {home.name}.")

    def _pages(self, keyspace: Keyspace) -> Iterator[tuple[Home, Page]]:
        for home, shard in keyspace.shards.items():
            for page in self._snapshot.scan(shard, b"", AFTER, ALL_COLUMNS, False, PAGE_ENTRIES):
                yield home, page

    def _differ(self, description: str) -> None:
        self.report.difference_count += 1
        if len(self.report.differences) < _DESCRIBED_DIFFERENCES:
            self.report.differences.append(description)
