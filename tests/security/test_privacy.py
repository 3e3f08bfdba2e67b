"""What the server leaves on the disk and in its log."""

import logging
import os
import sys
from contextlib import suppress

import pytest

from placemat.cli.process import DiscreetFormatter
from placemat.client.session import open_session
from placemat.client.targets import resolve
from placemat.client.transfer.exporting import export_file
from placemat.rpc.services import BIGTABLE, BIGTABLE_INSTANCE_ADMIN, SPANNER, TABLE_ADMIN
from placemat.runtime.errors import StatusError
from tests.security.rig import DATABASE, TABLE, TOKENS, Secured, set_cell

SECRET = "kept-out-of-the-log"


def test_data_files_are_private_whatever_the_umask(credentials, tmp_path):
    former = os.umask(0)
    try:
        with Secured(credentials, data=tmp_path / "data") as secured:
            secured.add_everything()
            modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    finally:
        os.umask(former)
    assert modes.pop("data") == 0o700
    assert any(name.endswith("-wal") for name in modes)
    assert set(modes.values()) == {0o600}


def test_an_export_is_private_unless_it_replaces_a_file_that_is_not(secured, tmp_path):
    new, old = tmp_path / "new.csv", tmp_path / "old.csv"
    old.touch()
    old.chmod(0o640)
    with open_session(secured.channel("root"), resolve(secured.channel("root"), DATABASE)) as session:
        for path in (new, old):
            export_file(session, "Item", path)
    assert {path: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {new: 0o600, old: 0o640}


def test_no_name_becomes_a_path_outside_the_data_folder(credentials, tmp_path):
    data = tmp_path / "outer" / "inner" / "data"
    with Secured(credentials, data=data) as secured:
        for odd in ("..", ".", "../up", "..\\up", "%2e%2e%2fup", "a\0b", "file:up?mode=rwc", "*", str(tmp_path / "up")):
            instance = f"projects/{odd}/instances/{odd}"
            with suppress(StatusError):
                secured.root.call(TABLE_ADMIN, "CreateTable", parent=instance, table_id="t", table={})
            with suppress(StatusError):
                clusters = {odd: {"location": "projects/p/locations/us-east4-a", "serve_nodes": 1}}
                named = {"instance_id": "plain-id", "instance": {"display_name": "Plain"}, "clusters": clusters}
                secured.root.call(BIGTABLE_INSTANCE_ADMIN, "CreateInstance", parent="projects/p", **named)
            for database in (f"{instance}/databases/{odd}", f"projects/{odd}/instances/plain/databases/plain"):
                with suppress(StatusError):
                    secured.sql("root", database, "CREATE TABLE T (id INT64) PRIMARY KEY (id)")
        made = [path for path in tmp_path.rglob("*") if path != data and path not in data.parents]
    assert len(made) > 10
    assert {path.parent for path in made} == {data}
    assert all(path.name.replace("-", "").replace(".sqlite", "").isalnum() for path in made)


def test_the_fullest_log_holds_no_token_key_or_value(credentials, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "urllib3")  # The client's own.
    caplog.set_level(logging.DEBUG, "placemat")
    with Secured(credentials, verbose=True) as secured:
        secured.add_everything()
        secured.grant(TABLE, ada="bigtable.user")
        secured.caller("ada").call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(*[SECRET.encode()] * 2))
        secured.sql("root", DATABASE, f"INSERT Item (id, name) VALUES (2, '{SECRET}'), (3, '{SECRET}')")
        for failing in (f"SELECT CAST('{SECRET}' AS INT64)", "CREATE UNIQUE INDEX ByName ON Item (name)"):
            with pytest.raises(StatusError, match=SECRET):
                secured.sql("root", DATABASE, failing)
        assert secured.status(SECRET, f"/{SPANNER}/Commit", b"") == "UNAUTHENTICATED"
        assert secured.http("root", "GET", f"/console/{DATABASE}/sql?sql={SECRET}").status_code == 200
        assert secured.http(None, "POST", "/console/sign-in", data={"token": SECRET}).status_code == 401
    assert "Bigtable/MutateRow" in caplog.text
    assert "principal=user:ada" in caplog.text
    assert [secret for secret in (SECRET, *TOKENS.values()) if secret in caplog.text] == []


def test_a_traceback_does_not_quote_the_value_that_caused_it():
    try:
        int(SECRET)
    except ValueError:
        text = DiscreetFormatter().format(logging.makeLogRecord({"msg": "It failed", "exc_info": sys.exc_info()}))
    assert "int(SECRET)" in text
    assert text.endswith("ValueError")
    assert SECRET not in text
