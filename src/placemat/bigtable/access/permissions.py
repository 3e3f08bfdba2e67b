"""The IAM permissions that each Bigtable call needs, and the predefined roles that hold them."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

from placemat.rpc.host import Host
from placemat.rpc.iam import IamApi, Needs
from placemat.rpc.messages import Message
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

# Each need is `permission@field`: the request's field names the resource. In a permission, `*` stands for that
# resource's collection. The field `target` is whichever table or view a data call names.
_DATA = {
    "ReadRows": "*.readRows@target",
    "SampleRowKeys": "*.sampleRowKeys@target",
    "MutateRow": "*.mutateRows@target",
    "MutateRows": "*.mutateRows@target",
    "CheckAndMutateRow": "*.mutateRows@target *.readRows@target",
    "ReadModifyWriteRow": "*.mutateRows@target *.readRows@target",
    "GenerateInitialChangeStreamPartitions": "tables.readRows@table_name",
    "ReadChangeStream": "tables.readRows@table_name",
    "PingAndWarm": "instances.ping@name",
    "PrepareQuery": "instances.executeQuery@instance_name",
    "ExecuteQuery": "instances.executeQuery@instance_name",
}
_POLICIES = {
    "GetIamPolicy": "*.getIamPolicy@resource",
    "SetIamPolicy": "*.setIamPolicy@resource",
    "TestIamPermissions": "",
}
# Whoever defines a view needs the rights that it can pass on. `/..` is the resource's parent.
_TABLE_ADMIN = {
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
_INSTANCE_ADMIN = {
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
# An operation's name extends that of the resource that it changes.
_OPERATIONS = {
    "GetOperation": "*.get@name/..",
    "WaitOperation": "*.get@name/..",
    "ListOperations": "*.get@name",
    "CancelOperation": "*.update@name/..",
    "DeleteOperation": "*.update@name/..",
}

_TARGET_FIELDS = ("table_name", "authorized_view_name", "materialized_view_name")


def protect_bigtable(host: Host, finders: Mapping[str, Callable[[str], object]], membership: fibers.Lock) -> None:
    """Check every call, and serve the policy calls. `finders` look up what can have a policy, by its collection."""

    def check_exists(resource: str) -> None:
        find = finders.get(_collection(resource))
        if find is None:
            raise InvalidArgument(f"Invalid resource {resource[:200]!r}: only {', '.join(finders)} have policies.")
        if find(resource) is None:
            raise NotFound(f"Resource not found: {resource[:500]}")

    host.iam.define_roles(
        {f"roles/bigtable.{role}": [f"bigtable.*.{verb}" for verb in verbs] for role, verbs in _ROLE_VERBS.items()}
    )
    for service, methods in {
        "google.bigtable.v2.Bigtable": _DATA,
        "google.bigtable.admin.v2.BigtableTableAdmin": _TABLE_ADMIN | _POLICIES,
        "google.bigtable.admin.v2.BigtableInstanceAdmin": _INSTANCE_ADMIN | _POLICIES,
        "google.longrunning.Operations": _OPERATIONS,
    }.items():
        host.iam.protect(service, {method: _needs(text) for method, text in methods.items()})
        if _POLICIES.keys() <= methods.keys():
            host.router.add(service, IamApi(host.iam, check_exists, membership))


def _needs(text: str) -> Needs:
    def needs(request: Message) -> Iterator[tuple[str, str]]:
        for need in text.split():
            permission, field = need.split("@")
            for resource in _resources(request, field):
                yield f"bigtable.{permission.replace('*', _collection(resource))}", resource

    return needs


def _resources(request: Message, field: str) -> list[str]:
    if field == "target":
        return [given for target in _TARGET_FIELDS if (given := getattr(request, target, ""))] or [""]
    name: str = attrgetter(field.removesuffix("/.."))(request)
    return [name.rsplit("/", 2)[0] if field.endswith("/..") else name]


def _collection(resource: str) -> str:
    return resource.rpartition("/")[0].rpartition("/")[2][:64]
