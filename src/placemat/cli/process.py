"""Suits this process to running a server."""

import gc
import logging
import resource
import sys
import traceback
from asyncio import AbstractEventLoop
from pathlib import Path
from typing import Any

from placemat.storage.sqlite.file import tune_library

_OPEN_FILES = 10_240 if sys.platform == "darwin" else 65_536  # macOS may refuse more.
_LOOK_FOR_GARBAGE_SECONDS = 30.0
_GROWTH_PER_COLLECTION = 1.05


class DiscreetFormatter(logging.Formatter):
    """Shows where an exception was raised and its type, but not its message, which may quote stored values."""

    def formatException(self, exc_info: Any) -> str:  # noqa: N802
        error_type, _, trace = exc_info
        return f"Traceback (most recent call last):\n{''.join(traceback.format_tb(trace))}{error_type.__name__}"


def prepare_process(round_trips: Path | None, verbose: bool) -> None:
    """Call this before importing the server, so that no import can work out a cost from the built-in times."""
    if round_trips is not None:
        from placemat.geo.regions import use_round_trips
        from placemat.geo.round_trips import read_round_trips

        use_round_trips(read_round_trips(round_trips))
    handler = logging.StreamHandler()
    handler.setFormatter(DiscreetFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    if verbose:
        logging.getLogger("placemat").setLevel(logging.INFO)
    _allow_many_files()
    tune_library()


def tune_interpreter(loop: AbstractEventLoop) -> None:
    """Call this once the server on `loop` is ready."""
    # Batches make many short-lived objects and few cycles, so the default collects far too often.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    loop.call_soon_threadsafe(_collect_if_grown, loop, sys.getallocatedblocks())
    # A thread that has finished a sync should not wait 5 ms to say so.
    sys.setswitchinterval(0.001)
    # Once glibc has freed a block of this size, it keeps smaller ones for reuse. Otherwise each batch's buffers would
    # go back to the kernel, and be faulted in again.
    bytes(8 << 20)


def _collect_if_grown(loop: AbstractEventLoop, fewest_blocks: int) -> None:
    """Evicted plans and dropped tables are old cycles, which the thresholds alone would let pile up for days."""
    blocks = sys.getallocatedblocks()
    if blocks > fewest_blocks * _GROWTH_PER_COLLECTION:
        gc.collect()
        blocks = fewest_blocks = sys.getallocatedblocks()
    loop.call_later(_LOOK_FOR_GARBAGE_SECONDS, _collect_if_grown, loop, min(blocks, fewest_blocks))


def _allow_many_files() -> None:
    """Each open store takes five descriptors, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
