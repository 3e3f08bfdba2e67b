"""How flags, variables and placemat.toml become settings."""

import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from placemat.cli import app, process
from placemat.runtime.errors import InvalidArgument
from placemat.server import lifecycle

URL = "postgresql://ada:hunter2@127.0.0.1/placemat"


class Chosen(Exception):
    pass


@pytest.fixture
def settings(tmp_path, monkeypatch):
    def choose(settings, clock):
        raise Chosen(settings)

    def settings(*flags, file="", **variables):
        Path("placemat.toml").write_text(file)
        with pytest.raises(Chosen) as chosen:
            CliRunner().invoke(app, ["serve", *flags], env=variables, catch_exceptions=False)
        return chosen.value.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lifecycle, "Lifecycle", choose)
    monkeypatch.setattr(process, "prepare_process", lambda *_: None)
    return settings


def test_the_defaults_are_those_of_googles_emulators(settings):
    chosen = settings()
    assert (chosen.data, chosen.ports, chosen.http_port) == (Path("placemat-data"), (9010, 8086), 9020)
    assert settings("--port", "0").http_port == 0


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(settings):
    file = 'port = 1\nhttp-port = 1\nhost = "::1"\nstrict = true\nregion = "europe-west1"\nverbose = true'
    chosen = settings("--port", "3", "--quiet", file=file, PLACEMAT_PORT="2", PLACEMAT_HTTP_PORT="2")
    assert (chosen.ports, chosen.http_port, chosen.host) == ((3,), 2, "::1")
    assert (chosen.strict, chosen.logs_calls, chosen.region_ports) == (True, False, {"europe-west1": 4})


def test_the_homes_for_data_are_one_setting(settings):
    assert settings("--memory", file='data = "kept"').data is None
    assert settings(file="memory = true", PLACEMAT_DATA="kept").data == Path("kept")
    chosen = settings("--memory", file=f'store = "{URL}"\n[stores]\neurope = "{URL}"')
    assert (chosen.store, chosen.place_stores) == (None, {})


def test_the_authority_that_the_commands_trust_does_not_ask_for_tls(settings):
    assert settings(PLACEMAT_TLS_CA="ca.pem").tls_ca is None
    assert settings("--tls-certificate", "own.pem", PLACEMAT_TLS_CA="ca.pem").tls_ca == Path("ca.pem")


def test_paths_in_the_file_start_from_its_folder(settings):
    Path("ci").mkdir()
    Path("ci/other.toml").write_bytes(b'\xef\xbb\xbfdata = "kept"\r\ninit = ["a.sql", "/b.sql"]\r\n')
    chosen = settings("--config", "ci/other.toml", file="not read")
    assert (chosen.data, chosen.init) == (Path("ci/kept"), (Path("ci/a.sql"), Path("/b.sql")))


def test_a_password_is_never_shown(settings):
    chosen = settings(file=f'store = "{URL}"\n[stores]\n"instances/main/instancePartitions/europe" = "{URL}2"')
    assert chosen.store.text == URL
    assert chosen.place_stores["instances/main/instancePartitions/europe"].text == f"{URL}2"
    shown = CliRunner().invoke(app, ["serve", "--config", "placemat.toml", "--help"], env={"PLACEMAT_STORE": URL})
    assert "--store" in shown.output
    assert "hunter2" not in f"{chosen} {chosen.store} {shown.output}"


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("\nhttp_port = 1", "placemat.toml:2: http_port: There is no such key. Did you mean http-port?"),
        ('port = "80"', "placemat.toml:1: port: Expected `int`, got `str`."),
        ("init = [1]", "placemat.toml:1: init: Expected `str`, got `int`."),
        ('latency = "slow"', "placemat.toml:1: latency: Use one of report, real."),
        (f'store = ["{URL}"]', "placemat.toml:1: store: Expected `str`, got `array`."),
        (f'[stores]\neurope = "{URL}"', "[stores] needs --store as well."),
        ("lease-seconds = 5", "--lease-seconds needs --store as well."),
        ('data = ""', "placemat.toml:1: data: A path cannot be empty."),
        (f'memory = true\nstore = "{URL}"', "Give --memory or --store, not both."),
    ],
)
def test_a_bad_setting_is_named(settings, file, message):
    with pytest.raises(InvalidArgument) as caught:
        settings(file=file)
    assert caught.value.message == message


def test_an_empty_path_is_not_the_current_folder(settings):
    with pytest.raises(InvalidArgument, match="--data cannot be empty"):
        settings("--data", "")
    assert settings("--data", ".").data == Path()


def test_the_shell_completes_commands_and_options():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_PLACEMAT_COMPLETE": "complete_bash"}
        return CliRunner().invoke(app, prog_name="placemat", env=words).output.split()

    assert completions("placemat exe") == ["exec"]
    assert completions("placemat serve --http") == ["--http-port"]


def test_help_imports_nothing_of_weight():
    command = [sys.executable, "-X", "importtime", "-m", "placemat", "--help"]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"grpc", "google.protobuf", "rich", "uvloop", "pyarrow", "prompt_toolkit"}
