import grpc
import pytest
from google.api_core import exceptions

import placemat
from tests.spanner.world import Caller, World, failure, mutation

TABLE = "CREATE TABLE T (id INT64 PRIMARY KEY)"


def test_classic_sessions_are_listed_and_deleted_and_multiplexed_ones_are_not(server, world):
    name = world.database(TABLE).name
    caller = Caller(server.address, name)
    api = caller.api
    template = {"database": name, "session_count": 3, "session_template": {"labels": {"team": "a"}}}
    created = sorted(session.name for session in api.batch_create_sessions(template).session)
    assert [session.name for session in api.list_sessions({"database": name, "page_size": 2})] == created
    assert api.get_session(name=created[0]).labels == {"team": "a"}
    assert api.get_session(name=caller.session).multiplexed
    with pytest.raises(exceptions.InvalidArgument):
        api.delete_session(name=caller.session)
    with pytest.raises(exceptions.InvalidArgument):
        api.batch_create_sessions({**template, "session_template": {"multiplexed": True}})

    api.delete_session(name=created[0])
    with pytest.raises(grpc.RpcError, match="Session not found") as gone:
        Caller(server.address, name, created[0]).sql("SELECT 1")
    assert created[0].encode() in dict(gone.value.trailing_metadata())["google.rpc.resourceinfo-bin"]


def test_a_classic_session_runs_one_transaction_at_a_time(server, world):
    caller = Caller(server.address, world.database(TABLE).name, multiplexed=False)
    first = caller.begin()
    assert "precommit_token" not in caller.sql("INSERT T (id) VALUES (1)", first).response
    caller.commit(mutation("insert", "T", "id", [1]), transaction=caller.begin())
    assert "rolled back" in failure(caller.commit, transaction=first)


def test_a_dropped_database_takes_its_sessions_and_rows(server, world):
    database = world.database(TABLE)
    caller = Caller(server.address, database.name)
    caller.commit(mutation("insert", "T", "id", [1]))
    database.drop()
    assert failure(caller.read, "T", "id").startswith("NOT_FOUND: Database not found")
    world.admin.database(world.instance, database.database_id, TABLE)
    assert failure(caller.read, "T", "id").startswith("NOT_FOUND: Session not found")
    assert Caller(server.address, database.name).read("T", "id").rows == []


def test_sessions_snapshots_and_outcomes_outlive_a_restart_with_the_clock_set_back(tmp_path):
    with placemat.Server(tmp_path) as server:
        name = World().database(TABLE).name
        server.advance_clock(600)
        caller = Caller(server.address, name)
        committed, unfinished = caller.begin(), caller.begin()
        first = caller.commit(mutation("insert", "T", "id", [1]), transaction=committed).response
        caller.sql("INSERT T (id) VALUES (2)", unfinished)
        snapshot = caller.begin({"read_only": {}})
    with placemat.Server(tmp_path) as server:
        caller = Caller(server.address, name, caller.session)
        assert caller.commit(mutation("insert", "T", "id", [1]), transaction=committed).response == first
        assert failure(caller.commit, transaction=unfinished).startswith("ABORTED")
        assert caller.commit(mutation("insert", "T", "id", [3])).response.commit_timestamp > first.commit_timestamp
        assert caller.read("T", "id", transaction=snapshot).rows == [(1,)]
        assert caller.read("T", "id").rows == [(1,), (3,)]
