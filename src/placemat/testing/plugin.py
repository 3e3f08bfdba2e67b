"""The pytest plugin. Every test run loads it, so it imports nothing of weight until a test asks for the fixture.

Each process has one server, which is reset before each test. A new server for each would be as quick, but a client
that the code under test has cached would go on dialling the old one.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from placemat.testing.server import Server

_MARKER_ARGUMENTS = ("init", "regions", "strict", "latency")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("placemat_init", "Init files for the placemat fixture.", type="paths")
    parser.addini("placemat_regions", "Regions that get a port in the placemat fixture.", type="args")
    parser.addini("placemat_strict", "Whether the placemat fixture is strict.", type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"placemat({', '.join(_MARKER_ARGUMENTS)}): use the placemat fixture")


@pytest.fixture(scope="session")
def _placemat_server() -> Iterator["Server"]:
    from placemat.testing.server import SPANNER_HELPERS, Server

    with suppress(ImportError):  # Now, so that `as_emulator` can keep it off the network whenever a test imports it.
        import_module(SPANNER_HELPERS)
    server = Server()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def placemat_session(_placemat_server: "Server") -> Iterator["Server"]:
    """The server behind `placemat`, with both emulator variables set from now on, for fixtures that outlive a test."""
    yield from _as_emulator(_placemat_server)


@pytest.fixture
def placemat(request: pytest.FixtureRequest, _placemat_server: "Server") -> Iterator["Server"]:
    """A Placemat server that holds only what its init files describe. Both emulator variables point at it."""
    from placemat.runtime.errors import StatusError

    try:
        _placemat_server.reset(**_choices(request))
    except StatusError as error:
        raise pytest.fail.Exception(f"placemat: {error.message}", pytrace=False) from None
    yield from _as_emulator(_placemat_server)


@pytest.fixture(autouse=True)
def _placemat_marker(request: pytest.FixtureRequest) -> None:
    """Without the fixture, a marked test's clients would dial Google."""
    if request.node.get_closest_marker("placemat"):
        request.getfixturevalue("placemat")


def _as_emulator(server: "Server") -> Iterator["Server"]:
    # Google's client warns of just what the test asks for. pytest restores the filters when the test ends.
    warnings.filterwarnings("ignore", "Connecting to Bigtable emulator", RuntimeWarning)
    with server.as_emulator():
        yield server


def _choices(request: pytest.FixtureRequest) -> dict[str, Any]:
    """The ini options, overridden by the markers of the test's module, its class and the test itself."""
    choices = {name: request.config.getini(f"placemat_{name}") for name in ("init", "regions", "strict")}
    for marker in reversed(list(request.node.iter_markers("placemat"))):
        if marker.args or marker.kwargs.keys() - _MARKER_ARGUMENTS:
            pytest.fail(f"The placemat marker takes only the keywords {', '.join(_MARKER_ARGUMENTS)}.", pytrace=False)
        choices |= marker.kwargs
    paths = [choices["init"]] if isinstance(choices["init"], str | os.PathLike) else choices["init"]
    return choices | {"init": [request.path.parent / path for path in paths]}
