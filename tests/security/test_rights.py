"""What rights allow, and where they end."""

import time

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from placemat.client.targets import list_targets
from placemat.rpc.control_requests import Advise, Residency
from placemat.rpc.messages import Package
from placemat.rpc.services import BIGTABLE, DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.rpc.status_requests import CallTrace, LastCall
from placemat.runtime.errors import InvalidArgument, NotFound, PermissionDenied
from placemat.spanner.transactions.identity import IdKind, TransactionId
from tests.security.rig import DATABASE, INSTANCE, PROJECT, TABLE, VIEW, set_cell

OPERATIONS = "google.longrunning.Operations"
RENAME = "UPDATE Item SET name = 'mug' WHERE TRUE"


@pytest.fixture(autouse=True)
def _no_rights(secured):
    for resource in (INSTANCE, TABLE, VIEW, DATABASE):
        secured.grant(resource)


def test_a_change_of_policy_applies_to_the_next_call(secured):
    def write():
        secured.caller("ada").call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(b"eu#1", b"x"))

    secured.grant(TABLE, ada="bigtable.user")
    write()
    write()
    secured.grant(TABLE, ada="bigtable.reader")
    with pytest.raises(PermissionDenied, match=r"user:ada is missing IAM permission bigtable\.tables\.mutateRows"):
        write()


def test_rights_do_not_pass_to_a_namesake_made_later(secured):
    def get():
        return secured.caller("ada").call(TABLE_ADMIN, "GetTable", name=f"{INSTANCE}/tables/brief")

    name = secured.root.call(TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="brief", table={}).name
    secured.grant(name, ada="bigtable.reader")
    get()
    secured.root.call(TABLE_ADMIN, "DeleteTable", name=name)
    secured.root.call(TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="brief", table={})
    with pytest.raises(PermissionDenied):
        get()


def test_a_write_that_names_its_target_twice_is_checked_where_it_lands(secured):
    secured.grant(VIEW, ada="bigtable.user")
    request = Package("google.bigtable.v2").MutateRowRequest
    allowed = request(authorized_view_name=VIEW, **set_cell(b"eu#1", b"x")).SerializeToString()
    assert secured.status("ada", f"/{BIGTABLE}/MutateRow", allowed) == "OK"
    for other in (request(table_name=TABLE), request(authorized_view_name=f"{VIEW}2")):
        assert (
            secured.status("ada", f"/{BIGTABLE}/MutateRow", allowed + other.SerializeToString()) == "PERMISSION_DENIED"
        )


def test_owning_a_bigtable_instance_gives_nothing_in_the_spanner_one_of_that_name(secured):
    secured.grant(INSTANCE, ada="owner")
    ada = secured.caller("ada")
    with pytest.raises(PermissionDenied):
        ada.call(SPANNER, "CreateSession", database=DATABASE)
    assert not secured.root.call(SPANNER_INSTANCE_ADMIN, "GetIamPolicy", resource=INSTANCE).bindings
    listed = [each.metadata.type_url for each in ada.call(OPERATIONS, "ListOperations", name=INSTANCE).operations]
    assert listed
    assert all("bigtable" in each for each in listed)


def test_a_second_name_in_a_request_needs_rights_of_its_own(secured):
    own, expiry = f"{PROJECT}/instances/adas-own", {"seconds": int(time.time()) + 86_400}
    secured.sql("root", f"{own}/databases/mine", "SELECT 1")
    secured.root.call(TABLE_ADMIN, "CreateTable", parent=own, table_id="mine", table={})
    for service in (TABLE_ADMIN, SPANNER_INSTANCE_ADMIN):
        policy = {"bindings": [{"role": "roles/owner", "members": ["user:ada"]}]}
        secured.root.call(service, "SetIamPolicy", resource=own, policy=policy)
    of_database = {"database": DATABASE, "expire_time": expiry}
    secured.root.complete(DATABASE_ADMIN, "CreateBackup", parent=INSTANCE, backup_id="copy", backup=of_database)
    table_backup, database_backup = f"{INSTANCE}/clusters/main-c1/backups/copy", f"{INSTANCE}/backups/copy"
    in_cluster = {"parent": f"{own}/clusters/adas-own-c1", "backup_id": "taken"}
    for service, method, fields in [
        (TABLE_ADMIN, "CreateBackup", in_cluster | {"backup": {"source_table": TABLE, "expire_time": expiry}}),
        (TABLE_ADMIN, "CopyBackup", in_cluster | {"source_backup": table_backup, "expire_time": expiry}),
        (TABLE_ADMIN, "RestoreTable", {"parent": own, "table_id": "taken", "backup": table_backup}),
        (DATABASE_ADMIN, "CreateBackup", {"parent": own, "backup_id": "taken", "backup": of_database}),
        (DATABASE_ADMIN, "CopyBackup", {"parent": own, "backup_id": "taken", "source_backup": database_backup}),
        (DATABASE_ADMIN, "RestoreDatabase", {"parent": own, "database_id": "taken", "backup": database_backup}),
    ]:
        with pytest.raises(PermissionDenied, match=f"on {INSTANCE}/"):
            secured.caller("ada").call(service, method, **fields)

    prepared = secured.root.call(BIGTABLE, "PrepareQuery", instance_name=INSTANCE, query="SELECT * FROM orders")
    for query in ({"prepared_query": prepared.prepared_query}, {"query": "SELECT * FROM `../../main/tables/orders`"}):
        with pytest.raises(InvalidArgument):
            list(secured.caller("ada").stream(BIGTABLE, "ExecuteQuery", instance_name=own, **query))
    for service in (TABLE_ADMIN, SPANNER_INSTANCE_ADMIN):
        secured.root.call(service, "SetIamPolicy", resource=own, policy={})


def test_a_backup_schedule_needs_the_right_to_back_up(secured):
    role = f"{PROJECT}/roles/spanner.backupSchedules.create"
    policy = {"bindings": [{"role": role, "members": ["user:ada"]}]}
    secured.root.call(DATABASE_ADMIN, "SetIamPolicy", resource=DATABASE, policy=policy)
    with pytest.raises(PermissionDenied, match=r"databases\.createBackup"):
        secured.caller("ada").call(DATABASE_ADMIN, "CreateBackupSchedule", parent=DATABASE)


def test_whoever_may_change_a_schema_may_follow_the_operation(secured):
    secured.grant(DATABASE, ada="spanner.databaseUser", bob="spanner.databaseReader")
    ada = secured.caller("ada")
    name = ada.call(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=["CREATE ROLE Guest"]).name
    assert ada.call(OPERATIONS, "WaitOperation", name=name).done
    assert name in [
        each.name for each in ada.call(OPERATIONS, "ListOperations", name=f"{DATABASE}/operations").operations
    ]
    with pytest.raises(PermissionDenied, match=r"spanner\.databaseOperations\.get"):
        secured.caller("bob").call(OPERATIONS, "GetOperation", name=name)


def test_a_reader_cannot_write_by_way_of_a_writers_session_or_a_made_up_transaction(secured):
    secured.grant(DATABASE, bob="spanner.databaseReader")
    session, bob = secured.root.call(SPANNER, "CreateSession", database=DATABASE).name, secured.caller("bob")
    snapshot = bob.call(SPANNER, "BeginTransaction", session=session, options={"read_only": {}}).id
    made_up = msgpack.encode(replace(msgpack.decode(snapshot, type=TransactionId), kind=IdKind.PARTITIONED_DML))
    writers = secured.root.call(SPANNER, "BeginTransaction", session=session, options={"read_write": {}}).id
    for transaction in ({"id": made_up}, {"id": writers}, {"begin": {"read_write": {}}}):
        with pytest.raises(PermissionDenied, match=r"spanner\.databases\.begin"):
            bob.call(SPANNER, "ExecuteSql", session=session, transaction=transaction, sql=RENAME, seqno=1)
    with pytest.raises(InvalidArgument, match="only in a read-write transaction"):
        bob.call(SPANNER, "ExecuteSql", session=session, transaction={"id": snapshot}, sql=RENAME)
    assert secured.sql("bob", DATABASE, "SELECT name FROM Item") == [("teapot",)]


def test_a_database_role_is_all_that_its_user_has(secured):
    secured.sql(
        "root", DATABASE, "CREATE ROLE Boss", "CREATE ROLE Clerk", "GRANT SELECT(id) ON TABLE Item TO ROLE Clerk"
    )
    clerk = {"expression": '!resource.name.endsWith("/databaseRoles/Boss")'}
    bindings = [
        {"role": "roles/spanner.fineGrainedAccessUser", "members": ["user:ada"]},
        {"role": "roles/spanner.databaseRoleUser", "members": ["user:ada"], "condition": clerk},
    ]
    secured.root.call(DATABASE_ADMIN, "SetIamPolicy", resource=DATABASE, policy={"version": 3, "bindings": bindings})
    ada = secured.caller("ada")
    with pytest.raises(PermissionDenied, match="databaseRoles/Boss"):
        ada.call(SPANNER, "CreateSession", database=DATABASE, session={"creator_role": "BOSS"})
    own = ada.call(SPANNER, "CreateSession", database=DATABASE, session={"creator_role": "Clerk"}).name
    assert ada.call(SPANNER, "ExecuteSql", session=own, sql="SELECT id FROM Item").rows
    with pytest.raises(PermissionDenied):
        ada.call(SPANNER, "ExecuteSql", session=own, sql="SELECT name FROM Item")

    others = secured.root.call(SPANNER, "CreateSession", database=DATABASE).name
    with pytest.raises(PermissionDenied):
        ada.call(SPANNER, "ExecuteSql", session=others, sql="SELECT id FROM Item")
    begun = secured.root.call(
        SPANNER, "ExecuteSql", session=others, transaction={"begin": {"read_write": {}}}, sql=RENAME, seqno=1
    ).metadata.transaction.id
    with pytest.raises(NotFound, match="another session"):
        ada.call(SPANNER, "Commit", session=own, transaction_id=begun)
    secured.root.call(SPANNER, "Rollback", session=others, transaction_id=begun)
    assert secured.sql("root", DATABASE, "SELECT name FROM Item") == [("teapot",)]


def test_the_shell_has_what_it_needs_of_the_control_service_and_no_more(secured):
    secured.grant(INSTANCE, ada="bigtable.reader")
    secured.grant(DATABASE, bob="spanner.databaseReader")
    assert [each.name for each in list_targets(secured.channel("ada"))] == [INSTANCE]
    assert [each.name for each in list_targets(secured.channel("bob"))] == [DATABASE]
    secured.sql("ada", "main", "EXPLAIN SELECT * FROM orders")
    assert secured.caller("bob").ask(Residency(DATABASE), list)
    for request in (Residency("shop"), Advise(DATABASE), LastCall(DATABASE)):
        with pytest.raises(PermissionDenied):
            secured.caller("bob").ask(request, object)


@pytest.mark.parametrize("target", [DATABASE, INSTANCE])
def test_a_caller_is_not_shown_the_trace_of_anothers_call(secured, target):
    secured.sql("root", target, "SELECT * FROM Item" if target == DATABASE else "SELECT * FROM orders")
    assert secured.root.ask(LastCall(target), CallTrace)
    assert secured.caller("eve").ask(LastCall(target, "a guess"), CallTrace) == []


def test_metrics_are_for_administrators_and_monitors(secured):
    statuses = {name: secured.http(name, "GET", "/metrics").status_code for name in ("root", "scraper", "ada")}
    assert statuses == {"root": 200, "scraper": 200, "ada": 403}
