"""`placemat demo`, run small."""

import os
import pty
import re
import signal
import subprocess
import sys
from itertools import takewhile

import psutil
import pytest
import requests

from placemat.demo.datasets import read_airports, read_flights
from placemat.demo.flights import AIRCRAFT

COMMAND = [sys.executable, "-m", "placemat", "demo"]
FLIGHTS, AIRPORTS = 12_000, 300


def environment(temporary_folder):
    # The last is a setting for the user's own server, which the demo's must ignore.
    return os.environ | {"TMPDIR": str(temporary_folder), "COLUMNS": "80", "FORCE_COLOR": "", "PLACEMAT_MEMORY": "1"}


def run_demo(folder, flights, airports):
    command = [*COMMAND, f"--flights={flights}", f"--airports={airports}"]
    result = subprocess.run(command, env=environment(folder), capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert list(folder.iterdir()) == []
    return result.stdout


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo"), FLIGHTS, AIRPORTS)


def table_after(output, title):
    """The first table after the line `title`, as `{first cell: other cells}`."""
    body = output.split(f"\n{title}\n")[1].split("─\n")[1].split("\n\n")[0]
    rows = [re.split(r"\s{2,}", line.strip()) for line in body.splitlines()]
    return {first: others for first, *others in rows}


def test_it_fits_a_narrow_terminal(output):
    assert max(map(len, output.splitlines())) <= 80
    assert "…" not in output


def test_the_scan_and_the_index_find_the_aircraft_s_flights(output):
    flown = sum(flight.tail == AIRCRAFT for flight in read_flights(FLIGHTS))
    assert flown > 1
    assert "12,000 flights written" in output
    found = table_after(output, "Add an index")
    assert found["Scan"][0] == found["Index"][0] == str(flown)
    assert table_after(output, "Change a row") == {"Before": [str(flown), "0"], "After": [str(flown - 1), "1"]}


def test_every_airport_is_placed(output):
    counts = [int(count) for count in re.findall(r"(?:Americas|Africa|Oceania) +(\d+)", output)]
    assert (len(counts), sum(counts)) == (3, AIRPORTS)
    assert min(counts) > 0
    assert re.search(r"only in the files of\s+spanner-world-europe-\d+\.\n", output)


@pytest.mark.parametrize(
    ("design", "costs", "verdict"),
    [
        ("No index", ["213.0 ms", "all three", "1.3 ms", "europe"], "the write stays local"),
        ("Global index", ["80.3 ms", "default, europe", "92.3 ms", "default, europe"], "both the read and the write"),
        ("Local index", ["0.3 ms", "europe", "1.3 ms", "europe"], "neither"),
        ("Global + local", ["0.3 ms", "europe", "92.3 ms", "default, europe"], "the read stays local"),
        ("Remote index", ["0.3 ms", "europe", "1.3 ms", "europe"], "neither"),
        ("Global + remote", ["0.3 ms", "europe", "92.3 ms", "default, europe"], "the read stays local"),
    ],
)
def test_each_design_reports_its_costs(output, design, costs, verdict):
    by_region = table_after(output, design)
    assert list(by_region) == ["us-east4", "europe-west1", "asia-east1"]
    assert by_region["europe-west1"] == costs
    assert output.split(f"\n{design}\n")[1].split("→ From Europe, ")[1].startswith(verdict)
    assert table_after(output, "Side by side, from Europe")[design][:2] == costs[::2]


def test_off_a_terminal_it_says_how_to_see_the_console(output):
    assert "Run placemat demo in a terminal" in output


def test_on_a_terminal_it_waits_with_the_console_open(tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "--flights=1", "--airports=1"]
    with (
        subprocess.Popen(command, env=environment(tmp_path) | {"TERM": "dumb"}, stdin=theirs, stdout=theirs) as demo,
        open(ours, errors="replace") as terminal,
        requests.Session() as http,
    ):
        os.close(theirs)
        try:
            shown = "".join(takewhile(lambda line: "Press Enter" not in line, terminal))
            assert "The scan found 1 flight in" in shown
            http.trust_env = False
            console = re.search(r"http://[\d.:]+", shown)[0]
            page = http.get(f"{console}/console/projects/demo/instances/world/databases/by_place/regions", timeout=20)
            assert "LocalByIata" in page.text
        finally:
            os.write(ours, b"\n")
        assert any("Run your own" in line for line in terminal)
        assert any("--region" in line for line in terminal)
        assert demo.wait(timeout=60) == 0
    assert list(tmp_path.iterdir()) == []


def test_no_two_rows_of_the_data_share_a_key():
    flights, airports = read_flights(None), read_airports(None, "EBBR")
    assert len({flight.key for flight in flights}) == len(flights) == 336_776
    codes = [airport.iata for airport in airports if airport.iata]
    assert len(set(codes)) == len(codes) > 5000


@pytest.mark.parametrize(
    ("send", "stop_signal"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, send, stop_signal):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(COMMAND, env=environment(tmp_path), process_group=0, **pipes) as demo:
        next(line for line in demo.stdout if "The table holds" in line)
        [server] = psutil.Process(demo.pid).children()
        send(demo.pid, stop_signal)
        _, errors = demo.communicate(timeout=60)
    assert (demo.returncode, errors.strip()) == (128 + stop_signal, "")
    assert not server.is_running()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("module", ["airportsdata", "grpc"])
def test_without_the_extra_it_says_what_to_install(module):
    program = f"import sys; sys.modules[{module!r}] = None; from placemat.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    [message] = result.stderr.splitlines()
    assert "pip install 'placemat[demo]'" in message
