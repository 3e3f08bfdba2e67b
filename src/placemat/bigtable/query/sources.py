"""What tables and views share as sources of rows: a scan along their stored keys, which a later call can resume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import Span, merged
from placemat.bigtable.tables import Table
from placemat.sql.catalog import AccessPath, Column, KeyRange, Row, Scan, ScanRequest
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES


class Execution:
    """One run of a query. Its keys are those of the source that it scans."""

    def __init__(self, replica: Replica | None) -> None:
        self._replica = replica
        self.resume_after: bytes | None = None
        self.consumed_through: bytes | None = None
        """The last key of the last batch that the engine has finished with, as it has asked for the next."""
        self.late_arguments: Mapping[str, Any] = {}
        self.scanned_table = False
        """Whether it has read a table from its start or to its end."""

    @property
    def replica(self) -> Replica:
        """The one that serves a query that has a source."""
        assert self._replica is not None
        return self._replica


ReadSpans = Callable[[Execution, list[Span], bool, int], Iterator[tuple[list[Row], bytes]]]
"""`read(execution, spans, reverse, first_limit)` yields batches of rows, each with the last key that it covers."""


class Source(ABC):
    """A `sql.catalog.Table` whose rows lie in the order of its primary key."""

    def __init__(self, name: str, object_id: int, table: Table, columns: Sequence[Column], key: Sequence[int]) -> None:
        self.name = name
        self._id = object_id
        self.table = table
        """The table itself, or the one that the view reads."""
        self.columns = columns
        self.primary_key = key
        self.through: tuple[str, ...] = ()
        """The queries of the logical views by which it was reached."""

    def identity(self, columns: frozenset[int]) -> list[int]:
        """Tells it, and some of its columns, from earlier ones of the same names."""
        return [self._id]

    @abstractmethod
    def is_current(self) -> bool:
        """Whether a plan that was made for it still holds."""

    @abstractmethod
    def choose_path(self, request: ScanRequest) -> AccessPath: ...


def resumable_scan(span_of: Callable[[KeyRange], Span], read: ReadSpans) -> Scan:
    def scan(
        execution: Execution,
        ranges: Sequence[KeyRange],
        reverse: bool,
        rows_hint: int | None,
        late_arguments: Mapping[str, Any] | None = None,
    ) -> Iterator[list[Row]]:
        execution.late_arguments = late_arguments or {}
        spans = [span_of(key_range) for key_range in ranges]
        if (last := execution.resume_after) is not None:
            after = keys.successor(last)
            spans = [(start, min(end, last)) if reverse else (max(start, after), end) for start, end in spans]
        for rows, last_key in read(execution, merged(spans), reverse, rows_hint or PAGE_ENTRIES):
            yield rows
            execution.consumed_through = last_key

    return scan
