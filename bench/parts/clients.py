"""A few calls through Google's Python, Go and Java clients, beside the emulators.

The clients send other headers and options than the load generator, and are slower, so fewer calls arrive together.
Each has a program in `clients/`, which takes API OPERATION TABLE ROWS CALLS CALLERS and prints a sum of what it read.
The table starts with ROWS rows, and writes add new ones.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from bench.harness.figures import TIMES, Figure
from bench.harness.method import at_once, compare_transcripts, in_turn
from bench.harness.programs import BUILD_FOLDER, SOURCE_FOLDER, BenchmarkError, Job, build, output_of
from bench.harness.run import Run
from bench.harness.servers import Contender, GoEmulator, SpannerEmulator, spanner_peers, wait_until_idle
from bench.harness.workload import Table
from placemat.server.settings import EMULATOR_VARIABLES

_PROGRAMS = SOURCE_FOLDER / "clients"
_ROWS = 2000
_BATCH_ROWS = 1000
# A faster client makes more calls, so that its sample is as many steps of the CPU clock.
_CALLS_FACTORS = {"Python": 1, "Go": 5, "Java": 3}
_NO_LOOKUPS = {
    "NO_GCE_CHECK": "true",
    "SPANNER_DISABLE_BUILTIN_METRICS": "true",
    "CBT_ENABLE_DIRECTPATH": "false",
    "GOOGLE_SPANNER_ENABLE_DIRECT_ACCESS": "false",
    "no_proxy": "127.0.0.1",
}


class _Calls(NamedTuple):
    title: str
    operation: str
    count: int
    callers: int = 16
    rows_each: int = 1


_WORKLOADS = {
    "bigtable": (
        _Calls("Bigtable: point read", "point-read", 4000),
        _Calls("Bigtable: MutateRow", "mutate-row", 4000),
        _Calls("Bigtable: MutateRows, 10 cells", "mutate-rows", 50, 1, _BATCH_ROWS),
    ),
    "spanner": (
        _Calls("Spanner: read by key", "point-read", 3000),
        _Calls("Spanner: read, then commit", "transaction", 1500),
        _Calls("Spanner: commits of 1,000 new rows", "insert", 40, 1, _BATCH_ROWS),
    ),
}


def measure(run: Run) -> Iterator[Figure]:
    if run.running or not (commands := dict(_commands(run))):
        return
    emulators: list[tuple[str, Contender]] = [("bigtable", GoEmulator())]
    emulators += [("spanner", peer) for peer in spanner_peers() if isinstance(peer, SpannerEmulator)]
    for api, emulator in emulators:
        with ExitStack() as stack:
            servers = [stack.enter_context(contender.start()) for contender in run.contenders([emulator])]
            for number, calls in enumerate(_WORKLOADS[api]):
                run.say(calls.title)
                for language, command in commands.items():
                    tables = [Table(server, f"{language.lower()}{number}", api) for server in servers]
                    yield from _figures(calls, language, command, tables)


def _commands(run: Run) -> Iterator[tuple[str, list[str]]]:
    if run.wants("python", when_quick=False):
        yield "Python", [sys.executable, str(_PROGRAMS / "official.py")]
    if run.wants("go", when_quick=False):
        build("./clients/official")
        yield "Go", [str(BUILD_FOLDER / "official")]
    if run.wants("java", when_quick=False):
        if not shutil.which("mvn"):
            run.say("Maven is not installed, so Java's clients are left out")
            return
        folder = BUILD_FOLDER / "java"
        output_of("mvn", "-B", "-q", "dependency:copy-dependencies", f"-DoutputDirectory={folder}", folder=_PROGRAMS)
        output_of("javac", "-proc:none", "-cp", f"{folder}/*", "-d", folder, _PROGRAMS / "Official.java")
        # With no host names, Spanner's client cannot ask a cloud's metadata host for its region.
        options = ["-XX:TieredStopAtLevel=1", f"-Djdk.net.hosts.file={os.devnull}", "-cp", f"{folder}:{folder}/*"]
        yield "Java", ["java", *options, "Official"]


def _figures(calls: _Calls, language: str, command: Sequence[str], tables: Sequence[Table]) -> Iterator[Figure]:
    at_once(_fill, tables)
    if calls.rows_each == 1:
        calls = calls._replace(count=calls.count * _CALLS_FACTORS[language])
    (ours, our_sum), (peers, peers_sum) = in_turn(partial(_take_sample, calls, command), tables, 0)
    if our_sum != peers_sum:
        raise BenchmarkError(f"{calls.title} in {language}: the servers gave different answers")
    compare_transcripts(calls.title, tables, lambda table, transcript: table.run(Job("scan"), transcript))
    yield Figure("clients", calls.title, language, peers / ours, TIMES)
    yield Figure("clients-details", calls.title, f"{language}, µs", ours / (calls.count * calls.rows_each) * 1e6)


def _fill(table: Table) -> None:
    table.run(Job("create-table"))
    table.run(Job("mutate-rows" if table.api == "bigtable" else "insert", _ROWS, cells=10, sequential=True))


def _take_sample(calls: _Calls, command: Sequence[str], table: Table) -> tuple[float, str]:
    """Return the server's CPU seconds, and what the client printed."""
    server = table.server
    name = table.name if table.api == "bigtable" else f"accounts_{table.name}"
    callers = 1 if server.has_one_writer and calls.operation != "point-read" else calls.callers
    arguments = map(str, (table.api, calls.operation, name, _ROWS, calls.count, callers))
    environment = os.environ | _NO_LOOKUPS | dict.fromkeys(EMULATOR_VARIABLES, server.address)
    wait_until_idle(server)
    cpu_before = server.cpu_seconds()
    printed = output_of(*command, *arguments, environment=environment)
    wait_until_idle(server)
    return server.cpu_seconds() - cpu_before, printed
