"""What tables and indexes share as sources of rows: one path along their key, which a later call can resume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from placemat.bigtable.rows.layout import Span
from placemat.bigtable.tables import Table
from placemat.sql.catalog import AccessPath, Column, KeyPart, KeyRange, Read, Row, ScanRequest
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES


class Execution:
    """One run of a query. Its keys are those of the source that it scans."""

    def __init__(self, cluster_index: int, resume_after: bytes | None) -> None:
        self.cluster_index = cluster_index
        self.resume_after = resume_after
        self.consumed_through = resume_after
        """The last key of the last batch that the engine has finished with, as it has asked for the next."""


ReadSpans = Callable[[int, list[Span], bool, int], Iterator[tuple[list[Row], bytes]]]
"""`read(cluster_index, spans, reverse, first_limit)` yields batches of rows, each with the last key that it covers."""


class Source(ABC):
    """A `sql.catalog.Table` whose rows lie in the order of its primary key."""

    def __init__(self, name: str, object_id: int, table: Table, columns: Sequence[Column], key: Sequence[int]) -> None:
        self.name = name
        self.id = object_id
        """Tells it from an earlier table or view of the same name."""
        self.table = table
        """The table itself, or the one that the view reads."""
        self.columns = columns
        self.primary_key = key

    @abstractmethod
    def is_current(self) -> bool:
        """Whether a plan that was made for it still holds."""

    @abstractmethod
    def span_of(self, key_range: KeyRange) -> Span: ...

    @abstractmethod
    def reader(self, reads: tuple[Read, ...]) -> tuple[tuple[Read, ...], ReadSpans]:
        """Return what each row will hold, which includes `reads`, and the function that reads such rows."""

    def choose_path(self, request: ScanRequest) -> AccessPath:
        key = tuple(map(KeyPart, self.primary_key))
        layout, read = self.reader(request.reads)
        return AccessPath(self.name, partial(self._scan, read), key, order=key, reversible=True, layout=layout)

    def _scan(
        self, read: ReadSpans, execution: Execution, ranges: Sequence[KeyRange], reverse: bool, rows_hint: int | None
    ) -> Iterator[list[Row]]:
        spans = [self.span_of(key_range) for key_range in ranges]
        if (last := execution.resume_after) is not None:
            after = keys.successor(last)
            spans = [(start, min(end, last)) if reverse else (max(start, after), end) for start, end in spans]
        spans = [(start, end) for start, end in spans if start < end]
        for rows, last_key in read(execution.cluster_index, spans, reverse, rows_hint or PAGE_ENTRIES):
            yield rows
            execution.consumed_through = last_key
