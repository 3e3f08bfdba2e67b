"""The RPC tables in docs/compatibility.md say what a running server routes."""

import re
from pathlib import Path

import grpc
import pytest

from placemat.rpc.messages import pool

PAGE = Path(__file__).parent.parent / "docs" / "compatibility.md"
SERVICES = [
    "google.bigtable.v2.Bigtable",
    "google.bigtable.admin.v2.BigtableTableAdmin",
    "google.bigtable.admin.v2.BigtableInstanceAdmin",
    "google.spanner.v1.Spanner",
    "google.spanner.admin.database.v1.DatabaseAdmin",
    "google.spanner.admin.instance.v1.InstanceAdmin",
]


def documented(service):
    section = PAGE.read_text().split(f"### `{service}`\n")[1].split("\n#")[0]
    return dict(re.findall(r"^\| `(\w+)` \| (\w+) \|", section, re.MULTILINE))


def observed(channel, method):
    """A handler may refuse the empty request, but only the router says that the method itself is missing."""
    try:
        list(channel.unary_stream(f"/{method}")(b"", timeout=10))
    except grpc.RpcError as error:
        if error.details() == f"The method {method} is not implemented.":
            return "UNIMPLEMENTED"
        if error.code() not in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
            raise
    return "works"


@pytest.mark.parametrize("service", SERVICES)
def test_the_page_gives_the_state_of_every_rpc(server, service):
    names = [method.name for method in pool.FindServiceByName(service).methods]
    with grpc.insecure_channel(server.address) as channel:
        assert documented(service) == {name: observed(channel, f"{service}/{name}") for name in names}
