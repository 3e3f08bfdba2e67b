"""What the console and the shell can ask of Bigtable."""

import msgspec
import pytest
from google.cloud.bigtable.data import SetCell

from placemat.rpc.control_requests import ExplainQuery, method_path
from placemat.rpc.status_requests import EndFault, LastCall, ListFaults, ListLinks
from tests.bigtable.clients import INSTANCE
from tests.bigtable.query.helpers import create_index, view_name, write


@pytest.fixture
def ask(bigtable):
    def ask(request):
        call = bigtable.channel.unary_unary(method_path(type(request)))
        return msgspec.json.decode(call(msgspec.json.encode(request)))

    return ask


def test_faults_are_listed_and_ended_one_by_one(server, bigtable, table, ask):
    instance = bigtable.create_instance(us="us-east4", eu="europe-west1")
    view = create_index(bigtable, f"SELECT _key FROM {table.table_id} ORDER BY _key")
    server.isolate(instance.cluster("us"))
    server.down(instance.cluster("eu"))
    server.pause(view)
    server.fail_entries(0.5, "unavailable")
    active = {("isolate", instance.cluster("us")), ("down", instance.cluster("eu"))}
    active |= {("pause", view_name(view)), ("entries", "")}
    while active:
        assert {(fault["kind"], fault["target"]) for answer in ask(ListFaults()) for fault in answer} == active
        ask(EndFault(*active.pop()))
    assert not any(ask(ListFaults()))


def test_links_and_the_last_call(server, bigtable, ask):
    instance = bigtable.create_instance(us="us-east4", eu="europe-west1")
    instance.create_table(f={})
    assert instance.name in [target.name for target in server.targets()]
    server.settle()
    server.isolate(instance.cluster("eu"))
    instance.table("us").mutate_row("r", SetCell("f", "q", "v"))
    server.advance_clock(60)
    links = [link for answer in ask(ListLinks()) for link in answer if link["table"] == instance.table_name]
    found = {link["source"][-2:]: (link["is_cut"], link["lag_seconds"] >= 60) for link in links}
    assert found == {"us": (True, True), "eu": (True, False)}
    [trace] = ask(LastCall(instance.name))
    assert (trace["summary"], trace["hops"][0]["destination"]) == ("MutateRow", "us-east4")
    server.clear_faults()


def test_a_plan_is_explained_and_counted(bigtable, table, ask):
    write(bigtable, table, {key: {"a:q": "v"} for key in "abc"})
    for analyze, rows in [(False, None), (True, 2)]:
        [plan] = ask(ExplainQuery(INSTANCE, f"SELECT _key FROM {table.table_id} WHERE _key > 'a'", analyze))
        assert (plan["name"], plan["rows"]) == ("Scan", rows)
