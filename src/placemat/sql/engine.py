"""The SQL engine's front door: text in, a prepared statement out.

    text --syntax--> tree --analysis--> typed tree --planning--> plan --execution--> generated Python

All of that happens once for a statement, and its result is cached. What a product must supply is in `catalog`, and what
it gets back is in `execution.statements`.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument
from placemat.sql.analysis import forms
from placemat.sql.analysis.changes import Analyser, ChangeKind, Placeholder
from placemat.sql.analysis.queries import GroupBy
from placemat.sql.analysis.scope import Scope
from placemat.sql.analysis.sources import Selection
from placemat.sql.analysis.typed import (
    ONE_ROW,
    Given,
    Group,
    Relation,
    Scan,
    Slot,
    Sort,
    Term,
    free_slots,
    map_children,
    rewrite,
    walk,
)
from placemat.sql.catalog import Catalog, Column, Counter, QueryTable, SequenceCatalog, TableReference
from placemat.sql.dialect import Dialect
from placemat.sql.execution.conflicts import Conflict
from placemat.sql.execution.memory import Memory
from placemat.sql.execution.shuffle import Shuffle, order_slots
from placemat.sql.execution.statements import (
    Change,
    OutputColumn,
    Parameter,
    Program,
    Query,
    Returning,
    Scalar,
    ShuffledQuery,
    Statement,
    TableUse,
)
from placemat.sql.execution.views import Aggregate, Grouping, GroupKey, Outline, SortColumn, View
from placemat.sql.planning.explain import PlanNode
from placemat.sql.planning.planner import PASSES, SIMPLIFYING_PASSES, Pass, plan
from placemat.sql.planning.rewrites import Output
from placemat.sql.protos.bundle import Bundle, bundle_of
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_expression, parse_statement
from placemat.sql.syntax.positions import position, with_caret
from placemat.sql.types import INT64, Type
from placemat.sql.values.keys import grouping_key

__all__ = [
    "Aggregate",
    "Change",
    "ChangeKind",
    "Conflict",
    "Engine",
    "GroupKey",
    "Grouping",
    "Memory",
    "Outline",
    "OutputColumn",
    "Parameter",
    "Placeholder",
    "PlanNode",
    "Query",
    "Returning",
    "Scalar",
    "Shuffle",
    "SortColumn",
    "Statement",
    "TableUse",
    "View",
]

# A plan's size follows that of its text, so long statements count for more.
_CHARACTERS_PER_PLAN = 2000
_DEFAULT_MEMORY = Memory()


class Engine:
    """Prepares the statements of one dialect, and keeps the plans that were used last.

    Mistakes in a statement are InvalidArgument, ending in `[at line:column]`. What is not built is Unimplemented.
    With `carets`, `prepare` adds the line and a caret under the place, as Spanner does.
    With `shuffle`, a query's rows come in no order but that of its ORDER BY.
    """

    def __init__(
        self,
        dialect: Dialect,
        clock: Clock,
        *,
        cached_plans: int = 1024,
        passes: Sequence[Pass] = PASSES,
        memory: Memory = _DEFAULT_MEMORY,
        shuffle: Shuffle | None = None,
        carets: bool = False,
    ) -> None:
        self._dialect = dialect
        self._analyser = Analyser
        if dialect is Dialect.POSTGRESQL:
            from placemat.sql.postgres.analyser import PostgresAnalyser  # The other dialects never load it.

            self._analyser = PostgresAnalyser
        self._clock = clock
        self._passes = passes
        self._memory = memory
        self._shuffle = shuffle
        self._carets = carets
        self._cache: OrderedDict[tuple[str, Catalog, bool, Hashable], Query | Change] = OrderedDict()
        self._cache_room = cached_plans

    def prepare(
        self,
        sql: str,
        catalog: Catalog,
        parameter_types: Mapping[str, Type | None] | None = None,
        *,
        infer_missing: bool = False,
    ) -> Query | Change:
        """Plan a statement, or find its plan in the cache: cheap enough to call for every execution.

        Parameter names match without regard to case. A type of None is inferred. A parameter that is not listed is an
        error, unless `infer_missing` (PLAN mode) has it inferred too.
        """
        key = (sql, catalog, infer_missing, frozenset(parameter_types.items()) if parameter_types else None)
        if (statement := self._cache.get(key)) is not None:
            self._cache.move_to_end(key)
            return statement
        analyser = self._analyser(sql, self._dialect, catalog, parameter_types or {}, infer_missing)
        try:
            with _bounded_nesting():
                statement = self._prepare(analyser)
        except InvalidArgument as error:
            raise InvalidArgument(with_caret(error.message, sql) if self._carets else error.message) from None
        # The catalog may have waited, and another call prepared the same statement meanwhile.
        if self._cache.setdefault(key, statement) is statement:
            self._cache_room -= _weight(sql)
        while self._cache_room < 0:
            (evicted, *_), _ = self._cache.popitem(last=False)
            self._cache_room += _weight(evicted)
        return statement

    def prepare_view(self, sql: str, catalog: Catalog) -> View:
        """Analyse the query of a stored view, which has no parameters and must read a table. Not cached."""
        analyser = self._analyser(sql, self._dialect, catalog, {})
        with _bounded_nesting():
            node = analyser.parse_view()
            root, columns = _output(analyser, node, analyser.query(node, None))
            if not analyser.scans:
                raise analyser.error(node, "A view must read a table")
            whole = analyser.scans[0]
            sources = tuple(whole.slots.index(slot) if slot in whole.slots else None for slot in root.slots)
            order = tuple(
                SortColumn(output, item.descending, position(sql, item.at))
                for item, output in zip(node.order_by, analyser.ordered_outputs, strict=False)
            )
            grouping = None
            if analyser.group_by:
                grouping = self._grouping(root, analyser.group_by, analyser)
                root = _group_inputs(analyser.group_by.group, analyser)
            root = plan(_unordered(root), analyser.slots, SIMPLIFYING_PASSES)
            reads = next(
                (term.reads for term in walk(root) if isinstance(term, Scan) and term.table is whole.table), ()
            )
            program = self._compile(rewrite(root, _given_for_scan), analyser)
        return View(whole.table, columns, sources, order, _features(analyser), reads, program, grouping)

    def outline(self, view: QueryTable, catalog: Catalog) -> Outline:
        """Check the query of a view that is not stored, and say what it yields and depends on. Not cached."""
        analyser = self._analyser(view.sql, self._dialect, view.catalog or catalog, {})
        analyser.open_views.append(view.name)
        with _bounded_nesting():
            node = analyser.parse_view()
            _, columns = _output(analyser, node, analyser.query(node, None))
        return Outline(columns, _uses(analyser)[1], tuple(dict.fromkeys(analyser.views)), _features(analyser))

    def prepare_scalar(
        self, sql: str, columns: Sequence[Column], result: Type | None = None, sequences: SequenceCatalog | None = None
    ) -> Scalar:
        """Compile an expression over `columns`, coerced to `result` if that is given. It can read no table."""
        analyser = self._analyser(sql, self._dialect, _NoTables(sequences), {})
        node = parse_expression(sql, self._dialect)
        slots, names = analyser.column_slots(columns)
        with _bounded_nesting():
            value = analyser.expression_for(node, Scope(names), result)
            value = analyser.assign(node, value, result or value.type, "The expression")
            program = self._compile(Output(*analyser.slots.compute(Given(slots), [value])), analyser)
        reads = _positions(slots, free_slots(value))
        return Scalar(program, value.type, reads, _features(analyser), tuple(analyser.sequences))

    def _grouping(self, root: Output, written: GroupBy, analyser: Analyser) -> Grouping:
        group = written.group

        def from_results(term: Term) -> Any:
            return Given((*group.keys, *group.defines)) if term is group else map_children(term, from_results)

        keys = [GroupKey(key.type, output, position(analyser.text, at)) for key, (output, at) in written.keys.items()]
        aggregates = [
            Aggregate(
                call.name,
                tuple(argument.type for argument in call.arguments),
                call.result.type,
                call.modifiers,
                call.accumulator,
                position(analyser.text, at),
            )
            for call, at in zip(group.aggregations, written.call_offsets, strict=True)
        ]
        return Grouping(tuple(keys), tuple(aggregates), self._compile(_unordered(from_results(root)), analyser))

    def _prepare(self, analyser: Analyser) -> Query | Change:
        node = parse_statement(analyser.text, self._dialect)
        if isinstance(node, tree.Query):
            root, columns = _output(analyser, node, analyser.query(node, None))
            for_update = "FOR UPDATE" in analyser.features
            if self._shuffle is None:
                return Query(self._compile(root, analyser), *_uses(analyser), columns, for_update)
            root = Output(root.relation, root.slots + order_slots(root.relation))
            return ShuffledQuery(self._compile(root, analyser), *_uses(analyser), columns, for_update, self._shuffle)
        change = analyser.change(node)
        returning = None
        if node.returning:
            slots, selection = analyser.returning(node.returning, node.table, change.table)
            reads = _positions(slots, free_slots(*[column.value for column in selection.columns]))
            root, columns = _output(analyser, node.returning, selection)
            returning = Returning(self._compile(root, analyser), columns, reads)
        program = self._compile(Output(change.relation, change.outputs), analyser)
        conflict = None
        if change.updated is not None:
            conflict = Conflict(change.updated, [grouping_key(key) or tuple for key in change.outputs[-2].type.parts])
        expected = None
        if isinstance(node, tree.Insert) and node.expected_rows:
            count = analyser.count(node.expected_rows)
            expected = self._compile(Output(*analyser.slots.compute(ONE_ROW, [count])), analyser)
        return Change(
            program, *_uses(analyser), change.kind, change.table, change.assigned, returning, conflict, expected
        )

    def _compile(self, root: Output, analyser: Analyser) -> Program:
        return Program.of(plan(root, analyser.slots, self._passes), self._clock, self._memory)


class _NoTables:
    def __init__(self, sequences: SequenceCatalog | None) -> None:
        self._sequences = sequences

    @property
    def proto_bundle(self) -> Bundle:
        return bundle_of(self._sequences)

    def find_sequence(self, path: tuple[str, ...]) -> Counter | None:
        return self._sequences.find_sequence(path) if self._sequences else None

    def find_table(self, reference: TableReference) -> None:
        return None


@contextmanager
def _bounded_nesting() -> Iterator[None]:
    """The parser bounds the depth of the text, but names can stack one part on another, as a chain of WITH does."""
    try:
        yield
    except RecursionError:
        raise InvalidArgument("The statement is too deeply nested") from None


def _weight(sql: str) -> int:
    return 1 + len(sql) // _CHARACTERS_PER_PLAN


def _output(analyser: Analyser, node: tree.Node, selection: Selection) -> tuple[Output, tuple[OutputColumn, ...]]:
    root = Output(*analyser.computed(node, selection))
    return root, tuple(
        OutputColumn(column.name, slot.type) for column, slot in zip(selection.columns, root.slots, strict=True)
    )


def _uses(analyser: Analyser) -> tuple[tuple[Parameter, ...], tuple[TableUse, ...], bool]:
    parameters = [
        Parameter(use.name, use.type or INT64, use.inferred, use.of_view) for use in analyser.parameters.values()
    ]
    tables = [
        TableUse(
            scan.table, _positions(scan.slots, analyser.named_in_where), _positions(scan.slots, analyser.named), views
        )
        for scan, views in zip(analyser.scans, analyser.views_of_scans, strict=True)
    ]
    return tuple(parameters), tuple(tables), "GET_NEXT_SEQUENCE_VALUE" in analyser.features


def _features(analyser: Analyser) -> dict[str, str]:
    return {feature: position(analyser.text, at) for feature, at in analyser.features.items()}


def _group_inputs(group: Group, analyser: Analyser) -> Output:
    """The rows that feed a grouping, each as its key and the arguments of each aggregate."""
    arguments = forms.together([forms.together(call.arguments) for call in group.aggregations])
    return Output(*analyser.slots.compute(group.input, [forms.together(group.keys), arguments]))


def _positions(slots: Sequence[Slot], chosen: set[Slot]) -> frozenset[int]:
    return frozenset(index for index, slot in enumerate(slots) if slot in chosen)


def _unordered(term: Term) -> Any:
    """Drop the outermost ORDER BY. Those inside expressions decide values, and stay."""
    if isinstance(term, Sort):
        return term.input
    return map_children(term, lambda child: _unordered(child) if isinstance(child, Relation) else child)


def _given_for_scan(term: Term) -> Term:
    return Given(term.slots) if isinstance(term, Scan) else term
