"""Bigtable's indexes on the flights, and on ten times as many.

The larger table repeats the flights in later years with other aircraft, so a lookup finds the same rows in both.
The goals are set for the flights as they are, with 19 columns. The same steps are then taken with only the three
cells that the index reads. That is harsher, as it makes writes cheap and leaves the index all its work.
Requests are serialized beforehand, and a sample of CPU ends only when the server is idle again.
"""

import csv
import io
import statistics
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, repeat
from threading import Event
from typing import Any

import grpc

from bench.harness import views
from bench.harness.figures import TIMES, Figure, Goal, at_least, at_most
from bench.harness.programs import BenchmarkError
from bench.harness.run import Run
from bench.harness.servers import Contender, GoEmulator, Server, wait_until_idle
from bench.harness.views import INSTANCE, admin
from placemat.demo.datasets import FLIGHTS_ARCHIVE, Flight, read_flights
from placemat.rpc.messages import Message, Package

bigtable = Package("google.bigtable.v2")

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
# The year is the start of a key, and the generation the end of a tail number. Both are patched into requests.
_YEAR, _GENERATION = b"2013-", b"/0000"
_INDEXED = ("tailnum", "dest", "arr_delay")

_Cells = list[tuple[bytes, str]]


class Client:
    """Calls with serialized requests, so that the client takes little of the cores that it shares with the server."""

    def __init__(self, server: Server, channel: grpc.Channel) -> None:
        self.server = server
        self.channel = channel
        self._mutate_rows = channel.unary_stream("/google.bigtable.v2.Bigtable/MutateRows")
        self._execute_query = channel.unary_stream("/google.bigtable.v2.Bigtable/ExecuteQuery")

    def call(self, method: str, request: Message) -> list[bytes]:
        return views.call(self.channel, method, request)

    def create_table(self) -> None:
        table: dict[str, Any] = {"column_families": {"info": {}}}
        request = admin.CreateTableRequest(parent=INSTANCE, table_id="flights", table=table)
        self.call("admin.v2.BigtableTableAdmin/CreateTable", request)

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

    def cost(self, work: Callable[[], object], writes: bool = True) -> tuple[float, float]:
        """Return the server's CPU seconds, and the seconds that pass until `work` returns."""
        cpu_before, started = self.server.cpu_seconds(), time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        wait_until_idle(self.server, has_written=writes)
        return self.server.cpu_seconds() - cpu_before, seconds


@contextmanager
def _client_of(contender: Contender) -> Iterator[Client]:
    with contender.start() as server, views.channel_to(server) as channel:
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
        _, backfill_seconds = client.cost(lambda: views.create_view(client.channel, "by_tail", INDEX))
        self.rows = years * rows_per_year
        self._top_rows_per_second = self.rows / load_seconds
        self.backfill_share = load_seconds / backfill_seconds
        self.found = _flights_in(client.lookup(AIRCRAFT.encode() + _GENERATION)())
        self.lookup_cpus: list[float] = []

    def time_lookups(self, lookups: int) -> None:
        look_up = self._client.lookup(AIRCRAFT.encode() + _GENERATION)  # A prepared query soon expires.
        cpu_seconds, _ = self._client.cost(lambda: [look_up() for _ in range(lookups)], writes=False)
        self.lookup_cpus.append(cpu_seconds / lookups)

    def time_writes(self, lag_seconds: float) -> None:
        client = self._client
        with_index = self._write_a_year()
        self.lag_p99_seconds = _lag_p99(client, self._requests, self._years, self._top_rows_per_second / 2, lag_seconds)
        client.cost(lambda: views.delete_view(client.channel, "by_tail"))
        self.write_cpu = self._write_a_year()
        self.upkeep_cpu = with_index - self.write_cpu
        client.cost(lambda: views.create_view(client.channel, "by_dest", ROLL_UP))
        self.roll_up_cpu = self._write_a_year() - self.write_cpu

    def _write_a_year(self) -> float:
        year = next(self._years)
        cpu_seconds, _ = self._client.cost(lambda: self._client.write(_generation(self._requests, year, year)))
        return cpu_seconds / self._rows_per_year


def _trials(run: Run, requests: Sequence[bytes], rows: int) -> tuple[Trial, Trial]:
    """Return the trials of one year and of many. Their lookups are timed in turn, so that drift favours neither."""
    with _client_of(run.placemat) as one, _client_of(run.placemat) as other:
        trials = Trial(one, requests, rows, 1), Trial(other, requests, rows, SCALE)
        for trial in trials * run.rounds:
            trial.time_lookups(run.sized(2000, quick=400))
        for trial in trials:
            trial.time_writes(lag_seconds=run.sized(4.0, quick=0.3))
    return trials


def _lag_p99(
    client: Client, requests: Sequence[bytes], years: Iterator[int], rows_per_second: float, seconds: float
) -> float:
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
            end = time.perf_counter() + seconds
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


def _filtered_scan(requests: Sequence[bytes]) -> tuple[list[bytes], float]:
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


def _figures(column: str, small: Trial, large: Trial, scan_cpu: float) -> Iterator[Figure]:
    def figure(row: str, value: float, unit: str, goal: Goal | None = None) -> Figure:
        return Figure("indexes", row, column, value, unit, goal)

    lookup, larger_lookup = statistics.median(small.lookup_cpus), statistics.median(large.lookup_cpus)
    yield figure("Lookup, CPU", lookup * 1e6, "µs")
    yield figure("Emulator's filtered scan / lookup, CPU", scan_cpu / lookup, TIMES, at_least(1000))
    yield figure(f"Lookup at {SCALE}{TIMES} the rows, CPU", larger_lookup / lookup, TIMES, at_most(1.3))
    for trial in (small, large):
        size = f"{trial.rows:,} rows"
        yield figure(f"Upkeep, CPU per row, {size}", trial.upkeep_cpu * 1e6, "µs")
        yield figure(f"Upkeep / write, CPU, {size}", trial.upkeep_cpu / trial.write_cpu, TIMES, at_most(1))
        yield figure(f"Lag p99 at half the top write rate, {size}", trial.lag_p99_seconds * 1e3, "ms", at_most(100))
        yield figure(f"Backfill / bulk load, rows a second, {size}", trial.backfill_share, TIMES, at_least(0.5))
    growth = large.roll_up_cpu / small.roll_up_cpu
    yield figure(f"GROUP BY upkeep at {SCALE}{TIMES} the table and groups' size, CPU", growth, TIMES, at_most(1.3))


def measure(run: Run) -> Iterator[Figure]:
    flights = read_flights(run.sized(None, quick=8_000))
    narrow = _write_requests(flights, repeat([]))
    found, scan_cpu = _filtered_scan(narrow)  # The emulator at its best.
    for shape in (each for each in SHAPES if run.wants(each, when_quick=each == "whole")):
        run.say(SHAPES[shape])
        requests = narrow if shape == "narrow" else _write_requests(flights, _other_columns())
        small, large = _trials(run, requests, len(flights))
        if not found or not found == small.found == large.found:
            raise BenchmarkError("the scan and the lookups found different flights")
        yield from _figures(SHAPES[shape], small, large, scan_cpu)
