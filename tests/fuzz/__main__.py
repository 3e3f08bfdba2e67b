"""Runs one fuzzer for some minutes, and keeps the shortest input for each fault that it finds.

On the source, atheris keeps the inputs that reach new code. Compiled code gives no coverage, so on the wheel the inputs
are drawn at random from those that a run on the source has kept.
"""

import argparse
import faulthandler
import os
import resource
import sys
import time
import traceback
from importlib.util import find_spec
from pathlib import Path
from random import Random

from tests.fuzz.fuzzer import NAMES, Fuzzer

_MAX_INPUT_BYTES = 8 << 10
_MAX_MEMORY_BYTES = 4 << 30


class Run:
    def __init__(self, options, fuzzer, fault_of):
        self.fuzzer, self._fault_of = fuzzer, fault_of
        self.corpus, self._findings = (options.folder / kind / options.name for kind in ("corpus", "findings"))
        for folder in (self.corpus, self._findings):
            folder.mkdir(parents=True, exist_ok=True)
        # It outlives a crash of the interpreter.
        self._latest_path = self._findings / "unfinished"
        self._latest = os.open(self._latest_path, os.O_WRONLY | os.O_CREAT)
        self._shortest = {}
        self._executions = 0
        self._started = time.monotonic()
        self._seconds = options.minutes * 60

    def execute(self, data):
        os.ftruncate(self._latest, os.pwrite(self._latest, data, 0))
        self._executions += 1
        if fault := self._fault_of(self.fuzzer.target, data):
            self._keep(fault, data)
        if time.monotonic() - self._started > self._seconds:
            self._finish()

    def _keep(self, fault, data):
        from tests.fuzz.watch import name_of

        name = name_of(fault)
        if name not in self._shortest:
            print(f"Found {self._findings / name}: {fault!r:.200}", flush=True)
        if len(data) < self._shortest.get(name, len(data) + 1):
            self._shortest[name] = len(data)
            (self._findings / name).write_bytes(data)

    def _finish(self):
        self._latest_path.unlink(missing_ok=True)
        print(
            f"{self._executions:,} executions in {time.monotonic() - self._started:.0f} s, "
            f"{time.process_time():.0f} s of CPU, {len(self._shortest)} findings",
            flush=True,
        )
        os._exit(bool(self._shortest))  # libFuzzer takes any other way out for a crash.


def run_guided(run):
    import atheris

    def mutate(data, max_bytes, seed):
        return run.fuzzer.mutate(data, Random(seed), lambda body, _: atheris.Mutate(body, max_bytes))[:max_bytes]

    if not any(run.corpus.iterdir()):
        for number, seed in enumerate(run.fuzzer.seeds):
            (run.corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_len={_MAX_INPUT_BYTES}", "-rss_limit_mb=0", "-timeout=600", "-verbosity=0"]
    flags.append(f"-artifact_prefix={run.corpus.parent}/")
    atheris.Setup([sys.argv[0], str(run.corpus), *flags], run.execute, custom_mutator=mutate)
    atheris.Fuzz()


def run_blind(run):
    random, inputs = Random(), run.fuzzer.seeds + [path.read_bytes() for path in run.corpus.iterdir()]
    while True:
        run.execute(run.fuzzer.mutate(random.choice(inputs), random)[:_MAX_INPUT_BYTES])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the corpora and the findings")
    parser.add_argument("--replay", type=Path, nargs="+", default=[], help="try these inputs, and no others")
    options = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))

    is_guided = find_spec("placemat.runtime.wire").origin.endswith(".py") and not options.replay
    if is_guided:
        import atheris

        # It stays in force, as much of the server is imported only when it is first needed.
        atheris.instrument_imports(include=["placemat"]).__enter__()

    from tests.fuzz.watch import watching

    with watching() as fault_of:
        fuzzer = Fuzzer(options.name)
        if not options.replay:
            (run_guided if is_guided else run_blind)(Run(options, fuzzer, fault_of))
        faults = {path: fault for path in options.replay if (fault := fault_of(fuzzer.target, path.read_bytes()))}
    for path, fault in faults.items():
        print(f"{path}: {path.read_bytes()!r:.1000}", "".join(traceback.format_exception(fault, limit=-4)), sep="\n")
    sys.exit(bool(faults))


main()
