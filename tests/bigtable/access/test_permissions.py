"""IAM policies, and the permission checks of every call."""

import time
from base64 import b64encode

import grpc
import pytest
from google.api_core import exceptions
from google.protobuf import message_factory

import placemat
from placemat.rpc.messages import pool
from tests.bigtable.access.views import create_view
from tests.bigtable.clients import PROJECT, Clients

ADA = "user:ada@example.com"
AS_ADA = [("placemat-principal", ADA)]
SERVICES = [
    "google.bigtable.v2.Bigtable",
    "google.bigtable.admin.v2.BigtableTableAdmin",
    "google.bigtable.admin.v2.BigtableInstanceAdmin",
    "google.longrunning.Operations",
]
METHODS = [method for service in SERVICES for method in pool.FindServiceByName(service).methods]
SET_CELL = {"set_cell": {"family_name": "a", "column_qualifier": b"q", "value": b"x"}}


class World:
    """An instance with one resource of each kind that has a policy."""

    def __init__(self, bigtable):
        self.bigtable = bigtable
        instance = bigtable.create_instance(main="us-east4")
        self.instance, self.table, self.cluster = instance.name, instance.table_name, instance.cluster("main")
        self.view, self.backup = f"{self.table}/authorizedViews/view", f"{self.cluster}/backups/backup"
        self.materialized, self.logical = f"{self.instance}/materializedViews/m", f"{self.instance}/logicalViews/l"
        for kind in ("table", "view", "backup", "materialized", "logical"):
            self.create(kind)

    def create(self, kind):
        tables, instances = self.bigtable.tables, self.bigtable.instances
        if kind == "table":
            tables.create_table(parent=self.instance, table_id="t", table={"column_families": {"a": {}}})
        elif kind == "view":
            create_view(self.bigtable, self.table)
        elif kind == "backup":
            backup = {"source_table": self.table, "expire_time": {"seconds": int(time.time()) + 86_400}}
            tables.create_backup(parent=self.cluster, backup_id="backup", backup=backup).result()
        elif kind == "materialized":
            view = {"query": "SELECT _key AS k, COUNT(*) AS n FROM t GROUP BY k"}
            instances.create_materialized_view(parent=self.instance, materialized_view_id="m", materialized_view=view)
        else:
            view = {"query": "SELECT _key AS k FROM t"}
            instances.create_logical_view(parent=self.instance, logical_view_id="l", logical_view=view)

    def grant(self, resource, *roles, member=ADA):
        bindings = [{"role": role, "members": [member]} for role in roles]
        return self.bigtable.tables.set_iam_policy({"resource": resource, "policy": {"bindings": bindings}})

    def status(self, method, resource, metadata=AS_ADA):
        """The outcome of a call that has `resource` wherever a name goes. With rights, most are invalid."""
        request = message_factory.GetMessageClass(method.input_type)()
        for field in method.input_type.fields:
            if field.name in ("name", "parent", "resource", "table_name", "instance_name"):
                setattr(request, field.name, resource)
            elif field.message_type and "name" in field.message_type.fields_by_name:
                getattr(request, field.name).name = resource
        invoke = self.bigtable.channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")
        try:
            list(invoke(request.SerializeToString(), metadata=metadata))
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK

    def data_calls(self, **target):
        """The names of the data calls that Ada may make."""
        raw, row = self.bigtable.raw, {**target, "row_key": b"in"}
        rule = {"family_name": "a", "column_qualifier": b"q", "append_value": b"x"}
        calls = {
            "read": lambda: list(raw.read_rows(target, metadata=AS_ADA)),
            "sample": lambda: list(raw.sample_row_keys(target, metadata=AS_ADA)),
            "sql": lambda: raw.prepare_query(instance_name=self.instance, query="SELECT * FROM t", metadata=AS_ADA),
        }
        if "materialized_view_name" not in target:
            entries = [{"row_key": b"in", "mutations": [SET_CELL]}]
            calls |= {
                "write": lambda: raw.mutate_row({**row, "mutations": [SET_CELL]}, metadata=AS_ADA),
                "bulk": lambda: list(raw.mutate_rows({**target, "entries": entries}, metadata=AS_ADA)),
                "check": lambda: raw.check_and_mutate_row({**row, "true_mutations": [SET_CELL]}, metadata=AS_ADA),
                "modify": lambda: raw.read_modify_write_row({**row, "rules": [rule]}, metadata=AS_ADA),
            }
        return " ".join(name for name, call in calls.items() if is_allowed(call))


def is_allowed(call):
    try:
        call()
    except exceptions.PermissionDenied:
        return False
    return True


@pytest.fixture
def world(bigtable):
    return World(bigtable)


def test_every_call_is_refused_without_rights(world):
    world.grant(world.instance, "roles/bigtable.admin", member="user:bob@example.com")
    for method in METHODS:
        for resource in (world.instance, world.table, world.view, ""):
            status = world.status(method, resource)
            if status == grpc.StatusCode.UNIMPLEMENTED:
                assert world.status(method, "", metadata=[]) == status, f"{method.name} has no permissions"
            elif method.name != "TestIamPermissions":
                assert status == grpc.StatusCode.PERMISSION_DENIED, method.name


def test_an_administrator_is_refused_nothing_in_the_instance(world):
    world.grant(world.instance, "roles/bigtable.admin")
    # These three need a second resource, which this walk does not name.
    for method in [method for method in METHODS if method.name not in ("CreateBackup", "CopyBackup", "RestoreTable")]:
        assert world.status(method, f"{world.table}/missing/x") != grpc.StatusCode.PERMISSION_DENIED, method.name


def test_rights_on_an_authorized_view_reach_nothing_else(world):
    world.grant(world.view, "roles/bigtable.admin")
    assert world.data_calls(authorized_view_name=world.view) == "read sample write bulk check modify"
    assert world.data_calls(table_name=world.table) == world.data_calls(materialized_view_name=world.materialized) == ""
    assert world.data_calls(table_name=world.table, authorized_view_name=world.view) == ""
    refusals = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNIMPLEMENTED)
    for method in [method for method in METHODS if method.name != "TestIamPermissions"]:
        for resource in (world.instance, world.table, world.cluster, world.backup, world.logical, f"{world.view}2"):
            assert world.status(method, resource) in refusals, method.name
    wider = {"name": world.view, "subset_view": {"row_prefixes": [b""]}}
    with pytest.raises(exceptions.PermissionDenied, match=r"tables\.readRows"):
        world.bigtable.tables.update_authorized_view(authorized_view=wider, metadata=AS_ADA)
    # Nor does the view's name pass for that of a table or an instance.
    succeeded = [
        m.name for m in METHODS if "Delete" not in m.name and world.status(m, world.view) == grpc.StatusCode.OK
    ]
    assert set(succeeded) == {"GetAuthorizedView", "GetIamPolicy", "ListOperations", "TestIamPermissions"}


@pytest.mark.parametrize(
    ("role", "allowed"),
    [
        ("roles/bigtable.viewer", ""),
        ("roles/bigtable.reader", "read sample"),
        ("roles/bigtable.user", "read sample write bulk check modify"),
        (f"projects/{PROJECT}/roles/bigtable.tables.mutateRows", "write bulk"),
        (f"projects/{PROJECT}/roles/bigtable.tables.readRows", "read"),
    ],
)
def test_a_role_on_a_table_allows_its_calls(world, role, allowed):
    world.grant(world.table, role)
    assert world.data_calls(table_name=world.table) == allowed


def test_a_conditional_write_through_a_view_needs_read_and_mutate(world):
    read, mutate = (f"projects/{PROJECT}/roles/bigtable.authorizedViews.{verb}" for verb in ("readRows", "mutateRows"))
    world.grant(world.view, mutate)
    assert world.data_calls(authorized_view_name=world.view) == "write bulk"
    world.grant(world.table, read)
    assert world.data_calls(authorized_view_name=world.view) == "read write bulk check modify"


def test_a_role_on_the_instance_is_inherited_and_allows_sql(world):
    world.grant(world.instance, "roles/bigtable.reader", member="domain:example.com")
    assert world.data_calls(table_name=world.table) == "read sample sql"
    assert world.data_calls(authorized_view_name=world.view) == "read sample sql"
    assert world.data_calls(materialized_view_name=world.materialized) == "read sample sql"


def test_a_restore_needs_rights_on_the_backup_and_on_the_instance(world):
    def restore():
        request = {"parent": world.instance, "table_id": "restored", "backup": world.backup}
        operation = world.bigtable.tables.restore_table(request, metadata=AS_ADA).operation
        world.bigtable.tables.transport.operations_client.get_operation(operation.name, metadata=AS_ADA)

    world.grant(world.instance, f"projects/{PROJECT}/roles/bigtable.tables.create", "roles/bigtable.viewer")
    assert not is_allowed(restore)
    world.grant(world.backup, "roles/bigtable.editor")
    assert is_allowed(restore)


@pytest.mark.parametrize("kind", ["table", "view", "backup", "materialized", "logical"])
def test_a_policy_goes_with_its_resource(world, kind):
    tables, instances = world.bigtable.tables, world.bigtable.instances
    deletes = {
        "table": tables.delete_table,
        "view": tables.delete_authorized_view,
        "backup": tables.delete_backup,
        "materialized": instances.delete_materialized_view,
        "logical": instances.delete_logical_view,
    }
    name = getattr(world, kind)
    assert world.grant(name, "roles/bigtable.user") == instances.get_iam_policy(resource=name)
    if kind == "table":
        instances.delete_materialized_view(name=world.materialized)
    deletes[kind](name=name)
    with pytest.raises(exceptions.NotFound):
        tables.get_iam_policy(resource=name)
    world.create(kind)
    policy = tables.get_iam_policy(resource=name)
    assert (list(policy.bindings), b64encode(policy.etag)) == ([], b"ACAB")


def test_policies_outlast_a_restart_but_not_their_instance(tmp_path):
    with placemat.Server(tmp_path), Clients() as bigtable:
        world = World(bigtable)
        policy = world.grant(world.instance, "roles/bigtable.user")
    with placemat.Server(tmp_path), Clients() as world.bigtable:
        assert world.bigtable.instances.get_iam_policy(resource=world.instance) == policy
        world.bigtable.tables.delete_backup(name=world.backup)
        world.bigtable.instances.delete_instance(name=world.instance)
        world.create("table")
        assert world.data_calls(table_name=world.table) == ""


def test_test_iam_permissions_tells_what_is_held(world):
    def held(resource, metadata):
        asked = ["bigtable.tables.readRows", "bigtable.tables.delete"]
        return world.bigtable.tables.test_iam_permissions(resource=resource, permissions=asked, metadata=metadata)

    world.grant(world.instance, "roles/bigtable.reader")
    assert held(world.table, AS_ADA).permissions == ["bigtable.tables.readRows"]
    assert len(held(world.table, []).permissions) == 2
    assert held(f"{world.table}2", AS_ADA).permissions == []


def test_a_bad_policy_changes_nothing(world):
    stale = world.grant(world.table, "roles/bigtable.user")
    policy = world.grant(world.table, "roles/bigtable.reader")
    binding = {"role": "roles/bigtable.user", "members": [ADA]}
    for request, error in [
        ({"policy": stale}, exceptions.Aborted),
        ({"policy": {"bindings": [{**binding, "role": "roles/bigtable.boss"}]}}, exceptions.InvalidArgument),
        ({"policy": {"bindings": [{**binding, "members": ["allUsers"]}]}}, exceptions.InvalidArgument),
        ({"policy": {"bindings": [{**binding, "condition": {"expression": "true"}}]}}, exceptions.MethodNotImplemented),
        ({"update_mask": {"paths": ["etag"]}}, exceptions.InvalidArgument),
        ({"resource": world.cluster, "policy": {}}, exceptions.InvalidArgument),
        ({"policy": {"version": 2}}, exceptions.InvalidArgument),
        ({}, exceptions.InvalidArgument),
    ]:
        with pytest.raises(error):
            world.bigtable.tables.set_iam_policy({"resource": world.table, **request})
    assert world.bigtable.tables.get_iam_policy(resource=world.table) == policy
    with pytest.raises(exceptions.InvalidArgument, match="requested_policy_version"):
        world.bigtable.tables.get_iam_policy({"resource": world.table, "options": {"requested_policy_version": 2}})
