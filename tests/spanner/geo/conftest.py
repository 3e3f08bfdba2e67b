import pytest

import placemat
from tests.spanner.geo.spy import Spy
from tests.spanner.world import AMERICA, ASIA, EUROPE


@pytest.fixture(scope="module")
def spy():
    with pytest.MonkeyPatch.context() as patch:
        yield Spy(patch)


@pytest.fixture(scope="module")
def server(spy):
    with placemat.Server(regions=[AMERICA, EUROPE, ASIA, "us-east1"]) as running:
        yield running
