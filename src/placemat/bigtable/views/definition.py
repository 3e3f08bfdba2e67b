"""A view's query, compiled into a function from one source row to all that the row contributes."""

from collections.abc import Callable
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

Contribution = list[bytes]
"""What a source row puts in a view: distinct keys, each followed by its value."""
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


class _Waiting:
    """Source rows that have been projected, and have yet to be evaluated."""

    def __init__(self) -> None:
        self.row_keys: list[bytes] = []
        self.rows: list[Row] = []
        self.contributions: list[Contribution] = []

    def add(self, row_key: bytes, row: Row, contribution: Contribution) -> None:
        self.row_keys.append(row_key)
        self.rows.append(row)
        self.contributions.append(contribution)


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
        self.reads = view.reads
        self.reads_history = self.source.versions != NEWEST
        self._projection = self.source.projection(view.reads, self.source.versions)
        self._run = view.program.over
        # An index's outputs each name their source row, so many rows can be evaluated in one run.
        self._row_key_output: int = view.sources.index(KEY_COLUMN) if view.grouping is None else -1

    def contributions(
        self, rows: Rows, row_keys: list[bytes], stored: list[bytes | None], retention: Retention, now_micros: int
    ) -> list[Contribution]:
        """The rows are distinct."""
        contributions: list[Contribution] = []
        waiting = _Waiting()
        projection = self._projection
        for index, row_key in enumerate(row_keys):
            contribution: Contribution = []
            contributions.append(contribution)
            value = stored[index]
            if value is None:
                continue
            try:
                if projection.is_direct(value, retention):
                    waiting.add(row_key, projection.of_stored(row_key, value), contribution)
                    continue
                cells = projection.visible_cells(rows, row_key, value, retention, now_micros)
                # Cells that the query does not read may count too, as the row is gone with the last of them.
                expiry_micros = retention.next_expiry_micros(cells, self.reads_history)
                if expiry_micros is not None:
                    _add(contribution, EXPIRIES + keys.encode([expiry_micros, row_key]), b"")
                row = projection.of_cells(row_key, cells)
                if row is None:
                    continue
                if not is_wide(value):
                    waiting.add(row_key, row, contribution)
                elif size_of(row) > MAX_ROW_BYTES:
                    raise OutOfRange(f"Over {MAX_ROW_BYTES >> 20} MiB is selected from the row")
                else:
                    self._contribute(row_key, row, None, contribution)
            except ROW_ERRORS as error:
                _skip(contribution, row_key, error.message)
        outputs = self._run_together(waiting)
        end = 0
        for index, row_key in enumerate(waiting.row_keys):
            row, contribution = waiting.rows[index], waiting.contributions[index]
            if outputs is None:
                self._contribute(row_key, row, None, contribution)
                continue
            start, end = end, self._end_of_outputs(outputs, end, row_key)
            self._contribute(row_key, row, [outputs[start]] if end == start + 1 else outputs[start:end], contribution)
        return contributions

    def _run_together(self, waiting: _Waiting) -> list[Row] | None:
        """Return the outputs of all the rows, row after row, or None if they have to be evaluated one by one."""
        if self.groups is not None:
            return None
        try:
            outputs: list[Row] = self._run(waiting.rows)
        except ROW_ERRORS:
            return None
        end = 0
        for row_key in waiting.row_keys:
            end = self._end_of_outputs(outputs, end, row_key)
        return outputs if end == len(outputs) else None

    def _end_of_outputs(self, outputs: list[Row], place: int, row_key: bytes) -> int:
        while place < len(outputs) and outputs[place][self._row_key_output] is row_key:
            place += 1
        return place

    def _contribute(self, row_key: bytes, row: Row, known: list[Row] | None, contribution: Contribution) -> None:
        """One bad output leaves the whole source row out, as on the service."""
        try:
            outputs: list[tuple[Any, ...]] = self._run([row]) if known is None else known
            if self.groups is None and len(outputs) == 1:  # The usual case, which needs no dictionary.
                key, value = self.entries.entry_key(outputs[0]), self.entries.value_of(outputs[0])
                check_growth(row_key, row, len(key) + len(value))
                _add(contribution, key, value)
                return
            produced = self.entries.of_outputs(outputs) if self.groups is None else self.groups.feeds(outputs)
            size_bytes = 0
            for key, value in produced.items():
                size_bytes += len(key) + len(value)
            check_growth(row_key, row, size_bytes)
            for key, value in produced.items():
                _add(contribution, key, value)
        except ROW_ERRORS as error:
            _skip(contribution, row_key, error.message)


def _add(contribution: Contribution, key: bytes, value: bytes) -> None:
    contribution.append(key)
    contribution.append(value)


def _skip(contribution: Contribution, row_key: bytes, cause: str) -> None:
    _add(contribution, SKIPPED + keys.encode_part(row_key), cause_value(cause))
