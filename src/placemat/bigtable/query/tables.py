"""A table in SQL: the column `_key`, any fields of its row keys, and for each family a map from qualifier to value."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from placemat.bigtable.query import row_key_schema
from placemat.bigtable.query.projection import Projection
from placemat.bigtable.query.sources import Execution, Source, resumable_scan
from placemat.bigtable.query.temporal import Versions, versions_of
from placemat.bigtable.rows.layout import END_OF_TABLE, Span, is_wide, span_of_key
from placemat.bigtable.schema import TableSchema
from placemat.bigtable.tables import Table
from placemat.bigtable.views.records import TableShape
from placemat.runtime.errors import FailedPrecondition
from placemat.sql.catalog import AccessPath, Column, KeyPart, KeyRange, Read, Row, ScanRequest
from placemat.sql.types import BYTES, INT64, TIMESTAMP, Type, array_of, map_of, struct_of
from placemat.storage import keys

KEY_COLUMN = 0


def shape_of_table(schema: TableSchema) -> TableShape:
    integer_families = [name for name, family in schema.families.items() if family.aggregate in ("sum", "min", "max")]
    return TableShape(tuple(sorted(schema.families)), tuple(integer_families), schema.row_key_schema)


class TableSource(Source):
    """`arguments` are those of `t(with_history => TRUE)`."""

    def __init__(self, table: Table, shape: TableShape, arguments: Mapping[str, Any]) -> None:
        self.shape = shape
        self.versions = versions_of(arguments)
        self._arguments = arguments
        self._schema = table.schema
        self._key_schema = row_key_schema.parse(shape.row_key_schema) if shape.row_key_schema else None
        fields = self._key_schema.fields if self._key_schema else ()
        columns = [Column("_key", BYTES, nullable=False)]
        columns += [Column(field.name, field.type, nullable=False) for field in fields]
        self._first_family = len(columns)
        columns += [Column(name, self._family_type(name), nullable=False, by_entry=True) for name in shape.families]
        super().__init__(table.name.rpartition("/")[2], table.schema.id, table, columns, [KEY_COLUMN])

    def identity(self, columns: frozenset[int]) -> list[int]:
        emptied_micros = [self._schema.emptied_micros.get(self.columns[column].name, 0) for column in sorted(columns)]
        return super().identity(columns) + emptied_micros

    def is_current(self) -> bool:
        return self.table.schema is self._schema and self.table.replicas[0].rows.gone is None

    def projection(self, reads: Sequence[Read], versions: Versions) -> Projection:
        projection = Projection(len(reads), versions, self._key_schema)
        for position, read in enumerate(reads):
            if read.column == KEY_COLUMN:
                projection.add_key(position)
            elif read.column < self._first_family:
                projection.add_key_field(position, read.column - 1)
            else:
                name = self.columns[read.column].name
                projection.add_family(position, name.encode(), name in self.shape.integer_families, read.entry)
        return projection

    def misread(self, reads: Sequence[Read], other: TableShape) -> set[str]:
        """Describe what is read that a table of another shape holds in another form. What it lacks is no conflict."""
        found: set[str] = set()
        for read in reads:
            name = self.columns[read.column].name
            if read.column >= self._first_family:
                if name in other.families and (name in other.integer_families) != (name in self.shape.integer_families):
                    found.add(f"column family {name!r}")
            elif read.column != KEY_COLUMN and other.row_key_schema not in (b"", self.shape.row_key_schema):
                found.add(f"the row key field {name!r}")
        return found

    def choose_path(self, request: ScanRequest) -> AccessPath:
        layout = tuple(dict.fromkeys(request.reads))
        read = partial(self._read, layout, self.projection(layout, self.versions))
        schema, fields = self._key_schema, tuple(map(KeyPart, range(1, self._first_family)))
        if schema is not None and KEY_COLUMN not in request.constraints:
            order = fields if schema.is_sorted else ()
            if fields[0].column in request.constraints or (request.order and request.direction(order)):
                scan = resumable_scan(schema.span_of, read)
                return AccessPath(self.name, scan, fields, order, reversible=True, exact=False, layout=layout)
        key = (KeyPart(KEY_COLUMN),)
        return AccessPath(self.name, resumable_scan(_span_of, read), key, key, reversible=True, layout=layout)

    def _family_type(self, name: str) -> Type:
        value = INT64 if name in self.shape.integer_families else BYTES
        history = array_of(struct_of([("timestamp", TIMESTAMP), ("value", value)]))
        return map_of(BYTES, history if self.versions.with_history else value)

    def _read(
        self,
        layout: Sequence[Read],
        projection: Projection,
        execution: Execution,
        spans: list[Span],
        reverse: bool,
        first_limit: int,
    ) -> Iterator[tuple[list[Row], bytes]]:
        if execution.late_arguments:
            projection = self.projection(layout, versions_of({**self._arguments, **execution.late_arguments}))
        execution.scanned_table = any(not start or end == END_OF_TABLE for start, end in spans)
        replica = execution.replica
        rows = replica.rows
        for entries in rows.scan(spans, reverse, first_limit):
            self._check_families(layout)
            retention, now_micros = replica.retention, replica.clock.now_micros()
            batch: list[Row] = []
            for store_key, stored in entries:
                row_key = rows.row_key(store_key)
                if projection.is_direct(stored, retention):
                    batch.append(projection.of_stored(row_key, stored))
                    continue
                cells = projection.visible_cells(rows, row_key, stored, retention, now_micros)
                if (row := projection.of_cells(row_key, cells)) is not None:
                    batch.append(row)
                if batch and is_wide(stored):  # A page of these could be gigabytes.
                    yield batch, row_key
                    batch = []
            if batch:
                yield batch, row_key
        self._check_families(layout)

    def _check_families(self, reads: Sequence[Read]) -> None:
        """A query must not take a family that is dropped under it for empty, nor its successor for the same."""
        planned, present = self._schema, self.table.schema
        if present is planned:
            return
        for name in {self.columns[read.column].name for read in reads if read.column >= self._first_family}:
            if present.incarnation_of(name) != planned.incarnation_of(name):
                raise FailedPrecondition(f"Column family {name!r} was dropped while the query was reading it.")


def _span_of(key_range: KeyRange) -> Span:
    if key_range.prefix:
        return span_of_key(key_range.prefix[0])
    low, high = key_range.low, key_range.high
    start = b"" if low is None else low.value if low.inclusive else keys.successor(low.value)
    end = END_OF_TABLE if high is None else keys.successor(high.value) if high.inclusive else high.value
    return start, end
