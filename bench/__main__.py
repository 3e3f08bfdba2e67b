"""Measure Placemat beside the Go Bigtable emulator. Exits with 1 if a first-step ratio is missed, 2 on an error."""

import argparse
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import alone, report, tools
from bench.measure import measure
from bench.servers import AlreadyRunning, Contender, GoEmulator, Placemat
from bench.workloads import WORKLOADS, Workload

QUICK_DIVISOR = 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    names = [workload.name for workload in WORKLOADS] + [alone.WIDE_ROW, alone.LAG]
    add("--only", action="append", choices=names, metavar="NAME", help=f"repeatable; one of {', '.join(names)}")
    add("--rounds", type=int, metavar="N", help="samples of each server (default: 5, or 1 with --quick)")
    add("--quick", action="store_true", help="a fifth of the data: rough figures in a few seconds")
    add("--keys", choices=["random", "sequential"], help="order of written keys (default: random; both for MutateRows)")
    add("--overwrite", action="store_true", help="write to rows that exist, instead of new ones")
    installed = [str(Path(sysconfig.get_path("scripts"), "placemat"))]
    add("--placemat", type=shlex.split, default=installed, metavar="COMMAND", help="default: the one installed here")
    add("--address", metavar="HOST:PORT", help="drive this running server alone, with no peer; needs --pid")
    add("--pid", type=int, help="the process whose CPU is charged for --address")
    options = parser.parse_args()
    if (options.address is None) != (options.pid is None):
        parser.error("--address and --pid go together")
    options.only = options.only or names
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def chosen_workloads(options: argparse.Namespace) -> Iterator[Workload]:
    for workload in WORKLOADS:
        if workload.name not in options.only:
            continue
        if options.quick:
            workload = workload.shrunk(QUICK_DIVISOR)
        if not workload.writes_whole_rows:
            yield workload
            continue
        if options.overwrite:
            workload = workload.overwriting()
        if options.keys != "sequential":
            yield workload
        # Key order matters most in bulk loads, so only they get both by default.
        if options.keys == "sequential" or (options.keys is None and workload.job.operation == "mutate-rows"):
            yield workload.with_sequential_keys()


def run(options: argparse.Namespace) -> int:
    contenders: list[Contender] = [Placemat(options.placemat), GoEmulator()]
    if options.address:
        contenders = [AlreadyRunning(options.address, options.pid)]
    tools.build()
    versions = {contender.name: contender.version() for contender in contenders}
    results = []
    for workload in chosen_workloads(options):
        print(f"Measuring: {workload.label}", file=sys.stderr)
        results.append(measure(workload, contenders, options.rounds))
    sections = report.beside_peer(results, list(versions)) if results else []
    compared = [] if options.address else results
    missed = [result.workload.label for result in compared if not result.reaches(result.workload.first_step)]
    divisor = QUICK_DIVISOR if options.quick else 1
    if alone.WIDE_ROW in options.only:
        print("Measuring: a wide row", file=sys.stderr)
        wide_results = alone.measure_wide_row(contenders[0], options.rounds, divisor)
        sections.append(report.wide_row(wide_results))
        missed += [f"{wide.result.workload.title}, in a wide row" for wide in wide_results if not wide.is_within_limit]
    if alone.LAG in options.only:
        print("Measuring: replication lag", file=sys.stderr)
        sections.append(report.lag(alone.measure_lag(contenders[0], divisor)))
    print(*sections, report.setup(versions, options.rounds), sep="\n\n")
    for label in missed:
        print(f"First step missed: {label}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(run(parse_options()))
    except (tools.BenchmarkError, OSError, psutil.Error) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2)
