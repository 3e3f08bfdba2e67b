"""Tokens, certificates and rights that are taken away while the server runs."""

import json
import signal
import socket
import ssl
import subprocess
import sys

import pytest
import requests

from placemat.rpc.services import HEALTH
from placemat.runtime.errors import InvalidArgument
from tests.security.rig import TOKENS, Secured, replace_in, write_credentials

NEW_TOKEN = "the-token-that-takes-its-place"


@pytest.fixture
def own(tmp_path):
    """A server whose files a test may change."""
    with Secured(write_credentials(tmp_path)) as secured:
        yield secured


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
