"""What `placemat.Server` makes of its arguments."""

from datetime import UTC, datetime
from math import nan

import grpc
import pytest

import placemat
from placemat.runtime.errors import Aborted, FailedPrecondition
from tests.client.targets import new_session, rows


@pytest.mark.parametrize("seconds", [-4000, 1e12, nan])
def test_the_clock_moves_only_on_and_within_the_calendar(server, seconds):
    with pytest.raises(ValueError, match="only forwards, and no further than the year 9000"):
        server.advance_clock(seconds)


def test_a_commit_works_as_far_on_as_the_clock_goes():
    script = "CREATE TABLE T (id INT64) PRIMARY KEY (id); INSERT INTO T (id) VALUES (1)"
    with placemat.Server() as server:
        server.advance_clock((datetime(8999, 12, 31, tzinfo=UTC) - datetime.now(UTC)).total_seconds())
        with new_session(server, script=script) as session:
            assert rows(session, "SELECT id FROM T") == [(1,)]


def test_a_fault_takes_a_status_code_of_grpc(server):
    server.fail_entries(0.5, grpc.StatusCode.ABORTED)
    server.inject("GetDatabase", code=grpc.StatusCode.ABORTED)
    with pytest.raises(Aborted, match="injected"), new_session(server):
        pass
    server.clear_faults()


def test_a_region_with_no_port_is_named(server):
    with pytest.raises(ValueError, match="'me-west1' has no port"), server.as_emulator("me-west1"):
        pass


def test_a_stopped_server_says_so():
    with placemat.Server() as server:
        pass
    with pytest.raises(FailedPrecondition, match="not running"):
        server.settle()
