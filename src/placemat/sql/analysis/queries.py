"""Queries.

A SELECT becomes a stack of relations, of which any but the first may be missing:

    FROM > WHERE > grouping > HAVING > windows > DISTINCT > ORDER BY > LIMIT > the select list

The select list, HAVING and ORDER BY are first analysed over the rows of FROM, with each aggregate call set aside and
replaced by the slot of its result. If the query turns out to be grouped, each part of them that equals a key is then
replaced by the key's slot. Any column of FROM that is still in sight is the user's mistake.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.base import describe
from placemat.sql.analysis.scope import Aggregates, Name, Range, Scope, alias_of, find_column
from placemat.sql.analysis.sources import Selection, SourceAnalyser, Sourced
from placemat.sql.analysis.typed import (
    ONE_ROW,
    TRUE,
    CommonTable,
    Compute,
    Constant,
    Expr,
    Group,
    Limit,
    Relation,
    SetOperation,
    Slot,
    Sort,
    Subquery,
    Term,
    conjuncts,
    filtered,
    free_slots,
    is_volatile,
    local_slots,
    map_children,
)
from placemat.sql.functions.coercion import supertype
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, INT64, Kind, array_of

_MAX_NESTED_SELECTS = 60


class GroupBy(Struct, frozen=True):
    """How a grouping was written."""

    group: Group
    keys: dict[Slot, tuple[int | None, int]]
    """Where each is in the select list, and in the text."""
    call_offsets: Sequence[int]


class QueryAnalyser(SourceAnalyser):
    _enclosing_selects = 0
    group_by: GroupBy | None = None
    """Of the outermost SELECT."""
    ordered_outputs: Sequence[int | None] = ()
    """For the ORDER BY analysed last, which is the outermost, where each key is in the select list."""

    def statement_hints(self, hints: Sequence[tree.Hint]) -> None:
        known = self.hints(hints)
        self.locks_rows |= known.get("lock_scanned_ranges") == "EXCLUSIVE"
        self.keeps_join_order |= known.get("force_join_order") == "TRUE"
        self.join_method = known.get("join_method", self.join_method)

    def query(self, node: tree.Query, outer: Scope | None) -> Selection:
        self.statement_hints(node.hints)
        enclosing = self.common_tables, self.locks_rows
        if node.for_update:
            self.note(node, "FOR UPDATE")
            self.locks_rows = True
        self._with_clause(node.ctes)
        if isinstance(node.body, tree.Select):
            selection = self._select(node.body, node.order_by, outer)
        else:
            selection = self._order_result(node, self.body(node.body, outer), outer)
        self.common_tables, self.locks_rows = enclosing
        return replace(selection, relation=self.limited(selection.relation, node)) if node.limit else selection

    def limited(self, relation: Relation, node: tree.Query) -> Relation:
        self.note(node.limit or node, "LIMIT")
        counts = [self.count(count) for count in (node.limit, node.offset) if count]
        return Limit(relation, forms.row_count(*counts), counts[1] if node.offset else None)

    @abstractmethod
    def pipeline(self, node: tree.Pipeline, outer: Scope | None) -> Selection: ...

    def body(self, node: tree.QueryBody, outer: Scope | None) -> Selection:
        match node:
            case tree.Select():
                return self._select(node, (), outer)
            case tree.Query():
                return self.query(node, outer)
            case tree.Pipeline():
                return self.pipeline(node, outer)
            case tree.PipeInput():
                return self.piped.selection()
        return self._set_operation(node, outer)

    def _with_clause(self, entries: Sequence[tree.CommonTable]) -> None:
        self.common_tables = dict(self.common_tables)
        seen = set()
        for entry in entries:
            self.note(entry, "WITH")
            if entry.name.lower() in seen:
                raise self.error(entry, f"Duplicate alias {entry.name} for WITH subquery")
            seen.add(entry.name.lower())
            selection = self.query(entry.query, None)
            relation, slots = self.computed(entry, selection)
            table = CommonTable(entry.name, relation, tuple(dict.fromkeys(slots)))
            self.common_tables[entry.name.lower()] = table, _with_values(selection, relation, slots)

    def subquery(self, node: tree.Subquery | tree.InQuery, scope: Scope) -> Expr:
        self.note(node, "expression subquery")
        self.note(node, "subquery")
        self.hints(node.hints)
        selection = self.query(node.query, scope)
        kind = node.kind if isinstance(node, tree.Subquery) else "IN"
        if kind == "EXISTS":
            return Subquery(BOOL, kind, Limit(selection.relation, Constant(INT64, 1)), ())
        if len(selection.columns) != 1:
            raise self.error(node, f"{kind} subquery cannot have more than one column, unless using SELECT AS STRUCT")
        value = selection.columns[0].value
        if isinstance(node, tree.InQuery):
            operand, value = self.unify(node, [self.expression(node.operand, scope), value], "IN")
            rows = self.slots.compute(selection.relation, [value])
            return self.search(node, operand, Subquery(array_of(value.type), "ARRAY", *rows))
        relation, slots = self.computed(node, selection)
        return Subquery(
            self.array_type(node, slots[0].type) if kind == "ARRAY" else slots[0].type, kind, relation, slots
        )

    # SELECT

    def _select(self, node: tree.Select, order_by: Sequence[tree.OrderItem], outer: Scope | None) -> Selection:
        self.hints(node.hints)
        if self._enclosing_selects > _MAX_NESTED_SELECTS:
            raise self.error(node, f"Number of nested subqueries exceeds the limit of {_MAX_NESTED_SELECTS}")
        windows = self.named_windows(node.windows)
        self._enclosing_selects += 1
        source = self.source(node.source, outer) if node.source else Sourced(ONE_ROW)
        relation = self.where(node.where, source, outer) if node.where else source.relation
        aggregates = Aggregates(source.scope(outer, "the arguments of another"))
        scope = aggregates.scope.within("the select list", aggregates, windows)
        columns, items = self.select_list(node.items, scope.within("pipe SELECT") if node.pipe == "SELECT" else scope)
        if node.pipe == "AGGREGATE":
            results = {call.result for call in aggregates.calls}
            for item, column in list(zip(items, columns, strict=True))[len(node.group_by) :]:
                if results.isdisjoint(free_slots(column.value)):
                    raise self.error(item, "Each expression of pipe AGGREGATE must include an aggregate function")
        seen_by = partial(self.with_aliases, scope, columns)
        keys = [self.key(key, columns, seen_by("GROUP BY", key).within("GROUP BY")) for key in node.group_by]
        having: Expr = TRUE
        if node.having:
            having = self.condition(node.having, seen_by("HAVING", node.having).within("HAVING", aggregates))
        order = [
            self.key(key, columns, seen_by("ORDER BY", key).within("ORDER BY", aggregates, windows))
            for key in (item.expression for item in order_by)
        ]
        values = [column.value for column in columns]
        self._enclosing_selects -= 1
        for written, value in (
            *zip(node.group_by, keys, strict=True),
            (node.having or node, having),
            *windows.inputs.values(),
        ):
            self.refuse_windows(written, value, windows, "GROUP BY, HAVING or the arguments of another")
        if keys or aggregates.calls:
            relation, regroup = self._group(node, relation, keys, aggregates, columns)
            values = [regroup.apply(*pair, "SELECT list") for pair in zip(items, values, strict=True)]
            order = [regroup.apply(*pair, "ORDER BY") for pair in zip(order_by, order, strict=True)]
            for slot, (written, value) in windows.inputs.items():
                windows.inputs[slot] = written, regroup.apply(written, value, "Window")
            if node.having:
                self.note(node.having, "HAVING")
                relation = filtered(relation, conjuncts(regroup.apply(node.having, having, "HAVING")))
        elif node.having:
            raise self.error(node.having, "The HAVING clause requires GROUP BY or aggregation to be present")
        relation = self.windowed(relation, windows)
        if node.distinct:
            self.note(node, "DISTINCT")
            values = [self.settle(*pair) for pair in zip(items, values, strict=True)]
            regroup = _Regrouping(self, relation, values, items, "not visible after SELECT DISTINCT")
            relation, values = Group(regroup.relation, regroup.keys), list(regroup.slots)
            order = [regroup.apply(*pair, "ORDER BY") for pair in zip(order_by, order, strict=True)]
        selection = self._sort(_with_values(Selection(relation, columns), relation, values), order_by, order)
        return self._shape(node, selection) if node.shape else selection

    def with_aliases(self, scope: Scope, columns: Sequence[Name], clause: str, node: tree.Expression) -> Scope:
        """Return the names that an item of a later clause sees, which may include those of the select list.

        Only as a whole key of GROUP BY can a name be an alias: in `LOWER(a) AS a ... GROUP BY LOWER(a)` it is not.
        """
        return scope.with_names(columns) if clause != "GROUP BY" or is_name(node) else scope

    def select_list(self, items: Sequence[tree.SelectItem], scope: Scope) -> tuple[list[Name], list[tree.Node]]:
        """Return the columns, and for each the item that made it."""
        columns: list[Name] = []
        origins: list[tree.Node] = []
        for item in items:
            if isinstance(item, tree.Star):
                columns += self._star(item, scope)
            else:
                columns.append(Name(alias_of(item), self.expression(item.expression, scope)))
            origins += [item] * (len(columns) - len(origins))
        return columns, origins

    def _star(self, node: tree.Star, scope: Scope) -> list[Name]:
        self.note(node, "SELECT *")
        columns = [column for column in self.expand(node, scope) if not column.hidden]
        for excepted in node.excepted:
            kept = [column for column in columns if column.name.lower() != excepted.name.lower()]
            if len(kept) == len(columns):
                raise self.error(excepted, f"Column {excepted.name} in SELECT * EXCEPT list does not exist")
            columns = kept
        for item in node.replaced:
            column = self.located(item, find_column, columns, alias_of(item))
            if column is None:
                raise self.error(item, f"Column {alias_of(item)} in SELECT * REPLACE list does not exist")
            columns[columns.index(column)] = Name(column.name, self.expression(item.expression, scope))
        if not columns:
            raise self.error(node, "SELECT * would expand to no columns")
        self.named |= free_slots(*[column.value for column in columns])
        return columns

    def expand(self, node: tree.Star, scope: Scope) -> Sequence[Name]:
        operand = node.operand
        if operand is None:
            return scope.columns
        found = self.path(operand, scope) if isinstance(operand, tree.Path) else self.settled(operand, scope)
        if isinstance(found, Range):
            if found.value is None:
                return found.columns
            found = found.value
        if found.type.kind not in (Kind.STRUCT, Kind.PROTO):
            raise self.error(node, f"Dot-star is not supported for type {found.type}")
        return self.fields(found)

    def key(self, node: tree.Expression, columns: Sequence[Name], scope: Scope) -> Expr:
        """Analyse an item of GROUP BY or ORDER BY, where an integer counts columns."""
        if isinstance(node, tree.Collate):
            return self.collated(node, self.key(node.operand, columns, scope))
        if not (isinstance(node, tree.Literal) and type(node.value) is int):
            return self.expression(node, scope)
        if not 1 <= node.value <= len(columns):
            raise self.error(node, f"{scope.clause} column number {node.value} is not between 1 and {len(columns)}")
        return columns[node.value - 1].value

    def _group(
        self,
        node: tree.Select,
        relation: Relation,
        keys: Sequence[Expr],
        aggregates: Aggregates,
        columns: Sequence[Name],
    ) -> tuple[Relation, "_Regrouping"]:
        results = {call.result for call in aggregates.calls}
        for written, key in zip(node.group_by, keys, strict=True):
            self.note(written, "GROUP BY")
            if results & free_slots(key):
                raise self.error(written, "Aggregate functions are not allowed in GROUP BY")
        regroup = _Regrouping(self, relation, keys, node.group_by, "neither grouped nor aggregated")
        relation = regroup.relation
        if aggregates.inputs:
            relation = Compute(relation, tuple(aggregates.inputs), tuple(aggregates.inputs.values()))
        group = Group(relation, regroup.keys, tuple(aggregates.calls))
        if self._enclosing_selects:
            self.note(node, "nested grouping")
        else:
            self.group_by = GroupBy(group, {}, aggregates.offsets)
            for slot, written, key in zip(regroup.slots, node.group_by, keys, strict=True):
                self.group_by.keys.setdefault(slot, (_output_of(written, key, columns), written.at))
        return group, regroup

    def _sort(self, selection: Selection, items: Sequence[tree.OrderItem], keys: Sequence[Expr]) -> Selection:
        values = [column.value for column in selection.columns]
        self.ordered_outputs = [
            _output_of(item.expression, key, selection.columns) for item, key in zip(items, keys, strict=True)
        ]
        if not items:
            return selection
        if self._enclosing_selects:
            self.note(items[0], "nested ORDER BY")
        relation, slots = self.slots.compute(selection.relation, map(self.settle, items, keys))
        for output, slot in zip(self.ordered_outputs, slots, strict=True):
            if output is not None:
                values[output] = slot
        return _with_values(selection, Sort(relation, tuple(map(self.sort_key, items, slots))), values)

    def _shape(self, node: tree.Select, selection: Selection) -> Selection:
        values = [column.value for column in selection.columns]
        if node.shape == "STRUCT":
            values = [forms.struct([column.name for column in selection.columns], values)]
        elif isinstance(node.shape, tree.NamedType):
            edits = [(node, [column.name], column.value) for column in selection.columns]
            values = [self.message(node.shape, self.type_named(node.shape), edits, Scope())]
        elif len(values) != 1:
            raise self.error(node, "SELECT AS VALUE must have exactly one column")
        return Selection(selection.relation, [Name("", values[0])], is_value=True)

    # Set operations

    def _order_result(self, node: tree.Query, selection: Selection, outer: Scope | None) -> Selection:
        if not node.order_by:
            return selection
        selection = _with_values(selection, *self.computed(node, selection))
        first = selection.columns[0].value
        scope = Scope(self.fields(first) if selection.is_value else selection.columns, {}, outer, clause="ORDER BY")
        keys = [self.key(item.expression, selection.columns, scope) for item in node.order_by]
        return self._sort(selection, node.order_by, keys)

    def _set_operation(self, node: tree.SetOperation, outer: Scope | None) -> Selection:
        self.note(node, "set operation")
        self.hints(node.hints)
        name = f"{node.operator} {'DISTINCT' if node.distinct else 'ALL'}"
        selections = [self.body(operand, outer) for operand in node.operands]
        first = selections[0]
        for operand, selection in zip(node.operands, selections, strict=True):
            if len(selection.columns) != len(first.columns):
                counts = f"{len(first.columns)} and {len(selection.columns)}"
                raise self.error(operand, f"Queries in {name} have mismatched column count: {counts}")
        slots = []
        for position, column in enumerate(first.columns):
            values = [selection.columns[position].value for selection in selections]
            common = supertype([describe(value) for value in values], self.dialect)
            if common is None:
                types = ", ".join(dict.fromkeys(str(value.type) for value in values))
                raise self.error(node, f"Column {position + 1} in {name} has incompatible types: {types}")
            if name != "UNION ALL" and not common.is_groupable:
                raise self.error(node, f"Column {position + 1} in {name} has type {common}, which cannot be compared")
            slots.append(self.slots.new(common, column.name))
        operands = []
        columns = []
        for operand, selection in zip(node.operands, selections, strict=True):
            values = [
                self.convert(operand, c.value, slot.type) for c, slot in zip(selection.columns, slots, strict=True)
            ]
            relation, computed = self.slots.compute(selection.relation, values)
            operands.append(relation)
            columns.append(computed)
        if node.distinct and node.operator != "UNION":
            operands[0] = Group(operands[0], tuple(dict.fromkeys(columns[0])))
        relation = SetOperation(tuple(slots), node.operator, tuple(operands), tuple(columns))
        return _with_values(first, Group(relation, tuple(slots)) if name == "UNION DISTINCT" else relation, slots)


class _Regrouping:
    """Computes the keys of a grouping, and restates expressions over its rows in terms of those keys."""

    def __init__(
        self, analyser: QueryAnalyser, rows: Relation, keys: Sequence[Expr], nodes: Sequence[tree.Node], fault: str
    ) -> None:
        settled = [analyser.settle(*pair) for pair in zip(nodes, keys, strict=True)]
        for node, key in zip(nodes, settled, strict=True):
            if not key.type.is_groupable:
                raise analyser.error(node, f"Grouping by expressions of type {key.type} is not allowed")
        firsts = []
        for position, key in enumerate(settled):
            analyser.pace()
            firsts.append(position if is_volatile(key) else settled.index(key))
        distinct = list(dict.fromkeys(firsts))
        self.relation, slots = analyser.slots.compute(rows, [settled[n] for n in distinct])
        self.slots = tuple(map(dict(zip(distinct, slots, strict=True)).__getitem__, firsts))
        self.keys = tuple(dict.fromkeys(self.slots))
        self._analyser = analyser
        self._values = [*keys, *settled]
        self._out_of_sight = local_slots(rows) - set(self.slots)
        self._fault = fault

    def apply(self, node: tree.Node, value: Expr, clause: str) -> Expr:
        restated = self._restate(value)
        assert isinstance(restated, Expr)
        if strays := free_slots(restated) & self._out_of_sight:
            name = min(strays, key=lambda slot: slot.number).name or "an expression"
            raise self._analyser.error(node, f"{clause} expression references {name} which is {self._fault}")
        return restated

    def _restate(self, term: Term) -> Term:
        self._analyser.pace()
        if isinstance(term, Constant):
            return term
        if term in self._values:
            return self.slots[self._values.index(term) % len(self.slots)]
        return term if isinstance(term, Subquery) else map_children(term, self._restate)


def is_name(key: tree.Expression) -> bool:
    return isinstance(key, tree.Path) and len(key.names) == 1


def _output_of(item: tree.Expression, key: Expr, columns: Sequence[Name]) -> int | None:
    """Where a key is selected. Of several equal outputs, it is the one that the item counts to or names."""
    equal = [position for position, column in enumerate(columns) if column.value == key]
    match item:
        case tree.Literal(value=int(number)) if number - 1 in equal:
            return number - 1
        case tree.Path(names=(name,)):
            equal.sort(key=lambda position: columns[position].name.lower() != name.lower())
    return equal[0] if equal else None


def _with_values(selection: Selection, relation: Relation, values: Sequence[Expr | Slot]) -> Selection:
    columns = [Name(column.name, value) for column, value in zip(selection.columns, values, strict=True)]
    return Selection(relation, columns, selection.is_value)
