"""The items of SET that change part of a value: a field, or by a nested statement the elements of an array.

Each becomes an expression for the whole new value. For an array `a`, and in the order that they must be written,

    (DELETE a x WHERE p)             ARRAY(SELECT x FROM UNNEST(a) x WHERE p IS NOT TRUE)
    (UPDATE a x SET x = v WHERE q)   ... with IF(q, v, x) for x
    (INSERT a VALUES (w))            ... || [w]
"""

from collections.abc import Sequence
from functools import partial, reduce

from placemat.sql.analysis import forms
from placemat.sql.analysis.expressions import NULL
from placemat.sql.analysis.messages import Edit
from placemat.sql.analysis.pipes import PipeAnalyser
from placemat.sql.analysis.scope import Scope
from placemat.sql.analysis.typed import ONE_ROW, Case, Constant, Expr, Relation, Subquery, Unnest, filtered
from placemat.sql.syntax import tree
from placemat.sql.types import STRING, Kind, Type

Item = tuple[tree.SetItem, tuple[str, ...]]
"""An item of SET, and the names that lead from a value to the part that it changes."""

_NESTED_ORDER = (tree.Delete, tree.Update, tree.Insert)


def target_of(item: tree.SetItem, aliases: Sequence[str]) -> tuple[str, ...]:
    """The path that an item changes, without the alias of its table."""
    names = item.target.names if isinstance(item, tree.Assignment) else item.table.path
    return names[1:] if names[0].lower() in aliases else names


class UpdateAnalyser(PipeAnalyser):
    def updated(self, original: Expr, items: Sequence[Item], scope: Scope) -> Expr:
        edits: list[Edit] = []
        nested: dict[tuple[str, ...], list[tree.NestedChange]] = {}
        for item, names in items:
            if isinstance(item, tree.Assignment):
                edits.append((item, names, NULL if isinstance(item.value, tree.Default) else item.value))
            else:
                nested.setdefault(tuple(map(str.lower, names)), []).append(item)
        for names, changes in nested.items():
            array = reduce(partial(self.field, changes[0]), names, original)
            edits.append((changes[0], names, self._changed_array(array, changes, scope)))
        if all(names for _, names, _ in edits):
            return self.edited(original, edits, scope)
        (node, _, whole), *others = edits
        if others:
            raise self.error(others[0][0], "This item of SET overlaps with an earlier one")
        if isinstance(whole, Expr):
            return self.convert(node, whole, original.type)
        return self._fitted(whole, original.type, scope)

    def _fitted(self, node: tree.Expression, type_: Type, scope: Scope) -> Expr:
        return self.coerce(node, self.expression_for(node, scope, type_), type_, "An element of the array")

    def _changed_array(self, array: Expr, changes: Sequence[tree.NestedChange], scope: Scope) -> Expr:
        if array.type.kind is not Kind.ARRAY:
            raise self.error(changes[0], f"The target of a nested statement must be an array, but is {array.type}")
        element = self.slots.new(array.type.element)
        rows: Relation = Unnest(ONE_ROW, array, element)
        arms: list[Expr] = []
        added = []
        for earlier, change in zip([changes[0], *changes], changes, strict=False):
            if _NESTED_ORDER.index(type(change)) < _NESTED_ORDER.index(type(earlier)):
                raise self.error(change, "Nested statements on one array must come in the order DELETE, UPDATE, INSERT")
            if change.returning or change.table.hints:
                raise self.error(change, "A nested statement takes neither hints nor THEN RETURN")
            if isinstance(change, tree.Insert):
                added.append(self._inserted(change, array.type, scope))
                continue
            alias = change.table.alias or change.table.path[-1]
            each = self.value_range(alias, element)
            inner = Scope(each.columns, {alias.lower(): each}, scope, clause="a nested statement")
            chosen = forms.is_(self.condition(change.where, inner), True)
            if isinstance(change, tree.Delete):
                rows = filtered(rows, [forms.negation(chosen)])
            else:
                items = [(item, target_of(item, [alias.lower()])) for item in change.assignments]
                arms += (chosen, self.updated(element, items, inner))
        value = Case(element.type, (*arms, element)) if arms else element
        if arms[2:]:
            rows = filtered(rows, [forms.at_most_one(arms[::2], "Several nested UPDATE statements match one element")])
        kept = Subquery(array.type, "ARRAY", *self.slots.compute(rows, [value]))
        node = changes[0]
        refusal = self.apply(node, "ERROR", [Constant(STRING, "A nested statement cannot change a NULL array")])
        changed = self.apply(node, "ARRAY_CONCAT", [kept, *added])
        return self.choice(node, [forms.is_(array, None)], [refusal, changed], "a nested statement")

    def _inserted(self, node: tree.Insert, array: Type, scope: Scope) -> Expr:
        if node.mode or node.on_conflict:
            raise self.error(node, "A nested INSERT has no key on which to conflict")
        if node.expected_rows:
            raise self.unimplemented(node, "ASSERT_ROWS_MODIFIED in a nested statement")
        if isinstance(node.source, tree.Query):
            selection = self.query(node.source, scope)
            if len(selection.columns) == 1 and not node.columns[1:]:
                value = self.coerce(node, selection.columns[0].value, array.element, "An element of the array")
                return Subquery(array, "ARRAY", *self.slots.compute(selection.relation, [value]))
        elif not (node.columns[1:] or any(row.values[1:] for row in node.source)):
            return forms.array(
                array.element, [self._fitted(row.values[0], array.element, scope) for row in node.source]
            )
        raise self.error(node, "A nested INSERT takes one value for each element")
