import pytest
from google.api_core import exceptions

from tests.spanner.admin.shops import shop, start_backup

AS_ADA = [("placemat-principal", "user:ada@example.com")]


def policy(role):
    return {"bindings": [{"role": f"roles/spanner.{role}", "members": ["user:ada@example.com"]}]}


def test_policies_decide_what_a_named_caller_may_do(admin):
    database, calls = shop(admin), admin.databases
    backup, instance_name = start_backup(admin).result(), admin.client.instance("main").name
    with pytest.raises(exceptions.PermissionDenied, match=r"spanner\.databases\.getDdl"):
        calls.get_database_ddl(database=database.name, metadata=AS_ADA)
    admin.instances.set_iam_policy({"resource": instance_name, "policy": policy("databaseReader")})
    assert calls.get_database_ddl(database=database.name, metadata=AS_ADA).statements

    data = database.spanner_api
    session = data.create_session(database=database.name, metadata=AS_ADA).name
    assert data.execute_sql({"session": session, "sql": "SELECT 1"}, metadata=AS_ADA).rows
    commit = {"session": session, "single_use_transaction": {"read_write": {}}}
    with pytest.raises(exceptions.PermissionDenied, match=r"spanner\.databases\.write"):
        data.commit(commit, metadata=AS_ADA)
    with pytest.raises(exceptions.PermissionDenied, match="beginPartitionedDmlTransaction"):
        data.begin_transaction(session=session, options={"partitioned_dml": {}}, metadata=AS_ADA)
    calls.set_iam_policy({"resource": database.name, "policy": policy("databaseUser")})
    assert data.commit(commit, metadata=AS_ADA).commit_timestamp

    calls.set_iam_policy({"resource": backup.name, "policy": policy("restoreAdmin")})
    asked = ["spanner.backups.delete", "spanner.backups.restoreDatabase"]
    assert calls.test_iam_permissions(resource=backup.name, permissions=asked, metadata=AS_ADA).permissions == asked[1:]


def test_a_policy_goes_with_its_resource(admin):
    database, calls = shop(admin), admin.databases
    calls.set_iam_policy({"resource": database.name, "policy": policy("databaseUser")})
    assert len(database.get_iam_policy().bindings) == 1
    database.drop()
    with pytest.raises(exceptions.NotFound):
        database.get_iam_policy()
    database.create().result()
    assert not database.get_iam_policy().bindings
    with pytest.raises(exceptions.InvalidArgument, match="policies of instances"):
        admin.instances.get_iam_policy(resource=database.name)


def test_a_condition_gives_a_caller_one_database_role(admin):
    database = shop(admin)
    database.update_ddl(["CREATE ROLE Owner", "GRANT SELECT ON TABLE Pot TO ROLE Clerk"]).result()
    clerk = 'resource.type == "spanner.googleapis.com/DatabaseRole" && (resource.name.endsWith("/Clerk") || !(%s))'
    [taking] = policy("databaseRoleUser")["bindings"]
    taking["condition"] = {"expression": clerk % "resource.name != 'x'"}
    bindings = [taking, *policy("fineGrainedAccessUser")["bindings"]]
    with pytest.raises(exceptions.InvalidArgument, match="version must be 3"):
        admin.databases.set_iam_policy({"resource": database.name, "policy": {"bindings": bindings}})
    admin.databases.set_iam_policy({"resource": database.name, "policy": {"bindings": bindings, "version": 3}})

    def session(role):
        request = {"database": database.name, "session": {"creator_role": role}}
        return database.spanner_api.create_session(request, metadata=AS_ADA).name

    request = {"session": session("Clerk"), "sql": "SELECT COUNT(*) FROM Pot"}
    assert database.spanner_api.execute_sql(request, metadata=AS_ADA).rows
    for role, missing in (("Owner", "databaseRoles.use"), ("", "sessions.create")):
        with pytest.raises(exceptions.PermissionDenied, match=missing):
            session(role)

    database.spanner_api.delete_session(name=request["session"], metadata=AS_ADA)
    with pytest.raises(exceptions.NotFound, match="Session not found"):
        database.spanner_api.execute_sql(request, metadata=AS_ADA)
    with pytest.raises(exceptions.PermissionDenied):
        database.spanner_api.execute_sql(request, metadata=[("placemat-principal", "user:eve@example.com")])
