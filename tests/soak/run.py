"""A long mixed load on a real server, and the verdict on it.

    python -m tests.soak.run --minutes 30

The keys are bounded, and the server's clock gains a day every 20 seconds. So in the first third of a 30-minute run
everything that is kept for a time begins to expire, sessions last. The other two thirds must then look alike.
"""

import argparse
import csv
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from placemat.client.channel import Caller
from placemat.rpc.control_requests import ClockMoved, Settle
from placemat.runtime import fibers
from tests.harness import on_fiber
from tests.soak.bigtable_load import Bigtable
from tests.soak.callers import Connection, Crowd
from tests.soak.nuisances import Nuisances
from tests.soak.server import Sample, WatchedServer
from tests.soak.spanner_load import Spanner

_REGIONS = ["us-east4", "europe-west1", "asia-east1"]
_CLOCK_STEP_SECONDS = 6 * 3600
_SAMPLES_PER_LINE = 12
_SHORTEST_JUDGED_SECONDS = 20 * 60
# How each measure is summed up over a third of the run, and by what share it may rise from the second to the last.
_GROWTH_ALLOWED = {
    "memory_mib": (median, 0.05),
    "python_blocks": (median, 0.05),
    "open_files": (median, 0.10),
    "disk_mib": (max, 0.15),
}


@on_fiber
def soak(folder, seconds, executable=None, pace=1.0, tick_seconds=5.0, counts_objects=False):
    """Return what is wrong, which should be nothing."""
    with WatchedServer(folder, executable) as server:
        caller = Caller(Connection(server.address))
        spanner = Spanner(caller, server)
        workloads = [Bigtable(caller, server), spanner, Nuisances(server, spanner)]
        crowd, started, samples, counts = Crowd(server.address, workloads, pace, _REGIONS), time.monotonic(), [], None
        while (elapsed := time.monotonic() - started) < seconds:
            fibers.sleep(tick_seconds)
            samples.append(server.sample(elapsed + tick_seconds))
            if len(samples) % _SAMPLES_PER_LINE == 1:
                print(", ".join(f"{name} {value:,.0f}" for name, value in samples[-1]._asdict().items()), flush=True)
            if counts_objects and counts is None and elapsed > seconds / 2:
                counts = Counter(server.ask_probe("count_objects"))
            server.advance_clock(_CLOCK_STEP_SECONDS)
            caller.ask(ClockMoved(), object)
            spanner.renew_session(caller)
        if counts is not None:
            for kind, added in (Counter(server.ask_probe("count_objects")) - counts).most_common(30):
                print(f"{kind}: {counts[kind]:,} half-way, and {added:,} more at the end")
        crowd.stop()
        with (folder / "samples.csv").open("w", newline="") as file:
            csv.writer(file).writerows([Sample._fields, *([round(value) for value in sample] for sample in samples)])
        for name, outcomes in crowd.outcomes.items():
            print(f"{name}: {', '.join(f'{count:,} {status}' for status, count in outcomes.most_common())}")
        steps = sum(outcomes.total() for outcomes in crowd.outcomes.values())
        print(f"{len(crowd)} callers took {steps:,} steps in {elapsed:,.0f} s.")
        print(f"CPU: {sum(server.usage.cpu_times()[:2]):,.0f} s for the server, {time.process_time():,.0f} s for them.")

        faults = [f"{count:,} times, {fault}" for fault, count in crowd.faults.most_common(20)]
        if seconds >= _SHORTEST_JUDGED_SECONDS:
            faults += [f"{name} never succeeded." for name, outcomes in crowd.outcomes.items() if not outcomes["OK"]]
            faults += growth(samples)
        return [*faults, *_faults_at_rest(server, caller, workloads)]


def growth(samples):
    """Describe each measure that is higher in the last third of the samples than in the second."""
    third, faults = len(samples) // 3, []
    for name, (summarise, share) in _GROWTH_ALLOWED.items():
        values = [getattr(sample, name) for sample in samples]
        middle, last = summarise(values[-2 * third : -third]), summarise(values[-third:])
        print(f"{summarise.__name__} {name}: {middle:,.0f} in the second third, and {last:,.0f} in the last")
        if last > middle * (1 + share):
            faults.append(f"{name} grew from {middle:,.0f} to {last:,.0f}.")
    return faults


def _faults_at_rest(server, caller, workloads):
    caller.ask(Settle(), object)
    for workload in workloads:
        try:
            workload.verify(caller)
        except AssertionError as error:
            yield f"{type(workload).__name__}: {error}"
    if (check := server.check()).returncode or ", ok" not in check.stdout:
        yield f"placemat check: {check.stdout}{check.stderr}"
    caller.channel.close()
    status, log = server.stop()
    print(f"The server logged:\n{log[:5000]}" if log else "The server logged nothing.")
    if status:
        yield f"The server ended with status {status}."
    if any(" WARNING " not in line or "INTERNAL" in line or "UNKNOWN" in line for line in log.splitlines()):
        yield "The server logged an error."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30, help="growth is judged from 20 on")
    parser.add_argument("--placemat", metavar="PROGRAM", help="the one to serve, instead of this Python's")
    parser.add_argument("--pace", type=float, default=1, help="2 halves the callers' pauses")
    parser.add_argument("--folder", type=Path, help="a new one, in which the data, log and samples are kept")
    parser.add_argument("--objects", action="store_true", help="list the types whose objects grow in number")
    options = parser.parse_args()
    with TemporaryDirectory(prefix="placemat-soak-") as scratch:
        folder = options.folder or Path(scratch)
        faults = soak(folder, options.minutes * 60, options.placemat, options.pace, counts_objects=options.objects)
    print("\n".join(["FAILED", *faults]) if faults else "PASSED")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
