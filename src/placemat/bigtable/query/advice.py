"""Advice: for a query that scanned a table, the index that would have served it.

The service never picks an index by itself, so the advice is a query to run instead, after a view to create if no index
will do. An index leaves out each row that has a NULL in its key. So it serves a query only if every key column is one
that the query's conditions cannot match as NULL, or is a part of the row key. For an ORDER BY alone that may not be so,
and the advice says what is left out.
"""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count

from msgspec import Struct

from placemat.bigtable.query.fragments import TableQuery, paths_in, quoted, shape_of
from placemat.bigtable.query.seeks import ordering, qualifier_test, qualifiers_form, tested
from placemat.bigtable.query.tables import TableSource, shape_of_table
from placemat.bigtable.tables import Tables
from placemat.bigtable.views.registry import View, Views
from placemat.rpc.control_requests import Advice
from placemat.runtime import fibers
from placemat.runtime.errors import AlreadyExists, InvalidArgument
from placemat.sql.syntax import tree
from placemat.sql.types import Kind

MAX_RECORDED_SHAPES = 200

_MAX_RECORDED_CHARACTERS = 4000
_MAX_NAME_CHARACTERS = 24
_ROW_KEY = tree.Path(0, ("_key",))


class _Recorded(Struct):
    sql: str
    executions: int = 0


class _Index(Struct, frozen=True):
    id: str
    key: list[Hashable]
    names: dict[Hashable, str]
    """Its columns, by the form of what they select."""
    conditions: list[Hashable] = []
    computed: list[Hashable] = []
    """The columns that are more than a read, any of which may fail and so leave a row out."""


class Adviser:
    def __init__(self, tables: Tables, views: Views) -> None:
        self._tables = tables
        self._views = views
        self._recorded: OrderedDict[tuple[str, str], _Recorded] = OrderedDict()

    def record_scan(self, instance_name: str, sql: str) -> None:
        """Note that a query has scanned a table. The shapes seen least recently are forgotten."""
        if len(sql) <= _MAX_RECORDED_CHARACTERS and (shape := _shape_if_seekable(sql)):
            self._recorded.setdefault((instance_name, shape), _Recorded(sql)).executions += 1
            self._recorded.move_to_end((instance_name, shape))
            if len(self._recorded) > MAX_RECORDED_SHAPES:
                self._recorded.popitem(last=False)

    def advise(self, instance_name: str) -> list[Advice]:
        advice = []
        for recorded in [recorded for (name, _), recorded in self._recorded.items() if name == instance_name]:
            fibers.checkpoint()
            with suppress(InvalidArgument):  # Its table has changed, or the service would refuse the index.
                if found := self._advise(instance_name, recorded.sql):
                    advice.append(Advice(recorded.sql, recorded.executions, *found))
        return sorted(advice, key=lambda each: -each.executions)

    def _advise(self, instance_name: str, sql: str) -> tuple[str, str] | None:
        query = TableQuery.of(sql)
        table = query and self._tables.find(instance_name, query.table.path[0])
        if not query or not table:
            return None
        scan = _Scan(query, TableSource(table, shape_of_table(table.schema), {}))
        if not (scan.subjects or scan.qualifier):
            return None
        indexes = [_existing(view) for view in self._views.all() if view.table is table]
        usable = [index for index in indexes if index and scan.can_use(index)]
        cause = scan.cause()
        for index in sorted(usable, key=lambda index: -scan.seek_depth(index)):
            if rewritten := scan.rewritten(index):
                return f"{cause} The index {index.id} covers it.", rewritten
        index, view_sql = scan.new_index(self._free_id(instance_name, scan.suggested_id()))
        self._views.define(instance_name, view_sql)
        covered = scan.rewritten(index)
        then = f"-- Then run:\n{covered}" if covered else f"-- Then find the row keys:\n{scan.row_key_query(index)}"
        creation = f"-- Create the materialized view {index.id}:\n{view_sql};\n{then}"
        if not usable or not scan.is_seek:
            return f"{cause} No index {'covers' if usable else 'serves'} it.", creation
        reason = f"{cause} The index {usable[0].id} gives the row keys to read, but lacks some of the columns."
        remedy = f"-- Find the row keys:\n{scan.row_key_query(usable[0])}"
        return reason, f"{remedy};\n-- Or cover the query.\n{creation}" if covered else remedy

    def _free_id(self, instance_name: str, stem: str) -> str:
        for view_id in _numbered(stem):
            with suppress(AlreadyExists):
                self._tables.check_room(instance_name, view_id)
                break
        return view_id


@lru_cache(MAX_RECORDED_SHAPES)
def _shape_if_seekable(sql: str) -> str | None:
    query = TableQuery.of(sql)
    if query and (any(tested(query, each) for each in query.conditions()) or qualifier_test(query) or ordering(query)):
        return shape_of(sql)
    return None


def _existing(view: View) -> _Index | None:
    query = TableQuery.of(view.record.query, may_unnest=True)
    if query is None or view.definition.groups is not None:
        return None
    selected = [item.expression for item in query.select.items if isinstance(item, tree.Aliased)]
    forms = [query.form(each) for each in selected]
    computed = [query.form(each) for each in selected if not isinstance(_read_by(each), tree.Path)]
    match query.select.source:
        case tree.Join(
            right=tree.Unnest(array=tree.Call(name="MAP_KEYS", arguments=(tree.Path() as family,)), alias=str(alias))
        ) if forms[view.definition.entries.shape.key_columns[0]] == (alias,):
            forms = [qualifiers_form(query, family) if form == (alias,) else form for form in forms]
        case tree.Join():
            return None
    names = {form: column.name for form, column in zip(forms, view.definition.columns, strict=True)}
    key = [forms[column] for column in view.definition.entries.shape.key_columns]
    return _Index(view.name.rpartition("/")[2], key, names, [query.form(each) for each in query.conditions()], computed)


def _read_by(node: tree.Node) -> tree.Node:
    """The map of which a node reads one constant entry, or else the node."""
    return node.operand if isinstance(node, tree.Subscript) and isinstance(node.index, tree.Literal) else node


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}_{number}" for number in count(2))


class _Scan:
    """A query over a table, and what it would be over an index."""

    def __init__(self, query: TableQuery, source: TableSource) -> None:
        self.table_id = source.name
        self._query = query
        self._columns = source.columns
        self._column_names = {column.name.lower() for column in source.columns}
        self._aliases = {
            item.alias.lower(): query.form(item.expression)
            for item in query.select.items
            if isinstance(item, tree.Aliased) and item.alias
        }
        tests = sorted(filter(None, [tested(query, each) for each in query.conditions()]), key=lambda test: not test[1])
        subjects = {query.form(subject): subject for subject, _ in tests if query.form(subject) != _ROW_KEY.names}
        self.qualifier = None if subjects else qualifier_test(query)
        self.is_seek = bool(subjects or self.qualifier)
        key_parts = [(column.name,) for column in source.columns if column.type.kind is not Kind.MAP]
        if not self.is_seek and (order := ordering(query)) and query.form(order[0]) not in key_parts[:2]:
            subjects = {query.form(subject): subject for subject in order}
        self.subjects = list(subjects.values())
        """What the conditions test, those that are pinned to points first, or else what the query sorts by."""
        self._tested = [qualifiers_form(query, self.qualifier.family)] if self.qualifier else list(subjects)
        self._never_null = {*self._tested, *key_parts}
        self._may_be_null = [] if self.is_seek else [node for form, node in subjects.items() if form not in key_parts]

    def cause(self) -> str:
        text = self._query.text
        if self.qualifier:
            return f"It scans {self.table_id} to match a qualifier of {text(self.qualifier.family)}."
        purpose = "match" if self.is_seek else "sort by"
        cause = f"It scans {self.table_id} to {purpose} {', '.join(map(text, self.subjects))}."
        if self._may_be_null:
            cause += f" An index leaves out the rows in which {' or '.join(map(text, self._may_be_null))} is NULL."
        return cause

    def can_use(self, index: _Index) -> bool:
        conditions = set(map(self._query.form, self._query.conditions()))
        is_complete = self._never_null.issuperset(index.key) and conditions.issuperset(index.conditions)
        selected = [item.expression for item in self._query.select.items if isinstance(item, tree.Aliased)]
        fails_no_sooner = {*self._tested, *map(self._query.form, selected)}.issuperset(index.computed)
        is_in_order = self.is_seek or index.key[: len(self._tested)] == self._tested
        return is_complete and fails_no_sooner and is_in_order and self.seek_depth(index) > 0

    def seek_depth(self, index: _Index) -> int:
        return next((depth for depth, form in enumerate(index.key) if form not in self._tested), len(index.key))

    def suggested_id(self) -> str:
        return f"{self.table_id}_by_{'qualifier' if self.qualifier else _name_for(self.subjects[0])}"

    def new_index(self, view_id: str) -> tuple[_Index, str]:
        query = self._query
        names: dict[Hashable, str] = {}
        items = []

        def select(form: Hashable, text: str, wanted: str) -> None:
            if form not in names:
                # Only a column that is passed on unchanged may keep the name that it has in the table.
                taken = {*map(str.lower, names.values()), "_timestamp", *self._column_names}
                is_column = text == quoted(wanted)
                names[form] = next(name for name in _numbered(wanted) if is_column or name.lower() not in taken)
                items.append(text if is_column else f"{text} AS {quoted(names[form])}")

        source = quoted(self.table_id)
        if self.qualifier:
            alias = next(name for name in _numbered("qualifier") if name not in self._column_names)
            select(self._tested[0], alias, alias)
            source += f", UNNEST(MAP_KEYS({query.text(self.qualifier.family)})) AS {alias}"
        for subject in self.subjects:
            select(query.form(subject), query.text(subject), _name_for(subject))
        select(_ROW_KEY.names, "_key", "_key")
        key = list(names)
        # Values that were repeated for each qualifier could outgrow their row tenfold, which would leave it out.
        while not self.qualifier and (missing := self._rewrite(_Index(view_id, key, names))[1]):
            for node in missing:
                if isinstance(node, tree.Path):
                    select(query.form(node), quoted(_name_for(node)), _name_for(node))
                else:
                    select(query.form(node), query.text(node), _name_for(node))
        order = ", ".join(quoted(names[form]) for form in key)
        return _Index(view_id, key, names), f"SELECT {', '.join(items)} FROM {source} ORDER BY {order}"

    def rewritten(self, index: _Index) -> str | None:
        """The query over an index, if that covers it."""
        edits, missing = self._rewrite(index)
        return None if missing else self._query.edited(edits, 0, len(self._query.sql))

    def row_key_query(self, index: _Index) -> str:
        conditions = []
        for condition in self._query.conditions():
            edits: dict[tuple[int, int], str] = {}
            if not list(self._substitute(condition, index, edits, False, "")):
                conditions.append(f"({self._query.edited(edits, *self._query.extent(condition))})")
        return f"SELECT {quoted(index.names[_ROW_KEY.names])} FROM {quoted(index.id)} WHERE {' AND '.join(conditions)}"

    def _rewrite(self, index: _Index) -> tuple[dict[tuple[int, int], str], list[tree.Expression]]:
        """Return the edits that turn the query to an index, and what it reads that the index lacks."""
        query, select = self._query, self._query.select
        table = query.token_at(query.table.at)
        edits = {(table.at, table.end): quoted(index.id)}
        missing: list[tree.Expression] = []
        range_name = query.table.alias or index.id
        for item in select.items:
            if isinstance(item, tree.Star):
                if item.excepted or item.replaced or not query.names_table(item.operand):
                    raise InvalidArgument("Only a plain star can be spelled out")
                paths = [tree.Path(0, (column.name,)) for column in self._columns]
                missing += [path for path in paths if path.names not in index.names]
                listed = [_named(index.names.get(path.names, ""), path.names[0]) for path in paths]
                star = next(token for token in query.tokens if token.at >= item.at and token.key == "*")
                edits[item.at, star.end] = ", ".join(listed)
            elif isinstance(path := item.expression, tree.Path) and not item.alias and query.form(path) in index.names:
                edits[query.extent(path)] = _named(index.names[query.form(path)], path.names[-1])
            else:
                missing += self._substitute(item.expression, index, edits, False, range_name)
        for condition in query.conditions():
            if query.form(condition) in index.conditions:
                edits[query.extent(condition)] = "TRUE"
            else:
                missing += self._substitute(condition, index, edits, False, range_name)
        for node in [*select.group_by, *filter(None, [select.having]), *select.windows, *query.query.order_by]:
            missing += self._substitute(node, index, edits, True, range_name)
        return edits, missing

    def _substitute(
        self, node: tree.Node, index: _Index, edits: dict[tuple[int, int], str], sees_aliases: bool, range_name: str
    ) -> Iterator[tree.Expression]:
        """Put the index's columns in the place of what they select, and yield the reads that are left."""
        query = self._query
        if self.qualifier and node is self.qualifier.condition:
            name = quoted(index.names[self._tested[0]])
            edits[query.extent(self.qualifier.condition)] = f"{name} = ({query.text(self.qualifier.qualifier)})"
            return
        read = _read_by(node)
        if sees_aliases and isinstance(read, tree.Path) and read.names[0].lower() in self._aliases:
            return
        form = query.form(node)
        if isinstance(node, tree.Expression) and form in index.names and any(paths_in(node)):
            name = index.names[form]
            is_hidden = sees_aliases and self._aliases.get(name.lower(), form) != form
            edits[query.extent(node)] = f"{quoted(range_name)}.{quoted(name)}" if is_hidden else quoted(name)
        elif (
            isinstance(node, tree.Expression)
            and isinstance(read, tree.Path)
            and query.column_of(read).lower() in self._column_names
            and query.form(read) not in index.names
        ):
            yield node
        elif isinstance(node, tree.Path) and query.names_table(node):
            raise InvalidArgument("A whole row of the table is not a row of the index")
        else:
            for child in tree.children(node):
                yield from self._substitute(child, index, edits, sees_aliases, range_name)


def _named(column: str, name: str) -> str:
    return quoted(name) if column == name else f"{quoted(column)} AS {quoted(name)}"


def _name_for(node: tree.Node) -> str:
    """A column keeps its name, and anything else is named after the first qualifier in it."""
    if isinstance(node, tree.Path):
        return node.names[-1]
    if isinstance(node, tree.Subscript) and isinstance(node.index, tree.Literal):
        qualifier = node.index.value
        text = qualifier.decode(errors="replace") if isinstance(qualifier, bytes) else qualifier
        if isinstance(text, str) and (name := re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")):
            return name[:_MAX_NAME_CHARACTERS]
    inner = (_name_for(child) for child in tree.children(node) if any(paths_in(child)))
    return next(inner).strip("_") or "value"
