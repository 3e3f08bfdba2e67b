import pytest
from google.cloud.bigtable_v2 import ReadRowsRequest

import placemat
from placemat.geo.round_trips import read_round_trips
from placemat.runtime.errors import InvalidArgument
from tests.bigtable.clients import Clients
from tests.harness import ServerProcess


@pytest.fixture
def path(tmp_path):
    return tmp_path / "times.toml"


def test_a_time_holds_both_ways_unless_the_other_is_given(path):
    path.write_bytes(
        b"\xef\xbb\xbf[us-east4]\r\nus-east1 = 9\r\nus-west1 = 50.5\r\n\r\n[us-west1]\r\nus-east4 = 60\r\n"
    )
    assert read_round_trips(path) == {
        ("us-east4", "us-east1"): 9,
        ("us-east1", "us-east4"): 9,
        ("us-east4", "us-west1"): 50.5,
        ("us-west1", "us-east4"): 60,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("us-east4,us-east1,9", "line 1"),
        ("us-east1 = 9", "under a heading"),
        ("[us-east4]\nus-eats1 = 9", "Did you mean us-east1"),
        ("[us-east4]\nus-east1 = '9 ms'", "us-east4.us-east1 must be a number"),
        ("[us-east4]\nus-east1 = nan", "must be a number"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(path, text, cause):
    if text is not None:
        path.write_text(text)
    with pytest.raises(InvalidArgument, match=cause):
        read_round_trips(path)


def network_ms(*regions):
    with Clients() as bigtable:
        request = ReadRowsRequest(table_name=bigtable.create_table("a").table_name)
        calls = [bigtable.raw.transport.read_rows(request, metadata=[("placemat-region", each)]) for each in regions]
        assert not any(map(list, calls))
        return [dict(call.trailing_metadata())["placemat-network-ms"] for call in calls]


def test_a_server_prices_calls_by_the_given_times_and_the_rest_as_before(path, tmp_path, monkeypatch):
    path.write_text("[us-central1]\neurope-west1 = 250")
    with ServerProcess(tmp_path, "--round-trips", path) as server:
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
        assert network_ms("europe-west1", "us-east4") == ["250.0", "23.0"]


def test_an_embedded_servers_times_last_as_long_as_it_runs(path):
    path.write_text("[us-central1]\nus-east4 = 250")
    for round_trips, expected in [(None, "23.0"), (path, "250.0"), (None, "23.0")]:
        with placemat.Server(round_trips=round_trips):
            assert network_ms("us-east4") == [expected]
