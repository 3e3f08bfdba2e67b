"""Seeing inside views, holding them back, checking them, and cancelling their creation."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import SetCell

from placemat.bigtable.views import copy
from placemat.runtime.errors import NotFound, ResourceExhausted
from tests.bigtable.query.helpers import create_index, select, start_index, view_name, watched_server, write
from tests.bigtable.views.books import BY_YEAR, is_upkeep, refusing, saved_entries, shelf

PER_YEAR = "SELECT f['year'] AS year, COUNT(*) AS n FROM books GROUP BY year"


@pytest.fixture
def library():
    with watched_server() as (server, clients, traffic):
        books = clients.create_table("f", table_id="books")
        write(clients, books, shelf(2000))
        yield server, clients, traffic, books


def test_a_status_needs_no_scan(library):
    server, clients, traffic, books = library
    write(clients, books, {f"bad{number:02}": {"f:year": "soon"} for number in range(30)})
    index = create_index(clients, BY_YEAR)
    server.settle()
    traffic.reset()
    [status] = server.views()
    assert traffic.entries_read < 15
    assert (status.view, status.state, status.lag_seconds) == (view_name(index), "current", 0)
    assert (status.rows, status.skipped_rows) == (2000, 30)
    assert 2000 * 10 < status.size_bytes < 2000 * 20
    assert status.skipped == {f"bad{number:02}": "Bad int64 value: soon" for number in range(10)}


def test_a_paused_view_goes_stale_and_then_catches_up(library):
    server, clients, _, books = library
    index = create_index(clients, BY_YEAR)
    write(clients, books, {"before": {"f:year": "999"}})
    assert server.pause(index) == view_name(index)
    write(clients, books, {"after": {"f:year": "999"}})
    server.advance_clock(60)
    server.settle()
    newest = f"SELECT isbn FROM {index} WHERE year = 999"
    assert select(clients, newest) == [(b"before",)]
    [status] = server.views()
    assert (status.state, status.lag_seconds >= 60) == ("paused", True)
    [checked] = server.check()
    assert (checked.rows, checked.differences) == (2001, [])
    assert checked.subject.endswith("(paused, so checked as of its pause)")
    server.clear_faults()
    server.settle()
    assert select(clients, newest) == [(b"after",), (b"before",)]
    with pytest.raises(NotFound):
        server.pause("absent")


@pytest.mark.parametrize("fault", ["pause", "failure"])
def test_a_stalled_view_lets_the_log_go_and_is_rebuilt(library, monkeypatch, fault):
    server, clients, traffic, books = library
    monkeypatch.setattr(copy, "MAX_BACKLOG_BYTES", 1000)
    view = create_index(clients, PER_YEAR)
    if fault == "pause":
        server.pause(view)
    else:
        traffic.before_commit = refusing(is_upkeep)
        write(clients, books, {"0000": {"f:year": "0"}})
        with pytest.raises(ResourceExhausted):
            server.settle()
        assert server.views()[0].state == "failing: The disk is full."
    write(clients, books, shelf(500))
    for _ in range(1000):
        server.advance_clock(0)  # Wakes the view.
        traffic.reset()
        write(clients, books, {"0000": {"f:year": "0"}})
        if len(traffic.written) == 1:  # The row, and no record of it in the log.
            break
    assert len(traffic.written) == 1
    clients.tables.drop_row_range({"name": books.table_name, "row_key_prefix": b"1"})
    traffic.before_commit = lambda batch: None
    server.clear_faults()
    server.settle()
    assert select(clients, f"SELECT COUNT(*), SUM(n), MAX(n) FROM {view}") == [(100, 1000, 11)]


@pytest.mark.parametrize("query", [BY_YEAR, PER_YEAR])
def test_a_check_finds_what_a_faulty_store_lost(library, monkeypatch, query):
    server, clients, traffic, books = library
    monkeypatch.setattr(copy, "MAX_BUFFERED_BYTES", 10_000)
    view = create_index(clients, query)
    [checked] = server.check()
    assert view in checked.subject
    assert (checked.rows, checked.difference_count) == (2000 if query == BY_YEAR else 200, 0)

    def lose_entries(batch):
        is_save = any(key[2:3] == b"c" for key in batch.writes)  # It moves the view's cursor, as a merge does not.
        for key, value in batch.writes.items():
            if is_save and saved_entries({key: value}):
                batch.writes[key] = msgspec.msgpack.encode([[], []])

    traffic.before_commit = lose_entries
    write(clients, books, {"0000": {"f:year": "777"}})
    server.settle()
    traffic.before_commit = lambda batch: None
    [checked] = server.check()
    assert checked.difference_count == 2
    assert any("has nothing" in difference and "777" in difference for difference in checked.differences)


def test_a_check_finds_a_write_that_the_log_missed(library, monkeypatch):
    server, clients, traffic, books = library
    monkeypatch.setattr(copy, "MAX_HANDED_OVER_BYTES", 0)
    create_index(clients, BY_YEAR)

    def lose_record(batch):
        for key in [key for key in batch.writes if key[2:3] == b"l"]:
            del batch.writes[key]

    traffic.before_commit = lose_record
    write(clients, books, {"0000": {"f:title": "u"}})
    traffic.before_commit = lambda batch: None
    write(clients, books, {"0001": {"f:title": "u"}})
    assert [checked.differences for checked in server.check()] == [
        ["It has the row (-5, b'0000', b't'), where its source gives the row (-5, b'0000', b'u')."]
    ]


def test_a_check_is_not_misled_by_writes_beside_it(library):
    server, clients, _, books = library
    create_index(clients, BY_YEAR)
    create_index(clients, PER_YEAR)
    with ThreadPoolExecutor(1) as thread:
        checks = thread.submit(lambda: [checked for _ in range(3) for checked in server.check()])
        year = 0
        while not checks.done():
            year += 1
            write(clients, books, {f"{number:04}": {"f:year": str(year)} for number in range(year % 99, 2000, 100)})
    assert [(checked.rows > 0, checked.differences) for checked in checks.result()] == [(True, [])] * 6


def test_each_cluster_has_its_own_copy(server, bigtable):
    instance = bigtable.create_instance(us="us-east4", eu="europe-west1")
    instance.create_table(f={})
    view = {"query": "SELECT _key FROM t ORDER BY _key"}
    bigtable.instances.create_materialized_view(
        parent=instance.name, materialized_view=view, materialized_view_id="keys"
    ).result()
    server.isolate(instance.cluster("eu"))
    instance.table("eu").mutate_row("r", SetCell("f", "q", "v"))
    for expected in ({"us": 0, "eu": 1}, {"us": 1, "eu": 1}):
        server.settle()
        assert {status.cluster[-2:]: status.rows for status in server.views()} == expected
        for name, count in expected.items():
            assert (
                len(list(bigtable.data.execute_query("SELECT * FROM keys", instance.id, app_profile_id=name))) == count
            )
        server.clear_faults()
    server.pause("keys")
    instance.add_cluster("asia", "asia-east1").result()
    instance.pin_profile("asia")
    assert len(list(bigtable.data.execute_query("SELECT * FROM keys", instance.id, app_profile_id="asia"))) == 1
    server.clear_faults()


def test_a_backfill_shows_its_progress_and_can_be_cancelled(library):
    server, clients, traffic, _ = library
    with traffic.holding(is_upkeep) as waiting:
        held = start_index(clients, BY_YEAR)[1]
        assert waiting.wait(30)
        assert server.views()[0].state == "filling, 2,000 source rows read"
    clients.instances.delete_materialized_view(name=held.result().name)
    traffic.before_commit = refusing(is_upkeep)
    _, operation = start_index(clients, BY_YEAR, deletion_protection=True)
    operation.cancel()
    with pytest.raises(exceptions.Cancelled):
        operation.result()
    assert server.views() == []
