import logging
import os

import pytest
from google.cloud.spanner_v1 import _helpers as spanner_helpers
from hypothesis import settings

import placemat

REGIONS = ["us-east4", "europe-west1", "asia-east1"]

# Left alone, Google's clients look on the network for their region and for somewhere to send metrics.
spanner_helpers._cloud_region = "global"
os.environ["SPANNER_DISABLE_BUILTIN_METRICS"] = "true"
os.environ["NO_GCE_CHECK"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A durable server for a module's tests, with both emulator variables set and a port for each of `REGIONS`."""
    with placemat.Server(tmp_path_factory.mktemp("data"), regions=REGIONS) as running:
        yield running


@pytest.fixture(autouse=True)
def _server_logs_no_error(caplog):
    yield
    failures = [r for r in caplog.get_records("call") if r.name.startswith("placemat") and r.levelno >= logging.ERROR]
    assert not failures
