"""Measure Placemat beside its peers and its goals.

Exits with 1 if a ratio is below its floor, and with 2 if a part could not be measured.
"""

import argparse
import importlib
import shlex
import sys
import sysconfig
import time
import traceback
from pathlib import Path

import grpc
import psutil

from bench import report
from bench.harness import programs
from bench.harness.figures import Figure
from bench.harness.programs import BenchmarkError
from bench.harness.run import Run
from bench.harness.servers import AlreadyRunning, Placemat
from bench.parts import ON_REQUEST, PARTS
from bench.report import results, tables

_QUICK_CAVEAT = "The goals are set for full sizes, so a quick run neither meets nor misses them."


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    parts = (*PARTS, *ON_REQUEST)
    add("--only", action="append", metavar="PART[:WORKLOAD]", help=f"repeatable; the parts are {', '.join(parts)}")
    add("--quick", action="store_true", help="little data and one round: rough figures, within two minutes")
    add("--rounds", type=int, metavar="N", help="samples of each server (default: 5, or 1 with --quick)")
    installed = [str(Path(sysconfig.get_path("scripts"), "placemat"))]
    add("--placemat", type=shlex.split, default=installed, metavar="COMMAND", help="default: the one installed here")
    add("--address", metavar="HOST:PORT", help="drive this running server alone, with no peer; needs --pid")
    add("--pid", type=int, help="the process whose CPU is charged for --address")
    add("--publish", action="store_true", help="merge the figures into the saved run, the manual and the chart")
    add(
        "--redraw",
        action="store_true",
        help="measure nothing: make the manual's tables and the chart from the saved run",
    )
    options = parser.parse_args()
    if (options.address is None) != (options.pid is None):
        parser.error("--address and --pid go together")
    if options.publish and (options.quick or options.address):
        parser.error("--publish is for full runs, so it goes with neither --quick nor --address")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.workloads = {}
    for part, _, workload in (name.partition(":") for name in options.only or PARTS):
        if part not in parts:
            parser.error(f"there is no part {part!r}; the parts are {', '.join(parts)}")
        options.workloads.setdefault(part, set()).add(workload)
    return options


def measure_part(part: str, options: argparse.Namespace) -> list[Figure]:
    chosen = options.workloads[part]
    run = Run(
        Placemat(options.placemat),
        options.rounds,
        options.quick,
        workloads=frozenset(() if "" in chosen else chosen),
        running=options.address and AlreadyRunning(options.address, options.pid),
    )
    print(f"Measuring {part}", file=sys.stderr)
    started = time.monotonic()
    figures: list[Figure] = list(importlib.import_module(f"bench.parts.{part.replace('-', '_')}").measure(run))
    if run.workloads and not figures:
        raise BenchmarkError(f"it has no workload named {' or '.join(sorted(run.workloads))}")
    print(
        f"## {part} ({time.monotonic() - started:.0f} s)", *tables.tables(figures).values(), "", sep="\n\n", flush=True
    )
    if options.publish and figures:
        results.save(part, figures, run)
    return figures


def main() -> int:
    options = parse_options()
    if options.redraw:
        report.publish()
        return 0
    programs.build("tool", "./loadgen", "./spannertest")
    measured: dict[str, list[Figure]] = {}
    for part in options.workloads:
        try:
            measured[part] = measure_part(part, options)
        except (BenchmarkError, OSError, psutil.Error, grpc.RpcError) as error:
            print(f"error in {part}: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        except Exception:  # A fault in one part must not cost a long run the others.
            traceback.print_exc()
    figures = [figure for each in measured.values() for figure in each]
    print("## Goals", _QUICK_CAVEAT if options.quick else tables.misses(figures), sep="\n\n")
    if options.publish:
        report.publish()
    if failed := [part for part in options.workloads if part not in measured]:
        raise BenchmarkError(f"not measured: {', '.join(failed)}")
    too_slow = [] if options.quick else [figure for figure in figures if figure.is_below_floor]
    for figure in too_slow:
        print(f"{figure.row} is below its floor of {figure.floor:g}", file=sys.stderr)
    return 1 if too_slow else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
