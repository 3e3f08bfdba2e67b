"""Measure Bigtable's indexes on the flights, and on ten times as many. Exits with 1 if a goal is missed.

The larger table repeats the flights in later years with other aircraft, so a lookup finds the same rows in both.
The goals are set for the flights as they are, with 19 columns. The same steps are then taken with only the three
cells that the index reads. That is harsher, as it makes writes cheap and leaves the index all its work.
Requests are serialized beforehand, and a sample of CPU ends only when the server is idle again.
"""

import argparse
import csv
import io
import shlex
import statistics
import sys
import sysconfig
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, repeat
from pathlib import Path
from threading import Event
from typing import Any

import grpc
import msgspec

from bench import tools
from bench.servers import Contender, GoEmulator, Placemat, Server, wait_until_idle
from bench.tools import BenchmarkError
from placemat.demo.datasets import FLIGHTS_ARCHIVE, Flight, read_flights
from placemat.rpc.control_requests import Settle, method_path
from placemat.rpc.messages import Message, Package

bigtable = Package("google.bigtable.v2")
admin = Package("google.bigtable.admin.v2")

INSTANCE = "projects/bench/instances/bench"
TABLE = f"{INSTANCE}/tables/flights"
INDEX = (
    "SELECT info['tail'] AS tail, _key AS flight, info['dest'] AS dest, info['delay'] AS delay "
    "FROM flights ORDER BY tail, flight"
)
ROLL_UP = (
    "SELECT info['dest'] AS dest, COUNT(*) AS flights, AVG(CAST(info['delay'] AS INT64)) AS mean, "
    "MAX(CAST(info['delay'] AS INT64)) AS worst FROM flights GROUP BY dest"
)
LOOKUP = "SELECT flight, dest, delay FROM by_tail WHERE tail = @tail"
AIRCRAFT = "N14228"

SHAPES = {"whole": "All 19 columns", "narrow": "3 cells a row"}
SCALE = 10
BATCH_ROWS = 1000
CALLS_IN_FLIGHT = 3
LOOKUPS = 2000
LOOKUP_ROUNDS = 5
LAG_SECONDS = 4.0
# The year is the start of a key, and the generation the end of a tail number. Both are patched into requests.
_YEAR, _GENERATION = b"2013-", b"/0000"
_INDEXED = ("tailnum", "dest", "arr_delay")

_Cells = list[tuple[bytes, str]]


class Client:
    """Calls with serialized requests, so that the client takes little of the cores that it shares with the server."""

    def __init__(self, server: Server, channel: grpc.Channel) -> None:
        self.server = server
        self._channel = channel
        self._mutate_rows = self._method("v2.Bigtable/MutateRows")
        self._execute_query = self._method("v2.Bigtable/ExecuteQuery")

    def _method(self, name: str) -> Any:
        return self._channel.unary_stream(f"/google.bigtable.{name}")

    def call(self, name: str, request: Message) -> list[bytes]:
        return list(self._method(name)(request.SerializeToString()))

    def create_table(self) -> None:
        table: dict[str, Any] = {"column_families": {"info": {}}}
        request = admin.CreateTableRequest(parent=INSTANCE, table_id="flights", table=table)
        self.call("admin.v2.BigtableTableAdmin/CreateTable", request)

    def create_view(self, view_id: str, query: str) -> None:
        view = {"query": query}
        request = admin.CreateMaterializedViewRequest(
            parent=INSTANCE, materialized_view_id=view_id, materialized_view=view
        )
        self.call("admin.v2.BigtableInstanceAdmin/CreateMaterializedView", request)
        self._channel.unary_unary(method_path(Settle))(msgspec.json.encode(Settle()))

    def delete_view(self, view_id: str) -> None:
        request = admin.DeleteMaterializedViewRequest(name=f"{INSTANCE}/materializedViews/{view_id}")
        self.call("admin.v2.BigtableInstanceAdmin/DeleteMaterializedView", request)

    def write(self, requests: Iterable[bytes]) -> None:
        calls: deque[Any] = deque()
        for request in requests:
            calls.append(self._mutate_rows(request))
            if len(calls) == CALLS_IN_FLIGHT:
                deque(calls.popleft(), 0)
        for call in calls:
            deque(call, 0)

    def lookup(self, tail: bytes) -> Callable[[], list[bytes]]:
        prepare = bigtable.PrepareQueryRequest(
            instance_name=INSTANCE, query=LOOKUP, param_types={"tail": {"bytes_type": {}}}
        )
        [prepared] = map(bigtable.PrepareQueryResponse.FromString, self.call("v2.Bigtable/PrepareQuery", prepare))
        request = bigtable.ExecuteQueryRequest(
            instance_name=INSTANCE, prepared_query=prepared.prepared_query, params={"tail": {"bytes_value": tail}}
        ).SerializeToString()
        return lambda: list(self._execute_query(request))

    def cost(self, work: Callable[[], object]) -> tuple[float, float]:
        """Return the server's CPU seconds, and the seconds that pass until `work` returns."""
        cpu_before, started = self.server.cpu_seconds(), time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        wait_until_idle(self.server)
        return self.server.cpu_seconds() - cpu_before, seconds


@contextmanager
def _client_of(contender: Contender) -> Iterator[Client]:
    options = [("grpc.enable_http_proxy", 0)]
    with contender.start(in_memory=False) as server, grpc.insecure_channel(server.address, options) as channel:
        client = Client(server, channel)
        client.create_table()
        yield client


def _other_columns() -> Iterator[_Cells]:
    """For each flight, the columns that the index does not read."""
    with zipfile.ZipFile(FLIGHTS_ARCHIVE) as archive, archive.open("flights.csv") as file:
        for line in csv.DictReader(io.TextIOWrapper(file, encoding="utf-8")):
            yield [(name.encode(), value) for name, value in line.items() if name not in _INDEXED and value != "NA"]


def _write_requests(flights: Sequence[Flight], others: Iterator[_Cells]) -> list[bytes]:
    return [_write_request(flights[start : start + BATCH_ROWS], others) for start in range(0, len(flights), BATCH_ROWS)]


def _write_request(flights: Sequence[Flight], others: Iterator[_Cells]) -> bytes:
    request = bigtable.MutateRowsRequest(table_name=TABLE)
    for flight in flights:
        mutations = request.entries.add(row_key=flight.key.encode()).mutations
        tail = flight.tail and flight.tail + _GENERATION.decode()
        for qualifier, value in ((b"tail", tail), (b"dest", flight.dest), (b"delay", flight.delay), *next(others)):
            if value is not None:
                cell = mutations.add().set_cell
                cell.family_name, cell.column_qualifier, cell.value = "info", qualifier, value.encode()
    return bytes(request.SerializeToString())


def _generation(requests: Sequence[bytes], year: int, fleet: int) -> Iterator[bytes]:
    """The flights, `year` years on, flown by another `fleet`. The first of each is the real one."""
    for request in requests:
        yield request.replace(_YEAR, b"%d-" % (2013 + year)).replace(_GENERATION, b"/%04d" % fleet)


def _flights_in(responses: list[bytes]) -> list[bytes]:
    batches = [bigtable.ExecuteQueryResponse.FromString(each).results.proto_rows_batch for each in responses]
    values = bigtable.ProtoRows.FromString(b"".join(batch.batch_data for batch in batches)).values
    return [value.bytes_value for value in values[::3]]


class Trial:
    """One server that holds some years of flights. CPU is in seconds for each row, or for each lookup."""

    def __init__(self, client: Client, requests: Sequence[bytes], rows_per_year: int, years: int) -> None:
        self._client = client
        self._requests = requests
        self._rows_per_year = rows_per_year
        self._years = count(years)
        load = (request for year in range(years) for request in _generation(requests, year, year))
        _, load_seconds = client.cost(lambda: client.write(load))
        _, backfill_seconds = client.cost(lambda: client.create_view("by_tail", INDEX))
        self.rows = years * rows_per_year
        self._top_rows_per_second = self.rows / load_seconds
        self.backfill_share = load_seconds / backfill_seconds
        self.found = _flights_in(client.lookup(AIRCRAFT.encode() + _GENERATION)())
        self.lookup_cpus: list[float] = []

    def time_lookups(self) -> None:
        look_up = self._client.lookup(AIRCRAFT.encode() + _GENERATION)  # A prepared query soon expires.
        self.lookup_cpus.append(self._client.cost(lambda: [look_up() for _ in range(LOOKUPS)])[0] / LOOKUPS)

    def time_writes(self) -> None:
        client = self._client
        with_index = self._write_a_year()
        self.lag_p99_seconds = _lag_p99(client, self._requests, self._years, self._top_rows_per_second / 2)
        client.cost(lambda: client.delete_view("by_tail"))
        self.write_cpu = self._write_a_year()
        self.upkeep_cpu = with_index - self.write_cpu
        client.cost(lambda: client.create_view("by_dest", ROLL_UP))
        self.roll_up_cpu = self._write_a_year() - self.write_cpu

    def _write_a_year(self) -> float:
        year = next(self._years)
        cpu_seconds, _ = self._client.cost(lambda: self._client.write(_generation(self._requests, year, year)))
        return cpu_seconds / self._rows_per_year


def measure(contender: Contender, requests: Sequence[bytes], rows: int) -> tuple[Trial, Trial]:
    """Return the trials of one year and of many. Their lookups are timed in turn, so that drift favours neither."""
    with _client_of(contender) as one, _client_of(contender) as other:
        trials = Trial(one, requests, rows, 1), Trial(other, requests, rows, SCALE)
        for trial in trials * LOOKUP_ROUNDS:
            trial.time_lookups()
        for trial in trials:
            trial.time_writes()
    return trials


def _lag_p99(client: Client, requests: Sequence[bytes], years: Iterator[int], rows_per_second: float) -> float:
    """From a write's reply until a query shows it, while other rows are written at a steady rate."""
    stopped = Event()

    def paced() -> Iterator[bytes]:
        due = time.perf_counter()
        for request in (each for year in years for each in _generation(requests, year, year)):
            due += BATCH_ROWS / rows_per_second
            if stopped.wait(due - time.perf_counter()):
                return
            yield request

    lags: list[float] = []
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(client.write, paced())
        try:
            end = time.perf_counter() + LAG_SECONDS
            while time.perf_counter() < end or len(lags) < 2:
                probe = Flight("probe", f"probe{len(lags)}", "", None)
                look_up = client.lookup(f"{probe.tail}".encode() + _GENERATION)
                client.write([_write_request([probe], repeat([]))])
                written = time.perf_counter()
                while not _flights_in(look_up()):
                    time.sleep(0.002)
                lags.append(time.perf_counter() - written)
        finally:
            stopped.set()
        writing.result()
    return statistics.quantiles(lags, n=100, method="inclusive")[-1]


def filtered_scan(requests: Sequence[bytes]) -> tuple[list[bytes], float]:
    """What the emulator finds by its only means, and the CPU seconds that it takes."""
    tail = AIRCRAFT.encode() + _GENERATION
    predicate = [
        {"column_range_filter": {"family_name": "info", "start_qualifier_closed": b"tail"}},
        {"value_range_filter": {"start_value_closed": tail, "end_value_closed": tail}},
    ]
    condition = {"predicate_filter": {"chain": {"filters": predicate}}, "true_filter": {"pass_all_filter": True}}
    request = bigtable.ReadRowsRequest(table_name=TABLE, filter={"condition": condition})
    with _client_of(GoEmulator()) as client:
        client.cost(lambda: client.write(requests))
        responses: list[bytes] = []
        cpu_seconds, _ = client.cost(lambda: responses.extend(client.call("v2.Bigtable/ReadRows", request)))
    chunks = [chunk for each in responses for chunk in bigtable.ReadRowsResponse.FromString(each).chunks]
    return list(dict.fromkeys(chunk.row_key for chunk in chunks if chunk.row_key)), cpu_seconds


def _rows(small: Trial, large: Trial, scan_cpu: float) -> Iterator[tuple[str, str, str, bool]]:
    """Yield each measure, its goal, its figure, and whether that meets the goal."""

    def micros(ours: float, other: float) -> str:
        return f"{ours / other:,.2f}x ({ours * 1e6:,.1f} / {other * 1e6:,.1f} µs)"

    def growth(measure: str, before: float, after: float) -> tuple[str, str, str, bool]:
        return measure, "1.3x or less", micros(after, before), after <= 1.3 * before

    lookup, larger_lookup = statistics.median(small.lookup_cpus), statistics.median(large.lookup_cpus)
    figure = f"{scan_cpu / lookup:,.0f}x ({scan_cpu:.2f} s / {lookup * 1e6:,.0f} µs)"
    yield "Emulator's filtered scan / lookup, CPU", "1,000x or more", figure, scan_cpu >= 1000 * lookup
    yield growth(f"Lookup at {SCALE}x the rows, CPU", lookup, larger_lookup)
    for trial in (small, large):
        upkeep, write, lag, share = trial.upkeep_cpu, trial.write_cpu, trial.lag_p99_seconds, trial.backfill_share
        size = f"{trial.rows:,} rows"
        yield f"Upkeep / write, CPU, {size}", "1x or less", micros(upkeep, write), upkeep <= write
        yield f"Lag p99 at half the top write rate, {size}", "under 100 ms", f"{lag * 1e3:.0f} ms", lag < 0.1
        yield f"Backfill / bulk load, rows a second, {size}", "0.5x or more", f"{share:.2f}x", share >= 0.5
    yield growth(f"GROUP BY upkeep at {SCALE}x the table and groups' size, CPU", small.roll_up_cpu, large.roll_up_cpu)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.indexes", description=__doc__)
    parser.add_argument("--rows", type=int, metavar="N", help="use only the first N flights")
    parser.add_argument("--only", choices=list(SHAPES), help="measure only one shape of row")
    installed = [str(Path(sysconfig.get_path("scripts"), "placemat"))]
    parser.add_argument("--placemat", type=shlex.split, default=installed, metavar="COMMAND")
    options = parser.parse_args()
    tools.build()
    flights = read_flights(options.rows)
    narrow = _write_requests(flights, repeat([]))
    found, scan_cpu = filtered_scan(narrow)  # The emulator at its best.
    columns: dict[str, list[tuple[str, str, str, bool]]] = {}
    for shape in [options.only] if options.only else SHAPES:
        print(f"Measuring: {SHAPES[shape]}", file=sys.stderr)
        requests = narrow if shape == "narrow" else _write_requests(flights, _other_columns())
        small, large = measure(Placemat(options.placemat), requests, len(flights))
        if not found or not found == small.found == large.found:
            raise BenchmarkError("the scan and the lookups found different flights")
        columns[shape] = list(_rows(small, large, scan_cpu))
    print("| Measure | Goal |", " | ".join(SHAPES[shape] for shape in columns), "|")
    print("| --- | ---: |" + " ---: |" * len(columns))
    for row in zip(*columns.values(), strict=True):
        figures = [f"{figure}, {'met' if is_met else 'missed'}" for _, _, figure, is_met in row]
        print("|", " | ".join([*row[0][:2], *figures]), "|")
    return 0 if all(is_met for *_, is_met in columns.get("whole", [])) else 1


if __name__ == "__main__":
    sys.exit(main())
