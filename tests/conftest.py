import logging
import os
import signal

import pytest
from hypothesis import settings

import placemat
from placemat.demo.clients import keep_clients_on_loopback
from tests import postgres

REGIONS = ["us-east4", "europe-west1", "asia-east1"]

keep_clients_on_loopback()

# A run that a script starts in the background ignores these, and so would the processes that the tests signal.
for ignored in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(ignored) == signal.SIG_IGN:
        signal.signal(ignored, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "server" in item.fixturenames:
            item.add_marker("api")


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """A durable server for a module's tests, with both emulator variables set and a port for each of `REGIONS`.

    With PLACEMAT_TEST_STORE=postgres it keeps its data in PostgreSQL.
    """
    if os.environ.get("PLACEMAT_TEST_STORE") == "postgres":
        where = {"store": postgres.new_database(request.getfixturevalue("postgres_cluster"))}
    else:
        where = {"data": tmp_path_factory.mktemp("data")}
    with placemat.Server(**where, regions=REGIONS, limits={"databases": 10_000}) as running:
        yield running


@pytest.fixture(scope="session")
def postgres_cluster():
    with postgres.Cluster() as cluster:
        yield cluster


@pytest.fixture
def engine_url(request):
    """An empty PostgreSQL database, or if the test gives the parameter "citus", an empty Citus one."""
    if getattr(request, "param", None) == "citus":
        return postgres.emptied_citus()
    return postgres.new_database(request.getfixturevalue("postgres_cluster"))


@pytest.fixture(autouse=True)
def _server_logs_no_error(caplog):
    yield
    failures = [r for r in caplog.get_records("call") if r.name.startswith("placemat") and r.levelno >= logging.ERROR]
    assert not failures
