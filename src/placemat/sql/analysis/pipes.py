"""Pipe syntax. Between two operators, the rows are what a FROM clause is to a SELECT: a relation and its names."""

from collections.abc import Sequence

from msgspec.structs import replace

from placemat.sql.analysis.queries import QueryAnalyser
from placemat.sql.analysis.scope import Name, Range, Scope
from placemat.sql.analysis.sources import Selection, Sourced
from placemat.sql.analysis.typed import Sort, free_slots
from placemat.sql.syntax import tree


class PipeAnalyser(QueryAnalyser):
    def pipeline(self, node: tree.Pipeline, outer: Scope | None) -> Selection:
        self.note(node, "pipe syntax")
        if isinstance(node.first, tree.Source):
            rows = self.source(node.first, outer)
        else:
            rows = self.derived(node.first, self.body(node.first, outer), None)
        for step in node.steps:
            self.piped = rows
            rows = self._step(step, rows, outer)
        selection = rows.selection()
        self.named |= free_slots(*[column.value for column in selection.columns])
        return selection

    def _step(self, step: tree.PipeStep, rows: Sourced, outer: Scope | None) -> Sourced:
        match step:
            case tree.PipeWhere():
                return replace(rows, relation=self.where(step.condition, rows, outer))
            case tree.PipeAlias():
                return replace(rows, ranges={step.name.lower(): Range(rows.columns, rows.value)})
            case tree.PipeExtend():
                added, _ = self.select_list(step.items, rows.scope(outer, "pipe EXTEND"))
                return self._with_columns(step, rows, [*rows.columns, *added])
            case tree.PipeEdit():
                return self._with_columns(step, rows, self._edited_columns(step, rows, outer))
            case tree.Query(body=tree.PipeInput(), limit=tree.Expression()):
                return replace(rows, relation=self.limited(rows.relation, step))
            case tree.Query(body=tree.PipeInput()):
                scope, shown = rows.scope(outer, "ORDER BY"), rows.selection().columns
                keys = [self.settle(item, self.key(item.expression, shown, scope)) for item in step.order_by]
                relation, slots = self.slots.compute(rows.relation, keys)
                return replace(rows, relation=Sort(relation, tuple(map(self.sort_key, step.order_by, slots))))
            case tree.Source():
                return self.source(step, outer)
        return self.derived(step, self.body(step, outer), None)

    def _edited_columns(self, step: tree.PipeEdit, rows: Sourced, outer: Scope | None) -> list[Name]:
        columns: dict[int, Name] = dict(enumerate(rows.columns))
        seen = set()
        for edit in step.edits:
            name = edit.column.lower()
            positions = [position for position, column in enumerate(rows.columns) if column.name.lower() == name]
            if name in seen or not positions or (positions[1:] and step.operator != "DROP"):
                fault = "is named twice" if name in seen else "is ambiguous" if positions else "is not in the input"
                raise self.error(edit, f"Column {edit.column} in pipe {step.operator} {fault}")
            seen.add(name)
            for position in positions:
                if edit.value:
                    value = self.expression(edit.value, rows.scope(outer, "pipe SET"))
                    columns[position] = replace(columns[position], value=value)
                elif edit.new_name:
                    columns[position] = replace(columns[position], name=edit.new_name)
                else:
                    del columns[position]
        if all(column.hidden for column in columns.values()):
            raise self.error(step, "Pipe DROP dropped all columns in the input table")
        return list(columns.values())

    def _with_columns(self, node: tree.Node, rows: Sourced, columns: Sequence[Name]) -> Sourced:
        """The aliases of tables still stand for the rows as they were."""
        relation, slots = self.computed(node, Selection(rows.relation, columns))
        computed = [replace(column, value=slot) for column, slot in zip(columns, slots, strict=True)]
        return Sourced(relation, computed, rows.ranges)
