"""Where PostgreSQL gives the same tree another meaning: names, casts, NULL and NaN.

A float is compared by its `float_rank`. So NaN equals itself and is above all else, in filters, joins and IN alike, and
the planner and the executor need not know.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.base import describe
from placemat.sql.analysis.calls import COMMIT_TIMESTAMP
from placemat.sql.analysis.changes import AnalysedChange, Analyser
from placemat.sql.analysis.queries import is_name
from placemat.sql.analysis.scope import Name, Range, Scope, fields_of, find_column
from placemat.sql.analysis.sources import Sourced
from placemat.sql.analysis.typed import Call, Coalesce, Constant, Expr, Function, Logical, Scan, Slot, SortKey
from placemat.sql.catalog import Table, TableReference
from placemat.sql.functions import registry
from placemat.sql.functions.coercion import Argument, Source, supertype
from placemat.sql.postgres import casts
from placemat.sql.postgres.syntax.tree import SET_FUNCTIONS, NamedUnnest, Numbered, Quantified, Renamed, Row, SetCall
from placemat.sql.postgres.typenames import TYPES
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, FLOAT32, FLOAT64, INT64, PG_NUMERIC, STRING, Kind, Type, array_of, struct_of
from placemat.sql.values.keys import float_rank

_FLOATS = (FLOAT32, FLOAT64)
_COMPARISONS = ("=", "!=", "<", "<=", ">", ">=", "IS DISTINCT FROM")
_SEQUENCE_FUNCTIONS = {
    "NEXTVAL": "GET_NEXT_SEQUENCE_VALUE",
    "SPANNER.GET_INTERNAL_SEQUENCE_STATE": "GET_INTERNAL_SEQUENCE_STATE",
}
_RANK = Function("RANK", float_rank)
_NUMBER = Function("WITH ORDINALITY", lambda array: [(each, n) for n, each in enumerate(array, 1)])


class PostgresAnalyser(Analyser):
    _conflict_columns: Sequence[str] = ()

    # Names, which match exactly

    def path(self, node: tree.Path, scope: Scope) -> Expr | Range:
        *qualifiers, name = node.names
        level: Scope | None = scope
        if qualifiers:
            level = Scope(self._range(node, qualifiers, scope).columns)
        while level:
            if found := self.located(node, find_column, [each for each in level.columns if each.name == name], name):
                return found.value
            level = level.outer
        if not qualifiers and isinstance(scope.find(name), Range):
            raise self.unimplemented(node, "A whole row as a value")
        raise self.error(node, f'Column "{".".join(node.names)}" does not exist')

    def _range(self, node: tree.Node, names: Sequence[str], scope: Scope | None) -> Range:
        while scope:
            found = scope.ranges.get(names[-1].lower())
            if found and list(names[:-1]) in ([], list(found.schema or ["public"])):
                return found
            scope = scope.outer
        raise self.error(node, f'Missing FROM-clause entry for table "{".".join(names)}"')

    def expand(self, node: tree.Star, scope: Scope) -> Sequence[Name]:
        if isinstance(node.operand, tree.Path):
            return self._range(node, node.operand.names, scope).columns
        return super().expand(node, scope)

    def with_aliases(self, scope: Scope, columns: Sequence[Name], clause: str, node: tree.Expression) -> Scope:
        """Only a whole key can be an alias. It hides a column of FROM in ORDER BY, and is hidden by one in GROUP BY."""
        if clause == "HAVING" or not is_name(node):
            return scope
        if clause == "ORDER BY":
            return scope.with_names(columns)
        return replace(scope, outer=Scope(columns, outer=scope.outer))

    def table(self, node: tree.Table, *, written: bool = False) -> Sourced:
        views, name = len(self.views), node.path[-1]
        if node.path[0].startswith("pg_") and self.catalog.find_table(TableReference(("pg_catalog", *node.path))):
            node = replace(node, path=("pg_catalog", name))
        source = super().table(node, written=written)
        found = self.views[views] if self.views[views:] else self.scans[-1].table.name
        if found not in (name, ".".join(node.path)):
            raise self.error(node, f"Table not found: {'.'.join(node.path)}")
        return replace(source, ranges={key: replace(it, schema=node.path[:-1]) for key, it in source.ranges.items()})

    def column_positions(self, names: Sequence[tree.Identifier], target: Sourced, table: Table) -> tuple[int, ...]:
        positions = super().column_positions(names, target, table)
        for name, position in zip(names, positions, strict=True):
            if name.name != table.columns[position].name:
                raise self.error(name, f"Column {name.name} is not present in table {table.name}")
        return positions

    def as_array(self, node: tree.Source, scope: Scope) -> tree.Unnest | None:
        return node if isinstance(node, tree.Unnest) else None

    def element_range(self, node: tree.Unnest, element: Slot) -> Range:
        assert isinstance(node, NamedUnnest)
        values = [field.value for field in fields_of(element)] if node.columns[1:] else [element]
        return Range(list(map(Name, node.columns, values)))

    def source(self, node: tree.Source, outer: Scope | None) -> Sourced:
        if not isinstance(node, Renamed):
            return super().source(node, outer)
        inner = self.source(node.source, outer)
        if len(node.names) > len(inner.columns):
            raise self.error(node, f"{node.alias} has {len(inner.columns)} columns, but {len(node.names)} are named")
        columns = [*map(Name, node.names, [each.value for each in inner.columns]), *inner.columns[len(node.names) :]]
        return Sourced(inner.relation, columns, {node.alias.lower(): Range(columns)})

    # DML

    def insert(self, node: tree.Insert, target: Sourced, scan: Scan) -> AnalysedChange:
        """Without a list, the values go to the first columns."""
        names = [tree.Identifier(node.at, column.name) for column in target.columns if not column.hidden]
        width = None if isinstance(node.source, tree.Query) else len(node.source[0].values)
        return super().insert(replace(node, columns=node.columns or tuple(names[:width])), target, scan)

    def upsert(self, node: tree.Insert, clause: tree.OnConflict, insert: AnalysedChange) -> AnalysedChange:
        self._conflict_columns = [column.name for column in clause.columns]
        return super().upsert(node, clause, insert)

    def assignments(
        self, assignments: Sequence[tree.SetItem], target: Sourced, scan: Scan, scope: Scope
    ) -> tuple[tuple[int, ...], list[Expr]]:
        """Spanner has DO UPDATE list the key too, as `id = excluded.id`, which changes nothing."""

        def changes(assignment: tree.SetItem) -> bool:
            assert isinstance(assignment, tree.Assignment)
            name = assignment.target.names[-1]
            is_copy = isinstance(assignment.value, tree.Path) and assignment.value.names == ("excluded", name)
            return not (is_copy and name in self._conflict_columns)

        return super().assignments(list(filter(changes, assignments)), target, scan, scope)

    # Types

    def type_named(self, node: tree.TypeName) -> Type:
        return TYPES[node.name] if isinstance(node, tree.NamedType) else super().type_named(node)

    def assign(self, node: tree.Node, value: Expr, target: Type, what: str) -> Expr:
        if describe(value).type and casts.is_assignable(value.type, target):
            return self.convert(node, value, target)
        return super().assign(node, value, target, what)

    def settle(self, node: tree.Node, value: Expr) -> Expr:
        """A bare NULL, or a parameter of which nothing is known, is text."""
        return self.convert(node, value, describe(value).type or STRING)

    def _with_modifiers(self, value: Expr, written: tree.TypeName) -> Expr:
        """Apply the sizes of `varchar(3)` or `numeric(5, 2)`."""
        scalar = written.element if isinstance(written, tree.ArrayType) else written
        assert isinstance(scalar, tree.NamedType)
        if not scalar.parameters:
            return value
        fit = self.located(scalar, casts.fitter, TYPES[scalar.name], [int(size) for size in scalar.parameters])
        return _mapped(Function(f"{scalar.name}{scalar.parameters}", fit), value, TYPES[scalar.name])

    # Expressions

    def expression(self, node: tree.Expression, scope: Scope) -> Expr:
        match node:
            case tree.Cast():
                return self._with_modifiers(super().expression(node, scope), node.type)
            case tree.Between():
                operand, low, high = self.expressions((node.operand, node.low, node.high), scope)

                def within(it: Expr) -> Expr:
                    return Logical(BOOL, (self.apply(node, ">=", [it, low]), self.apply(node, "<=", [it, high])), "AND")

                return forms.negation(self.let(node, operand, within), node.negated)
            case Quantified():
                return self._quantified(node, *self.expressions((node.operand, node.array), scope))
            case Row():
                raise self.unimplemented(node, "A row constructor")
            case Numbered():
                array = self.settled(node.array, scope)
                if array.type.kind is not Kind.ARRAY:
                    raise self.error(node, f"unnest needs an array, but this is {array.type}")
                return Call(array_of(struct_of([("value", array.type.element), ("n", INT64)])), (array,), _NUMBER)
        return super().expression(node, scope)

    def convert(self, node: tree.Node, value: Expr, target: Type, *, safe: bool = False) -> Expr:
        converted = super().convert(node, value, target, safe=safe)
        if isinstance(converted, Constant) and target.contains(Kind.PG_NUMERIC):
            return replace(converted, digits=None if converted.literal else str(converted.value))  # 1.0 is not 1.00.
        return converted

    def call(self, node: tree.Call, scope: Scope) -> Expr:
        if node.name == f"SPANNER.{COMMIT_TIMESTAMP}":
            return super().call(replace(node, name=COMMIT_TIMESTAMP), scope)
        if node.name in SET_FUNCTIONS and not isinstance(node, SetCall):
            raise self.error(node, f"{node.name.lower()} can only be called in FROM")
        if node.name in _SEQUENCE_FUNCTIONS:
            return super().call(tree.Call(node.at, _SEQUENCE_FUNCTIONS[node.name], (self._sequence(node),)), scope)
        if node.name not in ("COALESCE", "NULLIF"):
            self.located(node, registry.existing_overloads, node.name, self.dialect)
        return super().call(node, scope)

    def call_arguments(self, node: tree.Call, scope: Scope) -> list[Expr]:
        """None is a bare word."""
        return self.expressions([*node.arguments, *[each.value for each in node.named]], scope)

    def count(self, node: tree.Expression) -> Expr:
        if isinstance(node, tree.Binary | tree.Call | tree.Subquery):
            raise self.unimplemented(node, "LIMIT or OFFSET with anything but a literal or a parameter")
        return super().count(node)

    def _sequence(self, node: tree.Call) -> tree.Sequence:
        match node.arguments:
            case (tree.Literal(value=str(name)),) | (tree.Cast(operand=tree.Literal(value=str(name))),):
                return tree.Sequence(node.at, tuple(name.replace('"', "").removeprefix("public.").split(".")))
        raise self.error(node, f"{node.name.lower()} takes one argument: a sequence's name, as a string literal")

    def apply(
        self, node: tree.Node, name: str, values: Sequence[Expr], names: Sequence[str] = (), *, safe: bool = False
    ) -> Expr:
        if name in _COMPARISONS and any(describe(value).type in (INT64, PG_NUMERIC) for value in values):
            # A real is compared with another kind of number in double precision.
            values = [self.convert(node, each, FLOAT64) if each.type == FLOAT32 else each for each in values]
        result = super().apply(node, name, values, names, safe=safe)
        if name in _COMPARISONS and isinstance(result, Call) and result.arguments[0].type in _FLOATS:
            return super().apply(node, name, list(map(_comparable, result.arguments)))
        return result

    def search(self, node: tree.Node, operand: Expr, array: Expr) -> Expr:
        return super().search(node, _comparable(operand), _comparable(array))

    def _quantified(self, node: Quantified, operand: Expr, array: Expr) -> Expr:
        given = describe(array)
        is_open = given.type is None or (given.type == STRING and given.source is Source.LITERAL)
        if not is_open and array.type.kind is not Kind.ARRAY:
            raise self.error(node.array, f"ANY and ALL need an array, but this is {array.type}")
        element = Argument(None) if is_open or given.is_untyped_array else Argument(array.type.element)
        common = supertype([describe(operand), element], self.dialect)
        if common is None:
            raise self.error(node, f"Cannot compare {operand.type} with the elements of {array.type}")
        if common == FLOAT32 and element.type not in (None, describe(operand).type or FLOAT32):
            common = FLOAT64
        operand, array = self.convert(node, operand, common), self.convert(node, array, array_of(common))
        if node.operator == ("!=" if node.every else "="):
            # As IN it can seek. A NULL array gives NULL, as an array of NULL does.
            array = Coalesce(array.type, (array, Constant(array.type, [None])))
            return forms.negation(self.search(node, operand, array), node.every)
        operand, array = _comparable(operand), _comparable(array)
        test = self.located(node, registry.resolve, node.operator, [Argument(operand.type)] * 2, self.dialect)
        name = f"{node.operator} {'ALL' if node.every else 'ANY'}"
        return Call(BOOL, (operand, array), Function(name, _quantify(test.implementation, node.every), strict=False))

    def sort_key(self, item: tree.OrderItem, slot: Slot) -> SortKey:
        """NULL is the greatest value, and NaN the next."""
        nulls_first = item.descending if item.nulls_first is None else item.nulls_first
        return replace(super().sort_key(item, slot), nulls_first=nulls_first, nan_is_greatest=slot.type in _FLOATS)


def _comparable(value: Expr) -> Expr:
    return _mapped(_RANK, value, INT64) if value.type.contains(Kind.FLOAT32, Kind.FLOAT64) else value


def _mapped(function: Function, value: Expr, result: Type) -> Expr:
    """Apply a function to a value, or to each element of an array."""
    if value.type.kind is not Kind.ARRAY:
        return Call(result, (value,), function)

    def over(array: list[Any]) -> list[Any]:
        return [None if element is None else function.implementation(element) for element in array]

    return Call(array_of(result), (value,), Function(function.name, over))


def _quantify(test: Callable[[Any, Any], bool], every: bool) -> Callable[[Any, list[Any] | None], bool | None]:
    def quantified(value: Any, array: list[Any] | None) -> bool | None:
        if array is None:
            return None
        answers = {None if value is None or element is None else test(value, element) for element in array}
        return (not every) if (not every) in answers else None if None in answers else every

    return quantified
