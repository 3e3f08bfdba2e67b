"""What a database role may do: its own grants, those of `public`, and those of the roles that it is a member of."""

from collections.abc import Collection

from placemat.runtime.errors import PermissionDenied, StatusError
from placemat.spanner.schema.model import (
    INFO_READER,
    PUBLIC,
    ChangeStream,
    Grant,
    Schema,
    Sequence,
    Table,
    View,
    namespace_of,
)
from placemat.sql.syntax.lexer import abbreviate

Protected = Table | View | ChangeStream | Sequence

_NOUNS = {Table: "table", View: "view", ChangeStream: "change stream", Sequence: "sequence"}


def memberships(schema: Schema, role_name: str) -> set[str]:
    """Return the lower-case names of a role and of all that it inherits from, except by being in `public`."""
    found, waiting = set(), [role_name.lower()]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += schema.roles[name].member_of
    return found


class Quotation(Exception):
    """The cause of an error whose message quotes stored values. A role that cannot read them gets `plain` instead."""

    def __init__(self, table: Table, column_ids: Collection[int], plain: str) -> None:
        self.table = table
        self.column_ids = column_ids
        self.plain = plain


class Rights:
    """Those that `schema` gives a role over the version that it reads, which may be an earlier one.

    A grant says nothing of what was gone when it was made. So a column or a DEFINER view that has changed since the
    version read needs the grant in both. Making it takes time in proportion to the role's grants.
    """

    def __init__(self, schema: Schema, role_name: str, read: Schema | None = None) -> None:
        role = schema.find_role(role_name)
        if role is None:
            raise PermissionDenied(f"Role not found: {abbreviate(role_name)}.")
        self.schema = schema
        self._read = read = read or schema
        self._then = Rights(read, role_name) if read is not schema and read.find_role(role_name) else None
        self.role_name = role.name
        self.roles = memberships(schema, role_name) | {PUBLIC}
        self.sees_whole_schema = INFO_READER in self.roles
        self._grants = frozenset().union(*(schema.roles[name].grants for name in self.roles))
        self._partial = {(grant.object_id, grant.privilege) for grant in self._grants}

    def reaches(self, object_name: str) -> bool:
        """Whether it has USAGE on the object's schema, which is all that calling a function needs."""
        namespace = self.schema.find_namespace(namespace_of(object_name))
        return namespace is not None and Grant(namespace.id, "USAGE") in self._grants

    def is_excused_by(self, view: View | None) -> bool:
        """Whether what a view reads needs no privilege. An earlier version must be DEFINER both then and now."""
        latest = view and self.schema.views.get(view.id)
        if view is None or latest is None or not view.security == latest.security == "DEFINER":
            return False
        if self._read is self.schema or self._allowed_then("SELECT", view):
            return True
        return all(map(self._is_unchanged, (view.id, *view.source_ids)))

    def censor(self, error: StatusError) -> None:
        cause = error.__cause__
        if isinstance(cause, Quotation) and not self.allows("SELECT", cause.table, cause.column_ids):
            error.message = cause.plain

    def allows(self, privilege: str, target: Protected, column_ids: Collection[int] = ()) -> bool:
        """With no columns, as for COUNT(*), the privilege on any one of them is enough."""
        if not self.reaches(target.name):
            return False
        if self._read is not self.schema and isinstance(target, Table):
            changed_ids = self._changed_columns(target, column_ids)
            if changed_ids and not self._allowed_then(privilege, target, changed_ids):
                return False
        return (target.id, privilege) in self._partial and (
            Grant(target.id, privilege) in self._grants
            or all(Grant(target.id, privilege, column_id) in self._grants for column_id in column_ids)
        )

    def check(self, privilege: str, target: Protected, column_ids: Collection[int] = ()) -> None:
        if not self.allows(privilege, target, column_ids):
            what = f"{_NOUNS[type(target)]} {target.name}"
            if isinstance(target, ChangeStream) and privilege == "EXECUTE":
                what = f"table function {self.schema.read_function_name(target)}"
            raise self.refusal(what)

    def refusal(self, what: str) -> PermissionDenied:
        return PermissionDenied(f"Role {self.role_name} does not have required privileges on {what}.")

    def _allowed_then(self, privilege: str, target: Protected, column_ids: Collection[int] = ()) -> bool:
        return self._then is not None and self._then.allows(privilege, target, column_ids)

    def _is_unchanged(self, object_id: int) -> bool:
        """Whether a view that names the object would find in it now all that it does in the version read."""
        then, now = self._read, self.schema
        if table := then.tables.get(object_id):
            heirs = [now.find_table(name) for name in (table.name, table.synonym) if name]
            has_lost_name = any(heir is None or heir.id != object_id for heir in heirs)
            return not (has_lost_name or self._changed_columns(table, table.positions))
        is_same_view = then.views.get(object_id) == now.views.get(object_id)
        return is_same_view and then.functions.get(object_id) == now.functions.get(object_id)

    def _changed_columns(self, table: Table, column_ids: Collection[int]) -> list[int]:
        """Return those that have been dropped, or are now generated in another way."""
        latest = self.schema.tables.get(table.id)
        return [
            id_
            for id_ in column_ids
            if not (latest and id_ in latest.positions and latest.column(id_).generated == table.column(id_).generated)
        ]
