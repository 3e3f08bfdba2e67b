import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell

from placemat.runtime.errors import InvalidArgument, NotFound
from tests.bigtable.clients import Clients, contents


@pytest.fixture
def bigtable(server):
    with Clients() as clients:
        yield clients
    server.clear_faults()


def test_a_failed_call_does_nothing_and_clearing_ends_the_fault(server, bigtable):
    table = bigtable.create_table("a")
    assert server.inject("MutateRow", code="resource-exhausted") == "google.bigtable.v2.Bigtable/MutateRow"
    with pytest.raises(exceptions.ResourceExhausted, match="injected"):
        table.mutate_row("row", SetCell("a", "q", "v"))
    assert contents(table) == {}
    server.clear_faults()
    table.mutate_row("row", SetCell("a", "q", "v"))
    assert list(contents(table)) == [b"row"]


def test_the_clients_retries_ride_out_a_share_of_failures(server, bigtable):
    table = bigtable.create_table("a")
    server.inject("Bigtable/MutateRow", code="UNAVAILABLE", rate=0.3)
    for number in range(30):
        table.mutate_row(str(number), SetCell("a", "q", "v"))
    assert len(contents(table)) == 30


def test_a_delay_outlasts_a_deadline(server, bigtable):
    table = bigtable.create_table("a")
    server.inject("ReadRows", delay_seconds=3600)
    with pytest.raises(exceptions.DeadlineExceeded):
        list(bigtable.raw.read_rows(table_name=table.table_name, timeout=0.05))


@pytest.mark.parametrize(
    ("method", "options", "error", "cause"),
    [
        ("Teleport", {"code": "ABORTED"}, NotFound, "no method 'Teleport'"),
        ("ClearFaults", {"code": "ABORTED"}, NotFound, "no method"),
        ("ReadRows", {"code": "OK"}, InvalidArgument, "not an error status"),
        ("ReadRows", {"code": "ABORTED", "rate": 50}, InvalidArgument, "at most 1"),
        ("ReadRows", {}, InvalidArgument, "a delay, or both"),
    ],
)
def test_a_bad_fault_is_refused(server, method, options, error, cause):
    with pytest.raises(error, match=cause):
        server.inject(method, **options)
