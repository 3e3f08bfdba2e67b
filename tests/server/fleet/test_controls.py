"""Control requests on a shared engine, where each instance answers by itself."""

import pytest

import placemat
from placemat.rpc.services import BIGTABLE, TABLE_ADMIN
from placemat.rpc.status_requests import ListFaults
from placemat.runtime.errors import Code, InvalidArgument
from tests.web.site import Site

DATABASES = [f"projects/p/instances/{instance}/databases/twin" for instance in ("east", "west")]


@pytest.fixture
def site(engine_url):
    with placemat.Server(store=engine_url) as server, Site(server) as opened:
        yield opened


def test_a_short_name_that_two_instances_have_is_ambiguous(site):
    for database in DATABASES:
        site.sql(database, "CREATE TABLE T (id INT64) PRIMARY KEY (id)")
    for ask in (site.server.abort, site.server.residency):
        with pytest.raises(InvalidArgument, match="ambiguous"):
            ask("twin")
    assert not any(site._caller.ask(ListFaults(), list))


def test_what_holds_for_every_instance_holds_for_one_that_is_made_later(site):
    def entry_status(instance):
        name = site._caller.call(
            TABLE_ADMIN, "CreateTable", parent=f"projects/p/instances/{instance}", table_id="t", table={}
        ).name
        entries = [{"row_key": b"k", "mutations": [{"delete_from_row": {}}]}]
        return site._caller.call(BIGTABLE, "MutateRows", table_name=name, entries=entries).entries[0].status.code

    site.server.fail_entries(1.0, "ABORTED")
    assert entry_status("early") == Code.ABORTED
    site.server.clear_faults()
    assert entry_status("late") == Code.OK
    with pytest.raises(AssertionError, match="did not stay in asia-east1"), site.server.expect_local("asia-east1"):
        site.sql(DATABASES[0], "CREATE TABLE T (id INT64) PRIMARY KEY (id)", "SELECT * FROM T")
