"""Function calls: those of the registry, aggregates, and the forms that do not evaluate all their arguments."""

from collections.abc import Sequence

from placemat.sql.analysis import forms, user_functions
from placemat.sql.analysis.expressions import NULL, ExpressionAnalyser, Word
from placemat.sql.analysis.scope import Aggregates, Name, Scope
from placemat.sql.analysis.typed import (
    FALSE,
    ONE_ROW,
    TRUE,
    Aggregation,
    Call,
    Case,
    Coalesce,
    Constant,
    Expr,
    Filter,
    Function,
    Let,
    Relation,
    Slot,
    SortKey,
    Subquery,
    Try,
    Unnest,
)
from placemat.sql.catalog import SequenceCatalog
from placemat.sql.dialect import Dialect
from placemat.sql.functions import registry
from placemat.sql.functions.accumulators import safely
from placemat.sql.syntax import tree
from placemat.sql.types import BOOL, INT64, STRING, Kind

# The least and the most arguments of each.
_LAZY = {
    "IF": (3, 3),
    "IFNULL": (2, 2),
    "COALESCE": (1, None),
    "NULLIF": (2, 2),
    "IFERROR": (2, 2),
    "ISERROR": (1, 1),
    "NULLIFERROR": (1, 1),
    "ARRAY_FILTER": (2, 2),
    "ARRAY_TRANSFORM": (2, 2),
}
_ORDERED_AGGREGATES = ("ARRAY_AGG", "ARRAY_CONCAT_AGG", "STRING_AGG")
# To these, `INTERVAL n DAY` is a count and a date part, not a value.
_TAKE_STEPS = (
    *("DATE_ADD", "DATE_SUB", "ADDDATE", "SUBDATE", "TIMESTAMP_ADD", "TIMESTAMP_SUB"),
    *("GENERATE_DATE_ARRAY", "GENERATE_TIMESTAMP_ARRAY"),
)
_NEXT_VALUE = "GET_NEXT_SEQUENCE_VALUE"
_IDENTITY_STATE = "GET_TABLE_COLUMN_IDENTITY_STATE"
_SEQUENCE_FUNCTIONS = (_NEXT_VALUE, _IDENTITY_STATE, "GET_INTERNAL_SEQUENCE_STATE")
_ZERO = Constant(INT64, 0)
COMMIT_TIMESTAMP = "PENDING_COMMIT_TIMESTAMP"


class CallAnalyser(ExpressionAnalyser):
    def call(self, node: tree.Call, scope: Scope) -> Expr:
        self.hints(node.hints)
        if node.name not in _LAZY and registry.is_aggregate(node.name, self.dialect):
            return self._aggregate(node, scope)
        if node.name == COMMIT_TIMESTAMP and self.dialect.is_spanner:
            raise self.error(node, f"{COMMIT_TIMESTAMP}() may only be the whole value of a column in INSERT or UPDATE")
        if function := user_functions.find(self, node):
            value = user_functions.expand(self, node, function, scope)
        elif node.name in _LAZY:
            value = self._lazy(node, scope)
        elif node.name in _SEQUENCE_FUNCTIONS and self.dialect.is_spanner:
            value = self._sequence_function(node)
        elif node.name == "VIEW_PARAMETERS" and self.dialect is Dialect.BIGTABLE:
            value = self._view_parameter(node)
        elif node.name == "ARRAY_INCLUDES" and len(node.arguments) == 2 and isinstance(node.arguments[1], tree.Lambda):
            value = self.apply(node, ">", [self.apply(node, "ARRAY_LENGTH", [self._over_elements(node, scope)]), _ZERO])
        else:
            names = [argument.name.lower() for argument in node.named]
            value = self.apply(node, node.name, self.call_arguments(node, scope), names, safe=node.safe)
        if node.star or node.distinct or node.ignore_nulls is not None or node.having or node.order_by or node.limit:
            raise self.error(node, f"{node.name} is not an aggregate function, and takes none of their modifiers")
        return value

    def call_arguments(self, node: tree.Call, scope: Scope) -> list[Expr]:
        values: list[Expr] = []
        word_position = registry.word_position(node.name)
        for position, argument in enumerate(node.arguments):
            if position == word_position:
                values.append(self._word(argument))
            elif isinstance(argument, tree.Interval) and argument.last_part is None and node.name in _TAKE_STEPS:
                values += (self.expression(argument.value, scope), Word(STRING, argument.part))
            else:
                values.append(self.expression(argument, scope))
        return values + self.expressions([argument.value for argument in node.named], scope)

    def _word(self, node: tree.Expression) -> Word:
        match node:
            case tree.Path(names=(word,)):
                return Word(STRING, word.upper())
            case tree.Call(arguments=(tree.Path(names=(word,)),)):
                return Word(STRING, f"{node.name}({word.upper()})")
        raise self.error(node, "Expected a bare word, such as a date part")

    def _sequence_function(self, node: tree.Call) -> Expr:
        match node:
            case tree.Call(arguments=(tree.Sequence(path=path),), named=()) if node.name != _IDENTITY_STATE:
                pass
            case tree.Call(arguments=(tree.Literal(value=str(column)),), named=()) if node.name == _IDENTITY_STATE:
                path = tuple(column.split("."))
            case _:
                wanted = "a literal 'table.column'" if node.name == _IDENTITY_STATE else "SEQUENCE and a name"
                raise self.error(node, f"{node.name} takes one argument: {wanted}")
        name, catalog = ".".join(path), self.catalog
        counter = self.located(node, catalog.find_sequence, path) if isinstance(catalog, SequenceCatalog) else None
        if counter is None:
            raise self.error(node.arguments[0], f"Sequence not found: {name}")
        self.sequences.append(path)
        self.note(node, "non-deterministic function")
        self.note(node, node.name)
        read = counter.next_value if node.name == _NEXT_VALUE else counter.state
        return Call(INT64, (), Function(f"{node.name} {name}", read, deterministic=False, takes_context=True))

    def _view_parameter(self, node: tree.Call) -> Expr:
        if not self.open_views:
            raise self.error(node, "VIEW_PARAMETERS is only allowed in a logical view")
        match node:
            case tree.Call(arguments=(tree.Literal(value=str(name)),), named=()):
                return self.view_parameter(name)
        raise self.error(node, "VIEW_PARAMETERS takes one argument: a string literal")

    def _lazy(self, node: tree.Call, scope: Scope) -> Expr:
        name = node.name
        least, most = _LAZY[name]
        if node.named or not least <= len(node.arguments) <= (most or len(node.arguments)):
            raise self.error(
                node, f"No matching signature for function {name} with these {len(node.arguments)} arguments"
            )
        if name.startswith("ARRAY_"):
            return self._over_elements(node, scope)
        if name == "IF":
            condition = self.condition(node.arguments[0], scope)
            return self.choice(node, [condition], self.expressions(node.arguments[1:], scope), name)
        values = self.unify(node, self.expressions(node.arguments, scope), name)
        first = values[0]
        match name:
            case "NULLIF":
                return self.let(
                    node,
                    first,
                    lambda it: self.choice(node, [self.apply(node, "=", [it, values[1]])], [NULL, it], name),
                )
            case "IFERROR":
                return Try(first.type, tuple(values))
            case "NULLIFERROR":
                return Try(first.type, (first, Constant(first.type, None)))
            case "ISERROR":
                return Try(BOOL, (Let(BOOL, (first, FALSE), Slot(first.type, 0, "")), TRUE))
        return Coalesce(first.type, tuple(values))

    def _over_elements(self, node: tree.Call, scope: Scope) -> Expr:
        """Apply a lambda by a subquery over the array's elements, which it either transforms or filters."""
        array = self.settled(node.arguments[0], scope)
        function = node.arguments[1]
        if array.type.kind is not Kind.ARRAY or not isinstance(function, tree.Lambda):
            raise self.error(node, f"{node.name} takes an array and a lambda")
        if len(function.parameters) not in (1, 2):
            raise self.error(function, "The lambda takes an element, and optionally its offset")

        def over(array: Expr) -> Expr:
            slots = list(map(self.slots.new, (array.type.element, INT64), function.parameters))
            inner = scope.with_names([Name(slot.name, slot) for slot in slots]).within("a lambda")
            rows: Relation = Unnest(ONE_ROW, array, slots[0], slots[1] if slots[1:] else None)
            outputs: tuple[Slot, ...] = (slots[0],)
            if node.name != "ARRAY_TRANSFORM":
                rows = Filter(rows, (self.condition(function.body, inner),))
            else:
                rows, outputs = self.slots.compute(rows, [self.settled(function.body, inner)])
            type_ = self.array_type(node, outputs[0].type)
            null, result = Constant(type_, None), Subquery(type_, "ARRAY", rows, outputs)
            return Case(type_, (forms.is_(array, None), null, Try(type_, (result, null)) if node.safe else result))

        return self.let(node, array, over)

    # Aggregates

    def _aggregate(self, node: tree.Call, scope: Scope) -> Expr:
        aggregates = scope.aggregates
        if aggregates is None:
            raise self.error(node, f"Aggregate function {node.name} not allowed in {scope.clause}")
        self.note(node, "aggregate")
        values = self.call_arguments(node, aggregates.scope)
        found = self.located(node, registry.resolve_aggregate, node.name, self.arguments(values), self.dialect)
        values = [self.convert(node, *pair) for pair in zip(values, found.argument_types, strict=True)]
        self.check_aggregate(node, values)
        arguments = tuple(self._input(value, aggregates) for value in values)
        order = self._aggregate_order(node.order_by, aggregates)
        if node.distinct and any(key.slot not in arguments for key in order):
            raise self.error(node, "An aggregate with DISTINCT can only be ordered by its own argument")
        having = None
        if node.having:
            item = tree.OrderItem(node.having.at, node.having.expression, node.having.maximum, nulls_first=False)
            (having,) = self._aggregate_order([item], aggregates)
        limit = self._input(forms.row_count(self.count(node.limit)), aggregates) if node.limit else None
        details = (arguments, node.distinct, bool(node.ignore_nulls), having, order, limit)
        name, accumulator = (
            (f"SAFE.{node.name}", safely(found.accumulator)) if node.safe else (node.name, found.accumulator)
        )
        for call in aggregates.calls:
            if call == Aggregation(name, call.accumulator, call.result, *details):
                return call.result
        result = self.slots.new(found.result)
        aggregates.calls.append(Aggregation(name, accumulator, result, *details))
        aggregates.offsets.append(node.at)
        return result

    def check_aggregate(self, node: tree.Call, values: Sequence[Expr]) -> None:
        if node.named or node.star != (node.name == "COUNT" and not node.arguments):
            raise self.error(node, f"No matching signature for aggregate function {node.name}")
        if (node.order_by or node.limit) and node.name not in _ORDERED_AGGREGATES:
            raise self.error(node, f"Aggregate function {node.name} takes neither ORDER BY nor LIMIT")
        if node.ignore_nulls is not None and node.name != "ARRAY_AGG":
            raise self.error(node, f"Aggregate function {node.name} takes neither IGNORE NULLS nor RESPECT NULLS")
        if node.distinct and not (values and values[0].type.is_groupable):
            raise self.error(node, f"{node.name} with DISTINCT needs an argument of a type that can be grouped")
        if node.name == "ARRAY_AGG":
            self.array_type(node, values[0].type)

    def _input(self, value: Expr, aggregates: Aggregates) -> Slot:
        for slot, computed in aggregates.inputs.items():
            if computed == value:
                return slot
        slot = self.slots.new(value.type, value.name if isinstance(value, Slot) else "")
        aggregates.inputs[slot] = value
        return slot

    def _aggregate_order(self, items: Sequence[tree.OrderItem], aggregates: Aggregates) -> tuple[SortKey, ...]:
        slots = [self._input(self.settled(item.expression, aggregates.scope), aggregates) for item in items]
        return tuple(map(self.sort_key, items, slots))

    def sort_key(self, item: tree.OrderItem, slot: Slot) -> SortKey:
        by_elements = self.dialect is Dialect.BIGTABLE and slot.type.kind is Kind.ARRAY
        if not (slot.type.element if by_elements else slot.type).is_orderable:
            raise self.error(item, f"ORDER BY does not support expressions of type {slot.type}")
        return SortKey(slot, item.descending, not item.descending if item.nulls_first is None else item.nulls_first)

    def count(self, node: tree.Expression) -> Expr:
        """Analyse a LIMIT or an OFFSET."""
        value = self.coerce(node, self.expression(node, Scope(clause="LIMIT")), INT64, "LIMIT or OFFSET")
        if not forms.is_known(value):
            raise self.error(node, "LIMIT and OFFSET expect an integer literal or parameter")
        if isinstance(value, Constant) and (value.value is None or value.value < 0):
            raise self.error(node, "LIMIT and OFFSET expect a non-negative integer literal or parameter")
        return value
