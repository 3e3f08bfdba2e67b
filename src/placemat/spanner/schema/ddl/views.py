"""CREATE and DROP VIEW, and keeping views valid as the schema changes under them."""

from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, StatusError
from placemat.spanner.schema.ddl import indexes, rules
from placemat.spanner.schema.expressions import FunctionNames, analysing_engine, sql_column
from placemat.spanner.schema.model import Column, Schema, Table, View, differing_keys
from placemat.sql import catalog
from placemat.sql.syntax.ddl import tree as ddl
from placemat.sql.types import Kind

MAX_VIEWS = 5000


def create_view(schema: Schema, statement: ddl.CreateView) -> Schema:
    old = schema.find_view(statement.name) if statement.or_replace else None
    if old is None:
        rules.check_new_name(schema, "View", statement.name)
        rules.check_limit(len(schema.views) + 1, MAX_VIEWS, "views in the database")
    view = View(old.id if old else schema.last_id + 1, statement.name, statement.security, statement.query)
    # A replacement is analysed in its place, so that one which would read itself is caught.
    view = _analysed(_with_view(schema, view) if old else schema, view)
    return _with_view(schema, view)


def drop_view(schema: Schema, statement: ddl.DropView) -> Schema:
    view = schema.find_view(statement.name)
    if view is None and statement.if_exists:
        return schema
    return rules.without(schema, rules.found(view, "View", statement.name))


def rechecked(old: Schema, new: Schema) -> Schema:
    """Refuse a change that would break a view, or alter its columns."""
    if not old.views:
        return new
    changed = {
        *differing_keys(old.tables, new.tables),
        *differing_keys(old.views, new.views),
        *differing_keys(old.functions, new.functions),
        *differing_keys(old.sequences, new.sequences),
    }
    retypes = bool(old.proto_names) and (old.proto_files, old.proto_names) != (new.proto_files, new.proto_names)
    for view in new.views.values():
        if retypes or not changed.isdisjoint(view.source_ids):
            fibers.checkpoint()
            try:
                again = _analysed(new, view)
            except StatusError as error:
                raise FailedPrecondition(f"The change would break the view {view.name}. {error.message}") from None
            if again.columns != view.columns:
                raise FailedPrecondition(f"The change would alter the columns of the view {view.name}.")
            if again != view:
                new = _with_view(new, again)
    return new


def query_table(view: View, reference: catalog.TableReference) -> catalog.QueryTable:
    if reference.hints:
        raise InvalidArgument(f"The view {view.name} takes no table hints")
    return catalog.QueryTable(view.name, view.query)


def _with_view(schema: Schema, view: View) -> Schema:
    return replace(rules.with_name(schema, view), views={**schema.views, view.id: view})


def _analysed(schema: Schema, view: View) -> View:
    names = _Names(schema)
    try:
        outline = analysing_engine(schema.dialect).outline(catalog.QueryTable(view.name, view.query), names)
    except StatusError as error:
        raise type(error)(f"In the query of view {view.name}: {error.message}") from None
    if "SELECT *" in outline.features:
        raise InvalidArgument(f"View {view.name} must list its columns, and not use * {outline.features['SELECT *']}")
    columns: dict[str, Column] = {}
    for position, output in enumerate(outline.columns, 1):
        if not output.name or output.name.lower() in columns:
            raise InvalidArgument(f"Column {position} of view {view.name} needs a name of its own.")
        if output.type.contains(Kind.STRUCT):
            raise InvalidArgument(f"Column {output.name} of view {view.name} cannot hold a STRUCT.")
        columns[output.name.lower()] = Column(position, output.name, output.type)
    return replace(view, columns=tuple(columns.values()), source_ids=tuple(sorted(names.found_ids)))


class _EmptyTable:
    """A `catalog.Table` with no rows."""

    primary_key = ()

    def __init__(self, table: Table, name: str) -> None:
        self.name = table.spelled(name)
        self.columns = list(map(sql_column, table.columns))

    def choose_path(self, request: catalog.ScanRequest) -> catalog.AccessPath:
        return catalog.AccessPath(self.name, lambda *_: [])


class _Names(FunctionNames):
    """With tables and views too."""

    def find_table(self, reference: catalog.TableReference) -> catalog.Table | catalog.QueryTable | None:
        name = ".".join(reference.path)
        if view := self.schema.find_view(name):
            self.found_ids.add(view.id)
            return query_table(view, reference)
        if table := self.schema.find_table(name):
            indexes.forced_index(self.schema, table, reference)
            self.found_ids.add(table.id)
            return _EmptyTable(table, name)
        return None
