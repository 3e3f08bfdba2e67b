import pytest

from tests.bigtable.clients import Clients


@pytest.fixture(scope="module")
def bigtable(server):
    with Clients() as clients:
        yield clients


@pytest.fixture
def table(bigtable):
    """An empty table with the families `a` and `b`."""
    return bigtable.create_table("a", "b")
