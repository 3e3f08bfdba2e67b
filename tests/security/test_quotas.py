"""Callers cannot make a server keep ever more instances, databases, sessions, views or operations."""

import time

import pytest

from placemat.bigtable.access import authorized_views
from placemat.rpc import operations
from placemat.rpc.services import DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime.errors import InvalidArgument, NotFound, ResourceExhausted
from placemat.spanner import sessions
from tests.security.rig import DATABASE, INSTANCE, PROJECT, TABLE, Secured


@pytest.fixture
def small(credentials):
    with Secured(credentials, limits={"instances": 1, "databases": 2}) as secured:
        secured.add_table()
        secured.add_database()
        yield secured


def test_instances_of_each_product(small):
    with pytest.raises(ResourceExhausted, match="at most 1 Bigtable instances"):
        small.root.call(TABLE_ADMIN, "CreateTable", parent="projects/other/instances/main", table_id="t", table={})
    with pytest.raises(ResourceExhausted, match="at most 1 Spanner instances"):
        small.root.call(SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, instance_id="second")


def test_databases_whether_created_or_restored(small):
    def create(name):
        small.root.complete(
            DATABASE_ADMIN, "CreateDatabase", parent=INSTANCE, create_statement=f"CREATE DATABASE {name}"
        )

    backup = {"database": DATABASE, "expire_time": {"seconds": int(time.time()) + 86_400}}
    small.root.complete(DATABASE_ADMIN, "CreateBackup", parent=INSTANCE, backup_id="copy", backup=backup)
    create("second")
    with pytest.raises(ResourceExhausted, match="at most 2 databases"):
        create("third")
    with pytest.raises(ResourceExhausted, match="at most 2 databases"):
        small.root.call(
            DATABASE_ADMIN, "RestoreDatabase", parent=INSTANCE, database_id="third", backup=f"{INSTANCE}/backups/copy"
        )
    small.root.call(DATABASE_ADMIN, "DropDatabase", database=f"{INSTANCE}/databases/second")
    create("third")


def test_authorized_views(small, monkeypatch):
    monkeypatch.setattr(authorized_views, "MAX_VIEWS_PER_INSTANCE", 1)
    view = {"authorized_view_id": "second", "authorized_view": {"subset_view": {}}}
    with pytest.raises(ResourceExhausted, match="at most 1 authorized views"):
        small.root.call(TABLE_ADMIN, "CreateAuthorizedView", parent=TABLE, **view)


def test_idle_sessions_make_room_and_busy_ones_do_not(small, monkeypatch):
    def create(**fields):
        return small.root.call(SPANNER, "CreateSession", database=DATABASE, session=fields).name

    def use(name):
        small.root.call(SPANNER, "ExecuteSql", session=name, sql="SELECT 1")

    with pytest.raises(InvalidArgument, match="label"):
        create(labels={"note": "x" * 64})
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    small.server.advance_clock(3601)
    busy, idle, classic = create(multiplexed=True), create(multiplexed=True), create()
    with pytest.raises(ResourceExhausted, match="at most 3 sessions"):
        create()
    small.root.call(SPANNER, "DeleteSession", name=classic)
    create()
    small.server.advance_clock(3601)
    use(busy)
    create()
    use(busy)
    with pytest.raises(NotFound):
        use(idle)


def test_only_the_latest_operations_are_kept(credentials, monkeypatch):
    monkeypatch.setattr(operations, "MAX_ENDED", 2)
    with Secured(credentials) as secured:
        secured.add_database()
        latest = [
            secured.root.call(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=[statement]).name
            for statement in ("CREATE ROLE A", "CREATE ROLE B")
        ]
        secured.server.advance_clock(1)
        kept = secured.root.call("google.longrunning.Operations", "ListOperations", name=INSTANCE).operations
    assert [each.name for each in kept] == latest
