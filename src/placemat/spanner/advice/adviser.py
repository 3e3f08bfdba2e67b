"""The search for a better design.

It is greedy, and goes table by table. First come the UNIQUE indexes that the workload declares. Then, as long as one
pays for itself, the candidate that lowers the cost of the whole workload most. Then each index that the workload is
better off without is dropped. Every step is priced on top of those before it.

What the user must decide is priced too, but nothing is built on it: an index that is right only if some columns are
unique, and a replica or a read lease.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from math import inf
from typing import Final

from msgspec.structs import replace

from placemat.geo.ledger import Ledger, ReadMode
from placemat.rpc.control_requests import Advice
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from placemat.spanner.admin.names import short_id
from placemat.spanner.advice import candidates, wording
from placemat.spanner.advice.candidates import Move, Need
from placemat.spanner.advice.rehearsal import Design, Price
from placemat.spanner.advice.trials import Trial, is_over_budget
from placemat.spanner.advice.workload import Calls, UniqueColumns, Workload
from placemat.spanner.data import records, spans
from placemat.spanner.data.reader import Reader
from placemat.spanner.database import Database
from placemat.spanner.schema.ddl.apply import apply
from placemat.spanner.schema.model import DEFAULT_PARTITION, IndexKind, Table
from placemat.sql.syntax.ddl import tree as ddl
from placemat.storage import keys

_NEEDS_PER_TABLE: Final = 8
_AS_GOOD: Final = 1.1
# Advice that says "only if" need not prove it, and must not take longer on a larger table.
_ROWS_TO_SUPPOSE_UNIQUE: Final = 50_000
_REFUSALS: Final = (AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unimplemented)


class Adviser:
    """Advises once, on the database as it is when the adviser is made."""

    _now: Trial

    def __init__(self, database: Database) -> None:
        self._snapshot = database.transactions.strong_snapshot()
        self.schema = self._snapshot.layout.schema
        self._statistics = database.statistics
        self._database_id = short_id(database.name)
        self._advice: list[Advice] = []
        self._distinct_rows = cache(self._count_distinct_rows)

    @cached_property
    def _first(self) -> Design:
        return Design.of(self._snapshot.layout, self._statistics.edition().frozen())

    def advise(self, workload: Workload, is_recorded: bool) -> list[Advice]:
        """A recorded call that no longer fits the schema is noted and left out. A declared one is an error."""
        self._statistics.settle()
        prices: dict[Calls, Price] = {}
        notes = [wording.unrecorded(workload.unrecorded_calls)] if workload.unrecorded_calls else []
        for calls in workload.calls:
            try:
                prices[calls] = self._first.price(calls)
            except _REFUSALS as error:
                if not is_recorded:
                    raise type(error)(f"In the workload, {calls.shape.text:.200}: {error.message}") from None
                notes.append(wording.unpriced(calls, error.message))
        self._now = Trial(self._first, prices)
        tables = [table for table in self.schema.tables.values() if not table.managed]
        for unique in workload.unique:
            self._enforce(unique)
        for table in tables:
            self._add_indexes(table)
        for table in tables:
            self._drop_indexes(table)
        for table in tables:
            self._suppose_unique(table)
        self._offer_replicas()
        final = self._now.prices.items()
        notes += [wording.over_budget(calls, price) for calls, price in final if is_over_budget(calls, price)]
        return self._advice + notes + wording.restricted_filters(self._now)

    def advise_on_query(self, calls: Calls) -> tuple[list[str], float] | None:
        """Return the DDL that would speed one query up, whatever it costs writes, and by what factor."""
        try:
            first = self._now = Trial(self._first, {calls: self._first.price(calls)})
        except _REFUSALS:
            return None
        for table_id in sorted(first.prices[calls].table_ids):
            self._add_indexes(self.schema.tables[table_id])
        ddl = [statement for advice in self._advice if advice.kind == "create" for statement in advice.ddl]
        return (ddl, first.cost() / self._now.cost()) if ddl else None

    def _enforce(self, unique: UniqueColumns) -> None:
        table = self.schema.tables[unique.table_id]
        if self._is_enforced(unique):
            return
        if self._distinct_rows(unique) is None:
            self._advice.append(wording.not_unique(table, unique))
            return
        moves = candidates.unique_moves(self._now.design.schema, table, unique.column_ids, self._needs(table))
        best = self._best(self._now, table, moves)
        if best is None:
            raise FailedPrecondition(f"The schema's limits allow no UNIQUE index on {wording.named(table, unique)}.")
        self._take(table, *best)

    def _add_indexes(self, table: Table) -> None:
        while True:
            schema = self._now.design.schema
            moves = [move for need in self._needs(table) for move in candidates.plain_moves(schema, table, need)]
            best = self._best(self._now, table, moves, must_improve=True)
            if best is None:
                return
            self._take(table, *best)

    def _take(self, table: Table, move: Move, trial: Trial) -> None:
        before, self._now = self._now, trial
        self._advice.append(wording.new_indexes(before, trial, self._database_id))
        helped = [calls for calls in trial.cheaper_than(before) if any(p.fallback for p in trial.prices[calls].paths)]
        nearer = self._with_replicas(before, helped)
        if nearer is None:
            return
        # A global index with a copy near the callers may do as well as a local-first lookup.
        needs, schema = self._needs(table, helped), before.design.schema
        if move[0].unique:
            moves = list(candidates.unique_moves(schema, table, [part.column_id for part in move[0].key], needs))
        else:
            moves = [(), *(each for need in needs for each in candidates.plain_moves(schema, table, need))]
        best = self._best(nearer, table, [each for each in moves if all(s.kind is IndexKind.GLOBAL for s in each)])
        if best and best[1].cost(helped) <= trial.cost(helped) * _AS_GOOD:
            self._advice.append(wording.replicas(before, best[1], self._database_id, instead=True))

    def _drop_indexes(self, table: Table) -> None:
        """A UNIQUE index is a rule as well as a path, so it stays."""
        for index in self.schema.indexes_on(table):
            if not index.unique and not index.managed and (trial := self._without(self._now, table, [index.name])):
                is_unused = not self._now.cheaper_than(trial)
                if trial.improves_on(self._now) or (is_unused and trial.cost() < self._now.cost()):
                    self._advice.append(wording.dropped(self._now, trial, index, is_unused, self._database_id))
                    self._now = trial

    def _suppose_unique(self, table: Table) -> None:
        needs, schema = self._needs(table), self._now.design.schema
        location_id = self._first.layout.rows(table).placement_column_id
        # A query that sorts its matches, or takes a range of them, expects more than one.
        lookups = [need.equal for need in needs if not need.then and location_id not in need.equal]
        for column_ids in dict.fromkeys(lookups):
            unique = UniqueColumns(table.id, column_ids)
            if not table.placed or self._is_enforced(unique):
                continue
            same_key = [
                index.name
                for index in schema.indexes_on(schema.tables[table.id])
                if index.kind is IndexKind.GLOBAL
                and not index.unique
                and tuple(part.column_id for part in index.key) == column_ids
            ]
            start = self._without(self._now, table, same_key) or self._now
            best = self._best(start, table, candidates.unique_moves(schema, table, column_ids, needs))
            if not (best and best[1].improves_on(self._now)):
                continue
            if (checked := self._distinct_rows(unique, _ROWS_TO_SUPPOSE_UNIQUE)) is not None:
                # Queries need the old index until the new one is built, so that must have a name of its own.
                both = self._with(self._now, table, best[0])
                after = self._without(both, table, same_key) or both
                self._advice.append(wording.if_unique(self._now, after, unique, *checked, self._database_id))

    def _offer_replicas(self) -> None:
        """Try them everywhere to see which calls gain, and then only where those come from."""
        now = self._now
        everywhere = self._with_replicas(now, now.prices)
        nearer = everywhere and self._with_replicas(now, everywhere.cheaper_than(now))
        if nearer and nearer.improves_on(now):
            self._advice.append(wording.replicas(now, nearer, self._database_id, instead=False))

    def _with_replicas(self, start: Trial, some: Iterable[Calls]) -> Trial | None:
        """Let the default placement serve these reads where their callers are, unless it already does."""
        design, replicas = start.design, start.design.layout.default_home.site.replicas
        reads = [each for each in some if each.mode is not ReadMode.LOCKING and not start.prices[each].entries_written]
        added = sorted({calls.region for calls in reads} - {*replicas.readable})
        leased = {calls.region for calls in reads if calls.mode is ReadMode.STRONG} - {
            replicas.leader,
            *replicas.leases,
        }
        if not added and not leased:
            return None
        default = design.partitions[DEFAULT_PARTITION]
        default = replace(default, read_only=(*default.read_only, *added))
        design = design.changed(design.schema, {**design.partitions, DEFAULT_PARTITION: default})
        if leased:
            option = ddl.AlterDatabase("", {"read_lease_regions": ",".join([*replicas.leases, *sorted(leased)])})
            design = design.changed(apply(design.schema, option, design.partitions))
        return start.under(design)

    def _needs(self, table: Table, some: Iterable[Calls] | None = None) -> list[Need]:
        """Return what the costliest calls ask of a table."""
        now = self._now
        costliest = sorted(now.prices if some is None else some, key=lambda calls: now.cost([calls]), reverse=True)
        paths = [path for calls in costliest for path in now.prices[calls].offered]
        needs = dict.fromkeys(Need.of(path) for path in paths if path.visit.keyspace.table.id == table.id)
        return [need for need in needs if need.equal or need.then][:_NEEDS_PER_TABLE]

    def _best(
        self, start: Trial, table: Table, moves: Iterable[Move], must_improve: bool = False
    ) -> tuple[Move, Trial] | None:
        """Of moves that cost the same, the one that copies the fewest columns wins."""

        def tried() -> Iterator[tuple[Move, Trial]]:
            for move in dict.fromkeys(moves):
                with suppress(*_REFUSALS):
                    trial = self._with(start, table, move)
                    if not must_improve or trial.improves_on(start):
                        yield move, trial

        def rank(found: tuple[Move, Trial]) -> tuple[float, int, int]:
            move, trial = found
            return round(trial.cost(), 6), len(move), sum(len(each.key) + len(each.stored_ids) for each in move)

        return min(tried(), key=rank, default=None)

    def _with(self, start: Trial, table: Table, move: Move) -> Trial:
        schema = start.design.schema
        for sketch in move:
            fibers.checkpoint()
            schema = candidates.with_index(schema, table, sketch, start.design.partitions)
        return start.under(start.design.changed(schema), table.id)

    def _without(self, start: Trial, table: Table, index_names: list[str]) -> Trial | None:
        """Return None if the workload or the schema names one of the indexes."""
        schema = start.design.schema
        try:
            for name in index_names:
                schema = apply(schema, ddl.DropIndex(name, False), start.design.partitions)
            design = start.design.changed(schema)
            # A hint must name an index even in a part of the statement that is never planned.
            for calls in start.prices:
                if any(name.lower() in calls.shape.text.lower() for name in index_names):
                    design.price(calls)
            return start.under(design, table.id)
        except _REFUSALS:
            return None

    def _is_enforced(self, unique: UniqueColumns) -> bool:
        schema = self._now.design.schema
        table = schema.tables[unique.table_id]
        # An index that leaves out rows for a NULL in some other column says nothing of those rows.
        present = {*unique.column_ids, *(column.id for column in table.columns if column.not_null)}
        indexes = [index for index in schema.indexes_on(table) if index.unique and index.required_ids <= present]
        unique_keys = [table.key, *(index.key for index in indexes)]
        return any({part.column_id for part in key} <= {*unique.column_ids} for key in unique_keys)

    def _count_distinct_rows(self, unique: UniqueColumns, enough_rows: float = inf) -> tuple[int, bool] | None:
        """Return None if two rows have the same values. Otherwise, how many have values, and whether all were read."""
        layout, values_of = self._snapshot.layout, records.picker(unique.column_ids)
        reader = Reader(self._snapshot, Ledger(layout.default_home.leader))
        keyspace = layout.rows(layout.schema.tables[unique.table_id])
        seen: set[bytes] = set()
        for _, rows in reader.read(keyspace, [spans.EVERYTHING], records.column_set(unique.column_ids)):
            found = [keys.encode(values) for values in map(values_of, rows) if None not in values]
            expected = len(seen) + len(found)
            seen.update(found)
            if len(seen) < expected:
                return None
            if (enough_rows := enough_rows - len(rows)) < 0:
                return len(seen), False
        return len(seen), True
