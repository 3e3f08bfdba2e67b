import pytest
from typer.testing import CliRunner

import placemat
from placemat.cli import app
from placemat.runtime.errors import FailedPrecondition
from placemat.server.migration import migrate
from placemat.server.settings import StoreUrl
from tests import postgres
from tests.server.fleet.rig import PEOPLE, Caller, index_keys


def test_data_moves_to_an_engine_and_back_and_is_usable_at_each_stop(tmp_path, engine_url, postgres_cluster):
    europe_url = postgres.new_database(postgres_cluster)
    config = tmp_path / "placemat.toml"
    config.write_text(f'[stores]\neurope = "{europe_url}"\n')
    with placemat.Server(tmp_path / "first") as server:
        caller = Caller(server.address)
        caller.create_table()
        caller.create_index()
        session = caller.create_database(PEOPLE)

    stops = [
        (tmp_path / "first", {"data": tmp_path / "first"}),
        (engine_url, {"store": engine_url, "place_stores": {"europe": europe_url}}),
        (tmp_path / "second", {"data": tmp_path / "second"}),
    ]
    for number, (home, options) in enumerate(stops):
        if number:
            arguments = ["migrate", str(stops[number - 1][0]), str(home), "--config", str(config)]
            assert "Copied and verified 4 stores." in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        with placemat.Server(**options) as server:
            assert len(server.targets()) == 2
            caller = Caller(server.address)
            caller.put(b"%d" % number, b"value")
            caller.update(session, f"INSERT People (Id, Home) VALUES ({number}, 'eu')")
            server.settle()
            assert len(index_keys(caller)) == len(caller.query(session, "SELECT Id FROM People")) == number + 1
            assert not any(check.difference_count for check in server.check())
    assert postgres.execute(europe_url, "SELECT count(*) > 0 FROM placemat.entries") == [(True,)]


def test_an_interrupted_copy_is_never_served_and_can_be_made_again(tmp_path, engine_url):
    with placemat.Server(tmp_path) as server:
        Caller(server.address).create_table()
        Caller(server.address).put(b"key", b"value")

    def interrupt(action, store, size_bytes):
        if store == "catalog":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        migrate(tmp_path, StoreUrl(engine_url), {}, interrupt)
    with pytest.raises(FailedPrecondition, match="unfinished copy"):
        placemat.Server(store=engine_url).start()
    migrate(tmp_path, StoreUrl(engine_url), {}, lambda *_: None)
    with pytest.raises(FailedPrecondition, match="already holds"):
        migrate(tmp_path, StoreUrl(engine_url), {}, lambda *_: None)
    with placemat.Server(store=engine_url) as server:
        assert Caller(server.address).latest() == {b"key": b"value"}
