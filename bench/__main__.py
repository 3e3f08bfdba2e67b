"""Measure Placemat beside its peers. Exits with 1 if a first-step ratio is missed, 2 on an error."""

import argparse
import shlex
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from bench import alone, report, spanner, tools
from bench.measure import measure
from bench.servers import AlreadyRunning, Contender, GoEmulator, Placemat, spanner_peers
from bench.workloads import DATA_SHAPE, WORKLOADS, Workload

QUICK_DIVISOR = 5
PRODUCTS = {
    "bigtable": [*(workload.name for workload in WORKLOADS), alone.WIDE_ROW, alone.LAG],
    "spanner": [workload.name for workload in spanner.WORKLOADS],
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    names = [name for product, workloads in PRODUCTS.items() for name in (product, *workloads)]
    add("--only", action="append", choices=names, metavar="NAME", help=f"repeatable; one of {', '.join(names)}")
    add("--rounds", type=int, metavar="N", help="samples of each server (default: 5, or 1 with --quick)")
    add("--quick", action="store_true", help="a fifth of the data: rough figures, soon")
    add("--keys", choices=["random", "sequential"], help="order of written keys (default: random; both for MutateRows)")
    add("--overwrite", action="store_true", help="write to rows that exist, instead of new ones")
    installed = [str(Path(sysconfig.get_path("scripts"), "placemat"))]
    add("--placemat", type=shlex.split, default=installed, metavar="COMMAND", help="default: the one installed here")
    add("--address", metavar="HOST:PORT", help="drive this running server alone, with no peer; needs --pid")
    add("--pid", type=int, help="the process whose CPU is charged for --address")
    options = parser.parse_args()
    if (options.address is None) != (options.pid is None):
        parser.error("--address and --pid go together")
    options.only = {name for chosen in options.only or PRODUCTS for name in PRODUCTS.get(chosen, [chosen])}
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
    def contenders(peers: Iterable[Contender]) -> list[Contender]:
        if options.address:
            return [AlreadyRunning(options.address, options.pid)]
        return [Placemat(options.placemat), *peers]

    tools.build()
    divisor, missed = QUICK_DIVISOR if options.quick else 1, []
    if options.only.intersection(PRODUCTS["bigtable"]):
        missed = run_bigtable(options, contenders([GoEmulator()]), divisor)
    if options.only.intersection(PRODUCTS["spanner"]):
        run_spanner(options, contenders(spanner_peers()), divisor)
    for label in missed:
        print(f"First step missed: {label}", file=sys.stderr)
    return 1 if missed else 0


def run_spanner(options: argparse.Namespace, contenders: list[Contender], divisor: int) -> None:
    versions = {contender.name: contender.version() for contender in contenders}
    workloads = [workload.shrunk(divisor) for workload in spanner.WORKLOADS if workload.name in options.only]
    sections = report.beside_spanner_peers(spanner.measure(workloads, contenders, options.rounds), list(versions))
    print("## Spanner", *sections, report.setup(versions, spanner.DATA_SHAPE, options.rounds), sep="\n\n", flush=True)


def run_bigtable(options: argparse.Namespace, contenders: list[Contender], divisor: int) -> list[str]:
    """Return the workloads that miss their first step."""
    versions = {contender.name: contender.version() for contender in contenders}
    results = []
    for workload in chosen_workloads(options):
        print(f"Measuring: {workload.label}", file=sys.stderr)
        results.append(measure(workload, contenders, options.rounds))
    sections = report.beside_peer(results, list(versions)) if results else []
    compared = [] if options.address else results
    missed = [result.workload.label for result in compared if not result.reaches(result.workload.first_step)]
    if alone.WIDE_ROW in options.only:
        print("Measuring: a wide row", file=sys.stderr)
        wide_results = alone.measure_wide_row(contenders[0], options.rounds, divisor)
        sections.append(report.wide_row(wide_results))
        missed += [f"{wide.result.workload.title}, in a wide row" for wide in wide_results if not wide.is_within_limit]
    if alone.LAG in options.only:
        print("Measuring: replication lag", file=sys.stderr)
        sections.append(report.lag(alone.measure_lag(contenders[0], divisor)))
    print("## Bigtable", *sections, report.setup(versions, DATA_SHAPE, options.rounds), "", sep="\n\n", flush=True)
    return missed


if __name__ == "__main__":
    try:
        sys.exit(run(parse_options()))
    except (tools.BenchmarkError, OSError, psutil.Error) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2)
