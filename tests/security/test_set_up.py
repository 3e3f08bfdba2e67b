"""The settings of a protected server, and our own commands against one."""

import socket
import ssl
from pathlib import Path

import pytest
from typer.testing import CliRunner

import placemat
from placemat.cli import app
from placemat.client.grpc_channel import GrpcChannel
from placemat.client.targets import list_targets
from placemat.runtime.errors import FailedPrecondition, InvalidArgument, Unauthenticated, Unavailable
from placemat.server.security import open_door, read_tokens
from placemat.server.settings import Settings
from tests.security.rig import DATABASE, TOKENS, Secured, write_credentials

SECRET = "kept-out-of-every-message"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "db.invalid", "localhost.invalid"])
def test_listening_beyond_loopback_needs_tls_with_tokens_or_consent(credentials, host):
    """No socket is opened here."""
    tls = {name: path for name, path in credentials.items() if name != "tokens"}
    for partly in ({}, tls, {"tokens": credentials["tokens"]}):
        with pytest.raises(FailedPrecondition, match="--allow-anonymous"):
            open_door(Settings(data=None, host=host, **partly))
    assert open_door(Settings(data=None, host=host, **credentials)).tokens
    assert open_door(Settings(data=None, host=host, allow_anonymous=True)).tokens is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.8.8", "::1", "localhost"])
def test_loopback_needs_nothing(host):
    assert open_door(Settings(data=None, host=host)).tls is None


def test_bad_settings_are_refused_by_name(credentials, tmp_path):
    for changes, cause in [
        ({"tls_key": None}, "needs both"),
        ({"tls_key": write_credentials(tmp_path)["tls_key"]}, "do not belong together"),
        ({"tls_certificate": tmp_path / "missing"}, "No such file"),
        ({"tls_ca": credentials["tokens"]}, "expected unencrypted PEM"),
        ({"allow_anonymous": True}, "not both"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            open_door(Settings(data=None, **credentials | changes))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'[principals]\n"user:a" = "{SECRET}"', "Name at least one"),
        (f'administrators = []\n[principals]\n"user:a" = "{SECRET}"', ":1: Name at least one"),
        (f'administrators = "{SECRET}"\n[principals]\n"user:a" = "{SECRET}"', ":1: Each of the administrators"),
        (f'administrators = "user:a"\n[principals]\n"{SECRET}" = "user:a"', ":3: A principal must be"),
        ('administrators = "user:a"\n[principals]\n"user:a" = "short"', ":3: A token has 20 to"),
        (f'administrators = "user:a"\nservers = "{SECRET}"\n[principals]\n"user:a" = "{SECRET}"', ":4: This token is"),
        (f'administrators = "user:a"\n{SECRET} = 1\n[principals]', ":2: There is no such key"),
        (f"administrators = {SECRET}", "not valid TOML"),
    ],
)
def test_a_bad_tokens_file_is_refused_without_quoting_it(tmp_path, text, cause):
    (path := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(InvalidArgument, match=cause) as raised:
        read_tokens(path)
    assert SECRET not in raised.value.message


def test_a_principal_may_have_an_old_token_and_a_new_one(tmp_path, caplog):
    (path := tmp_path / "tokens.toml").write_text(
        f'administrators = "user:a"\n[principals]\n"user:a" = ["{SECRET}", "{SECRET}2"]'
    )
    path.chmod(0o644)
    tokens = read_tokens(path)
    assert tokens.owner(SECRET.encode()) == tokens.identify(f"bearer {SECRET}2".encode())
    assert "Every user of this machine can read" in caplog.text
    with pytest.raises(InvalidArgument, match="needs `servers`"):
        placemat.Server(store="postgresql:///unused", tokens=path).start()


def test_each_port_speaks_tls_and_nothing_else(secured):
    context = ssl.create_default_context(cafile=secured.credentials["tls_ca"])
    context.set_alpn_protocols(["h2", "http/1.1"])
    for address, protocol in (
        (secured.server.address, "h2"),
        (secured.server.http.removeprefix("https://"), "http/1.1"),
    ):
        with context.wrap_socket(socket.create_connection(address.split(":")), server_hostname="localhost") as tls:
            assert tls.selected_alpn_protocol() == protocol
    with GrpcChannel(secured.server.address, TOKENS["root"]) as plain, pytest.raises(Unavailable):
        list_targets(plain)


def test_stalled_clients_are_dropped_under_tls_too(credentials):
    context = ssl.create_default_context(cafile=credentials["tls_ca"])
    with Secured(credentials, limits={"silence_seconds": 0.25}) as secured:
        for address in (secured.server.address, secured.server.http.removeprefix("https://")):
            with context.wrap_socket(socket.create_connection(address.split(":")), server_hostname="localhost") as tls:
                assert tls.makefile("rb").read()  # Until the server hangs up.


def test_init_files_and_the_commands_work_under_tls_and_tokens(credentials, tmp_path, monkeypatch):
    def run(*arguments, **variables):
        environment = {"PLACEMAT_TOKEN": TOKENS["root"], "PLACEMAT_TLS_CA": str(credentials["tls_ca"])}
        environment |= secured.server.variables() | variables
        return CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    Path("schema.sql").write_text("CREATE TABLE Rider (id INT64) PRIMARY KEY (id)")
    Path("pots.csv").write_text("id,kind\n1,kettle\n")
    with Secured(credentials, init="schema.sql") as secured:
        assert "Rider" in run("residency", "test-database")
        run("import", DATABASE, "Pot", "pots.csv")
        secured.grant(DATABASE, bob="spanner.databaseReader")
        assert "kettle" in run("sql", DATABASE, "-c", "SELECT kind FROM Pot", PLACEMAT_TOKEN=TOKENS["bob"])
        assert "Aborting" in run("fault", "abort", "shop")
        with pytest.raises(Unauthenticated, match="PLACEMAT_TOKEN"):
            run("fault", "clear", PLACEMAT_TOKEN="")
        for no_certificate in ("pots.csv", "/dev/null"):
            with pytest.raises(InvalidArgument, match=f"PLACEMAT_TLS_CA names {no_certificate}, which holds no"):
                run("fault", "clear", PLACEMAT_TLS_CA=no_certificate)
        with pytest.raises(Unavailable, match="certificate is not trusted"):
            run("fault", "clear", PLACEMAT_TLS_CA=str(write_credentials(tmp_path)["tls_ca"]))
