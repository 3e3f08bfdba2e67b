"""What a call would cost under a design, found by going through it with the real planner, reader, writer and ledger.

No parameter values are known, and none are needed. Each scan of the statement's plan is run with the key of a specimen
(see `specimens`), and so visits the sites that it would visit for a real row of that placement. A write changes the
specimen, and is committed to the ledger alone.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, product
from operator import is_
from typing import Final, cast

from msgspec import Struct
from msgspec.structs import replace

from placemat.geo.ledger import ReadMode
from placemat.geo.regions import round_trip_ms
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.advice.specimens import Specimens, for_specimens, specimen
from placemat.spanner.advice.workload import Calls, CommitShape, MutationShape, ReadShape, SqlShape
from placemat.spanner.data import records, spans
from placemat.spanner.data.journey import Journey
from placemat.spanner.data.layout import Home, Layout, Partition
from placemat.spanner.data.reader import Checks, Reader
from placemat.spanner.data.sequences import Counters
from placemat.spanner.data.writer import MAX_MUTATIONS, Delete, Mutation, Write, WriteKind, Writer
from placemat.spanner.query.paths import Path, PathChooser
from placemat.spanner.query.statements import check_read_only
from placemat.spanner.query.statistics import NO_STATISTICS, Edition
from placemat.spanner.query.tables import Paths, SqlCatalog
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.ddl.placements import Partitions
from placemat.spanner.schema.model import Column, Interleave, Schema, Table
from placemat.sql.catalog import KeyRange
from placemat.sql.engine import Change, ChangeKind, Engine, PlanNode
from placemat.storage.store import Store

_KINDS: Final = {ChangeKind.UPDATE: "update", ChangeKind.DELETE: "delete"}
_SEVERAL: Final = 1.5
"""An estimated average that is nearer two than one."""


class Price(Struct, frozen=True):
    """Of one call. A write's includes its commit."""

    network_ms: float
    rows_scanned: float
    """The planner's estimate."""
    entries_written: int
    paths: tuple[Path, ...]
    offered: tuple[Path, ...]
    """All that the planner asked for, such as the lookups of a join that it decided against."""
    table_ids: frozenset[int]
    """Only an index on one of these can change the price."""


class _Scan(Struct, frozen=True):
    path: Path
    runs: float
    follows_rows: bool


class Design:
    """A schema on some partitions. It has no stores."""

    def __init__(self, schema: Schema, partitions: Partitions, statistics: Edition, engine: Engine) -> None:
        self.schema = schema
        self.partitions = partitions
        self._statistics = statistics
        self._engine = engine
        self._plain_tables: dict[int, Table] = {}

    @staticmethod
    def imagined(schema: Schema, partitions: Partitions, statistics: Edition = NO_STATISTICS) -> "Design":
        """It gets an engine of its own, so that its plans push none out of a database's cache."""
        return Design(schema, partitions, statistics, Engine(schema.dialect, Clock(), cached_plans=1))

    @staticmethod
    def of(live: Layout, statistics: Edition) -> "Design":
        # Where placements share a partition, one that sets no leader shows the partition's own.
        homes = sorted(
            zip(live.schema.placements, live.homes, strict=True), key=lambda pair: not pair[0].default_leader
        )
        return Design.imagined(live.schema, {home.site.partition: home.site.replicas for _, home in homes}, statistics)

    def changed(self, schema: Schema, partitions: Partitions | None = None) -> "Design":
        design = Design(schema, partitions or self.partitions, self._statistics, self._engine)
        # Fresh copies for each of thousands of designs would stall the server whenever the collector frees them.
        tables = self.schema.tables
        design._plain_tables = {
            id_: plain for id_, plain in self._plain_tables.items() if schema.tables[id_] is tables[id_]
        }
        return design

    @cached_property
    def layout(self) -> Layout:
        plain = self._plain_tables
        self._plain_tables = {id_: plain.get(id_) or for_specimens(table) for id_, table in self.schema.tables.items()}
        schema, nowhere = replace(self.schema, tables=self._plain_tables), cast(Store, None)
        partitions = {name: Partition(nowhere, replicas) for name, replicas in self.partitions.items()}
        return Layout(b"", schema, partitions, Counters(b"", nowhere), lambda: self._engine)

    def price(self, calls: Calls) -> Price:
        """Raise as the call itself would, if it names something that the design lacks."""
        fibers.checkpoint()
        offered: list[Path] = []
        shape = calls.shape
        if isinstance(shape, SqlShape):
            return self._rehearse(calls, *self._plan(shape, calls, offered), offered)
        return self._rehearse(calls, [], shape.mutations if isinstance(shape, CommitShape) else (), offered)

    def _rehearse(
        self, calls: Calls, scans: list[_Scan], mutations: Sequence[MutationShape], offered: list[Path]
    ) -> Price:
        layout, shape = self.layout, calls.shape
        ledger = Journey(calls.region, frozenset(), choose_replica=calls.directions)
        nearest = min(layout.homes, key=lambda home: round_trip_ms(calls.region, home.leader))
        placement = calls.placement or (shape.mutations[0].origin if isinstance(shape, CommitShape) else None)
        home = nearest if placement is None else self._home(placement)
        paths = tuple(scan.path for scan in scans)
        found = [[] if calls.placement else self._homes_of_rows(path, calls) for path in paths]
        followed = [each for each in layout.homes if any(each in homes for homes in found)] or [home]
        scanned = [own or (followed if scan.follows_rows else [home]) for scan, own in zip(scans, found, strict=True)]
        written = [home]
        if paths and mutations and (table := rules.table_called(self.schema, mutations[0].table)).placed:
            is_target = [path.request.for_update and path.visit.keyspace.table.id == table.id for path in paths]
            written = next(compress(scanned, is_target), followed)
        source = Specimens(layout, ReadMode.LOCKING if mutations else calls.mode, written, self._before(mutations))
        reader = Reader(source, ledger)
        if isinstance(shape, ReadShape):
            _read(shape, reader, home)
        # A statement's scans see rows that its own write has yet to alter.
        scanning = Reader(Specimens(layout, source.mode, (), {}), ledger) if paths else reader
        for path, homes in zip(paths, scanned, strict=True):
            _scan(path, scanning, homes)
        if mutations:
            self._commit(mutations, source, scanning, written, is_dml=isinstance(shape, SqlShape))
        return Price(
            ledger.network_ms,
            sum(scan.path.rows_read * scan.runs for scan in scans),
            sum(len(edits.by_key) for edits in source.edits.by_shard.values()),
            paths,
            tuple(offered),
            frozenset(source.table_ids.union(path.visit.keyspace.table.id for path in paths)),
        )

    def _homes_of_rows(self, path: Path, calls: Calls) -> list[Home]:
        """Return where a scan's matches are, or nothing if they are in one placement that it does not name."""
        table, constraints, homes = path.visit.keyspace.table, path.request.constraints, list(self.layout.homes)
        if not table.placed:
            return []
        equal = {column for column, each in constraints.items() if each.points is not None}
        if not equal:
            return homes
        rows = self.layout.rows(table)
        entity = table.key[: rows.entity_parts]
        ids = [rows.placement_column_id] if rows.placement_column_id else [part.column_id for part in entity]
        placing = [table.positions[id_] for id_ in ids]
        if rows.placement_column_id and placing[0] in equal:
            is_one_of_many = isinstance(calls.shape, SqlShape) and calls.shape.hides_literals
            named = () if is_one_of_many else constraints[placing[0]].known or ()
            return [home for home in homes if KeyRange((home.name,)) in named]
        if (survey := self._statistics.survey(table)) is None:
            return []
        # A value is spread out if it goes with several locations, or where rows have none, with several entities.
        sample = survey.sample(table)
        values, pairs = sample.distinct(equal), sample.distinct({*equal, *placing})
        return homes if values and pairs and pairs >= _SEVERAL * values else []

    def _home(self, placement: str) -> Home:
        if placement not in self.layout.homes_by_name:
            raise NotFound(f"Placement not found: {placement}")
        return self.layout.homes_by_name[placement]

    def price_again(self, calls: Calls, price: Price, table_id: int, earlier: Schema) -> Price:
        """`price` is that under `earlier`, which differs only in one table's indexes. Most often it still holds."""
        if table_id not in price.table_ids:
            return price
        if price.entries_written or not price.offered:
            return self.price(calls)
        fibers.checkpoint()
        layout, table = self.layout, self.layout.schema.tables[table_id]
        old = [path for path in price.offered if path.visit.keyspace.table.id == table_id]
        new = [
            PathChooser(layout, table, calls.region, path.request, self._statistics).choose_again(path, earlier.last_id)
            for path in old
        ]
        if all(map(is_, old, new)):
            return price
        if len(price.offered) == len(price.paths) == 1 and not old[0].is_forced:
            # A lone scan has no join to be planned afresh, and planning is most of the work.
            return self._rehearse(calls, [_Scan(new[0], 1, False)], (), new)
        return self.price(calls)

    def _plan(self, shape: SqlShape, calls: Calls, offered: list[Path]) -> tuple[list[_Scan], Sequence[MutationShape]]:
        catalog = SqlCatalog(self.layout, calls.region, Paths.CHEAPEST, offered, self._statistics)
        statement = self._engine.prepare(shape.sql, catalog, dict(shape.types), infer_missing=True)
        scans = list(_scans(statement.explain()))
        if not isinstance(statement, Change):
            if calls.mode is not ReadMode.LOCKING:
                check_read_only(statement)
            return scans, ()
        if calls.directions is not None:
            raise InvalidArgument("Only a query can include or exclude replicas.")
        names = tuple(statement.table.columns[position].name for position in statement.assigned)
        return scans, [MutationShape(_KINDS.get(statement.kind, "insert"), statement.table.name, names)]

    def _columns(self, mutation: MutationShape) -> list[Column]:
        """Those that a write gives a value, itself or through the schema."""
        table = rules.table_called(self.schema, mutation.table)
        ids = {rules.column_named(table, name).id for name in mutation.columns}
        if mutation.kind != "update":
            ids.update(each.id for each in table.columns if each.not_null or each.has_default or each.generated)
        for column in table.generated_columns:
            if column.generated and ids.intersection(column.generated.column_ids):
                ids.add(column.id)
        ids.update(part.column_id for part in table.key)
        return list(map(self.layout.schema.tables[table.id].column, sorted(ids)))

    def _before(self, mutations: Sequence[MutationShape]) -> dict[int, int | None]:
        """Set the specimens up so that each mutation is allowed, and changes every column that it can."""
        before: dict[int, int | None] = {}
        for mutation in mutations:
            table = rules.table_called(self.schema, mutation.table)
            if mutation.kind == "delete":
                before.update(dict.fromkeys(_obstacles(self.schema, table)))
            elif mutation.kind not in ("update", "move"):
                before[table.id] = None
            elif mutation.kind == "update" and (altered := before.get(table.id, 0)) is not None:
                fixed = {table.placement_key_id, *(part.column_id for part in table.key)}
                assigned = [column.id for column in self._columns(mutation) if column.id not in fixed]
                before[table.id] = altered | records.column_set(assigned)
        return before

    def _commit(
        self, mutations: Sequence[MutationShape], source: Specimens, reader: Reader, homes: Sequence[Home], is_dml: bool
    ) -> None:
        """DML pays for its checks at once. Those of mutations travel with the commit."""
        checks = Checks(source, reader.ledger, reader.visited)
        writer = Writer(checks, source.edits, 0, MAX_MUTATIONS)
        for mutation, home in product(mutations, homes):
            writer.apply(self._mutation(mutation, home))
        writer.finish()
        written = {shard.home.site for shard in source.edits.by_shard}
        if is_dml:
            checks.charge()
        reader.ledger.commit(written if is_dml else written | checks.visited)

    def _mutation(self, shape: MutationShape, home: Home) -> Mutation:
        table = rules.table_called(self.layout.schema, shape.table)
        row, keyspace = specimen(table, home), self.layout.rows(table)
        if shape.kind == "delete":
            return Delete(table, [spans.under(keyspace, keyspace.key_values(row))])
        if shape.destination is not None:
            columns = [*table.key_columns, table.column(table.placement_key_id or 0)]
            return Write(
                WriteKind.UPDATE, table, columns, [(*keyspace.key_values(row), self._home(shape.destination).name)]
            )
        columns = self._columns(shape)
        kind = WriteKind.UPDATE if shape.kind == "update" else WriteKind.INSERT_OR_UPDATE
        return Write(kind, table, columns, [tuple(row[column.id] for column in columns)])


def _scans(node: PlanNode) -> Iterator[_Scan]:
    if isinstance(node.path, Path):
        yield _Scan(node.path, node.expected_runs, node.follows_rows)
    for child in node.children:
        yield from _scans(child)


def _scan(path: Path, reader: Reader, homes: Sequence[Home]) -> None:
    table, pinned = path.visit.keyspace.table, path.key[: path.request.match(path.key).equal]
    rows = [specimen(table, home) for home in homes]
    prefixes = dict.fromkeys(tuple(row[table.columns[part.column].id] for part in pinned) for row in rows)
    list(path.scan(reader, list(map(KeyRange, prefixes)), False, None))


def _read(shape: ReadShape, reader: Reader, home: Home) -> None:
    layout = reader.layout
    table = rules.table_called(layout.schema, shape.table)
    keyspace = layout.rows(table)
    if shape.index is not None:
        index = layout.schema.find_index(shape.index)
        if index is None or index.table_id != table.id:
            raise NotFound(f"Index not found on table {table.name}: {shape.index}")
        keyspace = layout.entries(index)
    prefix = keyspace.key_values(specimen(table, home))[: shape.key_parts]
    list(reader.read(keyspace, [spans.under(keyspace, prefix)], records.EXISTENCE))


def _obstacles(schema: Schema, deleted: Table) -> set[int]:
    """Return the tables whose rows would forbid a delete, and so must have gone before it."""
    reached, obstacles = [deleted], set()
    for table in reached:
        ties = [(child, child.interleave is Interleave.CASCADE) for child in schema.children(table)]
        ties += [(referrer, key.cascades) for referrer, key in schema.references_to(table) if key.enforced]
        for other, cascades in ties:
            if other is not deleted and (not cascades or table.id in obstacles):
                obstacles.add(other.id)
            if other not in reached:
                reached.append(other)
    return obstacles
