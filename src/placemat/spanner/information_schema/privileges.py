"""Roles and their grants.

Each kind of object has two tables. In the one named `..._PRIVILEGES`, a role sees the grants of `public` too, and for
tables and columns anyone's grants on what it can see. In `ROLE_..._GRANTS` it sees only its own and those it inherits.
"""

from collections.abc import Iterable, Iterator

from placemat.spanner.information_schema.declaration import Rows, view
from placemat.spanner.information_schema.streams import ROUTINE, STREAM
from placemat.spanner.information_schema.visibility import Visible
from placemat.spanner.schema.model import PUBLIC, SYSTEM_ROLES, Grant, Role, Table, View

_TABLE = "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME"
_UNUSED = {"GRANTOR": None, "IS_GRANTABLE": "NO"}


@view("ROLE_NAME IS_SYSTEM")
def _roles(visible: Visible) -> Rows:
    return ((role.name, role.name in SYSTEM_ROLES) for role in visible.roles)


@view("ROLE_NAME GRANTEE")
def _role_grantees(visible: Visible) -> Rows:
    return ((visible.schema.roles[key].name, role.name) for role in visible.roles for key in role.member_of)


@view(f"{_TABLE} PRIVILEGE_TYPE GRANTEE")
def _table_privileges(visible: Visible) -> Rows:
    return ((*what, grantee) for grantee, *what in _on_tables(visible, visible.schema.roles.values()))


@view(f"GRANTOR GRANTEE {_TABLE} PRIVILEGE_TYPE IS_GRANTABLE", **_UNUSED)
def _role_table_grants(visible: Visible) -> Rows:
    return _on_tables(visible, _own_roles(visible))


@view(f"{_TABLE} COLUMN_NAME PRIVILEGE_TYPE GRANTEE")
def _column_privileges(visible: Visible) -> Rows:
    return ((*what, grantee) for grantee, *what in _on_columns(visible, visible.schema.roles.values()))


@view(f"GRANTOR GRANTEE {_TABLE} COLUMN_NAME PRIVILEGE_TYPE IS_GRANTABLE", **_UNUSED)
def _role_column_grants(visible: Visible) -> Rows:
    return _on_columns(visible, _own_roles(visible))


@view(f"{STREAM} PRIVILEGE_TYPE GRANTEE")
def _change_stream_privileges(visible: Visible) -> Rows:
    return ((*what, grantee) for grantee, *what in _on_streams(visible, visible.roles, "SELECT"))


@view(f"{STREAM} PRIVILEGE_TYPE GRANTEE")
def _role_change_stream_grants(visible: Visible) -> Rows:
    return ((*what, grantee) for grantee, *what in _on_streams(visible, _own_roles(visible), "SELECT"))


@view(f"{ROUTINE} PRIVILEGE_TYPE GRANTEE")
def _routine_privileges(visible: Visible) -> Rows:
    return ((*what, grantee) for grantee, *what in _on_streams(visible, visible.roles, "EXECUTE"))


@view(f"GRANTOR GRANTEE {ROUTINE} PRIVILEGE_TYPE IS_GRANTABLE", **_UNUSED)
def _role_routine_grants(visible: Visible) -> Rows:
    return _on_streams(visible, _own_roles(visible), "EXECUTE")


def _own_roles(visible: Visible) -> list[Role]:
    return [role for role in visible.roles if visible.rights is None or role.name != PUBLIC]


def _grants(visible: Visible, roles: Iterable[Role]) -> Iterator[tuple[Role, Table | View, Grant]]:
    """Yield those on tables and views."""
    relations: list[Table | View] = [*visible.tables, *visible.views]
    by_id = {each.id: each for each in relations}
    for role in roles:
        yield from ((role, by_id[grant.object_id], grant) for grant in sorted(role.grants) if grant.object_id in by_id)


def _on_tables(visible: Visible, roles: Iterable[Role]) -> Rows:
    return ((role.name, on.name, grant.privilege) for role, on, grant in _grants(visible, roles) if not grant.column_id)


def _on_columns(visible: Visible, roles: Iterable[Role]) -> Rows:
    """A grant on a whole table or view counts for each of its columns."""
    rows = (
        (role.name, on.name, column.name, grant.privilege)
        for role, on, grant in _grants(visible, roles)
        for column in (visible.columns(on) if isinstance(on, Table) else on.columns)
        if grant.privilege != "DELETE" and grant.column_id in (0, column.id)
    )
    return iter(dict.fromkeys(rows))


def _on_streams(visible: Visible, roles: Iterable[Role], privilege: str) -> Rows:
    for role in roles:
        for stream in visible.schema.change_streams.values():
            if Grant(stream.id, privilege) in role.grants:
                name = visible.schema.read_function_name(stream) if privilege == "EXECUTE" else stream.name
                yield role.name, name, privilege
