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
    """Those of one role, in one version of a schema. Making it takes time in proportion to the role's grants."""

    def __init__(self, schema: Schema, role_name: str) -> None:
        role = schema.find_role(role_name)
        if role is None:
            raise PermissionDenied(f"Role not found: {abbreviate(role_name)}.")
        self._schema = schema
        self.role_name = role.name
        self.roles = memberships(schema, role_name) | {PUBLIC}
        self.sees_whole_schema = INFO_READER in self.roles
        self._grants = frozenset().union(*(schema.roles[name].grants for name in self.roles))
        self._partial = {(grant.object_id, grant.privilege) for grant in self._grants}

    def reaches(self, object_name: str) -> bool:
        """Whether it has USAGE on the object's schema, which is all that calling a function needs."""
        namespace = self._schema.find_namespace(namespace_of(object_name))
        return namespace is not None and Grant(namespace.id, "USAGE") in self._grants

    def is_excused_by(self, view: View | None) -> bool:
        """Whether what a view reads needs no privilege. An earlier version must be DEFINER both then and now."""
        latest = view and self._schema.views.get(view.id)
        return all(each is not None and each.security == "DEFINER" for each in (view, latest))

    def censor(self, error: StatusError) -> None:
        cause = error.__cause__
        if isinstance(cause, Quotation) and not self.allows("SELECT", cause.table, cause.column_ids):
            error.message = cause.plain

    def allows(self, privilege: str, target: Protected, column_ids: Collection[int] = ()) -> bool:
        """With no columns, as for COUNT(*), the privilege on any one of them is enough."""
        if not self.reaches(target.name):
            return False
        return (target.id, privilege) in self._partial and (
            Grant(target.id, privilege) in self._grants
            or all(Grant(target.id, privilege, column_id) in self._grants for column_id in column_ids)
        )

    def check(self, privilege: str, target: Protected, column_ids: Collection[int] = ()) -> None:
        if not self.allows(privilege, target, column_ids):
            what = f"{_NOUNS[type(target)]} {target.name}"
            if isinstance(target, ChangeStream) and privilege == "EXECUTE":
                what = f"table function {self._schema.read_function_name(target)}"
            raise self.refusal(what)

    def refusal(self, what: str) -> PermissionDenied:
        return PermissionDenied(f"Role {self.role_name} does not have required privileges on {what}.")
