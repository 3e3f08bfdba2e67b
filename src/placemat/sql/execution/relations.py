"""Python for relations: generators of batches.

Filters, computations, UNNEST and DISTINCT are fused into the loop of whatever consumes them, so a row lives in local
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

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from placemat.sql.analysis import typed
from placemat.sql.analysis.typed import Relation, Slot, free_slots, local_slots, own_slots
from placemat.sql.catalog import KeyRange
from placemat.sql.execution import memory, operators
from placemat.sql.execution.aggregates import orderings, with_modifiers
from placemat.sql.execution.expressions import ExpressionWriter
from placemat.sql.execution.operators import BATCH_ROWS
from placemat.sql.execution.windows import window_operator
from placemat.sql.execution.writer import tuple_of
from placemat.sql.planning import physical
from placemat.sql.planning.explain import Tallies, Tally
from placemat.sql.planning.ranges import range_builder
from placemat.sql.types import struct_of
from placemat.sql.values.keys import grouping_key

Layout = Sequence[Slot | None]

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
            with self._each_batch(batches), self.block(f"for {self.row(layout)} in batch"):
                self._write_steps(steps)
                self._emit(slots, multiplies=any(isinstance(step, typed.Unnest) for step, _ in steps))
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
            if isinstance(relation, typed.Group):
                self.line(f"{steps[0][1]} = set()")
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
                case typed.Group():
                    self.line(f"if (key := {self._grouping_key(step.keys)}) in {state}: continue")
                    self.line(f"{state}.add(key)")
                    self._check_memory(state, "key", "DISTINCT")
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

    def _check_memory(self, entries: str, sample: str, operation: str) -> None:
        check = self.call(memory.check_entries, entries, sample, self.bind(operation))
        self.line(f"if not len({entries}) % {memory.SAMPLE_EVERY}: {check}")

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
                slots = dict(zip(relation.reads, relation.slots, strict=True))
                return self._scan(relation), [slots.get(read) for read in relation.path.layout or relation.reads]
            case typed.Values():
                rows = ", ".join(map(self._values_row, relation.rows))
                return f"[[{rows}]]", relation.slots
            case typed.Given():
                return "x.given", relation.slots
            case typed.CommonScan(table=table):
                if table not in self._common_tables:
                    self._common_tables[table] = self.once(lambda: self._collect(table.relation, table.slots))
                return self.call(operators.in_batches, self._common_tables[table]), relation.slots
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
                return self.call(operators.sort, self.rows(relation.input, layout), order, keep), layout
            case physical.Probe():
                layout = [*relation.keys, *(slot for slot in needed if slot not in relation.keys)]
                index = self.once(lambda: self._index(self._collect(relation.input, layout), relation.keys))
                found = f"{index}.get({self._key(map(self.value, relation.values))}, ())"
                return self.call(operators.in_batches, found), layout
            case physical.HashJoin():
                return self._join(relation, needed), needed
            case typed.Window():
                layout = _available(relation.input, [*needed, *_used_by(relation)])
                batches = self.call(window_operator(relation, layout), "x", self.rows(relation.input, layout))
                return batches, (*layout, *relation.defines)
        assert isinstance(relation, typed.Group)
        return self._aggregate(relation), (*relation.keys, *relation.defines)

    def _values_row(self, row: Sequence[typed.Expr]) -> str:
        constants = tuple([value.value for value in row if isinstance(value, typed.Constant)])
        return self.bind(constants) if len(constants) == len(row) else tuple_of(map(self.value, row))

    def _collect(self, relation: Relation, slots: Sequence[Slot]) -> str:
        return self.call(memory.hold, self.rows(relation, slots), self.bind("A join or WITH"))

    def _index(self, rows: str, keys: Sequence[Slot]) -> str:
        return self.call(operators.index_rows, rows, str(len(keys)))

    def _scan(self, scan: physical.PathScan) -> str:
        ranges = self.temporary()
        if scan.seek is None:
            self.line(f"{ranges} = [{self.bind(KeyRange())}]")
        else:
            build = range_builder(scan.seek, scan.path.key, scan.table.columns)
            self.line(
                f"{ranges} = {self.call(build, *[self.value(test.value) for test in physical.tests_in(scan.seek)])}"
            )
        hint = self.value(scan.rows_hint) if scan.rows_hint else "None"
        late = [self.value(scan.arguments)] if scan.arguments else []
        return f"({self.call(scan.path.scan, 'x.context', ranges, str(scan.reverse), hint, *late)} if {ranges} else ())"

    def _set_operation(self, operation: typed.SetOperation) -> str:
        with self.function(free_slots(operation)) as call:
            first, *others = map(self.rows, operation.operands, operation.columns)
            if operation.operator == "UNION":
                for batches in (first, *others):
                    self.line(f"yield from {batches}")
                return call
            row_type = self.bind(struct_of(("", slot.type) for slot in operation.slots))
            intersect = str(operation.operator == "INTERSECT")
            self.line(f"rows = {first}")
            for other in others:
                kept = self.call(operators.intersect_or_except, "rows", other, row_type, intersect)
                self.line(f"rows = [{self.call(memory.hold, kept, self.bind(operation.operator))}]")
            self.line(f"yield from {self.call(operators.in_batches, 'rows[0]')}")
        return call

    def _aggregate(self, group: typed.Group) -> str:
        """A group is a list: its keys, and then the state of each aggregate."""
        calls = [with_modifiers(call) for call in group.aggregations]
        keys = [self.name(key) for key in group.keys]
        fresh = f"[{', '.join(keys + [self.call(accumulator.start) for accumulator, _ in calls])}]"
        with self.function(free_slots(group)) as call:
            self.line("groups = {}" if keys else f"groups = {{(): (group := {fresh})}}")
            steps, batches, layout = self._pipeline(group.input, _used_by(group))
            with self.block(f"for batch in {batches}"), self.block(f"for {self.row(layout)} in batch"):
                self._write_steps(steps)
                if keys:
                    self.line(f"group = groups.get(key := {self._grouping_key(group.keys)})")
                    with self.block("if group is None"):
                        self.line(f"group = groups[key] = {fresh}")
                        self._check_memory("groups", "group", "GROUP BY")
                for position, (accumulator, slots) in enumerate(calls, len(keys)):
                    arguments = [f"group[{position}]", *map(self.name, slots)]
                    template = accumulator.template
                    update = template.format(*arguments) if template else self.call(accumulator.step, *arguments)
                    guard = f"if {arguments[1]} is not None: " if accumulator.skips_nulls else ""
                    self.line(f"{guard}{arguments[0]} = {update}")
            results = [f"group[{position}]" for position in range(len(keys) + len(calls))]
            results[len(keys) :] = map(
                self.call, [accumulator.finish for accumulator, _ in calls], results[len(keys) :]
            )
            self.line(
                f"yield from {self.call(operators.in_batches, f'{tuple_of(results)} for group in groups.values()')}"
            )
        return call

    def _join(self, join: physical.HashJoin, needed: list[Slot]) -> str:
        used = [*needed, *_used_by(join)]
        right = [*join.right_keys, *(slot for slot in _available(join.right, used) if slot not in join.right_keys)]
        key = self._key(map(self.name, join.left_keys))
        with self.function(free_slots(join)) as call:
            batches, left = self._source(join.left, _available(join.left, used))
            hold = f"held = {self._collect(join.right, right)}; index = {self._index('held', join.right_keys)}"
            if join.kind == "FULL":
                self.line("matched = set()")
            if not join.wanted_keys:
                self.line(hold)
            with self._each_batch(batches):
                if join.wanted_keys:
                    self.line(f"{self.name(join.wanted_keys)} = list({{{key} for {self.row(left)} in batch}})")
                    self.line(hold)
                with self.block(f"for {self.row(left)} in batch"):
                    self.line(f"candidates = index.get({key}, ())")
                    self.line("if len(candidates) > 1: x.spend(len(candidates))")
                    self._open_matches("candidates", right, join.conditions, join.kind != "INNER")
                    self._emit(needed, multiplies=True)
                    if join.kind == "FULL":
                        self.body.indent -= 1
                        self.line("matched.update(map(id, matches))")
            if join.kind == "FULL":
                self.line(f"{self.row(left)} = {self.bind((None,) * len(left))}")
                unmatched = self.call(operators.in_batches, "row for row in held if id(row) not in matched")
                with self._each_batch(unmatched), self.block(f"for {self.row(right)} in batch"):
                    self._emit(needed, multiplies=False)
        return call


def _is_fusible(relation: Relation) -> bool:
    if isinstance(relation, typed.Group):
        return relation.is_distinct
    return isinstance(relation, typed.Filter | typed.Compute | typed.Unnest)


def _used_by(relation: Relation) -> list[Slot]:
    return sorted(own_slots(relation), key=lambda slot: slot.number)


def _available(relation: Relation, slots: Iterable[Slot]) -> list[Slot]:
    local = local_slots(relation)
    return [slot for slot in dict.fromkeys(slots) if slot in local]
