import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.bigtable.clients import Clients
from tests.harness import ServerProcess


def placemat(*arguments):
    return subprocess.run([sys.executable, "-m", "placemat", *arguments], capture_output=True, text=True, timeout=60)


def assert_one_line_error(result, cause):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def started_with(on_hang_up, folder):
    former = signal.signal(signal.SIGHUP, on_hang_up)
    try:
        return ServerProcess(folder)
    finally:
        signal.signal(signal.SIGHUP, former)


def test_the_ready_file_names_ports_that_answer(tmp_path):
    with ServerProcess(tmp_path, "--region", "europe-west1", "--region", "asia-east1") as server:
        assert json.loads((tmp_path / "ready.json").read_text())["pid"] == server.process.pid
        assert list(server.regions) == ["europe-west1", "asia-east1"]
        for address in [server.address, *server.regions.values()]:
            with grpc.insecure_channel(address) as channel:
                assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_it_cleanly_with_a_call_in_progress(tmp_path, stop_signal):
    def holds_data(path):
        return path.is_file() and path.stat().st_size and not path.name.endswith("-shm")

    with started_with(signal.SIG_DFL, tmp_path) as server, grpc.insecure_channel(server.address) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        next(watch)
        server.process.send_signal(stop_signal)
        server.process.communicate()
        assert server.process.returncode == 0
        with pytest.raises(grpc.RpcError, match="The server is stopping"):
            next(watch)
    assert [path.name for path in tmp_path.rglob("*") if holds_data(path)] == ["catalog.sqlite"]


def test_under_nohup_it_outlives_its_terminal(tmp_path):
    with started_with(signal.SIG_IGN, tmp_path) as server:
        server.process.send_signal(signal.SIGHUP)
        assert placemat("check", "--endpoint", server.address).returncode == 0


def test_it_stops_while_writers_keep_coming(tmp_path, monkeypatch):
    def write_until_refused(table, under_way):
        request = {"table_name": table.table_name, "row_key": b"r", "mutations": [{"set_cell": {"family_name": "a"}}]}
        while True:
            bigtable.raw.mutate_row(request, retry=None)
            under_way.set()

    with ServerProcess(tmp_path) as server:
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
        with Clients() as bigtable, ThreadPoolExecutor(16) as pool:
            table, under_way = bigtable.create_table("a"), threading.Event()
            writers = [pool.submit(write_until_refused, table, under_way) for _ in range(16)]
            under_way.wait()
            server.process.terminate()
            server.process.communicate()
        assert server.process.returncode == 0
    assert {type(writer.exception()).__name__ for writer in writers} == {"ServiceUnavailable"}


def test_a_data_folder_has_one_owner(tmp_path):
    with ServerProcess(tmp_path):
        assert_one_line_error(placemat("serve", "--data", tmp_path / "data", "--port", "0"), "is in use")


def test_a_busy_port_is_a_one_line_error():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert_one_line_error(placemat("serve", "--memory", "--port", str(port)), f"{port}: Address already in use")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--memory", "--data", "x"], "not both"),
        (["--memory", "--region", "europe-wset1"], "Did you mean europe-west1?"),
        (["--memory", "--region", "europe-west1=high"], "the port must be a number"),
        (["--memory", "--ready-file", "/no/such/folder/ready.json"], "Cannot write the ready file"),
        (["--memory", "--tls-ca", "ca.pem"], "--tls-ca needs --tls-certificate"),
        (["--data", "/dev/null"], "Cannot use /dev/null as the data folder"),
    ],
)
def test_bad_options_are_one_line_errors(options, cause):
    assert_one_line_error(placemat("serve", "--port", "0", *options), cause)


def test_the_version_says_whether_the_hot_modules_are_compiled():
    from placemat.bigtable.rows import cells

    build = "not compiled" if cells.__file__.endswith(".py") else "compiled"
    assert placemat("--version").stdout.endswith(f"(hot modules {build})\n")


def test_the_server_never_imports_googles_clients():
    script = (
        "import placemat, sys\nwith placemat.Server(): print([m for m in sys.modules if m.startswith('google.cloud.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
