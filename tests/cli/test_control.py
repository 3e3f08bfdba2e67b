"""The commands that act on a running server. They find it through the emulator variables."""

import socket

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell
from typer.testing import CliRunner

from placemat.cli import app
from placemat.runtime.errors import InvalidArgument, NotFound, Unavailable
from tests.bigtable.clients import INSTANCE, INSTANCE_ID, Clients

BY_AGE = "SELECT CAST(a['age'] AS INT64) AS age, _key AS name FROM people ORDER BY age, name"


def placemat(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


@pytest.fixture(scope="module")
def bigtable(server):
    with Clients() as clients:
        people = clients.create_table("a", table_id="people")
        people.mutate_row("ada", [SetCell("a", "age", "36"), SetCell("a", "city", "London")])
        people.mutate_row("bob", SetCell("a", "age", "unknown"))
        view = {"parent": INSTANCE, "materialized_view_id": "by_age", "materialized_view": {"query": BY_AGE}}
        clients.instances.create_materialized_view(view).result()
        server.settle()
        yield clients


def test_views_shows_size_skipped_rows_and_a_pause(bigtable):
    assert placemat("fault", "pause", "by_age") == f"Paused {INSTANCE}/materializedViews/by_age.\n"
    report = placemat("views")
    assert placemat("fault", "clear") == "Cleared all faults.\n"
    assert "paused" in report
    assert "  1 row, " in report
    assert "1 source row skipped" in report
    assert "bob" in report


def test_check_reports_on_each_view(bigtable):
    (line,) = placemat("check").splitlines()
    assert "by_age" in line
    assert line.endswith(": 1 row, ok")


def test_advise_prints_a_view_for_a_recorded_scan(bigtable):
    assert placemat("advise", INSTANCE_ID) == "No recorded query would gain from an index.\n"
    assert (
        len(list(bigtable.data.execute_query("SELECT _key FROM people WHERE a['city'] = 'London'", INSTANCE_ID))) == 1
    )
    assert "ORDER BY" in placemat("advise", INSTANCE_ID)


@pytest.mark.parametrize("fault", [["down", "instance-c1"], ["inject", "MutateRow", "--code", "unavailable"]])
def test_a_fault_lasts_until_it_is_cleared(bigtable, fault):
    request = {"table_name": f"{INSTANCE}/tables/people", "row_key": b"nobody", "mutations": [{"delete_from_row": {}}]}
    placemat("fault", *fault)
    with pytest.raises(exceptions.ServiceUnavailable):
        bigtable.raw.mutate_row(request, retry=None)
    placemat("fault", "clear")
    bigtable.raw.mutate_row(request, retry=None)


def test_an_unknown_target_or_an_absent_server_is_named(bigtable):
    with pytest.raises(NotFound, match="There is no cluster 'mars'"):
        placemat("fault", "isolate", "mars")
    with pytest.raises(NotFound, match="There is no materialized view 'people'"):
        placemat("fault", "pause", "people")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"No Placemat server answers at {address}"):
            placemat("check", "--endpoint", address)


def test_an_endpoint_may_be_a_url(server, bigtable):
    assert "by_age" in placemat("views", "--endpoint", f"http://{server.address}/")


def test_create_is_refused_for_a_target_of_another_kind(bigtable):
    database = f"{INSTANCE}/databases/ledger"
    for _ in range(2):
        placemat("sql", database, "--create", "postgresql", "-c", "SELECT 1")
    for target, cause in ((database, "exists in the other dialect"), (INSTANCE, "names a Bigtable instance")):
        with pytest.raises(InvalidArgument, match=cause):
            placemat("sql", target, "--create", "googlesql", "-c", "SELECT 1")
