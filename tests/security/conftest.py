import pytest

from tests.security.rig import Secured, write_credentials


@pytest.fixture(scope="session")
def credentials(tmp_path_factory):
    return write_credentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture(scope="module")
def secured(credentials):
    with Secured(credentials) as running:
        running.resources = running.add_everything()
        yield running
