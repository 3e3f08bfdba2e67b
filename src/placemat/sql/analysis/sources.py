"""FROM: tables, arrays, subqueries and joins."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.analysis import forms, unpack
from placemat.sql.analysis.scope import Name, Range, Scope, fields_of, find_column
from placemat.sql.analysis.typed import (
    ONE_ROW,
    TRUE,
    Call,
    Coalesce,
    CommonScan,
    CommonTable,
    Constant,
    Expr,
    Fence,
    Join,
    Limit,
    Logical,
    Relation,
    Scan,
    Slot,
    Sort,
    SortKey,
    Term,
    Unnest,
    conjuncts,
    filtered,
    free_slots,
    local_slots,
    walk,
)
from placemat.sql.analysis.windows import WindowAnalyser
from placemat.sql.catalog import Catalog, Column, Late, QueryTable, Read, Table, TableReference
from placemat.sql.dialect import Dialect
from placemat.sql.functions.unbuilt import is_unbuilt
from placemat.sql.syntax import tree
from placemat.sql.syntax.parser import parse_statement
from placemat.sql.syntax.positions import error_at
from placemat.sql.table_functions import FunctionCatalog
from placemat.sql.types import BOOL, FLOAT64, INT64, INT64_MAX, Kind, Type

MAX_VIEW_DEPTH = 16
MAX_VIEW_USES = 1000
_MAX_JOINS = 20


class Selection(Struct, frozen=True):
    """An analysed query. Its columns are not computed yet, so whoever takes them may still coerce a literal."""

    relation: Relation
    columns: Sequence[Name]
    is_value: bool = False
    """SELECT AS STRUCT or AS VALUE: the one column is the row."""


class Sourced(Struct, frozen=True):
    """An analysed FROM clause, or part of one."""

    relation: Relation
    columns: Sequence[Name] = ()
    ranges: Mapping[str, Range] = {}
    value: Expr | None = None
    """The row, if it is that of a SELECT AS."""

    def selection(self) -> Selection:
        if self.value:
            return Selection(self.relation, [Name("", self.value)], is_value=True)
        return Selection(self.relation, [column for column in self.columns if not column.hidden])

    def scope(self, outer: Scope | None, clause: str) -> Scope:
        return Scope(self.columns, self.ranges, outer, clause=clause)


class SourceAnalyser(WindowAnalyser):
    def __init__(
        self,
        text: str,
        dialect: Dialect,
        catalog: Catalog,
        parameter_types: Mapping[str, Type | None],
        infer_missing: bool = False,
    ) -> None:
        super().__init__(text, dialect, catalog, parameter_types, infer_missing)
        self.scans: list[Scan] = []
        self.views_of_scans: list[tuple[str, ...]] = []
        self.views: list[str] = []
        self.named_in_where: set[Slot] = set()
        self.common_tables: dict[str, tuple[CommonTable, Selection]] = {}
        self.piped = Sourced(ONE_ROW)
        """The input of the pipe operator that is being analysed, which reads it before anything else."""
        self.locks_rows = False
        self.join_method: str | None = None
        self.keeps_join_order = False
        self._joins = 0

    @abstractmethod
    def query(self, node: tree.Query, outer: Scope | None) -> Selection: ...

    def computed(self, node: tree.Node, selection: Selection) -> tuple[Relation, tuple[Slot, ...]]:
        return self.slots.compute(selection.relation, [self.settle(node, column.value) for column in selection.columns])

    def where(self, node: tree.Expression, source: Sourced, outer: Scope | None) -> Relation:
        condition = self.condition(node, source.scope(outer, "WHERE clause"))
        self.named_in_where |= free_slots(condition)
        return filtered(source.relation, conjuncts(condition))

    def source(self, node: tree.Source, outer: Scope | None) -> Sourced:
        if array := self.as_array(node, Scope(outer=outer)):
            return self._unnest(array, Sourced(ONE_ROW), outer)
        match node:
            case tree.Table(path=(name,)) if name.lower() in self.common_tables and not node.arguments:
                return self._common_table(node, *self.common_tables[name.lower()])
            case tree.Table():
                return self.table(node)
            case tree.PipeInput():
                return self.piped
            case tree.Join():
                return self._join(node, outer)
            case tree.DerivedTable():
                self.note(node, "subquery")
                return self.derived(node, self.query(node.query, outer), node.alias)
            case tree.TableFunction(name="UNPACK") if self.dialect is Dialect.BIGTABLE:
                return self._unpack(node)
            case tree.TableFunction():
                return self._table_function(node)
        assert isinstance(node, tree.Sample)
        return self._sample(node, self.source(node.source, outer))

    def derived(self, node: tree.Node, selection: Selection, alias: str | None) -> Sourced:
        return self._derived(*self.computed(node, selection), selection, alias)

    def _derived(self, relation: Relation, slots: Sequence[Slot], selection: Selection, alias: str | None) -> Sourced:
        if selection.is_value:
            rows = self.value_range(alias, slots[0])
        else:
            rows = Range([Name(column.name, slot) for column, slot in zip(selection.columns, slots, strict=True)])
        return Sourced(relation, rows.columns, {alias.lower(): rows} if alias else {}, rows.value)

    def _sample(self, node: tree.Sample, source: Sourced) -> Sourced:
        self.note(node, "TABLESAMPLE")
        is_share = node.method == "BERNOULLI"
        if is_share != (node.unit == "PERCENT"):
            raise self.error(node.size, f"Sampling method {node.method} does not take a size in {node.unit}")
        size = self.expression(node.size, Scope(clause="TABLESAMPLE"))
        size = self.coerce(node.size, size, FLOAT64 if is_share else INT64, "The size of a TABLESAMPLE")
        most = 100 if is_share else INT64_MAX
        if not forms.is_known(size) or (
            isinstance(size, Constant) and (size.value is None or not 0 <= size.value <= most)
        ):
            raise self.error(node.size, f"The size of a TABLESAMPLE must be a literal or parameter from 0 to {most}")
        if is_share:
            return replace(source, relation=filtered(source.relation, [forms.sampled(size)]))
        relation, (ticket,) = self.slots.compute(source.relation, [forms.chance()])
        return replace(source, relation=Limit(Sort(relation, (SortKey(ticket, False, True),)), forms.row_count(size)))

    # Tables

    def table(self, node: tree.Table, *, written: bool = False) -> Sourced:
        if node.offset_alias:
            raise self.error(node, "WITH OFFSET can only be used with array scans")
        arguments, types, late = self._table_arguments(node)
        reference = TableReference(node.path, arguments, self.split_hints(node.hints)[1], written, types)
        table = self.located(node, self.catalog.find_table, reference)
        if table is None:
            raise self.error(node, f"Table not found: {'.'.join(node.path)}")
        if isinstance(table, QueryTable):
            if written or arguments:
                raise self.error(
                    node, f"The view {table.name} {'cannot be written' if written else 'takes no arguments'}"
                )
            self.note(node, "view")
            return self._view(node, table)
        return self._scan(table, node.alias or node.path[-1], written or self.locks_rows, late)

    def _scan(self, table: Table, alias: str | None, for_update: bool, arguments: Expr | None) -> Sourced:
        slots, columns = self.column_slots(table.columns)
        scan = Scan(slots, tuple(map(Read, range(len(slots)))), table, for_update, arguments)
        self.scans.append(scan)
        self.views_of_scans.append(tuple(self.open_views))
        return Sourced(scan, columns, {alias.lower(): Range(columns)} if alias else {})

    def _table_function(self, node: tree.TableFunction) -> Sourced:
        self.hints(node.hints)
        self.note(node, "table function")
        catalog, name = self.catalog, node.name
        function = None
        if isinstance(catalog, FunctionCatalog):
            function = self.located(node, catalog.find_table_function, name)
        if function is None:
            if is_unbuilt(name, self.dialect):
                raise self.unimplemented(node, f"The table function {name}")
            if self.dialect is Dialect.BIGTABLE and node.arguments:
                raise self.error(node.arguments[0], "A table's arguments must be named, as in with_history => TRUE")
            raise self.error(node, f"Table-valued function not found: {name}")
        names = [parameter.name for parameter in function.parameters]
        if len(node.arguments) > len(names):
            raise self.error(node.arguments[len(names)], f"{name} takes at most {len(names)} arguments")
        given = dict(zip(names, node.arguments, strict=False))
        for argument in node.named:
            key = argument.name.lower()
            if key in given or key not in names:
                fault = "is given twice" if key in given else f"is not a parameter of {name}"
                raise self.error(argument, f"The argument {argument.name} {fault}")
            given[key] = argument.value
        values: dict[str, Expr] = {}
        for parameter in function.parameters:
            if written := given.get(parameter.name):
                value = self.expression(written, Scope(clause="the arguments of a table function"))
                values[parameter.name] = self.coerce(written, value, parameter.type, f"The argument {parameter.name}")
            elif parameter.optional:
                values[parameter.name] = Constant(parameter.type, None)
            else:
                raise self.error(node, f"The call of {name} lacks the argument {parameter.name}")
        return self._scan(function.table, node.alias, False, forms.by_name(values))

    def _view(self, node: tree.Table, view: QueryTable) -> Sourced:
        if view.name in self.open_views:
            raise self.error(node, f"The view {view.name} depends on itself")
        if len(self.open_views) == MAX_VIEW_DEPTH or len(self.views) == MAX_VIEW_USES:
            limits = f"nested {MAX_VIEW_DEPTH} deep, and used {MAX_VIEW_USES} times in a statement"
            raise self.error(node, f"Views may be {limits}")
        self.views.append(view.name)
        enclosing = self.text, self.catalog, self.features, self.common_tables
        self.text, self.catalog, self.features, self.common_tables = view.sql, view.catalog or self.catalog, {}, {}
        try:
            query = self.parse_view()
            self.open_views.append(view.name)
            selection = self.query(query, None)
            relation, slots = self.computed(query, selection)
        except (InvalidArgument, Unimplemented) as error:
            raise error_at(enclosing[0], node.at, f"In view {view.name}: ({error.message})", type(error)) from None
        self.open_views.pop()
        self.text, self.catalog, self.features, self.common_tables = enclosing
        return self._derived(
            Fence(relation) if view.catalog else relation, slots, selection, node.alias or node.path[-1]
        )

    def parse_view(self) -> tree.Query:
        node = parse_statement(self.text, self.dialect)
        if not isinstance(node, tree.Query):
            raise self.error(node, "A view must be defined by a query")
        return node

    def column_slots(self, columns: Sequence[Column]) -> tuple[tuple[Slot, ...], list[Name]]:
        slots = tuple([self.slots.new(column.type, column.name) for column in columns])
        return slots, [Name(column.name, slot, column.hidden) for column, slot in zip(columns, slots, strict=True)]

    def _table_arguments(self, node: tree.Table) -> tuple[dict[str, Any], dict[str, Type], Expr | None]:
        """Return what the catalog is told, and an expression for the values that are late."""
        arguments: dict[str, Any] = {}
        types: dict[str, Type] = {}
        late: dict[str, Expr] = {}
        for argument in node.arguments:
            name = argument.name.lower()
            if name in arguments:
                raise self.error(node, "A table argument is given twice")
            value = self.settled(argument.value, Scope(clause="a table argument"))
            types[name] = value.type
            if not all(map(_is_constant, walk(value))):
                arguments[name], late[name] = Late(value.type), value
                continue
            try:
                arguments[name] = _evaluate(value)
            except OutOfRange as error:
                raise self.error(argument, error.message) from None
        return arguments, types, forms.by_name(late) if late else None

    def _unpack(self, node: tree.TableFunction) -> Sourced:
        self.hints(node.hints)
        self.note(node, "UNPACK")
        query = node.arguments[0] if len(node.arguments) == 1 and not node.named else None
        if not isinstance(query, tree.Subquery) or query.kind != "SCALAR":
            raise self.error(node, "UNPACK takes one argument: a query in parentheses")
        selection = self.query(query.query, None)
        relation, slots = self.computed(node, selection)
        histories = [slot for slot in dict.fromkeys(slots) if unpack.unpacked_type(slot.type)]
        if not histories:
            raise self.error(node, "The query of UNPACK must select a column of a table read with_history => TRUE")
        names = [column.name for column in selection.columns]
        if "_timestamp" in map(str.lower, names):
            raise self.error(node, "The query of UNPACK cannot select a column named _timestamp")
        array = unpack.moments(histories)
        moment = self.slots.new(array.type.element, "moment")
        fields = [field.value for field in fields_of(moment)]
        relation, (*values, timestamp) = self.slots.compute(Unnest(relation, array, moment), fields)
        unpacked = dict(zip(histories, values, strict=True))
        columns = [*map(Name, names, [unpacked.get(slot, slot) for slot in slots]), Name("_timestamp", timestamp)]
        return Sourced(relation, columns, {node.alias.lower(): Range(columns)} if node.alias else {})

    def _common_table(self, node: tree.Table, table: CommonTable, selection: Selection) -> Sourced:
        self.hints(node.hints)
        table.references += 1
        own = {slot: slot if table.references == 1 else self.slots.new(slot.type, slot.name) for slot in table.slots}
        slots = [own[column.value] for column in selection.columns if isinstance(column.value, Slot)]
        return self._derived(CommonScan(tuple(own.values()), table), slots, selection, node.alias or node.path[0])

    # Arrays

    def as_array(self, node: tree.Source, scope: Scope) -> tree.Unnest | None:
        """`FROM t, t.tags` is short for `UNNEST(t.tags) AS tags`."""
        if isinstance(node, tree.Table) and len(node.path) > 1 and self.located(node, scope.find, node.path[0]):
            alias = node.alias or node.path[-1]
            return tree.Unnest(node.at, tree.Path(node.at, node.path), alias, node.offset_alias, node.hints)
        return node if isinstance(node, tree.Unnest) else None

    def _unnest(self, node: tree.Unnest, left: Sourced, outer: Scope | None, join: tree.Join | None = None) -> Sourced:
        self.hints(node.hints)
        array = self.settled(node.array, left.scope(outer, "UNNEST"))
        if array.type.kind is not Kind.ARRAY:
            raise self.error(node.array, f"Values referenced in UNNEST must be arrays, but this is {array.type}")
        element = self.slots.new(array.type.element, node.alias or "")
        offset = self.slots.new(INT64, node.offset_alias) if node.offset_alias else None
        elements = self.element_range(node, element)
        columns = [*elements.columns, Name(offset.name, offset)] if offset else elements.columns
        right = Sourced(
            Unnest(ONE_ROW, array, element, offset), columns, {node.alias.lower(): elements} if node.alias else {}
        )
        if join is None:
            return right
        if join.kind in ("RIGHT", "FULL"):
            if free_slots(array) & local_slots(left.relation):
                raise self.error(node, f"An array that depends on other tables is not allowed in a {join.kind} JOIN")
            return self._join_tables(join, left, right, outer)
        columns, ranges, condition = self._match(join, left, right, outer)
        if join.kind == "LEFT":
            return Sourced(Unnest(left.relation, array, element, offset, True, condition), columns, ranges)
        return Sourced(filtered(Unnest(left.relation, array, element, offset), conjuncts(condition)), columns, ranges)

    def element_range(self, node: tree.Unnest, element: Slot) -> Range:
        return self.value_range(node.alias, element)

    # Joins

    def _join(self, node: tree.Join, outer: Scope | None) -> Sourced:
        self.hints(node.hints)
        left = self.source(node.left, outer)
        if array := self.as_array(node.right, left.scope(outer, "FROM")):
            return self._unnest(array, left, outer, node)
        return self._join_tables(node, left, self.source(node.right, outer), outer)

    def _join_tables(self, node: tree.Join, left: Sourced, right: Sourced, outer: Scope | None) -> Sourced:
        self.note(node.right, "JOIN")
        self._joins += 1
        if self._joins > _MAX_JOINS:
            raise self.error(node.right, f"Number of joins exceeds the limit of {_MAX_JOINS}")
        if node.kind != "CROSS" and not (node.on or node.using):
            raise self.error(node.right, f"{node.kind} JOIN must have an ON or USING clause")
        columns, ranges, condition = self._match(node, left, right, outer)
        if node.kind == "RIGHT":
            left, right = right, left
        kind = {"CROSS": "INNER", "RIGHT": "LEFT"}.get(node.kind, node.kind)
        hints = self.hints(node.hints)
        method = hints.get("join_method", self.join_method)
        as_written = self.keeps_join_order or hints.get("force_join_order") == "TRUE"
        return Sourced(
            Join(kind, left.relation, right.relation, conjuncts(condition), method, as_written), columns, ranges
        )

    def _match(
        self, node: tree.Join, left: Sourced, right: Sourced, outer: Scope | None
    ) -> tuple[Sequence[Name], Mapping[str, Range], Expr]:
        """Return the names that a join makes visible, and its condition."""
        if repeated := left.ranges.keys() & right.ranges.keys():
            raise self.error(node.right, f"Duplicate table alias {min(repeated)} in the same FROM clause")
        ranges = {**left.ranges, **right.ranges}
        columns = [*left.columns, *right.columns]
        if not node.using:
            return (
                columns,
                ranges,
                self.condition(node.on, Scope(columns, ranges, outer, clause="ON clause")) if node.on else TRUE,
            )
        merged = []
        equalities = []
        for name in node.using:
            pair = [self._using(name, left, "left"), self._using(name, right, "right")]
            if pair[0] not in columns:
                raise self.error(name, f"Duplicate column {name.name} in USING clause")
            columns = [column for column in columns if column not in pair]
            values = [self.noting_names(column.value) for column in pair]
            equalities.append(self.apply(name, "=", values))
            if node.kind == "FULL":
                values = self.unify(name, values, "USING")
                merged.append(Name(name.name, Coalesce(values[0].type, tuple(values))))
            else:
                merged.append(Name(name.name, values[node.kind == "RIGHT"]))
        return merged + columns, ranges, Logical(BOOL, tuple(equalities), "AND")

    def _using(self, name: tree.Identifier, side: Sourced, which: str) -> Name:
        column = self.located(name, find_column, side.columns, name.name)
        if column is None:
            raise self.error(name, f"Column {name.name} in USING clause not found on {which} side of join")
        return column


def _is_constant(term: Term) -> bool:
    if isinstance(term, Call):
        return not (term.function.takes_time or term.function.volatile)
    return isinstance(term, Constant)


def _evaluate(value: Expr) -> Any:
    if isinstance(value, Constant):
        return value.value
    assert isinstance(value, Call)
    return forms.evaluate(value, [_evaluate(part) for part in value.arguments])
