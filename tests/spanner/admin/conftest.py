import pytest

from tests.spanner.admin.clients import Admin


@pytest.fixture
def admin(server):
    return Admin()
