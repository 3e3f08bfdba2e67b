"""A stand-in for a database's rows, on which any design can be tried without building it.

Each table has one made-up row for each placement, and each index has those rows' entries. Within a placement all values
of one type are equal, and every string is the placement's name. So each row is where its placement key says, has its
parent, and satisfies its foreign keys.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any, Final

from msgspec.structs import replace

from placemat.geo.ledger import ReadMode
from placemat.spanner.data import spans
from placemat.spanner.data.edits import Edits
from placemat.spanner.data.layout import Home, Keyspace, Layout, Shard
from placemat.spanner.data.projection import Sieve
from placemat.spanner.data.spans import Page
from placemat.spanner.schema.model import Column, Table
from placemat.sql.catalog import Row
from placemat.sql.types import Kind, Type

_FROM_NUMBER: Final[dict[Kind, Callable[[int], Any]]] = {
    Kind.BOOL: lambda number: number % 2 == 0,
    Kind.BYTES: lambda number: b"%d" % number,
    Kind.FLOAT32: float,
    Kind.FLOAT64: float,
    Kind.JSON: str,
    Kind.NUMERIC: Decimal,
    Kind.PG_JSONB: str,
    Kind.PG_NUMERIC: Decimal,
    Kind.UUID: lambda number: number.to_bytes(16),
}


def for_specimens(table: Table) -> Table:
    """Return the table without the rules that made-up values could break, and the defaults that draw on sequences."""
    columns = [
        Column(each.id, each.name, each.type, not_null=each.not_null, hidden=each.hidden) for each in table.columns
    ]
    return replace(table, columns=tuple(columns), checks=())


def specimen(table: Table, home: Home, altered: int = 0) -> Row:
    """Return the table's row for a placement. The `altered` columns have values that no other specimen has."""
    row: list[Any] = [None] * (table.last_column_id + 1)
    for column in table.columns:
        is_altered = altered >> column.id & 1
        number = home.id + is_altered * 1_000_001
        row[column.id] = _value(column.type, number, home.name + "'" * is_altered)
    return tuple(row)


def _value(type_: Type, number: int, name: str) -> Any:
    if type_.kind is Kind.ARRAY:
        return [_value(type_.element, number, name)]
    return name if type_.kind is Kind.STRING else _FROM_NUMBER.get(type_.kind, int)(number)


class Specimens:
    """A `reader.Source`. By table id, `before` has the altered columns of the rows of `homes`, or None for none."""

    def __init__(
        self, layout: Layout, mode: ReadMode, homes: Collection[Home], before: Mapping[int, int | None]
    ) -> None:
        self.layout = layout
        self.mode = mode
        self.edits = Edits()
        self.table_ids: set[int] = set()
        """The tables that have been looked at."""
        self._homes = homes
        self._before = before

    def get(self, shard: Shard, keys: list[bytes], columns: int) -> list[Row | None]:
        return list(map(self._rows(shard).get, keys))

    def scan(
        self, shard: Shard, start: bytes, end: bytes, columns: int, reverse: bool, first_limit: int
    ) -> Iterator[Page]:
        rows = self._rows(shard)
        return spans.page_of((key, rows[key]) for key in sorted(rows, reverse=reverse) if start <= key < end)

    def scan_rows(
        self, shard: Shard, start: bytes, end: bytes, columns: int, first_limit: int, sieve: Sieve | None
    ) -> Iterator[list[Row]]:
        return (rows for _, rows in self.scan(shard, start, end, columns, False, first_limit))

    def check_readable(self, keyspace: Keyspace, columns: int) -> None:
        """Everything is."""

    def _rows(self, shard: Shard) -> dict[bytes, Row | None]:
        keyspace, table = shard.keyspace, shard.keyspace.table
        self.table_ids.add(table.id)
        rows: dict[bytes, Row | None] = {}
        for home in [shard.home] if keyspace.placed else self.layout.homes:
            altered = self._before.get(table.id, 0) if home in self._homes else 0
            if altered is not None:
                row = specimen(table, home, altered)
                rows[keyspace.key_of(row)] = row
        if edits := self.edits.by_shard.get(shard):
            rows.update({key: edit.applied_to(rows.get(key)) for key, edit in edits.by_key.items()})
        return rows
