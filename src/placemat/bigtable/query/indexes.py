"""An index in SQL: the columns that its query selects, in the order of its key.

`index(skipped_rows => TRUE)`, which the service lacks, is instead the source rows that were left out, and why.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from placemat.bigtable.query.sources import ReadSpans, Source
from placemat.bigtable.rows.layout import Span
from placemat.bigtable.views.registry import View
from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.sql.catalog import Column, KeyRange, Read, Row, TableReference
from placemat.sql.types import BYTES, STRING
from placemat.storage import keys
from placemat.storage.store import Entry, pages

_AFTER_EVERY_PART = b"\xff"

_Decode = Callable[[list[Entry]], list[Row]]


def view_source(view: View, reference: TableReference) -> Source:
    allow_incomplete = _flag("hint", dict(reference.hints), "allow_incomplete_view")
    if _flag("table argument", dict(reference.arguments), "skipped_rows"):
        columns = [Column("_key", BYTES, nullable=False), Column("cause", STRING, nullable=False)]
        return _SkippedRows(view, view.layout.skipped, columns, [0], allow_incomplete)
    shape = view.definition.shape
    return _Index(view, view.layout.entries, view.definition.columns, shape.key_columns, allow_incomplete)


def _flag(kind: str, given: dict[str, object], name: str) -> bool:
    value = given.pop(name, False)
    if given:
        raise InvalidArgument(f"A materialized view takes no {kind} {min(given)}")
    if not isinstance(value, bool):
        raise InvalidArgument(f"The {kind} {name} must be TRUE or FALSE")
    return value


class _ViewSource(Source):
    """The part of a view's storage under `prefix`, whose keys go on with the encoded `key` columns."""

    def __init__(
        self, view: View, prefix: bytes, columns: Sequence[Column], key: Sequence[int], allow_incomplete: bool
    ) -> None:
        super().__init__(view.name.rpartition("/")[2], view.record.id, view.table, columns, key)
        self._view = view
        self._prefix = prefix
        self._allow_incomplete = allow_incomplete

    @abstractmethod
    def _decoder(self, reads: tuple[Read, ...]) -> tuple[Sequence[int], _Decode]:
        """Return the columns that decoded rows hold, and the function that decodes them."""

    def is_current(self) -> bool:
        return not self._view.is_deleted

    def span_of(self, key_range: KeyRange) -> Span:
        start = self._prefix + keys.encode(key_range.prefix)
        stem, end = start, start + _AFTER_EVERY_PART
        if low := key_range.low:
            start = stem + keys.encode_part(low.value) + (b"" if low.inclusive else _AFTER_EVERY_PART)
        if high := key_range.high:
            end = stem + keys.encode_part(high.value) + (_AFTER_EVERY_PART if high.inclusive else b"")
        return start, end

    def reader(self, reads: tuple[Read, ...]) -> tuple[tuple[Read, ...], ReadSpans]:
        columns, decode = self._decoder(reads)
        return tuple(map(Read, columns)), partial(self._read, decode)

    def _read(
        self, decode: _Decode, cluster_index: int, spans: list[Span], reverse: bool, first_limit: int
    ) -> Iterator[tuple[list[Row], bytes]]:
        copy = self._view.copies[cluster_index]
        if not (copy.is_filled or self._allow_incomplete):
            raise FailedPrecondition(
                f"Materialized view is still creating. To read what {self.name} holds so far, "
                "add the hint @{allow_incomplete_view=true} after its name."
            )
        for start, end in spans[::-1] if reverse else spans:
            for entries in pages(copy.store, start, end, reverse, first_limit):
                yield decode(entries), entries[-1][0]
            fibers.checkpoint()
        # A deleted view's keys vanish in the background, so a read must fail rather than end early.
        self._view.check_exists()


class _Index(_ViewSource):
    def _decoder(self, reads: tuple[Read, ...]) -> tuple[Sequence[int], _Decode]:
        shape = self._view.definition.shape
        wanted = {read.column for read in reads}
        key_columns = shape.key_columns if wanted.intersection(shape.key_columns) else []
        value_columns = shape.value_columns if wanted.intersection(shape.value_columns) else []
        decode = partial(shape.decode, with_key=bool(key_columns), with_values=bool(value_columns))
        return [*key_columns, *value_columns], decode


class _SkippedRows(_ViewSource):
    def _decoder(self, reads: tuple[Read, ...]) -> tuple[Sequence[int], _Decode]:
        offset = len(self._prefix)
        return [0, 1], lambda entries: [(*keys.decode(key, offset), cause.decode()) for key, cause in entries]
