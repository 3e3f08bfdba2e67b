"""What an index holds, and what it costs to read and to keep."""

import datetime
import time

import pytest
from google.api_core import exceptions
from google.cloud.bigtable.data import DeleteAllFromRow

from placemat.bigtable.views import copy
from placemat.runtime.errors import ResourceExhausted
from tests.bigtable.query.helpers import create_index, select, start_index, view_name, watched_server, write
from tests.bigtable.views.books import BY_YEAR, is_upkeep, refusing, saved_entries, shelf


def indexes_book_2000(batch):
    return any(b"2000" in key for key in saved_entries(batch.writes))


@pytest.fixture
def library():
    with watched_server() as (server, clients, traffic):
        yield server, clients, traffic, clients.create_table("f", table_id="books")


@pytest.fixture
def _little_memory(monkeypatch):
    monkeypatch.setattr(copy, "MAX_BUFFERED_BYTES", 10_000)


def test_keys_of_every_type_sort_as_their_values(server, bigtable, table):
    numbers = [-300, -2, 0, 9, 10, 2**31]
    write(bigtable, table, {f"r{number}": {"a:n": str(number)} for number in numbers})
    number = "CAST(a['n'] AS INT64)"
    for key, expected in [
        (number, numbers),
        (f"{number} / 2", [n / 2 for n in numbers]),
        (f"{number} > 0", [n > 0 for n in numbers]),
        ("CAST(a['n'] AS STRING)", sorted(map(str, numbers))),
        (f"TIMESTAMP_SECONDS({number})", [datetime.datetime.fromtimestamp(n, datetime.UTC) for n in numbers]),
    ]:
        index = create_index(bigtable, f"SELECT {key} AS v, _key, {key} AS k FROM {table.table_id} ORDER BY k, _key")
        assert select(bigtable, f"SELECT k, v FROM {index}") == list(zip(expected, expected, strict=True))


def test_a_whole_family_stays_a_map_and_the_key_may_be_cut_up(server, bigtable, table):
    index = create_index(
        bigtable, f"SELECT SPLIT(_key, '#')[1] AS day, _key AS k, a AS seen FROM {table.table_id} ORDER BY 1, 2"
    )
    write(bigtable, table, {"ash#tue": {"a:owl": "2", "a:jay": "1"}, "elm#mon": {"b:q": "other"}})
    server.settle()
    expected = [(b"mon", b"elm#mon", {}), (b"tue", b"ash#tue", {b"jay": b"1", b"owl": b"2"})]
    assert select(bigtable, f"SELECT * FROM {index}") == expected
    assert select(bigtable, f"SELECT k FROM {index} WHERE seen['owl'] = '2'") == [(b"ash#tue",)]


def test_bad_rows_are_left_out_with_their_causes(tmp_path):
    query = "SELECT CAST(n AS INT64) AS n, _key, f['note'] AS note FROM t, UNNEST([f['x'], f['y']]) n ORDER BY 1, 2"
    rows = {
        "good": {"f:x": "1", "f:y": "1"},
        "half": {"f:x": "1"},
        "huge": {"f:x": "1", "f:y": "2", "f:note": "n" * 600_000},
        "word": {"f:x": "1", "f:y": "two"},
    }
    with watched_server(tmp_path) as (_, clients, _):
        write(clients, clients.create_table("f", table_id="t"), rows)
        index = create_index(clients, query)
    with watched_server(tmp_path) as (server, clients, _):
        assert select(clients, f"SELECT n, _key FROM {index}") == [(1, b"good")]
        skipped = f"SELECT * FROM {index}(skipped_rows => TRUE)"
        assert select(clients, skipped) == [
            (b"half", "The key column n is NULL"),
            (b"huge", "The row gives over 1 MiB of entries"),
            (b"word", "Bad int64 value: two"),
        ]
        write(clients, clients.table("t"), {"word": {"f:y": "2"}})
        clients.table("t").mutate_row("huge", DeleteAllFromRow())
        server.settle()
        assert [key for key, _ in select(clients, skipped)] == [b"half"]
        assert select(clients, f"SELECT n FROM {index} WHERE _key = 'word'") == [(1,), (2,)]


def test_a_row_that_gives_one_key_two_values_is_left_out(bigtable, table):
    write(bigtable, table, {"r": {"a:x": "1", "a:y": "2"}})
    index = create_index(bigtable, f"SELECT _key, v FROM {table.table_id}, UNNEST(MAP_VALUES(a)) v ORDER BY _key")
    assert select(bigtable, f"SELECT * FROM {index}") == []
    assert "same key" in select(bigtable, f"SELECT cause FROM {index}(skipped_rows => TRUE)")[0][0]


def test_predicates_on_the_key_are_seeks(library):
    server, clients, traffic, books = library
    write(clients, books, shelf(2000))
    index = create_index(clients, BY_YEAR)
    server.settle()
    for clause, numbers in [
        ("WHERE year = @year", range(120, 130)),
        ("WHERE year = 7 AND isbn = '0123'", [123]),
        ("WHERE year IN (194, -5)", [*range(10), *range(1990, 2000)]),
        ("WHERE year > -2 AND year <= 0", range(40, 60)),
        ("WHERE year >= 193 AND year < 194", range(1980, 1990)),
        ("WHERE year = 7 AND isbn > '0127'", [128, 129]),
        ("WHERE year IN (7, 8) AND isbn LIKE '013%'", range(130, 140)),
        ("WHERE year IS NULL", []),
        ("ORDER BY year, isbn LIMIT 3", [0, 1, 2]),
        ("WHERE year < 10 ORDER BY year DESC, isbn DESC LIMIT 2", [149, 148]),
    ]:
        traffic.reset()
        rows = select(clients, f"SELECT isbn, title FROM {index} {clause}", year=7)
        assert rows == [(b"%04d" % number, b"t") for number in numbers]
        assert traffic.entries_read <= min(len(rows), 2)  # Blocks, of which the index has a dozen.


@pytest.mark.usefixtures("_little_memory")
def test_a_backfill_of_many_saves_leaves_one_run_to_look_in(library):
    server, clients, traffic, books = library
    # Every save holds every year, and the last is too small to set off a merge by its weight.
    write(clients, books, {f"{number:04}": {"f:year": str(number % 500)} for number in range(2700)})
    index = create_index(clients, BY_YEAR)
    server.settle()
    server.settle()  # Each waits for one merge, and the last may follow one that was under way.
    traffic.reset()
    assert len(select(clients, f"SELECT isbn FROM {index} WHERE year = 0")) == 6
    assert traffic.entries_read == 1


@pytest.mark.parametrize("order", ["second, first", "2, 1"])
def test_of_two_equal_columns_the_one_named_leads_the_key(library, order):
    server, clients, traffic, books = library
    write(clients, books, shelf(20))
    index = create_index(clients, f"SELECT _key AS first, _key AS second FROM books ORDER BY {order}")
    server.settle()
    traffic.reset()
    assert select(clients, f"SELECT first FROM {index} WHERE second = '0007'") == [(b"0007",)]
    assert traffic.entries_read == 1


def test_upkeep_touches_only_what_changed(library):
    server, clients, traffic, books = library
    write(clients, books, shelf(2000))
    create_index(clients, BY_YEAR)
    saved = set()
    traffic.before_commit = lambda batch: saved.update(saved_entries(batch.writes))
    for cells, entries_written in [
        ({"f:unread": "x"}, 0),
        ({"f:title": "t"}, 0),
        ({"f:title": "u"}, 1),
        ({"f:year": "1"}, 2),
    ]:
        server.settle()
        traffic.reset()
        saved.clear()
        write(clients, books, {"0500": cells})
        server.settle()
        assert len(saved) == entries_written
        assert traffic.entries_read < 15


@pytest.mark.parametrize(("handed_over_bytes", "reads_per_row"), [(1 << 20, 1), (0, 2)])
def test_rows_that_are_handed_over_are_not_read_again(library, monkeypatch, handed_over_bytes, reads_per_row):
    server, clients, traffic, books = library
    monkeypatch.setattr(copy, "MAX_HANDED_OVER_BYTES", handed_over_bytes)
    index = create_index(clients, BY_YEAR)
    server.settle()
    traffic.reset()
    write(clients, books, shelf(1000))
    server.settle()
    assert traffic.entries_read // 1000 == reads_per_row  # The writer reads each row once.
    assert select(clients, f"SELECT COUNT(*) FROM {index}") == [(1000,)]


def test_a_row_that_is_handed_over_as_new_may_have_been_seen_already(library):
    server, clients, _, books = library
    index = create_index(clients, BY_YEAR)
    write(clients, books, {"first": {"f:year": "1"}})
    server.pause(index)
    clients.tables.drop_row_range({"name": books.table_name, "row_key_prefix": b"x"})
    # Enough to fill a page of the log, so the view meets the drop, and reads the table, before it meets the last write.
    write(clients, books, {f"{number:04}" * 1000: {"f:other": "x"} for number in range(300)})
    write(clients, books, {"x": {"f:year": "2"}})
    server.clear_faults()
    server.settle()
    assert [status.rows for status in server.views()] == [2]


@pytest.mark.usefixtures("_little_memory")
def test_a_held_backfill_fails_reads_but_not_writes(library):
    server, clients, traffic, books = library
    write(clients, books, shelf(5000))
    with traffic.holding(indexes_book_2000) as waiting:
        index, operation = start_index(clients, BY_YEAR)
        assert waiting.wait(30)
        assert not operation.done()
        with pytest.raises(exceptions.FailedPrecondition, match="still creating"):
            select(clients, f"SELECT * FROM {index}")
        [(count,)] = select(clients, f"SELECT COUNT(*) FROM {index}@{{allow_incomplete_view=true}}")
        assert 0 < count < 5000
        write(clients, books, {key: {"f:year": "999"} for key in ("0000", "2000", "4999")})
    server.settle()
    assert operation.result().name == view_name(index)
    assert select(clients, f"SELECT COUNT(*), COUNTIF(year = 999) FROM {index}") == [(5000, 3)]


def test_deleting_a_view_cancels_its_creation(library):
    _, clients, traffic, books = library
    write(clients, books, shelf(1))
    traffic.before_commit = refusing(is_upkeep)
    index, operation = start_index(clients, BY_YEAR)
    clients.instances.delete_materialized_view(name=view_name(index))
    with pytest.raises(exceptions.Cancelled):
        operation.result()
    traffic.reset()
    write(clients, books, shelf(1))
    assert len(traffic.written) == 1  # The row, and no record of it in the log.


def test_upkeep_carries_on_after_the_store_fails(library):
    server, clients, traffic, books = library
    index = create_index(clients, BY_YEAR)
    traffic.before_commit = refusing(is_upkeep)
    write(clients, books, shelf(2))
    with pytest.raises(ResourceExhausted):
        server.settle()
    traffic.before_commit = lambda batch: None
    server.settle()
    assert select(clients, f"SELECT COUNT(*) FROM {index}") == [(2,)]


def test_entries_age_out_with_no_write_and_no_settle():
    with watched_server() as (server, clients, traffic):
        books = clients.create_table(table_id="books", f={"max_age": {"seconds": 3600}})
        write(clients, books, shelf(1), timestamp=-1)
        write(clients, books, {"later": {"f:year": "1"}}, timestamp=(int(time.time()) + 1800) * 1_000_000)
        index = create_index(clients, BY_YEAR)
        server.settle()
        with traffic.holding(is_upkeep) as waiting:
            server.advance_clock(3601)
            assert waiting.wait(30)
        server.settle()
        assert select(clients, f"SELECT isbn FROM {index}") == [(b"later",)]


def test_a_restart_goes_on_from_the_log_without_a_scan(tmp_path):
    with watched_server(tmp_path) as (_, clients, _):
        write(clients, clients.create_table("f", table_id="books"), shelf(500))
        create_index(clients, BY_YEAR)
    with watched_server(tmp_path) as (server, _, traffic):
        server.settle()
        assert traffic.entries_read < 20
        assert not traffic.written


@pytest.mark.usefixtures("_little_memory")
def test_a_backfill_and_its_operation_go_on_after_a_restart(tmp_path):
    with watched_server(tmp_path) as (server, clients, traffic):
        write(clients, clients.create_table("f", table_id="books"), shelf(3000))
        traffic.before_commit = refusing(indexes_book_2000)
        index, operation = start_index(clients, BY_YEAR)
        with pytest.raises(ResourceExhausted):
            server.settle()
    with watched_server(tmp_path) as (server, clients, traffic):
        operations = clients.instances.transport.operations_client
        server.settle()
        assert traffic.entries_read < 2500
        assert operations.get_operation(operation.operation.name).HasField("response")
        assert select(clients, f"SELECT COUNT(*) FROM {index}") == [(3000,)]


def test_a_shorter_rule_reaches_rows_that_are_not_written_again(library):
    server, clients, _, books = library
    write(clients, books, shelf(2), timestamp=-1)
    index = create_index(clients, BY_YEAR)
    rule = {"gc_rule": {"max_age": {"seconds": 3600}}}
    clients.tables.modify_column_families(name=books.table_name, modifications=[{"id": "f", "update": rule}])
    for count in (2, 0):
        server.settle()
        assert select(clients, f"SELECT COUNT(*) FROM {index}") == [(count,)]
        server.advance_clock(3601)


def test_dropping_more_rows_than_one_page(library):
    server, clients, _, books = library
    write(clients, books, shelf(3000))
    index = create_index(clients, BY_YEAR)
    clients.tables.drop_row_range({"name": books.table_name, "delete_all_data_from_table": True})
    write(clients, books, {"2500": {"f:year": "1"}})
    server.settle()
    assert select(clients, f"SELECT isbn FROM {index}") == [(b"2500",)]
