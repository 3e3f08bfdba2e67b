"""The IAM permissions that each Bigtable call needs, and the predefined roles that hold them."""

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from placemat.rpc.host import Host
from placemat.rpc.iam import IamApi, Needs, collection_of, needs_from
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument, NotFound

_VIEWING = ("get", "list", "checkConsistency", "generateConsistencyToken")
_READING = (*_VIEWING, "readRows", "sampleRowKeys", "executeQuery", "ping")
_USING = (*_READING, "mutateRows")
_ROLE_VERBS = {
    "viewer": (*_VIEWING, "getIamPolicy"),
    "reader": _READING,
    "user": _USING,
    "editor": (*_USING, "getIamPolicy", "create", "update", "delete", "undelete", "read", "restore"),
    "admin": ("*",),
}
_ROLES = {f"roles/bigtable.{role}": [f"bigtable.*.{verb}" for verb in verbs] for role, verbs in _ROLE_VERBS.items()}

# `needs_from` explains these tables.
_WRITTEN = "table_name|authorized_view_name"
_READ = f"{_WRITTEN}|materialized_view_name"
_DATA = {
    "ReadRows": f"*.readRows@{_READ}",
    "SampleRowKeys": f"*.sampleRowKeys@{_READ}",
    "MutateRow": f"*.mutateRows@{_WRITTEN}",
    "MutateRows": f"*.mutateRows@{_WRITTEN}",
    "CheckAndMutateRow": f"*.mutateRows@{_WRITTEN} *.readRows@{_WRITTEN}",
    "ReadModifyWriteRow": f"*.mutateRows@{_WRITTEN} *.readRows@{_WRITTEN}",
    "GenerateInitialChangeStreamPartitions": "tables.readRows@table_name",
    "ReadChangeStream": "tables.readRows@table_name",
    "PingAndWarm": "instances.ping@name",
    "PrepareQuery": "instances.executeQuery@instance_name",
    "ExecuteQuery": "instances.executeQuery@instance_name",
}
_READING_STREAMS = ("ReadRows", "SampleRowKeys", "ReadChangeStream", "ExecuteQuery")
_POLICIES = {
    "GetIamPolicy": "*.getIamPolicy@resource",
    "SetIamPolicy": "*.setIamPolicy@resource",
    "TestIamPermissions": "",
}
# Whoever defines a view needs the rights that it can pass on.
_TABLE_CALLS = {
    "CreateTable": "tables.create@parent",
    "GetTable": "tables.get@name",
    "ListTables": "tables.list@parent",
    "UpdateTable": "tables.update@table.name",
    "ModifyColumnFamilies": "tables.update@name",
    "DeleteTable": "tables.delete@name",
    "UndeleteTable": "tables.undelete@name",
    "DropRowRange": "tables.mutateRows@name",
    "GenerateConsistencyToken": "tables.generateConsistencyToken@name",
    "CheckConsistency": "tables.checkConsistency@name",
    "CreateAuthorizedView": "authorizedViews.create@parent tables.readRows@parent tables.mutateRows@parent",
    "GetAuthorizedView": "authorizedViews.get@name",
    "ListAuthorizedViews": "authorizedViews.list@parent",
    "UpdateAuthorizedView": "authorizedViews.update@authorized_view.name "
    "tables.readRows@authorized_view.name/.. tables.mutateRows@authorized_view.name/..",
    "DeleteAuthorizedView": "authorizedViews.delete@name",
    "CreateBackup": "backups.create@parent tables.readRows@backup.source_table",
    "CopyBackup": "backups.create@parent backups.read@source_backup",
    "GetBackup": "backups.get@name",
    "ListBackups": "backups.list@parent",
    "UpdateBackup": "backups.update@backup.name",
    "DeleteBackup": "backups.delete@name",
    "RestoreTable": "tables.create@parent backups.restore@backup",
}
_INSTANCE_CALLS = {
    "CreateInstance": "instances.create@parent",
    "GetInstance": "instances.get@name",
    "ListInstances": "instances.list@parent",
    "UpdateInstance": "instances.update@name",
    "PartialUpdateInstance": "instances.update@instance.name",
    "DeleteInstance": "instances.delete@name",
    "CreateCluster": "clusters.create@parent",
    "GetCluster": "clusters.get@name",
    "ListClusters": "clusters.list@parent",
    "UpdateCluster": "clusters.update@name",
    "PartialUpdateCluster": "clusters.update@cluster.name",
    "DeleteCluster": "clusters.delete@name",
    "CreateAppProfile": "appProfiles.create@parent",
    "GetAppProfile": "appProfiles.get@name",
    "ListAppProfiles": "appProfiles.list@parent",
    "UpdateAppProfile": "appProfiles.update@app_profile.name",
    "DeleteAppProfile": "appProfiles.delete@name",
    "CreateLogicalView": "logicalViews.create@parent tables.readRows@parent",
    "GetLogicalView": "logicalViews.get@name",
    "ListLogicalViews": "logicalViews.list@parent",
    "UpdateLogicalView": "logicalViews.update@logical_view.name tables.readRows@logical_view.name/..",
    "DeleteLogicalView": "logicalViews.delete@name",
    "CreateMaterializedView": "materializedViews.create@parent tables.readRows@parent",
    "GetMaterializedView": "materializedViews.get@name",
    "ListMaterializedViews": "materializedViews.list@parent",
    "UpdateMaterializedView": "materializedViews.update@materialized_view.name",
    "DeleteMaterializedView": "materializedViews.delete@name",
}
_OPERATION_VERBS = {"get": "get", "list": "get", "cancel": "update", "delete": "update"}


def protect_bigtable(host: Host, finders: Mapping[str, Callable[[str], object]], membership: fibers.Lock) -> None:
    """Check every call, and serve the policy calls. `finders` look up what can have a policy, by its collection."""

    def check_exists(resource: str) -> None:
        find = finders.get(collection_of(resource))
        if find is None:
            raise InvalidArgument(f"Invalid resource {resource[:200]!r}: only {', '.join(finders)} have policies.")
        if find(resource) is None:
            raise NotFound(f"Resource not found: {resource[:500]}")

    host.iam.define_roles(_ROLES)
    host.iam.operation_permission = lambda verb, collection: f"bigtable.{collection}.{_OPERATION_VERBS[verb]}"
    host.iam.protect(BIGTABLE, _needs(_DATA), _READING_STREAMS)
    for service, methods in {
        TABLE_ADMIN: _TABLE_CALLS,
        BIGTABLE_INSTANCE_ADMIN: _INSTANCE_CALLS,
    }.items():
        host.iam.protect(service, _needs(methods | _POLICIES))
        host.router.add(service, IamApi(host.iam, check_exists, membership))


def protect_borrowed_tables(host: Host, borrow: Callable[[str], object]) -> None:
    """Check a guest's row calls. A change of policy ends every loan, so a grant holds for as long as its loan does.

    That ends a stream too. `borrow` returns the same object for the length of a loan, and raises GoHome for what is not
    lent.
    """
    granted: WeakKeyDictionary[object, set[tuple[str, str]]] = WeakKeyDictionary()

    def allows(principal: str, permission: str, table_name: str) -> bool:
        under_loan = granted.setdefault(borrow(table_name), set())
        if (principal, permission) not in under_loan and host.iam.allows(principal, permission, table_name):
            under_loan.add((principal, permission))
        return (principal, permission) in under_loan

    host.iam.define_roles(_ROLES)
    host.iam.protect(BIGTABLE, _needs(_DATA), allows=allows)


def _needs(methods: Mapping[str, str]) -> dict[str, Needs]:
    return {method: needs_from("bigtable", text) for method, text in methods.items()}
