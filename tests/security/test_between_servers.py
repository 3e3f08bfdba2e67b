from types import SimpleNamespace

import pytest

from placemat.client.targets import list_targets
from placemat.rpc.door import Door
from placemat.rpc.limits import Limits
from placemat.rpc.services import BIGTABLE
from placemat.rpc.tokens import SERVER, Tokens
from placemat.runtime.errors import FailedPrecondition, PermissionDenied
from placemat.server.fleet.relay import Relay
from tests.security.rig import DATABASE, TABLE, TOKENS, Secured, replace_in, set_cell, write_credentials


def calls_passed_to(secured):
    methods = secured.server._lifecycle._router.methods
    return sum(sum(method.calls_by_code) for path, method in methods.items() if b"Peer/google." in path)


def test_rights_hold_on_every_server(credentials, engine_url):
    def write():
        guest.caller("ada").call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(b"eu#1", b"x"))

    with Secured(credentials, store=engine_url) as home, Secured(credentials, store=engine_url) as guest:
        home.add_table()
        home.add_database()
        guest.grant(DATABASE, bob="spanner.databaseReader")
        assert guest.sql("bob", DATABASE, "SELECT name FROM Item") == [("teapot",)]
        assert guest.http("bob", "GET", f"/v1/{DATABASE}/ddl", {"connection": "keep-alive"}).status_code == 200
        assert [each.name for each in list_targets(guest.channel("bob"))] == [DATABASE]
        with pytest.raises(PermissionDenied, match="user:bob"):
            guest.sql("bob", DATABASE, "DELETE Item WHERE TRUE")

        home.grant(TABLE, ada="bigtable.user")
        passed = calls_passed_to(home)
        write()
        write()
        assert calls_passed_to(home) == passed
        home.grant(TABLE, ada="bigtable.reader")
        with pytest.raises(PermissionDenied, match="user:ada"):
            write()

        series = [line.rpartition(" ")[0] for line in home.http("root", "GET", "/metrics").text.splitlines()]
        counted = [each for each in series if each.startswith("placemat_call")]
        assert any('method="CreateSession",service="placemat.Peer/google.' in each for each in counted)
        assert len(set(counted)) == len(counted)

        peer_paths = [path for path in home.paths() if path.startswith("/placemat.Peer/")]
        assert len(peer_paths) > 130
        assert {home.status(None, path, b"") for path in peer_paths} == {"UNAUTHENTICATED"}
        assert {home.status("root", path, b"") for path in peer_paths} == {"PERMISSION_DENIED"}


@pytest.mark.parametrize("odd_one", ["certificate", "token"])
def test_a_server_says_why_another_will_not_do(credentials, engine_url, tmp_path, odd_one):
    others = write_credentials(tmp_path)
    if odd_one == "token":
        replace_in(others["tokens"], TOKENS["servers"], "another-fleets-own-token")
        others = credentials | {"tokens": others["tokens"]}
    with Secured(credentials, store=engine_url) as home:
        home.add_table()
        with Secured(others, store=engine_url) as odd, pytest.raises(FailedPrecondition, match=odd_one):
            odd.root.call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(b"eu#1", b"x"))


def test_servers_take_up_a_new_token_of_their_own_without_a_restart(engine_url, tmp_path):
    credentials = write_credentials(tmp_path)
    with Secured(credentials, store=engine_url) as home, Secured(credentials, store=engine_url) as guest:
        home.add_database()
        assert guest.sql("root", DATABASE, "SELECT 1")
        replace_in(credentials["tokens"], TOKENS["servers"], "the-fleets-next-own-token")
        home.server.reload()
        with pytest.raises(FailedPrecondition, match="does not know the servers' token"):
            guest.sql("root", DATABASE, "SELECT 1")
        guest.server.reload()
        assert guest.sql("root", DATABASE, "SELECT 1")


def test_the_servers_token_leaves_the_machine_only_under_tls():
    """No socket is opened here."""
    relay = Relay(None, 1, Door(Limits(), tokens=Tokens({b"token": SERVER})))
    with pytest.raises(FailedPrecondition, match="without TLS"):
        relay._credentials(SimpleNamespace(address="db.invalid:9010"))
    assert relay._credentials(SimpleNamespace(address="[::1]:9010"))
