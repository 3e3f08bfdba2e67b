"""Tokens, certificates and rights that are taken away while the server runs."""

import json
import re
import signal
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import requests

from placemat.rpc.services import BIGTABLE, HEALTH, SPANNER, TABLE_ADMIN
from placemat.runtime.errors import InvalidArgument, PermissionDenied, Unauthenticated
from tests.security.rig import DATABASE, TABLE, TOKENS, Secured, replace_in, set_cell, write_credentials

NEW_TOKEN = "the-token-that-takes-its-place"


@pytest.fixture
def own(tmp_path):
    """A server whose files a test may change."""
    with Secured(write_credentials(tmp_path)) as secured:
        yield secured


def add_streamed_table(secured):
    secured.add_table()
    table = {"name": TABLE, "change_stream_config": {"retention_period": {"seconds": 86_400}}}
    secured.root.complete(TABLE_ADMIN, "UpdateTable", table=table, update_mask={"paths": ["change_stream_config"]})
    secured.grant(TABLE, ada="bigtable.reader")


def test_a_withdrawn_token_ends_its_streams_and_its_sign_in(own):
    add_streamed_table(own)
    watches = {name: own.caller(name).stream(HEALTH, "Watch") for name in ("ada", "bob")}
    assert all(next(watch) for watch in watches.values())
    browser = own.new_browser()
    assert browser.post(f"{own.server.http}/console/sign-in", {"token": TOKENS["ada"]}).ok
    often = {"heartbeatDuration": "0.01s"}
    changes = own.http("ada", "POST", f"/v2/{TABLE}:readChangeStream", json=often, stream=True)
    assert changes.ok

    replace_in(own.credentials["tokens"], TOKENS["ada"], NEW_TOKEN)
    own.server.reload()
    with pytest.raises(Unauthenticated, match="withdrawn"):
        next(watches["ada"])
    with pytest.raises(requests.RequestException):
        changes.json()
    assert browser.get(own.server.http).status_code == 401
    assert browser.post(f"{own.server.http}/console/sign-in", {"token": NEW_TOKEN}).ok
    statuses = [own.status(name, f"/{HEALTH}/Check", b"") for name in ("ada", NEW_TOKEN, "bob")]
    assert statuses == ["UNAUTHENTICATED", "OK", "OK"]
    watches["bob"].close()


def test_a_former_administrators_stream_ends(own):
    watch = own.root.stream(HEALTH, "Watch")
    next(watch)
    replace_in(own.credentials["tokens"], 'administrators = "user:root"', 'administrators = "user:ada"')
    own.server.reload()
    with pytest.raises(Unauthenticated, match="changed"):
        next(watch)


def test_each_port_shows_a_renewed_certificate_and_a_bad_file_changes_nothing(own, tmp_path):
    def handshakes():
        context = ssl.create_default_context(cafile=own.credentials["tls_ca"])
        context.set_alpn_protocols(["h2", "http/1.1"])
        for address in (own.server.address, own.server.http.removeprefix("https://")):
            with context.wrap_socket(socket.create_connection(address.split(":")), server_hostname="127.0.0.1") as tls:
                yield tls.selected_alpn_protocol()

    assert list(handshakes()) == ["h2", "http/1.1"]
    write_credentials(tmp_path)
    own.server.reload()
    assert list(handshakes()) == ["h2", "http/1.1"]
    own.credentials["tls_key"].write_text("")
    replace_in(own.credentials["tokens"], TOKENS["ada"], NEW_TOKEN)
    with pytest.raises(InvalidArgument, match="Cannot use the certificate"):
        own.server.reload()
    assert list(handshakes()) == ["h2", "http/1.1"]
    assert own.status("ada", f"/{HEALTH}/Check", b"") == "OK"


def test_sighup_reloads(tmp_path):
    def status(token):
        return browser.get(url, headers={"authorization": f"Bearer {token}"}).status_code

    tokens, ready = write_credentials(tmp_path)["tokens"], tmp_path / "ready.json"
    options = ["--memory", "--port=0", f"--tokens={tokens}", f"--ready-file={ready}"]
    command = [sys.executable, "-m", "placemat", "serve", *options]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server,
        requests.Session() as browser,
    ):
        try:
            server.stdout.readline()
            url, browser.trust_env = json.loads(ready.read_text())["http"], False
            replace_in(tokens, TOKENS["ada"], "short")
            server.send_signal(signal.SIGHUP)
            assert "stay in force" in server.stderr.readline()
            assert status(TOKENS["ada"]) == 200
            replace_in(tokens, "short", NEW_TOKEN)
            server.send_signal(signal.SIGHUP)
            assert "read again" in server.stderr.readline()
            assert (status(TOKENS["ada"]), status(NEW_TOKEN)) == (401, 200)
        finally:
            server.terminate()


def test_a_bigtable_change_stream_gives_nothing_after_its_rights_are_gone(own):
    add_streamed_table(own)
    changes = own.caller("ada").stream(
        BIGTABLE, "ReadChangeStream", table_name=TABLE, heartbeat_duration={"nanos": 10**7}
    )
    next(changes)
    own.grant(TABLE)
    own.root.call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(b"later", b"x"))
    with pytest.raises(PermissionDenied):
        next(each for each in changes if each.HasField("data_change"))


def test_nor_does_a_spanner_one(own):
    own.add_database()
    own.sql("root", DATABASE, "CREATE CHANGE STREAM Feed FOR Item")
    own.grant(DATABASE, ada="spanner.databaseReader")
    ada = own.caller("ada")
    session = ada.call(SPANNER, "CreateSession", database=DATABASE).name

    def read(token):
        sql = f"SELECT * FROM READ_Feed('{datetime.now(UTC).isoformat()}', NULL, {token}, 100)"
        return ada.stream(SPANNER, "ExecuteStreamingSql", session=session, sql=sql)

    [token] = re.findall(r"partition-\d+", str(list(read("NULL"))))
    changes = read(repr(token))
    next(changes)
    own.grant(DATABASE)
    own.sql("root", DATABASE, "INSERT Item (id, name) VALUES (2, 'later')")
    with pytest.raises(PermissionDenied):
        next(each for each in changes if "later" in str(each))
