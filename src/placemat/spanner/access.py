"""Holding a session's calls to what its database role may do. Views are checked as the SQL catalog finds them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from placemat.runtime.errors import PermissionDenied
from placemat.spanner.data import spans
from placemat.spanner.data.layout import Keyspace, Layout
from placemat.spanner.data.spans import Span
from placemat.spanner.data.writer import Delete, Mutation, WriteKind
from placemat.spanner.schema.model import ChangeStream, Schema, Sequence, Table
from placemat.spanner.schema.rights import Rights
from placemat.sql.catalog import Counter

if TYPE_CHECKING:
    from placemat.sql.engine import Statement

_PRIVILEGES = {
    WriteKind.INSERT: ("INSERT",),
    WriteKind.INSERT_OR_IGNORE: ("INSERT",),
    WriteKind.INSERT_OR_UPDATE: ("INSERT", "UPDATE"),
    WriteKind.REPLACE: ("INSERT", "DELETE"),
    WriteKind.UPDATE: ("UPDATE",),
}


def rights_of(latest: Layout, role: str, read: Layout | None = None) -> Rights:
    """Return what the latest grants allow in the version that is read, which by default is the latest."""
    read = read or latest
    rights: Rights | None = read.derived.get((Rights, role))
    if rights is None or rights.schema is not latest.schema:
        rights = read.derived[Rights, role] = Rights(latest.schema, role, read.schema)
    return rights


class GuardedCounter:
    """A `catalog.Counter`."""

    def __init__(self, counter: Counter, sequence: Sequence, rights: Rights) -> None:
        self._counter = counter
        self._sequence = sequence
        self._rights = rights

    def next_value(self, context: Any) -> int:
        self._rights.check("UPDATE", self._sequence)
        return self._counter.next_value(context)

    def state(self, context: Any) -> int | None:
        self._rights.check("SELECT", self._sequence)
        return self._counter.state(context)


def check_mutation(rights: Rights, mutation: Mutation) -> None:
    if isinstance(mutation, Delete):
        rights.check("DELETE", mutation.table)
    else:
        _check_write(rights, mutation.kind, mutation.table, [column.id for column in mutation.columns])


def check_read(rights: Rights, keyspace: Keyspace, column_ids: list[int], wanted: list[Span]) -> None:
    """A key set tests the columns that it gives values for, as a WHERE clause would. So does a null-filtered index."""
    parts = 0
    for span in wanted:
        whole = spans.under(keyspace, span.prefix)
        is_prefix = (span.start, span.end) == (whole.start, whole.end)
        parts = max(parts, len(span.prefix) if is_prefix else len(keyspace.key))
    tested = [part.column_id for part in keyspace.key[:parts]]
    rights.check(
        "SELECT", keyspace.table, [*column_ids, *tested, *(keyspace.index.required_ids if keyspace.index else ())]
    )


def check_stream(rights: Rights, stream: ChangeStream) -> None:
    rights.check("SELECT", stream)
    rights.check("EXECUTE", stream)


def check_statement(rights: Rights, schema: Schema, statement: "Statement") -> None:
    """`schema` is the version that the statement was prepared under."""
    # These need the SQL engine, which is too slow to load while the server starts.
    from placemat.spanner.change_streams.function import StreamTable
    from placemat.spanner.query.tables import SqlTable
    from placemat.sql.engine import Change, ChangeKind

    target = statement.table if isinstance(statement, Change) else None
    for use in statement.tables:
        if any(map(rights.is_excused_by, map(schema.find_view, use.views))):
            continue
        if isinstance(use.table, StreamTable):
            check_stream(rights, use.table.stream)
        elif isinstance(use.table, SqlTable) and (use.named or use.table is not target):
            rights.check("SELECT", use.table.table, _ids(use.table.table, use.named))
    if isinstance(statement, Change) and isinstance(target, SqlTable):
        table = target.table
        if statement.kind is ChangeKind.DELETE:
            rights.check("DELETE", table)
        else:
            _check_write(rights, WriteKind[statement.kind.name], table, _ids(table, statement.assigned))
        if statement.conflict is not None and statement.conflict.updated:
            _check_write(rights, WriteKind.UPDATE, table, _ids(table, statement.conflict.updated))
        if statement.returning is not None and statement.returning.reads:
            rights.check("SELECT", table, _ids(table, statement.returning.reads))


def check_profile(rights: Rights, schema: Schema, statement: "Statement") -> None:
    """Counts take in the rows that a view hides, and by varying a condition a role could spell those out."""
    for use in statement.tables:
        for name in use.views:
            if rights.is_excused_by(schema.find_view(name)):
                raise PermissionDenied(
                    f"Role {rights.role_name} cannot be given the statistics of a statement that reads {name}, "
                    "a view with its definer's rights."
                )


def _check_write(rights: Rights, kind: WriteKind, table: Table, column_ids: list[int]) -> None:
    """An update names the key only to say which row it means."""
    key_ids = {part.column_id for part in table.key}
    needed = {"INSERT": column_ids, "UPDATE": [id_ for id_ in column_ids if id_ not in key_ids], "DELETE": []}
    for privilege in _PRIVILEGES[kind]:
        rights.check(privilege, table, needed[privilege])


def _ids(table: Table, positions: Iterable[int]) -> list[int]:
    return [table.columns[position].id for position in positions]
