"""What a session talks to: a Spanner database, or a Bigtable instance."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from placemat.client.channel import Caller, Channel
from placemat.client.statements import quote
from placemat.rpc import control_requests
from placemat.rpc.control import find_target
from placemat.rpc.services import DATABASE_ADMIN, SPANNER_INSTANCE_ADMIN
from placemat.runtime.errors import AlreadyExists, NotFound, PermissionDenied
from placemat.sql.dialect import Dialect

DIALECTS = {"googlesql": Dialect.SPANNER, "postgresql": Dialect.POSTGRESQL, "bigtable": Dialect.BIGTABLE}

_FULL_NAME = re.compile(r"(?P<project>projects/[^/]+)/instances/(?P<instance>[^/]+)(?:/databases/(?P<database>[^/]+))?")
_MAX_NAMES_SHOWN = 10


class Target(Struct, frozen=True):
    name: str
    dialect: Dialect

    @property
    def id(self) -> str:
        return self.name.rpartition("/")[2]


def list_targets(channel: Channel) -> list[Target]:
    """Every database, and every Bigtable instance that is in use, in order of name."""
    listed = Caller(channel).ask_for_list(control_requests.ListTargets(), control_requests.Target)
    return sorted((Target(each.name, DIALECTS[each.dialect]) for each in listed), key=lambda target: target.name)


def resolve(channel: Channel, name: str, create: Dialect | None = None) -> Target:
    """Find a target by its full name, or by an unambiguous end of it.

    With `create`, a database named in full is made in that dialect if it is missing, and so is its instance.
    """
    caller = Caller(channel)
    if not (parts := _FULL_NAME.fullmatch(name)):
        targets = {target.name: target for target in list_targets(channel)}
        if found := find_target(name, targets):
            return targets[found]
        names = list(targets)
        known = f"These exist: {', '.join(names[:_MAX_NAMES_SHOWN])}." if names else "The server has none yet."
        raise NotFound(
            f"No Spanner database or Bigtable instance is named {name!r}. {known} To start a new one, name it in full:"
            " projects/P/instances/I/databases/D for Spanner, or projects/P/instances/I for Bigtable."
        )
    if not parts["database"]:
        return Target(name, Dialect.BIGTABLE)  # An instance springs up when it is first used.
    try:
        database = caller.call(DATABASE_ADMIN, "GetDatabase", name=name)
    except PermissionDenied:  # Those who may run SQL in a database need not have the right to get it.
        if listed := [target for target in list_targets(channel) if target.name == name]:
            return listed[0]
        raise
    except NotFound:
        if create is None:
            raise
        _ensure_instance(caller, parts["project"], parts["instance"])
        create_database(caller, name, create)
        return resolve(channel, name)
    dialects = database.DESCRIPTOR.fields_by_name["database_dialect"].enum_type.values_by_name
    is_postgresql = database.database_dialect == dialects["POSTGRESQL"].number
    return Target(name, Dialect.POSTGRESQL if is_postgresql else Dialect.SPANNER)


def create_database(caller: Caller, name: str, dialect: Dialect, statements: Sequence[str] = ()) -> None:
    instance_name, _, database_id = name.partition("/databases/")
    caller.complete(
        DATABASE_ADMIN,
        "CreateDatabase",
        parent=instance_name,
        create_statement=f"CREATE DATABASE {quote(database_id, dialect)}",
        extra_statements=statements,
        database_dialect="POSTGRESQL" if dialect is Dialect.POSTGRESQL else "GOOGLE_STANDARD_SQL",
    )


def _ensure_instance(caller: Caller, project: str, instance_id: str) -> None:
    instance = {"config": f"{project}/instanceConfigs/emulator-config", "display_name": "Placemat", "node_count": 1}
    with suppress(AlreadyExists):
        caller.complete(
            SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=project, instance_id=instance_id, instance=instance
        )
