"""An index's query, compiled into a function from one source row to all that the row contributes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from placemat.bigtable.query.tables import TableSource
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import Rows, is_wide
from placemat.bigtable.views import rules
from placemat.bigtable.views.layout import EntryShape, Layout
from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.catalog import Column, Row, TableReference
from placemat.sql.types import TIMESTAMP
from placemat.storage import keys

if TYPE_CHECKING:
    from placemat.sql.engine import Engine

# With the most views that an instance may have, a list of them still fits in one message.
MAX_QUERY_BYTES = 64 << 10
MAX_CONTRIBUTION_BYTES = 1 << 20
_MAX_CAUSE_CHARACTERS = 500


class _SourceCatalog:
    def __init__(self, find_source: Callable[[str], TableSource | None]) -> None:
        self._find_source = find_source

    def find_table(self, reference: TableReference) -> TableSource | None:
        if reference.hints:
            raise InvalidArgument(f"A materialized view's source takes no hint {min(reference.hints)}")
        if reference.arguments:
            raise Unimplemented("A table argument in a materialized view is not implemented")
        return self._find_source(reference.path[0]) if len(reference.path) == 1 else None


class Definition:
    """`find_source` is given the table id that the query names. A query that cannot be an index is refused."""

    def __init__(
        self, engine: "Engine", sql: str, find_source: Callable[[str], TableSource | None], layout: Layout
    ) -> None:
        if len(sql.encode()) > MAX_QUERY_BYTES:
            raise InvalidArgument(f"A materialized view's query may be at most {MAX_QUERY_BYTES >> 10} KiB.")
        view = engine.prepare_view(sql, _SourceCatalog(find_source))
        rules.check_index(sql, view)
        key = [part.output for part in view.order if part.output is not None]
        others = [index for index in range(len(view.columns)) if index not in key]
        timestamps = {index for index, column in enumerate(view.columns) if column.type == TIMESTAMP}
        self.source = cast(TableSource, view.table)
        self.layout = layout
        self.shape = EntryShape(layout.entries, key, others, timestamps)
        self.columns = [Column(c.name, c.type, nullable=index not in key) for index, c in enumerate(view.columns)]
        self._projection = self.source.projection(view.reads)
        self._apply = view.apply

    def contribution(
        self, rows: Rows, row_key: bytes, stored: bytes, retention: Retention, now_micros: int
    ) -> dict[bytes, bytes]:
        """Return the keys and values that a stored source row puts in the view."""
        if not retention.hides_cells and not is_wide(stored):
            return self._entries(row_key, self._projection.of_stored(row_key, stored))
        cells = retention.visible(rows.cells(row_key, stored), now_micros)
        if not cells:
            return {}
        contribution = self._entries(row_key, self._projection.of_cells(row_key, cells))
        # Cells that the query does not read count too, as the row is gone with the last of them.
        expiry_micros = retention.next_expiry_micros(cells)
        if expiry_micros is not None:
            contribution[self.layout.expiries + keys.encode([expiry_micros, row_key])] = b""
        return contribution

    def _entries(self, row_key: bytes, row: Row) -> dict[bytes, bytes]:
        """One bad output leaves the whole source row out, as on the service."""
        try:
            outputs = self._apply(row)
        except (OutOfRange, InvalidArgument, Unimplemented) as error:
            return self._skipped(row_key, error.message)
        shape = self.shape
        entries: dict[bytes, bytes] = {}
        size_bytes = 0
        for output in outputs:
            null_column = shape.null_key_column(output)
            if null_column is not None:
                return self._skipped(row_key, f"The key column {self.columns[null_column].name} is NULL")
            key, value = shape.key_of(output), shape.value_of(output)
            if entries.setdefault(key, value) != value:
                return self._skipped(row_key, "The row gives different entries with the same key")
            size_bytes += len(key) + len(value)
            if size_bytes > MAX_CONTRIBUTION_BYTES:
                return self._skipped(row_key, f"The row gives over {MAX_CONTRIBUTION_BYTES >> 20} MiB of entries")
        return entries

    def _skipped(self, row_key: bytes, cause: str) -> dict[bytes, bytes]:
        text = cause[:_MAX_CAUSE_CHARACTERS].encode(errors="replace")
        return {self.layout.skipped + keys.encode_part(row_key): text}
