"""CREATE and DROP ROLE, GRANT and REVOKE. `rights` says what the grants add up to."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.spanner.schema.ddl import rules
from placemat.spanner.schema.model import PUBLIC, SYSTEM_ROLES, Grant, Namespace, Role, Schema, Table, namespace_of
from placemat.spanner.schema.rights import Protected, memberships
from placemat.sql.dialect import Dialect
from placemat.sql.syntax.ddl import tree as ddl

MAX_ROLES = 100

_PRIVILEGES = {
    "TABLE": ("SELECT", "INSERT", "UPDATE", "DELETE"),
    "VIEW": ("SELECT",),
    "CHANGE STREAM": ("SELECT",),
    "SEQUENCE": ("SELECT", "UPDATE"),
    "TABLE FUNCTION": ("EXECUTE",),
    "SCHEMA": ("USAGE",),
}


def create_role(schema: Schema, statement: ddl.CreateRole) -> Schema:
    name = statement.name
    rules.check_name("Role", name)
    prefixes = ("spanner_", "pg_") if schema.dialect is Dialect.POSTGRESQL else ("spanner_",)
    if name.lower() == PUBLIC or name.lower().startswith(prefixes):
        raise InvalidArgument(f"The role name {name} is reserved for system roles.")
    if schema.find_role(name):
        raise FailedPrecondition(f"Duplicate role name: {name}.")
    rules.check_limit(len(schema.roles) - len(SYSTEM_ROLES) + 1, MAX_ROLES, "roles in the database")
    return _with_role(schema, Role(name))


def drop_role(schema: Schema, statement: ddl.DropRole) -> Schema:
    if statement.if_exists and not schema.find_role(statement.name):
        return schema
    role = _role_named(schema, statement.name)
    if role.name in SYSTEM_ROLES:
        raise InvalidArgument(f"The system role {role.name} cannot be dropped.")
    if role.grants:
        raise FailedPrecondition(f"Cannot drop role {role.name} while it has privileges: revoke them first.")
    key = role.name.lower()
    for member in schema.roles.values():
        if key in member.member_of:
            schema = _with_role(schema, replace(member, member_of=rules.less_one(member.member_of, key)))
    return replace(schema, roles=rules.less(schema.roles, key))


def grant_roles(schema: Schema, statement: ddl.GrantRoles) -> Schema:
    granted = dict.fromkeys(_role_named(schema, name).name.lower() for name in statement.granted)
    if PUBLIC in granted:
        raise InvalidArgument(f"Every role is a member of {PUBLIC}, which cannot be granted or revoked.")
    for name in dict.fromkeys(name.lower() for name in statement.members):
        member = _role_named(schema, name)
        if member.name in SYSTEM_ROLES:
            raise InvalidArgument(f"The system role {member.name} cannot be a member of another role.")
        if statement.revokes:
            member_of = tuple(key for key in member.member_of if key not in granted)
        elif any(name in memberships(schema, key) for key in granted):
            raise FailedPrecondition(f"The grant would make role {member.name} a member of itself.")
        else:
            member_of = tuple(dict.fromkeys((*member.member_of, *granted)))
        schema = _with_role(schema, replace(member, member_of=member_of))
    return schema


def grant_privileges(schema: Schema, statement: ddl.GrantPrivileges) -> Schema:
    for privilege in statement.privileges:
        _check_suits(statement.kind, privilege)
    grants: set[Grant] = set()
    for target in _targets(schema, statement):
        fibers.checkpoint()
        for privilege in dict.fromkeys(statement.privileges):
            grants.update(_grants(privilege, target, statement.kind))
    for name in dict.fromkeys(statement.roles):
        role = _role_named(schema, name)
        if role.name in SYSTEM_ROLES and role.name != PUBLIC:
            raise InvalidArgument(f"The privileges of the system role {role.name} cannot be changed.")
        kept = _revoked(role.grants, grants) if statement.revokes else role.grants | grants
        schema = _with_role(schema, replace(role, grants=kept))
    return schema


def _revoked(held: frozenset[Grant], revoked: set[Grant]) -> frozenset[Grant]:
    """Revoking on a table revokes on its columns too, but not the other way round."""
    return held - revoked - {each for each in held if each.column_id and replace(each, column_id=0) in revoked}


def _check_suits(kind: str, privilege: ddl.Privilege) -> None:
    if privilege.name not in _PRIVILEGES[kind]:
        raise InvalidArgument(f"{privilege.name} is not a privilege on a {kind.lower()}.")
    if privilege.columns and (kind != "TABLE" or privilege.name == "DELETE"):
        raise InvalidArgument(f"{privilege.name} on a {kind.lower()} cannot be limited to some columns.")


def _grants(privilege: ddl.Privilege, target: Protected | Namespace, kind: str) -> Iterator[Grant]:
    if kind == "TABLE" and not isinstance(target, Table):
        _check_suits("VIEW", privilege)
    if not (privilege.columns and isinstance(target, Table)):
        yield Grant(target.id, privilege.name)
        return
    for column in rules.distinct_columns(target, privilege.columns, privilege.name):
        if column.generated and privilege.name != "SELECT":
            raise InvalidArgument(f"{privilege.name} is not a privilege on the generated column {column.name}.")
        yield Grant(target.id, privilege.name, column.id)


def _targets(schema: Schema, statement: ddl.GrantPrivileges) -> Iterable[Protected | Namespace]:
    kind, names = statement.kind, dict.fromkeys(statement.names)
    if kind == "SCHEMA":
        return [rules.namespace_named(schema, name) for name in names]
    if kind == "TABLE FUNCTION":
        return [rules.found(schema.find_read_function(name), "Table function", name) for name in names]
    by_kind: dict[str, Mapping[int, Protected]] = {
        "TABLE": schema.tables,
        "VIEW": schema.views,
        "CHANGE STREAM": schema.change_streams,
        "SEQUENCE": schema.sequences,
    }
    if statement.all_in_schemas:
        wanted = {rules.namespace_named(schema, name).name.lower() for name in names}
        return [each for each in by_kind[kind].values() if each.name and namespace_of(each.name).lower() in wanted]
    if kind == "TABLE":
        covers_views = schema.dialect is Dialect.POSTGRESQL
        return [(schema.find_view(name) if covers_views else None) or rules.table_named(schema, name) for name in names]
    found = ((by_kind[kind].get(schema.ids_by_name.get(name.lower(), 0)), name) for name in names)
    return [rules.found(target, kind.capitalize(), name) for target, name in found]


def _role_named(schema: Schema, name: str) -> Role:
    return rules.found(schema.find_role(name), "Role", name)


def _with_role(schema: Schema, role: Role) -> Schema:
    return replace(schema, roles=schema.roles | {role.name.lower(): role})
