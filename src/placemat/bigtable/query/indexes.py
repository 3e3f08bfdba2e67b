"""A materialized view in SQL: the columns that its query selects, in the order of its key.

`view(skipped_rows => TRUE)`, which the service lacks, is instead the source rows that were left out, and why.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from placemat.bigtable.query.ordered_code import AFTER_FIELD, SEPARATOR
from placemat.bigtable.query.sources import Execution, Source, resumable_scan
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.views.layout import ENTRIES, SKIPPED, skipped_rows
from placemat.bigtable.views.registry import View
from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import AccessPath, Column, KeyPart, KeyRange, Read, Row, ScanRequest, TableReference
from placemat.sql.types import BYTES, STRING, Kind
from placemat.storage import keys
from placemat.storage.store import Entry

_Decode = Callable[[list[Entry]], list[Row]]


def view_source(view: View, reference: TableReference) -> Source:
    allow_incomplete = _flag("hint", dict(reference.hints), "allow_incomplete_view")
    if _flag("table argument", dict(reference.arguments), "skipped_rows"):
        columns = [Column("_key", BYTES, nullable=False), Column("cause", STRING, nullable=False)]
        return _SkippedRows(view, columns, [0, 1], allow_incomplete)
    return _Entries(view, view.definition.columns, view.definition.entries.shape.key_columns, allow_incomplete)


def _flag(kind: str, given: dict[str, object], name: str) -> bool:
    value = given.pop(name, False)
    if given:
        raise InvalidArgument(f"A materialized view takes no {kind} {min(given)}")
    if not isinstance(value, bool):
        raise InvalidArgument(f"The {kind} {name} must be TRUE or FALSE")
    return value


class _ViewSource(Source):
    def __init__(self, view: View, columns: Sequence[Column], key: Sequence[int], allow_incomplete: bool) -> None:
        super().__init__(view.name.rpartition("/")[2], view.record.id, view.table, columns, key)
        self._view = view
        self._allow_incomplete = allow_incomplete

    def is_current(self) -> bool:
        return not self._view.is_deleted

    def _read(
        self, decode: _Decode, execution: Execution, spans: list[Span], reverse: bool, first_limit: int
    ) -> Iterator[tuple[list[Row], bytes]]:
        for entries in self._view.scan(execution.replica, spans, reverse, first_limit, self._allow_incomplete):
            yield decode(entries), entries[-1][0]


class _Entries(_ViewSource):
    def choose_path(self, request: ScanRequest) -> AccessPath:
        shape = self._view.definition.entries.shape
        wanted = {read.column for read in request.reads}
        key_columns = shape.key_columns if wanted.intersection(shape.key_columns) else []
        value_columns = shape.value_columns if wanted.intersection(shape.value_columns) else []
        decode = partial(shape.decode, with_key=bool(key_columns), with_values=bool(value_columns))
        scan = resumable_scan(self._span_of, partial(self._read, decode))
        key, layout = tuple(map(KeyPart, self.primary_key)), tuple(map(Read, [*key_columns, *value_columns]))
        # Keys hold whole microseconds, so a bound between two is only approximate.
        is_exact = not any(
            kind is Kind.TIMESTAMP and column in request.constraints
            for column, kind in zip(shape.key_columns, shape.key_kinds, strict=True)
        )
        return AccessPath(self.name, scan, key, key, reversible=True, exact=is_exact, layout=layout)

    def _span_of(self, key_range: KeyRange) -> Span:
        prefix, low, high = key_range.prefix, key_range.low, key_range.high
        shape = self._view.definition.entries.shape
        start = shape.key_of(ENTRIES, list(prefix))
        end = _after(start) if prefix else keys.prefix_end(ENTRIES)
        if low:
            start = shape.key_of(ENTRIES, [*prefix, low.value])
            start = start if low.inclusive else _after(start)
        if high:
            end = shape.key_of(ENTRIES, [*prefix, high.value])
            end = _after(end) if high.inclusive or shape.key_kinds[len(prefix)] is Kind.TIMESTAMP else end
        return start, end


def _after(key: bytes) -> bytes:
    return key.removesuffix(SEPARATOR) + AFTER_FIELD


class _SkippedRows(_ViewSource):
    def choose_path(self, request: ScanRequest) -> AccessPath:
        scan = resumable_scan(lambda _: (SKIPPED, keys.prefix_end(SKIPPED)), partial(self._read, skipped_rows))
        return AccessPath(self.name, scan, order=(KeyPart(0),), reversible=True, layout=(Read(0), Read(1)))
