"""Calls with OVER. Like aggregates, each is set aside and replaced by the slot of its result."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from placemat.sql.analysis import forms
from placemat.sql.analysis.calls import CallAnalyser
from placemat.sql.analysis.scope import Scope, Windows
from placemat.sql.analysis.typed import (
    Compute,
    Constant,
    Edge,
    Expr,
    Frame,
    Relation,
    Slot,
    SortKey,
    Window,
    WindowCall,
    free_slots,
)
from placemat.sql.functions import registry
from placemat.sql.functions.accumulators import distinctly, safely
from placemat.sql.functions.signatures import Accumulator, WindowFunction
from placemat.sql.syntax import tree
from placemat.sql.types import FLOAT32, FLOAT64, INT64, Type

_DIRECTIONS = {"PRECEDING": -1, "CURRENT ROW": 0, "FOLLOWING": 1}
_CURRENT_ROW = Edge(0)
_WHOLE = Frame("ROWS", Edge(-1), Edge(1))
_UP_TO_PEERS = Frame("RANGE", Edge(-1), _CURRENT_ROW)


class WindowAnalyser(CallAnalyser):
    def call(self, node: tree.Call, scope: Scope) -> Expr:
        if node.over is None:
            return super().call(node, scope)
        if self.dialect.is_spanner:
            raise self.unimplemented(node, f"The window function {node.name} OVER")
        windows = scope.windows
        if windows is None:
            raise self.error(node, f"Window function {node.name} not allowed in {scope.clause}")
        self.hints(node.hints)
        self.note(node, "OVER")
        scope = scope.within("the arguments or window of another", scope.aggregates)
        values = self.call_arguments(node, scope)
        result, types, function = self.located(
            node, registry.resolve_window, node.name, self.arguments(values), self.dialect
        )
        values = [self.convert(node, *pair) for pair in zip(values, types, strict=True)]
        window = self._extended(node.over, windows)
        if node.having or node.order_by or node.limit:
            raise self.error(node, "A call with OVER takes none of HAVING, ORDER BY and LIMIT")
        if isinstance(function, Accumulator):
            function = self._over_aggregate(node, function, values, window)
        else:
            self._check_call(node, function, values, window)

        def as_input(written: tree.Node, value: Expr) -> Slot:
            return windows.input(written, value, self.slots)

        partition = tuple(as_input(key, self._partition_key(key, scope)) for key in window.partition_by)
        order = tuple(
            self.sort_key(item, as_input(item, self.settled(item.expression, scope))) for item in window.order_by
        )
        is_framed = isinstance(function, Accumulator) or function.framed
        frame = self._frame(window.frame, order, as_input) if is_framed else None
        default = isinstance(function, WindowFunction) and function.ignores_nulls
        ignore_nulls = bool(default if node.ignore_nulls is None else node.ignore_nulls)
        arguments = tuple(as_input(node, value) for value in values)
        call = WindowCall(node.name, function, self.slots.new(result), arguments, frame, ignore_nulls)
        windows.calls.setdefault((partition, order), []).append(call)
        return call.result

    def named_windows(self, definitions: Sequence[tree.NamedWindow]) -> Windows:
        windows = Windows()
        for definition in definitions:
            if self.dialect.is_spanner:
                raise self.unimplemented(definition, "WINDOW")
            if definition.name.lower() in windows.named:
                raise self.error(definition, f"Duplicate window alias {definition.name}")
            windows.named[definition.name.lower()] = self._extended(definition.window, windows)
        return windows

    def refuse_windows(self, node: tree.Node, value: Expr, windows: Windows, clause: str) -> None:
        """An alias can bring a window function to where it may not be written."""
        if windows.calls and free_slots(value) & windows.results:
            raise self.error(node, f"Window functions are not allowed in {clause}")

    def windowed(self, relation: Relation, windows: Windows) -> Relation:
        if windows.inputs:
            relation = Compute(relation, tuple(windows.inputs), tuple(value for _, value in windows.inputs.values()))
        for (partition, order), calls in windows.calls.items():
            relation = Window(relation, partition, order, tuple(calls))
        return relation

    def _extended(self, window: tree.Window, windows: Windows) -> tree.Window:
        if window.base is None:
            return window
        base = windows.named.get(window.base.lower())
        if base is None:
            raise self.error(window, f"Unrecognized window alias {window.base}")
        if window.partition_by or (window.order_by and (base.order_by or base.frame)) or (window.frame and base.frame):
            raise self.error(window, f"A window can only add clauses after the last that {window.base} has")
        return replace(base, order_by=window.order_by or base.order_by, frame=window.frame or base.frame)

    def _partition_key(self, node: tree.Expression, scope: Scope) -> Expr:
        key = self.settled(node, scope)
        if not key.type.is_groupable:
            raise self.error(node, f"Partitioning by expressions of type {key.type} is not allowed")
        return key

    def _over_aggregate(
        self, node: tree.Call, accumulator: Accumulator, values: Sequence[Expr], window: tree.Window
    ) -> Accumulator:
        self.check_aggregate(node, values)
        accumulator = safely(accumulator) if node.safe else accumulator
        if node.ignore_nulls:
            accumulator = replace(accumulator, skips_nulls=True)
        if not node.distinct:
            return accumulator
        bounds = (window.frame.start, window.frame.end) if window.frame else ()
        if window.order_by or any(not bound or bound.distance or bound.kind == "CURRENT ROW" for bound in bounds):
            raise self.error(node, "A window function with DISTINCT must take its whole partition, without ORDER BY")
        return distinctly(accumulator, values[0].type)

    def _check_call(
        self, node: tree.Call, function: WindowFunction, values: Sequence[Expr], window: tree.Window
    ) -> None:
        name = node.name
        if node.star or node.distinct or node.named:
            raise self.error(node, f"No matching signature for window function {name}")
        if node.ignore_nulls is not None and function.ignores_nulls is None:
            raise self.error(node, f"Window function {name} takes neither IGNORE NULLS nor RESPECT NULLS")
        if function.ordered is not None and function.ordered != bool(window.order_by):
            raise self.error(node, f"Window ORDER BY is {'required' if function.ordered else 'not allowed'} for {name}")
        if window.frame and not function.framed:
            raise self.error(window.frame, f"A window frame is not allowed for {name}")
        for position, value in enumerate(values):
            if position in function.constants and not forms.is_known(value):
                raise self.error(node, f"Argument {position + 1} to {name} must be a literal or parameter")

    def _frame(
        self, node: tree.Frame | None, order: Sequence[SortKey], as_input: Callable[[tree.Node, Expr], Slot]
    ) -> Frame:
        if node is None:
            return _UP_TO_PEERS if order else _WHOLE

        def edge(bound: tree.FrameBound | None) -> Edge:
            if bound is None or bound.distance is None:
                return Edge(_DIRECTIONS[bound.kind]) if bound else _CURRENT_ROW
            distance = self._distance(bound.distance, INT64 if node.unit == "ROWS" else self._range_type(node, order))
            return Edge(_DIRECTIONS[bound.kind], as_input(bound, distance))

        start, end = edge(node.start), edge(node.end)
        if start == Edge(1) or end == Edge(-1) or start.direction > end.direction:
            raise self.error(node, "A window frame must not start after it ends")
        if node.unit == "RANGE" and not order and (start, end) != (_WHOLE.start, _WHOLE.end):
            raise self.error(node, "A RANGE frame needs a window ORDER BY, unless it is unbounded at both ends")
        return Frame(node.unit, start, end)

    def _range_type(self, node: tree.Frame, order: Sequence[SortKey]) -> Type:
        if len(order) != 1 or order[0].slot.type not in (INT64, FLOAT32, FLOAT64):
            raise self.error(node, "A RANGE frame with an offset needs exactly one numeric ORDER BY key")
        return order[0].slot.type

    def _distance(self, node: tree.Expression, type_: Type) -> Expr:
        what = "The offset of a window frame"
        value = self.coerce(node, self.expression(node, Scope(clause="a window frame")), type_, what)
        if not forms.is_known(value) or (isinstance(value, Constant) and (value.value is None or not value.value >= 0)):
            raise self.error(node, f"{what} must be a non-negative literal or parameter")
        return value
