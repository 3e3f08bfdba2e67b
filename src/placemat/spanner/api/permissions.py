"""The IAM permissions that each Spanner call needs, and the predefined roles that hold them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import msgspec

from placemat.rpc.host import Host
from placemat.rpc.iam import Iam, IamApi, Needs, collection_of, needs_from
from placemat.rpc.messages import Message
from placemat.rpc.services import DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN
from placemat.runtime.errors import InvalidArgument, NotFound
from placemat.spanner.admin import names
from placemat.spanner.admin.registry import Registry
from placemat.spanner.sessions import session_not_found
from placemat.spanner.transactions.identity import TransactionId

_READING = (
    "instances.get sessions.* databases.getDdl databases.select databases.read databases.beginReadOnlyTransaction "
    "databases.partition*"
)
_ROLES = {
    "admin": "*",
    "databaseAdmin": "instances.get instances.list sessions.* database*",
    "databaseUser": f"{_READING} databases.begin* databases.write databases.updateDdl databaseOperations.*",
    "databaseReader": _READING,
    "fineGrainedAccessUser": "databases.useRoleBasedAccess databaseRoles.list",
    "databaseRoleUser": "databaseRoles.use",
    "viewer": "instance*.get instance*.list databases.get databases.list",
    "backupAdmin": "instances.get instances.list databases.get databases.list databases.createBackup "
    "backup*s.c* backup*s.delete backup*s.get* backup*s.list backup*s.setIamPolicy backup*s.update",
    "backupWriter": "instances.get databases.get databases.list databases.createBackup backupOperations.get "
    "backupOperations.list backups.c* backups.get backups.list backupSchedules.create backupSchedules.get "
    "backupSchedules.list",
    "restoreAdmin": "instances.get instances.list databases.create databases.get databases.list databaseOperations.* "
    "backups.get backups.list backups.restoreDatabase",
}

# `needs_from` explains these tables.
# Nothing is written until a commit, so the right to write is checked there, and where partitioned DML begins.
_DATA = {
    **dict.fromkeys(("CreateSession", "BatchCreateSessions"), "sessions.create@database"),
    "GetSession": "sessions.get@name",
    "ListSessions": "sessions.list@database",
    "DeleteSession": "sessions.delete@name",
    **dict.fromkeys(("ExecuteSql", "ExecuteStreamingSql"), "databases.select@session"),
    **dict.fromkeys(("Read", "StreamingRead"), "databases.read@session"),
    **dict.fromkeys(("ExecuteBatchDml", "Commit", "BatchWrite"), "databases.write@session"),
    "Rollback": "databases.beginOrRollbackReadWriteTransaction@session",
    "PartitionQuery": "databases.partitionQuery@session",
    "PartitionRead": "databases.partitionRead@session",
}
_SELECTING = (
    "ExecuteSql",
    "ExecuteStreamingSql",
    "ExecuteBatchDml",
    "Read",
    "StreamingRead",
    "PartitionQuery",
    "PartitionRead",
)
_BEGINNINGS = {
    "read_write": "spanner.databases.beginOrRollbackReadWriteTransaction",
    "partitioned_dml": "spanner.databases.beginPartitionedDmlTransaction",
}
_BEGIN_READ_ONLY = "spanner.databases.beginReadOnlyTransaction"
_USE_ROLES = "spanner.databases.useRoleBasedAccess"
_READING_STREAMS = ("ExecuteStreamingSql", "StreamingRead")
_ID_DECODER = msgspec.msgpack.Decoder(TransactionId)
_POLICIES = {
    "GetIamPolicy": "*.getIamPolicy@resource",
    "SetIamPolicy": "*.setIamPolicy@resource",
    "TestIamPermissions": "",
}


def _managing(noun: str, field: str) -> dict[str, str]:
    """The five standard methods of a kind of resource."""
    collection = f"{noun[0].lower()}{noun[1:]}s"
    return {
        f"Create{noun}": f"{collection}.create@parent",
        f"Get{noun}": f"{collection}.get@name",
        f"List{noun}s": f"{collection}.list@parent",
        f"Update{noun}": f"{collection}.update@{field}.name",
        f"Delete{noun}": f"{collection}.delete@name",
        f"List{noun}Operations": f"{collection[:-1]}Operations.list@parent",
    }


_INSTANCE_CALLS = {
    **_managing("Instance", "instance"),
    **_managing("InstanceConfig", "instance_config"),
    **_managing("InstancePartition", "instance_partition"),
}
_DATABASE_CALLS = {
    **_managing("Database", "database"),
    **_managing("Backup", "backup"),
    **_managing("BackupSchedule", "backup_schedule"),
    "DropDatabase": "databases.drop@database",
    "GetDatabaseDdl": "databases.getDdl@database",
    "UpdateDatabaseDdl": "databases.updateDdl@database",
    "ListDatabaseRoles": "databaseRoles.list@parent",
    "CreateBackup": "backups.create@parent databases.createBackup@backup.database",
    "CreateBackupSchedule": "backupSchedules.create@parent databases.createBackup@parent",
    "CopyBackup": "backups.create@parent backups.copy@source_backup",
    "RestoreDatabase": "databases.create@parent backups.restoreDatabase@backup",
}


def protect_spanner(host: Host, registry: Registry) -> None:
    """Check every call, and serve the policy calls."""
    host.iam.define_roles(
        {f"roles/spanner.{role}": [f"spanner.{each}" for each in text.split()] for role, text in _ROLES.items()}
    )
    host.iam.operation_permission = lambda verb, collection: f"spanner.{collection[:-1]}Operations.{verb}"
    data = {method: needs_from("spanner", text) for method, text in _DATA.items()} | {"BeginTransaction": _beginning}
    data |= {method: partial(_selecting, data[method]) for method in _SELECTING}
    by_role = {method: partial(_data_needs, registry, needs) for method, needs in data.items()}
    report_lost_session = partial(_report_lost_session, host.iam, registry)
    host.iam.protect(SPANNER, by_role, _READING_STREAMS, before_denial=report_lost_session)
    in_databases = {
        "databases": registry.databases.get,
        "backups": registry.backups.get,
        "backupSchedules": registry.schedules.get,
    }
    services: list[tuple[str, dict[str, str], dict[str, Callable[[str], object]]]] = [
        (SPANNER_INSTANCE_ADMIN, _INSTANCE_CALLS, {"instances": registry.instances.get}),
        (DATABASE_ADMIN, _DATABASE_CALLS, dict(in_databases)),
    ]
    for service, methods, getters in services:
        host.iam.protect(
            service, {method: needs_from("spanner", text) for method, text in (methods | _POLICIES).items()}
        )
        host.router.add(service, IamApi(host.iam, _existence_check(getters), registry.changes.lock))


def _existence_check(getters: dict[str, Callable[[str], object]]) -> Callable[[str], object]:
    def check_exists(resource: str) -> object:
        if get := getters.get(collection_of(resource)):
            return get(resource)
        raise InvalidArgument(
            f"Invalid resource {resource[:200]!r}: this service has policies of {', '.join(getters)}."
        )

    return check_exists


def _data_needs(registry: Registry, ordinary: Needs, request: Message) -> Iterator[tuple[str, str]]:
    """A session with a database role needs only the right to take that role, whose grants decide the rest."""
    for permission, resource in ordinary(request):
        is_session = collection_of(resource) == "sessions"
        database = names.parent(resource) if is_session else resource
        if role := _session_role(registry, resource) if is_session else _requested_role(request):
            yield _USE_ROLES, database
            yield "spanner.databaseRoles.use", f"{database}/databaseRoles/{_as_declared(registry, database, role)}"
        else:
            yield permission, database


def _report_lost_session(iam: Iam, registry: Registry, principal: str, request: Message) -> None:
    """A session that has gone has no role to admit its user by, whose client makes another only after a NOT_FOUND.

    The call is not let through to say so, as a server that has been reset would adopt the session, without a role.
    """
    name = getattr(request, "name", None) or getattr(request, "session", None)
    if isinstance(name, str) and collection_of(name) == "sessions":
        database = names.parent(name)
        may_know = iam.allows(principal, _USE_ROLES, database)
        if may_know and registry.databases.open(database).sessions.use(names.short_id(name)) is None:
            raise session_not_found(name)


def _session_role(registry: Registry, name: str) -> str:
    try:
        session = registry.databases.open(names.parent(name)).sessions.use(names.short_id(name))
    except (InvalidArgument, NotFound):  # The call says so, to a caller who may make it.
        return ""
    return session.role if session else ""


def _as_declared(registry: Registry, database: str, role_name: str) -> str:
    """Another spelling names the same role, and must not get past a condition that leaves that role out."""
    try:
        role = registry.databases.open(database).schema.find_role(role_name)
    except (InvalidArgument, NotFound):
        return role_name
    return role.name if role else role_name


def _requested_role(request: Message) -> str:
    template = getattr(request, "session_template", None) or getattr(request, "session", None)
    return str(getattr(template, "creator_role", ""))


def _beginning(request: Message) -> Iterator[tuple[str, str]]:
    yield _BEGINNINGS.get(request.options.WhichOneof("mode"), _BEGIN_READ_ONLY), request.session


def _selecting(ordinary: Needs, request: Message) -> Iterator[tuple[str, str]]:
    """Anyone can make up a transaction's id, so to use one that locks or writes takes what beginning it does."""
    yield from ordinary(request)
    selector = request.transaction
    if selector.id:
        with suppress(msgspec.DecodeError, RecursionError):  # The call says so.
            mode = _ID_DECODER.decode(selector.id).kind.name.lower()
            if mode in _BEGINNINGS:
                yield _BEGINNINGS[mode], request.session
    elif selector.begin.HasField("read_write"):
        yield _BEGINNINGS["read_write"], request.session
