"""What the planner knows of a database's rows: how many each table has in each placement, and a sample of them.

Statistics are kept in memory only, so no value of a placed row is stored outside its partition. A table is read again
once it has had edits for half its rows, which bounds that work by the work of writing. It is read in the background, a
page at a time, with no locks and at no fixed timestamp: an estimate needs neither.

A handful of rows says nothing about production. So until some table is large, a database has no statistics, and its
tests get the plans that tables of a middling size would. Even then no table counts as tiny, lest a scan of it, which
locks it all, should look cheaper than a seek.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from random import Random
from typing import Any, Final
from zlib import crc32

from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable
from placemat.spanner.data import records
from placemat.spanner.data.layout import Layout, Shard
from placemat.spanner.data.spans import AFTER
from placemat.spanner.data.versions import current_key
from placemat.spanner.schema.model import Table
from placemat.sql.catalog import Row
from placemat.sql.sample import Sample
from placemat.sql.types import Kind
from placemat.storage.store import pages

LARGE_ROWS: Final = 1000
_LEAST_ROWS: Final = 100
_MAX_SAMPLE_ROWS: Final = 2048
_MAX_SAMPLE_CELLS: Final = 1 << 16
_MAX_ROWS_READ: Final = 2_000_000
"""Of one table in one placement. More count as this many."""
_MAX_VALUE_LENGTH: Final = 64
_SMALL_BYTES: Final = 1024
_QUIET_SECONDS: Final = 0.2
_MAX_DELAY_SECONDS: Final = 10.0
_EDITIONS_KEPT: Final = 16

_Column = tuple[int, Kind]
"""Its id, and its kind, as a sample of strings is of no use once they have become bytes."""


class Survey:
    """One reading of one table."""

    def __init__(self, rows_by_placement: Mapping[str, int], values: Mapping[_Column, list[Any]]) -> None:
        """`values` has the sampled ones."""
        self.rows_by_placement = rows_by_placement
        self.rows = sum(rows_by_placement.values())
        self._values = values
        self._samples: dict[tuple[_Column, ...], Sample] = {}

    def sample(self, table: Table) -> Sample:
        """Number the columns as this version of the table does."""
        columns = tuple([(each.id, each.type.kind) for each in table.columns])
        if columns not in self._samples:
            values = {at: self._values[each] for at, each in enumerate(columns) if each in self._values}
            self._samples[columns] = Sample(max(self.rows, _LEAST_ROWS), values, self.rows < _LEAST_ROWS)
        return self._samples[columns]


_EMPTY: Final = Survey({}, {})


class Edition:
    """Plans are cached under an edition, and so made again for the next. All share the surveys, to free old ones."""

    def __init__(self, number: int, surveys: Mapping[int, Survey]) -> None:
        self.number = number
        self._surveys = surveys

    def frozen(self) -> "Edition":
        """Return a copy that no later survey changes."""
        return Edition(self.number, dict(self._surveys))

    def survey(self, table: Table) -> Survey | None:
        return self._surveys.get(table.id, _EMPTY) if self.number else None


NO_STATISTICS: Final = Edition(0, {})


class Statistics:
    def __init__(self, latest: Callable[[], Layout]) -> None:
        self._latest = latest
        self._surveys: dict[int, Survey] = {}
        self._editions = deque([NO_STATISTICS], _EDITIONS_KEPT)
        self._edits: Counter[int] = Counter()
        """By table id, since its survey began."""
        self._edit_count = 0
        self._unseen = set(latest().schema.tables)
        """The tables that may have had rows before the database was opened."""
        self._surveying = fibers.Lock()
        self._surveyor: fibers.Fiber | None = None

    def edition(self, number: int | None = None) -> Edition:
        """Return the latest, or the one that a stream began with if that is still known."""
        if self._unseen:
            self._survey_soon()
        if number is not None:
            return next((each for each in self._editions if each.number == number), self._editions[-1])
        return self._editions[-1]

    def note(self, shard: Shard, edit_count: int) -> None:
        """Count a commit's edits to one shard."""
        keyspace = shard.keyspace
        if keyspace.index is None:  # Routing entries count too, which only brings a survey forward.
            self._edits[keyspace.table.id] += edit_count
            self._edit_count += edit_count
            if self._surveyor is None and self._is_stale(keyspace.table.id, LARGE_ROWS):
                self._survey_soon()

    def settle(self) -> None:
        """Do at once what is due in the background."""
        with self._surveying:
            if self._is_due():
                self._refresh(lambda table_id: table_id in self._unseen or self._is_stale(table_id, 1))

    def analyze(self) -> None:
        with self._surveying:
            self._refresh(lambda _: True)

    def close(self) -> None:
        if self._surveyor is not None:
            self._surveyor.cancel()

    def _is_due(self) -> bool:
        return bool(self._unseen) or any(self._is_stale(table_id, LARGE_ROWS) for table_id in self._edits)

    def _is_stale(self, table_id: int, least_edits: int) -> bool:
        edits = self._edits[table_id]
        return edits >= least_edits and 2 * edits >= self._surveys.get(table_id, _EMPTY).rows

    def _survey_soon(self) -> None:
        self._surveyor = self._surveyor or fibers.spawn(self._survey_after_lull)

    def _survey_after_lull(self) -> None:
        """A survey in the midst of a load would slow it, and be out of date at once."""
        try:
            while self._is_due():
                latest, seen_count = fibers.now() + _MAX_DELAY_SECONDS, -1
                while seen_count != self._edit_count and fibers.now() < latest:
                    seen_count = self._edit_count
                    fibers.sleep(_QUIET_SECONDS)
                self.settle()
        except Unavailable:
            fibers.sleep(_MAX_DELAY_SECONDS)  # The old statistics serve until the store is back.
        finally:
            self._surveyor = None

    def _refresh(self, is_wanted: Callable[[int], bool]) -> None:
        layout = self._latest()
        tables, edits = layout.schema.tables, self._edits.copy()
        fresh = {table.id: _survey(layout, table) for table in tables.values() if is_wanted(table.id)}
        for table_id in {*self._surveys, *edits} - tables.keys():
            self._surveys.pop(table_id, None)
            del self._edits[table_id]
        self._edits -= Counter({table_id: edits[table_id] for table_id in fresh})
        self._surveys.update(fresh)
        self._unseen.clear()
        number = self._editions[-1].number
        if number or any(survey.rows >= LARGE_ROWS for survey in fresh.values()):
            self._editions.append(Edition(number + 1, self._surveys))


def _survey(layout: Layout, table: Table) -> Survey:
    """Every row has the same chance. Whenever too many have been drawn, that chance and the sample are halved.

    Most rows that are drawn are dropped again, so a small one stays a record until the end.
    """
    keyspace, draw = layout.rows(table), Random(0).random
    columns = [(each.id, each.type.kind) for each in table.columns if each.type.is_orderable]
    room = min(_MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_CELLS // (len(columns) or 1), 2 * _LEAST_ROWS))

    def sampled(record: bytes) -> Row:
        fibers.checkpoint()
        row = records.decode(record, keyspace.width)
        return tuple([_shortened(row[column_id]) for column_id, _ in columns])

    counts: Counter[str] = Counter()
    drawn: list[bytes | Row] = []
    chance = 1.0
    for home, shard in keyspace.shards.items():
        start = current_key(shard, b"")
        for entries in pages(shard.store, start, start + AFTER):
            drawn += [each if len(each) <= _SMALL_BYTES else sampled(each) for _, each in entries if draw() < chance]
            while len(drawn) > room:
                drawn, chance = [each for each in drawn if draw() < 0.5], chance / 2
            counts[home.name] += len(entries)
            if counts[home.name] >= _MAX_ROWS_READ:
                break
    rows = [sampled(each) if isinstance(each, bytes) else each for each in drawn]
    return Survey(counts, dict(zip(columns, map(list, zip(*rows, strict=True)), strict=False)))


def _shortened(value: Any) -> Any:
    """Return a small value that sorts much as this one does, and differs from others if it does."""
    if type(value) is int:
        return value
    if isinstance(value, str) and len(value) > _MAX_VALUE_LENGTH:
        return f"{value[:_MAX_VALUE_LENGTH]}{crc32(value.encode()):x}"
    if isinstance(value, bytes) and len(value) > _MAX_VALUE_LENGTH:
        return b"%b%x" % (value[:_MAX_VALUE_LENGTH], crc32(value))
    return None if isinstance(value, (float, Decimal)) and value != value else value
