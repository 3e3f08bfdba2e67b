"""The pytest plugin, as another project meets it."""

import pytest

pytest_plugins = ["pytester"]

PROJECT = """
import os
from functools import cache

import pytest


@cache
def database():
    from google.cloud import spanner
    from google.cloud.spanner_v1 import _helpers

    assert _helpers._cloud_region == "global"
    return spanner.Client("test-project").instance("test-instance").database("test-database")


@pytest.fixture(scope="module")
def table(placemat_session):
    from google.cloud import bigtable

    return bigtable.Client(project="shop", admin=True).instance("local").table("orders")


def test_other_tests_have_no_variables():
    assert "SPANNER_EMULATOR_HOST" not in os.environ


@pytest.mark.parametrize("round", range(3))
def test_a_cached_database_starts_afresh(placemat, round):
    assert list(placemat.regions) == ["europe-west1"]
    assert database().run_in_transaction(lambda t: t.execute_update("INSERT INTO Rider (id) VALUES (1)")) == 1
    placemat.inject("Commit", code="PERMISSION_DENIED")


@pytest.mark.placemat(init="missing.sql")
def test_a_bad_init_fails_its_own_test_alone(placemat):
    pass


@pytest.mark.placemat(regions=["us-west1"])
def test_the_marker_alone_brings_the_fixture():
    assert "SPANNER_EMULATOR_HOST" in os.environ
    assert database().run_in_transaction(lambda t: t.execute_update("INSERT INTO Rider (id) VALUES (1)")) == 1


@pytest.mark.placemat(stricter=True)
def test_a_misspelt_marker(placemat):
    pass


@pytest.mark.placemat(init=[], regions=["asia-east1"])
class TestMarked:
    @pytest.mark.placemat(strict=True)
    @pytest.mark.parametrize("round", range(2))
    def test_a_cached_table_starts_afresh(self, placemat, table, round):
        assert (list(placemat.regions), placemat.targets()) == (["asia-east1"], [])
        table.create()
"""


@pytest.fixture(autouse=True)
def _no_server(monkeypatch):
    monkeypatch.delenv("SPANNER_EMULATOR_HOST", raising=False)


def test_each_test_gets_an_empty_server_and_keeps_its_clients(pytester):
    pytester.makeini("[pytest]\nplacemat_init = schema.sql\nplacemat_regions = europe-west1")
    pytester.makefile(".sql", schema="CREATE TABLE Rider (id INT64) PRIMARY KEY (id)")
    pytester.makepyfile(PROJECT)
    result = pytester.runpytest_subprocess("--strict-markers")
    result.assert_outcomes(passed=7, errors=2)
    result.stdout.no_fnmatch_line("*Connecting to Bigtable emulator*")
    result.stdout.fnmatch_lines(["placemat: Cannot read *missing.sql*", "The placemat marker takes only*"])


def test_a_server_that_one_test_stops_is_back_for_the_next_at_the_same_addresses(pytester):
    pytester.makeini("[pytest]\nplacemat_regions = europe-west1")
    pytester.makepyfile(
        """
        import pytest

        addresses = set()

        @pytest.mark.parametrize("round", range(2))
        def test_it(placemat, round):
            addresses.add((placemat.address, placemat.http, placemat.regions["europe-west1"]))
            assert (len(addresses), placemat.targets()) == (1, [])
            placemat.stop()
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_each_worker_of_xdist_has_a_server_of_its_own(pytester):
    pytester.makepyfile(
        "import os, pathlib\n"
        "def test_it(placemat, worker_id): pathlib.Path(worker_id).write_text(os.environ['BIGTABLE_EMULATOR_HOST'])"
    )
    pytester.runpytest_subprocess("-n2", "--dist=each").assert_outcomes(passed=2)
    assert len({path.read_text() for path in pytester.path.glob("gw?")}) == 2


def test_a_run_that_does_not_use_it_loads_only_the_plugin(pytester):
    pytester.makepyfile(
        "import sys\n"
        "def test_it(): assert {name for name in sys.modules if name.startswith(('placemat.', 'grpc'))} == "
        "{'placemat.testing', 'placemat.testing.plugin'}"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
