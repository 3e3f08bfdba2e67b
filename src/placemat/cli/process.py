"""Suits this process to running a server."""

import gc
import logging
import resource
import sys
from pathlib import Path

_OPEN_FILES = 10_240


def prepare_process(round_trips: Path | None, verbose: bool) -> None:
    """Call this before importing the server, so that no import can work out a cost from the built-in times."""
    if round_trips is not None:
        from placemat.geo.regions import use_round_trips
        from placemat.geo.round_trips import read_round_trips

        use_round_trips(read_round_trips(round_trips))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if verbose:
        logging.getLogger("placemat").setLevel(logging.INFO)
    _allow_many_files()


def tune_interpreter() -> None:
    """Call this once the server is ready."""
    # Batches make many short-lived objects and few cycles, so the default collects far too often.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # A thread that has finished a sync should not wait 5 ms to say so.
    sys.setswitchinterval(0.001)


def _allow_many_files() -> None:
    """Each open store takes five descriptors, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
