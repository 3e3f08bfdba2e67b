"""Reads whose callers have taken only their first response when what they read is changed."""

from random import Random

import pytest

from placemat.client.channel import Caller
from placemat.rpc.services import BIGTABLE, TABLE_ADMIN
from placemat.runtime.errors import FailedPrecondition, NotFound, Unavailable
from placemat.storage.sqlite.folder import DataFolder
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import serve, stop

INSTANCE = "projects/p/instances/i"
TABLE = f"{INSTANCE}/tables/t"
VIEW = f"{TABLE}/authorizedViews/v"
ROWS = 4000


def with_table(steps):
    """The channel is in this process, so a stream goes on only as it is read."""
    loop = VirtualLoop(Random(0))

    def run():
        stores = DataFolder(None)
        caller = Caller(serve(stores, VirtualClock(loop)))
        families = {"column_families": {"f": {}, "other": {}}}
        caller.call(TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="t", table=families)
        cell = {"set_cell": {"family_name": "f", "column_qualifier": b"q", "value": bytes(1000)}}
        entries = [{"row_key": b"%04d" % number, "mutations": [cell]} for number in range(ROWS)]
        list(caller.stream(BIGTABLE, "MutateRows", table_name=TABLE, entries=entries))
        steps(caller)
        stop(stores)

    loop.run(run)


def create_view(caller, row_prefix):
    subset = {"row_prefixes": [row_prefix], "family_subsets": {"f": {"qualifiers": [b"q"]}}}
    request = {"parent": TABLE, "authorized_view_id": "v", "authorized_view": {"subset_view": subset}}
    caller.complete(TABLE_ADMIN, "CreateAuthorizedView", **request)


@pytest.mark.parametrize(("next_prefix", "error"), [(None, NotFound), (b"0", Unavailable), (b"", None)])
def test_a_read_goes_on_only_while_its_authorized_view_shows_the_same(next_prefix, error):
    def steps(caller):
        create_view(caller, b"")
        responses = caller.stream(BIGTABLE, "ReadRows", authorized_view_name=VIEW)
        first = next(responses)
        caller.call(TABLE_ADMIN, "DeleteAuthorizedView", name=VIEW)
        if next_prefix is not None:
            create_view(caller, next_prefix)
        if error is None:
            assert sum(len(response.chunks) for response in [first, *responses]) == ROWS
        else:
            with pytest.raises(error, match="Authorized view"):
                list(responses)

    with_table(steps)


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_query_fails_once_a_family_that_it_reads_is_dropped(is_made_again):
    def drop(caller, family):
        changes = [{"id": family, "drop": True}, {"id": family, "create": {}}][: 1 + is_made_again]
        caller.call(TABLE_ADMIN, "ModifyColumnFamilies", name=TABLE, modifications=changes)

    def steps(caller):
        responses = caller.stream(BIGTABLE, "ExecuteQuery", instance_name=INSTANCE, query="SELECT f['q'] FROM t")
        assert [next(responses).WhichOneof("response") for _ in range(2)] == ["metadata", "results"]
        drop(caller, "other")
        next(responses)
        drop(caller, "f")
        with pytest.raises(FailedPrecondition, match="'f' was dropped"):
            list(responses)

    with_table(steps)
