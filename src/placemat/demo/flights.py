"""Bigtable: find an aircraft's flights by a scan and by an index, then change a row and watch the index follow."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import grpc
from google.cloud import bigtable_admin_v2 as admin
from google.cloud.bigtable.data import BigtableDataClient, SetCell
from google.cloud.bigtable_admin_v2.services.bigtable_instance_admin.transports import (
    BigtableInstanceAdminGrpcTransport,
)
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport
from google.cloud.bigtable_v2 import MutateRowsRequest, MutateRowsResponse
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

from placemat.client.wording import counted
from placemat.demo import screen
from placemat.demo.clients import PROJECT, QUICK_POLLING
from placemat.demo.datasets import Flight, read_flights
from placemat.runtime.errors import DataLoss, DeadlineExceeded

INSTANCE_ID = "airline"
INSTANCE = f"projects/{PROJECT}/instances/{INSTANCE_ID}"
TABLE_ID, FAMILY, INDEX_ID = "flights", "info", "flights_by_tail"

AIRCRAFT = "N14228"  # It flew the first flight in the data, so every sample has it.
SPARE_AIRCRAFT = "N0SPARE"

BY_SCAN = """\
SELECT _key AS flight, info['dest'] AS dest, info['delay'] AS delay
FROM flights WHERE info['tail'] = @tail"""

INDEX = """\
SELECT info['tail'] AS tail, _key AS flight,
       info['dest'] AS dest, info['delay'] AS delay
FROM flights ORDER BY tail, flight"""

BY_INDEX = "SELECT flight, dest, delay FROM flights_by_tail WHERE tail = @tail"

_BATCH_ROWS = 2000
_BATCHES_IN_FLIGHT = 3
_SERVER_TIME = -1
_ROWS_SHOWN = 3
_CATCH_UP_LIMIT_SECONDS = 30


class Answer(NamedTuple):
    rows: list[tuple[str, ...]]
    seconds: float


def show(address: str, limit: int | None) -> None:
    screen.chapter("Bigtable: secondary indexes")
    # The data client follows BIGTABLE_EMULATOR_HOST. The generated clients have to be handed a channel.
    with grpc.insecure_channel(address) as channel, BigtableDataClient(project=PROJECT) as client:
        _load(channel, limit)
        by_scan = _find_by_scan(client)
        _create_index(channel)
        _find_by_index(client, by_scan)
        _change_a_row(client)


def _load(channel: grpc.Channel, limit: int | None) -> None:
    screen.say(
        "The table holds flights that left New York in 2013. Its row key is the date, flight number and origin. "
        "Its cells are the aircraft's tail number, the destination and the delay in minutes."
    )
    with screen.waiting("Reading the flights"):
        flights = read_flights(limit)
    tables = admin.BigtableTableAdminClient(transport=BigtableTableAdminGrpcTransport(channel=channel))
    schema = admin.Table(column_families={FAMILY: admin.ColumnFamily()})
    table = tables.create_table(parent=INSTANCE, table_id=TABLE_ID, table=schema)

    started = time.perf_counter()
    mutate_rows = BigtableGrpcTransport(channel=channel).mutate_rows
    # The server writes one batch while we build the next.
    calls: deque[Any] = deque()
    with screen.progress_bar("Loading flights", len(flights)) as advance:
        for start in range(0, len(flights), _BATCH_ROWS):
            calls.append(mutate_rows(_write_request(table.name, flights[start : start + _BATCH_ROWS])))
            if len(calls) == _BATCHES_IN_FLIGHT:
                advance(_rows_written(calls.popleft()))
        for call in calls:
            advance(_rows_written(call))
    seconds = time.perf_counter() - started
    screen.takeaway(
        f"{counted(len(flights), 'flight')} written and synced to disk in {screen.duration(seconds)}: "
        f"{len(flights) / seconds:,.0f} rows a second."
    )


def _write_request(table_name: str, flights: Sequence[Flight]) -> MutateRowsRequest:
    """Fill in the plain protobuf message: for a million cells, the client's wrapper objects cost far more."""
    request = MutateRowsRequest.pb()(table_name=table_name)
    for flight in flights:
        mutations = request.entries.add(row_key=flight.key.encode()).mutations
        for qualifier, value in ((b"tail", flight.tail), (b"dest", flight.dest), (b"delay", flight.delay)):
            if value is not None:
                cell = mutations.add().set_cell
                cell.family_name, cell.column_qualifier = FAMILY, qualifier
                cell.timestamp_micros, cell.value = _SERVER_TIME, value.encode()
    wrapped: MutateRowsRequest = MutateRowsRequest.wrap(request)
    return wrapped


def _rows_written(call: Any) -> int:
    """Wait for a batch. Each of its rows succeeds or fails alone."""
    statuses = [entry.status for response in call for entry in MutateRowsResponse.pb(response).entries]
    for status in statuses:
        if status.code:
            raise DataLoss(f"A flight was not written: {status.message}")
    return len(statuses)


def _find_by_scan(client: BigtableDataClient) -> Answer:
    screen.step(f"Where did the aircraft {AIRCRAFT} fly?")
    screen.say("The tail number is not in the row key, so this query has to scan the whole table:")
    screen.code(BY_SCAN)
    with screen.waiting("Scanning"):
        answer = _typical_query(client, BY_SCAN)
    shown = answer.rows[:_ROWS_SHOWN]
    more = [(f"and {len(answer.rows) - len(shown)} more", "", "")] if answer.rows != shown else []
    screen.table(["flight", "dest", ">delay"], shown + more)
    screen.takeaway(f"The scan found {counted(len(answer.rows), 'flight')} in {screen.duration(answer.seconds)}.")
    return answer


def _create_index(channel: grpc.Channel) -> None:
    screen.step("Add an index")
    screen.say(f"In Bigtable, an index is a materialized view that is sorted another way. This is {INDEX_ID}:")
    screen.code(INDEX)
    instances = admin.BigtableInstanceAdminClient(transport=BigtableInstanceAdminGrpcTransport(channel=channel))
    started = time.perf_counter()
    with screen.waiting("Filling the index"):
        operation = instances.create_materialized_view(
            parent=INSTANCE, materialized_view_id=INDEX_ID, materialized_view=admin.MaterializedView(query=INDEX)
        )
        operation.result(polling=QUICK_POLLING)
    screen.say(f"The server filled it from the table in {screen.duration(time.perf_counter() - started)}. Ask again:")


def _find_by_index(client: BigtableDataClient, by_scan: Answer) -> None:
    screen.code(BY_INDEX)
    by_index = _typical_query(client, BY_INDEX)
    answers = {"Scan": by_scan, "Index": by_index}
    screen.table(
        ["Method", ">Flights", ">Median time"],
        [(method, len(answer.rows), screen.duration(answer.seconds)) for method, answer in answers.items()],
    )
    if by_index.rows != by_scan.rows:
        raise DataLoss("The index and the scan gave different answers.")
    speedup = by_scan.seconds / by_index.seconds
    verdict = f"the index is {speedup:,.0f} times as fast" if speedup >= 2 else "a table this small needs no index"
    screen.takeaway(f"The two answers agree row for row, and {verdict}.")


def _change_a_row(client: BigtableDataClient) -> None:
    def flights_in_index() -> list[list[str]]:
        return [[row[0] for row in _query(client, BY_INDEX, tail).rows] for tail in (AIRCRAFT, SPARE_AIRCRAFT)]

    before = flights_in_index()
    flight, *other_flights = before[0]
    screen.step("Change a row")
    screen.say("Give the first of those flights to a spare aircraft. We write only to the table:")
    screen.code(f'change = SetCell("{FAMILY}", "tail", "{SPARE_AIRCRAFT}")', f'table.mutate_row("{flight}", change)')
    client.get_table(INSTANCE_ID, TABLE_ID).mutate_row(flight, SetCell(FAMILY, "tail", SPARE_AIRCRAFT))

    # A write does not wait for its indexes, so ask until this one shows the change.
    written = time.perf_counter()
    while (after := flights_in_index()) != [other_flights, [flight]]:
        if time.perf_counter() - written > _CATCH_UP_LIMIT_SECONDS:
            raise DeadlineExceeded(f"The index did not follow the table within {_CATCH_UP_LIMIT_SECONDS} seconds.")
    seconds = time.perf_counter() - written
    screen.table(
        ["Flights in the index", f">{AIRCRAFT}", f">{SPARE_AIRCRAFT}"],
        [("Before", *map(len, before)), ("After", *map(len, after))],
    )
    screen.takeaway(f"The index followed by itself, within {screen.duration(seconds)} of the write.")


def _typical_query(client: BigtableDataClient, sql: str) -> Answer:
    """The median of a few runs, as the first also pays for planning and for work that loading left behind."""
    runs = sorted((_query(client, sql, AIRCRAFT) for _ in range(5)), key=lambda answer: answer.seconds)
    return runs[len(runs) // 2]


def _query(client: BigtableDataClient, sql: str, tail: str) -> Answer:
    started = time.perf_counter()
    result = client.execute_query(sql, INSTANCE_ID, parameters={"tail": tail.encode()})
    rows = [tuple((value or b"").decode() for _, value in row.fields) for row in result]
    return Answer(sorted(rows), time.perf_counter() - started)
