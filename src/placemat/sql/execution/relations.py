"""Python for relations: generators of batches.

Filters, computations and UNNEST are fused into the loop of whatever consumes them, so a row lives in local
variables from its source to its sink, and no tuple is made in between. `SELECT n + 1 FROM t WHERE n > @p` is

    def f1(x):
        p0 = x.values[0]
        for batch in k0(x.context, k1, False, None):
            out = []
            for (c1, ) in batch:
                if not ((None if c1 is None or p0 is None else (c1 > p0))): continue
                c2 = (None if c1 is None else (k2(c1, k3)))
                out.append((c2, ))
            if out: yield out
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from typing import Any

from placemat.sql.analysis import typed
from placemat.sql.analysis.typed import Relation, Slot, free_slots, local_slots, own_slots
from placemat.sql.catalog import KeyPart, KeyRange, Read
from placemat.sql.execution import memory, operators, spill
from placemat.sql.execution.aggregates import orderings, with_modifiers
from placemat.sql.execution.expressions import ExpressionWriter
from placemat.sql.execution.operators import BATCH_LENGTH, BATCH_ROWS
from placemat.sql.execution.windows import window_operator
from placemat.sql.execution.writer import tuple_of
from placemat.sql.planning import physical
from placemat.sql.planning.explain import Tallies, Tally
from placemat.sql.planning.ranges import range_builder
from placemat.sql.types import struct_of
from placemat.sql.values.keys import grouping_key

Layout = Sequence[Slot | None]
"""What each row holds. None is a value to ignore, or at the end any number of them."""

# Python allows 20 nested loops in a function.
_MAX_FUSED_UNNESTS = 8


class PlanWriter(ExpressionWriter):
    def __init__(self, room: memory.Memory, tallies: Tallies | None) -> None:
        """With `tallies`, the code counts the rows of each relation there."""
        super().__init__()
        self._memory = self.bind(room)
        self._tallies = tallies
        self._common_tables: dict[typed.CommonTable, str] = {}

    def rows(self, relation: Relation, slots: Sequence[Slot]) -> str:
        with self.function(free_slots(relation)) as call:
            steps, batches, layout = self._pipeline(relation, slots)
            if not steps and list(layout) == list(slots):
                self.line(f"yield from filter(None, {batches})")
                return call
            if not steps and slots[1:] and {*slots} <= {*layout}:
                pick = self.bind(itemgetter(*map(layout.index, slots)))
                with self.block(f"for batch in {batches}"):
                    self.line(f"if batch: yield list(map({pick}, batch))")
                return call
            self.line(f"full = x.built_length + {BATCH_LENGTH}")
            building_calls = self.building_calls
            with self._each_batch(batches), self._each_row(layout):
                self._write_steps(steps)
                self._emit(slots, multiplies=any(isinstance(step, typed.Unnest) for step, _ in steps))
                if self.building_calls > building_calls:
                    with self.block("if x.built_length > full and out"):
                        self.line(f"yield out; out = []; full = x.built_length + {BATCH_LENGTH}")
        return call

    # Loops

    def _pipeline(self, relation: Relation, needed: Iterable[Slot]) -> tuple[list[tuple[typed.Step, str]], str, Layout]:
        """Return the steps that can share one loop, each with a name for its state, and the source that feeds them."""
        steps: list[tuple[typed.Step, str]] = []
        needed = list(needed)
        unnests = 0
        while _is_fusible(relation) and unnests < _MAX_FUSED_UNNESTS:
            assert isinstance(relation, typed.Step)
            unnests += isinstance(relation, typed.Unnest)
            steps.insert(0, (relation, self.temporary()))
            self._count(relation, "executions")
            needed += _used_by(relation)
            relation = relation.input
        return steps, *self._source(relation, _available(relation, needed))

    @contextmanager
    def _each_batch(self, batches: str) -> Iterator[None]:
        with self.block(f"for batch in {batches}"):
            self.line("out = []")
            yield
            self.line("if out: yield out")

    @contextmanager
    def _each_row(self, layout: Layout) -> Iterator[None]:
        is_exact = None not in layout
        with self.block(f"for {self.row(layout) if is_exact else 'row'} in batch"):
            if not is_exact and any(layout):
                self.line("; ".join(f"{self.name(slot)} = row[{at}]" for at, slot in enumerate(layout) if slot))
            yield

    def _emit(self, slots: Sequence[Slot], *, multiplies: bool) -> None:
        self.line(f"out.append({self.row(slots)})")
        if multiplies:
            self.line(f"if len(out) >= {BATCH_ROWS}: yield out; out = []")

    def _write_steps(self, steps: Sequence[tuple[typed.Step, str]]) -> None:
        for step, state in steps:
            match step:
                case typed.Filter():
                    self.line(f"if not ({self.truth(*step.conditions)}): continue")
                case typed.Compute():
                    for slot, value in zip(step.slots, step.values, strict=True):
                        self.line(f"{self.name(slot)} = {self.value(value)}")
                case typed.Unnest():
                    self.line(f"{state} = {self.value(step.array)} or ()")
                    self.line(f"x.spend(len({state}))")
                    if step.offset or step.outer:
                        layout = (step.offset, step.element)
                        self._open_matches(f"enumerate({state})", layout, typed.conjuncts(step.condition), step.outer)
                    else:
                        self.open(f"for {self.name(step.element)} in {state}")
            self._count(step, "rows")

    def _count(self, relation: Relation, counter: str) -> None:
        if self._tallies is not None:
            self.line(f"{self.bind(self._tallies.setdefault(id(relation), Tally()))}.{counter} += 1")

    def _open_matches(self, candidates: str, layout: Layout, conditions: Sequence[typed.Expr], outer: bool) -> None:
        """Loop over the candidates that meet the conditions. If none does, an outer join gets a row of NULLs."""
        if outer:
            self.line("matches = []")
            with self.block(f"for match in {candidates}"):
                self.line(f"{self.row(layout)} = match")
                self.line(f"if {self.truth(*conditions) or True}: matches.append(match)")
            candidates = f"matches or {self.bind([(None,) * len(layout)])}"
        self.open(f"for {self.row(layout)} in {candidates}")
        if conditions and not outer:
            self.line(f"if not ({self.truth(*conditions)}): continue")

    def _key(self, values: Iterable[str]) -> str:
        values = list(values)
        return values[0] if len(values) == 1 else tuple_of(values)

    def _grouping_key(self, slots: Sequence[Slot]) -> str:
        return self._key(
            self.call(key, self.name(slot)) if (key := grouping_key(slot.type)) else self.name(slot) for slot in slots
        )

    # Sources

    def _source(self, relation: Relation, needed: list[Slot]) -> tuple[str, Layout]:
        """Return an expression for batches whose rows hold at least the needed slots, and what they do hold."""
        if _is_fusible(relation):
            return self.rows(relation, needed), needed
        batches, layout = self._operator(relation, needed)
        if self._tallies is not None:
            batches = self.call(operators.counted, batches, self.bind(self._tallies.setdefault(id(relation), Tally())))
        return batches, layout

    def _operator(self, relation: Relation, needed: list[Slot]) -> tuple[str, Layout]:
        match relation:
            case physical.PathScan():
                if relation.path.layout is None:
                    return self._scan(relation), relation.slots
                slots: dict[Read | None, Slot] = dict(zip(relation.reads, relation.slots, strict=True))
                return self._scan(relation), [*map(slots.get, relation.path.layout), None]
            case typed.Values():
                rows = ", ".join(map(self._values_row, relation.rows))
                return f"[[{rows}]]", relation.slots
            case typed.Given():
                return "x.given", relation.slots
            case typed.CommonScan(table=table):
                if table not in self._common_tables:
                    self._common_tables[table] = self.once(
                        lambda: self._spilling(spill.Spool, self.rows(table.relation, table.slots))
                    )
                return self._common_tables[table], relation.slots
            case typed.SetOperation():
                return self._set_operation(relation), relation.slots
            case typed.Limit():
                batches = f"lambda: {self.rows(relation.input, needed)}"
                offset = self.value(relation.offset) if relation.offset else "0"
                return self.call(operators.limit, batches, self.value(relation.stop), offset), needed
            case typed.Sort():
                layout = list(dict.fromkeys([*needed, *(key.slot for key in relation.keys)]))
                keep = self.value(relation.keep) if relation.keep else "None"
                order = self.bind(orderings(relation.keys, layout))
                return self._spilling(spill.sort, self.rows(relation.input, layout), order, keep), layout
            case physical.Probe():
                layout = [*relation.keys, *(slot for slot in needed if slot not in relation.keys)]
                index = self.once(lambda: self._index(self.rows(relation.input, layout), relation.keys))
                found = f"{index}.get({self._key(map(self.value, relation.values))}, ())"
                return self.call(operators.in_batches, found), layout
            case physical.HashJoin():
                return self._join(relation, needed), needed
            case typed.Group(keys=keys) if relation.is_distinct:
                return self._spilling(spill.distinct, self.rows(relation.input, keys), self._row_key(keys)), keys
            case typed.Window():
                layout = _available(relation.input, [*needed, *_used_by(relation)])
                batches = self.call(window_operator(relation, layout), "x", self.rows(relation.input, layout))
                return batches, (*layout, *relation.defines)
        assert isinstance(relation, typed.Group)
        return self._aggregate(relation), (*relation.keys, *relation.defines)

    def _values_row(self, row: Sequence[typed.Expr]) -> str:
        constants = tuple([value.value for value in row if isinstance(value, typed.Constant)])
        return self.bind(constants) if len(constants) == len(row) else tuple_of(map(self.value, row))

    def _spilling(self, operator: Callable[..., Any], *arguments: str) -> str:
        return self.call(operator, self._memory, *arguments)

    def _index(self, batches: str, keys: Sequence[Slot]) -> str:
        return self._spilling(spill.index_rows, batches, str(len(keys)))

    def _row_key(self, slots: Sequence[Slot]) -> str:
        """What tells rows apart by their first values, which are those of the slots."""
        key, width = grouping_key(struct_of(("", slot.type) for slot in slots)), len(slots)
        return self.bind((lambda row: key(row[:width])) if key else itemgetter(slice(width) if slots[1:] else 0))

    def _scan(self, scan: physical.PathScan) -> str:
        ranges = self.temporary()
        whole = f"[{self.bind(KeyRange())}]"
        self.line(f"{ranges} = {self._ranges(scan, scan.seek, scan.path.key) if scan.seek else whole}")
        hint = self.value(scan.rows_hint) if scan.rows_hint else "None"
        late = [self.value(scan.arguments)] if scan.arguments else []
        if scan.sieve is not None and scan.path.sieve is not None:
            late.append(f"passing={self._ranges(scan, scan.sieve, [KeyPart(scan.path.sieve)])}")
        return f"({self.call(scan.path.scan, 'x.context', ranges, str(scan.reverse), hint, *late)} if {ranges} else ())"

    def _ranges(self, scan: physical.PathScan, seek: physical.Seek, key: Sequence[KeyPart]) -> str:
        values = [self.value(test.value) for test in physical.tests_in(seek)]
        return self.call(range_builder(seek, key, scan.table.columns), *values)

    def _set_operation(self, operation: typed.SetOperation) -> str:
        with self.function(free_slots(operation)) as call:
            first, *others = map(self.rows, operation.operands, operation.columns)
            if operation.operator == "UNION":
                for batches in (first, *others):
                    self.line(f"yield from {batches}")
                return call
            key, intersect = self._row_key(operation.slots), str(operation.operator == "INTERSECT")
            self.line(f"rows = {first}")
            for other in others:
                kept = self._spilling(spill.intersect_or_except, "rows", other, key, intersect)
                self.line(f"rows = {self._spilling(spill.Spool, kept)}")
            self.line("yield from rows")
        return call

    def _aggregate(self, group: typed.Group) -> str:
        """A group is a list: its keys, and then the state of each aggregate."""
        calls = [with_modifiers(call) for call in group.aggregations]
        keys = [self.name(key) for key in group.keys]
        fresh = f"[{', '.join(keys + [self.call(accumulator.start) for accumulator, _ in calls])}]"
        inputs = [*group.keys, *dict.fromkeys(slot for _, slots in calls for slot in slots)]
        with self.function(free_slots(group)) as call:
            self.line("groups = {}; overflow = None" if keys else f"groups = {{(): (group := {fresh})}}")
            steps, batches, layout = self._pipeline(group.input, _used_by(group))
            with self.block(f"for batch in {batches}"), self._each_row(layout):
                self._write_steps(steps)
                if keys:
                    self._find_group(group.keys, fresh, inputs)
                for position, (accumulator, slots) in enumerate(calls, len(keys)):
                    arguments = [f"group[{position}]", *map(self.name, slots)]
                    update = (accumulator.template or "{call}").format(
                        *arguments, call=self.call(accumulator.step, *arguments)
                    )
                    guard = f"if {arguments[1]} is not None: " if accumulator.skips_nulls else ""
                    self.line(f"{guard}{arguments[0]} = {update}")
            results = [f"group[{position}]" for position in range(len(keys) + len(calls))]
            results[len(keys) :] = map(
                self.call, [accumulator.finish for accumulator, _ in calls], results[len(keys) :]
            )
            self.line(
                f"yield from {self.call(operators.in_batches, f'{tuple_of(results)} for group in groups.values()')}"
            )
            if keys:
                positions = [(accumulator, list(map(inputs.index, slots))) for accumulator, slots in calls]
                rest = self.call(spill.regroup, "overflow", str(len(keys)), self.bind(positions))
                self.line(f"if overflow: groups.clear(); yield from {self.call(operators.in_batches, rest)}")
        return call

    def _find_group(self, keys: Sequence[Slot], fresh: str, inputs: Sequence[Slot]) -> None:
        """Once memory is full, a row of any further group is set aside."""
        self.line(f"group = groups.get(key := {self._grouping_key(keys)})")
        with self.block("if group is None"):
            self.line(f"if overflow: overflow.add({self.row(inputs)}); continue")
            self.line(f"group = groups[key] = {fresh}")
            is_full = f"{self._memory}.is_full(groups, (key, next(iter(groups.values()))))"
            with self.block(f"if not len(groups) % {memory.SAMPLE_EVERY} and {is_full}"):
                self.line(f"overflow = {self._spilling(spill.Overflow, self._row_key(keys))}")

    def _join(self, join: physical.HashJoin, needed: list[Slot]) -> str:
        used = [*needed, *_used_by(join), *(_in_order(free_slots(join.right)) if join.is_applied else ())]
        right: Layout
        right = held = [*join.right_keys, *(s for s in _available(join.right, used) if s not in join.right_keys)]
        key = self._key(map(self.name, join.left_keys))

        def index(batches: str = "") -> str:
            batches = batches or self.rows(join.right, held)
            if join.by_arm:
                return self._spilling(spill.ArmIndex, batches, str(len(join.right_keys)))
            return self._index(batches, join.right_keys)

        with self.function(free := free_slots(join)) as call:
            batches, left = self._source(join.left, _available(join.left, used))
            if join.kind == "FULL":
                right = [*held, None]
                numbered = self.call(spill.numbered, self.rows(join.right, held))
                self.line(f"held = {self._spilling(spill.Spool, numbered)}; matched = bytearray(held.row_count)")
                self.line(f"index = {index('held')}")
            elif not (join.wanted_keys or join.is_applied):
                # A join in a correlated subquery runs many times, often with the same right side.
                is_fixed = free and not free_slots(join.right) and not typed.is_volatile(join.right)
                self.line(f"index = {self.once(index) if is_fixed else index()}")
                if join.kind in ("INNER", "SEMI"):
                    self.line("if not index: return")
            with self._each_batch(self.call(operators.in_growing_batches, batches) if join.wanted_keys else batches):
                if join.wanted_keys:
                    pick = self.bind(itemgetter(*map(left.index, join.left_keys)))
                    self.line(f"{self.name(join.wanted_keys)} = list(set(map({pick}, batch)))")
                    self.line(f"index = {index()}")
                with self._each_row(left):
                    candidates = f"index.get({key}, ())"
                    if join.is_applied:
                        candidates = self.call(chain.from_iterable, self.rows(join.right, held))
                    self._write_matching(join, candidates, right, needed)
            if join.kind == "FULL":
                self.line(f"{self.row(left)} = {self.bind((None,) * len(left))}")
                with self._each_batch("held"), self.block("for match in batch"):
                    self.line("if matched[match[-1]]: continue")
                    self.line(f"{self.row(right)} = match")
                    self._emit(needed, multiplies=False)
        return call

    def _write_matching(self, join: physical.HashJoin, candidates: str, right: Layout, needed: list[Slot]) -> None:
        """Write what becomes of one left row."""
        if join.conditions:  # Others get to run as rows are emitted, but here many may be tried and none emitted.
            self.line(f"candidates = {candidates}")
            self.line("if type(candidates) is list: x.spend(len(candidates))")
            candidates = "candidates"
        if join.kind in ("SEMI", "ANTI"):
            with self.block(f"for {self.row(right)} in {candidates}"):
                self.line(f"if {self.truth(*join.conditions) or True}: break")
            with self.block("else"):
                if join.kind == "ANTI":
                    self._emit(needed, multiplies=False)
                self.line("continue")
            if join.kind == "SEMI":
                self._emit(needed, multiplies=False)
            return
        self._open_matches(candidates, right, join.conditions, join.kind != "INNER")
        self.line(f"out.append({self.row(needed)})")
        self.line(f"if len(out) >= {BATCH_ROWS}: x.spend(len(out)); yield out; out = []")
        if join.kind == "FULL":
            self.body.indent -= 1
            self.line("for match in matches: matched[match[-1]] = True")


def _is_fusible(relation: Relation) -> bool:
    return isinstance(relation, typed.Filter | typed.Compute | typed.Unnest)


def _used_by(relation: Relation) -> list[Slot]:
    return _in_order(own_slots(relation))


def _in_order(slots: Iterable[Slot]) -> list[Slot]:
    return sorted(slots, key=lambda slot: slot.number)


def _available(relation: Relation, slots: Iterable[Slot]) -> list[Slot]:
    local = local_slots(relation)
    return [slot for slot in dict.fromkeys(slots) if slot in local]
