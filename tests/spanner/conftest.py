import pytest

from tests.spanner.world import World


@pytest.fixture(scope="module")
def world(server):
    return World()
