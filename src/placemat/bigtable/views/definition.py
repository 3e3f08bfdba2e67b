"""A view's query, compiled into a function from one source row to all that the row contributes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, cast

from placemat.bigtable.query.tables import KEY_COLUMN, TableSource
from placemat.bigtable.query.temporal import NEWEST, check_argument_types
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import Rows, is_wide
from placemat.bigtable.views.entries import MAX_ROW_BYTES, ROW_ERRORS, Entries, check_growth, size_of
from placemat.bigtable.views.groups import Groups
from placemat.bigtable.views.layout import EXPIRIES, SKIPPED, cause_value
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.catalog import Column, Late, Row, TableReference
from placemat.storage import keys

if TYPE_CHECKING:
    from placemat.sql.engine import Engine

# With the most views that an instance may have, a list of them still fits in one message.
MAX_QUERY_BYTES: Final = 64 << 10

FindSource = Callable[[TableReference], TableSource | None]


class _SourceCatalog:
    def __init__(self, find_source: FindSource) -> None:
        self._find_source = find_source

    def find_table(self, reference: TableReference) -> TableSource | None:
        if reference.hints:
            raise InvalidArgument(f"A materialized view's source takes no hint {min(reference.hints)}")
        for name, value in reference.arguments.items():
            if isinstance(value, Late):
                raise InvalidArgument(f"In a materialized view, the table argument {name} must be a constant")
        check_argument_types(reference)
        return self._find_source(reference) if len(reference.path) == 1 else None


class Definition:
    """A query that the service would not accept as a materialized view is refused."""

    def __init__(self, engine: "Engine", sql: str, find_source: FindSource) -> None:
        from placemat.bigtable.views import rules  # It needs the parser, which is kept out of the server's start-up.

        if len(sql.encode()) > MAX_QUERY_BYTES:
            raise InvalidArgument(f"A materialized view's query may be at most {MAX_QUERY_BYTES >> 10} KiB.")
        view = engine.prepare_view(sql, _SourceCatalog(find_source))
        key = rules.key_columns(sql, view)
        self.source = cast(TableSource, view.table)
        self.columns = [Column(c.name, c.type, nullable=index not in key) for index, c in enumerate(view.columns)]
        self.entries = Entries(self.columns, key)
        self.groups = None if view.grouping is None else Groups(view.grouping, self.entries)
        self.reads_history = self.source.versions != NEWEST
        self._projection = self.source.projection(view.reads, self.source.versions)
        self._run = view.program.over
        # An index's outputs each name their source row, so many rows can be evaluated in one run.
        self._row_key_output = view.sources.index(KEY_COLUMN) if view.grouping is None else None

    def contributions(
        self, rows: Rows, row_keys: list[bytes], stored: Sequence[bytes | None], retention: Retention, now_micros: int
    ) -> list[dict[bytes, bytes]]:
        """Return the keys and values that each of some distinct source rows puts in the view."""
        contributions: list[dict[bytes, bytes]] = []
        waiting: dict[bytes, tuple[Row, dict[bytes, bytes]]] = {}
        projection = self._projection
        for index, row_key in enumerate(row_keys):
            contribution: dict[bytes, bytes] = {}
            contributions.append(contribution)
            value = stored[index]
            if value is None:
                continue
            try:
                if projection.is_direct(value, retention):
                    waiting[row_key] = (projection.of_stored(row_key, value), contribution)
                    continue
                cells = projection.visible_cells(rows, row_key, value, retention, now_micros)
                # Cells that the query does not read may count too, as the row is gone with the last of them.
                expiry_micros = retention.next_expiry_micros(cells, self.reads_history)
                if expiry_micros is not None:
                    contribution[EXPIRIES + keys.encode([expiry_micros, row_key])] = b""
                row = projection.of_cells(row_key, cells)
                if row is None:
                    continue
                if not is_wide(value):
                    waiting[row_key] = (row, contribution)
                elif size_of(row) > MAX_ROW_BYTES:
                    raise OutOfRange(f"Over {MAX_ROW_BYTES >> 20} MiB is selected from the row")
                else:
                    self._contribute(row_key, row, None, contribution)
            except ROW_ERRORS as error:
                _skip(contribution, row_key, error.message)
        outputs = self._run_together([pair[0] for pair in waiting.values()])
        for row_key, pair in waiting.items():
            self._contribute(row_key, pair[0], None if outputs is None else outputs.get(row_key, []), pair[1])
        return contributions

    def _run_together(self, rows: list[Row]) -> dict[bytes, list[Row]] | None:
        """Return the outputs by source row key, or None if the rows have to be evaluated one by one."""
        key_output = self._row_key_output
        if key_output is None:
            return None
        try:
            outputs: list[Row] = self._run(rows)
        except ROW_ERRORS:
            return None
        by_row: dict[bytes, list[Row]] = {}
        for output in outputs:
            by_row.setdefault(output[key_output], []).append(output)
        return by_row

    def _contribute(self, row_key: bytes, row: Row, known: list[Row] | None, contribution: dict[bytes, bytes]) -> None:
        """One bad output leaves the whole source row out, as on the service."""
        try:
            outputs: list[tuple[Any, ...]] = self._run([row]) if known is None else known
            produced = self.entries.of_outputs(outputs) if self.groups is None else self.groups.feeds(outputs)
            check_growth(row_key, row, produced)
            contribution.update(produced)
        except ROW_ERRORS as error:
            _skip(contribution, row_key, error.message)


def _skip(contribution: dict[bytes, bytes], row_key: bytes, cause: str) -> None:
    contribution[SKIPPED + keys.encode_part(row_key)] = cause_value(cause)
